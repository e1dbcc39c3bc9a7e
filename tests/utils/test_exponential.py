"""The compiled exponential, against NumPy's in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesclf.utils.exponential import MIN_COMPILED_COUNT, select_exp

pytestmark = pytest.mark.long  # Numba compiles on first use


@pytest.mark.parametrize("select", [np.asarray, np.transpose, lambda values: values[:, ::2]], ids=["C", "F", "strided"])
def test_compiled_exp_is_accurate_to_the_rounding_error_of_its_argument(select):
    values = select(np.linspace(-87, 88, 30_003, dtype=np.float32).reshape(3, -1))
    expected, tolerance = np.exp(values.astype(float)), np.finfo(np.float32).eps * (2 + np.abs(values))
    assert (np.abs(select_exp(np.float32, MIN_COMPILED_COUNT)(values) / expected - 1) < tolerance).all()


def test_compiled_exp_overflows_underflows_and_keeps_nan():
    values = np.array([np.nan, np.inf, 1e30, 89, 0, -104, -1e30, -np.inf], dtype=np.float32)
    expected = [np.nan, np.inf, np.inf, np.inf, 1, 0, 0, 0]
    assert_array_equal(select_exp(np.float32, MIN_COMPILED_COUNT)(values), expected)


def test_float64_keeps_its_precision():
    assert_allclose(select_exp(np.float64, MIN_COMPILED_COUNT)(np.ones(1)), np.e, rtol=1e-15)
