"""The classifier that updates the intercept and the slope of a fitted one for a new population."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, cast, override

import numpy as np

from ...data.encoded import EncodedData
from ...data.statistics import SufficientStatistics
from ...exceptions import LimitError
from ...fitting.config import InferenceConfig
from ...fitting.driver import SAFETY_FACTOR, Sampler, SamplerRun, apply_adjustments, record_warning, run_sampler
from ...inference.gaussian import Gaussian
from ...inference.hmc import HMCTuning, draw_dispersed_starts, run_hmc
from ...inference.metropolis import run_independence_metropolis
from ...inference.optimize import compute_negative_hessian, describe_non_convergence, find_mode
from ...models.base import make_no_estimate_error
from ...results.fit import Fit
from ...results.fit_types import PointFit
from ...results.loo import Refit
from ...utils.arrays import Array, compute_gram_matrix
from ...utils.parallel import parallel_reduce, split_rows
from ...utils.parameters import Parameters
from ...utils.validation import check_choice
from .base import PrefitWrapper
from .members import MEMBER_DRAW, Member, WrapperFit
from .recalibration_model import (
    INTERCEPT_SD,
    PROJECTION,
    SLOPE_SD,
    UPDATE,
    RecalibrationDensity,
    RecalibrationModel,
    split_update,
    to_scores,
)

# Empirical: these trade run time against accuracy.
_MAX_PROJECTED_ROWS, _MAX_MEMBER_DRAWS = 1000, 1000
_MIN_METROPOLIS_ACCEPTANCE = 0.8  # below it, the posterior is too skewed for Gaussian proposals to reach its tail
_HMC_TUNING, _MAX_THINNING = HMCTuning(warmup_iterations=100, target_accept=0.95, refines_steps=True), 8


@dataclass(kw_only=True, eq=False, repr=False)
class RecalibratedClassifier(PrefitWrapper):
    """A fitted classifier whose probabilities are updated for a new population.

    `fit` estimates logit p' = intercept + slope × logit p, where p is the probability from `clf`. With more than two
    classes, ordered or not, p'ₖ is proportional to exp(interceptₖ + slope × log pₖ). The parameters of `Classifier`
    apply.

    Parameters
    ----------
    clf : estimator
        A fitted classifier or pipeline with `predict_proba`. It is never refitted, and `clone` keeps it fitted.
    method : {"logistic", "intercept"}, default="logistic"
        Whether to estimate the intercept and the slope, or to fix the slope at 1.
    inference : {"auto", "map", "classical"}, default="auto"
        The posterior, its mode, or the maximum-likelihood estimate. The priors are Normal(0, 2.5) for the intercept
        and Normal(1, 1) for the slope.

    Raises
    ------
    DataError
        From `fit`, if `X` contains rows that `clf` was fitted to, or `y` has a label that `clf` lacks.

    References
    ----------
    Steyerberg, Borsboom, van Houwelingen, Eijkemans and Habbema (2004). Validation and updating of predictive logistic
    regression models. Statistics in Medicine 23, 2567-2586.

    Examples
    --------
    >>> import bayesclf as bc
    >>> clf = bc.LogisticRegression(inference="classical").fit([[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> updated = bc.RecalibratedClassifier(clf, inference="classical")
    >>> updated = updated.fit([[0]] * 10 + [[1]] * 2, [0] * 9 + [1, 0, 1])
    >>> updated.predict_proba([[0], [1]])[:, 1].round(2).tolist()
    [0.1, 0.5]
    """

    method: str = field(default="logistic", kw_only=False)

    _inference_options: ClassVar[tuple[str, ...]] = ("auto", "map", "classical")

    @override
    def _make_config(self) -> InferenceConfig:
        check_choice("method", self.method, ["logistic", "intercept"])
        return super()._make_config()

    @override
    def _fit_model(
        self, statistics: SufficientStatistics, members: tuple[Member, ...], rows: EncodedData, config: InferenceConfig
    ) -> Fit:
        model = RecalibrationModel(statistics, members, self.method == "logistic")
        fit = _fit_update(model, config, rows)
        return _add_member_draws(fit, model, rows) if isinstance(fit, WrapperFit) else fit

    @override
    def _make_refit_function(self, config: InferenceConfig) -> Refit:
        model = cast(RecalibrationModel, self.fit_.model)
        return partial(_fit_update, model, replace(config, has_sampling_weights=False))

    @property
    def clf_(self) -> Any:
        """The original classifier, as it was when `fit` was called."""
        return self._members[0].estimator

    def _compute_mean_update(self) -> tuple[Array, Array]:
        points = cast(Parameters, self.fit_.stored_parameters)[UPDATE]
        return split_update(points.mean(0, keepdims=True), len(self.classes_))

    @property
    def intercept_(self) -> Array:
        """The posterior mean intercept: of shape `(1,)` for the second of two classes, and otherwise `(n_classes,)`."""
        (intercepts,), _ = self._compute_mean_update()
        return np.diff(intercepts) if len(intercepts) == 2 else intercepts

    @property
    def slope_(self) -> float:
        """The posterior mean slope, which is 1 with `method="intercept"`."""
        return float(self._compute_mean_update()[1][0])


def _build_density(model: RecalibrationModel, rows: EncodedData, *, uses_prior: bool = True) -> RecalibrationDensity:
    prior_sd = np.array([INTERCEPT_SD] * (len(model.classes) - 1) + [SLOPE_SD] * model.has_slope)
    return RecalibrationDensity(model.compute_scores(rows), rows.labels, rows.weights, uses_prior / prior_sd**2)


def _fit_update(model: RecalibrationModel, config: InferenceConfig, rows: EncodedData) -> Fit:
    """Estimate the parameter vector from `rows`, by the method that `config` names."""
    density = _build_density(model, rows, uses_prior=config.uses_prior)
    # The start has a slope of 0, since the curvature vanishes at the original log-odds if they are extreme.
    start = np.r_[np.zeros(len(model.classes) - 1), [-1.0] * model.has_slope]
    if not config.uses_prior and model.has_slope and np.allclose(density.scores, density.scores[:, :1]):
        raise make_no_estimate_error("the predictions of clf do not vary between the rows of X")
    mode = find_mode(density, start, max_iter=config.max_iter)
    if mode.is_at_infinity and not config.uses_prior:
        raise make_no_estimate_error("a class has no rows, or the predictions of clf separate the classes")
    precision = compute_negative_hessian(density, mode.point)
    covariance = np.linalg.inv(precision)
    if config.has_sampling_weights:  # the sandwich H⁻¹ J H⁻¹, where J adds the prior's precision to that of the scores
        (gradients,) = density.compute_row_gradients(mode.point[None])
        variability = compute_gram_matrix(gradients.T, rows.weights**2) + np.diag(density.prior_precision)
        covariance = covariance @ variability @ covariance
    root = np.linalg.cholesky(covariance).T
    fit: Fit
    if config.has_draws:
        gaussian = Gaussian.from_precision(mode.point, precision)
        sampled = run_sampler(_sample_update(density, gaussian, config), cast(Any, model), rows, config)

        def rescale(draws: Parameters, _: np.random.Generator) -> Parameters:
            mean = draws[UPDATE].mean(0)
            laplace_root = np.linalg.cholesky(np.linalg.inv(precision)).T
            return {UPDATE: mean + (draws[UPDATE] - mean) @ np.linalg.solve(laplace_root, root)}

        fit = apply_adjustments(WrapperFit(**sampled.__getstate__()), [rescale] * config.has_sampling_weights)
    else:
        estimate = {UPDATE: mode.point[None]}
        changes = model.compute_summary_draws({UPDATE: mode.point + root}) - model.compute_summary_draws(estimate)
        errors = None if config.uses_prior else np.linalg.norm(changes, axis=0)
        fit = PointFit(model=model, engine=config.inference, estimate=estimate, rows=rows, standard_errors=errors)
    caution = describe_non_convergence(mode.converged, mode.iterations)
    return record_warning(replace(fit, iterations=mode.iterations), caution)


def _sample_update(density: RecalibrationDensity, gaussian: Gaussian, config: InferenceConfig) -> Sampler:
    """Try independence Metropolis, and then HMC with one retry."""
    rng, (chain_count, draw_count) = np.random.default_rng(config.seed), config.shape
    points, stats = run_independence_metropolis(density, gaussian, config.shape, rng)
    if stats["acceptance_rate"].mean() > _MIN_METROPOLIS_ACCEPTANCE:
        yield SamplerRun("independence", {}, {UPDATE: np.concatenate(points)}, stats)
    thinning = 1
    for _ in range(2):
        start = draw_dispersed_starts(density.make_gradient_function(), gaussian, chain_count, rng)
        points, stats = run_hmc(density, gaussian, start, draw_count, _HMC_TUNING._replace(thinning=thinning), rng)
        draws, hint = {UPDATE: np.concatenate(points)}, "Raise `draws`, or pass more rows of the rare classes."
        attempt = yield SamplerRun(
            "hmc", {"thinning": thinning}, draws, stats, thinning, is_final_fallback=True, hint=hint
        )
        thinning = math.ceil(min(SAFETY_FACTOR * max(attempt.required_length_ratio, 1), _MAX_THINNING))


def _add_member_draws(fit: WrapperFit, model: RecalibrationModel, rows: EncodedData) -> WrapperFit:
    """Pair each draw with one of the member's, and store the part of its deviation that the update absorbs.

    That part is one Newton step: the regression of the deviation on the update's design, weighted by the information.
    """
    (member,), point = model.members, fit.draws[UPDATE].mean(0)
    indices = np.arange(min(fit.n_samples, _MAX_MEMBER_DRAWS))
    sample = rows[np.random.default_rng(fit.seed).permutation(len(rows))[:_MAX_PROJECTED_ROWS]]
    density = _build_density(model, replace(sample, weight=sample.weights * len(rows) / len(sample)))
    products = np.zeros((len(indices), len(point)))

    def compute_products(chunk: slice) -> Array:
        part = replace(density, scores=density.scores[:, chunk], weights=density.weights[chunk])
        return part.compute_information_products(point, to_scores(predict_draws(sample[chunk])) - part.scores)

    if member.has_draws:
        with suppress(LimitError):  # the member's draws exceed the memory limit, so it has no intervals either
            predict_draws = member.make_draw_function(indices)
            products = parallel_reduce(compute_products, split_rows(len(sample), len(indices) * len(model.classes), 64))
    projection = np.linalg.solve(compute_negative_hessian(density, point), products.T).T
    # Consecutive draws share a draw of the member, so that thinning keeps as many distinct ones as possible.
    pairing = np.arange(fit.n_samples) * len(indices) // fit.n_samples
    return replace(fit, draws=fit.draws | {MEMBER_DRAW: pairing, PROJECTION: projection[pairing]})
