"""The objects that `evaluate` returns."""
