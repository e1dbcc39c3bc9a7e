"""Aggregates of the columns of encoded rows. Each can be computed by chunk or by batch, and then merged."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..utils.arrays import Array, compute_gram_matrix, multiply_few_rows, safe_divide, subtract_row
from ..utils.parallel import parallel_reduce, split_rows
from .encoded import EncodedData
from .schema import MAX_COLUMN_MAJOR_WIDTH
from .sparse import Matrix

type Moments = tuple[Array, Array, Array]  # counts, means and sums of squared deviations, each (class, column)

EXTREMES_PER_TAIL = 11  # up to 10 distinct outliers and the nearest other value; trades detection against file size
_MAX_CANCELLATION = 4  # the ratio of a sum of squares to that about the mean; the subtraction loses two bits at most
_SCREENING_ROWS = 16  # enough to find a third value in most columns, without a full pass


@dataclass(frozen=True)
class Extremes:
    """The lowest and highest `EXTREMES_PER_TAIL` distinct values of a column, from which outliers are detected."""

    values: Array  # (value,), ascending
    weights: Array  # (class, value): the total sample weight

    @classmethod
    def from_column(cls, column: Array, labels: Array, weights: Array, class_count: int) -> Extremes:
        """Find the extremes of `column`, given the class index and the sample weight of each row."""
        values = np.unique(column[~np.isnan(column)])
        if len(values) > 2 * EXTREMES_PER_TAIL:
            values = np.r_[values[:EXTREMES_PER_TAIL], values[-EXTREMES_PER_TAIL:]]
        is_extreme = np.isin(column, values)
        bins = labels[is_extreme] * len(values) + np.searchsorted(values, column[is_extreme])
        return cls(values, np.bincount(bins, weights[is_extreme], class_count * len(values)).reshape(class_count, -1))

    def merge(self, other: Extremes) -> Extremes:
        """Return the extremes of both batches, which must have the same classes."""
        weights = np.hstack([self.weights, other.weights])
        labels, indices = np.indices(weights.shape).reshape(2, -1)
        return Extremes.from_column(np.r_[self.values, other.values][indices], labels, weights.ravel(), len(weights))


def compute_class_moments(rows: EncodedData, shift: Array, class_count: int) -> Moments:
    """Return the weighted moments of `rows.numeric - shift` in each class. NaN is skipped.

    Σ (x − m)² is Σ x² − n m², unless that cancels, in which case a second pass subtracts the class means m.
    """
    class_weights = (rows.labels == np.arange(class_count)[:, None]) * rows.weights
    values = _subtract_shift(rows.numeric, shift)
    if rows.is_complete:
        counts = class_weights.sum(1, keepdims=True)
    else:
        is_missing = np.isnan(values)
        counts = class_weights @ ~is_missing
        values[is_missing] = 0
    means = safe_divide(multiply_few_rows(class_weights, values), counts)
    raw_squares = multiply_few_rows(class_weights, np.square(values, out=values))
    squares = raw_squares - counts * means**2
    if (raw_squares <= _MAX_CANCELLATION * squares).all():
        return counts, means, squares
    values = _subtract_shift(rows.numeric, shift)
    _subtract_class_means(values, means, rows.labels)
    if not rows.is_complete:
        values[is_missing] = 0
    return counts, means, multiply_few_rows(class_weights, np.square(values, out=values))


def _subtract_shift(values: Array, shift: Array) -> Array:
    """Return `values - shift`, in column-major order if the rows are short."""
    order: Any = "F" if len(shift) <= MAX_COLUMN_MAJOR_WIDTH else "K"
    return subtract_row(values, shift, np.empty_like(values, float, order))


def merge_moments(first: Moments, second: Moments) -> Moments:
    """Merge two sets of moments without cancellation, by the pairwise update of Chan, Golub and LeVeque (1979).

    With counts n₁ and n₂ and means that differ by d, the sums of squared deviations add, plus d² n₁ n₂ / (n₁ + n₂).
    """
    (count_1, mean_1, squares_1), (count_2, mean_2, squares_2) = first, second
    fraction = safe_divide(count_2, count_1 + count_2)
    return (
        count_1 + count_2,
        (1 - fraction) * mean_1 + fraction * mean_2,
        squares_1 + squares_2 + count_1 * fraction * (mean_2 - mean_1) ** 2,
    )


def compute_scatter(values: Array, rows: EncodedData, class_means: Array, *, by_class: bool) -> Array:
    """Return the within-class scatter Σ w (x - m)(x - m)ᵀ of the `(row, column)` `values`, which are overwritten.

    The shape is `(class, column, column)` if `by_class`, and otherwise `(1, column, column)`. A missing value is
    replaced by its class mean m, which is the starting point of EM.
    """
    _subtract_class_means(values, class_means, rows.labels)
    if not rows.is_complete:
        values[np.isnan(values)] = 0
    if not by_class:
        return compute_gram_matrix(values, rows.weight)[None]
    return np.array(
        [
            compute_gram_matrix(values.compress(mask, 0), None if rows.weight is None else rows.weight[mask])
            for mask in (rows.labels == label for label in range(len(class_means)))
        ]
    )


def compute_moments_and_scatter(
    rows: EncodedData, shift: Array, class_count: int, *, by_class: bool
) -> tuple[Moments, Array]:
    """Return `compute_class_moments` and `compute_scatter` of complete rows, in one pass over each class.

    A class's scatter is that within its chunks, plus that of the chunks' means.
    """
    width = len(shift)
    counts = np.bincount(rows.labels, rows.weight, class_count)[:, None].astype(float)
    means, squares = np.zeros((2, class_count, width))
    scatter = np.zeros((class_count if by_class else 1, width, width))

    def summarise_rows(indices: Array, chunk: slice) -> tuple[Array, Array]:
        """Return the total weight and the means as a `(1, 1 + column)` matrix, and the scatter."""
        members, numeric = indices[chunk], rows.numeric
        values = numeric.take(members, axis=0) if numeric.flags.c_contiguous else numeric[members]
        weight = np.ones(len(members)) if rows.weight is None else rows.weight[members]
        values = _subtract_shift(values, shift)
        mean = safe_divide(weight @ values, weight.sum(keepdims=True))
        values -= mean
        return np.r_[weight.sum(), mean][None], compute_gram_matrix(values, None if rows.weight is None else weight)

    for label in np.flatnonzero(counts):
        indices = np.flatnonzero(rows.labels == label)
        chunk_summaries, matrix = parallel_reduce(
            partial(summarise_rows, indices),
            split_rows(len(indices), 2 * width, min_rows=2 * width),
            lambda left, right: (np.vstack([left[0], right[0]]), left[1] + right[1]),
        )
        chunk_weights, chunk_means = chunk_summaries[:, 0], chunk_summaries[:, 1:]
        means[label] = np.average(chunk_means, 0, chunk_weights)
        matrix += compute_gram_matrix(chunk_means - means[label], chunk_weights)
        squares[label] = matrix.diagonal()
        scatter[label * by_class] += matrix
    return (counts, means, squares), scatter


def _subtract_class_means(values: Array, means: Array, labels: Array) -> None:
    """Subtract `means[labels]` from `values` in place, gathering them in the memory order of `values`."""
    values -= means.take(labels, axis=0) if values.flags.c_contiguous else means.T.take(labels, axis=1).T


def cross_tabulate(codes: Array, labels: Array, weight: Array | None, shape: tuple[int, int]) -> Array:
    """Return the `(code, class)` table, of the given `shape`, of the sums of `weight`. None means all 1."""
    return np.bincount(codes * shape[1] + labels, weight, shape[0] * shape[1]).reshape(shape).astype(float)


def count_nonzero_values(rows: EncodedData, observed_counts: Array) -> Array:
    """Return the `(class, numeric column)` weight of the nonzero values, given that of all observed values."""
    if rows.is_sparse:
        indicators = np.where(np.isnan(rows.numeric.data), 0.0, 1.0), rows.numeric.indices, rows.numeric.indptr
        class_weights = sparse.csr_array(
            (rows.weights, (rows.labels, np.arange(len(rows)))), (len(observed_counts), len(rows))
        )
        return (class_weights @ sparse.csr_array(indicators, rows.numeric.shape)).toarray()
    chunks = split_rows(len(rows), sum(observed_counts.shape), min_rows=256)
    if not any((rows.numeric[chunk] == 0).any() for chunk in chunks):
        return observed_counts

    def count_chunk(chunk: slice) -> Array:
        class_weights = (rows.labels[chunk] == np.arange(len(observed_counts))[:, None]) * weights[chunk]
        return class_weights @ (np.abs(rows.numeric[chunk]) > 0).astype(float)

    weights = rows.weights
    return parallel_reduce(count_chunk, chunks)


def mark_negative_columns(values: Matrix) -> Array:
    """Return the mask of the columns of `values` that have a negative value."""
    if sparse.issparse(values):
        return np.bincount(values.indices[values.data < 0], minlength=values.shape[1]) > 0
    has_negative = (values[: 4 * _SCREENING_ROWS] < 0).any(0)
    return has_negative if has_negative.all() else np.fmin.reduce(values, initial=0) < 0


def find_binary_values(values: Array, *, skip_missing: bool) -> Array:
    """Return the `(2, column)` minimum and maximum of each column that has at most two values, and otherwise NaN.

    An empty column gives zeros. Unless `skip_missing`, a column that contains NaN gives NaN.
    """
    minimum, maximum = (np.fmin, np.fmax) if skip_missing else (np.minimum, np.maximum)
    binary_values = np.full((2, values.shape[1]), np.nan)
    candidates = np.arange(values.shape[1])
    for row_count in (_SCREENING_ROWS, len(values)):
        subset = values[:row_count, candidates]
        bounds = np.array([minimum.reduce(subset, initial=np.inf), maximum.reduce(subset, initial=-np.inf)])
        is_binary = ~((subset > bounds[0]) & (subset < bounds[1])).any(0)
        candidates, bounds = candidates[is_binary], bounds[:, is_binary]
        if not len(candidates):
            break
    binary_values[:, candidates] = np.where(np.isinf(bounds), 0, bounds)
    return binary_values
