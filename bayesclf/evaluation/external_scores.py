"""Construction of `EvaluationData` from the scores that users pass to `evaluate_scores`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..data.checks import check_categorical_strings
from ..data.decisions import get_positive_index
from ..data.factors import get_indices, sort_levels
from ..data.labels import RowIndex, align_labels, make_label_array
from ..data.table import convert_to_pandas, format_row_location
from ..exceptions import DataError
from ..utils.arrays import Array, compute_stride
from ..utils.formatting import format_values
from .evaluation_data import MAX_DRAW_COUNT, EvaluationData, RowIndexMap, get_sample_weight, normalise_weights


def read_scores(
    y: Any, scores: Any, column_labels: Any, positive: Hashable, weight: Any, weight_type: str, raw: bool | None
) -> tuple[EvaluationData, Hashable]:
    """Return the data, with sorted classes, and the positive label if `positive` or a single column determines it.

    The parameters are those of `evaluate_scores`, where `column_labels` is `labels` and `weight_type` is `weights`.
    """
    scores = convert_to_pandas(scores)
    class_count = 2 if column_labels is None else len(column_labels)
    values, column_names = _convert_to_array(scores, len(y if np.ndim(y) else ()), class_count)
    has_index = isinstance(scores, pd.Series | pd.DataFrame) and len(scores) == len(values)
    rows = scores if has_index else values[..., 0]
    labels = align_labels(RowIndex.from_input(rows, "scores"), y, weight, weight_type)
    weight, weighting = normalise_weights(get_sample_weight(labels), weight_type)
    values = values if labels.row_indices is None else values[labels.row_indices]
    names = _resolve_column_labels(column_labels, column_names, labels.classes.tolist(), values.shape[1])
    are_probabilities = _detect_probabilities(values, raw)
    if values.shape[1] == 1:
        named_label, order = _get_named_label(scores, names), labels.order if column_labels is None else ()
        scored_index = get_positive_index(
            make_label_array(names), positive if named_label is None else named_label, order
        )
        names = names if scored_index else names[::-1]
        positive = names[1] if positive is None else positive
        values = np.concatenate([1 - values if are_probabilities else -values, values], axis=1)
    elif values.shape[1] == 2 and not are_probabilities and np.isfinite(values).all():
        values = values - values[:, ::-1]  # two logits are ranked by their difference
    classes = make_label_array(sort_levels("labels", names))
    values = values[:, get_indices(classes.tolist(), names)]
    data = EvaluationData(
        classes,
        labels.get_codes(classes, "Name every class with labels=[...]."),
        weight,
        weighting,
        values.mean(2),
        are_probabilities,
        draws=values[..., :: compute_stride(values.shape[2], MAX_DRAW_COUNT)] if values.shape[2] > 1 else None,
        row_map=RowIndexMap.from_input(y if isinstance(y, pd.Series) else rows, labels.row_indices),
    )
    return data, positive


def _resolve_column_labels(
    labels: Any, column_names: list[Any] | None, observed: list[Any], column_count: int
) -> list[Any]:
    """Return the class of each column: from `labels`, else from `column_names`, else the `observed` labels of y.

    For a single column, both classes are returned.
    """
    if labels is None and column_names is not None and set(observed) <= set(column_names):
        labels = column_names
    labels = observed if labels is None else np.array(list(labels), dtype=object).tolist()
    if column_count == len(labels) == 1:
        labels = [label for label in observed if label not in labels] + labels
    if len(set(labels)) != len(labels) or len(labels) != max(column_count, 2):
        raise DataError(
            f"scores has {column_count} column(s), for the labels {format_values(labels)}. Pass one column for each "
            "class, or only that of the positive class, and name all classes with labels=[...]."
        )
    return labels


def _detect_probabilities(values: Array, raw: bool | None) -> bool:
    """Return whether `(row, column, draw)` scores are probabilities, which may be rounded to two decimals."""
    if (is_missing := np.isnan(values).any((1, 2))).any():
        raise DataError(
            f"scores is missing (NaN) in {format_row_location(is_missing, None)}. Score those rows, or remove them."
        )
    is_valid = values.min() >= 0 and values.max() <= 1
    is_valid = is_valid and (values.shape[1] == 1 or np.abs(values.sum(1) - 1).max() <= 0.005 * values.shape[1] + 1e-9)
    if raw is not None and not raw and not is_valid:
        raise DataError("raw=False, but scores are not probabilities that sum to 1. Convert them, or drop raw=False.")
    return bool(is_valid and not raw)


def _get_named_label(scores: Any, labels: list[Hashable]) -> Hashable:
    """Return the one of `labels` that names a single column of scores, or None. The default name 0 does not count."""
    if isinstance(scores, pd.DataFrame | pd.Series):
        names = scores.columns.tolist() if scores.ndim == 2 else [scores.name]
        names = [name for name in names if isinstance(name, bool | np.bool_) or name != 0]
    else:
        coords = getattr(scores, "coords", {})  # of a DataArray; importing xarray is slow
        names = [coords[dim].item() for dim in coords if dim not in ("chain", "draw", "row") and coords[dim].size == 1]
    return names[0] if len(names) == 1 and names[0] in labels else None


def _convert_to_array(scores: Any, row_count: int, class_count: int) -> tuple[Array, list[Any] | None]:
    """Return `(row, column, draw)` scores, and the names of the columns if they have any."""
    column_names = scores.columns.tolist() if isinstance(scores, pd.DataFrame) else None
    dims = () if isinstance(scores, pd.DataFrame) else getattr(scores, "dims", ())  # of a DataArray
    if sample_dims := [dim for dim in dims if dim in ("chain", "draw", "sample")]:
        scores = scores.transpose(*sample_dims, *(["row"] if "row" in dims else []), ...)
        column_names = scores[scores.dims[-1]].to_numpy().tolist() if scores.ndim == len(sample_dims) + 2 else None
    try:
        is_pandas = isinstance(scores, pd.DataFrame | pd.Series)
        values = scores.to_numpy(float, na_value=np.nan) if is_pandas else np.asarray(scores, dtype=float)
    except TypeError, ValueError:
        check_categorical_strings("scores", pd.unique(np.ravel(np.array(scores, dtype=object)).astype(str)).tolist())
        raise DataError("scores must be numbers. Pass probabilities or raw scores, not predicted labels.") from None
    # The shape (row, row) is ambiguous. It is read as (draw, row), unless it is small enough to be (row, class).
    is_draws_by_rows = values.shape[-1:] == (row_count,) and row_count > max(class_count, 20 if values.ndim == 2 else 0)
    is_rows_by_classes = not sample_dims and values.shape[-2:-1] == (row_count,) and not is_draws_by_rows
    values = values if column_names is not None or is_rows_by_classes else values[..., None]
    if values.ndim < 2 or values.shape[-2] != row_count or not values.size:
        raise DataError(
            f"scores has shape {np.shape(scores)}, but y has {row_count:,} rows. Pass (rows,) or (rows, classes) "
            "for at least one row, with any axes of draws in front."
        )
    return np.moveaxis(values.reshape(-1, *values.shape[-2:]), 0, 2), column_names
