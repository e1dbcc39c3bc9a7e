"""The types of `y`, and its alignment with `X`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import every_classifier, make_deterministic_classifier, make_two_by_two_data


def test_boolean_labels_keep_their_dtype():
    X, y = make_two_by_two_data()
    classes = bc.LogisticRegression(inference="classical").fit(X, y == 1).classes_
    assert classes.dtype == bool
    assert classes.tolist() == [False, True]


def test_true_is_the_positive_class_of_boolean_labels():
    X, y = make_two_by_two_data()
    clf = bc.LogisticRegression(inference="classical").fit(X, y == 1)
    assert_allclose([clf.intercept_[0], clf.coef_[0, 0]], [-np.log(3), np.log(9)])
    assert "positive class True" in str(bc.evaluate(clf, X, y == 1))


def test_classes_of_a_categorical_are_its_sorted_observed_levels():
    X, y = make_two_by_two_data()
    y = pd.Categorical(y.map({0: "no", 1: "yes"}), categories=["yes", "no", "unused"])
    clf = bc.LogisticRegression(inference="classical").fit(X, y)
    assert clf.classes_.tolist() == ["no", "yes"]
    assert clf.predict_proba(X)[-1, 1] == pytest.approx(0.75)
    assert clf.predict(X)[-1] == "yes"


@every_classifier
def test_fit_raises_if_the_index_of_y_differs(estimator_class):
    X, y = make_two_by_two_data()
    with pytest.raises(bc.DataError, match="different indexes"):
        estimator_class().fit(X, y.iloc[::-1])


@every_classifier
def test_fit_raises_if_the_index_of_sample_weight_differs(estimator_class):
    X, y = make_two_by_two_data()
    with pytest.raises(bc.DataError, match="different indexes"):
        estimator_class().fit(X, y, sample_weight=y.iloc[::-1] + 1)


@every_classifier
def test_evaluate_raises_if_the_index_of_y_differs(estimator_class):
    X, y = make_two_by_two_data()
    with pytest.raises(bc.DataError, match="different indexes"):
        bc.evaluate(make_deterministic_classifier(estimator_class).fit(X, y), X, y.iloc[::-1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 1], "2 rows but y has 3"),
        ([0, None], "y is missing.*row 1"),
        (["a", " "], "y is missing"),
        (["Yes", "yes"], "differ only in case"),
        ([0, "a"], "y mixes"),
        ([0.5, 1.5], "continuous"),
        ([0.25, 0.75], "pass counts"),
        ([1, 1], "one class"),
        ("y", r"y='y' is a single str.*y=df\['y'\]"),
    ],
)
def test_invalid_y_raises_with_its_cause(y, message):
    with pytest.raises(bc.DataError, match=message):
        bc.LDA().fit([[1], [2]], y)


def test_proportions_weighted_by_trials_raise():
    with pytest.raises(bc.DataError, match="pass counts"):
        bc.LogisticRegression().fit([[0], [1]], np.array([0.25, 0.75]), np.array([40, 40]))


def test_count_table_suggested_for_proportions_gives_their_log_odds_ratio():
    y, trials = np.array([0.25, 0.75]), np.array([40, 40])
    counts = pd.DataFrame({0: (1 - y) * trials, 1: y * trials}).round()
    assert bc.LogisticRegression(inference="classical").fit([[0], [1]], counts).coef_.item() == pytest.approx(np.log(9))
