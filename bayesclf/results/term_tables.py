"""Tables of the terms that `summary` omits: group effects, smooths, and an additive model's curves and interactions."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..data.schema import MISSING_LEVEL
from ..exceptions import UnavailableError
from ..models.glm.additive import AdditiveModel
from ..models.glm.model import RegressionModel
from ..models.glm.term_draws import (
    build_grid_rows,
    evaluate_terms,
    iterate_feature_curves,
    iterate_group_effects,
    iterate_smooths,
    list_grid_values,
)
from ..utils.arrays import Array, compute_quantiles, get_interval_quantiles
from ..utils.validation import check_in_range
from .fit import Fit


def _summarise_draws(fit: Fit, draws: Array, labels: list[Hashable], prob: float) -> pd.DataFrame:
    """Return the mean of `(draw, [outcome,] label)` `draws` and, for a posterior, their sd and interval."""
    check_in_range("prob", prob, 0, 1)
    flat = draws.reshape(len(draws), -1)
    columns = {"estimate": flat.mean(0)}
    if fit.posterior is not None:
        lower, upper = compute_quantiles(flat.T, get_interval_quantiles(prob)).T
        columns |= {"sd": flat.std(0, ddof=1), "lower": lower, "upper": upper}
    index = pd.Index(labels, tupleize_cols=False)
    if draws.ndim > 2:
        index = pd.MultiIndex.from_product([fit.model.get_coords()["outcome"], index])
    return pd.DataFrame(columns, index)


def _concatenate_tables(fit: Fit, tables: dict[Any, pd.DataFrame], key_name: str, label_name: str) -> pd.DataFrame:
    """Stack results of `_summarise_draws`, and name the index levels of their keys and labels."""
    table = pd.concat(tables)
    names = [key_name, label_name] if table.index.nlevels == 2 else [key_name, "outcome", label_name]
    return table.rename_axis(index=names, columns=fit.model.event_name)


def summarise_group_effects(fit: Fit, model: RegressionModel, prob: float) -> pd.DataFrame:
    """Summarise each random effect in each group, and each level of a pooled factor."""
    if not model.design.is_indexed:
        raise UnavailableError("This fit has no group effects. Add a term such as (1 | site) to its formula.")
    effects = iterate_group_effects(model, fit.design_coefficients)
    tables = {name: _summarise_draws(fit, draws, labels, prob) for name, draws, labels, _ in effects}
    return _concatenate_tables(fit, tables, "effect", "group")


def summarise_smooths(fit: Fit, model: RegressionModel, prob: float) -> pd.DataFrame:
    """Summarise the centred linear predictor along each smooth's feature, with the others at their mean or mode."""
    if not model.design.splines:
        raise UnavailableError(
            "This fit has no smooths. Add a term such as s(age) to its formula, or draw the curve of an rcs or poly "
            "term with plot_probability(classifier, column)."
        )
    curves = iterate_smooths(model, fit.design_coefficients)
    tables = {name: _summarise_draws(fit, draws, x, prob) for name, draws, x, _ in curves}
    return _concatenate_tables(fit, tables, "smooth", "x")


def summarise_feature_curves(fit: Fit, model: AdditiveModel, prob: float) -> pd.DataFrame:
    """Summarise each feature's main effect.

    An imputed number's "(missing)" row is the effect of its indicator. That of a factor is relative to the mean of its
    levels, so that it is on their scale.
    """
    coefficients = fit.design_coefficients
    tables = {}
    for column, draws, x, _ in iterate_feature_curves(model, coefficients):
        if model.statistics.missing_weight[model.schema.names.index(column)]:
            (value,) = model.schema.get_column(model.statistics.make_reference_rows(1), column)
            reference = x[value] if column in model.schema.levels else value
            missing_effect = np.diff(evaluate_terms(model, coefficients, {column: [reference, MISSING_LEVEL]}))
            if column in model.schema.levels:
                level_slice = model.schema.level_slices[list(model.schema.levels).index(column)]
                missing_effect += (draws @ model.statistics.centre[level_slice])[..., None]
            x, draws = [*x, MISSING_LEVEL], np.append(draws, missing_effect, -1)
        tables[column] = _summarise_draws(fit, draws, x, prob)
    return _concatenate_tables(fit, tables, "column", "x")


def summarise_interactions(fit: Fit, model: AdditiveModel, prob: float) -> pd.DataFrame:
    """Summarise the importance of each pair of features, in descending order."""
    importance = model.compute_pair_importance(fit.design_coefficients)
    table = _summarise_draws(fit, importance, list(range(len(model.pairs))), prob)
    index = pd.MultiIndex.from_tuples(model.pairs, names=["column", "other"])
    return table.set_axis(index).sort_values("estimate", ascending=False)


def compute_interaction_surface(fit: Fit, model: AdditiveModel, first: Hashable, second: Hashable) -> pd.DataFrame:
    """Return the posterior mean of an interaction, with `first` as the columns; NaN far from the training rows."""
    x, y = (list_grid_values(model, column) or [MISSING_LEVEL] for column in (first, second))
    grid = {first: x * len(y), second: [value for value in y for _ in x]}
    values = evaluate_terms(model, fit.design_coefficients.mean(0, keepdims=True), grid)
    if model.support is not None:
        pair = tuple(sorted(grid, key=model.schema.names.index))
        bins = (model.assign_bins(build_grid_rows(model, grid), column) for column in pair)
        values = np.where(model.support[model.pairs.index(pair), *bins], values, np.nan)
    axes = [
        pd.Index(labels, object if name in model.schema.levels else None, name=name)
        for labels, name in ((y, second), (x, first))
    ]
    surfaces = [pd.DataFrame(surface, *axes) for surface in values.reshape(-1, len(y), len(x))]
    if len(surfaces) == 1:
        return surfaces[0]
    return pd.concat(surfaces, keys=model.get_coords()["outcome"], names=["outcome"])
