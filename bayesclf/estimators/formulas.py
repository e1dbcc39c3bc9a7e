"""Apply a regression's formula to the input of `fit`: select its columns, and extract its labels."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.checks import check_parsed_header
from ..data.dask import is_dask
from ..data.preprocessing import LevelsByColumn, Preprocessor
from ..data.schema import Schema
from ..data.table import convert_features_to_pandas
from ..design.design import Design
from ..design.formula.expansion import Formula
from ..design.formula.expressions import Expression, evaluate_expression, list_expression_columns
from ..design.formula.levels import find_level
from ..design.formula.variables import find_names, suggest_names
from ..exceptions import DataError, LimitError
from ..utils.arrays import Array
from ..utils.formatting import format_values


def prepare_formula_input(text: str, preprocessor: Preprocessor, X: Any, y: Any) -> tuple[Preprocessor, Any]:
    """Return `preprocessor` restricted to the columns of the formula `text`, and `y` or else the left side."""
    X = convert_features_to_pandas(X)
    if not (isinstance(X, pd.DataFrame) or (is_dask(X) and hasattr(X, "columns"))):  # a Dask array has no columns
        raise DataError(
            f"formula needs a table with named columns, and X is a {type(X).__name__}. Pass a DataFrame; in a "
            "pipeline, use set_output(transform='pandas')."
        )
    names = list(X.columns)
    try:
        formula = Formula.parse(text, names)
        response_columns = formula.response_columns if y is None else []
        _check_response_columns(response_columns, names)
    except DataError as error:
        if not isinstance(error, LimitError) and not select_named_columns(text, names):
            check_parsed_header(names, list(getattr(X.index, "names", [None])).count(None))
        raise
    preprocessor = replace(
        preprocessor,
        columns=formula.columns,
        categorical_columns=tuple(formula.categorical_columns),
        keeps_extremes=False,
    )
    if y is not None or not formula.response:
        return preprocessor, y
    if len(formula.response) == 1:
        return preprocessor, X[response_columns[0]]
    evaluate = partial(_evaluate_counts, formula.response)
    return preprocessor, X.map_partitions(evaluate, meta={0: float, 1: float}) if is_dask(X) else evaluate(X)


def select_named_columns(text: str, names: list[Any]) -> list[Any]:
    """Return those of `names` that the formula `text` contains."""
    column_names, _ = find_names(text)
    return [name for name in names if str(name) in column_names]


def find_factor_levels(text: str, X: pd.DataFrame) -> LevelsByColumn:
    """Return the levels in `X` of the columns that the formula `text` has in `C()`."""
    factor_columns = Formula.parse(text, list(X.columns), checks_names=False).factor_columns
    columns = tuple(name for name in X.columns if name in factor_columns)
    preprocessor = Preprocessor(columns=columns, categorical_columns=columns, fits_missing=True)
    return preprocessor.process_table(X, np.arange(len(X)) % 2, None)[0].schema.levels


def find_references(text: str, schema: Schema) -> dict[Hashable, Hashable]:
    """Return the level of each `C(x, reference=)` in the formula `text`, by column."""
    literals = Formula.parse(text, schema.names, checks_names=False).references
    return {column: find_level(f"C({column})", schema, column, literal) for column, literal in literals.items()}


def _check_response_columns(columns: list[Hashable], names: list[Any]) -> None:
    """Raise `DataError` unless each of `columns` occurs exactly once in `names`."""
    for column in columns:
        if column not in names:
            hint = suggest_names(str(column), map(str, names))
            raise DataError(f"The formula's left side names {column!r}, which is not a column of X. {hint}")
        if names.count(column) > 1:
            raise DataError(f"X has more than one column named {column!r}. Rename or drop the extras.")


def _evaluate_counts(response: list[Expression], table: pd.DataFrame) -> pd.DataFrame:
    """Evaluate `cbind(events, others)` on `table`, as a column of counts for each class."""

    def read_counts(leaf: Expression) -> Array:
        column = table[leaf[1]]
        counts = pd.to_numeric(column, errors="coerce")
        if len(invalid := column[column.notna() & (counts.isna() | (column.dtype.kind in "mMc"))]):
            raise DataError(
                f"cbind() in formula needs counts, but column {leaf[1]!r} contains "
                f"{format_values(invalid.unique(), 3)}. Convert it to numbers, or write the column alone on the "
                "left side if it contains labels."
            )
        return counts.to_numpy(float, na_value=np.nan)

    events, others = (evaluate_expression(expression, read_counts) for expression in response)
    return pd.DataFrame({0: others, 1: events}, table.index)


def allow_new_levels(schema: Schema, design: Design) -> Schema:
    """Return the schema of `X` with the factors marked that accept new levels, because every term of `design` does."""
    assert design.frame is not None
    pooled_factors = design.statistics.schema.pooled_columns
    needs_known_level = {column for expression in design.expressions for column in list_expression_columns(expression)}
    needs_known_level |= {column for name, column in design.frame.categorical_columns if name not in pooled_factors}
    pooled_columns = tuple(name for name in schema.levels if name not in needs_known_level)
    grouping_columns = {column for term in design.random_effects for column in term.columns}
    return replace(
        schema,
        pooled_columns=pooled_columns,
        grouping_columns=tuple(name for name in pooled_columns if name in grouping_columns),
    )
