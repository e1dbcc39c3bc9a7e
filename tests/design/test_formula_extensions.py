"""No intercept, `||`, reference levels, text comparisons and `rcs`, against `write_r_formula_extensions.R`."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import bayesclf as bc
from bayesclf.design.formula import restricted_spline

from ..helpers import render_report
from .helpers import fit_formula, make_table
from .test_model_matrix import TABLE as R_TABLE

R_RESULTS = json.loads(Path(__file__).with_name("r_formula_extensions.json").read_text())
TABLE = R_TABLE.assign(u=np.exp(R_TABLE["z"]) + np.arange(1, len(R_TABLE) + 1) * 1.1e-6)
PRIORS = {
    "weak": {"prior": "weak"},
    "shrinkage": {"prior": "shrinkage"},
    "normal": {"prior": "normal"},
    "student_t": {"prior": "student_t"},
    "horseshoe": pytest.param({"prior": "horseshoe", "inference": "auto"}, marks=pytest.mark.long),
}
each_prior = pytest.mark.parametrize("settings", PRIORS.values(), ids=PRIORS)


@pytest.mark.parametrize("expected", R_RESULTS["fits"], ids=lambda result: result["text"])
def test_classical_fit_equals_glm(expected):
    clf = fit_formula(f"y ~ {expected['text']}", TABLE, "classical")
    actual, order = clf.summary().sort_values("estimate"), np.argsort(expected["estimate"])
    assert_allclose(
        actual[["estimate", "sd"]].T, np.array([expected["estimate"], expected["sd"]])[:, order], 1e-6, 1e-9
    )
    assert_allclose(clf.predict_proba(TABLE[:5])[:, 1], expected["probabilities"], rtol=1e-6)
    criteria = clf.goodness_of_fit()
    assert_allclose(
        [criteria["aic"], -2 * criteria["null_log_likelihood"]], [expected["aic"], expected["null_deviance"]]
    )


# No intercept


@each_prior
def test_row_of_zeros_has_even_odds_without_an_intercept(settings):
    table = make_table().eval("x = x + 3").eval("z = z - 2")
    clf = fit_formula("y ~ 0 + x * z", table, **settings)
    assert_allclose(clf.predict_proba(pd.DataFrame({"x": [0.0], "z": [0.0]})), 0.5)
    assert clf.summary().index[:3].tolist() == ["x", "z", "x:z"]
    assert clf.intercept_.tolist() == [0]


@pytest.mark.parametrize("prior", ["weak", "shrinkage", "normal"])
def test_summary_of_level_intercepts_reproduces_the_predictions(prior):
    table = make_table().eval("x = x + 3")
    clf = fit_formula("y ~ 0 + f * x + C(k)", table, prior=prior)
    estimates = clf.summary()["estimate"]
    predictors = [
        estimates[f"f[{f}]"] + estimates.get(f"C(k)[{k}]", 0) + x * (estimates["x"] + estimates.get(f"f[{f}]:x", 0))
        for f, k, x in table[["f", "k", "x"]].to_numpy()
    ]
    assert_allclose(clf.decision_function(table), predictors)


@pytest.mark.parametrize("prior", ["weak", "shrinkage", "normal"])
def test_level_intercepts_are_invariant_to_the_origin_of_a_column(prior):
    table, shifted = make_table(), make_table().eval("x = x + 2000")
    expected = fit_formula("y ~ 0 + f + x", table, prior=prior).predict_proba(table)
    assert_allclose(fit_formula("y ~ 0 + f + x", shifted, prior=prior).predict_proba(shifted), expected, atol=1e-6)


@pytest.mark.parametrize("key", ["f[c]", "f"])
def test_explicit_prior_of_a_level_intercept_is_on_its_row_of_summary(key):
    clf = fit_formula("y ~ 0 + f + x", make_table().eval("x = x + 3"), priors={key: (1.5, 1e-4)})
    assert clf.summary().loc["f[c]", "estimate"] == pytest.approx(1.5, abs=1e-4)


def test_level_without_rows_keeps_the_prior_of_an_intercept():
    table = make_table().astype({"f": pd.CategoricalDtype(list("bcde"))})
    assert fit_formula("y ~ 0 + f", table, "laplace").summary().loc["f[e]", "sd"] == pytest.approx(10, rel=0.1)


def test_softmax_without_an_intercept_has_equal_probabilities_at_zero():
    clf = fit_formula("f ~ 0 + k", make_table(), "classical")
    assert_allclose(clf.predict_proba(pd.DataFrame({"k": [0]})), 1 / 3)
    assert clf.summary().index.tolist() == [("c", "k"), ("d", "k")]


def test_group_term_alone_needs_no_intercept():
    assert fit_formula("y ~ 0 + (1 | k)", make_table()).summary().index.tolist() == ["sd(1|k)"]


def test_exposure_with_level_intercepts_is_not_shrunk():
    clf = fit_formula("y ~ 0 + f + x + z", make_table(), prior="shrinkage", exposure="x")
    expected = fit_formula("y ~ f + x + z", make_table(), "classical").summary().loc["x", "estimate"]
    assert clf.summary().loc["x", "estimate"] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("formula", ["0 + x + k", "0 + f + x"])
def test_pymc_model_reports_the_coefficients_of_summary(formula):
    import pymc as pm

    clf = fit_formula(f"y ~ {formula}", make_table(), prior="normal")
    model = pm.do(clf.model_, {"beta": clf.fit_.estimate["beta"][0]})
    assert "intercept" not in model.named_vars
    assert_allclose(model["coef"].eval(mode="FAST_COMPILE"), clf.summary()["estimate"])


# Uncorrelated group effects, reference levels and text


@pytest.mark.parametrize(
    ("formula", "expanded"),
    [("(x + z || k)", "(1 | k) + (0 + x | k) + (0 + z | k)"), ("(0 + x || k)", "(0 + x | k)")],
)
def test_double_bar_is_a_group_term_for_each_effect(formula, expanded):
    actual, expected = (fit_formula(f"y ~ x + {text}", make_table()).summary() for text in (formula, expanded))
    pd.testing.assert_frame_equal(actual, expected)


def test_reference_level_is_that_of_summary_and_effects():
    clf = fit_formula('y ~ C(f, reference="c")', table := make_table(), "classical")
    assert clf.summary().index.tolist() == ["intercept", "C(f)[b]", "C(f)[d]"]
    rates = table.groupby("f")["y"].mean()
    assert_allclose(sorted(bc.effects(clf, table)["estimate"]), sorted(rates[["b", "d"]] - rates["c"]))


def test_level_may_contain_the_other_quotation_mark():
    table = make_table().replace({"f": {"c": "it's ~ c"}})
    clf = fit_formula("""y ~ I(f == "it's ~ c")""", table, "classical")
    assert special.expit(clf.summary()["estimate"].sum()) == pytest.approx(table["y"][table["f"] == "it's ~ c"].mean())


# Restricted cubic splines


def fit_knots(values, knot_count, sample_weight=None):
    table = pd.DataFrame({"x": values, "y": np.arange(len(values)) % 2})
    (knots,) = fit_formula(
        f"y ~ rcs(x, {knot_count})", table, prior="normal", sample_weight=sample_weight
    ).knots_.values()
    return knots


@pytest.mark.parametrize("column", R_RESULTS["columns"])
def test_knots_before_privacy_adjustment_equal_those_of_hmisc(column, monkeypatch):
    monkeypatch.setattr(restricted_spline, "_replace_rare_value", lambda knot, sketch: knot)
    for knot_count, expected in enumerate(R_RESULTS["knots"][column], start=3):
        assert_allclose(fit_knots(R_RESULTS["columns"][column], knot_count), expected, atol=1e-9)


def test_basis_equals_that_of_hmisc():
    x, knots = np.arange(-3, 10, 1.5), (-1, 0.5, 2, 3, 7)
    actual = [restricted_spline.evaluate_basis_function(x, knots, index) for index in range(3)]
    assert_allclose(np.transpose(actual), R_RESULTS["basis"], atol=1e-8)


@given(seed=st.integers(0, 1000), row_count=st.integers(20, 130), knot_count=st.integers(3, 5))
def test_no_knot_is_the_value_of_one_row(seed, row_count, knot_count):
    values = np.random.default_rng(seed).normal(size=row_count)
    assert abs(np.subtract.outer(fit_knots(values, knot_count), values)).min() > 1e-10


def test_counts_give_the_knots_of_repeated_rows():
    values, counts = np.random.default_rng(0).normal(size=90), 1 + np.arange(90) % 3
    assert_allclose(fit_knots(values, 4, counts), fit_knots(values.repeat(counts), 4))


# All of them together

FULL_FORMULAS = ['0 + f + rcs(x, 3) * I(f == "c") + (z || k)', '0 + x + z:C(f, reference="d")']


@pytest.fixture(scope="module", params=FULL_FORMULAS)
def incomplete_fit(request):
    table = make_table(91)
    table.loc[::9, "x"], table.loc[::13, "f"] = np.nan, None
    return fit_formula(f"y ~ {request.param}", table), table


@pytest.mark.long
def test_explanations_sum_to_the_log_odds(incomplete_fit):
    clf, table = incomplete_fit
    assert_allclose(bc.explain(clf, table)["estimate"].groupby("row").sum(), clf.decision_function(table))


@pytest.mark.long
def test_effect_is_the_mean_change_in_the_predictions(incomplete_fit):
    clf, table = incomplete_fit[0], incomplete_fit[1].dropna()
    means = {level: clf.predict_proba(table.assign(f=level))[:, 1].mean() for level in "bcd"}
    reference = means.pop(clf.fit_.schema.levels["f"][0])
    assert_allclose(sorted(bc.effects(clf, table).loc["f", "estimate"]), np.sort(list(means.values())) - reference)


@pytest.mark.long
def test_saved_fit_predicts_the_same(incomplete_fit, tmp_path):
    clf, table = incomplete_fit
    bc.save(clf, tmp_path / "fit.nc")
    assert_allclose(bc.load(tmp_path / "fit.nc").predict_proba(table), clf.predict_proba(table))


def test_saved_spline_has_no_training_value(tmp_path):
    table = make_table(61)
    bc.save(clf := fit_formula("y ~ rcs(x)", table), tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        arrays = [values.to_numpy() for node in tree.subtree for values in node.data_vars.values()]
    text = str([values.tobytes() if values.dtype == np.uint8 else values.tolist() for values in arrays])
    assert f"{clf.knots_['rcs(x)'][1]}"[:10] in text
    assert not any(f"{value}"[:10] in text for value in table["x"])


@pytest.mark.long
def test_report_states_that_there_is_no_intercept(tmp_path):
    clf = fit_formula("y ~ 0 + f + rcs(x, 3)", table := make_table(), "auto")
    assert "no common intercept" in render_report(clf, table, table["y"], tmp_path, cv=2)[1]


@pytest.mark.long
def test_dask_fit_equals_the_fit_in_memory():
    formula, table = 'y ~ 0 + C(f, reference="c") + rcs(x, 4) + offset(z)', make_table()
    actual = fit_formula(formula, dd.from_pandas(table, npartitions=2), "classical").summary()
    assert_allclose(actual, fit_formula(formula, table, "classical").summary(), atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("0 + offset(x)", {}, "no coefficient to estimate"),
        ("z + (x - 1)", {}, "cannot be removed inside brackets"),
        ("0 + x + I(z * 0 + 2)", {}, "is constant, and so acts as one"),
        ("0 + s(x)", {}, "deviation from the intercept"),
        ("0 + s(x, by=f)", {}, "deviation from the intercept"),
        ("0 + x + z", {"exposure": "x"}, "exposure needs an intercept"),
        ("0 + x", {"priors": {"intercept": (0, 1)}}, "'intercept', which is not"),
        ("x || k", {}, "group term in brackets"),
        ("C(f, reference='q')", {}, "level 'q', which column 'f' does not have"),
        ("C(f, reference=z)", {}, r'C\(x, reference="level"\)'),
        ("C(f, reference='b') + x:C(f, reference='c')", {}, "two reference levels"),
        ("I(f == 'q')", {}, "level 'q', which column 'f' does not have"),
        ("I(x == 'b')", {}, "not categorical"),
        ("I(f > 'b')", {}, "only == and != take"),
        ("I(f == 'b)", {}, "same quotation mark"),
        ("rcs(x, 2)", {}, "3 to 20 knots"),
        ("rcs(x, c(1, 0, 2))", {}, "increasing knots"),
        ("log(rcs(x, 4))", {}, "outside any other function"),
        ("s(rcs(x, 4))", {}, "must smooth one column"),
        ("rcs(x > 0, 4)", {}, "only 0 distinct knots"),
        ("rcs(f, 4)", {}, "needs numbers"),
    ],
)
def test_invalid_formula_raises(formula, settings, message):
    with pytest.raises(bc.DataError, match=message):
        fit_formula(f"y ~ {formula}", make_table(), **settings)


def test_ordinal_regression_raises_without_an_intercept():
    with pytest.raises(bc.DataError, match="cut points of OrdinalRegression include one"):
        bc.OrdinalRegression(formula="k ~ 0 + x").fit(make_table())
