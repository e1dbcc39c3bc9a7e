"""The approximations of the predictive distribution agree with the exact mean over draws, also in the tails."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesclf.families.bernoulli import BernoulliFamily
from bayesclf.families.cumulative import CumulativeFamily
from bayesclf.families.links import LINKS
from bayesclf.families.moments import ThresholdMomentApproximation
from bayesclf.families.tabulated import TabulatedAverage, ThresholdTabulatedAverage
from bayesclf.linalg.design_matrix import DenseMatrix

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
LOG_TOLERANCE = 0.005


def make_draws(predictor_count, scale, sd, seed=0):
    """Return right-skewed `(draw, predictor, column)` coefficients and a design matrix."""
    rng = np.random.default_rng(seed)
    coefficients = rng.normal(size=(predictor_count, 3)) + sd * rng.normal(size=(1000, predictor_count, 3))
    design = DenseMatrix(np.c_[np.ones(100), rng.normal(size=(100, 2))])
    return scale * coefficients * rng.lognormal(0, sd, (1000, 1, 1)), design


def compute_log_mean(log_probabilities):
    return special.logsumexp(log_probabilities, axis=0, b=1 / len(log_probabilities))


@np.errstate(all="ignore")
def compute_binary_average(link, direction, predictors):
    distribution, values = DISTRIBUTIONS[link], direction * predictors
    return compute_log_mean(np.hstack([distribution.logsf(values), distribution.logcdf(values)][::direction]))


@pytest.mark.parametrize("link", LINKS)
@given(direction=st.sampled_from([1, -1]), scale=st.sampled_from([0.3, 3, 30, 1e30]), seed=st.integers(0, 99))
def test_accepted_binary_rows_are_within_tolerance(link, direction, scale, seed):
    coefficients, design = make_draws(1, scale, 0.2, seed)
    offset, family = np.linspace(-1, 1, len(design)), BernoulliFamily(2, link=LINKS[link], direction=direction)
    actual, is_accurate = ThresholdTabulatedAverage(coefficients, family).predict(design, offset)
    expected = compute_binary_average(link, direction, coefficients @ design.dense.T + offset)
    assert_allclose(actual[:, is_accurate], expected[:, is_accurate], atol=LOG_TOLERANCE)
    assert scale > 1e6 or is_accurate[expected.min(0) > -15].all()


def test_logit_table_covers_probabilities_far_into_the_tail():
    coefficients, design = make_draws(1, 200, 0.1)
    actual, is_accurate = ThresholdTabulatedAverage(coefficients, BernoulliFamily(2)).predict(design, 0.0)
    assert actual[:, is_accurate].min() < -100
    expected = compute_binary_average("logit", 1, coefficients @ design.dense.T)
    assert_allclose(actual[:, is_accurate], expected[:, is_accurate], atol=LOG_TOLERANCE)


@pytest.mark.parametrize(("scale", "min_fraction"), [(1, 1), (15, 1), (100, 0.1), (1e30, 0)])
def test_accepted_softmax_rows_are_within_tolerance(scale, min_fraction):
    coefficients, design = make_draws(3, scale, 0.2)
    actual, is_accurate = TabulatedAverage(coefficients).predict(design, 0.0)
    logits = np.pad(coefficients @ design.dense.T, ((0, 0), (1, 0), (0, 0)))
    expected = compute_log_mean(special.log_softmax(logits, axis=1))
    assert is_accurate.mean() >= min_fraction
    assert_allclose(actual[:, is_accurate], expected[:, is_accurate], atol=LOG_TOLERANCE)


@pytest.mark.parametrize("link", LINKS)
def test_ordered_classes_are_within_tolerance(link):
    slopes, design = make_draws(1, 1, 0.2)
    coefficients = slopes - np.outer([-1, 0, 0.06], [1, 0, 0])
    family = CumulativeFamily(2, np.arange(4), np.zeros(2, bool), np.full(3, 1 / 3), link=LINKS[link])
    actual, is_accurate = ThresholdTabulatedAverage(coefficients, family).predict(design, 0.0)
    below = DISTRIBUTIONS[link].cdf(-coefficients @ design.dense.T).mean(0)
    expected = np.diff(below, axis=0, prepend=0, append=1)
    assert is_accurate.mean() > 0.9
    assert_allclose(np.exp(actual[:, is_accurate]), expected[:, is_accurate], rtol=LOG_TOLERANCE)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("direction", [1, -1])
def test_moment_approximation_of_other_links_is_within_one_percent(link, direction):
    coefficients, design = make_draws(1, 2, 0.025)
    family = BernoulliFamily(2, link=LINKS[link], direction=direction)
    actual, is_accurate = ThresholdMomentApproximation(coefficients, family=family).predict(design, 0.0)
    expected = compute_binary_average(link, direction, coefficients @ design.dense.T)
    assert is_accurate.mean() > 0.5
    assert_allclose(actual[:, is_accurate], expected[:, is_accurate], atol=0.01)
