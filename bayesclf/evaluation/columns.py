"""The columns of `X` that are not features: `groups`, `by`, and the counts of a `cbind(events, others)` formula."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..data.dask import is_dask
from ..data.factors import Factor, factorise
from ..data.labels import RowIndex, make_label_array
from ..data.preprocessing import Preprocessor
from ..data.schema import MISSING_LEVEL
from ..data.statistics import find_unique_rows
from ..data.table import convert_features_to_pandas, convert_to_pandas, get_named_column
from ..data.weights import validate_weights
from ..design.formula.expansion import Formula
from ..design.formula.expressions import Expression, list_expression_columns
from ..estimators.base import Classifier
from ..estimators.formulas import prepare_formula_input
from ..exceptions import DataError, UnavailableError
from ..limits import check_count
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .evaluation_data import RowIndexMap
from .wrappers import get_final_estimator, is_fitted_classifier

_MAX_SUBGROUP_COUNT = 100  # more usually means a continuous column, and each subgroup has its own bootstrap
_COUNT_CLASSES = [0, 1]  # of a fit to cbind(events, others), in which 1 is the event


def list_column_names(X: Any) -> list[Hashable]:
    """Return the column names of a data frame from any library, and an empty list for an array."""
    return list(getattr(X, "columns", ()))


def resolve_column(X: Any, column: Any, name: str) -> Any:
    """Return the column of `X` that the string `column`, the parameter `name`, refers to. Other values pass through."""
    if is_dask(X) and column is not None:
        raise UnavailableError(f"{name} needs a table in memory. Compute the predictions, and use evaluate_scores.")
    return get_named_column(X, column, name) if isinstance(column, str) else column


def read_groups(row_map: RowIndexMap | None, groups: Any) -> Array | None:
    """Return the `(row,)` codes of the column `groups`, which must have two or more values and none missing."""
    if groups is None or row_map is None:  # `resolve_column` rejects groups for Dask input, which has no `row_map`
        return None
    factor = factorise("groups", row_map.align_column(groups, "groups"))
    if (factor.codes < 0).any():
        raise DataError(
            f"groups is missing in {np.sum(factor.codes < 0):,} rows. Assign each row to a group, or to a new group "
            "of one row."
        )
    if factor.codes.min() == factor.codes.max():
        raise DataError(
            f"groups has only one value, {factor.levels[factor.codes[0]]!r}, so the variation between groups cannot "
            "be estimated. Pass two or more groups, or omit groups for intervals that apply to this group alone."
        )
    return factor.codes


def get_subgroup_columns(X: Any, by: Any) -> Any:
    """Resolve `by`: a list of column names gives a DataFrame, one name gives that column, and values pass through.

    A list of strings is read as values if it has one for each row, unless those are distinct column names.
    """
    if not (isinstance(by, list) and by and all(isinstance(name, str) for name in by)) or is_dask(X):
        return resolve_column(X, by, "by")
    X = convert_features_to_pandas(X)
    row_count, is_distinct = RowIndex.from_input(X).n_rows, len(set(by)) == len(by)
    if len(by) == row_count and not (is_distinct and set(by) <= set(list_column_names(X))):
        return by
    if not is_distinct:
        raise DataError(
            f"by has {len(by):,} values for the {row_count:,} rows of X. Pass a value for each row, or a list of "
            "distinct column names."
        )
    return pd.concat([get_named_column(X, name, "by") for name in by], axis=1)


def get_subgroup_names(by: Any) -> list[Hashable]:
    """Return the name of each column of a resolved `by`, or "subgroup" for one that has no name."""
    by = convert_to_pandas(by)
    return [] if by is None else list_column_names(by) or [getattr(by, "name", None) or "subgroup"]


def _read_subgroup_column(row_map: RowIndexMap, column: Any) -> Factor:
    factor = factorise("by", row_map.align_column(column, "by"))
    factor = factor.recode(factor.get_observed_levels())
    levels = tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in factor.levels)
    if (factor.codes >= 0).all():
        return Factor(factor.codes, levels)
    return Factor(np.where(factor.codes < 0, len(levels), factor.codes), (*levels, MISSING_LEVEL))


def read_subgroups(row_map: RowIndexMap, by: Any, max_count: int = _MAX_SUBGROUP_COUNT) -> Factor:
    """Encode the subgroups of a resolved `by`. Those of several columns are tuples. A missing value is a level."""
    if isinstance(by := convert_to_pandas(by), pd.DataFrame) and by.shape[1] > 1:
        factors = [_read_subgroup_column(row_map, column) for _, column in by.items()]
        combinations, codes = find_unique_rows(np.column_stack([factor.codes for factor in factors]))
        levels = [
            [factor.levels[code] for code in column] for factor, column in zip(factors, combinations.T, strict=True)
        ]
        subgroups = Factor(codes, tuple(zip(*levels, strict=True)))
    else:
        subgroups = _read_subgroup_column(row_map, by)
    subgroup_count = sum(level is not MISSING_LEVEL for level in subgroups.levels)
    check_count("Subgroups in `by`", subgroup_count, max_count, "Bin the column with pd.cut or pd.qcut.")
    return subgroups


def _get_count_expressions(estimator: Any) -> list[Expression]:
    """Return the two arguments of `cbind`, or an empty list if the labels of `estimator` do not come from it."""
    if not isinstance(estimator, Classifier):
        return []
    is_fitted = is_fitted_classifier(estimator)
    formula = (estimator.state_.params if is_fitted else estimator.get_params()).get("formula")
    if not isinstance(formula, str) or (is_fitted and estimator.classes_.tolist() != _COUNT_CLASSES):
        return []
    if not is_fitted and estimator.positive not in (None, *_COUNT_CLASSES):  # it names a label of `y`
        return []
    response = Formula.parse(formula, (), checks_names=False).response
    return response if len(response) == 2 else []


def read_counts(estimator: Classifier, X: Any) -> Array | None:
    """Return the `(row, class)` counts that `cbind` gives for `X`, or None if `X` or the formula has none.

    A row whose counts are missing has counts of 0.
    """
    expressions, X = _get_count_expressions(estimator), convert_features_to_pandas(X)
    required = {column for expression in expressions for column in list_expression_columns(expression)}
    if not expressions or not required <= set(list_column_names(X)):
        return None
    _, counts = prepare_formula_input(estimator.state_.params["formula"], Preprocessor(), X, None)
    counts = np.column_stack([validate_weights(counts[label], "A count in cbind()") for label in _COUNT_CLASSES])
    return None if np.isnan(counts).all() else np.nan_to_num(counts)


def name_count_classes(classifier: Any, labels: Array) -> Array | None:
    """Return the two `labels` as `[other, event]`, if they name the arguments of `cbind` in the classifier's formula.

    Returns None if the formula has no `cbind`, or if `labels` are the fitted classes 0 and 1.
    """
    expressions, names = _get_count_expressions(get_final_estimator(classifier)), labels.tolist()
    if not expressions or set(names) <= set(_COUNT_CLASSES):
        return None
    event, other = (expression[1] if expression[0] == "column" else None for expression in expressions)
    unknown = [name for name in names if name not in (event, other)]
    if len(unknown) == 1 and (event is None) != (other is None):
        event, other = (unknown[0] if name is None else name for name in (event, other))
    elif unknown or event is None or other is None:
        raise DataError(
            f"y has the classes {format_values(names)}, which do not identify the first argument of cbind() in the "
            "formula. Name the event counts 1 and the other counts 0: y=pd.DataFrame({1: events, 0: others})."
        )
    return make_label_array([other, event])
