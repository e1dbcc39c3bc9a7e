"""The main effects of an additive model: piecewise linear or categorical functions of single features."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import override

import numpy as np

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...utils.arrays import Array
from .base import Term


@dataclass(frozen=True)
class FeatureBasis:
    """Basis functions of the feature `column`, given by their `(node, function)` `node_values`.

    The nodes are the feature's levels; or `knots`, between which the functions are linear and beyond which they are
    constant; or, for a missingness indicator, "observed" and "missing". That is a numeric feature without knots, or a
    categorical one with `marks_missing_level`.
    """

    column: Hashable
    node_values: Array
    knots: Array | None = None
    marks_missing_level: bool = False

    @property
    def size(self) -> int:
        """The number of functions."""
        return int(self.node_values.shape[1])

    def is_missingness_indicator(self, schema: Schema) -> bool:
        """Return whether the nodes are "observed" and "missing"."""
        return self.marks_missing_level if self.column in schema.levels else self.knots is None

    def evaluate(self, schema: Schema, rows: EncodedData) -> Array:
        """Return the `(row, function)` values."""
        if self.is_missingness_indicator(schema):
            index = schema.get_mask_index(self.column)
            was_missing = np.zeros(len(rows), bool) if rows.was_missing is None else rows.was_missing[:, index]
            return self.node_values[was_missing.astype(int)]
        if self.knots is None:
            return self.node_values[schema.get_codes(rows, self.column)]
        position = np.interp(schema.get_column(rows, self.column), self.knots, np.arange(len(self.knots)))
        left = np.minimum(position.astype(int), len(self.knots) - 2)
        return self.node_values[left] + (position - left)[:, None] * np.diff(self.node_values, axis=0)[left]


@dataclass(frozen=True)
class AdditiveTerm(Term):
    """The concatenated bases of several features."""

    name: str
    schema: Schema
    bases: tuple[FeatureBasis, ...]

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [(basis.column,) for basis in self.bases for _ in range(basis.size)]

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        return np.hstack([np.empty((len(rows), 0)), *(basis.evaluate(self.schema, rows) for basis in self.bases)])
