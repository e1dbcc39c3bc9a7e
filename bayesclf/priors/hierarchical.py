"""The hierarchical prior whose columns share one unknown scale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from ..data.pymc_data import escape_variable_name
from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .base import HierarchicalPrior
from .hyperpriors import ScaleHyperprior

# Empirical: both trade centring a large coefficient against non-centring one that the prior may still shrink.
SD_DOUBLING_Z_SCORE = 4  # the posterior z-score at which the normal approximation's sd is doubled
MAX_SD_INFLATION = 30


@dataclass(frozen=True)
class SharedScalePrior(HierarchicalPrior):
    """Normal or Student-t coefficients with one scale s, which is called `name` and distributed as `hyperprior`.

    Attributes
    ----------
    centring : float or ndarray of shape (column,)
        The PyMC model's free variable is `coefficient / s ** (1 - centring)`: 0 is non-centred and 1 is centred.
    """

    columns: Array
    hyperprior: ScaleHyperprior
    name: str = "prior_scale"
    dof: float = np.inf
    subject: str = "Coefficients"
    factor: str = ""
    centring: Any = 0.0

    target_accept = 0.95

    @cached_property
    def scale(self) -> float:
        """The scale of `hyperprior`."""
        return self.hyperprior.scale

    @property
    @override
    def hyperparameter_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    @override
    def hyperpriors(self) -> dict[str, ScaleHyperprior]:
        return {self.name: self.hyperprior}

    @override
    def with_hyperprior(self, name: str, hyperprior: ScaleHyperprior) -> Self:
        return replace(self, hyperprior=hyperprior)

    @property
    def _raw_variable_name(self) -> str:
        return "beta_raw" if self.name == "prior_scale" else f"{escape_variable_name(self.name)}_raw"

    @override
    def describe(self) -> str:
        family = f"Student-t prior with {self.dof:g} degrees of freedom" if self.is_heavy_tailed else "normal prior"
        return f"a {family}, whose scale has the prior {self.hyperprior.describe()}"

    def compute_conditional_scale(self, parameters: Any) -> Any:
        """Return the scale of the coefficients, from NumPy or PyTensor hyperparameters keyed by variable name."""
        return parameters[escape_variable_name(self.name)]

    def _add_hyperparameters(self) -> dict[str, Any]:
        """Add the hyperparameters to the PyMC model in context, and return them by variable name."""
        return {escape_variable_name(self.name): self.hyperprior.add_to_model(escape_variable_name(self.name))}

    @override
    def add_to_model(self, n_contrasts: int) -> Any:
        scale = self.compute_conditional_scale(self._add_hyperparameters())
        raw = self._add_variable(self._raw_variable_name, scale**self.centring, n_contrasts)
        return scale ** (1 - self.centring) * raw

    @override
    def compute_free_variables(
        self, coefficients: Array, parameters: Parameters, rng: np.random.Generator
    ) -> Parameters:
        raw = coefficients / self.compute_conditional_scale(parameters)[:, None, None] ** (1 - self.centring)
        return {self._raw_variable_name: self._to_variable_shape(raw)}

    @override
    def compute_top_level_logp(self, coefficients: Array, parameters: Parameters) -> Array:
        log_scale = np.log(parameters[escape_variable_name(self.name)])
        return self.hyperprior.compute_logp(log_scale) - log_scale  # without the Jacobian of the log

    @override
    def compute_scales(self, hyperparameters: Array) -> Array:
        return np.exp(hyperparameters)

    @override
    def compute_hyperprior_logp(self, hyperparameters: Array) -> Array:
        return self.hyperprior.compute_logp(hyperparameters[:, 0])

    @override
    def compute_hyperparameter_gradients(
        self, hyperparameters: Array, scales: Array, log_scale_gradients: Array
    ) -> Array:
        positive_term, negative_term = self.hyperprior.split_gradient(scales)
        return log_scale_gradients + positive_term - negative_term

    @override
    def draw_initial_hyperparameters(
        self, log_overall_scales: Array, column_sds: Array, rng: np.random.Generator
    ) -> Array:
        return log_overall_scales[:, None]

    @override
    def compute_reference_scales(self, coefficients: Array, hyperparameters: Array) -> tuple[Array, Array]:
        median_scale = np.median(self.compute_scales(hyperparameters), axis=0)
        if not self.is_heavy_tailed:
            return median_scale, np.full(len(self.columns), median_scale)
        precision = self.compute_precision(coefficients / np.exp(hyperparameters)[:, None]).mean(0)[0]
        # A coefficient with a large z-score stays in the prior's tail however small the scale becomes.
        squared_z = (coefficients.mean(0) ** 2 / coefficients.var(0)).max(0)
        inflation = np.minimum(1 + squared_z / SD_DOUBLING_Z_SCORE**2, MAX_SD_INFLATION)
        return median_scale, median_scale / np.sqrt(precision) * inflation
