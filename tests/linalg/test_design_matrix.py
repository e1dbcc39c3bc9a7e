"""Every `DesignMatrix` behaves like the array that it represents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesclf.linalg.design_matrix import DenseMatrix, IndexedMatrix

rng = np.random.default_rng(0)
DENSE, LEVELS, SLOPES = rng.normal(size=(20, 3)), rng.integers(4, size=(20, 2)), rng.normal(size=(20, 2))
INDICES = LEVELS + np.array([3, 7])
INDICATORS = np.eye(4)[LEVELS]
ROW_WEIGHTS = rng.random(20)

pytestmark = pytest.mark.parametrize(
    ("matrix", "array"),
    [
        (DenseMatrix(DENSE), DENSE),
        (IndexedMatrix(DENSE, INDICES, 11), np.c_[DENSE, INDICATORS.reshape(20, 8)]),
        (IndexedMatrix(DENSE, INDICES, 11, SLOPES), np.c_[DENSE, (INDICATORS * SLOPES[..., None]).reshape(20, 8)]),
    ],
    ids=["dense", "indicators", "slopes"],
)


def test_toarray(matrix, array):
    assert_allclose(matrix.toarray(), array)


def test_matmat(matrix, array):
    coefficients = rng.normal(size=(2, array.shape[1], 6))
    assert_allclose(matrix.matmat(coefficients), array @ coefficients)


def test_rmatmat(matrix, array):
    assert_allclose(matrix.rmatmat(SLOPES), array.T @ SLOPES)


def test_compute_predictors(matrix, array):
    coefficients = rng.normal(size=(6, array.shape[1]))
    assert_allclose(matrix.compute_predictors(coefficients), coefficients @ array.T)


def test_weighted_gram(matrix, array):
    assert_allclose(
        sparse.csr_array(matrix.compute_weighted_gram(ROW_WEIGHTS)).toarray(), array.T * ROW_WEIGHTS @ array
    )


def test_take_rows(matrix, array):
    assert_allclose(matrix.take_rows(slice(3, 9)).toarray(), array[3:9])


def test_scale_rows(matrix, array):
    assert_allclose(matrix.scale_rows(ROW_WEIGHTS).toarray(), array * ROW_WEIGHTS[:, None])


def test_append_dense_columns(matrix, array):
    assert_allclose(matrix.append_dense_columns(ROW_WEIGHTS).toarray(), np.insert(array, 3, ROW_WEIGHTS, axis=1))
