"""Alignment of `y` and `sample_weight` with the rows of `X`, and encoding of the labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from .. import limits
from ..exceptions import DROP_ROWS, DataError, warn
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .checks import check_consistent_spelling
from .factors import Factor, factorise, get_indices, sort_levels
from .table import Table, convert_features_to_pandas, convert_to_pandas, convert_to_table, format_row_location
from .weights import CountEvidence, are_integers, is_sampling_weight, validate_weights


@dataclass(frozen=True)
class RowIndex:
    """The row count and index that a column must match to be aligned with `data`."""

    name: str  # of `data`, for error messages
    n_rows: int
    index: pd.Index | None
    data: Any  # converted to a `Table` only if a label is missing, since another library may be the one to read it
    drops_unlabelled: bool = False  # whether a row without a label is dropped, as under a survey design, or is an error

    @classmethod
    def from_input(cls, X: Any, name: str = "X") -> RowIndex:
        """Describe the rows of any array-like `X`, without validating its values."""
        X = convert_features_to_pandas(X)
        n_rows = X.shape[0] if hasattr(X, "shape") else len(np.array(X, dtype=object, ndmin=1))
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return cls(name, n_rows, index, X.to_frame() if isinstance(X, pd.Series) else X)

    def align(self, column: Any, parameter: str) -> Any:
        """Apply `align_column` to the value `column` of `parameter`."""
        return align_column(column, parameter, self.n_rows, self.index, self.name)


@dataclass(frozen=True)
class Labels:
    """The encoded labels and the weights of the rows that are used."""

    codes: Array  # (row,): indices into `classes`
    classes: Array  # sorted
    is_declared: bool  # whether the classes come from a category dtype, `order`, or the columns of a count table
    order: tuple[Hashable, ...]  # the ascending levels of an ordered category; otherwise empty
    weight: Array | None  # (row,); None if every weight is 1
    row_indices: Array | None  # (row,): the row of `X` for each label; None if that is every row, in order
    count_evidence: CountEvidence

    def get_codes(self, classes: Array, hint: str) -> Array:
        """Return the labels as indices into `classes`. Raise a `DataError` that ends in `hint` if one is absent."""
        indices = get_indices(self.classes.tolist(), classes.tolist())
        if (indices < 0).any():
            raise DataError(
                f"y has labels that are not among the classes ({format_values(classes.tolist())}): "
                f"{format_values(self.classes[indices < 0].tolist())}. {hint}"
            )
        return indices[self.codes]

    def apply_order(self, order: tuple[Hashable, ...]) -> Labels:
        """Make the labels ordinal, by `order` or else by their dtype. Every level is a class, even without rows."""
        if order := order or self.order:
            classes = make_label_array(sort_levels("order", set(order)))
            codes = self.get_codes(classes, "Add them to `order`.")
            return replace(self, codes=codes, classes=classes, is_declared=True, order=order)
        if self.classes.dtype.kind == "O" and not all(isinstance(label, int | float) for label in self.classes):
            raise DataError(
                f"y contains {format_values(self.classes.tolist())}, which have no order. Pass "
                "order=[lowest, ..., highest], or make y an ordered category."
            )
        return self


def make_label_array(labels: Sequence[Any]) -> Array:
    """Return `labels` as a 1-D array without changing their values: numbers and bools natively, others as objects.

    Examples
    --------
    >>> make_label_array([1, 2**63 + 1]).tolist()
    [1, 9223372036854775809]
    """
    if all(isinstance(label, int) and 0 <= label < 2**64 for label in labels) and max(labels, default=0) >= 2**63:
        return np.array(labels, dtype=np.uint64)
    if all(isinstance(label, bool | int | float) for label in labels) and np.array(labels).tolist() == list(labels):
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))


def align_labels(rows: RowIndex, y: Any, sample_weight: Any, weight_type: str, *, is_batch: bool = False) -> Labels:
    """Validate `y` and `sample_weight` against `rows`, and encode them. Rows of weight 0 and empty rows are dropped.

    Parameters
    ----------
    rows : RowIndex
        The rows of `X`.
    y : array-like of shape (n_rows,), or DataFrame of shape (n_rows, n_classes)
        The labels, or a count table with a column for each class.
    sample_weight : array-like of shape (n_rows,) or None
        The weights.
    weight_type : {"auto", "counts", "sampling"}
        The `weights` parameter of the estimator.
    is_batch : bool, default=False
        If True, the caller must check the sum of the `count_evidence` of all batches.
    """
    if y is None:  # scikit-learn's estimator checks match this message
        raise DataError("This requires y to be passed, but the target y is None. Pass the labels.")
    y = convert_to_pandas(y)
    weight = None
    if sample_weight is not None:
        weight = validate_weights(rows.align(sample_weight, "sample_weight"), "sample_weight")
    is_count_table = isinstance(y, pd.DataFrame) and y.shape[1] > 1
    labels = _encode_count_table(rows, y, weight, weight_type) if is_count_table else _encode_column(rows, y, weight)
    if not is_batch:
        labels.count_evidence.check(weight_type)
    return labels


def _encode_column(rows: RowIndex, y: Any, weight: Array | None) -> Labels:
    """Encode a `y` that has one label for each row."""
    y = rows.align(y, "y")
    factor = _factorise_labels(y)
    is_used = _find_used_rows(rows, factor.codes >= 0, weight)
    weight = None if weight is None else weight[is_used]
    row_indices = None if is_used.all() else np.flatnonzero(is_used)
    factor = factor if row_indices is None else factor.take(row_indices)
    return _build_labels(factor, get_label_order(y), weight, row_indices, CountEvidence.from_values(weight))


def _encode_count_table(rows: RowIndex, y: pd.DataFrame, weight: Array | None, weight_type: str) -> Labels:
    """Encode a `y` that has a column of counts for each class, as one weighted label for each positive count."""
    names = y.columns.tolist()
    if len(set(names)) < len(names) or y.columns.to_flat_index().hasnans:
        raise DataError(
            f"y has the columns {format_values(names)}. The name of each column of counts must be a distinct class."
        )
    classes = sort_levels("The header of y", names)
    columns = (rows.align(y.iloc[:, names.index(label)], "y") for label in classes)
    counts = np.column_stack([validate_weights(column, f"y[{column.name!r}]") for column in columns])
    is_missing = np.isnan(counts)
    if (is_partial := is_missing.any(1) & ~is_missing.all(1)).any():
        raise DataError(
            f"y has a missing count in {format_row_location(is_partial, y.index)}. If it means 0, use y.fillna(0)."
        )
    is_used = _find_used_rows(rows, ~is_missing.any(1), weight)
    evidence = CountEvidence.from_values(None if weight is None else weight[is_used], counts[is_used])
    row_indices, codes = np.nonzero((counts > 0) & is_used[:, None])
    counts = counts[row_indices, codes]
    weight = np.ones(len(row_indices)) if weight is None else weight[row_indices]
    if weight_type != "counts" and not are_integers(counts):
        raise DataError(
            "y has a column for each class, so it must contain integer counts, but some values are fractions. "
            "Multiply proportions by their totals, or set weights='counts' to use fractional counts."
        )
    if not is_sampling_weight(weight_type, are_integers(weight)):
        return _build_labels(Factor(codes, classes, is_declared=True), (), weight * counts, row_indices, evidence)
    # Under sampling weights, each counted observation is a sampling unit, and needs a row.
    limits.check_memory("Expanding the counts in y to rows", 3 * counts.sum(), "Set weights='counts'.")
    units = np.repeat(np.arange(len(codes)), np.rint(counts).astype(int))
    factor = Factor(codes[units], classes, is_declared=True)
    return _build_labels(factor, (), weight[units], row_indices[units], evidence)


def _factorise_labels(y: Any) -> Factor:
    """Encode a 1-D `y` with sorted levels. scikit-learn's estimator checks match the starts of these messages."""
    if y.dtype.kind == "c":
        raise DataError("Complex data not supported: the labels in y must be strings, bools or integers.")
    factor = factorise("y", y)
    if factor.is_declared:
        return factor.recode(sort_levels("y", factor.get_observed_levels()))
    if fractions := [level for level in factor.levels if isinstance(level, float) and not level.is_integer()]:
        hint = (
            "For proportions of trials, pass counts: y=pd.DataFrame({0: (1 - y) * trials, 1: y * trials}).round(), "
            "with no weights for trials. Or"
            if all(isinstance(level, float) and 0 <= level <= 1 for level in factor.levels)
            else "Bin it with pd.cut, or"
        )
        raise DataError(
            f"Unknown label type: y is continuous, with values such as {fractions[0]!r}. {hint} "
            "give it the category dtype if these values are the classes."
        )
    return factor


def _find_used_rows(rows: RowIndex, has_label: Array, weight: Array | None) -> Array:
    """Return the mask of the labelled rows of positive weight. An unlabelled row must be empty or have weight 0."""
    if weight is not None and np.isnan(weight[has_label]).any():
        raise DataError("sample_weight has missing values (NaN). Give every labelled row a weight.")
    lacks_label = ~has_label if weight is None else ~has_label & (weight != 0)
    if lacks_label.any() and not rows.drops_unlabelled:
        table = rows.data if isinstance(rows.data, Table) else convert_to_table(rows.data)
        if (is_invalid := lacks_label & table.has_any_value).any():
            raise make_missing_label_error(is_invalid, rows.index)
    return has_label if weight is None else has_label & (weight > 0)


def make_missing_label_error(mask: Array, index: pd.Index | None) -> DataError:
    """Return the error for the rows in `mask`, which have features but no label."""
    return DataError(
        f"y is missing (NaN or blank) in {format_row_location(mask, index)}. Supply the labels, or remove "
        "those rows if they are notes, totals or unlabelled cases.",
        None if mask.all() else DROP_ROWS,
    )


def _build_labels(
    factor: Factor, order: tuple[Hashable, ...], weight: Array | None, rows: Array | None, evidence: CountEvidence
) -> Labels:
    """Validate the classes that occur in `factor`, whose values belong to the indices `rows` of `X`."""
    if factor.is_declared and rows is not None:
        factor = factor.recode(factor.get_observed_levels())
    limits.check_count("Classes in y", len(factor.levels), limits.CLASSES, "Merge rare classes.")
    if not factor.is_declared:
        check_consistent_spelling("y", factor.levels)
    weight = None if weight is None or (weight == 1).all() else weight
    return Labels(factor.codes, make_label_array(factor.levels), factor.is_declared, order, weight, rows, evidence)


def get_label_order(y: Any) -> tuple[Hashable, ...]:
    """Return the ascending levels of `y` if it is an ordered category, and otherwise an empty tuple."""
    dtype = getattr(y, "dtype", None)  # a list has none
    return tuple(dtype.categories.tolist()) if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else ()


def align_column(column: Any, parameter: str, n_rows: int, index: pd.Index | None, table_name: str = "X") -> Any:
    """Return the value `column` of `parameter` as a 1-D array, Series or Categorical.

    Raise `DataError` unless it has `n_rows` values and, if it is a Series, the `index` of the table `table_name`.
    """
    column = convert_to_pandas(column)
    if isinstance(column, pd.DataFrame) and column.shape[1] == 1:
        column = column.iloc[:, 0]
    if not isinstance(column, pd.Series | pd.Categorical | pd.DataFrame):
        column = np.array(column, dtype=object) if isinstance(column, list | tuple) else np.asarray(column)
    if not column.ndim:
        value = column.item()
        raise DataError(
            f"{parameter}={value!r:.80} is a single {type(value).__name__}, but needs one value for each of the "
            f"{n_rows:,} rows of {table_name}. {_suggest_column(value, parameter)}"
        )
    if column.shape[1:] == (1,) and parameter == "y":
        warn("A column-vector y was passed when a 1d array was expected. Pass y.ravel().", DataConversionWarning)
        column = column.ravel()
    if column.ndim != 1:
        alternative = ", or a DataFrame of counts with a column for each class" if parameter == "y" else ""
        raise DataError(
            f"{parameter} has shape {column.shape}, but needs shape ({n_rows},). Pass a single column, with one value "
            f"for each row of {table_name}{alternative}."
        )
    if len(column) != n_rows:
        raise DataError(
            f"{table_name} has {n_rows:,} rows but {parameter} has {len(column):,}. Pass the same rows of both."
        )
    if index is not None and isinstance(column, pd.Series) and not index.equals(column.index):
        raise DataError(
            f"{table_name} and {parameter} have different indexes, so their alignment is ambiguous. Pass "
            f"{parameter}.loc[{table_name}.index] to align by index, or {parameter}.to_numpy() to align by position."
        )
    return column


def _suggest_column(value: Any, parameter: str) -> str:
    """Return the fix for a column name, a mapping or another scalar `value` that was passed instead of a column."""
    if isinstance(value, str):
        return f"For the column of that name, pass {parameter}=df[{value!r}]."
    if isinstance(value, Mapping):
        return f"For one value by class, pass {parameter}=pd.Series(y).map(mapping)."
    return "Pass a list, an array or a Series."
