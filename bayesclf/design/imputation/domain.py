"""The restriction of imputations to the values at which a formula's transforms are defined."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...exceptions import DataError
from ...utils.arrays import Array
from ...utils.formatting import format_values
from ..formula.expressions import (
    Expression,
    check_known_operations,
    evaluate_on_rows,
    is_defined,
    iterate_subexpressions,
    list_expression_columns,
)
from .imputations import Imputations

_PARTIAL_OPERATIONS = ("log", "log1p", "sqrt", "/", "**")


@dataclass(frozen=True)
class Domain:
    """The rows of `schema` on which all of the named `expressions` are finite."""

    schema: Schema
    expressions: tuple[tuple[Hashable, Expression], ...]

    def __post_init__(self) -> None:
        for _, expression in self.expressions:
            check_known_operations(expression)

    @classmethod
    def from_expressions(cls, schema: Schema, expressions: Iterable[tuple[Hashable, Expression]]) -> Self | None:
        """Return the domain of the named `expressions`, or None if they are defined everywhere."""
        restricted = tuple(
            (name, expression)
            for name, expression in expressions
            if any(operation in _PARTIAL_OPERATIONS for operation, *_ in iterate_subexpressions(expression))
        )
        return cls(schema, restricted) if restricted else None

    def find_valid(self, rows: EncodedData, imputations: Imputations) -> Array:
        """Return the indices of the `imputations` of `rows` that are in the domain. A row with none is an error."""
        is_valid = np.ones(len(imputations), dtype=bool)
        for name, expression in self.expressions:
            is_valid &= is_defined(str(name), expression, self.schema, imputations.rows)
            if not np.logical_or.reduceat(is_valid, imputations.starts).all():
                evaluate_on_rows(str(name), expression, self.schema, rows)  # raises if an observed value is the cause
                raise DataError(
                    f"{name} in formula is undefined in a row, for every plausible value of the missing ones among "
                    f"{format_values(list_expression_columns(expression))}. Compute {name} as a column of X, with NaN "
                    "where it is unknown, or remove the row."
                )
        return np.flatnonzero(is_valid)
