"""The array functions agree with NumPy's direct formulas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayesclf.utils.arrays import sum_log1p


@given(count=st.integers(0, 9), exponent=st.sampled_from([-200, -12, 0, 20]))
def test_sum_log1p_keeps_relative_precision(count, exponent):
    values = 10.0**exponent * np.random.default_rng(count).exponential(size=(count, 4))
    assert_allclose(sum_log1p(values.copy()), np.log1p(values).sum(0), rtol=1e-14)
