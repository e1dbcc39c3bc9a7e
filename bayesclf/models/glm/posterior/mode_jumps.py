"""Markov moves between the modes that `modes.py` finds.

Each move is iterated sampling-importance resampling along a line (Tjelmeland, 2004): it draws several proposals that
depend on the line alone, and selects among them and the current state by their importance weights. The proposal is a
mixture of one component at the zero of each column on the line, and one at the peak of the likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import gammaln

from ....utils.arrays import Array, log_sum_exp
from .joint_density import NO_INDICES, JointDraws
from .marginal_mode import MarginalMode
from .modes import Line, LineProfiler, Profile
from .permuted_likelihood import PermutedLikelihood

PROPOSAL_COUNT = 4  # with two modes, both get a proposal with probability 7/8
PEAK_DOF = 4  # of the Student-t component, whose tails must be heavier than the likelihood's


@dataclass(frozen=True)
class ModeJump:
    """A move along `line`. The step from a point to the likelihood's peak is `point @ peak_slope + peak_intercept`."""

    likelihood: PermutedLikelihood
    line: Line
    peak_slope: Array  # (coefficient, contrast)
    peak_intercept: Array  # (contrast,)
    peak_covariance: Array  # (contrast, contrast)

    @classmethod
    def from_profile(cls, likelihood: PermutedLikelihood, mode: MarginalMode, profile: Profile) -> ModeJump:
        """Expand the log-likelihood at its peak on the line, where the line's columns have a wide normal prior."""
        directions = profile.line.directions
        quadratic = likelihood.compute_quadratic(profile.get_point(profile.likelihood_peak)[None])[1]
        prior_variance = profile.line.widen_prior_variance(mode)
        precision_rows = quadratic.multiply_hessian(directions) + directions / prior_variance
        covariance = np.linalg.inv(precision_rows @ directions.T)
        intercept = directions @ likelihood.add_prior_means(quadratic).linear @ covariance
        return cls(likelihood, profile.line, -precision_rows.T @ covariance, intercept, (covariance + covariance.T) / 2)

    def apply(
        self, draws: JointDraws, compute_log_posterior: Callable[[JointDraws], Array], rng: np.random.Generator
    ) -> JointDraws:
        """Return `draws`, which has one state per chain, after one move that preserves `compute_log_posterior`."""
        chain_count, contrast_count = len(draws.coefficients), len(self.peak_intercept)
        zeros = -draws.coefficients[:, self.line.indices] / self.line.ratios[:, None]  # (chain, column, contrast)
        radii = self._compute_prior_scales(draws) * np.sqrt(contrast_count) / np.abs(self.line.ratios)
        peaks = draws.coefficients @ self.peak_slope + self.peak_intercept
        peak_component = scipy.stats.multivariate_t(shape=self.peak_covariance, df=PEAK_DOF)

        shape = (PROPOSAL_COUNT, chain_count, contrast_count)
        near_peak = peaks + peak_component.rvs(shape[:2], rng).reshape(shape)
        near_zeros = zeros + radii[..., None] * _draw_radial_cauchy((PROPOSAL_COUNT, *zeros.shape), rng)
        components = np.concatenate([near_peak[:, :, None], near_zeros], axis=2)
        choices = rng.integers(components.shape[2], size=(*shape[:2], 1, 1))
        steps = np.concatenate([np.zeros((1, *shape[1:])), np.take_along_axis(components, choices, axis=2)[:, :, 0]])

        distances = np.linalg.norm(steps[:, :, None] - zeros, axis=-1)
        log_components = [
            peak_component.logpdf(steps - peaks).reshape(-1, chain_count, 1),
            _compute_radial_cauchy_logpdf(distances, radii, contrast_count),
        ]
        log_proposals = log_sum_exp(np.concatenate(log_components, axis=2), axis=2)
        candidates = self.move_draws(draws, steps)
        log_weights = compute_log_posterior(candidates).reshape(log_proposals.shape) - log_proposals
        selected = (np.nan_to_num(log_weights, nan=-np.inf) + rng.gumbel(size=log_weights.shape)).argmax(0)
        return candidates.select(selected * chain_count + np.arange(chain_count))

    def move_draws(self, draws: JointDraws, steps: Array) -> JointDraws:
        """Return `draws` after each of the `(candidate, chain, contrast)` `steps` along the line, in candidate order.

        A column's local scale changes in proportion to its coefficients, which has a Jacobian of 1 on the log scale.
        """
        coefficients = draws.coefficients + steps @ self.line.directions
        hyperparameters = np.repeat(draws.hyperparameters[None], len(steps), axis=0)
        for prior, prior_index, hyperparameter_span in self.likelihood.hyperparameter_slices:
            span = self.likelihood.spans[prior_index]
            for indices in self.line.indices:
                if not prior.has_shared_scale and span.start <= indices[0] < span.stop:
                    old_norms = np.linalg.norm(draws.coefficients[:, indices], axis=-1)
                    local_index = hyperparameter_span.stop - len(prior.columns) + indices[0] - span.start
                    hyperparameters[..., local_index] += np.log(
                        np.linalg.norm(coefficients[..., indices], axis=-1) / old_norms
                    )
        return JointDraws(np.concatenate(coefficients), np.concatenate(hyperparameters))

    def _compute_prior_scales(self, draws: JointDraws) -> Array:
        """Return the `(chain, column)` overall prior scales of the line's columns, which the move does not change."""
        indices = self.line.indices[:, 0]
        scales = np.tile(self.likelihood.prior_scale[indices], (len(draws.hyperparameters), 1))
        for _, prior_index, hyperparameter_span in self.likelihood.hyperparameter_slices:
            span = self.likelihood.spans[prior_index]
            has_prior = (span.start <= indices) & (indices < span.stop)
            scales[:, has_prior] = np.exp(draws.hyperparameters[:, [hyperparameter_span.start]])
        return scales


def build_jumps(likelihood: PermutedLikelihood, mode: MarginalMode, barriers: list[Profile]) -> list[ModeJump]:
    """Return a move across each barrier, in their order, and then one for each frozen column on a line of several."""
    profiler = LineProfiler(mode)
    collinear = [barrier.line.indices for barrier in barriers if len(barrier.line.indices) > 1]
    columns: Array = np.unique(np.vstack(collinear), axis=0) if collinear else NO_INDICES
    pivots = [pivot for pivot, indices in enumerate(columns) if indices[0] >= likelihood.n_locally_scaled]
    lines = [profiler.build_line(np.roll(columns, -pivot, axis=0)) for pivot in pivots]
    return [ModeJump.from_profile(likelihood, mode, profile) for profile in barriers + profiler.compute_profiles(lines)]


def _draw_radial_cauchy(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw vectors, along the last axis, with a uniform direction and a half-Cauchy length."""
    directions = rng.standard_normal(shape)
    return directions / np.linalg.norm(directions, axis=-1, keepdims=True) * rng.standard_cauchy((*shape[:-1], 1))


def _compute_radial_cauchy_logpdf(distances: Array, scales: Array, dimension: int) -> Array:
    """Return the log density of `scales` times a draw of `_draw_radial_cauchy`, at vectors of norm `distances`."""
    log_half_cauchy = np.log(2 / np.pi / scales) - np.log1p((distances / scales) ** 2)
    log_unit_sphere_area = np.log(2) + dimension / 2 * np.log(np.pi) - gammaln(dimension / 2)
    return log_half_cauchy - log_unit_sphere_area - (dimension - 1) * np.log(distances)
