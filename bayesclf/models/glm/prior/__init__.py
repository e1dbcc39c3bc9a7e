"""The joint prior of a regression's coefficients."""
