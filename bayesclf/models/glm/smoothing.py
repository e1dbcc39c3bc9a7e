"""Estimate each feature's smoothing scale from a pilot fit, and from that the size that its spline basis needs.

Each feature is analysed alone, at its full basis size, in the Gaussian working model of its partial residuals. There
the marginal likelihood of a smoothing scale has a closed form, so the scales' posterior is computed on a grid. The
final fit takes the scales' ratios as given (empirical Bayes), and learns their common factor. Sampling the ratios too
halves the sampler's step size.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...data.encoded import EncodedData
from ...design.additive_builder import get_splines, get_trends
from ...design.design import Design
from ...design.terms.additive import AdditiveTerm
from ...families.categorical import get_contrast_matrix
from ...utils.arrays import Array

_LOG_SCALES = np.linspace(-7, 3, 81)  # from no effect in a billion rows to a curve that separates the classes
_VARIANCES = np.exp(2 * _LOG_SCALES)
# These were chosen by test log-loss on the tuned data sets of tests/benchmarks/gam.py, and by the bands' coverage.
_RATIO_DOF = 2  # a feature's variance is the shared one times an InverseGamma(dof / 2, dof / 2)
_MIN_INFORMATION_RATIO, _MIN_BASIS_SIZE = 0.15, 2
_MAX_COEFFICIENTS = 600  # over all features and contrasts, which bounds the cost of a gradient


class PilotFit(NamedTuple):
    """A main-effects fit with small spline bases."""

    design: Design
    rows: EncodedData
    beta: Array  # (contrast, column)
    probabilities: Array  # (class, row)


def estimate_smoothing(splines: AdditiveTerm, pilot: PilotFit, hyperprior_scale: float) -> tuple[Array, Array]:
    """Return, for each basis of the full-size `splines`, how many functions to keep and its relative prior scale.

    The scales are relative to a shared one, which has a half-normal prior of scale `hyperprior_scale`.
    """
    working_models = _build_working_models(splines, pilot)
    log_likelihoods = np.array([_compute_log_marginal_likelihood(*model) for model in working_models])
    shared_posterior, posteriors = _compute_scale_posteriors(log_likelihoods, hyperprior_scale)
    variances, shared_variance = posteriors @ _VARIANCES, shared_posterior @ _VARIANCES
    subsampling_factor = pilot.design.statistics.counts.sum() / pilot.rows.weights.sum()
    information_ratios = [
        variance * subsampling_factor * information.diagonal(axis1=1, axis2=2).mean(0)
        for variance, (_, information) in zip(variances, working_models, strict=True)
    ]
    return _choose_basis_sizes(information_ratios, len(pilot.beta)), np.sqrt(variances / shared_variance)


def _build_working_models(splines: AdditiveTerm, pilot: PilotFit) -> list[tuple[Array, Array]]:
    """Return each basis's `(contrast, function)` score at zero, and its `(contrast, function, function)` information.

    The intercept and the feature's trend are profiled out. The information between contrasts is ignored, so they are
    rotated to the eigenvectors of the total information, which do not depend on the order of the classes.
    """
    rows, probabilities = pilot.rows, pilot.probabilities
    to_logits = get_contrast_matrix(len(probabilities))
    class_information = np.diag(probabilities @ rows.weights) - (probabilities * rows.weights) @ probabilities.T
    rotation = np.linalg.eigh(to_logits.T @ class_information @ to_logits).eigenvectors
    to_logits = to_logits @ rotation
    residuals = (to_logits[rows.labels].T - to_logits.T @ probabilities) * rows.weights
    working_weights = (to_logits.T**2 @ probabilities - (to_logits.T @ probabilities) ** 2).clip(0) * rows.weights
    trends = {basis.column: basis for basis in get_trends(pilot.design).bases if basis.knots is not None}
    pilot_boundaries = np.cumsum(
        [1 + len(get_trends(pilot.design)), *(b.size for b in get_splines(pilot.design).bases)]
    )
    pilot_betas = np.split(rotation.T @ pilot.beta, pilot_boundaries, axis=1)[1:-1]
    models = []
    for basis, beta in zip(splines.bases, pilot_betas, strict=True):
        spline = basis.evaluate(splines.schema, rows)
        matrix = np.c_[np.ones(len(rows)), trends[basis.column].evaluate(splines.schema, rows), spline]
        partial_residuals = residuals + working_weights * (beta @ spline[:, : beta.shape[1]].T)
        score = (partial_residuals @ matrix)[..., None]
        information = np.array([(matrix.T * weights) @ matrix for weights in working_weights])
        projection = information[:, 2:, :2] @ np.linalg.pinv(information[:, :2, :2], hermitian=True)
        profile_score = score[:, 2:] - projection @ score[:, :2]
        models.append((profile_score[..., 0], information[:, 2:, 2:] - projection @ information[:, :2, 2:]))
    return models


def _compute_log_marginal_likelihood(score: Array, information: Array) -> Array:
    """Return the log marginal likelihood at each of `_LOG_SCALES`, up to a constant.

    For the prior N(0, vI), information eigenvalues λ and rotated scores u, it is Σ (v u² / (1 + vλ) - log(1 + vλ)) / 2.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    rotated_score = (score[:, None] @ eigenvectors).ravel()
    precision_ratio = 1 + _VARIANCES[:, None] * eigenvalues.ravel().clip(0)
    return (_VARIANCES[:, None] * rotated_score**2 / precision_ratio - np.log(precision_ratio)).sum(1) / 2


def _compute_scale_posteriors(log_likelihoods: Array, hyperprior_scale: float) -> tuple[Array, Array]:
    """Return the posterior probabilities on `_LOG_SCALES` of the shared scale, and of each feature's scale."""
    log_ratios = _LOG_SCALES - _LOG_SCALES[:, None]  # (shared scale, feature's scale)
    log_conditional_prior = -_RATIO_DOF * (log_ratios + np.exp(-2 * log_ratios) / 2)
    log_conditional_prior -= logsumexp(log_conditional_prior, axis=1, keepdims=True)
    log_joint = log_likelihoods[:, None] + log_conditional_prior
    log_hyperprior = _LOG_SCALES - _VARIANCES / (2 * hyperprior_scale**2)
    shared_posterior = softmax(log_hyperprior + logsumexp(log_joint, axis=2).sum(0))
    return shared_posterior, shared_posterior @ softmax(log_joint, axis=2)


def _choose_basis_sizes(information_ratios: list[Array], contrast_count: int) -> Array:
    """Keep the functions whose information is not negligible beside their prior precision."""
    descending = np.sort(np.concatenate(information_ratios))[::-1]
    threshold = descending[_MAX_COEFFICIENTS // contrast_count :].max(initial=_MIN_INFORMATION_RATIO)
    return np.array(
        [max(np.sum(ratios > threshold), min(_MIN_BASIS_SIZE, len(ratios))) for ratios in information_ratios]
    )
