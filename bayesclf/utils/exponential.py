"""The choice of an exponential function for a sampler, which spends most of its time in it on a long table."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array

MIN_COMPILED_COUNT = 50_000  # empirical: with fewer values per draw, loading Numba can take longer than it saves
GRADIENTS_PER_DRAW = 4  # about the fewest that HMC makes, with its warm-up


def select_exp(dtype: DTypeLike, count_per_draw: int) -> Callable[[Array], Array]:
    """Return a function from an array of `dtype`, which it may overwrite, to its exponential.

    The choice depends on the arguments alone, so that a seed gives the same draws whether or not Numba is loaded.
    """
    if dtype != np.float32 or count_per_draw < MIN_COMPILED_COUNT:
        return lambda values: np.exp(values, out=values)
    from .compiled_exp import apply_compiled_exp

    return apply_compiled_exp
