"""The posterior density of a regression, and its modes."""
