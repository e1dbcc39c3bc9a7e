"""The elementwise formulas of `NoncentredScaleDensity`, each fused into one loop. This module imports Numba.

In the notation of that class, `value` is w, `variance` is v, `linear` is b, `information` is h and `ratio` is r.
The signatures are explicit, because Numba warns if two threads request the same one.
"""

import math

from numba import float64, vectorize

from ....utils.kernel_cache import USES_KERNEL_CACHE


@vectorize([float64(*4 * [float64])], cache=USES_KERNEL_CACHE)
def standardise_coefficients(value: float, variance: float, linear: float, information: float) -> float:
    """Return the coordinate u of w."""
    conditional_variance = variance / (1 + variance * information)
    return (value - conditional_variance * linear) / math.sqrt(conditional_variance)


@vectorize([float64(*4 * [float64])], cache=USES_KERNEL_CACHE)
def restore_coefficients(coordinate: float, variance: float, linear: float, information: float) -> float:
    """Return the w of the `coordinate` u."""
    conditional_variance = variance / (1 + variance * information)
    return conditional_variance * linear + math.sqrt(conditional_variance) * coordinate


@vectorize([float64(*5 * [float64])], cache=USES_KERNEL_CACHE)
def compute_log_scale_gradients(
    value: float, slope: float, variance: float, linear: float, information: float
) -> float:
    """Return the derivative of the log posterior for log √v, given the `slope` of the log-likelihood for w.

    The log Jacobian plus the prior's log normalising constant is log(r) / 2, and dw / d log √v is r (w + v r b).
    """
    ratio, prior_slope = 1 / (1 + variance * information), value / variance
    return ratio * ((slope - prior_slope) * (value + variance * ratio * linear) + 1) + value * prior_slope - 1
