"""Gaussian approximations: the variational fit and the low-rank mass matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesclf.inference.gaussian import LowRankGaussian, fit_variational_gaussian
from bayesclf.inference.target import Derivatives


def fit_mass_matrix(covariance, draw_count):
    points = np.random.default_rng(0).multivariate_normal(np.zeros(len(covariance)), covariance, draw_count)
    return LowRankGaussian.fit(points, -np.linalg.solve(covariance, points.T).T)


@pytest.fixture(scope="module", params=[5, 250])
def spiked_covariance(request):
    """Return the identity plus a large variance along the diagonal direction."""
    return np.eye(request.param) + 400 / request.param


@pytest.fixture(scope="module")
def gaussian(spiked_covariance):
    return fit_mass_matrix(spiked_covariance, 500)


@pytest.fixture(scope="module")
def dense_factor(gaussian):
    return np.eye(len(gaussian.centre)) @ gaussian.factor


def test_whitener_is_inverse_of_factor(gaussian, dense_factor):
    assert_allclose(dense_factor @ gaussian.whitener, np.eye(len(dense_factor)), atol=1e-9)


def test_covariance_is_square_of_factor(gaussian, dense_factor):
    actual = np.eye(len(dense_factor)) @ gaussian.covariance
    assert_allclose(actual, dense_factor.T @ dense_factor, rtol=1e-6, atol=1e-9)  # float32


def test_mass_matrix_finds_large_eigenvalue(dense_factor, spiked_covariance):
    assert np.linalg.cond(np.linalg.solve(dense_factor.T @ dense_factor, spiked_covariance)) < 10


def test_mass_matrix_does_not_fit_sampling_noise():
    assert not len(fit_mass_matrix(np.diag(np.geomspace(0.1, 10, 30)), 120).eigenvalues)


class QuadraticDensity:
    def __init__(self, precision):
        self.precision = precision

    def compute_derivatives(self, points, with_hessian):
        gradients = -points @ self.precision
        return Derivatives(np.vecdot(points, gradients) / 2, gradients.mean(0), self.precision)


def test_variational_fit_corrects_a_wrong_start():
    precision = stats.wishart(10, np.eye(3) / 10).rvs(random_state=0)
    density, rng = QuadraticDensity(precision), np.random.default_rng(0)
    actual, log_ratio_sd = fit_variational_gaussian(density, np.ones(3), 2 * precision, rng)
    assert log_ratio_sd < 0.3
    assert_allclose(actual.centre, 0, atol=0.15)
    assert_allclose(np.linalg.inv(actual.covariance), precision, rtol=0.3)
