"""Coefficients on a comparable scale, and contrasts for the columns whose effect is not a single coefficient.

A column is *coupled* if several terms depend on it, as in `x + I(x**2)`, `s(x)` or `x * z`, or if it is in a term with
such a column. None of those terms can change while the others stay fixed, so the column itself is changed instead.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, compress, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.factors import get_indices
from ..design.design import Design
from ..design.formula.expressions import list_expression_columns
from ..design.terms.base import Term
from ..exceptions import DataError
from ..models.base import COEFFICIENTS
from ..models.glm.model import RegressionModel
from ..models.glm.ordinal import OrdinalModel
from ..results.fit import Fit
from ..results.term_order import has_sparse_design, order_summary_rows
from ..utils.arrays import Array
from ..utils.formatting import format_class_label, format_number
from ..utils.parameters import Role
from .column_values import compute_quartile_pair
from .intervals import get_parameter_draws, summarise_draws
from .reference_rows import (
    Condition,
    describe_reference_values,
    format_condition,
    format_encoded_value,
    get_reference_values,
    make_reference_rows,
    select_encoded_contrast_values,
)
from .row_counts import RowCounter

type TermColumns = tuple[Hashable, ...]  # the columns of `X` that one term depends on

MAX_WIDE_TERMS = 30  # the rows of a forest plot of a wide table, as in `plot_effects`
_NORMAL_IQR = 1.349  # the interquartile range of a standard normal distribution
_MAX_CONDITIONS = 6  # combinations of the interacting columns at which a contrast is repeated; limits a plot's height


class _Contrast(NamedTuple):
    """A change of `column` from the encoded value `before` to `after`, with the interacting columns at `condition`."""

    column: Hashable
    before: Any
    after: Any
    condition: Condition
    condition_label: str


def list_fixed_terms(design: Design) -> list[TermColumns]:
    """Return the columns of `X` that each fixed-effect term depends on. All levels of a factor count as one term."""
    keys = [(columns.start, sources) for term, columns in design.dense_slices for sources in term.column_sources]
    keys += [(columns.start, ()) for term, columns in design.pooled_factor_slices for _ in range(len(term))]
    terms = dict(zip(keys, design.column_sources[1:], strict=False))
    return [columns for columns in terms.values() if columns]


def get_term_sources(design: Design) -> dict[str, TermColumns]:
    """Map the name of each design column to the columns of `X` that it depends on."""
    return dict(zip(design.column_names, design.column_sources, strict=True))


def find_coupled_columns(design: Design) -> set[Hashable]:
    """Return the columns of `X` whose effect is not a single coefficient. An offset counts as a term."""
    terms, offsets = list_fixed_terms(design), design.frame.offsets if design.frame else ()
    term_counts = Counter(chain(*terms, *(list_expression_columns(expression) for _, expression in offsets)))
    return {column for term in terms if any(term_counts[member] > 1 for member in term) for column in term}


def compute_offset_factors(model: RegressionModel) -> Array:
    """Return the change in each outcome's reported linear predictor for one unit of offset."""
    sign = model.family.get_sign(model.design.statistics.schema)
    return model.to_reported(np.full((model.n_contrasts, 1), float(sign))).ravel()


def describe_scale(model: RegressionModel, scale_name: str | None = None) -> str:
    """Name the scale of the linear predictor, or `scale_name`, with the classes that it compares if not just two."""
    scale_name = scale_name or model.link.scale_name
    if isinstance(model, OrdinalModel):
        return f"{scale_name} of a higher class"
    if model.parameterization == "sum to zero":
        return f"{scale_name} against the geometric mean of the classes"
    reference_class = format_class_label(model.classes[:: model.schema.sign][0])
    return f"{scale_name} against class {reference_class}" if model.has_outcome_axis else scale_name


def format_group_names(terms: Iterable[Term]) -> str:
    """Join the distinct names of the random-effect `terms` with commas."""
    return ", ".join(dict.fromkeys(term.name for term in terms))


def select_coefficients(fit: Fit, summary: pd.DataFrame, is_included: Array | bool = True) -> pd.DataFrame:
    """Return the rows of `Fit.summary` that are coefficients and in the mask `is_included`, by any outcome and term.

    With a sparse design, return only the `MAX_WIDE_TERMS` largest, in descending order.
    """
    order = order_summary_rows(fit, summary["estimate"])
    order = order[(fit.parameter_table.has_role(Role.COEFFICIENT) & is_included)[order]]
    table = summary.iloc[order[: MAX_WIDE_TERMS if has_sparse_design(fit) else None]]
    return table.droplevel("parameter") if "parameter" in table.index.names else table


def _rescale_coefficients(fit: Fit, coefficients: pd.DataFrame) -> pd.DataFrame:
    """Multiply each numeric term's coefficient by its interquartile range, or by the distance between its two values.

    Without the training rows, the range is that of a normal distribution.
    """
    statistics, rows = fit.model.statistics, fit.rows
    if isinstance(fit.model, RegressionModel):
        statistics = fit.model.design.statistics
        rows = None if rows is None else fit.model.design.apply_transforms(rows)
    schema, ranges, terms = statistics.schema, {}, coefficients.index.get_level_values("term")
    binary_ranges = statistics.binary_ranges
    is_listed = get_indices(list(map(str, schema.numeric_names)), terms.unique().tolist()) >= 0
    for name, index in compress(zip(schema.numeric_names, schema.numeric_indices, strict=True), is_listed):
        width = binary_ranges[index] if statistics.is_binary[index] else _NORMAL_IQR * statistics.sd[index]
        if rows is not None and statistics.is_varying[index]:
            width = np.ptp(compute_quartile_pair(pd.Series(schema.get_column(rows, name)), rows.weight))
        ranges[str(name)] = float(width) or 1.0
    changes = {term: f"per {format_number(width)}" for term, width in ranges.items()}
    changes |= {f"{name}[{level}]": f"vs {levels[0]}" for name, levels in schema.levels.items() for level in levels}
    multipliers = np.array([ranges.get(term, 1.0) for term in terms])
    table = coefficients.filter(["estimate", "lower", "upper"]).mul(multipliers, axis=0)
    return table.assign(change=[changes.get(term, "") for term in terms], condition="", is_contrast=False)


def _list_conditions(fit: Fit, values: dict[Hashable, list[Any]]) -> list[tuple[Condition, str]]:
    """Return each combination of the columns' `values` with its label, or the reference values if there are many."""
    if not 0 < prod(map(len, values.values())) <= _MAX_CONDITIONS:
        return [(get_reference_values(fit, values), describe_reference_values(fit, values))]
    conditions = (dict(zip(values, combination, strict=True)) for combination in product(*values.values()))
    return [(condition, format_condition(fit.schema, condition)) for condition in conditions]


def _has_min_rows(condition: Condition, terms: list[TermColumns], counter: RowCounter | None) -> bool:
    return counter is None or all(counter.has_min_rows({name: condition[name] for name in term}) for term in terms)


def _generate_contrasts(
    fit: Fit, design: Design, columns: set[Hashable], counter: RowCounter | None
) -> Iterator[_Contrast]:
    """At each condition, compare the values of each of `columns` that have enough rows with the first of them."""
    values = {name: select_encoded_contrast_values(fit, name) for name in fit.schema.names if name in columns}
    if counter is not None:
        values = {name: counter.filter_values(name, candidates) for name, candidates in values.items()}
    all_terms = list_fixed_terms(design)
    for column, candidates in values.items():
        terms = [term for term in all_terms if column in term]
        interacting = set(chain(*terms)) - {column}
        for condition, label in _list_conditions(fit, {name: values[name] for name in values if name in interacting}):
            observed = [value for value in candidates if _has_min_rows(condition | {column: value}, terms, counter)]
            yield from (_Contrast(column, observed[0], after, condition, label) for after in observed[1:])


def _compute_contrast(fit: Fit, model: RegressionModel, coefficients: Array, contrast: _Contrast) -> Array:
    """Return the `(draw, outcome)` change in the linear predictor, or NaN if a transform is undefined there."""
    design = model.design
    rows = make_reference_rows(fit, contrast.condition | {contrast.column: [contrast.before, contrast.after]}, 2)
    try:
        matrix, offsets = design.build_batch_matrix(rows).toarray(), np.zeros(2) + design.compute_offset(rows)
    except DataError:
        return np.full(coefficients.shape[:2], np.nan)
    difference = (matrix[1] - matrix[0])[: len(design) - sum(map(len, design.random_effects))]
    nonzero = np.flatnonzero(difference)
    return coefficients[..., nonzero] @ difference[nonzero] + compute_offset_factors(model) * np.diff(offsets)


def _summarise_contrasts(
    fit: Fit, model: RegressionModel, contrasts: Iterable[_Contrast], prob: float
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `summarise_terms` for each of `contrasts`, with the index of its column in `X`."""
    draws = get_parameter_draws(fit, max_draws=None)[COEFFICIENTS]
    coefficients = model.to_reported(draws).reshape(len(draws), -1, len(model.design))
    for contrast in contrasts:
        column, is_factor = contrast.column, contrast.column in fit.schema.levels
        before, after = (format_encoded_value(fit.schema, column, value) for value in (contrast.before, contrast.after))
        index = pd.Index([f"{column}[{after}]" if is_factor else str(column)], name="term")
        if model.has_outcome_axis:
            index = pd.MultiIndex.from_product([model.get_coords()["outcome"], index], names=["outcome", "term"])
        estimates = summarise_draws(fit, _compute_contrast(fit, model, coefficients, contrast), prob)
        yield pd.DataFrame(estimates, index).assign(
            change=f"vs {before}" if is_factor else f"{after} vs {before}",
            condition=contrast.condition_label,
            is_contrast=True,
            column_index=fit.schema.names.index(column),
        )


def summarise_terms(
    fit: Fit, coefficients: pd.DataFrame, prob: float, counter: RowCounter | None = None
) -> pd.DataFrame:
    """Rescale `coefficients` to interquartile ranges, and replace those of coupled columns by contrasts.

    Parameters
    ----------
    coefficients : DataFrame
        The result of `select_coefficients` for `summary(prob)`.
    counter : RowCounter, optional
        Contrasts without enough rows are omitted, and a rare reference level is replaced by the next level. By
        default, only the combinations that no training row has are omitted.

    Returns
    -------
    DataFrame
        `estimate` and any `lower` and `upper`, with group effects at 0. `change` and `condition` say what changes and
        at which values of the interacting columns. `is_contrast` marks the rows that are not in `coefficients`.
    """
    table = _rescale_coefficients(fit, coefficients)
    if not isinstance(model := fit.model, RegressionModel) or model.design.is_sparse:
        return table
    design, schema = model.design, fit.schema
    contrast_columns, sources = find_coupled_columns(design), get_term_sources(design)
    if counter is not None:
        factors = (term[0] for term in list_fixed_terms(design) if len(term) == 1 and term[0] in schema.levels)
        contrast_columns |= {factor for factor in factors if (0,) in counter.find_rare_cells((factor,))}
    elif fit.rows is not None:
        counter = RowCounter(model.statistics, fit.rows, is_training=True, min_rows=1)
    term_columns = [sources[term] for term in table.index.get_level_values("term")]
    table["column_index"] = [min(map(schema.names.index, names), default=0) for names in term_columns]
    table = table[np.array([contrast_columns.isdisjoint(names) for names in term_columns], dtype=bool)]
    if contrasts := list(_generate_contrasts(fit, design, contrast_columns, counter)):
        table = pd.concat([table, *_summarise_contrasts(fit, model, contrasts, prob)])
        table = table.sort_values("column_index", kind="stable")
    if "outcome" in table.index.names:
        outcome_indices = get_indices(table.index.get_level_values("outcome").tolist(), model.get_coords()["outcome"])
        table = table.iloc[outcome_indices.argsort(kind="stable")]
    return table.drop(columns="column_index").rename_axis(columns=coefficients.columns.name)
