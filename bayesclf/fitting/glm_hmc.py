"""Adaptive HMC for a regression: initialisation, pilot runs, main runs and retries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..inference.diagnostics import SamplingAttempt, count_superchains
from ..inference.gaussian import Gaussian, LowRankGaussian
from ..inference.hmc import HMCTuning, draw_dispersed_starts, run_hmc
from ..inference.importance import resample_in_order
from ..inference.subchains import SubchainLayout
from ..inference.target import Chains
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.posterior.conditional_density import ConditionalDensity
from ..models.glm.posterior.joint_density import NO_INDICES, JointDensity, JointDraws
from ..models.glm.posterior.marginal_mode import MarginalMode
from ..models.glm.posterior.mode_jumps import ModeJump, build_jumps
from ..models.glm.posterior.modes import Modes
from ..models.glm.posterior.permuted_likelihood import PermutedLikelihood
from ..models.glm.posterior.single_precision import build_single_precision_density, compute_log_likelihoods
from ..models.glm.posterior.surrogate import RowPartition, SurrogateLikelihood
from ..utils.arrays import Array, compute_stride, safe_divide
from ..utils.parameters import Parameters
from .driver import SAFETY_FACTOR, Sampler, SamplerRun

# All of these are empirical. They trade the cost of the adaptation against the ESS of the main run.
_PILOT_TUNING = HMCTuning(warmup_iterations=12, target_accept=0.8)
_LATER_PILOT_TUNING = HMCTuning(warmup_iterations=6, target_accept=0.8)  # starts from adapted states and step size
_MAIN_TUNING = HMCTuning(warmup_iterations=10, target_accept=0.9, refines_steps=True)
_SHORT_TUNING = _MAIN_TUNING._replace(target_accept=0.8, trajectory_factor=0.75)  # independent, not antithetic, draws
_GAUSSIAN_START_TUNING = HMCTuning(warmup_iterations=16, target_accept=0.92)  # its warm-up replaces the pilot runs
_MAX_PILOTS = 8  # even if the scales still drift
_PILOT_DRAWS, _MIN_PILOT_LENGTH = 512, 8  # over all subchains; of each one
_BATCH_SIZE = 64  # draws over which a Hessian is averaged, or whose gradients are computed together
_MAX_ADAPTATION_DRAWS = 1000  # a longer run is thinned to this many for `adapt`
_MIN_ACCEPTANCE_RATE = 0.2  # a subchain with a lower one is stuck
_LARGE_STEP_SIZE, _LOW_AUTOCORRELATION = 1.0, 0.38  # either shows that the posterior is nearly Gaussian
_LONG_TRAJECTORY_FACTORS = (
    1.5,
    2.5,
)  # for one that is not: the range of 1 / step size, which grows with the difficulty
_INITIAL_SURROGATE_ERROR_SD, _MAX_SURROGATE_ERROR_SD = 0.6, 0.3  # at Laplace draws; at posterior draws
_MAX_TUNINGS, _MAX_SEGMENTS = 4, 3  # before NUTS is tried; consecutive runs under each tuning
_MAX_GROWTH_FACTOR = 3  # of the integration time between tunings, since the coordinates improve too
_MAX_TRAJECTORY_FACTOR, _MAX_THINNING = 4.0, 32  # bound the cost of a retry
_RETRY_TARGET_ACCEPT = 0.94  # the minimum in a retry


class Segment(NamedTuple):
    """Draws with the chains concatenated, their `(draw,)` statistics, and whether any resampling was reliable."""

    draws: JointDraws
    stats: dict[str, Array]
    has_reliable_weights: bool


@dataclass
class AdaptiveHMC:
    """The state of the subchains, and the coordinates, mass matrix and step size that are adapted to their draws.

    Attributes
    ----------
    partition : RowPartition
        The likelihood, and the subsets of rows for its surrogates.
    shape : tuple of int
        The number of chains, and of draws in each.
    rng : np.random.Generator
    density : JointDensity or ConditionalDensity
        The target of HMC, in the current coordinates.
    gaussian : Gaussian or LowRankGaussian
        An approximation of `density`. Its covariance is the inverse mass matrix.
    states : JointDraws
        Where the subchains continue, ordered by superchain.
    adaptation_draws : JointDraws
        The draws to which `adapt` fits.
    tuning : HMCTuning
        That of the first main run.
    step_size : float
        That of the last run, from which the next one starts.
    is_dense : bool
        Whether the prior is fixed and a dense mass matrix is affordable.
    jumps : list of ModeJump
        The moves between modes that precede each trajectory.
    frozen_indices : ndarray of int
        The coefficients that only `jumps` move.
    """

    partition: RowPartition
    shape: tuple[int, int]
    rng: np.random.Generator
    density: JointDensity | ConditionalDensity
    gaussian: Gaussian | LowRankGaussian
    states: JointDraws
    adaptation_draws: JointDraws
    tuning: HMCTuning
    step_size: float
    is_dense: bool
    jumps: list[ModeJump] = field(default_factory=list)
    frozen_indices: Array = field(default_factory=NO_INDICES.copy)

    @classmethod
    def from_gaussian(
        cls, density: ConditionalDensity, gaussian: Gaussian, shape: tuple[int, int], rng: np.random.Generator
    ) -> AdaptiveHMC:
        """Initialise a unimodal posterior with no hyperparameters from its `gaussian` approximation."""
        starts = draw_dispersed_starts(density.make_gradient_function(), gaussian, count_superchains(shape[0]), rng)
        draws = density.to_draws(gaussian.map_standard_normal(rng.standard_normal((_BATCH_SIZE, starts.shape[1]))))
        partition, tuning = RowPartition(density.likelihood, density.likelihood), _GAUSSIAN_START_TUNING
        return cls(
            partition, shape, rng, density, gaussian, density.to_draws(starts), draws, tuning, tuning.step_size, True
        )

    @classmethod
    def from_modes(
        cls,
        modes: Modes,
        partition: RowPartition,
        shape: tuple[int, int],
        rng: np.random.Generator,
        *,
        is_dense: bool = False,
    ) -> AdaptiveHMC:
        """Fit the coordinates to the first of `modes`, and start the superchains dispersed over all of them."""
        mode, likelihood = modes.estimates[0], partition.inliers
        jumps = build_jumps(likelihood, mode, modes.barriers)
        frozen = np.unique(np.concatenate([NO_INDICES, *(jump.line.indices.ravel() for jump in jumps)]))
        frozen = frozen[frozen >= likelihood.n_locally_scaled]  # a local scale adapts the coordinates to each mode
        draws = _draw_near_mode(likelihood, mode, 2 * _BATCH_SIZE, rng)
        target = partition.select_target(draws.coefficients[:_BATCH_SIZE], mode.quadratic, _INITIAL_SURROGATE_ERROR_SD)
        density = JointDensity.from_draws(
            target, likelihood, mode.quadratic, draws, are_sampled=False, frozen_indices=frozen
        )
        size = len(mode.point)
        hyperparameters = density.to_points(draws, rng)[:, size : density.free_size]
        gaussian = LowRankGaussian.from_diagonal(
            np.r_[np.zeros(size), hyperparameters.mean(0)], np.r_[np.ones(size), hyperparameters.std(0)]
        )
        count, gradient = count_superchains(shape[0]), density.make_gradient_function()
        frozen_values = np.tile(mode.point[frozen], (count, 1))
        starts = draw_dispersed_starts(
            lambda points: gradient(np.hstack([points, frozen_values])), gaussian, count, rng
        )
        states = density.to_draws(np.hstack([starts, frozen_values]))
        states = _distribute_over_modes(states, likelihood, modes, jumps, rng)
        return cls(partition, shape, rng, density, gaussian, states, draws, _MAIN_TUNING, 0.4, is_dense, jumps, frozen)

    @property
    def uses_quadratic(self) -> bool:
        """Whether the target approximates some rows by a quadratic."""
        return self.density.target is not self.partition.inliers

    def plan_subchains(self, max_count: int | None = None) -> SubchainLayout:
        """Return the layout for the current target, from an empirical model of a gradient's nanoseconds."""
        likelihood, target, size = self.partition.inliers, self.density.target, len(self.gaussian.centre)
        if isinstance(self.density, ConditionalDensity):
            overhead, cost = 25_000 * min(likelihood.n_contrasts, 2), 10 * size + size**2 / 40
        else:
            rotation_cost = (size - likelihood.n_diagonal_coefficients) ** 2 / (40 if likelihood.is_wide else 20)
            overhead, cost = 60_000 * len(likelihood.priors), 25 * size + rotation_cost
        exact = target.exact if isinstance(target, SurrogateLikelihood) else target
        if isinstance(exact, PermutedLikelihood) and isinstance(exact.likelihood, Likelihood):
            cost += exact.likelihood.gradient_cost
        return SubchainLayout.from_costs(self.shape[0], overhead, cost, max_count)

    def _apply_jumps(self, points: Array) -> Array:
        assert isinstance(self.density, JointDensity)
        draws = self.density.to_draws(points)
        for jump in self.jumps:
            draws = jump.apply(draws, self.density.compute_log_posterior, self.rng)
        return self.density.to_points(draws, self.rng)

    def _run_subchains(self, layout: SubchainLayout, length: int, tuning: HMCTuning, label: str) -> Chains:
        """Advance each subchain by `length` draws, and update `step_size`, `adaptation_draws` and `states`."""
        count = layout.subchain_count
        tuning = tuning._replace(step_size=self.step_size, thread_count=layout.thread_count)
        start = self.density.to_points(
            self.states.select(layout.assign_states(len(self.states.coefficients))), self.rng
        )
        transition = self._apply_jumps if self.jumps else None
        approximation = build_single_precision_density(self.density)
        subchains = run_hmc(
            self.density, self.gaussian, start, length, tuning, self.rng, label, transition, approximation
        )
        self.step_size = float(subchains.stats["step_size"][0, 0])
        acceptance_rates = subchains.stats["acceptance_rate"].mean(1)
        is_moving = acceptance_rates >= min(_MIN_ACCEPTANCE_RATE, np.median(acceptance_rates))
        thinned = subchains.points[is_moving, :: -compute_stride(count * length, _MAX_ADAPTATION_DRAWS)][:, ::-1]
        if thinned[..., 0].size >= _BATCH_SIZE:
            self.adaptation_draws = self.density.to_draws(thinned.swapaxes(0, 1).reshape(-1, start.shape[1]))
        # A stuck subchain continues from the one with the highest acceptance rate in its superchain.
        superchains = np.arange(count).reshape(count_superchains(self.shape[0]), -1)
        best = (superchains[:, 0] + acceptance_rates[superchains].argmax(1)).repeat(superchains.shape[1])
        self.states = self.density.to_draws(subchains.points[np.where(is_moving, np.arange(count), best), -1])
        return subchains

    def adapt(self, max_error_sd: float = 0.0) -> None:
        """Fit the target, coordinates and mass matrix to `adaptation_draws`; see `RowPartition.select_target`."""
        likelihood, draws = self.partition.inliers, self.adaptation_draws
        expansion_points = draws.coefficients[:: max(1, len(draws.coefficients) // _BATCH_SIZE)]
        log_likelihoods, quadratic = likelihood.compute_quadratic(expansion_points)
        target = self.partition.select_target(expansion_points, quadratic, max_error_sd, log_likelihoods)
        density = JointDensity.from_draws(
            target, likelihood, quadratic, draws, are_sampled=True, frozen_indices=self.frozen_indices
        )
        points = density.to_points(draws, self.rng)
        batches = np.array_split(points, math.ceil(len(points) / _BATCH_SIZE))
        gradients = np.vstack(list(map(density.make_gradient_function(), batches))).astype(float)
        # The non-centring decorrelates coefficients that share a scale. The rest is noise unless the draws are many.
        is_decorrelated = all(prior.has_shared_scale for prior in likelihood.priors)
        is_diagonal = is_decorrelated and 2 * density.free_size >= len(points)
        gaussian = LowRankGaussian.fit(points[:, : density.free_size], gradients, is_diagonal=is_diagonal)
        self.density, self.gaussian = density, gaussian
        if self.is_dense and not self.jumps and density.tail_transform is None:
            # The change of variables is then affine, and is cheaper as a factor of the mass matrix.
            offsets = np.eye(density.free_size + 1, density.free_size, -1) @ gaussian.factor
            images = density.to_draws(gaussian.centre + offsets).coefficients
            self.density = replace(ConditionalDensity.from_fixed_prior(likelihood), target=target)
            self.gaussian = Gaussian(images[0], images[1:] - images[0])

    def run_pilot(self, tuning: HMCTuning = _PILOT_TUNING) -> bool:
        """Make a short run and adapt to it. Return whether it mixed like a Gaussian."""
        layout = self.plan_subchains(_PILOT_DRAWS // _MIN_PILOT_LENGTH)
        length = max(_MIN_PILOT_LENGTH, _PILOT_DRAWS // layout.subchain_count)
        points = self._run_subchains(layout, length, tuning, "Warming up").points
        self.adapt(_MAX_SURROGATE_ERROR_SD)
        centred = points - points.mean((0, 1))
        autocorrelations = safe_divide((centred[:, 1:] * centred[:, :-1]).mean((0, 1)), centred.var((0, 1)), 1)
        return self.step_size > _LARGE_STEP_SIZE or autocorrelations.max() < _LOW_AUTOCORRELATION

    def warm_up(self, *, has_heavy_tail: bool = False) -> None:
        """Make pilot runs until the overall scales stop drifting, and choose the trajectory length.

        The first run has no tail transform and under-samples a heavy tail, so with one there are at least two.
        """
        scale_indices = [entry.span.start for entry in self.partition.inliers.hyperparameter_slices]
        for pilot_index in range(_MAX_PILOTS):
            previous_medians = np.median(self.adaptation_draws.hyperparameters[:, scale_indices], axis=0)
            mixes_well = self.run_pilot(_LATER_PILOT_TUNING if pilot_index else _PILOT_TUNING)
            log_scales = self.adaptation_draws.hyperparameters[:, scale_indices]
            drift = np.abs(np.median(log_scales, axis=0) - previous_medians) / log_scales.std(0)
            has_tail_transform = isinstance(self.density, JointDensity) and self.density.tail_transform is not None
            may_stop = pilot_index > 0 or (mixes_well and not has_tail_transform and not has_heavy_tail)
            if may_stop and drift.max(initial=0) < (1 if mixes_well else 0.4):
                break
        if self.plan_subchains().is_expensive:
            # Longer trajectories give about the same ESS per gradient, and `sample_hmc` extends a run as needed.
            self.tuning = _SHORT_TUNING if mixes_well else _MAIN_TUNING
        else:
            long_factor = float(np.clip(1 / self.step_size, *_LONG_TRAJECTORY_FACTORS))
            self.tuning = _MAIN_TUNING._replace(trajectory_factor=1.0 if mixes_well else long_factor)

    def sample(self, tuning: HMCTuning) -> Segment:
        """Continue the subchains for one chain length, and resample the draws if the target is a surrogate."""
        # A quadratic is cheap, so all its draws are kept and resampling does the thinning.
        oversampling = tuning.thinning if self.uses_quadratic else 1
        layout, chain_length = self.plan_subchains(), oversampling * self.shape[1]
        tuning = tuning._replace(thinning=tuning.thinning // oversampling)
        subchains = self._run_subchains(layout, layout.get_subchain_length(chain_length), tuning, "Sampling")
        draws = self.density.to_draws(layout.concatenate_subchains(subchains.points, chain_length))
        stats = {name: layout.concatenate_subchains(values, chain_length) for name, values in subchains.stats.items()}
        if self.density.target is self.partition.full:
            return Segment(draws, stats, True)
        log_likelihoods = compute_log_likelihoods(self.partition.full, draws.coefficients)
        log_weights = log_likelihoods - self.density.target.logp(draws.coefficients)
        stats |= {"log_weight": log_weights, "lp": stats["lp"] + log_weights, "energy": stats["energy"] - log_weights}
        indices, is_reliable = resample_in_order(log_weights, math.prod(self.shape), self.rng)
        return Segment(draws.select(indices), {name: values[indices] for name, values in stats.items()}, is_reliable)


def sample_hmc(hmc: AdaptiveHMC, to_parameters: Callable[[JointDraws], Parameters]) -> Sampler:
    """Yield main runs of `hmc`, whose draws `to_parameters` converts.

    A run that is only too short is extended by another segment. After any other rejection, `hmc` adapts to the draws
    and drops its quadratic surrogate or, if it has none, gets a more conservative tuning.
    """
    is_in_memory = isinstance(hmc.partition.full.likelihood, Likelihood)
    hint = (
        "The posterior has separated modes. Use prior='weak', drop collinear columns, or raise `draws`."
        if is_in_memory
        else "The posterior is too far from normal for the sampler that works on partitions. Merge rare levels, "
        "use a tighter prior, or fit a table in memory."
    )
    tuning, attempt = hmc.tuning, None
    for tuning_index in range(_MAX_TUNINGS if is_in_memory else _MAX_TUNINGS - 1):
        if attempt is not None:
            used_quadratic = hmc.uses_quadratic
            hmc.adapt()
            tuning = _choose_retry_tuning(tuning, attempt) if hmc.uses_quadratic == used_quadratic else tuning
        segments: list[Segment] = []
        while len(segments) < _MAX_SEGMENTS:
            segments.append(hmc.sample(tuning._replace(warmup_iterations=0) if segments else tuning))
            draws, stats, has_reliable_weights = _merge_segments(segments, hmc.shape)
            layout = hmc.plan_subchains()
            attempt = yield SamplerRun(
                "hmc",
                tuning._replace(step_size=hmc.step_size, thread_count=layout.thread_count)._asdict(),
                to_parameters(draws),
                {name: values.reshape(hmc.shape) for name, values in stats.items()},
                thinning=tuning.thinning * len(segments),
                subchain_length=layout.get_subchain_length(hmc.shape[1]),
                has_reliable_weights=has_reliable_weights,
                is_final_fallback=tuning_index == _MAX_TUNINGS - 1,
                hint=hint,
            )
            required_segments = attempt.required_length_ratio * len(segments)
            if (
                attempt.diagnostics.has_failed_sampler_checks
                or not has_reliable_weights
                or required_segments > _MAX_SEGMENTS
            ):
                break


def _merge_segments(segments: list[Segment], shape: tuple[int, int]) -> Segment:
    """Concatenate consecutive segments of `(chain, draw)` = `shape` within each chain, and thin them to that shape."""
    if len(segments) == 1:
        return segments[0]

    def merge(*arrays: Array) -> Array:
        by_chain = [values.reshape(*shape, *values.shape[1:]) for values in arrays]
        return np.concatenate(np.concatenate(by_chain, axis=1)[:, :: len(arrays)])

    draws, stats, are_reliable = zip(*segments, strict=True)
    merged_stats = {name: merge(*(values[name] for values in stats)) for name in stats[0]}
    return Segment(JointDraws(*map(merge, *draws, strict=True)), merged_stats, all(are_reliable))


def _choose_retry_tuning(tuning: HMCTuning, attempt: SamplingAttempt) -> HMCTuning:
    """Return the tuning for a retry, with smaller steps and a longer integration time per stored draw.

    Trajectories are lengthened first, and thinning supplies the rest. After divergences, the target rejection rate is
    halved.
    """
    growth_factor = SAFETY_FACTOR * min(max(attempt.required_length_ratio, 1), _MAX_GROWTH_FACTOR)
    time_per_draw = growth_factor * tuning.trajectory_factor * tuning.thinning
    trajectory_factor = min(time_per_draw, _MAX_TRAJECTORY_FACTOR)
    thinning = math.ceil(time_per_draw / trajectory_factor - 0.25)  # a deficit of a quarter is within SAFETY_FACTOR
    halved_rejection = (1 + tuning.target_accept) / 2
    return HMCTuning(
        warmup_iterations=tuning.warmup_iterations + 10,
        target_accept=halved_rejection
        if attempt.diagnostics.has_failed_sampler_checks
        else max(tuning.target_accept, _RETRY_TARGET_ACCEPT),
        thinning=min(thinning, _MAX_THINNING),
        trajectory_factor=trajectory_factor,
        refines_steps=True,
    )


def _draw_near_mode(
    likelihood: PermutedLikelihood, mode: MarginalMode, count: int, rng: np.random.Generator
) -> JointDraws:
    """Draw coefficients from the Laplace approximation, and each log scale from a normal about its mode."""
    coefficients, _ = mode.draw_laplace(count, rng)
    hyperparameters = [np.empty((count, 0))]
    for prior, index, _ in likelihood.hyperparameter_slices:
        # Each effective parameter adds 2 to the Fisher information of a log scale; 4 stands for the hyperprior.
        information = 2 * likelihood.n_contrasts * mode.data_fractions[index].sum() + 4
        log_scales = rng.normal(np.log(mode.scales[index]), 1 / math.sqrt(information), count)
        hyperparameters.append(prior.draw_initial_hyperparameters(log_scales, mode.prior_sds[index], rng))
    return JointDraws(coefficients, np.hstack(hyperparameters))


def _distribute_over_modes(
    states: JointDraws, likelihood: PermutedLikelihood, modes: Modes, jumps: list[ModeJump], rng: np.random.Generator
) -> JointDraws:
    """Move half of `states` to each side of every barrier, and every second state to any second marginal mode."""
    count = len(states.coefficients)
    for barrier, jump in zip(modes.barriers, jumps, strict=False):
        distances = np.take(barrier.medians, rng.permutation(count) % 2) - barrier.compute_positions(
            states.coefficients
        )
        states = jump.move_draws(states, (distances[:, None] * barrier.axis)[None])
    for mode in modes.estimates[1:]:
        states.coefficients[1::2], states.hyperparameters[1::2] = _draw_near_mode(likelihood, mode, count // 2, rng)
    return states
