"""The marginal distribution of a numeric feature, stored as its quantiles at a grid of normal scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import ndtr

from ...utils.arrays import Array
from ..knots import MIN_BIN_SIZE
from ..scaling import QuantileSketch

_SCORES, _STEP = np.linspace(-3, 3, 121, retstep=True)  # covers 99.7% of a normal distribution in steps of 0.05
_EDGES = np.r_[0, ndtr(_SCORES[1:] - _STEP / 2), 1]  # the cumulative probabilities midway between the scores
_PROBABILITIES = np.diff(_EDGES)
_MIN_BIN_COUNT = 4  # so that a feature with fewer than 20 rows still varies


def compute_steps(margin_values: list[Array]) -> tuple[Array, Array, Array]:
    """Return `Margin.steps` for an equal mixture of the margins that have these `values`."""
    count = len(margin_values)
    values, value_indices = np.unique(np.concatenate(margin_values), return_inverse=True)
    probabilities = np.bincount(value_indices, np.tile(_PROBABILITIES, count))
    return (
        values,
        probabilities / count,
        np.bincount(value_indices, np.tile(_PROBABILITIES * _SCORES, count)) / probabilities,
    )


@dataclass(frozen=True)
class Margin:
    """A quantile function on the grid of normal scores.

    Each of `values` is the mean of at least `MIN_BIN_SIZE` rows, whatever their weights, so that a saved file
    discloses no single training value.
    """

    values: Array

    @classmethod
    def from_sketch(cls, sketch: QuantileSketch, side: Literal["left", "right"] = "left") -> "Margin":
        """Bin the values of `sketch`, and assign to each score the mean of its bin.

        A score on the edge of two bins, as the median often is, takes the bin on the given `side`.
        """
        if not len(sketch.values):
            return cls(np.zeros(len(_SCORES)))
        # A value in a few rows counts once: they may be repeats of one row, and must then equal its frequency weight.
        is_common = sketch.row_counts >= MIN_BIN_SIZE
        sketch = replace(sketch, row_counts=np.where(is_common, sketch.row_counts, np.minimum(sketch.row_counts, 1)))
        row_count = sketch.row_counts.sum()
        # No bin is a single row, except that a two-valued feature keeps its values.
        min_bin_count = min(row_count // 2, _MIN_BIN_COUNT) if len(sketch.values) > 2 else _MIN_BIN_COUNT
        bin_count = max(row_count // MIN_BIN_SIZE, min_bin_count)
        # The weights determine the rows at each score. The bins' edges and means are unweighted.
        edges = np.unique(np.round(sketch.count_rows_below(_EDGES) / row_count * bin_count) / bin_count)
        bin_means = replace(sketch, weights=sketch.row_counts).compute_bin_means(edges)
        return cls(bin_means[np.searchsorted(edges, sketch.count_rows_below(ndtr(_SCORES)) / row_count, side) - 1])

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        """The distinct values, the probability of each, and its mean normal score."""
        return compute_steps([self.values])

    @cached_property
    def resolution(self) -> float:
        """The variance of the normal scores: 1 for a continuous feature, and less with ties."""
        _, probabilities, scores = self.steps
        return float(probabilities @ scores**2)

    def to_scores(self, x: Array) -> Array:
        """Convert feature values to normal scores, by linear interpolation. NaN stays NaN."""
        return np.where(np.isnan(x), np.nan, np.interp(x, self.steps[0], self.steps[2]))

    def to_values(self, scores: Array) -> Array:
        """Convert normal scores to feature values, at the nearest grid point."""
        return self.values.take(np.rint((scores - _SCORES[0]) / _STEP).astype(int), mode="clip")
