"""The interface of a prior on some of a regression's coefficients.

Coefficients are in the units of the design matrix and have the shape `(draw, contrast, column)`. Given its
hyperparameters, every prior is a normal, Student-t or Laplace distribution. The contrasts of a column are then one
spherical multivariate variable, so the prior does not depend on the order of the classes.

Hyperparameters have two representations. `parameters` maps PyMC variable names to `(draw,)` constrained values, and
`hyperparameters` is the `(draw, unconstrained_size)` array of unconstrained values that HMC samples.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, override

import numpy as np

from ..data.pymc_data import escape_variable_name
from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .hyperpriors import ScaleHyperprior
from .specification import format_distribution


class CoefficientPrior(ABC):
    """A prior on the coefficients of `columns`. The defaults describe one without hyperparameters.

    Attributes
    ----------
    name : str
        The name of the overall scale in `summary` or, if the scale is fixed, of the coefficients in the PyMC model.
    columns : ndarray of shape (column,)
        Indices into the design matrix.
    scale : float or ndarray of shape (column,)
        The scale of the coefficients or, if that is a hyperparameter, the scale of its hyperprior.
    mean : float or ndarray of shape (column,)
    dof : float
        The Student-t degrees of freedom given the hyperparameters; infinite for a normal distribution.
    subject : str
        The coefficients' name in the sentence "<subject> have <describe()>."
    factor : str
        The categorical feature or grouping that has one level for each of `columns`; empty if there is none.
    correlated_with : tuple of str
        The first hyperparameter name of each earlier prior whose coefficients are correlated with these.
    is_explicit : bool
        Whether the estimator's `priors` gave each of `columns` this distribution.
    is_smooth : bool
        Whether the log density is twice differentiable.
    has_shared_scale : bool
        False if each column has a scale hyperparameter to itself.
    target_accept : float
        The acceptance rate that NUTS needs for this prior. Empirical: trades step size against divergences.
    """

    name: str
    columns: Array
    scale: Any
    mean: Any = 0.0
    dof: float = np.inf
    subject: str = "Coefficients"
    factor: str = ""
    correlated_with: tuple[str, ...] = ()
    is_explicit: bool = False
    is_smooth: ClassVar[bool] = True
    has_shared_scale: ClassVar[bool] = True
    target_accept: ClassVar[float] = 0.9

    @property
    def hyperparameter_names(self) -> tuple[str, ...]:
        """The names of the hyperparameters that a fit stores."""
        return ()

    @property
    def is_heavy_tailed(self) -> bool:
        """Whether the coefficients are Student-t given the hyperparameters."""
        return self.dof < np.inf

    @abstractmethod
    def describe(self) -> str:
        """Return a noun phrase that states the distribution and its parameters."""

    def format_coefficient(self, mean: float, scale: float | str) -> str:
        """Return the distribution of one coefficient in PyMC's notation, given its `mean` and `scale`."""
        if self.dof == 1:
            return format_distribution("Cauchy", {"alpha": mean, "beta": scale})
        if self.is_heavy_tailed:
            return format_distribution("StudentT", {"nu": self.dof, "mu": mean, "sigma": scale})
        return format_distribution("Normal", {"mu": mean, "sigma": scale})

    @abstractmethod
    def add_to_model(self, n_contrasts: int) -> Any:
        """Add this prior's variables to the PyMC model in context, and return the `(contrast, column)` coefficients."""

    @abstractmethod
    def compute_free_variables(
        self, coefficients: Array, parameters: Parameters, rng: np.random.Generator
    ) -> Parameters:
        """Return draws of the free variables of `add_to_model`, other than `hyperparameter_names`."""

    @abstractmethod
    def compute_top_level_logp(self, coefficients: Array, parameters: Parameters) -> Array:
        """Return the `(draw,)` log density, up to a constant, of the variables whose prior has no random parameter."""

    def build_surrogate(self) -> CoefficientPrior:
        """Return the prior that replaces this one in the search for an approximate posterior mode."""
        return self

    def draw_coefficients(self, n_draws: int, n_contrasts: int, rng: np.random.Generator) -> tuple[Array, Parameters]:
        """Return independent `(draw, contrast, column)` coefficients, and the hyperparameters that generated them."""
        return self.mean + self.scale * self.draw_standard((n_draws, n_contrasts, len(self.columns)), rng), {}

    def draw_standard(self, shape: tuple[int, int, int], rng: np.random.Generator) -> Array:
        """Draw the z of `compute_standard_logp`. The contrasts of a Student-t column share one chi-squared variable."""
        z = rng.standard_normal(shape)
        return z * np.sqrt(self.dof / rng.chisquare(self.dof, z[:, :1].shape)) if self.is_heavy_tailed else z

    def compute_standard_logp(self, z: Array) -> Array:
        """Return the `(draw,)` log density of `z = (coefficients - mean) / scale`."""
        _, n_contrasts, n_columns = z.shape
        if not self.is_heavy_tailed:
            flat = z.reshape(len(z), -1)
            return -0.5 * (np.vecdot(flat, flat) + flat.shape[1] * np.log(2 * np.pi))
        exponent = (self.dof + n_contrasts) / 2
        constant = math.lgamma(exponent) - math.lgamma(self.dof / 2) - n_contrasts / 2 * math.log(self.dof * math.pi)
        return n_columns * constant - exponent * np.log1p(_compute_squared_norms(z)[:, 0] / self.dof).sum(1)

    def compute_precision(self, z: Array) -> Any:
        """Return p such that the gradient of `compute_standard_logp` is `-p * z`.

        For a Student-t, p = (dof + n_contrasts) / (dof + |z|²), with the shape `(draw, 1, column)`. Unlike the negative
        Hessian, it is always positive.
        """
        return (self.dof + z.shape[1]) / (self.dof + _compute_squared_norms(z)) if self.is_heavy_tailed else 1.0

    def _add_variable(self, name: str, scale: Any, n_contrasts: int) -> Any:
        """Add a variable with `mean`, `dof` and `scale` to the PyMC model, and return it as `(contrast, column)`."""
        import pymc as pm

        if not self.is_heavy_tailed:
            return pm.Normal(name, self.mean, scale, shape=(n_contrasts, len(self.columns)))
        column_scale, shape = pm.math.as_tensor(scale)[..., None], (len(self.columns), n_contrasts)
        if n_contrasts == 1:  # compiles much faster than MvStudentT
            return pm.StudentT(name, self.dof, sigma=column_scale, shape=shape).T
        cholesky = column_scale[..., None] * np.eye(n_contrasts)
        return pm.MvStudentT(name, self.dof, mu=np.zeros(n_contrasts), chol=cholesky, shape=shape).T

    def _to_variable_shape(self, values: Array) -> Array:
        """Order the axes of `(draw, contrast, column)` values like those of the variable of `_add_variable`."""
        return values.mT if self.is_heavy_tailed else values


class HierarchicalPrior(CoefficientPrior):
    """A prior with mean 0 whose scale depends on hyperparameters.

    The first unconstrained hyperparameter is the log of the overall scale. Those in `hyperparameter_names` come first,
    and any per-column log scales come last.
    """

    @property
    def unconstrained_size(self) -> int:
        """The number of unconstrained hyperparameters."""
        return len(self.hyperparameter_names)

    @property
    @abstractmethod
    def hyperpriors(self) -> dict[str, ScaleHyperprior]:
        """The distribution of each scale in `hyperparameter_names`."""

    @abstractmethod
    def with_hyperprior(self, name: str, hyperprior: ScaleHyperprior) -> Self:
        """Return this prior with `hyperprior` as the entry `name` of `hyperpriors`."""

    def constrain_hyperparameters(self, hyperparameters: Array) -> Parameters:
        """Return the constrained values of `hyperparameter_names`, keyed by PyMC variable name."""
        return {
            escape_variable_name(name): np.exp(hyperparameters[:, j])
            for j, name in enumerate(self.hyperparameter_names)
        }

    def draw_hyperparameters(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return independent draws of the unconstrained `hyperparameters` from their prior."""
        return np.column_stack([hyperprior.draw_log_values(n_draws, rng) for hyperprior in self.hyperpriors.values()])

    @override
    def draw_coefficients(self, n_draws: int, n_contrasts: int, rng: np.random.Generator) -> tuple[Array, Parameters]:
        hyperparameters = self.draw_hyperparameters(n_draws, rng)
        z = self.draw_standard((n_draws, n_contrasts, len(self.columns)), rng)
        return self.compute_scales(hyperparameters)[:, None] * z, self.constrain_hyperparameters(hyperparameters)

    @abstractmethod
    def compute_scales(self, hyperparameters: Array) -> Array:
        """Return the `(draw, column)` scales of the coefficients; `(draw, 1)` if `has_shared_scale`."""

    @abstractmethod
    def compute_hyperprior_logp(self, hyperparameters: Array) -> Array:
        """Return the `(draw,)` log density of `hyperparameters`, with the Jacobian and up to a constant."""

    @abstractmethod
    def compute_hyperparameter_gradients(
        self, hyperparameters: Array, scales: Array, log_scale_gradients: Array
    ) -> Array:
        """Return the gradient of `compute_hyperprior_logp` + f with respect to `hyperparameters`.

        `scales` is the result of `compute_scales`, and `log_scale_gradients` is the gradient of f for its log.
        """

    @abstractmethod
    def draw_initial_hyperparameters(
        self, log_overall_scales: Array, column_sds: Array, rng: np.random.Generator
    ) -> Array:
        """Return starting `hyperparameters`, given `(draw,)` log overall scales and `(column,)` prior sds."""

    @abstractmethod
    def compute_reference_scales(self, coefficients: Array, hyperparameters: Array) -> tuple[Array, Array]:
        """Summarise posterior draws for the non-centred parameterisation.

        Returns
        -------
        reference_scale : ndarray of shape (column,) or (1,)
            A typical value of `compute_scales`.
        normal_sd : ndarray of shape (column,)
            The sd of a normal prior that approximates this one near the draws.
        """


def _compute_squared_norms(z: Array) -> Array:
    """Return the `(draw, 1, column)` sums of squares over contrasts."""
    return z * z if z.shape[1] == 1 else (z * z).sum(1, keepdims=True)
