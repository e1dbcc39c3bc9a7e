"""Adjust a regression's fit for the selection of its terms. `results.selection` has the method."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..models.glm.column_terms import list_column_terms
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..results.fit_types import PointFit, SampledFit
from ..results.selection import SelectionAdjustment, compute_limit_shifts
from ..utils.arrays import Array, safe_divide

_PROB = 0.95  # the default of every interval


def _get_standard_errors(fit: Fit) -> Array:
    """Return the standard error or posterior sd of each row of `summary`."""
    table = fit.parameter_table
    root = table.covariance_root
    return table.draws.std().to_numpy() if root is None else np.linalg.norm(root, axis=0)


def _compute_inflations(estimates: Array, standard_errors: Array, margins: Array) -> Array:
    """Return the factors that make symmetric intervals with probability `_PROB` contain the conditional ones."""
    return 1 + compute_limit_shifts(safe_divide(estimates, standard_errors), margins, _PROB) / ndtri((1 + _PROB) / 2)


def adjust_for_selection(fit: Fit, margins: Mapping[Hashable, float]) -> Fit:
    """Return `fit` with intervals that allow for the selection of the terms in `margins`, and the same estimates.

    `summary` has conditional intervals. Every other result is computed from the draws or the covariance, so those are
    inflated about the estimate. A fit that is no regression, or has no intervals, is returned as it is.
    """
    if not isinstance(model := fit.model, RegressionModel):
        return fit
    column_margins = np.array(
        [min((margins.get(name, np.inf) for name in names), default=np.inf) for names in list_column_terms(model)]
    ).clip(0)
    is_dense = np.arange(len(model.design)) < model.design.n_dense  # level effects are already shrunk together
    beta, dense_margins = fit.design_coefficients, np.where(is_dense, column_margins, np.inf)
    adjusted: Fit
    if isinstance(fit, SampledFit):
        mean = beta.mean(0)
        inflated = mean + (beta - mean) * _compute_inflations(mean, beta.std(0), dense_margins)
        adjusted = replace(fit, draws=fit.draws | {"beta": inflated}, unadjusted_draws=fit.without_adjustments().draws)
    elif isinstance(fit, PointFit) and (root := fit.covariance_root) is not None:
        root = root * _compute_inflations(beta[0], np.linalg.norm(root, axis=0), dense_margins)
        errors = np.linalg.norm(model.compute_summary_derivatives(beta[0], root), axis=0)
        adjusted = replace(fit, covariance_root=root, standard_errors=errors)
    else:
        return fit
    margins_by_name = dict(zip(model.design.column_names, column_margins, strict=True))
    row_margins = np.array([margins_by_name.get(name, np.inf) for name in fit.summary_index.get_level_values(-1)])
    errors = _get_standard_errors(fit)
    inflations = np.where(errors > 0, safe_divide(_get_standard_errors(adjusted), errors), 1)
    return replace(adjusted, selection=SelectionAdjustment(row_margins, errors, inflations))
