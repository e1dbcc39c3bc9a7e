"""Label probabilities of a threshold model from a lookup table, which is several times faster than a link's CDF.

A label's probability is a sum over the thresholds: P(above) at the one below it, minus P(above) at the one above it.
For the lowest label it is P(below) at the first threshold. Each summand is interpolated by a quadratic in each cell of
a grid. At the Chebyshev nodes of a cell of width h, the error is at most h³ max|F‴| / 192.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from .links import Link

# With these, a probability's relative error is about 1e-9 in the bulk, and at most 1e-5 at a probability of 1e-9.
_CELLS_PER_UNIT, _MAX_PREDICTOR = 256, 32
# By dtype. A smaller probability may be the difference of two summands near 1. Only gradients use float32.
MIN_PROBABILITIES: dict[type, float] = {float: 1e-9, np.float32: 1e-5}
_CELL_COUNT = 2 * _MAX_PREDICTOR * _CELLS_PER_UNIT + 1
_ZERO, _ABOVE, _MINUS_ABOVE, _BELOW = range(4)  # the tabulated functions


class ProbabilityTable(NamedTuple):
    """The `(function * cell,)` coefficients of 1, η and η². They are NaN in the first and the last cell."""

    constant: Array
    linear: Array
    quadratic: Array

    def evaluate(self, predictors: Array, offsets: Array, with_slopes: bool) -> tuple[Array, Array]:
        """Return the summand at each of `predictors`, which is NaN outside the grid, and its derivative.

        `offsets` are entries of `locate_functions`, and broadcast to `predictors`. The derivatives are meaningless
        without `with_slopes`.
        """
        positions = predictors.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
        positions *= _CELLS_PER_UNIT
        positions += offsets
        indices = positions.astype(np.intp)  # a NaN predictor gets any index, and still gives NaN
        slopes = self.quadratic.take(indices, mode="clip")
        slopes *= predictors
        values = self.linear.take(indices, mode="clip")
        values += slopes
        if with_slopes:
            slopes += values
        values *= predictors
        values += self.constant.take(indices, mode="clip")
        return values, slopes


def locate_functions(labels: Array, threshold_count: int) -> Array:
    """Return the `(threshold, row)` position in the table of η = 0, for the summands of each label's probability."""
    classes, thresholds = np.arange(threshold_count + 1), np.arange(threshold_count)[:, None]
    functions = _ABOVE * (classes == thresholds + 1) + _MINUS_ABOVE * (classes == thresholds)
    functions[0, 0] = _BELOW
    return (functions * _CELL_COUNT + _CELL_COUNT / 2)[:, labels]


@cache
def build_table(link: Link, direction: int, dtype: type) -> ProbabilityTable:
    """Return the table of `link`, where `direction` is that of `ThresholdFamily`."""
    centres = np.linspace(-_MAX_PREDICTOR, _MAX_PREDICTOR, _CELL_COUNT)
    step = np.sqrt(3) / 4 / _CELLS_PER_UNIT
    nodes = centres + step * np.array([[-1], [0], [1]])
    below, above = np.exp(link.compute_log_tails(direction * nodes))[::-direction]
    # The differences are taken of the smaller tail, where they do not cancel.
    left, middle, right = np.where(above[1] < below[1], above, -below)
    slope, quadratic = (right - left) / (2 * step), (left - 2 * middle + right) / (2 * step**2)
    linear, shift = slope - 2 * quadratic * centres, (quadratic * centres - slope) * centres
    above_coefficients = np.array([above[1] + shift, linear, quadratic])
    below_coefficients = np.array([below[1] - shift, -linear, -quadratic])
    table = np.stack([0 * above_coefficients, above_coefficients, -above_coefficients, below_coefficients], axis=1)
    table[..., [0, -1]] = np.nan
    return ProbabilityTable(*table.reshape(3, -1).astype(dtype))
