"""Columns that single out one or two rows. Their products with the other columns disclose those rows' values."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ..utils.arrays import Array, group_identical_rows, safe_divide
from .encoded import EncodedData
from .statistics import SufficientStatistics

_MAX_RARE_COUNT = 2.5  # of rows or cases; it is fractional because an estimate from sampling weights is
_TOLERANCE = 1e-7  # for rounding error in leverages, coefficients and counts


def _is_rare(counts: Array) -> Array:
    return (counts > _TOLERANCE) & (counts < _MAX_RARE_COUNT)


def _get_case_counts(rows: EncodedData) -> Array:
    return np.ones(len(rows)) if rows.has_sampling_weights else np.ceil(rows.weights)


def replace_rare_values(rows: EncodedData) -> EncodedData:
    """Replace by its column's mode each level of one or two rows, and each of one or two exceptions to a constant."""
    cases, numeric, codes = _get_case_counts(rows), rows.numeric.copy(), rows.codes.copy()
    for column in codes.T:
        counts = np.bincount(column + 1, cases, minlength=2)
        counts[0] = 0  # a missing value stays missing
        column[_is_rare(counts)[column + 1]] = counts[1:].argmax()
    for column in () if rows.is_sparse else numeric.T:
        if len(observed := np.flatnonzero(~np.isnan(column))):
            median = np.quantile(column[observed[:5]], 0.5, method="lower")  # the constant, if there is one
            exceptions = observed[column[observed] != median]
            if _is_rare(count := cases[exceptions].sum()) and cases[observed].sum() - count >= 2:
                column[exceptions] = median
    return replace(rows, numeric=numeric, codes=codes)


def _mark_rare_combinations(statistics: SufficientStatistics, rows: EncodedData) -> Array:
    """Return the mask of the binary encoded columns of which a linear combination singles out one or two rows.

    An example is a rare reference level of dummy variables. Among the distinct rows of those columns and the class
    indicators, such a row has a leverage of 1.
    """
    indices, is_involved = np.flatnonzero(statistics.is_binary), np.zeros(len(statistics.shift), dtype=bool)
    values = statistics.schema.expand_rows(rows, indices)
    is_complete = ~np.isnan(values).any(1)
    if not (len(indices) and is_complete.any()):
        return is_involved
    is_upper = values[is_complete] > values[is_complete].min(0)
    matrix = np.c_[is_upper, rows.labels[is_complete, None] == np.arange(len(statistics.counts))].astype(float)
    first_rows, groups = group_identical_rows(matrix)
    distinct = matrix[first_rows]
    candidates = distinct[_is_rare(np.bincount(groups, _get_case_counts(rows)[is_complete]))]
    combinations = candidates @ np.linalg.pinv(distinct.T @ distinct, 1e-11, hermitian=True)
    is_singled_out = np.vecdot(combinations, candidates) > 1 - _TOLERANCE
    is_involved[indices] = (np.abs(combinations[is_singled_out, : len(indices)]) > _TOLERANCE).any(0)
    return is_involved & statistics.is_varying


def _mark_rare_in_rows(statistics: SufficientStatistics, rows: EncodedData) -> Array:
    """Return the `(column,)` mask of the columns that single out one or two of `rows`."""
    schema, replaced = statistics.schema, replace_rare_values(rows)
    is_rare = np.zeros(len(schema.names), dtype=bool)
    is_rare[schema.is_categorical] = (replaced.codes != rows.codes).any(0)
    is_rare[~schema.is_categorical] = (np.abs(replaced.numeric - rows.numeric) > 0).any(0)
    if not is_rare.any():
        is_rare[schema.source_column[_mark_rare_combinations(statistics, rows)]] = True
    return is_rare


def mark_rare_encoded_columns(statistics: SufficientStatistics, *, by_class: bool, are_counts: bool) -> Array:
    """Return the mask of the encoded columns that single out one or two rows, from `statistics` alone.

    Those are levels, binary columns, and columns with `extremes`. Unless the weights `are_counts`, a number of rows is
    estimated from their class's typical weight.
    """
    schema, observed = statistics.schema, statistics.encoded_counts
    cases_per_weight = 1.0 if are_counts else safe_divide(statistics.counts, statistics.squared_weights)[:, None]

    def count_cases(weights: Array) -> Array:
        cases = weights * cases_per_weight
        return cases if by_class else cases.sum(0, keepdims=True)

    lower = np.where(schema.is_categorical[schema.source_column], 0, statistics.binary_values[0])
    upper_weights = observed * safe_divide(statistics.means + (statistics.shift - lower), statistics.binary_ranges)
    is_rare = _is_rare(count_cases(upper_weights)) | _is_rare(count_cases(observed - upper_weights))
    is_rare = is_rare.any(0) & statistics.is_binary
    for name, index in zip(schema.numeric_names, schema.numeric_indices, strict=True):
        if (extremes := (statistics.extremes or {}).get(name)) is not None and len(extremes.values):
            mode_counts = count_cases(extremes.weights).max(1)
            is_rare[index] |= (_is_rare(count_cases(observed)[:, index] - mode_counts) & (mode_counts >= 2)).any()
    return is_rare


def list_rare_columns(
    statistics: SufficientStatistics, rows: EncodedData | None, *, by_class: bool, are_counts: bool
) -> list[Hashable]:
    """Return the columns that single out one or two rows of the table, or of a class if `by_class`."""
    schema = statistics.schema
    if len(schema.names) < 2:  # there is no other value to disclose
        return []
    if rows is None or rows.is_sparse:
        is_rare = mark_rare_encoded_columns(statistics, by_class=by_class, are_counts=are_counts)
        columns = np.unique(schema.source_column[is_rare])
    else:
        subsets = (rows[rows.labels == label] for label in np.unique(rows.labels)) if by_class else [rows]
        columns = np.flatnonzero(np.any([_mark_rare_in_rows(statistics, subset) for subset in subsets], axis=0))
    return [schema.names[column] for column in columns]
