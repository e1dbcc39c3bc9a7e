"""Matplotlib primitives that take arrays and labels, and do not depend on any classifier."""
