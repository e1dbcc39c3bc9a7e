"""Tables of the class sizes and the predictors, which reveal nothing about fewer than `MIN_ROWS` rows."""

from collections.abc import Hashable
from functools import reduce
from itertools import compress

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..data.sparse import mark_incomplete_columns
from ..data.weights import Weighting
from ..estimators.base import Classifier
from ..evaluation.results.base import Evaluation
from ..inspection.column_values import compute_quantile
from ..inspection.row_counts import has_min_tail_rows
from ..utils.arrays import Array
from ..utils.formatting import format_count, format_feature_value, format_number
from .privacy import MIN_ROWS

_MAX_COLUMNS, _MAX_LEVELS = 100, 4  # empirical: trade completeness against the size of the table
_MIN_ROWS_FOR_QUARTILES = 4 * MIN_ROWS  # so that each quarter has `MIN_ROWS` rows
_TOO_FEW_VALUES = "too few values to describe"


def tabulate_data(estimator: Classifier, rows: EncodedData | None, result: Evaluation) -> dict[str, pd.DataFrame]:
    """Describe the training rows, if the fit stores them, beside the evaluated `rows` if those differ."""
    schema, training = estimator.fit_.schema, estimator.fit_.rows
    sizes = _count_by_class("training", training, estimator.state_.statistics.counts, estimator.weighting_)
    samples = {} if training is None else {"training": training}
    if rows is not None and (training is None or (result.data.folds is None and result.data.training_fraction < 1)):
        class_weights = np.bincount(rows.labels, rows.weights, len(schema.classes))
        sizes |= _count_by_class("evaluated", rows, class_weights, result.weighting)
        samples["evaluated"] = rows
    tables = {"": pd.DataFrame(sizes, pd.Index(schema.classes, name="class")).iloc[schema.ascending_class_indices]}
    names = (tuple(schema.levels) if schema.is_sparse else schema.names)[:_MAX_COLUMNS]  # a rare word's name is data
    index = pd.Index(names, name="predictor", tupleize_cols=False)
    predictors = {f"{sample} rows": _describe_predictors(schema, rows, names) for sample, rows in samples.items()}
    tables["Predictors"] = pd.DataFrame(predictors, index)
    tables["Rows with missing values"] = _tabulate_missing_values(schema, samples)
    return {caption: table for caption, table in tables.items() if not table.empty}


def _count_by_class(
    sample: str, rows: EncodedData | None, class_weights: Array, weighting: Weighting
) -> dict[str, Array]:
    """Return table columns of the class sizes. Sampling weights are shown as proportions, beside any row counts."""
    if weighting.reading != "sampling":
        return {f"{sample} rows": class_weights}
    counts = {} if rows is None else {f"{sample} rows": np.bincount(rows.labels, minlength=len(class_weights))}
    return counts | {f"weighted proportion, {sample}": class_weights / class_weights.sum()}


def mark_incomplete_rows(schema: Schema, rows: EncodedData) -> Array:
    """Return a `(row,)` mask of the rows that have a missing value, including one that is encoded as a level."""
    return reduce(np.logical_or, (schema.mark_missing(rows, name) for name in schema.levels), rows.is_incomplete)


def format_row_count(mask: Array, weights: Array) -> str:
    """Format the number and the weighted percentage of the rows in `mask`, unless it or its complement is small."""
    count = np.count_nonzero(mask)
    if 0 < count < MIN_ROWS:
        return f"fewer than {MIN_ROWS}"
    if 0 < len(mask) - count < MIN_ROWS and count:
        return f"all but fewer than {MIN_ROWS}"
    return f"{count:,} ({weights @ mask / weights.sum():.1%})" if count else "0"


def _tabulate_missing_values(schema: Schema, samples: dict[str, EncodedData]) -> pd.DataFrame:
    """Count the rows of each of `samples` that lack any predictor, and then those that lack each incomplete one."""
    incomplete: set[Hashable] = set()
    for rows in samples.values():
        incomplete.update(compress(schema.numeric_names, mark_incomplete_columns(rows.numeric)))
        incomplete.update(name for name in schema.levels if schema.mark_missing(rows, name).any())
    names = [name for name in schema.names if name in incomplete][:_MAX_COLUMNS]
    columns = {}
    for sample, rows in samples.items() if names else ():
        masks = [mark_incomplete_rows(schema, rows), *(schema.mark_missing(rows, name) for name in names)]
        columns[f"{sample} rows"] = [format_row_count(mask, rows.weights) for mask in masks]
    return pd.DataFrame(columns, pd.Index(["(any predictor)", *names], name="predictor", tupleize_cols=False))


def _describe_predictors(schema: Schema, rows: EncodedData, names: tuple[Hashable, ...]) -> list[str]:
    """Describe the observed distribution of each of the predictors `names`."""
    descriptions = []
    for name in names:
        is_observed = ~schema.mark_missing(rows, name)
        values = schema.get_column(rows, name)[is_observed]
        descriptions.append(_describe_distribution(schema, name, values, rows.weights[is_observed]))
    return descriptions


def _describe_distribution(schema: Schema, name: Hashable, values: Array, weights: Array) -> str:
    """Describe the observed `values` of a column by the frequencies of its levels, or by its median and quartiles."""
    if (levels := schema.levels.get(name)) is not None:
        return _describe_frequencies([*map(str, levels), "(new)"], values.clip(max=len(levels)), weights)
    if len(values) < _MIN_ROWS_FOR_QUARTILES:
        return _TOO_FEW_VALUES
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= 2 and name not in schema.temporal:
        return _describe_frequencies(list(map(format_number, distinct)), codes, weights)
    quantiles = [compute_quantile(pd.Series(values), weights, probability) for probability in (0.5, 0.25, 0.75)]
    if not has_min_tail_rows(values, quantiles, MIN_ROWS):  # a few rows dominate the weights
        return _TOO_FEW_VALUES
    median, lower, upper = (format_feature_value(value, schema.temporal.get(name)) for value in quantiles)
    return f"median {median} ({lower} to {upper})"


def _describe_frequencies(levels: list[str], codes: Array, weights: Array) -> str:
    """List the weighted percentages of the most frequent `levels` that have `MIN_ROWS` rows, and count the others."""
    totals, counts = np.bincount(codes, weights, len(levels)), np.bincount(codes, minlength=len(levels))
    listed = sorted(code for code in np.argsort(-totals, kind="stable")[:_MAX_LEVELS] if counts[code] >= MIN_ROWS)
    percentages = [f"{levels[code]} {totals[code] / totals.sum():.0%}" for code in listed]
    other_count = int(np.count_nonzero(counts)) - len(listed)
    return ", ".join([*percentages, format_count(other_count, "other value")] if other_count else percentages)
