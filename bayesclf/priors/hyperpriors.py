"""Distributions of hyperparameters, each with its log density, gradient, PyMC variable and description."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
from scipy.special import logit

from ..utils.arrays import Array
from .specification import format_distribution

_LOG_STEP = 1e-5  # near the cube root of the machine epsilon, which is optimal for central differences
# Draws of a gamma or beta distribution with a small shape round to the boundary, where their transforms are infinite.
_MIN_SCALE, _MIN_BOUNDARY_DISTANCE = 1e-100, 1e-12


@dataclass(frozen=True)
class ScaleHyperprior(ABC):
    """The distribution of a positive hyperparameter s, with the scale parameter `scale`. It has PyMC's class name."""

    scale: float

    @property
    def parameters(self) -> dict[str, float]:
        """The keyword arguments of PyMC's distribution."""
        return {"sigma": self.scale}

    def describe(self) -> str:
        """Return the distribution's name and parameters."""
        return format_distribution(type(self).__name__, self.parameters)

    def multiply_scale(self, factor: float) -> Self:
        """Return the distribution of `factor` times s."""
        return replace(self, scale=float(self.scale * factor))

    def add_to_model(self, name: str) -> Any:
        """Add s to the PyMC model in context, and return it."""
        import pymc as pm

        return getattr(pm, type(self).__name__)(name, **self.parameters)

    def draw_log_values(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return `(draw,)` independent values of log s."""
        return np.log(np.maximum(self.scale * self._draw_standard(n_draws, rng), _MIN_SCALE))

    @abstractmethod
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return `(draw,)` independent values of s / `scale`."""

    @abstractmethod
    def compute_logp(self, log_values: Array) -> Array:
        """Return the log density of log s at `log_values`, up to a constant."""

    @abstractmethod
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        """Return non-negative a and b such that the derivative of `compute_logp` at s = `values` is a − b.

        The fixed-point update of a scale needs the two terms separately.
        """

    def compute_precision(self, value: float) -> float:
        """Return minus the second derivative of `compute_logp` at s = `value`, by central differences."""
        below, above = np.subtract(*self.split_gradient(value * np.exp([-_LOG_STEP, _LOG_STEP])))
        return float(below - above) / (2 * _LOG_STEP)


class HalfNormal(ScaleHyperprior):
    """The density p(s) ∝ exp(−s² / (2 scale²))."""

    @override
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        return np.abs(rng.standard_normal(n_draws))

    @override
    def compute_logp(self, log_values: Array) -> Array:
        return log_values - 0.5 * np.exp(2 * log_values) / self.scale**2

    @override
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        return 1, (values / self.scale) ** 2


class Rayleigh(ScaleHyperprior):
    """The density p(s) ∝ s exp(−s² / (2 scale²)), which keeps s away from 0."""

    @override
    def add_to_model(self, name: str) -> Any:
        import pymc as pm

        return pm.Weibull(name, 2, np.sqrt(2) * self.scale)

    @override
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        return rng.rayleigh(size=n_draws)

    @override
    def compute_logp(self, log_values: Array) -> Array:
        return 2 * log_values - 0.5 * np.exp(2 * log_values) / self.scale**2

    @override
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        return 2, (values / self.scale) ** 2


@dataclass(frozen=True)
class HalfStudentT(ScaleHyperprior):
    """The density p(s) ∝ (1 + s² / (dof scale²)) ** (−(dof + 1) / 2)."""

    dof: float

    @property
    @override
    def parameters(self) -> dict[str, float]:
        return {"nu": self.dof, "sigma": self.scale}

    @override
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        return np.abs(rng.standard_t(self.dof, n_draws))

    @override
    def compute_logp(self, log_values: Array) -> Array:
        return log_values - (self.dof + 1) / 2 * np.log1p(np.exp(2 * log_values) / (self.dof * self.scale**2))

    @override
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        return 1, (self.dof + 1) * values**2 / (self.dof * self.scale**2 + values**2)


@dataclass(frozen=True)
class HalfCauchy(HalfStudentT):
    """The half-Student-t distribution with 1 degree of freedom."""

    dof: float = 1

    @property
    @override
    def parameters(self) -> dict[str, float]:
        return {"beta": self.scale}


@dataclass(frozen=True)
class Gamma(ScaleHyperprior):
    """The density p(s) ∝ s ** (shape − 1) exp(−shape s / scale), whose mean is `scale`."""

    shape: float

    @property
    @override
    def parameters(self) -> dict[str, float]:
        return {"alpha": self.shape, "beta": self.shape / self.scale}

    @override
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        return rng.standard_gamma(self.shape, n_draws) / self.shape

    @override
    def compute_logp(self, log_values: Array) -> Array:
        return self.shape * (log_values - np.exp(log_values) / self.scale)

    @override
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        return self.shape, self.shape * values / self.scale


@dataclass(frozen=True)
class Exponential(Gamma):
    """The gamma distribution with shape 1."""

    shape: float = 1

    @property
    @override
    def parameters(self) -> dict[str, float]:
        return {"lam": 1 / self.scale}


@dataclass(frozen=True)
class LKJ:
    """The LKJ distribution of a correlation matrix, applied to one row of its C-vine partial correlations.

    Those are independent. For the partial correlation r with variable j = 0, 1, ..., (1 + r) / 2 is Beta(a, a) with
    a = eta + (size − 2 − j) / 2 (Lewandowski, Kurowicka and Joe, 2009). The unconstrained value is u = artanh(r), whose
    density is proportional to sech(u) ** (2 a).

    Attributes
    ----------
    size : int
        The number of rows of the correlation matrix.
    eta : float
        The shape parameter. 1 is uniform, and 2 gives correlations of ±1 zero density.
    """

    size: int
    eta: float = 2

    def describe(self) -> str:
        """Return the distribution's name and shape parameter."""
        return format_distribution("LKJ", {"eta": self.eta})

    def compute_beta_shapes(self, count: int) -> Array:
        """Return a for the first `count` partial correlations of a row."""
        return self.eta + (self.size - 2 - np.arange(count, dtype=np.float32)) / 2

    def add_to_model(self, names: Sequence[str]) -> dict[str, Any]:
        """Add (1 + r) / 2 to the PyMC model in context for each of `names`, and return the variables by name."""
        import pymc as pm

        shapes = self.compute_beta_shapes(len(names)).tolist()
        return {name: pm.Beta(name, shape, shape) for name, shape in zip(names, shapes, strict=True)}

    def draw_unconstrained(self, n_draws: int, count: int, rng: np.random.Generator) -> Array:
        """Return `(draw, count)` independent values of u."""
        shapes = self.compute_beta_shapes(count)
        values = rng.beta(shapes, shapes, (n_draws, count))
        return logit(values.clip(_MIN_BOUNDARY_DISTANCE, 1 - _MIN_BOUNDARY_DISTANCE)) / 2

    def compute_logp(self, unconstrained: Array) -> Array:
        """Return the `(draw,)` log density of `(draw, count)` values of u, up to a constant."""
        return -2 * np.log(np.cosh(unconstrained)) @ self.compute_beta_shapes(unconstrained.shape[1])

    def compute_gradient(self, unconstrained: Array, log_sech_gradients: Array) -> Array:
        """Return the gradient of `compute_logp` + f, given the gradient of f with respect to log sech(u)."""
        return -np.tanh(unconstrained) * (log_sech_gradients + 2 * self.compute_beta_shapes(unconstrained.shape[1]))
