"""Unweighted counts of the training rows that support a level, a combination of levels or a quantile."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ..data.encoded import EncodedData
from ..data.statistics import SufficientStatistics
from ..utils.arrays import Array
from .reference_rows import (
    Condition,
    get_discrete_values,
    get_encoded_index,
)

type Cell = tuple[Any, ...]  # of a contingency table: an encoded value for each of some discrete columns


@dataclass(frozen=True)
class RowCounter:
    """A test of which encoded values of the columns occur in at least `min_rows` rows, whatever their weights.

    Attributes
    ----------
    statistics : SufficientStatistics
        The statistics of the training rows.
    rows : EncodedData or None
        The training rows if `is_training`. Otherwise any other rows, which are counted where `statistics` cannot give
        a row count: for a combination of columns, or for a weighted fit. With no rows, such a count is 0.
    """

    statistics: SufficientStatistics
    rows: EncodedData | None
    is_training: bool
    min_rows: int
    _cached_counts: dict[tuple[Hashable, ...], Counter[Cell]] = field(default_factory=dict, init=False)
    _cached_values: dict[Hashable, list[Any] | None] = field(default_factory=dict, init=False)

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether every training row had weight 1, so that `statistics` holds row counts."""
        return bool(self.statistics.counts.sum() == self.statistics.squared_weights.sum() == self.statistics.n_rows)

    def get_discrete_values(self, column: Hashable) -> list[Any] | None:
        """Return the values of a discrete column, or None. A column that is constant but for a few rows is discrete."""
        if column not in self._cached_values:
            values = get_discrete_values(self.statistics, column)
            if values is None and self.is_training and self.rows is not None:
                observed = self.statistics.schema.get_column(self.rows, column)
                distinct, counts = np.unique(observed[~np.isnan(observed)], return_counts=True)
                values = distinct.tolist() if counts.sum() - counts.max(initial=0) < self.min_rows else None
            self._cached_values[column] = values
        return self._cached_values[column]

    def _has_training_counts(self, columns: tuple[Hashable, ...]) -> bool:
        return self.is_training or (len(columns) == 1 and self.is_unweighted)

    def _count_from_statistics(self, column: Hashable) -> Counter[Cell]:
        """Recover the row counts of a factor or a binary column from its unweighted mean."""
        statistics, values = self.statistics, self.get_discrete_values(column) or []
        index = get_encoded_index(statistics.schema, column)
        fractions = statistics.centre[index : index + len(values)]
        if column not in statistics.schema.levels:
            upper_fraction = (statistics.centre[index] - values[0]) / (values[1] - values[0])
            fractions = np.array([1 - upper_fraction, upper_fraction])
        counts = np.rint(fractions * statistics.encoded_counts[:, index].sum()).astype(int)
        return Counter({(value,): int(count) for value, count in zip(values, counts, strict=True)})

    def _count_cells(self, columns: tuple[Hashable, ...]) -> Counter[Cell]:
        """Return the row count of each combination of values of the discrete `columns`."""
        if columns not in self._cached_counts:
            schema, counts = self.statistics.schema, Counter[Cell]()
            if self._has_training_counts(columns) and not self.is_training:
                counts = self._count_from_statistics(columns[0])
            elif self.rows is not None:
                values = np.column_stack([schema.get_column(self.rows, name) for name in columns])
                is_incomplete = np.any([schema.mark_unobserved(self.rows, name) for name in columns], axis=0)
                cells, sizes = np.unique(values[~is_incomplete], axis=0, return_counts=True)
                counts = Counter(dict(zip(map(tuple, cells.tolist()), sizes.tolist(), strict=True)))
            self._cached_counts[columns] = counts
        return self._cached_counts[columns]

    def find_rare_cells(self, columns: tuple[Hashable, ...]) -> list[Cell]:
        """Return the combinations of the discrete `columns` that may have between 1 and `min_rows - 1` rows."""
        counts = self._count_cells(columns)
        if self._has_training_counts(columns):
            return [cell for cell, count in counts.items() if 0 < count < self.min_rows]
        cells = product(*(self.get_discrete_values(column) or () for column in columns))
        return [cell for cell in cells if counts[cell] < self.min_rows]

    def has_min_rows(self, condition: Condition) -> bool:
        """Return whether `min_rows` rows have all the discrete values in `condition`. Other values are ignored."""
        cell = {name: value for name, value in condition.items() if value in (self.get_discrete_values(name) or ())}
        return not cell or self._count_cells(tuple(cell))[tuple(cell.values())] >= self.min_rows

    def find_rare_levels(self, column: Hashable) -> list[Hashable]:
        """Return the labels of the levels of `column` without `min_rows` rows; none if it is numeric."""
        levels = self.statistics.schema.levels.get(column, ())
        return [level for code, level in enumerate(levels) if not self.has_min_rows({column: code})]

    def filter_values(self, column: Hashable, values: Sequence[Any]) -> list[Any]:
        """Return the `values` of `column` that have enough rows: at each level, or beyond each quantile."""
        if self.get_discrete_values(column) is not None:
            return [value for value in values if self.has_min_rows({column: value})]
        if not self.is_training or self.rows is None:  # the quantiles then come from the mean and the sd
            return list(values)
        observed = self.statistics.schema.get_column(self.rows, column)
        return list(values) if has_min_tail_rows(observed, values, self.min_rows) else []

    def mark_rare_classes(self) -> Array:
        """Return, for each class, whether it may have between 1 and `min_rows - 1` rows."""
        weights = self.statistics.counts
        labels = np.zeros(0, dtype=int) if self.rows is None else self.rows.labels
        counts = weights if self.is_unweighted else np.bincount(labels, minlength=len(weights))
        return (weights > 0) & (counts < self.min_rows)


def has_min_tail_rows(values: Any, quantiles: Sequence[Any], min_rows: int) -> bool:
    """Return whether `min_rows` of `values` are at or below each of `quantiles`, and as many at or above."""
    return all(min((values <= quantile).sum(), (values >= quantile).sum()) >= min_rows for quantile in quantiles)
