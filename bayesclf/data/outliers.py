"""Detection of the few values of a numeric column that dominate its variance.

Every threshold in this module is empirical, and trades errors on valid skewed columns against undetected outliers.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from ..exceptions import DataError
from ..utils.arrays import Array, safe_divide
from ..utils.formatting import format_values
from .aggregates import EXTREMES_PER_TAIL, Extremes
from .encoded import Dataset, EncodedData
from .schema import Schema
from .statistics import SufficientStatistics
from .table import format_row_location

_MAX_OUTLIER_FRACTION = 0.05  # of the weight; more values than this are part of the distribution
_SCREENING_ROWS = 128
# Thresholds on `Outliers.relative_distance`: to be outliers at all, and for each case of `Outliers.is_extreme`.
_MIN_DISTANCE, _MIN_BEST_COLUMN_DISTANCE, _MIN_INFORMATIVE_COLUMN_DISTANCE, _MIN_ANY_COLUMN_DISTANCE = 1, 2, 8, 40


@dataclass(frozen=True)
class Outliers:
    """The outliers of one column, and the moments of its other values, the inliers."""

    column: Hashable
    values: Array  # the distinct outliers
    low: float  # the minimum of the inliers
    high: float  # the maximum of the inliers
    relative_distance: float  # the distance from the inliers to the nearest outlier, divided by `high - low`
    counts: Array  # (class,), of the inliers
    means: Array  # (class,), of the inliers
    within_squares: float  # the inliers' sum of squared deviations from `means`

    def is_outlier(self, values: Array) -> Array:
        """Return the mask of the `values` that are outside the range of the inliers."""
        return (values < self.low) | (values > self.high)

    def is_extreme(self, best_separation: float) -> bool:
        """Return whether the outliers would distort a model that is fitted to means and variances.

        That is so at a very large distance. A smaller one counts if the inliers look normal and separate the
        classes, and the smallest only if their ratio of between-class to within-class squares is `best_separation`.
        """
        if self.relative_distance >= _MIN_ANY_COLUMN_DISTANCE:
            return True
        total, counts, means = self.counts.sum(), self.counts[self.counts > 0], self.means[self.counts > 0]
        mean = counts @ means / total
        between_squares = counts @ (means - mean) ** 2
        # The maximum of n normal values is about sqrt(2 log n) standard deviations above their mean.
        normal_range = 2 * np.sqrt(2 * np.log(max(total, 2)) * (self.within_squares + between_squares) / total)
        asymmetry = abs(mean - (self.low + self.high) / 2)
        is_near_normal = 5 * asymmetry < self.high - self.low < 1.1 * normal_range
        # The class means differ by half a standard deviation, and by more than chance (a chi-squared bound).
        variance = self.within_squares / total
        is_informative = np.ptp(means) ** 2 > variance / 4 and between_squares > (len(counts) + 10) * variance
        is_best_column = between_squares >= best_separation * self.within_squares
        min_distance = _MIN_BEST_COLUMN_DISTANCE if is_best_column else _MIN_INFORMATIVE_COLUMN_DISTANCE
        return bool(self.relative_distance >= min_distance and is_near_normal and is_informative)


def compute_extremes(schema: Schema, rows: EncodedData) -> dict[Hashable, Extremes]:
    """Return the extreme values of each numeric column."""
    return {
        name: Extremes.from_column(column, rows.labels, rows.weights, len(schema.classes))
        for name, column in zip(schema.numeric_names, rows.numeric.T, strict=True)
    }


def add_extremes(statistics: SufficientStatistics, dataset: Dataset) -> SufficientStatistics:
    """Return `statistics` with the extreme values of each numeric column of `dataset`."""
    extremes = dataset.map_reduce(
        partial(compute_extremes, statistics.schema), lambda a, b: {name: a[name].merge(b[name]) for name in a}
    )
    return replace(statistics, extremes=extremes)


def find_outliers(
    statistics: SufficientStatistics, rows: EncodedData | None, is_checked: Array | None = None
) -> Iterator[Outliers]:
    """Yield the outliers of each numeric column that has any, from `rows` or else from `statistics.extremes`.

    A sparse table has none, since a few values dominate the variance of any column that is mostly zero.
    `is_checked` is the `(encoded,)` mask of the columns to search, by default all.
    """
    if statistics.schema.is_sparse:
        return
    names = statistics.schema.numeric_names
    extremes = statistics.extremes or {}
    is_checked = np.ones(len(statistics.shift), dtype=bool) if is_checked is None else is_checked
    if rows is not None:
        extremes = {
            names[column]: Extremes.from_column(
                rows.numeric[:, column], rows.labels, rows.weights, len(statistics.counts)
            )
            for column in _screen_columns(statistics, rows, is_checked)
        }
    for name, index in zip(names, statistics.schema.numeric_indices, strict=True):
        if (
            is_checked[index]
            and name in extremes
            and (outliers := _split_column(statistics, name, index, extremes[name]))
        ):
            yield outliers


def find_extreme_outliers(
    statistics: SufficientStatistics, rows: EncodedData | None, is_checked: Array | None = None
) -> dict[int, Outliers]:
    """Return the outliers for which `Outliers.is_extreme` holds, keyed by their column's index in `rows.numeric`."""
    return {
        statistics.schema.numeric_names.index(outliers.column): outliers
        for outliers in find_outliers(statistics, rows, is_checked)
        if outliers.is_extreme(_compute_best_separation(statistics))
    }


def find_sparse_outliers(statistics: SufficientStatistics, rows: EncodedData) -> dict[int, Outliers]:
    """Return `find_extreme_outliers` for the columns of sparse, complete `rows` that are nonzero in most rows."""
    schema = replace(statistics.schema, is_sparse=False)
    nonzero_counts = np.bincount(rows.numeric.indices, minlength=len(schema.numeric_names))
    columns = np.flatnonzero(nonzero_counts > len(rows) / 2)
    extremes = {
        schema.numeric_names[column]: Extremes.from_column(values, rows.labels, rows.weights, len(statistics.counts))
        for column, values in zip(columns, rows.numeric[:, columns].toarray().T, strict=True)
    }
    return find_extreme_outliers(replace(statistics, schema=schema, extremes=extremes), None) if extremes else {}


def find_outlier_rows(outliers_by_column: dict[int, Outliers], rows: EncodedData) -> Array:
    """Return the `(row,)` mask of the rows that contain an outlier."""
    return np.any([outliers.is_outlier(rows.numeric[:, j]) for j, outliers in outliers_by_column.items()], axis=0)


def make_outlier_error(
    outliers_by_column: dict[int, Outliers], rows: EncodedData | None, estimator_name: str
) -> DataError:
    """Return the error for `outliers="refuse"`. It describes up to five columns, and their rows if `rows` is given."""
    descriptions = []
    for column, outliers in list(outliers_by_column.items())[:5]:
        values = format_values(outliers.values.tolist(), 3)
        if rows is not None:
            values += f" in {format_row_location(outliers.is_outlier(rows.numeric[:, column]), rows.index)}"
        descriptions.append(
            f"Column {outliers.column!r} contains extreme outliers: {values}. All other values are in "
            f"[{outliers.low:g}, {outliers.high:g}]."
        )
    return DataError(
        f"{' '.join(descriptions)} The outliers dominate the variance, and {estimator_name} has outliers='refuse'. "
        "Correct the values, replace them with NaN if they encode missing data, or log-transform the column. "
        f"To fit them unchanged, use {estimator_name}(outliers='keep')."
    )


def _compute_best_separation(statistics: SufficientStatistics) -> float:
    """Return the largest ratio, over the encoded columns, of the between-class to the within-class sum of squares."""
    between_squares = statistics.encoded_counts * (statistics.means - statistics.shifted_mean) ** 2
    return float(safe_divide(between_squares.sum(0), statistics.sum_squared_deviations.sum(0)).max())


def _screen_columns(statistics: SufficientStatistics, rows: EncodedData, is_checked: Array) -> list[int]:
    """Return the indices in `rows.numeric` of the columns that could have outliers, while sorting few columns."""
    indices = statistics.schema.numeric_indices
    is_candidate = (is_checked & ~statistics.is_binary & statistics.is_varying)[indices]
    if rows.weight is None and rows.is_complete:
        sample = np.sort(rows.numeric[:: 1 + len(rows) // _SCREENING_ROWS], axis=0)
        interdecile_range = sample[-1 - len(sample) // 10] - sample[len(sample) // 10]
        is_candidate &= statistics.sd[indices] > 0.45 * interdecile_range  # the ratio is 0.39 for a normal column
    return [column for column in np.flatnonzero(is_candidate).tolist() if _has_wide_spacing(rows.numeric[:, column])]


def _has_wide_spacing(values: Array) -> bool:
    """Return whether the widest spacing of sorted `values` is wide enough for outliers on both sides of a range."""
    spacings = np.diff(np.sort(values))
    return bool(np.fmax.reduce(spacings, initial=0) * (2 + 1 / _MIN_DISTANCE) >= np.nansum(spacings))


def _split_column(statistics: SufficientStatistics, name: Hashable, index: int, extremes: Extremes) -> Outliers | None:
    """Split the column `name`, which is the encoded column `index`, into inliers and outliers, if it has any.

    The split has the largest relative distance among those whose outliers have at most `_MAX_OUTLIER_FRACTION`
    of the weight, but more than half of the within-class sum of squares.
    """
    values, counts, means = extremes.values, statistics.encoded_counts[:, index], statistics.means[:, index]
    total_squares = statistics.sum_squared_deviations[:, index].sum()
    spacings = np.r_[np.inf, np.diff(values), np.inf]
    splits = [  # the inliers range from values[first] to values[last]
        (min(spacings[first], spacings[last + 1]) / (values[last] - values[first]), first, last)
        for first, last in combinations(range(len(values)), 2)
        if 0 < max(first, len(values) - 1 - last) < EXTREMES_PER_TAIL
    ]
    for relative_distance, first, last in sorted(
        (split for split in splits if split[0] >= _MIN_DISTANCE), reverse=True
    ):
        is_outlier = (values < values[first]) | (values > values[last])
        weights = extremes.weights[:, is_outlier]
        if weights.sum() > _MAX_OUTLIER_FRACTION * counts.sum():
            continue
        # Remove the outliers from the moments of each class.
        deviations = values[is_outlier] - statistics.shift[index] - means[:, None]
        inlier_counts = np.maximum(counts - weights.sum(1), 0)
        mean_change = safe_divide((weights * deviations).sum(1), inlier_counts)
        within_squares = max(total_squares - (weights * deviations**2).sum() - inlier_counts @ mean_change**2, 0)
        if within_squares < total_squares / 2:
            return Outliers(
                column=name,
                values=values[is_outlier],
                low=values[first],
                high=values[last],
                relative_distance=relative_distance,
                counts=inlier_counts,
                means=statistics.shift[index] + means - mean_change,
                within_squares=within_squares,
            )
    return None
