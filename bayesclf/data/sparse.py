"""The numeric columns of a table as one sparse matrix, and the operations that accept either storage.

A *canonical* matrix is a float64 `csr_array` with sorted indices, no duplicate entries and no stored zeros. A missing
value is a stored NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .. import limits
from ..exceptions import DataError
from ..utils.arrays import Array

type Matrix = Any  # a `(row, column)` array, or a canonical sparse matrix

# Within either bound, an array takes memory of the same order as a sparse matrix and a fit's vectors for each row.
MAX_NARROW_COLUMNS, MAX_SPARSE_DENSITY = 100, 0.1


def is_wide_and_sparse(shape: tuple[int, ...], nonzero_count: int) -> bool:
    """Return whether a `(row, column)` matrix needs much less memory as a sparse matrix than as an array."""
    return shape[1] > MAX_NARROW_COLUMNS and nonzero_count <= MAX_SPARSE_DENSITY * shape[0] * shape[1]


def count_nonzeros(matrix: Matrix) -> int:
    """Return the number of values that are not zero, including NaN."""
    return int(matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix))


def convert_to_sparse(matrix: Any) -> sparse.csr_array:
    """Return a canonical copy of an array, or of a sparse matrix in any format."""
    result = sparse.csr_array(matrix, copy=True)
    result.sum_duplicates()  # in the original dtype, as `toarray` does
    result = result.astype(np.float64, copy=False)
    result.eliminate_zeros()
    return result


def convert_to_dense(matrix: Matrix) -> Array:
    """Return `matrix` as an array. Raise `LimitError` if that of a sparse matrix would be too large."""
    if not sparse.issparse(matrix):
        return matrix
    limits.check_memory("X as a dense array", matrix.shape[0] * matrix.shape[1], "Pass fewer rows at a time.")
    return matrix.toarray()


def check_convertible_to_dense(shape: tuple[int, ...], nonzero_count: int, subject: str, hint: str) -> None:
    """Raise `DataError` if a sparse table is too large to be converted for `subject`, which needs an array."""
    if is_wide_and_sparse(shape, nonzero_count) and shape[0] * shape[1] > limits.DENSIFIED_CELLS:
        raise DataError(
            f"{subject} does not support wide sparse input, and X is sparse with {shape[0]:,} rows and {shape[1]:,} "
            f"columns. {hint} To fit the dense table, pass X.toarray() or raise bayesclf.limits.DENSIFIED_CELLS."
        )


def stack_sparse_columns(columns: Sequence[Array | pd.arrays.SparseArray], row_count: int) -> sparse.csr_array:
    """Return the canonical matrix of `columns`. A fill value other than zero is stored in every row that has it."""
    is_implicit = [isinstance(column, pd.arrays.SparseArray) and _has_zero_fill(column) for column in columns]
    hint = "A sparse column whose fill value is not 0 is stored in full. If NaN stands for 0, pass X.fillna(0)."
    limits.check_memory("The columns of X", 1.5 * row_count * is_implicit.count(False), hint)
    entries = list(map(_get_column_entries, columns, is_implicit, strict=True))
    rows, values = (np.concatenate(arrays) for arrays in zip(*entries, strict=True))
    starts = np.cumsum([0, *(len(column_rows) for column_rows, _ in entries)])
    return convert_to_sparse(sparse.csc_array((values, rows, starts), (row_count, len(columns)), dtype=np.float64))


def _has_zero_fill(column: Any) -> bool:
    return column.fill_value is not pd.NA and column.fill_value == 0


def _get_column_entries(column: Any, has_implicit_zeros: bool) -> tuple[Array, Array]:
    """Return the row indices and the values of the entries of `column` that may be nonzero."""
    if has_implicit_zeros:
        return column.sp_index.indices, column.sp_values
    values = pd.Series(column).to_numpy(np.float64, na_value=np.nan)
    return np.flatnonzero(values), values[values != 0]


def get_entry_rows(matrix: sparse.csr_array) -> Array:
    """Return the row index of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def get_dense_column(matrix: Matrix, index: int) -> Array:
    """Return the `(row,)` values of one column: a view of an array, or a copy from a sparse matrix."""
    return matrix[:, [index]].toarray()[:, 0] if sparse.issparse(matrix) else matrix[:, index]


def count_missing_by_row(matrix: Matrix) -> Array:
    """Return the `(row,)` numbers of NaN."""
    if sparse.issparse(matrix):
        return np.bincount(get_entry_rows(matrix)[np.isnan(matrix.data)], minlength=matrix.shape[0])
    return np.count_nonzero(np.isnan(matrix), axis=1)


def mark_incomplete_columns(matrix: Matrix) -> Array:
    """Return the `(column,)` mask of the columns that contain NaN."""
    if sparse.issparse(matrix):
        return np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=matrix.shape[1]) > 0
    return np.isnan(matrix).any(0)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate the rows of `matrices`. The result is sparse if any of them is."""
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    return np.concatenate(matrices)


def stack_columns(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate the columns of `matrices`. The result is sparse if any of them is."""
    if any(map(sparse.issparse, matrices)):
        return convert_to_sparse(sparse.hstack(list(map(sparse.csr_array, matrices)), format="csr"))
    return np.hstack(matrices)


def are_matrices_equal(a: Matrix, b: Matrix) -> bool:
    """Return whether `a` and `b` have the same shape and values, in either storage. NaN equals NaN."""
    if not (sparse.issparse(a) or sparse.issparse(b)):
        return np.array_equal(a, b, equal_nan=True)
    a, b = convert_to_sparse(a), convert_to_sparse(b)
    pairs = (a.shape, b.shape), (a.indptr, b.indptr), (a.indices, b.indices), (a.data, b.data)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def compute_sparse_moments(
    matrix: sparse.csr_array, labels: Array, weights: Array, shift: Array, class_count: int
) -> tuple[Array, Array, Array]:
    """Return the `(class, column)` counts, means and sums of squared deviations of `matrix - shift`. NaN is skipped.

    The zeros of a column in a class are one value, -shift, with the weight that the stored values leave.
    """
    shape, rows = (class_count, matrix.shape[1]), get_entry_rows(matrix)
    cells = labels[rows].astype(np.intp) * shape[1] + matrix.indices

    def sum_by_cell(entry_values: Array | None) -> Array:
        return np.bincount(cells, entry_values, shape[0] * shape[1]).reshape(shape)

    has_zeros = sum_by_cell(None) < np.bincount(labels, minlength=class_count)[:, None]  # exact, unlike the weights
    zero_weights = has_zeros * (np.bincount(labels, weights, class_count)[:, None] - sum_by_cell(weights[rows]))
    is_observed = ~np.isnan(matrix.data)
    entry_weights, values = weights[rows] * is_observed, np.where(is_observed, matrix.data - shift[matrix.indices], 0)
    counts = sum_by_cell(entry_weights) + zero_weights
    means = (sum_by_cell(entry_weights * values) - zero_weights * shift) / np.where(counts > 0, counts, 1)
    squares = sum_by_cell(entry_weights * (values - means.ravel()[cells]) ** 2) + zero_weights * (shift + means) ** 2
    return counts, means, squares


def estimate_sparse_means(matrix: sparse.csr_array) -> Array:
    """Return the unweighted mean of the values of each column that are not NaN."""
    is_missing, (row_count, width) = np.isnan(matrix.data), matrix.shape
    counts = row_count - np.bincount(matrix.indices[is_missing], minlength=width)
    return np.bincount(matrix.indices, np.where(is_missing, 0, matrix.data), width) / np.maximum(counts, 1)


def find_sparse_binary_values(matrix: sparse.csr_array) -> Array:
    """Return the `(2, column)` minimum and maximum of each column that has at most two values, and otherwise NaN."""
    columns, values, (row_count, width) = matrix.indices, matrix.data, matrix.shape
    has_zeros = np.bincount(columns, minlength=width) < row_count
    low, high = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
    np.fmin.at(low, columns, values)
    np.fmax.at(high, columns, values)
    has_third_value = has_zeros & (low < 0) & (high > 0)
    has_third_value[columns[(values > low[columns]) & (values < high[columns])]] = True
    return np.where(has_third_value, np.nan, np.nan_to_num([low, high], posinf=0, neginf=0))
