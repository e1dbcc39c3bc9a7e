"""Classifiers that are built on other classifiers: recalibration, conformal prediction and stacking."""
