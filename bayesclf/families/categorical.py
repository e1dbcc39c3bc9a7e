"""Unordered classes under the multinomial logit link."""

from collections.abc import Callable
from functools import cache
from typing import Any, override

import numpy as np
from scipy.linalg import helmert

from ..linalg.design_matrix import DenseMatrix, DesignMatrix
from ..utils.arrays import Array, log_softmax, safe_log, softmax
from ..utils.exponential import GRADIENTS_PER_DRAW, select_exp
from ..utils.parallel import split_rows
from .base import ALL_ROWS, Family, Response, take_labels

_TYPICAL_POINT_COUNT = 16  # of one gradient call on a large table, which sets the size of a cache tile
_MAX_FLOAT32_EXPONENT = 75  # exp overflows float32 at 88.7; the margin leaves room for the sum over classes
_MIN_FLOAT32_PROBABILITY = 1e-7  # about the float32 rounding error of 1 - p
_MIN_MATMUL_SIZE = 8  # empirical: from this many draws and classes, a matmul for each row beats a loop over classes
_INITIAL_PSEUDO_COUNT = 1e-9  # per class, as a fraction of all rows; keeps the logit of an empty class finite


@cache
def get_contrast_matrix(n_classes: int) -> Array:
    """Return the `(class, contrast)` Helmert matrix that maps contrasts to class logits that sum to zero.

    Independent contrasts of unit variance give every difference of two logits unit variance. With two classes, the
    only contrast is the log-odds.
    """
    return -helmert(n_classes).T / np.sqrt(2)


class CategoricalFamily(Family):
    """Softmax regression. The Hessian weights are the products pⱼ pₖ of the probabilities of each pair of classes."""

    @property
    def contrasts(self) -> Array:
        """The `(class, contrast)` matrix that maps the predictors to logits."""
        return get_contrast_matrix(self.n_classes)

    @override
    def build_logits(self, beta: Any, build_predictor: Callable[[Any], Any], n_dense: int) -> Any:
        return build_predictor((self.contrasts @ beta).T)

    @override
    def compute_log_probabilities(self, predictors: Array) -> Array:
        return log_softmax(self.contrasts @ predictors, axis=1)

    @override
    def compute_probabilities(self, predictors: Array) -> Array:
        return softmax(self.contrasts @ predictors, axis=1)

    @override
    def compute_scores(self, predictors: Array, labels: Array) -> tuple[Array, Array]:
        log_probabilities = self.compute_log_probabilities(predictors)
        residuals = (labels == np.arange(self.n_classes)[:, None]) - np.exp(log_probabilities)
        return take_labels(log_probabilities, labels), self.contrasts.T @ residuals

    @override
    def compute_derivatives(
        self, predictors: Array, response: Response, chunk: slice, with_hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        sample_weight, indicators = response.sample_weight[chunk], response.weighted_indicators[:, chunk]
        logits = self.contrasts @ predictors
        logits -= logits.max(1, keepdims=True)
        label_logit_sums = logits.reshape(len(logits), -1) @ indicators.ravel()
        odds = np.exp(logits, out=logits)
        normalisers = odds.sum(1)
        log_likelihoods = label_logit_sums - response.sum_logarithms(normalisers, chunk)
        scores = self.contrasts.T @ (indicators - average_product(odds, (sample_weight / normalisers)[:, None]))
        if not with_hessian:
            return log_likelihoods, scores, None
        scaled_odds = odds * (sample_weight / normalisers / normalisers)[:, None]
        if min(len(odds), self.n_classes) >= _MIN_MATMUL_SIZE:
            products = np.ascontiguousarray(odds.T) @ np.ascontiguousarray(scaled_odds.T).mT / len(odds)
            return log_likelihoods, scores, products[:, *_get_class_pairs(self.n_classes)].T
        pair_weights = [average_product(odds[:, j, None], scaled_odds[:, j + 1 :]) for j in range(self.n_contrasts)]
        return log_likelihoods, scores, np.vstack(pair_weights)

    @override
    def compute_row_hessians(self, hessian_weights: Array) -> Array:
        first, second = _get_class_pairs(self.n_classes)
        logit_hessians = np.zeros((self.n_classes, self.n_classes, hessian_weights.shape[1]))
        logit_hessians[first, second] = logit_hessians[second, first] = -hessian_weights
        logit_hessians[np.diag_indices(self.n_classes)] = -logit_hessians.sum(1)
        half_transformed = (self.contrasts.T @ logit_hessians).reshape(self.n_classes, -1)
        return (self.contrasts.T @ half_transformed).reshape(self.n_contrasts, self.n_contrasts, -1)

    @override
    def compute_initial_coefficients(self, class_counts: Array, n_dense: int) -> Array:
        intercepts = 2 * np.log(class_counts + class_counts.sum() * _INITIAL_PSEUDO_COUNT) @ self.contrasts
        return intercepts[:, None] * np.eye(1, n_dense)

    # The fast paths below do not subtract the largest logit: logits sum to zero, so its exponential cannot underflow.

    def make_predictive_function(self, beta: Array) -> Callable[[DesignMatrix], Array]:
        """Return a function from a design matrix to `(class, row)` log mean probabilities, which may overflow."""
        coefficients = np.ascontiguousarray((self.contrasts @ beta).transpose(1, 2, 0))  # (class, column, draw)

        def compute_log_predictive(design: DesignMatrix) -> Array:
            odds = design.matmat(coefficients)
            with np.errstate(over="ignore", invalid="ignore"):
                np.exp(odds, out=odds)
                return safe_log(np.vecdot(odds, 1 / odds.sum(0)) / len(beta))

        return compute_log_predictive

    def make_pointwise_function(self, beta: Array) -> Callable[[DesignMatrix, Array], Array]:
        """Return a function from a design matrix and labels to `(row, draw)` log-likelihoods, which may overflow."""
        coefficients = np.ascontiguousarray((self.contrasts @ beta).transpose(1, 2, 0))  # (class, column, draw)

        def compute_pointwise(design: DesignMatrix, labels: Array) -> Array:
            logits = design.matmat(coefficients)
            label_logits = logits[labels, np.arange(len(labels))]
            with np.errstate(over="ignore"):
                return label_logits - np.log(np.exp(logits, out=logits).sum(0))

        return compute_pointwise

    def _compute_sufficient_statistic(self, design: DesignMatrix, response: Response, chunk: slice) -> Array:
        """Return the vector whose product with a point is the weighted sum of the logits of the labels."""
        return (self.contrasts.T @ design.rmatmat(response.weighted_indicators[:, chunk].T).T).ravel()

    @override
    def compute_log_likelihood(
        self, points: Array, design: DesignMatrix, response: Response, chunk: slice, out: Array
    ) -> Array:
        n_rows = len(design)
        coefficients = _compute_class_coefficients(self.contrasts, points)
        buffer = out[: len(coefficients) * n_rows].reshape(len(coefficients), -1)
        logits = design.compute_predictors(coefficients.astype(out.dtype), buffer)
        logits, sample_weight = logits.reshape(self.n_classes, len(points), n_rows), response.sample_weight[chunk]
        label_logit_sums = points @ self._compute_sufficient_statistic(design, response, chunk)
        if logits.max(initial=0) > _MAX_FLOAT32_EXPONENT:
            label_logit_sums -= _subtract_max_logits(logits) @ sample_weight
        normalisers = select_exp(out.dtype, self.n_classes * len(response.labels))(logits).sum(0)
        return label_logit_sums - np.log(normalisers, out=normalisers) @ sample_weight

    @override
    def make_score_function(self, response: Response, chunk: slice) -> Callable[[Array], Array]:
        contrasts = self.contrasts.astype(np.float32)
        indicators = response.weighted_indicators[:, chunk].astype(np.float32)
        sample_weight = indicators.sum(0)
        return lambda predictors: (
            contrasts.T @ (indicators - sample_weight * softmax(contrasts @ np.ascontiguousarray(predictors), axis=1))
        )

    @override
    def make_mixture_function(self, response: Response) -> Callable[[Array], tuple[Array, Array]]:
        """Recover the residual 1 − P(label) from the scores, in which it is linear, to save a second softmax."""
        compute_scores = self.make_score_function(response, ALL_ROWS)
        score_to_residual = 2 * self.contrasts[response.labels].T.astype(np.float32)

        def compute_probabilities_and_scores(predictors: Array) -> tuple[Array, Array]:
            scores = compute_scores(predictors)
            return np.maximum(1 - np.einsum("scn,cn->sn", scores, score_to_residual), _MIN_FLOAT32_PROBABILITY), scores

        return compute_probabilities_and_scores

    @override
    def make_fast_gradient_function(
        self, design: DesignMatrix, response: Response, chunk: slice
    ) -> Callable[[Array], Array]:
        """Compute the gradient as the sufficient statistic minus its expectation."""
        statistic = self._compute_sufficient_statistic(design, response, chunk).astype(np.float32)
        contrasts = self.contrasts.astype(np.float32)
        tiles = split_into_tiles(design, response.sample_weight[chunk], self.n_classes)
        exp = select_exp(np.float32, GRADIENTS_PER_DRAW * self.n_classes * len(response.labels))

        def compute_gradient(points: Array) -> Array:
            coefficients = _compute_class_coefficients(contrasts, points.astype(np.float32))
            expectation = np.zeros_like(coefficients)
            for tile, weighted_tile in tiles:
                logits = tile.compute_predictors(coefficients).reshape(self.n_classes, len(points), -1)
                if logits.max(initial=0) > _MAX_FLOAT32_EXPONENT:
                    _subtract_max_logits(logits)
                probabilities = exp(logits)
                probabilities *= 1 / probabilities.sum(0)
                expectation += weighted_tile.rmatmat(probabilities.reshape(len(coefficients), -1).T).T
            by_contrast = contrasts.T @ expectation.reshape(self.n_classes, -1)
            by_point = by_contrast.reshape(self.n_contrasts, len(points), -1).swapaxes(0, 1)
            return statistic - by_point.reshape(points.shape)

        return compute_gradient


def _compute_class_coefficients(contrasts: Array, points: Array) -> Array:
    """Return the `(class * point, column)` coefficients of the logits. Sums over a leading class axis are fastest."""
    by_contrast = points.reshape(len(points), contrasts.shape[1], -1).swapaxes(0, 1)
    return (contrasts @ by_contrast.reshape(len(by_contrast), -1)).reshape(-1, by_contrast.shape[2])


def _subtract_max_logits(logits: Array) -> Array:
    """Subtract the maximum over classes from `(class, point, row)` `logits` in place, and return it.

    The differences are clipped far below rounding error, since arithmetic on subnormal numbers is several times slower.
    """
    logits -= (max_logits := logits.max(0))
    np.maximum(logits, -_MAX_FLOAT32_EXPONENT, out=logits)
    return max_logits


@cache
def _get_class_pairs(n_classes: int) -> Array:
    """Return the `(2, pair)` indices j < k."""
    return np.array(np.triu_indices(n_classes, 1))


def average_product(left: Array, right: Array) -> Array:
    """Return the mean of `left * right` over the first axis, without storing the product."""
    return left[0] * right[0] if len(left) == 1 else np.einsum("s...,s...->...", left, right) / len(left)


def split_into_tiles(
    design: DesignMatrix, sample_weight: Array, logits_per_row: int
) -> list[tuple[DesignMatrix, DesignMatrix]]:
    """Split `design` into float32 row chunks whose logits fit the cache, each with its copy times `sample_weight`."""
    is_dense, tiles = isinstance(design, DenseMatrix), []
    min_rows = max(32, design.shape[1] * (1 if is_dense else 4))  # so that a tile costs more than adding its gradient
    for chunk in split_rows(len(design), _TYPICAL_POINT_COUNT * logits_per_row, min_rows):
        tile = design.take_rows(chunk).astype(np.float32, order="C")
        tiles.append(
            (
                tile.astype(np.float32, order="F") if is_dense else tile,
                tile.scale_rows(sample_weight[chunk].astype(np.float32)),
            )
        )
    return tiles
