"""Prior distributions of regression coefficients."""
