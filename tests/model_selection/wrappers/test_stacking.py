"""The weights and the predictions of a stack."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import bayesclf as bc
from bayesclf.model_selection.wrappers.stacking_model import PSEUDO_COUNT, estimate_stacking_weights

from ...datasets import make_numeric_data
from .helpers import FAST, get_original, split_data


def maximise_log_score(densities, weight=1):
    def compute_loss(logits):
        return -(weight * np.log(densities @ softmax(logits))).sum() - PSEUDO_COUNT * np.log(softmax(logits)).sum()

    return softmax(minimize(compute_loss, np.zeros(densities.shape[1]), tol=1e-9).x)


@given(st.integers(1, 5), st.integers(0, 99))
def test_weights_match_a_general_optimiser(member_count, seed):
    rng = np.random.default_rng(seed)
    densities, counts = rng.random((50, member_count)) ** rng.uniform(0.5, 4, member_count), rng.integers(1, 4, 50)
    weights, _ = estimate_stacking_weights(np.log(densities), counts, np.ones(50))
    np.testing.assert_allclose(weights, maximise_log_score(densities, counts), atol=1e-4)


@pytest.mark.long
def test_pointwise_densities_leave_each_row_out_of_the_weights():
    densities = np.random.default_rng(0).random((60, 3))
    weights, pointwise = estimate_stacking_weights(np.log(densities), np.ones(60), np.ones(60))
    expected = np.log([row @ maximise_log_score(np.delete(densities, i, 0)) for i, row in enumerate(densities)])
    optimism = np.log(densities @ weights).sum() - expected.sum()
    assert pointwise.sum() == pytest.approx(expected.sum(), abs=0.1 * optimism)


def test_probabilities_of_zero_give_finite_weights():
    log_densities = np.array([[-np.inf, -np.inf], [-np.inf, -1]] + [[-0.1, -1]] * 20)
    weights, _ = estimate_stacking_weights(log_densities, np.ones(22), np.ones(22))
    np.testing.assert_allclose(weights, maximise_log_score(np.exp(log_densities[1:])), atol=1e-4)


@pytest.mark.long
def test_weights_come_from_loo_and_from_cross_validation():
    X, y = make_numeric_data(150, 3, 3)
    lda, folds = bc.LDA(**FAST), KFold(3)
    stack = bc.StackedClassifier({"lda": lda, "other": GaussianNB()}, cv=folds).fit(X, y)
    out_of_fold = cross_val_predict(GaussianNB(), X, y, cv=folds, method="predict_proba")[np.arange(150), y]
    expected = maximise_log_score(np.c_[np.exp(lda.fit(X, y).loo().pointwise), out_of_fold])
    np.testing.assert_allclose(stack.weights_, expected, atol=1e-4)
    mixture = expected[0] * lda.predict_proba(X) + expected[1] * GaussianNB().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(stack.predict_proba(X), mixture, atol=1e-4)
    with pytest.warns(bc.ReliabilityWarning, match="'other' has no posterior"):
        draws = stack.predict_proba_draws(X[:5])
    np.testing.assert_allclose(draws.mean(["chain", "draw"]), mixture[:5], atol=0.02)


def make_formula_stack(*formulas):
    members = {formula: bc.LogisticRegression(formula=formula, inference="map") for formula in formulas}
    return bc.StackedClassifier(members, cv=2, random_state=0)


def test_members_may_use_different_columns_and_take_labels_from_formulas():
    (X, y), (X_new, _), _ = split_data()
    stack = make_formula_stack("y ~ x1", "y ~ x0 + x1").fit(X.assign(y=y))
    expected = sum(weight * stack.classifiers_[name].predict_proba(X_new) for name, weight in stack.weights_.items())
    np.testing.assert_allclose(stack.predict_proba(X_new[["x1", "x0"]]), expected)


@pytest.mark.parametrize("member", [bc.LDA(), GaussianNB()])
def test_member_without_a_formula_never_reads_the_response_as_a_feature(member):
    data = pd.DataFrame(make_numeric_data(60, 1)[0], columns=["x"]).assign(y=np.arange(60) % 2)
    stack = make_formula_stack("y ~ x")
    with pytest.raises(bc.DataError, match=r"(?s)y is None.*classifiers\['other'\]"):
        stack.set_params(classifiers=stack.classifiers | {"other": member}).fit(data)


def test_table_of_counts_gives_weights_like_its_rows():
    X, counts = pd.DataFrame({"a": list("uuvv"), "b": list("uvuv")}), pd.DataFrame({0: [9, 2, 3, 8], 1: [2, 7, 9, 1]})
    stack = bc.StackedClassifier({"table": bc.ContingencyTable(), "linear": bc.LinearProbability()})
    rows = X.iloc[np.tile(np.arange(4), 2).repeat(counts.T.to_numpy().ravel())]
    expected = stack.fit(rows, np.repeat([0, 1], counts.sum())).weights_
    np.testing.assert_allclose(stack.fit(X, counts).weights_, expected, atol=1e-6)


def test_frozen_member_must_not_have_seen_the_rows():
    with pytest.raises(bc.DataError, match="rows that old was fitted to"):
        bc.StackedClassifier({"old": FrozenEstimator(get_original())}, cv=2).fit(*split_data()[0])


def test_folds_must_hold_out_every_row():
    stack = bc.StackedClassifier({"other": GaussianNB()}, cv=ShuffleSplit(2, random_state=0))
    with pytest.raises(bc.UnavailableError, match="does not hold out every row"):
        stack.fit(*make_numeric_data(60, 2))


@pytest.mark.parametrize(
    ("classifiers", "message"),
    [
        ({}, "non-empty mapping"),
        ([bc.LDA()], "non-empty mapping"),
        ({"text": "LDA"}, r"classifiers\['text'\] is not"),
        ({"survey": bc.GAM(design=bc.SurveyDesign(clusters="x0"))}, r"classifiers\['survey'\] has a design"),
    ],
)
def test_invalid_members_raise(classifiers, message):
    with pytest.raises(ValueError, match=message):
        bc.StackedClassifier(classifiers).fit(*split_data()[0])


@pytest.mark.long
def test_default_stack_prefers_the_additive_model_for_a_curve():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 1))
    stack = bc.StackedClassifier(random_state=0).fit(X, 3 * X[:, 0] ** 2 + rng.logistic(size=150) > 2)
    assert stack.weights_["GAM"] > 0.9
