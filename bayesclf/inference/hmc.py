"""Split Hamiltonian Monte Carlo, preconditioned by a Gaussian approximation (Casas, Sanz-Serna and Shaw, 2022).

The Gaussian part of the dynamics is a rotation of position and velocity, and is integrated exactly. Only the remainder
needs small steps. All chains advance in the same matrix products, each with its own momentum and Metropolis step.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.parallel import parallel_map
from ..utils.progress import track_progress
from .gaussian import Gaussian, LowRankGaussian
from .screening import ScreenedDensity
from .target import Chains, LogDensity, is_accepted

_OVERDISPERSION = 2.0  # the sd of the starting points over the Gaussian's; R-hat needs a ratio above 1
_MAX_START_GRADIENT_RATIO = 2.0  # to the Gaussian's whitened gradient; empirical: steeper starting points diverge
_MAX_START_CONTRACTIONS = 3  # halvings, which bring a starting point within a quarter of an sd
# A dispersed start can make the step size far too small. The rejection rate is quadratic in the step size, so below a
# fifth of the target rate the log step size can safely grow by 0.5.
_SMALL_STEP_REJECTION_RATIO, _FAST_LOG_STEP_GROWTH = 0.2, 0.5
# For a Gaussian, a time of pi/2 gives independent draws, and a slightly longer one gives antithetic draws.
_MIN_INTEGRATION_TIME, _MAX_INTEGRATION_TIME = 0.52 * math.pi, 0.78 * math.pi
_MAX_STEPS = 128  # per trajectory; empirical: bounds the cost when the step size collapses
# A gradient is clipped at a squared norm of (_MAX_KICK / step size)² plus a multiple of its median. Empirical: larger
# limits cause more energy errors at a steep likelihood, and smaller ones distort ordinary trajectories.
_MAX_KICK, _MEDIAN_NORM_MULTIPLE = 3.0, 2.0
_DIVERGENCE_THRESHOLD = 1000.0  # of the energy error, as in Stan and PyMC
_REFINEMENT_THRESHOLD = 15.0  # of the absolute energy error: the acceptance probability is then below 1e-6
_REFINEMENT_FACTOR, _MAX_REFINEMENTS = 3, 2  # of the step count; empirical: trades divergences against cost
_FINE_TRAJECTORY_INTERVAL = 8  # empirical: one such trajectory in 8 frees a chain from a region of high curvature
_MAX_MMAP_THRESHOLD_BYTES = 31 * 2**20  # just below glibc's limit


class HMCState(NamedTuple):
    """The `(chain, parameter)` positions and whitened momenta of some chains, and their log densities."""

    position: Array
    momentum: Array
    logp: Array

    def select(self, chains: Array | slice) -> HMCState:
        """Return the state of the `chains` at these indices."""
        return HMCState(*(values[chains] for values in self))


class HMCTuning(NamedTuple):
    """The tuning parameters of one run.

    Attributes
    ----------
    warmup_iterations : int
        The iterations that adapt the step size, and are discarded.
    target_accept : float
        The mean acceptance probability to which the step size is adapted.
    thinning : int
        The iterations per stored draw.
    step_size : float
        The initial step size.
    trajectory_factor : float
        The longest integration time, as a multiple of the one that suits a Gaussian.
    refines_steps : bool
        Whether to repeat a trajectory with a large energy error in smaller steps, for a curvature that varies widely.
    thread_count : int
        The number of groups of chains that are integrated concurrently.
    """

    warmup_iterations: int
    target_accept: float
    thinning: int = 1
    step_size: float = 0.3
    trajectory_factor: float = 1.0
    refines_steps: bool = False
    thread_count: int = 1


type Integrator = Callable[[Array, Array, float, int], tuple[Array, Array]]  # see `make_split_integrator`
type Trajectory = Callable[[HMCState, int], tuple[HMCState, Array]]  # (start, step count) to (end, energy error)


def draw_dispersed_starts(
    gradient: Callable[[Array], Array], gaussian: Gaussian | LowRankGaussian, count: int, rng: np.random.Generator
) -> Array:
    """Return `count` starting points that are overdispersed relative to `gaussian`.

    A point at which `gradient` is much larger than the Gaussian's is contracted towards the centre, since every
    trajectory from it would diverge.
    """
    offsets = _OVERDISPERSION * rng.standard_normal((count, gaussian.centre.size))
    max_gradients = _MAX_START_GRADIENT_RATIO * np.abs(offsets).max(1)
    for _ in range(_MAX_START_CONTRACTIONS):
        with np.errstate(all="ignore"):
            whitened_gradients = gradient(gaussian.centre + offsets @ gaussian.factor) @ gaussian.factor.T
        if (is_safe := np.abs(whitened_gradients).max(1) < max_gradients).all():
            break
        offsets[~is_safe] /= 2
    return gaussian.centre + offsets @ gaussian.factor


@np.errstate(all="ignore")
def run_hmc(
    density: LogDensity,
    gaussian: Gaussian | LowRankGaussian,
    start: Array,
    draw_count: int,
    tuning: HMCTuning,
    rng: np.random.Generator,
    label: str = "Sampling",
    transition: Callable[[Array], Array] | None = None,
    approximation: LogDensity | None = None,
) -> Chains:
    """Run a chain of `draw_count` stored draws from each row of `start`.

    Parameters
    ----------
    gaussian : Gaussian or LowRankGaussian
        Approximates the leading coordinates of `density`. HMC holds any later coordinates constant.
    label : str, default="Sampling"
        The label of the progress bar.
    transition : callable, optional
        Another Markov kernel for `density`, from positions to positions, which is applied before each trajectory.
    approximation : LogDensity, optional
        A cheaper version of `density`; see `ScreenedDensity`.
    """
    warmup, thinning, step_size = tuning.warmup_iterations, tuning.thinning, tuning.step_size
    chain_count, iteration_count = len(start), warmup + draw_count * thinning
    gradient = density.make_gradient_function()
    start_gradients = gradient(start)
    median_squared_norm = np.median(np.vecdot(start_gradients, start_gradients @ gaussian.covariance))
    integrate = make_split_integrator(gradient, gaussian, _MEDIAN_NORM_MULTIPLE * float(median_squared_norm))
    screened = ScreenedDensity.from_densities(density, approximation, start)
    position, logp = start.copy(), screened.logp(start)
    draws = np.empty((draw_count, *start.shape))
    logps, energy_errors, energies = np.empty((3, iteration_count, chain_count))
    times = rng.uniform(_MIN_INTEGRATION_TIME, _MAX_INTEGRATION_TIME * tuning.trajectory_factor, iteration_count)
    log_uniforms = -rng.standard_exponential((iteration_count, chain_count))
    log_step_sizes = [math.log(step_size)]
    has_fine_trajectories = tuning.refines_steps and tuning.trajectory_factor > 1
    _raise_allocator_thresholds()
    for iteration in track_progress(range(iteration_count), label):
        if transition is not None:
            position = transition(position)
            logp = screened.logp(position)
        state = HMCState(position, rng.standard_normal((chain_count, gaussian.centre.size)), logp)
        energies[iteration] = 0.5 * np.vecdot(state.momentum, state.momentum) - logp
        step_count = min(math.ceil(times[iteration] / step_size), _MAX_STEPS)
        trajectory = partial(_integrate_trajectory, screened, integrate, min(times[iteration], step_count * step_size))
        trajectory = partial(_integrate_in_threads, trajectory, tuning.thread_count)
        if has_fine_trajectories and iteration >= warmup and iteration % _FINE_TRAJECTORY_INTERVAL == 0:
            step_count *= _REFINEMENT_FACTOR
        end, unrefined_errors = trajectory(state, step_count)
        errors = energy_errors[iteration]
        errors[:] = unrefined_errors
        is_reversible = not tuning.refines_steps or _refine_trajectories(trajectory, state, step_count, end, errors)
        if len(tied := np.flatnonzero(screened.is_undecided(-errors, log_uniforms[iteration]))):
            exact_differences = screened.compute_exact_differences(position[tied], end.position[tied])
            errors[tied] += end.logp[tied] - logp[tied] - exact_differences
        accepted = is_accepted(-errors, log_uniforms[iteration]) & is_reversible
        np.copyto(position, end.position, where=accepted[:, None])
        logps[iteration] = logp = np.where(accepted, end.logp, logp)
        if iteration >= warmup:
            draws[(iteration - warmup) // thinning] = position
        else:
            step_size = _adapt_step_size(log_step_sizes, _compute_acceptance(unrefined_errors).mean(), tuning)
    errors_by_draw = energy_errors[warmup:].T.reshape(chain_count, draw_count, thinning)
    stats = {
        "lp": logps[warmup + thinning - 1 :: thinning].T,
        "energy": energies[warmup + thinning - 1 :: thinning].T,
        "acceptance_rate": _compute_acceptance(errors_by_draw).mean(2),
        "diverging": ~(errors_by_draw < _DIVERGENCE_THRESHOLD).all(2),
        "step_size": np.full((chain_count, draw_count), step_size),
    }
    return Chains(np.ascontiguousarray(draws.swapaxes(0, 1)), stats)


def _raise_allocator_thresholds() -> None:
    """Free one large block, after which glibc reuses the memory of smaller ones; see `M_MMAP_THRESHOLD` in mallopt(3).

    Otherwise it returns each gradient's temporary arrays to the system, and their page faults take up to half the time.
    """
    np.empty(_MAX_MMAP_THRESHOLD_BYTES, dtype=np.uint8)


def _adapt_step_size(log_step_sizes: list[float], acceptance: float, tuning: HMCTuning) -> float:
    """Append a Robbins-Monro update to `log_step_sizes`, and return the next step size.

    After the last warm-up iteration, that is the geometric mean over the second half of the warm-up.
    """
    iteration = len(log_step_sizes) - 1
    is_too_small = 1 - acceptance < (1 - tuning.target_accept) * _SMALL_STEP_REJECTION_RATIO
    change = (
        _FAST_LOG_STEP_GROWTH if is_too_small else 4 * (acceptance - tuning.target_accept) / math.sqrt(iteration + 4)
    )
    log_step_sizes.append(min(log_step_sizes[-1] + change, math.log(_MAX_INTEGRATION_TIME)))
    is_last = iteration == tuning.warmup_iterations - 1
    return math.exp(np.mean(log_step_sizes[tuning.warmup_iterations // 2 :]) if is_last else log_step_sizes[-1])


def _integrate_in_threads(
    trajectory: Trajectory, thread_count: int, start: HMCState, step_count: int
) -> tuple[HMCState, Array]:
    """Apply `trajectory` to `thread_count` groups of chains concurrently, if each gets at least 4 chains."""
    chain_count = len(start.logp)
    if thread_count == 1 or chain_count < 4 * thread_count:
        return trajectory(start, step_count)
    groups = [
        slice(chain_count * i // thread_count, chain_count * (i + 1) // thread_count) for i in range(thread_count)
    ]
    ends, errors = zip(*parallel_map(lambda chains: trajectory(start.select(chains), step_count), groups), strict=True)
    return HMCState(*map(np.concatenate, zip(*ends, strict=True))), np.concatenate(errors)


@np.errstate(all="ignore")  # worker threads do not inherit the caller's error state
def _integrate_trajectory(
    density: ScreenedDensity, integrate: Integrator, time: float, start: HMCState, step_count: int
) -> tuple[HMCState, Array]:
    """Return the state after `time`, with its momentum negated, and the energy error of each chain."""
    position, momentum = integrate(start.position, start.momentum, time / step_count, step_count)
    logp = density.logp(position)
    kinetic_change = 0.5 * np.vecdot(momentum - start.momentum, momentum + start.momentum)
    return HMCState(position, -momentum, logp), start.logp - logp + kinetic_change


def _refine_trajectories(
    trajectory: Trajectory, start: HMCState, step_count: int, end: HMCState, errors: Array
) -> Array:
    """Integrate again, in smaller steps, each chain with a large energy error. Update `end` and `errors` in place.

    Return whether each proposal is reversible: detailed balance requires that the reverse trajectory would be refined
    equally often, as in autoMALA (Biron-Lattes and others, 2024).
    """
    is_reversible = np.ones(len(errors), dtype=bool)
    for level in range(1, _MAX_REFINEMENTS + 1):
        if not len(chains := np.flatnonzero(_exceeds_threshold(errors))):
            break
        refined_end, errors[chains] = trajectory(start.select(chains), step_count * _REFINEMENT_FACTOR**level)
        end.position[chains], end.momentum[chains], end.logp[chains] = refined_end
        resolved = chains[~_exceeds_threshold(errors[chains])]
        for coarser_level in range(level if len(resolved) else 0):
            _, reverse_errors = trajectory(end.select(resolved), step_count * _REFINEMENT_FACTOR**coarser_level)
            is_reversible[resolved] &= _exceeds_threshold(reverse_errors)
    return is_reversible & ~_exceeds_threshold(errors)


def _exceeds_threshold(energy_errors: Array) -> Array:
    return ~(np.abs(energy_errors) < _REFINEMENT_THRESHOLD)  # true for NaN


def _compute_acceptance(energy_errors: Array) -> Array:
    """Return the Metropolis acceptance probabilities, `min(1, exp(-error))`; about 0 for NaN."""
    return np.exp(-np.maximum(np.fmin(energy_errors, 700), 0))


def make_split_integrator(
    gradient: Callable[[Array], Array], gaussian: Gaussian | LowRankGaussian, unclipped_squared_norm: float = math.inf
) -> Integrator:
    """Return a function from (positions, whitened momenta, step size, step count) to new positions and momenta.

    A step is a half rotation, a kick by the difference between `gradient` and the Gaussian's, and a half rotation.

    The whitened gradient is clipped, at a squared norm that exceeds `unclipped_squared_norm` by more as the step size
    shrinks. Under separation a step can end deep in a region where the likelihood falls steeply, and the full gradient
    there would eject the chain with far more energy than it had. A kick by any function of the position is reversible
    and preserves volume, so the Metropolis test remains exact (compare Roberts and Tweedie, 1996).
    """
    factor, whitener, covariance = gaussian.factor, gaussian.whitener, gaussian.covariance

    def integrate(start: Array, momentum: Array, step_size: float, step_count: int) -> tuple[Array, Array]:
        start, frozen = np.split(start, [gaussian.centre.size], axis=1)
        position, velocity, acceleration, centre = stacked = np.zeros((4, *start.shape))
        position[:], velocity[:], centre[:] = start, momentum @ factor, gaussian.centre
        state = stacked.reshape(4, -1)
        max_squared_norm = unclipped_squared_norm + (_MAX_KICK / step_size) ** 2
        first_update = _build_update_matrix(0, step_size / 2)
        for update in [first_update] + [_build_update_matrix(step_size, step_size)] * (step_count - 1):
            state[:2] = update.dot(state)
            gradients = gradient(np.hstack([position, frozen]) if frozen.size else position)
            gradients = gradients.astype(covariance.dtype, copy=False)
            acceleration[:] = unclipped = gradients @ covariance
            if ((squared_norms := np.vecdot(gradients, unclipped)) > max_squared_norm).any():
                acceleration *= np.sqrt(max_squared_norm / np.maximum(squared_norms, max_squared_norm))[:, None]
        state[:2] = _build_update_matrix(step_size, step_size / 2).dot(state)
        return np.hstack([position, frozen]), velocity @ whitener

    return integrate


def _build_update_matrix(kick: float, angle: float) -> Array:
    """Return the 2 x 4 matrix from position x, velocity v, acceleration a and centre c to the next x and v.

    The Gaussian's acceleration is c - x, so the kick adds `kick * (a + x - c)` to v. Then (x - c, v)
    rotates by `angle`.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    x_on_x, x_on_v = cos + kick * sin, kick * cos - sin
    return np.array([[x_on_x, sin, kick * sin, 1 - x_on_x], [x_on_v, cos, kick * cos, -x_on_v]])
