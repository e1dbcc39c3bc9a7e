"""Generalised linear and additive models."""
