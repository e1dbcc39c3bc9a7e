"""The metric registry, and the computation of each metric with its interval."""
