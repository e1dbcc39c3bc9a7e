"""The posterior of a regression with a sparse design: runs of `SparseGibbs`, thinned into storage of a fixed size."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .. import limits
from ..data.encoded import EncodedData
from ..inference.diagnostics import count_superchains
from ..inference.subchains import SubchainLayout
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.likelihood.sparse_rows import SparseRows
from ..models.glm.model import RegressionModel
from ..results.fit_types import SampledFit
from ..utils.arrays import Array
from ..utils.parallel import parallel_map
from ..utils.parameters import Parameters
from ..utils.progress import track_progress
from .config import InferenceConfig
from .driver import Sampler, SamplerRun, run_sampler

if TYPE_CHECKING:
    from ..models.glm.posterior.sparse_gibbs import SparseGibbs

_MIN_THREADED_NANOSECONDS = 300_000  # of a chain's iteration; empirical: shorter array operations do not overlap
_DRAWS_PER_TASK = 5  # of a subchain; enough to average out the random lengths of the threads' trajectories
_MAX_DOUBLE_PRECISION_VALUES = 2**22  # 32 MiB of draws. More are stored in float32, far below their Monte Carlo error.
_MAX_THINNING, _MAX_RUNS = 16, 11  # empirical: these bound the cost of a posterior that does not converge
_MAX_GROWTH_FACTOR = 1.3  # of the thinning, before it is rounded up; rejecting a run costs little
_MAX_KEPT_LENGTH_RATIO = 2.5  # a first run that mixes more slowly began before equilibrium, and counts as warm-up
_TYPICAL_ITERATIONS_PER_DRAW = 2
_MIN_THINNED_COEFFICIENTS = 1000  # empirical: the largest of so many R-hats is seldom within its limit unless thinned
_DIVERGENCE_THRESHOLD = 1000.0  # of the energy error, as in Stan and PyMC


def fit_sparse_posterior(
    model: RegressionModel, likelihood: Likelihood, rows: EncodedData | None, config: InferenceConfig
) -> SampledFit:
    """Sample the posterior of `model`, whose `likelihood` has a `SparseDesignMatrix`."""
    nanoseconds = _TYPICAL_ITERATIONS_PER_DRAW * config.draw_count * SparseRows(likelihood).estimate_iteration_time()
    hint = "Use inference='map', fewer `draws`, fewer columns or classes, or NaiveBayes."
    limits.check_run_time(f"Fitting {model.n_contrasts * likelihood.n_columns:,} coefficients", nanoseconds, hint)
    return run_sampler(_sample(model, likelihood, config), model, rows, config)


def _sample(model: RegressionModel, likelihood: Likelihood, config: InferenceConfig) -> Sampler:
    """Yield ever longer runs. Each extends the last, unless that diverged: then the HMC step size is halved."""
    from ..linalg.compiled_sparse import LANE_COUNT  # these import Numba
    from ..models.glm.posterior.sparse_gibbs import EXTRA_WARMUP_WINDOWS, SparseGibbs, warm_up

    (chain_count, chain_length), superchain_count = config.shape, count_superchains(config.shape[0])
    thread_count = 2 if SparseRows(likelihood).estimate_iteration_time() > _MIN_THREADED_NANOSECONDS else 1
    lane_count = LANE_COUNT * math.ceil(superchain_count / (thread_count * LANE_COUNT))  # the chains of one thread
    subchains_per_superchain = thread_count * lane_count // superchain_count
    layout = SubchainLayout(chain_count, subchains_per_superchain * superchain_count // chain_count, thread_count)
    samplers = [
        SparseGibbs(likelihood, model.prior, model.statistics.counts, lane_count, rng)
        for rng in np.random.default_rng(config.seed).spawn(thread_count)
    ]
    warm_up(samplers)
    length = layout.get_subchain_length(chain_length)
    draws, stats = _DrawBuffer(layout.subchain_count, length), _DrawBuffer(layout.subchain_count, length)
    is_wide = model.n_contrasts * likelihood.n_columns >= _MIN_THINNED_COEFFICIENTS
    thinning, kept_count = _TYPICAL_ITERATIONS_PER_DRAW if is_wide else 1, 0
    for run_index in range(_MAX_RUNS):
        for start in track_progress(range(kept_count, length, _DRAWS_PER_TASK), "Sampling"):
            positions = range(start, min(start + _DRAWS_PER_TASK, length))
            results = parallel_map(partial(_make_draws, count=len(positions), thinning=thinning), samplers)
            for position, thread_results in zip(positions, zip(*results, strict=True), strict=True):
                draws.store(position, [draw for draw, _ in thread_results])
                stats.store(position, [draw_stats for _, draw_stats in thread_results])
        is_final_fallback = thinning == _MAX_THINNING or run_index == _MAX_RUNS - 1
        attempt = yield SamplerRun(
            "hmc",
            {"step_size": float(np.mean([sampler.step_sizes[0] for sampler in samplers])), "thinning": thinning},
            draws.concatenate_subchains(layout, chain_length),
            {
                name: values.reshape(config.shape)
                for name, values in stats.concatenate_subchains(layout, chain_length).items()
            },
            thinning=thinning,
            subchain_length=length,
            is_final_fallback=is_final_fallback,
            is_wide=True,
            hint="Raise `draws`, use a tighter prior, or drop collinear or very rare columns.",
        )
        if attempt.diagnostics.has_failed_sampler_checks:
            kept_count = 0
            for sampler in samplers:
                sampler.step_sizes[0] /= 2
        elif is_final_fallback:
            return  # the fit has views of the buffers, which compaction would overwrite
        else:
            # An ESS that one excursion into a tail has lowered overstates the length that is required.
            growth_factor = np.fmin(attempt.required_length_ratio, _MAX_GROWTH_FACTOR)
            new_thinning = min(math.ceil(thinning * growth_factor), _MAX_THINNING)
            thinning, kept_count = new_thinning, length * thinning // new_thinning
            if run_index == 0 and attempt.required_length_ratio > _MAX_KEPT_LENGTH_RATIO:
                warm_up(samplers, EXTRA_WARMUP_WINDOWS)
                kept_count = 0
            for sampler in samplers:
                sampler.lengthen_trajectories()
            draws.compact(kept_count)
            stats.compact(kept_count)


def _make_draws(sampler: SparseGibbs, count: int, thinning: int) -> list[tuple[Parameters, dict[str, Array]]]:
    """Return the `(chain, ...)` parameters and statistics of `count` draws, which are `thinning` iterations apart."""
    results = []
    for _ in range(count):
        errors = np.array([sampler.advance()[0] for _ in range(thinning)])
        stats = {
            "acceptance_rate": np.exp(-errors.clip(0, _DIVERGENCE_THRESHOLD)).mean(0),
            "diverging": (errors > _DIVERGENCE_THRESHOLD).any(0),
            "step_size": np.full(errors.shape[1], sampler.step_sizes[0]),
        }
        results.append(({"beta": sampler.coefficients.copy()} | sampler.mixture.constrain_hyperparameters(), stats))
    return results


class _DrawBuffer:
    """Named arrays of shape `(subchain_count, length, ...)`, which are filled one draw at a time."""

    def __init__(self, subchain_count: int, length: int) -> None:
        self.subchain_count, self.length = subchain_count, length
        self.arrays: dict[str, Array] = {}

    def store(self, position: int, parts: list[dict[str, Array]]) -> None:
        """Set the draw at `position` to the concatenated `(subchain, ...)` arrays of `parts`, without any excess."""
        for name in parts[0]:
            values = np.concatenate([part[name] for part in parts])[: self.subchain_count]
            if name not in self.arrays:
                dtype = np.float32 if self.length * values.size > _MAX_DOUBLE_PRECISION_VALUES else values.dtype
                self.arrays[name] = np.empty((len(values), self.length, *values.shape[1:]), dtype)
            self.arrays[name][:, position] = values

    def compact(self, count: int) -> None:
        """Move `count` evenly spaced draws to the first positions, in place."""
        for values in self.arrays.values():
            for position in range(count):
                values[:, position] = values[:, (position + 1) * self.length // count - 1]

    def concatenate_subchains(self, layout: SubchainLayout, chain_length: int) -> dict[str, Array]:
        """Return each array as `(chain * chain_length, ...)`, which is a view if the subchains have no excess draws."""
        return {name: layout.concatenate_subchains(values, chain_length) for name, values in self.arrays.items()}
