"""Arithmetic on columns. An expression is data, a nested tuple, and can name nothing outside `OPERATIONS`.

Its leaves are `("column", name)`, `("level", name, level)` and `("number", value)`. An operator takes two or more
operands, from left to right. `fit_transforms` turns `("scale", x)` and `("poly", x, degree)` into
`("polynomial", x, mean, sd, coefficients)`, and `("rcs", x, knots or their count)` into x and
`("restricted cubic", x, knots, index)`, which can be evaluated.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from ...data.encoded import Dataset, EncodedData
from ...data.schema import Schema
from ...data.statistics import compute_variance_divisor
from ...data.table import MAX_ABS_VALUE
from ...exceptions import DataError
from ...utils.arrays import Array
from ...utils.formatting import format_values
from .levels import find_level
from .restricted_spline import evaluate_basis_function, fit_knots

Expression = tuple[Any, ...]
FUNCTIONS = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
COMPARISONS |= {"==": np.equal, "!=": np.not_equal}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power} | COMPARISONS
OPERATIONS: dict[str, Any] = FUNCTIONS | OPERATORS
OPERATIONS["polynomial"] = lambda x, mean, sd, coefficients: polynomial.polyval((x - mean) / sd, coefficients)
OPERATIONS["restricted cubic"] = evaluate_basis_function
_LEAVES = ("column", "level", "number")
_MAX_GRAM_CONDITION = 1e12  # above it, the Cholesky factor in float64 has fewer than four correct digits


def _get_operands(expression: Expression) -> tuple[Expression, ...]:
    return () if expression[0] in _LEAVES else expression[1:] if expression[0] in OPERATORS else expression[1:2]


def iterate_subexpressions(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and all its subexpressions."""
    yield expression
    for operand in _get_operands(expression):
        yield from iterate_subexpressions(operand)


def list_expression_columns(expression: Expression) -> list[Hashable]:
    """Return the input columns that `expression` reads, in order of first use."""
    return list(dict.fromkeys(node[1] for node in iterate_subexpressions(expression) if node[0] in ("column", "level")))


def check_known_operations(expression: Expression) -> None:
    """Raise `ValueError` if `expression`, which may come from a file, has an operation outside `OPERATIONS`."""
    for operation, *_ in iterate_subexpressions(expression):
        if operation not in _LEAVES and operation not in OPERATIONS:
            raise ValueError(f"its formula contains the unknown transform {operation!r}")


def evaluate_expression(expression: Expression, read_leaf: Callable[[Expression], Any]) -> Any:
    """Evaluate `expression`, where `read_leaf` returns the values of a column or of a level's indicator."""
    if expression[0] in _LEAVES:
        return float(expression[1]) if expression[0] == "number" else read_leaf(expression)
    operation = OPERATIONS[expression[0]]
    operands = (evaluate_expression(operand, read_leaf) for operand in _get_operands(expression))
    with np.errstate(all="ignore"):
        values = reduce(operation, operands) if expression[0] in OPERATORS else operation(*operands, *expression[2:])
    return np.asarray(values, dtype=float)


def _read_leaf(name: str, schema: Schema, rows: EncodedData, leaf: Expression) -> Array:
    """Return the values of a column, or the indicator of a level, with NaN where the column is missing."""
    if leaf[1] not in schema.levels:
        return rows.numeric[:, schema.numeric_names.index(leaf[1])]
    codes, levels = schema.get_codes(rows, leaf[1]), schema.levels[leaf[1]]
    if leaf[0] == "level":
        return np.where(codes < 0, np.nan, codes == levels.index(leaf[2]))
    if text_levels := [level for level in levels if not isinstance(level, int | float)]:
        raise DataError(
            f"{name} in formula needs numbers, but column {leaf[1]!r} contains "
            f"{format_values(text_levels, 3)}. Convert it with pd.to_numeric, compare it with a level in "
            "quotes, or use it without a transform."
        )
    return np.where(codes < 0, np.nan, np.array(levels, dtype=float)[codes])


def is_defined(name: str, expression: Expression, schema: Schema, rows: EncodedData) -> Array:
    """Return whether `expression` has a finite value in each of the complete `rows`."""
    values = evaluate_expression(expression, partial(_read_leaf, name, schema, rows))
    return np.broadcast_to(np.abs(values) < MAX_ABS_VALUE, len(rows))


def evaluate_on_rows(name: str, expression: Expression, schema: Schema, rows: EncodedData) -> Array:
    """Return the `(row,)` values of `expression`, with NaN where one of its columns is missing.

    Any other value that is not finite raises a `DataError`, in which the expression is called `name`.
    """
    read_leaf = partial(_read_leaf, name, schema, rows)
    values = evaluate_expression(expression, read_leaf)
    values = values if isinstance(values, np.ndarray) and values.ndim else np.full(len(rows), values)
    if rows.is_complete and np.abs(values).max(initial=0) < MAX_ABS_VALUE:
        return values
    is_missing = np.zeros(len(rows), dtype=bool)
    for column in () if rows.is_complete else list_expression_columns(expression):
        is_missing |= schema.mark_unobserved(rows, column)
    if (is_invalid := ~(np.abs(values) < MAX_ABS_VALUE) & ~is_missing).any():
        inputs = [
            f"{column!r} is {read_leaf(('column', column))[is_invalid][0]:g}"
            for column in list_expression_columns(expression)
            if column not in schema.levels
        ]
        condition = f" where {' and '.join(inputs)}" if inputs else ""
        raise DataError(
            f"In formula, {name} is {values[is_invalid][0]:g}{condition}. Correct the value, or use another transform."
        )
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def compute_moments(
    name: str, expression: Expression, schema: Schema, dataset: Dataset, max_power: int = 2
) -> tuple[float, float, Array]:
    """Return the mean, the sd, and the sums of the standardised values' powers from 0 to `max_power`."""

    def sum_powers(centre: float, scale: float, degree: int) -> Array:
        def sum_partition(rows: EncodedData) -> Array:
            values = evaluate_on_rows(name, expression, schema, rows)
            is_observed = ~np.isnan(values)
            return rows.weights[is_observed] @ polynomial.polyvander((values[is_observed] - centre) / scale, degree)

        return dataset.map_reduce(sum_partition, np.add)

    count, total = sum_powers(0, 1, 1)
    if not count:
        raise DataError(f"{name} in formula is missing in every row. Remove it from the formula.")
    mean = float(total / count)
    power_sums = sum_powers(mean, 1, 2)
    sd = float(np.sqrt(power_sums[2] / compute_variance_divisor(count)))
    if not sd > 1e-14 * abs(mean):  # constant up to rounding error
        raise DataError(f"{name} in formula needs values that vary, and every row has {mean:g}. Remove it.")
    # Higher powers are summed after standardising, since those of large raw values overflow.
    return mean, sd, power_sums / sd ** np.arange(3) if max_power == 2 else sum_powers(mean, sd, max_power)


def fit_transforms(name: str, expression: Expression, schema: Schema, dataset: Dataset) -> list[Expression]:
    """Fit `scale`, `poly` and `rcs` in `expression` to the training rows, and look up the levels that it names.

    Return one expression for each column of the result. `poly` has R's orthonormal polynomials: with the Gram
    matrix `G[i, j] = sum(z**(i + j))` of the standardised values z, their coefficients are the rows of
    `inv(cholesky(G))`.
    """
    if expression[0] == "level":
        return [("level", expression[1], find_level(name, schema, *expression[1:]))]
    if not (operands := _get_operands(expression)):
        return [expression]
    fitted = [fit_transforms(name, operand, schema, dataset)[0] for operand in operands]
    if expression[0] == "rcs":
        knots = expression[2]
        if isinstance(knots, int):
            knots = fit_knots(name, knots, partial(evaluate_on_rows, name, fitted[0], schema), dataset)
        return [fitted[0], *(("restricted cubic", fitted[0], knots, index) for index in range(len(knots) - 2))]
    if expression[0] not in ("scale", "poly"):
        return [(expression[0], *fitted)]
    degree = expression[2] if expression[0] == "poly" else 1
    mean, sd, power_sums = compute_moments(name, fitted[0], schema, dataset, 2 * degree)
    gram = np.lib.stride_tricks.sliding_window_view(power_sums, degree + 1)
    if np.linalg.cond(gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))) > _MAX_GRAM_CONDITION:
        raise DataError(f"{name} in formula needs more than {degree} distinct values. Lower its degree.")
    coefficients = np.linalg.inv(np.linalg.cholesky(gram))[1:].tolist() if expression[0] == "poly" else [[0.0, 1.0]]
    return [("polynomial", fitted[0], mean, sd, tuple(row)) for row in coefficients]
