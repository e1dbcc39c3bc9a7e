"""What formulas mean, where R's fixture does not cover it: groups, smooths, levels and error messages."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import bayesclf as bc

from .helpers import fit_formula, make_table


def make_yearly_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.integers(2001, 2021, 1000)})
    return table.assign(y=(0.2 * (table["year"] - 2010) + rng.logistic(size=1000) > 0).astype(int))


def make_nested_table():
    cells = [("p", "u", 20), ("p", "v", 50), ("q", "w", 40), ("q", "z", 70)]
    return pd.DataFrame([(a, b, int(i < k)) for a, b, k in cells for i in range(100)], columns=["a", "b", "y"])


@pytest.mark.parametrize("new_id", ["1.0", "01", "+1", "12.", "12.00", "1.2e+01"])
def test_a_reformatted_group_id_raises(new_id):
    classifier = fit_formula("y ~ (1 | g)", make_table().assign(g=(np.arange(200) % 12 + 1).astype(str)))
    with pytest.raises(bc.DataError, match="Recode"):
        classifier.predict_proba(pd.DataFrame({"g": [new_id]}))


def test_a_long_id_that_differs_in_its_last_digit_is_a_new_group():
    classifier = fit_formula("y ~ (1 | g)", make_table().assign(g=lambda table: "9" * 20 + table["k"].astype(str)))
    probabilities = classifier.predict_proba(pd.DataFrame({"g": ["9" * 20 + "7", "another"]}))
    assert_allclose(probabilities[0], probabilities[1])


def test_a_numeric_grouping_column_has_one_slope():
    summary = fit_formula("y ~ year + (1 | year)", make_yearly_table()).summary()
    assert summary.index.tolist() == ["intercept", "year", "sd(1|year)"]
    assert summary.loc["year", "estimate"] == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("term", ["year", "I(year - 2010)", "s(year)"])
def test_a_new_value_of_a_numeric_grouping_column_follows_the_trend(term):
    classifier = fit_formula(f"y ~ {term} + (1 | year)", make_yearly_table())
    assert classifier.predict_proba(pd.DataFrame({"year": [2021]}))[0, 1] == pytest.approx(expit(2.2), abs=0.04)


def test_a_known_value_of_a_numeric_grouping_column_adds_its_effect_after_loading(tmp_path):
    bc.save(fit_formula("y ~ year + (1 | year)", make_yearly_table()), tmp_path / "fit.nc")
    classifier = bc.load(tmp_path / "fit.nc")
    estimates, effect = classifier.summary()["estimate"], classifier.group_effects().loc[("1|year", 2005), "estimate"]
    log_odds = logit(classifier.predict_proba(pd.DataFrame({"year": [2005]}))[0, 1])
    assert effect != 0
    assert log_odds == pytest.approx(estimates["intercept"] + 2005 * estimates["year"] + effect)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | day)", "y ~ x + day + (1 | day)"])
@pytest.mark.parametrize(
    ("convert", "labels"),
    [
        (pd.to_datetime, ["2020-01-01", "2020-01-02"]),
        (pd.to_datetime, ["2020-01-01 08:10:00", "2020-01-01 09:20:00"]),
        (pd.to_timedelta, ["1 days", "2 days"]),
    ],
)
def test_dates_as_groups_are_labelled_as_dates(formula, convert, labels):
    effects = fit_formula(formula, make_table().assign(day=convert(labels * 100))).group_effects()
    assert effects.index.get_level_values("group").tolist() == labels


def test_dates_as_levels_are_labelled_as_dates():
    table = make_table().assign(day=pd.to_datetime(["2020-01-01", "2020-01-02"] * 100))
    terms = fit_formula("y ~ C(day) / x", table, "classical").summary().index[1:]
    assert terms.tolist() == ["C(day)[2020-01-02]", "C(day)[2020-01-01]:x", "C(day)[2020-01-02]:x"]


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [
        ("y ~ s(x) - x", "y ~ s(x)"),
        ("y ~ . + s(x) - x", "y ~ s(x) + z + f + k"),
        ("y ~ s(x, by=f) - x:f", "y ~ s(x, by=f)"),
    ],
)
def test_a_smooth_keeps_its_linear_part(formula, equivalent):
    table = make_table()
    actual, expected = (fit_formula(text, table).predict_proba(table) for text in (formula, equivalent))
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: dd.from_pandas(table, npartitions=3)])
def test_classical_nested_factors_give_the_cell_proportions(convert):
    table = make_nested_table()
    classifier = fit_formula("y ~ a/b", convert(table), "classical")
    assert_allclose(classifier.predict_proba(table[::100])[:, 1], [0.2, 0.5, 0.4, 0.7], atol=1e-6)


def test_a_classical_fit_raises_on_a_cell_without_training_rows_after_loading(tmp_path):
    bc.save(fit_formula("y ~ a/b", make_nested_table(), "classical"), tmp_path / "fit.nc")
    with pytest.raises(bc.DataError, match="a = 'p' and b = 'w'"):
        bc.load(tmp_path / "fit.nc").predict_proba(pd.DataFrame({"a": ["p"], "b": ["w"]}))


@pytest.mark.parametrize("formula", [None, "a"])
@pytest.mark.parametrize("levels", [["unused", "p", "q"], ["p", "unused", "q"]])
def test_a_classical_fit_drops_unused_levels(formula, levels):
    X = pd.DataFrame({"a": pd.Categorical(["p"] * 4 + ["q"] * 4, levels)})
    classifier = bc.LogisticRegression(formula=formula, inference="classical").fit(X, [0, 0, 0, 1, 0, 1, 1, 1])
    assert classifier.summary()["estimate"].to_dict() == pytest.approx({"intercept": -np.log(3), "a[q]": np.log(9)})
    assert_allclose(classifier.predict_proba(X[::4])[:, 1], [0.25, 0.75])


@pytest.mark.parametrize("dtype", [int, float])
def test_a_rare_code_is_cross_validated_like_a_declared_level(dtype):
    table = make_table().assign(k=np.array([9] + [0, 1] * 99 + [0], dtype=dtype))
    declared = table.astype({"k": "category"})
    actual, expected = (
        bc.evaluate(fit_formula("y ~ x + C(k)", X), X, X["y"], cv=3, random_state=0) for X in (table, declared)
    )
    assert actual.log_loss.estimate == pytest.approx(expected.log_loss.estimate)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(0 < x < 1)", r"0 < x < 1 chains comparisons\. Multiply them"),
        ("y ~ poly(x, raw=2)", r"poly\(x, raw=2\) is not valid here\. Write poly\(x, 2\)"),
        ("y ~ log(C(k))", r"C\(k\) is not valid here\. Write C\(x\), with one column and outside"),
        ("y ~ C(k, 2)", r"C\(k, 2\) is not valid here\. Write C\(x\), with one column"),
        ("y ~ x:offset(z)", r"offset\(z\) is not valid here\. Write \+ offset\(x\)"),
        ("y ~ C(k) + k:x", r"'k' both in C\(\) and by itself\. Write C\(k\) .* I\(k\)"),
        ("y ~ x:1", "1 is the intercept"),
        ("y ~ (x + z)**0", r"\(x \+ z\)\*\*0 does not cross terms"),
        ("y ~ log[x](z)", r"no function 'log\[x\]'"),
        ("y ~ s(x, by=f) - f", r"intercept for each level\. Remove the - f"),
        (f"y ~ I(x * {'9' * 400})", r"must be below 1e\+140"),
        ("y ~ x + (1 | empty)", "'empty' is missing in every row"),
        ("y ~ x + C(empty)", "'empty' is missing in every row"),
        ("y ~ scale(empty)", r"scale\(empty\) in formula is missing in every row"),
        ("y ~ offset(z * 1e100)", r"offset in formula reaches .* write offset\(log\(t\)\)"),
        ("cbind(y, f) ~ x", "needs counts, but column 'f' contains"),
        ("cbind(y, scale(k)) ~ x", r"takes counts\. Remove scale"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_value_and_the_fix(formula, message):
    with pytest.raises(bc.DataError, match=message) as caught:
        fit_formula(formula, make_table().assign(empty=np.nan))
    assert "formula" in str(caught.value)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ ."])
@pytest.mark.parametrize(
    ("title", "separator", "fix"),
    [("", ";", "sep=';'"), ("Title\n", ",", "skiprows"), ("Title,,,,\n", ",", "skiprows")],
)
def test_a_misread_file_names_the_read_csv_parameter(formula, title, separator, fix):
    table = pd.read_csv(io.StringIO(title + make_table().to_csv(sep=separator, index=False)))
    with pytest.raises(bc.DataError, match=fix):
        fit_formula(formula, table)


def test_a_misspelled_column_is_not_attributed_to_an_unnamed_one():
    with pytest.raises(bc.DataError, match="X has no column 'xx'"):
        fit_formula("y ~ xx", pd.read_csv(io.StringIO(make_table().to_csv())))


def test_a_saved_formula_that_is_now_invalid_keeps_its_outputs(tmp_path):
    """Version 0.2 read `I(0 < x < 1)` as `I(x <= 0)`."""
    table = make_table()
    classifier = fit_formula("y ~ I(x <= 0) * z", table)
    expected_fit, expected_probabilities = classifier.goodness_of_fit(), classifier.predict_proba(table)
    classifier.formula = classifier.state_.params["formula"] = "y ~ I(0 < x < 1) * z"
    bc.save(classifier, tmp_path / "fit.nc", include_data=True)
    loaded = bc.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict_proba(table), expected_probabilities)
    assert_allclose(loaded.goodness_of_fit(), expected_fit)
    assert loaded.get_required_columns(list(table)) == ["x", "z", "y"]
