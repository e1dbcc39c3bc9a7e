"""Each new group has its own effects, drawn from the fitted distribution of groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import bayesclf as bc

from ...coefficient_designs import TUNING_STUDIES


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(60), 20), np.tile([0, 1], 600)
    y = rng.random(1200) < expit(x * (1 + 1.5 * rng.normal(size=60)[group]) + rng.normal(size=60)[group])
    return pd.DataFrame({"g": [f"g{index}" for index in group], "x": x, "y": y})


@pytest.fixture(scope="module")
def classifier(data):
    return bc.LogisticRegression(formula="y ~ x + (x | g)", random_state=0).fit(data)


def draw_log_odds(classifier, **columns):
    """Return `(draw, row)` log-odds of the last class."""
    draws = classifier.predict_proba_draws(pd.DataFrame(columns)).to_numpy()[..., -1]
    return logit(draws).reshape(-1, draws.shape[-1])


def test_effects_over_many_new_groups_match_a_simulation_from_the_posterior(classifier, data):
    draws = pd.DataFrame(classifier.fit_.summary_draws.reshape(4000, -1), columns=classifier.summary().index)
    intercept, slope, intercept_sd, slope_sd, correlation = draws.to_numpy().T[:, :, None]
    first, second = np.random.default_rng(0).normal(size=(2, 4000, 60))
    before = intercept + intercept_sd * first
    after = before + slope + slope_sd * (correlation * first + np.sqrt(1 - correlation**2) * second)
    expected = np.quantile((expit(after) - expit(before)).mean(1), [0.025, 0.975])
    actual = bc.effects(classifier, data.assign(g="new " + data["g"]), "x")
    assert_allclose(actual[["lower", "upper"]].iloc[0], expected, atol=0.02)


def test_two_new_groups_differ_with_twice_the_group_variance(classifier):
    log_odds = draw_log_odds(classifier, g=["north", "south"], x=0)
    estimate, sd = classifier.summary().loc["sd(1|g)", ["estimate", "sd"]]
    assert np.var(np.diff(log_odds)) == pytest.approx(2 * (estimate**2 + sd**2), rel=0.1)


def test_a_new_group_has_the_same_draws_in_every_row_and_call(classifier):
    single_row = draw_log_odds(classifier, g=["south"], x=1)
    several_rows = draw_log_odds(classifier, g=["north", "south", "g3", "south"], x=1)
    assert_allclose(several_rows[:, [1, 3]], np.tile(single_row, 2))


def test_marginal_predictions_do_not_depend_on_the_label_of_a_new_group(classifier):
    rows = pd.DataFrame({"g": ["north", "south"], "x": 1})
    for first, second in (classifier.predict_proba(rows), *classifier.predict_interval(rows)):
        assert_array_equal(first, second)


@pytest.mark.long
def test_parameter_uncertainty_of_an_evaluation_averages_over_new_groups(classifier, data):
    many, single = (
        bc.evaluate(classifier, data.assign(g=labels), data["y"], uncertainty="parameters").observed_expected
        for labels in ("new " + data["g"], "new")
    )
    assert many.upper - many.lower < 0.25 * (single.upper - single.lower)


@pytest.mark.parametrize("prior", ["weak", "shrinkage"])
@pytest.mark.long
def test_new_levels_of_a_pooled_column_are_independent_with_the_spread_of_one_new_level(data, prior):
    classifier = bc.LogisticRegression(prior=prior, random_state=0).fit(data[["g", "x"]][:400], data["y"][:400])
    log_odds = draw_log_odds(classifier, g=["north", "south"], x=0)
    lower, upper = classifier.predict_interval(pd.DataFrame({"g": ["north"], "x": 0}), prob=0.8)
    assert abs(np.corrcoef(log_odds.T)[0, 1]) < 0.2
    assert_allclose(np.quantile(log_odds, [0.1, 0.9]), logit([lower[0, 1], upper[0, 1]]), atol=0.15)


@pytest.mark.parametrize("formula", ["exposure + (1 | site)", "exposure + site"])
def test_equal_sampling_weights_give_the_unweighted_estimate(formula):
    X, y = TUNING_STUDIES["40 sites of 20 rows"].draw_sample(0)
    classifier = bc.LogisticRegression(formula=formula, random_state=0)
    expected = classifier.fit(X, y).summary().loc["exposure", "estimate"]
    actual = classifier.fit(X, y, sample_weight=np.full(len(y), 1.5)).summary().loc["exposure", "estimate"]
    assert actual == pytest.approx(expected, abs=0.02)


def test_new_level_under_the_weak_prior_is_never_a_declared_level_without_rows():
    rng = np.random.default_rng(0)
    levels = [f"s{index:02}" for index in range(24)]
    X = pd.DataFrame({"site": pd.Categorical(np.repeat(levels[:12], 40), categories=levels)})
    classifier = bc.LogisticRegression(prior="weak", draws=500, random_state=0).fit(X, rng.integers(2, size=len(X)))
    log_odds = draw_log_odds(classifier, site=[*levels[:12], "new"])
    assert_allclose(np.abs(log_odds[:, :-1] - log_odds[:, -1:]).min(1), 0, atol=1e-9)
