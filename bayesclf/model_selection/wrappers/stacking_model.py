"""The mixture of a stack's members, and the estimation of its weights."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...inference.optimize import compute_negative_hessian, find_mode
from ...inference.target import Derivatives
from ...models.base import LogProbaFunction
from ...utils.arrays import Array, compute_gram_matrix, log_softmax, log_sum_exp
from ...utils.parameters import NamedDraws, Parameters, Role
from .members import MEMBER_DRAW, WrapperModel

MEMBER = "member"  # the key of the `(draw,)` indices of the member that each draw comes from
PSEUDO_COUNT = 0.25  # of each member; empirical: a larger one gives a poor member too much weight with few rows
_MAX_ITERATIONS = 200
_MIN_LOG_DENSITY = -700  # its exponential does not underflow


@dataclass(frozen=True)
class StackingModel(WrapperModel):
    """The mixture of the members with the `(member,)` `weights`. Each draw is a posterior draw of one member."""

    weights: Array

    def _predict(self, rows: EncodedData) -> Array:
        log_probas = np.array([member.predict_log_proba(rows) for member in self.members])
        return log_sum_exp(log_probas + np.log(self.weights)[:, None, None], axis=0)

    @override
    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        return self._predict

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        if MEMBER not in parameters:  # no member has draws
            return lambda rows: self._predict(rows)[None]
        masks = {index: parameters[MEMBER] == index for index in np.unique(parameters[MEMBER])}
        functions = {
            index: self.make_draw_function(self.members[index], parameters[MEMBER_DRAW][mask])
            for index, mask in masks.items()
        }

        def compute_log_proba(rows: EncodedData) -> Array:
            log_proba = np.empty((len(parameters[MEMBER]), len(self.classes), len(rows)))
            for index, mask in masks.items():
                log_proba[mask] = functions[index](rows)
            return log_proba

        return compute_log_proba

    @override
    def describe(self) -> tuple[str, str]:
        models, priors = zip(*(member.describe() for member in self.members), strict=True)
        parts = (f"{model} (weight {weight:.2f})" for model, weight in zip(models, self.weights, strict=True))
        sentences = (f"For {model}: {prior}" for model, prior in zip(models, priors, strict=True) if prior)
        return f"a stack of {' and '.join(parts)}", " ".join(sentences)

    @override
    def get_coords(self) -> dict[str, Any]:
        return {"member": [member.name for member in self.members]}

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        return {"weight": NamedDraws(np.tile(self.weights, (len(parameters[MEMBER_DRAW]), 1)), ("member",))}

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        return pd.Index(self.get_coords()["member"], name="term", tupleize_cols=False)

    @override
    def get_summary_roles(self, parameters: Parameters) -> list[Role]:
        return [Role.OTHER] * len(self.members)


@dataclass(frozen=True)
class _StackingObjective:
    """Σᵢ nᵢ log(pᵢ · w) + c Σₘ log wₘ − (Σᵢ nᵢ + c M) Σₘ wₘ, for `(row, member)` densities p and row weights n.

    The last term is the Lagrangian of Σ w = 1, whose multiplier is known, so the unconstrained maximum sums to 1.
    """

    densities: Array
    row_weights: Array

    def compute_derivatives(self, points: Array, with_hessian: bool, /) -> Derivatives:
        (weights,) = points
        if weights.min() <= 0:
            return Derivatives(np.array([-np.inf]), np.zeros(len(weights)), np.eye(len(weights)))
        mixture, multiplier = self.densities @ weights, self.row_weights.sum() + PSEUDO_COUNT * len(weights)
        ratios = self.densities / mixture[:, None]
        value = self.row_weights @ np.log(mixture) + PSEUDO_COUNT * np.log(weights).sum() - multiplier * weights.sum()
        gradient = self.row_weights @ ratios + PSEUDO_COUNT / weights - multiplier
        negative_hessian = compute_gram_matrix(ratios, self.row_weights) + np.diag(PSEUDO_COUNT / weights**2)
        return Derivatives(np.array([value]), gradient, negative_hessian)


def estimate_stacking_weights(log_densities: Array, row_weights: Array, left_out_weights: Array) -> tuple[Array, Array]:
    """Maximise the penalised log score of a mixture of `(row, member)` leave-one-out densities (Yao et al., 2018).

    Returns
    -------
    weights : ndarray of shape (member,)
    pointwise : ndarray of shape (row,)
        The mixture's log density of each row, under the weights without `left_out_weights` of that row. Those are one
        Newton step from `weights`, taken on the log scale so that they stay positive.
    """
    with np.errstate(invalid="ignore"):  # a row that every member gives a probability of 0 is uninformative
        relative = np.nan_to_num(log_densities - log_densities.max(1, keepdims=True))
    objective = _StackingObjective(np.exp(relative.clip(_MIN_LOG_DENSITY)), row_weights)
    member_count = log_densities.shape[1]
    weights = find_mode(objective, np.full(member_count, 1 / member_count), max_iter=_MAX_ITERATIONS).point
    weights = weights / weights.sum()
    ratios = objective.densities / (objective.densities @ weights)[:, None]
    hessian = compute_negative_hessian(objective, weights)
    # Removing a row subtracts u r rᵀ from the Hessian; Sherman and Morrison's formula inverts the result.
    directions, gradients = np.linalg.solve(hessian, ratios.T).T, left_out_weights[:, None] * (ratios - 1)
    leverages = left_out_weights * np.vecdot(ratios, directions)
    corrections = left_out_weights * np.vecdot(gradients, directions) / (1 - leverages)
    steps = -np.linalg.solve(hessian, gradients.T).T - corrections[:, None] * directions
    log_weights = log_softmax(np.log(weights) + steps / weights, axis=1)
    return weights, log_sum_exp(log_densities + log_weights, axis=1)
