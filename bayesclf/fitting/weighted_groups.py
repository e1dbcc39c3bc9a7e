"""A random-intercept model under sampling weights (Rabe-Hesketh and Skrondal, 2006).

The pseudo-likelihood is Π_g [∫ Π_i p(y_gi | u)^w_i|g N(u | 0, σ²) du]^w_g. Weighting the rows alone would bias σ and
the intercept, since a group's weight would change how much it is pooled, but not how much it counts.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import approx_fprime, minimize

from ..data.encoded import EncodedData
from ..data.survey_sample import MIN_POSTERIOR_DOF, SurveySample
from ..exceptions import DataError, UnavailableError
from ..inference.optimize import describe_non_convergence
from ..models.glm.model import RegressionModel
from ..models.glm.new_groups import fill_new_levels
from ..models.glm.random_intercept import RandomInterceptLikelihood
from ..priors.hierarchical import SharedScalePrior
from ..priors.lkj import RandomEffectPrior
from ..results.fit_types import PointFit, SampledFit
from ..utils.arrays import Array
from ..utils.parameters import Parameters
from .config import InferenceConfig
from .driver import record_warning
from .sandwich import map_to_design_variance

_HESSIAN_STEP = 1e-3  # of a forward difference; above the noise of the adaptive nodes
_MAX_SQUARED_ERROR = 1e-3  # of the mode, in posterior variances
_LOG_SD_BOUNDS = (-10, 4)  # far outside the hyperprior's mass; they keep the line search from overflowing
_WEIGHT_TOLERANCE = 1e-3  # of a ratio of weights, which a survey's file has rounded
_ALTERNATIVES = (
    "For population-averaged effects, remove the group terms and set design=SurveyDesign(weights=, clusters=). Or "
    "remove the weights, and add the columns that determine them to formula."
)


def fit_weighted_groups(
    model: RegressionModel,
    rows: EncodedData | None,
    config: InferenceConfig,
    estimate_parameters: Callable[[EncodedData], Parameters],
) -> PointFit | SampledFit:
    """Return the mode of the pseudo-posterior, or draws about it with the sandwich variance over groups.

    `estimate_parameters` returns the MAP estimate for rows whose weights are counts. That starts the search, and fixes
    the scales of the other priors.
    """
    rows = _check_supported(model, rows, config)
    likelihood = RandomInterceptLikelihood(model, rows)
    row_weights, group_weights = _split_weights(rows, likelihood.groups, len(likelihood.group_columns))
    survey = _describe_group_sample(rows, likelihood.groups)
    likelihood.rows = replace(rows, weight=row_weights, has_sampling_weights=False, survey=None)
    density = _PseudoPosterior(likelihood, group_weights, estimate_parameters(likelihood.rows))
    bounds = [(None, None)] * len(likelihood.other_columns) + [_LOG_SD_BOUNDS]
    options = {"maxiter": config.max_iter, "ftol": 1e-12}
    result = minimize(density.compute_loss, density.start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    hessian = approx_fprime(result.x, lambda point: density.compute_loss(point)[1], _HESSIAN_STEP)
    precisions, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    root = (axes / np.sqrt(np.abs(precisions))).T
    has_converged = precisions[0] > 0 and ((root @ result.jac) ** 2).sum() < _MAX_SQUARED_ERROR

    rng = np.random.default_rng(config.seed) if config.has_draws else None
    deviations = np.zeros((1, len(root)))
    if rng is not None:
        scores = (group_weights[:, None] * likelihood.compute_scores(result.x)[1])[np.unique(likelihood.groups)]
        information = np.eye(len(root)) - root * density.compute_prior_terms(result.x)[2] @ root.T
        variates = rng.standard_normal((config.draw_count, len(root)))
        score_variance = survey.compute_total_covariance(scores @ root.T)
        deviations = map_to_design_variance(variates, score_variance, information, survey.dof, rng) @ root
    parameters = fill_new_levels(model.design, model.prior, density.build_parameters(result.x, deviations, rng), rng)
    fit = (
        PointFit(model=model, engine="map", estimate=parameters)
        if rng is None
        else SampledFit(model=model, engine="laplace", shape=config.shape, draws=parameters, seed=config.seed)
    )
    fit = replace(fit, rows=rows, iterations=result.nit, design_dof=survey.dof)
    return record_warning(fit, describe_non_convergence(has_converged, result.nit))


class _PseudoPosterior:
    """The prior times the pseudo-likelihood, with the scales of the other priors fixed at those of `estimate`."""

    def __init__(self, likelihood: RandomInterceptLikelihood, group_weights: Array, estimate: Parameters) -> None:
        self.likelihood, self.group_weights, self.estimate = likelihood, group_weights, estimate
        priors = likelihood.model.prior.all_priors
        (self.group_prior,) = (prior for prior in priors if isinstance(prior, RandomEffectPrior))
        self.other_priors = [prior for prior in priors if prior is not self.group_prior]
        sd = max(self.group_prior.compute_conditional_scale(estimate)[0], self.group_prior.scale / 10)
        self.start = np.r_[estimate["beta"][0, 0, likelihood.other_columns], np.log(sd)]

    def compute_prior_terms(self, point: Array) -> tuple[float, Array, Array]:
        """Return the log prior density at `point`, its gradient, and the diagonal of its precision."""
        log_sd = point[None, -1:]
        sd, value = np.exp(log_sd), self.group_prior.compute_hyperprior_logp(log_sd)[0]
        gradient, precision = np.empty((2, len(point)))
        gradient[-1] = self.group_prior.compute_hyperparameter_gradients(log_sd, sd, np.zeros((1, 1))).item()
        precision[-1] = self.group_prior.hyperprior.compute_precision(sd.item())
        for prior in self.other_priors:
            indices = np.searchsorted(self.likelihood.other_columns, prior.columns)
            scale = (
                prior.compute_conditional_scale(self.estimate)[0]
                if isinstance(prior, SharedScalePrior)
                else prior.scale
            )
            z = (point[None, None, indices] - prior.mean) / scale
            value += prior.compute_standard_logp(z)[0]
            precision[indices] = np.ravel(prior.compute_precision(z)) / scale**2
            gradient[indices] = -precision[indices] * (point[indices] - prior.mean)
        return value, gradient, precision

    def compute_loss(self, point: Array) -> tuple[float, Array]:
        """Return minus the log density at `point`, and its gradient."""
        values, scores = self.likelihood.compute_scores(point)
        prior_value, prior_gradient, _ = self.compute_prior_terms(point)
        return -self.group_weights @ values - prior_value, -self.group_weights @ scores - prior_gradient

    def build_parameters(self, mode: Array, deviations: Array, rng: np.random.Generator | None) -> Parameters:
        """Return the parameters at `(draw, parameter)` `deviations` from `mode`, with the intercepts given each.

        An intercept's likelihood is expanded to second order about `mode`. The sd is linear in its deviation and
        reflected at 0, since the posterior of its log is skewed to the left.
        """
        modes = self.likelihood.find_modes(mode, with_cross_information=True)
        sds = np.exp(mode[-1]) * np.abs(1 + deviations[:, -1])
        precisions = modes.information + sds[:, None] ** -2
        linear_terms = modes.values * (modes.information + np.exp(-2 * mode[-1]))
        intercepts = (linear_terms - deviations[:, :-1] @ modes.cross_information.T) / precisions
        if rng is not None:
            intercepts += rng.standard_normal(intercepts.shape) / np.sqrt(precisions)
        scales = {name: values.repeat(len(sds), axis=0) for name, values in self.estimate.items() if name != "beta"}
        scales |= self.group_prior.constrain_hyperparameters(np.log(sds)[:, None])
        return {"beta": self.likelihood.to_coefficients(mode + deviations, intercepts)} | scales


def _check_supported(model: RegressionModel, rows: EncodedData | None, config: InferenceConfig) -> EncodedData:
    """Return `rows`, or raise `UnavailableError` unless the quadrature applies."""
    terms = model.design.random_effects
    restrictions = {
        "several group terms": len(terms) > 1,
        "random slopes": terms[0].has_slopes,
        "more than two unordered classes": model.n_contrasts > 1,
        "exposure, or priors on an interaction's factor or with a non-normal location": bool(model.prior.coupling),
        "a cut point in priors": model.prior.cut_points is not None,
        "a Laplace distribution in priors": not model.prior.is_smooth,
        "prior='horseshoe'": not all(prior.has_shared_scale for prior in model.prior.components),
        "missing features": rows is not None and rows.has_missing,
        "inference='nuts'": config.uses_nuts,
        "a Dask table": rows is None,
    }
    if causes := [cause for cause, applies in restrictions.items() if applies]:
        raise UnavailableError(
            f"Sampling weights (sample_weight or design) can be combined with one random intercept in formula, but "
            f"not with {' or '.join(causes)} as well. {_ALTERNATIVES}"
        )
    assert rows is not None
    return rows


def _split_weights(rows: EncodedData, groups: Array, group_count: int) -> tuple[Array, Array]:
    """Return the rows' weights within their group, and the groups' weights, each summing to its effective size.

    That is method 1 of Pfeffermann et al. (1998). A group's weight is `group_weights`, or the mean of its rows'.
    """
    weights, survey = rows.weights, rows.survey
    row_weights = weights * np.bincount(groups, weights)[groups] / np.bincount(groups, weights**2)[groups]
    if survey is not None and survey.group_weights is not None:
        weights = survey.group_weights
        if not (weights.all() and _is_constant_in_groups(weights / weights.mean(), groups)):
            raise DataError("The design's group_weights must be positive, and constant in each group of formula.")
    means = np.bincount(groups, weights, group_count) / np.bincount(groups, minlength=group_count).clip(1)
    return row_weights, means * means.sum() / (means @ means)


def _describe_group_sample(rows: EncodedData, groups: Array) -> SurveySample:
    """Return the design with one row for each group that has any. Without a design, the groups are its clusters."""
    _, first_rows = np.unique(groups, return_index=True)
    if rows.survey is None:
        if len(first_rows) <= MIN_POSTERIOR_DOF:
            raise DataError(
                f"With sampling weights, the group term of formula needs at least {MIN_POSTERIOR_DOF + 1} groups, but "
                f"has {len(first_rows)}. Make it an ordinary term."
            )
        return SurveySample.from_independent_rows(len(first_rows))
    replicates = rows.survey.replicates
    units = [stage.clusters for stage in rows.survey.stages] if replicates is None else [replicates.factors]
    if not all(_is_constant_in_groups(values, groups) for values in units):
        raise UnavailableError(
            "Each group of formula must lie within one cluster of design, or have one factor in each replicate. If "
            f"the groups were sampled, name them in SurveyDesign(clusters=). {_ALTERNATIVES}"
        )
    return rows.survey.take(first_rows)


def _is_constant_in_groups(values: Array, groups: Array) -> bool:
    _, first_rows, indices = np.unique(groups, return_index=True, return_inverse=True)
    return np.allclose(values, values[first_rows[indices]], rtol=0, atol=_WEIGHT_TOLERANCE)
