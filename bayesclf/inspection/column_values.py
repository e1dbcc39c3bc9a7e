"""The values of a DataFrame column at which predictions are compared: its levels or its quartiles."""

from collections.abc import Hashable
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from ..utils.arrays import Array
from ..utils.formatting import format_number


def format_value(value: Any) -> str:
    """Format a level, a number, a date or a duration for a label."""
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    if isinstance(value, pd.Timedelta):
        return f"{format_number(value / pd.Timedelta(days=1))} days"
    return format_number(value) if isinstance(value, float) else str(value)


def get_levels(column: pd.Series) -> list[Any] | None:
    """Return the observed levels of a string, boolean or categorical column, or None for numbers and dates."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories().cat.categories.tolist()
    is_categorical = pd.api.types.infer_dtype(column, skipna=True) in ("string", "boolean")
    return sorted(column.dropna().unique().tolist()) if is_categorical else None


def convert_to_ordered(column: pd.Series) -> pd.Series:
    """Convert an object column without missing values to a numeric or datetime dtype."""
    values = column.infer_objects()
    if values.dtype.kind != "O" or not len(values):
        return values
    return pd.to_datetime(values) if isinstance(values.iloc[0], date) else pd.to_numeric(values)


def compute_quantile(values: pd.Series, weights: Array, probability: float) -> Any:
    """Return the linearly interpolated quantile of `values`, each repeated as often as `weights` says.

    This is type 7 of Hyndman and Fan (1996), the default of R and NumPy: the order statistic at the 0-based rank
    `probability * (n - 1)`. If a weight is below 1, all are rescaled so that the smallest is 1.
    """
    order = values.argsort().to_numpy()
    cumulative_counts = (weights[order] / min(weights.min(), 1)).cumsum()
    rank, fraction = divmod(float(probability * (cumulative_counts[-1] - 1)), 1)
    indices = np.searchsorted(cumulative_counts, [rank, rank + 1], "right").clip(max=len(values) - 1)
    below, above = values.iloc[order[indices]].tolist()
    return below + (above - below) * fraction


def compute_quartile_pair(column: pd.Series, sample_weight: Array | None) -> list[Any]:
    """Return the lower and upper quartiles of a numeric `column`, or its distinct values if it has at most two.

    If the quartiles are equal, as in a zero-inflated column, one is replaced by the median of the values above them or
    below them, whichever are more numerous.
    """
    weights = np.ones(len(column)) if sample_weight is None else sample_weight
    is_observed = column.notna().to_numpy() & (weights > 0)
    values, weights = convert_to_ordered(column[is_observed]), weights[is_observed]
    if values.nunique() <= 2:
        return sorted(values.unique())
    lower, upper = (compute_quantile(values, weights, probability) for probability in (0.25, 0.75))
    if lower != upper:
        return [lower, upper]
    in_larger_tail = max((values > lower).to_numpy(), (values < lower).to_numpy(), key=np.count_nonzero)
    return sorted([lower, compute_quantile(values[in_larger_tail], weights[in_larger_tail], 0.5)])


def compute_presence_pair(column: pd.Series, sample_weight: Array | None) -> list[Any]:
    """Return 0 and the lower median of the nonzero values of a numeric `column`, or 0 and 1 if it has none."""
    weights = np.ones(len(column)) if sample_weight is None else sample_weight
    values = pd.to_numeric(column).to_numpy(float, na_value=np.nan)
    if not (is_nonzero := (np.abs(values) > 0) & (weights > 0)).any():
        return [0.0, 1.0]
    return [0.0, float(np.quantile(values[is_nonzero], 0.5, weights=weights[is_nonzero], method="inverted_cdf"))]


def replace_column_values(frame: pd.DataFrame, name: Hashable, value: Any) -> pd.DataFrame:
    """Return a shallow copy of `frame` whose column `name` is `value` in every row.

    A categorical column keeps its dtype, on which the transformers of a pipeline may depend.
    """
    dtype, modified = frame[name].dtype, frame.copy(deep=False)
    is_category = isinstance(dtype, pd.CategoricalDtype) and value in dtype.categories
    modified[name] = pd.Series([value], dtype=dtype if is_category else None).repeat(len(frame)).array
    return modified
