"""Array functions that every layer uses."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
CACHE_ELEMENT_COUNT = 2**17  # the float64 values in 1 MiB, a typical L2 cache of one core
_MAX_VECTOR_PRODUCTS = 3  # empirical
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio (Fibonacci hashing)


def compute_gram_matrix(matrix: Array, sample_weight: Array | None) -> Array:
    """Return `X.T @ diag(sample_weight) @ X` for a `(row, column)` matrix X and non-negative weights."""
    factor = matrix.T if sample_weight is None else matrix.T * np.sqrt(sample_weight)
    return factor @ factor.T  # BLAS halves the work for a matrix times its own transpose


def subtract_row(matrix: Array, row: Array, out: Array) -> Array:
    """Write `matrix - row` to `out`, in the memory order of `out`. NumPy would loop along the rows of `matrix`."""
    is_column_major = out.strides[0] < out.strides[1]
    return np.subtract(matrix.T, row[:, None], out=out.T).T if is_column_major else np.subtract(matrix, row, out=out)


def multiply_few_rows(rows: Array, matrix: Array, out: Array | None = None) -> Array:
    """Return `rows @ matrix`. A few matrix-vector products are faster, since BLAS copies `matrix` for any other."""
    if len(rows) > _MAX_VECTOR_PRODUCTS or matrix.size > 4 * CACHE_ELEMENT_COUNT:
        return np.matmul(rows, matrix, out=out)
    return np.vecmat(rows, matrix, out=out)


def sum_log1p(values: Array) -> Array:
    """Return Σ log(1 + x) over the first axis of the non-negative `values`, which are overwritten.

    Terms are merged in pairs by (1 + a)(1 + b) − 1 = a (1 + b) + b, which keeps the relative precision of small ones,
    so one logarithm remains. The result is infinite or NaN if the product overflows.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        while half := len(values) // 2:
            merged, absorbed = values[:half], values[-half:]
            merged *= 1 + absorbed
            merged += absorbed
            values = values[:-half]
    return np.log1p(values).sum(0)


def log_sum_exp(values: Array, axis: int) -> Array:
    """Return `log(sum(exp(values)))` along `axis`; several times faster than SciPy's general version."""
    maximum = np.maximum(values.max(axis, keepdims=True), -1e300)  # finite even if all values are -inf
    shifted = values - maximum
    total = safe_log(np.exp(shifted, out=shifted).sum(axis, keepdims=True)) + maximum
    return total.squeeze(axis)


def log_softmax(scores: Array, axis: int) -> Array:
    """Convert unnormalised log probabilities to log probabilities along `axis`."""
    shifted = scores - scores.max(axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def softmax(scores: Array, axis: int = 0) -> Array:
    """Convert unnormalised log probabilities to probabilities along `axis`, with one allocation."""
    result = scores - scores.max(axis, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


def safe_log(values: Array) -> Array:
    """Return the logarithm, without a warning for the -inf at 0."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def safe_divide(numerator: Array, denominator: Array, fill_value: float = 0.0) -> Array:
    """Divide elementwise, and return `fill_value` where `denominator` is 0."""
    if np.count_nonzero(denominator) == np.size(denominator):
        return np.divide(numerator, denominator)
    out = np.full(np.broadcast(numerator, denominator).shape, fill_value, dtype=float)
    return np.divide(numerator, denominator, out=out, where=denominator != 0)


def to_list(value: Any) -> list[Any]:
    """Return the items of a list-like `value`, or a list of `value` alone."""
    return list(value) if pd.api.types.is_list_like(value) else [value]


def get_interval_quantiles(prob: float) -> tuple[float, float]:
    """Return the quantile levels of the equal-tailed interval with probability `prob`.

    Examples
    --------
    >>> get_interval_quantiles(0.5)
    (0.25, 0.75)
    """
    return (1 - prob) / 2, (1 + prob) / 2


def compute_stride(count: int, max_count: int) -> int:
    """Return the smallest slice step that selects at most `max_count` of `count` items."""
    return math.ceil(count / max_count)


def build_slices(sizes: Iterable[int], start: int = 0) -> list[slice]:
    """Return consecutive slices of the given `sizes`, of which the first begins at `start`."""
    return list(starmap(slice, pairwise(accumulate(sizes, initial=start))))


def sample_dirichlet(concentration: Array, draw_count: int, rng: np.random.Generator) -> Array:
    """Return `(draw, *concentration.shape)` Dirichlet draws, which sum to 1 along the last axis."""
    gamma_draws = np.maximum(rng.standard_gamma(concentration, (draw_count, *concentration.shape)), 1e-300)
    return gamma_draws / gamma_draws.sum(-1, keepdims=True)


def _hash_rows(matrices: tuple[Array, ...]) -> Array:
    """Return a 64-bit hash of each row, in integer arithmetic, since floating-point sums depend on their order."""
    hashes, column_count = np.zeros(len(matrices[0]), dtype=np.uint64), 0
    for matrix in matrices:
        multipliers = np.full(column_count + matrix.shape[1], _HASH_MULTIPLIER, dtype=np.uint64).cumprod()
        multipliers, column_count = multipliers[column_count:], len(multipliers)
        step = 1 + CACHE_ELEMENT_COUNT // (1 + matrix.shape[1])
        for start in range(0, len(matrix) if matrix.size else 0, step):
            bits = (matrix[start : start + step] + 0.0).view(np.uint64)  # adding 0.0 converts -0.0 and integers
            hashes[start : start + step] += np.einsum("ij,j->i", bits ^ (bits >> 32), multipliers)
    return hashes


def _encode_sparse_rows(matrix: sparse.csr_array) -> Array:
    """Return `(row, 1)` codes that are equal for identical rows of a matrix without duplicate entries or zeros."""
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    entries = np.c_[matrix.indices, np.where(np.isnan(matrix.data), np.nan, matrix.data)]
    keys = [entries[start:stop].tobytes() for start, stop in pairwise(matrix.indptr.tolist())]
    return pd.factorize(np.array(keys, dtype=object))[0][:, None]


def group_identical_rows(*matrices: Any) -> tuple[Array, Array]:
    """Group the rows that are equal in every matrix, each of which is an array or a CSR matrix. NaN equals NaN.

    Returns
    -------
    representatives : ndarray of shape (group,)
        The index of one row of each group.
    group_indices : ndarray of shape (row,)
        The group of each row.

    Examples
    --------
    >>> representatives, group_indices = group_identical_rows(np.array([[1.0, 2], [3, 4], [1, 2]]))
    >>> len(representatives), bool(group_indices[0] == group_indices[2])
    (2, True)
    """
    matrices = tuple(_encode_sparse_rows(matrix) if sparse.issparse(matrix) else matrix for matrix in matrices)
    hashes = _hash_rows(matrices)
    order = np.argsort(hashes)
    duplicates = np.flatnonzero(np.diff(hashes[order]) == 0)
    for column in (column for matrix in matrices for column in matrix.T):  # exclude hash collisions
        if not len(duplicates):
            break
        left, right = column[order[duplicates]], column[order[duplicates + 1]]
        duplicates = duplicates[(left == right) | ((left != left) & (right != right))]
    is_first = np.ones(len(order), dtype=bool)
    is_first[duplicates + 1] = False
    group_indices = np.empty_like(order)
    group_indices[order] = is_first.cumsum() - 1
    return order[is_first], group_indices


def compute_quantiles(values: Array, levels: tuple[float, ...]) -> Array:
    """Return linearly interpolated quantiles of the last axis, as a new last axis; faster than `np.quantile`."""
    ordered = np.array(values, order="C")
    ordered.sort()
    position = np.multiply(levels, ordered.shape[-1] - 1)
    below, above = ordered[..., np.floor(position).astype(int)], ordered[..., np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore"):  # equal infinite values
        return np.where(above == below, above, below + (above - below) * (position % 1))


def compute_covariance_root(covariance: Array) -> Array:
    """Return a square R such that `R.T @ R` is `covariance`, which may be singular."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T


def whiten_columns(deviations: Array) -> Array:
    """Return uncorrelated columns of unit variance that span the centred `(draw, variable)` `deviations`."""
    left_vectors, singular_values, _ = np.linalg.svd(deviations, full_matrices=False)
    return np.sqrt(len(deviations)) * left_vectors[:, singular_values > 1e-12 * singular_values[0]]
