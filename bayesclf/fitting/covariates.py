"""The joint estimation of a regression and of the covariate model of its incomplete features.

The two sets of coefficients are maximised in turn. The joint log-likelihood is then expanded in the covariate model's,
so that the regression's likelihood can integrate them out (see `likelihood.incomplete`).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.encoded import Dataset, InMemoryDataset, collect_rows
from ..design.design import Design
from ..design.imputation.estimation import (
    compute_damping_fractions,
    linearise_model,
    sample_estimation_rows,
    update_model,
)
from ..design.imputation.objective import OutcomeLikelihood
from ..families.base import Family, take_labels
from ..models.glm.likelihood.builder import build_likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.marginal_mode import MarginalMode, find_marginal_mode
from ..models.glm.posterior.permuted_likelihood import PermutedLikelihood
from ..utils.arrays import Array
from .driver import Adjustment
from .group_covariates import linearise_group_model, start_group_model, update_group_model
from .rare_covariates import ProfileStep, add_covariate_variance, compute_profile_step

_MAX_ROUNDS = 8  # each round multiplies the error by the fraction of information that the two models share
_SCREENING_ROUNDS = 2  # terms are added only in the first rounds, so that the rounds converge
_MAX_SHARED_INFORMATION = 0.75  # a larger fraction needs a feature that is mostly missing, whose model is damped
_MAX_PROFILE_STEPS = 6  # each is a few passes over all rows
_PROFILE_TOLERANCE = 0.02  # the squared distance to the mode, in marginal posterior sds


class CovariateFit(NamedTuple):
    """The result of `fit_covariate_model`.

    Attributes
    ----------
    model : RegressionModel
        With its covariate models at the joint mode, and ready to be integrated out.
    dataset : Dataset
        With the group-level values that other rows of the same group have.
    adjustments : list of Adjustment
        They add the variance that the likelihood omits for features that most rows lack.
    """

    model: RegressionModel
    dataset: Dataset
    adjustments: list[Adjustment]


def _make_outcome_likelihood(model: RegressionModel, beta: Array) -> OutcomeLikelihood:
    compute_log_proba = model.make_training_log_proba_function({"beta": beta})
    return lambda imputations: take_labels(compute_log_proba(imputations.rows), imputations.rows.labels)[0]


def _find_mode(model: RegressionModel, dataset: Dataset, start: MarginalMode | None, max_iter: int) -> MarginalMode:
    likelihood = PermutedLikelihood.from_likelihood(build_likelihood(model.design, model.family, dataset), model.prior)
    return find_marginal_mode(likelihood, model.statistics.counts, max_iter, approximate=True, start=start)


class _ProfilePoint(NamedTuple):
    """A covariate model, within `model`, with the regression's mode given it and the next step from there."""

    model: RegressionModel
    mode: MarginalMode
    step: ProfileStep


def _maximise_profile(
    model: RegressionModel, dataset: Dataset, filled_dataset: Dataset, max_iter: int
) -> _ProfilePoint:
    """Return the joint mode for all rows. A step that does not reduce the distance to it is retried at half length."""

    def evaluate_point(model: RegressionModel, start: MarginalMode | None) -> _ProfilePoint:
        mode = _find_mode(model, dataset, start, max_iter)
        outcome = _make_outcome_likelihood(model, mode.coefficients)
        return _ProfilePoint(model, mode, compute_profile_step(model, dataset, filled_dataset, mode, outcome))

    point, step_size = evaluate_point(model, None), 1.0
    for _ in range(_MAX_PROFILE_STEPS):
        if point.step.squared_distance < _PROFILE_TOLERANCE:
            break
        row_model = point.model.design.covariate_model
        assert row_model is not None
        row_model = row_model.with_coefficients(row_model.coefficients + step_size * point.step.increment)
        trial = evaluate_point(replace(model, design=replace(model.design, covariate_model=row_model)), point.mode)
        if trial.step.squared_distance < point.step.squared_distance:
            point = trial
        else:
            step_size /= 2
    return point


def fit_covariate_model(model: RegressionModel, dataset: Dataset, max_iter: int) -> CovariateFit:
    """Estimate the covariate models of `model` jointly with the regression."""
    assert model.design.covariate_model is not None
    row_model, mode = model.design.covariate_model.with_fixed_coefficients(), None
    group_model, dataset = start_group_model(model, dataset)
    rows = collect_rows(dataset) if group_model else sample_estimation_rows(row_model, dataset, model.statistics.n_rows)
    for round_index in range(_MAX_ROUNDS):
        group_imputations = group_model.build_imputations() if group_model else None
        design = replace(model.design, covariate_model=row_model, group_imputations=group_imputations)
        model = replace(model, design=design)
        mode = _find_mode(model, InMemoryDataset(rows), mode, max_iter)
        beta = mode.coefficients
        outcome, has_group_changed, filled_rows = _make_outcome_likelihood(model, beta), False, rows
        if group_model is not None:
            group_model, has_group_changed = update_group_model(group_model, model, rows, beta)
            group_imputations = linearise_group_model(group_model, model, rows, beta)
            filled_rows = group_imputations.fill_mode(rows)
        row_model, has_changed = update_model(
            row_model, filled_rows, outcome, adds_terms=round_index < _SCREENING_ROUNDS
        )
        if not (has_changed or has_group_changed):
            break
    filled_dataset = InMemoryDataset(filled_rows) if group_model else dataset
    model = replace(model, design=replace(model.design, covariate_model=row_model, group_imputations=group_imputations))
    adjustments: list[Adjustment] = []
    assert mode is not None
    mode_row_fraction = len(rows) / model.statistics.n_rows
    if compute_damping_fractions(row_model, filled_dataset).any():
        model, mode, step = _maximise_profile(model, dataset, filled_dataset, max_iter)
        adjustments, mode_row_fraction = [partial(add_covariate_variance, step.variance_root)], 1
    design = model.design
    if design.covariate_model is not None and len(row_model.coefficients):
        outcome = _make_outcome_likelihood(model, mode.coefficients)
        design = replace(design, covariate_model=linearise_model(design.covariate_model, filled_dataset, outcome))
    design = _reduce_directions(design, model.family, dataset, mode, mode_row_fraction)
    return CovariateFit(replace(model, design=design), dataset, adjustments)


def _reduce_directions(
    design: Design, family: Family, dataset: Dataset, mode: MarginalMode, mode_row_fraction: float
) -> Design:
    """Keep the directions of the covariate model that affect the regression, and set its `base_shift`.

    On entry, `base_shift` is G at `mode`, which was found on `mode_row_fraction` of the rows. The directions are the
    span of that and of the Jacobian of G, so there is at most one more than there are coefficients.
    """
    assert design.covariate_model is not None
    shift = build_likelihood(design, family, dataset).compute_covariate_shift(mode.coefficients.reshape(1, -1), True)
    if shift is None or not shift.jacobian.any():  # no row is imputed by itself
        return design.with_covariate_shift(None)
    gradient = design.covariate_model.base_shift
    basis = np.linalg.qr(np.column_stack([gradient, shift.jacobian]))[0]
    # G has these principal variances given the covariate model. Integrating that out turns each v into v / (1 − v).
    variances = mode_row_fraction * np.linalg.eigvalsh(mode.multiply_covariance(shift.jacobian) @ shift.jacobian.T)
    covariate_model = replace(
        design.covariate_model,
        loading_matrix=design.covariate_model.loading_matrix @ basis,
        base_shift=(gradient - shift.values[0]) @ basis,
        shift_variance=float(np.sum(variances / (1 - np.minimum(variances, _MAX_SHARED_INFORMATION)))),
    )
    return replace(design, covariate_model=covariate_model)
