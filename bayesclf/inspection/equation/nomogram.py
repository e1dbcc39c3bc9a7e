"""The scales of a nomogram: the points of each value of each column, and the probability of each total."""

from collections.abc import Hashable, Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ...data.statistics import SufficientStatistics
from ...design.formula.expressions import Expression, evaluate_expression
from ...design.formula.levels import format_levels
from ...exceptions import UnavailableError
from ...utils.arrays import Array
from ...utils.formatting import format_feature_value, format_values
from .representation import Curve, Equation, Factor, LevelTable, Summand
from .runtime import evaluate_spline

MAX_POINTS = 100  # of the longest scale
_MAX_CONDITION_COUNT = 12  # of one interaction, each of which has a scale; more would not fit a page
_MAJOR_BIN_COUNT, _MINOR_BIN_COUNT = 10, 100  # at most, of the round values of a numeric column
_PROBABILITIES = np.array(
    [0.5, 0.1, 0.9, 0.01, 0.99, 0.3, 0.7, 0.05, 0.95, 0.2, 0.8, 0.4, 0.6, 0.001, 0.999, 0.02, 0.98]
)


class Scale(NamedTuple):
    """One axis of a nomogram, with a position and a label for each of its ascending values or of its levels."""

    name: str
    points: Array
    labels: list[str]
    is_major: Array | None = None  # marks the roundest values of a numeric column; None for levels


class Nomogram(NamedTuple):
    """The linear predictor is `base` + `unit` × the total of one value's points on the scale of each column."""

    scales: list[Scale]
    max_total: float
    base: float
    unit: float

    def iterate_probability_scales(self, equation: Equation) -> Iterator[Scale]:
        """Yield the totals at which the positive class, or each level or a higher one, has round probabilities."""

        def apply_link(probabilities: Array) -> Array:
            log_odds = logit(probabilities)
            if (update := equation.recalibration) is not None:
                log_odds = (log_odds - equation.schema.sign * np.diff(update.intercepts)) / update.slope
            return expit(log_odds) if equation.link is None else equation.link.compute_predictor(log_odds)

        predictors = {f"P({equation.positive})": apply_link(_PROBABILITIES)}
        if equation.response == "ordinal":
            labels = equation.schema.classes[list(equation.levels[1:])].tolist()
            cut_points = zip(labels, equation.cut_points, strict=True)
            predictors = {f"P(at least {label})": cut - apply_link(1 - _PROBABILITIES) for label, cut in cut_points}
        for name, values in predictors.items():
            totals = (values - self.base) / self.unit
            is_reachable = (totals >= 0) & (totals <= self.max_total)
            yield Scale(name, totals[is_reachable], [f"{value:g}" for value in _PROBABILITIES[is_reachable]])


def build_nomogram(
    equation: Equation, summands: list[Summand], statistics: SufficientStatistics, ranges: Array
) -> Nomogram:
    """Return the nomogram of the intercept of `equation` plus `summands`, over the `(2, column)` `ranges`.

    As in rms, interacting columns share their points: one of them has a scale for each combination of the others.
    """
    values = {
        name: _list_values(statistics, name, ranges)
        for name in dict.fromkeys(column for summand in summands for column in summand.columns)
    }
    constant = sum(_evaluate_summand(summand, {}) for summand in summands if not summand.columns)
    scales, base, max_total = [], equation.predictors[0].intercept + constant, 0.0
    for columns in _find_interacting_columns(summands):
        members = [summand for summand in summands if columns.intersection(summand.columns)]
        group = list(_build_scales(members, {name: values[name] for name in values if name in columns}))
        contributions = np.concatenate([scale.points for scale in group])
        scales += [scale._replace(points=scale.points - contributions.min()) for scale in group]
        base, max_total = base + contributions.min(), max_total + np.ptp(contributions)
    if not max_total:
        raise UnavailableError("plot_nomogram needs a column that changes the prediction, and this model has none.")
    unit = max(scale.points.max() for scale in scales) / MAX_POINTS
    return Nomogram([scale._replace(points=scale.points / unit) for scale in scales], max_total / unit, base, unit)


class _Values(NamedTuple):
    """The values of a column on its scale."""

    values: Array
    labels: list[str]
    is_major: Array | None = None


def _list_values(statistics: SufficientStatistics, name: Hashable, ranges: Array) -> _Values:
    """Return the observed levels of a column, its two values, or round values in its range."""
    from matplotlib.ticker import MaxNLocator

    schema = statistics.schema
    index, temporal_type = schema.names.index(name), schema.temporal.get(name)
    extremes = statistics.binary_values[:, schema.source_column == index]
    if name in schema.levels:
        levels, level_names = schema.levels[name], format_levels(schema, name, schema.levels[name])
        observed = np.flatnonzero(extremes[1])
        return _Values(np.fromiter(levels, object)[observed], [str(level_names[code]) for code in observed])
    if not np.isnan(extremes).any():
        return _Values(values := np.unique(extremes), [format_feature_value(value, temporal_type) for value in values])
    low, high = ranges[:, index]
    major, minor = (
        MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high) for count in (_MAJOR_BIN_COUNT, _MINOR_BIN_COUNT)
    )
    tolerance = 1e-6 * (high - low)
    values = minor[(minor >= low - tolerance) & (minor <= high + tolerance)]
    labels = [format_feature_value(value, "dates") if temporal_type == "dates" else f"{value:.12g}" for value in values]
    return _Values(values, labels, np.abs(values[:, None] - major).min(1) < tolerance)


def _find_interacting_columns(summands: list[Summand]) -> list[set[Hashable]]:
    """Partition the columns into the smallest sets that no summand spans, in the order of the summands."""
    groups: list[set[Hashable]] = []
    for columns in (set(summand.columns) for summand in summands if summand.columns):
        first = next((index for index, group in enumerate(groups) if group & columns), len(groups))
        merged = columns.union(*(group for group in groups if group & columns))
        groups = [*groups[:first], merged, *(group for group in groups[first:] if not group & columns)]
    return groups


def _build_scales(summands: list[Summand], columns: dict[Hashable, _Values]) -> Iterator[Scale]:
    """Yield the scales of interacting `columns`, in the units of the linear predictor."""
    name, *others = sorted(columns, key=lambda column: (columns[column].is_major is None, -len(columns[column].values)))
    condition_count = prod(len(columns[other].values) for other in others)
    if any(columns[other].is_major is not None for other in others) or condition_count > _MAX_CONDITION_COUNT:
        raise UnavailableError(
            f"The columns {format_values(columns)} interact. A nomogram can show an interaction only if it has at most "
            f"one continuous column, and the others have at most {_MAX_CONDITION_COUNT} combinations of levels. Remove "
            "the interaction or, for a GAM, pass interactions=False."
        )
    values, labels, is_major = columns[name]
    for cell in product(*(range(len(columns[other].values)) for other in others)):
        row = {
            other: np.repeat(columns[other].values[[code]], len(values))
            for other, code in zip(others, cell, strict=True)
        }
        with np.errstate(invalid="ignore"):
            points = np.asarray(sum(_evaluate_summand(summand, row | {name: values}) for summand in summands))
        conditions = [f"{other} = {columns[other].labels[code]}" for other, code in zip(others, cell, strict=True)]
        defined = np.flatnonzero(np.isfinite(points))  # a rounded range may reach a value such as log(0)
        yield Scale(
            f"{name} ({', '.join(conditions)})" if conditions else str(name),
            points[defined],
            [labels[index] for index in defined],
            None if is_major is None else is_major[defined],
        )


def _evaluate_summand(summand: Summand, columns: dict[Hashable, Array]) -> Any:
    coefficient = 1 if summand.coefficient is None else summand.coefficient
    return prod((_evaluate_factor(factor, columns) for factor in summand.factors), start=coefficient)


def _evaluate_factor(factor: Factor, columns: dict[Hashable, Array]) -> Any:
    def read_leaf(leaf: Expression) -> Array:
        values = columns[leaf[1]]
        return np.array([value == leaf[2] for value in values] if leaf[0] == "level" else values, dtype=float)

    if isinstance(factor, LevelTable):
        return np.array([factor.values[cell] for cell in zip(*map(columns.get, factor.columns), strict=True)])
    if not isinstance(factor, Curve):
        return evaluate_expression(factor, read_leaf)
    x = evaluate_expression(factor.argument, read_leaf)
    if factor.is_cubic:
        return evaluate_spline(x, factor.knots, factor.coefficients)
    return np.interp(x, factor.knots, factor.coefficients[:, 0])
