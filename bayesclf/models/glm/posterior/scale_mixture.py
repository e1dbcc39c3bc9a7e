"""A regression's prior as a scale mixture of normals (Andrews and Mallows, 1974), with the updates of its scales.

Given its hyperparameters and one mixing variable for each column, every prior is normal. Coefficients have the shape
`(chain, contrast, column)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ....inference.block_gaussian import BlockQuadratic
from ....inference.target import is_accepted
from ....priors.base import HierarchicalPrior
from ....priors.fixed import LaplacePrior
from ....utils.arrays import Array
from ....utils.parameters import Parameters
from ..prior.joint import JointPrior
from .scale_kernel import compute_log_scale_gradients, restore_coefficients, standardise_coefficients

_LOCAL_SCALE_STEPS, _LOCAL_SCALE_STEP_SIZE = 3, 2.0  # a log local scale has a conditional sd of about 0.8
_MIN_LAPLACE_DISTANCE = 1e-8  # from 0, in scales; the mean of the inverse Gaussian is its reciprocal


@dataclass(frozen=True)
class ScaleMixture:
    """The variables, for each chain, given which `prior` is normal.

    Attributes
    ----------
    prior : JointPrior
        It has no correlations, and its coupling is at most a shift.
    hyperparameters : dict of ndarray of shape (chain, unconstrained hyperparameter)
        By the index of each hierarchical prior in `prior.components`.
    mixing_sds : ndarray of shape (chain, column)
        The conditional sd over the scale; 1 for a normal prior.
    """

    prior: JointPrior
    hyperparameters: dict[int, Array]
    mixing_sds: Array

    @classmethod
    def draw_initial(cls, prior: JointPrior, chain_count: int, rng: np.random.Generator) -> Self:
        """Start each scale at its hyperprior's scale times a log-uniform factor between 1/e and e."""
        hyperparameters = {}
        for index, component in enumerate(prior.components):
            if isinstance(component, HierarchicalPrior):
                values = rng.uniform(-1, 1, (chain_count, component.unconstrained_size))
                values[:, : len(component.hyperpriors)] += np.log([h.scale for h in component.hyperpriors.values()])
                hyperparameters[index] = values
        return cls(prior, hyperparameters, np.ones((chain_count, len(prior.scale))))

    @property
    def mean(self) -> Array:
        """The `(column,)` centre of each coefficient's prior."""
        return self.prior.mean + (0 if self.prior.coupling is None else self.prior.coupling.offset)

    def get_hierarchical_prior(self, index: int) -> HierarchicalPrior:
        """Return the prior of the key `index` of `hyperparameters`."""
        component = self.prior.components[index]
        assert isinstance(component, HierarchicalPrior)
        return component

    @cached_property
    def scales(self) -> Array:
        """The `(chain, column)` scales, given the hyperparameters."""
        scales = np.tile(self.prior.scale, (len(self.mixing_sds), 1))
        for index, values in self.hyperparameters.items():
            component = self.get_hierarchical_prior(index)
            scales[:, _to_index(component.columns)] = component.compute_scales(values)
        return scales

    def compute_variances(self) -> Array:
        """Return the `(chain, 1, column)` variances of the conditional normal prior."""
        return (self.scales * self.mixing_sds)[:, None] ** 2

    def constrain_hyperparameters(self) -> Parameters:
        """Return the `(chain,)` values of the hyperparameters that a fit stores."""
        return {
            name: constrained
            for index, values in self.hyperparameters.items()
            for name, constrained in self.get_hierarchical_prior(index).constrain_hyperparameters(values).items()
        }

    def update_local_scales(self, coefficients: Array, rng: np.random.Generator) -> Self:
        """Draw the mixing variables, and update any local scales, given `coefficients`.

        For the standardised distance z of a column with K contrasts, the mixing variance is (ν + z²) / χ²(ν + K) under
        a Student-t. Under a Laplace distribution, its reciprocal is inverse Gaussian (Park and Casella, 2008).
        """
        contrast_count, squares = coefficients.shape[1], ((coefficients - self.mean) ** 2).sum(1)
        squared_z, mixing_sds = squares / self.scales**2, self.mixing_sds.copy()
        hyperparameters = self.hyperparameters.copy()
        for index, component in enumerate(self.prior.components):
            columns = _to_index(component.columns)
            if component.is_heavy_tailed:
                chi_squares = rng.chisquare(component.dof + contrast_count, (len(squares), len(component.columns)))
                mixing_sds[:, columns] = np.sqrt((component.dof + squared_z[:, columns]) / chi_squares)
            elif isinstance(component, LaplacePrior):
                distances = np.maximum(np.sqrt(squared_z[:, columns]), _MIN_LAPLACE_DISTANCE)
                mixing_sds[:, columns] = rng.wald(1 / distances, 1) ** -0.5
            elif not component.has_shared_scale:
                hyperparameters[index] = self._update_horseshoe(index, squares[:, columns], contrast_count, rng)
        return replace(self, hyperparameters=hyperparameters, mixing_sds=mixing_sds)

    def _update_horseshoe(self, index: int, squares: Array, contrast_count: int, rng: np.random.Generator) -> Array:
        """Apply random-walk Metropolis steps to each log local scale, whose half-Cauchy density is a sech."""
        component = self.get_hierarchical_prior(index)
        overall, log_local = np.split(self.hyperparameters[index], [len(component.hyperparameter_names)], axis=1)

        def compute_logp(values: Array) -> Array:
            scales = component.compute_scales(np.hstack([overall, values]))
            return -np.log(np.cosh(values)) - contrast_count * np.log(scales) - squares / (2 * scales**2)

        logp = compute_logp(log_local)
        for _ in range(_LOCAL_SCALE_STEPS):
            proposal = log_local + _LOCAL_SCALE_STEP_SIZE * rng.standard_normal(logp.shape)
            proposal_logp = compute_logp(proposal)
            accepted = is_accepted(proposal_logp - logp, -rng.standard_exponential(logp.shape))
            log_local, logp = np.where(accepted, proposal, log_local), np.where(accepted, proposal_logp, logp)
        return np.hstack([overall, log_local])


class ScaleState(NamedTuple):
    """A point of `NoncentredScaleDensity`, with the gradient of its log density for `hyperparameters`.

    `variances` are those of the conditional normal prior.
    """

    hyperparameters: Array
    coefficients: Array
    variances: Array
    gradient: Array


class NoncentredScaleDensity:
    """The posterior of the hyperparameters of `mixture`'s prior `index`, given partially non-centred coefficients.

    As in `inference.noncentring`, a coefficient with the log-likelihood b w − h w² / 2 by `quadratic`, and the prior
    variance v, is w = v r b + √(v r) u, with r = 1 / (1 + v h). The coordinates u stay at those of `coefficients`.
    `compute_gradient` is that of the exact log-likelihood, at `(chain, parameter)` points.
    """

    def __init__(
        self,
        mixture: ScaleMixture,
        index: int,
        coefficients: Array,
        quadratic: BlockQuadratic,
        compute_gradient: Callable[[Array], Array],
    ) -> None:
        self.prior, self.coefficients = mixture.get_hierarchical_prior(index), coefficients
        self.hyperparameters, self.columns = mixture.hyperparameters[index], _to_index(self.prior.columns)
        self.mixing_variances = mixture.mixing_sds[:, None, self.columns] ** 2
        self.linear, self.diagonal = (
            values.reshape(coefficients.shape[1:])[:, self.columns] for values in (quadratic.linear, quadratic.diagonal)
        )
        self.compute_gradient, self.variances = compute_gradient, self._compute_variances(self.hyperparameters)
        self.coordinates = standardise_coefficients(
            coefficients[..., self.columns], self.variances, self.linear, self.diagonal
        )

    def _compute_variances(self, hyperparameters: Array) -> Array:
        return self.prior.compute_scales(hyperparameters)[:, None] ** 2 * self.mixing_variances

    def evaluate_start(self) -> ScaleState:
        """Return the current state."""
        return self._build_state(self.hyperparameters, self.coefficients, self.variances)

    def evaluate(self, hyperparameters: Array) -> ScaleState:
        """Return the state at `hyperparameters`."""
        variances, coefficients = self._compute_variances(hyperparameters), self.coefficients.copy()
        coefficients[..., self.columns] = restore_coefficients(self.coordinates, variances, self.linear, self.diagonal)
        return self._build_state(hyperparameters, coefficients, variances)

    def _build_state(self, hyperparameters: Array, coefficients: Array, variances: Array) -> ScaleState:
        gradients = self.compute_gradient(coefficients.reshape(len(coefficients), -1)).astype(float, order="C")
        values, slopes = coefficients[..., self.columns], gradients.reshape(coefficients.shape)[..., self.columns]
        terms = compute_log_scale_gradients(values, slopes, variances, self.linear, self.diagonal)
        scale_gradients = terms.sum((1, 2))[:, None] if self.prior.has_shared_scale else terms.sum(1)
        scales = self.prior.compute_scales(hyperparameters)
        gradient = self.prior.compute_hyperparameter_gradients(hyperparameters, scales, scale_gradients)
        return ScaleState(hyperparameters, coefficients, variances, gradient)

    def compute_log_prior_ratio(self, start: ScaleState, end: ScaleState) -> Array:
        """Return the `(chain,)` log density of `end` minus that of `start`, without the log-likelihood.

        The log Jacobian plus the prior's log normalising constant is log(r) / 2.
        """

        def compute_logp(state: ScaleState) -> Array:
            squared_z = state.coefficients[..., self.columns] ** 2 / state.variances
            return self.prior.compute_hyperprior_logp(state.hyperparameters) - squared_z.sum((1, 2)) / 2

        log_ratios = np.log((1 + start.variances * self.diagonal) / (1 + end.variances * self.diagonal))
        return compute_logp(end) - compute_logp(start) + log_ratios.sum((1, 2)) / 2


def _to_index(columns: Array) -> Array | slice:
    """Return a slice if `columns` are consecutive, since it selects them without a copy."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns
