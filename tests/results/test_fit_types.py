"""A sampled fit's approximation of the predictive distribution agrees with its draws."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from .. import datasets

CASES = {
    "logistic": (bc.LogisticRegression, lambda: datasets.make_mixed_data(2000, 10)),
    "rare events": (bc.LogisticRegression, lambda: datasets.make_numeric_data(5000, 4, intercept=-5)),
    "separable": (bc.LogisticRegression, lambda: datasets.make_separated_data(2)),
    "softmax": (bc.SoftmaxRegression, lambda: datasets.make_mixed_data(2000, 5, 4)),
    "ordinal": (partial(bc.OrdinalRegression, order=[0, 1, 2, 3]), lambda: datasets.make_numeric_data(1000, 3, 4)),
    "sites": (bc.LogisticRegression, lambda: datasets.make_site_data(3000, 20)),
    "probit": (partial(bc.LogisticRegression, link="probit"), lambda: datasets.make_numeric_data(600, 3, signal=3)),
    "GAM": (bc.GAM, datasets.load_pima),
}


@pytest.fixture(scope="module", params=CASES)
def fitted_case(request):
    estimator_class, load_data = CASES[request.param]
    X, y = load_data()
    return estimator_class(random_state=0).fit(X, y), X[:300]


def test_moment_approximation_equals_the_mean_over_draws(fitted_case):
    clf, X = fitted_case
    actual, expected = clf.predict_proba(X), clf.predict_proba_draws(X).mean(["chain", "draw"])
    assert_allclose(actual, expected, atol=1e-3)
    assert_allclose(actual, expected, rtol=0.01)


def test_prediction_does_not_depend_on_the_other_rows(fitted_case):
    clf, X = fitted_case
    row_by_row = np.vstack([clf.predict_proba(X[row : row + 1]) for row in range(20)])
    assert_allclose(row_by_row, clf.predict_proba(X)[:20], rtol=1e-9)


def test_prediction_from_a_concentrated_posterior_averages_few_rows_over_draws():
    X, y = datasets.make_mixed_data(2000, 10)
    clf = bc.LogisticRegression(random_state=0).fit(X, y)
    approximation = clf.fit_.model.make_predictive_approximation(clf.fit_.draws)
    assert approximation.evaluate(*approximation.build_inputs(clf.encode(X)))[1].mean() > 0.99
