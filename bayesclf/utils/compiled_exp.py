"""A float32 exponential that LLVM vectorises. This module imports Numba, so use it through `exponential.select_exp`.

It computes exp(x) = 2^k 2^f, where k is the integer nearest to x / log 2 and f is the remainder. A polynomial gives
2^f, and k is written to the exponent bits of a float (Cody and Waite, 1980).
"""

import math

import numba
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import exprel

from .arrays import Array
from .kernel_cache import USES_KERNEL_CACHE

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_MIN_POWER, _MAX_POWER = np.float32(-127), np.float32(128)  # the exponents that encode 0 and infinity
_ROUNDER = np.float32(1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS)  # adding it leaves k + bias in the lowest bits
_LOG2_E = np.float32(1 / math.log(2))
# Of (2^f − 1) / f, from the highest power, so that the approximation of 2^f is exact at f = 0.
_COEFFICIENTS = tuple(
    Chebyshev.interpolate(lambda f: math.log(2) * exprel(math.log(2) * f), 5, [-0.5, 0.5])
    .convert(kind=Polynomial)
    .coef[::-1]
    .astype(np.float32)
)


@numba.njit(cache=USES_KERNEL_CACHE, nogil=True, fastmath={"contract"})
def _apply_to_vector(values: Array) -> None:
    for index in range(len(values)):
        power = values[index] * _LOG2_E
        power = _MIN_POWER if power < _MIN_POWER else power  # unlike max, this keeps NaN
        power = _MAX_POWER if power > _MAX_POWER else power
        rounded = np.float32(power + _ROUNDER)
        remainder, polynomial = power - (rounded - _ROUNDER), _COEFFICIENTS[0]
        for coefficient in _COEFFICIENTS[1:]:
            polynomial = polynomial * remainder + coefficient
        power_of_two = np.int32(rounded.view(np.int32) << _MANTISSA_BITS).view(np.float32)
        values[index] = (polynomial * remainder + np.float32(1)) * power_of_two


def apply_compiled_exp(values: Array) -> Array:
    """Return the exponential of the float32 array `values`, which is overwritten if it is contiguous."""
    values = values if values.flags.forc else values.copy()
    _apply_to_vector(values.ravel("K"))
    return values
