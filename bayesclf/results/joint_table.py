"""The joint distribution of a fit's parameters, which a function of several of them needs."""

from dataclasses import replace

import pandas as pd

from ..exceptions import UnavailableError
from .fit import Fit
from .fit_types import ExactFit
from .parameter_table import ParameterTable


def require_joint_table(fit: Fit, operation: str) -> ParameterTable:
    """Return the `parameter_table` of `fit`, with joint draws in place of any from a `marginal_sampler`.

    Raise an `UnavailableError` that names `operation` if the fit has no measure of uncertainty.
    """
    if isinstance(fit, ExactFit) and fit.model.marginal_sampler is not None:
        draws = pd.DataFrame(fit.model.compute_summary_draws(fit.parameters), columns=fit.summary_index)
        return replace(fit.parameter_table, draws=draws)
    if fit.posterior is None and fit.parameter_table.covariance_root is None:
        raise UnavailableError(
            f"{operation} needs a posterior or standard errors, and inference={fit.engine!r} gives this classifier "
            "only a point estimate. Fit again with inference='auto'."
        )
    return fit.parameter_table
