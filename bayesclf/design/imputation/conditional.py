"""The distribution of one discretised feature given others: the semiparametric odds-ratio model of Chen (2004).

    P(bin k | predictors) ∝ baseline[k] exp(Σ_t θ_t response_basis[k, r_t] ψ_t(predictor of term t))

The baseline is the feature's observed distribution, so skewness, bounds and ties need no parameter. A product of
the two linear basis functions is a normal regression on normal scores, or a logistic regression for two levels.
Higher degrees give heteroscedastic, non-monotone and bimodal relations. The ψ of an interaction is the product of the
functions of two predictors.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, starmap
from typing import NamedTuple

import numpy as np

from ...utils.arrays import Array, log_softmax
from .grid import FeatureGrid
from .level_clusters import LevelClusters


class TermKey(NamedTuple):
    """One term of a `ConditionalModel`, whose attributes have these fields for all terms."""

    response_index: int
    predictor: int
    predictor_index: int
    modifier: int = -1
    modifier_index: int = 0


@dataclass(frozen=True)
class ConditionalModel:
    """An odds-ratio model. Its methods take `(row, feature)` bin codes, in which nothing that it reads is missing.

    Attributes
    ----------
    feature : int
        The index of the response among the codes.
    grid : FeatureGrid
        The response's bins.
    response_indices : ndarray of shape (term,)
        Each term's column of `grid.basis`.
    predictors : ndarray of shape (term,)
        Each term's predictor. A term that only adjusts the baseline names `feature`, and has constant values.
    predictor_indices : ndarray of shape (term,)
        Each term's column of its predictor's basis.
    predictor_values : ndarray of shape (term, code)
        Each term's ψ at each code of its predictor. The last column is for new levels.
    coefficients : ndarray of shape (term,)
    modifiers, modifier_indices, modifier_values : ndarray
        The same for the second factor of an interaction. The modifier of any other term is -1.
    clusters : LevelClusters, optional
        Of a response with many levels. The bins of `grid` are then its clusters, and so are those of the log density.
    """

    feature: int
    grid: FeatureGrid
    response_indices: Array
    predictors: Array
    predictor_indices: Array
    predictor_values: Array
    coefficients: Array
    modifiers: Array
    modifier_indices: Array
    modifier_values: Array
    clusters: LevelClusters | None = None

    def __len__(self) -> int:
        return len(self.coefficients)

    def list_terms(self) -> list[TermKey]:
        """Return the key of each term."""
        fields = self.response_indices, self.predictors, self.predictor_indices, self.modifiers, self.modifier_indices
        return list(starmap(TermKey, np.column_stack(fields).tolist()))

    def _evaluate_predictors(self, codes: Array) -> Array:
        """Return the `(term, row)` values of ψ."""
        values, is_interaction = _look_up_values(self.predictor_values, self.predictors, codes), self.modifiers >= 0
        if is_interaction.any():
            modifiers = self.modifiers[is_interaction]
            values[is_interaction] *= _look_up_values(self.modifier_values[is_interaction], modifiers, codes)
        return values

    def evaluate(self, codes: Array, log_tilt: Array | float = 0.0) -> "ConditionalEvaluation":
        """Return the log density of each row's response, with what its derivatives need.

        The `(bin, row)` `log_tilt` is added to the log probabilities before they are normalised.
        """
        response, predictor_values = codes[:, self.feature], self._evaluate_predictors(codes)
        response = response if self.clusters is None else self.clusters.to_clusters(response)
        log_baseline = np.log(np.r_[self.grid.probabilities, 1])  # a new level is not informative
        if not len(self):
            return ConditionalEvaluation(self, response, predictor_values, predictor_values, log_baseline[response])
        slopes = self.grid.basis[:, self.response_indices] * self.coefficients
        log_probabilities = log_softmax(slopes @ predictor_values + (log_baseline[:-1, None] + log_tilt), axis=0)
        is_known = response < len(self.grid)
        log_density = log_probabilities[response * is_known, np.arange(len(codes))] * is_known
        return ConditionalEvaluation(self, response, predictor_values, log_probabilities, log_density)


def _look_up_values(values: Array, features: Array, codes: Array) -> Array:
    """Return the `(term, row)` entries of the `(term, code)` `values`, at the `codes` of each term's feature."""
    width = values.shape[1]
    return values.take(np.minimum(codes.T[features], width - 1) + width * np.arange(len(values))[:, None])


@dataclass(frozen=True)
class ConditionalEvaluation:
    """A conditional model evaluated on some rows."""

    model: ConditionalModel
    response: Array  # (row,)
    predictor_values: Array  # (term, row)
    log_probabilities: Array  # (bin, row)
    log_density: Array  # (row,)

    def compute_residuals(self) -> tuple[Array, Array]:
        """Return the `(function, row)` centred response basis, and the `(bin, row)` probabilities."""
        basis, probabilities = self.model.grid.basis.T, np.exp(self.log_probabilities)
        return basis[:, self.response] - basis @ probabilities, probabilities

    def compute_derivatives(self, weights: Array | None) -> tuple[Array, Array | None]:
        """Return the `(term, row)` gradients of the log density and, given row `weights`, the Fisher information."""
        model, values = self.model, self.predictor_values
        if not len(model):
            return values, np.zeros((0, 0))
        residuals, probabilities = self.compute_residuals()
        scores = residuals[model.response_indices] * values
        if weights is None:
            return scores, None
        if not model.grid.is_ordered:  # the covariance of indicators is diag(p) - p pᵀ
            term_means = values * probabilities[model.response_indices]
            is_same_level = model.response_indices[:, None] == model.response_indices
            weighted_means = term_means * weights
            return scores, weighted_means @ values.T * is_same_level - weighted_means @ term_means.T
        basis, information = model.grid.basis.T, np.empty((len(model), len(model)))
        means = basis @ probabilities
        terms = {index: np.flatnonzero(model.response_indices == index) for index in np.unique(model.response_indices)}
        for first, second in combinations_with_replacement(terms, 2):
            covariance = (basis[first] * basis[second]) @ probabilities - means[first] * means[second]
            block = values[terms[first]] @ (values[terms[second]] * (weights * covariance)).T
            information[terms[first][:, None], terms[second]] = block
            information[terms[second][:, None], terms[first]] = block.T
        return scores, information
