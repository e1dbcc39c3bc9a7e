"""Intervals and p-values that are conditional on the selection of a term."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayesclf as bc
from bayesclf.results.selection import compute_limit_shifts

from .. import datasets


@given(st.floats(0.5, 6), st.floats(0, 1), st.floats(0.5, 0.99))
def test_limit_inverts_the_truncated_normal(z, fraction, prob):
    threshold, shift = fraction * z, compute_limit_shifts(np.array([-z]), np.array([z**2 * (1 - fraction**2)]), prob)
    normal = stats.norm(stats.norm(z).ppf((1 - prob) / 2) - shift[0])
    assert normal.sf(z) / (normal.sf(threshold) + normal.cdf(-threshold)) == pytest.approx((1 - prob) / 2)


@pytest.mark.parametrize("mean", [0, 1, 3])
def test_conditional_coverage_of_a_normal_mean(mean):
    z = np.random.default_rng(0).normal(mean, size=100_000 if mean == 0 else 10_000)
    z = z[np.abs(z) > 2]
    extension = compute_limit_shifts(z, z**2 - 4, 0.9)
    is_covered = (z - 1.645 - extension * (z > 0) < mean) & (mean < z + 1.645 + extension * (z < 0))
    assert 0.885 < is_covered.mean() < 0.96


def fit_birthwt(**params):
    """Return the classifier that AIC selects, and an ordinary fit to its columns."""
    X, y = datasets.load_birthwt()
    selection = bc.stepwise(X, y, classifier=bc.LogisticRegression(**params))
    return selection.classifier, bc.LogisticRegression(**params).fit(X[selection.selected], y)


@pytest.mark.parametrize("params", [{"inference": "classical"}, {"inference": "laplace", "random_state": 0}])
def test_only_the_limit_nearer_to_zero_changes(params):
    actual, ordinary = (clf.summary().drop("intercept") for clf in fit_birthwt(**params))
    pd.testing.assert_frame_equal(actual[["estimate", "sd"]], ordinary[["estimate", "sd"]])
    assert_allclose(actual.loc["ht", "upper"], ordinary.loc["ht", "upper"])
    assert actual.loc["ht", "lower"] < ordinary.loc["ht", "lower"] - 0.1


def test_p_value_agrees_with_the_interval():
    selected, _ = fit_birthwt(inference="classical")
    p_value = selected.summary().loc["ht", "p"]
    assert selected.summary(1 - p_value).loc["ht", "lower"] == pytest.approx(0, abs=1e-6)
    assert selected.odds_ratios(1 - p_value).loc["ht", "lower"] == pytest.approx(1)


def test_other_results_use_the_inflated_covariance():
    selected, _ = fit_birthwt(inference="classical")
    expected = selected.summary().loc["ht"]
    actual = bc.evaluate_hypothesis(selected, "ht = 0").iloc[0]
    assert_allclose(actual[["estimate", "lower"]].astype(float), expected[["estimate", "lower"]], rtol=1e-6)
