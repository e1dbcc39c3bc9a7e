"""The log-likelihood of a regression, and its derivatives."""
