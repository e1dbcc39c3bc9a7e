"""Selection of the terms of the conditional models, by score tests.

The baseline adjustments and, where the rows allow, the linear term of every predictor are always included. A term of
higher degree, or an interaction of two predictors, enters if its score statistic passes a threshold near that of
BIC. The rule errs towards inclusion: a needless term only costs precision, while an omitted one biases the
regression.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ...utils.arrays import Array
from .conditional import ConditionalEvaluation, ConditionalModel, TermKey
from .covariate_model import CovariateModel
from .grid import FeatureGrid
from .level_clusters import LevelClusters
from .objective import ImputationBatch

_MAX_SCREENED_LEVELS = 20  # the terms of a feature with more enter only as a block
_MAX_PREDICTOR_LEVELS = 300  # bounds the size of the information matrix
_MAX_TOTAL_DEGREE = 5
_LINEAR_THRESHOLD, _NONLINEAR_THRESHOLD = 2.0, 2.6  # of |z|: two-sided p of 0.05 and 0.01
_ROWS_PER_TERM = 10  # observed rows; the usual rule for a regression
_MAX_NEW_TERMS = 60  # in one round; bounds the time for wide data
_MAX_NEW_BLOCK_TERMS = 200  # in one round, of a many-level response, whose every predictor adds a block
_MAX_INTERACTION_COLUMNS = 30  # linear functions of the predictors; with more, no interaction is screened
_MAX_INTERACTION_LEVELS = 6  # of a factor that is the response or a predictor of an interaction

RankedTerm = tuple[float, TermKey]  # with its test statistic


def _has_basis(grid: FeatureGrid, max_levels: int) -> bool:
    return len(grid) > 1 and (grid.is_ordered or len(grid) <= max_levels)


def _get_degrees(grid: FeatureGrid) -> Array:
    """Return the polynomial degree of each basis function. That of an indicator is 1."""
    return np.arange(1, grid.basis.shape[1] + 1) if grid.is_ordered else np.ones(len(grid), dtype=int)


def _tabulate_functions(grids: tuple[FeatureGrid, ...], feature: int, predictors: Array, indices: Array) -> Array:
    """Return the `(term, code)` basis functions `indices` of `predictors`. That of `feature` is 1, and of -1 is 0."""
    width = 1 + max((len(grids[predictor]) for predictor in predictors if predictor >= 0), default=0)
    values = np.zeros((len(predictors), width))
    for row, predictor, index in zip(values, predictors, indices, strict=True):
        if predictor >= 0:
            row[: len(grids[predictor])] = 1 if predictor == feature else grids[predictor].basis[:, index]
    return values


def build_conditional(
    grids: tuple[FeatureGrid, ...], feature: int, terms: list[TermKey], clusters: LevelClusters | None
) -> ConditionalModel:
    """Return the model with these `terms`, and coefficients of 0."""
    fields = np.array(terms, dtype=int).reshape(-1, len(TermKey._fields)).T
    response_indices, predictors, predictor_indices, modifiers, modifier_indices = fields
    return ConditionalModel(
        feature,
        grids[feature] if clusters is None else clusters.grid,
        response_indices,
        predictors,
        predictor_indices,
        _tabulate_functions(grids, feature, predictors, predictor_indices),
        np.zeros(len(terms)),
        modifiers,
        modifier_indices,
        _tabulate_functions(grids, feature, modifiers, modifier_indices),
        clusters,
    )


def list_initial_terms(
    grids: tuple[FeatureGrid, ...], feature: int, response: FeatureGrid, predictors: list[int], observed_count: float
) -> list[TermKey]:
    """Return the baseline adjustments, with the linear terms if `observed_count` rows can estimate them all."""
    if len(response) == 1:
        return []
    degrees = _get_degrees(response)
    baseline_terms = [TermKey(index, feature, 0) for index in range(len(degrees))]
    linear_terms = [
        TermKey(int(response_index), predictor, int(index))
        for predictor in predictors
        if _has_basis(grids[predictor], _MAX_SCREENED_LEVELS)
        for index in np.flatnonzero(_get_degrees(grids[predictor]) == 1)
        for response_index in np.flatnonzero(degrees == 1)
    ]
    is_estimable = len(linear_terms) <= min(_MAX_NEW_TERMS, observed_count / _ROWS_PER_TERM)
    return baseline_terms + linear_terms if is_estimable else baseline_terms


def list_predictors(feature_count: int, order: list[int], position: int) -> list[int]:
    """Return the features on which the incomplete feature `order[position]` depends."""
    return sorted(set(range(feature_count)) - set(order[position:]))


def evaluate_linear_functions(grids: tuple[FeatureGrid, ...], features: list[int], codes: Array) -> Array:
    """Return the `(row, function)` linear basis functions of those `features` that have few bins, with 0 if missing."""
    columns = [np.zeros((len(codes), 0))]
    for j in features:
        if _has_basis(grids[j], _MAX_SCREENED_LEVELS):
            basis = grids[j].basis[:, _get_degrees(grids[j]) == 1]
            columns.append(np.pad(basis, ((0, 1), (0, 0)))[codes[:, j]])
    return np.hstack(columns)


def _list_linear_functions(grids: tuple[FeatureGrid, ...], features: list[int]) -> list[tuple[int, int]]:
    """Return the feature and the basis index of each function that an interaction can have."""
    return [
        (feature, int(index))
        for feature in features
        if _has_basis(grids[feature], _MAX_INTERACTION_LEVELS)
        for index in np.flatnonzero(_get_degrees(grids[feature]) == 1)
    ]


def _compute_residuals(evaluation: ConditionalEvaluation, batch: ImputationBatch) -> Array:
    """Return the `(function, row)` residuals.

    A sampled value has none: rows with equal codes share its Monte Carlo error, which would select terms.
    """
    if not len(evaluation.model):
        return np.zeros((0, len(batch.codes)))
    return evaluation.compute_residuals()[0] * ~batch.is_sampled[:, evaluation.model.feature]


def _sum_residuals(
    model: CovariateModel, batch: ImputationBatch, starts: Array, functions: list[tuple[int, int]]
) -> list[tuple[Array, Array]]:
    """Return for each conditional model the sums of its residuals and of their squares, by bin and by interaction.

    The first are `(bin, 2 * function)`, for the bins of all features, of which feature j has `starts[j]` to
    `starts[j + 1]`. The second are `(2, linear function, function, function)`, for the products of two `functions`.
    """
    grids, (evaluations, _, responsibilities) = model.discretiser.grids, batch.evaluate(model)
    weights, codes = batch.get_weights(responsibilities), np.minimum(batch.codes, np.diff(starts) - 1)
    row_starts, bins = np.arange(0, codes.size + 1, codes.shape[1]), (codes + starts[:-1]).ravel()
    indicators = sparse.csr_array((weights.repeat(codes.shape[1]), bins, row_starts), (len(codes), starts[-1]))
    factors = np.reshape([grids[j].basis[codes[:, j], index] for j, index in functions], (-1, len(codes)))
    results = []
    for evaluation in evaluations:
        residuals = _compute_residuals(evaluation, batch)
        linear = residuals[[index for _, index in _list_linear_functions(grids, [evaluation.model.feature])]]
        product_sums = [(factors**k * (weights * linear**k)[:, None]) @ (factors**k).T for k in (1, 2)]
        results.append((indicators.T @ np.vstack([residuals, residuals**2]).T, np.array(product_sums)))
    return results


def _select_interactions(functions: list[tuple[int, int]], predictors: list[int], sums: Array) -> list[RankedTerm]:
    """Return the significant products of the `functions` of two `predictors`, each with its |z|."""
    features = np.array([feature for feature, _ in functions], dtype=int)
    is_predictor = np.isin(features, predictors)
    is_candidate = (features[:, None] < features) & is_predictor[:, None] & is_predictor
    statistics = np.abs(sums[0]) / np.sqrt(sums[1] + 1) * is_candidate
    expected_maximum = np.sqrt(2 * np.log(max(int(is_candidate.sum()) * len(statistics), 1)))  # of null |z|
    selected = np.argwhere(statistics > max(_NONLINEAR_THRESHOLD, expected_maximum)).tolist()
    return [(statistics[index, a, b], TermKey(index, *functions[a], *functions[b])) for index, a, b in selected]


def _select_terms(
    response: FeatureGrid, grid: FeatureGrid, predictor: int, sums: Array
) -> tuple[list[RankedTerm], list[RankedTerm]]:
    """Return the significant terms of one predictor, each with its |z|, and those of a many-level factor's block."""
    residual_sums, square_sums = np.split(sums, 2, axis=1)
    statistics = np.abs(residual_sums.T @ grid.basis) / np.sqrt(square_sums.T @ grid.basis**2 + 1)
    if not grid.is_ordered and len(grid) > _MAX_SCREENED_LEVELS:
        chi_square = (residual_sums[:, 0] ** 2).sum() / square_sums[:, 0].mean()
        is_clustered = chi_square > len(grid) + _LINEAR_THRESHOLD * np.sqrt(2 * len(grid))
        block = [(chi_square, TermKey(0, predictor, level)) for level in range(len(grid))]
        return [], block if is_clustered and response.is_ordered else []
    if not response.is_ordered and len(response) > _MAX_SCREENED_LEVELS:
        chi_squares, levels = (statistics**2).sum(0), range(len(response))
        is_related = chi_squares > len(response) + _LINEAR_THRESHOLD * np.sqrt(2 * len(response))
        columns = np.flatnonzero(is_related & (_get_degrees(grid) == 1)).tolist()
        return [], [(chi_squares[j], TermKey(level, predictor, j)) for j in columns for level in levels]
    degrees = _get_degrees(response)[:, None] + _get_degrees(grid)
    thresholds = np.where(degrees == 2, _LINEAR_THRESHOLD, _NONLINEAR_THRESHOLD)
    selected = np.argwhere((statistics > thresholds) & (degrees <= _MAX_TOTAL_DEGREE)).tolist()
    return [(statistics[row, column], TermKey(row, predictor, column)) for row, column in selected], []


def add_significant_terms(
    model: CovariateModel, batches: list[ImputationBatch], observed_counts: Array
) -> CovariateModel:
    """Return `model` with the terms that the score tests select, whose coefficients are 0."""
    grids, order = model.discretiser.grids, [conditional.feature for conditional in model.conditionals]
    starts = np.cumsum([0, *map(len, grids)])
    functions = _list_linear_functions(grids, list(range(len(grids))))
    functions = functions if len(functions) <= _MAX_INTERACTION_COLUMNS else []
    batch_sums = [_sum_residuals(model, batch, starts, functions) for batch in batches]
    conditionals = list(model.conditionals)
    for position, conditional in enumerate(model.conditionals):
        sums, product_sums = (np.sum([sums[position][k] for sums in batch_sums], axis=0) for k in (0, 1))
        terms, predictors = conditional.list_terms(), list_predictors(len(grids), order, position)
        ranked_terms, block_terms = _select_interactions(functions, predictors, product_sums), list[RankedTerm]()
        for predictor in predictors if terms else []:
            if _has_basis(grids[predictor], _MAX_PREDICTOR_LEVELS):
                predictor_sums = sums[starts[predictor] : starts[predictor + 1]]
                ranked, block = _select_terms(conditional.grid, grids[predictor], predictor, predictor_sums)
                ranked_terms, block_terms = ranked_terms + ranked, block_terms + block
        known_terms = set(terms)
        ranked_keys = [key for _, key in sorted(ranked_terms, reverse=True) if key not in known_terms]
        unused_count = (
            observed_counts[conditional.feature] // _ROWS_PER_TERM - len(terms) + conditional.grid.basis.shape[1]
        )
        terms += ranked_keys[: int(np.clip(unused_count, 1, _MAX_NEW_TERMS))]
        block_keys = [key for _, key in sorted(block_terms, reverse=True) if key not in known_terms]
        terms += block_keys if conditional.grid.is_ordered else block_keys[:_MAX_NEW_BLOCK_TERMS]
        coefficients = np.pad(conditional.coefficients, (0, len(terms) - len(conditional)))
        conditionals[position] = replace(
            build_conditional(grids, conditional.feature, terms, conditional.clusters), coefficients=coefficients
        )
    return replace(model, conditionals=tuple(conditionals))
