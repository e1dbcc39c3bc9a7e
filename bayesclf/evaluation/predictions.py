"""Predictions of a fitted classifier on labelled rows, and the overlap of those rows with its training set."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ..data.dask import is_dask, map_reduce_partitions
from ..data.duplicates import are_random_duplicates_rare
from ..data.encoded import EncodedData
from ..data.fingerprint import FALSE_ALARM_RATE, Fingerprint, compute_shared_index_fraction
from ..data.labels import Labels, RowIndex, align_labels
from ..data.levels import recode_rows
from ..data.schema import Schema
from ..data.sparse import stack_columns, stack_rows
from ..data.statistics import SufficientStatistics, compute_statistics
from ..data.table import format_row_location, take_rows
from ..data.weights import CountEvidence
from ..estimators.base import Classifier
from ..exceptions import DataError, UnavailableError
from ..models.glm.model import RegressionModel
from ..models.support import OutsideRows
from ..utils.arrays import Array, compute_stride, group_identical_rows, safe_log
from ..utils.parallel import thread_limiter
from .columns import name_count_classes
from .evaluation_data import (
    MAX_DRAW_COUNT,
    MIN_PROBABILITY,
    TRAINING_SUBSET_FRACTION,
    EvaluationData,
    RowIndexMap,
    get_sample_weight,
    normalise_weights,
)
from .sampling_input import SamplingInput
from .wrappers import apply_transformers, get_final_estimator, has_attributes, unwrap_classifier

type Predictions = tuple[Array, Array | None]  # (row, class) probabilities, and their logarithms if some underflow
_UNKNOWN_LABEL_HINT = "Correct them, or fit on rows that include them."
_SAMPLE_SIZE = 200  # estimates a fraction with a standard error of at most 0.035
_MIN_OVERLAP_FRACTION = 0.1  # empirical: real data sets have some duplicate rows, which should not be reported


def predict_probabilities(classifier: Any, X: Any) -> Predictions:
    """Call and validate `predict_proba` of a classifier from any library, and `predict_log_proba` where necessary."""
    name = type(classifier).__name__
    if not has_attributes(classifier, "predict_proba"):
        raise UnavailableError(f"{name} has no predict_proba. Pass its scores to evaluate_scores.")
    probabilities = np.asarray(classifier.predict_proba(X), dtype=float)
    if (is_invalid := ~((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all(1)).any():
        raise DataError(
            f"The predict_proba of {name} gave NaN, or a value outside [0, 1], in "
            f"{format_row_location(is_invalid, X.index if isinstance(X, pd.DataFrame | pd.Series) else None)}. "
            "Fix that classifier, or remove those rows."
        )
    if probabilities.min() >= MIN_PROBABILITY or not has_attributes(classifier, "predict_log_proba"):
        return probabilities, None
    log_probabilities, rows = safe_log(probabilities), np.flatnonzero((probabilities < MIN_PROBABILITY).any(1))
    with np.errstate(divide="ignore"):
        log_probabilities[rows] = classifier.predict_log_proba(take_rows(X, rows))
    return probabilities, log_probabilities


def concatenate_predictions(batches: tuple[Predictions, ...]) -> Predictions:
    """Concatenate the rows of `batches`. The result has log probabilities if any batch has."""
    probabilities = np.vstack([p for p, _ in batches])
    if all(log_p is None for _, log_p in batches):
        return probabilities, None
    return probabilities, np.vstack([safe_log(p) if log_p is None else log_p for p, log_p in batches])


def read_labelled_rows(X: Any, y: Any, weight: Any, weight_type: str, *, is_batch: bool = False) -> tuple[Any, Labels]:
    """Return the labels that have a positive weight, and the row of `X` for each."""
    labels = align_labels(RowIndex.from_input(X), y, weight, weight_type, is_batch=is_batch)
    return X if labels.row_indices is None else take_rows(X, labels.row_indices), labels


def get_class_labels(classifier: Any, labels: Labels) -> Array:
    """Return the fitted classes as `labels` spells them, which for a `cbind` formula may be its column names."""
    names = name_count_classes(classifier, labels.classes)
    return np.asarray(classifier.classes_) if names is None else names


def encode_labelled_rows(classifier: Any, X: Any, labels: Labels) -> EncodedData | None:
    """Return `X` and `labels` as the final estimator encodes them; None if it is not a bayesclf classifier."""
    if not isinstance(estimator := get_final_estimator(classifier), Classifier):
        return None
    rows = estimator.encode(apply_transformers(classifier, X))
    y = labels.get_codes(get_class_labels(estimator, labels), _UNKNOWN_LABEL_HINT)
    return replace(rows, y=y, weight=labels.weight)


def predict_test_rows(
    classifier: Any, X: Any, y: Any, sampling: SamplingInput, *, include_draws: bool = False
) -> EvaluationData:
    """Predict the labelled rows of `X` with a fitted classifier and, if `include_draws`, under its posterior draws."""
    X, weight, weight_type = sampling.select_features(classifier, X), sampling.sample_weight, sampling.weight_type
    if is_dask(X):
        return _predict_partitions(classifier, X, y, weight, weight_type)
    labelled_X, labels = read_labelled_rows(X, y, weight, weight_type)
    weight, weighting = normalise_weights(get_sample_weight(labels), weight_type)
    probabilities, log_probabilities = predict_probabilities(classifier, labelled_X)
    classes, rows = get_class_labels(classifier, labels), encode_labelled_rows(classifier, labelled_X, labels)
    return EvaluationData(
        classes,
        labels.get_codes(classes, _UNKNOWN_LABEL_HINT),
        weight,
        weighting,
        probabilities,
        draws=_predict_draws(unwrap_classifier(classifier), rows) if include_draws else None,
        log_probabilities=log_probabilities,
        training_fraction=0.0 if rows is None else estimate_training_fraction(unwrap_classifier(classifier), rows),
        row_map=RowIndexMap.from_input(X, labels.row_indices),
        known_groups=mark_known_groups(classifier, labelled_X),
        outside=_make_outside_marker(classifier)(rows),
    )


def _make_outside_marker(classifier: Any) -> Callable[[EncodedData | None], OutsideRows | None]:
    """Return a function from encoded rows to those outside the training range, or to None if that is unknown."""
    estimator = get_final_estimator(classifier)
    state = estimator.get_development_state() if isinstance(estimator, Classifier) else None
    if state is None or state.fit is None or (ranges := state.get_ranges()) is None:
        return lambda rows: None
    statistics = state.fit.model.statistics
    return lambda rows: None if rows is None else OutsideRows.from_rows(statistics, ranges, rows)


def _predict_draws(classifier: Classifier, rows: Any) -> Array:
    """Return `(row, class, draw)` probabilities of the encoded `rows`, with fewer draws above 100,000 rows."""
    posterior = classifier.fit_.require_posterior("Parameter uncertainty")
    max_draw_count = MAX_DRAW_COUNT if len(rows) <= 100_000 else MAX_DRAW_COUNT // 4
    with thread_limiter.limit_blas():
        return posterior.compute_probability_draws(rows, stride=compute_stride(posterior.n_samples, max_draw_count))


def _predict_partitions(classifier: Any, X: Any, y: Any, weight: Any, weight_type: str) -> EvaluationData:
    """Predict on the Dask workers, and collect only the labels, weights, scores and sufficient statistics."""
    mark_outside = _make_outside_marker(classifier)
    if isinstance(classifier, Classifier):
        classifier = classifier.copy_with_fit(classifier.fit_.without_rows())
    classes, estimator = np.asarray(classifier.classes_), get_final_estimator(classifier)

    def predict_partition(X: Any, y: Any, weight: Any) -> tuple[CountEvidence, list[tuple[Any, ...]]]:
        X, labels = read_labelled_rows(X, y, weight, weight_type, is_batch=True)
        if not len(labels.codes):
            return labels.count_evidence, []
        rows = encode_labelled_rows(classifier, X, labels)
        statistics = None if rows is None else _compute_input_statistics(estimator, rows)
        y = labels.get_codes(classes, _UNKNOWN_LABEL_HINT)
        predictions = predict_probabilities(classifier, X)
        return labels.count_evidence, [(y, get_sample_weight(labels), predictions, statistics, mark_outside(rows))]

    evidence, results = map_reduce_partitions(predict_partition, lambda a, b: (a[0] + b[0], a[1] + b[1]), X, y, weight)
    evidence.check(weight_type)
    if not results:
        raise DataError("There are no rows to evaluate: every partition is empty. Pass at least one row.")
    codes, weights, predictions, statistics, outside = zip(*results, strict=True)
    probabilities, log_probabilities = concatenate_predictions(predictions)
    is_training = isinstance(estimator, Classifier) and _are_statistics_equal(
        estimator.state_.statistics, reduce(SufficientStatistics.merge, statistics)
    )
    return EvaluationData(
        classes,
        np.concatenate(codes),
        *normalise_weights(np.concatenate(weights), weight_type),
        probabilities,
        log_probabilities=log_probabilities,
        training_fraction=float(is_training),
        outside=None if outside[0] is None else OutsideRows.concatenate(outside),
    )


def estimate_training_fraction(classifier: Classifier, rows: EncodedData) -> float:
    """Return the fraction of the labelled `rows` that `classifier` was fitted to; 1 only for its exact training set."""
    if _has_training_statistics(classifier, rows):
        return 1.0
    members = classifier.convert_rows_for_members(rows)
    fraction = max((estimate_training_fraction(*pair) for pair in members if len(pair[1])), default=0.0)
    return min(max(fraction, _estimate_overlap_fraction(classifier, rows)), TRAINING_SUBSET_FRACTION)


def has_training_rows(classifier: Classifier, rows: EncodedData) -> bool:
    """Return whether it is beyond chance that `classifier`, or a member, was fitted to some of the labelled `rows`."""
    statistics, training_rows = classifier.state_.statistics, classifier.fit_.rows
    if not len(rows):
        return False
    fingerprint = classifier.state_.fingerprint if training_rows is None else Fingerprint.from_rows(training_rows)
    if fingerprint is not None and fingerprint.detect_overlap(rows, training_rows):
        return True
    if training_rows is not None and compute_shared_index_fraction(rows, training_rows):
        return True
    # Two samples of n rows have the same mean of an indicator with a probability of about 1 / √n.
    mean_count = np.count_nonzero(statistics.is_varying[statistics.schema.non_reference_indices])
    log_chance = (
        -mean_count * np.log1p(statistics.counts / max(statistics.counts.sum() / statistics.n_rows, 1)).sum() / 2
    )
    if log_chance < np.log(FALSE_ALARM_RATE) and _has_training_statistics(classifier, rows):
        return True
    return any(has_training_rows(*pair) for pair in classifier.convert_rows_for_members(rows))


def _has_training_statistics(classifier: Classifier, rows: EncodedData) -> bool:
    statistics = classifier.state_.statistics
    class_weights = np.bincount(rows.labels, rows.weight, len(statistics.counts))
    return _are_proportional(class_weights, statistics.counts) and _are_statistics_equal(
        statistics, _compute_input_statistics(classifier, rows)
    )


def _estimate_overlap_fraction(classifier: Classifier, rows: EncodedData) -> float:
    """Return the fraction of `rows` that are among the training rows, or 0 if the fit has not kept those."""
    training_rows = classifier.fit_.rows
    if training_rows is None:
        return 0.0
    if len(training_rows) == len(rows) and (rows.weight is not None or training_rows.weight is not None):
        unweighted = (replace(data, weight=None) for data in (training_rows, rows))
        if _are_statistics_equal(*(_compute_input_statistics(classifier, data) for data in unweighted)):
            return TRAINING_SUBSET_FRACTION
    sample = rows[:: 1 + len(rows) // _SAMPLE_SIZE]
    if fraction := _compute_overlap_fraction(training_rows, sample):
        return fraction
    fraction = compute_shared_index_fraction(rows, training_rows)
    return fraction if fraction >= _MIN_OVERLAP_FRACTION else 0.0


def mark_known_groups(classifier: Any, X: Any) -> dict[str, Array]:
    """For each group term of a fitted regression or of a member, mark the rows of `X` whose group was in training."""
    if not isinstance(estimator := get_final_estimator(classifier), Classifier):
        return {}
    masks: dict[str, Array] = {}
    if members := estimator.get_members():
        X = apply_transformers(classifier, X)
        for member in members.values():
            masks |= {name: mask | masks.get(name, False) for name, mask in mark_known_groups(member, X).items()}
    model = estimator.fit_.model
    if not isinstance(model, RegressionModel) or not model.design.random_effects:
        return masks
    rows, training_rows = estimator.encode(apply_transformers(classifier, X)), estimator.fit_.rows
    for term in model.design.random_effects:
        training_groups = (
            np.arange(term.columns_per_effect - 1)
            if training_rows is None
            else term.build_entries(training_rows)[0][:, 0]
        )
        masks[term.name] = np.isin(term.build_entries(rows)[0][:, 0], training_groups)
    return masks


def compute_test_statistics(schema: Schema, rows: EncodedData) -> SufficientStatistics:
    """Return the sufficient statistics of `rows`, treating levels that `schema` lacks as missing."""
    return compute_statistics(schema, replace(rows, codes=np.where(rows.codes < schema.level_counts, rows.codes, -1)))


def _compute_input_statistics(classifier: Classifier, rows: EncodedData) -> SufficientStatistics:
    """Return the statistics of `rows` with the levels of `state_.statistics`, which a fit may reorder or drop."""
    schema = classifier.state_.statistics.schema
    return compute_test_statistics(schema, recode_rows(classifier.fit_.schema, schema, rows))


def _are_statistics_equal(a: SufficientStatistics, b: SufficientStatistics) -> bool:
    """Return whether the class proportions and class means agree, which is improbable for two different samples."""
    differences = (a.means - b.means + (a.shift - b.shift)) * (a.encoded_counts > 0)
    means_agree = (np.abs(differences) <= 1e-7 * a.sd + 1e-15 * np.abs(a.shift)).all()
    # With at most one column the means can agree by accident, so the sample sizes must agree too.
    sizes_agree = len(a.shift) > 1 or a.n_rows == b.n_rows or np.isclose(a.counts.sum(), b.counts.sum())
    return bool(sizes_agree and means_agree and _are_proportional(a.counts, b.counts))


def _are_proportional(a: Array, b: Array) -> bool:
    return bool(np.abs(a / a.sum() - b / b.sum()).max() < 1e-10)


def _compute_overlap_fraction(training_rows: EncodedData, sample: EncodedData) -> float:
    """Return the fraction of `sample` that equals a training row, or 0 if such duplicates may be accidental."""
    if not sample.numeric.shape[1] + sample.codes.shape[1]:
        return 0.0
    candidates = training_rows
    if sample.numeric.shape[1] and not sample.is_sparse:  # the most varied column excludes almost all training rows
        column = int(np.count_nonzero(np.diff(np.sort(sample.numeric, 0), axis=0) > 0, axis=0).argmax())
        candidates = training_rows[pd.Index(training_rows.numeric[:, column]).isin(sample.numeric[:, column])]
    stacked = stack_rows(
        [stack_columns([rows.numeric, rows.codes, rows.labels[:, None]]) for rows in (sample, candidates)]
    )
    _, row_ids = group_identical_rows(stacked)
    fraction = float(np.isin(row_ids[: len(sample)], row_ids[len(sample) :]).mean())
    is_evidence = fraction >= _MIN_OVERLAP_FRACTION and are_random_duplicates_rare(
        stack_columns([training_rows.numeric, training_rows.codes]), training_rows.labels
    )
    return fraction if is_evidence else 0.0
