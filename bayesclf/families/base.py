"""The interface between a regression and the distribution of its labels.

Linear predictors have shape `(draw, contrast, row)`, coefficients `(draw, contrast, column)`, and a point is the
flattened coefficients of one draw. A score is a derivative of a row's log-likelihood with respect to its predictors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array
from .links import LOGIT, Link

MAX_EXPONENT = 700  # exp overflows float64 at 709.8
ALL_ROWS = slice(None)
# Multiplying 16 normalizers before one logarithm is faster, and overflows float32 only at a mean loss of 88 / 16.
FACTORS_PER_LOGARITHM = 16
_MIN_BATCHED_ROWS = 2000  # empirical: for fewer, the extra calls cost more than the logarithms


@dataclass(frozen=True)
class Response:
    """The `(row,)` class indices and sample weights of the rows, with cached encodings of them."""

    labels: Array
    sample_weight: Array
    n_classes: int

    @cached_property
    def weighted_indicators(self) -> Array:
        """The `(class, row)` one-hot labels times the sample weights."""
        return (self.labels == np.arange(self.n_classes)[:, None]) * self.sample_weight

    @cached_property
    def error_sign(self) -> Array:
        """For two classes, the `(row,)` factor ±1 that converts log-odds of class 1 to those of the wrong class."""
        return 1.0 - 2 * self.labels

    @cached_property
    def signed_weight(self) -> Array:
        """For two classes, the `(row,)` sample weights, negated for class 0."""
        return -self.error_sign * self.sample_weight

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether all sample weights are 1."""
        return bool((self.sample_weight == 1).all())

    def sum_logarithms(self, values: Array, chunk: slice) -> Array:
        """Return the weighted sums of the logarithms of `(draw, row)` `values`, for the rows `chunk`.

        Without weights, `FACTORS_PER_LOGARITHM` values are multiplied first, which may overflow.
        """
        if values.shape[1] < _MIN_BATCHED_ROWS or not self.is_unweighted:
            return np.log(values) @ self.sample_weight[chunk]
        stop = values.shape[1] - values.shape[1] % FACTORS_PER_LOGARITHM
        products = values[:, :stop].reshape(len(values), FACTORS_PER_LOGARITHM, -1).prod(1)
        return np.log(products).sum(1) + np.log(values[:, stop:]).sum(1)


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a label given its linear predictors.

    The methods that are not abstract work for any family, and a subclass may override them for speed.

    Attributes
    ----------
    n_classes : int
        The number of classes that one row's linear predictors distinguish, which is one more than their number.
    link : Link
        The link function.
    """

    n_classes: int
    link: Link = field(default=LOGIT, kw_only=True)

    @property
    def n_contrasts(self) -> int:
        """The number of linear predictors of a row."""
        return self.n_classes - 1

    @abstractmethod
    def build_logits(self, beta: Any, build_predictor: Callable[[Any], Any], n_dense: int) -> Any:
        """Return PyMC's `logit_p` of the labels: the `(row,)` log-odds of two classes, or `(row, class)` logits.

        `beta` is a `(contrast, column)` tensor with `n_dense` dense columns, and `build_predictor` maps `(column, ...)`
        coefficients to `(row, ...)` linear predictors. The result determines the probabilities under any link.
        """

    @abstractmethod
    def compute_log_probabilities(self, predictors: Array) -> Array:
        """Return the `(draw, class, row)` log probabilities."""

    @abstractmethod
    def compute_scores(self, predictors: Array, labels: Array) -> tuple[Array, Array]:
        """Return the unweighted `(draw, row)` log-likelihoods of `labels`, and their `(draw, contrast, row)` scores."""

    @abstractmethod
    def compute_derivatives(
        self, predictors: Array, response: Response, chunk: slice, with_hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the weighted log-likelihood of the rows `chunk` of `response`, and its derivatives.

        Returns
        -------
        log_likelihoods : ndarray of shape (draw,)
        scores : ndarray of shape (contrast, row)
            Averaged over the draws.
        hessian_weights : ndarray of shape (weight, row), or None without `with_hessian`
            The non-negative IRLS weights that `compute_row_hessians` combines, averaged over the draws.
        """

    @abstractmethod
    def compute_row_hessians(self, hessian_weights: Array) -> Array:
        """Return each row's negative Hessian in its predictors, as `(contrast, contrast, row)`. The map is linear."""

    @abstractmethod
    def compute_initial_coefficients(self, class_counts: Array, n_dense: int) -> Array:
        """Return `(contrast, dense column)` coefficients that predict about the class proportions for every row."""

    def compute_probabilities(self, predictors: Array) -> Array:
        """Return the `(draw, class, row)` probabilities, whose rounding error may be absolute rather than relative."""
        return np.exp(self.compute_log_probabilities(predictors))

    def get_sign(self, schema: Schema) -> int:
        """Return the factor ±1 between the predictor, which rises with the class index, and the one that users see."""
        return schema.sign

    def assemble_hessian(self, grams: Array) -> Array:
        """Return the negative Hessian of a point, from the `(weight, column, column)` Gram matrix of each weight."""
        n_columns = grams.shape[1]
        blocks = self.compute_row_hessians(grams.reshape(len(grams), -1))
        blocks = blocks.reshape(self.n_contrasts, self.n_contrasts, n_columns, n_columns)
        return blocks.swapaxes(1, 2).reshape(self.n_contrasts * n_columns, -1)

    def compute_label_probabilities(self, predictors: Array, response: Response) -> Array:
        """Return the `(draw, row)` label probabilities, which may underflow. `predictors` may be overwritten."""
        return np.exp(take_labels(self.compute_log_probabilities(predictors), response.labels))

    def compute_log_likelihood(
        self, points: Array, design: DesignMatrix, response: Response, chunk: slice, out: Array
    ) -> Array:
        """Return the log-likelihood of the rows `chunk` at each point, which may overflow. `out` is a work buffer."""
        log_probabilities = self.compute_log_probabilities(compute_predictors(points, design))
        return take_labels(log_probabilities, response.labels[chunk]) @ response.sample_weight[chunk]

    def make_score_function(self, response: Response, chunk: slice) -> Callable[[Array], Array]:
        """Return a function from float32 predictors, which it may overwrite, to the weighted scores of `chunk`."""
        labels, sample_weight = response.labels[chunk], response.sample_weight[chunk]
        return lambda predictors: self.compute_scores(predictors.astype(float), labels)[1] * sample_weight

    def make_mixture_function(self, response: Response) -> Callable[[Array], tuple[Array, Array]]:
        """Return a function from float32 predictors to the `(draw, row)` label probabilities and their scores.

        The gradient of a mixture over imputations needs both. `response` must be unweighted.
        """

        def compute_probabilities_and_scores(predictors: Array) -> tuple[Array, Array]:
            log_likelihoods, scores = self.compute_scores(predictors.astype(float), response.labels)
            return np.exp(np.maximum(log_likelihoods, -MAX_EXPONENT / 2)), scores

        return compute_probabilities_and_scores

    def make_stable_gradient_function(
        self, design: DesignMatrix, response: Response, chunk: slice
    ) -> Callable[[Array], Array]:
        """Return a function from `(chain, parameter)` points to the gradient of the rows `chunk`, in float32."""
        with np.errstate(over="ignore"):
            design = design.astype(np.float32)
            compute_scores = self.make_score_function(response, chunk)

        def compute_gradient(points: Array) -> Array:
            scores = compute_scores(compute_predictors(points.astype(np.float32), design))
            return design.rmatmat(scores.reshape(-1, len(design)).T).T.reshape(points.shape)

        return compute_gradient

    def make_fast_gradient_function(
        self, design: DesignMatrix, response: Response, chunk: slice
    ) -> Callable[[Array], Array]:
        """Return the same function, in a form that may suffer cancellation if `design` has extreme values."""
        return self.make_stable_gradient_function(design, response, chunk)


def compute_predictors(points: Array, design: DesignMatrix) -> Array:
    """Return the `(point, contrast, row)` linear predictors of `(point, parameter)` `points`."""
    coefficients = points.reshape(-1, design.shape[1])
    return design.compute_predictors(coefficients).reshape(len(points), len(coefficients) // len(points), len(design))


def take_labels(values: Array, labels: Array) -> Array:
    """Return the `(draw, row)` entries of `(draw, class, row)` `values` at each row's class index in `labels`."""
    return np.take_along_axis(values, labels[None, None], axis=1)[:, 0]
