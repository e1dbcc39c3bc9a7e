"""Outlier-resistant centres and scales of numeric features, from quantile sketches that merge across partitions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data.encoded import Dataset, EncodedData, InMemoryDataset, collect_rows
from ..data.sparse import get_entry_rows
from ..data.statistics import SufficientStatistics
from ..utils.arrays import Array, safe_divide
from ..utils.parallel import parallel_map, split_rows

_SKETCH_SIZE = 4096  # empirical: trades the error in a quantile's level, about 1 / size, against the cost of merging
# The 50% and 90% quantiles of |Z| for a standard normal Z.
_NORMAL_MEDIAN_DEVIATION, _NORMAL_TAIL_DEVIATION = 0.6745, 1.645
_LEVEL_TOLERANCE = 1e-9  # above the rounding error of a cumulative sum of weights
_VALUE_TOLERANCE = 1e-15  # a few times the relative rounding error of a float64
_MAX_MAGNITUDE_RATIO = 4  # about the range of inverse document frequencies, from a common word to a rare one


@dataclass(frozen=True)
class QuantileSketch:
    """A column's sorted distinct values or, past `_SKETCH_SIZE` of them, its minimum, quantiles and maximum.

    Attributes
    ----------
    weights : ndarray
        The total sample weight at each of `values`.
    row_counts : ndarray
        The unweighted number of rows at each of `values`. A quantile is the value of one row, so it counts at most 1.
    """

    values: Array
    weights: Array
    row_counts: Array

    @classmethod
    def from_column(cls, column: Array, sample_weight: Array | None) -> Self:
        """Sketch the values of `column` that are not NaN."""
        if (is_missing := np.isnan(column)).any():
            column = column[~is_missing]
            sample_weight = None if sample_weight is None else sample_weight[~is_missing]
        if sample_weight is None:
            values, row_counts = np.unique(column, return_counts=True)
            return cls(values, row_counts, row_counts)._compress()
        return cls._aggregate(column, sample_weight, None)

    @classmethod
    def _aggregate(cls, values: Array, weights: Array, row_counts: Array | None) -> Self:
        distinct_values, inverse = np.unique(values, return_inverse=True)
        return cls(distinct_values, np.bincount(inverse, weights), np.bincount(inverse, row_counts))._compress()

    def _compress(self) -> Self:
        if len(self.values) <= _SKETCH_SIZE + 2:
            return self
        quantiles = self.compute_quantiles((np.arange(_SKETCH_SIZE) + 0.5) / _SKETCH_SIZE)
        weights = np.full(_SKETCH_SIZE, self.weights.sum() / _SKETCH_SIZE)
        row_counts = np.minimum(np.diff(self.count_rows_below(np.linspace(0, 1, _SKETCH_SIZE + 1))), 1)
        return type(self)(np.r_[self.values[0], quantiles, self.values[-1]], np.pad(weights, 1), np.pad(row_counts, 1))

    def merge(self, other: QuantileSketch) -> Self:
        """Return the sketch of the rows of both."""
        values, weights = np.r_[self.values, other.values], np.r_[self.weights, other.weights]
        return self._aggregate(values, weights, np.r_[self.row_counts, other.row_counts])

    def count_rows_below(self, levels: Array) -> Array:
        """Return the unweighted number of rows below the weighted quantile at each of `levels`."""
        cumulative_weight = np.r_[0, self.weights.cumsum()]
        return np.interp(levels * cumulative_weight[-1], cumulative_weight, np.r_[0, self.row_counts.cumsum()])

    def compute_quantiles(self, levels: Array | list[float]) -> Array:
        """Return the smallest values at which the weighted distribution function reaches `levels`."""
        cumulative_weight = self.weights.cumsum()
        targets = np.multiply(levels, cumulative_weight[-1]) * (1 - _LEVEL_TOLERANCE / 10)
        return self.values[np.searchsorted(cumulative_weight, targets)]

    def compute_bin_means(self, edges: Array) -> Array:
        """Return the mean value between each two consecutive quantile levels in `edges`."""
        median = self.compute_quantiles([0.5])  # subtracted for numerical stability
        cumulative_weight = np.r_[0, self.weights.cumsum()]
        cumulative_sum = np.r_[0, (self.weights * (self.values - median)).cumsum()]
        edge_weights = edges * cumulative_weight[-1]
        means = median + np.diff(np.interp(edge_weights, cumulative_weight, cumulative_sum)) / np.diff(edge_weights)
        # Clipping makes the mean of a bin of tied values exact.
        return means.clip(self.compute_quantiles(edges[:-1] + _LEVEL_TOLERANCE), self.compute_quantiles(edges[1:]))

    def compute_median_and_scale(self) -> tuple[float, float]:
        """Return the median, and a scale that equals the standard deviation of a normal column.

        The scale is the normalised median of the non-zero absolute deviations from the median, which is about one
        step for a count that is mostly zero. That would be tiny for a narrow peak with a long tail, so the scale is at
        least the normalised 90% quantile of all absolute deviations.
        """
        median = float(self.compute_quantiles([0.5, 0.5 + _LEVEL_TOLERANCE]).mean())
        deviations = np.abs(self.values - median)
        order = deviations.argsort()
        by_deviation = deviations[order], self.weights[order], self.row_counts[order]
        zero_count = min(
            int(np.searchsorted(deviations[order], abs(median) * _VALUE_TOLERANCE, side="right")), len(order) - 1
        )
        (median_deviation,) = QuantileSketch(*(array[zero_count:] for array in by_deviation)).compute_quantiles([0.5])
        (tail_deviation,) = QuantileSketch(*by_deviation).compute_quantiles([0.9])
        return median, max(median_deviation / _NORMAL_MEDIAN_DEVIATION, tail_deviation / _NORMAL_TAIL_DEVIATION)


def build_sketches(dataset: Dataset, columns: Array) -> list[QuantileSketch]:
    """Sketch the numeric features with indices `columns`, in one pass over `dataset`."""

    def sketch_partition(rows: EncodedData) -> list[QuantileSketch]:
        def sketch_columns(batch: slice) -> list[QuantileSketch]:
            return [QuantileSketch.from_column(rows.numeric[:, index], rows.weight) for index in columns[batch]]

        batches = parallel_map(sketch_columns, split_rows(len(columns), len(rows)))
        return [sketch for batch in batches for sketch in batch]

    if not len(columns):
        return []
    return dataset.map_reduce(sketch_partition, lambda a, b: list(map(QuantileSketch.merge, a, b, strict=True)))


def compute_sparse_scales(rows: EncodedData) -> Array:
    """Return the scale of each numeric column that is mostly zero, and 0 for the others.

    The standard deviation would give the rarest words the widest priors. Instead, a column's magnitude is the mean
    absolute value of its nonzero entries, and all columns take the median magnitude as their scale. That keeps any
    weighting among them, such as TF-IDF. A scale stays within `_MAX_MAGNITUDE_RATIO` of its column's own magnitude,
    since a column beyond that has other units.
    """
    matrix = rows.numeric
    entry_weights = rows.weights[get_entry_rows(matrix)] * ~np.isnan(matrix.data)
    nonzero_weights = np.bincount(matrix.indices, entry_weights, matrix.shape[1])
    sums = np.bincount(matrix.indices, entry_weights * np.nan_to_num(np.abs(matrix.data)), matrix.shape[1])
    magnitudes = safe_divide(sums, nonzero_weights) * (nonzero_weights < rows.weights.sum() / 2)
    median = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0
    return np.clip(median, magnitudes / _MAX_MAGNITUDE_RATIO, magnitudes * _MAX_MAGNITUDE_RATIO)


def compute_robust_scales(statistics: SufficientStatistics, dataset: Dataset) -> tuple[Array, Array, float]:
    """Return each encoded column's centre and scale, and the largest scaled distance of any value from its median.

    A centre is the mean, clipped to within one scale of the median. The scale of a two-valued column is its step.
    In a sparse table, a mostly zero column has its mean as the centre, and the scale of `compute_sparse_scales`.
    """
    numeric_indices = statistics.schema.numeric_indices
    centres, scales = statistics.centre.copy(), statistics.binary_ranges * statistics.is_binary
    max_distance = 1.0
    is_continuous = ~statistics.is_binary[numeric_indices] & statistics.is_varying[numeric_indices]
    continuous = sketched_columns = np.flatnonzero(is_continuous)
    if statistics.schema.is_sparse:
        rows = collect_rows(dataset)
        sparse_scales = compute_sparse_scales(rows) * statistics.is_varying[numeric_indices]
        scales[numeric_indices] = np.where(sparse_scales > 0, sparse_scales, scales[numeric_indices])
        continuous = np.flatnonzero(is_continuous & (sparse_scales == 0))
        dataset = InMemoryDataset(replace(rows, numeric=rows.numeric[:, continuous].toarray()))
        sketched_columns = np.arange(len(continuous))
    for index, sketch in zip(numeric_indices[continuous], build_sketches(dataset, sketched_columns), strict=True):
        median, scale = sketch.compute_median_and_scale()
        centres[index], scales[index] = min(max(centres[index], median - scale), median + scale), scale
        max_distance = max(max_distance, (sketch.values[-1] - median) / scale, (median - sketch.values[0]) / scale)
    return centres, scales, float(max_distance)
