"""Degenerate data: zero counts, separation, singular covariances and ties."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut

import bayesclf as bc

from .. import datasets
from ..helpers import every_classifier, make_deterministic_classifier, make_two_by_two_data

every_class_prior_classifier = pytest.mark.parametrize(
    "estimator_class", [bc.LDA, bc.QDA, bc.NaiveBayes, bc.ContingencyTable]
)
ZERO_COUNT_DATA = pd.DataFrame({"c": list("rrggg")}), list("aaabb")  # no row of class "b" has the level "r"
SEPARATED_DATA = pd.DataFrame({"x": [-3, -1, 1, 3]}), [0, 0, 1, 1]
INTERCEPT_ONLY_DATA = pd.DataFrame(index=range(5)), [1, 1, 1, 0, 0]


def make_classical_regression():
    return bc.LogisticRegression(inference="classical")


@every_class_prior_classifier
def test_class_prior_may_sum_to_one_within_rounding_error(estimator_class):
    clf = estimator_class(class_prior={"a": 0.7, "b": 0.2, "c": 0.1}).fit(np.zeros((6, 1)), list("abcabc"))
    assert_allclose(clf.predict_proba([[0.0]])[0], [0.7, 0.2, 0.1])


@every_class_prior_classifier
@pytest.mark.parametrize("probabilities", [[0.7, 0.2, 0.2], [0.7, 0.5, -0.2], [0.5, 0.5]])
def test_invalid_class_prior_raises(estimator_class, probabilities):
    clf = estimator_class(class_prior=dict(zip("abc", probabilities, strict=False)))
    with pytest.raises(ValueError, match="class_prior"):
        clf.fit(np.zeros((6, 1)), list("abcabc"))


@pytest.mark.parametrize("inference", ["auto", "map"])
def test_naive_bayes_smooths_a_zero_count(inference):
    clf = bc.NaiveBayes(class_prior={"a": 3 / 5, "b": 2 / 5}, inference=inference).fit(*ZERO_COUNT_DATA)
    assert clf.predict_proba(ZERO_COUNT_DATA[0])[0, 0] == pytest.approx(18 / 23)


def test_contingency_table_smooths_a_zero_count():
    assert bc.ContingencyTable(inference="map").fit(*ZERO_COUNT_DATA).predict_proba(ZERO_COUNT_DATA[0]).min() > 0


def test_classical_naive_bayes_keeps_a_zero_count():
    clf = bc.NaiveBayes(inference="classical").fit(*ZERO_COUNT_DATA)
    assert clf.predict_proba(ZERO_COUNT_DATA[0])[0].tolist() == [1, 0]


def test_separation_gives_a_finite_prior_sensitive_posterior():
    clf = bc.LogisticRegression(random_state=0).fit(*SEPARATED_DATA)
    assert np.isfinite(clf.summary()).all().all()
    assert clf.prior_sensitivity().loc["x", "flagged"]


def test_classical_fit_raises_on_separation_by_a_numeric_column():
    with pytest.raises(bc.DataError, match="separated by 'x'"):
        make_classical_regression().fit(*SEPARATED_DATA)


def test_classical_fit_raises_on_separation_by_one_level():
    X, y = datasets.load_birthwt()
    with pytest.raises(bc.DataError, match=r"separated by 'rare\[True\]',"):
        make_classical_regression().fit(X.assign(rare=X.index < 3), y)


def test_classical_fit_raises_on_separation_of_one_class():
    with pytest.raises(bc.DataError, match="separated by"):
        make_classical_regression().fit(*datasets.load_iris())


def test_classical_fit_raises_on_collinear_columns():
    X, y = datasets.load_birthwt()
    with pytest.raises(bc.DataError, match="determined by the other columns"):
        make_classical_regression().fit(X.assign(twice=2 * X["age"]), y)


@pytest.mark.parametrize("inference", ["auto", "map"])
@pytest.mark.parametrize("estimator_class", [bc.QDA, bc.NaiveBayes])
def test_column_that_is_constant_in_one_class_is_fitted(estimator_class, inference):
    clf = estimator_class(inference=inference).fit(np.c_[[5, 5, 5, 3, 6, 9]], list("aaabbb"))
    assert clf.predict([[5], [5.001], [9]]).tolist() == ["a", "a", "b"]


def test_qda_fits_a_singular_class_covariance():
    clf = bc.QDA().fit([[1, 3], [2, 6], [3, 9], [4, 1], [5, 3], [6, 1]], list("aaabbb"))
    assert clf.predict([[2, 6], [5, 1]]).tolist() == ["a", "b"]


@every_classifier
def test_more_columns_than_rows_are_fitted(estimator_class):
    clf = make_deterministic_classifier(estimator_class).fit(np.eye(5)[:4], [0, 0, 1, 1])
    assert_allclose(clf.predict_proba(np.zeros((1, 5))), 0.5)


@pytest.mark.parametrize("shape", [(50, 500), pytest.param((500, 5000), marks=pytest.mark.long)])
def test_wide_regression_equals_scikit_learns_ridge(shape):
    X, y = datasets.make_numeric_data(*shape)
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    clf = bc.LogisticRegression(prior="normal", inference="map").fit(X, y)
    design = np.c_[np.ones(len(y)), X]  # the intercept has the same prior as the slopes
    ridge = LogisticRegression(alpha=1 / 2.5**2, fit_intercept=False, solver="newton-cg", tol=1e-12)
    assert_allclose(np.r_[clf.intercept_, clf.coef_[0]], ridge.fit(design, y).coef_[0], atol=1e-5)
    assert bc.LogisticRegression(inference="map").fit(X, y).converged_


@pytest.mark.parametrize("inference", ["map", "classical"])
def test_reaching_max_iter_warns(inference):
    with pytest.warns(bc.ConvergenceWarning, match="max_iter"):
        bc.LogisticRegression(inference=inference, max_iter=1).fit(*make_two_by_two_data())


@pytest.mark.parametrize("labels", ["ab", "ba"])
def test_tied_knn_vote_gives_equal_probabilities(labels):
    clf = bc.KNN(n_neighbors=2, inference="classical").fit([[-1], [1]], list(labels))
    assert clf.predict_proba([[0.2]]).tolist() == [[0.5, 0.5]]


def test_auc_of_tiny_tied_scores_does_not_depend_on_row_order():
    y, scores = np.array([0, 0, 1, 1]), np.array([2e-14, 5e-14, 5e-14, 8e-14])
    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]):
        assert bc.evaluate_scores(y[order], scores[order]).auc.estimate == 0.875


def test_auc_can_be_below_one_half():
    assert bc.evaluate_scores([1, 1, 0, 0], [0.2, 0.6, 0.4, 0.9]).auc.estimate == 0.25


def test_single_class_test_set_has_a_log_loss_but_no_auc():
    with pytest.warns(bc.ReliabilityWarning, match="AUC is undefined"):
        result = bc.evaluate_scores([1, 1, 1], [0.8, 0.4, 0.5], labels=[0, 1])
    assert result.log_loss.estimate == pytest.approx(0.6109, abs=5e-5)
    assert np.isnan(result.auc.estimate)
    assert "No row has the label 0" in str(result)


def test_more_folds_than_rows_of_a_class_raise():
    with pytest.raises(bc.DataError, match="rarest class has 2 row"):
        bc.evaluate(make_classical_regression(), *INTERCEPT_ONLY_DATA, cv=5)


@pytest.mark.parametrize("cv", [LeaveOneOut(), 2])
def test_cross_validated_auc_of_an_intercept_is_one_half(cv):
    assert bc.evaluate(make_classical_regression(), *INTERCEPT_ONLY_DATA, cv=cv).auc.estimate == 0.5
