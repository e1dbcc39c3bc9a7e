"""Sampling designs: how the weights of rows vary between bootstrap replicates.

A metric assigns each row to a bin, and is a function of the bins' total weights. Only a `Resampler` knows which rows
are independent, so a new design needs no change to any metric.

References
----------
.. [1] Rao, J. N. K. and Wu, C. F. J. (1988). Resampling inference with complex survey data. Journal of the American
   Statistical Association, 83(401), 231-241.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple, override

import numpy as np

from ...data.survey_sample import SurveySample
from ...utils.arrays import Array, safe_divide
from .loadings import ClusterLoadings, build_indicators

_MAX_SURVEY_REPLICATE_COUNT = 2000  # empirical: trades a limit's Monte Carlo error, 0.06 standard errors, against time
_MAX_GROUP_REPLICATE_COUNT = 10_000  # the same for groups, with 0.03 standard errors
_MIN_CONCENTRATION = 0.2  # empirical: trades the tails of Student's t against replicates that one cluster dominates


class WeightedCounts(NamedTuple):
    """Histograms of rows, one for each posterior draw, with the resampler that made them."""

    weight: Array  # (draw, *bins): the total weight in each bin
    variance: Array  # (draw, *bins): its sampling variance if rows are independent
    resampler: "Resampler"
    cluster_weight: Array | None = None  # (draw × cluster, *bins): each cluster's contribution to `weight`

    @property
    def effective_row_weight(self) -> Array:
        """The weight of one effective row in each bin, `variance / weight`; 0 in an empty bin."""
        return safe_divide(self.variance, self.weight)

    def transform(self, linear_map: Callable[[Array], Array]) -> "WeightedCounts":
        """Select or sum bins with `linear_map`, which must preserve the first axis."""
        cluster_weight = None if self.cluster_weight is None else linear_map(self.cluster_weight)
        return WeightedCounts(linear_map(self.weight), linear_map(self.variance), self.resampler, cluster_weight)


def _draw_gamma(mean: Array, variance: Array, rng: np.random.Generator, out: Array | None = None) -> Array:
    """Return Gamma draws with this `mean` and `variance`, in `out` if it is given."""
    scale = safe_divide(variance, mean)
    draws = rng.standard_gamma(safe_divide(mean, scale), out=out)
    return np.multiply(draws, scale, out=draws)


@dataclass(frozen=True)
class Resampler:
    """The sampling design of independent rows. Another design subclasses it, and overrides its methods.

    A bin with weight W and variance Q gets a Gamma weight with that mean and variance. For unweighted rows this is
    Gamma(W), the sum of the Exponential(1) weights of the Bayesian bootstrap.
    """

    weight: Array  # (row,)
    variance: Array  # (row,)

    def limit_replicate_count(self, replicate_count: int) -> int:
        """Return how many of the `replicate_count` replicates that a metric requests are worth their cost."""
        return replicate_count

    def count_rows(self, bins_by_draw: Iterable[Array], *shape: int) -> WeightedCounts:
        """Return histograms of this `shape`, given the `(row,)` flat bin indices under each draw."""
        moments = self.weight, self.variance
        sums = np.array([[np.bincount(bins, moment, prod(shape)) for moment in moments] for bins in bins_by_draw])
        return WeightedCounts(sums[:, 0].reshape(-1, *shape), sums[:, 1].reshape(-1, *shape), self)

    def resample_counts(self, counts: WeightedCounts, rng: np.random.Generator, out: Array) -> None:
        """Fill `out`, of shape `(replicate, draw, *bins)`, with replicates of `counts.weight`."""
        _draw_gamma(counts.weight, counts.variance, rng, out)

    def resample_rows(self, rng: np.random.Generator) -> Array:
        """Return one `(row,)` replicate of `weight`, for statistics without a histogram. It may be negative."""
        return _draw_gamma(self.weight, self.variance, rng)

    def compute_covariance(self, values: Array) -> Array:
        """Return the sampling covariance of the weighted sums of `(quantity, row)` values with mean zero."""
        return (values * self.variance) @ values.T


@dataclass(frozen=True)
class ClusterResampler(Resampler):
    """The sampling design of clusters, within any strata: each cluster's total is multiplied by one random factor.

    For a survey, the totals are the rescaled deviations of Rao and Wu [1]_, or those of its replicate weights. The
    variance of the factors is multiplied by `variance_inflation` times ν / χ²(ν), for the tails of Student's t.
    """

    loadings: ClusterLoadings
    degrees_of_freedom: float  # ν: less than the design's if the clusters of some class differ in weight
    variance_inflation: float
    is_survey: bool
    population_correction: float = 1.0  # 1 − f, for the mean probability f that a row is sampled

    @classmethod
    def from_groups(cls, rows: Resampler, groups: Array, y: Array, variance_inflation: float) -> "ClusterResampler":
        """Cluster `rows`, which have the class indices `y`, by `groups`."""
        loadings = ClusterLoadings.from_groups(np.unique(groups, return_inverse=True)[1])
        dof = _compute_effective_count(loadings.direct.indices, y, rows.weight) - 1
        return cls(rows.weight, rows.variance, loadings, dof, variance_inflation, is_survey=False)

    @classmethod
    def from_survey(
        cls, rows: Resampler, sample: SurveySample, y: Array, variance_inflation: float
    ) -> "ClusterResampler":
        """Give `rows` the design of `sample`. Its degrees of freedom shrink with the effective count of clusters."""
        dof = sample.dof
        if sample.fixed_dof is None and sample.stages:
            clusters = sample.stages[0].clusters
            cluster_count = np.count_nonzero(np.bincount(clusters))
            dof *= (_compute_effective_count(clusters, y, rows.weight) - 1) / max(int(cluster_count) - 1, 1)
        loadings = ClusterLoadings.from_survey(sample)
        correction = np.average(_compute_population_corrections(sample), weights=rows.variance)
        return cls(rows.weight, rows.variance, loadings, dof, variance_inflation, True, float(correction))

    @property
    def _row_variance_fraction(self) -> float:
        """The fraction of their variance that rows keep, because a few clusters may agree by accident."""
        return max(self.population_correction, 1e-9) * 2 / max(self.degrees_of_freedom, 2)

    @cached_property
    def _cluster_sizes(self) -> Array:
        return self.loadings.sum_by_cluster(self.weight[:, None])[:, 0]

    def _draw_cluster_factors(self, cluster_sizes: Array, replicate_count: int, rng: np.random.Generator) -> Array:
        """Return `(replicate, cluster)` factors that preserve the total weight, with the variance multiplier c.

        Dirichlet(a) weights give the mean of G groups the variance s² / (aG + 1), and a is chosen to make that
        c s² / (G − 1). No positive weights reach that variance in a stratum of two clusters, so a survey's deviations
        get the factors sqrt(c) (Gamma(1) − 1). Shifting those to preserve the total linearises every weighted mean.
        """
        dof, shape = max(self.degrees_of_freedom, 1.0), (replicate_count, len(cluster_sizes))
        inflation = self.variance_inflation * dof / rng.chisquare(dof, (replicate_count, 1))
        if self.is_survey:
            factors = (rng.standard_exponential(shape) - 1) * np.sqrt(inflation)
            factors[:, -1] = 0  # of the remainder
            factors += 1 - safe_divide(factors @ cluster_sizes, cluster_sizes.sum())[:, None]
            return factors
        concentration = np.maximum((dof / inflation - 1) / (dof + 1), _MIN_CONCENTRATION)
        factors = rng.standard_gamma(concentration, shape) + 1e-12
        return factors * safe_divide(cluster_sizes.sum(), factors @ cluster_sizes, 1)[:, None]

    @override
    def limit_replicate_count(self, replicate_count: int) -> int:
        return min(replicate_count, _MAX_SURVEY_REPLICATE_COUNT if self.is_survey else _MAX_GROUP_REPLICATE_COUNT)

    @override
    def count_rows(self, bins_by_draw: Iterable[Array], *shape: int) -> WeightedCounts:
        cluster_weights = []

        def record_clusters(bins: Array) -> Array:  # in the same pass, since `bins_by_draw` is a generator
            cluster_weights.append(self.loadings.sum_by_cluster(build_indicators(bins, prod(shape), self.weight)))
            return bins

        counts = super().count_rows(map(record_clusters, bins_by_draw), *shape)
        return counts._replace(cluster_weight=np.reshape(cluster_weights, (-1, *shape)))

    @override
    def resample_counts(self, counts: WeightedCounts, rng: np.random.Generator, out: Array) -> None:
        _draw_gamma(counts.weight, counts.variance * self._row_variance_fraction, rng, out)
        weight = np.asarray(counts.cluster_weight).reshape(out.shape[1], -1, prod(out.shape[2:]))  # draw, cluster, bin
        totals = self._draw_cluster_factors(weight.sum((0, 2)), len(out), rng) @ weight  # draw, replicate, bin
        _remove_negative_weights(totals.reshape(-1, out.shape[-1]))
        out *= safe_divide(totals, weight.sum(1, keepdims=True), 1).swapaxes(0, 1).reshape(out.shape)

    @override
    def resample_rows(self, rng: np.random.Generator) -> Array:
        (cluster_factors,) = self._draw_cluster_factors(self._cluster_sizes, 1, rng)
        row_weight = _draw_gamma(self.weight, self.variance * self._row_variance_fraction, rng)
        return row_weight * self.loadings.compute_row_factors(cluster_factors)

    @override
    def compute_covariance(self, values: Array) -> Array:
        totals = self.loadings.sum_by_cluster((values * self.weight).T)[: -1 if self.is_survey else None]
        return totals.T @ totals


def _compute_effective_count(clusters: Array, y: Array, weight: Array) -> float:
    """Return Kish's (1965) effective count of the `(row,)` `clusters`, in the class of `y` where it is lowest."""
    sizes_by_class = [np.bincount(clusters[y == k], weight[y == k]) for k in np.flatnonzero(np.bincount(y))]
    return min(sizes.sum() ** 2 / (sizes @ sizes) for sizes in sizes_by_class)


def _compute_population_corrections(sample: SurveySample) -> Array:
    """Return each row's 1 − f, which is the sum of its stages' variance factors without their n / (n − 1)."""
    corrections = np.full(len(sample.weights), 0.0 if sample.stages else 1.0)
    for stage in sample.stages:
        by_stratum = stage.variance_factors * (1 - 1 / np.maximum(np.bincount(stage.strata), 2))
        corrections += by_stratum[stage.strata[stage.clusters]]
    return corrections


def _remove_negative_weights(histograms: Array) -> None:
    """Cancel each negative weight of the `(replicate, bin)` `histograms` against the adjacent bins, in place.

    The cumulative weights become the mean of their upper and lower monotone envelopes. Bins are ordered, so this
    changes a metric much less than clipping would.
    """
    has_negative = (histograms < 0).any(1)
    cumulative = histograms[has_negative].cumsum(1)
    cumulative = cumulative.clip(0, np.maximum(cumulative[:, -1:], 0))
    upper, lower = np.maximum.accumulate(cumulative, 1), np.minimum.accumulate(cumulative[:, ::-1], 1)[:, ::-1]
    histograms[has_negative] = np.diff((upper + lower) / 2, prepend=0)
