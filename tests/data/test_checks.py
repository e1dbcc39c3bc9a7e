"""Parsing and data-entry errors raise an error that names the cause, and valid levels do not."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from .. import datasets
from ..helpers import every_classifier, make_deterministic_classifier

INVALID_COLUMNS = {
    "detection limit": (["0.4", "1.2", "3", "<1"], "numbers as text.*'<1'"),
    "missing marker": (["1.5", "2.25", "10", "n/a", "7.5", "3"], "'n/a'"),
    "decimal commas": (["1,5", "2,25", "3"], "numbers as text.*'1,5'"),
    "percent": (["12%", "7%", "50 %"], "numbers as text.*%"),
    "currency": (["$1,200.50", "$7", "($3)"], "numbers as text"),
    "units": ([f"{i} kg" for i in range(12)], "numbers as text.*kg"),
    "case": (["Red", "red", "blue"], "'Red' and 'red'"),
    "space": (["red ", "red", "blue"], "'red' and 'red '"),
    "identifiers": ([f"P{i}" for i in range(24)], "identifiers"),
    "dates as text": (["01/02/2024", "03/02/2024"], "dates as text"),
    "infinity": ([1, np.inf, 2], "inf in .*row 1"),
    "mixed types": ([1.5, "n/a", 2], "mixes float .* str"),
    "lists": ([[1], [2]], "containers"),
}


def make_invalid_data(name):
    values = INVALID_COLUMNS[name][0]
    return pd.DataFrame({"feature": values * (24 // len(values))}), [0, 1] * 12


@every_classifier
@pytest.mark.parametrize("name", INVALID_COLUMNS)
def test_invalid_column_raises_with_its_cause(estimator_class, name):
    with pytest.raises(bc.DataError, match=f"'feature'.*{INVALID_COLUMNS[name][1]}"):
        estimator_class().fit(*make_invalid_data(name))


@pytest.mark.parametrize("name", ["decimal commas", "case", "identifiers", "dates as text"])
def test_category_dtype_disables_the_string_checks(name):
    X, y = make_invalid_data(name)
    assert len(bc.ContingencyTable().fit(X.astype("category"), y).joint_) == X["feature"].nunique()


@pytest.mark.parametrize(
    "levels",
    [
        "0 1 2 3+",
        "<1 2 5+",
        "3 4 5 6 8 rotary",
        "2009-10 2010-11 2011-12",
        "10-12 13-15 16-18",
        "1 2 3 none",
        "1.1.a 1.2.b",
    ],
)
def test_valid_levels_with_digits_are_categorical(levels):
    X = pd.DataFrame({"x": levels.split() * 8})
    assert set(bc.NaiveBayes().fit(X, np.arange(len(X)) % 5 < 2).fit_.schema.levels["x"]) == set(levels.split())


def make_csv(**options):
    X, y = datasets.make_mixed_data(60, 3)
    table = X.assign(x1=(X["x1"] * 3000).round(2), smoker=X["x2"] > 0, label=(y == "a").astype(int))
    return table.to_csv(**{"index": False} | options)


def fit_csv(text):
    table = pd.read_csv(io.StringIO(text))
    return make_deterministic_classifier(bc.LogisticRegression).fit(table.iloc[:, :-1], table.iloc[:, -1])


CLEAN_CSV = make_csv()
every_csv_with_empty_rows = pytest.mark.parametrize(
    "text",
    [CLEAN_CSV + ",,,,\n,,,,\n", CLEAN_CSV.replace("\n", "\r\n\r\n"), CLEAN_CSV.replace("\nlow", "\n,,,,\nlow")],
    ids=["trailing", "blank lines", "interior"],
)
MISPARSED_CSVS = {
    "semicolons": (make_csv(sep=";"), "sep=';'"),
    "semicolons with decimal commas": (make_csv(sep=";", decimal=","), "sep=';'"),
    "decimal commas": (make_csv(decimal=","), "decimal="),
    "thousands separators": (make_csv(float_format="{:,.2f}".format), "thousands="),
    "index column": (make_csv(index=True), "index_col=0"),
    "padded title row": ("Clinic export,,,,\n" + CLEAN_CSV, "skiprows"),
    "title row": ("Clinic export\n" + CLEAN_CSV, "skiprows"),
    "leading space": (CLEAN_CSV.replace("low", " low", 1), "case, space"),
    "upper case": (CLEAN_CSV.replace("low", "LOW", 1), "case, space"),
    "total row": (CLEAN_CSV + "Total,5,,,\n", "y is missing"),
    "full stop": (CLEAN_CSV.replace("low", "low.", 1), "full stop"),
    "trailing separators": (CLEAN_CSV.replace("\n", ",\n").replace(",\n", "\n", 1), "index_col=False"),
}


@pytest.fixture(scope="module")
def clean_fit():
    return fit_csv(CLEAN_CSV)


@every_csv_with_empty_rows
def test_fit_ignores_empty_rows(text, clean_fit):
    assert_allclose(fit_csv(text).summary(), clean_fit.summary())


@every_csv_with_empty_rows
def test_evaluate_ignores_empty_rows(text, clean_fit):
    table = pd.read_csv(io.StringIO(text))
    assert bc.evaluate(clean_fit, table, table["label"]).confusion.sum().sum() == 60


@pytest.mark.parametrize(("text", "message"), MISPARSED_CSVS.values(), ids=MISPARSED_CSVS)
def test_misparsed_csv_raises_with_its_cause(text, message):
    with pytest.raises(bc.DataError, match=message):
        fit_csv(text)
