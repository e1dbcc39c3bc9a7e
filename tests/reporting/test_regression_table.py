"""`format_table` has the counts of the data and the estimates of the fit, and users' text stays text."""

import html
import re

import markdown
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import bayesclf as bc
from bayesclf.reporting.markup import WRITERS, TextTable

from .. import datasets
from ..inspection.test_joint_tests import BIRTHS, fit_classical

MARKUP = ["<b>", "<1", "&amp;", "[a](b)", "![a](b)", "{: a}", "**", "--", "\n", " ", "a", *"\\`*_|$#%~^{}[]<>&"]


def read_html_cells(text):
    """Return the text of each cell, and fail if one contains a tag."""
    rows = [re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row, re.DOTALL) for row in text.split("<tr>")[1:]]
    assert not any("<" in cell for row in rows for cell in row)
    return [list(map(html.unescape, row)) for row in rows]


def read_table(clf, **options):
    header, *rows = read_html_cells(bc.format_table(clf, "html", **options))
    return pd.DataFrame(rows, columns=header)


def test_two_by_two_tables_have_their_counts_and_woolf_intervals():
    table, counts = read_table(fit_classical("low ~ race")), pd.crosstab(BIRTHS["race"], BIRTHS["low"])
    assert table[["Level", "Rows", "Events"]].to_numpy().tolist() == [
        [level, str(row.sum()), str(row[1])] for level, row in counts.iterrows()
    ]
    cells = counts.loc[["black", "white"]].to_numpy()
    log_ratio, error = np.log(cells.diagonal().prod() / (cells[0, 1] * cells[1, 0])), np.sqrt((1 / cells).sum())
    expected = "{:.2f} ({:.2f} to {:.2f})".format(*np.exp(log_ratio + error * np.array([0, -1.96, 1.96])))
    assert table["Odds ratio (95% CI)"][[0, 2]].tolist() == ["reference", expected]


def test_terms_have_their_labels_and_joint_tests():
    clf = fit_classical("low ~ race * smoke + lwt")
    table = read_table(clf, prob=0.9)
    assert set(table["Level"]) == {
        "black",
        "other",
        "white",
        "0",
        "1",
        "per unit",
        "race[other]:smoke",
        "race[white]:smoke",
    }
    assert (
        table.set_index("Term").loc["race", "p"] == f"{bc.compute_joint_tests(clf, test_type=3).loc['race', 'p']:.3f}"
    )
    assert "Odds ratio (90% CI)" in table


def test_events_follow_the_positive_class():
    table = read_table(fit_classical("low ~ smoke", positive=0))
    assert table["Events"].tolist() == (1 - BIRTHS["low"]).groupby(BIRTHS["smoke"]).sum().astype(str).tolist()


def test_sampling_weights_do_not_change_the_counts():
    clf = bc.LogisticRegression(formula="low ~ race", inference="classical", weights="sampling")
    weighted = read_table(clf.fit(BIRTHS, sample_weight=BIRTHS["lwt"]))
    assert weighted[["Rows", "Events"]].equals(read_table(fit_classical("low ~ race"))[["Rows", "Events"]])


def test_softmax_posterior_compares_each_class_with_the_first():
    data = datasets.load_housing()
    clf = bc.SoftmaxRegression(formula="Sat ~ Cont", inference="laplace", weights="counts", random_state=0)
    row = read_table(clf.fit(data, sample_weight="Freq")).iloc[1]
    counts = data.pivot_table("Freq", "Cont", "Sat", "sum")
    odds = counts["Low"] / counts["High"]
    assert row["Events: Low"] == str(counts.loc["Low", "Low"])
    assert float(row["Odds ratio: Low (95% CrI)"].split()[0]) == pytest.approx(odds["Low"] / odds["High"], abs=0.02)


def test_ordinal_table_has_no_events():
    clf = bc.OrdinalRegression(formula="Sat ~ Cont", inference="classical", weights="counts")
    table = read_table(clf.fit(datasets.load_housing(), sample_weight="Freq"))
    assert list(table) == ["Term", "Level", "Rows", "Odds ratio (95% CI)", "p"]
    assert table.iloc[1, 3].startswith(f"{clf.odds_ratios()['estimate'].item():.2f}")


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_smooth_has_a_linear_and_a_non_linear_row():
    clf = bc.LogisticRegression(formula="low ~ s(age)", draws=50, random_state=0).fit(BIRTHS)
    assert read_table(clf)["Level"].tolist() == ["linear part, per unit", "non-linear part"]


def test_level_intercepts_are_labelled_as_odds():
    assert read_table(fit_classical("low ~ 0 + race"))["Level"][0] == "race[black] (odds, not a ratio)"


def test_fit_without_rows_has_no_counts():
    clf = fit_classical("low ~ race")
    actual = read_table(clf.copy_with_fit(clf.fit_.without_rows()))
    assert actual.equals(read_table(clf).drop(columns=["Rows", "Events"]))


def test_linear_probability_has_coefficients():
    clf = bc.LinearProbability(inference="classical").fit(BIRTHS[["smoke"]], BIRTHS["low"])
    risk_difference = BIRTHS.groupby("smoke")["low"].mean().diff()[1]
    assert read_table(clf)["Coefficient (95% CI)"][1].startswith(f"{risk_difference:.2f}")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(MARKUP), max_size=6).map("".join))
def test_text_survives_each_markup_language(text):
    table, expected = TextTable(["a", "b"], [[text, "c"]], 1, ""), [["a", "b"], [" ".join(text.split()), "c"]]
    assert read_html_cells(WRITERS["html"](table)) == expected
    assert (
        read_html_cells(markdown.markdown(WRITERS["markdown"](table), extensions=["tables", "attr_list"])) == expected
    )
    latex_cell = WRITERS["latex"](table).splitlines()[4].removesuffix(r" & c \\")
    unescaped = re.sub(r"\\[&%$#_{}]|\\text[a-z]+\{\}|\{[][*]?\}", "", latex_cell)
    assert not set(unescaped) & set("\\&%$#_{}~^<>|[]*`")


def test_unknown_style_raises():
    with pytest.raises(ValueError, match="style='rtf'"):
        bc.format_table(fit_classical("low ~ race"), "rtf")


@pytest.mark.parametrize("weights", [None, "lwt"])
def test_note_states_the_design_and_only_unequal_weights(weights):
    design = bc.SurveyDesign(weights, clusters="cluster")
    classifier = bc.LogisticRegression(formula="low ~ age", design=design, inference="classical")
    text = bc.format_table(classifier.fit(BIRTHS.assign(cluster=np.arange(len(BIRTHS)) % 20)))
    assert "the design has 19 degrees of freedom" in text
    assert ("Estimates are weighted" in text) == (weights is not None)


def test_classical_design_fit_states_the_dof_of_its_tests():
    design = bc.SurveyDesign(clusters="cluster")
    classifier = bc.LogisticRegression(formula="low ~ age + race", design=design, inference="classical")
    summary = classifier.fit(BIRTHS.assign(cluster=np.arange(len(BIRTHS)) % 20)).summary()
    np.testing.assert_allclose(summary["p"], 2 * stats.t.sf(summary["z"].abs(), 16))
    assert "Student's t on 16 degrees of freedom" in repr(summary)
    assert "the 16 residual degrees of freedom" in bc.format_table(classifier)


@pytest.mark.parametrize("terms", ["rcs(age, 3)", "poly(age, 2)", "race", "0 + race", "race * age", "race:age"])
def test_note_marks_only_basis_functions(terms):
    assert ("are basis functions" in bc.format_table(fit_classical(f"low ~ {terms}"))) == ("(" in terms)


@pytest.mark.parametrize("missing_count", [0, 20])
def test_note_explains_counts_that_omit_missing_values(missing_count):
    births = BIRTHS.assign(race=BIRTHS["race"].mask(np.arange(len(BIRTHS)) < missing_count))
    classifier = bc.LogisticRegression(formula="low ~ race", inference="laplace", random_state=0).fit(births)
    assert read_table(classifier)["Rows"].astype(int).sum() == len(BIRTHS) - missing_count
    assert ("rows with missing values" in bc.format_table(classifier)) == bool(missing_count)


def test_small_odds_ratio_is_not_rounded_to_zero():
    classifier = fit_classical("low ~ I(lwt / 400)")
    lower = classifier.odds_ratios()["lower"].iloc[1]
    assert lower < 0.001
    assert f"({lower:.1e} to " in read_table(classifier, digits=1)["Odds ratio (95% CI)"][0]


def test_words_name_the_terms_of_a_text_pipeline():
    documents = ["good", "good film", "bad", "bad film", "film"] * 3
    pipeline = make_pipeline(CountVectorizer(), bc.LogisticRegression(random_state=0))
    pipeline.fit(documents, [1, 1, 0, 0, 1] * 3)
    assert [term for term in read_table(pipeline)["Term"] if term] == ["bad", "film", "good"]
    assert bc.compute_joint_tests(pipeline).index.tolist() == ["bad", "film", "good"]
