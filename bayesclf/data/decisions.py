"""Decision rules: the positive class, probability thresholds and misclassification costs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from ..exceptions import DataError
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.validation import check_in_range


@runtime_checkable
class ThresholdResult(Protocol):
    """An evaluation result with a `threshold` for the class `positive`, which can be passed as `threshold=`."""

    threshold: float
    positive: Hashable
    is_probability: bool  # False for a threshold on raw scores


def get_positive_index(classes: Array, positive: Hashable, order: Sequence[Hashable] = ()) -> int | None:
    """Return the index in `classes` of the positive class.

    If `positive` is None, it is the later of two classes in `order`, or else the second. More than two have no default.

    Examples
    --------
    >>> get_positive_index(np.array(["case", "control"]), None, order=["control", "case"])
    0
    """
    labels = classes.tolist()
    if positive is not None:
        if positive not in labels:
            hint = " scikit-learn's meta-estimators number the labels in sorted order." if labels == [0, 1] else ""
            raise DataError(f"positive={positive!r} is not a class. Use one of {format_values(labels)}.{hint}")
        return labels.index(positive)
    if len(labels) != 2:
        return None
    return int(order.index(labels[1]) > order.index(labels[0])) if set(labels) <= set(order) else 1


def get_ascending_indices(classes: Array, order: Sequence[Hashable]) -> list[int]:
    """Return the indices that sort `classes` by `order`, or 0, 1, ... if `order` is empty."""
    labels = classes.tolist()
    return [labels.index(label) for label in order if label in labels] or list(range(len(labels)))


def resolve_threshold(threshold: Any, positive: Hashable) -> tuple[float, Hashable]:
    """Return a number or a `ThresholdResult` as a probability and its class. Infinity predicts no row as positive."""
    if isinstance(threshold, ThresholdResult):
        if positive is not None and positive != threshold.positive:
            raise ValueError(
                f"threshold was chosen for the class {threshold.positive!r}, but positive={positive!r}. "
                "Omit `positive`."
            )
        if not threshold.is_probability:
            raise ValueError(
                "threshold was chosen for raw scores, not probabilities. Compare the scores with its .threshold."
            )
        threshold, positive = threshold.threshold, threshold.positive
    if not (isinstance(threshold, float) and threshold == np.inf):
        check_in_range("threshold", threshold, 0, 1, closed=True)
    return float(threshold), positive


def decide_classes(
    probabilities: Array, positive_index: int | None, threshold: float | None = None, costs: Array | None = None
) -> Array:
    """Return the predicted class index for each row of the `(row, class)` `probabilities`.

    It is the most probable class or, given `costs` from `build_cost_matrix`, the one of least expected cost. Given
    `threshold`, it is the positive class wherever its probability is at least that. A tie goes to the positive class,
    and otherwise to the first.
    """
    class_count = probabilities.shape[1]
    if costs is None and threshold is None and class_count == 2:
        threshold = 0.5
    utility = probabilities if costs is None else -(probabilities[:, None] @ costs)[:, 0]
    if positive_index is None:
        return utility.argmax(1)
    is_positive = utility[:, positive_index] >= (utility.max(1) if threshold is None else threshold)
    if class_count == 2:
        return is_positive.astype(int) if positive_index else 1 - is_positive
    best_other_class = np.where(np.arange(class_count) == positive_index, -np.inf, utility).argmax(1)
    return np.where(is_positive, positive_index, best_other_class)


def build_cost_matrix(costs: Any, classes: Array, align: Callable[[Any, str], Any] | None = None) -> Array:
    """Return the `(truth, predicted)` costs, or `(row, truth, predicted)` if any cost is a column.

    Parameters
    ----------
    costs : mapping, Series, DataFrame or array-like
        A mapping is `{label: cost of missing it}` or `{(truth, predicted): cost}`, and any other error costs 1.
        A DataFrame or a matrix has the true classes in its rows.
    classes : ndarray of shape (n_classes,)
        The class labels.
    align : callable, optional
        `align(column, parameter_name)` validates a cost that is a column. Without it, such a cost raises `DataError`.

    Examples
    --------
    >>> build_cost_matrix({"ill": 5}, np.array(["ill", "well"])).tolist()
    [[0.0, 5.0], [1.0, 0.0]]
    """
    if isinstance(costs, Mapping | pd.Series | pd.DataFrame):
        matrix = _convert_cost_mapping(costs.stack() if isinstance(costs, pd.DataFrame) else costs, classes, align)
    else:
        entries = np.array(costs, dtype=object, ndmin=1)
        matrix = pd.to_numeric(entries.ravel(), errors="coerce").astype(float).reshape(len(entries), -1)
    if matrix.shape[-2:] != (len(classes),) * 2 or not np.isfinite(matrix).all():
        raise DataError(
            f"costs must be finite numbers, {len(classes)} by {len(classes)} with the true classes in rows. "
            "Or pass {label: cost of missing it}."
        )
    return matrix


def _convert_cost_mapping(costs: Any, classes: Array, align: Callable[[Any, str], Any] | None) -> Array:
    """Write the entries of the mapping `costs` into the matrix of 0-1 loss."""
    labels = classes.tolist()
    columns = {}
    for key, cost in costs.items():
        if np.ndim(cost):
            if align is None:
                raise DataError(f"costs[{key!r}] differs by row, which needs X in memory. Pass a single number.")
            columns[key] = np.asarray(align(cost, f"costs[{key!r}]"))
    row_shape = next(iter(columns.values())).shape if columns else ()
    matrix = np.tile(1 - np.eye(len(labels)), (*row_shape, 1, 1))
    for key, cost in costs.items():
        values = pd.to_numeric(columns.get(key, [cost]), errors="coerce").astype(float)
        values = values[:, None] if key in columns else values
        if key in labels:
            matrix[..., labels.index(key), np.arange(len(labels)) != labels.index(key)] = values
        elif isinstance(key, tuple) and len(key) == 2 and all(label in labels for label in key):
            matrix[..., labels.index(key[0]), [labels.index(key[1])]] = values
        else:
            raise DataError(
                f"costs has the key {key!r}. Use a label or a (truth, predicted) pair from {format_values(labels)}."
            )
    return matrix
