"""Newton's method, with and without L-BFGS steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit

from bayesclf.inference.optimize import find_mode
from bayesclf.inference.target import Derivatives

SUCCESS_RATES = np.array([0.1, 0.5, 0.99])


class BernoulliLikelihood:
    """Independent log-odds, each with its observed success rate."""

    def __init__(self, rates):
        self.rates = rates

    def compute_derivatives(self, points, with_hessian):
        values = log_expit(points) @ self.rates + log_expit(-points) @ (1 - self.rates)
        probabilities = expit(points[0])
        negative_hessian = np.diag(probabilities * (1 - probabilities)) if with_hessian else None
        return Derivatives(values, self.rates - probabilities, negative_hessian)


@pytest.mark.parametrize("start", [0.0, 8.0], ids=["full steps", "line search"])
@pytest.mark.parametrize(
    "options", [{}, {"refresh_interval": 5, "initial_hessian": np.eye(3)}], ids=["Newton", "L-BFGS"]
)
def test_find_mode_converges_to_maximum(start, options):
    mode = find_mode(BernoulliLikelihood(SUCCESS_RATES), np.full(3, start), max_iter=100, **options)
    assert mode.converged
    assert_allclose(expit(mode.point), SUCCESS_RATES, atol=1e-6)


def test_find_mode_detects_maximum_at_infinity():
    assert find_mode(BernoulliLikelihood(np.array([0.5, 1.0])), np.zeros(2), max_iter=100).is_at_infinity


def test_find_mode_stops_at_max_iter():
    mode = find_mode(BernoulliLikelihood(SUCCESS_RATES), np.zeros(3), max_iter=2)
    assert (mode.converged, mode.iterations) == (False, 2)
