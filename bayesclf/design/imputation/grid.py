"""The discretisation of a feature, on which the covariate model is defined."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from scipy.special import ndtri

from ...utils.arrays import Array
from ..knots import MIN_BIN_SIZE
from ..scaling import QuantileSketch

# In normal scores. Rounding to a step h adds a variance of h**2 / 12, which is 1% for this step.
_SCORE_STEP = 0.35
_MAX_SCORE = 2.8  # the 0.3% of the rows beyond it are in the outermost bins
_REFINED_HALF_WIDTH = 6  # steps, which cover 98% of a normal distribution
_MAX_DEGREE = 4  # enough for a bimodal conditional distribution, and for the exponential of a normal score
_MAX_OFFSET_FRACTION = 0.499  # of the distance to the next bin's mean; the edge is at one half
_MIN_PROBABILITY = 1e-9  # of a declared level that no row has, so that its logarithm is finite


@dataclass(frozen=True)
class FeatureGrid:
    """The bins of a numeric feature, or the levels of a categorical one.

    Attributes
    ----------
    probabilities : ndarray of shape (bin,)
        The frequency of each bin among the observed values.
    values : ndarray of shape (bin,), optional
        The ascending bin means of a numeric feature. Each is the mean of at least `MIN_BIN_SIZE` rows, or of two if
        there are only two bins, so that a saved file discloses no single training value. A two-valued
        feature keeps its two values.
    """

    probabilities: Array
    values: Array | None = None

    @classmethod
    def from_counts(cls, counts: Array, values: Array | None = None) -> Self:
        """Return the grid with these weighted `counts` of rows."""
        counts = counts + _MIN_PROBABILITY * max(counts.sum(), 1)
        return cls(counts / counts.sum(), values)

    @classmethod
    def from_sketch(cls, sketch: QuantileSketch) -> Self:
        """Bin a numeric feature at intervals of `_SCORE_STEP` in its normal score. Tied values share a bin."""
        if len(sketch.values) <= 2:
            return (
                cls.from_counts(sketch.weights, sketch.values) if len(sketch.values) else cls(np.ones(1), np.zeros(1))
            )
        # A value in a few rows counts once, so that repeated rows equal one row with a frequency weight.
        counts = np.where(sketch.row_counts >= MIN_BIN_SIZE, sketch.row_counts, np.minimum(sketch.row_counts, 1))
        scores = _compute_normal_scores(sketch.weights / sketch.weights.sum()).clip(-_MAX_SCORE, _MAX_SCORE)
        is_discrete = len(scores) <= 2 * _MAX_SCORE / _SCORE_STEP
        bins = np.unique(sketch.values if is_discrete else np.rint(scores / _SCORE_STEP), return_inverse=True)[1]
        bins = _merge_small_bins(np.bincount(bins, counts))[bins]
        minima = sketch.values[np.flatnonzero(np.diff(bins, prepend=-1))]  # subtracted, so that a tied bin is exact
        values = minima + np.bincount(bins, counts * (sketch.values - minima[bins])) / np.bincount(bins, counts)
        bins = cls(np.ones(len(values)), values).to_codes(sketch.values)
        return cls.from_counts(np.bincount(bins, sketch.weights, len(values)), values)

    def refine(self) -> Self:
        """Return the grid of a continuous feature at `_SCORE_STEP`, by linear interpolation in the normal score.

        Few rows give few bins. That is too coarse for a group's value, which the labels of its many rows resolve.
        """
        assert self.values is not None
        scores = np.arange(-_REFINED_HALF_WIDTH, _REFINED_HALF_WIDTH + 1) * _SCORE_STEP
        interpolate = scipy.interpolate.make_interp_spline(_compute_normal_scores(self.probabilities), self.values, k=1)
        values = interpolate(scores)
        is_valid = values > 0 if self.values[0] >= 0 else np.ones(len(values), dtype=bool)  # keeps the sign
        return self.from_counts(np.exp(-(scores[is_valid] ** 2) / 2), values[is_valid])

    def __len__(self) -> int:
        return len(self.probabilities)

    def to_codes(self, values: Array) -> Array:
        """Return the index of the bin whose mean is nearest to each of `values`, or -1 for NaN."""
        assert self.values is not None
        edges = self.values[:-1] + np.diff(self.values) / 2
        return np.where(np.isnan(values), -1, np.searchsorted(edges, values))

    @cached_property
    def _slopes(self) -> Array:
        """The derivative of the value with respect to the standardised normal score, at each bin."""
        return np.asarray(np.gradient(np.asarray(self.values), self.basis[:, 0]))

    def compute_offsets(self, values: Array) -> Array:
        """Return the distance of each of `values` from the mean of its bin, in standardised normal scores."""
        assert self.values is not None
        codes = self.to_codes(values)
        return (values - self.values[codes]) / self._slopes[codes]

    def apply_offsets(self, codes: Array, offsets: Array) -> Array:
        """Invert `compute_offsets`, without leaving the bin. A whole number is probably a tie, and is not moved."""
        assert self.values is not None
        means, max_shifts = self.values, _MAX_OFFSET_FRACTION * np.diff(self.values)
        max_first_decrease = means[0] / 2 if means[0] >= 0 else np.inf  # keeps the sign
        lower_limits, upper_limits = -np.r_[max_first_decrease, max_shifts], np.r_[max_shifts, np.inf]
        shifts = offsets * (self._slopes * (means % 1 != 0))[codes]
        return means[codes] + np.clip(shifts, lower_limits[codes], upper_limits[codes])

    def invert_cdf(self, levels: Array) -> Array:
        """Return the index of the bin at each of the cumulative probabilities `levels`."""
        return np.searchsorted(self.probabilities.cumsum()[:-1], levels)

    @property
    def is_ordered(self) -> bool:
        """Whether the bins have an order. Two levels do, since their order only changes a sign."""
        return self.values is not None or len(self) <= 2

    @cached_property
    def basis(self) -> Array:
        """The `(bin, function)` basis: orthonormal polynomials of the normal score, or centred level indicators."""
        if not self.is_ordered:
            return np.eye(len(self)) - self.probabilities
        degree = min(_MAX_DEGREE, int(np.count_nonzero(self.probabilities > 2 * _MIN_PROBABILITY)) - 1)
        powers = np.vander(_compute_normal_scores(self.probabilities), max(degree, 0) + 1, increasing=True)
        triangular = np.linalg.qr(np.sqrt(self.probabilities)[:, None] * powers, mode="r")
        return (np.linalg.solve(triangular.T, powers.T).T * np.sign(triangular.diagonal()))[:, 1:]


def _compute_normal_scores(probabilities: Array) -> Array:
    """Return the normal quantile at the mid-rank of each of some ordered values."""
    return ndtri((probabilities.cumsum() - probabilities / 2).clip(1e-12, 1 - 1e-12))


def _merge_small_bins(counts: Array) -> Array:
    """Return the new index of each bin, after merging those below `MIN_BIN_SIZE` rows with their smaller neighbour."""
    indices, sizes = np.arange(len(counts)), list(counts)
    while len(sizes) > 1 and min(sizes) < (MIN_BIN_SIZE if len(sizes) > 2 else 2):
        smallest = int(np.argmin(sizes))
        left_size, _, right_size = [np.inf, *sizes, np.inf][smallest : smallest + 3]
        left = smallest - (left_size < right_size)
        sizes[left : left + 2] = [sizes[left] + sizes[left + 1]]
        indices[indices > left] -= 1
    return indices
