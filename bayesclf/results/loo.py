"""Leave-one-out cross-validation: by importance sampling, in closed form, or by refitting.

Importance sampling is PSIS-LOO (Vehtari, Gelman and Gabry, 2017). One count of a row with a frequency weight is left
out, and all of a row with a sampling weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pandas as pd

from .. import limits
from ..data.encoded import EncodedData
from ..data.statistics import compute_variance_divisor
from ..data.weights import Weighting
from ..exceptions import ReliabilityWarning, warn
from ..inference.importance import compute_psis_weights, compute_relative_efficiency, get_pareto_k_threshold
from ..models.base import ExactModel
from ..models.glm.model import RegressionModel
from ..utils.arrays import Array, compute_stride, group_identical_rows, log_softmax, log_sum_exp
from ..utils.formatting import TableReprMixin, format_values
from ..utils.parallel import parallel_fill, split_rows
from ..utils.progress import track_progress
from .fit import Fit, Posterior
from .fit_types import SampledFit

Refit = Callable[[EncodedData], Fit]
# All of these are empirical, and trade run time against accuracy.
_MAX_PSIS_ROWS = 1000  # with more rows, PSIS is applied only where there is no closed form and the weights are uneven
MAX_WEIGHT_RATIO = 3  # of a row's largest importance weight to its mean; below this no draw can dominate
_MAX_REFIT_SECONDS = 6  # for the rows with a high Pareto k, when `refit` is None
_MAX_EXACT_REFIT_OPERATIONS = 4e9  # about a second, for the refits of an `ExactModel` when `refit` is None
_MIN_SPARSE_FIT_NANOSECONDS = 4e9  # for an unthinned run of the sampler of a sparse design, however small the table
_MIN_EXACT_REFITS = 20  # even if they exceed that
_COVARIATE_MODEL_NANOSECONDS = 4e5  # to estimate a covariate model, for each imputation
_MAX_IMPUTED_SAMPLE_ROWS = 200  # the incomplete rows from which the number of imputations is estimated
_REFIT_HINT = "Use loo(refit=False), or evaluate(..., cv=10)."


@dataclass(frozen=True, repr=False)
class Loo(TableReprMixin):
    """The result of a classifier's `loo()`: how well each training row's label is predicted from the other rows.

    Attributes
    ----------
    pointwise : Series of shape (n_rows,)
        Each row's log p(label | features, other rows), with the index of `X`.
    pareto_k : Series of shape (n_rows,)
        The Pareto k diagnostic of each row's importance weights. NaN where they were not smoothed.
    refitted : Index
        The rows that were computed exactly, in closed form or by refitting.
    unreliable : Index
        The rows of `high_k` that are not in `refitted`.
    weights : Series of shape (n_rows,)
        Each row's frequency weight, or its sampling weight scaled to sum to the effective sample size.
    weighting : Weighting
        The type and the totals of the sample weights.
    most_k : float
        The largest Pareto k that is reliable with this number of draws.

    References
    ----------
    Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out cross-validation and
    WAIC. Statistics and Computing 27, 1413-1432.

    Examples
    --------
    >>> from bayesclf import ContingencyTable
    >>> result = ContingencyTable().fit([["a"], ["a"], ["b"], ["b"]], [0, 0, 1, 1]).loo()
    >>> result.pointwise.round(2).tolist()
    [-0.51, -0.51, -0.51, -0.51]
    >>> round(result.elpd, 2)
    -2.04
    """

    pointwise: pd.Series
    pareto_k: pd.Series
    refitted: pd.Index
    unreliable: pd.Index
    weights: pd.Series
    weighting: Weighting
    most_k: float

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the weighted sum of `pointwise`. Higher is better."""
        return float(self.pointwise.to_numpy() @ self.weights.to_numpy())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return compute_total_standard_error(self.pointwise.to_numpy(), self.weights.to_numpy(), self.weighting)

    @property
    def high_k(self) -> pd.Index:
        """The rows whose Pareto k is above `most_k`."""
        return self.pareto_k.index[self.pareto_k > self.most_k]

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        refitted = "every row" if len(self.refitted) == len(self.pointwise) else f"rows {format_values(self.refitted)}"
        notes = [f"Computed exactly: {refitted}."] if len(self.refitted) else []
        if len(self.unreliable):
            notes.append(
                f"Pareto k is above {self.most_k:.2g}, so these rows are unreliable: {format_values(self.unreliable)}."
            )
        table = pd.DataFrame({"estimate": [self.elpd], "se": [self.se]}, index=["elpd"])
        heading = f"Leave-one-out log predictive density of {self.weighting.describe()}"
        return heading, table, notes or [f"Every Pareto k is below {self.most_k:.2g}."]


def compute_total_standard_error(values: Array, weights: Array, weighting: Weighting) -> float:
    """Return the standard error of `weights @ values`, or NaN if a value is not finite."""
    if not np.isfinite(values).all():
        return float("nan")
    total_weight = weights.sum()
    sum_of_squares = weighting.compute_variances(weights) @ (values - weights @ values / total_weight) ** 2
    return float(np.sqrt(sum_of_squares * total_weight / compute_variance_divisor(total_weight)))


def compute_loo(posterior: Posterior, weighting: Weighting, refit: bool | None, refit_function: Refit | None) -> Loo:
    """Cross-validate `posterior` on its training rows.

    Parameters
    ----------
    posterior : Posterior
        A fit that has its training rows.
    weighting : Weighting
        The type and the totals of their sample weights.
    refit : bool or None
        Whether to compute rows exactly where an approximation may be inaccurate. None does so within a time budget.
    refit_function : callable or None
        Fits a subset of the rows. None if a refit cannot improve on the closed form.
    """
    posterior = posterior.without_adjustments()
    rows, model = posterior.require_rows("loo()"), posterior.model
    threshold = get_pareto_k_threshold(posterior.n_samples)
    uses_psis = _should_use_psis(posterior, len(rows), refit)
    pointwise, pareto_k = _estimate_by_importance(posterior, rows) if uses_psis else np.full((2, len(rows)), np.nan)
    high_k_indices, exact_indices = np.flatnonzero(pareto_k > threshold), np.arange(0)
    if isinstance(model, ExactModel):
        if not uses_psis or refit is not False:
            pointwise, exact_indices = _compute_closed_form(model, rows), np.arange(len(rows))
            if refit_function and (refit or (refit is None and _has_small_class(model))):
                pointwise = _correct_for_estimated_prior(pointwise, model, rows, refit_function, refit_all=bool(refit))
    elif refit_function and refit is not False and len(high_k_indices):
        nanoseconds = len(high_k_indices) * _estimate_refit_nanoseconds(posterior, rows)
        if refit or (not posterior.uses_nuts and nanoseconds <= _MAX_REFIT_SECONDS * 1e9):
            limits.check_run_time("Refitting", nanoseconds, _REFIT_HINT)
            exact_indices = high_k_indices
            pointwise[exact_indices] = _refit_without_each(refit_function, rows, exact_indices)
    names = rows.names
    if len(unreliable := names[np.setdiff1d(high_k_indices, exact_indices)]):
        warn(
            f"Pareto k is above {threshold:.2g} for rows {format_values(unreliable)}, so loo() is unreliable there. "
            "Use loo(refit=True) to compute those rows exactly, or evaluate(..., cv=10).",
            ReliabilityWarning,
        )
    pointwise, pareto_k, weights = (pd.Series(values, names) for values in (pointwise, pareto_k, rows.weights))
    return Loo(pointwise, pareto_k, names[exact_indices], unreliable, weights, weighting, threshold)


def _should_use_psis(posterior: Posterior, n_rows: int, refit: bool | None) -> bool:
    """Return whether to importance-sample. An `ExactModel` needs that only for `pareto_k`, so skips it if costly."""
    has_large_draws = 8 * posterior.element_count > limits.ARRAY_BYTES / 16
    exceeds_size_limits = has_large_draws or (n_rows > _MAX_PSIS_ROWS and refit is not False)
    return not isinstance(posterior.model, ExactModel) or (posterior.model.supports_psis and not exceeds_size_limits)


def _group_equivalent_rows(rows: EncodedData) -> tuple[Array, Array]:
    """Group the rows with equal features, label and left-out weight, as `group_identical_rows` does."""
    return group_identical_rows(rows.numeric, rows.codes, np.c_[rows.labels, rows.unit_weights])


def _estimate_by_importance(posterior: Posterior, rows: EncodedData) -> Array:
    """Return the `(2, row)` log predictive densities and Pareto k values.

    With importance ratios r = p(y | θ)^-w for the left-out weight w, the estimate is Σ r p(y | θ) / Σ r over draws.
    Above `_MAX_PSIS_ROWS` rows, only uneven ratios are smoothed.
    """
    unique_indices, inverse = _group_equivalent_rows(rows)
    unique_rows = rows[unique_indices]
    log_likelihood_function = posterior.model.make_log_likelihood_function(posterior.parameters, unique_rows)
    left_out_weight = unique_rows.unit_weights[:, None]

    @np.errstate(all="ignore")
    def estimate_without_smoothing(chunk: slice) -> Array:
        log_likelihood = log_likelihood_function(chunk)
        ratios = np.exp(log_likelihood * -left_out_weight[chunk])
        total = ratios.sum(1)
        is_unweighted = (left_out_weight[chunk] == 1).all()
        numerator = posterior.n_samples if is_unweighted else np.vecdot(ratios, np.exp(log_likelihood))
        is_even = ratios.max(1) * posterior.n_samples < MAX_WEIGHT_RATIO * total
        return np.where(is_even, np.log(numerator / total), np.nan)

    results = np.full((2, len(unique_rows)), np.nan)
    if len(rows) > _MAX_PSIS_ROWS:
        parallel_fill(results[0], estimate_without_smoothing, posterior.split_rows(len(unique_rows)))
    if len(remaining := np.flatnonzero(~np.isfinite(results[0]))):
        results[:, remaining] = _estimate_by_psis(posterior, unique_rows[remaining])
    return results[:, inverse]


def _estimate_by_psis(posterior: Posterior, rows: EncodedData) -> Array:
    """Return the `(2, row)` log predictive densities and Pareto k values, with Pareto-smoothed importance weights."""
    log_likelihood_function = posterior.model.make_log_likelihood_function(posterior.parameters, rows)
    efficiency, left_out_weight = compute_relative_efficiency(posterior.summary_draws), rows.unit_weights[:, None]
    results = np.empty((2, len(rows)))
    for chunk in track_progress(posterior.split_rows(len(rows)), "Smoothing"):
        log_likelihood = log_likelihood_function(chunk)
        log_weights, pareto_k = compute_psis_weights(-log_likelihood * left_out_weight[chunk], efficiency)
        # A nearly certain label can have a high k although its weights hardly differ. Its k is reported as -inf.
        is_even = log_weights.max(1) < np.log(MAX_WEIGHT_RATIO / posterior.n_samples)
        is_high = np.isfinite(pareto_k) & (pareto_k > get_pareto_k_threshold(posterior.n_samples))
        results[0, chunk] = log_sum_exp(log_weights + log_likelihood, axis=1)
        results[1, chunk] = np.where(is_even & is_high, -np.inf, pareto_k)
    return results


def _compute_closed_form(model: ExactModel, rows: EncodedData) -> Array:
    """Return the log predictive density of each row, with the hyperparameters of the prior held fixed."""

    def compute_chunk(chunk: slice) -> Array:
        log_proba = log_softmax(model.compute_loo_log_proba(rows[chunk]), axis=0)
        return log_proba[rows.labels[chunk], np.arange(log_proba.shape[1])]

    chunks = split_rows(len(rows), model.statistics.means.size, min_rows=32)
    return parallel_fill(np.empty(len(rows)), compute_chunk, chunks)


def _has_small_class(model: ExactModel) -> bool:
    """Return whether a class has so few rows per feature that one row can change the estimated hyperparameters."""
    counts = model.statistics.counts
    return bool(counts[counts > 0].min() < 10 * (len(model.statistics.shift) + 10))


def _correct_for_estimated_prior(
    closed_form: Array, model: ExactModel, rows: EncodedData, refit_function: Refit, *, refit_all: bool
) -> Array:
    """Correct the `closed_form` densities by refits that estimate the hyperparameters without the left-out row.

    Unless `refit_all`, a time budget limits the refits. They are spaced evenly over the ranks of `closed_form` in each
    class, and the other rows' corrections are interpolated.
    """
    unique_indices, inverse = _group_equivalent_rows(rows)
    operations = _estimate_exact_refit_operations(model, rows)
    budget = len(unique_indices) if refit_all else max(_MIN_EXACT_REFITS, int(_MAX_EXACT_REFIT_OPERATIONS / operations))
    limits.check_run_time("Refitting", budget * operations / _MAX_EXACT_REFIT_OPERATIONS * 1e9, _REFIT_HINT)
    labels, densities = rows.labels[unique_indices], closed_form[unique_indices]
    # Small classes come first, so that the budget they do not use passes to the larger ones.
    labels_by_size = sorted(np.unique(labels), key=np.bincount(labels).__getitem__)
    for position, label in enumerate(labels_by_size):
        members = np.flatnonzero(labels == label)
        n_refits = min(len(members), max(budget // (len(labels_by_size) - position), 1))
        ranks = ((np.arange(n_refits) + 0.5) * len(members) / n_refits).astype(int)
        selected = members[np.argsort(densities[members])[ranks]]
        exact = _refit_without_each(refit_function, rows, unique_indices[selected])
        densities[members] += np.interp(densities[members], densities[selected], exact - densities[selected])
        densities[selected] = exact
        budget -= n_refits
    return np.minimum(densities[inverse], 0)


def _estimate_exact_refit_operations(model: ExactModel, rows: EncodedData) -> float:
    """Return the approximate operation count of one refit of `model`. The coefficients are empirical."""
    n_features, scatter = len(model.statistics.shift), model.statistics.scatter
    matrix_operations = 0 if scatter is None else scatter.size * (len(rows) + 10 * n_features)
    em_iterations = 10 if scatter is not None and rows.has_missing else 1
    return em_iterations * (1e7 + 100 * len(rows) * n_features + matrix_operations)


def _estimate_imputation_count(posterior: Posterior, rows: EncodedData) -> float:
    """Return the number of imputations in the likelihood of `rows`, from a sample of the incomplete ones."""
    if not (isinstance(model := posterior.model, RegressionModel) and rows.has_missing) or rows.is_sparse:
        return 0.0
    indices = np.flatnonzero(rows.is_incomplete)
    sample = rows[indices[:: compute_stride(len(indices), _MAX_IMPUTED_SAMPLE_ROWS)]]
    return len(model.design.impute_rows(sample)) * len(indices) / len(sample)


def _estimate_refit_nanoseconds(posterior: Posterior, rows: EncodedData) -> float:
    """Return the approximate time to sample the model of `posterior` again. The coefficients are empirical.

    A refit is assumed to need the thinning and the trajectory length of the fit's last run.
    """
    imputation_count = _estimate_imputation_count(posterior, rows)
    problem_size = (len(rows) + 2 * imputation_count) * posterior.element_count / posterior.n_samples
    hierarchy_factor = 3 if posterior.parameter_table.is_hyperparameter.any() else 1
    nanoseconds = 2000 * (problem_size + 30_000) * hierarchy_factor
    if isinstance(posterior, SampledFit) and posterior.attempts:
        attempt = posterior.attempts[-1]
        step_ratio = max(attempt.tuning.get("trajectory_factor", 0) / attempt.tuning.get("step_size", 1), 1)
        nanoseconds += _MIN_SPARSE_FIT_NANOSECONDS * posterior.schema.is_sparse
        nanoseconds *= step_ratio * attempt.draw_count / posterior.n_samples
    return nanoseconds + _COVARIATE_MODEL_NANOSECONDS * imputation_count


def _refit_without_each(refit_function: Refit, rows: EncodedData, indices: Array) -> Array:
    """Return the log probability of the label of each of `rows[indices]`, under a fit without that row."""
    densities = []
    for index in track_progress(indices.tolist(), "Refitting"):
        weight = rows.weights.copy()
        weight[index] -= rows.unit_weights[index]
        (log_proba,) = refit_function(replace(rows, weight=weight)[weight > 0]).predict(rows[index : index + 1])
        densities.append(log_softmax(log_proba, axis=0)[rows.labels[index]])
    return np.array(densities)
