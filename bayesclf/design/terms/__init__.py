"""The terms of a design matrix."""
