"""The description of a complex survey by column names, and its validation against a table."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import DataError, UnavailableError
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.validation import check_choice
from .dask import is_dask
from .factors import factorise
from .survey_sample import Replicates, SamplingStage, SurveySample
from .table import convert_features_to_pandas, format_row_location
from .weights import validate_weights

_COLUMN_FIELDS = ("weights", "strata", "clusters", "fpc", "replicate_weights", "subpopulation", "group_weights")
_LIST_FIELDS = ("clusters", "fpc", "replicate_weights")
_MIN_REPLICATE_TOTAL_RATIO = 0.6  # above the 0.5 of half-samples whose weights were not doubled
_REPLICATE_SCALES: dict[str, Callable[[int], float]] = {  # by method, from the number of replicates
    "bootstrap": lambda count: 1 / (count - 1),
    "BRR": lambda count: 1 / count,
    "JK1": lambda count: (count - 1) / count,
    "JK2": lambda count: 1,
    "successive-difference": lambda count: 4 / count,
}


@dataclass(frozen=True, repr=False)
class SurveyDesign:
    """How the rows of `X` were sampled. The columns that it names are not features, unless a formula names them.

    Parameters
    ----------
    weights : column name, optional
        The sampling weights. By default they are equal or, with `fpc`, the inverse of the sampling fraction.
    strata : column name, optional
        The stratum of each row.
    clusters : column name or list of them, optional
        The primary sampling unit, whose labels may repeat between strata. By default each row is one. A list has the
        unit of each stage; later stages matter only with `fpc`.
    fpc : column name or list of them, optional
        For each stage, the number of units in the stratum's population or, if no value exceeds 1, the fraction that
        was sampled. By default, sampling is with replacement.
    replicate_weights : list of column names, optional
        Complete weights for each replicate, in place of `strata`, `clusters` and `fpc`.
    subpopulation : column name, optional
        A bool column that marks the rows to analyse. The others still count in the design.
    group_weights : column name, optional
        For a formula with `(1 | g)`, the sampling weight of each row's group. By default, the mean of its `weights`.
    lonely_clusters : {"error", "certainty", "adjust", "average"}, default="error"
        The variance of a stratum with one cluster, as in R's `survey.lonely.psu`: 0 for "certainty", that of its
        deviation from the mean of all clusters for "adjust", and the mean of the other strata's for "average".
    replicate_scale : {"bootstrap", "BRR", "JK1", "JK2", "successive-difference"}, float or list of float, optional
        The multiplier of each replicate's squared deviation, or the method that implies it. Required with
        `replicate_weights`.
    replicate_centre : {"mean", "estimate"}, default="mean"
        Whether deviations are from the mean of the replicates or, as with R's `mse=TRUE`, from the estimate.
    dof : float, optional
        The degrees of freedom of every interval and test, in place of those that the design implies.

    Raises
    ------
    ValueError
        If a parameter is invalid, or two conflict.

    Examples
    --------
    >>> import bayesclf as bc
    >>> data = pd.DataFrame({"school": list("aaabbbcccddd"), "y": [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]})
    >>> clf = bc.LogisticRegression(formula="y ~ 1", design=bc.SurveyDesign(clusters="school"), inference="classical")
    >>> print(clf.fit(data).summary().loc["intercept", "sd"].round(2))
    0.86
    """

    weights: Hashable = None
    strata: Hashable = None
    clusters: Any = None
    fpc: Any = None
    replicate_weights: Any = None
    _: KW_ONLY
    subpopulation: Hashable = None
    group_weights: Hashable = None
    lonely_clusters: str = "error"
    replicate_scale: Any = None
    replicate_centre: str = "mean"
    dof: float | None = None

    def __post_init__(self) -> None:
        for field in _COLUMN_FIELDS:
            value = getattr(self, field)
            if field in _LIST_FIELDS and isinstance(value, list | tuple | pd.Index):
                object.__setattr__(self, field, tuple(value))
            elif not (value is None or isinstance(value, str | int)):
                raise ValueError(f"SurveyDesign's {field} must be a column name of X, not a {type(value).__name__}.")
        check_choice("lonely_clusters", self.lonely_clusters, ["error", "certainty", "adjust", "average"])
        check_choice("replicate_centre", self.replicate_centre, ["mean", "estimate"])
        if self.dof is not None and not (isinstance(self.dof, Real) and 0 < float(self.dof) < np.inf):
            raise ValueError(f"dof must be a positive, finite number or None, not {self.dof!r}.")
        if self.fpc is not None and len(self._list_names("fpc")) != max(len(self._list_names("clusters")), 1):
            raise ValueError(f"fpc={self.fpc!r} must name one column for each stage of clusters={self.clusters!r}.")
        if self.replicate_weights is not None or self.replicate_scale is not None:
            self._check_replicate_fields()

    def _check_replicate_fields(self) -> None:
        count, scale = len(self._list_names("replicate_weights")), self.replicate_scale
        if count < 2 or self.weights is None or scale is None:
            raise ValueError(
                "A replicate design needs weights, two or more columns in replicate_weights, and replicate_scale: "
                f"one of {format_values(list(_REPLICATE_SCALES))}, or the multiplier that the survey documents."
            )
        if conflicts := [field for field in ("strata", "clusters", "fpc") if getattr(self, field) is not None]:
            raise ValueError(f"replicate_weights already describe the design, so remove {' and '.join(conflicts)}.")
        if isinstance(scale, str):
            check_choice("replicate_scale", scale, list(_REPLICATE_SCALES))
            return
        scales = np.asarray(scale, float)
        if scales.shape not in ((), (count,)) or not (np.isfinite(scales) & (scales >= 0)).all() or not scales.any():
            raise ValueError(f"replicate_scale must be a positive number, or one for each of the {count} replicates.")
        object.__setattr__(self, "replicate_scale", tuple(scales.tolist()) if scales.ndim else scales.item())

    def __repr__(self) -> str:
        """List the parameters that differ from their defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changed = [field.name for field in fields(self) if values[field.name] != field.default]
        return f"SurveyDesign({', '.join(f'{name}={values[name]!r}' for name in changed)})"

    def _list_names(self, field: str) -> list[Hashable]:
        value = getattr(self, field)
        return [] if value is None else list(value) if isinstance(value, tuple) else [value]

    @property
    def columns(self) -> list[Hashable]:
        """The names of the columns that the design reads."""
        return list(dict.fromkeys(name for field in _COLUMN_FIELDS for name in self._list_names(field)))

    def resolve(self, X: Any) -> SurveySample:
        """Read the design's columns, and return the weight and the sampling units of each row.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, n_columns)
            The whole sample, in memory.

        Returns
        -------
        SurveySample
            With `weights`, the design degrees of freedom `dof`, and `compute_total_covariance(scores)`.

        Raises
        ------
        DataError
            If a column is absent, or has a missing or invalid value; if a stratum has one cluster; or if
            `replicate_weights` are not on the scale of `weights`.
        UnavailableError
            If `X` is a Dask table.

        Examples
        --------
        >>> SurveyDesign(clusters="school").resolve(pd.DataFrame({"school": list("aabbc")})).dof
        2
        """
        if is_dask(X):
            raise UnavailableError("design needs every row in memory, so it supports no Dask table. Pass X.compute().")
        if not isinstance(X := convert_features_to_pandas(X), pd.DataFrame):
            raise DataError(
                f"design names columns, and X is a {type(X).__name__}. Pass a DataFrame; in a pipeline, use "
                "set_output(transform='pandas') and pass the design's columns through."
            )
        if not len(X):
            raise DataError("X has no rows, so design has nothing to describe. Pass the whole sample.")
        stages, weights = ((), np.ones(len(X))) if self.replicate_weights else self._read_stages(X)
        if self.weights is not None:
            weights = _read_numbers(X, "weights", self.weights)
        if self.subpopulation is not None:
            weights = weights * _read_mask(X, self.subpopulation)
        if not weights.any():
            raise DataError(f"No row of X has a positive weight under {self!r}. Check weights and subpopulation.")
        group_weights = None if self.group_weights is None else _read_numbers(X, "group_weights", self.group_weights)
        return SurveySample(weights, stages, self._read_replicates(X, weights), self.dof, group_weights)

    def _read_replicates(self, X: pd.DataFrame, weights: Array) -> Replicates | None:
        if not (names := self._list_names("replicate_weights")):
            return None
        values = np.column_stack([_read_numbers(X, "replicate_weights", name) for name in names])
        _check_replicate_means(values.mean(1), _read_numbers(X, "weights", self.weights), self.weights)
        factors = np.divide(values, weights[:, None], out=np.zeros_like(values), where=weights[:, None] > 0)
        scale = self.replicate_scale
        scales = np.full(len(names), _REPLICATE_SCALES[scale](len(names)) if isinstance(scale, str) else scale, float)
        return Replicates(factors, scales, self.replicate_centre == "estimate")

    def _read_stages(self, X: pd.DataFrame) -> tuple[tuple[SamplingStage, ...], Array]:
        """Return the stages that contribute variance, and the inverse of each row's sampling fraction."""
        cluster_names, fpc_names = self._list_names("clusters") or [None], self._list_names("fpc") or [None]
        row_strata = np.zeros(len(X), int) if self.strata is None else _read_codes(X, "strata", self.strata)
        stages, stratum_columns, row_fractions = [], self._list_names("strata"), np.ones(len(X))
        for cluster_name, fpc_name in zip(cluster_names, fpc_names, strict=False):
            codes = np.arange(len(X)) if cluster_name is None else _read_codes(X, "clusters", cluster_name)
            clusters, strata = _nest_clusters(codes, row_strata)
            counts = np.bincount(strata)
            stratum_rows = np.empty(len(counts), int)  # one row of each stratum
            stratum_rows[row_strata] = np.arange(len(X))
            labels = X[stratum_columns].iloc[stratum_rows]
            fractions = 0 * counts if fpc_name is None else _read_fractions(X, fpc_name, row_strata, counts, labels)
            factors = self._compute_variance_factors(counts, fractions, labels) * row_fractions[stratum_rows]
            stages.append(SamplingStage(clusters, strata, factors))
            if fpc_name is not None:
                row_fractions = row_fractions * fractions[row_strata]
            row_strata, stratum_columns = clusters, [*stratum_columns, cluster_name]
        return tuple(stages), 1 / row_fractions

    def _compute_variance_factors(self, counts: Array, fractions: Array, labels: pd.DataFrame) -> Array:
        """Return (1 - f) n / (n - 1) for each stratum, with `lonely_clusters` applied where n is 1."""
        factors, is_lonely = (1 - fractions) * counts / np.maximum(counts - 1, 1), (counts == 1) & (fractions < 1)
        if is_lonely.any() and (
            self.lonely_clusters == "error" or (self.lonely_clusters == "average" and is_lonely.all())
        ):
            raise DataError(
                f"The design has only one cluster in {_format_strata(labels, is_lonely)}, so the variance there is "
                "unknown. If you removed rows, pass them all and set subpopulation=. Otherwise merge similar strata, "
                "or set lonely_clusters to 'adjust' (conservative), 'average' (that of the other strata) or "
                "'certainty' (none)."
            )
        if self.lonely_clusters == "adjust":
            return factors
        return factors * ~is_lonely / (1 - is_lonely.mean() if self.lonely_clusters == "average" else 1)


def check_design(design: Any, sample_weight: Any, weight_type: str) -> None:
    """Raise `ValueError` unless `design` is a `SurveyDesign`, and the only source of the weights."""
    if not isinstance(design, SurveyDesign):
        raise ValueError(f"design must be a SurveyDesign or None, not {design!r:.80}.")
    if sample_weight is not None or weight_type == "counts":
        conflict = "weights='counts'" if sample_weight is None else "sample_weight"
        raise ValueError(
            f"design cannot be combined with {conflict}. Name a column of sampling weights in "
            "SurveyDesign(weights=), and pass counts as a y with a column for each class."
        )


def drop_design_columns(X: pd.DataFrame, design: SurveyDesign, features: Collection[Hashable] = ()) -> pd.DataFrame:
    """Return `X` without the columns of `design` that it has, except those in `features`."""
    return X.drop(columns=[name for name in design.columns if name in X.columns and name not in features])


def convert_fpc_to_fractions(X: pd.DataFrame, design: SurveyDesign) -> pd.DataFrame:
    """Return the sample `X` with `fpc` as sampling fractions, which imply the same weights in any subset."""
    X = X.copy(deep=False)
    for name, stage in zip(design._list_names("fpc"), design.resolve(X).stages, strict=True):
        if (values := _read_numbers(X, "fpc", name)).max() > 1:
            X[name] = np.bincount(stage.strata)[stage.strata[stage.clusters]] / values
    return X


def _get_column(X: pd.DataFrame, field: str, name: Hashable) -> pd.Series:
    if (count := X.columns.tolist().count(name)) != 1:
        raise DataError(
            f"The design's {field} names {name!r}, but X has {count or 'no'} columns of that name. Its columns are "
            f"{format_values(X.columns.tolist(), 10)}."
        )
    return X[name]


def _check_complete(is_missing: Array, X: pd.DataFrame, field: str, name: Hashable, fill_value: str) -> None:
    if is_missing.any():
        raise DataError(
            f"Column {name!r}, the design's {field}, is missing in {format_row_location(is_missing, X.index)}. "
            f"Fill it with {fill_value}, or remove those rows if they are not part of the sample."
        )


def _read_codes(X: pd.DataFrame, field: str, name: Hashable) -> Array:
    """Return the column `name` as consecutive codes from 0."""
    codes, labels = pd.factorize(_get_column(X, field, name), use_na_sentinel=False)
    is_missing = factorise(f"Column {name!r}", labels).codes < 0
    _check_complete(is_missing[codes], X, field, name, "the true label or a new one")
    return codes


def _nest_clusters(codes: Array, row_strata: Array) -> tuple[Array, Array]:
    """Return each row's cluster and each cluster's stratum. A code that occurs in two strata is two clusters."""
    strata = np.empty(codes.max() + 1, int)
    strata[codes] = row_strata
    if (strata[codes] == row_strata).all():
        return codes, strata
    clusters, keys = pd.factorize(row_strata * len(codes) + codes)
    return clusters, keys // len(codes)


def _read_numbers(X: pd.DataFrame, field: str, name: Hashable) -> Array:
    values = validate_weights(_get_column(X, field, name), f"Column {name!r}, the design's {field},")
    _check_complete(np.isnan(values), X, field, name, "the stratum's value" if field == "fpc" else "the weight or 0")
    return values


def _check_replicate_means(means: Array, weights: Array, name: Hashable) -> None:
    """Raise `DataError` unless the `(row,)` means of the replicate weights resemble `weights`, the column `name`."""
    total_ratio = means.sum() / weights.sum()
    are_multipliers = 2 * np.linalg.norm(means - 1) < np.linalg.norm(means - weights)
    if are_multipliers or not _MIN_REPLICATE_TOTAL_RATIO < total_ratio < 1 / _MIN_REPLICATE_TOTAL_RATIO:
        raise DataError(
            f"The design's replicate_weights must be complete weights, whose mean in each row is near {name!r}, but "
            + (
                f"they are multipliers, whose mean is near 1. Multiply each of those columns by {name!r}."
                if are_multipliers
                else f"their mean total is {total_ratio:.3g} times that of {name!r}. Rescale them, or {name!r}."
            )
        )


def _read_mask(X: pd.DataFrame, name: Hashable) -> Array:
    column = _get_column(X, "subpopulation", name)
    _check_complete(column.isna().to_numpy(), X, "subpopulation", name, "True or False")
    if len(invalid := column[~column.astype(object).isin([False, True])]):
        raise DataError(
            f"Column {name!r}, the design's subpopulation, must be True or False, but contains "
            f"{format_values(invalid.unique().tolist(), 3)}. Pass a column such as X['age'] >= 18."
        )
    return column.to_numpy(bool)


def _read_fractions(X: pd.DataFrame, name: Hashable, row_strata: Array, counts: Array, labels: pd.DataFrame) -> Array:
    """Return the sampling fraction of each stratum, which has `counts` clusters, from the `fpc` column `name`."""
    row_values, values = _read_numbers(X, "fpc", name), np.empty(len(counts))
    values[row_strata] = row_values
    is_size = values.max() > 1
    is_invalid = values < counts if is_size else values == 0
    is_invalid[row_strata[~np.isclose(row_values, values[row_strata], atol=0)]] = True
    if is_invalid.any():
        raise DataError(
            f"Column {name!r}, the design's fpc, is invalid in {_format_strata(labels, is_invalid)}. It must be "
            "constant in a stratum, and be either the number of clusters in its population, which is at least the "
            "number sampled, or a sampling fraction in (0, 1]."
        )
    return counts / values if is_size else values


def _format_strata(labels: pd.DataFrame, mask: Array) -> str:
    """Name the strata in `mask`, given a row of identifying columns for each stratum."""
    if labels.columns.empty:
        return "the sample"
    names, values = labels.columns.tolist(), labels[mask].to_numpy().tolist()
    return (
        f"{', '.join(map(str, names))} = {format_values([row[0] if len(row) == 1 else tuple(row) for row in values])}"
    )
