"""Support for labels that scikit-learn has replaced by their indices in sorted order.

`cross_val_predict`, `VotingClassifier`, `StackingClassifier` and `BaggingClassifier` apply a `LabelEncoder` before they
call `fit`, and pass no other information about the labels.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from ..exceptions import DataError
from ..utils.arrays import Array, compute_stride, group_identical_rows
from .duplicates import are_random_duplicates_rare
from .encoded import EncodedData
from .factors import sort_levels
from .sparse import stack_columns
from .statistics import SufficientStatistics

# Empirical: these trade the power and accuracy of `check_code_order` against its run time.
_MAX_ROWS, _MAX_COLUMNS = 5000, 200
_POWER_ITERATIONS = 20


def count_label_codes(y: Any) -> int:
    """Return k if `y` could be the output of `LabelEncoder`: a NumPy array of the integers 0 to k - 1. Else return 0.

    Examples
    --------
    >>> count_label_codes(np.array([2, 0, 1])), count_label_codes(np.array([1, 2])), count_label_codes([0, 1])
    (3, 0, 0)
    """
    if not (isinstance(y, np.ndarray) and y.dtype == np.intp and y.ndim == 1):
        return 0
    if not len(y) or y.min() != 0 or y.max() >= len(y):
        return 0
    counts = np.bincount(y)
    return len(counts) if counts.all() else 0


def get_label_codes(parameter: str, labels: Iterable[Hashable]) -> dict[Hashable, int]:
    """Map each of `labels` to the code that `LabelEncoder` gives it. Errors name `parameter`."""
    return {label: code for code, label in enumerate(sort_levels(parameter, labels))}


def check_code_order(statistics: SufficientStatistics, rows: EncodedData) -> None:
    """Raise `DataError` if the features contradict the order 0 < 1 < ... < k - 1 of the label codes.

    This is a likelihood-ratio test that the class scores of the first canonical correlation are monotone. With n rows
    and p columns, the statistic is (n - p - k/2) log((1 - R²_monotone) / (1 - R²)), where the factor is Bartlett's.
    The critical value approximates the simulated 99th percentile for features unrelated to the labels, which is the
    least favourable case.
    """
    rows = rows[:: compute_stride(len(rows), _MAX_ROWS)]
    if are_random_duplicates_rare(
        stack_columns([rows.numeric, rows.codes]), rows.labels
    ):  # copies are not independent evidence
        rows = rows[group_identical_rows(rows.numeric, rows.codes, rows.labels[:, None])[0]]
    columns = statistics.schema.non_reference_indices
    columns = columns[statistics.is_varying[columns]][: min(_MAX_COLUMNS, len(rows) // 4)]
    codes, labels, counts = np.unique(rows.labels, return_inverse=True, return_counts=True)
    if len(codes) < 3 or not len(columns):
        return
    features = np.nan_to_num(statistics.standardise_rows(rows, columns))
    features -= features.mean(0)
    indicators = (labels[:, None] == np.arange(len(codes))) / np.sqrt(counts)
    explained = indicators.T @ features @ np.linalg.lstsq(features, indicators)[0]
    r_squared, scores = np.linalg.eigh(explained)
    residual = max(1 - r_squared[-1], 1e-6)
    monotone_residual = max(1 - _maximise_monotone_r_squared(explained, counts), 1e-6)
    statistic = (len(rows) - len(columns) - len(codes) / 2) * np.log(monotone_residual / residual)
    critical_value = 1.5 * len(codes) + 2 * np.sqrt(len(columns) * (len(codes) - 2))
    if statistic > critical_value:
        implied_order = statistics.schema.classes[codes[np.argsort(scores[:, -1] / np.sqrt(counts))]]
        raise DataError(
            f"order=None reads y's codes 0 to {len(statistics.counts) - 1} as increasing, but X orders them "
            f"{implied_order.tolist()}. scikit-learn's cross_val_predict and meta-estimators replace labels by codes "
            "in alphabetical order, which discards an ordered category's order. Set order=[lowest, ..., highest] "
            "with the original labels."
        )


def _maximise_monotone_r_squared(explained: Array, counts: Array) -> float:
    """Return the largest R² of increasing class scores, by power iteration with an isotonic projection.

    `explained` is Yᵀ H Y, for the hat matrix H of the features and the class indicators Y scaled to unit norm.
    """
    root_counts, scores = np.sqrt(counts), np.arange(len(counts), dtype=float)
    for _ in range(_POWER_ITERATIONS):
        direction = root_counts * (scores - np.average(scores, weights=counts))
        if not (norm := np.linalg.norm(direction)):
            return 0.0
        direction /= norm
        scores = isotonic_regression(explained @ direction / root_counts, weights=counts).x
    return float(direction @ explained @ direction)
