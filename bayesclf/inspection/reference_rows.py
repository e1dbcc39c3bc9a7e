"""Synthetic rows in which some columns vary, and the others have their reference value.

A column's reference value is its mean or its most frequent level, or 0 if it is mostly zero in a sparse table. All
values here are encoded, as in `EncodedData`: a number, or the code of a level. A *condition* maps some columns to such
values.
"""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from ..data.encoded import EncodedData
from ..data.factors import get_indices
from ..data.schema import Schema
from ..data.sparse import convert_to_sparse
from ..data.statistics import SufficientStatistics
from ..design.formula.expressions import iterate_subexpressions, list_expression_columns
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.formatting import format_feature_value
from .column_values import compute_quantile, compute_quartile_pair

type Condition = dict[Hashable, Any]

_MAX_LISTED_COLUMNS = 4  # whose reference values fit in a plot title


def get_encoded_index(schema: Schema, column: Hashable) -> int:
    """Return the index of `column`, or of its first level, among the one-hot encoded columns."""
    return int(np.searchsorted(schema.source_column, schema.names.index(column)))


def get_discrete_values(statistics: SufficientStatistics, column: Hashable) -> list[Any] | None:
    """Return the level codes of a factor, the two values of a binary column, or None for any other column."""
    if column in statistics.schema.levels:
        return list(range(len(statistics.schema.levels[column])))
    index = get_encoded_index(statistics.schema, column)
    return statistics.binary_values[:, index].tolist() if statistics.is_binary[index] else None


def make_reference_rows(fit: Fit, condition: Condition, row_count: int) -> EncodedData:
    """Return `row_count` rows with the scalars or arrays in `condition`, and reference values in other columns."""
    if fit.schema.is_sparse:
        return _make_sparse_reference_rows(fit.model.statistics, condition, row_count)
    rows = fit.model.statistics.make_reference_rows(row_count)
    for column, values in condition.items():
        fit.schema.get_column(rows, column)[:] = values
    return rows


def _make_sparse_reference_rows(statistics: SufficientStatistics, condition: Condition, row_count: int) -> EncodedData:
    """Use 0 in place of a mean that is within one sd of it, as that of every mostly zero column is."""
    schema, reference = statistics.schema, statistics.make_reference_rows(1)
    names = [name for name in condition if name not in schema.levels]
    columns = get_indices(names, schema.numeric_names)
    means = reference.numeric * (np.abs(reference.numeric) > statistics.sd[schema.numeric_indices])
    means[:, columns] = 0
    values = np.reshape([np.broadcast_to(condition[name], row_count) for name in names], (len(names), row_count)).T
    selection = sparse.eye_array(means.shape[1], format="csr")[columns]
    numeric = sparse.csr_array(means)[np.zeros(row_count, dtype=int)] + sparse.csr_array(values) @ selection
    rows = EncodedData(convert_to_sparse(numeric), reference.codes.repeat(row_count, axis=0))
    for name in condition.keys() & schema.levels.keys():
        schema.get_codes(rows, name)[:] = condition[name]
    return rows


def get_reference_values(fit: Fit, columns: Iterable[Hashable]) -> Condition:
    """Return the mean or the most frequent level of each of `columns`."""
    row = make_reference_rows(fit, {}, 1)
    return {column: fit.schema.get_column(row, column).item() for column in columns}


def requires_positive_values(fit: Fit, column: Hashable) -> bool:
    """Return whether the formula takes a logarithm or a square root of `column`."""
    expressions = fit.model.design.expressions if isinstance(fit.model, RegressionModel) else []
    return any(
        node[0] in ("log", "log1p", "sqrt") and column in list_expression_columns(node)
        for expression in expressions
        for node in iterate_subexpressions(expression)
    )


def approximate_quantiles(fit: Fit, column: Hashable, z_scores: Array) -> Array:
    """Return normal quantiles with the training mean and sd of `column`, or log-normal ones if it must be positive."""
    index = get_encoded_index(fit.schema, column)
    mean, sd = fit.model.statistics.centre[index], fit.model.statistics.sd[index]
    if mean <= 0 or not requires_positive_values(fit, column):
        return mean + sd * z_scores
    log_variance = np.log1p((sd / mean) ** 2)
    return mean * np.exp(np.sqrt(log_variance) * z_scores - log_variance / 2)


def compute_training_quantiles(fit: Fit, column: Hashable, probabilities: Sequence[float]) -> list[float]:
    """Return the distinct weighted quantiles of a numeric column, or approximate ones if the fit has no rows."""
    if fit.rows is None:
        return sorted(set(approximate_quantiles(fit, column, ndtri(probabilities)).tolist()))
    values = pd.Series(fit.schema.get_column(fit.rows, column)).dropna()
    return sorted({compute_quantile(values, fit.rows.weights[values.index], level) for level in probabilities})


def select_encoded_contrast_values(fit: Fit, column: Hashable) -> list[Any]:
    """Return the values of `column` that are compared by default: its levels, its two values or its quartiles."""
    if (values := get_discrete_values(fit.model.statistics, column)) is not None:
        return values
    if fit.rows is None:
        return compute_training_quantiles(fit, column, [0.25, 0.75])
    return compute_quartile_pair(pd.Series(fit.schema.get_column(fit.rows, column)), fit.rows.weight)


def format_encoded_value(schema: Schema, column: Hashable, value: Any) -> str:
    """Format an encoded `value` of `column` as a level, a number or a date."""
    if column in schema.levels:
        return str(schema.levels[column][int(value)])
    return format_feature_value(value, schema.temporal.get(column))


def format_condition(schema: Schema, condition: Condition) -> str:
    """Format `condition` as "age = 30, sex = male"."""
    return ", ".join(f"{column} = {format_encoded_value(schema, column, value)}" for column, value in condition.items())


def describe_reference_values(fit: Fit, columns: Container[Hashable]) -> str:
    """List the reference values of `columns` in the order of `X`, or state the rule if there are too many."""
    names = [name for name in fit.schema.names if name in columns]
    if len(names) > _MAX_LISTED_COLUMNS:
        return f"other columns' means or most frequent {'values' if fit.schema.is_sparse else 'levels'}"
    return format_condition(fit.schema, get_reference_values(fit, names))
