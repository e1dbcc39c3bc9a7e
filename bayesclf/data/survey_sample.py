"""The sampling units of each row of a survey, and the design-based covariance of a total."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..utils.arrays import Array

MIN_POSTERIOR_DOF = 3  # with fewer degrees of freedom, Student's t has no variance
_REPLICATE_RANK_TOLERANCE = 1e-5  # as in R's survey::degf


def sum_by_code(values: Array, codes: Array, code_count: int) -> Array:
    """Return the `(code, column)` sums of the `(row, column)` array `values`."""
    return np.column_stack([np.bincount(codes, column, code_count) for column in values.T])


@dataclass(frozen=True)
class SamplingStage:
    """One stage of sampling: clusters within strata. The strata of a later stage are the clusters of the one before."""

    clusters: Array  # (row,): indices into `strata`
    strata: Array  # (cluster,): indices into `variance_factors`; includes the clusters that have no row
    variance_factors: Array  # (stratum,): (1 - f) n / (n - 1) for n clusters and the sampling fraction f

    def compute_deviations(self, values: Array) -> Array:
        """Return the scaled deviations of the cluster totals of `values` from the mean of their stratum.

        The only cluster of a stratum is compared with the mean of all clusters.
        """
        totals, counts = sum_by_code(values, self.clusters, len(self.strata)), np.bincount(self.strata)
        means = sum_by_code(totals, self.strata, len(counts)) / counts[:, None]
        means[counts == 1] = totals.mean(0)
        return (totals - means[self.strata]) * np.sqrt(self.variance_factors)[self.strata, None]


@dataclass(frozen=True)
class Replicates:
    """Replicate weights, and the formula that turns the estimates under them into a covariance."""

    factors: Array  # (row, replicate): each replicate weight divided by the row's weight
    scales: Array  # (replicate,): the multiplier of each squared deviation
    is_centred_on_estimate: bool  # as opposed to the mean of the replicates

    def compute_deviations(self, estimates: Array, estimate: Array) -> Array:
        """Return the scaled deviations of the `(replicate, column)` `estimates`, given the full-sample `estimate`."""
        centre = estimate if self.is_centred_on_estimate else estimates[self.scales > 0].mean(0)
        return (estimates - centre) * np.sqrt(self.scales)[:, None]


@dataclass(frozen=True)
class SurveySample:
    """A `SurveyDesign` resolved against the rows of a table. It has either `stages` or `replicates`."""

    weights: Array  # (row,): 0 outside the subpopulation
    stages: tuple[SamplingStage, ...] = ()
    replicates: Replicates | None = None
    fixed_dof: float | None = None  # the `dof` of the design
    group_weights: Array | None = None  # (row,): the weight of the row's group in a random-intercept model

    @classmethod
    def from_independent_rows(cls, row_count: int) -> Self:
        """Return the design of `row_count` rows that were sampled with replacement."""
        stage = SamplingStage(np.arange(row_count), np.zeros(row_count, int), np.array([row_count / (row_count - 1)]))
        return cls(np.ones(row_count), (stage,))

    def take(self, rows: Array | slice) -> Self:
        """Select `rows` as a subpopulation: a cluster without any of them stays in the design, with a total of 0."""
        return replace(
            self,
            weights=self.weights[rows],
            group_weights=None if self.group_weights is None else self.group_weights[rows],
            stages=tuple(replace(stage, clusters=stage.clusters[rows]) for stage in self.stages),
            replicates=self.replicates and replace(self.replicates, factors=self.replicates.factors[rows]),
        )

    @cached_property
    def dof(self) -> float:
        """The design degrees of freedom, as in R's `degf`.

        That is the number of clusters minus the number of strata, among those with a row of positive weight, or the
        rank of the replicate weights minus 1.
        """
        if self.fixed_dof is not None:
            return self.fixed_dof
        if self.replicates is not None:
            replicate_weights = self.replicates.factors * self.weights[:, None]
            gram = replicate_weights.T @ replicate_weights
            return int(np.linalg.matrix_rank(gram, hermitian=True, rtol=_REPLICATE_RANK_TOLERANCE**2)) - 1
        stage = self.stages[0]
        clusters = np.flatnonzero(np.bincount(stage.clusters, self.weights))
        return len(clusters) - int(np.count_nonzero(np.bincount(stage.strata[clusters])))

    def compute_residual_dof(self, slope_count: int) -> float:
        """Return the degrees of freedom of a regression's t tests: `dof - slope_count`, as in R's `svyglm`.

        It is `dof` itself if that was given, or if the difference is not positive, where R has no tests.
        """
        return self.dof - slope_count if self.fixed_dof is None and self.dof > slope_count else self.dof

    def compute_total_covariance(self, scores: Array) -> Array:
        """Return the design-based covariance of `scores.sum(0)`, for `(row, column)` scores that include the weights.

        It is Σₕ (1 - fₕ) nₕ / (nₕ - 1) Σᵢ (tₕᵢ - t̄ₕ)(tₕᵢ - t̄ₕ)ᵀ over the totals t of the nₕ clusters of each stratum h,
        summed over the stages (Särndal, Swensson and Wretman, 1992, section 4.3), or the spread of the replicates.
        """
        if self.replicates is None:
            deviations = [stage.compute_deviations(scores) for stage in self.stages]
        else:
            deviations = [self.replicates.compute_deviations(self.replicates.factors.T @ scores, scores.sum(0))]
        return np.sum([values.T @ values for values in deviations], axis=0)

    def compute_cluster_imbalance(self, values: Array) -> Array:
        """Return Σ tᵢ tᵢᵀ over the first-stage totals t of `values`, minus that of `dof + 1` equal totals.

        With the factor (dof + 1) / dof, it is the covariance of the total in an unstratified design. Replicate weights
        do not identify the clusters, so they give that covariance.
        """
        if self.replicates is not None:
            return self.compute_total_covariance(values.astype(float, copy=False))
        stage = self.stages[0]
        cluster_totals = sum_by_code(values, stage.clusters, len(stage.strata))
        total = cluster_totals.sum(0)
        return (cluster_totals.T @ cluster_totals * (self.dof + 1) - np.outer(total, total)) / self.dof
