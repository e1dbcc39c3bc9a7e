"""Data and classifiers that the tests of evaluation share."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import expit

import bayesclf as bc

seeds = st.integers(0, 10_000)


def make_scores(seed, row_count=120, decimals=1):
    """Return boolean labels, probabilities whose log-odds are rounded to `decimals`, and sampling weights."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 3 == 0
    return y, expit(rng.normal(y - 0.5).round(decimals)), rng.uniform(0.1, 3, row_count)


def make_classical_regression(formula=None):
    return bc.LogisticRegression(formula=formula, inference="classical")


def get_width(estimate):
    return estimate.upper - estimate.lower
