"""Formulas, group effects and smooths. R's figures are from R 4.5.3, lme4 2.0.6 and mgcv."""

import builtins
import json
from contextlib import suppress
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special

import bayesclf as bc
from bayesclf.storage import files

from .. import datasets
from ..benchmarks.timing import measure_peak_megabytes
from ..helpers import R_RESULTS, make_sklearn_logistic, make_two_by_two_data, render_report


def fit_formula(formula, table, y=None, **options):
    return bc.LogisticRegression(formula=formula, random_state=0, **options).fit(table, y)


def make_trial(row_count=300, site_count=12, class_count=2, seed=0):
    X, y = datasets.make_site_data(row_count, site_count, class_count, seed)
    return X.rename(columns={"x0": "arm", "x1": "a", "x2": "b"}).assign(
        dose=np.exp(X["x2"] / 2 + np.sin(3 * X["x1"])), y=y
    )


def encode_arm(table):
    return pd.get_dummies(table["arm"]).to_numpy(float)


EXPANSIONS = {
    "a * b": ("a b a:b", lambda t: [t.a, t.b, t.a * t.b]),
    "a:b + log(dose)": ("log(dose) a:b", lambda t: [np.log(t.dose), t.a * t.b]),
    "arm * a": (
        "arm[mid] arm[top] a arm[mid]:a arm[top]:a",
        lambda t: [*encode_arm(t).T[1:], t.a, *(encode_arm(t).T * t.a.values)[1:]],
    ),
    "arm / a": (
        "arm[mid] arm[top] arm[low]:a arm[mid]:a arm[top]:a",
        lambda t: [*encode_arm(t).T[1:], *encode_arm(t).T * t.a.values],
    ),
    ". - site - arm - dose + I(-a**2)": ("a b I(-a**2)", lambda t: [t.a, t.b, -(t.a**2)]),
    "(a + b + dose)**2 - a:dose": ("a b dose a:b b:dose", lambda t: [t.a, t.b, t.dose, t.a * t.b, t.b * t.dose]),
    "a * b * dose - a:dose - b:dose": (
        "a b dose a:b:dose a:b",
        lambda t: [t.a, t.b, t.dose, t.a * t.b * t.dose, t.a * t.b],
    ),
    "sqrt(dose) + log1p(dose) + I(a>0)": (
        "sqrt(dose) log1p(dose) I(a>0)",
        lambda t: [t.dose**0.5, np.log1p(t.dose), t.a > 0],
    ),
    "scale(log(dose))": ("scale(log(dose))", lambda t: [np.log(t.dose).pipe(lambda x: (x - x.mean()) / x.std())]),
}


@pytest.fixture(scope="module", params=EXPANSIONS)
def expansion(request):
    """Return the classical fit of a formula, and scikit-learn's fit of its precomputed columns."""
    names, compute_columns = EXPANSIONS[request.param]
    table = make_trial()
    matrix = np.column_stack(compute_columns(table))
    actual = fit_formula(f"y ~ {request.param}", table, inference="classical")
    expected = make_sklearn_logistic(solver="newton-cholesky", tol=1e-12).fit(matrix, table["y"])
    return SimpleNamespace(actual=actual, expected=expected, names=names.split(), table=table, matrix=matrix)


def test_a_formula_names_its_columns_in_order(expansion):
    assert [name.replace(" ", "") for name in expansion.actual.summary().index[1:]] == expansion.names


def test_a_formula_has_the_coefficients_of_its_precomputed_columns(expansion):
    expected = np.r_[expansion.expected.intercept_, expansion.expected.coef_[0]]
    assert_allclose(expansion.actual.summary()["estimate"], expected, atol=1e-6)


def test_a_formula_has_the_predictions_of_its_precomputed_columns(expansion):
    expected = expansion.expected.predict_proba(expansion.matrix[:3])
    assert_allclose(expansion.actual.predict_proba(expansion.table[:3]), expected, atol=1e-7)


def test_a_formula_has_the_deviance_of_its_precomputed_columns(expansion):
    table = expansion.table
    expected = -2 * expansion.expected.predict_log_proba(expansion.matrix)[np.arange(len(table)), table["y"]].sum()
    classifier = fit_formula(expansion.actual.formula, table, inference="map")
    assert classifier.goodness_of_fit()["deviance"] == pytest.approx(expected)


def test_poly_is_orthonormal_as_in_r():
    table = make_trial()
    basis, triangle = np.linalg.qr(np.vander(table["a"], 4, increasing=True))
    expected = make_sklearn_logistic(solver="newton-cholesky", tol=1e-12).fit(
        (basis * np.sign(triangle.diagonal()))[:, 1:], table["y"]
    )
    assert_allclose(fit_formula("y ~ poly(a, 3)", table, inference="classical").coef_, expected.coef_, rtol=1e-6)


@pytest.mark.parametrize("positive", [0, 1])
def test_an_offset_has_a_coefficient_of_one(positive):
    table = make_trial()
    design, event = np.c_[np.ones(300), table["a"]], 2 * (table["y"] == positive).to_numpy() - 1
    expected = optimize.minimize(
        lambda w: -special.log_expit(event * (design @ w + table["b"].to_numpy())).sum(), [0, 0], tol=1e-10
    ).x
    classifier = fit_formula("y ~ a + offset(b)", table, inference="classical", positive=positive)
    assert_allclose(classifier.summary()["estimate"], expected, atol=1e-5)
    for fit, tolerance in [(classifier, 1e-5), (fit_formula("y ~ a + offset(b)", table, positive=positive), 0.03)]:
        assert_allclose(
            fit.predict_proba(table)[:, positive], special.expit(design @ expected + table["b"]), atol=tolerance
        )


def test_a_transform_keeps_its_training_statistics(tmp_path):
    X, y = make_two_by_two_data()
    bc.save(fit_formula("y ~ scale(x)", X.assign(y=y), inference="classical"), tmp_path / "fit.nc")
    for x in ([1], [1, 1, 1], [1, 0, 7]):
        assert bc.load(tmp_path / "fit.nc").predict_proba(pd.DataFrame({"x": x}))[0, 1] == pytest.approx(0.75)


@pytest.mark.parametrize("name", ["dose (mg)", "a.b", ".g", "True", "a|b/c"])
def test_names_with_special_characters_give_the_same_fit(name, monkeypatch):
    table = make_trial()
    expected = fit_formula("y ~ a + (1 | site)", table, inference="map").summary()
    monkeypatch.setattr(builtins, "eval", None)
    quoted_name = name if name in ("a.b", "True") else f"`{name}`"
    for original, formula in [("a", f"y ~ {quoted_name} + (1 | site)"), ("site", f"y ~ a + (1 | {quoted_name})")]:
        summary = fit_formula(formula, table.rename(columns={original: name}), inference="map").summary()
        assert_allclose(summary, expected)
        assert (name if original == "a" else f"sd(1|{name})") in summary.index


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ a + dosee", "no column 'dosee'. Did you mean 'dose'", "dosee"),
        ("y ~ lg(dose)", "no function 'lg'. Did you mean 'log'", "lg(dose)"),
        ("y ~ a + exec('1')", "no function 'exec'", "exec('1')"),
        ("y ~ a + + ", "is incomplete", ""),
        ("y ~ (a + b", "is incomplete", ""),
        ("y ~ a b", "backticks", "b"),
        ("y ~ a^2", r"Write \*\*", "^2"),
        ("y ~ `a", "another backtick", "`a"),
        ("y ~ a + (a ||| site)", "no correlation", "| site)"),
        ("y ~ a + 1 | site", "in brackets", "| site"),
        ("y ~ (a - 1)", "inside brackets", "- 1)"),
        ("y ~ a * s(b)", "not valid here", "s(b)"),
        ("y ~ s(a, k=5)", "smoothness is estimated", "s(a, k=5)"),
        ("y ~ a + (1 | log(dose))", "must be a column", "log(dose))"),
        ("y ~ a ~ b", "cannot be read", "~ b"),
        ("y['1'] ~ a", "positive=", "y['1'] ~ a"),
    ],
)
def test_a_syntax_error_marks_its_position(formula, message, marked):
    with pytest.raises(bc.DataError, match=message) as error_info:
        fit_formula(formula, make_trial())
    *_, text, mark = str(error_info.value).split("\n")
    assert text[len(mark) - 1 :] == marked


@settings(max_examples=300)
@given(st.text("ab y~+-*/:|()`.1,=sC", max_size=14))
def test_any_text_fits_or_raises_a_library_error(text):
    table = make_trial(60)
    with suppress(bc.DataError, bc.UnavailableError):
        assert fit_formula(f"a + {text}", table, table["y"], inference="map").converged_


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(a)", {}, r"log\(a\) is nan where 'a' is -"),
        ("y ~ log(arm)", {}, "needs numbers"),
        ("y ~ s(arm)", {}, "numeric column"),
        ("y ~ s(a, by=b)", {}, r"by=C\(b\)"),
        ("y ~ (1 | site) + (a | site)", {}, "twice"),
        ("y ~ y + a", {}, "both sides"),
        ("z ~ a", {}, "left side names 'z'"),
        ("a", {}, "requires y"),
        ("y ~ s(a)", {"inference": "classical"}, "need a prior"),
        ("y ~ (a | site)", {"inference": "map"}, "correlations"),
        ("y ~ a", {"degree": 2}, "degree=1"),
    ],
)
def test_an_unsupported_formula_raises_with_the_reason(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit_formula(formula, make_trial(), **options)


@pytest.mark.parametrize("original", ['"log"', "log(dose)"])
def test_a_saved_formula_cannot_name_an_unknown_function(original, tmp_path, monkeypatch):
    dumps = json.dumps
    with monkeypatch.context() as patch:
        patch.setattr(
            files.json, "dumps", lambda state: dumps(state).replace(original, original.replace("log", "eval"))
        )
        bc.save(fit_formula("y ~ log(dose)", make_trial(), inference="map"), tmp_path / "fit.nc")
    with pytest.raises(bc.StorageError, match="'eval'"):
        bc.load(tmp_path / "fit.nc")


LME4 = [
    (datasets.load_contraception, "use ~ age + I(age**2) + urban + livch + (1 | district)",
     {"urban[Y]": (0.6967, 0.1210), "livch[1]": (0.8152, 0.1634)}, {"sd(1|district)": 0.4786}),
    (datasets.load_contraception, "use ~ age + urban + livch + (urban | district)", {"urban[Y]": (0.8151, 0.1697)},
     {"sd(1|district)": 0.617, "sd(urban[Y]|district)": 0.801, "cor(1, urban[Y]|district)": -0.798}),
    (lambda: datasets.load_r_frame("lme4", "cbpp"), "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)",
     {"C(period)[2]": (-0.9914, 0.3068), "C(period)[3]": (-1.1278, 0.3268), "C(period)[4]": (-1.5795, 0.4276)},
     {"sd(1|herd)": 0.6475}),
    (lambda: datasets.load_r_frame("lme4", "VerbAgg"), "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
     {"Anger": (0.0574, 0.0168), "situ[self]": (-1.0553, 0.2105)}, {"sd(1|id)": 1.340, "sd(1|item)": 0.495}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("load", "formula", "coefficients", "scales"),
    [*LME4[:3], pytest.param(*LME4[3], marks=pytest.mark.long)],
    ids=["intercepts", "slopes", "cbpp", "crossed"],
)
def test_group_terms_agree_with_glmer(load, formula, coefficients, scales):
    summary = fit_formula(formula, load(), prior="normal").summary(0.8)
    for name, (estimate, error) in coefficients.items():
        assert summary.loc[name, "estimate"] == pytest.approx(estimate, abs=0.3 * error)
    for name, value in scales.items():
        assert summary.loc[name, "lower"] < value < summary.loc[name, "upper"]


def test_smooths_agree_with_mgcv():
    table, expected = pd.concat(datasets.load_pima(), axis=1), R_RESULTS["pima_gam"]
    classifier = fit_formula("type ~ s(glu) + s(bmi) + s(age) + s(ped)", table)
    for column, (x, fit, error) in expected["curves"].items():
        rows = table.iloc[[0] * len(x)].assign(**{column: x})
        actual = (
            special.logit(classifier.predict_proba_draws(rows).sel(outcome="Yes")).mean(("chain", "draw")).to_numpy()
        )
        assert (np.abs(actual - actual.mean() - (fit - np.mean(fit))) < 1.96 * np.array(error)).all()


@pytest.fixture(scope="module")
def sine_fit():
    x = np.tile(np.arange(1, 21), 30)
    y = np.sin(x / 3) * 2 + np.random.default_rng(0).logistic(size=600) > 0
    return fit_formula("s(x)", pd.DataFrame({"x": x}), y)


def test_a_smooth_is_linear_outside_the_data(sine_fit):
    draws = special.logit(sine_fit.predict_proba_draws(pd.DataFrame({"x": [20, 21, 22, 1, 0, -1]})).sel(outcome=True))
    assert_allclose(np.diff(draws.to_numpy().reshape(-1, 2, 3), 2), 0, atol=1e-6)


def test_a_smooth_is_near_the_true_curve(sine_fit):
    curve = sine_fit.smooths().loc["s(x)"]
    expected = 2 * np.sin(curve.index.to_numpy(float) / 3)
    assert (np.abs(curve["estimate"] - expected + expected.mean()) < 3 * curve["sd"]).all()


@pytest.fixture(scope="module")
def nested_fit():
    """Return a fit with correlated random effects and a nested random intercept, and its first training row."""
    table = make_trial(900, 30).assign(ward=np.arange(900) % 2)
    return fit_formula("y ~ a + (dose | site) + (1 | site:ward)", table), table[:1]


def test_group_effects_sum_to_the_log_odds(nested_fit):
    classifier, row = nested_fit
    effects, summary = classifier.group_effects()["estimate"], classifier.summary()["estimate"]
    site, ward, a, dose = row[["site", "ward", "a", "dose"]].iloc[0]
    random_effect = (
        effects["1|site", site] + dose * effects["dose|site", site] + effects["1|site:ward", f"{site}:{ward}"]
    )
    actual = special.logit(classifier.predict_proba_draws(row).sel(outcome=1)).mean()
    assert actual == pytest.approx(summary["intercept"] + a * summary["a"] + random_effect)


def test_a_new_group_has_the_variance_of_the_random_effects(nested_fit):
    classifier, row = nested_fit
    a, dose = row[["a", "dose"]].iloc[0]
    scales = classifier.idata_.posterior
    intercept_sd, slope_sd, correlation = scales["sd(1|site)"], scales["sd(dose|site)"], scales["cor(1, dose|site)"]
    variance = intercept_sd**2 + 2 * dose * correlation * intercept_sd * slope_sd + (dose * slope_sd) ** 2
    variance += scales["sd(1|site:ward)"] ** 2
    for site in ("elsewhere", None):
        random_effect = (
            special.logit(classifier.predict_proba_draws(row.assign(site=site)).sel(outcome=1))[..., 0]
            - scales["intercept"]
            - a * scales["coef"][..., 0]
        )
        assert (random_effect**2 / variance).mean() == pytest.approx(1, abs=0.15)


def test_memory_does_not_grow_with_rows_times_groups():
    X, y = datasets.make_site_data(60_000, 3000)
    assert (
        measure_peak_megabytes(
            lambda: fit_formula("x1 + (1 | site) + (0 + x2 | site)", X, y, inference="map").predict(X)
        )
        < 80
    )


CLASS_COUNTS = {bc.LogisticRegression: 2, bc.SoftmaxRegression: 3, bc.OrdinalRegression: 4}
EVERY_TERM_FORMULA = "y ~ s(a, by=arm) + log(dose) + (b | `$site<b>`) + . - when - extra"


@pytest.fixture(
    scope="module",
    params=[
        bc.LogisticRegression,
        pytest.param(bc.SoftmaxRegression, marks=pytest.mark.long),
        pytest.param(bc.OrdinalRegression, marks=pytest.mark.long),
    ],
)
def every_term(request, tmp_path_factory):
    """Return a fit with every type of term, its copy from a saved file, and its training table."""
    table = make_trial(240, 8, CLASS_COUNTS[request.param]).rename(columns={"site": "$site<b>"})
    table = table.assign(when=pd.Timestamp("2024"), extra=1.0)
    classifier = request.param(formula=EVERY_TERM_FORMULA, random_state=0).fit(table)
    bc.save(classifier, path := tmp_path_factory.mktemp("every_term") / "fit.nc", include_data=True)
    return SimpleNamespace(classifier=classifier, loaded=bc.load(path), table=table)


def test_saved_terms_predict_the_same(every_term):
    assert_allclose(
        every_term.loaded.predict_proba(every_term.table), every_term.classifier.predict_proba(every_term.table)
    )


def test_saved_terms_keep_their_group_effects(every_term):
    assert every_term.loaded.group_effects().equals(every_term.classifier.group_effects())


def test_saved_terms_keep_their_smooths(every_term):
    assert every_term.loaded.smooths().equals(every_term.classifier.smooths())


def test_idata_has_the_free_variables_of_every_term(every_term):
    classifier = every_term.loaded
    assert {variable.name for variable in classifier.model_.free_RVs} <= set(classifier.idata_.posterior.data_vars)


@pytest.mark.long
def test_cross_validation_of_every_term_agrees_with_loo(every_term):
    table = every_term.table
    log_loss = bc.evaluate(every_term.loaded, table, table["y"], cv=2, random_state=0).log_loss
    assert log_loss.lower < -every_term.classifier.loo().elpd / len(table) < log_loss.upper


def test_report_plots_the_smooth_and_escapes_the_group_name(every_term, tmp_path):
    test_table = make_trial(120, 8, len(every_term.classifier.classes_), seed=1).rename(columns={"site": "$site<b>"})
    _, page = render_report(every_term.loaded, test_table, test_table["y"], tmp_path)
    assert "<b>" not in page
    assert 'alt="s(a, by=arm)"' in page


def test_group_plot_has_a_row_for_each_group_and_outcome(every_term):
    outcome_count = 3 if isinstance(every_term.classifier, bc.SoftmaxRegression) else 1
    assert len(bc.plot_groups(every_term.classifier, "b|$site<b>").get_yticks()) == 8 * outcome_count


def test_smooth_plot_is_labelled_by_its_column(every_term):
    assert bc.plot_smooth(every_term.classifier).get_xlabel() == "a"


def test_probability_plot_takes_a_transformed_column(every_term):
    assert bc.plot_probability(every_term.classifier, "dose").lines


each_regression = pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.OrdinalRegression])


@each_regression
def test_a_formula_on_dask_input_equals_that_in_memory(estimator_class):
    table = make_trial(600, class_count=2 + (estimator_class is bc.OrdinalRegression)).assign(
        code=lambda t: np.arange(600) // 200
    )
    dask_table = dd.from_pandas(table, npartitions=3)
    for inference in ("classical", "map"):
        classifier = estimator_class(
            formula="y ~ poly(a, 2) * arm + scale(log(dose)) + C(code) + offset(b)", inference=inference
        )
        pd.testing.assert_frame_equal(classifier.fit(table).summary(), classifier.fit(dask_table).summary(), rtol=1e-5)
    assert_allclose(classifier.predict_proba(dask_table).compute(), classifier.predict_proba(table))


@each_regression
def test_a_group_term_on_dask_input_raises(estimator_class):
    dask_table = dd.from_pandas(make_trial(class_count=2 + (estimator_class is bc.OrdinalRegression)), npartitions=3)
    with pytest.raises(bc.UnavailableError, match="in memory"):
        estimator_class(formula="y ~ (1 | site)").fit(dask_table)


@given(st.integers(0, 1000))
def test_counts_equal_repeated_rows(seed):
    table, counts = make_trial(80, 6, seed=seed), np.random.default_rng(seed).integers(1, 4, 80)
    classifier = bc.LogisticRegression(formula="y ~ s(a) + poly(b, 2) * arm + (0 + dose | site)", inference="map")
    repeated = classifier.fit(table.loc[table.index.repeat(counts)]).predict_proba(table)
    assert_allclose(classifier.fit(table, sample_weight=counts).predict_proba(table), repeated, atol=1e-5)


def test_a_formula_may_be_one_sided():
    X, y = datasets.make_mixed_data(100)
    fits = [bc.LogisticRegression(formula=text, inference="classical").fit(X, y) for text in ("x1 * x2", " ~ x1 * x2")]
    assert fits[0].summary().equals(fits[1].summary())
