"""Probabilities, draws, intervals and decisions are consistent with each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc

from .. import datasets
from ..benchmarks.timing import measure_peak_megabytes
from ..helpers import every_classifier, get_shared_fit, make_data_for


@every_classifier
def test_draws_have_labelled_dimensions(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    draws = clf.predict_proba_draws(X[5:7])
    assert draws.dims == ("chain", "draw", "row", "outcome")
    assert draws["row"][0] == 5


@every_classifier
def test_intervals_are_quantiles_of_the_draws(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    expected = clf.predict_proba_draws(X[5:]).quantile([0.1, 0.9], ("chain", "draw"))
    assert_allclose(clf.predict_interval(X[5:], 0.8), expected, atol=1e-4)


@every_classifier
def test_log_probabilities_match_the_probabilities(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    assert_allclose(np.exp(clf.predict_log_proba(X)), clf.predict_proba(X))


@every_classifier
def test_cost_mapping_minimises_the_expected_cost(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    expected_savings = clf.predict_proba(X) * np.where(clf.classes_ == "b", 4, 1)
    assert_array_equal(clf.predict(X, costs={"b": 4}), clf.classes_[expected_savings.argmax(1)])


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.LinearProbability])
def test_threshold_is_inclusive(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    probabilities = clf.predict_proba(X)[:, 1]
    assert_array_equal(clf.predict(X, threshold=probabilities[0]) == "b", probabilities >= probabilities[0])


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.LinearProbability])
def test_binary_cost_matrix_is_equivalent_to_a_threshold(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    assert_array_equal(clf.predict(X, costs=[[0, 1], [4, 0]]), clf.predict(X, threshold=0.2))


@every_classifier
def test_prediction_does_not_depend_on_other_rows_or_earlier_calls(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    expected = clf.predict_proba(X)
    for row_count in (0, 1, 3):
        assert_allclose(clf.predict_proba(X[:row_count]), expected[:row_count], atol=1e-13)
        assert clf.predict_interval(X[:row_count])[0].shape == expected[:row_count].shape
    assert_array_equal(clf.predict_proba(X), expected)


@every_classifier
def test_equal_rows_have_identical_probabilities(estimator_class):
    X, y = make_data_for(estimator_class, 1003, classes=2)
    clf = estimator_class(random_state=0).fit(X[["x0"]], y)
    assert len(np.unique(clf.predict_proba(X), axis=0)) == 3
    assert len(np.unique(clf.predict_proba_draws(X)[0, 0], axis=0)) == 3


@pytest.mark.long
def test_memory_is_bounded_for_softmax_and_knn():
    X, y = datasets.make_numeric_data(200_000, 4, 3)
    clf = bc.SoftmaxRegression(random_state=0).fit(X[:500], y[:500])
    assert measure_peak_megabytes(lambda: clf.predict_proba(X)) < 100
    assert measure_peak_megabytes(lambda: bc.KNN().fit(X[:60_000], y[:60_000]).predict_proba(X[-60_000:])) < 300


@pytest.mark.long
def test_memory_is_bounded_for_logistic_regression_and_qda():
    X, y = datasets.make_numeric_data(1_000_000, 10)
    clf = bc.LogisticRegression(random_state=0).fit(X[:500], y[:500])
    assert measure_peak_megabytes(lambda: clf.predict_proba(X)) < 100
    X, y = datasets.make_numeric_data(5000, 500)
    assert measure_peak_megabytes(lambda: bc.QDA().fit(X, y).predict_proba(X)) < 300
