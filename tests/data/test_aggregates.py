"""The moments of the classes keep their precision, however far apart the classes are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesclf.data.aggregates import compute_class_moments
from bayesclf.data.encoded import EncodedData


@pytest.mark.parametrize("distance", [0.5, 1e6])
def test_class_moments_do_not_cancel(distance):
    labels = np.arange(200) % 2
    values = np.random.default_rng(0).normal(size=(200, 3)) + distance * labels[:, None]
    rows = EncodedData(values, np.empty((200, 0), int), y=labels)
    _, _, squares = compute_class_moments(rows, np.zeros(3), 2)
    assert_allclose(squares, [100 * values[labels == label].var(0) for label in (0, 1)], rtol=1e-13)
