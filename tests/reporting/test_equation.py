"""An exported equation gives the point model's probabilities, and names in it stay text."""

import ast
import functools
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..helpers import mark_long

SPECIAL_CHARACTER_NAMES = [
    'it\'s "x"',
    "back\\slash\nline",
    "{0} $a_b^c$ & 5% #~",
    "'] + __import__('os').getcwd() #",
    '"""',
]
FORMULAS = {
    "transforms": "log(dose) + sqrt(dose):x + I(-x**2 / (dose + 1) - (x - dose)) + I(x > 0) + scale(age) + log1p(age)",
    "comparisons": "I((x > 0) + (age >= 50) - (arm != 'b')) + I(arm == 'c'):age + I(grade * 2) + C(grade)",
    "products": "x * arm * flag + age * dose",
    "polynomials": "poly(age, 3) * arm + poly(x, 2)",
    "rcs": "rcs(age, 4) * flag + rcs(log(dose), c(-1, 0, 1))",
    "smooths": "s(age) + s(log(dose), by=arm)",
    "groups": "x + (1 + x || site) + (1 | arm:flag)",
    "numeric group": "grade + (1 | grade) + (0 + x | site:grade)",
    "pooled": "site + C(arm, reference='c')",
    "offset": "x + offset(log(dose))",
    "no intercept": "0 + arm + x + arm:x",
    "dates": "date + stay + s(date) + date:x + bin",
    "large values": "0 + arm + serial * date",
}


def make_data(row_count=150, seed=0, spread=1):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": spread * rng.normal(size=row_count),
            "age": 50 + spread * rng.uniform(-15, 15, row_count),
            "dose": rng.lognormal(0, spread / 2, row_count),
            "arm": rng.choice(list("abc"), row_count),
            "flag": rng.random(row_count) < 0.5,
            "grade": rng.integers(1, 5, row_count),
            "site": rng.choice([f"site {letter}" for letter in "abcdefghijkl"], row_count),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 500 * spread, row_count), "h"),
            "stay": pd.to_timedelta(rng.integers(0, 200, row_count), "h"),
            "serial": 1e6 + rng.normal(size=row_count),
            "bin": pd.cut(rng.random(row_count), [0, 0.5, 1]),
        }
    )
    return X, X["x"] + np.sin(X["age"] / 5) + X["x"] * X["flag"] + rng.logistic(size=row_count)


def make_labels(latent, class_count):
    return pd.qcut(latent, class_count, labels=["none", "mild", "severe"][:class_count])


@functools.cache
def fit_formula(name):
    X, latent = make_data()
    return bc.LogisticRegression(formula=f"y ~ {FORMULAS[name]}", inference="map").fit(X.assign(y=latent > 0))


def load_function(classifier):
    namespace = {}
    exec(bc.export_equation(classifier, "python"), namespace)
    return namespace["predict_proba"]


def assert_export_agrees(classifier, X):
    np.testing.assert_allclose(load_function(classifier)(X), classifier.predict_proba(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", mark_long(FORMULAS, quick=["transforms", "rcs", "smooths", "groups"]))
def test_python_agrees_for_each_term_beyond_the_training_range(name):
    assert_export_agrees(fit_formula(name), make_data(seed=1, spread=3)[0])


MODELS = {
    **{
        f"{link}, {positive}": (bc.LogisticRegression(link=link, positive=positive, formula="x + offset(dose)"), 2)
        for link in ("logit", "probit", "cloglog")
        for positive in ("none", "mild")
    },
    **{
        f"ordinal {link}": (bc.OrdinalRegression(link=link, formula="rcs(x, 3) + arm + offset(dose)"), 3)
        for link in ("logit", "probit", "cloglog")
    },
    "ordinal, two classes": (bc.OrdinalRegression(link="cloglog"), 2),
    "against first": (bc.LogisticRegression(formula="s(age) + arm + (1 | site)"), 3),
    "softmax": (bc.SoftmaxRegression(), 3),
    "softmax, two classes": (bc.SoftmaxRegression(positive="none"), 2),
    "degree 2": (bc.LogisticRegression(degree=2), 2),
    "shrinkage": (bc.LogisticRegression(prior="shrinkage", degree=2), 2),
    "exposure": (bc.LogisticRegression(prior="shrinkage", exposure="flag"), 2),
    "classical": (bc.LogisticRegression(inference="classical"), 2),
    "GAM": (bc.GAM(), 2),
    "GAM, three classes": (bc.GAM(), 3),
    **{f"LDA, {count}": (bc.LDA(positive="none"), count) for count in (2, 3)},
    "linear probability": (bc.LinearProbability(positive="none"), 2),
}


@pytest.mark.parametrize("name", mark_long(MODELS, quick=["cloglog, mild", "ordinal probit", "softmax", "LDA, 2"]))
def test_python_agrees_for_each_model(name):
    (classifier, class_count), (X, latent) = MODELS[name], make_data()
    columns = ["x", "age", "dose", "arm", "flag", "date"] + ["site"] * ("degree" not in repr(classifier))
    classifier.set_params(**{} if name == "classical" else {"inference": "map"})
    classifier.fit(X[columns], make_labels(latent, class_count))
    assert_export_agrees(classifier, make_data(seed=1, spread=3)[0][columns])


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.SoftmaxRegression, bc.LDA, bc.OrdinalRegression])
def test_a_posterior_is_exported_at_its_mean_coefficients(estimator_class):
    X, latent = make_data()
    X = X[["x", "age"]].to_numpy()
    classifier = estimator_class(
        draws=100, random_state=0, **{} if estimator_class is bc.LDA else {"inference": "laplace"}
    )
    scores = X @ classifier.fit(X, make_labels(latent, 3)).coef_.T + classifier.intercept_
    expected = softmax(scores, axis=1)
    if estimator_class is bc.OrdinalRegression:  # the classes are sorted as mild, none, severe
        expected = np.diff(expit(-scores), prepend=0, append=1)[:, [1, 0, 2]]
    np.testing.assert_allclose(load_function(classifier)(X), expected, rtol=0, atol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["logit, none", "probit, none", "cloglog, mild", "ordinal cloglog", "softmax", "linear probability"]
)
def test_python_agrees_after_two_recalibrations(name):
    classifier, class_count = clone(MODELS[name][0]).set_params(inference="map"), MODELS[name][1]
    for seed in range(3):
        X, latent = make_data(seed=seed)
        classifier = bc.RecalibratedClassifier(classifier, inference="map") if seed else classifier
        classifier.fit(X[["x", "dose", "arm"]], make_labels(latent + seed * X["age"] / 5, class_count))
    assert_export_agrees(classifier, make_data(seed=3, spread=2)[0])
    assert ("recalibrated" in bc.export_equation(classifier)) == (name not in ("logit, none", "softmax"))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
@pytest.mark.parametrize("classifier", [bc.LogisticRegression(formula="s(age) + x + dose"), bc.GAM()])
def test_a_reduced_model_is_exported_at_its_mean_coefficients(classifier):
    X, latent = make_data()
    X, y = X[["x", "age", "dose"]], latent > 0
    classifier = clone(classifier).set_params(draws=100, inference="laplace", random_state=0).fit(X, y)
    reduced = bc.reduce_model(classifier, X, y, size=2).classifier
    expected = logit(reduced.predict_proba_draws(X)[..., 1]).mean(["chain", "draw"])
    np.testing.assert_allclose(load_function(reduced)(X)[:, 1], expit(expected), rtol=0, atol=1e-9)
    assert not reduced.check_support(X)["is_outside"].any()
    assert bc.plot_nomogram(reduced, interactions=False).texts


@pytest.mark.long
def test_correlated_group_effects_are_those_of_group_effects():
    X, latent = make_data()
    classifier = bc.LogisticRegression(formula="age + (1 + age | site)", draws=200, random_state=0)
    effects = classifier.fit(X, latent > 0).group_effects()["estimate"].unstack(0).reindex(X["site"], fill_value=0)
    intercept, slope = classifier.summary()["estimate"].iloc[:2]
    expected = expit(intercept + effects["1|site"].to_numpy() + (slope + effects["age|site"].to_numpy()) * X["age"])
    np.testing.assert_allclose(load_function(classifier)(X)[:, 1], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", mark_long(["groups", "pooled", "numeric group"], quick=["groups"]))
@pytest.mark.parametrize("site", ["site z", None])
def test_new_and_missing_groups_get_the_answer_of_the_model(name, site):
    X = make_data(5)[0].assign(site=site, grade=7)
    if (name, site) == ("pooled", None) and "site" in fit_formula(name).fit_.schema.imputed_columns:
        with pytest.raises(ValueError, match="missing value"):
            load_function(fit_formula(name))(X)
    else:
        assert_export_agrees(fit_formula(name), X)


@pytest.mark.long
def test_gam_with_missing_training_values_agrees_in_complete_rows_and_at_the_missing_level():
    X, latent = make_data()
    X = X[["x", "age", "arm", "site"]].assign(checked=np.where(X.index % 3 == 0, "yes", None))
    incomplete = X.assign(
        x=X["x"].mask(X.index % 4 == 0), arm=X["arm"].mask(X.index % 5 == 0), site=X["site"].mask(X.index % 9 == 0)
    )
    assert_export_agrees(bc.GAM(inference="map").fit(incomplete, latent > 0), X)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("transforms", {"x": np.nan}, "'x' must contain finite numbers"),
        ("transforms", {"x": None}, "'x' must contain finite numbers"),
        ("transforms", {"x": "1.5"}, "'x' must contain finite numbers"),
        ("transforms", {"dose": 0.0}, "transform is undefined"),
        ("smooths", {"arm": "z"}, "unknown level 'z'"),
        ("smooths", {"arm": pd.NA}, "'arm' has a missing value"),
        ("groups", {"site": "Site  A"}, "unknown level"),
        ("groups", {"site": 3}, "unknown level"),
        ("dates", {"date": 18000.0}, "'date' must contain values"),
        ("dates", {"date": pd.Timestamp("2020-01-01", tz="UTC")}, "'date' must contain values"),
    ],
)
def test_input_without_an_answer_raises(name, change, message):
    with pytest.raises(ValueError, match=message):
        load_function(fit_formula(name))(make_data(3)[0].assign(**change))


def test_a_cell_without_a_classical_estimate_raises():
    X, latent = make_data()
    is_observed = (X["arm"] != "c") | (X["x"] <= 0)
    classifier = bc.LogisticRegression(formula="arm * I(x > 0)", inference="classical")
    classifier.fit(X[is_observed], latent[is_observed] > 0)
    assert_export_agrees(classifier, X[is_observed])
    with pytest.raises(ValueError, match="no estimate"):
        load_function(classifier)(X)


def test_a_dict_is_one_row_or_a_table():
    classifier, X = fit_formula("dates"), make_data(4)[0]
    predict, expected = load_function(classifier), classifier.predict_proba(X)
    np.testing.assert_allclose(predict(X.iloc[0].to_dict()), expected[:1], atol=1e-9)
    np.testing.assert_allclose(predict({name: column.to_numpy() for name, column in X.items()}), expected, atol=1e-9)


def fit_with_names(names):
    X, latent = make_data(60)
    columns = {name: X["age"] ** (index + 1) % 7 for index, name in enumerate(names[1:])}
    X = pd.DataFrame(columns | {names[0]: pd.Categorical(np.resize(np.array(names, dtype=object), 60))})
    return bc.LogisticRegression(inference="map").fit(X, np.where(latent > 0, f"+{names[0]}", f"-{names[1]}")), X


@pytest.mark.long
def test_python_with_special_characters_in_names_runs_with_only_numpy(tmp_path):
    classifier, X = fit_with_names(SPECIAL_CHARACTER_NAMES)
    (tmp_path / "model.py").write_text(bc.export_equation(classifier, "python"), encoding="utf-8")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['bayesclf', 'scipy', 'pandas', 'sklearn'])); import model; "
        f"print(model.predict_proba({X.to_dict('list')!r}).tolist())"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    np.testing.assert_allclose(ast.literal_eval(output.stdout), classifier.predict_proba(X), rtol=0, atol=1e-9)


@given(st.lists(st.text(min_size=1).map("n{}".format), min_size=2, max_size=3, unique=True))
def test_python_agrees_for_any_names(names):
    assert_export_agrees(*fit_with_names(names))


def test_latex_has_no_markup_from_names():
    latex = bc.export_equation(fit_with_names(SPECIAL_CHARACTER_NAMES)[0], "latex")
    assert r"\text{\{0\} \$a\_b\textasciicircum{}c\$ \& 5\% \#\textasciitilde{}}" in latex
    assert r"\text{back\textbackslash{}slash\textbackslash{}nline}" in latex


def evaluate_text(text, X):
    """Evaluate the linear predictor in `text` as Python, with each curve as its description defines it."""
    namespace = {"log": np.log, "sqrt": np.sqrt, "max": np.maximum} | {name: X[name].to_numpy() for name in X}
    for name, table in re.findall(r"^(f\d+)\(.*first row:\n.*\n((?:  .*\n)+)", text, re.MULTILINE):
        rows = np.loadtxt(table.splitlines())

        def evaluate_point(x, rows=rows):
            t, a, b, c, d = rows[rows[:, 0] <= x][-1] if x >= rows[0, 0] else [*rows[0, :3], 0, 0]
            return a + b * (x - t) + c * (x - t) ** 2 + d * (x - t) ** 3

        namespace[name] = np.vectorize(evaluate_point)
    source = re.search(r"eta = (.*?)\n\n", text, re.DOTALL)[1].replace("^", "**").replace(" = ", " == ")
    return eval(f"({source.replace('[', '(1.0 * (').replace(']', '))')})", namespace)


@pytest.mark.parametrize("name", mark_long(["transforms", "rcs", "smooths", "polynomials", "products"], quick=["rcs"]))
def test_text_can_be_evaluated_as_written(name):
    classifier, X = fit_formula(name), make_data(20, seed=1, spread=2)[0]
    predictor = evaluate_text(bc.export_equation(classifier, digits=12), X)
    np.testing.assert_allclose(predictor, classifier.decision_function(X), atol=1e-7)


def test_text_has_the_coefficients_of_summary():
    classifier = fit_formula("products")
    text = bc.export_equation(classifier)
    assert all(f"{abs(value):.6g}" in text for value in classifier.summary()["estimate"].filter(regex="^[^_]*$"))


@pytest.mark.parametrize(
    ("classifier", "message"),
    [(bc.QDA(), "linear predictor"), (make_pipeline(StandardScaler(), bc.LDA()), "steps of a pipeline")],
)
def test_a_model_without_an_equation_raises(classifier, message):
    X, latent = make_data()
    with pytest.raises(bc.UnavailableError, match=message):
        bc.export_equation(classifier.fit(X[["x"]], latent > 0))
