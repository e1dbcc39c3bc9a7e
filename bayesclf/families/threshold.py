"""The likelihood of two classes or of ordered classes under any link (McCullagh, 1980)."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, override

import numpy as np
from scipy.special import logit

from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array
from ..utils.parallel import split_rows
from .base import MAX_EXPONENT, Family, Response, take_labels
from .interpolation import MIN_PROBABILITIES, build_table, locate_functions
from .links import LINKS, LOGIT

_INITIAL_PSEUDO_COUNT = 1e-3  # per class, as a fraction of all rows; keeps the thresholds of an empty class finite
_TEMPORARY_COUNT = 6  # the arrays that an interpolation allocates, which must fit the cache together
_FACTORS_PER_LOGARITHM = 16  # a product of so many probabilities above 1e-9 does not underflow


@dataclass(frozen=True)
class ThresholdFamily(Family):
    """Classes in which a latent variable falls, with a linear predictor ηⱼ for the threshold above each class j.

    Attributes
    ----------
    direction : {1, -1}
        With 1, P(y > j) = F(ηⱼ) for the inverse link F. With -1, P(y ≤ j) = F(−ηⱼ). They differ if F is asymmetric.
    """

    direction: int = field(default=1, kw_only=True)

    @override
    def compute_log_probabilities(self, predictors: Array, log_odds_increments: Array | None = None) -> Array:
        log_below, log_above = self.link.compute_log_tails(self.direction * predictors)[:: -self.direction]
        with np.errstate(divide="ignore"):
            return _combine_tails(log_below, log_above, log_odds_increments, np)

    @override
    def compute_probabilities(self, predictors: Array) -> Array:
        tails = self.link.compute_cdf(self.direction * predictors)
        above = tails if self.direction > 0 else 1 - tails
        return np.concatenate([1 - above[:, :1], above[:, :-1] - above[:, 1:], above[:, -1:]], axis=1)

    @np.errstate(divide="ignore", invalid="ignore")
    def convert_log_odds(self, log_odds: Array) -> Array:
        """Convert the `(threshold, row)` log-odds of exceeding each threshold to `(class, row)` log probabilities."""
        log_above, log_below = LOGIT.compute_log_tails(log_odds[None])
        return _combine_tails(log_below, log_above, None, np)[0]

    def build_log_probabilities(self, predictors: Any, log_odds_increments: Any = None) -> Any:
        """Return the `(row, class)` log probabilities of the `(row, threshold)` tensor `predictors`, in PyTensor."""
        import pytensor.tensor as pt

        log_below, log_above = self.link.build_log_tails(self.direction * predictors)[:: -self.direction]
        return _combine_tails(log_below, log_above, log_odds_increments, pt)

    @override
    def compute_scores(self, predictors: Array, labels: Array) -> tuple[Array, Array]:
        """Use the score sⱼ = f(±ηⱼ) / P(label) at the threshold below the label, and its negative at the one above."""
        log_likelihoods = take_labels(self.compute_log_probabilities(predictors), labels)
        log_densities = self.link.compute_log_density(self.direction * predictors)[0]
        thresholds = np.arange(self.n_contrasts)[:, None]
        signs = 1.0 * (labels == thresholds + 1) - (labels == thresholds)
        return log_likelihoods, signs * np.exp(np.minimum(log_densities - log_likelihoods[:, None], MAX_EXPONENT))

    @override
    def compute_derivatives(
        self, predictors: Array, response: Response, chunk: slice, with_hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        """Use the observed information as the negative Hessian: s sᵀ − diag(sⱼ ∂log f/∂ηⱼ).

        It is written as diag(a) + Σⱼ bⱼ (eⱼ − eⱼ₊₁)(eⱼ − eⱼ₊₁)ᵀ. The Hessian weights a and b are non-negative if f is
        log-concave.
        """
        sample_weight, hessian_weights = response.sample_weight[chunk], None
        log_likelihoods, scores = self.compute_scores(predictors, response.labels[chunk])
        if with_hessian:
            log_density_slopes = self.direction * self.link.compute_log_density(self.direction * predictors)[1]
            diagonal_weights = scores * (scores.sum(1, keepdims=True) - log_density_slopes)
            difference_weights = -scores[:, :-1] * scores[:, 1:]
            hessian_weights = np.hstack([diagonal_weights, difference_weights]).clip(0).mean(0) * sample_weight
        return log_likelihoods @ sample_weight, scores.mean(0) * sample_weight, hessian_weights

    # The samplers' methods interpolate the probabilities of a built-in link, whose smoothness bounds the error.

    @property
    def _has_table(self) -> bool:
        return type(self.link) in map(type, LINKS.values())

    def _make_interpolator(
        self, labels: Array, dtype: type, with_scores: bool
    ) -> Callable[[Array], tuple[Array, Array]]:
        """Return a function from predictors to the `(draw, row)` label probabilities and, if requested, the scores.

        The entries that the table cannot resolve in `dtype` are computed exactly. Probabilities may underflow.
        """

        def compute_exactly(predictors: Array, row_labels: Array = labels) -> tuple[Array, Array]:
            log_likelihoods, scores = self.compute_scores(predictors.astype(float), row_labels)
            return np.exp(log_likelihoods), scores

        if not self._has_table:
            return compute_exactly
        table, min_probability = build_table(LINKS[self.link.name], self.direction, dtype), MIN_PROBABILITIES[dtype]
        offsets: Array = locate_functions(labels, self.n_contrasts).astype(dtype)

        @np.errstate(all="ignore")
        def interpolate(predictors: Array) -> tuple[Array, Array]:
            summands, scores = table.evaluate(np.ascontiguousarray(predictors, dtype), offsets, with_scores)
            probabilities = reduce(np.add, summands.swapaxes(0, 1))
            if with_scores:
                scores /= probabilities[:, None]
            if not probabilities.min(initial=1) > min_probability:
                draws, rows = np.nonzero(~(probabilities > min_probability))
                exact_probabilities, exact_scores = compute_exactly(predictors[draws, :, rows].T[None], labels[rows])
                probabilities[draws, rows], scores[draws, :, rows] = exact_probabilities[0], exact_scores[0].T
            return probabilities, scores

        return interpolate

    @override
    def compute_label_probabilities(self, predictors: Array, response: Response) -> Array:
        return self._make_interpolator(response.labels, float, False)(predictors)[0]

    @override
    @np.errstate(all="ignore")
    def compute_log_likelihood(
        self, points: Array, design: DesignMatrix, response: Response, chunk: slice, out: Array
    ) -> Array:
        """Take the rows class by class, since the lowest and the highest need only one threshold."""
        if not self._has_table:
            return super().compute_log_likelihood(points, design, response, chunk, out)
        table = build_table(LINKS[self.link.name], self.direction, float)
        offsets = locate_functions(np.arange(self.n_classes), self.n_contrasts)
        coefficients = np.ascontiguousarray(points.reshape(len(points), self.n_contrasts, -1).transpose(1, 2, 0))
        order = response.labels[chunk].argsort(kind="stable")
        labels, design = response.labels[chunk][order], design.take_rows(order)
        probabilities = out[: len(design) * len(points)].reshape(len(design), len(points))
        for label, (start, stop) in enumerate(pairwise(labels.searchsorted(range(self.n_classes + 1)))):
            for tile in split_rows(stop - start, _TEMPORARY_COUNT * len(points)):
                rows = slice(start + tile.start, start + tile.stop)
                summands = (
                    table.evaluate(design.take_rows(rows).matmat(coefficients[index]), offsets[index, label], False)[0]
                    for index in range(self.n_contrasts)[max(label - 1, 0) : label + 1]
                )
                probabilities[rows] = reduce(operator.iadd, summands)
        if not probabilities.min(initial=1) > MIN_PROBABILITIES[float]:
            row_indices, draws = np.nonzero(~(probabilities > MIN_PROBABILITIES[float]))
            unique_rows, inverse = np.unique(row_indices, return_inverse=True)
            predictors = design.take_rows(unique_rows).matmat(coefficients)[None, :, inverse, draws]
            exact = take_labels(self.compute_log_probabilities(predictors), labels[row_indices])
            probabilities[row_indices, draws] = np.exp(exact[0])
        if ((sample_weight := response.sample_weight[chunk]) != 1).any():
            return sample_weight[order] @ np.log(probabilities)
        remainder, batched = np.split(probabilities, [len(design) % _FACTORS_PER_LOGARITHM])
        products = np.vstack([batched.reshape(_FACTORS_PER_LOGARITHM, -1, len(points)).prod(0), remainder.prod(0)])
        return np.log(np.where(products < np.finfo(float).tiny, 0, products)).sum(0)  # a subnormal one is inexact

    @override
    def make_score_function(self, response: Response, chunk: slice) -> Callable[[Array], Array]:
        interpolate = self._make_interpolator(response.labels[chunk], np.float32, True)
        sample_weight = response.sample_weight[chunk].astype(np.float32)
        return lambda predictors: interpolate(predictors)[1] * sample_weight

    @override
    def make_mixture_function(self, response: Response) -> Callable[[Array], tuple[Array, Array]]:
        interpolate = self._make_interpolator(response.labels, float, True)

        def compute_probabilities_and_scores(predictors: Array) -> tuple[Array, Array]:
            probabilities, scores = interpolate(predictors)
            return np.maximum(probabilities, np.exp(-MAX_EXPONENT / 2)), scores

        return compute_probabilities_and_scores

    @override
    def compute_row_hessians(self, hessian_weights: Array) -> Array:
        identity = np.eye(self.n_contrasts)
        directions = np.hstack([identity, np.diff(identity)])
        return (directions[:, None] * directions) @ hessian_weights

    @override
    def compute_initial_coefficients(self, class_counts: Array, n_dense: int) -> Array:
        counts = class_counts + _INITIAL_PSEUDO_COUNT * class_counts.sum()
        log_odds_above = -logit(counts.cumsum()[:-1] / counts.sum())
        intercepts = self.direction * self.link.compute_predictor(self.direction * log_odds_above)
        return intercepts[:, None] * np.eye(1, n_dense)


def _combine_tails(log_below: Any, log_above: Any, log_odds_increments: Any, xp: Any) -> Any:
    """Convert the log probabilities below and above each threshold to those of the classes, along axis 1.

    Between two thresholds, P = P(above the lower) P(below the upper) (1 − exp(−d)), where d is the difference of their
    log-odds. Unlike a difference of CDFs, this is accurate in the tails. `log_odds_increments` is d if it is known, and
    `xp` is NumPy or PyTensor.
    """
    if log_odds_increments is None:
        log_odds = log_above - log_below
        log_odds_increments = xp.maximum(log_odds[:, :-1] - log_odds[:, 1:], 0)
    log_between = log_above[:, :-1] + log_below[:, 1:] + xp.log(-xp.expm1(-log_odds_increments))
    return xp.concatenate([log_below[:, :1], log_between, log_above[:, -1:]], axis=1)
