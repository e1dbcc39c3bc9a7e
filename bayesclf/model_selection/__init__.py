"""Comparison of classifiers, and selection of features."""
