"""The joint distribution of the incomplete features, and the quadrature over a row's missing values.

The distribution is a sequence of conditional models (Ibrahim, Lipsitz and Chen, 1999): each incomplete feature depends
on the complete features and on the incomplete ones before it. A row whose missing features have few combinations of
bins is integrated exactly, by enumeration. Any other is integrated by importance sampling at fixed points, so the
imputations of a row always depend on that row alone.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...data.encoded import EncodedData
from ...utils.arrays import Array
from ...utils.parallel import split_rows
from .conditional import ConditionalModel
from .discretiser import Discretiser
from .domain import Domain
from .imputations import Imputations
from .proposal import SAMPLE_COUNT, ProposalSample, sample_proposals
from .shift_term import ShiftTerm

MAX_IMPUTATIONS = 64  # of one row; enumerates a numeric feature together with a factor of three levels
_MIN_PROBABILITY = 5e-4  # less probable imputations are dropped; together they have under 0.5% of a row's mass
_MIN_BATCH_ROWS = 2000  # empirical: trades memory against the overhead of calls


@dataclass(frozen=True)
class CovariateModel:
    """The distribution of the features that are missing in some training rows, given the others.

    Attributes
    ----------
    discretiser : Discretiser
    conditionals : tuple of ConditionalModel
        One for each incomplete feature, in the order of the factorisation.
    proposal_precision : ndarray of shape (feature, feature)
        The precision matrix of the features' normal scores, for importance sampling.
    domain : Domain, optional
        Imputations outside it have probability 0.
    loading_matrix : ndarray of shape (coefficient, direction)
        Maps a gradient with respect to `coefficients` to coordinates in which their posterior is standard normal.
    base_shift : ndarray of shape (direction,)
        In those coordinates, the part of the gradient of their log posterior that does not depend on the regression.
    mode_shift_norm : float
        The length of the entire gradient, at the point of the expansion.
    shift_variance : float
        The trace of its covariance, over the regression's posterior.
    """

    discretiser: Discretiser
    conditionals: tuple[ConditionalModel, ...]
    proposal_precision: Array
    domain: Domain | None = None
    loading_matrix: Array = field(default_factory=lambda: np.zeros((0, 0)))
    base_shift: Array = field(default_factory=lambda: np.zeros(0))
    mode_shift_norm: float = 0.0
    shift_variance: float = 0.0

    @property
    def shift_term(self) -> ShiftTerm:
        """The term that integrates `coefficients` out of the regression's log-likelihood."""
        return ShiftTerm(self.base_shift, self.mode_shift_norm, self.shift_variance)

    @cached_property
    def coefficients(self) -> Array:
        """The coefficients of all conditional models."""
        return np.concatenate([conditional.coefficients for conditional in self.conditionals])

    def with_coefficients(self, coefficients: Array) -> Self:
        """Return the model with other `coefficients`."""
        splits = np.split(coefficients, np.cumsum([len(conditional) for conditional in self.conditionals])[:-1])
        pairs = zip(self.conditionals, splits, strict=True)
        return replace(self, conditionals=tuple(replace(model, coefficients=values) for model, values in pairs))

    def with_fixed_coefficients(self) -> Self:
        """Return the model without the uncertainty of its coefficients, which only a training likelihood uses."""
        return replace(self, loading_matrix=np.zeros((0, 0)), base_shift=np.zeros(0))

    def can_impute(self, rows: EncodedData) -> Array:
        """Return whether each row lacks only features that this model has a distribution for."""
        is_missing = rows.missing_mask
        return ~np.delete(is_missing, [conditional.feature for conditional in self.conditionals], axis=1).any(1)

    def compute_log_density(self, codes: Array) -> Array:
        """Return the log probability of each row of complete `codes`."""
        return np.sum([conditional.evaluate(codes).log_density for conditional in self.conditionals], axis=0)

    def _propose(self, rows: EncodedData) -> tuple[Imputations, Array, ProposalSample, Array]:
        """Return the results of `impute_with_sample`, weighted by the inverse of their proposal probability."""
        codes = self.discretiser.to_codes(rows)
        bin_counts = np.array([len(grid) for grid in self.discretiser.grids])
        is_enumerated = (codes < 0) @ np.log(bin_counts) <= np.log(MAX_IMPUTATIONS + 0.5)
        enumerated, sampled = np.flatnonzero(is_enumerated), np.flatnonzero(~is_enumerated)
        enumerated_sources, enumerated_codes = _enumerate_codes(codes[enumerated], bin_counts)
        scores = compute_normal_scores(self.discretiser, codes[sampled])
        sample = sample_proposals(self.conditionals, self.proposal_precision, codes[sampled], scores)
        sources = np.r_[enumerated[enumerated_sources], sampled.repeat(SAMPLE_COUNT)]
        order = sources.argsort(kind="stable")
        codes = np.asfortranarray(np.vstack([enumerated_codes, sample.codes])[order])
        log_weights = np.r_[np.zeros(len(enumerated_sources)), -sample.log_density][order]
        sources, offsets = sources[order], self.discretiser.predict_offsets(rows, self.proposal_precision)
        filled_rows = self.discretiser.fill_rows(rows[sources], codes, {j: offsets[j][sources] for j in offsets})
        return Imputations(filled_rows, sources, log_weights), codes, sample, sampled

    def impute(self, rows: EncodedData) -> tuple[Imputations, Array]:
        """Return the imputations of `rows` whose probability is not negligible, and their codes."""
        return self.impute_with_sample(rows)[:2]

    def impute_with_sample(self, rows: EncodedData) -> tuple[Imputations, Array, ProposalSample, Array]:
        """Return the results of `impute`, then all points of the rows that are sampled, and those rows' indices."""
        imputations, codes, sample, sampled = self._propose(rows)
        if self.domain is not None:
            indices = self.domain.find_valid(rows, imputations)
            imputations, codes = imputations[indices], codes[indices]
        imputations = imputations.reweight(self.compute_log_density(codes))
        indices = np.flatnonzero(imputations.probabilities >= _MIN_PROBABILITY)
        return imputations[indices], codes[indices], sample, sampled

    def impute_mode(self, rows: EncodedData) -> EncodedData:
        """Return `rows`, each with its most probable imputation."""
        numeric, codes, indices = rows.numeric.copy(order="K"), rows.codes.copy(), np.flatnonzero(rows.is_incomplete)
        for batch in (indices[batch] for batch in split_rows(len(indices), MAX_IMPUTATIONS, min_rows=_MIN_BATCH_ROWS)):
            modes = self.impute(rows[batch])[0].get_modes() if len(batch) else rows[batch]
            numeric[batch], codes[batch] = modes.numeric, modes.codes
        return replace(rows, numeric=numeric, codes=codes, is_complete=True)

    def compute_loadings(self, imputations: Imputations) -> Array:
        """Return the `(direction, imputation)` gradients of the log probabilities of `imputations`, given their row."""
        if not self.loading_matrix.size:
            return np.zeros((0, len(imputations)))
        codes = self.discretiser.to_codes(imputations.rows)
        scores = np.vstack([model.evaluate(codes).compute_derivatives(None)[0] for model in self.conditionals])
        loadings = self.loading_matrix.T @ scores
        return loadings - imputations.average(loadings)[:, imputations.sources]


def compute_normal_scores(discretiser: Discretiser, codes: Array) -> Array:
    """Return the `(row, feature)` standardised normal scores: NaN if missing, and 0 for an unordered feature."""
    scores = np.zeros(codes.shape)
    for j, grid in enumerate(discretiser.grids):
        if grid.is_ordered and grid.basis.size:
            scores[:, j] = np.r_[grid.basis[:, 0], 0][codes[:, j]]
    return np.where(codes < 0, np.nan, scores)


def _enumerate_codes(codes: Array, bin_counts: Array) -> tuple[Array, Array]:
    """Return the source row and the codes of every combination of bins of each row's missing features."""
    sources = np.arange(len(codes))
    for j in np.flatnonzero((codes < 0).any(0)):
        repeats = np.where(codes[:, j] < 0, bin_counts[j], 1)
        bins = np.arange(repeats.sum()) - (repeats.cumsum() - repeats).repeat(repeats)
        sources, codes = sources.repeat(repeats), codes.repeat(repeats, axis=0)
        codes[:, j] = np.where(codes[:, j] < 0, bins, codes[:, j])
    return sources, codes
