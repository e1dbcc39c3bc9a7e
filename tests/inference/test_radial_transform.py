"""The radial transform of Student-t coefficients, against finite differences and SciPy's distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayesclf.inference.radial_transform import RadialTransform

DOF, SCALE, STEP = 3, 0.4, 1e-6


def draw_prior(contrast_count, draw_count=2000):
    """Return `(draw, contrast, column)` draws of two Student-t columns."""
    distribution = stats.multivariate_t(shape=SCALE**2 * np.eye(contrast_count), df=DOF, seed=0)
    return distribution.rvs(2 * draw_count).reshape(draw_count, 2, contrast_count).mT.copy()


def compute_coefficients(transform, coordinates):
    values = coordinates.copy()
    transform.forward(values, SCALE)
    return values


@given(st.integers(1, 20), st.floats(-6, 6))
def test_invert_reverses_forward(contrast_count, log_size):
    draws = draw_prior(contrast_count, 50)
    transform, coordinates = RadialTransform.fit(draws, SCALE, DOF, np.zeros(2)), 10**log_size * draws
    values = compute_coefficients(transform, coordinates)
    transform.invert(values, SCALE)
    assert_allclose(values, coordinates, rtol=1e-12)


@pytest.mark.parametrize("contrast_count", [1, 4])
def test_log_jacobian_equals_finite_differences_up_to_a_constant(contrast_count):
    draws, size = draw_prior(contrast_count), 2 * contrast_count
    transform, steps = RadialTransform.fit(draws, SCALE, DOF, np.zeros(2)), STEP * np.eye(size).reshape(size, -1, 2)
    differences = [
        compute_coefficients(transform, point + steps) - compute_coefficients(transform, point - steps)
        for point in draws[:5]
    ]
    expected = np.linalg.slogdet(np.reshape(differences, (5, size, size))).logabsdet
    actual = transform.forward(draws[:5].copy(), SCALE).compute_log_jacobian()
    assert_allclose(actual - actual[0], expected - expected[0], atol=1e-6)


@pytest.mark.parametrize("contrast_count", [1, 9])
def test_coordinates_of_the_prior_are_closer_to_normal(contrast_count):
    draws = draw_prior(contrast_count)
    coordinates = draws.copy()
    RadialTransform.fit(draws, SCALE, DOF, np.zeros(2)).invert(coordinates, SCALE)
    assert stats.kurtosis(coordinates.ravel()) < stats.kurtosis(draws.ravel()) / 4


def test_column_with_infinite_information_is_unchanged():
    draws = draw_prior(3)
    transform = RadialTransform.fit(draws, SCALE, DOF, np.array([np.inf, 0]))
    assert_array_equal(compute_coefficients(transform, draws)[..., 0], draws[..., 0])


def test_no_transform_is_fitted_if_the_data_dominate():
    draws = np.random.default_rng(0).normal(0, 0.01, (500, 1, 2))
    assert RadialTransform.fit(draws, SCALE, DOF, np.full(2, 0.01**-2)) is None
