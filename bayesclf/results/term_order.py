"""The order in which the terms of a wide sparse fit are shown: largest first."""

import numpy as np
import pandas as pd

from ..models.glm.model import RegressionModel
from ..utils.arrays import Array, safe_divide
from ..utils.parameters import Role
from .fit import Fit


def has_sparse_design(fit: Fit) -> bool:
    """Return whether `fit` is a regression with a sparse design, whose tables are sorted by the size of the terms."""
    return isinstance(fit.model, RegressionModel) and fit.model.design.is_sparse


def _compute_encoded_sizes(model: RegressionModel, coefficients: Array) -> Array:
    """Return the magnitudes of `(outcome, term)` `coefficients` per scale of their column, or per level."""
    schema, term = model.schema, model.design.linear_term
    scales = np.ones(len(schema.source_column))
    scales[term.encoded_indices] = safe_divide(np.ones(1), term.inverse_scales)
    scales[schema.is_categorical[schema.source_column]] = 1
    return np.abs(coefficients) * scales[schema.non_reference_indices]


def order_summary_rows(fit: Fit, estimates: pd.Series) -> Array:
    """Return the indices that sort the rows of `Fit.summary`, given their `estimates` on the link's scale.

    With a sparse design, the coefficients follow the other rows, in descending order of size. Otherwise none moves.
    """
    if not (isinstance(model := fit.model, RegressionModel) and model.design.is_sparse):
        return np.arange(len(estimates))
    is_coefficient = fit.parameter_table.has_role(Role.COEFFICIENT)
    coefficients = estimates.to_numpy()[is_coefficient].reshape(-1, len(model.schema.non_reference_indices))
    sizes = np.full(len(estimates), np.inf)
    sizes[is_coefficient] = _compute_encoded_sizes(model, coefficients).ravel()
    return np.argsort(-sizes, kind="stable")


def rank_columns(fit: Fit) -> Array:
    """Return the indices of the columns of a sparse `X`, in descending order of their largest coefficient.

    A model without coefficients is ranked by the fraction of each column's variance that is between the classes.
    """
    schema, statistics = fit.schema, fit.model.statistics
    if isinstance(model := fit.model, RegressionModel):
        coefficients = model.compute_linear_coefficients(fit.stored_parameters or {})[1]
        sizes, columns = _compute_encoded_sizes(model, coefficients).max(0), schema.non_reference_indices
    else:
        between_squares = statistics.counts @ (statistics.means - statistics.shifted_mean) ** 2
        sizes, columns = safe_divide(between_squares, statistics.sd**2), np.arange(len(statistics.sd))
    return pd.unique(schema.source_column[columns[np.argsort(-sizes, kind="stable")]])
