"""The support of the training rows: the range of each column, and a calibrated distance of a whole row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..data.sparse import get_entry_rows
from ..data.statistics import SufficientStatistics, compute_statistics
from ..design.imputation.margins import Margin
from ..design.knots import MIN_BIN_SIZE
from ..design.scaling import QuantileSketch
from ..linalg.conditional_normal import impute_means
from ..utils.arrays import Array, safe_divide
from ..utils.parallel import parallel_fill, split_rows

_MAX_SAMPLE_SIZE = 5000  # estimates a tail probability of 0.01 with a standard error of 0.0014
_FOLD_COUNT = 10  # a fold's fit has fewer rows than the final one, which makes the p-values slightly conservative
_MAX_JOINT_COLUMNS = 200  # bounds the time of the fits, and the size of the precision matrix in a file
_MIN_JOINT_PROPORTION = 0.05  # of a level; the square of a rarer level's z-score would dominate the distance
_MIN_SHRINKAGE = 0.01  # of the correlations, which are singular for the indicators of a factor
_OUTSIDE_TEST_LEVEL = 0.01  # the probability of a note about a test set from the training population
_EXTREME_WIDTH_COUNT = 3  # empirical: trades missing an error of units against a note for a heavy-tailed column


def find_outside_values(statistics: SufficientStatistics, ranges: Array, rows: EncodedData) -> sparse.csr_array:
    """Return the `(row, column)` mask of numbers outside `ranges`, and of levels that no training row has.

    A new group of a group term is not marked, since the model has a distribution for it.
    """
    schema, numeric = statistics.schema, np.flatnonzero(~statistics.schema.is_categorical)
    low, high = ranges[:, numeric]
    if rows.is_sparse:  # only a column whose range excludes 0 is made dense
        matrix, dense = rows.numeric, np.flatnonzero((low > 0) | (high < 0))
        is_outside = (matrix.data < low[matrix.indices]) | (matrix.data > high[matrix.indices])
        entries = [(get_entry_rows(matrix)[is_outside], numeric[matrix.indices[is_outside]])]
        values = matrix[:, dense].toarray()
    else:
        entries, dense, values = [], np.arange(len(numeric)), rows.numeric
    row_indices, columns = np.nonzero((values < low[dense]) | (values > high[dense]))
    entries.append((row_indices, numeric[dense[columns]]))
    factors = zip(np.flatnonzero(schema.is_categorical), schema.level_slices, rows.codes.T, strict=True)
    for column, levels, codes in factors:
        if schema.names[column] not in schema.grouping_columns:
            is_unobserved = np.r_[statistics.binary_values[1, levels] == 0, True]
            row_indices = np.flatnonzero((codes >= 0) & is_unobserved.take(codes, mode="clip"))
            entries.append((row_indices, np.full(len(row_indices), column)))
    coordinates = tuple(np.hstack(entries))
    return sparse.csr_array((np.ones(len(coordinates[0]), dtype=bool), coordinates), (len(rows), len(schema.names)))


class OutsideRows(NamedTuple):
    """The rows that have a value outside the training range, and the number of such rows that chance gives.

    Attributes
    ----------
    is_outside : ndarray of shape (row,)
    is_extreme : ndarray of shape (row,)
        Whether a number is outside its range by more than `_EXTREME_WIDTH_COUNT` times the width of the range.
    training_count : int
        The number n of training rows.
    tail_count : int
        The number k of ways to be outside, each with a probability of at most about 1 / (n + 1): the two tails of each
        numeric column, and for a factor one more than its number of levels with one row (Good, 1953).
    """

    is_outside: Array
    is_extreme: Array
    training_count: int
    tail_count: int

    @classmethod
    def from_rows(cls, statistics: SufficientStatistics, ranges: Array, rows: EncodedData) -> Self:
        """Compare `rows` with the `ranges` and the levels of the training rows."""
        schema, widths = statistics.schema, np.maximum(ranges[1] - ranges[0], 0)
        is_outside = find_outside_values(statistics, ranges, rows).sum(1) > 0
        extreme_ranges = ranges + _EXTREME_WIDTH_COUNT * np.array([-widths, widths])
        extreme_values = find_outside_values(statistics, extreme_ranges, rows[is_outside])
        is_extreme = is_outside.copy()
        is_extreme[is_outside] = extreme_values @ (widths > 0)
        is_single_row = statistics.centre * statistics.n_rows < 1.5
        tail_count = 2 * len(schema.numeric_names) + sum(
            1 + np.count_nonzero(is_single_row[levels])
            for name, levels in zip(schema.levels, schema.level_slices, strict=True)
            if name not in schema.grouping_columns
        )
        return cls(is_outside, is_extreme, statistics.n_rows, int(tail_count))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the rows of all `batches`."""
        is_outside, is_extreme = np.hstack([[batch.is_outside, batch.is_extreme] for batch in batches])
        return batches[0]._replace(is_outside=is_outside, is_extreme=is_extreme)

    def take(self, rows: Array) -> Self:
        """Return a subset of the rows."""
        return self._replace(is_outside=self.is_outside[rows], is_extreme=self.is_extreme[rows])

    @property
    def is_significant(self) -> bool:
        """Whether a value is extreme, or more rows are outside than a sample of the training population would have.

        The population's fraction outside has the mean 1 − (n / (n + 1))ᵏ. It varies between training sets
        approximately as a beta distribution with the first shape k (Wilks, 1941), so the count is beta-binomial.
        """
        if (count := np.count_nonzero(self.is_outside)) == 0 or self.is_extreme.any():
            return bool(count)
        from scipy.stats import betabinom  # slow to import

        log_inside = self.tail_count * np.log1p(-1 / (self.training_count + 1))
        shapes = self.tail_count, self.tail_count * np.exp(log_inside) / -np.expm1(log_inside)
        return bool(betabinom.sf(count - 1, len(self.is_outside), *shapes) < _OUTSIDE_TEST_LEVEL)


@dataclass(frozen=True)
class RowDistance:
    """The distance d of a row from the training rows, where d² = zᵀ R⁻¹ z − 2 Σ log p.

    z has the z-scores of the numeric columns and of the indicators of common levels, R is their correlation matrix,
    shrunk towards the identity, and p is the proportion of each of the row's levels. Missing values are marginalised.

    Attributes
    ----------
    centres, inverse_scales : ndarray of shape (encoded column,)
    level_surprisals : list of ndarray of shape (level + 1,)
        The values of −2 log p for each categorical column; the last is for a new level.
    joint_indices : ndarray
        The encoded columns of `precision`.
    precision : ndarray or None
        R⁻¹. None if there are too many columns, in which case z has the numeric columns and R is the identity.
    """

    schema: Schema
    centres: Array
    inverse_scales: Array
    level_surprisals: list[Array]
    joint_indices: Array
    precision: Array | None = None

    @classmethod
    def from_rows(cls, schema: Schema, rows: EncodedData) -> Self:
        """Estimate the moments and the proportions of the labelled `rows`."""
        rows = replace(rows, codes=np.where(rows.codes < schema.level_counts, rows.codes, -1))
        statistics = compute_statistics(schema, rows)
        is_used = np.array([name not in schema.grouping_columns for name in schema.names], dtype=bool)
        surprisals = [
            -2 * np.log(np.r_[statistics.centre[levels], 0].clip(0.5 / len(rows))) * is_used_factor
            for levels, is_used_factor in zip(schema.level_slices, is_used[schema.is_categorical], strict=True)
        ]
        is_common = ~schema.is_categorical[schema.source_column] | (statistics.centre >= _MIN_JOINT_PROPORTION)
        indices = np.flatnonzero(is_common & is_used[schema.source_column] & statistics.is_varying)
        inverse_scales = safe_divide(np.ones(1), statistics.sd * statistics.is_varying)
        distance = cls(schema, statistics.centre, inverse_scales, surprisals, indices)
        if not 0 < len(indices) <= _MAX_JOINT_COLUMNS:
            return distance
        return replace(distance, precision=_estimate_precision(distance._standardise(rows), rows.weights))

    def _standardise(self, rows: EncodedData) -> Array:
        indices = self.joint_indices
        return (self.schema.expand_rows(rows, indices) - self.centres[indices]) * self.inverse_scales[indices]

    def _sum_squares(self, rows: EncodedData) -> Array:
        """Return zᵀ R⁻¹ z."""
        if self.precision is not None:
            scores, _ = impute_means(self._standardise(rows), self.precision, np.zeros(len(rows)))
            return np.vecdot(scores @ self.precision, scores)
        centres, inverse_scales = (
            values[self.schema.numeric_indices] for values in (self.centres, self.inverse_scales)
        )
        if not rows.is_sparse:
            return np.nansum(((rows.numeric - centres) * inverse_scales) ** 2, axis=1)
        matrix, squares_at_zero = rows.numeric, (centres * inverse_scales) ** 2
        squares = np.nan_to_num(((matrix.data - centres[matrix.indices]) * inverse_scales[matrix.indices]) ** 2)
        changes = np.bincount(get_entry_rows(matrix), squares - squares_at_zero[matrix.indices], len(rows))
        return squares_at_zero.sum() + changes

    def compute(self, rows: EncodedData) -> Array:
        """Return the `(row,)` distances."""
        chunks = split_rows(len(rows), 0 if self.precision is None else len(self.precision))
        squares = parallel_fill(np.empty(len(rows)), lambda chunk: self._sum_squares(rows[chunk]), chunks)
        for surprisals, codes in zip(self.level_surprisals, rows.codes.T, strict=True):
            squares += surprisals.take(codes, mode="clip") * (codes >= 0)
        return np.sqrt(np.maximum(squares, 0))


def _estimate_precision(scores: Array, sample_weight: Array) -> Array:
    """Return the inverse of (1 − λ) R + λ I, with λ = p / (n + p) for the correlations R of n rows and p columns.

    The columns are winsorised. Otherwise the correlations with a rare value would disclose the rest of its row.
    """
    scores = np.nan_to_num(scores)
    row_count, column_count = scores.shape
    rank = min(MIN_BIN_SIZE, row_count) - 1
    scores = scores.clip(*np.sort(scores, axis=0)[[rank, -1 - rank]])
    deviations = (scores - np.average(scores, 0, sample_weight)) * (np.ptp(scores, axis=0) > 0)
    deviations *= np.sqrt(sample_weight)[:, None]
    deviations = safe_divide(deviations, np.linalg.norm(deviations, axis=0))
    correlations = deviations.T @ deviations * (1 - max(column_count / (row_count + column_count), _MIN_SHRINKAGE))
    np.fill_diagonal(correlations, 1)
    return np.linalg.inv(correlations)


@dataclass(frozen=True)
class CalibratedDistance:
    """A `RowDistance`, and the binned quantiles of the training rows' distances, each from a fit without the row.

    So the fraction of those that exceed a new row's distance is a cross-conformal p-value (Vovk, 2015).
    """

    distance: RowDistance
    margin: Margin

    @classmethod
    def from_rows(cls, schema: Schema, rows: EncodedData) -> Self:
        """Fit and calibrate the distance on a sample of two or more labelled `rows`."""
        # A sample omits at least half of the rows, since its moments and those of all rows give those of the rest.
        sample_size = _MAX_SAMPLE_SIZE if len(rows) >= 2 * _MAX_SAMPLE_SIZE else len(rows)
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:sample_size]]
        folds, distances = np.arange(len(rows)) % _FOLD_COUNT, np.empty(len(rows))
        for fold in np.unique(folds):
            is_held_out = folds == fold
            distances[is_held_out] = RowDistance.from_rows(schema, rows[~is_held_out]).compute(rows[is_held_out])
        margin = Margin.from_sketch(QuantileSketch.from_column(distances, rows.weight))
        return cls(RowDistance.from_rows(schema, rows), margin)

    def compute_p_values(self, distances: Array) -> Array:
        """Return the probability that a row of the training population has a larger distance."""
        return ndtr(-self.margin.to_scores(distances))


@dataclass(frozen=True)
class Support:
    """What `check_support` needs of the training rows. Only `ranges` depends on the value of a single row.

    Attributes
    ----------
    ranges : ndarray of shape (2, column)
        The result of `round_ranges`.
    distance : CalibratedDistance or None
        None after a fit to batches, which keeps no rows to calibrate it on.
    """

    ranges: Array
    distance: CalibratedDistance | None
