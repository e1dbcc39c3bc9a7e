"""The regularised horseshoe prior (Piironen and Vehtari, 2017).

Coefficient j is normal with the sd c τ λⱼ / √(c² + τ² λⱼ²). Each local scale λⱼ is standard half-Cauchy. By
default, the global scale τ is half-Student-t with 2 degrees of freedom, and the slab variance c² is inverse gamma.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from ..utils.arrays import Array
from ..utils.parallel import split_rows
from ..utils.parameters import Parameters
from .base import HierarchicalPrior
from .hierarchical import SharedScalePrior
from .hyperpriors import HalfNormal, HalfStudentT, ScaleHyperprior
from .specification import format_distribution

SLAB_DOF = 8  # of the Student-t slab. Empirical: trades freedom for large coefficients against stability if separated.
# The grid on which log λ is drawn. The half-Cauchy has under 1e-5 of its mass outside it.
LOG_LOCAL_SCALE_GRID, GRID_STEP = np.linspace(-12, 16, 113, retstep=True)


class SlabHyperprior(ScaleHyperprior):
    """The distribution of c, where c² is the inverse gamma variable "slab_variance"."""

    @property
    @override
    def parameters(self) -> dict[str, float]:
        return {"alpha": SLAB_DOF / 2, "beta": SLAB_DOF / 2 * self.scale**2}

    @override
    def describe(self) -> str:
        return f"sqrt({format_distribution('InverseGamma', self.parameters)})"

    @override
    def add_to_model(self, name: str) -> Any:
        import pymc as pm

        return pm.Deterministic(name, pm.InverseGamma("slab_variance", **self.parameters) ** 0.5)

    @override
    def _draw_standard(self, n_draws: int, rng: np.random.Generator) -> Array:
        return np.sqrt(SLAB_DOF / rng.chisquare(SLAB_DOF, n_draws))

    @override
    def compute_logp(self, log_values: Array) -> Array:
        return -SLAB_DOF * (log_values + self.scale**2 * np.exp(-2 * log_values) / 2)

    @override
    def split_gradient(self, values: Array) -> tuple[Any, Any]:
        return SLAB_DOF * (self.scale / values) ** 2, SLAB_DOF


@dataclass(frozen=True)
class HorseshoePrior(HierarchicalPrior):
    """The regularised horseshoe. Its unconstrained hyperparameters are log τ, log c and every log λⱼ.

    Attributes
    ----------
    scale : float
        The scale of the hyperprior of c.
    global_scale : float
        The scale of the hyperprior of τ.
    global_hyperprior, slab_hyperprior : ScaleHyperprior or None
        The distributions of τ and c, if they are not the defaults.
    """

    columns: Array
    scale: float
    global_scale: float
    global_hyperprior: ScaleHyperprior | None = None
    slab_hyperprior: ScaleHyperprior | None = None

    name = "global_scale"
    hyperparameter_names = (name, "slab_scale")
    has_shared_scale = False
    target_accept = 0.99

    @classmethod
    def from_class_counts(cls, columns: Array, scale: float, class_counts: Array, unit: float = 1.0) -> Self:
        """Set `global_scale` to p₀ / (p − p₀) × σ / √n, as Piironen and Vehtari recommend.

        The expected number p₀ of non-zero coefficients is a tenth of the p columns, and at least 1. The pseudo-variance
        σ² is 1 / (f (1 − f)), where f is the fraction of the n rows in the largest class. σ is multiplied by
        the link's `unit`.
        """
        n_columns = max(len(columns), 2)
        n_nonzero = max(1, n_columns / 10)
        fraction = class_counts.max() / class_counts.sum()
        information = class_counts.sum() * fraction * (1 - fraction)
        return cls(columns, scale, float(unit * n_nonzero / (n_columns - n_nonzero) / np.sqrt(information)))

    @property
    @override
    def unconstrained_size(self) -> int:
        return 2 + len(self.columns)

    @cached_property
    @override
    def hyperpriors(self) -> dict[str, ScaleHyperprior]:
        return {
            "global_scale": self.global_hyperprior or HalfStudentT(self.global_scale, dof=2),
            "slab_scale": self.slab_hyperprior or SlabHyperprior(self.scale),
        }

    @override
    def with_hyperprior(self, name: str, hyperprior: ScaleHyperprior) -> Self:
        if name == "global_scale":
            return replace(self, global_scale=hyperprior.scale, global_hyperprior=hyperprior)
        return replace(self, scale=hyperprior.scale, slab_hyperprior=hyperprior)

    @override
    def describe(self) -> str:
        tau, slab = (hyperprior.describe() for hyperprior in self.hyperpriors.values())
        return f"a regularised horseshoe prior, with the global scale {tau} and the slab scale {slab}"

    @override
    def format_coefficient(self, mean: float, scale: float | str) -> str:
        return format_distribution("RegularisedHorseshoe", {"tau": scale, "c": str(scale).replace("global", "slab")})

    @override
    def add_to_model(self, n_contrasts: int) -> Any:
        import pymc as pm

        tau, slab = (hyperprior.add_to_model(name) for name, hyperprior in self.hyperpriors.items())
        # This product is half-Cauchy, and its factors have lighter tails for NUTS to explore.
        local = pm.HalfNormal("local_size", shape=len(self.columns))
        local *= pm.InverseGamma("local_variance", 0.5, 0.5, shape=len(self.columns)) ** 0.5
        return self._add_variable("beta_raw", 1.0, n_contrasts) * _regularise_scale(tau * local, slab)

    @override
    def compute_free_variables(
        self, coefficients: Array, parameters: Parameters, rng: np.random.Generator
    ) -> Parameters:
        """Draw the local scales, which a fit does not store, from their conditional posterior."""
        tau, slab = parameters["global_scale"][:, None], parameters["slab_scale"][:, None]
        local = _draw_local_scales(coefficients, tau, slab, rng)
        local_variance = (1 + local**2) / 2 / rng.standard_exponential(local.shape)
        return {
            "beta_raw": coefficients / _regularise_scale(tau * local, slab)[:, None],
            **({} if self.slab_hyperprior else {"slab_variance": parameters["slab_scale"] ** 2}),
            "local_size": local / local_variance**0.5,
            "local_variance": local_variance,
        }

    @override
    def compute_top_level_logp(self, coefficients: Array, parameters: Parameters) -> Array:
        log_scales = np.log([parameters[name] for name in self.hyperpriors]).T
        log_jacobian = log_scales @ [1, 1 if self.slab_hyperprior else 2]  # the default's variable is c²
        return self.compute_hyperprior_logp(log_scales) - log_jacobian

    @override
    def draw_hyperparameters(self, n_draws: int, rng: np.random.Generator) -> Array:
        log_local = np.log(np.abs(rng.standard_cauchy((n_draws, len(self.columns)))))
        return np.c_[super().draw_hyperparameters(n_draws, rng), log_local]

    @override
    def compute_scales(self, hyperparameters: Array) -> Array:
        unregularised_scales = np.exp(hyperparameters[:, :1] + hyperparameters[:, 2:])
        return _regularise_scale(unregularised_scales, np.exp(hyperparameters[:, 1:2]))

    @override
    def compute_hyperprior_logp(self, hyperparameters: Array) -> Array:
        tau_logp = self.hyperpriors["global_scale"].compute_logp(hyperparameters[:, 0])
        slab_logp = self.hyperpriors["slab_scale"].compute_logp(hyperparameters[:, 1])
        return tau_logp + slab_logp - np.log(np.cosh(hyperparameters[:, 2:])).sum(1)

    @override
    def compute_hyperparameter_gradients(
        self, hyperparameters: Array, scales: Array, log_scale_gradients: Array
    ) -> Array:
        tau, slab = np.exp(hyperparameters[:, :2]).T
        slab_terms = log_scale_gradients * (scales / slab[:, None]) ** 2  # with respect to log c
        product_terms = log_scale_gradients - slab_terms  # with respect to log(τ λ)
        tau_gradient = product_terms.sum(1) + np.subtract(*self.hyperpriors["global_scale"].split_gradient(tau))
        slab_gradient = slab_terms.sum(1) + np.subtract(*self.hyperpriors["slab_scale"].split_gradient(slab))
        return np.column_stack([tau_gradient, slab_gradient, product_terms - np.tanh(hyperparameters[:, 2:])])

    @override
    def build_surrogate(self) -> SharedScalePrior:
        """Return a Student-t prior with a similar scale, since the horseshoe's density is unbounded at 0."""
        return SharedScalePrior(self.columns, HalfNormal(min(self.scale, 5 * self.global_scale)), dof=2)

    @override
    def draw_initial_hyperparameters(
        self, log_overall_scales: Array, column_sds: Array, rng: np.random.Generator
    ) -> Array:
        log_slab = np.log(self.scale) + rng.normal(0, 0.25, len(log_overall_scales))
        jitter = rng.normal(0, 0.5, (len(log_overall_scales), len(column_sds)))
        log_local = np.log(column_sds) - log_overall_scales[:, None] + jitter
        return np.column_stack([log_overall_scales, log_slab, log_local])

    @override
    def compute_reference_scales(self, coefficients: Array, hyperparameters: Array) -> tuple[Array, Array]:
        sd = 2 * np.sqrt((coefficients**2).mean((0, 1)))  # twice the root mean square, to cover the slab
        return sd, sd


def _regularise_scale(scale: Any, slab: Any) -> Any:
    """Return a value near `scale` if that is small, and near `slab` if it is large; for NumPy or PyTensor."""
    return slab * scale / (slab**2 + scale**2) ** 0.5


def _draw_local_scales(coefficients: Array, tau: Array, slab: Array, rng: np.random.Generator) -> Array:
    """Draw `(draw, column)` values of λ given `(draw, 1)` τ and c, by the Gumbel-max method on a grid of log λ."""
    n_draws, n_contrasts, n_columns = coefficients.shape
    grid, squared_norms, log_local = LOG_LOCAL_SCALE_GRID, (coefficients**2).sum(1), np.empty((n_draws, n_columns))
    for batch in split_rows(n_draws, n_columns * len(grid)):
        sd = _regularise_scale(tau[batch] * np.exp(grid), slab[batch])[:, None]
        log_density = -np.log(np.cosh(grid) * sd**n_contrasts) - squared_norms[batch, :, None] / (2 * sd**2)
        log_local[batch] = grid[(log_density + rng.gumbel(size=log_density.shape)).argmax(2)]
    return np.exp(log_local + GRID_STEP * rng.uniform(-0.5, 0.5, log_local.shape))
