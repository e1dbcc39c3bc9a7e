"""Recalibration against R's `glm`, numerical integration and simulations with known truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logit

import bayesclf as bc

from ... import datasets
from ...helpers import parametrize_study
from .helpers import FAST, get_original, split_data

R_FITS = json.loads((Path(__file__).parent / "r_recalibration.json").read_text())


def fit_pima(**params):
    X, y = datasets.load_pima_train()
    return bc.LogisticRegression(inference="classical", **params).fit(X[["glu", "bmi", "age"]], y)


def assert_matches_r(summary, name, rtol=1e-6):
    np.testing.assert_allclose(summary[["estimate", "sd"]], pd.DataFrame(R_FITS[name]), rtol=rtol)


@pytest.mark.parametrize("method", ["intercept", "logistic"])
def test_classical_fit_matches_glm(method):
    updated = bc.RecalibratedClassifier(fit_pima(), method, inference="classical").fit(*datasets.load_pima_test())
    assert_matches_r(updated.summary(), method)


def test_intercept_refers_to_the_positive_class_of_clf():
    updated = bc.RecalibratedClassifier(fit_pima(positive="No"), inference="classical").fit(*datasets.load_pima_test())
    assert updated.positive_ == "No"
    assert_matches_r(updated.summary().assign(estimate=lambda table: table["estimate"] * [-1, 1]), "logistic")


def test_sampling_weights_give_the_sandwich_variance():
    X, y = datasets.load_pima_test()
    updated, weight = bc.RecalibratedClassifier(fit_pima(), inference="classical"), 0.5 + X["npreg"] / 3
    assert_matches_r(updated.fit(X, y, weight).summary(), "weighted")
    posterior = updated.set_params(inference="auto", random_state=0).fit(X, y, weight).summary()
    np.testing.assert_allclose(posterior["sd"], R_FITS["weighted"]["sd"], rtol=0.06)


def test_three_classes_match_a_poisson_glm():
    X, y = datasets.load_iris()
    clf = bc.LDA(inference="classical").fit(X.iloc[::2, :2], y[::2])
    updated = bc.RecalibratedClassifier(clf, inference="classical").fit(X[1:130:2], y[1:130:2])
    actual = [*(updated.intercept_[1:] - updated.intercept_[0]), updated.slope_]
    np.testing.assert_allclose(actual, R_FITS["multinomial"]["estimate"], rtol=1e-5)
    np.testing.assert_allclose(updated.summary()["sd"].iloc[-1], R_FITS["multinomial"]["sd"][-1], rtol=1e-5)


@pytest.mark.parametrize("event_count", [40, pytest.param(0, marks=pytest.mark.long)])
def test_posterior_matches_numerical_integration(event_count):
    X, y = datasets.load_pima_test()
    rows = np.r_[np.flatnonzero(y == "No")[:60], np.flatnonzero(y == "Yes")[:event_count]]
    X, y, clf = X.iloc[rows], y.iloc[rows], fit_pima()
    grid = np.stack(np.meshgrid(np.linspace(-13, 3, 160), np.linspace(-3, 4, 100))).reshape(2, -1)
    log_odds = grid[0, :, None] + grid[1, :, None] * logit(clf.predict_proba(X)[:, 1])
    log_prior = stats.norm.logpdf(grid.T, [0, 1], [2.5, 1]).sum(1)
    mass = np.exp(log_expit(np.where(y == "Yes", log_odds, -log_odds)).sum(1) + log_prior)
    sd = np.sqrt(np.cov(grid, aweights=mass, ddof=0).diagonal())
    updated = bc.RecalibratedClassifier(clf, random_state=0).fit(X, y)
    np.testing.assert_array_less(np.abs(updated.summary()["estimate"] - np.average(grid, 1, mass)), 0.1 * sd)
    np.testing.assert_allclose(updated.summary()["sd"], sd, rtol=0.07)
    np.testing.assert_allclose(updated.predict_proba(X)[:, 1], np.average(expit(log_odds), 0, mass), atol=0.01)


def test_counts_equal_repeated_rows():
    X, y = split_data(3)[1]
    counts, updated = 1 + np.arange(len(y)) % 3, bc.RecalibratedClassifier(get_original(3), inference="map")
    rows = np.repeat(np.arange(len(y)), counts)
    expected = updated.fit(X.iloc[rows], y.iloc[rows]).summary()
    np.testing.assert_allclose(updated.fit(X, y, counts).summary(), expected, atol=1e-8)


def test_classical_fit_needs_rows_of_every_class():
    X, y = split_data()[1]
    with pytest.raises(bc.DataError, match="a class has no rows"):
        bc.RecalibratedClassifier(get_original(), inference="classical").fit(X[y == "a"], y[y == "a"])


def test_classical_slope_needs_varying_predictions():
    X, y = split_data()[1]
    with pytest.raises(bc.DataError, match="do not vary"):
        bc.RecalibratedClassifier(get_original(), inference="classical").fit(X.iloc[[0] * 200], y.to_numpy())


@pytest.mark.long
def test_loo_matches_refits():
    X, y = (values[:40] for values in split_data()[1])
    updated = bc.RecalibratedClassifier(get_original(), random_state=0)
    pointwise = updated.fit(X, y).loo().pointwise
    for index in pointwise.nsmallest(3).index:
        probabilities = updated.fit(X.drop(index), y.drop(index)).predict_proba(X.loc[[index]])
        assert pointwise[index] == pytest.approx(np.log(probabilities[0, int(y[index] == "b")]), rel=0.03)


def test_effect_does_not_attribute_a_missing_confounder_to_the_column():
    rng = np.random.default_rng(0)
    confounder = rng.normal(size=800)
    X = pd.DataFrame({"x": confounder + rng.normal(0, 0.5, 800), "z": confounder})
    y = rng.random(800) < expit(2 * confounder)
    clf = bc.LogisticRegression(inference="map").fit(X[:400], y[:400])
    updated = bc.RecalibratedClassifier(clf, "intercept", inference="map").fit(X[400:], y[400:])
    incomplete = X[400:].assign(z=np.nan)
    expected = bc.effects(clf, incomplete, "x")["estimate"]
    np.testing.assert_allclose(bc.effects(updated, incomplete, "x")["estimate"], expected, atol=0.005)


@parametrize_study(15, 300)
def test_intervals_cover_the_probability_in_a_shifted_population(repeats):
    """The original fit's error is most of the error at this row, so intervals that omit it cover about half."""
    rng, coefficients, row, hits = np.random.default_rng(0), np.array([1, 0.5, 0]), np.array([[0.5, -1, 1.5]]), []
    for _ in range(repeats):
        X = rng.normal(size=(800, 3))
        y = rng.random(800) < expit(X @ coefficients - (np.arange(800) >= 300))
        clf = bc.LogisticRegression(prior="normal", **FAST).fit(X[:300], y[:300])
        lower, upper = bc.RecalibratedClassifier(clf, **FAST).fit(X[300:], y[300:]).predict_interval(row)
        hits.append(lower[0, 1] < expit(row @ coefficients - 1).item() < upper[0, 1])
    assert np.mean(hits) == pytest.approx(0.95, abs=2.5 * np.sqrt(0.95 * 0.05 / repeats))
