"""Sequential importance sampling of the rows whose missing features have too many combinations to enumerate.

Each missing feature is drawn from its own conditional model, in the order of the factorisation. The distribution is
tilted by a normal approximation to the likelihood of the later features that the row has (Kong, Liu and Wong, 1994).
Without such features the weights are equal, however many are missing. The points are sorted by their conditional mean
before they are assigned to a lattice, as in sequential quasi-Monte Carlo (Gerber and Chopin, 2015).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...linalg import conditional_normal
from ...utils.arrays import Array
from .conditional import ConditionalEvaluation, ConditionalModel

SAMPLE_COUNT = 32  # empirical: trades the error of importance sampling against the time of a fit
_LATTICE_GENERATORS = (13, 7, 9, 5, 19, 25, 23, 27)  # coprime to `SAMPLE_COUNT`; successive features use different ones
_TILT_EXPONENT = 0.9  # below 1, so that a target with heavier tails has bounded importance weights
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class ProposalStep(NamedTuple):
    """The `indices` of the points that lack one feature, and the `(2, point)` coefficients of its score and square."""

    indices: Array
    tilt: Array

    def evaluate(self, conditional: ConditionalModel, codes: Array) -> ConditionalEvaluation:
        """Evaluate the tilted `conditional` at these points among the `codes` of all."""
        scores = conditional.grid.basis[:, :1]
        return conditional.evaluate(codes[self.indices], np.hstack([scores, scores**2]) @ self.tilt)


@dataclass(frozen=True)
class ProposalSample:
    """`SAMPLE_COUNT` consecutive points for each of some rows.

    Attributes
    ----------
    codes : ndarray of shape (point, feature)
    log_density : ndarray of shape (point,)
        The log probability with which each was proposed.
    steps : dict of int to ProposalStep
        By the position of the conditional model. One without coefficients has none.
    modelled_log_density : ndarray of shape (point,)
        The part of `log_density` that is due to `steps`.
    """

    codes: Array
    log_density: Array
    steps: dict[int, ProposalStep]
    modelled_log_density: Array


def sample_proposals(
    conditionals: tuple[ConditionalModel, ...], precision: Array, codes: Array, scores: Array
) -> ProposalSample:
    """Complete the `(row, feature)` `codes`, whose normal `scores` have the matrix `precision`."""
    is_missing, order = codes < 0, [conditional.feature for conditional in conditionals]
    # Each row shifts the lattice by its own amount, so that over all rows every rare level is proposed.
    row_hashes = (codes + 2) @ np.sqrt(_GOLDEN_RATIO + np.arange(codes.shape[1]))
    completed = np.maximum(codes, 0).repeat(SAMPLE_COUNT, axis=0)
    scores = np.nan_to_num(scores)[:, None].repeat(SAMPLE_COUNT, axis=1)
    steps, (baseline_log_density, log_density) = {}, np.zeros((2, len(completed)))
    for position, conditional in enumerate(conditionals):
        feature, grid = conditional.feature, conditional.grid
        if not len(rows := np.flatnonzero(is_missing[:, feature])):
            continue
        indices = (rows[:, None] * SAMPLE_COUNT + np.arange(SAMPLE_COUNT)).ravel()
        levels = _make_lattice(row_hashes[rows], position)
        permutation = np.random.default_rng(feature).permutation(SAMPLE_COUNT)  # breaks ties independently
        if not len(conditional):
            bins = grid.invert_cdf(levels[:, permutation].ravel())
            completed[indices, feature] = _convert_bins(conditional, bins, row_hashes[rows])
            baseline_log_density[indices] += np.log(grid.probabilities[bins])
            continue
        tilt = _compute_tilt(precision, order[position:], is_missing[rows], scores[rows])
        steps[position] = ProposalStep(indices, tilt)
        log_probabilities = steps[position].evaluate(conditional, completed).log_probabilities
        probabilities = np.exp(log_probabilities)
        means = (grid.basis[:, 0] @ probabilities).reshape(levels.shape)
        ranks = (means + 1e-9 * permutation).argsort(1).argsort(1)
        bins = (probabilities.cumsum(0)[:-1] < np.take_along_axis(levels, ranks, 1).ravel()).sum(0)
        completed[indices, feature] = _convert_bins(conditional, bins, row_hashes[rows])
        log_density[indices] += log_probabilities[bins, np.arange(len(bins))]
        scores[rows, :, feature] = grid.basis[bins, 0].reshape(levels.shape) * grid.is_ordered
    return ProposalSample(completed, baseline_log_density + log_density, steps, log_density)


def _convert_bins(conditional: ConditionalModel, bins: Array, row_hashes: Array) -> Array:
    """Return the codes of the `(point,)` `bins`. A cluster's level is drawn from the model, so it needs no weight."""
    if conditional.clusters is None:
        return bins
    fractions = (row_hashes[:, None] + _GOLDEN_RATIO * np.arange(SAMPLE_COUNT)) % 1
    return conditional.clusters.select_levels(bins, fractions.ravel())


def _make_lattice(row_hashes: Array, position: int) -> Array:
    """Return `(row, point)` cumulative probabilities: one in each of equal strata, and symmetric about 1/2."""
    rotations, offsets = np.divmod(row_hashes[:, None] * np.sqrt(position + 2) % 1 * SAMPLE_COUNT, 1)
    generator = _LATTICE_GENERATORS[position % len(_LATTICE_GENERATORS)]
    strata = (generator * np.arange(SAMPLE_COUNT) + rotations) % SAMPLE_COUNT
    return (strata + np.where(strata < SAMPLE_COUNT / 2, offsets, 1 - offsets)) / SAMPLE_COUNT


def _compute_tilt(precision: Array, remaining: list[int], is_missing: Array, scores: Array) -> Array:
    """Return the `(2, point)` tilt of the first of the `remaining` features, from `(row, point, feature)` `scores`.

    It is the log of the score's normal density given all known features, over that given the earlier ones alone.
    """
    feature, is_remaining = remaining[0], np.isin(np.arange(len(precision)), remaining)
    unknown = np.where(np.vstack([is_remaining, is_missing & is_remaining]), np.nan, 0)
    covariances = np.zeros(unknown.shape)  # of the feature with each unknown one
    for rows, columns, _, covariance in conditional_normal.iterate_conditionals(unknown, precision):
        covariances[rows, columns] = covariance[columns == feature]
    marginal_precisions = covariances @ precision / covariances[:, [feature]]
    coefficients = _TILT_EXPONENT * (marginal_precisions[0] - marginal_precisions[1:])
    linear = np.matvec(scores, coefficients)  # the feature's own score is still 0
    return np.array([linear.ravel(), coefficients[:, feature].repeat(SAMPLE_COUNT) / 2])
