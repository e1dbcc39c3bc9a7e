"""Draws of the terms that `summary` omits: group effects, smooths, and an additive model's curves.

`beta` is the `(draw, contrast, column)` coefficients of the design matrix.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ... import limits
from ...data.encoded import EncodedData
from ...data.factors import get_indices
from ...data.schema import MISSING_LEVEL
from ...utils.arrays import Array
from .additive import AdditiveModel
from .model import RegressionModel

type Grid = dict[Hashable, list[Any]]  # for some features, the value in each row


class TermDraws(NamedTuple):
    """The `(draw, [outcome,] label)` `values` of a term, whose last axis is `dim`."""

    name: Hashable
    values: Array
    labels: list[Any]
    dim: str


def iterate_terms(model: RegressionModel, beta: Array) -> Iterator[TermDraws]:
    """Yield every term, under its name in `idata_`. A column's bare name could be that of a PyMC variable."""
    if isinstance(model, AdditiveModel) and len(model.schema.names) <= limits.CURVE_COLUMNS:
        terms, column_names = iterate_feature_curves(model, beta), model.schema.names
    else:
        terms, column_names = (
            iterate_group_effects(model, beta),
            tuple(term.name for term in model.design.pooled_factors),
        )
    date_dims = {f"{name}_grid" for name, temporal_type in model.schema.temporal.items() if temporal_type == "dates"}
    for name, values, labels, dim in chain(terms, iterate_smooths(model, beta)):
        variable_name = f"effect({name})" if name in column_names else name
        if dim.endswith("_grid"):
            labels = _convert_to_dates(labels) if dim in date_dims else _round_grid(labels)
        yield TermDraws(variable_name, values, labels, dim)


def _convert_to_dates(grid: list[float]) -> list[np.datetime64]:
    """Convert ascending days since 1970 to UTC times, in the coarsest unit that is at most a tenth of any step."""
    min_step = pd.Timedelta(days=np.diff(np.unique(grid)).min(initial=10))
    unit = next((unit for unit in ("D", "h", "min", "s", "ms") if 10 * pd.Timedelta(1, unit) <= min_step), "us")
    microseconds = np.round(np.multiply(grid, pd.Timedelta(days=1) / pd.Timedelta(microseconds=1)))
    return list(pd.DatetimeIndex(microseconds.astype("datetime64[us]")).round(unit).to_numpy())


def _round_grid(grid: list[float]) -> list[float]:
    """Round ascending values to three significant digits of their smallest step, since ArviZ prints every digit."""
    steps = np.diff(np.unique(grid))
    return [round(value, 2 - math.floor(math.log10(steps.min()))) for value in grid] if len(steps) else grid


def iterate_group_effects(model: RegressionModel, beta: Array) -> Iterator[TermDraws]:
    """Yield each random effect by group, and each pooled factor by level, without the column for a new group."""
    for term, columns in model.design.indexed_slices:
        for name, values, labels in term.iterate_effects(model.to_reported(beta[..., columns])):
            yield TermDraws(name, values, labels, f"{term.name}_level")


def iterate_smooths(model: RegressionModel, beta: Array) -> Iterator[TermDraws]:
    """Yield the centred linear predictor along each smooth's feature, with the others at their mean or mode."""
    design = model.design
    if design.frame is None or not design.splines:
        return
    coefficients = model.to_reported(beta).copy()
    for _, columns in design.random_effect_slices:  # the curve is the population's, whichever group is the mode
        coefficients[..., columns] = 0
    predict = design.make_linear_predictor(coefficients)
    for name, spline in design.splines.items():
        feature, grid = design.spline_features[name], spline.grid.tolist()
        rows = build_grid_rows(model, {feature: grid})
        for code, level in enumerate(spline.schema.levels.get(spline.by, [None])):
            if spline.by is not None:
                model.schema.get_codes(rows, *design.frame.sources[spline.by])[:] = code
            curves = predict(rows)
            curve_name = name if spline.by is None else f"{name}[{level}]"
            yield TermDraws(curve_name, curves - curves.mean(-1, keepdims=True), grid, f"{feature}_grid")


def iterate_feature_curves(model: AdditiveModel, beta: Array) -> Iterator[TermDraws]:
    """Yield the main effect of each feature that is neither constant nor a duplicate."""
    for column in model.schema.names:
        if column not in model.duplicates and (x := list_grid_values(model, column)):
            dim = f"{column}_level" if column in model.schema.levels else f"{column}_grid"
            yield TermDraws(column, evaluate_terms(model, beta, {column: x}), x, dim)


def build_grid_rows(model: RegressionModel, grid: Grid) -> EncodedData:
    """Return rows with the values in `grid`, and with all other features at their mean or mode."""
    schema = model.schema
    rows = model.statistics.make_reference_rows(max(map(len, grid.values())))
    was_missing = np.zeros((len(rows), len(schema.names)), dtype=bool)
    for column, values in grid.items():
        index, levels = schema.get_mask_index(column), schema.levels.get(column, ())
        if MISSING_LEVEL not in levels:
            was_missing[:, index] = [value == MISSING_LEVEL for value in values]
        is_observed = ~was_missing[:, index]
        observed_values = list(compress(values, is_observed))
        if column in schema.levels:
            schema.get_codes(rows, column)[is_observed] = get_indices(observed_values, levels)
        else:
            rows.numeric[is_observed, index] = observed_values
    return replace(rows, was_missing=was_missing)


def list_grid_values(model: AdditiveModel, column: Hashable) -> list[Any]:
    """Return the levels of a categorical feature, or the knots of a numeric one."""
    return list(model.schema.levels.get(column) or model.get_knots(column).tolist())


def evaluate_terms(model: AdditiveModel, coefficients: Array, grid: Grid) -> Array:
    """Return the `(draw, [outcome,] row)` sum of the terms that depend on exactly the features of `grid`."""
    predict = model.design.make_linear_predictor(model.to_reported(coefficients) * model.get_term_mask(*grid))
    return predict(build_grid_rows(model, grid))
