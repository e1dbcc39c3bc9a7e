"""The covariance of a classical regression from refits under replicate weights, as in R's `svyglm`."""

from dataclasses import replace

import numpy as np

from ..data.encoded import EncodedData
from ..data.survey_sample import Replicates
from ..exceptions import DataError
from ..inference.optimize import find_mode
from ..models.glm.likelihood.builder import build_in_memory_likelihood
from ..models.glm.likelihood.pinned import pin_absent_intercept
from ..models.glm.model import RegressionModel
from ..utils.arrays import Array, compute_covariance_root
from ..utils.progress import track_progress


def compute_replicate_root(
    model: RegressionModel, rows: EncodedData, replicates: Replicates, beta: Array, max_iter: int
) -> Array:
    """Return R such that `R.T @ R` is the replicate covariance of the `(contrast, column)` estimate `beta`."""
    estimates = [beta]
    for index, factors in enumerate(track_progress(replicates.factors.T, "Replicates")):
        replicate_rows = replace(rows, weight=rows.weights * factors)[factors > 0]
        likelihood = build_in_memory_likelihood(model.design, model.family, replicate_rows)
        likelihood = pin_absent_intercept(likelihood, model.design)
        mode = find_mode(likelihood, beta.ravel(), max_iter=max_iter, max_abs_value=likelihood.max_abs_value)
        if mode.is_at_infinity or not mode.converged:
            raise DataError(
                f"The likelihood has no maximum under the replicate_weights column at index {index}, so the "
                "classical variance is undefined. Merge rare levels, or use inference='auto', which needs no refits."
            )
        estimates.append(mode.point.reshape(beta.shape))
    # Cut points are not linear in `beta`, so take the deviations of the reported parameters, and map those back.
    reported = model.compute_summary_draws({"beta": np.array(estimates)})
    directions = np.eye(beta.size).reshape(*beta.shape, -1)[:, not model.design.has_intercept :].reshape(-1, beta.size)
    jacobian = model.compute_summary_derivatives(beta, directions.reshape(-1, *beta.shape))
    deviations = np.linalg.solve(jacobian.T, replicates.compute_deviations(reported[1:], reported[0]).T).T @ directions
    return compute_covariance_root(deviations.T @ deviations)
