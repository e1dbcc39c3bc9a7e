"""An extreme outlier either leaves the fit unchanged or raises `DataError`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import bayesclf as bc

from ..helpers import make_gaussian_data

OUTLIER_ROW = 7
every_outlier = pytest.mark.parametrize("outlier", [30, 999, -999_999])
every_huge_outlier = pytest.mark.parametrize("outlier", [1e8, 1e12, 1e18])
every_moment_classifier = pytest.mark.parametrize(
    "estimator_class", [bc.LDA, bc.QDA, bc.NaiveBayes, bc.LinearProbability]
)


def make_outlier_data(outlier):
    X, y = make_gaussian_data()
    X[OUTLIER_ROW, 0] = outlier
    return X, y


def compute_test_auc(clf):
    X, y = make_gaussian_data(4000, 99)
    return metrics.roc_auc_score(y, clf.predict_proba(X)[:, 1])


def fit_classical(X, y):
    return bc.LogisticRegression(inference="classical").fit(X, y)


def fit_without_outlier_row(X, y):
    return fit_classical(np.delete(X, OUTLIER_ROW, 0), np.delete(y, OUTLIER_ROW))


@pytest.fixture(scope="module")
def clean_knn_auc():
    return compute_test_auc(bc.KNN().fit(*make_gaussian_data()))


@every_outlier
def test_knn_auc_is_robust_to_an_outlier(outlier, clean_knn_auc):
    assert compute_test_auc(bc.KNN().fit(*make_outlier_data(outlier))) == pytest.approx(clean_knn_auc, abs=0.02)


@every_outlier
@every_moment_classifier
def test_fit_raises_on_an_outlier(estimator_class, outlier):
    message = rf"'x0' contains extreme outliers: {outlier}.*row {OUTLIER_ROW}.*outliers='keep'"
    with pytest.raises(bc.DataError, match=message):
        estimator_class().fit(*make_outlier_data(outlier))


@every_outlier
@every_moment_classifier
def test_predict_after_partial_fit_raises_on_an_outlier(estimator_class, outlier):
    X, y = make_outlier_data(outlier)
    clf = estimator_class().partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    with pytest.raises(bc.DataError, match=f"'x0' contains extreme outliers: {outlier}"):
        clf.predict(X)


@every_outlier
@every_moment_classifier
def test_outliers_keep_gives_finite_probabilities(estimator_class, outlier):
    X, y = make_outlier_data(outlier)
    assert np.isfinite(estimator_class(outliers="keep").fit(X, y).predict_proba(X)).all()


@pytest.mark.long
def test_lognormal_column_has_no_outliers():
    for seed in range(100):
        X, y = make_gaussian_data(150, seed)
        assert bc.NaiveBayes().fit(np.exp(X), y).converged_


@every_huge_outlier
def test_correctly_classified_outlier_does_not_change_the_classical_fit(outlier):
    X, y = make_outlier_data(outlier)
    actual, expected = fit_classical(X, y), fit_without_outlier_row(X, y)
    assert_allclose(actual.summary(), expected.summary(), rtol=1e-6)
    assert actual.goodness_of_fit()["deviance"] == pytest.approx(expected.goodness_of_fit()["deviance"])


@every_huge_outlier
def test_stepwise_selects_a_column_with_a_correctly_classified_outlier(outlier):
    classifier = bc.LogisticRegression(inference="classical")
    assert 0 in bc.stepwise(*make_outlier_data(outlier), classifier=classifier).selected


@every_huge_outlier
def test_misclassified_outlier_forces_its_classical_slope_to_zero(outlier):
    X, y = make_outlier_data(-outlier)
    expected = fit_without_outlier_row(X[:, 1:], y).goodness_of_fit()["deviance"]
    assert fit_classical(X, y).goodness_of_fit()["deviance"] == pytest.approx(expected, abs=1e-3)
