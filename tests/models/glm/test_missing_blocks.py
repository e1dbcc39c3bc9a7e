"""Rows that lack many features, features that most rows lack, and incomplete factors with many levels.

Values are missing completely at random, so maximum likelihood on the complete rows is a consistent reference.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit, logit

import bayesclf as bc
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood
from tests.missing_designs import (
    draw_labels,
    mask_columns,
    simulate_correlated_columns,
    simulate_factor_confounder,
    simulate_repeated_measure,
)


def simulate_missing_block(row_count, column_count, missing_fraction):
    """Return correlated binary confounders of an exposure with no effect, which are all missing in the same rows."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=row_count)
    items = pd.DataFrame(1.0 * (latent[:, None] + 0.7 * rng.normal(size=(row_count, column_count)) > 0))
    y = draw_labels(rng, 3 * (items.to_numpy().mean(1) - 0.5))
    items[rng.random(row_count) < missing_fraction] = np.nan
    return items.add_prefix("z").assign(e=draw_labels(rng, 1.5 * latent), y=y)


def fit_map(table):
    return bc.LogisticRegression(formula="y ~ .", inference="map").fit(table)


def compute_standardised_differences(table):
    """Return the estimates minus those of maximum likelihood on the complete rows, in the latter's standard errors."""
    reference = bc.LogisticRegression(formula="y ~ .", inference="classical").fit(table.dropna()).summary()
    return (fit_map(table).summary()["estimate"] - reference["estimate"]) / reference["sd"]


def test_a_block_of_missing_confounders_is_adjusted_for():
    assert compute_standardised_differences(simulate_missing_block(1500, 8, 0.5)).abs().max() < 2


def test_a_mostly_missing_feature_has_no_spurious_mode():
    assert compute_standardised_differences(simulate_missing_block(2000, 1, 0.95)).abs().max() < 2


def maximise_joint_likelihood(table):
    """Return the estimates and standard errors of the slopes of `y ~ e + z`, jointly with those of `z ~ e`."""
    cells = table.value_counts(["e", "z", "y"], dropna=False).reset_index()
    e, z, y, counts = cells.to_numpy(float).T
    values = np.array([[0], [1]])

    def compute_loss(point):
        log_joint = log_expit((2 * y - 1) * (point[0] + point[1] * e + point[2] * values))
        log_joint += log_expit((2 * values - 1) * (point[3] + point[4] * e))
        return -counts @ np.log(np.sum(np.exp(log_joint) * (np.isnan(z) | (z == values)), axis=0))

    point, steps = minimize(compute_loss, np.zeros(5)).x, 1e-3 * np.eye(5)
    second_differences = [
        [sum(s * t * compute_loss(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    return point[1:3], np.sqrt(np.linalg.inv(np.divide(second_differences, 4e-6)).diagonal())[1:3]


@pytest.mark.parametrize("row_count", [6000, pytest.param(100_000, marks=pytest.mark.long)])
def test_a_mostly_missing_confounder_matches_the_joint_likelihood(row_count):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=row_count)
    e = draw_labels(rng, 2 * z - 1)
    y = draw_labels(rng, -1 + 0.5 * e + 2 * z)
    table = mask_columns(rng, pd.DataFrame({"e": e, "z": z, "y": y}), z=np.where(y, 0.93, 0.97))
    expected, standard_errors = maximise_joint_likelihood(table)
    summary = bc.LogisticRegression(formula="y ~ e + z", random_state=0).fit(table).summary().loc[["e", "z"]]
    assert (abs(summary["estimate"] - expected) / standard_errors).max() < 0.3
    np.testing.assert_allclose(summary["sd"], standard_errors, rtol=0.12)
    complete = bc.LogisticRegression(formula="y ~ e + z", inference="classical").fit(table.assign(z=z)).summary()
    np.testing.assert_allclose(summary["fmi"], 1 - (complete["sd"].iloc[1:] / standard_errors) ** 2, atol=0.05)


@pytest.mark.parametrize("change_sd", [0.2, 0.05])
def test_the_difference_of_two_correlated_incomplete_columns_is_not_attenuated(change_sd):
    table = simulate_repeated_measure(np.random.default_rng(0), 3000, change_sd)
    assert compute_standardised_differences(table).abs().max() < 1


@pytest.mark.long
@pytest.mark.parametrize("level_count", [30, 90])
def test_an_incomplete_factor_with_many_levels_is_adjusted_for(level_count, tmp_path):
    table = simulate_factor_confounder(np.random.default_rng(0), level_count, 2500)
    clf = bc.LogisticRegression(formula="y ~ .", random_state=0).fit(table)
    expected = fit_map(table.dropna()).summary().loc["e", "estimate"]
    assert clf.summary().loc["e", "estimate"] == pytest.approx(expected, abs=0.15)
    bc.save(clf, tmp_path / "model.nc")
    np.testing.assert_allclose(bc.load(tmp_path / "model.nc").predict_proba(table[:20]), clf.predict_proba(table[:20]))


@pytest.mark.long
def test_a_confounder_that_depends_on_an_interaction_is_adjusted_for(tmp_path):
    rng = np.random.default_rng(0)
    s, e = rng.integers(2, size=(2, 4000))
    z = rng.normal(2.0 * e * s)
    table = mask_columns(rng, pd.DataFrame({"s": s, "e": e, "z": z, "y": draw_labels(rng, 1.2 * z - 0.5)}), z=0.5)
    clf = bc.LogisticRegression(formula="y ~ e * s + z", inference="map").fit(table)
    assert clf.summary().loc["e:s", "estimate"] == pytest.approx(0, abs=0.4)  # two standard errors
    bc.save(clf, tmp_path / "model.nc")
    np.testing.assert_allclose(bc.load(tmp_path / "model.nc").predict_proba(table[:20]), clf.predict_proba(table[:20]))


@pytest.mark.long
def test_the_trust_radius_uses_the_posterior_variance_of_the_shift():
    """A radius from the number of directions is too large, and admits a spurious mode."""
    table = simulate_correlated_columns(np.random.default_rng(0))
    fit = bc.LogisticRegression(formula="y ~ .", random_state=0).fit(table).fit_
    design, points = fit.model.design, fit.draws["beta"][:, 0]
    shifts = build_in_memory_likelihood(design, fit.model.family, fit.rows).compute_covariate_shift(points, False)
    assert design.covariate_model.shift_term.variance == pytest.approx(shifts.values.var(0).sum(), rel=0.3)


def test_collinear_columns_give_equal_estimates_in_either_order_if_one_has_a_narrow_range():
    rng = np.random.default_rng(0)
    screen, noise, residual = rng.normal(size=(3, 1500))
    table = pd.DataFrame({"lab": screen + 0.05 * noise, "screen": screen, "x": 0.6 * screen + 0.8 * residual})
    table = mask_columns(rng, table.assign(y=draw_labels(rng, 1.5 * screen + 0.5 * table["x"])), screen=0.3)
    table["lab"] = table["lab"].where(table["screen"] > 0.7)
    first, second = (fit_map(rows).summary()["estimate"] for rows in (table, table.iloc[:, ::-1]))
    assert first["x"] == pytest.approx(second["x"], abs=0.04)  # half a posterior sd


@pytest.fixture(scope="module")
def checkbox_data():
    rng = np.random.default_rng(0)
    x, is_checked = rng.normal(size=400), rng.random(400) < 0.3
    return pd.DataFrame({"x": x, "q": np.where(is_checked, "yes", None), "y": draw_labels(rng, x + 2 * is_checked)})


def test_a_blank_is_a_level_of_a_factor_with_one_observed_level(checkbox_data):
    filled = checkbox_data.fillna("no")
    expected = fit_map(filled).predict_proba(filled)
    np.testing.assert_allclose(fit_map(checkbox_data).predict_proba(checkbox_data), expected, atol=1e-4)


def test_a_numeric_column_with_one_observed_value_warns(checkbox_data):
    with pytest.warns(bc.ReliabilityWarning, match="'q' have one observed value"):
        fit_map(checkbox_data.assign(q=checkbox_data["q"].map({"yes": 1.0})))


def test_the_missing_row_of_a_factor_curve_is_on_the_scale_of_its_levels(checkbox_data):
    X = pd.DataFrame({"q": checkbox_data["q"].where(checkbox_data.index % 2 == 0, checkbox_data["q"] + " too")})
    clf = bc.GAM(random_state=0).fit(X, checkbox_data["y"])
    curve, rates = clf.curves().loc["q", "estimate"], checkbox_data["y"].groupby(X["q"].fillna("(missing)")).mean()
    differences = curve - logit(rates)
    assert differences.max() - differences.min() < 0.5
