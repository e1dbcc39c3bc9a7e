"""Intervals that are conditional on a term having been selected.

A search keeps a term if its deviance statistic exceeds a threshold, and the excess is the term's *margin* m. With the
rest of the statistic held fixed, a coefficient with the z-score z is then kept if |z| > c, where c² = max(z² − m, 0)
(Loftus and Taylor, 2015). So z has a normal distribution without the interval (−c, c). Inverting its distribution
function in the mean gives a conditional interval (Zhong and Prentice, 2008; Lee, Sun, Sun and Taylor, 2016).

Only the limit that is nearer to 0 is replaced. The other stays, so that an interval always contains the estimate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from ..utils.arrays import Array, get_interval_quantiles, safe_divide

_BISECTION_COUNT = 50  # halves the bracket to float64 resolution


def _compute_log_tail(z: Array, margins: Array, mean: Array | float) -> Array:
    """Return log P(Z > |z| given |Z| > c), for a normal Z with this `mean` and variance 1."""
    threshold = np.sqrt(np.maximum(z**2 - margins, 0))
    return log_ndtr(mean - np.abs(z)) - np.logaddexp(log_ndtr(mean - threshold), log_ndtr(-mean - threshold))


def compute_limit_shifts(z: Array, margins: Array, prob: float) -> Array:
    """Return the number of standard errors by which selection extends each interval towards and beyond 0."""
    tail, _ = get_interval_quantiles(prob)
    unconditional_limit = np.abs(z) + ndtri(tail)
    low, high = np.full(z.shape, 2 * ndtri(tail / 2)), unconditional_limit
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        is_below = _compute_log_tail(z, margins, middle) < np.log(tail)
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return unconditional_limit - high


@dataclass(frozen=True)
class SelectionAdjustment:
    """The values with which `summary` conditions on a selection. Each has an entry for every row of `summary`.

    Attributes
    ----------
    margins : ndarray
        The margin of the row's term. It is infinite if the row is not the coefficient of a term that could be dropped.
    standard_errors : ndarray
        The standard errors or posterior sds that ignore the selection.
    inflations : ndarray
        The factors by which the fit's draws or covariance exceed `standard_errors`.
    """

    margins: Array
    standard_errors: Array
    inflations: Array

    def adjust_summary(self, columns: dict[str, Array], prob: float) -> dict[str, Array]:
        """Undo `inflations` in the `columns` of a summary, and make its intervals and p-values conditional."""
        estimate, inflations = columns["estimate"], np.where(np.isfinite(self.margins), self.inflations, 1)
        z = safe_divide(estimate, self.standard_errors)
        shifts = self.standard_errors * compute_limit_shifts(z, self.margins, prob)
        adjusted = {
            "sd": columns["sd"] / inflations,
            "lower": estimate + (columns["lower"] - estimate) / inflations - shifts * (z > 0),
            "upper": estimate + (columns["upper"] - estimate) / inflations + shifts * (z < 0),
        }
        if "p" in columns:
            p_values = np.where(
                np.isfinite(self.margins), 2 * np.exp(_compute_log_tail(z, self.margins, 0)), columns["p"]
            )
            adjusted |= {"z": columns["z"] * inflations, "p": p_values}
        return columns | adjusted
