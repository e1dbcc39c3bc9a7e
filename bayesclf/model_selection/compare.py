"""Ranking of classifiers by leave-one-out cross-validation, or on test rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..data.sparse import are_matrices_equal
from ..data.weights import Weighting
from ..estimators.base import Classifier
from ..evaluation.columns import resolve_column
from ..evaluation.cross_validation import CrossValidator
from ..evaluation.evaluate import EvaluationResult, get_positive_label, make_evaluation
from ..evaluation.evaluation_data import EvaluationData
from ..evaluation.external_scores import read_scores
from ..evaluation.metrics.ranking import Ranking, compute_auc_influence
from ..evaluation.metrics.registry import Metric, get_metric
from ..evaluation.predictions import predict_test_rows
from ..evaluation.resampling.bootstrap import Bootstrap, Replicates
from ..evaluation.resampling.resamplers import Resampler
from ..evaluation.sampling_input import read_sampling
from ..evaluation.wrappers import get_progress_setting, has_attributes
from ..exceptions import DataError, ReliabilityWarning, UnavailableError, warn
from ..results.loo import compute_total_standard_error
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.progress import ProgressMode, with_progress
from ..utils.validation import check_in_range, resolve_seed


def _get_joint_progress_setting(classifiers: Any) -> ProgressMode:
    """Return False if any of the classifiers has `progress=False`."""
    return (
        "auto" if isinstance(classifiers, Mapping) and all(map(get_progress_setting, classifiers.values())) else False
    )


@with_progress("Comparing", _get_joint_progress_setting)
def compare(
    classifiers: Mapping[Any, Any],
    X: Any = None,
    y: Any = None,
    *,
    cv: Any = None,
    design: Any = None,
    groups: Any = None,
    positive: Any = None,
    metric: str | None = None,
    prob: float = 0.95,
    sample_weight: Any = None,
    weights: str = "auto",
    same_rows: bool = True,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Rank classifiers, best first: by `loo()`, or on test rows if they are given.

    Parameters
    ----------
    classifiers : mapping
        `{name: classifier}`, all fitted to the same rows and labels. Their columns may differ. With `X` and `y`, a
        value may instead be scores for those rows, as in `evaluate_scores`, or the name of a column of `X`.
    X : DataFrame or array-like of shape (row, feature), optional
        Test rows. With these, any classifier that has `predict_proba` can be compared.
    y : array-like of shape (row,), optional
        The labels of `X`.
    cv, design, groups : optional
        As in `evaluate`. All entries use the same folds and design, and with `cv` the classifiers need not be fitted.
        By default, the design is that of the classifiers that have one.
    positive : label, optional
        The class that a column of scores, and `metric`, refer to; by default, the first classifier's `positive_`.
    metric : str, optional
        The name of a built-in or user-defined metric to rank by on `X` and `y`, at a threshold of 0.5. By default,
        the ranking is by log-loss, and the table also has the AUC.
    prob : float, default=0.95
        The probability of the intervals.
    sample_weight : array-like of shape (row,) or column name, optional
        The weights of the test rows.
    weights : {"auto", "counts", "sampling"}, default="auto"
        The type of `sample_weight`, as in `evaluate`.
    same_rows : bool, default=True
        If False, classifiers that were fitted to different rows can be compared on test rows.
    random_state : int, Generator or None, default=0
        The seed of the intervals and of the folds.

    Returns
    -------
    DataFrame
        A row for each classifier. Without `X` the criterion is `elpd`, and with `X` it is `log_loss` or `metric`.
        The columns `<criterion>_difference`, `..._lower` and `..._upper` are the paired difference from the best
        classifier, from the Bayesian bootstrap. `p_beats_best` is the probability that the row's classifier is better.

    Raises
    ------
    DataError
        If the classifiers were fitted to different rows or classes.
    UnavailableError
        If `X` is omitted and an entry has no `loo()`, or if `metric` is not defined for an entry.
    ValueError
        If a parameter that needs `X` is passed without it, if `metric` is unknown or has no better direction, or if the
        classifiers' designs differ or another parameter contradicts the design.

    Warns
    -----
    ReliabilityWarning
        If `X` contains training rows.

    Examples
    --------
    >>> import bayesclf as bc
    >>> scores = {"constant": [0.5, 0.5, 0.5, 0.5], "model": [0.1, 0.4, 0.35, 0.8]}
    >>> bc.compare(scores, [[0]] * 4, [0, 0, 1, 1])["auc"].to_dict()
    {'model': 0.75, 'constant': 0.5}
    """
    check_in_range("prob", prob, 0, 1)
    if not isinstance(classifiers, Mapping) or not classifiers:
        raise ValueError("compare takes a mapping. Pass {name: fitted classifier, ...}.")
    if X is None and any(argument is not None for argument in (y, sample_weight, cv, design, groups, metric)):
        raise ValueError(
            "compare got y, sample_weight, cv, design, groups or metric without X. Pass X too, or none of them."
        )
    if metric is not None and get_metric(metric).higher_is_better is None:
        raise ValueError(f"metric={metric!r} has higher_is_better=None, so it cannot rank. Use another metric.")
    bootstrap = Bootstrap("test", prob, resolve_seed(random_state))
    if cv is None and (same_rows or X is None):
        _check_same_rows({name: entry for name, entry in classifiers.items() if isinstance(entry, Classifier)})
    if X is None:
        return _compare_by_loo(classifiers, bootstrap)

    estimators = {name: entry for name, entry in classifiers.items() if has_attributes(entry, "fit")}
    X, sampling = read_sampling(
        list(estimators.values()), X, y, design=design, sample_weight=sample_weight, weights=weights, groups=groups
    )
    if cv is not None and estimators:
        validator = CrossValidator(X, y, sampling, cv, bootstrap.seed)
        data = {name: validator.predict_out_of_fold(estimator) for name, estimator in estimators.items()}
    else:
        data = {name: predict_test_rows(entry, X, y, sampling) for name, entry in estimators.items()}
    first_estimator, first_data = next(iter(estimators.values()), None), next(iter(data.values()), None)
    if positive is None and first_data is not None:
        positive = get_positive_label(first_estimator, first_data.classes)
    labels = None if first_data is None or len(first_data.classes) == 2 else first_data.classes.tolist()
    for name in (name for name in classifiers if name not in estimators):
        scores = resolve_column(X, classifiers[name], f"The entry {name!r}")
        external, _ = read_scores(y, scores, labels, positive, sampling.sample_weight, sampling.weight_type, None)
        data[name] = _align_external_scores(external, first_data)
    data = {name: sampling.apply(data[name]) for name in classifiers}
    _check_comparable(data)

    resampler = max(data.values(), key=lambda entry: entry.variance_inflation).resampler
    if metric is None:
        return _compare_by_log_loss(data, resampler, bootstrap)
    evaluations = {name: make_evaluation(first_estimator, y, data[name], bootstrap, 0.5, positive) for name in data}
    return _compare_by_metric(evaluations, get_metric(metric), resampler, bootstrap)


def _align_external_scores(external: EvaluationData, reference: EvaluationData | None) -> EvaluationData:
    """Give `external` scores the rows and folds of a classifier's `reference` data. They were fitted to no fold."""
    if reference is None or reference.row_map is None or external.row_map is None:
        return replace(external, draws=None)
    scores = external.scores[np.searchsorted(external.row_map.rows, reference.row_map.rows)]
    return replace(
        reference,
        classes=external.classes,
        scores=scores,
        are_probabilities=external.are_probabilities,
        log_probabilities=None,
        folds=reference.folds and replace(reference.folds, class_proportions=np.ones(scores.shape)),
        training_fraction=0.0,
        variance_inflation=1.0,
    )


def _check_comparable(data: dict[Any, EvaluationData]) -> None:
    if names := [name for name, entry in data.items() if entry.training_fraction]:
        warn(
            f"These are training rows of {format_values(names)}, which favour the most flexible classifier. Omit X "
            "and y to compare by loo(), or pass test rows or cv.",
            ReliabilityWarning,
        )
    if len({tuple(entry.classes.tolist()) for entry in data.values()}) > 1:
        raise DataError("The classifiers were fitted to different labels. Fit them all to the same classes.")


def _make_table(rows: dict[Any, dict[str, float]], weighting: Weighting, prob: float, **attrs: Any) -> pd.DataFrame:
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="classifier", tupleize_cols=False))
    table.attrs = {"rows": weighting.describe(), "prob": prob, **attrs}
    return table


def _tabulate_difference(name: str, values: Iterable[float], replicates: Any) -> tuple[dict[str, float], float]:
    """Name a difference and its two limits in `values`, and return the fraction of `replicates` that are positive."""
    columns = (f"{name}_difference{suffix}" for suffix in ("", "_lower", "_upper"))
    return dict(zip(columns, values, strict=True)), float(np.mean((1 + np.sign(replicates)) / 2))


def _compare_means(
    name: str, values: Array, best_values: Array, resampler: Resampler, bootstrap: Bootstrap, scale: float = 1
) -> tuple[dict[str, float], float]:
    """Tabulate `scale` times the mean paired difference of `(row,)` values. It has no limits if any is not finite."""
    if not (np.isfinite(values).all() and np.isfinite(best_values).all()):
        difference = float(resampler.weight @ values) - float(resampler.weight @ best_values)
        return _tabulate_difference(name, [difference, np.nan, np.nan], difference)
    mean, replicates = bootstrap.resample_mean(resampler, [values - best_values])
    estimate = bootstrap.make_estimate(mean, replicates)
    return _tabulate_difference(name, (scale * value for value in vars(estimate).values()), replicates.low)


def _compare_by_loo(classifiers: Mapping[Any, Any], bootstrap: Bootstrap) -> pd.DataFrame:
    if names := [name for name, entry in classifiers.items() if not isinstance(entry, Classifier)]:
        raise UnavailableError(
            f"{format_values(names)} has no loo(). Use compare(classifiers, X, y), with test rows or with cv=."
        )
    results = sorted(((name, entry.loo()) for name, entry in classifiers.items()), key=lambda item: -item[1].elpd)
    _, best = results[0]
    best_values, weight = best.pointwise.to_numpy(), best.weights.to_numpy()
    resampler = Resampler(weight, best.weighting.compute_variances(weight))
    rows: dict[Any, dict[str, float]] = {}
    for name, loo in results:
        values = loo.pointwise.to_numpy()
        difference, p_higher = _compare_means("elpd", values, best_values, resampler, bootstrap, weight.sum())
        with np.errstate(invalid="ignore"):
            rows[name] = {
                "elpd": loo.elpd,
                "se": loo.se,
                **difference,
                "difference_se": compute_total_standard_error(values - best_values, weight, best.weighting),
                "p_beats_best": p_higher if rows else np.nan,
                "unreliable_rows": len(loo.unreliable),
            }
    return _make_table(rows, best.weighting, bootstrap.prob)


def _compare_by_log_loss(data: dict[Any, EvaluationData], resampler: Resampler, bootstrap: Bootstrap) -> pd.DataFrame:
    """Rank by log-loss, and then by AUC. Raw scores have no log-loss, so they come last."""
    names, weight = list(data), resampler.weight
    losses = [
        entry.compute_log_losses(entry.scores, entry.y) if entry.are_probabilities else np.full(len(weight), np.nan)
        for entry in data.values()
    ]
    aucs = [_compute_auc_pseudovalues(entry) for entry in data.values()]
    order = np.lexsort(([-weight @ auc for auc in aucs], [weight @ loss for loss in losses]))
    rows: dict[Any, dict[str, float]] = {}
    for index in order:
        loss_difference, p_worse = _compare_means("log_loss", losses[index], losses[order[0]], resampler, bootstrap)
        auc_difference, p_higher_auc = _compare_means("auc", aucs[index], aucs[order[0]], resampler, bootstrap)
        rows[names[index]] = {
            "log_loss": np.average(losses[index], weights=weight),
            **loss_difference,
            "p_beats_best": 1 - p_worse if rows else np.nan,
            "auc": np.average(aucs[index], weights=weight),
            **auc_difference,
            "p_auc_beats_best": p_higher_auc if rows else np.nan,
        }
    return _make_table(rows, data[names[0]].weighting, bootstrap.prob)


def _compute_auc_pseudovalues(data: EvaluationData) -> Array:
    """Return `(row,)` values whose mean is the AUC, macro-averaged for several classes, with DeLong's variance."""
    values = []
    for binary in [data] if len(data.classes) == 2 else data.split_one_vs_rest():
        if binary.class_weights.all():
            fpr, tpr = Ranking.from_data(binary, binary.compute_ranking_scores(binary.scores)).rates
            values.append(np.trapezoid(tpr, fpr) + compute_auc_influence(binary))
    return np.mean(values, axis=0) if values else np.full(len(data.y), np.nan)


def _compare_by_metric(
    evaluations: dict[Any, EvaluationResult], metric: Metric, resampler: Resampler, bootstrap: Bootstrap
) -> pd.DataFrame:
    """Rank by any metric, by recomputing its point estimate for every entry under the same resampled weights."""
    no_resampling = replace(bootstrap, uncertainty="parameters", is_quiet=True)

    def compute_value(evaluation: EvaluationResult, weight: Array) -> float:
        reweighted = replace(evaluation, data=replace(evaluation.data, weight=weight), bootstrap=no_resampling)
        return reweighted.estimate_metric(metric.name).estimate

    def compute_values(_: int, weight: Array) -> list[float]:
        return [compute_value(entry, weight) for entry in evaluations.values()]

    observed = np.array([compute_values(0, resampler.weight)])
    values = np.vstack(
        [observed, bootstrap.resample_statistic(resampler, compute_values, observed, metric.replicate_count)]
    )
    names, order = list(evaluations), np.argsort(-values[0] if metric.higher_is_better else values[0], kind="stable")
    rows: dict[Any, dict[str, float]] = {}
    for index in order:
        with np.errstate(invalid="ignore"):  # infinite losses
            differences = values[:, index] - values[:, order[0]]  # observed, and then resampled
        estimate = bootstrap.make_estimate(differences[0], Replicates(differences[1:], differences[1:]))
        columns, p_higher = _tabulate_difference(metric.name, vars(estimate).values(), differences[1:])
        p_better = p_higher if metric.higher_is_better else 1 - p_higher
        rows[names[index]] = {metric.name: values[0, index], **columns, "p_beats_best": p_better if rows else np.nan}
    return _make_table(
        rows,
        evaluations[names[0]].weighting,
        bootstrap.prob,
        metric=metric.name,
        label=metric.label,
        higher_is_better=metric.higher_is_better,
    )


def _check_same_rows(classifiers: dict[Any, Classifier]) -> None:
    """Raise `DataError` if two fits that kept their rows differ in labels, weights, index or shared columns.

    Columns may be dropped or rescaled, so they are compared by the ranks of their values. Those of a sparse table are
    not compared, since two vectorisers need share none.
    """
    fits = [(name, classifier.fit_.schema, classifier.fit_.rows) for name, classifier in classifiers.items()]
    fits_with_rows = {name: (schema, rows) for name, schema, rows in fits if rows is not None}
    get_hashes = cache(lambda name: _hash_columns(*fits_with_rows[name]))
    for (name_a, (schema_a, a)), (name_b, (schema_b, b)) in combinations(fits_with_rows.items(), 2):
        is_same_table = schema_a.names == schema_b.names and are_matrices_equal(a.numeric, b.numeric)
        if (is_same_table and np.array_equal(a.codes, b.codes)) or a.is_sparse or b.is_sparse:
            values_agree = True
        elif schema_a.has_names and schema_b.has_names:
            values_agree = all(get_hashes(name_a).get(key, value) == value for key, value in get_hashes(name_b).items())
        else:
            smaller, larger = sorted((set(get_hashes(name).values()) for name in (name_a, name_b)), key=len)
            values_agree = smaller <= larger
        checks = {
            "labels": schema_a.classes.tolist() == schema_b.classes.tolist() and np.array_equal(a.labels, b.labels),
            "weights": np.array_equal(a.weights, b.weights),
            "indexes": a.index is None or b.index is None or a.index.equals(b.index),
            "values": values_agree,
        }
        if failed := [check for check, passed in checks.items() if not passed]:
            raise DataError(
                f"{name_a!r} and {name_b!r} were fitted to different rows: their {failed[0]} differ. Fit both to the "
                "same rows in the same order, giving any transformed column a new name; or compare on test rows with "
                "same_rows=False."
            )


def _hash_columns(schema: Schema, rows: EncodedData) -> dict[Any, int]:
    """Hash each column by the ranks of its values, which are invariant to a change of unit."""
    hashes = {}
    for name, column in zip((*schema.numeric_names, *schema.levels), (*rows.numeric.T, *rows.codes.T), strict=True):
        _, first_rows, ranks = np.unique(column, return_index=True, return_inverse=True)
        # With few distinct values only equality counts, since levels have no order and may be encoded as numbers.
        is_categorical = len(first_rows) <= len(column) // 2 or name in schema.levels
        hashes[name] = hash((first_rows[ranks] if is_categorical else ranks).tobytes())
    return hashes
