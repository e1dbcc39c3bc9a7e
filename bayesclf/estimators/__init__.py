"""The classifiers that users call: a shared base, and a thin class for each model."""
