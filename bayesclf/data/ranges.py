"""The range of each numeric column, as a `(2, column)` array. A column without numbers has the range (inf, -inf)."""

import numpy as np
from scipy import sparse

from ..utils.arrays import Array
from .encoded import EncodedData
from .schema import Schema

_MIN_STEP_COUNT = 20  # in a rounded range; trades the detection of values just outside it against disclosure
_STEP_MULTIPLES = np.array([1, 2, 5])
_ROUNDING_TOLERANCE = 1e-9  # in steps; above the rounding error of a value that is a multiple of the step


def compute_ranges(schema: Schema, rows: EncodedData) -> Array:
    """Return the minimum and the maximum of each column of `rows`, ignoring missing values."""
    ranges = np.full((2, len(schema.names)), [[np.inf], [-np.inf]])
    if len(rows) and rows.is_sparse:
        extremes = sparse.vstack([rows.numeric.nanmin(axis=0)[None], rows.numeric.nanmax(axis=0)[None]]).toarray()
        ranges[:, ~schema.is_categorical] = np.where(np.isnan(extremes), [[np.inf], [-np.inf]], extremes)
    elif len(rows):
        ranges[0, ~schema.is_categorical] = np.fmin.reduce(rows.numeric, initial=np.inf)
        ranges[1, ~schema.is_categorical] = np.fmax.reduce(rows.numeric, initial=-np.inf)
    return ranges


def merge_ranges(first: Array | None, second: Array | None) -> Array | None:
    """Return the ranges of the rows of both, or None if either is unknown."""
    if first is None or second is None:
        return None
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def round_ranges(ranges: Array) -> Array:
    """Round each range outwards to a multiple of 1, 2 or 5 times a power of 10, by less than 5% of its width.

    A saved file contains the result, so it discloses a bin of each extreme and not the value of a row.

    Examples
    --------
    >>> round_ranges(np.array([[18.3], [88.7]])).ravel().tolist()
    [18.0, 90.0]
    """
    rounded, is_varying = ranges.copy(), ranges[1] > ranges[0]
    low, high = ranges[:, is_varying]
    max_step = (high - low) / _MIN_STEP_COUNT
    power = 10 ** np.floor(np.log10(max_step) + _ROUNDING_TOLERANCE)
    multiples = np.searchsorted(_STEP_MULTIPLES, max_step / power + 10 * _ROUNDING_TOLERANCE) - 1
    step = power * _STEP_MULTIPLES[multiples]
    rounded[0, is_varying] = np.minimum(np.floor(low / step + _ROUNDING_TOLERANCE) * step, low)
    rounded[1, is_varying] = np.maximum(np.ceil(high / step - _ROUNDING_TOLERANCE) * step, high)
    return rounded
