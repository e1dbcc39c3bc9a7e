"""Average predictive comparisons: the change in the mean probability when one column is changed in every row."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from ..data.dask import is_dask
from ..data.encoded import EncodedData
from ..data.factors import Factor
from ..data.sparse import MAX_NARROW_COLUMNS, convert_to_sparse, get_dense_column
from ..data.survey import SurveyDesign
from ..data.table import convert_features_to_pandas, split_weight_column, take_rows
from ..data.weights import validate_weights
from ..estimators.base import Classifier
from ..evaluation.columns import get_subgroup_columns, get_subgroup_names, read_subgroups
from ..evaluation.evaluation_data import MAX_DRAW_COUNT, RowIndexMap
from ..evaluation.wrappers import apply_transformers, get_progress_setting, unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..model_selection.wrappers.members import iterate_models
from ..models.baselines.knn import KNNModel
from ..models.glm.additive import check_not_duplicate, get_duplicates
from ..results.fit import Fit
from ..results.term_order import rank_columns
from ..utils.arrays import Array, safe_log, softmax
from ..utils.formatting import annotate_frame, format_values
from ..utils.parallel import parallel_reduce, split_rows, thread_limiter
from ..utils.parameters import Parameters
from ..utils.progress import track_progress, with_progress
from ..utils.validation import check_choice, check_in_range
from .case_weights import infer_case_weights
from .column_values import compute_presence_pair, compute_quartile_pair, format_value, get_levels, replace_column_values
from .counterfactuals import Counterfactuals
from .intervals import compute_estimate, get_parameter_draws, summarise_draws
from .sparse_input import replace_sparse_column, vectorise_documents
from .survey_means import add_averaging_variance, read_survey

_TRANSFORMS: dict[str, Callable[[Array], Array]] = {"difference": np.asarray, "ratio": safe_log, "odds ratio": logit}
_MIN_FAST_MEAN = 1e-9  # a smaller mean probability is computed from logarithms, to keep its relative precision
_TEMPORARY_COUNT = 2  # of the arrays of a chunk's probabilities, which should fit the cache together
_MAX_DEFAULT_LEVELS = 20  # of a factor that is included when `column` is None; empirical: bounds time and table length
_MAX_DEFAULT_SPARSE_COLUMNS = 20  # likewise


class EffectDraws(NamedTuple):
    """The mean probabilities `before` and `after` each change, for each draw of `get_parameter_draws`."""

    fit: Fit
    index: pd.MultiIndex  # of the rows of `effects`
    before: Array  # (draw, row of `index`)
    after: Array
    kind: str
    weight_source: str

    @property
    def changes(self) -> Array:
        """The `(draw, row)` differences, or the logs of the ratios."""
        return _TRANSFORMS[self.kind](self.after) - _TRANSFORMS[self.kind](self.before)

    def to_reported_scale(self, changes: Array) -> Array:
        """Convert values on the scale of `changes` to differences or ratios."""
        return changes if self.kind == "difference" else np.exp(changes)

    def tabulate(self, changes: Array, index: pd.Index, prob: float, other_columns: dict[str, Array]) -> pd.DataFrame:
        """Return the estimates and intervals of `(draw, row)` `changes`, followed by `other_columns`."""
        omission = _describe_omitted_interval(self.fit)
        summary = {"estimate": changes[0]} if omission else summarise_draws(self.fit, changes, prob)
        table = pd.DataFrame({name: self.to_reported_scale(values) for name, values in summary.items()}, index)
        if (positive_index := self.fit.schema.positive_index) is not None:
            table = table.rename_axis(columns=f"event: {self.fit.schema.classes.tolist()[positive_index]}")
        annotations = {"kind": self.kind, "prob": prob, "weights": self.weight_source}
        annotations |= {"interval": omission} if omission else {}
        return annotate_frame(table.assign(**other_columns), annotations)


@with_progress("Effects", get_progress_setting)
def effects(
    classifier: Any,
    X: Any,
    column: Any = None,
    by: Any = None,
    *,
    values: Sequence[Any] | None = None,
    kind: str = "difference",
    prob: float = 0.95,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Estimate the change in the mean probability over the rows of `X`, when one column is changed in all of them.

    Each level is compared with the first level, and a numeric column's upper quartile with its lower quartile. Missing
    values of the other columns are imputed from the row as it was observed, before the change.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier, or a pipeline that ends in one.
    X : DataFrame or array-like of shape (n_rows, n_columns)
        The rows to average over. If they are documents, the columns are the words of the pipeline's vectoriser.
    column : column name or list of names, default=None
        The columns to change, one at a time. By default all but grouping columns and those with more than 20 levels.
        For a wide sparse table, the default is the 20 columns with the largest coefficients.
    by : column name, list of names or array-like of shape (n_rows,), default=None
        Average within each subgroup: each value, or each combination of values that occurs.
    values : sequence, default=None
        Values of a single `column`, each of which is compared with the first.
    kind : {"difference", "ratio", "odds ratio"}, default="difference"
        How two mean probabilities are compared. The estimate of a ratio is a geometric mean.
    prob : float, default=0.95
        The probability of the intervals.
    sample_weight : array-like of shape (n_rows,) or column name, default=None
        The weight of each row. By default those of the classifier's `design` if `X` has its columns, the trials of a
        `cbind` outcome, or the fit's weights if `X` contains the training rows, and otherwise 1. With the design's
        weights, the intervals include the sampling variance of the rows that are averaged.

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper`, and the mean probabilities `before` and `after`. It is indexed by `column` and
        `contrast`, then any subgroup and, unless one class is positive, `outcome`. A classical regression has
        confidence limits by the delta method, and other point estimates have none. Nor has `KNN`, whose smoothing
        biases an effect towards zero. `attrs["weights"]` names the weights, and is printed below the table.

    Raises
    ------
    DataError
        If `X` is empty or invalid, if `column` or `by` is unknown, or if no column has two values to compare.
    UnavailableError
        If `X` is a Dask collection.
    ValueError
        If `kind`, `prob` or `values` is invalid.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"arm": ["control"] * 4 + ["treated"] * 4})
    >>> classifier = bc.LogisticRegression(inference="classical").fit(X, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> bc.effects(classifier, X).loc["arm", "treated vs control"].round(2).to_dict()
    {'estimate': 0.5, 'lower': -0.1, 'upper': 1.1, 'before': 0.25, 'after': 0.75}
    """
    check_in_range("prob", prob, 0, 1)
    draws = compute_effect_draws(classifier, X, column, by, values, kind, sample_weight)
    means = {"before": compute_estimate(draws.fit, draws.before), "after": compute_estimate(draws.fit, draws.after)}
    return draws.tabulate(draws.changes, draws.index, prob, means)


def compute_effect_draws(
    classifier: Any, X: Any, column: Any, by: Any, values: Sequence[Any] | None, kind: str, sample_weight: Any
) -> EffectDraws:
    """Return the draws that `effects` summarises, for its arguments."""
    check_choice("kind", kind, _TRANSFORMS)
    classifier, X = vectorise_documents(classifier, X)
    estimator = unwrap_classifier(classifier)
    X, sample_weight = split_weight_column(X, sample_weight, classifier)
    fit, survey = estimator.fit_, None
    if sample_weight is None and fit.design_dof is not None:
        survey = read_survey(estimator, apply_transformers(classifier, X))
    if survey is None:
        frame = sample = convert_to_frame(classifier, X, column)
        index_map = RowIndexMap.from_input(frame, None)
    else:  # rows outside the subpopulation may have values that the fit does not accept
        sample, index_map = convert_features_to_pandas(X), RowIndexMap.from_input(X, np.flatnonzero(survey.weights))
        X, survey = take_rows(X, index_map.rows), survey.take(index_map.rows)
        frame = convert_to_frame(classifier, X)
    weight: Array | None
    if survey is not None:
        weight, weight_source = survey.weights, "the design's weights"
    elif sample_weight is None:
        weight, weight_source = infer_case_weights(estimator, apply_transformers(classifier, X))
    else:
        weight = validate_weights(index_map.align_column(sample_weight, "sample_weight"), "sample_weight")
        weight_source = "sample_weight"
    by = get_subgroup_columns(sample, by)
    subgroups = Factor(np.zeros(len(frame), dtype=int), ((),)) if by is None else read_subgroups(index_map, by)
    subgroup_labels, averaging_matrix = _build_averaging_matrix(subgroups, weight)
    parameters, class_indices = get_parameter_draws(fit, MAX_DRAW_COUNT), get_reported_classes(fit)
    accepts_frames = estimator is classifier or _has_column_names(X)
    counterfactuals = Counterfactuals(fit, estimator.encode(apply_transformers(classifier, X)))

    def encode_modified(name: Hashable, value: Any) -> EncodedData:
        if sparse.issparse(X):
            index = _list_matrix_columns(classifier, X).index(name)
            return estimator.encode(apply_transformers(classifier, replace_sparse_column(X, index, value)))
        modified = replace_column_values(frame, name, value)
        return estimator.encode(apply_transformers(classifier, modified if accepts_frames else modified.to_numpy()))

    @cache
    def predict_means(name: Hashable, value: Any) -> Array:
        """Return `(draw, subgroup and class)` mean probabilities, with column `name` set to `value`."""
        batches = counterfactuals.iterate_batches(encode_modified(name, value), averaging_matrix)
        means = reduce(np.add, (_compute_mean_probabilities(fit, parameters, *batch) for batch in batches))
        means = means[:, class_indices]
        return means.mT.reshape(len(means), -1)

    keys, mean_pairs = [], []
    values_by_column = select_contrast_values(classifier, frame, weight, column, values)
    for name, (before, *other_values) in track_progress(values_by_column.items(), "Effects"):
        for after in other_values:
            keys.append((name, f"{format_value(after)} vs {format_value(before)}"))
            means = np.array([predict_means(name, before), predict_means(name, after)])
            if survey is not None:
                by_row = [fit.predict(encode_modified(name, value), softmax) for value in (before, after)]
                means = add_averaging_variance(
                    fit, means, np.array(by_row)[..., class_indices], averaging_matrix, survey
                )
            mean_pairs.append(means)
    if not keys:
        raise DataError("No column of X has two distinct values to compare. Pass column= and values=[a, b].")
    outcomes, subgroup_names = fit.schema.classes[class_indices].tolist(), get_subgroup_names(by)
    subgroup_labels = [(label,) if len(subgroup_names) == 1 else label for label in subgroup_labels]
    index = pd.MultiIndex.from_tuples(
        [(*key, *subgroup, outcome) for key in keys for subgroup in subgroup_labels for outcome in outcomes],
        names=["column", "contrast", *subgroup_names, "outcome"],
    )
    index = index if fit.schema.positive_index is None else index.droplevel(-1)
    means_before, means_after = np.concatenate(mean_pairs, axis=-1)
    return EffectDraws(fit, index, means_before, means_after, kind, weight_source)


def get_reported_classes(fit: Fit) -> list[int]:
    """Return the index of the positive class or, if there is none, the indices of all classes in ascending order."""
    return fit.schema.ascending_class_indices if fit.schema.positive_index is None else [fit.schema.positive_index]


def _has_column_names(X: Any) -> bool:
    """Return whether `X` is a table of pandas, Polars or Arrow, which have no common base class."""
    return hasattr(X, "columns")


def _list_matrix_columns(classifier: Any, X: Any) -> Sequence[Hashable]:
    """Return the names of the columns of the matrix `X`: the fit's or, for the input of a pipeline, their indices."""
    return classifier.fit_.schema.names if isinstance(classifier, Classifier) else range(X.shape[1])


def convert_to_frame(classifier: Any, X: Any, column: Any = None) -> pd.DataFrame:
    """Validate `X` as the input of `classifier`, and return it as a DataFrame with the fit's column names.

    Of a sparse matrix, return only the columns that the argument `column` of `effects` selects.
    """
    if is_dask(X):
        raise UnavailableError("effects needs X in memory, not on Dask. Pass a sample of the rows.")
    estimator = unwrap_classifier(classifier)
    estimator.encode(apply_transformers(classifier, X))
    if estimator is classifier and estimator.state_.search is not None:
        X = estimator.state_.search.add_column_names(X)
    if sparse.issparse(X):
        matrix, names = convert_to_sparse(X), _list_matrix_columns(classifier, X)
        selected = _select_columns(estimator.fit_, names, column)
        frame = pd.DataFrame({name: get_dense_column(matrix, names.index(name)) for name in selected})
    else:
        if not isinstance(frame := convert_features_to_pandas(X), pd.DataFrame):
            frame = pd.DataFrame(frame).infer_objects()
        if estimator is classifier and not (_has_column_names(X) and estimator.fit_.schema.has_names):
            frame = frame.set_axis(estimator.fit_.schema.names, axis=1)
    if not len(frame):
        raise DataError("X has no rows to average over. Pass at least one row, such as the training rows.")
    return frame


def resolve_column_name(fit: Fit, column: Any, names: Sequence[Hashable]) -> Hashable:
    """Return the one of `names` that `column` denotes: itself or, for a fit without column names, that at its index."""
    if column not in names and (fit.schema.has_names or column not in range(len(names))):
        raise DataError(f"{column!r} is not a column of the fit. Use one of {format_values(names, 10)}.")
    name = column if column in names else names[column]
    check_not_duplicate(fit.model, name)
    return name


def _select_columns(fit: Fit, names: Sequence[Hashable], column: Any) -> list[Hashable]:
    """Return those of `names` that the argument `column` of `effects` selects."""
    if column is not None:
        return [resolve_column_name(fit, name, names) for name in (column if isinstance(column, list) else [column])]
    if fit.schema.is_sparse and len(names) == len(fit.schema.names):
        return [names[index] for index in rank_columns(fit)[:_MAX_DEFAULT_SPARSE_COLUMNS]]
    if fit.schema.is_sparse and len(names) > MAX_NARROW_COLUMNS:
        raise DataError(f"X has {len(names):,} columns, which the pipeline transforms. Pass some of them as column=.")
    duplicates = get_duplicates(fit.model)
    return [name for name in names if name not in duplicates]


def select_contrast_values(
    classifier: Any, frame: pd.DataFrame, weight: Array | None, column: Any = None, values: Sequence[Any] | None = None
) -> dict[Hashable, list[Any]]:
    """Return two or more values of each column to compare. A pipeline's columns and levels are those of `frame`."""
    fit = unwrap_classifier(classifier).fit_
    schema = fit.schema if isinstance(classifier, Classifier) else None
    design = unwrap_classifier(classifier).state_.params.get("design") or SurveyDesign()
    all_names = list(schema.names) if schema else [name for name in frame.columns if name not in design.columns]
    names = _select_columns(fit, all_names, column)
    if values is not None:
        if len(names) != 1 or isinstance(values, str) or len(values) < 2:
            raise ValueError("values takes two or more values of one column. Pass column= and values=[a, b].")
        return {names[0]: list(values)}
    selected, presence_columns = {}, set(fit.model.presence_columns if schema else ())
    for name in names:
        series = frame[name].sparse.to_dense() if isinstance(frame[name].dtype, pd.SparseDtype) else frame[name]
        levels = schema.levels.get(name) if schema else get_levels(series)
        is_excluded = len(levels or ()) > _MAX_DEFAULT_LEVELS or (schema and name in schema.grouping_columns)
        if column is not None or not is_excluded:
            compute_pair = compute_presence_pair if name in presence_columns else compute_quartile_pair
            selected[name] = compute_pair(series, weight) if levels is None else list(levels)
    return {name: column_values for name, column_values in selected.items() if len(column_values) > 1}


def _build_averaging_matrix(subgroups: Factor, weight: Array | None) -> tuple[list[Any], sparse.csr_array]:
    """Return the labels of the subgroups with positive weight, and the `(row, subgroup)` matrix that averages them."""
    weight = np.ones(len(subgroups.codes)) if weight is None else weight
    if not weight.sum() > 0:
        raise DataError("sample_weight contains NaN, or is 0 in every row. Pass finite weights with a positive sum.")
    totals, row_indices = np.bincount(subgroups.codes, weight), np.flatnonzero(weight)
    codes, column_indices = np.unique(subgroups.codes[row_indices], return_inverse=True)
    entries = weight[row_indices] / totals[codes][column_indices]
    matrix = sparse.csr_array((entries, (row_indices, column_indices)), (len(weight), len(codes)))
    return [subgroups.levels[code] for code in codes], matrix


def _compute_mean_probabilities(
    fit: Fit, parameters: Parameters, rows: EncodedData, averaging_matrix: sparse.csr_array
) -> Array:
    """Return `(draw, class, subgroup)` mean probabilities, or one draw of the predictions if it has no interval."""
    if _describe_omitted_interval(fit):
        return (averaging_matrix.T @ fit.predict(rows, softmax)).T[None]
    model = fit.get_model_for(rows)
    chunks = split_rows(len(rows), _TEMPORARY_COUNT * len(next(iter(parameters.values()))) * len(model.classes), 32)

    def average(predict: Callable[[EncodedData], Array]) -> Array:
        with thread_limiter.limit_blas():
            return parallel_reduce(
                lambda chunk: np.tensordot(predict(rows[chunk]), averaging_matrix[chunk].toarray(), 1), chunks
            )

    if fit.posterior and (means := average(model.make_probability_function(parameters))).min() > _MIN_FAST_MEAN:
        return means
    compute_log_proba = model.make_log_proba_function(parameters)
    return average(lambda chunk_rows: softmax(compute_log_proba(chunk_rows), axis=1))


def _describe_omitted_interval(fit: Fit) -> str:
    """Return the reason why the posterior of `fit` gives no valid interval for an effect, or "" if it does."""
    if fit.posterior is None or not any(isinstance(model, KNNModel) for model in iterate_models(fit)):
        return ""
    return "none, since KNN smooths an effect towards zero by an unknown amount. GAM gives intervals."
