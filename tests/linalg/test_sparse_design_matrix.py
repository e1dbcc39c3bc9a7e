"""Implicit centring gives the products of the explicitly centred array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesclf.linalg.sparse_design_matrix import SparseDesignMatrix

RNG = np.random.default_rng(0)
VALUES, OFFSETS, ROW_WEIGHTS = sparse.random_array((9, 5), density=0.3, rng=0).tocsr(), RNG.random(5), RNG.random(9)
MATRIX = SparseDesignMatrix(np.ones((9, 1)), VALUES, OFFSETS).scale_rows(ROW_WEIGHTS)
ARRAY = np.c_[np.ones(9), VALUES.toarray() - OFFSETS] * ROW_WEIGHTS[:, None]


@pytest.mark.parametrize("shape", [(6,), (6, 3), (2, 6, 3)])
def test_product(shape):
    coefficients = np.random.default_rng(1).normal(size=shape)
    assert_allclose(MATRIX.matmat(coefficients), ARRAY @ coefficients)


@pytest.mark.parametrize("shape", [(9,), (9, 3)])
def test_transposed_product(shape):
    values = np.random.default_rng(1).normal(size=shape)
    assert_allclose(MATRIX.rmatmat(values), ARRAY.T @ values)


def test_gram_matrix_and_its_diagonal():
    expected = ARRAY.T * ROW_WEIGHTS @ ARRAY
    assert_allclose(MATRIX.compute_weighted_gram(ROW_WEIGHTS), expected)
    assert_allclose(MATRIX.compute_gram_diagonal(ROW_WEIGHTS), expected.diagonal())


def test_selected_rows():
    assert_allclose(MATRIX.take_rows(np.array([3, 3, 0])).toarray(), ARRAY[[3, 3, 0]])
