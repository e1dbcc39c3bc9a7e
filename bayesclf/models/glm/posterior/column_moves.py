"""Metropolis moves of single columns and of pairs, under Student-t priors, at the cost of those columns' nonzeros.

HMC given the mixing variables is slow in two cases. A rare column that predicts its rows has a long tail, and often a
second mode at 0. Of columns that occur together, any one can have the large coefficient. So a weakly identified column
is multiplied by a random factor, which is a random walk on the log scale, where a polynomial tail is short (Ostmeyer,
2024). Nearly proportional columns swap their coefficients, or change them in opposite directions.
If a third column is about their difference, such a move also changes its coefficient, to keep the predictors.
All of these moves integrate out the mixing variables.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ....families.categorical import get_contrast_matrix
from ....families.threshold import ThresholdFamily
from ....inference.block_gaussian import BlockQuadratic
from ....utils.arrays import Array, safe_divide
from ....utils.parallel import split_rows
from ..likelihood.complete import Likelihood
from ..likelihood.sparse_rows import SparseRows
from .column_kernel import sweep_moves
from .scale_mixture import ScaleMixture

# These are empirical, and trade the cost of a sweep against the mixing of the slowest coefficient.
_MIN_SQUARED_Z = 3.0  # of a column's likelihood, above the mean of its null distribution
_MAX_INFORMATION_RATIO = 2.0  # of the likelihood to the prior, along a move; above it, HMC alone mixes
_MAX_PEAKLESS_INFORMATION_RATIO = 0.5  # the same for a single column with no peak, whose tails the likelihood removes
_MAX_RARE_ENTRIES = 16  # a move with so few nonzeros is always made: its likelihood can be far from quadratic
_MIN_COSINE, _MAX_PARTNERS = 0.5, 4  # of the columns that a column is paired with
_MAX_PAIR_ENTRY_FRACTION, _MIN_PAIR_ENTRY_BUDGET = 0.25, 20_000  # of the design's nonzeros
_PEAK_MOVE_COUNT = 2  # in a sweep, of a single column whose likelihood has a peak away from the prior
_PAIR_SWAPS = (True, False, False)  # each pair has one swap and two random-walk steps
_ROUNDING_ERROR = 1e-12  # in the difference between proportional columns, whose entries are about 1
_TABLE_BOUND, _TABLE_SIZE = 16.0, 2049  # the interpolation error of a logistic log probability is below 1e-5


class MoveTable(NamedTuple):
    """The arrays that define the moves. A step δ adds δ to a column, and subtracts δ / ratio from a different partner.

    Attributes
    ----------
    columns, partners, ratios, is_swap : ndarray of shape (move,)
        A single column is its own partner, with an infinite ratio.
    thirds, third_steps : ndarray of shape (move,)
        A pair's move also adds δ times `third_steps`, which may be 0, to the column `thirds`.
    starts, ends : ndarray of shape (move,)
        Each move's range of entries.
    rows, values : ndarray of shape (entry,)
        The predictor of each of `rows` changes by `values` times δ.
    dofs : ndarray of shape (column,)
        Of each column's prior.
    """

    columns: Array
    partners: Array
    ratios: Array
    thirds: Array
    third_steps: Array
    is_swap: Array
    starts: Array
    ends: Array
    rows: Array
    values: Array
    dofs: Array


class RowModel(NamedTuple):
    """An approximate likelihood in arrays. A row has one predictor, two thresholds, or a logit for each class.

    Attributes
    ----------
    labels, sample_weight : ndarray of shape (row,)
    step_matrix : ndarray of shape (predictor, contrast)
        The change in a row's predictors for a step in each contrast.
    log_tails : ndarray of shape (2, grid point)
        The log probabilities below and above a threshold, on a uniform grid from −`bound` to `bound`.
    """

    labels: Array
    sample_weight: Array
    step_matrix: Array
    log_tails: Array
    bound: float

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood) -> Self:
        """Tabulate the link of `likelihood`."""
        family, response = likelihood.family, likelihood.response
        is_softmax = not isinstance(family, ThresholdFamily) and family.n_classes > 2
        step_matrix = get_contrast_matrix(family.n_classes) if is_softmax else np.ones((family.n_contrasts, 1))
        direction = family.direction if isinstance(family, ThresholdFamily) else 1
        grid = np.linspace(-_TABLE_BOUND, _TABLE_BOUND, _TABLE_SIZE)
        log_tails = np.array(family.link.compute_log_tails(direction * grid)[::-direction])
        labels, sample_weight = response.labels.astype(np.int32), response.sample_weight.astype(float)
        return cls(labels, sample_weight, np.ascontiguousarray(step_matrix), log_tails, _TABLE_BOUND)


@dataclass(frozen=True)
class ColumnMoves:
    """A proposal for the coefficients, after which the mixing variables must be drawn again."""

    rows: SparseRows
    model: RowModel
    table: MoveTable

    @classmethod
    def from_quadratic(
        cls, rows: SparseRows, mixture: ScaleMixture, quadratic: BlockQuadratic, rng: np.random.Generator
    ) -> Self | None:
        """Choose the moves along which `quadratic` has little information, or return None if there are none.

        Within a budget of nonzeros, a pair is preferred if it has few, and if its likelihood is far from the prior.
        """
        matrix, shape = rows.uncentred_columns, (rows.likelihood.n_contrasts, rows.likelihood.n_columns)
        information, dofs = quadratic.diagonal.reshape(shape), np.full(shape[1], np.inf)
        for component in mixture.prior.components:
            dofs[component.columns] = component.dof
        is_eligible = np.isfinite(dofs) & (np.diff(matrix.indptr) > 0) & (information > 0).all(0)
        is_eligible[np.r_[0, rows.increments]] = False
        peaks = safe_divide(quadratic.linear.reshape(shape), information) - mixture.mean
        squared_z = (peaks**2 * information).sum(0)
        singles, has_peak = np.flatnonzero(is_eligible), is_eligible & (squared_z > shape[0] + _MIN_SQUARED_Z)

        pairs = _find_similar_pairs(matrix, np.flatnonzero(has_peak), is_eligible, rng)
        pair_ratios = np.array([_compute_median_ratio(matrix, *pair) for pair in pairs.T])
        differences = matrix[:, pairs[0]] - matrix[:, pairs[1]] @ sparse.diags_array(1 / pair_ratios)
        differences.data[np.abs(differences.data) < _ROUNDING_ERROR] = 0
        differences.eliminate_zeros()
        extended, thirds, third_steps = _find_third_columns(matrix, pairs, differences, is_eligible)
        residuals = differences[:, extended] + matrix[:, thirds] @ sparse.diags_array(third_steps)
        directions = sparse.hstack([matrix[:, singles], differences, residuals], format="csc")
        columns, partners = np.c_[[singles, singles], pairs, pairs[:, extended]]
        ratios = np.r_[np.full(len(singles), np.inf), pair_ratios, pair_ratios[extended]]
        thirds, third_steps = np.r_[singles, pairs[0], thirds], np.pad(third_steps, (len(ratios) - len(thirds), 0))

        information_fractions = directions.power(2).sum(0) / matrix.power(2).sum(0)[columns]
        information_ratios = (information.mean(0) * np.median(mixture.scales, axis=0) ** 2)[columns]
        entry_counts = np.diff(directions.indptr)
        order = np.argsort(-np.maximum(squared_z[columns], squared_z[partners]) / (entry_counts + 1))
        is_rare = entry_counts <= _MAX_RARE_ENTRIES
        is_peakless = (columns == partners) & ~has_peak[columns]
        max_ratios = np.where(is_peakless, _MAX_PEAKLESS_INFORMATION_RATIO, _MAX_INFORMATION_RATIO)
        order = order[((information_fractions * information_ratios < max_ratios) | is_rare)[order]]
        budget = max(_MAX_PAIR_ENTRY_FRACTION * matrix.nnz, _MIN_PAIR_ENTRY_BUDGET)
        single_moves, pair_moves = np.sort(order[order < len(singles)]), order[order >= len(singles)]
        pair_moves = pair_moves[len(_PAIR_SWAPS) * entry_counts[pair_moves].cumsum() <= budget]
        single_moves = single_moves.repeat(np.where(has_peak[columns[single_moves]], _PEAK_MOVE_COUNT, 1))
        moves = np.r_[single_moves, np.tile(pair_moves, len(_PAIR_SWAPS))]
        table = MoveTable(
            columns[moves],
            partners[moves],
            ratios[moves],
            thirds[moves],
            third_steps[moves],
            np.r_[np.zeros(len(single_moves), dtype=bool), np.repeat(_PAIR_SWAPS, len(pair_moves))],
            directions.indptr[moves].astype(np.int64),
            directions.indptr[moves + 1].astype(np.int64),
            directions.indices.astype(np.int32),
            directions.data,
            dofs,
        )
        return cls(rows, RowModel.from_likelihood(rows.inner), table) if len(moves) else None

    def propose(self, coefficients: Array, mixture: ScaleMixture, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `(chain, contrast, column)` proposals, and their log acceptance ratios less that of the likelihood.

        A sweep runs forwards or backwards at random, so it is reversible for the approximate likelihood `model` and a
        flat prior on the intercept, which offsets the centring of the moved columns. One Metropolis step for both
        differences then makes it exact: the surrogate transition method (Liu, 2001, section 9.4.3).
        """
        predictors = self.rows.compute_predictors(coefficients.reshape(len(coefficients), -1)).mT
        if len(self.model.step_matrix) > 2:
            predictors = predictors @ self.model.step_matrix.T
        mean, scales, design = mixture.mean, mixture.scales, self.rows.design
        deviations, predictors = (coefficients - mean).mT.copy(), predictors.copy()
        order = np.arange(len(self.table.columns))[:: rng.choice([-1, 1])].copy()
        changes = sweep_moves(tuple(self.table), tuple(self.model), order, deviations, predictors, scales, rng)
        proposals = deviations.mT + mean
        proposals[..., 0] += (proposals - coefficients)[..., design.n_dense :] @ design.offsets
        old_squares, new_squares = (((values[..., 0] - mean[0]) ** 2).sum(1) for values in (coefficients, proposals))
        return proposals, (old_squares - new_squares) / (2 * (scales[:, 0] * mixture.mixing_sds[:, 0]) ** 2) - changes


def _find_similar_pairs(matrix: sparse.csc_array, seeds: Array, is_eligible: Array, rng: np.random.Generator) -> Array:
    """Return `(2, pair)` indices of nearly proportional columns, within two links of one of `seeds`."""
    unit_columns = matrix @ sparse.diags_array(safe_divide(1.0 * is_eligible, np.sqrt(matrix.power(2).sum(0))))
    by_row, pairs = unit_columns.tocsr(), np.empty((2, 0), dtype=int)

    def find_partners(columns: Array) -> Array:
        cosines = (unit_columns[:, columns].T @ by_row).tocoo()
        is_similar = (np.abs(cosines.data) > _MIN_COSINE) & (columns[cosines.row] != cosines.col)
        found = np.array([columns[cosines.row[is_similar]], cosines.col[is_similar]])
        # Random ties connect a group of duplicates by short paths.
        found = found[:, np.lexsort([rng.random(found.shape[1]), -np.abs(cosines.data[is_similar]).round(6), found[0]])]
        return found[:, np.arange(found.shape[1]) - np.searchsorted(found[0], found[0]) < _MAX_PARTNERS]

    columns = seeds
    for _ in range(2):
        chunks = split_rows(len(columns), matrix.shape[1], min_rows=64) if len(columns) else []
        pairs = np.hstack([pairs, *(find_partners(columns[chunk]) for chunk in chunks)])
        columns = np.setdiff1d(pairs[1], seeds)
    return np.unique(np.sort(pairs, axis=0), axis=1)


def _find_third_columns(
    matrix: sparse.csc_array, pairs: Array, differences: sparse.csc_array, is_eligible: Array
) -> tuple[Array, Array, Array]:
    """Match each sparse column of `differences`, which are those of `pairs`, with its most similar other column.

    Return the indices of the matched pairs, their columns, and the least-squares multiples that cancel the differences.
    """
    differences = differences.tocsc()
    candidates = np.flatnonzero(2 * np.diff(differences.indptr) < np.diff(matrix.indptr)[pairs[0]])
    products = (differences[:, candidates].T @ matrix).tocoo()
    indices, thirds, squared_norms = candidates[products.row], products.col, matrix.power(2).sum(0)
    cosines = np.abs(products.data) / np.sqrt(differences.power(2).sum(0)[indices] * squared_norms[thirds])
    matches = np.flatnonzero((cosines > _MIN_COSINE) & is_eligible[thirds] & (pairs[:, indices] != thirds).all(0))
    matches = matches[np.argsort(-cosines[matches])]
    best = matches[np.unique(indices[matches], return_index=True)[1]]
    return indices[best], thirds[best], -products.data[best] / squared_norms[thirds[best]]


def _compute_median_ratio(matrix: sparse.csc_array, column: int, partner: int) -> float:
    """Return a median of the ratios of `partner` to `column` in the rows that have both."""
    first, second = (slice(*matrix.indptr[index : index + 2]) for index in (column, partner))
    _, in_first, in_second = np.intersect1d(matrix.indices[first], matrix.indices[second], True, return_indices=True)
    return float(np.sort(matrix.data[second][in_second] / matrix.data[first][in_first])[len(in_first) // 2])
