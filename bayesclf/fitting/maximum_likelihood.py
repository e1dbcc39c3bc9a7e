"""Maximum-likelihood regression: the estimate, the checks that it exists, and information criteria."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.special import xlogy

from ..data.encoded import Dataset, get_in_memory_rows, get_survey_sample
from ..design.design import Design, find_dependent_columns
from ..exceptions import ConvergenceWarning, DataError, warn
from ..families.bernoulli import BernoulliFamily, FisherBernoulliFamily
from ..inference.optimize import Mode, compute_negative_hessian, describe_non_convergence, find_mode
from ..linalg.hessians import check_hessian_memory
from ..models.base import make_no_estimate_error
from ..models.glm.likelihood.builder import DistributedLikelihood, build_likelihood
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.likelihood.pinned import PinnedLikelihood, pin_absent_intercept
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.conditional_density import compute_warm_start
from ..results.fit_types import PointFit
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .config import InferenceConfig
from .driver import record_warning
from .replicates import compute_replicate_root
from .sandwich import compute_sandwich_root

_APPROXIMATE_RANK_TOLERANCE = 1e-3  # far above the rounding error of a float32 Gram matrix


def fit_classical(
    model: RegressionModel, likelihood: Likelihood | DistributedLikelihood, dataset: Dataset, config: InferenceConfig
) -> PointFit:
    """Return the maximum-likelihood estimate with its standard errors: sandwich ones under sampling weights."""
    try:
        mode = _find_unique_maximum(likelihood, model.design, config.max_iter)
    except DataError:  # in units that an extreme outlier determines, a finite maximum looks like separation
        if (design := model.design.rescale_for_extreme_outliers(dataset)) is model.design:
            raise
        model = replace(model, design=design)
        mode = _find_unique_maximum(build_likelihood(design, model.family, dataset), design, config.max_iter)
    beta = mode.point.reshape(model.n_contrasts, -1)
    root = lapack.dtrtri(_factorise_information(model, dataset, mode), lower=1)[0]
    rows, survey = get_in_memory_rows(dataset), get_survey_sample(dataset)
    if rows is not None and survey is not None and survey.replicates is not None:
        root = compute_replicate_root(model, rows, survey.replicates, beta, config.max_iter)
    elif config.has_sampling_weights:
        root = compute_sandwich_root(model, dataset, beta, root)
    coefficient_count = len(model.design.reported_names) - (not model.design.has_intercept)
    fit = PointFit(
        model=model,
        engine="classical",
        estimate={"beta": beta[None]},
        rows=rows,
        iterations=mode.iterations,
        standard_errors=np.linalg.norm(model.compute_summary_derivatives(beta, root.reshape(-1, *beta.shape)), axis=0),
        residual_dof=None if survey is None else survey.compute_residual_dof(coefficient_count - 1),
        covariance_root=root.reshape(-1, *beta.shape),
    )
    return record_warning(fit, describe_non_convergence(mode.converged, mode.iterations))


def _factorise_information(model: RegressionModel, dataset: Dataset, mode: Mode) -> Any:
    """Return the Cholesky factor of the information: as in R, the expected for `glm` and the observed for `clm`."""
    if not isinstance(family := model.family, BernoulliFamily):  # ordered classes, or the logit, where both are equal
        return mode.cholesky
    likelihood = build_likelihood(
        model.design, FisherBernoulliFamily(2, link=family.link, direction=family.direction), dataset
    )
    return np.linalg.cholesky(compute_negative_hessian(pin_absent_intercept(likelihood, model.design), mode.point))


def _find_unique_maximum(likelihood: Likelihood | DistributedLikelihood, design: Design, max_iter: int) -> Mode:
    """Maximise `likelihood`. Raise `DataError` if columns of `design` are aliased or separate the classes."""
    names, likelihood = np.array(design.column_names), pin_absent_intercept(likelihood, design)
    if len(aliased_columns := find_aliased_columns(likelihood)):
        aliased_names = format_values(names[aliased_columns].tolist())
        raise make_no_estimate_error(f"{aliased_names} is constant, or determined by the other columns")
    mode = _maximise(likelihood, design.statistics.counts, max_iter)
    if mode.is_at_infinity:
        step_lengths = np.abs(mode.step.reshape(-1, len(design))[:, 1:]).max(0)
        separating_columns = 1 + np.argsort(-step_lengths)[: (step_lengths > step_lengths.max() / 10).sum()]
        separating_names = format_values(names[separating_columns].tolist())
        raise make_no_estimate_error(
            f"the classes are separated by {separating_names}, so the likelihood has no maximum"
        )
    return mode


def find_aliased_columns(likelihood: Likelihood | DistributedLikelihood) -> Array:
    """Return the indices of the design columns that are linear combinations of the others."""
    check_hessian_memory(likelihood.n_columns * likelihood.n_contrasts)
    # With no extreme outlier, a float32 Gram matrix can usually rule out aliasing.
    if (
        isinstance(likelihood, Likelihood)
        and likelihood.max_abs_value == 1
        and not len(find_dependent_columns(likelihood.approximate_gram, _APPROXIMATE_RANK_TOLERANCE))
    ):
        return np.arange(0)
    return find_dependent_columns(likelihood.compute_gram())


def _maximise(likelihood: Likelihood | DistributedLikelihood, class_counts: Array, max_iter: int) -> Mode:
    """Maximise `likelihood`, ending on exact Newton steps, which show whether the maximum is finite."""
    # With an extreme outlier, no approximate Hessian is accurate enough. A warm start needs an intercept.
    if likelihood.max_abs_value > 1 or isinstance(likelihood, PinnedLikelihood):
        return find_mode(
            likelihood,
            likelihood.compute_initial_point(class_counts),
            max_iter=max_iter,
            max_abs_value=likelihood.max_abs_value,
        )
    start, hessian, interval = compute_warm_start(likelihood, class_counts)
    mode = find_mode(likelihood, start, max_iter=max_iter, refresh_interval=interval, initial_hessian=hessian)
    if not mode.converged or mode.negative_hessian is not None:
        return mode
    refined = find_mode(likelihood, mode.point, max_iter=max_iter)
    return replace(refined, iterations=mode.iterations + refined.iterations - 1)


def maximise_likelihood(likelihood: Likelihood, class_counts: Array, max_iter: int) -> Mode:
    """Maximise `likelihood` over its columns that are not aliased. Under separation, the value is the supremum."""
    if len(aliased_columns := find_aliased_columns(likelihood)):
        likelihood = likelihood.drop_columns(aliased_columns)
    mode = _maximise(likelihood, class_counts, max_iter)
    if message := describe_non_convergence(mode.converged, mode.iterations):
        warn(message, ConvergenceWarning)
    return mode


def compute_null_log_likelihood(likelihood: Likelihood, counts: Array, max_iter: int) -> float:
    """Return the maximum over the intercept and any cut points. As in R's `glm`, the null model keeps the offset."""
    if isinstance(likelihood, PinnedLikelihood):  # without an intercept, the null model has no coefficient
        return float(likelihood.logp(np.zeros((1, likelihood.n_contrasts * likelihood.n_columns)))[0])
    if (null := likelihood.build_null_likelihood()) is None:
        return float(xlogy(counts, counts / counts.sum()).sum())
    return maximise_likelihood(null, counts, max_iter).value


def get_criterion_penalties(row_count: float) -> dict[str, float]:
    """Return the penalty that each information criterion adds to the deviance for one coefficient."""
    return {"aic": 2.0, "kic": 3.0, "bic": float(np.log(row_count))}


def compute_fit_criteria(
    log_likelihood: float, null_log_likelihood: float, coefficient_count: int, class_counts: Array
) -> pd.Series:
    """Return the series of `goodness_of_fit`."""
    deviance, penalties = -2 * log_likelihood, get_criterion_penalties(class_counts.sum())
    values = {
        "log_likelihood": log_likelihood,
        "null_log_likelihood": null_log_likelihood,
        "improvement": log_likelihood - null_log_likelihood,
        "deviance": deviance,
    }
    return pd.Series(values | {name: deviance + penalty * coefficient_count for name, penalty in penalties.items()})
