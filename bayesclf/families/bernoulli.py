"""Two classes, under any link or with the fast paths of the logit."""

from collections.abc import Callable
from typing import Any, override

import numpy as np

from ..exceptions import DataError
from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array
from ..utils.exponential import GRADIENTS_PER_DRAW, select_exp
from .base import FACTORS_PER_LOGARITHM, MAX_EXPONENT, Family, Response
from .categorical import CategoricalFamily, average_product, split_into_tiles
from .links import LOGIT, Link
from .threshold import ThresholdFamily

_MIN_MEAN_LOSS = 0.01  # below it, rounding 1 + odds would cost the log-likelihood more than two digits
_MIN_BATCHED_SIZE = 1000 * FACTORS_PER_LOGARITHM  # empirical: for fewer values, the extra calls cost more


def make_family(n_classes: int, link: Link = LOGIT, direction: int = 1) -> Family:
    """Return the family of `n_classes` unordered classes. `direction` is -1 if the first of two is the positive one.

    Raises
    ------
    DataError
        If `link` is not the logit and there are more than two classes.
    """
    if link.is_logit:
        return LogitBernoulliFamily(2) if n_classes == 2 else CategoricalFamily(n_classes)
    if n_classes != 2:
        raise DataError(
            f"link={link.name!r} needs two classes or ordered classes, but y has {n_classes} classes. "
            "Use link='logit', or OrdinalRegression if the classes are ordered."
        )
    return BernoulliFamily(2, link=link, direction=direction)


class BernoulliFamily(ThresholdFamily):
    """Two classes under any link."""

    @override
    def build_logits(self, beta: Any, build_predictor: Callable[[Any], Any], n_dense: int) -> Any:
        log_probabilities = self.build_log_probabilities(build_predictor(beta[0])[:, None])
        return log_probabilities[:, 1] - log_probabilities[:, 0]


class FisherBernoulliFamily(BernoulliFamily):
    """The same likelihood, with the expected information f² / (F (1 − F)) in place of the observed one."""

    @override
    def compute_derivatives(
        self, predictors: Array, response: Response, chunk: slice, with_hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        log_likelihoods, scores, _ = super().compute_derivatives(predictors, response, chunk, False)
        log_densities = self.link.compute_log_density(self.direction * predictors)[0]
        log_variances = np.add(*self.link.compute_log_tails(self.direction * predictors))
        information = np.exp(2 * log_densities - log_variances).mean(0) * response.sample_weight[chunk]
        return log_likelihoods, scores, information if with_hessian else None


class LogitBernoulliFamily(CategoricalFamily):
    """Logistic regression: the softmax of two classes, computed from the log-odds alone."""

    @override
    def build_logits(self, beta: Any, build_predictor: Callable[[Any], Any], n_dense: int) -> Any:
        return build_predictor(beta[0])

    @override
    def compute_log_probabilities(self, predictors: Array) -> Array:
        return np.concatenate(self.link.compute_log_tails(predictors)[::-1], axis=1)

    @override
    def compute_probabilities(self, predictors: Array) -> Array:
        probabilities = self.link.compute_cdf(predictors)
        return np.concatenate([1 - probabilities, probabilities], axis=1)

    @override
    def compute_derivatives(
        self, predictors: Array, response: Response, chunk: slice, with_hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        sample_weight = response.sample_weight[chunk]
        error_log_odds = predictors[:, 0] * response.error_sign[chunk]
        with np.errstate(over="ignore", invalid="ignore"):
            error_odds = np.exp(error_log_odds)
            normalisers = 1 + error_odds
            losses = response.sum_logarithms(normalisers, chunk)
        if not _MIN_MEAN_LOSS * sample_weight.sum() < losses.min() <= losses.max() < np.inf:
            error_odds = np.exp(np.minimum(error_log_odds, MAX_EXPONENT))
            normalisers, losses = 1 + error_odds, np.maximum(np.log1p(error_odds), error_log_odds) @ sample_weight
        probabilities = np.divide(1, normalisers, out=normalisers)
        scores = average_product(error_odds, probabilities) * response.signed_weight[chunk]
        if not with_hessian:
            return -losses, scores[None], None
        return -losses, scores[None], average_product(error_odds * probabilities, probabilities)[None] * sample_weight

    @override
    def compute_row_hessians(self, hessian_weights: Array) -> Array:
        return hessian_weights[None]

    @override
    def make_predictive_function(self, beta: Array) -> Callable[[DesignMatrix], Array]:
        """Average the smaller probability, so that it keeps its relative precision."""
        mean_coefficients, coefficients = beta.mean(0)[0], np.ascontiguousarray(beta[:, 0].T)
        draw_weights = np.full(len(beta), 1 / len(beta))

        def compute_log_predictive(design: DesignMatrix) -> Array:
            sign = np.where(design.matmat(mean_coefficients) > 0, 1.0, -1.0)
            values = design.scale_rows(sign).matmat(coefficients)
            with np.errstate(over="ignore", divide="ignore"):
                np.add(np.exp(values, out=values), 1, out=values)
                smaller = np.divide(1, values, out=values) @ draw_weights
                log_probabilities = np.array([np.log(smaller), np.log1p(-np.minimum(smaller, 1))])
            return np.where(sign > 0, log_probabilities, log_probabilities[::-1])

        return compute_log_predictive

    @override
    def make_pointwise_function(self, beta: Array) -> Callable[[DesignMatrix, Array], Array]:
        coefficients = np.ascontiguousarray(beta[:, 0].T)

        @np.errstate(over="ignore")
        def compute_pointwise(design: DesignMatrix, labels: Array) -> Array:
            values = design.scale_rows(1.0 - 2 * labels).matmat(coefficients)  # the log-odds of the wrong class
            np.log1p(np.exp(values, out=values), out=values)
            return np.negative(values, out=values)

        return compute_pointwise

    @override
    @np.errstate(over="ignore")
    def compute_label_probabilities(self, predictors: Array, response: Response) -> Array:
        error_log_odds = np.multiply(predictors[:, 0], response.error_sign, out=predictors[:, 0])
        return 1 / (1 + np.exp(error_log_odds, out=error_log_odds))

    @override
    def compute_log_likelihood(
        self, points: Array, design: DesignMatrix, response: Response, chunk: slice, out: Array
    ) -> Array:
        error_log_odds = design.matmat(points.T, out[: len(design) * len(points)].reshape(-1, len(points)))
        error_log_odds *= response.error_sign[chunk, None].astype(out.dtype)
        normalisers = select_exp(out.dtype, len(response.labels))(error_log_odds)
        normalisers += 1
        if normalisers.size < _MIN_BATCHED_SIZE or (response.sample_weight[chunk] != 1).any():
            return -response.sample_weight[chunk] @ np.log(normalisers, out=normalisers)
        batched, remainder = np.split(normalisers, [len(design) - len(design) % FACTORS_PER_LOGARITHM])
        products = np.vstack([batched.reshape(FACTORS_PER_LOGARITHM, -1, len(points)).prod(0), remainder])
        return -np.ones(len(products)) @ np.log(products, out=products)

    @override
    def make_score_function(self, response: Response, chunk: slice) -> Callable[[Array], Array]:
        error_sign = response.error_sign[chunk].astype(np.float32)
        factors = (response.sample_weight[chunk] / -2).astype(np.float32)

        def compute_scores(values: Array) -> Array:
            """Use expit(η) = (1 + tanh(η / 2)) / 2, which cannot overflow."""
            np.tanh(np.multiply(values, 0.5, out=values), out=values)
            values += error_sign
            return np.multiply(values, factors, out=values)

        return compute_scores

    @override
    def make_fast_gradient_function(
        self, design: DesignMatrix, response: Response, chunk: slice
    ) -> Callable[[Array], Array]:
        """Sum the rows times w (y − p) = w (1 − p) − w (1 − y), where 1 − p = 1 / (1 + exp η) is 0 if exp overflows."""
        constant_term = -design.rmatmat(response.weighted_indicators[0, chunk]).astype(np.float32)
        tiles = split_into_tiles(design, response.sample_weight[chunk], logits_per_row=1)
        exp = select_exp(np.float32, GRADIENTS_PER_DRAW * len(response.labels))

        @np.errstate(over="ignore")
        def compute_gradient(points: Array) -> Array:
            points, gradient = points.astype(np.float32, copy=False), constant_term
            for tile, weighted_tile in tiles:
                values = exp(tile.compute_predictors(points))
                values += 1
                gradient = gradient + weighted_tile.rmatmat(np.divide(1, values, out=values).T).T
            return gradient

        return compute_gradient
