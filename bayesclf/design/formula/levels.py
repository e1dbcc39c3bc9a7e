"""The labels by which a formula and its terms name the levels of a categorical column."""

from collections.abc import Hashable

import pandas as pd

from ...data.schema import Schema
from ...exceptions import DataError
from ...utils.formatting import format_values

_EPOCH = pd.Timestamp(0, unit="s")
_MILLISECONDS_PER_DAY = 86_400_000


def format_levels(schema: Schema, column: Hashable, levels: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """Return the labels of `levels`. Dates and durations, which are stored in days, get their text form."""
    if column not in schema.temporal:
        return levels
    days = [level for level in levels if isinstance(level, int | float)]
    durations = pd.to_timedelta([round(day * _MILLISECONDS_PER_DAY) for day in days], unit="ms")
    labels = (durations + _EPOCH if schema.temporal[column] == "dates" else durations).astype(str)
    return (*labels, *levels[len(days) :])  # the level of missing values is last


def find_level(name: str, schema: Schema, column: Hashable, literal: Hashable) -> Hashable:
    """Return the level of `column` that `literal`, in the part `name` of a formula, equals or is the label of."""
    if column not in schema.levels:
        raise DataError(
            f"{name} in formula compares column {column!r} with {literal!r}, but the column is not categorical. "
            "Write a number without quotes, or convert the column to a category."
        )
    levels = schema.levels[column]
    labels = format_levels(schema, column, levels)
    for candidates, key in (labels, literal), (tuple(map(str, labels)), str(literal)):
        if key in candidates:
            return levels[candidates.index(key)]
    raise DataError(
        f"{name} in formula names the level {literal!r}, which column {column!r} does not have. Use one of "
        f"{format_values(labels, 10)}."
    )
