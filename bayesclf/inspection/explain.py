"""The additive contribution of each column to a row's linear predictor."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import limits
from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..design.formula.expressions import evaluate_on_rows, list_expression_columns
from ..design.imputation.imputations import Imputations
from ..evaluation.wrappers import apply_transformers, get_progress_setting
from ..exceptions import DataError, UnavailableError
from ..models.glm.model import RegressionModel
from ..models.glm.ordinal import OrdinalModel
from ..results.fit import Fit
from ..utils.arrays import Array, compute_quantiles, get_interval_quantiles, group_identical_rows, safe_divide
from ..utils.parallel import parallel_fill, split_rows, thread_limiter
from ..utils.progress import with_progress
from ..utils.validation import check_in_range
from .sparse_contributions import iterate_sparse_contributions
from .sparse_input import unwrap_named_classifier
from .term_contrasts import compute_offset_factors, describe_scale

BASELINE, UNCERTAINTY, ZERO_COLUMNS = "(baseline)", "(uncertainty)", "(zero columns)"


@with_progress("Explaining", get_progress_setting)
def explain(classifier: Any, X: Any, *, prob: float = 0.95) -> pd.DataFrame:
    """Decompose each row's linear predictor into a contribution from each column.

    "(baseline)" is the linear predictor of an average row, from which the contributions are measured. An interaction is
    divided equally among its columns. "(uncertainty)" is the change from averaging the probability over the posterior
    and over any missing values. The estimates sum to the link of `predict_proba`, which is by default its log-odds; for
    `OrdinalRegression`, they sum to the linear predictor. For a wide sparse table, the columns that are zero in a row
    are summed into "(zero columns)".

    Parameters
    ----------
    classifier : estimator
        A fitted regression or `GAM`, or a pipeline that ends in one. The contributions of a pipeline are those of the
        columns that reach its last step.
    X : DataFrame or array-like of shape (n_rows, n_columns)
        The rows to explain.
    prob : float, default=0.95
        The probability of the credible intervals.

    Returns
    -------
    DataFrame
        The column's `value`, and its contribution's `estimate` and, for a posterior, `lower` and `upper`. It is indexed
        by `row`, by `outcome` if there are several linear predictors, and by `column`.

    Raises
    ------
    UnavailableError
        If the classifier is not a regression or a `GAM`.
    DataError
        If `X` is empty or is not valid input of the classifier.
    LimitError
        If the result would exceed the memory limit.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"dose": [1, 2, 3, 4, 5, 6]})
    >>> classifier = bc.LogisticRegression(inference="classical").fit(X, [0, 1, 0, 0, 1, 1])
    >>> bc.explain(classifier, X).loc[(5, "dose"), "estimate"].round(2).item()
    1.68
    """
    check_in_range("prob", prob, 0, 1)
    estimator = unwrap_named_classifier(classifier)
    fit, rows = estimator.fit_, estimator.encode(apply_transformers(classifier, X))
    if not isinstance(model := fit.get_model_for(rows), RegressionModel):
        raise UnavailableError(
            f"explain needs a regression or a GAM, whose log-odds are a sum of terms, not {type(estimator).__name__}. "
            "Use effects instead."
        )
    if not len(rows):
        raise DataError("X has no rows to explain. Pass at least one row.")
    draw_count = len(fit.design_coefficients)
    coefficients = model.to_reported(fit.design_coefficients).reshape(draw_count, -1, len(model.design))
    summarise = _summarise_nonzero_columns if model.design.is_sparse else _summarise_all_columns
    with thread_limiter.limit_blas():
        entries = summarise(model, coefficients, rows, prob)
        if not isinstance(model, OrdinalModel) and (fit.posterior or rows.has_missing):
            totals = np.add.reduceat(entries.summaries[..., 0], np.searchsorted(entries.rows, np.arange(len(rows))))
            entries = entries.append(UNCERTAINTY, _compute_link_of_prediction(fit, model, rows) - totals)
    entry_indices, outcomes = np.indices(entries.summaries.shape[:2]).reshape(2, -1)
    order = np.lexsort([outcomes, entries.rows[entry_indices]])
    entry_indices, outcomes = entry_indices[order], outcomes[order]
    levels = {
        "row": rows.names.to_flat_index()[entries.rows[entry_indices]],
        "outcome": pd.Index(model.get_coords()["outcome"], tupleize_cols=False)[outcomes],
        "column": pd.Index(entries.names, tupleize_cols=False)[entries.columns[entry_indices]],
    }
    if not model.has_outcome_axis:
        del levels["outcome"]
    index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
    table = pd.DataFrame(entries.summaries[entry_indices, outcomes], index, ["estimate", "lower", "upper"])
    table.insert(0, "value", entries.values[entry_indices])
    table.attrs = {"prob": prob, "scale": describe_scale(model)}
    return (table if fit.posterior else table[["value", "estimate"]]).rename_axis(columns=model.event_name)


class _Entries(NamedTuple):
    """The contributions to report. Those of one row are in the order of the table."""

    names: list[Hashable]
    rows: Array  # (entry,): the index of the row
    columns: Array  # (entry,): an index into `names`
    values: Array  # (entry,): the column's value, as an object
    summaries: Array  # (entry, outcome, 3): the estimate and its limits

    def append(self, name: str, estimates: Array) -> "_Entries":
        """Add an entry without an interval to each row, from its `(row, outcome)` `estimates`."""
        count = len(estimates)
        return _Entries(
            [*self.names, name],
            np.r_[self.rows, :count],
            np.r_[self.columns, np.full(count, len(self.names))],
            np.concatenate([self.values, np.full(count, "", dtype=object)]),
            np.concatenate([self.summaries, np.tile(estimates[..., None], 3)]),
        )


def _summarise_draws(draws: Array, prob: float) -> Array:
    """Replace the last axis of `draws` by their mean and the limits of their interval."""
    quantiles = compute_quantiles(draws, get_interval_quantiles(prob))
    return np.concatenate([draws.mean(-1, keepdims=True), quantiles], axis=-1)


def _summarise_all_columns(model: RegressionModel, coefficients: Array, rows: EncodedData, prob: float) -> _Entries:
    """Return the baseline and every column, for each row."""
    names, outcome_count = [BASELINE, *model.schema.names], coefficients.shape[1]
    shape = (len(rows), len(names), outcome_count, 3)
    limits.check_memory("The explanations", 4 * np.prod(shape, dtype=float), "Pass fewer rows.")
    summarise = _make_summary_function(model, coefficients, prob)
    chunks = split_rows(len(rows), len(model.design), min_rows=256)
    summaries = parallel_fill(np.empty(shape), lambda chunk: summarise(rows[chunk]), chunks)
    values = np.full(shape[:2], "", dtype=object)
    for index, name in enumerate(model.schema.names, 1):
        values[:, index] = _decode_values(model.schema, rows, name)
    row_indices, columns = np.indices(shape[:2]).reshape(2, -1)
    return _Entries(names, row_indices, columns, values.ravel(), summaries.reshape(-1, *shape[2:]))


def _summarise_nonzero_columns(model: RegressionModel, coefficients: Array, rows: EncodedData, prob: float) -> _Entries:
    """Return the baseline, each column that is nonzero or categorical, and the sum of the others, for each row."""
    schema, names = model.schema, [BASELINE, *model.schema.names, ZERO_COLUMNS]
    limits.check_memory("The explanations", 12 * coefficients.shape[1] * rows.numeric.nnz, "Pass fewer rows.")
    columns_by_row, summaries = [], []
    for features, draws in iterate_sparse_contributions(model, coefficients, rows):
        columns_by_row.append(np.r_[0, 1 + features, len(names) - 1])
        summaries.append(_summarise_draws(draws, prob).swapaxes(0, 1))
    columns = np.concatenate(columns_by_row)
    row_indices = np.repeat(np.arange(len(rows)), list(map(len, columns_by_row)))
    values, is_numeric = np.full(len(columns), "", dtype=object), np.pad(~schema.is_categorical, 1)
    if (is_number := is_numeric[columns]).any():
        values[is_number] = rows.numeric[row_indices[is_number], is_numeric.cumsum()[columns[is_number]] - 1]
    for name in (*schema.levels, *schema.temporal):
        is_column = columns == 1 + schema.names.index(name)
        values[is_column] = _decode_values(schema, rows, name)[row_indices[is_column]]
    return _Entries(names, row_indices, columns, values, np.concatenate(summaries))


def _summarise_products(matrix: Array, coefficients: Array, prob: float) -> Array:
    """Return `(row, outcome, 3)` summaries of each row of `matrix` times `(draw, outcome, column)` `coefficients`.

    Rows that are multiples of each other share one sort of the draws, as all rows of a linear term do.
    """
    draw_count, outcome_count, column_count = coefficients.shape
    if not column_count:
        return np.zeros((len(matrix), outcome_count, 3))
    factors = np.take_along_axis(matrix, np.abs(matrix).argmax(1, keepdims=True), axis=1)
    directions = safe_divide(matrix, factors)
    unique_indices, inverse = group_identical_rows(directions)
    summaries = [
        _summarise_draws((coefficients @ directions[unique_indices[chunk]].T).T, prob)
        for chunk in split_rows(len(unique_indices), draw_count * outcome_count)
    ]
    scaled = np.concatenate(summaries)[inverse] * factors[..., None]
    return np.where(factors[..., None] < 0, scaled[..., [0, 2, 1]], scaled)


def _make_summary_function(model: RegressionModel, coefficients: Array, prob: float) -> Callable[[EncodedData], Array]:
    """Return a function from rows to `(row, 1 + feature, outcome, 3)` summaries of contributions, the baseline first.

    `coefficients` has shape `(draw, outcome, design column)`.
    """
    design, coefficients = model.design.centred, model.design.to_centred(coefficients)
    feature_indices = {name: index for index, name in enumerate(model.schema.names, 1)}
    sources = [[feature_indices[name] for name in names] or [0] for names in design.column_sources]
    fractions = 1 / np.array(list(map(len, sources)))
    columns_by_feature: list[list[int]] = [[] for _ in range(len(feature_indices) + 1)]
    for design_column, features in enumerate(sources):
        for feature in features:
            columns_by_feature[feature].append(design_column)

    def summarise_contributions(rows: EncodedData) -> Array:
        imputations = design.impute_rows(rows) if rows.has_missing else Imputations.from_complete_rows(rows)
        matrix = imputations.average(design.build_batch_matrix(imputations.rows).toarray().T).T * fractions
        is_nonzero = matrix.any(0)  # a chunk has only a few of the levels of a large factor
        nonzero_columns = (np.compress(is_nonzero[columns], columns).astype(int) for columns in columns_by_feature)
        contributions = np.stack(
            [_summarise_products(matrix[:, columns], coefficients[..., columns], prob) for columns in nonzero_columns],
            axis=1,
        )
        for name, expression in design.frame.offsets if design.frame else ():
            factors = compute_offset_factors(model)
            reference = evaluate_on_rows(str(name), expression, model.schema, model.statistics.make_reference_rows(1))
            deviations = evaluate_on_rows(str(name), expression, model.schema, imputations.rows) - reference
            features = [feature_indices[column] for column in list_expression_columns(expression)] or [0]
            shifts = imputations.average(deviations)[:, None] * factors / len(features)
            contributions[:, features] += shifts[:, None, :, None]
            contributions[:, 0] += (reference * factors)[:, None]
        return contributions

    return summarise_contributions


def _compute_link_of_prediction(fit: Fit, model: RegressionModel, rows: EncodedData) -> Array:
    """Return the `(row, outcome)` linear predictors that reproduce the predicted probabilities."""
    log_proba = fit.predict(rows)
    if not model.has_outcome_axis:
        return model.link.compute_predictor(model.schema.sign * np.diff(log_proba))
    return log_proba - log_proba.mean(1, keepdims=True)


def _decode_values(schema: Schema, rows: EncodedData, name: Hashable) -> Array:
    """Return the `(row,)` levels, numbers or dates of the feature `name`."""
    values = schema.get_column(rows, name)
    if name in schema.levels:
        return np.fromiter([*schema.levels[name], "(new)", np.nan], dtype=object)[values]
    if schema.temporal.get(name) == "dates":
        return pd.to_datetime(values, unit="D").round("s").astype(object).to_numpy()
    return values
