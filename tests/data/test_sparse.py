"""Sparse input is encoded to the values and statistics of its dense equal."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bayesclf as bc
from bayesclf.data.preprocessing import Preprocessor
from bayesclf.utils.arrays import group_identical_rows

PREPROCESSOR = Preprocessor(fits_missing=True, predicts_missing=True, accepts_sparse=True, weight_type="counts")
LABELS = np.arange(30) % 3


def make_array(seed=0):
    rng = np.random.default_rng(seed)
    array = rng.integers(-2, 4, (30, 120)) * (rng.random((30, 120)) < 0.08) * 1.0
    array[:, 0], array[:, 1], array[:, 2], array[:, 3] = 0, 7, 1e9 + rng.random(30), np.nan
    array[rng.integers(30, size=9), rng.integers(120, size=9)] = np.nan
    return array


@given(st.integers(0, 1000))
def test_statistics_equal_those_of_the_dense_table(seed):
    array, weights = make_array(seed), np.random.default_rng(seed).integers(0, 3, 30)
    actual, rows = PREPROCESSOR.process_table(sparse.csc_matrix(array), LABELS, weights)
    expected, dense_rows = PREPROCESSOR.process_table(array, LABELS, weights)
    assert rows.is_sparse
    assert_array_equal(rows.is_incomplete, dense_rows.is_incomplete)
    for name in ("observed_counts", "centre", "sum_squared_deviations", "binary_values", "sd"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("format_name", ["coo", "csr", "csc", "lil", "dok", "bsr"])
def test_duplicates_and_stored_zeros_give_the_values_of_toarray(format_name, dtype):
    entries = np.array([1, 1, 0, 3], dtype), ([2, 2, 0, 2], [110, 110, 5, 3])
    X = sparse.coo_array(entries, (30, 120)).asformat(format_name)
    numeric = PREPROCESSOR.process_table(X, LABELS, None)[1].numeric
    assert_array_equal(numeric.toarray(), X.toarray())
    assert numeric.nnz == 2


def test_unsorted_input_is_not_modified():
    X = sparse.csr_array(([1.0, 0, 2, 4], [9, 5, 3, 9], [0] + [4] * 30), (30, 120))
    assert PREPROCESSOR.process_table(X, LABELS, None)[1].numeric.data.tolist() == [2, 5]
    assert X.indices.tolist() == [9, 5, 3, 9]


@pytest.mark.parametrize("width", [8, 120])
def test_pandas_sparse_columns_mix_with_others_and_keep_their_fill_values(width):
    dense = pd.DataFrame(make_array()[:, :width]).add_prefix("c").assign(text=["a", "b"] * 15, count=range(30))
    fill_values = dict.fromkeys(dense.columns[:width], 0.0) | {"c1": 7.0, "c3": np.nan, "c5": np.nan}
    frame = dense.astype({name: pd.SparseDtype(float, value) for name, value in fill_values.items()})
    (actual, rows), (expected, dense_rows) = (PREPROCESSOR.process_table(X, LABELS, None) for X in (frame, dense))
    assert rows.is_sparse == (width > 100)
    assert_array_equal(actual.schema.expand_rows(rows), expected.schema.expand_rows(dense_rows))
    assert_array_equal(actual.schema.expand_sparse_rows(rows).toarray(), expected.schema.expand_rows(dense_rows))


def test_infinite_value_raises_with_its_column_and_row():
    array = make_array()
    array[4, 77] = np.inf
    with pytest.raises(bc.DataError, match=r"'x77' contains inf in 1 of 30 rows \(first in row 4"):
        PREPROCESSOR.process_table(sparse.csr_array(array), LABELS, None)


def test_identical_sparse_rows_are_grouped():
    groups = group_identical_rows(sparse.csr_array([[0, np.nan], [1, 0], [0, 1], [0, 0], [0, np.nan], [0, 0]]))[1]
    assert pd.factorize(groups)[0].tolist() == [0, 1, 2, 3, 0, 3]


@pytest.mark.parametrize("classifier_class", [bc.QDA, bc.GAM])
def test_classifier_that_needs_an_array_refuses_wide_sparse_input(classifier_class):
    with pytest.raises(bc.DataError, match=f"{classifier_class.__name__} does not support wide sparse input"):
        classifier_class().fit(sparse.eye_array(30, 100_000), LABELS)
