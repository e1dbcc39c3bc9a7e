"""The mode of the prior scales' marginal posterior, and the mode of the coefficients given those scales.

The coefficients are integrated out by the Laplace approximation, with each Student-t prior replaced by the normal that
has the same gradient. A zero derivative with respect to each log scale then gives the fixed point of MacKay (1992).
A prior with no hyperparameters has no scale to update, and the result is the ordinary posterior mode.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from ....exceptions import DataError
from ....inference.gaussian import Gaussian
from ....inference.noncentring import PartialNoncentring
from ....inference.optimize import NewtonSolver
from ....linalg.hessians import Quadratic
from ....priors.base import CoefficientPrior
from ....priors.hierarchical import SharedScalePrior
from ....utils.arrays import Array
from .conditional_density import ConditionalDensity, WarmStart, find_conditional_mode
from .permuted_likelihood import PermutedLikelihood

WIDE_PRIOR_SD = 5.0  # in the design's units: it shrinks no plausible effect, but keeps a separated one finite
_INITIAL_SCALE_FRACTION = 0.3  # of the hyperprior's scale; empirical
_MAX_INNER_ITERATIONS = 10  # per quadratic; empirical: they need no pass over the rows, but the quadratic is local
_MAX_SCALE_ITERATIONS = 30  # empirical: a scale that still changes is oscillating about a very flat mode
_NEGLIGIBLE_DECREMENT = 1e-6  # the square of a thousandth of a posterior sd
_MAX_SCALE_FACTOR = 3  # per update; empirical: damps the fixed point far from the mode
# At 4 sds a normal log density has decreased by 8, and a Student-t(3) by about 4.
_PROBE_SDS, _MIN_PROBE_DECREASE = 4, 5
_MIN_PROBED_SD = 0.25  # in prior scales; empirical: the likelihood bounds a coefficient with a smaller posterior sd
_MAX_PROBED_COEFFICIENTS = 32  # those with the largest sd; bounds the cost for a factor with many levels


@dataclass(frozen=True)
class MarginalMode:
    """The coefficients and prior scales at a mode, and the Laplace approximation there.

    Attributes
    ----------
    likelihood : PermutedLikelihood
        At an approximate mode, each prior is replaced by its `build_surrogate()`.
    point : ndarray of shape (parameter,)
    scales : list of ndarray
        The scale of each of `likelihood.priors`.
    last_quadratic : Quadratic or None
        The log-likelihood's expansion in the last iteration, if the search used one.
    data_fractions : tuple of ndarray of shape (column,)
        For each prior, the fraction of the posterior precision that is due to the data. Empty for a dense search.
    iterations : int
    converged : bool
    """

    likelihood: PermutedLikelihood
    point: Array
    scales: list[Array]
    last_quadratic: Quadratic | None = None
    data_fractions: tuple[Array, ...] = ()
    iterations: int = 0
    converged: bool = False

    @cached_property
    def quadratic(self) -> Quadratic:
        """The second-order expansion of the log-likelihood at the mode."""
        return self.last_quadratic or self.likelihood.compute_quadratic(self.point[None])[1]

    @cached_property
    def density(self) -> ConditionalDensity:
        """The posterior of the coefficients given `scales`."""
        return ConditionalDensity(self.likelihood, self.likelihood, self.scales)

    @property
    def coefficients(self) -> Array:
        """`point`, as `(1, contrast, column)` coefficients of the design matrix."""
        return self.likelihood.to_coefficients(self.point[None])

    @property
    def prior_sds(self) -> list[Array]:
        """For each prior, the `(column,)` sds of the normal that has the same gradient at `point`."""
        standardised = self.likelihood.standardise_points(self.point[None], self.scales)
        return [
            np.ravel(np.ones(z.shape[2]) * scale / np.sqrt(prior.compute_precision(z)))
            for prior, z, scale in zip(self.likelihood.priors, standardised, self.scales, strict=True)
        ]

    @cached_property
    def prior_variance(self) -> Array:
        """The square of `prior_sds`, for each coefficient."""
        return np.concatenate(self.likelihood.expand_to_coefficients(self.prior_sds)) ** 2

    @cached_property
    def noncentring(self) -> PartialNoncentring:
        """The map from standard normal coordinates to the Laplace approximation."""
        return self.likelihood.build_noncentring(self.quadratic, self.prior_sds)

    @cached_property
    def wide_noncentring(self) -> PartialNoncentring:
        """Like `noncentring`, with an sd of at least `WIDE_PRIOR_SD` for every heavy-tailed prior."""
        pairs = zip(self.likelihood.priors, self.prior_sds, strict=True)
        sds = [np.maximum(sd, WIDE_PRIOR_SD) if prior.is_heavy_tailed else sd for prior, sd in pairs]
        return self.likelihood.build_noncentring(self.quadratic, sds)

    def compute_log_evidence(self) -> float:
        """Return the Laplace approximation of the log posterior density of the log scales, up to a constant."""
        log_evidence = self.density.logp(self.point[None]) + self.noncentring.half_log_determinant
        for prior, scale in zip(self.likelihood.priors, self.scales, strict=True):
            if isinstance(prior, SharedScalePrior):
                log_evidence += prior.hyperprior.compute_logp(np.log(scale).reshape(1))
        return float(log_evidence[0])

    def draw_laplace(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` points from the Laplace approximation, and their log density under it, up to a constant."""
        z = rng.standard_normal((count, len(self.point)))
        return self.noncentring.map_standard_normal(z), -0.5 * np.vecdot(z, z)

    def multiply_covariance(self, gradients: Array) -> Array:
        """Return `gradients @ covariance`, for the Laplace approximation of the flattened coefficients."""
        likelihood = self.likelihood
        steps = self.noncentring.multiply_covariance(likelihood.to_point_gradients(gradients))
        origin = likelihood.to_coefficients(np.zeros_like(steps[:1]))
        return (likelihood.to_coefficients(steps) - origin).reshape(gradients.shape)

    def has_heavy_tail(self, gaussian: Gaussian | None = None) -> bool:
        """Return whether a coefficient with a fixed Student-t prior has a much heavier tail than `gaussian`.

        The posterior is evaluated `_PROBE_SDS` sds to either side, with the other coefficients at their conditional
        mean. By default, `gaussian` is the Laplace approximation.
        """
        is_candidate = [
            np.array(prior.is_heavy_tailed and not prior.hyperparameter_names) for prior in self.likelihood.priors
        ]
        if not any(is_candidate):
            return False
        if gaussian is None:
            centre, sds = self.point, np.sqrt(self.quadratic.compute_posterior_moments(self.prior_variance)[1])
        else:
            centre, sds = gaussian.centre, np.linalg.norm(gaussian.factor, axis=0)
        relative_sds = (
            np.concatenate(self.likelihood.expand_to_coefficients(is_candidate)) * sds / self.density.coefficient_scales
        )
        widest = np.argsort(-relative_sds)[:_MAX_PROBED_COEFFICIENTS]
        if not len(indices := widest[relative_sds[widest] > _MIN_PROBED_SD]):
            return False
        offsets = _PROBE_SDS * (gaussian or self.noncentring).compute_covariances(indices) / sds[indices, None]
        logps = self.density.logp(np.vstack([centre, centre + offsets, centre - offsets]))
        return bool(logps[0] - logps[1:].max() < _MIN_PROBE_DECREASE)


def find_dense_mode(likelihood: PermutedLikelihood, start: WarmStart, max_iter: int) -> MarginalMode:
    """Find the mode under a prior with no hyperparameters, with the cheaper steps that a dense Hessian allows."""
    density = ConditionalDensity.from_fixed_prior(likelihood)
    mode = find_conditional_mode(density, start, max_iter)
    if mode.is_at_infinity:
        raise DataError(
            "The posterior has no well-defined mode: the prior is nearly flat, and the columns are collinear or "
            "separate the classes. Use a smaller prior_scale, such as the default."
        )
    return MarginalMode(likelihood, mode.point, density.scales, iterations=mode.iterations, converged=mode.converged)


def find_marginal_mode(
    likelihood: PermutedLikelihood,
    class_counts: Array,
    max_iter: int,
    *,
    approximate: bool = False,
    start: MarginalMode | None = None,
    fix_scales: bool = False,
) -> MarginalMode:
    """Alternate Newton steps for the coefficients with fixed-point updates of the scales, until neither changes.

    Parameters
    ----------
    approximate : bool, default=False
        Whether to use the priors' surrogates and stop within a fraction of a posterior sd, which suffices to
        initialise a sampler.
    start : MarginalMode, optional
        The initial coefficients and scales. By default, the intercept-only model for `class_counts`.
    fix_scales : bool, default=False
        Whether to keep the initial scales.
    """
    if approximate:
        likelihood = replace(likelihood, priors=tuple(prior.build_surrogate() for prior in likelihood.priors))
    scale_tolerance, tolerance = (0.02, 0.1) if approximate else (1e-4, 1e-11)
    if start is None:
        point = likelihood.likelihood.compute_initial_point(class_counts)[likelihood.permutation]
        scales = compute_initial_scales(likelihood)
        tolerance = min(
            tolerance, 10 / likelihood.likelihood.max_abs_value
        )  # an extreme outlier makes the first steps tiny
    else:
        point, scales = start.point, start.scales
    solver = _MarginalSolver(
        MarginalMode(likelihood, point, scales), tolerance, np.inf if fix_scales else scale_tolerance
    )
    converged = solver.solve(max_iter)
    return replace(solver.mode, iterations=solver.iterations, converged=converged)


def compute_initial_scales(likelihood: PermutedLikelihood) -> list[Array]:
    """Return the scale of each of `likelihood.priors` at the start of a search."""
    return [
        np.asarray(prior.scale * (_INITIAL_SCALE_FRACTION if prior.hyperparameter_names else 1))
        for prior in likelihood.priors
    ]


def compute_scale_factor(prior: CoefficientPrior, scale: Array, z: Array, effective_count: float) -> float:
    """Return sqrt((sum(p z²) + a) / (`effective_count` + b)), which is 1 at the mode, and for a fixed `scale`.

    Here p is the prior's precision at the standardised coefficients `z`, and a - b is the derivative of the log
    hyperprior with respect to the log scale. `effective_count` is the effective number of parameters.
    """
    if not isinstance(prior, SharedScalePrior):
        return 1.0
    positive_term, negative_term = prior.hyperprior.split_gradient(scale)
    sum_of_squares = (prior.compute_precision(z) * z * z).sum()
    return np.sqrt((sum_of_squares + positive_term) / (effective_count + negative_term))


class _MarginalSolver(NewtonSolver):
    """Each step goes to `mode`: the marginal mode under the log-likelihood's quadratic at `point`.

    A scale is not updated if its log would change by less than `scale_tolerance`.
    """

    # The scales change with the step, so `decrement` does not predict the increase. A step need only avoid a decrease.
    armijo_constant = 0.0
    rounding_tolerance = 1e-10

    def __init__(self, start: MarginalMode, tolerance: float, scale_tolerance: float) -> None:
        super().__init__(start.point)
        self.mode, self.likelihood = start, start.likelihood
        self.tolerance, self.scale_tolerance = tolerance, scale_tolerance
        (self.log_likelihood,), self.quadratic = self.likelihood.compute_quadratic(start.point[None])

    def _compute_value(self, point: Array) -> float:
        return self.log_likelihood + self.likelihood.compute_log_prior(point[None], self.mode.scales)[0]

    @override
    def evaluate_trial(self, step_size: float) -> float:
        point = self.point + step_size * self.step
        (self.log_likelihood,), self.quadratic = self.likelihood.compute_quadratic(point[None])
        return self._compute_value(point)

    @override
    def accept_trial(self, step_size: float) -> bool:
        """Also stop if a negligible step overshoots, which happens only under an approximate Hessian."""
        return super().accept_trial(step_size) or (step_size < 1 and self.decrement < _NEGLIGIBLE_DECREMENT)

    @override
    def update_step(self) -> bool:
        likelihood, previous_scales, decrements = self.likelihood, self.mode.scales, []
        quadratic = likelihood.add_prior_means(self.quadratic)
        mode = MarginalMode(likelihood, self.point, previous_scales)
        for _ in range(_MAX_INNER_ITERATIONS):
            mean, variance = quadratic.compute_posterior_moments(mode.prior_variance)
            by_coefficient = np.maximum(1 - variance / mode.prior_variance, 0)
            data_fractions = tuple(values[0].mean(0) for values in likelihood.split_points(by_coefficient[None]))
            standardised = likelihood.standardise_points(mean[None], mode.scales)
            scales = list(
                map(self._update_scale, likelihood.priors, mode.scales, standardised, data_fractions, strict=True)
            )
            step = mean - mode.point
            decrements.append(float(step @ (quadratic.multiply_hessian(step[None])[0] + step / mode.prior_variance)))
            mode = MarginalMode(likelihood, mean, scales, self.quadratic, data_fractions)
            if decrements[-1] < max(decrements[0] / 1000, self.tolerance / 10):
                break
        self.mode, self.step, self.decrement = mode, mode.point - self.point, decrements[0]
        self.value = self._compute_value(self.point)
        return self.decrement < self.tolerance and all(map(np.array_equal, previous_scales, mode.scales, strict=True))

    def _update_scale(self, prior: CoefficientPrior, scale: Array, z: Array, data_fractions: Array) -> Array:
        """Multiply `scale` by `compute_scale_factor`, within bounds."""
        if self.iterations > _MAX_SCALE_ITERATIONS:
            return scale
        factor = compute_scale_factor(prior, scale, z, z.shape[1] * data_fractions.sum())
        is_changed = abs(np.log(factor)) > self.scale_tolerance
        return scale * np.clip(factor, 1 / _MAX_SCALE_FACTOR, _MAX_SCALE_FACTOR) if is_changed else scale
