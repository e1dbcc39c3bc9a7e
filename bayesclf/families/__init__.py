"""Response distributions and link functions of the regressions."""
