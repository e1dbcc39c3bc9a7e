"""Clusters of the levels of a factor that has too many for a conditional model with terms for each.

The model is P(level | predictors) = P(cluster | predictors) P(level | cluster). It leaves only the confounding within
clusters, which vanishes if their levels agree either in the predictors or in the label. So k-means clusters the levels
by their means of both.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ...utils.arrays import Array
from .grid import FeatureGrid

MAX_UNCLUSTERED_LEVELS = 64  # the imputations of a row are enumerated up to this count
CLUSTER_COUNT = 20  # the most levels whose terms are screened one by one
_PRIOR_ROW_COUNT = 2  # shrinks the mean of a rare level to the overall one


@dataclass(frozen=True)
class LevelClusters:
    """The `(level,)` cluster index of each level, and its marginal probability."""

    indices: Array
    probabilities: Array

    @classmethod
    def fit(cls, grid: FeatureGrid, levels: Array, weights: Array, blocks: list[Array]) -> Self:
        """Cluster the levels of `grid` by their means of the `(row, column)` `blocks`, which have equal influence.

        `levels` is each row's level, or -1 if it is missing.
        """
        from sklearn.cluster import KMeans

        observed = np.flatnonzero(levels >= 0)
        membership = sparse.csr_array((weights[observed], (levels[observed], observed)), (len(grid), len(levels)))
        counts, coordinates = membership.sum(1) + _PRIOR_ROW_COUNT * weights.mean(), []
        for block in blocks:
            means = membership @ (block - np.average(block, 0, weights)) / counts[:, None]
            total_variance = grid.probabilities @ np.vecdot(means, means)
            coordinates.append(means / np.sqrt(total_variance or 1))
        points = np.hstack([np.zeros((len(grid), 1)), *coordinates])
        cluster_count = min(CLUSTER_COUNT, len(np.unique(points, axis=0)))
        indices = KMeans(cluster_count, random_state=0).fit_predict(points, sample_weight=grid.probabilities)
        return cls(np.unique(indices, return_inverse=True)[1], grid.probabilities)

    @property
    def grid(self) -> FeatureGrid:
        """The grid whose bins are the clusters."""
        return FeatureGrid(np.bincount(self.indices, self.probabilities))

    def to_clusters(self, levels: Array) -> Array:
        """Return the cluster of each of `levels`. That of a new level is the number of clusters."""
        return np.r_[self.indices, self.indices.max() + 1].take(np.minimum(levels, len(self.indices)))

    def select_levels(self, clusters: Array, fractions: Array) -> Array:
        """Return the level at each cumulative probability `fractions` within each of `clusters`."""
        order, sizes = self.indices.argsort(kind="stable"), self.grid.probabilities
        positions = sizes.cumsum()[clusters] - sizes[clusters] * (1 - fractions)
        return order[np.searchsorted(self.probabilities[order].cumsum()[:-1], positions)]
