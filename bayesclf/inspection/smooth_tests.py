"""Test the non-linear part of a smooth.

Where the truth is linear, the smoothing prior concentrates the draws near 0, so their contour through 0 almost never
gives a small probability. The test therefore lifts that prior from the directions that the data determine best, and
uses the normal approximation of their posterior. As in Wood (2013), their number grows with the effective degrees of
freedom.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ..data.encoded import InMemoryDataset
from ..design.terms.spline import SplineTerm
from ..fitting.sandwich import compute_score_moments
from ..models.glm.likelihood.builder import build_in_memory_likelihood
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..utils.arrays import Array
from .intervals import compute_wald_tail

_MIN_RANK_PER_CURVE = 3  # that of the non-linear part of a regression spline with five knots
_FLAT_PRIOR_SDS = 30  # in posterior sds: such a prior adds about 0.1% to the precision
_MIN_RELATIVE_INFORMATION = 1e-8  # of a direction, to that of the best; below it, the information is rounding error


def compute_smooth_tests(fit: Fit, model: RegressionModel) -> list[tuple[str, float, int, float]]:
    """Return the name, χ², degrees of freedom and tail probability of each smooth; NaN without the training rows."""
    splines = [(term, columns) for term, columns in model.design.term_slices if isinstance(term, SplineTerm)]
    if fit.rows is None:
        return [(term.name, np.nan, 0, np.nan) for term, _ in splines]
    beta = fit.design_coefficients
    point = beta.mean(0).ravel()
    likelihood = build_in_memory_likelihood(model.design, model.family, fit.rows)
    _, gradient, hessian = likelihood.compute_derivatives(point[None], True)
    hessian, (prior_mean, prior_variance) = sparse.csc_array(hessian), _approximate_prior(model, beta)
    posterior_precision = sparse.csc_array(hessian + sparse.diags_array(1 / prior_variance))
    score_at_zero = gradient + hessian @ point + prior_mean / prior_variance
    scales, design_dof, tests = model.compute_reported_scales(fit.stored_parameters), fit.design_dof or np.inf, []
    for term, columns in splines:
        tested = np.arange(len(point)).reshape(model.n_contrasts, -1)[:, columns].ravel()
        others = np.setdiff1d(np.arange(len(point)), tested)
        # Along each direction, one tested coefficient changes and the others follow their conditional mode.
        directions = np.zeros((len(point), len(tested)))
        directions[tested] = np.eye(len(tested))
        directions[others] = -splu(posterior_precision[others][:, others]).solve(hessian[others][:, tested].toarray())
        information, axes = np.linalg.eigh((hessian @ directions)[tested])
        curve_count = len(tested) // term.basis_values.shape[1]
        smoothing_variance = np.mean(scales[f"sd({term.name})"] ** 2)
        rank = _choose_rank(information, smoothing_variance, curve_count, design_dof)
        null_point = (point - directions @ point[tested]).reshape(beta.shape[1:])
        directions = directions @ (axes[:, -rank:] / np.sqrt(information[-rank:]))
        scores, score_variance = score_at_zero @ directions, np.eye(rank)
        if fit.rows.has_sampling_weights:  # at the null, as in a score test: a fitted curve would shrink the residuals
            sampling_variance, _ = compute_score_moments(
                model, InMemoryDataset(fit.rows), null_point, directions.T, with_information=False
            )
            score_variance = sampling_variance + directions[others].T / prior_variance[others] @ directions[others]
        chi_square = float(scores @ np.linalg.solve(score_variance, scores))
        adjusted_chi_square = chi_square * (1 - (rank - 1) / design_dof)  # Hotelling's T² (Korn and Graubard, 1990)
        tests.append((term.name, chi_square, rank, compute_wald_tail(adjusted_chi_square, rank, design_dof - rank + 1)))
    return tests


def _approximate_prior(model: RegressionModel, beta: Array) -> tuple[Array, Array]:
    """Return the flattened mean and variance of a normal prior: at the learned scales, and otherwise nearly flat."""
    mean, variance = beta.mean(0), _FLAT_PRIOR_SDS**2 * beta.var(0)
    for prior in model.prior.components:
        if prior.hyperparameter_names:
            mean[:, prior.columns], variance[:, prior.columns] = 0, np.mean(beta[..., prior.columns] ** 2)
    return mean.ravel(), variance.ravel()


def _choose_rank(information: Array, prior_variance: float, curve_count: int, max_rank: float) -> int:
    """Return the number of directions to test, given the ascending eigenvalues of their `information`."""
    effective_dof = (1 - 1 / (1 + np.maximum(information, 0) * prior_variance)).sum()
    identified_count = np.count_nonzero(information >= _MIN_RELATIVE_INFORMATION * information[-1])
    rank = max(_MIN_RANK_PER_CURVE * curve_count, round(float(effective_dof)))
    return int(min(rank, float(identified_count), max_rank))
