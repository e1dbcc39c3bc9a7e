"""The three implementations of `Fit`: a point estimate, a closed-form posterior and stored draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from .. import limits
from ..data.encoded import EncodedData
from ..inference.diagnostics import Diagnostics, SamplingAttempt, compute_diagnostics
from ..models.base import (
    COEFFICIENTS,
    ExactModel,
    LinearPredictorModel,
    LogProbaFunction,
    Model,
    PosteriorSampler,
    PredictiveApproximation,
)
from ..utils.arrays import Array, get_interval_quantiles
from ..utils.parallel import CACHE_ELEMENT_COUNT, parallel_fill, parallel_map, split_rows
from ..utils.parameters import Parameters
from .fit import MIN_DRAW_CHUNK_ROWS, Fit, Posterior
from .parameter_table import ParameterTable

_MAX_APPROXIMATED_CHUNK_ROWS = 4096  # bounds a chunk's run time, since any row may need the average over all draws
_MIN_SUMMARY_CHUNK_DRAWS = 64  # empirical: call overhead against the memory of temporary arrays
_BATCH_ELEMENT_COUNT = 2**21  # values per batch of exact draws (16 MiB); each batch has its own random stream


@dataclass(frozen=True, kw_only=True)
class PointFit(Fit):
    """The estimate of `inference="map"` or `"classical"`, stored as one draw."""

    estimate: Parameters
    standard_errors: Array | None = None  # of the rows of `summary`, for a classical regression
    residual_dof: float | None = None  # for least squares or a survey design, whose tests use Student's t
    covariance_root: Array | None = None  # (axis, contrast, column): R with R'R the covariance of a GLM's coefficients

    @property
    @override
    def stored_parameters(self) -> Parameters:
        return self.estimate

    @cached_property
    @override
    def parameter_table(self) -> ParameterTable:
        root = None
        if self.standard_errors is not None and isinstance(self.model, LinearPredictorModel):
            root = self.model.compute_summary_covariance_root(self.estimate, self.covariance_root)
        return self._build_parameter_table(self.model.compute_summary_draws(self.estimate), root)

    def perturb_estimate(self, step: float) -> Parameters:
        """Return the estimate, then one draw `step` standard errors along each axis of any `covariance_root`.

        These are the finite differences of the delta method.
        """
        if self.covariance_root is None:
            return self.estimate
        perturbed = self.design_coefficients + step * self.covariance_root
        return {COEFFICIENTS: np.vstack([self.design_coefficients, perturbed])}

    @override
    def _compute_summary_columns(self, prob: float, odds: bool) -> dict[str, Array]:
        """Return the estimate and, if it has standard errors, Wald intervals and tests."""
        (estimate,) = self.model.compute_summary_draws(self.estimate)
        errors, dof = self.standard_errors, self.residual_dof
        if errors is None:
            return {"estimate": estimate}
        _, level = get_interval_quantiles(prob)
        half_width = errors * (ndtri(level) if dof is None else stdtrit(dof, level))
        with np.errstate(divide="ignore", invalid="ignore"):
            z = estimate / errors
        return {
            "estimate": estimate,
            "sd": errors * np.exp(estimate) if odds else errors,  # by the delta method
            "lower": estimate - half_width,
            "upper": estimate + half_width,
            "z": z,
            "p": 2 * (ndtr(-np.abs(z)) if dof is None else stdtr(dof, -np.abs(z))),
        }

    @override
    def _make_predictive_function(self, model: Model) -> LogProbaFunction:
        return model.make_point_function(self.estimate)


@dataclass(frozen=True, kw_only=True)
class ExactFit(Posterior):
    """A posterior that predicts in closed form. Its independent draws are generated from `seed` on demand."""

    model: ExactModel
    engine: str = "exact"
    draws: Parameters | None = None  # stored by `save`, if the statistics that generate them would disclose a row

    @cached_property
    @override
    def parameters(self) -> Parameters:
        if self.draws is not None:
            return self.draws
        check_draw_memory(self.model.draw_size, self.n_samples)
        return self._sample_in_batches(self.model)

    @property
    @override
    def element_count(self) -> int:
        return self.model.draw_size * self.n_samples

    @cached_property
    @override
    def diagnostics(self) -> Diagnostics:
        if not self.has_independent_draws:  # the draws depend on a Markov chain of imputations
            return compute_diagnostics(self.summary_draws, self.sample_stats)
        ess = np.full(len(self.summary_index), float(self.n_samples))
        return Diagnostics(ess_bulk=ess, ess_tail=ess, r_hat=np.ones(len(ess)))

    @property
    @override
    def _example_draw(self) -> Parameters:
        return self.model.compute_map_estimate()

    @override
    def _make_predictive_function(self, model: ExactModel) -> LogProbaFunction:
        return model.make_exact_predictive_function()

    @override
    def _compute_summary_draws(self) -> Array:
        if self.draws is not None:
            return self.model.compute_summary_draws(self.draws)
        sampler = self.model.marginal_sampler or self.model
        return self._sample_in_batches(sampler, lambda batch: {"rows": sampler.compute_summary_draws(batch)})["rows"]

    @override
    def _make_interval_function(self, rows: EncodedData) -> LogProbaFunction:
        marginal_function = None if rows.has_missing else self._marginal_interval_function
        return marginal_function or super()._make_interval_function(rows)

    @cached_property
    def _marginal_interval_function(self) -> LogProbaFunction | None:
        if self.draws is not None or (sampler := self.model.marginal_sampler) is None:
            return None
        check_draw_memory(sampler.draw_size, self.n_samples)
        return sampler.make_interval_log_proba_function(self._sample_in_batches(sampler))

    def _sample_in_batches(
        self, sampler: PosteriorSampler, transform: Callable[[Parameters], Parameters] = dict
    ) -> Parameters:
        """Return `n_samples` draws of `sampler`. Only the `transform` of each batch is kept in memory."""
        batch_size = max(1, _BATCH_ELEMENT_COUNT // sampler.draw_size)
        starts = range(0, self.n_samples, batch_size)

        def sample_batch(start: int) -> Parameters:
            rng = np.random.default_rng([self.seed, start])
            return transform(sampler.sample_posterior(min(batch_size, self.n_samples - start), rng))

        draws: Parameters = {}
        for start, batch in zip(starts, parallel_map(sample_batch, starts), strict=True):
            draws = draws or {name: np.empty((self.n_samples, *values.shape[1:])) for name, values in batch.items()}
            for name, values in batch.items():
                draws[name][start : start + batch_size] = values
        return draws


@dataclass(frozen=True, kw_only=True)
class SampledFit(Posterior):
    """The stored draws of an MCMC sampler or of the Laplace approximation."""

    draws: Parameters
    attempts: tuple[SamplingAttempt, ...] = ()  # every run of a sampler, in order; the last one gave `draws`
    unadjusted_draws: Parameters | None = None  # before variance inflation, if `draws` had any
    use_moment_approximation: bool = True  # whether `predict` may use `Model.make_predictive_approximation`
    use_tabulated_average: bool = True  # the same for `make_tabulated_average`
    missing_information: Array | None = None  # the fraction for each row of `summary`, if a regression imputed values

    @property
    @override
    def parameters(self) -> Parameters:
        return self.draws

    @property
    @override
    def stored_parameters(self) -> Parameters:
        return self.draws

    @property
    @override
    def element_count(self) -> int:
        return sum(values.size for values in self.draws.values())

    @override
    def _compute_summary_draws(self) -> Array:
        """Keep draws that are stored in float32 in that precision, and convert them in chunks, to bound the memory."""
        if all(values.dtype != np.float32 for values in self.draws.values()):
            return super()._compute_summary_draws()

        def convert_chunk(chunk: slice) -> Array:
            return self.model.compute_summary_draws({name: values[chunk] for name, values in self.draws.items()})

        shape = self.n_samples, len(self.summary_index)
        return parallel_fill(np.empty(shape, np.float32), convert_chunk, split_rows(*shape, _MIN_SUMMARY_CHUNK_DRAWS))

    @override
    def _compute_summary_columns(self, prob: float, odds: bool) -> dict[str, Array]:
        columns = super()._compute_summary_columns(prob, odds)
        return columns if self.missing_information is None else columns | {"fmi": self.missing_information}

    @override
    def without_adjustments(self) -> Self:
        if self.unadjusted_draws is None:
            return self
        return replace(self, draws=self.unadjusted_draws, unadjusted_draws=None)

    @cached_property
    def _predictive_draws(self) -> Parameters:
        """The draws that `predict` averages: unadjusted for an `ExactModel`, to agree with its closed form."""
        return self.without_adjustments().draws if isinstance(self.model, ExactModel) else self.draws

    @cached_property
    def _approximation(self) -> PredictiveApproximation | None:
        if not self.use_moment_approximation:
            return None
        return self.model.make_predictive_approximation(self._predictive_draws)

    @cached_property
    def _tabulated_average(self) -> PredictiveApproximation | None:
        return self.model.make_tabulated_average(self._predictive_draws) if self.use_tabulated_average else None

    @property
    def _averaging_row_width(self) -> int:
        return self.n_samples * (len(self.model.classes) - 1)

    @property
    @override
    def _chunk_limits(self) -> tuple[int, int]:
        if (approximation := self._approximation or self._tabulated_average) is None:
            return self._averaging_row_width, MIN_DRAW_CHUNK_ROWS
        min_width = CACHE_ELEMENT_COUNT // _MAX_APPROXIMATED_CHUNK_ROWS
        return max(approximation.row_width, min_width), MIN_DRAW_CHUNK_ROWS

    @override
    def _make_predictive_function(self, model: Model) -> LogProbaFunction:
        """Give each complete row to the first approximation that is accurate, and average exactly for the rest."""
        if not (approximations := list(filter(None, (self._approximation, self._tabulated_average)))):
            return model.make_predictive_function(self._predictive_draws)
        exact_functions: list[LogProbaFunction] = []  # built on first use; `functools.cache` is slow to construct

        def compute_log_proba(rows: EncodedData) -> Array:
            log_proba, is_accurate = np.empty((len(model.classes), len(rows))), np.zeros(len(rows), dtype=bool)
            pending = np.flatnonzero(~rows.is_incomplete) if rows.has_missing else np.arange(len(rows))
            if len(pending):
                matrix, offsets = approximations[0].build_inputs(rows if len(pending) == len(rows) else rows[pending])
            for approximation in approximations if len(pending) else ():
                values, is_done = approximation.evaluate(matrix, offsets)
                if (done_count := np.count_nonzero(is_done)) == len(rows):
                    return values
                if not done_count:
                    continue
                log_proba[:, pending], is_accurate[pending] = values, is_done
                if done_count == len(pending):
                    break
                indices = np.flatnonzero(~is_done)
                pending, matrix, offsets = pending[indices], matrix.take_rows(indices), offsets[indices]
            if len(remaining := np.flatnonzero(~is_accurate)):
                if not exact_functions:
                    exact_functions.append(model.make_predictive_function(self._predictive_draws))
                average = exact_functions[0]
                chunks = split_rows(len(remaining), self._averaging_row_width, MIN_DRAW_CHUNK_ROWS)
                log_proba.T[remaining] = parallel_fill(
                    log_proba.T[remaining], lambda chunk: average(rows[remaining[chunk]]).T, chunks
                )
            return log_proba

        return compute_log_proba


def replace_design_coefficients(fit: Fit, coefficients: Array) -> Fit:
    """Return a copy of a point or sampled `fit` that has `coefficients` as its `design_coefficients`."""
    if isinstance(fit, SampledFit):
        return replace(fit, draws=fit.draws | {COEFFICIENTS: coefficients})
    assert isinstance(fit, PointFit)
    return replace(fit, estimate=fit.estimate | {COEFFICIENTS: coefficients})


def check_draw_memory(draw_size: int, n_draws: int) -> None:
    """Raise if `n_draws` draws of `draw_size` values each would exceed the memory limit."""
    hint = "Lower `draws`, use fewer columns, or use inference='map'."
    limits.check_memory(f"{n_draws:,} posterior draws", n_draws * draw_size, hint)
