"""Sufficient statistics of labelled rows. They merge exactly, so the data can arrive in any number of batches."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Literal

import numpy as np
from scipy import sparse

from .. import limits
from ..exceptions import DataError
from ..utils.arrays import Array, group_identical_rows, multiply_few_rows, safe_divide, subtract_row
from ..utils.parallel import parallel_reduce, split_rows
from .aggregates import (
    Extremes,
    Moments,
    compute_class_moments,
    compute_moments_and_scatter,
    compute_scatter,
    count_nonzero_values,
    cross_tabulate,
    find_binary_values,
    mark_negative_columns,
    merge_moments,
)
from .encoded import Dataset, EncodedData
from .factors import get_indices, sort_levels
from .labels import make_label_array
from .ranges import merge_ranges
from .schema import Schema
from .sparse import compute_sparse_moments, estimate_sparse_means, find_sparse_binary_values
from .table import MAX_ABS_VALUE
from .weights import CountEvidence, Weighting, are_integers, is_sampling_weight

# What is accumulated besides the moments of each column: nothing, `nonzero_counts`, `scatter`, or the table `cells`.
StatisticsType = Literal["columns", "nonzeros", "pooled scatter", "class scatter", "cells"]

SHIFTED_COLUMNS_MESSAGE = (
    "The last column is empty and the index appears to contain data, which happens if lines end in a separator. "
    "Read the file with pd.read_csv(..., index_col=False), or drop the empty column."
)
_MAX_UNCENTRED_MEAN = 100  # in standard deviations; without centring, cancellation then costs at most two digits


@dataclass(frozen=True)
class SufficientStatistics:
    """The weighted moments of each encoded column in each class, and the sums that `statistics_type` adds.

    Means are stored relative to `shift`, a point near the overall mean, so that a large offset costs no precision.
    """

    schema: Schema
    counts: Array  # (class,): the total weight
    observed_counts: Array  # (class, column): the weight of the values that are not missing
    shift: Array  # (encoded,)
    means: Array  # (class, encoded), relative to `shift`
    sum_squared_deviations: Array  # (class, encoded), from `means`
    binary_values: Array  # (2, encoded): the minimum and maximum of a column with at most two values; otherwise NaN
    n_rows: int
    statistics_type: StatisticsType = "columns"
    scatter: Array | None = None  # (1 or class, encoded, encoded), within classes
    cells: Array | None = None  # (cell, column): the codes of each observed combination of levels
    cell_counts: Array | None = None  # (cell, class)
    cell_squares: Array | None = None  # (cell, class): sums of squared weights; None if all weights are 1
    weight_squares: Array | None = None  # (class,): sums of squared weights; None if all weights are 1
    has_integer_weights: bool = True
    extremes: dict[Hashable, Extremes] | None = None  # of the numeric columns, to detect outliers without the rows
    ranges: Array | None = None  # of batches, from `compute_ranges`; they are training values, which `save` omits
    may_have_shifted_columns: bool = False  # whether a batch had an empty last column, and an index that resembles data
    count_evidence: CountEvidence = field(default_factory=CountEvidence)
    nonzero_counts: Array | None = None  # (class, encoded): the weight of the nonzero values of a numeric column
    has_negative: Array | None = None  # (encoded,); given with `nonzero_counts`

    @property
    def squared_weights(self) -> Array:
        """The `(class,)` sums of squared weights."""
        return self.counts if self.weight_squares is None else self.weight_squares

    @property
    def squared_cell_weights(self) -> Array:
        """The `(cell, class)` sums of squared weights."""
        assert self.cell_counts is not None
        return self.cell_counts if self.cell_squares is None else self.cell_squares

    @cached_property
    def missing_weight(self) -> Array:
        """The `(column,)` weight of the missing values, with rounding error set to 0."""
        weight = (self.counts[:, None] - self.observed_counts).sum(0)
        return weight * (weight > 1e-12 * self.counts.sum())

    @cached_property
    def encoded_counts(self) -> Array:
        """The `(class, encoded)` weight of the values that are not missing."""
        return self.observed_counts[:, self.schema.source_column]

    @cached_property
    def shifted_mean(self) -> Array:
        """The `(encoded,)` mean over all classes, relative to `shift`."""
        return safe_divide((self.encoded_counts * self.means).sum(0), self.encoded_counts.sum(0))

    @cached_property
    def centre(self) -> Array:
        """The `(encoded,)` mean over all classes, on the original scale."""
        return self.shift + self.shifted_mean

    @cached_property
    def sd(self) -> Array:
        """The `(encoded,)` sample standard deviation over all classes."""
        total_squares = self.sum_squared_deviations + self.encoded_counts * (self.means - self.shifted_mean) ** 2
        return np.sqrt(safe_divide(total_squares.sum(0), compute_variance_divisor(self.encoded_counts.sum(0))))

    @cached_property
    def is_varying(self) -> Array:
        """The mask of the encoded columns that are not constant."""
        return (self.binary_values[0] != self.binary_values[1]) & (self.sd > 0)

    @cached_property
    def is_binary(self) -> Array:
        """The mask of the encoded columns that are indicators, or are numeric with exactly two values."""
        return self.schema.is_categorical[self.schema.source_column] | (self.binary_values[0] < self.binary_values[1])

    @property
    def binary_ranges(self) -> Array:
        """The `(encoded,)` difference between the two values of a binary column. It is 1 for an indicator."""
        is_indicator = self.schema.is_categorical[self.schema.source_column]
        return np.where(is_indicator, 1, self.binary_values[1] - self.binary_values[0])

    def get_weighting(self, weight_type: str) -> Weighting:
        """Return the type and sample size of the weights, given the `weights` parameter of the estimator."""
        is_sampling = is_sampling_weight(weight_type, self.has_integer_weights)
        return Weighting.from_sums(is_sampling, self.n_rows, self.counts.sum(), self.squared_weights.sum())

    def scale_weights(self, factor: Array | float) -> SufficientStatistics:
        """Multiply every weight by `factor`, which may be `(class,)` unless the scatter is pooled."""
        factor = np.broadcast_to(factor, self.counts.shape)
        return replace(
            self,
            counts=self.counts * factor,
            observed_counts=self.observed_counts * factor[:, None],
            sum_squared_deviations=self.sum_squared_deviations * factor[:, None],
            weight_squares=self.squared_weights * factor**2,
            nonzero_counts=None if self.nonzero_counts is None else self.nonzero_counts * factor[:, None],
            scatter=None if self.scatter is None else self.scatter * factor[: len(self.scatter), None, None],
            cell_counts=None if self.cell_counts is None else self.cell_counts * factor,
            cell_squares=None if self.cell_counts is None else self.squared_cell_weights * factor**2,
            extremes=self._map_extreme_weights(lambda weights: weights * factor[:, None]),
        )

    def _map_extreme_weights(self, function: Callable[[Array], Array]) -> dict[Hashable, Extremes] | None:
        """Return `extremes` with `function` applied to the `(class, value)` weights of each column."""
        return self.extremes and {
            name: Extremes(extremes.values, function(extremes.weights)) for name, extremes in self.extremes.items()
        }

    def scale_to_effective_class_size(self) -> SufficientStatistics:
        """Scale the sampling weights of each class to sum to its Kish effective sample size."""
        return self.scale_weights(safe_divide(self.counts, self.squared_weights))

    def pool_scatter(self) -> SufficientStatistics:
        """Sum the scatter matrices of the classes into one."""
        if self.scatter is None or self.statistics_type == "pooled scatter":
            return self
        return replace(self, statistics_type="pooled scatter", scatter=self.scatter.sum(0, keepdims=True))

    def _split_scatter(self) -> SufficientStatistics:
        """Divide a pooled scatter among the classes by their weight, to merge it with a scatter for each class."""
        if self.scatter is None or self.statistics_type == "class scatter":
            return self
        proportions = self.counts / self.counts.sum()
        return replace(self, statistics_type="class scatter", scatter=self.scatter * proportions[:, None, None])

    @cached_property
    def _has_small_means(self) -> bool:
        return bool((np.abs(self.centre) <= _MAX_UNCENTRED_MEAN * self.sd).all())

    def _is_plain(self, indices: Array) -> bool:
        """Return whether `indices` are all columns, and those are numeric and have small means."""
        return len(indices) == len(self.centre) and not self.schema.levels and self._has_small_means

    def centre_rows(self, rows: EncodedData, indices: Array, out: Array | None = None) -> Array:
        """Return the encoded columns `indices` of `rows`, minus their training means."""
        if self._is_plain(indices) and not rows.is_sparse:
            out = self.schema.allocate_matrix(rows, len(indices)) if out is None else out
            return subtract_row(rows.numeric, self.centre, out)
        matrix = self.schema.expand_rows(rows, indices, out)
        matrix -= self.shift[indices]
        matrix -= self.shifted_mean[indices]  # separately, since adding it to a large shift would round it away
        return matrix

    def standardise_rows(self, rows: EncodedData, indices: Array) -> Array:
        """Return the encoded columns `indices` of `rows` as z-scores under the training data."""
        matrix = self.centre_rows(rows, indices)
        matrix *= 1 / self.sd[indices]
        return matrix

    def make_linear_function(self, slopes: Array, intercepts: Array, indices: Array) -> Callable[[EncodedData], Array]:
        """Return the function `rows -> slopes @ centre_rows(rows, indices).T + intercepts[:, None]`.

        If all columns are numeric and their means are small, the intercepts absorb the centring, which avoids a copy.
        """
        skips_centring = self._is_plain(indices)
        offset = (intercepts - slopes @ self.centre if skips_centring else intercepts)[:, None]

        def evaluate(rows: EncodedData) -> Array:
            matrix = rows.numeric if skips_centring else self.centre_rows(rows, indices)
            values = slopes @ matrix.T if sparse.issparse(matrix) else multiply_few_rows(slopes, matrix.T)
            values += offset
            return values

        return evaluate

    def make_reference_rows(self, row_count: int) -> EncodedData:
        """Return `row_count` equal rows, with each numeric column at its mean and each categorical one at its mode."""
        modes = np.array([self.centre[levels].argmax() for levels in self.schema.level_slices], dtype=np.int32)
        numeric_means = self.centre[self.schema.numeric_indices]
        return EncodedData(np.tile(numeric_means, (row_count, 1)), np.tile(modes, (row_count, 1)))

    def check_variances(self) -> None:
        """Raise `DataError` for a column that is not constant, but whose variance could underflow."""
        for index in np.flatnonzero((self.sd < 1 / MAX_ABS_VALUE) & (self.binary_values[0] != self.binary_values[1])):
            raise DataError(
                f"Column {self.schema.encoded_columns[index][0]!r} has a standard deviation below "
                f"{1 / MAX_ABS_VALUE:g}, so its variance could underflow. Rescale it.",
                ".pipe(lambda x: x / x.abs().max())",
            )

    def check(self, *, final: bool) -> None:
        """Raise `DataError` if no model can be fitted. `final` is False if more batches may follow."""
        self.schema.check(final=final, row_count=max(self.counts.sum(), self.n_rows))
        if final and self.may_have_shifted_columns and not self.observed_counts[:, -1].any():
            raise DataError(SHIFTED_COLUMNS_MESSAGE)
        self.check_variances()
        if final and not self.n_rows:
            raise DataError(
                "There are no rows to fit: X is empty, or every sample_weight is zero. Pass rows of positive weight."
            )
        if final and len(self.schema.classes) < 2:
            raise DataError(
                f"y has only one class, {self.schema.classes.tolist()[0]!r}. Pass rows of at least two classes."
            )

    def merge(self, other: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of both batches. Either may lack some levels or classes."""
        evidence = self.count_evidence + other.count_evidence
        if not other.n_rows or not self.n_rows:
            non_empty, empty = (self, other) if self.n_rows else (other, self)
            return replace(non_empty.add_classes(empty.schema.classes.tolist()), count_evidence=evidence)
        numeric_columns = {
            name
            for batch in (self, other)
            for name in compress(batch.schema.names, batch.observed_counts.any(0) & ~batch.schema.is_categorical)
        }
        schema = self.schema.merge(other.schema, numeric_columns)
        has_same_type = self.statistics_type == other.statistics_type
        left, right = ((batch if has_same_type else batch._split_scatter()).reindex(schema) for batch in (self, other))
        right_fraction = safe_divide(right.encoded_counts.sum(0), (left.encoded_counts + right.encoded_counts).sum(0))
        shift = left.shift + right_fraction * (right.shift - left.shift)
        left_means, right_means = (batch.means + (batch.shift - shift) for batch in (left, right))
        _, means, sum_squared_deviations = merge_moments(
            (left.encoded_counts, left_means, left.sum_squared_deviations),
            (right.encoded_counts, right_means, right.sum_squared_deviations),
        )
        candidate_values = [  # a column that is empty in one batch takes the values of the other
            np.where(batch.encoded_counts.any(0), batch.binary_values, fallback.binary_values)
            for batch, fallback in ((left, right), (right, left))
        ]
        merged = SufficientStatistics(
            schema=schema,
            counts=left.counts + right.counts,
            observed_counts=left.observed_counts + right.observed_counts,
            shift=shift,
            means=means,
            sum_squared_deviations=sum_squared_deviations,
            binary_values=find_binary_values(np.vstack(candidate_values), skip_missing=False),
            n_rows=left.n_rows + right.n_rows,
            statistics_type=left.statistics_type,
            weight_squares=left.squared_weights + right.squared_weights,
            has_integer_weights=left.has_integer_weights and right.has_integer_weights,
            extremes=_merge_extremes(left, right),
            ranges=merge_ranges(left.ranges, right.ranges),
            may_have_shifted_columns=left.may_have_shifted_columns or right.may_have_shifted_columns,
            count_evidence=evidence,
        )
        if left.nonzero_counts is not None and right.nonzero_counts is not None:
            assert left.has_negative is not None
            assert right.has_negative is not None
            has_negative = left.has_negative | right.has_negative
            return replace(merged, nonzero_counts=left.nonzero_counts + right.nonzero_counts, has_negative=has_negative)
        if left.scatter is not None and right.scatter is not None:
            # The matrix form of `merge_moments`: each class adds d dᵀ n₁ n₂ / (n₁ + n₂).
            scale = np.sqrt(safe_divide(left.counts * right.counts, merged.counts))
            differences = ((right_means - left_means) * scale[:, None]).reshape(len(left.scatter), -1, len(shift))
            return replace(merged, scatter=left.scatter + right.scatter + differences.mT @ differences)
        return merged if left.cells is None or right.cells is None else merged.merge_cells([left, right])

    def drop_cells(self) -> SufficientStatistics:
        """Return the statistics without the contingency table."""
        return replace(self, cells=None, cell_counts=None, cell_squares=None)

    def merge_cells(self, batches: Sequence[SufficientStatistics]) -> SufficientStatistics:
        """Return these statistics, which are the merged `batches`, with the sum of their contingency tables."""
        batches = [batch.reindex(self.schema) for batch in batches]
        cells, cell_indices = find_unique_rows(np.vstack([batch.cells for batch in batches]))  # type: ignore[misc]
        counts, squares = np.zeros((2, len(cells), len(self.counts)))
        np.add.at(counts, cell_indices, np.vstack([batch.cell_counts for batch in batches]))  # type: ignore[misc]
        np.add.at(squares, cell_indices, np.vstack([batch.squared_cell_weights for batch in batches]))
        return replace(self, cells=cells, cell_counts=counts, cell_squares=squares)

    def add_classes(self, labels: Sequence[Hashable]) -> SufficientStatistics:
        """Add those `labels` that are not yet classes, with a count of 0."""
        classes = make_label_array(sort_levels("y", {*labels, *self.schema.classes.tolist()}))
        return self if len(classes) == len(self.counts) else self.reindex(replace(self.schema, classes=classes))

    def reindex(self, schema: Schema) -> SufficientStatistics:
        """Rearrange the statistics for the levels and classes of `schema`. New ones get zeros."""
        classes = get_indices(schema.classes.tolist(), self.schema.classes.tolist())
        encoded = get_indices(schema.encoded_columns, self.schema.encoded_columns)
        statistics = replace(
            self,
            schema=schema,
            counts=_take_or_zero(self.counts, classes),
            weight_squares=_take_or_zero(self.squared_weights, classes),
            observed_counts=_take_or_zero(self.observed_counts, classes, None),
            shift=_take_or_zero(self.shift, encoded),
            means=_take_or_zero(self.means, classes, encoded),
            sum_squared_deviations=_take_or_zero(self.sum_squared_deviations, classes, encoded),
            binary_values=_take_or_zero(self.binary_values, None, encoded),
            extremes=self._map_extreme_weights(lambda weights: _take_or_zero(weights, classes, None)),
        )
        if self.nonzero_counts is not None and self.has_negative is not None:
            nonzero_counts = _take_or_zero(self.nonzero_counts, classes, encoded)
            has_negative = _take_or_zero(self.has_negative, encoded)
            return replace(statistics, nonzero_counts=nonzero_counts, has_negative=has_negative)
        if self.scatter is not None:
            matrices = classes if self.statistics_type == "class scatter" else None
            return replace(statistics, scatter=_take_or_zero(self.scatter, matrices, encoded, encoded))
        if self.cells is None or self.cell_counts is None:
            return statistics
        cells = self.cells.copy()
        for column, (name, levels) in enumerate(self.schema.levels.items()):
            cells[:, column] = get_indices(levels, schema.levels[name])[cells[:, column]]
        return replace(
            statistics,
            cells=cells,
            cell_counts=_take_or_zero(self.cell_counts, None, classes),
            cell_squares=_take_or_zero(self.squared_cell_weights, None, classes),
        )

    def _get_extremes(self, name: Hashable, index: int) -> Extremes:
        """Return the extremes of the numeric column `name`, which is the encoded column `index`.

        If they were not kept, return the mean ± 2.5 sd, with weights too large for those values to be outliers.
        """
        if self.extremes is not None and name in self.extremes:
            return self.extremes[name]
        bounds = self.centre[index] + self.sd[index] * np.array([-2.5, 2.5])
        return Extremes(bounds, np.full((len(self.counts), 2), 1e200))


def _merge_extremes(left: SufficientStatistics, right: SufficientStatistics) -> dict[Hashable, Extremes] | None:
    """Merge the extremes of two batches that have the same schema."""
    if left.schema.is_sparse or (left.extremes is None and right.extremes is None):
        return None
    columns = zip(left.schema.numeric_names, left.schema.numeric_indices.tolist(), strict=True)
    return {name: left._get_extremes(name, index).merge(right._get_extremes(name, index)) for name, index in columns}


def _take_or_zero(values: Array, *indices: Array | None) -> Array:
    """Index each axis of `values` independently. The index -1 gives 0, and None keeps the whole axis."""
    axes = (np.arange(size) if index is None else index for size, index in zip(values.shape, indices, strict=True))
    return np.pad(values, (0, 1))[np.ix_(*axes)]


def compute_variance_divisor(count: Array) -> Array:
    """Return Bessel's divisor `count - 1`, but at least `count / 2`, since fractional weights can sum to below 1."""
    return np.maximum(count - 1, count / 2)


def find_unique_rows(codes: Array) -> tuple[Array, Array]:
    """Return the sorted unique rows of the matrix `codes`, and the index among them of each row."""
    first_rows, groups = group_identical_rows(codes)
    order = np.lexsort([first_rows, *codes[first_rows].T[::-1]])
    return codes[first_rows[order]], np.argsort(order)[groups]


def compute_statistics(
    schema: Schema, rows: EncodedData, statistics_type: StatisticsType = "columns"
) -> SufficientStatistics:
    """Compute the sufficient statistics of labelled `rows` that `schema` encoded."""
    class_count, width = len(schema.classes), len(schema.source_column)
    limits.check_memory(f"The moments of {width:,} columns", 3 * class_count * width, "Use fewer columns or classes.")
    matrix_count = class_count if statistics_type == "class scatter" else 1
    if statistics_type in ("pooled scatter", "class scatter"):
        hint = "Use NaiveBayes or LogisticRegression for this many columns."
        limits.check_memory(f"The covariance of {width:,} columns", 4 * matrix_count * width**2, hint)
        if rows.is_complete and not schema.levels and len(rows) and not rows.is_sparse:  # one pass gives everything
            shift = _estimate_means(rows)
            moments, scatter = compute_moments_and_scatter(rows, shift, class_count, by_class=matrix_count > 1)
            summary = shift, find_binary_values(rows.numeric, skip_missing=False), moments
            statistics = _compute_column_statistics(schema, rows, summary)
            return replace(statistics, statistics_type=statistics_type, scatter=scatter)
    statistics = _compute_column_statistics(schema, rows, _summarise_numeric_columns(rows, class_count))
    if statistics_type == "columns":
        return statistics
    if statistics_type == "nonzeros":
        nonzero_counts, has_negative = np.zeros((class_count, width)), np.zeros(width, dtype=bool)
        observed_counts = statistics.observed_counts[:, ~schema.is_categorical]
        nonzero_counts[:, schema.numeric_indices] = count_nonzero_values(rows, observed_counts)
        has_negative[schema.numeric_indices] = mark_negative_columns(rows.numeric)
        return replace(
            statistics, statistics_type=statistics_type, nonzero_counts=nonzero_counts, has_negative=has_negative
        )
    if statistics_type == "cells":
        cells, cell_indices = find_unique_rows(rows.codes)
        limits.check_memory("The contingency table", len(cells) * class_count, "Use fewer columns or classes.")
        shape = len(cells), class_count
        return replace(
            statistics,
            statistics_type=statistics_type,
            cells=cells,
            cell_counts=cross_tabulate(cell_indices, rows.labels, rows.weight, shape),
            cell_squares=None
            if rows.weight is None
            else cross_tabulate(cell_indices, rows.labels, rows.weight**2, shape),
        )

    def compute_chunk_scatter(chunk: slice) -> Array:
        chunk_rows = rows[chunk]
        values = schema.expand_rows(chunk_rows)
        values -= statistics.shift
        return compute_scatter(values, chunk_rows, statistics.means, by_class=matrix_count > 1)

    chunks = split_rows(len(rows), width, min_rows=2 * matrix_count * width)
    scatter = parallel_reduce(compute_chunk_scatter, chunks) if matrix_count else np.empty((0, width, width))
    return replace(statistics, statistics_type=statistics_type, scatter=scatter)


def compute_dataset_statistics(schema: Schema, dataset: Dataset) -> SufficientStatistics:
    """Return the column statistics of all partitions of `dataset`."""
    return dataset.map_reduce(partial(compute_statistics, schema), SufficientStatistics.merge)


def _compute_column_statistics(
    schema: Schema, rows: EncodedData, numeric_summary: tuple[Array, Array, Moments]
) -> SufficientStatistics:
    """Add the moments of the indicators, from the counts of the levels, to a `_summarise_numeric_columns`."""
    class_count, width, numeric = len(schema.classes), len(schema.source_column), schema.numeric_indices
    observed_counts = np.empty((class_count, len(schema.names)))
    shift, binary_values = np.zeros(width), np.zeros((2, width))
    means, squares = np.empty((2, class_count, width))
    shift[numeric], binary_values[:, numeric], moments = numeric_summary
    observed_counts[:, ~schema.is_categorical], means[:, numeric], squares[:, numeric] = moments
    columns = zip(rows.codes.T, np.flatnonzero(schema.is_categorical), schema.level_slices, strict=True)
    for codes, column, levels in columns:
        shape = 1 + levels.stop - levels.start, class_count  # the first row counts the missing values
        counts = cross_tabulate(codes + 1, rows.labels, rows.weight, shape)[1:].T
        observed_counts[:, column] = counts.sum(1)
        means[:, levels] = safe_divide(counts, observed_counts[:, [column]])
        squares[:, levels] = counts * (1 - means[:, levels])
        binary_values[:, levels] = counts.sum(0) == counts.sum(0).sum(), counts.any(0)
    statistics = SufficientStatistics(
        schema=schema,
        counts=np.bincount(rows.labels, rows.weight, class_count).astype(float),
        observed_counts=observed_counts,
        shift=shift,
        means=means,
        sum_squared_deviations=squares,
        binary_values=binary_values,
        n_rows=len(rows),
        weight_squares=None if rows.weight is None else np.bincount(rows.labels, rows.weight**2, class_count),
        has_integer_weights=are_integers(rows.weight),
    )
    return replace(statistics, shift=statistics.centre, means=means + (shift - statistics.centre))


def _summarise_numeric_columns(rows: EncodedData, class_count: int) -> tuple[Array, Array, Moments]:
    """Return a shift near the mean of each numeric column, its binary values, and its moments about that shift."""
    if rows.is_sparse:
        shift = estimate_sparse_means(rows.numeric)
        moments = compute_sparse_moments(rows.numeric, rows.labels, rows.weights, shift, class_count)
        return shift, find_sparse_binary_values(rows.numeric), moments
    shift = _estimate_means(rows)
    moments = parallel_reduce(
        lambda chunk: compute_class_moments(rows[chunk], shift, class_count),
        split_rows(len(rows), len(shift) + class_count, min_rows=256),
        merge_moments,
    )
    return shift, find_binary_values(rows.numeric, skip_missing=not rows.is_complete), moments


def _estimate_means(rows: EncodedData) -> Array:
    """Return an approximate unweighted mean of each numeric column, from about 100 rows if no value is missing."""
    if not rows.is_complete:
        return safe_divide(np.nansum(rows.numeric, 0), (~np.isnan(rows.numeric)).sum(0))
    sample = rows.numeric[:: 1 + len(rows) // 100]
    return sample.sum(0) / max(len(sample), 1)
