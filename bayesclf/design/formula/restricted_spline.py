"""The restricted cubic spline `rcs(x, 4)`, with the knots and the basis of R's `Hmisc::rcspline.eval`."""

from collections.abc import Callable

import numpy as np

from ...data.encoded import Dataset, EncodedData, get_in_memory_rows
from ...exceptions import DataError
from ...utils.arrays import Array
from ..knots import MIN_BIN_SIZE
from ..scaling import QuantileSketch

DEFAULT_KNOT_COUNT, MIN_KNOT_COUNT, MAX_KNOT_COUNT = 5, 3, 20
# These are the constants of `rcspline.eval`.
_MIN_TIED_FRACTION = 0.05  # of the rows; an end value that has more is excluded from the quantiles
_MIN_QUANTILE_ROWS, _OUTER_RANK = 100, 5  # with fewer rows, the outer knots are the fifth value from each end
_RANK_TOLERANCE = 1e-9  # above the rounding error of a quantile's rank


def evaluate_basis_function(x: Array, knots: tuple[float, ...], index: int) -> Array:
    """Return the non-linear basis function of knot j = `index`, which is linear past the last of the k knots t.

    It is ((x − tⱼ)₊³ − (x − tₖ₋₁)₊³ (tₖ − tⱼ) / (tₖ − tₖ₋₁) + (x − tₖ)₊³ (tₖ₋₁ − tⱼ) / (tₖ − tₖ₋₁)) / (tₖ − t₁)². Past
    tₖ it is computed from its slope, since the cubes cancel.
    """
    width = knots[-1] - knots[0]
    # All positions are distances from the last knot, in units of `width`.
    position, knot, penultimate = ((value - knots[-1]) / width for value in (x, knots[index], knots[-2]))
    inner = np.minimum(position, 0)
    cubic = np.maximum(inner - knot, 0) ** 3 - np.maximum(inner - penultimate, 0) ** 3 * knot / penultimate
    return width * (cubic + 3 * knot * (knot - penultimate) * np.maximum(position, 0))


def fit_knots(
    name: str, knot_count: int, evaluate: Callable[[EncodedData], Array], dataset: Dataset
) -> tuple[float, ...]:
    """Return the knots of the spline `name`, whose argument is `evaluate(rows)`. Sample weights count as rows."""
    if (rows := get_in_memory_rows(dataset)) is None:
        sketch = dataset.map_reduce(
            lambda rows: QuantileSketch.from_column(evaluate(rows), rows.weight), QuantileSketch.merge
        )
    else:
        is_observed = ~np.isnan(column := evaluate(rows))
        values, inverse = np.unique(column[is_observed], return_inverse=True)
        sketch = QuantileSketch(values, np.bincount(inverse, rows.weights[is_observed]), np.bincount(inverse))
    has_few_values = len(sketch.values) - 2 <= knot_count
    knots = sketch.values[1:-1] if has_few_values else _choose_knots(sketch.values, sketch.weights, knot_count)
    knots = np.unique([_replace_rare_value(knot, sketch) for knot in knots])
    if len(knots) < MIN_KNOT_COUNT:
        raise DataError(
            f"{name} in formula has only {len(knots)} distinct knots, since its values are few or tied, and needs "
            f"{MIN_KNOT_COUNT}. Give the knots, as in rcs(x, c(1, 2, 4)), or use C() or a linear term."
        )
    return tuple(knots.tolist())


def _choose_knots(values: Array, weights: Array, knot_count: int) -> Array:
    """Return equally spaced quantiles of the distinct `values`, with the rules for tied ends and for few rows."""
    outer_level = 0.1 if knot_count == MIN_KNOT_COUNT else 0.05 if knot_count < 7 else 0.025
    is_tied = weights / weights.sum() >= _MIN_TIED_FRACTION
    has_tied_min, has_tied_max = (is_tied[[0, -1]] & ~is_tied[1:-1].any()).tolist()
    end_knots = values[[1, -2]][[has_tied_min, has_tied_max]]
    interior = slice(2 * has_tied_min, len(values) - 2 * has_tied_max)
    values, cumulative_weight = values[interior], weights[interior].cumsum()
    row_count, knot_count = cumulative_weight[-1], knot_count - len(end_knots)

    def get_order_statistics(ranks: Array) -> Array:
        return values.take(np.searchsorted(cumulative_weight, ranks - _RANK_TOLERANCE), mode="clip")

    def compute_quantiles(first_level: float, count: int) -> Array:
        """Interpolate between order statistics, as R's `quantile` does by default."""
        ranks = 1 + (row_count - 1) * np.linspace(first_level, 1 - outer_level, count)
        floors = np.floor(ranks + _RANK_TOLERANCE)
        lower, upper = get_order_statistics(floors), get_order_statistics(np.ceil(ranks - _RANK_TOLERANCE))
        return lower + (ranks - floors) * (upper - lower)

    knots = compute_quantiles(outer_level if knot_count >= MIN_KNOT_COUNT else 0.5, knot_count)
    if len(np.unique(knots)) < min(knot_count, MIN_KNOT_COUNT):
        knots = compute_quantiles(outer_level, 2 * knot_count)
    if row_count < _MIN_QUANTILE_ROWS and knot_count > 1:
        ends = [0, knot_count - 1]
        outer_knots = get_order_statistics(np.array([_OUTER_RANK, row_count + 1 - _OUTER_RANK]))
        knots[ends] = np.where([has_tied_min, has_tied_max], knots[ends], outer_knots)
    return np.r_[end_knots, knots]


def _replace_rare_value(knot: float, sketch: QuantileSketch) -> float:
    """Return `knot` or, if it is the value of fewer than `MIN_BIN_SIZE` rows, the mean of that many values around it.

    A saved file contains the knots, and must not disclose the value of a row.
    """
    index = int(np.searchsorted(sketch.values, knot))
    if sketch.values[index] != knot or sketch.row_counts[index] >= MIN_BIN_SIZE:
        return knot
    start = max(min(index - MIN_BIN_SIZE // 2, len(sketch.values) - MIN_BIN_SIZE), 0)
    return float(sketch.values[start : start + MIN_BIN_SIZE].mean())
