"""The additive model adjusts for an incomplete confounder, and keeps the predictive value of missingness."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayesclf as bc


def simulate_confounding(kind, row_count=3000):
    """Return X and y. The exposure has no effect, and 40% of the confounder is missing completely at random."""
    rng = np.random.default_rng(0)
    if kind == "numeric":
        confounder = rng.standard_normal(row_count)
        log_odds = 1.5 * (confounder**2 - 1)
    else:
        codes = rng.integers({"factor": 3, "pooled factor": 12}[kind], size=row_count)
        confounder, log_odds = np.array(list("abcdefghijkl"))[codes], 2.0 * (codes % 3 - 1)
    exposure, y = log_odds + rng.logistic(size=(2, row_count)) > 0
    confounder = pd.Series(confounder).mask(rng.random(row_count) < 0.4)
    return pd.DataFrame({"exposure": exposure.astype(int), "confounder": confounder}), y


@pytest.mark.parametrize("kind", ["factor", "pooled factor", "numeric"])
def test_an_incomplete_confounder_gives_no_false_effect(kind):
    X, y = simulate_confounding(kind)
    gam = bc.GAM(random_state=0).fit(X, y)
    effect = bc.effects(gam, X, "exposure").iloc[0]
    assert effect["lower"] < 0 < effect["upper"]
    curve = gam.curves().loc["exposure"]
    assert ((curve["lower"] < 0) & (curve["upper"] > 0)).all()


@pytest.fixture(scope="module", params=[3, 30], ids=["factor", "pooled factor"])
def informative_fit(request):
    """Return a fit in which a missing level adds 2 + 1.5 * x to the log-odds."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((800, 2)), columns=["x", "noise"])
    is_missing = rng.random(len(X)) < 0.25
    X["site"] = pd.Series(rng.integers(request.param, size=len(X))).map("site {}".format).mask(is_missing)
    y = is_missing * (2 + 1.5 * X["x"]) - 1 + rng.logistic(size=len(X)) > 0
    return bc.GAM(inference="map").fit(X, y), X


def test_a_missing_level_is_informative(informative_fit):
    gam, _ = informative_fit
    curve = gam.curves().loc["site", "estimate"]
    assert curve["(missing)"] - curve.drop("(missing)").mean() == pytest.approx(2, abs=0.5)
    rows = pd.DataFrame({"x": 0.0, "noise": 0.0, "site": ["site 0", None]})
    assert_allclose(gam.predict_proba(rows)[:, 1], special.expit([-1, 1]), atol=0.1)


def test_the_indicator_of_a_factor_can_interact(informative_fit):
    gam, _ = informative_fit
    assert gam.interactions().index[0] == ("x", "site")
    assert gam.interaction("x", "site").notna().any(axis=None)


def test_indicators_apply_in_a_batch_that_also_needs_the_copula(informative_fit):
    gam, _ = informative_fit
    rows = pd.DataFrame({"x": 0.0, "noise": [0.0, np.nan], "site": pd.Series([None, None], dtype="str")})
    probabilities = gam.predict_proba(rows)
    assert_allclose(probabilities[0], gam.predict_proba(rows[:1])[0])
    assert_allclose(probabilities[1], probabilities[0], atol=0.05)


def test_a_saved_fit_keeps_the_indicator_of_a_factor(informative_fit, tmp_path):
    gam, X = informative_fit
    bc.save(gam, tmp_path / "gam.nc")
    assert_allclose(bc.load(tmp_path / "gam.nc").predict_proba(X), gam.predict_proba(X))
