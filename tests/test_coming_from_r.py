"""The equivalences with rms, marginaleffects and brms in docs/coming-from.md that no other module tests."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import bayesclf as bc

from . import datasets

R_RESULTS = json.loads(Path(__file__).with_name("r_coming_from.json").read_text())
RMS_RESULTS = R_RESULTS["rms"]
BRMS_RESULTS = json.loads(Path(__file__).with_name("r_brms.json").read_text())
BRMS_DATA = pd.DataFrame(BRMS_RESULTS["data"])
BRMS_PRIORS = {
    "intercept": (0, 1.5),
    "a": (1, 2),
    "b": (0, 0.5),
    "sd(1|g)": bc.Prior("Exponential", lam=1),
    "sd(a|g)": bc.Prior("Exponential", lam=1),
    "cor(1, a|g)": bc.Prior("LKJ", eta=4),
}


@pytest.fixture(scope="module")
def births():
    X, y = datasets.load_birthwt()
    return X.assign(low=y, visits=X["ftv"].clip(upper=2))


@pytest.fixture(scope="module")
def classical_fit(births):
    return bc.LogisticRegression(formula="low ~ age + lwt * smoke + race", inference="classical").fit(births)


def test_evaluation_has_the_auc_brier_score_and_slope_of_val_prob():
    clf = bc.LogisticRegression(inference="classical").fit(*datasets.load_pima_train())
    result = bc.evaluate(clf, *datasets.load_pima_test())
    actual = [result.auc.estimate, result.brier.estimate, result.calibration_slope.estimate]
    assert_allclose(actual, [RMS_RESULTS["calibration"][name] for name in ("C (ROC)", "Brier", "Slope")], rtol=1e-6)


def test_recalibration_has_the_intercept_and_slope_of_val_prob():
    clf = bc.LogisticRegression(inference="classical").fit(*datasets.load_pima_train())
    summary = bc.RecalibratedClassifier(clf, inference="classical").fit(*datasets.load_pima_test()).summary()
    expected = [RMS_RESULTS["calibration"][name] for name in ("Intercept", "Slope")]
    assert_allclose(summary["estimate"], expected, rtol=1e-5)


def test_plotted_odds_ratios_equal_the_interquartile_ones_of_rms(classical_fit):
    age_and_lwt_odds_ratios = bc.plot_odds_ratios(classical_fit).lines[-1].get_xdata()[:2]
    assert_allclose(age_and_lwt_odds_ratios, np.array(RMS_RESULTS["odds_ratios"])[:, 0], rtol=1e-6)


def test_joint_tests_equal_rms_anova_for_terms_that_no_interaction_contains(classical_fit):
    actual = bc.compute_joint_tests(classical_fit).loc[["age", "race", "lwt:smoke"], "chi_square"]
    names = ["age", "race", "lwt * smoke  (Factor+Higher Order Factors)"]
    assert_allclose(actual, [RMS_RESULTS["anova"][name] for name in names], rtol=1e-6)


def test_hypothesis_equals_rms_contrast(classical_fit):
    actual = bc.evaluate_hypothesis(classical_fit, "smoke + 150 * lwt:smoke").iloc[0]
    assert_allclose(actual[["estimate", "sd"]], RMS_RESULTS["contrast"], rtol=1e-6)


def test_exported_equation_gives_the_expit_of_rms_function(classical_fit):
    module = {}
    exec(bc.export_equation(classical_fit, "python"), module)
    probabilities = module["predict_proba"]({"age": 30, "lwt": 150, "smoke": 1, "race": "other"})
    assert logit(probabilities[0, 1]) == pytest.approx(RMS_RESULTS["equation"], rel=1e-6)


@pytest.mark.parametrize(("function", "cut_point_sign"), [("lrm", -1), ("orm", -1), ("polr", 1)])
def test_ordinal_estimates_equal_r_up_to_the_sign_of_the_cut_points(births, function, cut_point_sign):
    summary = bc.OrdinalRegression(formula="visits ~ age + lwt", inference="classical").fit(births).summary()
    assert_allclose(summary["estimate"] * [cut_point_sign, cut_point_sign, 1, 1], RMS_RESULTS[function], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "column", "options"),
    [
        ("iqr", "lwt", {}),
        ("values", "lwt", {"values": [100, 150]}),
        ("factor", "race", {}),
        ("by", "lwt", {"by": "smoke"}),
        ("ratio", "smoke", {"kind": "ratio"}),
        ("odds_ratio", "smoke", {"kind": "odds ratio"}),
    ],
)
def test_effects_equal_avg_comparisons(classical_fit, births, name, column, options):
    actual = bc.effects(classical_fit, births, column, **options)[["estimate", "lower", "upper"]]
    assert_allclose(actual, R_RESULTS["comparisons"][name], atol=1e-5, rtol=1e-5)


def test_coefficient_covariance_equals_vcov(births):
    clf = bc.LogisticRegression(formula="low ~ age + lwt", inference="classical").fit(births)
    assert_allclose(clf.coef_covariance_, R_RESULTS["covariance"], rtol=1e-5)


def fit_brms_model(response, **fit_options):
    formula = f"{response} ~ a + b + (a | g)"
    clf = bc.LogisticRegression(formula=formula, priors=BRMS_PRIORS, weights="counts", random_state=0)
    return clf.fit(BRMS_DATA, **fit_options)


def assert_matches_brms(clf, expected, trial_counts):
    summary, parameters = clf.summary(), expected["parameters"]
    mcse = np.hypot(parameters["mcse_mean"], summary["sd"] / np.sqrt(summary["ess_bulk"]))
    assert_allclose((summary["estimate"] - parameters["mean"]) / mcse, 0, atol=4.5)
    assert_allclose(summary["sd"], parameters["sd"], rtol=0.15)
    probabilities = clf.predict_proba_draws(BRMS_DATA[:10]).sel(outcome=1).mean(("chain", "draw"))
    assert_allclose(probabilities, np.divide(expected["epred"], trial_counts), atol=0.015)


@pytest.fixture(scope="module")
def bernoulli_fit():
    return fit_brms_model("y")


def test_posterior_with_trials_and_weights_matches_brms():
    clf = fit_brms_model("cbind(events, n - events)", sample_weight="w")
    assert_matches_brms(clf, BRMS_RESULTS["weighted"], BRMS_DATA["n"][:10])


def test_bernoulli_posterior_matches_brms(bernoulli_fit):
    assert_matches_brms(bernoulli_fit, BRMS_RESULTS["bernoulli"], 1)


def test_inequality_matches_brms_with_a_90_percent_interval(bernoulli_fit):
    expected = pd.DataFrame(BRMS_RESULTS["bernoulli"]["hypotheses"]).iloc[0]
    actual = bc.evaluate_hypothesis(bernoulli_fit, "a > b", prob=0.9).iloc[0]
    assert_allclose(actual[["lower", "upper"]], expected[["CI.Lower", "CI.Upper"]], atol=0.06)
    assert actual["probability"] == pytest.approx(expected["Post.Prob"], abs=0.02)


def test_bayes_factor_is_the_reciprocal_of_the_brms_evidence_ratio(bernoulli_fit):
    bayes_factor = bc.evaluate_hypothesis(bernoulli_fit, "b = 0", bayes_factor=True)["bf10"].item()
    assert 1 / bayes_factor == pytest.approx(BRMS_RESULTS["bernoulli"]["hypotheses"]["Evid.Ratio"][1], rel=0.15)


def test_loo_matches_brms(bernoulli_fit):
    result = bernoulli_fit.loo()
    assert_allclose([result.elpd, result.se], BRMS_RESULTS["bernoulli"]["elpd"], atol=0.5)
