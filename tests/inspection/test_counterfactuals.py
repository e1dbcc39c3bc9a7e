"""`effects` imputes a missing value from the factual row, and changes the column afterwards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..coverage_simulation import simulate_missing_confounder
from ..missing_designs import simulate_group_level_feature

ROW_COUNT = 1500


def compute_effect(classifier, X, column="exposure"):
    return bc.effects(classifier, X, column)["estimate"].item()


@pytest.mark.parametrize(
    "classifier",
    [
        bc.LogisticRegression(inference="map"),
        bc.LDA(inference="map"),
        make_pipeline(StandardScaler(), bc.LogisticRegression(inference="map")),
    ],
    ids=["logistic", "LDA", "pipeline"],
)
@pytest.mark.parametrize("is_complete_in_training", [False, True])
def test_effect_equals_that_in_the_complete_rows(classifier, is_complete_in_training):
    """Imputing after the change adds about 0.08."""
    X, y = simulate_missing_confounder(ROW_COUNT, seed=0)
    is_used = X["z"].notna() | (not is_complete_in_training)
    classifier.fit(X[is_used], y[is_used])
    assert compute_effect(classifier, X) == pytest.approx(compute_effect(classifier, X.dropna()), abs=0.003)


@pytest.mark.long
def test_gam_keeps_the_imputations_and_the_missingness_indicator():
    X, y = simulate_missing_confounder(ROW_COUNT, seed=0)
    classifier, rows = bc.GAM(inference="map").fit(X, y), X[X["z"].isna() & (X["exposure"] == 0)]
    effect = bc.effects(classifier, rows, "exposure", values=[0, 1]).iloc[0]
    assert effect["before"] == pytest.approx(classifier.predict_proba(rows)[:, 1].mean())
    assert abs(effect["estimate"]) < 0.08  # the true effect is 0, and imputing after the change gives 0.25


def test_generative_fit_without_rows_imputes_from_X():
    X, y = simulate_missing_confounder(ROW_COUNT, seed=0)
    complete = X.dropna()
    classifier = bc.LDA(inference="map").partial_fit(complete, y[complete.index])
    assert compute_effect(classifier, X) == pytest.approx(compute_effect(classifier, complete), abs=0.003)


@pytest.mark.parametrize(
    "level_count", [3, pytest.param(15, marks=pytest.mark.long)], ids=["treatment coded", "pooled"]
)
def test_missing_level_is_imputed_from_the_observed_exposure(level_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(level_count, size=ROW_COUNT)
    score = 4 * codes / (level_count - 1) - 2
    X = pd.DataFrame({"exposure": (rng.random(ROW_COUNT) < expit(2 * score)) * 1, "level": pd.Categorical(codes)})
    y = rng.random(ROW_COUNT) < expit(score)
    incomplete = X.assign(level=X["level"].mask(rng.random(ROW_COUNT) < 0.3))
    classifier = bc.LogisticRegression(inference="map").fit(incomplete, y)
    for exposure in (0, 1):
        is_selected = (X["exposure"] == exposure) & incomplete["level"].isna()
        actual, expected = (
            bc.effects(classifier, rows[is_selected], "exposure", values=[0, 1])[["before", "after"]]
            for rows in (incomplete, X)
        )
        assert_allclose(actual, expected, atol=0.06)  # ignoring the exposure gives an error of 0.2


def test_changed_column_may_itself_be_missing():
    X, y = simulate_missing_confounder(300, seed=0)
    X.loc[::5, "exposure"] = np.nan
    classifier = bc.LogisticRegression(inference="map").fit(X, y)
    rows = pd.DataFrame({"exposure": [np.nan, np.nan, 1], "z": [np.nan, 0.5, np.nan]})
    table = bc.effects(classifier, rows, "exposure", by=[0, 1, 2], values=[0, 1])
    intercept, exposure_slope, z_slope = classifier.summary()["estimate"]
    marginal = expit(intercept + exposure_slope + z_slope * X["z"].dropna()).mean()
    assert table["after"].iloc[0] == pytest.approx(marginal, abs=0.02)
    assert_allclose(table["after"].iloc[1:], classifier.predict_proba(rows.assign(exposure=1))[1:, 1])


@pytest.mark.long
def test_each_draw_keeps_its_own_value_of_a_group_level_feature():
    rng = np.random.default_rng(0)
    table = simulate_group_level_feature(rng, 20, 10).assign(x=rng.normal(size=200))
    classifier = bc.LogisticRegression(formula="y ~ x + z + (1 | g)", draws=250, random_state=0).fit(table)
    effect = bc.effects(classifier, table, "x", values=[0, 1]).iloc[0]
    assert effect["after"] == pytest.approx(classifier.predict_proba_draws(table.assign(x=1))[..., 1].mean().item())
    assert len(bc.plot_imputations(classifier).axes[0].lines) == 2


def test_classical_fit_accepts_rows_that_lack_only_the_changed_column():
    X, y = simulate_missing_confounder(200, seed=0)
    classifier = bc.LogisticRegression(inference="classical").fit(X.dropna(), y[X["z"].notna()])
    actual, expected = (bc.effects(classifier, rows, "z", values=[0, 1]) for rows in (X, X.fillna(0)))
    assert_allclose(actual, expected)
