"""The mean probabilities over all posterior draws, with the inverse link read from a table.

Each linear predictor is rounded to a grid of step h, which changes a probability F by a factor of at most
exp(h |d log F / dη| / 2). A mean of positive terms has no larger relative error than its terms, so that bound holds far
into the tails. A row for which it exceeds `_TOLERANCE` is marked as inaccurate.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import override

import numpy as np
from scipy.special import logit

from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array, safe_log
from .links import LINKS, Link
from .threshold import ThresholdFamily

_TOLERANCE = 0.005  # of the relative error of a probability
_CELL_COUNT = 2**18
_LOGIT_RANGE, _FINE_RANGE = 256, 32  # of |η|; cut points and light tails need the finer grid
_MAX_POSITION = 1e12  # of a row's mean predictor, in cells; a draw's could otherwise overflow the integer index
_TILE_SIZE = 2**15  # predictors per step; empirical: they, their indices and their values fit the cache together
MIN_INCREMENT = 2 * _FINE_RANGE / _CELL_COUNT / _TOLERANCE  # between cut points, whose tails are subtracted


def _get_cell_centres(max_predictor: float) -> Array:
    return max_predictor * ((2 * np.arange(_CELL_COUNT) + 1) / _CELL_COUNT - 1)


@cache
def _tabulate_tails(link: Link, direction: int, max_predictor: float) -> tuple[Array, Array]:
    """Return the `(2, cell)` probabilities above and below a threshold, and the smallest accurate mean of each.

    Half of `_TOLERANCE` is allowed in every term. The rest must cover the largest absolute error in excess of that.
    """
    log_tails = np.array(link.compute_log_tails(direction * _get_cell_centres(max_predictor))[::direction])
    relative_errors = np.abs(np.gradient(log_tails, axis=1)) / 2
    relative_errors[[0, 1], [0, -1]] = 1  # these cells stand for all predictors beyond them
    tails = np.exp(log_tails)
    return tails, np.nanmax(tails * (relative_errors / (_TOLERANCE / 2) - 1), axis=1)


@cache
def _tabulate_odds() -> Array:
    """Return the exponential of each cell. It is NaN in the last, and the first stands for any smaller value."""
    return np.r_[np.exp(_get_cell_centres(_LOGIT_RANGE))[:-1], np.nan]


@np.errstate(invalid="ignore")
def _look_up(table: Array, positions: Array, shift: Array) -> Array:
    """Overwrite the `(..., row, draw)` `positions` by the entries of `table` at them plus each row's `shift`."""
    positions += shift[:, None]
    return table.take(positions.astype(np.intp), mode="clip", out=positions)


def _split_rows(row_count: int, row_width: int, column_count: int) -> list[slice]:
    """Return tiles with enough rows that the matrix product is not limited by reading the coefficients."""
    step = max(_TILE_SIZE // row_width, min(column_count, 32))
    return [slice(start, start + step) for start in range(0, row_count, step)]


@dataclass(frozen=True)
class TabulatedAverage:
    """The average for unordered classes under the logit link.

    Attributes
    ----------
    coefficients : ndarray of shape (draw, predictor, column)
        The coefficients of the log-odds of each other class against the first.
    """

    coefficients: Array

    @property
    def _max_predictor(self) -> float:
        return _LOGIT_RANGE

    @property
    def _cells_per_unit(self) -> float:
        return _CELL_COUNT / (2 * self._max_predictor)

    @cached_property
    def _scaled_coefficients(self) -> Array:
        """The `(predictor, column, draw)` coefficients, in cells."""
        return np.multiply(self.coefficients.transpose(1, 2, 0), self._cells_per_unit, order="C")

    @cached_property
    def _mean(self) -> Array:
        return self.coefficients.mean(0)

    def predict(self, design: DesignMatrix, offset: Array | float) -> tuple[Array, Array]:
        """Return the `(class, row)` log predictive probabilities, and a mask of the rows where they are accurate."""
        mean = design.compute_predictors(self._mean) + offset
        shift = np.full(len(design), offset * self._cells_per_unit + _CELL_COUNT / 2)
        log_probabilities, is_accurate = self._average(design, mean, shift)
        return log_probabilities, is_accurate & (np.abs(mean) * self._cells_per_unit < _MAX_POSITION).all(0)

    def _average(self, design: DesignMatrix, mean: Array, shift: Array) -> tuple[Array, Array]:
        """Return the result of `predict`, given the `(predictor, row)` mean predictors and the position of η = 0."""
        draw_count, predictor_count, column_count = self.coefficients.shape
        totals = np.empty((1 + predictor_count, len(design)))
        for tile in _split_rows(len(design), draw_count * predictor_count, column_count):
            odds = _look_up(_tabulate_odds(), design.take_rows(tile).matmat(self._scaled_coefficients), shift[tile])
            first = odds.sum(0, initial=1)
            np.reciprocal(first, out=first)
            totals[0, tile], totals[1:, tile] = first.sum(1), np.vecdot(odds, first)
        probabilities = totals / draw_count
        # The odds in the first cell are too large by at most exp(-range), times the first class's probability.
        is_accurate = (probabilities[1:] * _TOLERANCE / 5 > np.exp(-_LOGIT_RANGE) * probabilities[0]).all(0)
        return safe_log(probabilities), is_accurate


@dataclass(frozen=True)
class ThresholdTabulatedAverage(TabulatedAverage):
    """The average for two classes or ordered classes, whose `coefficients` are those of each threshold's predictor."""

    family: ThresholdFamily

    @property
    @override
    def _max_predictor(self) -> float:
        return _LOGIT_RANGE if self.family.link.is_logit and len(self._mean) == 1 else _FINE_RANGE

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """The result of `_tabulate_tails`, which all fits share if the link is built in."""
        link, grid = self.family.link, (self.family.direction, self._max_predictor)
        if type(link) is type(LINKS.get(link.name)):
            return _tabulate_tails(LINKS[link.name], *grid)
        return _tabulate_tails.__wrapped__(link, *grid)

    @override
    def _average(self, design: DesignMatrix, mean: Array, shift: Array) -> tuple[Array, Array]:
        """Average the tail that is smaller at the mean predictor, so that it keeps its relative precision."""
        draw_count, _, column_count = self.coefficients.shape
        tables, min_means = self._tables
        sides, tails = 1 * (mean > 0), np.empty(mean.shape)  # side 0 is the probability above the threshold
        for threshold, coefficients in enumerate(self._scaled_coefficients):
            for side, table in enumerate(tables):
                (indices,) = (sides[threshold] == side).nonzero()
                for tile in _split_rows(len(indices), draw_count, column_count):
                    rows = tile if len(indices) == len(design) else indices[tile]  # a slice copies nothing
                    positions = design.take_rows(rows).matmat(coefficients)
                    tails[threshold, rows] = _look_up(table, positions, shift[rows]).sum(1) / draw_count
        log_odds = (1 - 2 * sides) * logit(tails)
        return self.family.convert_log_odds(log_odds), (tails > min_means[sides]).all(0)
