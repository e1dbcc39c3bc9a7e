"""Estimation of the covariate model, with the outcome model held fixed."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from ...data.encoded import Dataset, EncodedData, InMemoryDataset, sample_rows
from ...data.statistics import SufficientStatistics, compute_statistics
from ...inference.optimize import find_mode
from ...utils.arrays import Array
from ...utils.parallel import parallel_reduce
from .covariate_model import CovariateModel, compute_normal_scores
from .discretiser import Discretiser
from .level_clusters import MAX_UNCLUSTERED_LEVELS, LevelClusters
from .objective import (
    CovariateObjective,
    ImputationBatch,
    LikelihoodSums,
    OutcomeLikelihood,
    add_prior,
    compute_observed_information,
    split_into_batches,
)
from .screening import (
    add_significant_terms,
    build_conditional,
    evaluate_linear_functions,
    list_initial_terms,
    list_predictors,
)

# The squared distance to the mode, in posterior sds, below which the search stops. The likelihood of the regression
# corrects for the remaining distance to first order.
TOLERANCE = 0.5
_MAX_NEWTON_ITERATIONS = 30
# The terms and the point of expansion are estimated from a sample of rows, whose size follows from a budget for the
# number of rows times the number of coefficients. The expansion itself uses all rows.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _SAMPLE_BUDGET = 1000, 20_000, 500_000
# The expansion keeps the information of the coefficients fixed, although the labels' share of it grows with the
# regression's coefficients. If the observed values have much less, the expanded likelihood has spurious modes.
# Empirical: below this observed fraction, a linearly growing fraction of the complete information is added as a
# damping. `fitting.rare_covariates` restores the variance that it removes.
_MIN_EXACT_OBSERVED_FRACTION, _MAX_ADDED_INFORMATION = 0.3, 0.7
_MIN_PROPOSAL_EIGENVALUE = 0.03  # of a correlation matrix; pairwise estimates need not be positive definite


def compute_observed_fractions(dataset: Dataset) -> Array:
    """Return the weighted fraction of the rows in which each feature is observed."""
    totals = dataset.map_reduce(lambda rows: np.r_[rows.weights @ (~rows.missing_mask), rows.weights.sum()], np.add)
    return totals[:-1] / totals[-1]


def _count_observed(rows: EncodedData) -> Array:
    """Return the number of rows, or of cases under frequency weights, in which each feature is observed."""
    weights = np.ones(len(rows)) if rows.has_sampling_weights else rows.weights
    return weights @ (~rows.missing_mask)


def _estimate_proposal_precision(discretiser: Discretiser, rows: EncodedData) -> Array:
    """Return the inverse of the pairwise-complete correlation matrix of the normal scores."""
    scores = compute_normal_scores(discretiser, discretiser.to_codes(rows))
    is_observed, scores = (~np.isnan(scores)).astype(float), np.nan_to_num(scores)
    square_sums = (scores.T**2 * rows.weights) @ is_observed + 1 + len(discretiser.grids) / 2  # shrinks correlations
    correlations = (scores.T * rows.weights) @ scores / np.sqrt(square_sums * square_sums.T)
    np.fill_diagonal(correlations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    return eigenvectors / np.maximum(eigenvalues, _MIN_PROPOSAL_EIGENVALUE) @ eigenvectors.T


def _cluster_levels(
    discretiser: Discretiser, rows: EncodedData, feature: int, class_count: int
) -> LevelClusters | None:
    """Return the clusters of the levels of `feature`, or None if it has few levels."""
    grids = discretiser.grids
    if len(grids[feature]) <= MAX_UNCLUSTERED_LEVELS:
        return None
    codes = discretiser.to_codes(rows)
    functions = evaluate_linear_functions(grids, list(range(len(grids))), codes)
    label_indicators = 1.0 * (rows.labels[:, None] == np.arange(class_count))
    return LevelClusters.fit(grids[feature], codes[:, feature], rows.weights, [functions, label_indicators])


def build_initial_model(
    discretiser: Discretiser, rows: EncodedData, is_incomplete: Array, class_count: int = 0
) -> CovariateModel:
    """Return a model in which the `is_incomplete` features are independent, with the terms that it always has.

    The features with fewest missing values come first, so that most rows have no observed feature after a missing one.
    `class_count` is the number of classes of `rows.labels`, or 0 if those are not an outcome.
    """
    grids, observed_counts = discretiser.grids, _count_observed(rows)
    order = sorted(np.flatnonzero(is_incomplete).tolist(), key=lambda feature: -observed_counts[feature])
    conditionals = []
    for position, feature in enumerate(order):
        clusters = _cluster_levels(discretiser, rows, feature, class_count)
        response = grids[feature] if clusters is None else clusters.grid
        predictors = list_predictors(len(grids), order, position)
        terms = list_initial_terms(grids, feature, response, predictors, observed_counts[feature])
        conditionals.append(build_conditional(grids, feature, terms, clusters))
    return CovariateModel(discretiser, tuple(conditionals), _estimate_proposal_precision(discretiser, rows))


def _maximise(model: CovariateModel, batches: list[ImputationBatch]) -> tuple[CovariateModel, int]:
    """Return the model at the mode of its coefficients, and the number of Newton steps that were needed."""
    objective = CovariateObjective(model, batches)
    mode = find_mode(objective, model.coefficients, max_iter=_MAX_NEWTON_ITERATIONS, tolerance=TOLERANCE)
    return model.with_coefficients(mode.point), mode.iterations - 1


def update_model(
    model: CovariateModel, rows: EncodedData, outcome: OutcomeLikelihood | None, *, adds_terms: bool
) -> tuple[CovariateModel, bool]:
    """Maximise over the coefficients and, if `adds_terms`, screen for more. Also return whether the model changed."""
    if not len(model.coefficients):
        return model, False
    batches = [ImputationBatch.from_rows(model, rows[batch], outcome) for batch in split_into_batches(model, rows)]
    model, step_count = _maximise(model, batches)
    extended = add_significant_terms(model, batches, _count_observed(rows)) if adds_terms else model
    if len(extended.coefficients) == len(model.coefficients):
        return model, step_count > 0
    return _maximise(extended, batches)[0], True


def sum_log_posterior(model: CovariateModel, dataset: Dataset, outcome: OutcomeLikelihood | None) -> LikelihoodSums:
    """Return the log posterior of the coefficients of `model` and its derivatives, from one pass over all rows."""

    def sum_partition(rows: EncodedData) -> LikelihoodSums:
        def sum_batch(batch: slice) -> LikelihoodSums:
            return ImputationBatch.from_rows(model, rows[batch], outcome).compute_sums(model)

        return parallel_reduce(sum_batch, split_into_batches(model, rows), LikelihoodSums.add)

    return add_prior(dataset.map_reduce(sum_partition, LikelihoodSums.add), model.coefficients)


def compute_damping_fractions(model: CovariateModel, dataset: Dataset) -> Array:
    """Return for each coefficient the fraction of its complete information that the expansion adds."""
    features = [conditional.feature for conditional in model.conditionals for _ in range(len(conditional))]
    deficits = np.maximum(1 - compute_observed_fractions(dataset)[features] / _MIN_EXACT_OBSERVED_FRACTION, 0)
    return _MAX_ADDED_INFORMATION * deficits


def linearise_model(model: CovariateModel, dataset: Dataset, outcome: OutcomeLikelihood) -> CovariateModel:
    """Set the `loading_matrix` of `model` from one pass over all rows, and its `base_shift` to the gradient G."""
    sums = sum_log_posterior(model, dataset, outcome)
    damping = compute_damping_fractions(model, dataset) * sums.complete_information
    factor = np.linalg.cholesky(compute_observed_information(sums) + damping)
    loading_matrix = solve_triangular(factor, np.eye(len(factor)), lower=True).T
    shift = sums.gradient @ loading_matrix
    return replace(model, loading_matrix=loading_matrix, base_shift=shift, mode_shift_norm=float(np.linalg.norm(shift)))


def sample_estimation_rows(model: CovariateModel, dataset: Dataset, row_count: int) -> EncodedData:
    """Return the rows from which the coefficients of `model` are estimated."""
    sample_size = np.clip(_SAMPLE_BUDGET // max(len(model.coefficients), 1), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    return sample_rows(dataset, row_count, int(sample_size))


def fit_without_outcome(statistics: SufficientStatistics, dataset: Dataset) -> CovariateModel:
    """Return the covariate model of the features of `dataset` that have missing values, without a regression."""
    schema, rows = statistics.schema, sample_rows(dataset, statistics.n_rows, _MAX_SAMPLE_ROWS)
    has_missing = statistics.missing_weight > 0
    is_incomplete = np.r_[has_missing[~schema.is_categorical], has_missing[schema.is_categorical]]
    discretiser = Discretiser.fit(rows, schema.level_counts, ~has_missing[~schema.is_categorical])
    model = build_initial_model(discretiser, rows, is_incomplete, len(statistics.counts))
    rows = sample_estimation_rows(model, InMemoryDataset(rows), len(rows))
    return update_model(model, rows, None, adds_terms=False)[0]


def impute_categories(
    model: CovariateModel | None, statistics: SufficientStatistics, dataset: Dataset
) -> tuple[SufficientStatistics, Dataset]:
    """Replace each missing level by its most probable one, in order to choose the centres and scales of a design."""
    if model is None or not statistics.missing_weight[statistics.schema.is_categorical].any():
        return statistics, dataset
    dataset = dataset.map_partitions(lambda rows: replace(rows, codes=model.impute_mode(rows).codes))
    imputed_statistics = dataset.map_reduce(partial(compute_statistics, statistics.schema), SufficientStatistics.merge)
    return replace(imputed_statistics, extremes=statistics.extremes), dataset
