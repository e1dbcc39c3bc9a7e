"""The additive model finds curves, interactions and informative missingness, without false positives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import log_loss

import bayesclf as bc

from ... import datasets
from ...helpers import assert_same_posterior


def simulate(row_count, seed=0):
    """Return X, y and the true log-odds, which have a curve, an interaction and informative missingness."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((row_count, 6)), columns=["u", "a", "b", "amount", "noise", "incomplete"])
    X["amount"], X["category"] = np.exp(2 * X["amount"]), rng.choice(list("pqr"), row_count)
    is_missing = rng.random(row_count) < 0.2
    contributions = {
        "u": 0.8 * (X["u"] ** 2 - 1),
        "amount": 0.4 * np.log(X["amount"]),
        "category": 1.0 * (X["category"] == "q"),
    }
    log_odds = sum(contributions.values()) + 1.2 * X["a"] * X["b"] + 1.5 * is_missing - 0.5
    return X.assign(incomplete=X["incomplete"].mask(is_missing)), log_odds + rng.logistic(size=row_count) > 0, log_odds


@pytest.fixture(scope="module")
def gam():
    return bc.GAM(random_state=0).fit(*simulate(1500)[:2])


def test_log_loss_is_near_that_of_the_true_model(gam):
    X, y, log_odds = simulate(5000, seed=1)
    assert log_loss(y, gam.predict_proba(X)) < 1.04 * log_loss(y, special.expit(log_odds))


def test_importance_is_the_sd_of_each_true_contribution(gam):
    importance = gam.summary()["estimate"]
    assert_allclose(importance[["u", "a", "amount", "category", "incomplete"]], [1.13, 0.6, 0.8, 0.47, 0.6], rtol=0.3)


def test_noise_feature_has_low_importance(gam):
    assert gam.summary().loc["noise", "estimate"] < 0.25


def test_only_the_true_interaction_is_important(gam):
    pairs = gam.interactions()
    assert list(pairs.index[pairs["lower"] > 0.1]) == [("a", "b")]


def test_interval_covers_the_importance_of_the_true_interaction(gam):
    strongest = gam.interactions().iloc[0]
    assert strongest["lower"] < 1.2 < strongest["upper"]


def test_band_covers_the_true_curve(gam):
    curve = gam.curves().loc["u"]
    curve = curve.set_axis(curve.index.astype(float)).loc[-1.8:1.8]
    expected = 0.8 * (curve.index**2 - 1)
    assert np.mean((curve["lower"] < expected) & (expected < curve["upper"])) > 0.85


def test_interval_covers_the_effect_of_missingness(gam):
    curves = gam.curves()
    assert curves.loc[("incomplete", "(missing)"), "lower"] < 1.5 < curves.loc[("incomplete", "(missing)"), "upper"]


def test_interaction_surface_is_near_the_true_product(gam):
    surface = gam.interaction("a", "b").loc[-1.5:1.5, -1.5:1.5]
    assert_allclose(surface, 1.2 * np.outer(surface.index, surface.columns), atol=0.6)


def test_plot_gam_has_panels_for_the_important_terms(gam):
    titles = [ax.get_title("left").split("\n")[0] for ax in bc.plot_gam(gam).axes]
    assert titles[0] == "u"
    assert "a × b" in titles


def test_log_loss_is_near_that_of_a_correct_linear_model():
    X, y = datasets.make_numeric_data(6000, 10)
    fits = (
        estimator_class(random_state=0).fit(X[:1000], y[:1000]) for estimator_class in (bc.GAM, bc.LogisticRegression)
    )
    assert np.divide(*(log_loss(y[1000:], classifier.predict_proba(X[1000:])) for classifier in fits)) < 1.01


@pytest.mark.long
def test_selecting_interactions_does_not_bias_loo():
    excess_losses = []
    for seed in range(6):
        X, y = datasets.make_numeric_data(150, 25, seed=seed, signal=0)
        excess_losses.append(-bc.GAM(random_state=0).fit(X, y).loo().elpd / 150 - np.log(2))
    assert np.mean(excess_losses) > -0.005


@pytest.mark.long
def test_draws_agree_with_nuts():
    X, y, _ = simulate(100)
    fits = (bc.GAM(inference=inference, random_state=0).fit(X[["u", "category"]], y) for inference in ("auto", "nuts"))
    assert_same_posterior(*fits)


def test_an_outlier_and_uninformative_columns_barely_change_predictions():
    X, y, _ = simulate(400)
    corrupted = X.assign(a=X["a"].mask(X.index == 3, 1e12), constant=1.0, empty=np.nan, one_level="only")
    expected, actual = (bc.GAM(inference="map").fit(data, y).predict_proba(data) for data in (X, corrupted))
    assert abs(expected - actual).mean() < 0.06


def test_without_features_the_prediction_is_the_class_proportion():
    X, y, _ = simulate(400)
    assert bc.GAM(random_state=0).fit(X[[]], y).predict_proba(X[:1])[0, 1] == pytest.approx(y.mean(), abs=0.005)
