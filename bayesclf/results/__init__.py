"""A finished fit, and what follows from it."""
