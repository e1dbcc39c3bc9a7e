"""The functions that exported Python source calls. They are copied into it, so they import nothing from bayesclf."""

from __future__ import annotations

import datetime
import math
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np


def select_columns(X: Any, names: list[Any], by_name: bool) -> dict[Any, Any]:
    """Return the columns `names` of a table, of a dict of columns or of one row's values, or of a 2-D array."""
    if not (by_name and (isinstance(X, Mapping) or hasattr(X, "columns"))):
        X = [list(X.values())] if isinstance(X, Mapping) and not any(map(np.ndim, X.values())) else X
        matrix = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if matrix.ndim != 2 or matrix.shape[1] != len(names):
            raise ValueError(f"X has shape {matrix.shape}, but must have the {len(names)} columns {names}.")
        return {name: matrix[:, index] for index, name in enumerate(names)}
    labels = {convert_label(label): label for label in getattr(X, "columns", X)}
    if absent := [name for name in names if name not in labels]:
        raise ValueError(f"X lacks the columns {absent}.")
    columns = {name: X[labels[name]] for name in names}
    columns = {name: values if np.ndim(values) else [values] for name, values in columns.items()}
    if len({len(values) for values in columns.values()}) > 1 or any(np.ndim(v) > 1 for v in columns.values()):
        raise ValueError("The columns of X must be 1-D, with distinct names and equal lengths.")
    return columns


def convert_label(label: Any) -> Any:
    """Return a level or a name as a value that has a literal. An interval or a date, for example, becomes its text."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if label is None or type(label) in (str, bytes, bool, int, float) else str(label)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NA, NaT or a blank string."""
    return not value.strip() if isinstance(value, str) else str(value) in ("None", "nan", "NaN", "<NA>", "NaT")


def read_numbers(name: Any, values: Any) -> Any:
    """Return a numeric column as floats. The equation cannot integrate out a missing value, so that is an error."""
    array = np.asarray(values)
    if array.dtype.kind == "O" and not any(isinstance(value, (str, bytes)) for value in array):
        array = np.array([math.nan if is_missing(value) else value for value in array], dtype=float)
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise ValueError(f"Column {name!r} must contain finite numbers, and no missing value.")
    return array.astype(float)


def read_days(name: Any, values: Any, origin: Any) -> list[float]:
    """Return dates as days since the datetime `origin`, or durations as days if `origin` is a timedelta of 0."""

    def count_days(value: Any) -> float:
        if is_missing(value):
            return math.nan
        if isinstance(value, (np.datetime64, np.timedelta64)):
            value = value.astype(f"{value.dtype.kind}8[us]").item()
        if type(value) is datetime.date:
            value = datetime.datetime(value.year, value.month, value.day)
        return (value - origin) / datetime.timedelta(days=1)

    try:
        return [count_days(value) for value in values]
    except TypeError as error:
        raise ValueError(f"Column {name!r} must contain values that can be compared with {origin!r}.") from error


def normalise_spelling(level: Any) -> Any:
    """Return a key that is equal for two spellings of one level, as "New York" and "new  york", or "1" and "01"."""
    text = "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
    text = "".join(character for character in text if character.isprintable())
    return text.lstrip("+0").removesuffix(".0") if text.lstrip("+-").replace(".", "", 1).isdigit() else text


def read_levels(name: Any, values: Any, levels: list[Any], missing: list[Any], accepts_new: bool) -> Any:
    """Return a categorical column, with None for a new level. `missing` has the level of a missing value, if any."""
    known = {level: level for level in levels}
    spellings = {normalise_spelling(level) for level in levels if accepts_new and isinstance(level, str)}

    def read_level(value: Any) -> Any:
        if (level := convert_label(value)) in known:
            return known[level]
        if is_missing(value):
            if not missing:
                raise ValueError(f"Column {name!r} has a missing value, which the equation cannot integrate out.")
            return missing[0]
        is_misspelled = isinstance(level, str) and normalise_spelling(level) in spellings
        if not accepts_new or is_misspelled or isinstance(level, str) != isinstance(levels[0], str):
            raise ValueError(f"Column {name!r} has the unknown level {level!r}. Its levels include {levels[:10]}.")
        return None

    return np.array([read_level(value) for value in values], dtype=object)


def look_up(table: dict[Any, float], default: float | None, *columns: Any) -> Any:
    """Return the value of `table` for each row's combination of levels."""
    cells = np.stack(columns, axis=1, dtype=object).tolist()
    return np.array([table.get(tuple(cell), default) for cell in cells], dtype=float)


def check_cells(name: str, cells: list[Any], *columns: Any) -> None:
    """Raise `ValueError` if a row's combination of levels is not one of `cells`."""
    if np.isnan(look_up(dict.fromkeys(cells, 0.0), math.nan, *columns)).any():
        raise ValueError(f"X has a combination of levels for which {name} has no estimate. It has one for {cells}.")


def evaluate_spline(x: Any, knots: Any, coefficients: Any) -> Any:
    """Return a + b u + c u^2 + d u^3, where u is x minus the last knot not above it, and a to d are that knot's row.

    Below the first knot, the value is a + b u with the first row.
    """
    index = np.maximum(np.searchsorted(knots, x, side="right") - 1, 0)
    u, (a, b, c, d) = x - np.asarray(knots)[index], np.asarray(coefficients)[index].T
    return a + b * u + np.maximum(u, 0) ** 2 * (c + d * u)


def check_finite(eta: Any) -> None:
    """Raise `ValueError` if a transform is undefined in some row, as the logarithm of 0 is."""
    if not np.isfinite(eta).all():
        raise ValueError(f"A transform is undefined or infinite in row {np.nonzero(~np.isfinite(eta))[-1][0]} of X.")


def compute_softmax(scores: Any) -> Any:
    """Return the probabilities that are proportional to the exponentials of the `(row, class)` scores."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
