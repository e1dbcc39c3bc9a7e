"""The report shows no name or estimate that depends on fewer than five rows, whatever their weights."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import bayesclf as bc


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "z": rng.normal(size=200), "f": rng.choice(list("bcd"), 200)})
    return table.assign(y=(1.5 * table["x"] + rng.logistic(size=200) > 0).astype(int))


@pytest.fixture
def render(tmp_path, monkeypatch):
    """Return a function that gives the text of a report on test rows, followed by the text in its plots."""

    def render_report(classifier, table, **options):
        plot_texts = []
        monkeypatch.setattr(
            Figure, "savefig", lambda figure, *_, **__: plot_texts.extend(map(Text.get_text, figure.findobj(Text)))
        )
        test_rows = table.assign(x=table["x"] + 0.01)
        bc.report(classifier, test_rows, table["y"], tmp_path / "report.html", **options)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return " ".join([*re.sub(r"<[^>]+>", " ", page).split(), *plot_texts])

    return render_report


def fit_logistic(formula, table, weight=None, **options):
    options = {"inference": "map", "prior": "normal"} | options
    return bc.LogisticRegression(formula=formula, random_state=0, **options).fit(table, sample_weight=weight)


def add_rare_level(table, level):
    return table.assign(f=table["f"].where(table.index != 7, level))


def list_estimates(text):
    """Return the terms of the table of estimates."""
    return set(
        re.findall(
            r"(?<!\S)(intercept|[xzfh](?:[\[:]\S+)?) -?\d",
            text.split(" Estimates", 1)[1].split("Average effects")[0].rsplit("Diagnostics and estimates")[-1],
        )
    )


@pytest.mark.parametrize("formula", ["y ~ x + f", "y ~ x * f", "y ~ x:f"])
@pytest.mark.long
def test_a_rare_reference_level_is_withheld_with_every_coefficient_against_it(table, render, formula):
    table = add_rare_level(table, "aRARE")
    text = render(fit_logistic(formula, table), table)
    assert "RARE" not in text
    assert list_estimates(text) == ({"x"} if formula == "y ~ x + f" else set())


def test_the_next_level_replaces_a_rare_reference(table, render):
    table = add_rare_level(table, "aRARE")
    classifier = fit_logistic("y ~ x + f", table)
    estimates = classifier.summary()["estimate"]
    text = render(classifier, table)
    assert f"f[c] {np.exp(estimates['f[c]'] - estimates['f[b]']):.3g} b " in text
    assert "c vs b" in text


@pytest.mark.parametrize(("rare_weight", "other_weight"), [(15.5, 1.5), (15, 1)], ids=["sampling", "counts"])
@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.long
def test_a_large_weight_does_not_reveal_a_rare_level(table, render, tmp_path, rare_weight, other_weight, is_loaded):
    table = add_rare_level(table, "zRARE")
    classifier = fit_logistic("y ~ x + f", table, np.where(table.index == 7, rare_weight, other_weight))
    bc.save(classifier, tmp_path / "fit.nc")
    text = render(bc.load(tmp_path / "fit.nc") if is_loaded else classifier, table)
    assert "RARE" not in text
    assert list_estimates(text) == {"intercept", "x", "f[c]", "f[d]"}


@pytest.mark.long
def test_a_small_weight_does_not_withhold_a_frequent_level(table, render):
    classifier = fit_logistic("y ~ x + f", table, np.where(table["f"] == "d", 0.01, 1.5))
    assert "withheld" not in render(classifier, table)


@pytest.mark.parametrize(
    ("level", "expected"), [("c", {"f[c]:h[v]"}), ("b", {"h[v]", "f[c]:h[v]", "f[d]:h[v]"})], ids=["other", "reference"]
)
@pytest.mark.long
def test_a_rare_cell_withholds_the_coefficients_that_depend_on_it(table, render, level, expected):
    table["h"] = np.where((table["z"] > 0) & (table["f"] != level), "v", "u")
    table.loc[table.index[table["f"] == level][0], "h"] = "v"
    classifier = fit_logistic("y ~ x + f * h", table)
    text = render(classifier, table)
    assert set(classifier.summary().index) - list_estimates(text) == expected
    assert f"at f = {level}" not in text
    assert "at f = d" in text


@pytest.mark.long
def test_a_transform_that_isolates_few_rows_is_withheld(table, render):
    classifier = fit_logistic(f"y ~ x + I(z > {table['z'].nlargest(3).min():.6f})", table)
    assert "withheld: 1 in all" in render(classifier, table)


@pytest.mark.long
def test_the_values_of_a_nearly_constant_column_are_withheld(table, render):
    table["z"] = np.select([table.index == 7, table.index == 8], [777.0, 999.0], 0)
    text = render(fit_logistic("y ~ x + z", table, outliers="keep"), table)
    assert list_estimates(text) == {"intercept", "x"}
    assert "888" not in text


@pytest.mark.long
def test_row_with_dominant_weight_is_not_reported_as_a_quartile(table, render):
    table.loc[7, "z"] = 4.321
    classifier = fit_logistic("y ~ x + z + I(z**2)", table, np.where(table.index == 7, 150.5, 1))
    assert "4.321" not in render(classifier, table)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.NaiveBayes, bc.LinearProbability, bc.GAM])
@pytest.mark.parametrize("level", ["aRARE", "zRARE"])
@pytest.mark.long
def test_other_classifiers_withhold_a_rare_level_with_a_large_weight(table, render, estimator_class, level):
    table, weight = add_rare_level(table, level), np.where(table.index == 7, 15.5, 1.5)
    classifier = estimator_class(inference="map").fit(table[["x", "f"]], table["y"], weight)
    assert "RARE" not in render(classifier, table)


@pytest.mark.long
def test_a_contingency_table_withholds_a_rare_cell_with_a_large_weight(table, render):
    table = add_rare_level(table, "zRARE")
    classifier = bc.ContingencyTable(inference="map").fit(table[["f"]], table["y"], np.where(table.index == 7, 15, 1))
    assert "RARE" not in render(classifier, table)


@pytest.mark.long
def test_a_smooth_of_a_rare_level_is_not_drawn(table, render):
    table = add_rare_level(table, "zRARE")
    text = render(fit_logistic("y ~ f + s(x, by=f)", table, inference="auto", prior="auto"), table)
    assert "RARE" not in text
    assert "s(x, by=f)[d]" in text


@pytest.mark.long
def test_the_coefficients_of_a_rare_class_are_withheld(table, render):
    table["y"] = np.where(table.index == 7, 2, table["y"])
    assert "withheld: 2 in all" in render(fit_logistic("y ~ x", table), table)


@pytest.mark.long
def test_sampling_weights_are_not_reported_as_row_counts(table, render):
    weight = np.exp(table["z"])
    text = render(fit_logistic("y ~ x", table, weight), table, sample_weight=weight, by="f")
    assert f" 1 {table['y'].sum()} {np.average(table['y'], weights=weight):.4g} " in text
    assert f" b {(table['f'] == 'b').sum()} " in text


@pytest.mark.parametrize(("rare_row_count", "expected"), [(2, ["z"]), (20, ["x", "f", "z", "x:f"])])
def test_joint_tests_omit_the_terms_of_a_rare_level(table, render, rare_row_count, expected):
    table.loc[: rare_row_count - 1, "f"] = "e"
    text = render(fit_logistic("y ~ x * f + z", table, inference="laplace"), table)
    section = text[text.index("contour probability term") : text.index(" Data ")]
    assert [word for word in section.split() if word in ("x", "f", "z", "x:f")] == expected


def test_small_count_of_missing_values_is_withheld_and_is_not_a_rare_level(table, render):
    table = table.assign(f=table["f"].mask(table.index < 2), z=table["z"].mask(table.index < 40))
    text = render(fit_logistic("y ~ x + z + f", table), table)
    assert "(any predictor) 40 (20.0%) 40 (20.0%) z 40 (20.0%) 40 (20.0%) f fewer than 5 fewer than 5" in text
    assert text.count("2 predictors had missing values, in 40 (20.0%) of the rows") == 1
    assert "joint model" in text
    assert {"f[c]", "f[d]"} <= list_estimates(text)


@pytest.mark.long
def test_methods_of_a_gam_name_its_missing_level(table, render):
    X = table[["x", "z"]].assign(f=table["f"].where(table["f"] == "b"))
    text = render(bc.GAM(inference="map").fit(X, table["y"]), X.assign(y=table["y"]))
    assert "A missing category was treated as a separate level" in text
    assert "copula" not in text
