"""The logistic recalibration model (Cox, 1958) for any number of classes, and its posterior density.

With the probabilities pₖ of the original classifier, the new ones are proportional to exp(aₖ + b log pₖ). For two
classes that is logit p' = a + b logit p. The parameter vector has the Helmert contrasts of a, and then b − 1 if the
slope is estimated, so that a vector of zeros is the original classifier.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...families.categorical import get_contrast_matrix
from ...inference.target import Derivatives
from ...models.base import LogProbaFunction, make_ordered_index
from ...utils.arrays import Array, compute_stride, log_softmax, log_sum_exp, softmax
from ...utils.parallel import parallel_fill, split_rows
from ...utils.parameters import NamedDraws, Parameters, Role
from .members import MEMBER_DRAW, WrapperModel

UPDATE = "update"  # the key of the `(draw, parameter)` parameter vectors
PROJECTION = "projection"  # the key of the same for the part of each draw of the member that the update absorbs
INTERCEPT_SD, SLOPE_SD = 2.5, 1.0  # of the normal priors on a difference of intercepts, and on the slope
LOG_OF_ZERO = np.log(1e-12)  # replaces a log probability of -inf, as in scikit-learn's temperature scaling
_MAX_PREDICTIVE_DRAWS = 1000  # trades run time against Monte Carlo error


def to_scores(log_proba: Array) -> Array:
    """Return log probabilities with a finite value for a probability of 0."""
    return np.where(np.isneginf(log_proba), LOG_OF_ZERO, log_proba)


def split_update(points: Array, class_count: int) -> tuple[Array, Array]:
    """Convert `(draw, parameter)` vectors to `(draw, class)` intercepts that sum to zero, and `(draw,)` slopes."""
    contrasts, slope_changes = np.hsplit(points, [class_count - 1])
    return contrasts @ get_contrast_matrix(class_count).T, 1 + slope_changes.sum(1)


def apply_update(points: Array, scores: Array) -> Array:
    """Return the `(draw, class, row)` logits of `(class, row)` scores."""
    intercepts, slopes = split_update(points, len(scores))
    return intercepts[:, :, None] + slopes[:, None, None] * scores


@dataclass(frozen=True)
class RecalibrationDensity:
    """The log posterior density of the parameter vector.

    Attributes
    ----------
    scores : ndarray of shape (class, row)
        The original log probabilities.
    labels, weights : ndarray of shape (row,)
    prior_precision : ndarray of shape (parameter,)
        Of independent normal priors with mean 0.
    """

    scores: Array
    labels: Array
    weights: Array
    prior_precision: Array

    @cached_property
    def _indicators(self) -> Array:
        return np.arange(len(self.scores))[:, None] == self.labels

    def multiply_design(self, values: Array) -> Array:
        """Return the `(..., parameter, row)` products of `(..., class, row)` values with each row's design matrix."""
        products = [get_contrast_matrix(len(self.scores)).T @ values, (values * self.scores).sum(-2, keepdims=True)]
        return np.concatenate(products, axis=-2)[..., : len(self.prior_precision), :]

    def compute_row_gradients(self, points: Array) -> Array:
        """Return the `(point, parameter, row)` gradients of the unweighted log-likelihood."""
        return self.multiply_design(self._indicators - softmax(apply_update(points, self.scores), axis=1))

    def logp(self, points: Array) -> Array:
        """Return the log density of each point, up to a constant."""

        def compute_log_likelihood(chunk: slice) -> Array:
            log_proba = log_softmax(apply_update(points[chunk], self.scores), axis=1)
            return log_proba[:, self.labels, np.arange(len(self.labels))] @ self.weights

        chunks = split_rows(len(points), self.scores.size)
        return (
            parallel_fill(np.empty(len(points)), compute_log_likelihood, chunks) - points**2 @ self.prior_precision / 2
        )

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from points to their gradients."""
        return lambda points: self.compute_row_gradients(points) @ self.weights - points * self.prior_precision

    def compute_information_products(self, point: Array, logit_changes: Array) -> Array:
        """Return Σ w Zᵀ (diag p − p pᵀ) δ, for each row's design Z and `(..., class, row)` `logit_changes` δ."""
        (proba,) = softmax(apply_update(point[None], self.scores), axis=1)
        centred = logit_changes - (proba * logit_changes).sum(-2, keepdims=True)
        return self.multiply_design(proba * centred) @ self.weights

    def compute_derivatives(self, points: Array, with_hessian: bool, /) -> Derivatives:
        """Return the log density of one point, its gradient and its negative Hessian."""
        (point,), columns = points, [*get_contrast_matrix(len(self.scores)).T[:, :, None], self.scores]
        information = np.array([self.compute_information_products(point, column) for column in columns[: len(point)]])
        gradient = self.make_gradient_function()(points)[0]
        return Derivatives(self.logp(points), gradient, information + np.diag(self.prior_precision))


@dataclass(frozen=True)
class RecalibrationModel(WrapperModel):
    """The recalibration of the one member.

    The likelihood and the predictions use the member's predictive probabilities. Intervals also include the member's
    uncertainty: each draw adds the deviation of one of its draws, minus the part that the update would have corrected.
    """

    has_slope: bool

    def compute_scores(self, rows: EncodedData) -> Array:
        """Return the member's `(class, row)` log probabilities."""
        return to_scores(self.members[0].predict_log_proba(rows))

    @override
    def make_training_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        return lambda rows: apply_update(parameters[UPDATE], self.compute_scores(rows))

    @override
    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        points = parameters[UPDATE][:: compute_stride(len(parameters[UPDATE]), _MAX_PREDICTIVE_DRAWS)]

        def predict(rows: EncodedData) -> Array:
            scores = self.compute_scores(rows)
            chunks = split_rows(len(rows), len(points) * len(scores))
            log_probas = (log_softmax(apply_update(points, scores[:, chunk]), axis=1) for chunk in chunks)
            return np.hstack([log_sum_exp(log_proba, axis=0) for log_proba in log_probas])

        return predict

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        if MEMBER_DRAW not in parameters:
            return self.make_training_log_proba_function(parameters)
        predict_draws = self.make_draw_function(self.members[0], parameters[MEMBER_DRAW])
        _, slopes = split_update(parameters[UPDATE], len(self.classes))
        points = parameters[UPDATE] - slopes[:, None] * parameters[PROJECTION]

        def compute_log_proba(rows: EncodedData) -> Array:
            scores = self.compute_scores(rows)
            deviations = to_scores(predict_draws(rows)) - scores
            return log_softmax(apply_update(points, scores) + slopes[:, None, None] * deviations, axis=1)

        return compute_log_proba

    @override
    def describe(self) -> tuple[str, str]:
        (member,), terms = self.members, "intercept and slope" if self.has_slope else "intercept"
        model, prior = member.describe()
        if member.classifier is not None:
            model += f" that was developed on {member.classifier.weighting_.describe()}"
        slope_prior = f", and the slope a Normal(1, {SLOPE_SD:g}) prior" if self.has_slope else ""
        own_prior = f"The recalibration intercept had a Normal(0, {INTERCEPT_SD:g}) prior{slope_prior}."
        return f"a recalibration of the {terms} of {model}", f"{prior} {own_prior}".strip()

    @override
    def get_coords(self) -> dict[str, Any]:
        return {"outcome": self.classes.tolist()}

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        intercepts, slopes = split_update(parameters[UPDATE], len(self.classes))
        if len(self.classes) == 2:
            variables = {"intercept": NamedDraws(self.schema.sign * (intercepts[:, 1] - intercepts[:, 0]))}
        else:
            variables = {"intercept": NamedDraws(intercepts, ("outcome",))}
        return variables | ({"slope": NamedDraws(slopes)} if self.has_slope else {})

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        if len(self.classes) == 2:
            return pd.Index(["intercept", "slope"][: 1 + self.has_slope], name="term")
        entries = [(label, "intercept") for label in self.classes.tolist()] + [("", "slope")] * self.has_slope
        return make_ordered_index(entries, ["outcome", "term"])

    @override
    def get_summary_roles(self, parameters: Parameters) -> list[Role]:
        terms = self.get_summary_index(parameters).get_level_values("term")
        return [Role.INTERCEPT if term == "intercept" else Role.COEFFICIENT for term in terms]

    def get_unreported_draws(self, parameters: Parameters) -> None:
        """Return None: `summary` has every parameter that the sampler's checks need."""
