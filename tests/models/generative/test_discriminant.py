"""LDA and QDA agree with SciPy's densities and with their own draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc

from ... import datasets

each_discriminant = pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA])


def test_lda_boundary_is_the_midpoint_of_the_means():
    X, y = np.array([[0.0], [1], [5], [6], [7], [11], [12]]), [0, 0, 0, 1, 1, 1, 1]
    clf = bc.LDA(inference="classical", class_prior={0: 0.5, 1: 0.5}).fit(X, y)
    assert -clf.intercept_[0] / clf.coef_[0, 0] == pytest.approx((2 + 9) / 2)
    assert clf.decision_function([[5.5]])[0] == pytest.approx(0, abs=1e-12)


@each_discriminant
def test_missing_column_predicts_as_a_fit_without_it(estimator_class):
    X, y = datasets.load_iris()
    X_reduced = X.drop(columns="Petal.Width")
    actual = estimator_class(inference="classical").fit(X, y).predict_proba(X.assign(**{"Petal.Width": np.nan}))
    expected = estimator_class(inference="classical").fit(X_reduced, y).predict_proba(X_reduced)
    assert_allclose(actual, expected, atol=1e-12)


@each_discriminant
def test_entirely_missing_row_has_the_class_proportions(estimator_class):
    X, y = datasets.load_iris()
    assert_allclose(estimator_class().fit(X, y).predict_proba(X[:1] * np.nan), 1 / 3)


@pytest.mark.parametrize(("estimator_class", "n_features"), [(bc.LDA, 1), (bc.QDA, 2)])
@pytest.mark.long
def test_lkj_recovers_the_covariance(estimator_class, n_features):
    y = np.arange(300) % 2
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[4, 1.5], [1.5, 1]], 300)[:, :n_features] + y[:, None]
    clf = estimator_class(prior="lkj", random_state=0).fit(X, y)
    assert clf.inference_ == "nuts"
    actual = clf.idata_.posterior["covariance"].mean(("chain", "draw")).to_numpy()
    expected = np.array([np.cov(X[y == label].T) for label in (0, 1)])
    assert_allclose(actual, expected.mean() if estimator_class is bc.LDA else expected, rtol=0.05)
    assert_allclose(clf.predict_proba(X), estimator_class(inference="classical").fit(X, y).predict_proba(X), atol=0.05)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_qda_with_many_features_equals_scipy(offset):
    X, y = datasets.make_numeric_data(1500, 210, correlation=0.5)
    X = X + offset
    log_joint = [
        stats.multivariate_normal(X[mask].mean(0), np.cov(X[mask].T)).logpdf(X) + np.log(mask.mean())
        for mask in (y == 0, y == 1)
    ]
    actual = bc.QDA(inference="classical").fit(X, y).decision_function(X)
    assert_allclose(actual, log_joint[1] - log_joint[0], atol=1e-5)


@pytest.fixture(scope="module", params=[bc.LDA, bc.QDA])
def single_draw(request):
    """Return new rows, one draw of the parameters, and that draw's probabilities of the rows."""
    X, y = datasets.make_numeric_data(90, 4, 3)
    clf = request.param(draws=50, random_state=0).fit(3 * X + 10, y)
    return X, clf.idata_.posterior.isel(chain=2, draw=7), clf.predict_proba_draws(X)[2, 7]


def test_probabilities_of_a_draw_follow_from_its_parameters(single_draw):
    X, draw, actual = single_draw
    moments = zip(draw["mean"], np.broadcast_to(draw["covariance"], (3, 4, 4)), strict=True)
    log_densities = [stats.multivariate_normal(mean, covariance).logpdf(X) for mean, covariance in moments]
    expected = special.softmax(np.transpose(log_densities) + np.log(draw["share"].to_numpy()), axis=1)
    assert_allclose(actual, expected, atol=1e-10)


def test_sd_of_a_draw_follows_from_its_covariance(single_draw):
    _, draw, _ = single_draw
    assert_allclose(draw["sd"] ** 2, np.diagonal(draw["covariance"], axis1=-2, axis2=-1))
