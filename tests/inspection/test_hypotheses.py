"""`evaluate_hypothesis` and `coef_covariance_` agree with car and with the draws, and text is only ever parsed."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayesclf as bc
from bayesclf.inspection.hypothesis_parser import parse_hypothesis

from .. import datasets
from ..helpers import make_gaussian_data
from .test_joint_tests import R_TESTS

MROZ = datasets.load_r_frame("carData", "Mroz")
FORMULA = "lfp ~ k5 + k618 + age + wc * hc"
VALUES = {"a": 2.0, "b": 3.0, "a-b": 5.0, "x:g[b]": 7.0, "sd(1|g)": 11.0, "body mass": 13.0, "log(a)": 17.0, "1": 19.0}
VALUES |= {"exp": 23.0, "g[<5]": 29.0, "1|2": 31.0, "größe": 37.0}


@pytest.fixture(scope="module")
def classical():
    return bc.LogisticRegression(formula=FORMULA, inference="classical").fit(MROZ)


@pytest.fixture(scope="module")
def bayesian():
    return bc.LogisticRegression(formula=FORMULA, random_state=0).fit(MROZ)


def evaluate_text(text, values=VALUES):
    hypothesis = parse_hypothesis(text, values)
    return hypothesis.evaluate(np.array([[values[name]] for name in hypothesis.names])).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a-b", 5),
        ("a - b", -1),
        ("`a`-`b`", -1),
        ("x:g[b]>sd(1|g)", -4),
        ("body mass/2 = 1", 5.5),
        ("log(a) == log(`a`)", 17 - np.log(2)),
        ("`1` + 1", 20),
        ("exp * exp(a)", 23 * np.exp(2)),
        ("g[<5]<1|2", -2),
        ("größe <= 1e1", 27),
        ("-a^2 + 2**-a * (b + 01)", -3),
        ("a\n- b - b", -4),
    ],
)
def test_names_and_arithmetic_are_parsed(text, expected):
    assert evaluate_text(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    ["", "1 > 0", "a < b < 3", "a b", "a(b)", "(a > b) * 2", "a >", "exp()", "ab", "a.real", "`c`", "a // b", "a, b",
     "__import__('os')", "exp(*a)", "exp(**a)", "1e999 * a", "(" * 500 + "a" + ")" * 500, "a" + "+a" * 5000],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_invalid_text_raises(text):
    with pytest.raises(bc.DataError, match="The hypothesis"):
        evaluate_text(text)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text("a1é_ \n()[]|:*-<=.'\\", min_size=1))
def test_any_name_can_be_quoted(name):
    assert evaluate_text(f"2 * `{name}` > 1", {name: 3.0}) == 5


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "2", "exp(", *"()+-*/^<>=`. "]), max_size=8).map("".join))
def test_any_token_sequence_gives_a_number_or_a_data_error(text):
    with suppress(bc.DataError):
        assert isinstance(evaluate_text(text), float)


def test_delta_method_matches_car(classical):
    texts = ["k5 < k618", "exp(wc[yes] + wc[yes]:hc[yes])", "k5 / age", "expit(intercept + 40 * age)"]
    actual = bc.evaluate_hypothesis(classical, [*texts, "sqrt(wc[yes]) * log(-k5)^2"])
    assert_allclose(actual[["estimate", "sd", "lower", "upper"]], R_TESTS["delta"], rtol=1e-6)


def test_p_value_matches_car_and_is_one_sided_for_an_inequality(classical):
    actual = bc.evaluate_hypothesis(classical, [f"k618 {operator} 2 * age" for operator in "=><"])["p"]
    assert_allclose(actual, [R_TESTS["linear"], R_TESTS["linear"] / 2, 1 - R_TESTS["linear"] / 2], rtol=1e-6)


def test_equivalence_test_rejects_exactly_when_the_90_percent_interval_is_inside(classical):
    lower = classical.summary(0.9).loc["k618", "lower"]
    assert bc.evaluate_hypothesis(classical, "k618", rope=(lower, 1))["rope_p"].item() == pytest.approx(0.05)


def test_least_squares_uses_student_t():
    clf = bc.LinearProbability(inference="classical").fit(*make_gaussian_data(12))
    actual = bc.evaluate_hypothesis(clf, "x1 = 0")
    assert_allclose(actual.iloc[0], clf.summary().loc["x1", actual.columns])


def test_posterior_probabilities_are_fractions_of_the_draws(bayesian):
    coefficients = bayesian.idata_.posterior["coef"]
    draws = (coefficients.sel(term="k618") - coefficients.sel(term="age")).to_numpy().ravel()
    table = bc.evaluate_hypothesis(bayesian, ["k618 < age", "k618 = age"], prob=0.8, rope=0.05)
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.1, 0.9])]
    assert_allclose(table.iloc[0], [*expected, (draws < 0).mean(), (np.abs(draws) < 0.05).mean()])
    assert np.isnan(table["probability"].iloc[1])


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_outcomes_scales_and_group_effects_have_names():
    X, y = datasets.make_site_data(150, 4, classes=3)
    clf = bc.SoftmaxRegression(formula="x1 + (1 | site)", draws=50, random_state=0).fit(X, y)
    effects, summary = clf.group_effects()["estimate"], clf.summary()["estimate"]
    _, outcome, group = effects.index[-2]
    actual = bc.evaluate_hypothesis(clf, [f"{outcome}:1|site[{group}]", "2:x1 - 0:x1", "sd(1|site)"])["estimate"]
    assert_allclose(actual, [effects.iloc[-2], summary[2, "x1"] - summary[0, "x1"], summary["", "sd(1|site)"]])


def test_wide_lda_uses_joint_draws():
    X, y = make_gaussian_data(200, columns=50)
    X[:, 2] = X[:, 1] + 0.1 * X[:, 2]
    clf = bc.LDA(draws=100, random_state=0).fit(X, y)
    assert clf.fit_.model.marginal_sampler is not None
    draws = clf.idata_.posterior["sd"].sel(term=["x1", "x2"]).to_numpy().reshape(-1, 2)
    assert bc.evaluate_hypothesis(clf, "sd:x1 - sd:x2")["sd"].item() == pytest.approx(np.diff(draws).std(ddof=1))


def test_pipeline_is_unwrapped(classical):
    pipeline = make_pipeline(FunctionTransformer(), classical)
    pd.testing.assert_frame_equal(bc.evaluate_hypothesis(pipeline, "k5"), bc.evaluate_hypothesis(classical, "k5"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("wc[no] > 0", {}, r"'wc\[no\]', which is not a row.*'wc\[yes\]'"),
        ("log(k5)", {}, "infinite or undefined"),
        ([], {}, "must be a string"),
        ("k5", {"rope": (1, 0)}, "lower < upper"),
        ("k5", {"rope": -1}, "rope=-1"),
    ],
)
def test_invalid_argument_raises(classical, text, options, message):
    with pytest.raises(ValueError, match=message):
        bc.evaluate_hypothesis(classical, text, **options)


def test_ambiguous_name_raises():
    clf = bc.OrdinalRegression(inference="classical", order=[0, 1, 2])
    clf.fit(MROZ[["age", "inc"]].rename(columns={"age": "0|1"}), MROZ["k5"].clip(upper=2))
    with pytest.raises(bc.DataError, match="Several parameters"):
        bc.evaluate_hypothesis(clf, "0|1 > 0")


def test_classical_covariance_is_the_inverse_information(classical):
    X = MROZ[["k5", "k618", "age"]].assign(wc=MROZ["wc"] == "yes", hc=MROZ["hc"] == "yes").to_numpy(float)
    X = np.c_[np.ones(len(X)), X, X[:, -1] * X[:, -2]]
    variances = classical.predict_proba(MROZ).prod(1)
    assert_allclose(classical.coef_covariance_, np.linalg.inv(X.T * variances @ X), rtol=1e-6)
    assert classical.coef_covariance_.index.equals(classical.summary().index)


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_posterior_covariance_has_cut_points_and_no_scales():
    clf = bc.OrdinalRegression(formula="Sat ~ Cont", prior="shrinkage", weights="counts", draws=100, random_state=0)
    covariance = clf.fit(datasets.load_housing(), sample_weight="Freq").coef_covariance_
    assert covariance.index.tolist() == ["Low|Medium", "Medium|High", "Cont[Low]"]
    assert_allclose(np.diag(covariance), clf.summary()["sd"][:3] ** 2)


def test_point_estimate_has_no_covariance_and_no_test():
    clf = bc.LogisticRegression(inference="map").fit(*make_gaussian_data())
    assert not hasattr(clf, "coef_covariance_")
    with pytest.raises(bc.UnavailableError, match="inference='map'"):
        bc.evaluate_hypothesis(clf, "x0 > 0")
