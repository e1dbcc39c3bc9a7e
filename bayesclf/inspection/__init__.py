"""Interpretation of a fitted classifier: average effects, feature contributions and contrasts."""
