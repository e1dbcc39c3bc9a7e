"""A change of variables that makes the spherical Student-t coefficients of a column more nearly normal.

Where the data say little about a column, its posterior is close to its prior. The curvature of a Student-t falls with
the distance from 0, so HMC needs small steps near 0 and long trajectories in the tail. The coefficients of a column
are therefore written as β = w √((1 + x) / (1 + x₀)), where x = h |w / scale|². That doubles the tail index of w
(compare Johnson and Geyer, 2012), and leaves the posterior unchanged. A faster growth, such as an exponential one,
would make the likelihood too steep in the tail.

Coefficients have the shape `(point, contrast, column)`, and `scale` broadcasts to `(point, 1, column)`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..utils.arrays import Array

# All are empirical.
HALVING_INFORMATION = 8.0  # a column's Fisher information times its mean square, at which the prior's fraction is half
MAX_EXPONENT = 0.8  # an exponent of 1 needs an infinite h
MIN_MEAN_EXPONENT = 0.03  # a weaker transform saves fewer gradients than it costs


class RadialPass(NamedTuple):
    """The values of one `RadialTransform.forward`, from which its Jacobian and gradient follow."""

    coordinates: Array  # w
    rates: Array  # h / scale²
    squares: Array  # x
    factors: Array  # β / w

    def compute_log_jacobian(self) -> Array:
        """Return the `(point,)` log determinant, up to a constant."""
        contrast_count = self.coordinates.shape[1]
        return ((contrast_count / 2 - 1) * np.log1p(self.squares) + np.log1p(2 * self.squares)).sum((1, 2))

    def backward(self, gradients: Array) -> Array:
        """Convert `gradients` for the coefficients to those for the coordinates, in place, adding the log Jacobian's.

        Return the `(point, 1, column)` derivatives for the log scale.
        """
        coordinates, rates, squares, factors = self
        gradients *= factors
        derivatives = (_sum_products(gradients, coordinates) + (coordinates.shape[1] - 2)) / (1 + squares)
        derivatives += 2 / (0.5 + squares)  # now twice the derivatives for x
        gradients += derivatives * rates * coordinates
        return -derivatives * squares


@dataclass(frozen=True)
class RadialTransform:
    """The transform with the `(column,)` values `tail_weights` of h and `normalisers` of 1 + x₀."""

    tail_weights: Array
    normalisers: Array

    @classmethod
    def fit(cls, draws: Array, scale: Any, dof: float, information: Array) -> RadialTransform | None:
        """Fit posterior `draws` under a Student-t prior. Return None if the data dominate that prior.

        With K contrasts, log |β|² has about the variance 2 / K + 2 / dof under the prior, and 2 / K under a normal
        distribution. At x₀, the derivative of log |β| for log |w| is 1 + x₀ / (1 + x₀), which is set to the ratio of
        those sds. It decreases to 1 as the `(column,)` Fisher `information` grows; an infinite one gives the identity.
        """
        contrast_count, squared_norms = draws.shape[1], _sum_products(draws, draws)
        prior_fractions = 1 / (1 + information * squared_norms.mean((0, 1)) / (contrast_count * HALVING_INFORMATION))
        posterior_dof = dof + contrast_count * (1 - prior_fractions) ** 2
        exponents = np.minimum(np.sqrt(1 + prior_fractions * contrast_count / posterior_dof) - 1, MAX_EXPONENT)
        # The fixed point is the |β / scale|² at which the prior has its mean precision. That is K for the prior itself.
        fixed_points = 1 / (1 / (dof + squared_norms / scale**2)).mean((0, 1)) - dof
        tail_weights = exponents / (1 - exponents) / np.maximum(fixed_points, contrast_count)
        normalisers = 1 + tail_weights * fixed_points
        return cls(tail_weights, normalisers) if np.mean(1 - 1 / normalisers) > MIN_MEAN_EXPONENT else None

    def astype(self, dtype: Any) -> RadialTransform:
        """Return a copy whose arrays have `dtype`."""
        return RadialTransform(self.tail_weights.astype(dtype), self.normalisers.astype(dtype))

    def forward(self, values: Array, scale: Any) -> RadialPass:
        """Convert `values` from coordinates to coefficients, in place."""
        coordinates, rates = values.copy(), self.tail_weights / (scale * scale)
        squares = rates * _sum_products(coordinates, coordinates)
        factors = np.sqrt((1 + squares) / self.normalisers)
        values *= factors
        return RadialPass(coordinates, rates, squares, factors)

    def invert(self, values: Array, scale: Any) -> None:
        """Convert `values` from coefficients to coordinates, in place, by solving a quadratic equation for x."""
        products = self.normalisers * self.tail_weights / scale**2 * _sum_products(values, values)  # x (1 + x)
        values *= np.sqrt(self.normalisers / (0.5 + np.sqrt(0.25 + products)))


def _sum_products(left: Array, right: Array) -> Array:
    """Return the `(point, 1, column)` sums over contrasts of `left * right`."""
    return left * right if left.shape[1] == 1 else np.einsum("pkc,pkc->pc", left, right)[:, None]
