"""Nearest-neighbour search, and the weighted class proportions among a query's k nearest training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...data.sparse import Matrix
from ...utils.arrays import Array
from ...utils.parallel import split_rows

_MAX_TREE_DIMENSIONS = 10  # empirical: above this, a k-d tree is slower than brute force
_MIN_SORTED_QUERIES = 10_000  # empirical: from here on, cache hits repay the cost of sorting the queries
# Empirical: with fewer points, loading Numba costs more than it saves; with more neighbours, insertion is slow.
_MIN_COMPILED_POINTS, _MAX_COMPILED_NEIGHBOURS = 8000, 300
_TIE_TOLERANCE = 1e-9  # the relative difference of squared distances that is attributed to rounding


def _build_tree(points: Array) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, leafsize=24, balanced_tree=False)


@dataclass(frozen=True)
class NeighbourIndex:
    """The distinct training points, with the total weight of each class at each."""

    points: Matrix  # (point, dimension)
    counts: Array  # (point, class)
    max_points_per_neighbour: float = 8  # empirical: bounds the search where the weights are much smaller than 1

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}  # without the cached search structures

    @property
    def _uses_tree(self) -> bool:
        return self.points.shape[1] <= _MAX_TREE_DIMENSIONS and not sparse.issparse(self.points)

    @property
    def nanoseconds_per_query(self) -> float:
        """An empirical estimate of the search time."""
        n_points, n_dimensions = self.points.shape
        if sparse.issparse(self.points):
            return 10 * n_points + self.points.nnz
        return 500 * 1.8**n_dimensions if self._uses_tree else n_points * (1 + n_dimensions / 40)

    @cached_property
    def _tree(self) -> Any:
        return _build_tree(self.points)

    @property
    def spatial_order(self) -> Array:
        """An order of `points` that keeps near ones together, so that consecutive queries share cached tree nodes."""
        return self._tree.indices if self._uses_tree else np.arange(len(self.counts))

    def find_nearest(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        """Return the `(query, count)` distances and indices of the nearest points."""
        is_large = len(self.counts) >= _MIN_COMPILED_POINTS and not sparse.issparse(self.points)
        search = self._compiled_search if is_large and count <= _MAX_COMPILED_NEIGHBOURS else self._library_search
        return search(queries, count)

    @cached_property
    def _compiled_search(self) -> Callable[[Array, int], tuple[Array, Array]]:
        from .compiled_search import make_exhaustive_search, make_tree_search

        return (make_tree_search if self._uses_tree else make_exhaustive_search)(self.points)

    @cached_property
    def _library_search(self) -> Callable[[Matrix, int], tuple[Array, Array]]:
        if self._uses_tree:
            return lambda queries, count: self._tree.query(queries, np.arange(1, count + 1))
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(algorithm="brute").fit(self.points).kneighbors

    def compute_votes(self, queries: Matrix, k_values: Array, left_out_weight: Array | None = None) -> Array:
        """Return the `(k, class, query)` class proportions among the nearest points whose weights sum to k.

        `k_values` is ascending. Points that are tied at the k-th distance share the remaining weight. If the queries
        are training rows, `left_out_weight` is the `(class, query)` weight to remove from their own point.
        """
        n_classes, query_count = self.counts.shape[1], queries.shape[0]
        votes = np.empty((len(k_values), n_classes, query_count))
        is_sorted = self._uses_tree and query_count > _MIN_SORTED_QUERIES
        pending = _build_tree(queries).indices if is_sorted else np.arange(query_count)
        n_nearest = int(k_values.max()) + 1 + (left_out_weight is not None)
        while len(pending):  # widen the search for the queries with many ties or small weights
            n_nearest, unresolved = min(n_nearest, len(self.counts)), []
            for indices in (pending[chunk] for chunk in split_rows(len(pending), n_nearest * n_classes // 16)):
                weight = None if left_out_weight is None else left_out_weight[:, indices]
                votes[..., indices], is_resolved = self._count_votes(queries[indices], k_values, weight, n_nearest)
                unresolved.append(indices[~is_resolved])
            pending, n_nearest = np.concatenate(unresolved), 4 * n_nearest
        return votes

    def _count_votes(
        self, queries: Matrix, k_values: Array, left_out_weight: Array | None, n_nearest: int
    ) -> tuple[Array, Array]:
        """Return the votes among the `n_nearest` points, and a mask of the queries for which those were enough."""
        distances, indices = self.find_nearest(queries, n_nearest)
        query_count = len(indices)
        cumulative = np.zeros((self.counts.shape[1], query_count, n_nearest + 1))  # the weight before each neighbour
        np.cumsum(self.counts.T.take(indices, axis=1), axis=2, out=cumulative[..., 1:])
        if left_out_weight is not None:
            cumulative = np.maximum(cumulative - left_out_weight[..., None], 0)
        total, squared_distances, query = cumulative.sum(0), distances**2, np.arange(query_count)
        rounding_error = 0 if self._uses_tree else 1e-14 * (queries * queries).sum(1)  # of |x|² - 2 x·y + |y|²
        votes = []
        for k in k_values:
            max_points = int(min(self.max_points_per_neighbour * k + (left_out_weight is not None), n_nearest))
            required = np.minimum(k, total[:, max_points])
            position = (total[:, 1 : max_points + 1] >= required[:, None] * (1 - 1e-12)).argmax(1)
            tie_start, tie_stop = _locate_ties(squared_distances, position, rounding_error)
            nearer = cumulative[:, query, tie_start]
            tied = cumulative[:, query, tie_stop] - nearer
            tied_fraction = (required - total[query, tie_start]) / np.maximum(tied.sum(0), 1e-300)
            votes.append((nearer + tied_fraction * tied) / np.maximum(required, 1e-300))
        has_full_weight = (required == k) | (n_nearest > self.max_points_per_neighbour * k)  # for the largest k
        return np.array(votes), (n_nearest == len(self.counts)) | ((tie_stop < n_nearest) & has_full_weight)


def _locate_ties(squared_distances: Array, position: Array, rounding_error: Array | float) -> tuple[Array, Array]:
    """Return the start and stop of the entries in each ascending row that equal the one at `position`."""
    query, last = np.arange(len(position)), squared_distances.shape[1] - 1
    boundary = squared_distances[query, position]
    tolerance = _TIE_TOLERANCE * boundary + rounding_error
    lower, upper = boundary - tolerance, boundary + tolerance
    previous, following = (squared_distances[query, (position + step).clip(0, last)] for step in (-1, 1))
    tied = np.flatnonzero(((previous >= lower) & (position > 0)) | (following <= upper))
    start, stop = position.copy(), position + 1
    start[tied] = (squared_distances[tied] < lower[tied, None]).sum(1)
    stop[tied] = (squared_distances[tied] <= upper[tied, None]).sum(1)
    return start, stop
