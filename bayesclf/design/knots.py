"""Quantiles for placing spline knots. They are binned, so that a saved fit discloses no rare training value."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..utils.arrays import Array

MIN_BIN_SIZE = 5  # the usual minimum cell size in statistical disclosure control
_MAX_DISCRETE_VALUES = 100  # past this, every value is binned, so a frequency weight exactly equals repeated rows


@dataclass(frozen=True)
class BinnedQuantiles:
    """A piecewise linear quantile function through the means of bins of distinct values.

    A bin is one value that at least five rows have, whatever their weights, or else at least five values.
    """

    probabilities: Array  # the increasing cumulative probability of each bin
    means: Array
    distinct_count: int  # of the column's values

    @classmethod
    def from_column(cls, column: Array) -> BinnedQuantiles:
        """Bin `column`, which must have at least two distinct values."""
        values, row_counts = np.unique(column[~np.isnan(column)], return_counts=True)
        indices = np.arange(len(values))
        is_common = (row_counts >= MIN_BIN_SIZE) & (len(values) <= _MAX_DISCRETE_VALUES)
        rare = indices[~is_common]
        bin_count = len(rare) // MIN_BIN_SIZE
        if is_common.sum() + bin_count < 2:  # too few values for two bins: use the lower and upper halves
            bins = np.array([indices[: (len(values) + 1) // 2], indices[len(values) // 2 :]])
            return cls(bins.mean(1) / indices[-1], values[bins].mean(1), len(values))
        rare = rare if bin_count else rare[:0]
        bin_index = np.arange(len(rare)) * bin_count // max(len(rare), 1)
        ranks, means = (
            np.sort(np.r_[x[is_common], np.bincount(bin_index, x[rare]) / np.bincount(bin_index)])
            for x in (indices, values)
        )
        is_increasing = np.r_[True, (np.diff(ranks) > 0) & (np.diff(means) > 0)]
        return cls(ranks[is_increasing] / indices[-1], means[is_increasing], len(values))

    def evaluate(self, probabilities: Array) -> Array:
        """Return the quantiles at `probabilities`. Outside the first and the last bin they are extrapolated."""
        return scipy.interpolate.make_interp_spline(self.probabilities, self.means, k=1)(probabilities)
