"""The Bayesian bootstrap of rows and of clusters."""
