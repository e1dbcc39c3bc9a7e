"""The posterior predictive mean from the mean and covariance of each row's linear predictors.

This replaces the average over draws for rows whose log-odds have a small variance. The bound on that variance depends
on the draws alone, so a row's prediction does not depend on the other rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array, log_softmax, log_sum_exp, safe_divide, softmax
from .threshold import ThresholdFamily

# An error e in log E[exp(log-odds)] is a relative error of e in a small probability, and at most e / 8 in any.
_TOLERANCE = 0.006
_CANDIDATE_SDS = np.linspace(0.025, 0.7, 28)  # of log-odds; past the last, even normal draws need higher-order terms
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(4)  # exact to degree 7; the weights need not sum to 1
_START_COUNT, _ITERATION_COUNT = (
    6,
    3,
)  # of the projection pursuit; empirical: trades its time against a missed direction


@dataclass(frozen=True)
class MomentApproximation:
    """The approximation for unordered classes.

    Attributes
    ----------
    coefficients : ndarray of shape (draw, predictor, column)
        The coefficients of the log-odds of each other class against the first.
    increment_cv : float
        Where probabilities are differences between cut points, the largest coefficient of variation of an increment.
    """

    coefficients: Array
    increment_cv: float = 0.0

    @cached_property
    def _mean(self) -> Array:
        return self.coefficients.mean(0)

    @cached_property
    def _deviations(self) -> Array:
        return (self.coefficients - self._mean).reshape(len(self.coefficients), -1)

    @cached_property
    def _covariance(self) -> Array:
        return self._deviations.T @ self._deviations / len(self.coefficients)

    def predict(self, design: DesignMatrix, offset: Array | float) -> tuple[Array, Array]:
        """Return the `(class, row)` log predictive probabilities, and a mask of the rows where they are accurate."""
        n_predictors, n_columns = self._mean.shape
        columns, covariance = design.toarray().T, np.empty((n_predictors, n_predictors, len(design)))
        for j in range(n_predictors):
            products = design.compute_predictors(self._covariance[j * n_columns :, j * n_columns : (j + 1) * n_columns])
            entries = np.einsum("kcn,cn->kn", products.reshape(n_predictors - j, n_columns, -1), columns)
            covariance[j, j:] = covariance[j:, j] = entries
        predictor_variance = covariance.diagonal().max(1)
        is_candidate = predictor_variance <= _CANDIDATE_SDS[-1] ** 2
        if not (is_candidate.any() and np.nanmin(predictor_variance) <= self._max_accurate_sd**2):
            return np.zeros((1, len(design))), np.zeros(len(design), dtype=bool)
        log_probabilities, variance = self._integrate(design.compute_predictors(self._mean) + offset, covariance)
        return log_probabilities, np.maximum(variance, predictor_variance) <= self._max_accurate_sd**2

    def _integrate(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Return the log probabilities, and each row's largest variance of the log-odds between two classes."""
        variances = covariance.diagonal().T
        pair_variances = (variances + variances[:, None] - 2 * covariance).max(0)
        return log_softmax(_compute_expected_logits(mean, covariance), 0), np.maximum(variances, pair_variances).max(0)

    @cached_property
    def _max_accurate_sd(self) -> float:
        """The largest sd at which even the least normal projections have the exponential mean of a normal."""
        projections = _find_non_normal_projections(self._deviations, self._covariance)
        errors: Array = np.max([_compute_normal_errors(draws) for draws in projections], axis=0)
        errors = errors * (1 + 3 * self.increment_cv / _CANDIDATE_SDS)  # for a difference of two cubic errors
        return float(_CANDIDATE_SDS[np.maximum.accumulate(errors) <= _TOLERANCE].max(initial=0))


@dataclass(frozen=True, kw_only=True)
class ThresholdMomentApproximation(MomentApproximation):
    """The approximation for two classes or ordered classes, whose `coefficients` are those of each threshold."""

    family: ThresholdFamily

    @override
    def _integrate(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Under another link than the logit, use Gauss-Hermite quadrature.

        The variance that decides its accuracy is that of the log of either tail, if that exceeds the log-odds'.
        """
        variances, link, direction = covariance.diagonal().T, self.family.link, self.family.direction
        if link.is_logit:
            logit_below, logit_above = _compute_expected_logits(mean.reshape(1, -1), variances.reshape(1, 1, -1))
            return self.family.convert_log_odds((logit_above - logit_below).reshape(mean.shape)), variances.max(0)
        predictors = mean + _NODES[:, None, None] * np.sqrt(np.maximum(variances, 0))
        log_tails = np.array(link.compute_log_tails(direction * predictors)[::direction])
        log_above, log_below = log_sum_exp(log_tails + np.log(_NODE_WEIGHTS)[:, None, None], axis=1)
        slopes = (log_tails[:, -1] - log_tails[:, 0]) / np.ptp(_NODES)
        variances = np.maximum(variances / link.unit**2, (slopes**2).max(0))
        return self.family.convert_log_odds(log_above - log_below), variances.max(0)


def _compute_expected_logits(mean: Array, covariance: Array) -> Array:
    """Return `(class, row)` logits whose softmax is the mean softmax of normal log-odds against the first class.

    To second order, class k gains vₖ / 2, where vₖ is the variance of its logit minus the probability-weighted mean
    logit. Dividing by 1 + 2 Σ pₖ vₖ makes that correct to fourth order for two classes.
    """
    logits = np.vstack([np.zeros(mean.shape[1]), mean])
    probabilities = softmax(logits)
    covariance_with_mean = np.einsum("jkn,kn->jn", covariance, probabilities[1:])
    variances = np.tile(np.einsum("jn,jn->n", covariance_with_mean, probabilities[1:]), (len(logits), 1))
    variances[1:] += covariance.diagonal().T - 2 * covariance_with_mean
    return logits + variances / (2 + 4 * np.einsum("kn,kn->n", probabilities, variances))


def _compute_normal_errors(draws: Array) -> Array:
    """Return the largest |log E[exp(±sd z)] − sd² / 2| at each candidate sd, for the standardised `draws` z."""
    draws = (draws - draws.mean()) / (draws.std() or 1)
    exponentials = np.exp(_CANDIDATE_SDS[:, None] * draws)
    log_means = np.log([exponentials.mean(1), (1 / exponentials).mean(1)])
    return np.abs(log_means - _CANDIDATE_SDS**2 / 2 * draws.any()).max(0)


def _find_non_normal_projections(deviations: Array, covariance: Array) -> list[Array]:
    """Return the draws of the coefficients, and of the linear combinations, with the most skewness and kurtosis.

    The search is projection pursuit with the fixed-point iteration of FastICA (Hyvärinen and Oja, 1997). It would
    overfit single draws, so it uses half of the draws, and the projections of the other half are returned.
    """
    sd = np.sqrt(covariance.diagonal())
    standardised = safe_divide(deviations, sd)
    variances, axes = np.linalg.eigh(safe_divide(covariance, sd * sd[:, None]))
    whitened = standardised @ (axes * safe_divide(np.ones(1), np.sqrt(np.where(variances > 1e-12, variances, 0))))
    training, held_out = np.array_split(whitened, 2)
    selected = []
    for order in (3, 4):
        extreme_draws = standardised.T[np.argsort(-np.abs(_compute_moment(standardised.T, order)))[:_START_COUNT]]
        projections = np.vstack([extreme_draws[:, : len(training)], np.sqrt(np.vecdot(training, training))])
        for _ in range(_ITERATION_COUNT):
            directions = projections * (projections if order == 3 else projections * projections - 3) @ training
            directions = safe_divide(directions, np.linalg.norm(directions, axis=1, keepdims=True))
            projections = directions @ training.T
        projections = directions @ held_out.T
        selected += [extreme_draws[0], projections[np.abs(_compute_moment(projections, order)).argmax()]]
    return selected


def _compute_moment(values: Array, order: int) -> Array:
    """Return the standardised moment about zero of each row of `values`, for an `order` of 3 or 4."""
    squares = values * values
    moment = np.vecdot(squares, values if order == 3 else squares) / values.shape[1]
    return safe_divide(moment, squares.mean(1) ** (order / 2))
