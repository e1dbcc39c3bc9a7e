"""The Bayes factor of a linear equality among a regression's coefficients, by the Savage-Dickey ratio (Dickey, 1971).

For the difference h between its two sides, BF₁₀ = p(h = 0) / p(h = 0 | y). If h is proportional to a learned scale s,
both densities are infinite at 0. Each draw is then divided by p(h | s), so that the null model keeps the prior of s
(Verdinelli and Wasserman, 1995).
"""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ..data.factors import get_indices
from ..exceptions import ReliabilityWarning, UnavailableError, warn
from ..models.glm.additive import AdditiveModel
from ..models.glm.model import RegressionModel
from ..models.glm.prior.loadings import compute_linear_loadings
from ..priors.base import CoefficientPrior
from ..priors.hierarchical import SharedScalePrior
from ..results.fit import Fit
from ..utils.arrays import Array, log_sum_exp
from ..utils.parallel import split_rows
from .hypothesis_parser import Hypothesis

_PRIOR_DRAW_COUNT = 4000  # for the density of a sum of several independent coefficients
_ROUNDING_TOLERANCE = 1e-9  # of a term of h, in posterior sds of h
# Empirical: the bandwidth trades bias against variance. It is a number of posterior sds or, if that is larger, a
# fraction of the distance from 0 that includes 5% of the draws.
_BANDWIDTH_SDS, _BANDWIDTH_FRACTION = 0.7, 0.67
_MIN_TAIL_DRAWS = 4  # on each side of 0; with fewer, the posterior density there is an extrapolation


def compute_bayes_factor(fit: Fit, hypothesis: Hypothesis, parameters: Array, row_names: list[str]) -> float:
    """Return BF₁₀ against `hypothesis`, or NaN if it is an inequality.

    `parameters` are the `(name, draw)` values of its names, and `row_names` are the names of the rows of `summary`.
    """
    posterior, model = fit.require_posterior("bayes_factor=True"), fit.model
    if hypothesis.direction:
        return np.nan
    if not isinstance(model, RegressionModel):
        raise _make_error(hypothesis, "needs a regression")
    if isinstance(model, AdditiveModel):
        raise _make_error(hypothesis, "needs coefficients, not the importances of a GAM's curves")
    row_indices, differences = get_indices(hypothesis.names, row_names), hypothesis.evaluate(parameters)
    if (row_indices < 0).any() or not fit.parameter_table.is_effect[row_indices].all():
        raise _make_error(hypothesis, "needs coefficients, not scales, cut points or group effects")
    loadings, constant = _compute_loadings(model, hypothesis, row_indices)
    coordinates = model.prior.decouple(posterior.parameters["beta"])
    tolerance = _ROUNDING_TOLERANCE * differences.std()
    is_linear = np.allclose(np.tensordot(coordinates, loadings) + constant, differences, atol=1e3 * tolerance)
    is_involved = (abs(loadings) * coordinates.std(0)).max(0) > tolerance
    if not (is_linear and is_involved.any()):
        raise _make_error(hypothesis, "needs a linear function of the coefficients that is not constant")

    priors = [prior for prior in model.prior.all_priors if is_involved[prior.columns].any()]
    # A linear combination of a spherical variable's contrasts is one of them times the norm of the loadings.
    scales = np.linalg.norm(loadings, axis=0) * is_involved
    match priors:
        case [SharedScalePrior() as prior] if abs(constant) <= tolerance:
            shared_scale = prior.compute_conditional_scale(posterior.parameters)
        case _ if not any(prior.hyperparameter_names for prior in priors):
            scales, shared_scale = scales * model.prior.scale, 1.0
        case _:
            raise _make_error(hypothesis, "needs priors with fixed scales, or one shared scale and a null value of 0")
    location = constant + (loadings @ model.prior.mean).sum()
    compute_log_prior = _make_log_density_function(priors, scales, location, np.random.default_rng(posterior.seed))
    if min((differences < 0).sum(), (differences > 0).sum()) < _MIN_TAIL_DRAWS:
        warn(
            f"Fewer than {_MIN_TAIL_DRAWS} draws are beyond the null value of {hypothesis.text!r}, so its Bayes factor "
            "is an extrapolation. It may be wrong by orders of magnitude, so do not report its value. Raise `draws`, "
            "or compare two fits with compare().",
            ReliabilityWarning,
        )
    log_prior = compute_log_prior(differences / shared_scale) - np.log(shared_scale)
    with np.errstate(over="ignore"):
        return float(np.exp(-_estimate_log_density_ratio(differences, log_prior)))


def _make_error(hypothesis: Hypothesis, requirement: str) -> UnavailableError:
    return UnavailableError(
        f"bayes_factor=True {requirement}, so it is unavailable for {hypothesis.text!r} in this fit. "
        "Use `rope`, or compare two fits with compare()."
    )


@np.errstate(invalid="ignore")
def _compute_loadings(model: RegressionModel, hypothesis: Hypothesis, row_indices: Array) -> tuple[Array, float]:
    """Return h's `(contrast, column)` loadings on the prior's independent coordinates, and its constant term."""

    def evaluate(coordinates: Array) -> Array:
        beta = coordinates if model.prior.coupling is None else model.prior.coupling.apply(coordinates)
        return hypothesis.evaluate(model.compute_summary_draws({"beta": beta})[:, row_indices].T)

    (constant,) = evaluate(np.zeros((1, model.n_contrasts, len(model.design))))

    def compute_contrast_loadings(unit_vector: Array) -> Array:
        return compute_linear_loadings(
            lambda columns: evaluate(unit_vector[:, None] * columns[:, None]) - constant, model.design
        )

    return np.array(list(map(compute_contrast_loadings, np.eye(model.n_contrasts)))), constant


def _make_log_density_function(
    priors: list[CoefficientPrior], scales: Array, location: float, rng: np.random.Generator
) -> Callable[[Array], Array]:
    """Return the log density of `location` + Σⱼ `scales`ⱼ zⱼ, for the standardised coefficients z of `priors`.

    It is the exact density of the term with the largest scale, averaged over draws of any other terms.
    """
    terms = sorted(
        ((scales[column], prior) for prior in priors for column in prior.columns if scales[column]),
        key=lambda term: term[0],
    )
    (scale, prior), centres = terms.pop(), np.array([location])
    for other_scale, other in terms:
        centres = centres + other_scale * other.draw_standard((_PRIOR_DRAW_COUNT, 1, 1), rng).ravel()

    def compute_chunk(values: Array) -> Array:
        z = (values[:, None] - centres) / scale
        return log_sum_exp(prior.compute_standard_logp(z.reshape(-1, 1, 1)).reshape(z.shape), axis=1)

    return lambda values: (
        np.concatenate([compute_chunk(values[chunk]) for chunk in split_rows(len(values), len(centres))])
        - np.log(scale * len(centres))
    )


def _estimate_log_density_ratio(draws: Array, log_prior: Array) -> float:
    """Return the log of the posterior density over the prior density at 0, given `log_prior` at the posterior `draws`.

    The ratio g is proportional to a likelihood, so it is smooth even where the prior has a spike. It is estimated by
    local log-quadratic likelihood (Hjort and Jones, 1996): if the weights exp(−draw² / 2 bandwidth²) / prior have the
    mean W, and give the draws the mean m and the variance v, then g(0) = W Normal(0 | m, v).
    """
    bandwidth = max(
        _BANDWIDTH_SDS * stats.iqr(draws, scale="normal"), _BANDWIDTH_FRACTION * np.quantile(abs(draws), 0.05)
    )
    log_weights = -((draws / bandwidth) ** 2) / 2 - log_prior
    log_total = log_sum_exp(log_weights, axis=0)
    weights = np.exp(log_weights - log_total)
    mean = weights @ draws
    return float(log_total - np.log(len(draws)) + stats.norm.logpdf(0, mean, np.sqrt(weights @ (draws - mean) ** 2)))
