"""The posterior of a regression's coefficients given the prior scales, and its mode under a dense Hessian.

If the prior has no hyperparameters, this is the full posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....inference.optimize import Mode, compute_negative_hessian, find_mode
from ....inference.target import Derivatives, LogDensity
from ....priors.defaults import DEFAULT_SCALE
from ....utils.arrays import Array
from ..likelihood.builder import DistributedLikelihood
from ..likelihood.complete import SUBSAMPLE_STEP, Likelihood
from ..prior.joint import JointPrior
from .joint_density import JointDraws
from .permuted_likelihood import PermutedLikelihood

# Empirical: up to this many coefficients, or below this many design elements, a Hessian costs about one gradient.
_SMALL_COEFFICIENT_COUNT, _SMALL_ELEMENT_COUNT = 16, 20_000


@dataclass(frozen=True)
class ConditionalDensity:
    """The log posterior density of points that are ordered as in `likelihood`.

    With no hyperparameters, it replaces `JointDensity` in HMC, without the cost of a change of variables.

    Attributes
    ----------
    target : LogDensity
        `likelihood`, or a surrogate for it.
    likelihood : PermutedLikelihood
    scales : list of ndarray
        The scale of each of `likelihood.priors`.
    """

    target: LogDensity
    likelihood: PermutedLikelihood
    scales: list[Array]

    @classmethod
    def from_fixed_prior(cls, likelihood: PermutedLikelihood) -> ConditionalDensity:
        """Return the exact posterior under a prior with no hyperparameters."""
        return cls(likelihood, likelihood, [np.asarray(prior.scale) for prior in likelihood.priors])

    @cached_property
    def coefficient_scales(self) -> Array:
        """The `(parameter,)` prior scale of each coefficient."""
        return np.concatenate(self.likelihood.expand_to_coefficients(self.scales))

    def _compute_prior_precisions(self, deviations: Array) -> Array:
        """Return p such that the log prior's gradient is `-p * deviations`, for points minus the prior mean."""
        precisions = np.empty(deviations.shape)
        standardised = self.likelihood.split_points(deviations / self.coefficient_scales)
        for prior, z, out in zip(
            self.likelihood.priors, standardised, self.likelihood.split_points(precisions), strict=True
        ):
            out[:] = prior.compute_precision(z)
        return precisions / self.coefficient_scales**2

    def _compute_log_prior(self, points: Array) -> Array:
        return self.likelihood.compute_log_prior(points, self.scales) - np.log(self.coefficient_scales).sum()

    def logp(self, points: Array) -> Array:
        """Return the log-likelihood plus the normalised log prior, for each of `(point, parameter)` points."""
        return self.target.logp(points) + self._compute_log_prior(points)

    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        """Return the derivatives under the exact likelihood, whose Hessian must be dense.

        The prior contributes the precision of the normal with the same gradient, which is always positive.
        """
        order, deviations = self.likelihood.permutation, points - self.likelihood.prior_mean
        coefficients = self.likelihood.to_coefficients(points).reshape(points.shape)
        values, gradient, negative_hessian = self.likelihood.likelihood.compute_derivatives(coefficients, with_hessian)
        precisions = self._compute_prior_precisions(deviations)
        if negative_hessian is not None:
            negative_hessian = negative_hessian.take(order, 0).take(order, 1) + np.diag(precisions.sum(0) / len(points))
        gradient = gradient[order] - (precisions * deviations).sum(0) / len(points)
        return Derivatives(values + self._compute_log_prior(points), gradient, negative_hessian)

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from `(point, parameter)` points to their gradients."""
        target_gradient, mean = self.target.make_gradient_function(), self.likelihood.prior_mean
        if self.likelihood.prior.is_normal:
            precisions = self.coefficient_scales**-2
            return lambda points: target_gradient(points) + (mean - points) * precisions

        def compute_gradients(points: Array) -> Array:
            deviations = points - mean
            return target_gradient(points) - deviations * self._compute_prior_precisions(deviations)

        return compute_gradients

    def to_draws(self, points: Array) -> JointDraws:
        """Return `points` as draws with no hyperparameters."""
        return JointDraws(points, points[:, :0])

    def to_points(self, draws: JointDraws, rng: np.random.Generator) -> Array:
        """Invert `to_draws`. Unlike `JointDensity`, this needs no random numbers."""
        return draws.coefficients


class WarmStart(NamedTuple):
    """The arguments `start`, `initial_hessian` and `refresh_interval` of `find_mode`, for a likelihood."""

    point: Array
    initial_hessian: Array | None = None
    refresh_interval: int = 0


def compute_warm_start(likelihood: Likelihood | DistributedLikelihood, class_counts: Array) -> WarmStart:
    """Start from a fit to a subsample if there are many rows, and otherwise from the intercept-only model."""
    null_point = likelihood.compute_initial_point(class_counts)
    if isinstance(likelihood, DistributedLikelihood):  # reading the partitions costs more than a Hessian
        return WarmStart(null_point)
    interval = _choose_refresh_interval(likelihood)
    if (subsample := likelihood.subsample) is not None:
        prior = JointPrior.from_normal(np.zeros(likelihood.n_columns), np.full(likelihood.n_columns, DEFAULT_SCALE))
        density = ConditionalDensity.from_fixed_prior(PermutedLikelihood.from_likelihood(subsample, prior))
        start = compute_warm_start(subsample, class_counts / SUBSAMPLE_STEP)
        mode = find_conditional_mode(density, start, max_iter=30, tolerance=1)  # within one posterior sd
        hessian = (
            compute_negative_hessian(density, mode.point) if mode.negative_hessian is None else mode.negative_hessian
        )
        return WarmStart(mode.point, SUBSAMPLE_STEP * hessian, interval)
    return WarmStart(null_point, likelihood.approximate_initial_hessian(class_counts) if interval else None, interval)


def _choose_refresh_interval(likelihood: Likelihood) -> int:
    """Return the number of L-BFGS steps between two Hessians. Empirical: about the ratio of their costs."""
    size = likelihood.n_columns * likelihood.n_contrasts
    is_small_problem = size <= _SMALL_COEFFICIENT_COUNT or likelihood.n_rows * size < _SMALL_ELEMENT_COUNT
    is_small_problem &= likelihood.subsample is None  # a subsample's Hessian is nearly exact
    return 0 if is_small_problem or not likelihood.is_linear else min(60, 12 + size * likelihood.n_contrasts // 60)


def find_conditional_mode(
    density: ConditionalDensity, start: WarmStart, max_iter: int, tolerance: float = 1e-12
) -> Mode:
    """Maximise `density` from `start`, which is in the design's column order and does not include the prior."""
    order, hessian = density.likelihood.permutation, start.initial_hessian
    if hessian is not None:
        hessian = hessian.take(order, 0).take(order, 1) + np.diag(density.coefficient_scales**-2)
    return find_mode(
        density,
        start.point[order],
        max_iter=max_iter,
        refresh_interval=start.refresh_interval,
        initial_hessian=hessian,
        tolerance=tolerance,
        max_abs_value=density.likelihood.likelihood.max_abs_value,
    )
