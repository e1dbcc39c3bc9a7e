"""The loadings of a linear function of a regression's coefficients, such as a row of `summary`."""

from collections.abc import Callable

import numpy as np

from ....design.design import Design
from ....utils.arrays import Array
from ....utils.parallel import split_rows


def compute_linear_loadings(function: Callable[[Array], Array], design: Design) -> Array:
    """Return the `(column,)` values of `function` at the unit vectors, or 0 at those of random effects.

    `function` maps `(draw, column)` coefficients to `(draw,)` values, and must not depend on the random effects.
    """
    loadings = np.zeros(len(design))
    for chunk in split_rows(len(design) - sum(map(len, design.random_effects)), len(design)):
        loadings[chunk] = function(np.eye(chunk.stop - chunk.start, len(design), chunk.start))
    return loadings
