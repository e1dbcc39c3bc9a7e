"""Data and fitted classifiers that the tests of the wrappers share."""

import functools

import numpy as np
import pandas as pd

import bayesclf as bc

from ...datasets import make_mixed_data

FAST = {"draws": 250, "random_state": 0}


def split_data(class_count=2, *, is_ordered=False):
    """Return `(X, y)` for training, for calibration and for testing."""
    X, y = make_mixed_data(600, 3, class_count, seed=1)
    y = y.astype(pd.CategoricalDtype(list("bac"), ordered=True)) if is_ordered else y
    return [(X[start : start + 200], y[start : start + 200]) for start in (0, 200, 400)]


@functools.cache
def get_original(class_count=2):
    """Return a classifier of the training rows, which no test may modify."""
    return bc.LDA(**FAST).fit(*split_data(class_count)[0])


def make_wrapper(name, clf):
    if name == "stacked":
        return bc.StackedClassifier(
            {"old": bc.ConformalClassifier(clf, **FAST), "new": bc.LogisticRegression(prior="normal", **FAST)}, **FAST
        )
    return {"recalibrated": bc.RecalibratedClassifier, "conformal": bc.ConformalClassifier}[name](clf, **FAST)


def draw_gaussian_classes(proportions, row_count, rng):
    """Draw labels with these `proportions`, and two normal columns whose means are on a circle."""
    y = rng.choice(len(proportions), row_count, p=proportions)
    angles = 2 * np.pi * y / len(proportions)
    return rng.standard_normal((row_count, 2)) + 1.2 * np.c_[np.cos(angles), np.sin(angles)], y
