"""The part of an effect's variance that comes from averaging over a sample, and not over the population."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from ..data.dask import is_dask
from ..data.survey import SurveyDesign
from ..data.survey_sample import SurveySample
from ..estimators.base import Classifier
from ..evaluation.columns import list_column_names, read_counts
from ..results.fit import Fit
from ..utils.arrays import Array, compute_covariance_root
from .intervals import FINITE_DIFFERENCE_STEP


def resolve_subset(design: SurveyDesign, X: Any) -> SurveySample:
    """Resolve `design` against `X`, which may be a subset with lonely clusters although the sample has none."""
    return replace(design, lonely_clusters=design.lonely_clusters.replace("error", "adjust")).resolve(X)


def read_survey(estimator: Classifier, X: Any) -> SurveySample | None:
    """Resolve the design of `estimator` against its input `X`, if it has one and `X` has its columns.

    The weights include the trials of a `cbind` outcome.
    """
    design = estimator.state_.params.get("design")
    if design is None or is_dask(X) or not set(design.columns) <= set(list_column_names(X)):
        return None
    survey, counts = resolve_subset(design, X), read_counts(estimator, X)
    return survey if counts is None else replace(survey, weights=survey.weights * counts.sum(1))


def add_averaging_variance(
    fit: Fit, means: Array, probabilities: Array, averaging_matrix: sparse.csr_array, survey: SurveySample
) -> Array:
    """Add the design-based variance of weighted means to their draws, as R's `svypredmeans` does.

    `means` are the `(2, draw, subgroup and class)` mean probabilities before and after a change, and `probabilities`
    those of each row, as `(2, row, class)`. The variance is that of the total of wᵢ (pᵢ - p̄) / Σw in each subgroup. A
    classical fit gets a finite-difference step for each of its axes.
    """
    weights = averaging_matrix.toarray()[:, :, None]
    scores = [weights * (values[:, None] - averaging_matrix.T @ values) for values in probabilities]
    covariance = survey.compute_total_covariance(np.stack(scores, axis=1).reshape(len(weights), -1))
    root = compute_covariance_root(covariance).reshape(len(covariance), 2, -1).swapaxes(0, 1)
    if not fit.uses_prior:
        return np.concatenate([means, means[:, :1] + FINITE_DIFFERENCE_STEP * root], axis=1)
    if fit.posterior is None or fit.design_dof is None:
        return means
    rng, draw_count = np.random.default_rng([fit.posterior.seed, 5]), means.shape[1]
    tail_factors = np.sqrt(fit.design_dof / rng.chisquare(fit.design_dof, (draw_count, 1)))
    shifts, centres = (tail_factors * rng.standard_normal((draw_count, len(covariance)))) @ root, means.mean(1)[:, None]
    slopes = np.maximum(centres * (1 - centres), np.finfo(float).eps)
    return expit(logit(means) + (shifts - shifts.mean(1)[:, None]) / slopes)  # the logit keeps them between 0 and 1
