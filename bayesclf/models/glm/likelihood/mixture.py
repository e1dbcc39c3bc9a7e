"""The log-likelihood of a chunk of incomplete rows: a label's probability is a weighted mean over imputations.

An imputation's *responsibility* is its fraction of the row's probability, which is its posterior probability given the
label. The *shift* is the sum of the responsibilities times the imputations' loadings: the gradient of the
log-likelihood with respect to the standardised coefficients of the covariate model.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ....families.base import Family, Response, compute_predictors
from ....inference.target import Derivatives
from ....linalg.design_matrix import DesignMatrix
from ....utils.arrays import Array, log_sum_exp, safe_log, softmax
from ....utils.parallel import split_rows
from .complete import CovariateShift, Likelihood

_COST_FACTOR = 3  # empirical: the time of a mixture's gradient, relative to that of its imputations alone
_MIN_ROW_PROBABILITY = 1e-300  # near the smallest float64


# The exponentials of many points are computed in float32, whose error of about 1e-7 per row is far below their Monte
# Carlo error. An optimiser, which evaluates few points, needs float64.
_MIN_FLOAT32_POINTS = 256
_MAX_FLOAT32_VALUE = 100  # in the design matrix; larger values would cancel

# Maps the `(point, direction)` total shift G to the gradient of a chunk's log-likelihood plus G times its shift.
GradientCallback = Callable[[Array], Array]
# Maps points to their `(point, row)` log-likelihoods, and to a function from row weights to the weighted gradient.
RowFunction = Callable[[Array], tuple[Array, Callable[[Array], Array]]]


class MixtureLikelihood:
    """The log-likelihood of some incomplete rows that have equally many imputations.

    Parameters
    ----------
    imputations : Likelihood
        The imputed rows, in the order `(factor, imputation, row)`. A probability is the product of its factors, of
        which an inner level of a proportional odds model has two.
    probabilities : ndarray of shape (imputation, row)
        The probability of each imputation given the row's observed features.
    loadings : ndarray of shape (direction, imputation, row)
    sample_weight : ndarray of shape (row,)
    """

    def __init__(self, imputations: Likelihood, probabilities: Array, loadings: Array, sample_weight: Array) -> None:
        self.imputations, self.probabilities, self.sample_weight = imputations, probabilities, sample_weight
        self.loadings = loadings.reshape(len(loadings), probabilities.size)
        self.design, self.family = imputations.design, imputations.family
        self.response = Response(imputations.response.labels, np.ones(imputations.n_rows), self.family.n_classes)
        self.gradient_cost = _COST_FACTOR * imputations.gradient_cost

    def _unflatten(self, values: Array) -> Array:
        """Split the last axis into `(factor, imputation, row)`."""
        return values.reshape(*values.shape[:-1], -1, *self.probabilities.shape)

    def _multiply_factors(self, probabilities: Array) -> Array:
        """Return the `(point, imputation, row)` products of the `(point, imputed row)` probabilities."""
        return reduce(np.multiply, self._unflatten(probabilities).swapaxes(0, 1))

    def _compute_responsibilities(self, predictors: Array) -> tuple[Array, Array, Array]:
        """Return in log space the `(point,)` log-likelihoods, the responsibilities, and the imputations' scores."""
        log_likelihoods, scores = map(self._unflatten, self.family.compute_scores(predictors, self.response.labels))
        log_joint = log_likelihoods.sum(1) + safe_log(self.probabilities)
        return log_sum_exp(log_joint, axis=1) @ self.sample_weight, softmax(log_joint, axis=1), scores

    def _sum_gradients(self, design: DesignMatrix, scores: Array, weights: Array) -> Array:
        """Return the `(point, parameter)` gradients, summed with `(point, imputation, row)` `weights`."""
        weighted_scores = self._unflatten(scores) * weights[:, None, None]
        return design.rmatmat(weighted_scores.reshape(-1, len(design)).T).T.reshape(len(weights), -1)

    def _compute_shift(self, weights: Array) -> Array:
        """Return the `(point, direction)` shift, from the `(point, imputation, row)` weighted responsibilities."""
        return weights.reshape(len(weights), -1) @ self.loadings.T

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood and the `(point, direction)` shift at each of `points`."""
        is_single = len(points) >= _MIN_FLOAT32_POINTS and self.imputations.max_abs_value < _MAX_FLOAT32_VALUE
        dtype = np.float32 if is_single else np.float64
        design, loadings = self.design.astype(dtype), self.loadings.astype(dtype, copy=False)
        probabilities, sample_weight = self.probabilities.astype(dtype), self.sample_weight.astype(dtype)

        @np.errstate(all="ignore")
        def evaluate_batch(batch: Array) -> tuple[Array, Array]:
            predictors = compute_predictors(batch.astype(dtype), design)
            weights = self._multiply_factors(self.family.compute_label_probabilities(predictors, self.response))
            weights *= probabilities
            totals = weights.sum(1)
            if totals.min() > np.sqrt(np.finfo(dtype).tiny):  # false after underflow, or for NaN
                weights *= (sample_weight / totals)[:, None]
                return np.log(totals) @ self.sample_weight, weights.reshape(len(batch), -1) @ loadings.T
            values, responsibilities, _ = self._compute_responsibilities(compute_predictors(batch, self.design))
            return values, self._compute_shift(responsibilities * self.sample_weight)

        batches = split_rows(len(points), len(self.design), min_rows=16)
        values, shifts = zip(*(evaluate_batch(points[batch]) for batch in batches), strict=True)
        return np.concatenate(values), np.concatenate(shifts, dtype=float)

    def compute_derivatives(self, points: Array, with_hessian: bool) -> tuple[Derivatives, CovariateShift]:
        """Return the log-likelihood and the shift at `points`, with the means of their derivatives.

        Under the responsibilities, the gradient is the mean of the imputations' gradients, and the negative Hessian is
        their mean one minus the covariance of the gradients (Louis, 1982). The Hessian needs a dense design. The
        Jacobian of the shift is the covariance of the loadings and the gradients.
        """
        predictors = compute_predictors(points, self.design)
        values, responsibilities, scores = self._compute_responsibilities(predictors)
        weighted_scores = (scores * responsibilities[:, None, None]).mean(0) * self.sample_weight
        gradient = self.design.rmatmat(weighted_scores.reshape(len(weighted_scores), -1).T).T.ravel()
        shifts = self._compute_shift(responsibilities * self.sample_weight)
        responsibilities, scores = responsibilities.mean(0), scores.mean(0)

        loadings = self.loadings.reshape(len(self.loadings), 1, *self.probabilities.shape)
        loadings = loadings - np.einsum("dfir,ir->dfr", loadings, responsibilities)[:, :, None]
        products = ((loadings * values).reshape(len(loadings), len(self.design)) for values in weighted_scores)
        shift = CovariateShift(shifts, np.vstack([self.design.rmatmat(values.T) for values in products]).T)
        if not with_hessian:
            return Derivatives(values, gradient, None), shift

        weights = responsibilities * self.sample_weight
        response = Response(self.response.labels, np.resize(weights, len(self.design)), self.family.n_classes)
        complete_information = self.imputations.compute_dense_hessian(predictors, response)
        matrix = self.design.dense.reshape(*scores.shape[1:], -1)
        gradients = np.einsum("cfir,firj->ircj", scores, matrix).reshape(*weights.shape, -1)
        gradients -= np.einsum("ir,irj->rj", responsibilities, gradients)
        missing_root = (gradients * np.sqrt(weights)[..., None]).reshape(weights.size, -1)
        return Derivatives(values, gradient, complete_information - missing_root.T @ missing_root), shift

    def make_gradient_function(self) -> Callable[[Array], tuple[Array, GradientCallback]]:
        """Return a float32 function from points to their shift, and to a callback that completes their gradient."""
        design, loadings = self.design.astype(np.float32), self.loadings.astype(np.float32)
        sample_weight, probabilities = self.sample_weight.astype(np.float32), self.probabilities.astype(np.float32)
        compute_probabilities_and_scores = self.family.make_mixture_function(self.response)

        def start_gradient(points: Array) -> tuple[Array, GradientCallback]:
            factors, scores = compute_probabilities_and_scores(compute_predictors(points.astype(np.float32), design))
            responsibilities = self._multiply_factors(factors) * probabilities
            responsibilities /= responsibilities.sum(1, keepdims=True)
            weights = responsibilities * sample_weight

            def complete_gradient(total_shift: Array) -> Array:
                multipliers = (total_shift.astype(np.float32) @ loadings).reshape(weights.shape)
                multipliers += 1 - np.einsum("pir,pir->pr", multipliers, responsibilities)[:, None]
                multipliers *= weights
                return self._sum_gradients(design, scores, multipliers)

            return weights.reshape(len(weights), -1) @ loadings.T, complete_gradient

        return start_gradient

    @np.errstate(over="ignore")
    def compute_row_values(self, points: Array) -> Array:
        """Return the unweighted `(point, row)` log-likelihoods, which are at least that of `_MIN_ROW_PROBABILITY`."""
        factors = self.family.compute_label_probabilities(compute_predictors(points, self.design), self.response)
        totals = np.einsum("pir,ir->pr", self._multiply_factors(factors), self.probabilities)
        return np.log(np.maximum(totals, _MIN_ROW_PROBABILITY))

    def make_row_function(self, dtype: type) -> RowFunction:
        """Return the rows' log-likelihoods and gradients, in `dtype`, for a mixture over groups of rows."""
        design = self.design.astype(dtype)
        probabilities: Array = self.probabilities.astype(dtype)
        # The base class has the float64 form, which a family may override by a float32 one.
        compute_probabilities_and_scores = (
            Family.make_mixture_function(self.family, self.response)
            if dtype is np.float64
            else self.family.make_mixture_function(self.response)
        )

        def evaluate_rows(points: Array) -> tuple[Array, Callable[[Array], Array]]:
            factors, scores = compute_probabilities_and_scores(compute_predictors(points.astype(dtype), design))
            joint = self._multiply_factors(factors) * probabilities
            totals = joint.sum(1)

            def compute_gradient(row_weights: Array) -> Array:
                weights = joint * (row_weights.astype(dtype) / totals)[:, None]
                return self._sum_gradients(design, scores, weights)

            return np.log(totals), compute_gradient

        return evaluate_rows
