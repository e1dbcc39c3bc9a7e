"""Categorical values as integer codes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import DROP_COLUMN, DataError
from ..utils.arrays import Array
from .checks import TO_NUMERIC_FIX

_NO_LEVEL = object()  # what the code -1 refers to; it is among no levels


@dataclass(frozen=True)
class Factor:
    """A categorical column, as in R."""

    codes: Array  # (row,): indices into `levels`, or -1 for a missing value
    levels: tuple[Hashable, ...]
    is_declared: bool = False  # whether `levels` are the categories of a category dtype

    def take(self, rows: Array) -> Factor:
        """Select `rows`, and drop the levels that no longer occur unless they are declared."""
        subset = replace(self, codes=self.codes[rows])
        return subset if self.is_declared else subset.recode(subset.get_observed_levels())

    def get_observed_levels(self) -> tuple[Hashable, ...]:
        """Return the levels that occur in at least one row."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return tuple(self.levels[code] for code in np.flatnonzero(counts))

    def recode(self, levels: tuple[Hashable, ...]) -> Factor:
        """Return the same values as codes into `levels`. A value that is not in `levels` becomes missing."""
        if levels == self.levels:
            return self
        return Factor(get_indices((*self.levels, _NO_LEVEL), levels)[self.codes], levels, self.is_declared)


def get_indices(values: Sequence[Hashable], sequence: Sequence[Hashable]) -> Array:
    """Return the index in `sequence` of each of `values`, or -1 if it is absent.

    Examples
    --------
    >>> get_indices(["b", "z"], ["a", "b"]).tolist()
    [1, -1]
    """
    index_by_value = {value: index for index, value in enumerate(sequence)}
    return np.array([index_by_value.get(value, -1) for value in values], dtype=np.intp)


def sort_levels(subject: str, levels: Any) -> tuple[Hashable, ...]:
    """Sort `levels`. If their types are not comparable, raise a `DataError` whose message starts with `subject`."""
    try:
        return tuple(sorted(levels))
    except TypeError:
        examples = {type(level).__name__: level for level in levels}
        types = " and ".join(f"{type_name} ({value!r})" for type_name, value in examples.items())
        is_mostly_numeric = 2 * sum(isinstance(level, int | float) for level in levels) > len(levels)
        raise DataError(
            f"{subject} mixes {types}. Convert it to one type, with pd.to_numeric or .astype('string').",
            TO_NUMERIC_FIX if is_mostly_numeric else ".astype('string')",
        ) from None


def factorise(subject: str, values: Any) -> Factor:
    """Encode a 1-D array or Series, with sorted levels unless they are declared. A blank string is missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return Factor(categorical.codes.astype(np.intp), tuple(categorical.categories.tolist()), is_declared=True)
    if (
        isinstance(values, np.ndarray)
        and len(values) == 1
        and type(values[0]) in (str, bool)
        and str(values[0]).strip()
    ):
        return Factor(np.zeros(1, dtype=np.intp), (values[0],))  # a hash table would take longer than a prediction
    try:
        codes, uniques = pd.factorize(values)
    except TypeError, NotImplementedError:
        raise DataError(
            f"{subject} contains lists, dicts or other containers. Each value must be a number or a string.",
            DROP_COLUMN,
        ) from None
    levels = tuple(level.item() if isinstance(level, np.generic) else level for level in uniques.tolist())
    non_blank_levels = [level for level in levels if not isinstance(level, str) or level.strip()]
    return Factor(codes, levels).recode(sort_levels(subject, non_blank_levels))
