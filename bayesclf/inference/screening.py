"""Metropolis tests that a cheap approximation of the log density decides, unless they are close to a tie.

A test compares a log ratio with the log of a uniform variate. If the two differ by more than the approximation's error,
the exact ratio would give the same decision, so only the other tests evaluate the exact density.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from .target import LogDensity

_PROBE_COUNT = 8  # points at which the error is measured
_ERROR_MULTIPLE = 30  # of the largest measured error; rounding errors have light tails
_MIN_TOLERANCE = 1e-3  # in case all measured errors are small by chance
_MAX_TOLERANCE = 0.1  # about this fraction of the tests is repeated, so a larger tolerance saves no time


class ScreenedDensity(NamedTuple):
    """A log density `logp`, whose differences between two points are within `tolerance` of those of `exact_logp`."""

    logp: Callable[[Array], Array]
    exact_logp: Callable[[Array], Array]
    tolerance: float

    @classmethod
    def from_densities(cls, exact: LogDensity, approximate: LogDensity | None, points: Array) -> ScreenedDensity:
        """Measure the error of `approximate` at some typical `points`. Use `exact` instead if that error is large."""
        if approximate is not None:
            probes = points[:: max(1, len(points) // _PROBE_COUNT)]
            tolerance = _MIN_TOLERANCE + _ERROR_MULTIPLE * np.abs(exact.logp(probes) - approximate.logp(probes)).max()
            if tolerance < _MAX_TOLERANCE:
                return cls(approximate.logp, exact.logp, tolerance)
        return cls(exact.logp, exact.logp, 0.0)

    def is_undecided(self, log_ratio: Array, log_uniform: Array) -> Array:
        """Return whether a test needs the exact ratio."""
        return abs(log_ratio - log_uniform) < self.tolerance

    def compute_exact_differences(self, starts: Array, ends: Array) -> Array:
        """Return `exact_logp` at each of the `(point, parameter)` `ends`, minus that at its start."""
        return np.subtract(*np.split(self.exact_logp(np.vstack([ends, starts])), 2))
