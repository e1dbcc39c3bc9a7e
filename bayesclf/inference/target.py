"""The interface between a posterior and the algorithms of this package."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..utils.arrays import Array


class Derivatives(NamedTuple):
    """A log density at some points, with its derivatives averaged over those points.

    Attributes
    ----------
    values : ndarray of shape (point,)
    gradient : ndarray of shape (parameter,)
    negative_hessian : ndarray of shape (parameter, parameter), or None if it was not requested
    """

    values: Array
    gradient: Array
    negative_hessian: Array | None

    def add(self, other: Derivatives) -> Derivatives:
        """Return the derivatives of the sum of two log densities."""
        negative_hessian = None if self.negative_hessian is None else self.negative_hessian + other.negative_hessian
        return Derivatives(self.values + other.values, self.gradient + other.gradient, negative_hessian)


class LogDensity(Protocol):
    """A differentiable log density, evaluated at `(point, parameter)` arrays."""

    def logp(self, points: Array) -> Array:
        """Return the log density of each point, up to a constant."""

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from points to their gradients. It may use float32, since acceptance uses `logp`."""


class Objective(Protocol):
    """A log density with the derivatives that an optimiser needs."""

    def compute_derivatives(self, points: Array, with_hessian: bool, /) -> Derivatives:
        """Return the log density of each point, the mean gradient and, if `with_hessian`, the mean negative Hessian."""


class TwiceDifferentiableDensity(LogDensity, Objective, Protocol):
    """A log density that can be both maximised and sampled."""


class Chains(NamedTuple):
    """The output of an MCMC kernel: `(chain, draw, parameter)` points, and `(chain, draw)` statistics by name."""

    points: Array
    stats: dict[str, Array]


def is_accepted(log_ratio: Array, log_uniform: Array) -> Array:
    """Apply the Metropolis rule to a log acceptance ratio and the log of a uniform variate. NaN is rejected."""
    return log_ratio > log_uniform
