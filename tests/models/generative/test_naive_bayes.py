"""`NaiveBayes` with many features, missing values and binary features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ... import datasets


def test_thousands_of_features_do_not_underflow():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(0.2 * y[:, None], 1, (200, 6000))
    X[:, 3000:] = X[:, 3000:] > 0
    clf = bc.NaiveBayes().fit(X[:100], y[:100])
    assert np.isfinite(clf.predict_log_proba(X)).all()
    assert clf.score(X[100:], y[100:]) > 0.97


@pytest.fixture(scope="module")
def incomplete_fit():
    X, y = datasets.make_mixed_data(90, 3)
    X_incomplete = X.mask(np.random.default_rng(0).random(X.shape) < 0.2)
    return bc.NaiveBayes(inference="classical").fit(X_incomplete, y), X, X_incomplete, y


def test_moments_omit_missing_values(incomplete_fit):
    clf, _, X_incomplete, y = incomplete_fit
    by_class = X_incomplete.groupby(y)[["x1", "x2"]]
    assert_allclose(clf.summary()["estimate"][["mean", "sd"]], np.r_[by_class.mean(), by_class.std()].ravel())


def test_prediction_omits_missing_values(incomplete_fit):
    clf, X, X_incomplete, y = incomplete_fit
    expected = bc.NaiveBayes(inference="classical").fit(X_incomplete[["x1"]], y).predict_proba(X[["x1"]])
    assert_allclose(clf.predict_proba(X.assign(x0=None, x2=np.nan)), expected)


def test_binary_feature_is_bernoulli_with_interpolation():
    X, y = np.array([[2.0], [2], [2], [6], [6], [6], [6], [2]]), [0] * 4 + [1] * 4
    actual = bc.NaiveBayes().fit(X, y).predict_proba([[2], [4], [6], [60]])[:, 1]
    assert_allclose(actual, [1 / 3, 1 / 2, 2 / 3, 2 / 3])
