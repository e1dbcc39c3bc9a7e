"""Coefficients, feature importances and decision functions, as scikit-learn reads them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel

import bayesclf as bc

from .. import datasets
from ..helpers import make_deterministic_classifier


def make_selection_data(unit):
    """Return data where `signal` predicts the labels, but `noise` has the larger coefficient for a large `unit`."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 400))
    X = pd.DataFrame(
        {"unused": 1.0, "noise": noise / unit, "site": rng.choice(list("abc"), 400), "signal": signal * unit}
    )
    return X, (2 * signal + rng.logistic(size=400) > 0).astype(int)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize(
    "params",
    [{}, {"degree": 2}, {"formula": "~ signal + noise"}, {"formula": "~ signal * noise + I(noise**2)"}],
    ids=str,
)
def test_select_from_model_chooses_columns_whatever_their_units(params, unit):
    X, y = make_selection_data(unit)
    selector = SelectFromModel(bc.LogisticRegression(inference="map", **params)).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["signal"]


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.LDA, bc.LinearProbability])
def test_rfe_with_importances_does_not_depend_on_units(estimator_class):
    X, y = make_selection_data(1e3)
    selector = RFE(estimator_class(inference="map"), n_features_to_select=1, importance_getter="feature_importances_")
    assert selector.fit(X[["noise", "signal"]], y).get_feature_names_out().tolist() == ["signal"]


def test_coef_raises_if_terms_are_not_columns():
    classifier = bc.LDA().fit(*make_selection_data(1))
    with pytest.raises(bc.UnavailableError, match=r"5 terms are not its 4 columns\. Use term_coef_"):
        _ = classifier.coef_


@pytest.fixture
def categorical_signal_data():
    X, y = datasets.make_mixed_data(400, 1)
    X = X.assign(a=np.random.default_rng(0).random(400), b=np.arange(400) % 7)[["a", "b", "x0"]]
    return X, np.where(np.arange(400) % 5, X["x0"] == "mid", y == "a")


def test_selectors_rank_a_categorical_column_as_one_feature(categorical_signal_data):
    clf = make_deterministic_classifier(bc.LogisticRegression)
    for selector in (SelectFromModel(clf), RFE(clf, n_features_to_select=1)):
        assert selector.fit(*categorical_signal_data).get_support().tolist() == [False, False, True]


def test_importance_of_a_categorical_column_is_the_sd_of_its_contribution(categorical_signal_data):
    X, y = categorical_signal_data
    clf = make_deterministic_classifier(bc.LogisticRegression).fit(X, y)
    assert clf.feature_importances_[2] == pytest.approx(clf.decision_function(X.assign(a=0, b=0)).std())


def test_permutation_importance_of_a_square_is_its_standard_deviation():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2, 300)).T, columns=["x", "z"])
    y = X["x"] ** 2 + np.random.default_rng(1).logistic(size=len(X)) > 1
    classifier = bc.LogisticRegression(formula="~ I(x**2)", inference="classical").fit(X, y)
    assert_allclose(classifier.feature_importances_, [classifier.term_coef_.item() * (X["x"] ** 2).std(), 0], rtol=0.1)
