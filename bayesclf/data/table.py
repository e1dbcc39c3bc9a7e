"""Conversion of `X`, from any supported container, to a `Table` of numeric columns and factors."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .. import limits
from ..exceptions import DataError
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .checks import check_parsed_header
from .dates import convert_to_days, detect_time_zone, get_temporal_type
from .factors import Factor, factorise, get_indices
from .sparse import (
    MAX_NARROW_COLUMNS,
    Matrix,
    convert_to_dense,
    convert_to_sparse,
    count_missing_by_row,
    get_dense_column,
    stack_sparse_columns,
)

MAX_ABS_VALUE = 1e140  # leaves a factor of 1e28 before a sum of squares overflows float64
_MAX_EXACT_INTEGER = 2.0**53  # float64 has a 53-bit significand
_ONE_ROW_INDEX = pd.RangeIndex(1)
_MIN_RELATIVE_RANGE = 1e-12  # of large integers; leaves about four significant digits of their differences in float64


@dataclass(frozen=True)
class Table:
    """The columns of `X`, before a `Schema` encodes them."""

    names: tuple[Hashable, ...]
    has_names: bool  # False for an array, whose columns are named "x0", "x1", ...
    numeric: Matrix  # (row, numeric column), NaN for a missing value; an array may be a view of the caller's memory
    factors: dict[Hashable, Factor]  # the categorical columns
    index: pd.Index | None = None
    large_integers: dict[Hashable, Factor] = field(default_factory=dict)  # exact copies of columns that float64 rounds
    temporal: dict[Hashable, str] = field(default_factory=dict)  # "dates" or "durations", for columns converted to days
    has_time_zone: dict[Hashable, bool] = field(default_factory=dict)  # for the non-empty columns of dates

    def __len__(self) -> int:
        """Return the number of rows."""
        return int(self.numeric.shape[0])

    @property
    def is_sparse(self) -> bool:
        """Whether `numeric` is a sparse matrix."""
        return sparse.issparse(self.numeric)

    @cached_property
    def numeric_names(self) -> tuple[Hashable, ...]:
        """The names of the columns of `numeric`."""
        return tuple(name for name in self.names if name not in self.factors)

    @property
    def has_any_value(self) -> Array:
        """The `(row,)` mask of the rows in which at least one value is not missing."""
        has_number = count_missing_by_row(self.numeric) < self.numeric.shape[1]
        return np.any([has_number, *(factor.codes >= 0 for factor in self.factors.values())], 0)

    def take(self, rows: Array | None) -> Table:
        """Select the rows with the indices `rows`, or all rows if it is None."""
        if rows is None:
            return self
        return replace(
            self,
            numeric=self.numeric[rows],
            factors={name: factor.take(rows) for name, factor in self.factors.items()},
            index=pd.Index(rows) if self.index is None else self.index[rows],
            large_integers={name: factor.take(rows) for name, factor in self.large_integers.items()},
        )

    def rename_columns(self, names: tuple[Hashable, ...]) -> Table:
        """Replace the column names with `names`, by position."""
        new_names = dict(zip(self.names, names, strict=True))
        return replace(
            self,
            names=names,
            factors={new_names[name]: factor for name, factor in self.factors.items()},
            large_integers={new_names[name]: factor for name, factor in self.large_integers.items()},
            temporal={new_names[name]: temporal_type for name, temporal_type in self.temporal.items()},
            has_time_zone={new_names[name]: is_aware for name, is_aware in self.has_time_zone.items()},
        )

    def get_factor(self, name: Hashable) -> Factor:
        """Return the column `name` as a factor. Each distinct value of a numeric column becomes a level."""
        return (
            self.factors.get(name)
            or self.large_integers.get(name)
            or factorise(f"Column {name!r}", get_dense_column(self.numeric, self.numeric_names.index(name)))
        )

    def convert_to_factors(self, names: Sequence[Hashable]) -> Table:
        """Return the table in which the columns `names` are also categorical."""
        if all(name in self.factors for name in names):
            return self
        factors = {name: self.get_factor(name) for name in self.names if name in self.factors or name in names}
        return replace(
            self,
            numeric=self.numeric[:, [index for index, name in enumerate(self.numeric_names) if name not in factors]],
            factors=factors,
            large_integers={name: factor for name, factor in self.large_integers.items() if name not in factors},
        )

    def check_precision(self) -> None:
        """Raise `DataError` if float64 rounds away the differences within a numeric column of large integers."""
        for name, factor in self.large_integers.items():
            values: Any = factor.levels
            has_collisions = len(set(map(float, values))) < len(values)
            if has_collisions and values[-1] - values[0] < _MIN_RELATIVE_RANGE * abs(values[-1]):
                raise DataError(
                    f"Column {name!r} contains integers, such as {values[-1]}, that are too large to be distinct in "
                    "float64. Subtract their minimum, or give the column the category dtype if they are codes.",
                    f".sub({values[0]})",
                )

    def find_missing_values(self) -> dict[Hashable, Array]:
        """Return the `(row,)` mask of each column that has missing values. Raise `DataError` for an infinite value.

        Of the columns of a sparse `numeric`, only the first that has missing values is included.
        """
        masks = {name: factor.codes < 0 for name, factor in self.factors.items()}
        if not _is_norm_below(self.numeric.data if self.is_sparse else self.numeric, MAX_ABS_VALUE):
            for index in self._select_columns_to_check():
                name, column = self.numeric_names[index], get_dense_column(self.numeric, index)
                if (is_too_large := np.abs(column) > MAX_ABS_VALUE).any():
                    raise DataError(
                        f"Column {name!r} contains {column[is_too_large][0]} in "
                        f"{format_row_location(is_too_large, self.index)}. Values must be finite, and at most "
                        f"{MAX_ABS_VALUE:g} in magnitude. Correct or rescale them.",
                        f".where(lambda x: x.abs() < {MAX_ABS_VALUE:g})",
                    )
                masks[name] = np.isnan(column)
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _select_columns_to_check(self) -> Sequence[int]:
        """Return all numeric indices or, if sparse, the first with too large a value and the first with NaN."""
        if not self.is_sparse:
            return range(self.numeric.shape[1])
        masks = np.abs(self.numeric.data) > MAX_ABS_VALUE, np.isnan(self.numeric.data)
        return [self.numeric.indices[mask].min() for mask in masks if mask.any()]


def format_row_location(mask: Array, index: pd.Index | None) -> str:
    """Format the number of rows in `mask` and the `index` label of the first, for an error message."""
    position = int(mask.argmax())
    label = position if index is None else index[position : position + 1].tolist()[0]
    return f"{mask.sum():,} of {len(mask):,} rows (first in row {label!r})"


def convert_features_to_pandas(X: Any) -> Any:
    """Apply `convert_to_pandas` to `X`, which may also be a dict of columns or of one row's values."""
    return _convert_dict_to_frame(X) if _is_dict(X) else convert_to_pandas(X)


def convert_to_pandas(data: Any) -> Any:
    """Convert a Polars or Arrow table or column to pandas. Return any other `data` unchanged."""
    if not type(data).__module__.startswith(("polars", "pyarrow")):
        return data
    if not hasattr(data, "to_pandas"):
        raise DataError(f"A {type(data).__name__} is lazy, which is not supported. Evaluate it, as with .collect().")
    converted = data.to_pandas()
    if isinstance(converted, pd.Series):
        return _sort_categories(converted)
    for position, dtype in enumerate(converted.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            converted.isetitem(position, _sort_categories(converted.iloc[:, position]))
    return converted


def _is_dict(data: Any) -> bool:
    return isinstance(data, dict) and not sparse.issparse(data)  # SciPy's DOK format is a dict


def _convert_dict_to_frame(data: dict[Hashable, Any]) -> pd.DataFrame:
    """Convert a dict of values to one row, or a dict of columns to a table."""
    try:
        frame = pd.DataFrame(data, index=None if any(map(pd.api.types.is_list_like, data.values())) else [0])
    except (ValueError, TypeError) as error:
        raise DataError(f"A dict must have one value for each column, or columns of equal length ({error}).") from None
    return frame.set_axis(pd.Index(list(data), tupleize_cols=False), axis=1)


def _sort_categories(column: pd.Series) -> pd.Series:
    """Sort the categories of an unordered column, which Polars and Arrow list in order of first occurrence."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.ordered:
        return column
    return column.cat.reorder_categories(column.dtype.categories.sort_values())


def take_rows(X: Any, rows: Array) -> Any:
    """Select the rows of `X` with the indices `rows`, in the same type of container."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    X = _convert_dict_to_frame(X) if _is_dict(X) else X
    has_take = isinstance(X, pd.DataFrame | pd.Series) or type(X).__module__.startswith("pyarrow")
    return X.take(rows) if has_take else X[rows]


def get_named_column(X: Any, name: str, parameter: str) -> Any:
    """Return the column `name` of a pandas, Polars, Arrow or Dask table. Errors name `parameter`."""
    X = convert_features_to_pandas(X)
    names = list(getattr(X, "columns", ()))
    if name not in names:
        check_parsed_header(names)
        alternative = f"one of {format_values(names, 10)}" if names else "a DataFrame that has this column"
        raise DataError(f"{parameter}={name!r} is not a column of X. Pass its values, or {alternative}.")
    return X[name]


def split_weight_column(X: Any, sample_weight: Any, estimator: Any = None) -> tuple[Any, Any]:
    """Return `X` and the weights. If `sample_weight` is a column name, that column is removed from `X`.

    The column stays in `X` if `estimator`, which may be any scikit-learn estimator, was fitted with it as a feature.
    """
    if not isinstance(sample_weight, str):
        return X, sample_weight
    X = convert_features_to_pandas(X)
    weight = get_named_column(X, sample_weight, "sample_weight")
    is_feature = sample_weight in list(getattr(estimator, "feature_names_in_", ()))
    return X if is_feature else X.drop(columns=sample_weight), weight


def convert_to_table(X: Any, columns: tuple[Hashable, ...] | None = None) -> Table:
    """Convert a DataFrame, dict, array, sparse matrix or nested list to a `Table`. Select any `columns` by name.

    Sparse input stays sparse if it has over `MAX_NARROW_COLUMNS` columns.
    """
    if columns is not None and _is_dict(X) and (table := _convert_row(X, columns)) is not None:
        return table
    X = convert_features_to_pandas(X)
    if isinstance(X, pd.DataFrame):
        return _convert_frame(_select_columns(X, columns))
    array = _convert_to_matrix(X)
    names = tuple(f"x{index}" for index in range(array.shape[1]))
    if sparse.issparse(array):
        return Table(names, has_names=False, numeric=convert_to_sparse(array), factors={})
    if array.dtype.kind in "fiub":
        numeric = array.astype(np.float64, copy=False)
        if array.dtype.kind in "fb" or not _exceeds_exact_range(numeric):
            return Table(names, has_names=False, numeric=numeric, factors={})
    return replace(_convert_frame(pd.DataFrame(array, columns=names)), has_names=False, index=None)


def _convert_row(row: dict[Hashable, Any], names: tuple[Hashable, ...]) -> Table | None:
    """Convert one row without a DataFrame, whose construction takes longer than a prediction.

    Return None if `row` lacks a column, is not one row, or has a number that float64 may round.
    """
    if not all(name in row for name in names) or any(map(pd.api.types.is_list_like, row.values())):
        return None
    numbers = {name: row[name] for name in names if type(row[name]) in (int, float)}
    labels = {name: row[name] for name in names if type(row[name]) in (str, bool)}
    if len(numbers) + len(labels) == len(names):  # built-in types need no inference of a dtype
        factors = {name: factorise(f"Column {name!r}", np.array([label], object)) for name, label in labels.items()}
        table = Table(names, True, np.array([list(numbers.values())], np.float64), factors, _ONE_ROW_INDEX)
    else:
        columns = np.array([row[name] for name in names], dtype=object)[:, None]
        table = _convert_each_column(columns, names, _ONE_ROW_INDEX)
    return None if _exceeds_exact_range(table.numeric) else table


def is_document_list(X: Any) -> bool:
    """Return whether `X` is a one-dimensional collection of strings, which is the input of a text vectoriser."""
    is_table = hasattr(X, "columns") or isinstance(X, dict)
    return not is_table and np.iterable(X) and isinstance(next(iter(X), None), str)


def _convert_to_matrix(X: Any) -> Any:
    """Return `X` as a 2-D array or a wide sparse matrix. scikit-learn's estimator checks match these messages."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    array: Any = X
    if not sparse.issparse(X):
        array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise DataError(
            f"X must be 2-D, with rows of equal length, but this {type(X).__name__} has shape "
            f"{array.shape}. Reshape your data: a single column is df[['name']] or array.reshape(-1, 1), "
            "and a single row is df.iloc[[i]] or array.reshape(1, -1)."
        )
    if not array.shape[1]:
        raise DataError(
            f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required. "
            "For a model without features, pass a DataFrame without columns, such as df[[]]."
        )
    if not sparse.issparse(array):
        return array
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported: split the sparse matrix X into its real and imaginary parts.")
    hint = "Drop rare columns, as with a vectoriser's min_df, or hash them into fewer."
    limits.check_count("Columns in the sparse matrix X", array.shape[1], limits.SPARSE_COLUMNS, hint)
    return array if array.shape[1] > MAX_NARROW_COLUMNS else convert_to_dense(array)


def _select_columns(frame: pd.DataFrame, columns: tuple[Hashable, ...] | None) -> pd.DataFrame:
    """Return `columns` of `frame` in that order, or all if None. Raise `DataError` for absent or repeated names."""
    names = tuple(frame.columns.tolist())
    if columns is None and frame.columns.nlevels == 1 and frame.columns.hasnans:
        raise DataError(f"The column of X at index {frame.columns.isna().argmax()} is named NaN. Rename or drop it.")
    if columns is not None and names != columns:
        indices = get_indices(columns, names)
        if (indices < 0).any():
            raise DataError(
                f"X lacks columns that fit used: {format_values(compress(columns, indices < 0))}. It has "
                f"{format_values(names, 10)}. Add or rename them; names must match exactly."
            )
        frame = frame.iloc[:, indices]
        names = tuple(compress(names, get_indices(names, columns) >= 0))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"X has more than one column named {format_values(repeated)}. Rename or drop the duplicates.")
    return frame


def _convert_frame(frame: pd.DataFrame) -> Table:
    """Convert a DataFrame with distinct column names, in one step if all of its dtypes are NumPy numbers."""
    names, dtypes = tuple(frame.columns.tolist()), set(frame.dtypes)
    if any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes):
        return _convert_sparse_frame(frame, names)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
        table = Table(names, has_names=True, numeric=frame.to_numpy(np.float64), factors={}, index=frame.index)
    else:
        table = _convert_each_column((column for _, column in frame.items()), names, frame.index)
    if all(dtype.kind == "f" for dtype in dtypes) or not _exceeds_exact_range(table.numeric):
        return table
    large_names = compress(table.numeric_names, map(_exceeds_exact_range, table.numeric.T))
    large_columns = {name: frame.iloc[:, names.index(name)] for name in large_names}
    large_integers = {
        name: factorise(f"Column {name!r}", column)
        for name, column in large_columns.items()
        if pd.api.types.infer_dtype(column, skipna=True) == "integer"
    }
    return replace(table, large_integers=large_integers)


def _convert_sparse_frame(frame: pd.DataFrame, names: tuple[Hashable, ...]) -> Table:
    """Convert a DataFrame that has sparse columns. If they are many, those of bools are numeric, as 0 and 1."""
    arrays = [column.array for _, column in frame.items()]
    is_sparse = np.array([isinstance(array.dtype, pd.SparseDtype) and array.dtype.kind in "fiub" for array in arrays])
    is_sparse &= is_sparse.sum() > MAX_NARROW_COLUMNS
    dense_frame = frame.iloc[:, ~is_sparse]
    for position, array in enumerate(compress(arrays, ~is_sparse)):
        if isinstance(array, pd.arrays.SparseArray):
            dense_frame.isetitem(position, np.asarray(array))
    table = _convert_frame(dense_frame)
    if not is_sparse.any():
        return table
    columns = dict(zip(names, arrays, strict=True)) | dict(zip(table.numeric_names, table.numeric.T, strict=True))
    numeric_columns: list[Any] = [column for name, column in columns.items() if name not in table.factors]
    return replace(table, names=names, numeric=stack_sparse_columns(numeric_columns, len(frame)))


def _convert_each_column(columns: Iterable[Any], names: tuple[Hashable, ...], index: pd.Index) -> Table:
    """Convert Series or object arrays: dates and durations to days, numbers to float64, and all others to factors."""
    numeric_columns, factors, temporal, has_time_zone = [], {}, {}, {}
    for name, column in zip(names, columns, strict=True):
        inferred_dtype = pd.api.types.infer_dtype(column, skipna=True)
        if temporal_type := get_temporal_type(column, inferred_dtype):
            temporal[name], column = temporal_type, pd.Series(column)
            if temporal_type == "dates" and column.notna().any():
                has_time_zone[name] = detect_time_zone(name, column)
            numeric_columns.append(convert_to_days(column, inferred_dtype))
        elif inferred_dtype in {"integer", "floating", "mixed-integer-float", "decimal", "empty"}:
            is_series = isinstance(column, pd.Series)
            numeric_columns.append(
                column.to_numpy(np.float64, na_value=np.nan)
                if is_series
                else np.where(pd.isna(column), np.nan, column).astype(np.float64)
            )
        elif inferred_dtype == "complex":
            raise DataError(f"Complex data not supported: split column {name!r} into its real and imaginary parts.")
        else:
            is_dictionary = isinstance(column.dtype, pd.ArrowDtype) and str(column.dtype).startswith("dictionary")
            values = convert_to_pandas(column.array.__arrow_array__()) if is_dictionary else column
            factors[name] = factorise(f"Column {name!r}", values)
    numeric = np.array(numeric_columns).reshape(len(numeric_columns), len(index)).T
    return Table(names, True, numeric, factors, index, temporal=temporal, has_time_zone=has_time_zone)


def _is_norm_below(values: Array, bound: float) -> bool:
    """Return whether the Euclidean norm is below `bound`. One BLAS call thus rules out NaN and large values."""
    flat = values.ravel(order="K")
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(flat @ flat < bound**2)


def _exceeds_exact_range(values: Array) -> bool:
    """Return whether any of `values` is so large that float64 cannot represent every integer near it."""
    return not _is_norm_below(values, _MAX_EXACT_INTEGER) and bool((np.abs(values) >= _MAX_EXACT_INTEGER).any())
