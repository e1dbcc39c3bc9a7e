"""The moments of a few rows, from which those rows' values could be computed."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..utils.arrays import Array, safe_divide
from .encoded import EncodedData
from .statistics import SufficientStatistics

_MAX_DISCLOSED_ROWS = 2.5  # an effective count: a mean and a variance determine two values
_MAX_DISCLOSED_VALUES = 3  # those of a column, of which a file also has the range


def mark_disclosed_moments(statistics: SufficientStatistics) -> Array:
    """Return the `(class, encoded)` mask of the moments that are computed from only one or two rows."""
    counts = statistics.encoded_counts
    effective_counts = counts * safe_divide(statistics.counts, statistics.squared_weights)[:, None]
    return (counts > 0) & (effective_counts < _MAX_DISCLOSED_ROWS)


def pool_small_classes(statistics: SufficientStatistics) -> SufficientStatistics:
    """Give all classes the overall moments of each column that one class has in only one or two rows."""
    counts, mean = statistics.encoded_counts, statistics.shifted_mean
    is_pooled = mark_disclosed_moments(statistics).any(0)
    total_squares = (statistics.sum_squared_deviations + counts * (statistics.means - mean) ** 2).sum(0)
    pooled_squares = total_squares * safe_divide(counts, counts.sum(0))
    return replace(
        statistics,
        means=np.where(is_pooled, mean, statistics.means),
        sum_squared_deviations=np.where(is_pooled, pooled_squares, statistics.sum_squared_deviations),
    )


def list_disclosed_columns(statistics: SufficientStatistics, rows: EncodedData | None) -> list[Any]:
    """Return the incomplete numeric columns that have one to three values. Without `rows`, weights are counts."""
    schema, is_numeric = statistics.schema, ~statistics.schema.is_categorical
    is_incomplete, counts = statistics.missing_weight[is_numeric] > 0, statistics.observed_counts.sum(0)[is_numeric]
    if rows is not None and is_incomplete.any() and not schema.is_sparse:
        counts = np.count_nonzero(~np.isnan(rows.numeric), axis=0)
    return list(compress(schema.numeric_names, is_incomplete & (counts > 0) & (counts <= _MAX_DISCLOSED_VALUES)))
