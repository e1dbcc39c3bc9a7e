"""The joint prior of all coefficients of a regression."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from ....data.pymc_data import escape_variable_name
from ....design.design import Design
from ....design.terms.linear import check_name_unused
from ....design.terms.random_effect import RandomEffectTerm
from ....priors.base import CoefficientPrior
from ....priors.coupling import Coupling
from ....priors.fixed import NormalPrior
from ....priors.lkj import RandomEffectPrior, apply_correlations, list_correlation_updates, remove_correlations
from ....utils.arrays import Array
from ....utils.parameters import NamedDraws, Parameters
from .cut_points import CutPointPrior

BETA_DIMS = ("contrast", "design")


@dataclass(frozen=True)
class JointPrior:
    """The product of independent priors, each on its own columns of the design matrix.

    Attributes
    ----------
    normal_prior : NormalPrior
        The normal priors of the intercept, the auxiliary parameters and the keys of `priors`. It may have no columns.
    components : tuple of CoefficientPrior
        The priors of all other columns.
    name : str
        The value of the estimator's `prior_`.
    coupling : Coupling or None
        The map from the coordinates that those priors apply to, to the coefficients. None is the identity.
    cut_points : CutPointPrior or None
        A potential that replaces the normal priors of an ordinal model's intercept and increments.
    """

    normal_prior: NormalPrior
    components: tuple[CoefficientPrior, ...] = ()
    name: str = "shrinkage"
    coupling: Coupling | None = None
    cut_points: CutPointPrior | None = None

    @classmethod
    def from_normal(cls, mean: Array, scale: Array) -> Self:
        """Return independent normal priors with `(column,)` parameters."""
        return cls(NormalPrior(np.arange(len(mean)), scale, mean))

    @classmethod
    def from_components(cls, design: Design, normal_prior: NormalPrior, components: list[CoefficientPrior]) -> Self:
        """Join the priors that have columns. Raise `DataError` if a feature has the name of a hyperparameter."""
        prior = cls(normal_prior, tuple(component for component in components if len(component.columns)))
        for name in prior.hyperparameter_names:
            check_name_unused(design.statistics.schema, name)
        return prior

    @property
    def normal_priors(self) -> tuple[NormalPrior, ...]:
        """`normal_prior`, if it has columns."""
        return (self.normal_prior,) if len(self.normal_prior.columns) else ()

    @property
    def all_priors(self) -> tuple[CoefficientPrior, ...]:
        """`normal_priors`, followed by `components`."""
        return *self.normal_priors, *self.components

    @property
    def has_explicit_heavy_tail(self) -> bool:
        """Whether the estimator's `priors` gives a coefficient a Student-t or Cauchy distribution."""
        return any(prior.is_explicit and prior.is_heavy_tailed for prior in self.components)

    @property
    def is_smooth(self) -> bool:
        """Whether the log density is twice differentiable."""
        return all(prior.is_smooth for prior in self.components)

    @cached_property
    def is_normal(self) -> bool:
        """Whether the coefficients are independent and normal, with fixed scales."""
        is_independent = self.coupling is None and self.cut_points is None
        return is_independent and all(isinstance(prior, NormalPrior) for prior in self.components)

    @cached_property
    def is_correlated(self) -> bool:
        """Whether any hyperparameter is a correlation."""
        return any(prior.correlated_with for prior in self.components)

    @property
    def hyperparameter_names(self) -> list[str]:
        """The names of the hyperparameters that a fit stores."""
        return [name for prior in self.components for name in prior.hyperparameter_names]

    @cached_property
    def _column_order(self) -> Array:
        """The indices that sort the concatenated columns of `all_priors`."""
        return np.argsort(np.concatenate([prior.columns for prior in self.all_priors]))

    @cached_property
    def mean(self) -> Array:
        """The `(column,)` prior means."""
        return np.hstack([np.full(len(prior.columns), prior.mean) for prior in self.all_priors])[self._column_order]

    @cached_property
    def scale(self) -> Array:
        """The `(column,)` values of `CoefficientPrior.scale`."""
        return np.hstack([np.full(len(prior.columns), prior.scale) for prior in self.all_priors])[self._column_order]

    def add_to_model(self, n_contrasts: int) -> Any:
        """Add the `(contrast, column)` variable "beta" to the PyMC model in context, and return it."""
        import pymc as pm
        import pytensor.tensor as pt

        if self.is_normal:
            return pm.Normal("beta", self.mean, self.scale, dims=BETA_DIMS)
        uncorrelated = [prior.add_to_model(n_contrasts) for prior in self.all_priors]
        updates = list_correlation_updates(self.all_priors, pm.modelcontext(None))
        coordinates = pm.math.concatenate(apply_correlations(uncorrelated, updates), axis=1)[:, self._column_order]
        beta = coordinates if self.coupling is None else self.coupling.apply_symbolic(coordinates)
        if self.cut_points is not None:
            pm.Potential("cut_point_prior", self.cut_points.compute_potential(beta, pt).sum())
        return pm.Deterministic("beta", beta, dims=BETA_DIMS)

    def draw_parameters(self, n_draws: int, n_contrasts: int, rng: np.random.Generator) -> Parameters:
        """Return independent draws of "beta" and of the hyperparameters. This is `add_to_model` in NumPy."""
        draws = [prior.draw_coefficients(n_draws, n_contrasts, rng) for prior in self.all_priors]
        parameters = {name: values for _, hyperparameters in draws for name, values in hyperparameters.items()}
        updates = list_correlation_updates(self.all_priors, parameters)
        correlated = apply_correlations([coefficients for coefficients, _ in draws], updates)
        coordinates = np.concatenate(correlated, axis=-1).take(self._column_order, axis=-1)
        beta = coordinates if self.coupling is None else self.coupling.apply(coordinates)
        return parameters | {
            "beta": beta if self.cut_points is None else self.cut_points.redraw(beta[:, 0], rng)[:, None]
        }

    def decouple(self, beta: Array) -> Array:
        """Convert `(..., column)` coefficients to the coordinates that `all_priors` apply to."""
        return beta if self.coupling is None else self.coupling.apply_inverse(beta)

    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        """Return the draws of the free variables of `add_to_model` that correspond to `parameters`."""
        beta = self.decouple(parameters["beta"])
        if self.is_normal:
            return {"beta": NamedDraws(beta, BETA_DIMS)}
        updates = list_correlation_updates(self.all_priors, parameters)
        uncorrelated = remove_correlations([beta[..., prior.columns] for prior in self.all_priors], updates)
        variables: Parameters = {}
        for prior, coefficients in zip(self.all_priors, uncorrelated, strict=True):
            variables |= prior.compute_free_variables(coefficients, parameters, rng)
        variables |= {name: parameters[name] for name in map(escape_variable_name, self.hyperparameter_names)}
        return {name: NamedDraws(values) for name, values in variables.items()}

    def compute_top_level_logp(self, parameters: Parameters) -> Array:
        """Return the `(draw,)` sum of `CoefficientPrior.compute_top_level_logp` and any potential."""
        beta = self.decouple(parameters["beta"])
        potential = 0 if self.cut_points is None else self.cut_points.compute_potential(parameters["beta"][:, 0])
        return potential + np.sum(
            [prior.compute_top_level_logp(beta[..., prior.columns], parameters) for prior in self.all_priors], 0
        )

    def compute_reported_scales(self, design: Design, parameters: Any) -> dict[str, Any]:
        """Return the hyperparameters by their row labels in `summary`, from NumPy or PyTensor `parameters`.

        Random effects are reported by their sds and correlations on the original scale of the features.
        """
        effects = {prior.name: prior for prior in self.components if isinstance(prior, RandomEffectPrior)}
        names = [name for prior in self.components if prior.name not in effects for name in prior.hyperparameter_names]
        scales = {name: parameters[escape_variable_name(name)] for name in names}
        for term in design.random_effects:
            cholesky = [effects[name].compute_cholesky_row(parameters) for name in term.scale_names]
            scales |= _compute_sds_and_correlations(term, cholesky)
        return scales


def _compute_sds_and_correlations(term: RandomEffectTerm, cholesky: list[list[Any]]) -> dict[str, Any]:
    """Summarise the effects of `term` on the original scale, given the rows of their Cholesky factor."""
    size = len(cholesky)
    if not term.has_slopes:
        return {term.sd_labels[0]: cholesky[0][0]}
    # A matrix product written as lists, so that the entries may be PyTensor variables.
    root = [
        [sum(row[k] * cholesky[k][j] for k in range(j, size)) for j in range(size)]
        for row in term.original_scale_matrix.tolist()
    ]
    sds = [sum(entry**2 for entry in row) ** 0.5 for row in root]
    summary = dict(zip(term.sd_labels, sds, strict=True))
    for label, (i, j) in zip(term.correlation_labels, combinations(range(size), 2), strict=True):
        covariance = sum(a * b for a, b in zip(root[i], root[j], strict=True))
        summary[label] = covariance / (sds[i] * sds[j])
    return summary
