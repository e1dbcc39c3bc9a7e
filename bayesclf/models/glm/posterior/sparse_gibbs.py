"""A Gibbs sampler for a regression with a sparse design. An iteration costs time in proportion to the nonzeros.

The prior is a scale mixture of normals, so given its scales the posterior is log-concave. An iteration updates:

1. all coefficients given the scales, by HMC (`BlockGaussian`);
2. each scale hyperparameter given the partially non-centred coefficients, by one or two leapfrog steps;
3. weakly identified coefficients, singly and in pairs, by Metropolis (`ColumnMoves`);
4. the mixing variables given the coefficients.

Every step leaves the exact posterior invariant. The approximations of the likelihood only shape the proposals.
This module imports Numba.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ....inference.block_gaussian import BlockGaussian
from ....inference.screening import ScreenedDensity
from ....inference.target import is_accepted
from ....utils.arrays import Array
from ....utils.parallel import parallel_map
from ....utils.progress import track_progress
from ..likelihood.compiled_sparse import compile_likelihood
from ..likelihood.complete import Likelihood
from ..likelihood.sparse_rows import SparseRows
from ..prior.joint import JointPrior
from .column_moves import ColumnMoves
from .scale_mixture import NoncentredScaleDensity, ScaleMixture
from .single_precision import supports_single_precision

# All are empirical.
_WARMUP_WINDOWS = 3, 3, 4, 5, 10, 15, 20  # iterations between adaptations; short while the state drifts
EXTRA_WARMUP_WINDOWS = _WARMUP_WINDOWS[-2:]
_MIN_WINDOW_FOR_MOVES = 5
_INITIAL_STEP_SIZE, _INITIAL_SCALE_STEP_SIZE = 0.2, 0.1
_OVERDISPERSION = 2.0  # the sd of the starting coefficients, over that of their normal approximation
# Step sizes are adapted to this mean clipped energy error: an acceptance rate of about 0.75 if no chain is stuck.
_TARGET_ENERGY_ERROR, _MAX_ADAPTATION_ERROR = 0.35, 5.0
_INTEGRATION_TIMES = 0.4 * math.pi, 0.7 * math.pi  # for a Gaussian, a time of pi/2 gives independent draws
_LONG_INTEGRATION_TIMES = 0.4 * math.pi, 1.3 * math.pi  # worse for most coefficients, but better for collinear ones
_MAX_STEPS = 128  # per trajectory; bounds the cost when the step size collapses
_MIN_BLOCK_SIZE = 64
# The diagonal of the Hessian overstates the information about collinear columns, so a scale update may use a fraction.
_INFORMATION_FRACTIONS = 1.0, 0.4, 0.15
_OVERRELAXED_FRACTION = 0.7  # of the updates of a scale; reflection alone would not change its distance from the mean


class SparseGibbs:
    """The state of `chain_count` chains that advance in the same array operations, and their common tuning.

    Attributes
    ----------
    coefficients : ndarray of shape (chain, contrast, column)
    log_likelihood : ndarray of shape (chain,)
        In single precision, if that decides most Metropolis tests.
    mixture : ScaleMixture
    quadratic : BlockQuadratic
    moves : ColumnMoves or None
    step_sizes : ndarray
        Of HMC, and then of each scale hyperparameter.
    information_fractions : dict of float
        For each hierarchical prior, the entry of `_INFORMATION_FRACTIONS` that its scale updates use.
    """

    def __init__(
        self, likelihood: Likelihood, prior: JointPrior, class_counts: Array, chain_count: int, rng: np.random.Generator
    ) -> None:
        is_supported = supports_single_precision(likelihood)
        self._single_precision_likelihood = compile_likelihood(likelihood, np.float32) if is_supported else None
        likelihood = compile_likelihood(likelihood)
        self.likelihood, self.rows, self.rng = likelihood, SparseRows(likelihood), rng
        self.mixture = ScaleMixture.draw_initial(prior, chain_count, rng)
        self._integration_times = _INTEGRATION_TIMES
        self.moves: ColumnMoves | None = None
        self._compute_gradient = likelihood.make_gradient_function()
        self._scale_indices = [
            (index, position)
            for index, component in enumerate(prior.components)
            for position in range(len(component.hyperparameter_names))
        ]
        self.step_sizes = np.r_[_INITIAL_STEP_SIZE, np.full(len(self._scale_indices), _INITIAL_SCALE_STEP_SIZE)]
        self.information_fractions = dict.fromkeys(self.mixture.hyperparameters, 1.0)
        start = likelihood.compute_initial_point(class_counts)[None]
        self._fit_quadratic(start)
        points = start + _OVERDISPERSION * self._build_gaussian().draw_velocities(rng)
        self.coefficients = points.reshape(chain_count, likelihood.n_contrasts, -1)
        self._screen_likelihood()

    @property
    def _points(self) -> Array:
        return self.coefficients.reshape(len(self.coefficients), -1)

    def _fit_quadratic(self, points: Array) -> None:
        """Expand the likelihood about `points`, with a dense block whose factorisation is a tenth of an iteration."""
        block_size = max(round(self.rows.estimate_iteration_time() ** (1 / 3) * 0.8), _MIN_BLOCK_SIZE)
        self.quadratic = self.rows.compute_quadratic(points, self.mixture.compute_variances().mean((0, 1)), block_size)

    def _build_gaussian(self) -> BlockGaussian:
        contrast_count = self.likelihood.n_contrasts
        precision = np.tile(1 / self.mixture.compute_variances()[:, 0], contrast_count)
        return BlockGaussian(self.quadratic, np.tile(self.mixture.mean, contrast_count), precision)

    def _screen_likelihood(self) -> None:
        """Measure the rounding error of the single-precision likelihood at the current points."""
        self._density = ScreenedDensity.from_densities(self.likelihood, self._single_precision_likelihood, self._points)
        self.log_likelihood = self._density.logp(self._points)

    def _test_proposals(self, proposals: Array, partial_log_ratios: Array) -> tuple[Array, Array]:
        """Move each chain to its proposal with the Metropolis probability, and return the mask and the log ratios.

        `partial_log_ratios` are the log acceptance ratios without that of the likelihood.
        """
        points, log_uniforms = proposals.reshape(len(proposals), -1), -self.rng.standard_exponential(len(proposals))
        log_likelihood = self._density.logp(points)
        log_ratios = partial_log_ratios + log_likelihood - self.log_likelihood
        if self._density.is_undecided(log_ratios, log_uniforms).any():
            log_ratios = partial_log_ratios + self._density.compute_exact_differences(self._points, points)
        accepted = is_accepted(log_ratios, log_uniforms)
        np.copyto(self.coefficients, proposals.reshape(self.coefficients.shape), where=accepted[:, None, None])
        self.log_likelihood = np.where(accepted, log_likelihood, self.log_likelihood)
        return accepted, log_ratios

    def _update_coefficients(self, step_size: float) -> Array:
        """Apply one HMC trajectory, and return its energy errors."""
        gaussian, time = self._build_gaussian(), self.rng.uniform(*self._integration_times)
        velocities, step_count = gaussian.draw_velocities(self.rng), min(math.ceil(time / step_size), _MAX_STEPS)
        time = min(time, step_count * step_size)
        points, end_velocities = gaussian.integrate(self._compute_gradient, self._points, velocities, time, step_count)
        start_energy = gaussian.compute_energy(self._points, velocities)
        return -self._test_proposals(points, start_energy - gaussian.compute_energy(points, end_velocities))[1]

    def _build_scale_density(self, index: int, information_fraction: float) -> NoncentredScaleDensity:
        """Non-centre prior `index` by `quadratic`, or by a fraction of its curvature with the maximum at its origin."""
        quadratic = self.quadratic
        if information_fraction < 1:
            diagonal = information_fraction * quadratic.diagonal
            quadratic = quadratic._replace(gradient=np.zeros_like(diagonal), diagonal=diagonal)
        return NoncentredScaleDensity(self.mixture, index, self.coefficients, quadratic, self._compute_gradient)

    def _estimate_scale_precisions(self) -> Array:
        """Return the `(prior, information fraction)` mean squared gradients of the overall log scales.

        In equilibrium, they estimate the conditional precisions. A scale mixes fastest where that is smallest.
        """
        precisions = np.empty((len(self.information_fractions), len(_INFORMATION_FRACTIONS)))
        for row, index in enumerate(self.information_fractions):
            for column, fraction in enumerate(_INFORMATION_FRACTIONS):
                gradients = self._build_scale_density(index, fraction).evaluate_start().gradient
                precisions[row, column] = np.mean(gradients[:, 0] ** 2)
        return precisions

    def _update_scale(self, index: int, position: int, step_size: float, step_count: int) -> Array:
        """Apply a leapfrog trajectory to hyperparameter `position` of prior `index`, and return its energy errors."""
        density = self._build_scale_density(index, self.information_fractions[index])
        start = end = density.evaluate_start()
        start_momentum = momentum = self.rng.standard_normal(len(self.coefficients))
        for _ in range(step_count):
            momentum, proposal = momentum + step_size / 2 * end.gradient[:, position], end.hyperparameters.copy()
            proposal[:, position] += step_size * momentum
            end = density.evaluate(proposal)
            momentum = momentum + step_size / 2 * end.gradient[:, position]
        partial_log_ratios = density.compute_log_prior_ratio(start, end) + (start_momentum**2 - momentum**2) / 2
        accepted, log_ratios = self._test_proposals(end.coefficients, partial_log_ratios)
        updated = {index: np.where(accepted[:, None], end.hyperparameters, start.hyperparameters)}
        self.mixture = replace(self.mixture, hyperparameters=self.mixture.hyperparameters | updated)
        return -log_ratios

    @np.errstate(all="ignore")
    def advance(self, *, overrelaxes: bool = True) -> Array:
        """Make one iteration, and return the `(step size, chain)` energy errors, with infinity for NaN.

        One tuned leapfrog step draws a scale almost independently from its conditional posterior, and two reflect it
        about the conditional mean. Such over-relaxation (Adler, 1981) doubles its speed if that posterior is narrow.
        """
        step_count = 1 + (overrelaxes and self.rng.random() < _OVERRELAXED_FRACTION)
        errors = [self._update_coefficients(float(self.step_sizes[0]))]
        for (index, position), step_size in zip(self._scale_indices, self.step_sizes[1:], strict=True):
            errors.append(self._update_scale(index, position, step_size, step_count))
        if self.moves is not None:
            self._test_proposals(*self.moves.propose(self.coefficients, self.mixture, self.rng))
        self.mixture = self.mixture.update_local_scales(self.coefficients, self.rng)
        return np.fmin(errors, np.inf)

    def lengthen_trajectories(self) -> None:
        """Tune HMC for the slowest coefficients, at a cost to the others that thinning offsets."""
        self._integration_times = _LONG_INTEGRATION_TIMES

    def adapt(self, length: int, *, chooses_fractions: bool) -> None:
        """Adapt the step sizes in each of `length` iterations, and then the proposals and `information_fractions`."""
        states, precisions = [], []
        for remaining in reversed(range(length)):
            errors = self.advance(overrelaxes=False).clip(0, _MAX_ADAPTATION_ERROR).mean(1)
            excess = np.exp(-errors) - math.exp(-_TARGET_ENERGY_ERROR)
            self.step_sizes = np.minimum(self.step_sizes * np.exp(2 * excess / math.sqrt(length)), math.pi)
            if remaining % 3 == 0 and 2 * remaining < length:
                states.append(self._points.copy())
            if chooses_fractions:
                precisions.append(self._estimate_scale_precisions())
        if chooses_fractions:
            fractions = np.take(_INFORMATION_FRACTIONS, np.mean(precisions, axis=0).argmin(1))
            self.information_fractions = dict(zip(self.information_fractions, fractions, strict=True))
        self._fit_quadratic(np.vstack(states))
        self._screen_likelihood()
        if length >= _MIN_WINDOW_FOR_MOVES:
            self.moves = ColumnMoves.from_quadratic(self.rows, self.mixture, self.quadratic, self.rng)


def warm_up(samplers: list[SparseGibbs], windows: tuple[int, ...] = _WARMUP_WINDOWS) -> None:
    """Tune each sampler in its own thread. The last window adapts the step sizes to the choices of the one before."""
    for index, length in enumerate(track_progress(windows, "Warming up")):
        adapt = partial(SparseGibbs.adapt, length=length, chooses_fractions=index == len(windows) - 2)
        list(parallel_map(adapt, samplers))
