"""Priors without hyperparameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .base import CoefficientPrior
from .specification import format_distribution


@dataclass(frozen=True)
class FixedScalePrior(CoefficientPrior):
    """A prior with a known `mean` and `scale`."""

    columns: Array
    scale: Any
    mean: Any = 0.0

    @override
    def add_to_model(self, n_contrasts: int) -> Any:
        return self._add_variable(self.name, self.scale, n_contrasts)

    @override
    def compute_free_variables(
        self, coefficients: Array, parameters: Parameters, rng: np.random.Generator
    ) -> Parameters:
        return {self.name: self._to_variable_shape(coefficients)}

    @override
    def compute_top_level_logp(self, coefficients: Array, parameters: Parameters) -> Array:
        return self.compute_standard_logp((coefficients - self.mean) / self.scale)


class NormalPrior(FixedScalePrior):
    """Independent normal distributions."""

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        """The PyMC variable's name. A model may have one prior with a scale per column, and one with a shared scale."""
        return "beta_normal" if np.ndim(self.scale) else "beta_shared"

    @override
    def describe(self) -> str:
        return f"a Normal(0, {self.scale:g}) prior"


@dataclass(frozen=True, kw_only=True)
class StudentTPrior(FixedScalePrior):
    """Student-t distributions with mean 0, independent between columns.

    Attributes
    ----------
    scale_text : str
        The wording of `scale` in `describe`; if empty, its value.
    """

    dof: float = 7  # that of prior="student_t"; t(7) is close to the logistic distribution
    name: str = "beta_heavy"
    subject: str = "Coefficients"
    factor: str = ""
    scale_text: str = ""
    is_explicit: bool = False

    @override
    def describe(self) -> str:
        scale_text = self.scale_text or f"{self.scale:g}"
        return f"a Student-t prior with {self.dof} degrees of freedom and scale {scale_text}"


@dataclass(frozen=True, kw_only=True)
class LaplacePrior(FixedScalePrior):
    """Independent Laplace distributions with mean 0, for a model with one contrast.

    Attributes
    ----------
    smoothing : float
        The ε in the log density −√(z² + ε²), which differs from −|z| by at most ε and has a finite precision.
    """

    smoothing: float = 1e-8

    name = "beta_laplace"
    is_explicit = True
    is_smooth = False

    @override
    def describe(self) -> str:
        return "a Laplace prior"

    @override
    def format_coefficient(self, mean: float, scale: float | str) -> str:
        return format_distribution("Laplace", {"mu": mean, "b": scale})

    @override
    def add_to_model(self, n_contrasts: int) -> Any:
        import pymc as pm

        return pm.Laplace(self.name, 0, self.scale, shape=(n_contrasts, len(self.columns)))

    @override
    def build_surrogate(self) -> Self:
        """Return a prior with the same tails, whose curvature at 0 reflects the width of this one."""
        return replace(self, smoothing=1.0)

    @override
    def draw_standard(self, shape: tuple[int, int, int], rng: np.random.Generator) -> Array:
        return rng.laplace(size=shape)

    @override
    def compute_standard_logp(self, z: Array) -> Array:
        return -(np.hypot(z, self.smoothing) + np.log(2)).sum((1, 2))

    @override
    def compute_precision(self, z: Array) -> Array:
        """Any p gives the gradient at z = 0. There it is 1, so that a search for the mode can start at 0."""
        return np.where(z == 0, 1, 1 / np.hypot(z, self.smoothing))
