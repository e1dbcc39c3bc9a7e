"""The linear map from rows to the totals that a `ClusterResampler` multiplies by random factors."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...data.survey_sample import SamplingStage, SurveySample
from ...utils.arrays import Array

_MAX_CLUSTER_COUNT = 500  # bounds memory; further clusters are merged at random, which keeps each one intact


def build_indicators(codes: Array, code_count: int, values: Array | None = None) -> sparse.csr_array:
    """Return the `(row, code)` matrix that has each row's value, by default 1, in the column of its code."""
    values = np.ones(len(codes)) if values is None else values
    return sparse.csr_array((values, codes.astype(int), np.arange(len(codes) + 1)), (len(codes), code_count))


def _merge_clusters(cluster_count: int) -> sparse.csr_array:
    """Return `(cluster, merged cluster)` indicators, which are the identity up to `_MAX_CLUSTER_COUNT` clusters."""
    if cluster_count <= _MAX_CLUSTER_COUNT:
        return build_indicators(np.arange(cluster_count), cluster_count)
    codes = np.random.default_rng(0).permutation(cluster_count) % _MAX_CLUSTER_COUNT
    return build_indicators(codes, _MAX_CLUSTER_COUNT)


class ClusterLoadings(NamedTuple):
    """The `(row, cluster)` matrix `direct − strata @ centring`, in factors that are linear in the row count.

    Each row sums to 1, so the clusters' totals partition the total of the sample. For independent groups the matrix
    is their indicators. For a survey, the totals are the design's scaled deviations, whose sum of squares is the
    design-based variance, and a last column has the remainder.
    """

    direct: Any  # (row, cluster): sparse, or dense for replicate weights
    strata: sparse.csr_array  # (row, stratum): indicators
    centring: sparse.csr_array  # (stratum, cluster)

    @classmethod
    def from_groups(cls, codes: Array) -> ClusterLoadings:
        """Return the indicators of the `(row,)` consecutive `codes`."""
        group_count = codes.max() + 1
        return cls._without_strata(build_indicators(codes, group_count) @ _merge_clusters(group_count))

    @classmethod
    def from_survey(cls, sample: SurveySample) -> ClusterLoadings:
        """Return the deviations of the replicate weights or of the clusters of each stage, and the remainder."""
        if (replicates := sample.replicates) is not None:
            deviations = replicates.compute_deviations(replicates.factors.T, np.ones(len(sample.weights))).T
            return cls._without_strata(np.column_stack([deviations, 1 - deviations.sum(1)]))
        direct, strata, centring = zip(*map(_factorise_stage, sample.stages), strict=True)
        merge = _merge_clusters(sum(len(stage.strata) for stage in sample.stages))
        deviations, means = sparse.hstack(direct) @ merge, sparse.block_diag(centring) @ merge
        return cls(
            sparse.hstack([deviations, sparse.csr_array(1 - deviations.sum(1)[:, None])], format="csr"),
            sparse.hstack(strata, format="csr"),
            sparse.hstack([means, sparse.csr_array(-means.sum(1)[:, None])], format="csr"),
        )

    @classmethod
    def _without_strata(cls, direct: Any) -> ClusterLoadings:
        row_count, cluster_count = direct.shape
        return cls(direct, sparse.csr_array((row_count, 0)), sparse.csr_array((0, cluster_count)))

    def sum_by_cluster(self, values: Any) -> Array:
        """Return the `(cluster, column)` totals of a sparse or dense `(row, column)` matrix."""
        by_column = sparse.csr_array(values.T)
        return (by_column @ self.direct - ((by_column @ self.strata) @ self.centring).toarray()).T

    def compute_row_factors(self, cluster_factors: Array) -> Array:
        """Return the `(row,)` multipliers of the weights that correspond to `(cluster,)` multipliers of the totals."""
        return self.direct @ cluster_factors - self.strata @ (self.centring @ cluster_factors)


def _factorise_stage(stage: SamplingStage) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    """Return `stage.compute_deviations` in the three factors of `ClusterLoadings`, for values whose total is 0.

    The deviation of a cluster is sqrt((1 − f) n / (n − 1)) times its total less the mean total of the n clusters of its
    stratum (Rao and Wu, 1988). The only cluster of a stratum is compared with the mean of all clusters, which is 0.
    """
    cluster_counts, scales = np.bincount(stage.strata), np.sqrt(stage.variance_factors)
    row_strata, mean_scales = stage.strata[stage.clusters], scales * (cluster_counts > 1) / cluster_counts
    return (
        build_indicators(stage.clusters, len(stage.strata), scales[row_strata]),
        build_indicators(row_strata, len(cluster_counts)),
        build_indicators(stage.strata, len(cluster_counts), mean_scales[stage.strata]).T.tocsr(),
    )
