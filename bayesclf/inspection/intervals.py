"""Estimates and intervals of a function of the parameters, from posterior draws or by the delta method."""

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from ..results.fit import Fit
from ..results.fit_types import PointFit
from ..utils.arrays import Array, compute_quantiles, compute_stride, get_interval_quantiles
from ..utils.parameters import Parameters

FINITE_DIFFERENCE_STEP = 1e-5  # in standard errors; empirical: trades truncation error against rounding error


def get_parameter_draws(fit: Fit, max_draws: int | None) -> Parameters:
    """Return the posterior draws, thinned to at most `max_draws`, or else the point estimate as the first draw.

    A classical estimate is followed by one finite-difference step along each axis of its covariance.
    """
    if (posterior := fit.posterior) is not None:
        stride = 1 if max_draws is None else compute_stride(posterior.n_samples, max_draws)
        return {name: draws[::stride] for name, draws in posterior.parameters.items()}
    assert isinstance(fit, PointFit)
    return fit.perturb_estimate(FINITE_DIFFERENCE_STEP)


def compute_estimate(fit: Fit, values: Array) -> Array:
    """Return the estimate of `(draw, quantity)` values that were computed from `get_parameter_draws`."""
    return values.mean(0) if fit.posterior else values[0]


def get_residual_dof(fit: Fit) -> float:
    """Return the degrees of freedom of the t and F tests of `fit`, which are infinite for normal and χ² tests."""
    return fit.residual_dof if isinstance(fit, PointFit) and fit.residual_dof is not None else np.inf


def compute_standard_errors(values: Array) -> Array:
    """Return the delta method's ‖R ∇f‖, for the covariance RᵀR and a classical fit's `(draw, quantity)` values."""
    return np.linalg.norm(values[1:] - values[0], axis=0) / FINITE_DIFFERENCE_STEP


def compute_wald_limits(fit: Fit, estimates: Array, standard_errors: Array, prob: float) -> Array:
    """Return the `(2, quantity)` lower and upper confidence limits."""
    return estimates + np.outer(stdtrit(get_residual_dof(fit), get_interval_quantiles(prob)), standard_errors)


@np.errstate(divide="ignore", invalid="ignore")
def compute_upper_p_values(fit: Fit, estimates: Array, standard_errors: Array) -> Array:
    """Return the one-sided p-values of Wald tests against the alternative that each quantity is positive."""
    return stdtr(get_residual_dof(fit), -estimates / standard_errors)


def compute_wald_tail(chi_square: float, dof: int, denominator_dof: float) -> float:
    """Return the upper tail of F at `chi_square / dof` or, if `denominator_dof` is infinite, of χ² at `chi_square`."""
    if np.isinf(denominator_dof):
        return float(chdtrc(dof, chi_square))
    return float(fdtrc(dof, denominator_dof, chi_square / dof))


def summarise_draws(fit: Fit, values: Array, prob: float) -> dict[str, Array]:
    """Return `estimate` and any `lower` and `upper` limits of `(draw, quantity)` values from `get_parameter_draws`.

    Posterior intervals are equal-tailed. A classical fit has Wald intervals, and other point estimates have none.
    """
    columns = {"estimate": compute_estimate(fit, values)}
    if fit.posterior:
        columns["lower"], columns["upper"] = compute_quantiles(values.T.copy(), get_interval_quantiles(prob)).T
    elif len(values) > 1:
        columns["lower"], columns["upper"] = compute_wald_limits(fit, values[0], compute_standard_errors(values), prob)
    return columns
