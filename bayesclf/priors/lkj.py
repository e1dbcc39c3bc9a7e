"""The prior of a term's random effects, which are correlated under an LKJ hyperprior.

The effects of one group are u = L z, where z is standard normal and L is the Cholesky factor of their covariance.
Effect k has a `RandomEffectPrior` on its *uncorrelated* coefficient vₖ = Lₖₖ zₖ, so all priors stay independent.
`apply_correlations` then gives uₖ = vₖ + Σⱼ (Lₖⱼ / Lⱼⱼ) vⱼ, summed over j < k.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np
from scipy.special import expit

from ..data.pymc_data import escape_variable_name
from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .base import CoefficientPrior
from .hierarchical import SharedScalePrior
from .hyperpriors import LKJ


@dataclass(frozen=True, kw_only=True)
class RandomEffectPrior(SharedScalePrior):
    """The prior of one random effect in every group, which defines one row of L.

    The unconstrained hyperparameters are the log of the effect's marginal sd, and then artanh(r) for its partial
    correlation r with each effect in `correlated_with`. The constrained value of r is (1 + r) / 2.
    """

    correlation_hyperprior: LKJ
    correlated_with: tuple[str, ...] = ()

    @property
    @override
    def hyperparameter_names(self) -> tuple[str, ...]:
        return self.name, *(f"{self.name} with {name}" for name in self.correlated_with)

    @property
    def _correlation_variables(self) -> list[str]:
        return [escape_variable_name(name) for name in self.hyperparameter_names[1:]]

    @override
    def describe(self) -> str:
        correlation_text = f", and correlations with the prior {self.correlation_hyperprior.describe()}"
        return super().describe() + (correlation_text if self.correlated_with else "")

    @override
    def constrain_hyperparameters(self, hyperparameters: Array) -> Parameters:
        values = [np.exp(hyperparameters[:, 0]), *expit(2 * hyperparameters[:, 1:]).T]
        return dict(zip(map(escape_variable_name, self.hyperparameter_names), values, strict=True))

    @override
    def _add_hyperparameters(self) -> dict[str, Any]:
        return super()._add_hyperparameters() | self.correlation_hyperprior.add_to_model(self._correlation_variables)

    def compute_cholesky_row(self, parameters: Any) -> list[Any]:
        """Return this effect's row of L up to the diagonal, from NumPy or PyTensor hyperparameters."""
        residual_sd, entries = parameters[escape_variable_name(self.name)], []
        for name in self._correlation_variables:
            entries.append(residual_sd * (2 * parameters[name] - 1))  # times r
            residual_sd = residual_sd * 2 * (parameters[name] * (1 - parameters[name])) ** 0.5  # times √(1 − r²)
        return [*entries, residual_sd]

    def compute_entry_gradients(self, hyperparameters: Array, index: int) -> Array:
        """Return the gradient of the off-diagonal entry `index` of `compute_cholesky_row`."""
        correlations = np.tanh(hyperparameters[:, 1:])
        residual_sd = np.exp(hyperparameters[:, 0]) / np.cosh(hyperparameters[:, 1 : 1 + index]).prod(1)
        gradients = np.zeros_like(hyperparameters)
        gradients[:, 0] = residual_sd * correlations[:, index]
        gradients[:, 1 : 1 + index] = -correlations[:, :index] * gradients[:, :1]
        gradients[:, 1 + index] = residual_sd * (1 - correlations[:, index] ** 2)
        return gradients

    @override
    def compute_conditional_scale(self, parameters: Any) -> Any:
        return self.compute_cholesky_row(parameters)[-1]

    @override
    def compute_top_level_logp(self, coefficients: Array, parameters: Parameters) -> Array:
        values = [parameters[name] for name in self._correlation_variables]
        shapes = self.correlation_hyperprior.compute_beta_shapes(len(values))
        beta_logp = sum((shape - 1) * np.log(value * (1 - value)) for value, shape in zip(values, shapes, strict=True))
        return super().compute_top_level_logp(coefficients, parameters) + beta_logp

    @override
    def draw_hyperparameters(self, n_draws: int, rng: np.random.Generator) -> Array:
        correlations = self.correlation_hyperprior.draw_unconstrained(n_draws, len(self.correlated_with), rng)
        return np.c_[super().draw_hyperparameters(n_draws, rng), correlations]

    @override
    def compute_scales(self, hyperparameters: Array) -> Array:
        sd = np.exp(hyperparameters[:, :1])
        return sd / np.cosh(hyperparameters[:, 1:]).prod(1, keepdims=True) if self.correlated_with else sd

    @override
    def compute_hyperprior_logp(self, hyperparameters: Array) -> Array:
        correlation_logp = self.correlation_hyperprior.compute_logp(hyperparameters[:, 1:])
        return super().compute_hyperprior_logp(hyperparameters) + correlation_logp

    @override
    def compute_hyperparameter_gradients(
        self, hyperparameters: Array, scales: Array, log_scale_gradients: Array
    ) -> Array:
        sd = np.exp(hyperparameters[:, :1])
        sd_gradients = super().compute_hyperparameter_gradients(hyperparameters, sd, log_scale_gradients)
        if not self.correlated_with:
            return sd_gradients
        # log(scales) = log(sd) + Σ log sech(artanh r)
        correlation_gradients = self.correlation_hyperprior.compute_gradient(
            hyperparameters[:, 1:], log_scale_gradients
        )
        return np.hstack([sd_gradients, correlation_gradients])

    @override
    def draw_initial_hyperparameters(
        self, log_overall_scales: Array, column_sds: Array, rng: np.random.Generator
    ) -> Array:
        return np.c_[log_overall_scales, rng.normal(0, 0.2, (len(log_overall_scales), len(self.correlated_with)))]


class CorrelationUpdate(NamedTuple):
    """The term (Lₖⱼ / Lⱼⱼ) vⱼ of uₖ.

    Attributes
    ----------
    target_index, source_index : int
        The indices of effects k and j in a sequence of priors.
    ratio : ndarray or PyTensor variable of shape (..., 1, 1)
        Lₖⱼ / Lⱼⱼ.
    target, source : RandomEffectPrior
        The priors at those indices.
    """

    target_index: int
    source_index: int
    ratio: Any
    target: RandomEffectPrior
    source: RandomEffectPrior

    def backpropagate(self, ratio_gradients: Array, target_values: Array, source_values: Array) -> tuple[Array, Array]:
        """Convert `(draw, 1)` gradients for `ratio` to gradients for the two priors' unconstrained hyperparameters."""
        entry_gradients = self.target.compute_entry_gradients(target_values, len(self.source.correlated_with))
        log_diagonal_gradients = np.c_[np.ones(len(source_values)), -np.tanh(source_values[:, 1:])]
        return (
            ratio_gradients / self.source.compute_scales(source_values) * entry_gradients,
            -ratio_gradients * self.ratio[:, 0] * log_diagonal_gradients,
        )


def list_correlation_updates(priors: Sequence[CoefficientPrior], parameters: Any) -> list[CorrelationUpdate]:
    """Return an update for each pair of correlated `priors`, from NumPy or PyTensor hyperparameters."""
    effects = {prior.name: (index, prior) for index, prior in enumerate(priors) if isinstance(prior, RandomEffectPrior)}
    updates = []
    for target_index, target in effects.values():
        for j, (source_index, source) in enumerate(effects[name] for name in target.correlated_with):
            ratio = target.compute_cholesky_row(parameters)[j] / source.compute_conditional_scale(parameters)
            updates.append(CorrelationUpdate(target_index, source_index, ratio[..., None, None], target, source))
    return updates


def apply_correlations(uncorrelated: Sequence[Any], updates: Sequence[CorrelationUpdate]) -> list[Any]:
    """Convert each prior's `(..., contrast, column)` coefficients from v to u."""
    effects = list(uncorrelated)
    for target_index, source_index, ratio, *_ in updates:
        effects[target_index] = effects[target_index] + ratio * uncorrelated[source_index]
    return effects


def remove_correlations(effects: Sequence[Array], updates: Sequence[CorrelationUpdate]) -> list[Array]:
    """Invert `apply_correlations` by forward substitution."""
    uncorrelated = list(effects)
    for target_index, source_index, ratio, *_ in updates:
        uncorrelated[target_index] = uncorrelated[target_index] - ratio * uncorrelated[source_index]
    return uncorrelated
