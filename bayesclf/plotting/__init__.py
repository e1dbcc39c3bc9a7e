"""The public `plot_*` functions, which draw fitted classifiers and their results."""
