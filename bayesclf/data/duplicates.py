"""A test of whether identical rows are copies of one observation, or are equal by chance.

With a few categorical features, independent rows are often equal, so predicting a row from an equal one is valid. With
continuous features they are not, so such a prediction leaks the target.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from ..utils.arrays import Array, compute_stride, group_identical_rows, safe_divide
from .aggregates import cross_tabulate
from .sparse import Matrix

_MAX_RANDOM_DUPLICATES = 0.05  # expected per row; empirical: trades undetected copies against merged independent rows
_MAX_SAMPLE_ROWS = 5000  # bounds the time of estimating each column's collision probability
_MIN_EXCESS_RATIO = 2  # of observed to chance duplicates; a fully crossed table with replicates has about 1.6
_MAX_NEIGHBOUR_QUERIES = 1000  # bounds the time of the nearest-neighbour search
_MIN_Z = 3  # for the difference of two Poisson counts


def are_random_duplicates_rare(features: Matrix, labels: Array) -> bool:
    """Return whether an independent new row would rarely equal one of the `(row, column)` `features`.

    It is false if many equal rows have different `labels`, or if `_estimate_random_duplicates` is large.
    """
    distinct_feature_count = len(group_identical_rows(features)[0])
    distinct_rows, _ = group_identical_rows(features, labels[:, None].astype(float))
    if len(distinct_rows) - distinct_feature_count > _MAX_RANDOM_DUPLICATES * len(distinct_rows) / 2:
        return False
    return _estimate_random_duplicates(features, distinct_rows, _MAX_RANDOM_DUPLICATES) < _MAX_RANDOM_DUPLICATES


def estimate_copy_count(features: Matrix, labels: Array, counts: Array | None = None) -> float:
    """Return how many identical rows are one observation: 1, an integer, or inf for all. `counts` are frequencies.

    It is inf if chance duplicates are rare. Otherwise there are copies only if the labels are those of copies, and
    either all frequencies have a common divisor, which is returned, or duplicates are more frequent than independent
    columns would make them.
    """
    if are_random_duplicates_rare(features, labels):
        return np.inf
    first_rows, groups = group_identical_rows(features)
    class_counts = cross_tabulate(groups, labels, counts, (len(first_rows), labels.max() + 1))
    copy_count = 1.0 if (class_counts % 1).any() else float(np.gcd.reduce(class_counts.astype(int), None))
    if copy_count == 1:
        distinct_rows, _ = group_identical_rows(features, labels[:, None].astype(float))
        expected_rate = -np.expm1(-_estimate_random_duplicates(features, distinct_rows))  # P(Poisson count > 0)
        if np.mean(class_counts.sum(1) >= 2) <= _MIN_EXCESS_RATIO * expected_rate:
            return 1
        copy_count = np.inf
    return copy_count if len(first_rows) > 1 and _have_copied_labels(features[first_rows], class_counts) else 1


def _estimate_random_duplicates(features: Matrix, distinct_rows: Array, cutoff: float = 0) -> float:
    """Return the expected number of chance duplicates of a row, or an upper bound if that is below `cutoff`.

    It is (n - 1) ∏ⱼ pⱼ for the n `distinct_rows`, where pⱼ is the probability that two of them agree in column j.
    """
    sample = distinct_rows[:: 1 + len(distinct_rows) // _MAX_SAMPLE_ROWS]
    expected_duplicates = len(distinct_rows) - 1.0
    for pair_count in _count_equal_pairs(features, sample):
        # The fraction of ordered pairs that agree, with one added pair so that it is never 0.
        expected_duplicates *= float(pair_count + 2) / (len(sample) * (len(sample) - 1) + 2)
        if expected_duplicates < cutoff:
            break
    return expected_duplicates


def _have_copied_labels(points: Matrix, class_counts: Array) -> bool:
    """Return whether rows at one of the distinct `points` differ in label far less than from the nearest other's.

    Independent rows differ about as often in both cases, and copies never do. So if the first rate is under half of
    the second, most duplicates are copies. `class_counts` is `(point, class)`.
    """
    from sklearn.neighbors import NearestNeighbors  # slow to import
    from sklearn.preprocessing import scale

    totals = class_counts.sum(1)
    repeated = np.flatnonzero(totals >= 2)
    repeated = repeated[:: compute_stride(len(repeated), _MAX_NEIGHBOUR_QUERIES)]
    points = points.astype(float)
    np.nan_to_num(points.data if sparse.issparse(points) else points, copy=False, posinf=0, neginf=0)
    points = scale(points, with_mean=not sparse.issparse(points))
    neighbours = NearestNeighbors(algorithm="brute").fit(points).kneighbors(points[repeated], 2, False)
    nearest = np.where(neighbours[:, 0] == repeated, neighbours[:, 1], neighbours[:, 0])
    proportions, sizes = safe_divide(class_counts, totals[:, None]), totals[repeated]
    within_conflicts = ((1 - (proportions[repeated] ** 2).sum(1)) * sizes / (sizes - 1)).sum()
    between_conflicts = (1 - np.vecdot(proportions[repeated], proportions[nearest])).sum()
    is_significant = between_conflicts - within_conflicts > _MIN_Z * np.sqrt(between_conflicts + within_conflicts)
    return bool(is_significant and within_conflicts < between_conflicts / 2)


def _count_equal_pairs(features: Matrix, sample: Array) -> Iterable[float]:
    """Return, for each column, the number of ordered pairs of the rows `sample` that have the same value in it."""
    if not sparse.issparse(features):
        value_counts = (np.unique(column[sample], return_counts=True)[1] for column in features.T)
        return (float(counts @ (counts - 1)) for counts in value_counts)
    matrix, width = features[sample], features.shape[1]
    first_entries, groups = group_identical_rows(np.c_[matrix.indices, matrix.data])
    counts, zero_counts = np.bincount(groups), len(sample) - np.bincount(matrix.indices, minlength=width)
    return np.bincount(matrix.indices[first_entries], counts * (counts - 1), width) + zero_counts * (zero_counts - 1)
