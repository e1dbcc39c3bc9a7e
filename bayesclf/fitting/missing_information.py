"""The fraction of missing information: the part of a posterior variance that complete rows would remove.

By the missing information principle (Louis, 1982), the precision with complete rows is the posterior precision plus

    M = Σ_rows weight · Cov(score | observed features, label) + JᵀJ,

where the covariance is over a row's imputations, and J is the Jacobian of the shift G in `likelihood.incomplete`. In
coordinates in which the posterior covariance is I, the covariance with complete rows is therefore (I + M)⁻¹.
"""

import operator

import numpy as np

from ..data.encoded import Dataset, EncodedData, collect_rows, sample_rows
from ..families.base import take_labels
from ..models.glm.likelihood.builder import compute_group_responsibilities
from ..models.glm.model import RegressionModel
from ..results.fit_types import SampledFit
from ..utils.arrays import Array, safe_divide, whiten_columns
from ..utils.parallel import parallel_reduce, split_rows
from .driver import Adjustment, apply_adjustments

_FINITE_DIFFERENCE_STEP = 1e-5  # in posterior sds
# The Monte Carlo bias of a fraction is about the sum of all fractions over the draw count.
_MIN_DRAWS_PER_DIRECTION = 10
_MIN_EXPLAINED_VARIANCE = 0.9  # by the directions; below it, a row of `summary` depends on other parameters
_MAX_SAMPLE_ROWS = 5000  # of the incomplete rows; empirical: trades the sampling error of M against time
_MIN_BATCH_ROWS = 500  # empirical: trades the memory of the imputations' scores against the overhead of calls


def compute_missing_information(
    model: RegressionModel, dataset: Dataset, fit: SampledFit, adjustments: list[Adjustment]
) -> Array:
    """Return the fraction for each row of `summary`: NaN for a hyperparameter, or if the draws are too few.

    The directions span all coefficients or, if there are too many for the draws, the dense ones. The others then change
    by their regression on those. `adjustments` add variance that is due to the missing values.
    """
    beta, summary_draws = fit.design_coefficients, fit.parameter_table.draws.to_numpy()
    mean, draw_count = beta.mean(0), len(beta)
    max_columns = draw_count // (_MIN_DRAWS_PER_DIRECTION * model.n_contrasts)
    if model.design.n_dense > max_columns:
        return np.full(summary_draws.shape[1], np.nan)
    column_count = len(model.design) if len(model.design) <= max_columns else model.design.n_dense
    whitened = whiten_columns((beta - mean)[..., :column_count].reshape(draw_count, -1))
    directions = np.tensordot(whitened.T, beta - mean, 1) / draw_count
    points = np.concatenate([mean[None], mean + _FINITE_DIFFERENCE_STEP * directions])
    information = _compute_row_information(model, dataset, points) + _compute_group_information(model, dataset, points)

    slopes = whitened.T @ (summary_draws - summary_draws.mean(0)) / draw_count
    explained_variance, variance = np.vecdot(slopes.T, slopes.T), summary_draws.var(0)
    complete_variance = np.vecdot(slopes.T, np.linalg.solve(np.eye(len(slopes)) + information, slopes).T)
    is_defined = (explained_variance > _MIN_EXPLAINED_VARIANCE * variance) & ~fit.parameter_table.is_hyperparameter
    adjusted_draws = apply_adjustments(fit, adjustments).parameter_table.draws
    unadjusted_fraction = safe_divide(variance, adjusted_draws.var(ddof=0).to_numpy())
    return 1 - unadjusted_fraction * complete_variance / np.where(is_defined, explained_variance, np.nan)


def _compute_group_information(model: RegressionModel, dataset: Dataset, points: Array) -> Array | float:
    """Return the part of M that is due to missing group-level values, with `points` as in the next function."""
    if (imputations := model.design.group_imputations) is None:
        return 0.0
    flat_points = points.reshape(len(points), -1)
    responsibilities = compute_group_responsibilities(model.design, model.family, collect_rows(dataset), flat_points)
    derivatives = (responsibilities[1:] - responsibilities[0]).reshape(len(points) - 1, -1) / _FINITE_DIFFERENCE_STEP
    jacobian = imputations.loadings.reshape(-1, derivatives.shape[1]) @ derivatives.T
    return safe_divide(derivatives, responsibilities[0].ravel()) @ derivatives.T + jacobian.T @ jacobian


def _compute_row_information(model: RegressionModel, dataset: Dataset, points: Array) -> Array:
    """Return M at the first of `points`, from a sample of rows. The other points are steps along the basis."""
    incomplete = dataset.map_partitions(
        lambda rows: rows[rows.is_incomplete & (model.design.locate_group_rows(rows) < 0)]
    )
    row_count, total_weight = incomplete.map_reduce(lambda rows: np.r_[len(rows), rows.weights.sum()], operator.add)
    if not row_count:
        return np.zeros((len(points) - 1, len(points) - 1))
    sample = sample_rows(incomplete, int(row_count), _MAX_SAMPLE_ROWS)
    compute_log_proba = model.make_training_log_proba_function({"beta": points})

    def sum_covariances(rows: EncodedData) -> Array:
        """Return the summed covariances of the scores, and then of the loadings, with the scores."""
        imputations = model.design.impute_rows(rows)
        log_likelihoods = take_labels(compute_log_proba(imputations.rows), imputations.rows.labels)
        posterior = imputations.reweight(log_likelihoods[0])
        scores = (log_likelihoods[1:] - log_likelihoods[0]) / _FINITE_DIFFERENCE_STEP
        scores -= posterior.average(scores)[:, posterior.sources]
        weighted_scores = scores * (posterior.probabilities * rows.weights[posterior.sources])
        return np.vstack([scores, model.design.compute_loadings(imputations)]) @ weighted_scores.T

    batches = split_rows(len(sample), len(points) * len(model.classes) * _MIN_BATCH_ROWS, min_rows=_MIN_BATCH_ROWS)
    totals = parallel_reduce(lambda batch: sum_covariances(sample[batch]), batches)
    score_covariance, jacobian = np.split(totals * total_weight / sample.weights.sum(), [len(points) - 1])
    return score_covariance + jacobian.T @ jacobian
