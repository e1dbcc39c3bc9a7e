"""The entry points `evaluate` and `evaluate_scores`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.dask import is_dask
from ..data.decisions import get_ascending_indices, get_positive_index, resolve_threshold
from ..data.labels import get_label_order
from ..estimators.base import Classifier
from ..exceptions import ReliabilityWarning, UnavailableError, warn
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.progress import with_progress
from ..utils.validation import check_choice, check_in_range, check_integer, resolve_seed
from .columns import (
    get_subgroup_columns,
    get_subgroup_names,
    name_count_classes,
    read_subgroups,
)
from .cross_validation import CrossValidator
from .evaluation_data import TRAINING_SUBSET_FRACTION, EvaluationData
from .external_scores import read_scores
from .optimism import BootstrapValidator
from .predictions import predict_test_rows
from .resampling.bootstrap import UNCERTAINTY_CAPTIONS, Bootstrap
from .results.binary import BinaryEvaluation
from .results.multiclass import MulticlassEvaluation, OrdinalEvaluation
from .results.subgroups import Subgroups
from .sampling_input import read_sampling
from .wrappers import get_final_estimator, get_progress_setting, is_fitted_classifier

EvaluationResult = BinaryEvaluation | MulticlassEvaluation


@with_progress("Evaluating", get_progress_setting)
def evaluate(
    classifier: Any,
    X: Any,
    y: Any,
    *,
    prob: float = 0.95,
    threshold: Any = 0.5,
    positive: Any = None,
    uncertainty: str = "test",
    cv: Any = None,
    n_resamples: int = 200,
    design: Any = None,
    groups: Any = None,
    by: Any = None,
    sample_weight: Any = None,
    weights: str = "auto",
    random_state: Any = 0,
) -> Any:
    """Evaluate a classifier on labelled rows, with credible intervals and bands from the Bayesian bootstrap.

    Parameters
    ----------
    classifier : estimator
        Any classifier or pipeline with `predict_proba`. It must be fitted, unless `cv` is given.
    X : DataFrame or array-like of shape (row, feature)
        In memory, or on Dask. If these are the training rows of a bayesclf classifier, the result has a note.
    y : array-like of shape (row,), or DataFrame of shape (row, class)
        The labels, or the counts of each class.
    prob : float, default=0.95
        The probability of each interval and band, below 0.9995.
    threshold : float or result, default=0.5
        A row is predicted positive if its probability is at least this value. An `OperatingPoint`, `BestThreshold` or
        `BinaryEvaluation` supplies both the threshold and the positive class.
    positive : label, optional
        By default, the classifier's `positive_`. With three or more classes, this class is evaluated against the rest.
    uncertainty : {"test", "parameters", "both"}, default="test"
        "test" resamples the rows, and describes this classifier on the population. "parameters" evaluates each
        posterior draw on these rows. "both" describes a random posterior draw on the population.
    cv : int, cross-validation splitter or "bootstrap", optional
        Evaluate the out-of-fold predictions of clones of `classifier`. An integer gives shuffled, stratified folds.
        "bootstrap" instead fits a clone to all rows, and corrects its metrics on them for optimism, as rms's `validate`
        does. It resamples the rows, or whole `groups`.
    n_resamples : int, default=200
        The number of refits of `cv="bootstrap"`.
    design : SurveyDesign, optional
        How the rows were sampled; by default, the classifier's `design`. Metrics use its weights, intervals resample
        its clusters within strata, and folds keep each cluster intact. Rows without a label are left out.
        `SurveyDesign()` declares independent rows.
    groups : array-like of shape (row,) or column name, optional
        Two or more clusters of dependent rows. Folds keep each cluster intact, splitters receive `groups`, and the
        intervals resample clusters.
    by : array-like of shape (row,), column name or list of column names, optional
        Also evaluate each subgroup: each value, or each combination of values that occurs.
    sample_weight : array-like of shape (row,) or column name, optional
        Non-negative weights.
    weights : {"auto", "counts", "sampling"}, default="auto"
        The type of `sample_weight`. "auto" follows the classifier's `weights`.
    random_state : int, Generator or None, default=0
        The seed of the intervals and of the folds.

    Returns
    -------
    BinaryEvaluation, MulticlassEvaluation, OrdinalEvaluation, Subgroups or BootstrapEvaluation
        `Subgroups` if `by` is given, and `BootstrapEvaluation` for `cv="bootstrap"`. Metrics are computed on first
        access.

    Raises
    ------
    DataError
        If the rows, labels, weights or groups are invalid, or `cv` cannot split them.
    UnavailableError
        If `classifier` has no `predict_proba`; if `uncertainty` is not "test" and there is no single posterior; or if
        `cv`, `design`, `groups` or `by` is used with Dask input; or if `cv="bootstrap"` has `by` or a design.
    ValueError
        If `groups`, `sample_weight` or `weights` contradicts the design.

    Warns
    -----
    ReliabilityWarning
        If a class has no rows.

    Examples
    --------
    >>> import bayesclf as bc
    >>> classifier = bc.LogisticRegression(inference="map").fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    >>> bc.evaluate(classifier, [[0.5], [1.2], [1.8], [2.5]], [0, 0, 1, 1]).auc.estimate
    1.0
    """
    bootstrap = _make_bootstrap(uncertainty, prob, random_state, is_quiet=not get_progress_setting(classifier))
    threshold, positive = resolve_threshold(threshold, positive)
    if (cv is not None or is_dask(X)) and uncertainty != "test":
        raise UnavailableError(f"uncertainty={uncertainty!r} needs one fit and a table in memory. Use 'test'.")
    by = get_subgroup_columns(X, by)
    X, sampling = read_sampling(
        [classifier], X, y, design=design, sample_weight=sample_weight, weights=weights, groups=groups
    )
    if isinstance(cv, str):
        check_choice("cv", cv, ["bootstrap"])
        check_integer("n_resamples", n_resamples, 2)
        if by is not None:
            raise UnavailableError("cv='bootstrap' does not correct the metrics of subgroups. Omit by, or use cv=10.")
        return BootstrapValidator(X, y, sampling, cv, bootstrap.seed).validate(
            classifier, n_resamples, lambda data: make_evaluation(classifier, y, data, bootstrap, threshold, positive)
        )
    if cv is None:
        data = predict_test_rows(classifier, X, y, sampling, include_draws=uncertainty != "test")
    else:
        data = CrossValidator(X, y, sampling, cv, bootstrap.seed).predict_out_of_fold(classifier)
    data = sampling.apply(data)
    bootstrap = replace(bootstrap, is_training=data.training_fraction >= TRAINING_SUBSET_FRACTION)
    return _split_into_subgroups(make_evaluation(classifier, y, data, bootstrap, threshold, positive), by)


@with_progress("Evaluating")
def evaluate_scores(
    y: Any,
    scores: Any,
    *,
    labels: Any = None,
    raw: bool | None = None,
    prob: float = 0.95,
    threshold: Any = 0.5,
    positive: Any = None,
    uncertainty: str = "test",
    X: Any = None,
    design: Any = None,
    groups: Any = None,
    by: Any = None,
    sample_weight: Any = None,
    weights: str = "auto",
    random_state: Any = 0,
) -> Any:
    """Evaluate the probabilities, raw scores or posterior draws of any model.

    Parameters
    ----------
    y : array-like of shape (row,)
        The labels.
    scores : array-like or DataArray of shape (..., row) or (..., row, class)
        The scores of the positive class, or of every class. Leading axes are posterior draws.
    labels : sequence, optional
        The class of each column; by default, the column names or the sorted labels of `y`. A single column belongs to
        the class that it is named after, else to the positive class, or with `labels` to the last one.
    raw : bool, optional
        Whether the scores only rank the rows. By default, scores that are valid probabilities are treated as such.
    X : DataFrame of shape (row, column), optional
        The columns that `design`, `groups`, `by` and `sample_weight` name. Required with `design`.
    prob, threshold, positive, uncertainty, design, groups, by, sample_weight, weights, random_state
        As in `evaluate`.

    Returns
    -------
    BinaryEvaluation, MulticlassEvaluation or Subgroups
        `Subgroups` if `by` is given. Raw scores have only ranking metrics.

    Raises
    ------
    DataError
        If `scores` has missing or non-numeric values, or a shape that does not match `y` and `labels`.
    UnavailableError
        If `uncertainty` is not "test" and `scores` has no draws.
    ValueError
        If `design` is passed without `X`, or if `groups`, `sample_weight` or `weights` contradicts it.

    Examples
    --------
    >>> import bayesclf as bc
    >>> bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).auc.estimate
    0.75
    """
    if design is not None and X is None:
        raise ValueError("design names columns of X, but X is None. Pass the table that has those columns as X=.")
    bootstrap = _make_bootstrap(uncertainty, prob, random_state, is_quiet=False)
    threshold, positive = resolve_threshold(threshold, positive)
    table = scores if X is None else X
    _, sampling = read_sampling(
        [], table, y, design=design, sample_weight=sample_weight, weights=weights, groups=groups
    )
    data, positive = read_scores(y, scores, labels, positive, sampling.sample_weight, sampling.weight_type, raw)
    if uncertainty != "test" and data.draws is None:
        raise UnavailableError(f"uncertainty={uncertainty!r} needs posterior draws. Pass them, or use 'test'.")
    data, by = replace(data, draws=None) if uncertainty == "test" else data, get_subgroup_columns(table, by)
    return _split_into_subgroups(make_evaluation(None, y, sampling.apply(data), bootstrap, threshold, positive), by)


def get_positive_label(classifier: Any, classes: Array) -> Any:
    """Return the fitted or the requested positive class of a bayesclf classifier among `classes`, or None."""
    if not isinstance(estimator := get_final_estimator(classifier), Classifier):
        return None
    is_fitted = is_fitted_classifier(estimator)
    if (names := name_count_classes(estimator, classes)) is not None:
        return names.tolist()[(estimator.positive_ if is_fitted else estimator.positive) != 0]
    has_same_classes = is_fitted and estimator.classes_.tolist() == classes.tolist()
    return estimator.positive_ if has_same_classes else estimator.get_requested_positive()


def make_evaluation(
    classifier: Any, y: Any, data: EvaluationData, bootstrap: Bootstrap, threshold: float, positive: Any
) -> EvaluationResult:
    """Return the evaluation of `data`, taking the class order and default `positive` from any `classifier`, or `y`."""
    estimator, order = get_final_estimator(classifier), get_label_order(y)
    positive = get_positive_label(classifier, data.classes) if positive is None else positive
    if isinstance(estimator, Classifier) and (estimator_order := estimator.get_class_order()) is not None:
        order = estimator_order or order
        if positive is None and len(data.classes) > 2:
            return OrdinalEvaluation(
                data.reorder_classes(get_ascending_indices(data.classes, order)), bootstrap, threshold
            )
    positive_index = get_positive_index(data.classes, positive, order)
    if positive_index is None:
        return MulticlassEvaluation(data, bootstrap, threshold)
    return BinaryEvaluation(data.select_positive(positive_index), bootstrap, threshold)


def _make_bootstrap(uncertainty: str, prob: float, random_state: Any, *, is_quiet: bool) -> Bootstrap:
    check_choice("uncertainty", uncertainty, UNCERTAINTY_CAPTIONS)
    check_in_range("prob", prob, 0, 0.9995)  # beyond it, too few replicates fall outside the limits
    return Bootstrap(str(uncertainty), prob, resolve_seed(random_state), is_quiet)


def _split_into_subgroups(overall: EvaluationResult, by: Any) -> EvaluationResult | Subgroups:
    """Warn of classes without rows, and return the subgroups of a resolved `by`, or `overall` if it is None."""
    if absent_labels := overall.classes[overall.counts == 0].tolist():
        warn(
            f"No row has the label {format_values(absent_labels)}, so its AUC is undefined (NaN). Evaluate on more "
            "rows.",
            ReliabilityWarning,
        )
    if by is None or overall.data.row_map is None:  # `resolve_column` rejects `by` for Dask input
        return overall
    subgroups = read_subgroups(overall.data.row_map, by)
    evaluations = {
        level: replace(overall, data=overall.data.take(np.flatnonzero(subgroups.codes == code)))
        for code, level in enumerate(subgroups.levels)
    }
    return Subgroups(overall, evaluations, get_subgroup_names(by))
