"""Metropolis tests that an approximate density screens, against the same tests under the exact density."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bayesclf as bc
from bayesclf.fitting import glm
from bayesclf.inference.gaussian import Gaussian
from bayesclf.inference.hmc import HMCTuning, run_hmc
from bayesclf.inference.metropolis import run_independence_metropolis
from bayesclf.inference.screening import ScreenedDensity
from bayesclf.results.fit_types import SampledFit

from .. import datasets

GAUSSIAN = Gaussian(np.zeros(2), np.eye(2))
POINTS = np.random.default_rng(0).standard_normal((1000, 2))


class SkewNormal:
    """A skewed density, with a pseudo-random error of at most `max_error` in its log."""

    def __init__(self, max_error=0.0):
        self.max_error = max_error

    def logp(self, points):
        return (special.log_expit(2 * points) - points**2 / 2).sum(1) + self.max_error * np.sin(1e4 * points[:, 0])

    def make_gradient_function(self):
        return lambda points: 2 * special.expit(-2 * points) - points


def sample_by_metropolis(density, approximation=None):
    return run_independence_metropolis(density, GAUSSIAN, (4, 4000), np.random.default_rng(0), approximation).points


def sample_by_hmc(density, approximation=None):
    tuning, rng = HMCTuning(warmup_iterations=0, target_accept=0.8, step_size=3), np.random.default_rng(0)
    return run_hmc(density, GAUSSIAN, POINTS, 30, tuning, rng, approximation=approximation).points


@pytest.mark.parametrize("sample", [sample_by_metropolis, sample_by_hmc])
def test_screening_gives_the_draws_of_the_exact_density(sample):
    exact, approximate = SkewNormal(), SkewNormal(max_error=0.003)
    expected = sample(exact)
    assert_array_equal(sample(exact, approximate), expected)
    assert (sample(approximate) != expected).any()


@pytest.mark.parametrize("max_error", [0.1, np.nan])
def test_inaccurate_approximation_is_not_used(max_error):
    screened = ScreenedDensity.from_densities(SkewNormal(), SkewNormal(max_error), POINTS)
    assert_array_equal(screened.logp(POINTS), SkewNormal().logp(POINTS))


@pytest.mark.parametrize("class_count", [2, 3])
def test_float32_likelihood_gives_the_draws_of_the_float64_one(class_count, monkeypatch):
    X, y = datasets.make_numeric_data(2000, 2, class_count)
    screened = bc.LogisticRegression(random_state=0).fit(X, y).fit_
    monkeypatch.setattr(glm, "build_single_precision_density", Mock(return_value=None))
    exact = bc.LogisticRegression(random_state=0).fit(X, y).fit_
    assert isinstance(screened, SampledFit)
    assert isinstance(exact, SampledFit)
    assert screened.engine == "independence"
    assert_array_equal(screened.draws["beta"], exact.draws["beta"])
    assert (screened.sample_stats["lp"] != exact.sample_stats["lp"]).any()
    assert_allclose(screened.sample_stats["lp"], exact.sample_stats["lp"], atol=1e-3, rtol=0)
