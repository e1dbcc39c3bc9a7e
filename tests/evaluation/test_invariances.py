"""Invariances that hold for every classifier, through every function that evaluates one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayesclf as bc

from ..helpers import every_classifier_mostly_long, make_data_for, make_deterministic_classifier
from ..populations import CALIBRATION_METRICS
from .helpers import seeds

pytestmark = pytest.mark.filterwarnings("ignore:These are training rows")
two_examples = settings(phases=[Phase.generate], max_examples=2)
NUMERIC_LABELS = {"a": 30, "b": 20, "c": 10}  # which reverse the sorted order
WRAPPERS = {
    "nested": lambda clf: make_pipeline(FunctionTransformer(), make_pipeline(FunctionTransformer(), clf)),
    "search": lambda clf: GridSearchCV(make_pipeline(clf), {}, cv=2, scoring=lambda *_, **__: 0, error_score="raise"),
}


def compute_all_results(estimator_class, X, y, weight=None, positive=None):
    """Return the metrics on new rows and by cross-validation, the table of `compare`, and the calibration metrics."""
    classifier = make_deterministic_classifier(estimator_class, positive=positive).fit(X, y, weight)
    new_X, options = X.assign(x1=-X["x1"]), {"sample_weight": weight, "positive": positive}
    results = [
        bc.evaluate(classifier, new_X, y, **options),
        bc.evaluate(make_deterministic_classifier(estimator_class, positive=positive), X, y, cv=3, **options),
        bc.evaluate_scores(y, classifier.predict_proba(new_X), **options),
    ]
    classifiers = {"tested": classifier, "baseline": bc.NaiveBayes().fit(X[["x0"]], y, weight)}
    comparison = bc.compare(classifiers, new_X, y, sample_weight=weight, same_rows=False)
    summaries = pd.concat([result.summary() for result in results])
    is_calibration = summaries.index.isin(CALIBRATION_METRICS)
    tables = summaries[~is_calibration], comparison.filter(regex="^(?!p_)"), summaries[is_calibration]
    return [table.to_numpy() for table in tables]


def assert_same_results(actual, expected):
    """Compare with a larger tolerance for the calibration metrics, whose intervals are several times as wide."""
    for actual_table, expected_table, tolerance in zip(actual, expected, (0.01, 0.01, 0.08), strict=True):
        assert_allclose(actual_table[:, 0], expected_table[:, 0], atol=1e-6)
        assert_allclose(actual_table, expected_table, atol=tolerance, rtol=tolerance)


@every_classifier_mostly_long
@two_examples
@given(seed=seeds)
def test_counts_equal_repeated_rows(estimator_class, seed):
    X, y = make_data_for(estimator_class, 150, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    repeated = (values.loc[X.index.repeat(counts)].reset_index(drop=True) for values in (X, y))
    assert_same_results(
        compute_all_results(estimator_class, X, y, counts), compute_all_results(estimator_class, *repeated)
    )


@every_classifier_mostly_long
@two_examples
@given(seed=seeds, exponent=st.integers(-6, 6))
def test_results_are_invariant_to_scale_of_sampling_weights(estimator_class, seed, exponent):
    X, y = make_data_for(estimator_class, 150, seed=seed)
    weight = np.random.default_rng(seed).lognormal(0, 0.5, len(y))
    assert_same_results(*(compute_all_results(estimator_class, X, y, scale * weight) for scale in (1, 10.0**exponent)))


@every_classifier_mostly_long
@two_examples
@given(seed=seeds)
def test_sampling_weights_give_kish_effective_sample_size(estimator_class, seed):
    X, y = make_data_for(estimator_class, 150, seed=seed)
    weight = np.random.default_rng(seed).lognormal(0, 0.5, len(y))
    actual = make_deterministic_classifier(estimator_class).fit(X, y, weight).weighting_.effective_rows
    assert actual == pytest.approx(weight.sum() ** 2 / (weight @ weight))


@every_classifier_mostly_long
@two_examples
@given(seed=seeds, class_count=st.sampled_from([2, 3]))
def test_results_are_invariant_to_class_names(estimator_class, seed, class_count):
    X, y = make_data_for(estimator_class, 150, class_count, seed)
    assert_same_results(
        compute_all_results(estimator_class, X, y, positive="b"),
        compute_all_results(estimator_class, X, y.map(NUMERIC_LABELS), positive=20),
    )


@every_classifier_mostly_long
@two_examples
@given(seed=seeds, class_count=st.sampled_from([2, 3]))
def test_fit_is_invariant_to_class_names(estimator_class, seed, class_count):
    X, y = make_data_for(estimator_class, 150, class_count, seed)
    original = make_deterministic_classifier(estimator_class, positive="b", draws=20).fit(X, y)
    renamed = make_deterministic_classifier(estimator_class, positive=20, draws=20).fit(X, y.map(NUMERIC_LABELS))
    assert np.array_equal(original.predict(X, threshold=0.3) == "b", renamed.predict(X, threshold=0.3) == 20)
    if y.nunique() == 2 and estimator_class in (bc.LogisticRegression, bc.LDA, bc.LinearProbability):
        expected = original.set_params(inference="map").fit(X, y).summary()
        actual = renamed.set_params(inference="map").fit(X, y.map(NUMERIC_LABELS)).summary()
        assert_allclose(actual[:5], expected[:5], atol=1e-7)


def make_data_with_rare_level(estimator_class, seed):
    X, y = make_data_for(estimator_class, 150, seed=seed)
    X.loc[0, "x0"] = "rare"
    return X, y


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@every_classifier_mostly_long
@two_examples
@given(seed=seeds, wrapper=st.sampled_from(list(WRAPPERS)), step=st.sampled_from([0, 1, 0.37]), routing=st.booleans())
def test_cross_validation_is_invariant_to_wrappers(estimator_class, seed, wrapper, step, routing):
    X, y = make_data_with_rare_level(estimator_class, seed)
    options = {"cv": 3, "sample_weight": 1 + step * (np.arange(150) % 3)}
    with config_context(enable_metadata_routing=routing):
        actual = bc.evaluate(WRAPPERS[wrapper](make_deterministic_classifier(estimator_class)), X, y, **options)
    expected = bc.evaluate(make_deterministic_classifier(estimator_class), X, y, **options)
    assert_allclose(actual.summary(), expected.summary(), atol=0.01)


@every_classifier_mostly_long
@two_examples
@given(seed=seeds)
def test_evaluation_of_fit_is_invariant_to_pipelines(estimator_class, seed):
    X, y = make_data_with_rare_level(estimator_class, seed)
    unwrapped = make_deterministic_classifier(estimator_class).fit(X, y)
    wrapped = WRAPPERS["nested"](make_deterministic_classifier(estimator_class)).fit(X, y)
    assert str(bc.evaluate(wrapped, X, y)) == str(bc.evaluate(unwrapped, X, y))
    assert_allclose(bc.compare({0: unwrapped, 1: wrapped}, X, y)["log_loss_difference"], 0, atol=1e-9)


@every_classifier_mostly_long
def test_table_of_counts_equals_weighted_rows(estimator_class, tmp_path):
    X, y = make_data_for(estimator_class, 150)
    counts = pd.get_dummies(y).astype(int).mul(np.arange(150) % 3, axis=0)
    params = {"order": list(counts.columns)} if estimator_class is bc.OrdinalRegression else {}
    from_counts = make_deterministic_classifier(estimator_class, **params).fit(X, counts)
    from_weights = make_deterministic_classifier(estimator_class, **params).fit(X, y, counts.sum(axis=1))
    assert_allclose(from_counts.predict_proba(X), from_weights.predict_proba(X), atol=1e-9)
    expected = bc.evaluate(from_weights, X, y, sample_weight=counts.sum(axis=1), cv=5)
    assert str(bc.report(from_counts, X, counts, tmp_path / "report.html")) == str(expected)
    assert "150 rows, from 100 whose weights are counts" in (tmp_path / "report.html").read_text()
