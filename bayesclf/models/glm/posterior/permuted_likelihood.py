"""The likelihood as a function of coefficients that are ordered by their prior."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ....inference.noncentring import PartialNoncentring
from ....linalg.hessians import ArrowheadQuadratic, DenseQuadratic, LowRankQuadratic, Quadratic, check_hessian_memory
from ....priors.base import CoefficientPrior, HierarchicalPrior
from ....utils.arrays import Array, build_slices
from ....utils.parameters import Parameters
from ..likelihood.builder import DistributedLikelihood
from ..likelihood.complete import Likelihood
from ..prior.joint import JointPrior

# The largest factor that gets a dense Hessian. Empirical: trades sparse overhead against a cubic factorisation.
MAX_DENSE_LEVEL_COEFFICIENTS = 80


class HyperparameterSlice(NamedTuple):
    """A hierarchical prior, its index among all priors, and its slice of the unconstrained hyperparameters."""

    prior: HierarchicalPrior
    prior_index: int
    span: slice


@dataclass(frozen=True)
class PermutedLikelihood:
    """A log-likelihood over *points*: coefficients that are permuted so that those of each prior are contiguous.

    A point concatenates the flattened `(contrast, column)` coefficients of `priors`, before any `prior.coupling`.
    `logp` and its derivatives include the potential of any `prior.cut_points`.

    Attributes
    ----------
    likelihood : Likelihood or DistributedLikelihood
        The log-likelihood over coefficients in the order of the design matrix.
    prior : JointPrior
    priors : tuple of CoefficientPrior
        `prior.all_priors`, in the order of a point.
    n_diagonal_coefficients : int
        The number of trailing coefficients that belong to one large factor, whose Hessian is diagonal over its levels.
    is_wide : bool
        Whether there are fewer rows than columns outside that factor.
    """

    likelihood: Likelihood | DistributedLikelihood
    prior: JointPrior
    priors: tuple[CoefficientPrior, ...]
    n_diagonal_coefficients: int
    is_wide: bool

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood | DistributedLikelihood, prior: JointPrior) -> Self:
        """Order the priors for `PartialNoncentring`, which conditions each on those before it.

        A prior with local scales is first, since only the first can be left unrotated. Factors precede the intercept,
        so that it follows the mean of their levels. A large factor is last, where it is cheap to eliminate.
        """
        n_contrasts = likelihood.n_contrasts
        by_factor = defaultdict(list)
        for component in prior.components:
            by_factor[component.factor].append(component)
        without_factor = by_factor.pop("", [])
        largest = max(by_factor, key=lambda factor: len(by_factor[factor][0].columns), default="")
        is_large = largest and len(by_factor[largest][0].columns) * n_contrasts > MAX_DENSE_LEVEL_COEFFICIENTS
        trailing = by_factor.pop(largest) if is_large else []
        leading = [component for components in (*by_factor.values(), without_factor) for component in components]
        priors = (*sorted(leading, key=lambda component: component.has_shared_scale), *prior.normal_priors, *trailing)

        n_trailing = sum(len(component.columns) for component in trailing)
        n_rows = likelihood.n_rows if isinstance(likelihood, Likelihood) else np.inf
        check_hessian_memory(n_contrasts * int(min(likelihood.n_columns - n_trailing, n_rows)))
        return cls(likelihood, prior, priors, n_contrasts * n_trailing, n_rows < likelihood.n_columns - n_trailing)

    @property
    def n_contrasts(self) -> int:
        """The number of linear predictors."""
        return self.likelihood.n_contrasts

    @property
    def n_locally_scaled(self) -> int:
        """The number of leading entries of a point whose column has a scale hyperparameter to itself."""
        return 0 if self.priors[0].has_shared_scale else self.spans[0].stop

    @cached_property
    def permutation(self) -> Array:
        """For each entry of a point, its index in the flattened `(contrast, column)` coefficients."""
        offsets = self.likelihood.n_columns * np.arange(self.n_contrasts)[:, None]
        return np.concatenate([(offsets + prior.columns).ravel() for prior in self.priors])

    @cached_property
    def _inverse_permutation(self) -> Array:
        return np.argsort(self.permutation)

    @cached_property
    def spans(self) -> list[slice]:
        """Each prior's slice of a point."""
        return build_slices([self.n_contrasts * len(prior.columns) for prior in self.priors])

    @cached_property
    def hyperparameter_slices(self) -> list[HyperparameterSlice]:
        """The layout of the unconstrained hyperparameters, with an entry for each hierarchical prior."""
        priors = {index: prior for index, prior in enumerate(self.priors) if isinstance(prior, HierarchicalPrior)}
        spans = build_slices([prior.unconstrained_size for prior in priors.values()])
        return list(map(HyperparameterSlice, priors.values(), priors, spans, strict=True))

    @cached_property
    def prior_mean(self) -> Array:
        """`CoefficientPrior.mean` for each entry of a point."""
        return np.concatenate(self.expand_to_coefficients([prior.mean for prior in self.priors]))

    @cached_property
    def prior_scale(self) -> Array:
        """`CoefficientPrior.scale` for each entry of a point."""
        return np.concatenate(self.expand_to_coefficients([prior.scale for prior in self.priors]))

    def split_points(self, points: Array) -> list[Array]:
        """Return a `(point, contrast, column)` view of `points` for each prior."""
        return [points[:, span].reshape(len(points), self.n_contrasts, -1) for span in self.spans]

    def join_points(self, arrays: list[Array]) -> Array:
        """Invert `split_points`."""
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    def expand_to_coefficients(self, values: list[Any]) -> list[Array]:
        """Repeat each prior's scalar or `(column,)` value to the length of its slice of a point."""
        return [np.resize(value, span.stop - span.start) for value, span in zip(values, self.spans, strict=True)]

    def to_coefficients(self, points: Array) -> Array:
        """Convert `points` to `(point, contrast, column)` coefficients of the design matrix."""
        coordinates = points.take(self._inverse_permutation, axis=1).reshape(len(points), self.n_contrasts, -1)
        return coordinates if self.prior.coupling is None else self.prior.coupling.apply(coordinates)

    def to_points(self, coefficients: Array) -> Array:
        """Invert `to_coefficients`."""
        return self.prior.decouple(coefficients).reshape(len(coefficients), -1).take(self.permutation, axis=1)

    def to_point_gradients(self, gradients: Array) -> Array:
        """Convert gradients with respect to the flattened coefficients to those with respect to a point."""
        coupling = self.prior.coupling
        return (gradients if coupling is None else coupling.apply_transpose(gradients)).take(self.permutation, 1)

    def constrain_hyperparameters(self, hyperparameters: Array) -> Parameters:
        """Convert `(draw, hyperparameter)` unconstrained values to constrained ones, keyed by PyMC variable name."""
        values = (
            prior.constrain_hyperparameters(hyperparameters[:, span]) for prior, _, span in self.hyperparameter_slices
        )
        return {name: draws for parameters in values for name, draws in parameters.items()}

    def standardise_points(self, points: Array, scales: list[Array]) -> list[Array]:
        """Return `(coefficients - mean) / scale` for each prior, given its entry in `scales`."""
        triples = zip(self.priors, self.split_points(points), scales, strict=True)
        return [(coefficients - prior.mean) / scale for prior, coefficients, scale in triples]

    def compute_log_prior(self, points: Array, scales: list[Array]) -> Array:
        """Return the `(point,)` log prior density given each prior's scale, without the terms in log(`scales`)."""
        pairs = zip(self.priors, self.standardise_points(points, scales), strict=True)
        return np.sum([prior.compute_standard_logp(z) for prior, z in pairs], axis=0)

    def logp(self, points: Array) -> Array:
        """Return the `(point,)` log-likelihood."""
        coefficients, cut_points = self.to_coefficients(points).reshape(points.shape), self.prior.cut_points
        values = self.likelihood.logp(coefficients)
        return values if cut_points is None else values + cut_points.compute_potential(coefficients)

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from points to the gradients of `logp`."""
        compute_unpermuted_gradients = self.likelihood.make_gradient_function()

        def compute_gradients(points: Array) -> Array:
            coefficients = self.to_coefficients(points).reshape(points.shape)
            gradients = compute_unpermuted_gradients(coefficients)
            if self.prior.cut_points is not None:
                gradients += self.prior.cut_points.compute_gradients(coefficients)
            return self.to_point_gradients(gradients)

        return compute_gradients

    def compute_quadratic(self, points: Array) -> tuple[Array, Quadratic]:
        """Return `logp(points)`, and the expansion about their mean that has their mean gradient and Hessian."""
        order, coefficients = self.permutation, self.to_coefficients(points).reshape(points.shape)
        values, gradient, hessian = self.likelihood.compute_derivatives(coefficients, not self.is_wide)
        prior_root = None
        if (cut_points := self.prior.cut_points) is not None:
            values = values + cut_points.compute_potential(coefficients)
            gradient = gradient + cut_points.compute_gradients(coefficients).mean(0)
            prior_root = cut_points.compute_hessian_root(coefficients)
            hessian = None if hessian is None else hessian + prior_root.T @ prior_root
        if hessian is None:
            assert isinstance(self.likelihood, Likelihood)
            root = self.likelihood.compute_hessian_root(coefficients)
            root = root if prior_root is None else np.vstack([root, prior_root.toarray()])
            quadratic: Quadratic = LowRankQuadratic(gradient[order], root[:, order])
        elif self.n_diagonal_coefficients:
            n_levels = len(self.priors[-1].columns)
            quadratic = ArrowheadQuadratic(
                gradient[order], hessian[order][:, order], (self.n_diagonal_coefficients // n_levels, n_levels)
            )
        else:
            matrix = hessian.toarray() if isinstance(hessian, sparse.sparray) else hessian
            quadratic = DenseQuadratic(gradient[order], matrix[order][:, order])
        quadratic = quadratic.shift_origin(coefficients.mean(0)[order])
        if self.prior.coupling is not None:
            coupling = sparse.block_diag([self.prior.coupling.matrix] * self.n_contrasts, format="csr")
            quadratic = quadratic.shift_origin(-np.resize(self.prior.coupling.offset, len(order))[order])
            quadratic = quadratic.change_variables(sparse.csr_array(coupling[order][:, order]))
        return values, quadratic

    def add_prior_means(self, quadratic: Quadratic) -> Quadratic:
        """Add the linear term of the normal priors, so that `quadratic` can be combined with priors of mean 0."""
        return replace(quadratic, linear=quadratic.linear + self.prior_mean / self.prior_scale**2)

    def build_noncentring(
        self, quadratic: Quadratic, sds: list[Array], *, rotate_first: bool = True
    ) -> PartialNoncentring:
        """Return the parameterisation for `quadratic` and normal priors with `prior_mean` and each prior's `sds`."""
        return PartialNoncentring.from_quadratic(
            self.add_prior_means(quadratic), self.expand_to_coefficients(sds), rotate_first=rotate_first
        )
