"""Small-cell suppression: find the names and estimates that describe fewer than `MIN_ROWS` rows of any weight."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..design.terms.random_effect import RandomEffectTerm
from ..estimators.base import Classifier
from ..estimators.mixins import LinearMixin
from ..inspection.column_values import convert_to_ordered, get_levels
from ..inspection.model_terms import list_model_terms, require_linear_model
from ..inspection.row_counts import RowCounter, has_min_tail_rows
from ..inspection.term_contrasts import TermColumns, get_term_sources, list_fixed_terms
from ..models.baselines.contingency_table import ContingencyTableModel
from ..models.glm.additive import AdditiveModel
from ..models.glm.model import RegressionModel
from ..models.glm.ordinal import OrdinalModel
from ..results.fit import Fit
from ..utils.arrays import Array

MIN_ROWS = 5  # a common minimum cell size in statistical disclosure control


def build_row_counter(fit: Fit, evaluated_rows: EncodedData | None, *, is_training: bool) -> RowCounter:
    """Return a counter of the fit's rows or, if it has none, of `evaluated_rows`, which may be the training rows."""
    rows = evaluated_rows if fit.rows is None else fit.rows
    return RowCounter(fit.model.statistics, rows, rows is not None and (fit.rows is not None or is_training), MIN_ROWS)


def _index_by_level(names: Iterable[str]) -> dict[str, set[str]]:
    """Map every text between an opening and a later closing bracket to the `names` that contain it."""
    names_by_level = defaultdict(set)
    for name in names:
        starts, stops = ([index for index, char in enumerate(name) if char == bracket] for bracket in "[]")
        for level in (name[start + 1 : stop] for start in starts for stop in stops if start < stop):
            names_by_level[level].add(name)
    return names_by_level


def _find_rare_coefficients(
    counter: RowCounter,
    terms: list[TermColumns],
    sources: dict[str, TermColumns],
    *,
    is_treatment_coded: bool,
) -> set[str]:
    """Return the coefficients, among the keys of `sources`, that depend on a rare cell of one of the `terms`.

    Under treatment coding, a cell enters the coefficients of its term and of that term's margins that name each of its
    non-reference values. So a rare reference level enters every coefficient of its column, and the intercept.
    """
    levels, names_by_level = counter.statistics.schema.levels, _index_by_level(sources)
    rare: set[str] = set()
    for term in dict.fromkeys(terms):
        columns = tuple(column for column in term if counter.get_discrete_values(column) is not None)
        cells = counter.find_rare_cells(columns) if columns else []
        margins = {name for name, columns_used in sources.items() if set(columns_used) <= set(term)} if cells else set()
        for cell in cells:
            names = margins
            for column, value in zip(columns, cell, strict=True):
                if is_treatment_coded and (value == 0 or 0 not in (counter.get_discrete_values(column) or ())):
                    continue
                if column in levels:
                    names = names & names_by_level.get(str(levels[column][int(value)]), set())
                names = {name for name in names if column in sources[name]}
            rare |= names
    return rare


def _find_rare_transforms(model: RegressionModel, counter: RowCounter) -> set[str]:
    """Return the coefficients that use a transform, such as `I(x > 3)`, in which very few rows differ from the rest."""
    design = model.design
    rows = None if counter.rows is None else design.apply_transforms(counter.rows)
    frame_counter = RowCounter(design.statistics, rows, counter.is_training, counter.min_rows)
    numeric = (name for name in design.statistics.schema.numeric_names if frame_counter.get_discrete_values(name))
    rare = {name for name in numeric if frame_counter.find_rare_cells((name,))}
    coefficients = (
        pair for term, _ in design.dense_slices for pair in zip(term.column_names, term.column_sources, strict=True)
    )
    return {name for name, columns_used in coefficients if not rare.isdisjoint(columns_used)}


def _find_rare_terms(estimator: Classifier, counter: RowCounter) -> set[str]:
    """Return the values of the `term` level of `summary` whose estimates depend on fewer than `MIN_ROWS` rows."""
    model, schema = estimator.fit_.model, estimator.fit_.schema
    if isinstance(model, ContingencyTableModel):
        rows = counter.rows
        counts = model.counts.sum(1) if counter.is_unweighted else np.zeros(len(model.counts))
        if rows is not None and not counter.is_unweighted:
            counts = np.bincount(model.find_cells(rows), minlength=len(counts))
        cells = zip(model.get_coords()["cell"], counts, model.counts.sum(1), strict=True)
        return {cell for cell, count, weight in cells if weight > 0 and count < MIN_ROWS}
    if isinstance(model, RegressionModel) and not isinstance(model, AdditiveModel) and not schema.is_sparse:
        all_sources = get_term_sources(model.design)
        sources = dict.fromkeys(model.get_coords().get("cut", ()), all_sources["intercept"])
        sources |= {name: all_sources[name] for name in model.design.reported_names}
        rare = _find_rare_coefficients(counter, list_fixed_terms(model.design), sources, is_treatment_coded=True)
        return rare | (_find_rare_transforms(model, counter) if model.design.frame else set())
    names = schema.get_encoded_names(np.arange(len(schema.encoded_columns)))
    sources = {"intercept": ()} | {name: entry[:1] for name, entry in zip(names, schema.encoded_columns, strict=True)}
    sources |= dict.fromkeys(model.get_coords().get("cut", ()), ())
    nonzero_counts = _count_mostly_zero_columns(counter) if schema.is_sparse else {}
    terms: list[TermColumns] = [(name,) for name in schema.names if name not in nonzero_counts]
    rare = _find_rare_coefficients(counter, terms, sources, is_treatment_coded=isinstance(estimator, LinearMixin))
    return rare | {str(name) for name, count in nonzero_counts.items() if count < MIN_ROWS}


def _count_mostly_zero_columns(counter: RowCounter) -> dict[Hashable, int]:
    """Return the number of the counter's rows that are nonzero, for each mostly zero column of a sparse table."""
    names = counter.statistics.schema.numeric_names
    if counter.rows is None:
        return dict.fromkeys(names, 0)
    matrix = counter.rows.numeric
    counts = np.bincount(matrix.indices[~np.isnan(matrix.data)], minlength=len(names)).tolist()
    return {name: count for name, count in zip(names, counts, strict=True) if 2 * count <= len(counter.rows)}


def has_rare_binary_class(counter: RowCounter) -> bool:
    """Return whether one of just two classes is rare, in which case every coefficient describes its rows."""
    return len(is_rare := counter.mark_rare_classes()) == 2 and bool(is_rare.any())


def mark_rare_outcomes(fit: Fit, counter: RowCounter, index: pd.Index) -> Array:
    """Mark the rows of a table that describe a class with fewer than `MIN_ROWS` rows, apart from its proportion."""
    is_rare, labels = counter.mark_rare_classes(), index.to_frame(index=False)
    is_marked = np.full(len(index), has_rare_binary_class(counter) and not isinstance(fit.model, ContingencyTableModel))
    if "outcome" in labels and not isinstance(fit.model, OrdinalModel):
        is_marked |= labels["outcome"].isin(fit.schema.classes[is_rare].tolist()).to_numpy()
    return is_marked & (labels["parameter"] != "share").to_numpy() if "parameter" in labels else is_marked


def mark_withheld_estimates(estimator: Classifier, counter: RowCounter) -> Array:
    """Mark the rows of `summary`, other than hyperparameters, that depend on a rare level, combination or class."""
    fit = estimator.fit_
    is_rare_term = fit.summary_index.get_level_values("term").isin(_find_rare_terms(estimator, counter))
    return (is_rare_term | mark_rare_outcomes(fit, counter, fit.summary_index)) & ~fit.parameter_table.is_hyperparameter


def list_withheld_tests(fit: Fit, is_withheld: Array) -> list[str]:
    """Return the terms and smooths that share a variable with a term that has a withheld row of `summary`.

    With the other estimates, their joint tests could disclose that row.
    """
    model = require_linear_model(fit.model, "report")
    terms = list_model_terms(fit, model)
    variables = {variable for term in terms if is_withheld[term.rows].any() for variable in term.variables}
    names = [term.name for term in terms if variables.intersection(term.variables)]
    return names + [name for name, spline in model.design.splines.items() if variables & {spline.column, spline.by}]


def mark_rare_level_names(counter: RowCounter, names: Iterable[str]) -> Array:
    """Mark the `names`, such as `s(x, by=f)[a]` or `f[a]|g`, that contain a rare level of a predictor in brackets."""
    schema, names = counter.statistics.schema, list(names)
    factors = (column for column in schema.levels if column not in schema.grouping_columns)
    rare = {
        str(schema.levels[column][int(code)]) for column in factors for (code,) in counter.find_rare_cells((column,))
    }
    marked = {
        name for level, level_names in _index_by_level(set(names)).items() if level in rare for name in level_names
    }
    return np.array([name in marked for name in names], dtype=bool)


def list_large_groups(counter: RowCounter, term: RandomEffectTerm) -> list[Hashable]:
    """Return the labels of the groups of `term` that have at least `MIN_ROWS` rows."""
    if counter.rows is None:
        return []
    counts = np.bincount(term.build_entries(counter.rows)[0][:, 0], minlength=term.columns_per_effect)
    return list(compress(term.group_labels, counts >= MIN_ROWS))


def redact_terms(text: str, terms: Iterable[str]) -> str:
    """Replace each of `terms` that names a level, wherever a diagnostic message in `text` quotes it."""
    for term in sorted((term for term in terms if "[" in str(term)), key=len, reverse=True):
        text = text.replace(term, "(withheld)")
    return text


def filter_effect_values(counter: RowCounter, column: pd.Series, values: list[Any], *, in_pipeline: bool) -> list[Any]:
    """Return the `values` of `column` that a contrast of `effects` may name.

    The training rows are counted for a discrete column, unless it is the input of a pipeline, whose steps may change
    it. Otherwise the rows of `column` are counted.
    """
    schema, name = counter.statistics.schema, column.name
    rare_levels = set(counter.find_rare_levels(name))
    values = [value for value in values if value not in rare_levels]
    if not in_pipeline and counter.get_discrete_values(name) is not None:
        return values if name in schema.levels or not counter.find_rare_cells((name,)) else []
    if get_levels(column) is not None:
        counts = column.value_counts()
        return [value for value in values if counts[value] >= MIN_ROWS]
    return values if has_min_tail_rows(convert_to_ordered(column.dropna()), values, MIN_ROWS) else []
