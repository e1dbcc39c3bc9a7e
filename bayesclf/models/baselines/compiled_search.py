"""Exact nearest-neighbour search among many points. This module imports Numba, so import it on first use.

Each search keeps the `(query, neighbour)` squared distances in ascending order, with the indices of those points.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from numba import njit
from sklearn.neighbors import KDTree

from ...utils.arrays import Array
from ...utils.kernel_cache import USES_KERNEL_CACHE

type Search = Callable[[Array, int], tuple[Array, Array]]

_LEAF_SIZE = 40  # a leaf has up to twice as many points; empirical: trades distances against visits of nodes
_BALL_GROWTH = 1.4  # of the squared radius; empirical: trades insertions against repeated searches
_MAX_DEPTH = 64  # of a balanced tree
_QUERY_TILE, _POINT_TILE, _BLOCK = 512, 512, 64  # empirical: a tile's products fit the cache
_UNDERFLOW_MARGIN = 1e-30  # exceeds the error of float32 products that underflow


def make_tree_search(points: Array) -> Search:
    """Return a search in a k-d tree (Friedman, Bentley and Finkel, 1977), which scikit-learn builds."""
    _, order, nodes, bounds = KDTree(np.ascontiguousarray(points), _LEAF_SIZE).get_arrays()
    columns, ranges = np.ascontiguousarray(points[order].T), np.c_[nodes["idx_start"], nodes["idx_end"]]
    boxes = np.ascontiguousarray(bounds.swapaxes(0, 1))

    def search(queries: Array, count: int) -> tuple[Array, Array]:
        squares, indices = np.full((len(queries), count), np.inf), np.zeros((len(queries), count), np.intp)
        _search_tree(np.ascontiguousarray(queries), columns, ranges, boxes, squares, indices)
        return np.sqrt(squares), order[indices]

    return search


def make_exhaustive_search(points: Array) -> Search:
    """Return a search that screens every point in float32, and computes the remaining distances in float64.

    For d dimensions, (1 − δ)(|x|² + |y|²) − 2 x·y with δ = (d + 4) ε is below |x − y|² despite rounding at precision ε.
    """
    points, scale = np.ascontiguousarray(points), np.abs(points).max()  # the scale prevents overflow
    scaled_points = (points / scale).astype(np.float32)
    factor = (1 - (points.shape[1] + 4) * float(np.finfo(np.float32).eps)) / 2
    point_terms = (factor * np.vecdot(points, points) / scale**2).astype(np.float32)

    @np.errstate(over="ignore", invalid="ignore")
    def search(queries: Array, count: int) -> tuple[Array, Array]:
        squares, indices = np.full((len(queries), count), np.inf), np.zeros((len(queries), count), np.intp)
        queries = np.ascontiguousarray(queries)
        scaled_queries = (queries / scale).astype(np.float32)
        query_terms = factor * np.vecdot(queries, queries) / scale**2 - _UNDERFLOW_MARGIN
        for first, start in product(range(0, len(queries), _QUERY_TILE), range(0, len(points), _POINT_TILE)):
            rows, tile = slice(first, first + _QUERY_TILE), slice(start, start + _POINT_TILE)
            products = scaled_queries[rows] @ scaled_points[tile].T
            terms = query_terms[rows], point_terms[tile], 0.5 / scale**2
            _search_tile(queries[rows], points, start, products, *terms, squares[rows], indices[rows])
        return np.sqrt(squares), indices

    return search


@njit(cache=USES_KERNEL_CACHE, nogil=True, inline="always")
def _insert_neighbour(squares: Array, indices: Array, query: int, end: int, square: float, index: np.integer) -> None:
    """Insert a neighbour of `query` in order, and overwrite the one at position `end`."""
    position, one = np.uintp(end), np.uintp(1)  # an unsigned index needs no check for a negative value
    while position and squares[query, position - one] > square:
        squares[query, position] = squares[query, position - one]
        indices[query, position] = indices[query, position - one]
        position -= one
    squares[query, position], indices[query, position] = square, index


@njit(cache=USES_KERNEL_CACHE, nogil=True, inline="always")
def _compute_box_distance(queries: Array, query: int, boxes: Array, node: int) -> float:
    """Return the squared distance from a query to the bounding box of a node."""
    total = 0.0
    for axis in range(queries.shape[1]):
        value = queries[query, axis]
        gap = max(boxes[node, 0, axis] - value, value - boxes[node, 1, axis], 0.0)
        total += gap * gap
    return total


@njit(cache=USES_KERNEL_CACHE, nogil=True)
def _search_tree(queries: Array, columns: Array, ranges: Array, boxes: Array, squares: Array, indices: Array) -> None:
    """Search depth first, the nearer child first. Node i has the children 2i + 1 and 2i + 2.

    A query first searches a slightly larger ball than the previous one's, and everywhere if that is too small.
    """
    pending_nodes, pending_squares = np.empty(_MAX_DEPTH, np.intp), np.empty(_MAX_DEPTH)
    leaf_squares = np.empty((ranges[len(ranges) // 2 :, 1] - ranges[len(ranges) // 2 :, 0]).max())
    query, bound, count = 0, np.inf, squares.shape[1]
    while query < len(queries):
        pending_nodes[0], pending_squares[0], depth, found_count = 0, 0.0, 1, 0
        while depth:
            depth -= 1
            node = pending_nodes[depth]
            if pending_squares[depth] >= bound:
                continue
            if node < len(ranges) // 2:
                left = _compute_box_distance(queries, query, boxes, 2 * node + 1)
                right = _compute_box_distance(queries, query, boxes, 2 * node + 2)
                pending_nodes[depth], pending_squares[depth] = 2 * node + 1 + (left <= right), max(left, right)
                pending_nodes[depth + 1], pending_squares[depth + 1] = 2 * node + 1 + (left > right), min(left, right)
                depth += 2
                continue
            start, size = np.uintp(ranges[node, 0]), np.uintp(ranges[node, 1] - ranges[node, 0])
            leaf_squares[:] = 0
            for axis in range(queries.shape[1]):
                value = queries[query, axis]
                for offset in range(size):  # unsigned indices let LLVM vectorise this loop
                    leaf_squares[offset] += (columns[axis, start + offset] - value) ** 2
            for offset in range(size):
                if leaf_squares[offset] < bound:
                    found_count = min(found_count + 1, count)
                    _insert_neighbour(squares, indices, query, found_count - 1, leaf_squares[offset], start + offset)
                    bound = squares[query, -1] if found_count == count else bound
        is_complete = found_count == count or bound == np.inf
        query, bound = query + is_complete, _BALL_GROWTH * bound if is_complete else np.inf


@njit(cache=USES_KERNEL_CACHE, nogil=True, fastmath={"reassoc"})
def _search_tile(
    queries: Array,
    points: Array,
    start: int,
    products: Array,
    query_terms: Array,
    point_terms: Array,
    unit: float,
    squares: Array,
    indices: Array,
) -> None:
    """Search the points from `start`. The terms minus `products` are lower bounds of squared distances × `unit`."""
    for query in range(len(queries)):
        for first in range(0, len(point_terms), _BLOCK):
            bound, has_candidate = np.float32(unit * squares[query, -1] - query_terms[query]), False
            block = range(np.uintp(first), np.uintp(min(first + _BLOCK, len(point_terms))))
            for offset in block:
                has_candidate |= not point_terms[offset] - products[query, offset] > bound
            if not has_candidate:
                continue
            for offset in block:
                if not point_terms[offset] - products[query, offset] > bound:
                    index, square = start + np.intp(offset), 0.0
                    for axis in range(queries.shape[1]):
                        square += (points[index, axis] - queries[query, axis]) ** 2
                    if square < squares[query, -1]:
                        _insert_neighbour(squares, indices, query, squares.shape[1] - 1, square, index)
