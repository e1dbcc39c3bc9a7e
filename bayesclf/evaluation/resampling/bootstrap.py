"""The Bayesian bootstrap with a pseudo-observation, and the intervals and bands that follow from its replicates.

The Bayesian bootstrap [1]_ gives each row a Gamma(1) weight. It puts no weight beyond the observed rows, so its
intervals are too short near the extremes. Each statistic is therefore computed twice, with one pseudo-observation at
the value that minimises it and at the value that maximises it. The lower limit is a quantile of the first set of
replicates, and the upper limit of the second. For a proportion, that is the Clopper-Pearson interval [2]_.

References
----------
.. [1] Rubin, D. B. (1981). The Bayesian bootstrap. The Annals of Statistics, 9(1), 130-134.
.. [2] Clopper, C. J. and Pearson, E. S. (1934). The use of confidence or fiducial limits illustrated in the case of
   the binomial. Biometrika, 26(4), 404-413.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...utils.arrays import Array, compute_quantiles, get_interval_quantiles, safe_divide
from ...utils.parallel import parallel_map
from ..estimates import UNDEFINED, Curve, Estimate
from .resamplers import Resampler, WeightedCounts

UNCERTAINTY_CAPTIONS = {
    "test": "{rows}-set uncertainty",
    "parameters": "parameter uncertainty",
    "both": "{rows}-set and parameter uncertainty",
}
_MEAN_BIN_COUNT = 64  # empirical: trades the variance lost within bins against time
_QUANTILE_LEVELS = (np.arange(2000) + 0.5) / 2000  # the quantiles that represent a random row, whatever the row order
_MIN_ALPHA_ALLOCATION = 0.1  # empirical: trades a band's area against its width at the points with little area


class Replicates(NamedTuple):
    """A statistic's `(replicate, ...)` values, with the pseudo-observation that minimises and that maximises it."""

    low: Array
    high: Array


@dataclass(frozen=True)
class Bootstrap:
    """The configuration of an evaluation's intervals, and their computation."""

    uncertainty: str  # a key of UNCERTAINTY_CAPTIONS
    prob: float
    seed: int
    is_quiet: bool = False  # whether to hide the progress bar
    averaged_interval_count: int = 1  # averaging several intervals also averages their Monte Carlo error
    is_training: bool = False  # whether the resampled rows are the classifier's training rows

    @property
    def resamples_rows(self) -> bool:
        """Whether rows are resampled. Otherwise there is one replicate for each posterior draw."""
        return self.uncertainty != "parameters"

    @property
    def caption(self) -> str:
        """The source of uncertainty, as headings and legends state it."""
        return UNCERTAINTY_CAPTIONS[self.uncertainty].format(rows="training" if self.is_training else "test")

    def resample_counts(self, counts: WeightedCounts, replicate_count: int = 2000) -> Array:
        """Return `(replicate, *bins)` weights. Replicate i is of the histogram of draw i modulo the draw count.

        `replicate_count` is raised until 50 replicates fall beyond each limit, up to 50,000 in all. It is lowered, by
        a factor of at most 5, if more than 10 intervals are averaged.
        """
        if not self.resamples_rows:
            return counts.weight
        replicate_count = counts.resampler.limit_replicate_count(replicate_count)
        replicate_count = int(min(max(replicate_count, 100 / (1 - self.prob)), 50_000))
        replicate_count = replicate_count * 10 // min(max(self.averaged_interval_count, 10), 50)
        halves = np.empty((2, math.ceil(replicate_count / (2 * len(counts.weight))), *counts.weight.shape))
        tasks = zip(np.random.default_rng(self.seed).spawn(2), halves, strict=True)  # two, for any thread count
        list(parallel_map(lambda task: counts.resampler.resample_counts(counts, *task), tasks))
        return halves.reshape(-1, *counts.weight.shape[1:])

    def resample_statistic(
        self, resampler: Resampler, compute: Callable[[int, Array], Any], observed: Array, replicate_count: int
    ) -> Array:
        """Return replicates of `compute(draw, weight)`, whose `(draw, ...)` values for the sample are `observed`.

        If a replicate has a negative weight, its change of the weights is divided by the least scale that makes all
        of them non-negative, and its change of the statistic is multiplied by that scale, as in Fay's method.
        """
        rng, replicates = np.random.default_rng(self.seed), []
        for index in range(replicate_count):
            draw, weight = index % len(observed), resampler.resample_rows(rng)
            if weight.min() >= 0:
                replicates.append(compute(draw, weight))
                continue
            change = weight - resampler.weight
            scale = -safe_divide(change, resampler.weight).min()
            value = np.asarray(compute(draw, np.maximum(resampler.weight + change / scale, 0)))
            with np.errstate(invalid="ignore"):  # infinite losses
                replicates.append(
                    np.where(np.isfinite(value), observed[draw] + scale * (value - observed[draw]), value)
                )
        return np.array(replicates)

    def draw_pseudo_weights(self, *shape: int, mean: float = 1, rng: np.random.Generator | None = None) -> Array:
        """Return Gamma(`mean`) weights of pseudo-observations, in effective rows; zeros if rows are not resampled."""
        rng = rng or np.random.default_rng(self.seed)
        return rng.standard_gamma(mean, shape) if self.resamples_rows else np.zeros(shape)

    def compute_limits(self, replicates: Replicates) -> tuple[Array, Array]:
        """Return the pointwise lower and upper limits."""
        lower_level, upper_level = get_interval_quantiles(self.prob)
        return (
            compute_quantiles(replicates.low.T, (lower_level,))[..., 0],
            compute_quantiles(replicates.high.T, (upper_level,))[..., 0],
        )

    def make_estimate(self, value: float, replicates: Replicates) -> Estimate:
        """Return `value` with the limits of its `replicates`, extended if necessary to contain it."""
        if np.isnan(value):
            return UNDEFINED
        lower, upper = self.compute_limits(replicates)
        return Estimate(float(value), float(np.fmin(lower, value)), float(np.fmax(upper, value)))

    def make_curve[C: Curve](
        self, curve_class: type[C], name: str, positive: Any, band: Array, estimate: Array, /, **columns: Any
    ) -> C:
        """Return a curve with these `columns`, whose `band` is extended if necessary to contain `estimate`."""
        return curve_class(
            lower=np.fmin(band[0], estimate),
            upper=np.fmax(band[1], estimate),
            pointwise_lower=np.fmin(band[2], estimate),
            pointwise_upper=np.fmax(band[3], estimate),
            title=f"{name}; positive class {positive!r}",
            label=f"{100 * self.prob:g}% whole-curve band, {self.caption}",
            **columns,
        )

    def compute_band(self, replicates: Replicates, point_widths: Array | None = None) -> Array:
        """Return a curve's `(4, point)` limits: simultaneous lower and upper, then pointwise lower and upper.

        The simultaneous limits are the order statistics of rank r from either end at every point. Bisection finds the
        largest r for which a fraction `prob` of the replicates is inside the limits everywhere.

        Given `point_widths`, the length of the axis that each point represents, r is multiplied at each point by its
        relative pointwise area, which reduces the band's area. The curves that must be inside are then the midpoints
        of the low and high replicates, since no single curve is both.
        """
        low, high = (np.ascontiguousarray(side.T) for side in replicates)
        ascending, descending = np.sort(low), np.sort(high)[:, ::-1]
        pointwise_rank = int(get_interval_quantiles(self.prob)[0] * low.shape[1])
        pointwise_lower, pointwise_upper = ascending[:, pointwise_rank], descending[:, pointwise_rank]
        alpha_allocation = np.ones(len(low))
        if point_widths is not None:
            low = high = (low + high) / 2
            area = point_widths * (pointwise_upper - pointwise_lower)
            alpha_allocation = np.maximum(safe_divide(area, area.max(), 1), _MIN_ALPHA_ALLOCATION)

        def get_limits(rank: float) -> tuple[Array, Array]:
            ranks = (rank * alpha_allocation).clip(0, pointwise_rank)
            return _interpolate_columns(ascending, ranks), _interpolate_columns(descending, ranks)

        covering_rank, failing_rank = 0, int(pointwise_rank / alpha_allocation.min()) + 1
        while failing_rank - covering_rank > 1:
            rank = (covering_rank + failing_rank) // 2
            lower, upper = get_limits(rank)
            coverage = np.mean((low >= lower[:, None]).all(0) & (high <= upper[:, None]).all(0))
            covering_rank, failing_rank = (rank, failing_rank) if coverage >= self.prob else (covering_rank, rank)
        # Half a rank wider: the replicates that define the limits lie exactly on them, and a new one would not.
        return np.array([*get_limits(covering_rank - 0.5), pointwise_lower, pointwise_upper])

    def estimate_proportion(self, counts: WeightedCounts) -> Estimate:
        """Estimate a proportion from `(draw, 2)` counts of successes and failures."""
        proportions = safe_divide(counts.weight[:, 0], counts.weight.sum(1), np.nan)
        if np.isnan(proportions).all():
            return UNDEFINED
        weight = self.resample_counts(counts, replicate_count=40_000)  # two bins make replicates cheap
        pseudo_weight = self.draw_pseudo_weights(len(weight)) * counts.effective_row_weight.max()
        return self.make_estimate(np.nanmean(proportions), bound_proportion(weight[:, 0], weight.sum(1), pseudo_weight))

    def resample_mean(
        self, resampler: Resampler, values_by_draw: Iterable[Array], worst_values: Any = None, row_weight: float = 1.0
    ) -> tuple[float, Replicates]:
        """Return the weighted mean of `(row,)` values, averaged over the draws, and its replicates.

        The values are binned, so that a replicate's cost does not depend on the row count. Given the `(row,)`
        `worst_values`, a pseudo-observation of mean weight `row_weight` is added: its value is 0 in the low
        replicates, and the worst value of a random row in the high ones.
        """
        bin_sums = []

        def assign_bins(values: Array) -> Array:
            bins = _bin_values(np.where(np.isinf(values), 0, values), resampler.weight)
            bin_sums.append(np.bincount(bins, resampler.weight * values, _MEAN_BIN_COUNT))
            return bins

        counts = resampler.count_rows(map(assign_bins, values_by_draw), _MEAN_BIN_COUNT)
        if np.isinf(bin_sums).any():
            return np.inf, Replicates(np.full(1, np.inf), np.full(1, np.inf))
        bin_means = safe_divide(np.array(bin_sums), counts.weight)
        mean = float(np.mean(np.vecdot(counts.weight, bin_means) / counts.weight.sum(1)))
        weight = self.resample_counts(counts, replicate_count=8000)
        sums, totals = np.vecdot(weight.reshape(-1, *bin_means.shape), bin_means).ravel(), weight.sum(1)
        if worst_values is None or not self.resamples_rows:
            return mean, Replicates(sums / totals, sums / totals)
        rng = np.random.default_rng(self.seed)
        pseudo_weight = self.draw_pseudo_weights(len(weight), rng=rng) * row_weight
        quantiles = np.quantile(worst_values, _QUANTILE_LEVELS, weights=resampler.weight, method="inverted_cdf")
        high_sums = sums + pseudo_weight * rng.choice(quantiles, len(weight))
        return mean, Replicates(sums / (totals + pseudo_weight), high_sums / (totals + pseudo_weight))


def bound_proportion(successes: Array, total: Array, pseudo_weight: Array) -> Replicates:
    """Return `successes / total`, with a pseudo-observation that is a failure and one that is a success."""
    total = total + pseudo_weight
    return Replicates(safe_divide(successes, total), safe_divide(successes + pseudo_weight, total, 1.0))


def _interpolate_columns(matrix: Array, positions: Array) -> Array:
    """Return each row of `matrix` at its fractional column index in `positions`."""
    rows, index, fraction = np.arange(len(matrix)), positions.astype(int), positions % 1
    left, right = matrix[rows, index], matrix[rows, index + 1]
    return np.where(fraction > 0, left * (1 - fraction) + right * fraction, left)


def _bin_values(values: Array, weight: Array) -> Array:
    """Return bin indices that are evenly spaced in `arcsinh(4 z)`, for z-scores z: narrow near the mean."""
    deviations = values - weight @ values / weight.sum()
    position = np.arcsinh(4 * deviations / (np.sqrt(weight @ deviations**2 / weight.sum()) or 1))
    # Truncation would put the largest value on a bin's edge, where rounding error decides its bin.
    return np.rint((position - position.min()) * ((_MEAN_BIN_COUNT - 1) / (np.ptp(position) or 1))).astype(int)
