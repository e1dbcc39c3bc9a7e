"""The choice between a sparse and a dense design, and the conversion of a fitted sparse design to a dense one."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from .. import limits
from ..data.encoded import Dataset, EncodedData, collect_rows
from ..data.outliers import find_sparse_outliers, make_outlier_error
from ..data.sparse import MAX_NARROW_COLUMNS, check_convertible_to_dense, convert_to_dense, is_wide_and_sparse
from ..data.statistics import SufficientStatistics
from ..design.sparse_columns import convert_to_dense_dataset, convert_to_sparse_dataset, count_dataset_nonzeros
from ..exceptions import UnavailableError
from ..fitting.config import InferenceConfig
from ..models.glm.model import RegressionModel
from ..models.glm.prior.builder import MIN_EVENTS_PER_COEFFICIENT
from ..models.glm.prior.explicit import parse_priors
from ..utils.formatting import format_values

# Empirical: within both, a dense fit takes seconds to a minute, and its array takes at most 400 MB.
_MAX_CONVERTED_COLUMNS, _MAX_CONVERTED_CELLS = 500, 50_000_000
_MAX_HESSIAN_SIZE = 2000  # empirical: coefficients up to which a diagnostic of a sparse design takes under a minute


def select_storage(
    statistics: SufficientStatistics,
    dataset: Dataset,
    dense_parameter: str | None,
    events_per_column: float,
    *,
    refuses_outliers: bool,
    estimator_name: str,
) -> tuple[SufficientStatistics, Dataset]:
    """Return the training data as one sparse matrix if they are wide and mostly zero, and otherwise as arrays.

    Where arrays are affordable, they are also used for missing values and outliers, which only a dense design
    models, and for a table with enough events to estimate its coefficients without shrinkage.

    Parameters
    ----------
    statistics, dataset
        The training data, in the storage of `X`.
    dense_parameter : str or None
        A parameter of the estimator that needs a dense design, such as "degree=2".
    events_per_column : float
        The result of `count_events_per_column`.
    refuses_outliers : bool
        Whether extreme outliers raise `DataError` if the table is too large to be converted.
    estimator_name : str
        For error messages.
    """
    schema = statistics.schema
    shape = statistics.n_rows, len(schema.numeric_names)
    if shape[1] > MAX_NARROW_COLUMNS and (schema.is_sparse or dense_parameter is None):
        nonzero_count = count_dataset_nonzeros(dataset)
        is_affordable = not schema.is_sparse or _is_conversion_affordable(*shape)
        meets_event_minimum = events_per_column >= MIN_EVENTS_PER_COEFFICIENT
        prefers_dense = dense_parameter is not None or meets_event_minimum or statistics.missing_weight.any()
        if dense_parameter is not None and not is_affordable:
            hint = "Use the default of that parameter, or fewer columns."
            check_convertible_to_dense(shape, nonzero_count, f"A regression with {dense_parameter}", hint)
        elif is_wide_and_sparse(shape, nonzero_count) and not (is_affordable and prefers_dense):
            _check_no_missing_numbers(statistics, nonzero_count)
            sparse_dataset = convert_to_sparse_dataset(dataset, nonzero_count)
            outliers = find_sparse_outliers(statistics, collect_rows(sparse_dataset))
            if outliers and refuses_outliers and not is_affordable:
                raise make_outlier_error(outliers, None, estimator_name)
            if not (outliers and is_affordable):
                return _set_storage(statistics, is_sparse=True), sparse_dataset
    if schema.is_sparse:
        return _set_storage(statistics, is_sparse=False), convert_to_dense_dataset(dataset)
    return statistics, dataset


def find_dense_parameter(
    params: dict[str, Any], statistics: SufficientStatistics, config: InferenceConfig
) -> str | None:
    """Return the first of a regression's `params` whose value needs a dense design, if there is one."""
    needs_dense = {
        "formula": params["formula"] is not None,
        "degree=2": params["degree"] == 2,
        "exposure": params["exposure"] is not None,
        "a Laplace distribution in priors": not config.has_draws
        and any(prior.name == "Laplace" for prior in parse_priors(params["priors"]).values()),
        f"inference={config.inference!r}": (config.has_draws and config.needs_mode) or not config.uses_prior,
        "a posterior with sampling weights": config.has_draws
        and statistics.get_weighting(params["weights"]).reading == "sampling",
    }
    return next(compress(needs_dense, needs_dense.values()), None)


def count_events_per_column(statistics: SufficientStatistics, weight_type: str, contrast_count: int) -> float:
    """Return the effective number of rows outside the largest class, per coefficient of a varying numeric column."""
    counts = statistics.counts * statistics.get_weighting(weight_type).factor
    column_count = int(np.count_nonzero(statistics.is_varying[statistics.schema.numeric_indices]))
    return float(counts.sum() - counts.max(initial=0)) / max(contrast_count * column_count, 1)


def _is_conversion_affordable(row_count: int, column_count: int) -> bool:
    is_moderate = column_count <= _MAX_CONVERTED_COLUMNS and row_count * column_count <= _MAX_CONVERTED_CELLS
    return is_moderate or row_count * column_count <= limits.DENSIFIED_CELLS


def _set_storage(statistics: SufficientStatistics, *, is_sparse: bool) -> SufficientStatistics:
    return replace(statistics, schema=replace(statistics.schema, is_sparse=is_sparse), extremes=None)


def _check_no_missing_numbers(statistics: SufficientStatistics, nonzero_count: int) -> None:
    schema = statistics.schema
    if names := list(compress(schema.names, (statistics.missing_weight > 0) & ~schema.is_categorical)):
        check_convertible_to_dense(
            (statistics.n_rows, len(schema.numeric_names)),
            nonzero_count,
            f"A regression with missing values in {format_values(names)}",
            "If NaN stands for 0, pass zeros. For prediction alone, use SimpleImputer(add_indicator=True).",
        )


def convert_to_dense_design(
    model: RegressionModel, rows: EncodedData, operation: str
) -> tuple[RegressionModel, EncodedData]:
    """Return `model` with the same scales, prior and coefficients but a dense design, and `rows` as an array.

    Raise an `UnavailableError` that names `operation` if the Hessian would be too large.
    """
    design = model.design
    if not design.is_sparse:
        return model, rows
    if (coefficient_count := model.n_contrasts * len(design)) > _MAX_HESSIAN_SIZE:
        raise UnavailableError(
            f"{operation} needs a Hessian, which a sparse design forms for at most {_MAX_HESSIAN_SIZE:,} coefficients, "
            f"and this fit has {coefficient_count:,}. Compare fits with loo() or evaluate instead."
        )
    linear_term = replace(design.linear_term, statistics=_set_storage(design.statistics, is_sparse=False))
    design = replace(design, terms=(linear_term, *design.terms[1:]))
    model = replace(model, statistics=_set_storage(model.statistics, is_sparse=False), design=design)
    return model, replace(rows, numeric=convert_to_dense(rows.numeric))
