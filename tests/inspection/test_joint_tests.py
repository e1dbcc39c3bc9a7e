"""`compute_joint_tests` agrees with car and survey, and rejects a true null at the nominal rate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayesclf as bc

from .. import datasets
from ..benchmarks.joint_tests import SCENARIOS, compute_rejection_rates, simulate_sample

R_TESTS = json.loads((Path(__file__).parent / "r_tests.json").read_text())  # written by write_r_tests.R
BIRTHS = datasets.load_r_frame("MASS", "birthwt")
BIRTHS["race"] = BIRTHS["race"].map({1: "white", 2: "black", 3: "other"})


def fit_classical(formula, data=BIRTHS, **parameters):
    return bc.LogisticRegression(formula=formula, inference="classical", **parameters).fit(data)


def assert_matches_r(actual, r_table):
    """Compare by term, ignoring the order of an interaction's variables and R's spelling of spaces and powers."""

    def normalise_name(name):
        return ":".join(sorted(name.replace(" ", "").replace("**", "^").split(":")))

    expected = pd.DataFrame(r_table).set_index("_row").rename(normalise_name)
    actual = actual.rename(normalise_name)
    assert sorted(actual.index) == sorted(expected.index)
    assert_allclose(actual.loc[expected.index, expected.columns], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("formula", R_TESTS["anova"])
def test_logistic_tests_match_car_anova(formula):
    clf = fit_classical(formula)
    for test_type, expected in R_TESTS["anova"][formula].items():
        assert_matches_r(bc.compute_joint_tests(clf, test_type=int(test_type)), expected)


def test_least_squares_has_the_f_tests_of_car_anova():
    clf = bc.LinearProbability(inference="classical").fit(BIRTHS[["age", "race"]], BIRTHS["low"])
    assert_matches_r(bc.compute_joint_tests(clf), R_TESTS["least_squares"])


@pytest.mark.parametrize(
    ("name", "estimator_class"), [("ordinal", bc.OrdinalRegression), ("softmax", bc.SoftmaxRegression)]
)
def test_multiclass_tests_match_car_linear_hypothesis(name, estimator_class):
    clf = estimator_class(formula="Sat ~ Infl + Type * Cont", inference="classical", weights="counts")
    clf.fit(datasets.load_housing(), sample_weight="Freq")
    assert_matches_r(bc.compute_joint_tests(clf).loc[["Infl", "Type:Cont"]], R_TESTS[name])


def assert_survey_matches_r(name, data, formula, **design):
    clf = fit_classical(formula, data, design=bc.SurveyDesign(**design))
    for test_type, expected in R_TESTS["surveys"][name].items():
        assert_matches_r(bc.compute_joint_tests(clf, test_type=int(test_type)), expected)


def test_stratified_tests_match_reg_term_test():
    data, formula = datasets.load_r_frame("carData", "CES11"), "abortion ~ importance * gender + education"
    assert_survey_matches_r("CES11", data, formula, strata="province", weights="weight", fpc="population")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "formula", "design"),
    [
        ("nhanes", "y ~ factor(race) + factor(agecat) * factor(RIAGENDR)", ("WTMEC2YR", "SDMVSTRA", "SDMVPSU", None)),
        ("yrbs", "y ~ I(psu > 250000) * I(stratum > 200)", ("weight", "stratum", "psu", None)),
        ("apistrat", "y ~ stype * meals + ell", ("pw", "stype", None, "fpc")),
        ("apiclus1", "y ~ stype + meals * ell", ("pw", None, "dnum", "fpc")),
    ],
)
def test_public_survey_tests_match_reg_term_test(name, formula, design, survey_table_directory):
    design = dict(zip(["weights", "strata", "clusters", "fpc"], design, strict=True))
    assert_survey_matches_r(name, pd.read_csv(survey_table_directory / f"{name}.csv"), formula, **design)


def test_term_with_more_coefficients_than_design_dof_has_no_test():
    data = simulate_sample(3, np.random.default_rng(0))
    tests = bc.compute_joint_tests(fit_classical("y ~ factor + x", data, design=bc.SurveyDesign(clusters="cluster")))
    assert tests["p"].isna().to_dict() == {"factor": True, "x": False}


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.permutations(["white", "black", "other"]), st.floats(-2000, 2000))
def test_type_2_does_not_depend_on_reference_levels_or_origins(levels, shift):
    recoded = BIRTHS.assign(race=pd.Categorical(BIRTHS["race"], levels), lwt=BIRTHS["lwt"] + shift)
    actual = bc.compute_joint_tests(fit_classical("low ~ race * smoke * lwt", recoded))
    assert_matches_r(actual, R_TESTS["anova"]["low ~ race * smoke * lwt"]["2"])


def test_square_contains_its_column_under_degree_2():
    X = BIRTHS[["age", "race"]]
    clf = bc.LogisticRegression(degree=2, inference="classical")
    tests, shifted = (
        bc.compute_joint_tests(clf.fit(X.assign(age=X["age"] - shift), BIRTHS["low"])) for shift in (0, 30)
    )
    assert tests["df"].to_dict() == {"age": 1, "race": 2, "age^2": 1, "age*race": 2}
    assert_allclose(tests, shifted, rtol=1e-6)


def test_names_with_brackets_and_colons_stay_in_their_terms():
    data = BIRTHS.assign(race=BIRTHS["race"] + "]:x[", **{"race[1]": BIRTHS["age"], "a:b": BIRTHS["lwt"]})
    tests = bc.compute_joint_tests(fit_classical("low ~ race + `race[1]` + race:`a:b`", data))
    assert tests["df"].to_dict() == {"race": 2, "race[1]": 1, "race:a:b": 3}


@pytest.mark.parametrize("estimator_class", [bc.SoftmaxRegression, bc.OrdinalRegression])
def test_posterior_of_many_rows_agrees_with_the_classical_tests(estimator_class):
    clf = estimator_class(formula="Sat ~ Infl + Type * Cont", weights="counts", random_state=0)
    posterior, classical = (
        bc.compute_joint_tests(clf.set_params(inference=inference).fit(datasets.load_housing(), sample_weight="Freq"))
        for inference in ("auto", "classical")
    )
    assert list(posterior) == ["chi_square", "df", "contour_probability"]
    assert_allclose(posterior[["chi_square", "df"]], classical[["chi_square", "df"]], rtol=0.15)
    assert_allclose(posterior["contour_probability"], classical["p"], atol=0.03)


def test_constant_column_has_no_test():
    X = BIRTHS[["age"]].assign(constant=1.0)
    tests = bc.compute_joint_tests(bc.LogisticRegression(inference="laplace", random_state=0).fit(X, BIRTHS["low"]))
    assert tests["contour_probability"].isna().to_dict() == {"age": False, "constant": True}


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_smooth_test_matches_the_likelihood_ratio_of_a_saturated_curve():
    """With five distinct values, the smooth's three directions span every departure from a line."""
    rng = np.random.default_rng(0)
    x = rng.integers(5, size=3000)
    data = pd.DataFrame({"x": x, "y": rng.random(3000) < 0.3 + 0.05 * x + 0.05 * (x == 2)})
    line, curve = (fit_classical(formula, data).goodness_of_fit()["deviance"] for formula in ("y ~ x", "y ~ C(x)"))
    clf = bc.LogisticRegression(formula="y ~ s(x)", draws=200, random_state=0).fit(data)
    chi_square, dof, probability = bc.compute_joint_tests(clf).loc["s(x)"]
    assert (chi_square, dof) == pytest.approx((line - curve, 3), rel=0.03)
    assert probability == pytest.approx(stats.chi2.sf(chi_square, 3))
    assert np.isnan(bc.compute_joint_tests(clf.copy_with_fit(clf.fit_.without_rows())).loc["s(x)", "chi_square"])


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.SoftmaxRegression, bc.OrdinalRegression])
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_smooth_test_finds_the_nonlinear_smooth_with_group_effects(estimator_class):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "z": rng.normal(size=600), "site": np.arange(600) % 20})
    latent = 2 * np.sin(3 * data["x"]) + data["z"] + rng.normal(size=20)[data["site"]] + rng.logistic(size=600)
    data["y"] = pd.Categorical(np.digitize(latent, [-1, 1]), ordered=True)
    clf = estimator_class(formula="y ~ s(x) + s(z) + (1 | site)", draws=150, random_state=0).fit(data)
    probabilities = bc.compute_joint_tests(clf)["contour_probability"]
    assert probabilities["s(x)"] < 1e-6
    assert probabilities["s(z)"] > 0.01


@pytest.mark.parametrize(
    ("clf", "message"),
    [
        (bc.LogisticRegression(inference="map"), "inference='map'"),
        (bc.GAM(inference="map"), "GAM selects its own"),
        (bc.NaiveBayes(), "terms of a regression"),
    ],
)
def test_fit_without_testable_terms_raises(clf, message):
    with pytest.raises(bc.UnavailableError, match=message):
        bc.compute_joint_tests(clf.fit(BIRTHS[["age", "lwt"]], BIRTHS["low"]))


@pytest.mark.study
@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_true_null_is_rejected_at_the_nominal_rate(scenario, request):
    cluster_count, inference, *_ = scenario
    if cluster_count is not None and inference != "classical":
        request.applymarker(pytest.mark.xfail(reason="under a design the posterior is widened, so it rejects below 3%"))
    assert compute_rejection_rates(*scenario).between(0.03, 0.07).all()
