"""The driver of all MCMC: it runs a sampler until its draws pass the convergence checks, and records each attempt.

A sampler is a generator. It yields a `SamplerRun` and, if the driver rejects that run, receives its `SamplingAttempt`
to tune the next one. It returns when it has nothing left to try, so `yield from` chains fallback samplers.
"""

import math
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.encoded import EncodedData
from ..exceptions import ConvergenceWarning, warn
from ..inference.diagnostics import MIN_ESS, Diagnostics, SamplingAttempt, compute_diagnostics
from ..inference.nuts import compile_model, run_nuts
from ..models.base import ExactModel, PyMCModel, make_no_estimate_error
from ..results.fit import Fit
from ..results.fit_types import ExactFit, PointFit, SampledFit, check_draw_memory
from ..results.pymc_model import build_pymc_model
from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .config import InferenceConfig

SAFETY_FACTOR = 1.5  # on the required length of a retry; empirical: ESS estimates are noisy
_MAX_NUTS_THINNING = 4  # empirical: bounds the cost of the retry


class SamplerRun(NamedTuple):
    """The output of one run of a sampler.

    Attributes
    ----------
    engine, tuning
        As in `SamplingAttempt`.
    draws : Parameters
        With the chains concatenated.
    stats : dict of ndarray of shape (chain, draw)
    thinning : int
        The draws made for each one in `draws`.
    subchain_length : int or None
        As in `compute_diagnostics`.
    has_reliable_weights : bool
        False if the draws were resampled with unreliable importance weights.
    is_final_fallback : bool
        Whether to accept an ESS of a tenth of the draws, if that is below `MIN_ESS`. The fit then warns.
    is_wide : bool
        Whether to diagnose the slowest quantities first, and to reject the run without the others if they fail.
    hint : str
        The advice in the warning, if this run is rejected and no other follows.
    """

    engine: str
    tuning: dict[str, float]
    draws: Parameters
    stats: dict[str, Array]
    thinning: int = 1
    subchain_length: int | None = None
    has_reliable_weights: bool = True
    is_final_fallback: bool = False
    is_wide: bool = False
    hint: str = ""


type Sampler = Generator[SamplerRun, SamplingAttempt]
type Adjustment = Callable[[Parameters, np.random.Generator], Parameters]  # adds variance that the model omits


def run_sampler(sampler: Sampler, model: PyMCModel, rows: EncodedData | None, config: InferenceConfig) -> SampledFit:
    """Return the first run of `sampler` that is accepted, or else its last one. Warn if any check fails."""
    run, attempts = next(sampler), []
    with suppress(StopIteration):
        while True:
            fit = SampledFit(
                model=model,
                engine=run.engine,
                shape=config.shape,
                draws=run.draws,
                seed=config.seed,
                sample_stats=run.stats,
                rows=rows,
            )
            # With fewer than 2 * MIN_ESS draws, no retry is likely to reach MIN_ESS.
            is_relaxed = run.is_final_fallback or config.draw_count < 2 * MIN_ESS
            target_ess = min(MIN_ESS, config.draw_count / 10) if is_relaxed else MIN_ESS
            diagnostics = _diagnose_run(run, fit.summary_draws, model.get_unreported_draws(run.draws), target_ess)
            failures = diagnostics.list_failed_checks()
            if not run.has_reliable_weights:
                failures.append("the Pareto k of the importance weights is too high")
            ratio = diagnostics.compute_required_length_ratio(target_ess)
            is_accepted = ratio <= 1 and run.has_reliable_weights and not diagnostics.has_failed_sampler_checks
            reason = "" if is_accepted else "; ".join(failures) or "the ESS is undefined"
            attempts.append(
                SamplingAttempt(run.engine, run.tuning, run.thinning * config.draw_count, diagnostics, ratio, reason)
            )
            if is_accepted:
                break
            run = sampler.send(attempts[-1])
    message = f"The sampler has not converged: {'; '.join(failures)}. {'Raise `draws`.' if is_accepted else run.hint}"
    fit = replace(fit, sampler_diagnostics=diagnostics, attempts=tuple(attempts))
    return record_warning(fit, message if failures else "")


def _diagnose_run(run: SamplerRun, reported: Array, unreported: Array | None, target_ess: float) -> Diagnostics:
    """Diagnose the `(chain, draw, quantity)` `reported` draws. All of them are diagnosed if `run` may be the last."""
    if run.is_wide and not run.is_final_fallback:
        slowest = compute_diagnostics(reported[..., :0], run.stats, reported, run.subchain_length)
        if slowest.has_failed_sampler_checks or slowest.compute_required_length_ratio(target_ess) > 1:
            return slowest
    by_chain = None if unreported is None else unreported.reshape(*reported.shape[:2], -1)
    return compute_diagnostics(reported, run.stats, by_chain, run.subchain_length)


def record_warning[F: Fit](fit: F, message: str) -> F:
    """Issue a `ConvergenceWarning` and append it to `fit.caution`, unless `message` is empty."""
    if not message:
        return fit
    warn(message, ConvergenceWarning)
    return replace(fit, caution=f"{fit.caution} {message}".strip())


def apply_adjustments(fit: SampledFit, adjustments: Iterable[Adjustment]) -> SampledFit:
    """Apply `adjustments` to the draws in order. If any changes them, keep the originals as `unadjusted_draws`."""
    draws, rng = fit.draws, np.random.default_rng([fit.seed, 3])
    for adjust in adjustments:
        draws = adjust(draws, rng)
    return fit if draws is fit.draws else replace(fit, draws=draws, unadjusted_draws=fit.draws)


def sample_nuts(model: PyMCModel, rows: EncodedData | None, config: InferenceConfig) -> Sampler:
    """Run NUTS on the PyMC model. The one retry has a tenth of the rejection rate, and is thinned."""
    assert rows is not None
    rng, names = np.random.default_rng(config.seed), model.get_traced_names()
    compiled_model = compile_model(build_pymc_model(model, rows, for_sampler=True), names)
    target_accept, thinning = model.target_accept, 1
    for _ in range(2):
        posterior, stats = run_nuts(compiled_model, config.shape, target_accept, thinning, rng)
        draws = model.convert_trace({name: np.concatenate(posterior[name].to_numpy()) for name in names}, rng)
        hint = "Raise `draws`, use a tighter prior, or drop collinear columns."
        tuning = {"target_accept": target_accept, "thinning": thinning}
        attempt = yield SamplerRun("nuts", tuning, draws, stats, thinning, is_final_fallback=True, hint=hint)
        target_accept = 1 - (1 - target_accept) / 10
        thinning = min(math.ceil(SAFETY_FACTOR * attempt.required_length_ratio), _MAX_NUTS_THINNING)


def fit_nuts(model: PyMCModel, rows: EncodedData | None, config: InferenceConfig) -> SampledFit:
    """Sample the PyMC model of `model` by NUTS, and apply the model's own adjustment."""
    check_draw_memory(model.draw_size, config.draw_count)
    return apply_adjustments(
        run_sampler(sample_nuts(model, rows, config), model, rows, config), [model.add_hyperparameter_uncertainty]
    )


def fit_exact(model: ExactModel, rows: EncodedData | None, config: InferenceConfig) -> Fit:
    """Fit a model whose posterior has a closed form, by the method that `config` names."""
    if config.uses_nuts:
        return fit_nuts(model, rows, config)
    if config.has_draws:
        return ExactFit(model=model, shape=config.shape, seed=config.seed, rows=rows)
    if config.uses_prior:
        return PointFit(model=model, engine="map", estimate=model.compute_map_estimate(), rows=rows)
    if empty_classes := model.classes[model.statistics.counts == 0].tolist():
        raise make_no_estimate_error(f"class {empty_classes[0]!r} has no rows")
    estimate = model.compute_classical_estimate()
    errors, dof = model.compute_classical_errors()
    return PointFit(
        model=model, engine="classical", estimate=estimate, rows=rows, standard_errors=errors, residual_dof=dof
    )
