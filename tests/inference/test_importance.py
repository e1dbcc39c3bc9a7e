"""Importance resampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesclf.inference.importance import compute_psis_weights, resample_in_order


def resample_standard_normal(mean, sd):
    """Return standard normal draws, and the result of resampling them for a normal target."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal(20_000)
    return draws, *resample_in_order(stats.norm.logpdf(draws, mean, sd) - stats.norm.logpdf(draws), 10_000, rng)


def test_resampled_draws_have_the_moments_of_the_target():
    draws, indices, _ = resample_standard_normal(0.3, 1)
    assert_allclose([draws[indices].mean(), draws[indices].std()], [0.3, 1], atol=0.03)


def test_resampling_keeps_the_order():
    assert (np.diff(resample_standard_normal(0.3, 1)[1]) >= 0).all()


def test_light_tailed_weights_are_reliable():
    assert resample_standard_normal(0.3, 1)[2]


def test_heavy_tailed_weights_are_unreliable():
    assert not resample_standard_normal(0, 10)[2]


@pytest.mark.filterwarnings("error")
def test_ratios_that_differ_by_rounding_error_are_tied():
    _, pareto_k = compute_psis_weights(np.r_[np.zeros(3999), np.log1p(np.finfo(float).eps)][None])
    assert pareto_k.tolist() == [-np.inf]
