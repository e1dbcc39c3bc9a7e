"""Optimisation, MCMC kernels and diagnostics for a generic log density."""
