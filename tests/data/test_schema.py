"""New rows are matched to the columns and levels of the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc

from ..helpers import every_classifier, get_shared_fit, make_deterministic_classifier, make_two_by_two_data

NEW_LEVEL = pd.DataFrame({"c": ["k"]})


def make_level_data(estimator_class, dtype=None):
    X = pd.DataFrame({"c": list("rrggg")}, dtype=dtype)
    return X, pd.Categorical(list("aaabb"), ordered=estimator_class is bc.OrdinalRegression)


@every_classifier
def test_columns_are_matched_by_name(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    assert_array_equal(clf.predict_proba(X.iloc[:, ::-1].assign(extra="a")), clf.predict_proba(X))


@every_classifier
def test_absent_column_raises(estimator_class):
    clf, X, _ = get_shared_fit(estimator_class)
    with pytest.raises(bc.DataError, match="lacks columns that fit used: 'x1'"):
        clf.predict(X.drop(columns="x1"))


@every_classifier
def test_new_level_raises(estimator_class):
    clf = make_deterministic_classifier(estimator_class).fit(*make_level_data(estimator_class))
    with pytest.raises(bc.DataError, match=r"'c'.*'k'"):
        clf.predict(NEW_LEVEL)


@every_classifier
def test_declared_level_without_rows_has_finite_log_probabilities(estimator_class):
    X, y = make_level_data(estimator_class, pd.CategoricalDtype(list("rgk")))
    assert np.isfinite(make_deterministic_classifier(estimator_class).fit(X, y).predict_log_proba(NEW_LEVEL)).all()


def test_declared_level_without_rows_is_predicted_from_the_prior():
    X, y = make_level_data(bc.NaiveBayes, pd.CategoricalDtype(list("rgk")))
    clf = bc.NaiveBayes(class_prior={"a": 3 / 5, "b": 2 / 5}).fit(X, y)
    assert clf.predict_proba(NEW_LEVEL)[0, 0] == pytest.approx(5 / 9)


@pytest.mark.parametrize(
    "estimator_class",
    [bc.LogisticRegression, bc.SoftmaxRegression, bc.OrdinalRegression, bc.GAM, bc.LDA, bc.QDA, bc.NaiveBayes],
)
def test_missing_value_in_a_new_row_is_marginalised(estimator_class):
    clf = make_deterministic_classifier(estimator_class).fit(*make_two_by_two_data())
    assert_allclose(clf.predict_proba(pd.DataFrame({"x": [0, None, 1]}))[1], 0.5)


@pytest.mark.parametrize("estimator_class", [bc.KNN, bc.ContingencyTable, bc.LinearProbability])
def test_missing_value_in_a_new_row_raises_if_unsupported(estimator_class):
    clf = make_deterministic_classifier(estimator_class).fit(*make_two_by_two_data())
    with pytest.raises(bc.DataError, match=r"'x' is missing.*row 1"):
        clf.predict_proba(pd.DataFrame({"x": [0, None, 1]}))
