"""`Fit.parameter_table` has the rows of `summary`, with their roles and covariance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=120), "z": RNG.normal(size=120), "site": list("abcdef") * 20})
Y = np.digitize(X["x"] + RNG.logistic(size=120), [-1, 1])
X_NUMERIC = X[["x", "z"]]


@pytest.mark.parametrize(
    ("clf", "n_classes", "expected"),
    [
        (bc.LogisticRegression(formula="x", inference="map"), 2, ["intercept", "coefficient"]),
        (bc.SoftmaxRegression(formula="x", inference="map"), 3, ["intercept", "coefficient"] * 3),
        (
            bc.OrdinalRegression(formula="x", order=[0, 1, 2], inference="map"),
            3,
            ["cut_point", "cut_point", "coefficient"],
        ),
        (
            bc.LogisticRegression(formula="x + (x | site)"),
            2,
            ["intercept", "coefficient", "scale", "scale", "correlation"],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_regression_rows_have_their_roles(clf, n_classes, expected):
    clf.set_params(draws=50, random_state=0).fit(X, np.minimum(Y, n_classes - 1))
    assert clf.fit_.parameter_table.roles.tolist() == expected


def test_lda_rows_have_their_roles():
    roles = bc.LDA(inference="map").fit(X_NUMERIC, Y > 0).fit_.parameter_table.roles
    assert roles.tolist() == ["intercept", "coefficient", "coefficient"] + ["other"] * 8


def test_gam_rows_are_importances_and_scales():
    table = bc.GAM(inference="map").fit(X_NUMERIC, Y > 0).fit_.parameter_table
    assert table.roles[~table.is_hyperparameter].to_dict() == {"x": "importance", "z": "importance"}


def test_named_draws_have_the_mean_in_summary():
    clf = bc.LinearProbability(draws=50, random_state=0).fit(X_NUMERIC, Y > 0)
    assert clf.fit_.parameter_table.draws["z"].mean() == pytest.approx(clf.summary().loc["z", "estimate"])


@pytest.mark.parametrize(
    ("clf", "y"),
    [
        (bc.LogisticRegression(inference="classical"), Y > 0),
        (bc.SoftmaxRegression(inference="classical"), Y),
        (bc.OrdinalRegression(inference="classical", order=[0, 1, 2]), Y),
        (bc.LinearProbability(inference="classical"), Y > 0),
        (bc.LinearProbability(draws=50), Y > 0),
    ],
)
def test_covariance_has_the_standard_deviations_in_summary(clf, y):
    covariance = clf.fit(X_NUMERIC, y).fit_.parameter_table.covariance
    assert_allclose(np.sqrt(np.diag(covariance)), clf.summary()["sd"])


def test_map_estimate_has_no_covariance():
    assert bc.LogisticRegression(inference="map").fit(X_NUMERIC, Y > 0).fit_.parameter_table.covariance is None
