"""The logistic likelihood of many rows keeps its precision, from separated to grossly mispredicted labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit

from bayesclf.families.base import ALL_ROWS, Response
from bayesclf.families.bernoulli import LogitBernoulliFamily


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("mean_margin", [-1000, -100, 0, 4, 40])
def test_derivatives_equal_scipy(mean_margin, is_weighted):
    rng = np.random.default_rng(0)
    labels, margins = rng.integers(2, size=3001), rng.normal(mean_margin, 1, 3001)
    weight, sign = 1 + is_weighted * rng.random(3001), 2 * labels - 1
    (value,), (scores,), _ = LogitBernoulliFamily(2).compute_derivatives(
        (sign * margins)[None, None], Response(labels, weight, 2), ALL_ROWS, False
    )
    assert_allclose(value, weight @ log_expit(margins), rtol=1e-13)
    assert_allclose(scores, weight * sign * expit(-margins), rtol=1e-13)
