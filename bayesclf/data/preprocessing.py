"""The pipeline from the user's `X`, `y` and `sample_weight` to encoded rows and their sufficient statistics."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import DROP_COLUMN, DataError
from .checks import check_categorical_strings, check_consistent_spelling, check_parsed_header
from .encoded import EncodedData
from .labels import Labels, RowIndex, align_labels, make_missing_label_error
from .outliers import compute_extremes
from .ranges import compute_ranges
from .schema import Schema
from .sparse import check_convertible_to_dense, convert_to_dense, get_dense_column
from .statistics import SHIFTED_COLUMNS_MESSAGE, StatisticsType, SufficientStatistics, compute_statistics
from .survey_sample import SurveySample
from .table import Table, convert_features_to_pandas, convert_to_pandas, convert_to_table
from .weights import are_integers, is_sampling_weight

type LevelsByColumn = dict[Hashable, tuple[Hashable, ...]]

_MAX_LISTED_ERRORS = 50  # bounds the length of the combined message
# Empirical: these separate numeric codes and ratings from continuous measurements.
_MAX_DISCRETE_VALUES, _MAX_FRACTIONAL_DISCRETE_VALUES = 100, 20


@dataclass(frozen=True)
class Preprocessor:
    """The input requirements of one classifier, and the pipeline that applies them. It holds no fitted state."""

    statistics_type: StatisticsType = "columns"
    fits_missing: bool = False  # whether training rows may have missing values
    predicts_missing: bool = False  # whether new rows may have missing values
    accepts_sparse: bool = False  # whether the numeric columns of training rows may be a sparse matrix
    estimator_name: str = "the classifier"  # for error messages
    weight_type: str = "auto"  # the `weights` parameter of the estimator
    keeps_extremes: bool = False  # of batches, so that outliers can be detected without the rows
    known_levels: LevelsByColumn = field(default_factory=dict)  # of the full data, if the rows are a training fold
    columns: tuple[Hashable, ...] | None = None  # the columns to use; None for all
    categorical_columns: tuple[Hashable, ...] = ()  # categorical whatever their dtype
    order: tuple[Hashable, ...] | None = None  # of ordinal labels; empty to take it from `y`; None if they are nominal

    def process_table(self, X: Any, y: Any, sample_weight: Any) -> tuple[SufficientStatistics, EncodedData]:
        """Run the pipeline on the full training data. `sample_weight` may be a `SurveySample`.

        If a column of a DataFrame is invalid, the `DataError` lists every invalid column, with code that fixes each.
        The search for the other errors runs only then, so it costs nothing for valid data.
        """
        X, y = convert_features_to_pandas(X), convert_to_pandas(y)
        try:
            return self._run_pipeline(X, y, sample_weight)
        except DataError as error:
            if error.suggested_fix is not None and isinstance(X, pd.DataFrame):
                if isinstance(sample_weight, SurveySample):  # only the rows of the subpopulation must be valid
                    X, y = X[sample_weight.weights > 0], y.dropna() if isinstance(y, pd.Series) else y
                messages = [*self._list_label_errors(X, y), *self._list_column_errors(X)]
                if messages:
                    raise type(error)(_combine_messages(messages)) from None
            raise

    def process_batch(self, X: Any, y: Any, sample_weight: Any, schema: Schema | None) -> SufficientStatistics:
        """Run the pipeline on one batch or partition. `schema` is that of the earlier batches, if there are any."""
        return self._run_pipeline(X, y, sample_weight, schema, final=False)[0]

    def _run_pipeline(
        self, X: Any, y: Any, sample_weight: Any, earlier_schema: Schema | None = None, *, final: bool = True
    ) -> tuple[SufficientStatistics, EncodedData]:
        """Convert, validate and encode training data. Unless `final`, defer the checks that need every batch."""
        # 1. Convert X, and check that its file was parsed correctly.
        table = self._convert(X, earlier_schema)
        if table.is_sparse and not self.accepts_sparse:
            hint = "Use LogisticRegression or NaiveBayes, or reduce the columns, as with TruncatedSVD."
            check_convertible_to_dense(table.numeric.shape, table.numeric.nnz, self.estimator_name, hint)
            table = replace(table, numeric=convert_to_dense(table.numeric))
        if table.has_names and earlier_schema is None:
            check_parsed_header(table.names)
        if not table.names and table.index is not None and isinstance(y, pd.Series):
            check_parsed_header([y.name], table.index.names.count(None))
        may_have_shifted_columns = _has_shifted_columns(table, y)
        if may_have_shifted_columns and final:
            raise DataError(SHIFTED_COLUMNS_MESSAGE)

        # 2. Align the labels and weights, and drop the rows that are not used.
        labels = self._align_labels(table, y, sample_weight, final=final)
        table = table.take(labels.row_indices)
        if final:
            may_be_sampling = is_sampling_weight(self.weight_type, are_integers(labels.weight))
        else:  # a later batch can have fractional weights
            may_be_sampling = sample_weight is not None and self.weight_type != "counts"

        # 3. Learn the schema, and validate its levels.
        table = self._convert_categorical_columns(table)
        table.check_precision()
        sample_size = len(table) if labels.weight is None or may_be_sampling else max(len(table), labels.weight.sum())
        schema = self._learn_schema(table, labels).check(final=final, row_count=sample_size if final else 0)

        # 4. Encode. Estimating a covariance from incomplete rows takes several passes, which batches do not allow.
        needs_one_pass = self.statistics_type in ("columns", "nonzeros")
        rows = schema.encode(table, allow_missing=self.fits_missing and (final or needs_one_pass))
        rows = replace(rows, y=labels.codes, weight=labels.weight)
        if isinstance(sample_weight, SurveySample):
            rows = replace(
                rows, survey=sample_weight.take(slice(None) if labels.row_indices is None else labels.row_indices)
            )

        # 5. Compute the statistics. Sampling weights are later rescaled by class, so their scatter is not yet pooled.
        defers_pooling = may_be_sampling and self.statistics_type == "pooled scatter"
        statistics = compute_statistics(schema, rows, "class scatter" if defers_pooling else self.statistics_type)
        if final:
            labels.count_evidence.check(self.weight_type, (rows.numeric, rows.codes))
            statistics.check_variances()
            return statistics, rows
        extremes = compute_extremes(schema, rows) if self.keeps_extremes and len(rows) and not rows.is_sparse else None
        statistics, evidence = replace(statistics, ranges=compute_ranges(schema, rows)), labels.count_evidence
        return replace(
            statistics, extremes=extremes, may_have_shifted_columns=may_have_shifted_columns, count_evidence=evidence
        ), rows

    def encode_training_rows(self, schema: Schema, X: Any, y: Any, sample_weight: Any) -> EncodedData:
        """Encode a labelled partition again, by the `schema` that was learned from all partitions."""
        table = self._convert(X, schema)
        labels = self._align_labels(table, y, sample_weight, final=False)
        codes = labels.get_codes(schema.classes, "The data changed during the fit; fit again.")
        rows = schema.encode(table.take(labels.row_indices), allow_missing=self.fits_missing)
        return replace(rows, y=codes, weight=labels.weight)

    def encode_new_rows(self, schema: Schema, X: Any) -> EncodedData:
        """Encode `X` for prediction, by the `schema` of the fit."""
        table = self._convert(X, schema)
        if self.statistics_type == "cells":  # a new number gives an unobserved cell, not an error
            extended_levels = {
                name: tuple(dict.fromkeys(schema.levels[name] + table.get_factor(name).levels))
                for name in table.numeric_names
                if has_numeric_levels(schema, name)
            }
            schema = replace(schema, levels=schema.levels | extended_levels)
        return schema.encode(table, allow_missing=self.predicts_missing)

    def _convert(self, X: Any, schema: Schema | None) -> Table:
        """Convert `X`. Match its columns to `schema` by name if both have names, and otherwise by position."""
        if schema is None:
            return convert_to_table(X, self.columns)
        return schema.match_columns(
            convert_to_table(X, schema.names if schema.has_names else None), self.estimator_name
        )

    def _align_labels(self, table: Table, y: Any, sample_weight: Any, *, final: bool) -> Labels:
        rows = RowIndex("X", len(table), table.index, table)
        if isinstance(sample_weight, SurveySample):
            rows, sample_weight = replace(rows, drops_unlabelled=True), sample_weight.weights
        labels = align_labels(rows, y, sample_weight, self.weight_type, is_batch=not final)
        return labels if self.order is None else labels.apply_order(self.order)

    def _convert_categorical_columns(self, table: Table) -> Table:
        """Convert `categorical_columns` to factors, or all columns for a contingency table."""
        if self.statistics_type == "cells":
            table.find_missing_values()  # raises for an infinite value, which would otherwise become a level
            numeric_names, table = table.numeric_names, table.convert_to_factors(table.names)
            for name in numeric_names:
                check_discrete(name, table.factors[name].levels)
        table = table.convert_to_factors(self.categorical_columns)
        for name in self.categorical_columns:
            levels: Any = table.factors[name].levels
            if all(isinstance(level, float) and level.is_integer() for level in levels):  # name the level 2, not 2.0
                factor = replace(table.factors[name], levels=tuple(map(int, levels)))
                table = replace(table, factors=table.factors | {name: factor})
        return table

    def _learn_schema(self, table: Table, labels: Labels) -> Schema:
        """Return the schema of `table` and `labels`. A categorical column without any value counts as numeric."""
        factors = {name: factor for name, factor in table.factors.items() if factor.levels}
        declared_columns = [name for name, factor in factors.items() if factor.is_declared]
        for name in self.categorical_columns:
            if name in factors and name not in declared_columns:
                check_consistent_spelling(f"Column {name!r}", factors[name].levels)
                declared_columns.append(name)
        return Schema(
            names=table.names,
            has_names=table.has_names,
            levels={
                name: factor.levels if factor.is_declared else self._add_known_levels(name, factor.levels)
                for name, factor in factors.items()
            },
            declared_columns=tuple(declared_columns),
            classes=labels.classes,
            classes_declared=labels.is_declared,
            order=labels.order,
            temporal=table.temporal,
            has_time_zone=table.has_time_zone,
            is_sparse=table.is_sparse,
        )

    def _add_known_levels(self, name: Hashable, observed: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        """Add the levels that a fold lacks. For a column that a pipeline renamed, use the smallest known superset."""
        supersets = {column: levels for column, levels in self.known_levels.items() if set(observed) <= set(levels)}
        return supersets.get(name) or min(supersets.values(), key=len, default=observed)

    def _list_column_errors(self, X: pd.DataFrame) -> Iterator[str]:
        """Run the pipeline on each column alone, with placeholder labels, and yield each error with its fix."""
        X = X.dropna(how="all") if X.shape[1] > 1 else X  # the pipeline ignores empty rows
        placeholder_labels = np.arange(len(X)) % 2
        for index, (name, column) in enumerate(X.items()):
            is_used = self.columns is None or name in self.columns
            if not is_used or (self.statistics_type != "cells" and _is_valid_numeric_column(name, column)):
                continue
            categorical_columns = (name,) if name in self.categorical_columns else ()
            preprocessor = replace(self, columns=None, order=None, categorical_columns=categorical_columns)
            try:
                preprocessor._run_pipeline(X.iloc[:, [index]], placeholder_labels, None)
            except DataError as error:
                if error.suggested_fix == DROP_COLUMN:
                    yield f"{error}\n    X = X.drop(columns=[{name!r}])"
                elif str(error) != SHIFTED_COLUMNS_MESSAGE:  # any empty column is the last when it is alone
                    yield _format_error(error, f"X[{name!r}]")

    def _list_label_errors(self, X: pd.DataFrame, y: Any) -> Iterator[str]:
        """Yield the errors in a Series `y`, with their fixes: first its missing labels, then its other values."""
        if not isinstance(y, pd.Series) or len(y) != len(X):
            return
        is_column_of_x = self.columns is not None and y.name in X.columns  # the response of a formula
        variable = f"X[{y.name!r}]" if is_column_of_x else "y"
        is_blank = y.isna() | (y.astype("string").str.strip() == "").fillna(False)
        if (lacks_label := is_blank.to_numpy(bool) & X.notna().to_numpy().any(1)).any():
            has_blank_strings = (is_blank & y.notna()).any()
            mask = f"{variable}.notna()" + (f" & ({variable}.str.strip() != '')" if has_blank_strings else "")
            fix = f"X = X[{mask}]" if is_column_of_x else f"X, y = X[{mask}], y[{mask}]"
            yield f"{make_missing_label_error(lacks_label, X.index)}\n    {fix}"
        try:
            labels = align_labels(RowIndex.from_input(y[~is_blank]), y[~is_blank], None, "auto")
            if not labels.is_declared:
                check_categorical_strings("y", labels.classes.tolist(), allow_digits=True)
        except DataError as error:
            yield _format_error(error, variable)


def _format_error(error: DataError, variable: str) -> str:
    """Return the message of `error`, followed by the assignment to `variable` that fixes it, if there is one."""
    has_code = error.suggested_fix not in (None, DROP_COLUMN)
    return f"{error}\n    {variable} = {variable}{error.suggested_fix}" if has_code else str(error)


def _combine_messages(messages: list[str]) -> str:
    lines = messages[:_MAX_LISTED_ERRORS]
    if len(messages) > len(lines):
        lines.append(f"There are {len(messages) - len(lines):,} more.")
    heading = f"The data have {len(messages):,} errors. Check the suggested code under each, then run it."
    return "\n".join([heading, *lines] if len(messages) > 1 else lines)


def _is_valid_numeric_column(name: Hashable, column: pd.Series) -> bool:
    """Return whether `column` is complete and far from the limits of float64, so that it needs no further check."""
    if isinstance(column.array, pd.arrays.SparseArray) and column.dtype.kind in "fiub":
        return bool((np.abs(column.array.sp_values.astype(float)) < 1e15).all())
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu"
    has_header = not str(name).startswith("Unnamed")
    return is_numeric and has_header and bool(1e-100 < np.abs(column.to_numpy(float)).max(initial=0) < 1e15)


def _has_shifted_columns(table: Table, y: Any) -> bool:
    """Detect a file whose data lines end in a separator, so that pandas used the first column as the index."""
    index = table.index
    if index is None or index.name is not None or not len(index) or (index.dtype.kind in "iu" and index.is_unique):
        return False
    is_last_numeric = bool(table.names) and table.names[-1] not in table.factors
    is_last_empty = is_last_numeric and np.isnan(get_dense_column(table.numeric, -1)).all()
    return bool(is_last_empty or (isinstance(y, pd.Series) and y.isna().all()))


def has_numeric_levels(schema: Schema, name: Hashable) -> bool:
    """Return whether the levels of the column `name` are numbers that were not declared as categories."""
    return name not in schema.declared_columns and type(schema.levels[name][0]) in (int, float)


def check_discrete(name: Any, values: tuple[Any, ...], row_count: float = np.inf) -> None:
    """Raise `DataError` if the distinct `values` of a column are many, or are fractions that rarely repeat."""
    fractions = [value for value in values if value % 1]
    max_count = max(2, min(_MAX_FRACTIONAL_DISCRETE_VALUES, row_count / 2)) if fractions else _MAX_DISCRETE_VALUES
    if len(values) > max_count:
        raise DataError(
            f"Column {name!r} is continuous: it has {len(values):,} distinct values, such as "
            f"{(fractions or values)[0]!r}. A contingency table needs categories, so bin it with pd.cut or "
            "pd.qcut, or give it the category dtype.",
            ".pipe(pd.qcut, 4, duplicates='drop')",
        )
