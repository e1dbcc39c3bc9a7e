"""A change of variables that gives heavy-tailed parameters light tails.

A column that separates the classes has a likelihood that is steep on one side and flat on the other, where the
posterior follows the prior's polynomial tail. HMC explores such a tail slowly. So the parameter is written as
`centre + width * sinh(...)` of its coordinate, as in Johnson's (1949) SU distributions. The posterior is unchanged.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..utils.arrays import Array, compute_quantiles
from .noncentring import PartialNoncentring

CENTRE_QUANTILES = (0.5, 0.05, 0.95)  # for a symmetric posterior, and for one that is steep on either side
WIDTH_FACTORS = (0.25, 0.5, 1.0)  # in interquartile ranges. Empirical: a smaller width transforms more of the bulk.
MIN_LOG_LIKELIHOOD_GAIN = 0.04  # per draw. A Student-t(3) gains about 0.19, and 500 normal draws rarely gain 0.02.
MAX_TRANSFORMED = 200  # empirical: each transformed parameter adds a dense row to the cost of a gradient


@dataclass(frozen=True)
class TailTransform:
    """Each parameter at `indices` is `centre + width * sinh(angle + rate * (coordinate - median))`.

    The map has the value `median` and the slope 1 at the coordinate `median`. The other parameters move with these, by
    `directions`, so that linear dependence is kept.
    """

    indices: Array
    directions: Array  # (transformed parameter, parameter); the identity at `indices`
    median: Array
    centre: Array
    width: Array
    angle: Array
    rate: Array

    @classmethod
    def fit(cls, draws: Array, candidates: Array, noncentring: PartialNoncentring) -> TailTransform | None:
        """Transform the parameters at the indices `candidates` whose `draws` become clearly more normal.

        The other parameters follow by their regression under `noncentring`. Return None if no candidate gains.
        """
        if not len(candidates):
            return None
        series = draws[:, candidates].T
        *centres, lower, upper = compute_quantiles(series, (*CENTRE_QUANTILES, 0.25, 0.75)).T
        grid = np.array([(centre, factor * (upper - lower)) for centre in centres for factor in WIDTH_FACTORS])
        with np.errstate(all="ignore"):
            gains = np.nan_to_num([_compute_gains(series, centre, width) for centre, width in grid])
        best_gains = gains.max(0)
        selected = np.argsort(-best_gains)[
            : min(np.count_nonzero(best_gains > MIN_LOG_LIKELIHOOD_GAIN), MAX_TRANSFORMED)
        ]
        if not len(selected):
            return None
        indices, median = candidates[selected], centres[0][selected]
        centre, width = grid[gains.argmax(0)[selected], :, selected].T
        covariances = noncentring.compute_covariances(indices)
        angle = np.arcsinh((median - centre) / width)
        directions = np.linalg.solve(covariances[:, indices], covariances)
        return cls(indices, directions, median, centre, width, angle, 1 / (width * np.cosh(angle)))

    def astype(self, dtype: Any) -> TailTransform:
        """Return a copy whose floating-point arrays have `dtype`."""
        return replace(self, **{name: array.astype(dtype) for name, array in vars(self).items() if name != "indices"})

    def forward(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the parameters at `(point, parameter)` `coordinates`, and the arguments of sinh."""
        values = coordinates[:, self.indices]
        arguments = self.angle + self.rate * (values - self.median)
        return coordinates + (self.centre + self.width * np.sinh(arguments) - values) @ self.directions, arguments

    def inverse(self, parameters: Array) -> Array:
        """Return the coordinates of `(point, parameter)` `parameters`."""
        values = parameters[:, self.indices]
        coordinates = self.median + (np.arcsinh((values - self.centre) / self.width) - self.angle) / self.rate
        return parameters + (coordinates - values) @ self.directions

    def compute_log_jacobian(self, arguments: Array) -> Array:
        """Return the log determinant of `forward`, up to a constant."""
        return np.logaddexp(arguments, -arguments).sum(1)

    def backward(self, gradients: Array, arguments: Array) -> None:
        """Convert `gradients` for the parameters to those for the coordinates, in place, adding the log Jacobian's."""
        slopes = self.width * self.rate * np.cosh(arguments)
        gradients[:, self.indices] += (gradients @ self.directions.T) * (slopes - 1) + self.rate * np.tanh(arguments)


def _compute_gains(series: Array, centre: Array, width: Array) -> Array:
    """Return the mean log-likelihood of each row of `series` under a fitted SU, minus that under a fitted normal."""
    distances = (series - centre[:, None]) / width[:, None]
    mean_log_slope = np.log1p(distances**2).mean(1) / 2
    return np.log(distances.std(1) / np.arcsinh(distances).std(1)) - mean_log_slope
