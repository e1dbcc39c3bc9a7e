"""The columns, levels and classes that a fit learned, and the encoding of a table by them."""

import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from .. import limits
from ..exceptions import DROP_COLUMN, DataError
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .checks import check_categorical_strings, check_consistent_spelling, check_not_identifiers, find_misspelled_levels
from .decisions import get_ascending_indices, get_positive_index
from .encoded import EncodedData
from .factors import Factor, get_indices, sort_levels
from .labels import make_label_array
from .sparse import Matrix, convert_to_dense, convert_to_sparse, get_dense_column, stack_columns
from .table import Table, format_row_location

MISSING_LEVEL = "(missing)"  # the level that represents a missing value, in the columns that have one
MAX_COLUMN_MAJOR_WIDTH = 24  # empirical: NumPy's inner loop is slow along rows of at most this many columns

# Empirical: a batch needs stronger evidence of a parsing error than the full data, since later batches can refute it.
_MAX_UNCHECKED_BATCH_LEVELS = 100
_MIN_IDENTIFIER_ROWS, _MIN_BATCH_IDENTIFIER_ROWS = 12, 500


@dataclass(frozen=True)
class Schema:
    """The column names, levels and classes of the training data.

    An *encoded column* is a column of the one-hot expansion of `X`: a numeric column, or the indicator of one level.
    """

    names: tuple[Hashable, ...]
    has_names: bool  # False if `X` was an array
    levels: dict[Hashable, tuple[Hashable, ...]]  # of the categorical columns, in column order
    declared_columns: tuple[Hashable, ...]  # categorical by dtype or formula, so exempt from the checks of strings
    classes: Array  # sorted
    classes_declared: bool = True
    order: tuple[Hashable, ...] = ()  # the ascending labels, if they are ordinal
    positive: Hashable = None  # the `positive` parameter of the estimator
    pooled_columns: tuple[Hashable, ...] = ()  # these accept new levels, with the code `len(levels)`
    grouping_columns: tuple[Hashable, ...] = ()  # the pooled columns in which a missing value is also a new level
    temporal: dict[Hashable, str] = field(default_factory=dict)  # "dates" or "durations", for columns converted to days
    has_time_zone: dict[Hashable, bool] = field(default_factory=dict)  # for the columns of dates, where it is known
    imputed_columns: tuple[Hashable, ...] = ()  # the pooled columns in which a missing value is not a new level
    is_sparse: bool = False  # whether `encode` stores the numeric columns as a sparse matrix, whatever `X` is

    @cached_property
    def positive_index(self) -> int | None:
        """The index of the positive class. With more than two classes, None unless `positive` is set."""
        return get_positive_index(self.classes, self.positive, self.order)

    @property
    def ascending_class_indices(self) -> list[int]:
        """The indices of the classes, from the lowest in `order` to the highest."""
        return get_ascending_indices(self.classes, self.order)

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that converts the log-odds of the second class to those of the positive class."""
        return -1 if len(self.classes) == 2 and self.positive_index == 0 else 1

    @property
    def event_caption(self) -> str | None:
        """The caption that names the positive class in tables and plots, if there are two classes."""
        return f"event: {self.classes.tolist()[self.sign > 0]}" if len(self.classes) == 2 else None

    @property
    def level_counts(self) -> list[int]:
        """The number of levels of each categorical column."""
        return [len(levels) for levels in self.levels.values()]

    @cached_property
    def numeric_names(self) -> tuple[Hashable, ...]:
        """The names of the numeric columns."""
        return tuple(name for name in self.names if name not in self.levels)

    @cached_property
    def encoded_columns(self) -> list[tuple[Hashable, ...]]:
        """`(name,)` or `(name, level)` for each encoded column."""
        return [
            key
            for name in self.names
            for key in ([(name, level) for level in self.levels[name]] if name in self.levels else [(name,)])
        ]

    @cached_property
    def source_column(self) -> Array:
        """For each encoded column, the index of the column that it comes from."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.names] if self.levels else 1
        return np.repeat(np.arange(len(self.names)), widths)

    @cached_property
    def is_categorical(self) -> Array:
        """The `(column,)` mask of the categorical columns."""
        return np.array([name in self.levels for name in self.names], dtype=bool)

    @cached_property
    def numeric_indices(self) -> Array:
        """The index of each numeric column among the encoded columns."""
        return np.flatnonzero(~self.is_categorical[self.source_column])

    @cached_property
    def reference_indices(self) -> Array:
        """The index among the encoded columns of each categorical column's first level, which is its reference."""
        return np.searchsorted(self.source_column, np.flatnonzero(self.is_categorical))

    @cached_property
    def non_reference_indices(self) -> Array:
        """The indices of the encoded columns that treatment coding keeps."""
        indices = np.arange(len(self.source_column))
        return np.delete(indices, self.reference_indices) if self.levels else indices

    @property
    def level_slices(self) -> list[slice]:
        """The encoded columns of each categorical column."""
        starts = self.reference_indices
        return [slice(start, start + count) for start, count in zip(starts, self.level_counts, strict=True)]

    def get_encoded_names(self, indices: Array) -> list[str]:
        """Return "name" or "name[level]" for the encoded columns `indices`."""
        keys = (self.encoded_columns[index] for index in indices)
        return [f"{key[0]}[{key[1]}]" if len(key) == 2 else str(key[0]) for key in keys]

    def get_codes(self, rows: EncodedData, name: Hashable) -> Array:
        """Return the `(row,)` codes of the categorical column `name`."""
        return rows.codes[:, list(self.levels).index(name)]

    def get_column(self, rows: EncodedData, name: Hashable) -> Array:
        """Return the codes or the values of the column `name` of `rows`. They are a view, unless they are sparse."""
        if name in self.levels:
            return self.get_codes(rows, name)
        return get_dense_column(rows.numeric, self.numeric_names.index(name))

    def get_mask_index(self, name: Hashable) -> int:
        """Return the index of the column `name` in `EncodedData.missing_mask`."""
        return [*self.numeric_names, *self.levels].index(name)

    def mark_unobserved(self, rows: EncodedData, name: Hashable) -> Array:
        """Return the `(row,)` mask of the missing values of the column `name` that are not encoded as a level."""
        values = self.get_column(rows, name)
        return values < 0 if name in self.levels else np.isnan(values)

    def mark_missing(self, rows: EncodedData, name: Hashable) -> Array:
        """Return the `(row,)` mask of the missing values of the column `name`, including `MISSING_LEVEL`."""
        is_missing = self.mark_unobserved(rows, name)
        if MISSING_LEVEL in self.levels.get(name, ()):
            is_missing |= self.get_codes(rows, name) == self.levels[name].index(MISSING_LEVEL)
        return is_missing

    def allocate_matrix(self, rows: EncodedData, width: int) -> Array:
        """Return an uninitialised `(row, width)` matrix, in the memory order that is fastest to fill from `rows`."""
        is_row_major = rows.is_sparse or rows.numeric.flags.c_contiguous
        is_row_major = is_row_major and width > MAX_COLUMN_MAJOR_WIDTH and not self.levels
        return np.empty((len(rows), width), order="C" if is_row_major else "F")

    @cached_property
    def _source_positions(self) -> Array:
        """For each encoded column, its column j of `codes`, or the complement ~j of its column of `numeric`."""
        is_categorical = self.is_categorical
        return np.where(is_categorical, is_categorical.cumsum() - 1, -(~is_categorical).cumsum())[self.source_column]

    def expand_rows(self, rows: EncodedData, indices: Array | None = None, out: Array | None = None) -> Array:
        """Write the encoded columns `indices` (by default all) to `out` or a new matrix. Missing values are NaN."""
        indices = np.arange(len(self.source_column)) if indices is None else indices
        out = self.allocate_matrix(rows, len(indices)) if out is None else out
        if not self.levels:
            out[:] = convert_to_dense(rows.numeric if len(indices) == len(self.names) else rows.numeric[:, indices])
            return out
        positions = self._source_positions[indices]
        is_level = positions >= 0
        numeric_columns, code_columns = ~positions[~is_level], positions[is_level]
        has_all_numeric = len(numeric_columns) == len(self.numeric_indices)
        out[:, ~is_level] = convert_to_dense(rows.numeric if has_all_numeric else rows.numeric[:, numeric_columns])
        codes = rows.codes[:, code_columns]
        indicators = codes == indices[is_level] - self.reference_indices[code_columns]
        out[:, is_level] = indicators if rows.is_complete else np.where(codes < 0, np.nan, indicators)
        return out

    def expand_sparse_rows(self, rows: EncodedData) -> sparse.csr_array:
        """Return all encoded columns as a sparse matrix. A missing or new level has no indicator."""
        if not self.levels:
            return sparse.csr_array(rows.numeric)
        numeric = sparse.coo_array(rows.numeric)
        level_rows, features = np.nonzero((rows.codes >= 0) & (rows.codes < self.level_counts))
        level_columns = self.reference_indices[features] + rows.codes[level_rows, features]
        coordinates = np.r_[numeric.row, level_rows], np.r_[self.numeric_indices[numeric.col], level_columns]
        values = np.r_[numeric.data, np.ones(len(level_rows))]
        return sparse.csr_array((values, coordinates), (len(rows), len(self.source_column)))

    def match_columns(self, table: Table, estimator_name: str) -> Table:
        """Give `table` this schema's column names. Raise `DataError` if the count or the temporal types differ."""
        if len(table.names) != len(self.names):  # scikit-learn's estimator checks match this message
            raise DataError(
                f"X has {len(table.names)} features, but {estimator_name} is expecting {len(self.names)} features "
                f"as input. Pass the columns that fit used: {format_values(self.names)}."
            )
        table = table if table.names == self.names else table.rename_columns(self.names)
        if table.temporal != self.temporal:
            for index, name in enumerate(table.numeric_names):
                expected, actual = self.temporal.get(name, "numbers"), table.temporal.get(name, "numbers")
                if (
                    expected != actual
                    and name not in self.levels
                    and not np.isnan(get_dense_column(table.numeric, index)).all()
                ):
                    raise DataError(
                        f"Column {name!r} contained {expected} in fit, but now contains {actual}. "
                        "Convert it to the dtype that it had in fit."
                    )
        self._check_time_zones(table.has_time_zone)
        return table

    def _check_time_zones(self, has_time_zone: dict[Hashable, bool]) -> None:
        """Raise `DataError` if naive dates follow time zone-aware ones, or the reverse."""
        for name, is_aware in has_time_zone.items():
            if self.has_time_zone.get(name, is_aware) != is_aware:
                expected, actual, zone = ("no", "one", "None") if is_aware else ("a", "none", "zone")
                raise DataError(
                    f"Column {name!r} had {expected} time zone in fit, but now has {actual}, so its dates cannot be "
                    f"compared. Use X[{name!r}].dt.tz_localize({zone})."
                )

    def encode(self, table: Table, *, allow_missing: bool) -> EncodedData:
        """Encode a `table` that has this schema's columns in order. Raise `DataError` for an invalid new level."""
        missing = {
            name: mask for name, mask in table.find_missing_values().items() if name not in self.grouping_columns
        }
        if missing and not allow_missing:
            name, mask = next(iter(missing.items()))
            raise DataError(
                f"Column {name!r} is missing (NaN or blank) in {format_row_location(mask, table.index)}, which this "
                "classifier does not support with these parameters. A regression, GAM, LDA, QDA or NaiveBayes "
                "with the default `inference` integrates missing values out. Otherwise omit those rows, by "
                "`subpopulation` under a design. Single imputation suits prediction, but biases estimates.",
                f".astype(object).fillna({MISSING_LEVEL!r})"
                if name in table.factors
                else ".pipe(lambda x: x.fillna(x.median()))",
            )
        numeric = table.numeric if table.factors.keys() == self.levels.keys() else self._collect_numeric_columns(table)
        if self.is_sparse != table.is_sparse:
            numeric = convert_to_sparse(numeric) if self.is_sparse else convert_to_dense(numeric)
        codes = np.empty((len(table), len(self.levels)), dtype=np.int32, order="F")
        hashes = np.zeros(codes.shape, dtype=np.uint32)
        for column, (name, levels) in enumerate(self.levels.items()):
            factor = table.get_factor(name)
            codes[:, column] = factor.recode(levels).codes
            if codes[:, column].min(initial=0) >= 0:  # every value is a known level
                continue
            if (is_new := (codes[:, column] < 0) & (factor.codes >= 0)).any():
                self._check_new_levels(name, factor, is_new, table.index)
                level_hashes = np.array([1 + zlib.crc32(ascii(level).encode()) // 2 for level in factor.levels])
                hashes[is_new, column] = level_hashes[factor.codes[is_new]]
            if MISSING_LEVEL in levels and (name in missing or name in self.grouping_columns):
                codes[factor.codes < 0, column] = levels.index(MISSING_LEVEL)
            if name in self.pooled_columns:
                codes[is_new if name in self.imputed_columns else codes[:, column] < 0, column] = len(levels)
        return EncodedData(numeric, codes, is_complete=not missing, index=table.index, new_level_hashes=hashes)

    def _collect_numeric_columns(self, table: Table) -> Matrix:
        """Return the columns of `table` that were numeric in fit, whatever their type is now."""
        names = [name for name in table.factors if name not in self.levels]
        converted = np.reshape(
            [_convert_to_numeric(name, table.factors[name]) for name in names], (len(names), len(table))
        ).T
        order = get_indices(self.numeric_names, (*table.numeric_names, *names))
        numeric = stack_columns([table.numeric, converted])[:, order]
        return convert_to_sparse(numeric) if table.is_sparse else numeric

    def _check_new_levels(self, name: Hashable, factor: Factor, is_new: Array, index: pd.Index | None) -> None:
        """Raise `DataError` for the new levels in the rows `is_new`. A pooled column rejects only misspellings."""
        new_levels = [factor.levels[code] for code in pd.unique(factor.codes[is_new])]
        invalid = find_misspelled_levels(new_levels, self.levels[name]) if name in self.pooled_columns else new_levels
        if invalid:
            raise DataError(
                f"Column {name!r} has levels that did not occur in fit, such as {invalid[0]!r}, in "
                f"{format_row_location(is_new, index)}. The known levels are {format_values(self.levels[name])}. "
                "Recode them, or declare them in a category dtype and fit again."
            )

    def check(self, *, final: bool, row_count: float = 0) -> Schema:
        """Return `self`, or raise `DataError` for levels that indicate a parsing error or that exceed the limits.

        `final` is False if more batches may follow. A `row_count` of 0 disables the check for identifiers.
        """
        if final and not self.classes_declared:
            check_categorical_strings("y", self.classes.tolist(), allow_digits=True)
        for name, levels in self.levels.items():
            if name not in self.declared_columns:
                subject = f"Column {name!r}"
                if final or len(levels) > _MAX_UNCHECKED_BATCH_LEVELS:
                    check_categorical_strings(subject, levels[: limits.LEVELS])
                min_row_count = _MIN_IDENTIFIER_ROWS if final else _MIN_BATCH_IDENTIFIER_ROWS
                check_not_identifiers(subject, levels, row_count, min_row_count)
                check_consistent_spelling(subject, levels[: limits.LEVELS])
            hint = "Merge rare levels, or drop the column if it identifies rows."
            limits.check_count(f"Levels in column {name!r}", len(levels), limits.LEVELS, hint, DROP_COLUMN)
        width = len(self.source_column)
        max_width = limits.SPARSE_COLUMNS if self.is_sparse else limits.EXPANDED_COLUMNS
        limits.check_count("Expanded columns", width, max_width, "Merge rare levels or use fewer columns.")
        name_counts = Counter(self.get_encoded_names(np.arange(width)) if self.has_names else ())
        if repeated := [name for name, count in name_counts.items() if count > 1]:
            raise DataError(f"Two columns or levels have the same term name, {format_values(repeated)}. Rename one.")
        return self

    def merge(self, other: Schema, numeric_columns: set[Hashable]) -> Schema:
        """Return the union of the levels and classes of two batches.

        `numeric_columns` have a numeric value in either batch, so they must not have levels in the other.
        """
        levels = {}
        for name in self.names:
            if level_sets := [schema.levels[name] for schema in (self, other) if name in schema.levels]:
                if name in numeric_columns:
                    raise DataError(
                        f"Column {name!r} contains numbers in one batch and categories, such as "
                        f"{format_values(level_sets[0], 3)}, in another. Give it the same dtype in every batch."
                    )
                union = set().union(*level_sets)
                declared = (schema.levels[name] for schema in (self, other) if name in schema.declared_columns)
                declared_order = next((order for order in declared if len(order) == len(union)), None)
                levels[name] = declared_order or sort_levels(f"Column {name!r}", union)
        labels = sort_levels("y", {*self.classes.tolist(), *other.classes.tolist()})
        limits.check_count("Classes in y", len(labels), limits.CLASSES, "Merge rare classes.")
        if len(labels) > max(len(self.classes), len(other.classes)):
            check_consistent_spelling("y", labels)
        self._check_time_zones(other.has_time_zone)
        return replace(
            self,
            levels=levels,
            declared_columns=tuple(name for name in levels if name in self.declared_columns + other.declared_columns),
            classes=make_label_array(labels),
            classes_declared=self.classes_declared or other.classes_declared,
            order=max(self.order, other.order, key=len),
            temporal=self.temporal | other.temporal,
            has_time_zone=self.has_time_zone | other.has_time_zone,
            is_sparse=self.is_sparse or other.is_sparse,
        ).check(final=False)


def _convert_to_numeric(name: Hashable, column: Factor) -> Array:
    """Return the column `name`, which was numeric in fit, as floats. Raise `DataError` if it has other values."""
    column = column.recode(column.get_observed_levels())
    if non_numeric := [level for level in column.levels if not isinstance(level, int | float)]:
        check_categorical_strings(f"Column {name!r}", non_numeric)
        raise DataError(
            f"Column {name!r} contained numbers in fit, but now contains {format_values(non_numeric, 3)}. Convert it "
            "with pd.to_numeric, and check that the columns are the ones that fit used."
        )
    return np.array([*column.levels, np.nan], dtype=float)[column.codes]
