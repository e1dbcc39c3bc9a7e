"""A reversible encoding of `X`, for a wrapper whose members each read the columns in their own way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...data.labels import make_label_array
from ...data.preprocessing import LevelsByColumn
from ...data.schema import Schema
from ...data.table import Table, convert_to_table, is_document_list
from ...exceptions import DataError
from ...utils.arrays import Array


@dataclass(frozen=True)
class InputRows(EncodedData):
    """Rows that keep the labels of their new levels, since a member may know or accept those.

    Attributes
    ----------
    new_levels : dict of column name to tuple
        The levels whose codes follow those of the schema.
    loo_estimates : ndarray of shape (2, row), optional
        For the training rows of a stack, the leave-one-out log densities and their Pareto k values.
    """

    new_levels: LevelsByColumn = field(default_factory=dict)
    loo_estimates: Array | None = None

    @override
    def __getitem__(self, rows: slice | Array) -> InputRows:
        return InputRows(**vars(super().__getitem__(rows)), new_levels=self.new_levels)


def learn_input_schema(
    X: Any, columns: tuple[Hashable, ...] | None, classes: Array, member_schemas: Sequence[Schema] = ()
) -> Schema:
    """Return the schema of the `columns` of `X`. Validating their values is left to the members.

    A column is a factor, or identifies groups, if it does so in any of `member_schemas`.
    """
    if is_document_list(X):
        raise DataError(
            "X is a list of documents, but a wrapper needs a table. Vectorise them first: use "
            "make_pipeline(TfidfVectorizer(), wrapper) or, for a fitted pipeline, wrap pipeline[-1] and pass "
            "pipeline[:-1].transform(X)."
        )
    table = _convert_exactly(convert_to_table(X, columns))
    factor_names = {name for schema in member_schemas for name in schema.levels}
    group_names = {name for schema in member_schemas for name in schema.grouping_columns}
    table = table.convert_to_factors([name for name in table.numeric_names if name in factor_names])
    return Schema(
        names=table.names,
        has_names=table.has_names,
        levels={name: factor.levels for name, factor in table.factors.items()},
        declared_columns=tuple(name for name, factor in table.factors.items() if factor.is_declared),
        grouping_columns=tuple(name for name in table.factors if name in group_names),
        classes=classes,
        temporal=table.temporal,
        has_time_zone=table.has_time_zone,
        is_sparse=table.is_sparse,
    )


def _convert_exactly(table: Table) -> Table:
    """Make factors of the integer columns that float64 would round, which are usually identifiers of groups."""
    return table.convert_to_factors(list(table.large_integers))


def encode_input(schema: Schema, X: Any, estimator_name: str) -> InputRows:
    """Encode `X` by `schema`, accepting missing values and new levels."""
    table = schema.match_columns(convert_to_table(X, schema.names if schema.has_names else None), estimator_name)
    levels = {
        name: tuple(dict.fromkeys(known + table.get_factor(name).get_observed_levels()))
        for name, known in schema.levels.items()
    }
    new_levels = {name: levels[name][len(known) :] for name, known in schema.levels.items()}
    return InputRows(**vars(replace(schema, levels=levels).encode(table, allow_missing=True)), new_levels=new_levels)


def decode_input(schema: Schema, rows: EncodedData, integer_columns: tuple[Hashable, ...] = ()) -> Any:
    """Invert `encode_input`. Any of `integer_columns` whose values are all integers gets an integer dtype."""
    if not schema.has_names and not schema.levels and not integer_columns:
        return rows.numeric
    new_levels = rows.new_levels if isinstance(rows, InputRows) else {}
    columns: dict[Hashable, Any] = {}
    if schema.is_sparse:
        by_column = rows.numeric.tocsc()
        columns = {
            name: _decode_sparse_column(by_column[:, [index]]) for index, name in enumerate(schema.numeric_names)
        }
    for name, values in () if schema.is_sparse else zip(schema.numeric_names, rows.numeric.T, strict=True):
        is_integer = name in integer_columns and not (values % 1).any()
        columns[name] = values.astype(np.int64) if is_integer else _decode_numbers(schema, name, values)
    for (name, known), codes in zip(schema.levels.items(), rows.codes.T, strict=True):
        levels = pd.Index(make_label_array(known + new_levels.get(name, ())), tupleize_cols=False)
        categories = pd.Categorical.from_codes(codes, levels)
        columns[name] = (
            categories if name in schema.declared_columns else pd.Series(categories.astype(object)).infer_objects()
        )
    frame = pd.DataFrame({name: columns[name] for name in schema.names}, pd.RangeIndex(len(rows)))
    return frame if schema.has_names else frame.to_numpy()


def _decode_sparse_column(column: Any) -> pd.arrays.SparseArray:
    return pd.arrays.SparseArray(column.toarray().ravel(), fill_value=0.0)


def _decode_numbers(schema: Schema, name: Hashable, values: Array) -> Any:
    """Convert days to dates or durations, if the column `name` had those."""
    if name not in schema.temporal:
        return values
    durations = pd.to_timedelta(np.rint(values * 86_400_000), unit="ms")
    if schema.temporal[name] == "durations":
        return durations
    return pd.Timestamp("1970-01-01", tz="UTC" if schema.has_time_zone.get(name) else None) + durations
