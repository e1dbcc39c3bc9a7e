"""The fit of a regression: find the mode, and then report it, approximate the posterior at it, or sample from it."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ..data.encoded import Dataset, EncodedData, InMemoryDataset, get_in_memory_rows
from ..exceptions import UnavailableError
from ..inference.gaussian import fit_variational_gaussian
from ..inference.importance import describe_laplace_error
from ..inference.metropolis import run_independence_metropolis
from ..inference.optimize import describe_non_convergence
from ..models.glm.likelihood.builder import DistributedLikelihood, build_likelihood
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.new_groups import fill_new_levels
from ..models.glm.posterior.conditional_density import WarmStart, compute_warm_start
from ..models.glm.posterior.joint_density import JointDraws
from ..models.glm.posterior.marginal_mode import MarginalMode, find_dense_mode, find_marginal_mode
from ..models.glm.posterior.modes import Modes, find_modes
from ..models.glm.posterior.permuted_likelihood import PermutedLikelihood
from ..models.glm.posterior.row_space import project_to_row_space
from ..models.glm.posterior.single_precision import build_single_precision_density
from ..models.glm.posterior.surrogate import MIN_ROWS_PER_COEFFICIENT, RowPartition
from ..priors.hierarchical import SharedScalePrior
from ..results.fit import Fit
from ..results.fit_types import PointFit, SampledFit, check_draw_memory
from ..utils.formatting import format_values
from ..utils.parameters import Parameters
from .config import InferenceConfig
from .cost import check_fit_time
from .covariates import fit_covariate_model
from .driver import (
    Adjustment,
    Sampler,
    SamplerRun,
    apply_adjustments,
    fit_nuts,
    record_warning,
    run_sampler,
    sample_nuts,
)
from .glm_hmc import AdaptiveHMC, sample_hmc
from .group_covariates import draw_group_candidates
from .maximum_likelihood import fit_classical
from .missing_information import compute_missing_information
from .sandwich import apply_sandwich_variance
from .sparse_map import fit_sparse_map
from .sparse_posterior import fit_sparse_posterior
from .weighted_groups import fit_weighted_groups

# Empirical limits on the sd of the variational Gaussian's log importance ratios. Above the first, independent proposals
# reach a skewed tail too rarely. Above the second, a pilot run saves HMC more than it costs.
_MAX_METROPOLIS_SD, _MAX_UNADAPTED_SD = 0.3, 0.7
_MIN_SURROGATE_ROWS = 1000  # empirical: with fewer, exact gradients cost less than the pilot runs of a surrogate
# The posterior mass from which a mode without draws is reported. A mass of 1% changes a 95% interval, but where HMC
# proposed jumps to the mode, a mass below 25% is more likely an error of its estimate.
_MIN_MISSED_MASS, _MIN_MISSED_MASS_WITH_JUMPS = 0.01, 0.25


def fit_regression(
    model: RegressionModel, dataset: Dataset, config: InferenceConfig, inliers: Dataset | None = None
) -> Fit:
    """Fit `model` to `dataset`, by the method that `config` names.

    `inliers` is `dataset` without its rows with extreme outliers, if the other rows predict their labels.
    """
    if config.needs_mode:
        _check_mode_exists(model, config)
    if config.has_draws:
        check_draw_memory(model.draw_size, config.draw_count)
    if model.design.random_effects and config.has_sampling_weights:
        return fit_weighted_groups(model, get_in_memory_rows(dataset), config, partial(_estimate_map, model, config))
    covariate_adjustments: list[Adjustment] = []
    if model.design.covariate_model is not None:
        model, dataset, covariate_adjustments = fit_covariate_model(model, dataset, config.max_iter)
        inliers = inliers if model.design.group_imputations is None else None  # a group's rows stay together
    merges_rows = config.has_draws and not config.uses_nuts
    likelihood = build_likelihood(model.design, model.family, dataset, merge_duplicates=merges_rows)
    if isinstance(likelihood, Likelihood) and not model.design.is_sparse:
        check_fit_time(model, likelihood, config)
    if not config.uses_prior:
        return fit_classical(model, likelihood, dataset, config)
    fit: PointFit | SampledFit
    if config.uses_nuts and (model.prior.is_normal or model.design.is_sparse):
        fit = fit_nuts(model, get_in_memory_rows(dataset), config)
    elif isinstance(likelihood, Likelihood) and model.design.is_sparse:
        rows = get_in_memory_rows(dataset)
        if config.has_draws:
            fit = fit_sparse_posterior(model, likelihood, rows, config)
        else:
            fit = fit_sparse_map(model, likelihood, rows, config.max_iter)
    else:
        fit = _ModeFitter(model, likelihood, dataset, inliers, config).fit()
    if isinstance(fit, PointFit):
        return replace(fit, estimate=fill_new_levels(model.design, model.prior, fit.estimate, None))
    if model.design.covariate_model is not None:
        fractions = compute_missing_information(model, dataset, fit, covariate_adjustments)
        fit = replace(fit, missing_information=fractions)
    if model.design.group_imputations is not None and fit.rows is not None:
        rng = np.random.default_rng([config.seed, 7])
        fitted_model, draws = draw_group_candidates(cast(RegressionModel, fit.model), fit.rows, fit.draws, rng)
        fit = replace(fit, model=fitted_model, draws=draws)
    draws = fill_new_levels(model.design, model.prior, fit.draws, np.random.default_rng([config.seed, 4]))
    adjustments: list[Adjustment] = (
        [partial(apply_sandwich_variance, model, dataset)] if config.has_sampling_weights else []
    )
    return apply_adjustments(replace(fit, draws=draws), adjustments + covariate_adjustments)


def _estimate_map(model: RegressionModel, config: InferenceConfig, rows: EncodedData) -> Parameters:
    """Return the MAP estimate for `rows`, with their weights as counts."""
    fit = fit_regression(model, InMemoryDataset(rows), replace(config, inference="map", has_sampling_weights=False))
    assert isinstance(fit, PointFit)
    return fit.estimate


class _ModeFitter:
    """The modes of a regression's posterior, with the sample weights treated as counts, and the fits that start there.

    Attributes
    ----------
    model, config, rng
        Those of the fit.
    rows : EncodedData or None
        All training rows, if they are in memory.
    inliers : Dataset
        The rows of `partition.inliers`.
    partition : RowPartition
        The likelihoods of all rows and of `inliers`.
    modes : Modes
        Of the posterior given `inliers`.
    is_dense : bool
        Whether the prior has no hyperparameters and the Hessian is dense, which allows cheaper algorithms.
    to_coefficients : callable
        Maps points of the likelihood to `(draw, contrast, column)` coefficients.
    """

    def __init__(
        self,
        model: RegressionModel,
        likelihood: Likelihood | DistributedLikelihood,
        dataset: Dataset,
        inliers: Dataset | None,
        config: InferenceConfig,
    ) -> None:
        prior, counts = model.prior, model.statistics.counts
        self.config, self.rng = config, np.random.default_rng(config.seed)
        self.rows, self.inliers = get_in_memory_rows(dataset), inliers or dataset
        is_wide = isinstance(likelihood, Likelihood) and likelihood.n_rows < likelihood.n_columns
        is_structured = model.design.is_indexed or prior.coupling is not None or (is_wide and not prior.is_normal)
        is_structured |= prior.cut_points is not None
        is_structured |= not prior.is_smooth  # Newton's method needs a second derivative
        self.is_dense = not (prior.hyperparameter_names or is_structured or inliers is not None or config.uses_nuts)
        if self.is_dense and is_wide and isinstance(likelihood, Likelihood) and likelihood.is_linear:
            full, self.to_coefficients = project_to_row_space(likelihood, prior, self.rng if config.has_draws else None)
            start: WarmStart | None = WarmStart(np.zeros(len(full.permutation)))
        else:
            full = PermutedLikelihood.from_likelihood(likelihood, prior)
            self.to_coefficients = full.to_coefficients
            start = compute_warm_start(likelihood, counts) if self.is_dense else None
        self.partition = RowPartition(
            full,
            full
            if inliers is None
            else PermutedLikelihood.from_likelihood(build_likelihood(model.design, model.family, inliers), prior),
        )
        if start is None:
            mode = find_marginal_mode(
                self.partition.inliers, counts, config.max_iter, approximate=not config.needs_mode
            )
        else:
            mode = find_dense_mode(full, start, config.max_iter)
        # By default, a dense point estimate is the mode that Newton's method reaches.
        if self.is_dense and not (config.has_draws or prior.has_explicit_heavy_tail):
            self.modes = Modes([mode], [])
        else:
            self.modes = find_modes(mode, counts, config.max_iter, approximate=not config.needs_mode)
        self.model = _set_centring(model, self.modes.estimates[0]) if prior.hyperparameter_names else model

    def fit(self) -> PointFit | SampledFit:
        """Return the fit that `config` names, with a warning for each way in which it is unreliable."""
        config, mode = self.config, self.modes.estimates[0]
        if config.needs_mode and self.partition.inliers is not self.partition.full:
            mode = find_marginal_mode(self.partition.full, self.model.statistics.counts, config.max_iter, start=mode)
        fit = (
            self._fit_at_mode(mode) if config.needs_mode else run_sampler(self._sample(), self.model, self.rows, config)
        )
        if self.is_dense or config.needs_mode:
            fit = record_warning(fit, describe_non_convergence(mode.converged, mode.iterations))
        if isinstance(fit, SampledFit) and self.modes.profiles:
            fit = record_warning(fit, self._describe_missed_modes(fit))
        return replace(fit, iterations=mode.iterations)

    def _to_parameters(self, draws: JointDraws) -> Parameters:
        hyperparameters = self.partition.full.constrain_hyperparameters(draws.hyperparameters)
        return {"beta": self.to_coefficients(draws.coefficients)} | hyperparameters

    def _fit_at_mode(self, mode: MarginalMode) -> PointFit | SampledFit:
        """Return `mode` itself, or draws from the Laplace approximation with the scales fixed at `mode`."""
        config = self.config
        log_scales = np.log([mode.scales[entry.prior_index] for entry in self.partition.full.hyperparameter_slices])
        if not config.has_draws:
            estimate = self._to_parameters(JointDraws(mode.point[None], log_scales[None]))
            return PointFit(model=self.model, engine="map", estimate=estimate, rows=self.rows)
        points, laplace_logp = mode.draw_laplace(config.draw_count, self.rng)
        draws = self._to_parameters(JointDraws(points, np.tile(log_scales, (len(points), 1))))
        fit = SampledFit(
            model=self.model, engine="laplace", shape=config.shape, draws=draws, seed=config.seed, rows=self.rows
        )
        return record_warning(fit, describe_laplace_error(mode.density.logp(points) - laplace_logp))

    def _sample(self) -> Sampler:
        """Try Metropolis and HMC, and then NUTS, unless it would be confined to one of several modes."""
        if not self.config.uses_nuts:
            yield from self._sample_without_nuts()
        if self.config.uses_nuts or (self.rows is not None and not self.modes.is_multimodal):
            yield from sample_nuts(self.model, self.rows, self.config)

    def _sample_without_nuts(self) -> Sampler:
        """Try independence Metropolis if the posterior is nearly Gaussian, and then HMC, with pilot runs if needed."""
        mode, likelihood = self.modes.estimates[0], self.partition.inliers.likelihood
        gaussian, log_ratio_sd = None, np.inf
        if self.is_dense and not self.modes.profiles:
            precision = mode.quadratic.multiply_hessian(np.eye(len(mode.point))) + np.diag(1 / mode.prior_variance)
            # Under a Student-t prior, pilot runs replace a Gaussian that is far above the limit.
            max_sd = np.inf if self.model.prior.is_normal else 2 * _MAX_UNADAPTED_SD
            gaussian, log_ratio_sd = fit_variational_gaussian(mode.density, mode.point, precision, self.rng, max_sd)
        # Short subchains can pass the checks without reaching a heavy tail, so one needs the tail transform.
        if has_heavy_tail := mode.has_heavy_tail(gaussian):
            gaussian = None
        if gaussian is not None and log_ratio_sd < _MAX_METROPOLIS_SD:
            single = build_single_precision_density(mode.density)
            points, stats = run_independence_metropolis(mode.density, gaussian, self.config.shape, self.rng, single)
            yield SamplerRun(
                "independence", {}, self._to_parameters(mode.density.to_draws(np.concatenate(points))), stats
            )

        min_surrogate_rows = max(MIN_ROWS_PER_COEFFICIENT * len(mode.point), _MIN_SURROGATE_ROWS)
        needs_pilot = log_ratio_sd > _MAX_UNADAPTED_SD
        if (
            gaussian is not None
            and isinstance(likelihood, Likelihood)
            and (self.model.prior.is_normal or (not needs_pilot and likelihood.n_rows < min_surrogate_rows))
        ):
            hmc = AdaptiveHMC.from_gaussian(mode.density, gaussian, self.config.shape, self.rng)
            if needs_pilot:  # the prior is normal, so the posterior is log-concave and one pilot run suffices
                hmc.run_pilot()
        else:
            partition = self.partition.split_inliers(self.model, self.inliers, self.modes, self.rng)
            hmc = AdaptiveHMC.from_modes(self.modes, partition, self.config.shape, self.rng, is_dense=self.is_dense)
            hmc.warm_up(has_heavy_tail=has_heavy_tail)
        yield from sample_hmc(hmc, self._to_parameters)

    def _describe_missed_modes(self, fit: SampledFit) -> str:
        """Return a warning if a mode with appreciable mass contains no draw of `fit`, else an empty string."""
        likelihood = self.partition.full
        points, names = likelihood.to_points(fit.draws["beta"]), []
        for profile in self.modes.profiles:
            is_above = profile.compute_positions(points) > profile.barrier_position
            missed_mass = profile.mass_above * (not is_above.any()) + (1 - profile.mass_above) * is_above.all()
            if missed_mass > (_MIN_MISSED_MASS_WITH_JUMPS if fit.engine == "hmc" else _MIN_MISSED_MASS):
                names.append(self.model.design.column_names[likelihood.permutation[profile.line.indices[0, 0]]])
        if not names:
            return ""
        return (
            f"The posterior of {format_values(list(dict.fromkeys(names)))} has a mode that no draw of engine "
            f"{fit.engine!r} visited. Use inference='auto' with prior='weak', or drop collinear columns."
        )


def _check_mode_exists(model: RegressionModel, config: InferenceConfig) -> None:
    """Raise `UnavailableError` if `find_marginal_mode` gives no mode, or no curvature, for the prior."""
    if not all(prior.has_shared_scale for prior in model.prior.components):
        raise UnavailableError(
            f"inference={config.inference!r} needs a posterior mode, and the horseshoe has none. "
            "Use inference='auto', or another prior."
        )
    if config.has_draws and not model.prior.is_smooth:
        raise UnavailableError(
            f"inference={config.inference!r} needs the curvature at the mode, which a Laplace distribution in priors "
            "does not have at its peak. Use inference='auto' or 'map'."
        )
    if model.prior.is_correlated:
        raise UnavailableError(
            f"inference={config.inference!r} does not estimate the correlations of group effects. "
            "Use inference='auto', or write (1 | g) + (0 + x | g)."
        )


def _set_centring(model: RegressionModel, mode: MarginalMode) -> RegressionModel:
    """Centre each coefficient of the PyMC model by its data fraction at `mode`, so that NUTS meets no funnel."""
    fractions = dict(zip((prior.columns[0] for prior in mode.likelihood.priors), mode.data_fractions, strict=True))
    components = tuple(
        replace(prior, centring=fractions[prior.columns[0]]) if isinstance(prior, SharedScalePrior) else prior
        for prior in model.prior.components
    )
    return replace(model, prior=replace(model.prior, components=components))
