"""Formulas against R's `model.matrix` and `glm`. `write_r_formulas.R` writes the expected values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc
from bayesclf.data.encoded import InMemoryDataset
from bayesclf.data.preprocessing import Preprocessor
from bayesclf.design.builder import DesignBuilder
from bayesclf.design.formula.expansion import Formula
from bayesclf.design.formula.expressions import evaluate_on_rows
from bayesclf.estimators.formulas import prepare_formula_input

R_RESULTS = json.loads(Path(__file__).with_name("r_formulas.json").read_text())
TABLE, PROBE = pd.DataFrame(R_RESULTS["table"]), np.array(R_RESULTS["probe"])
QUICK_FIT_COUNT = 18


def build_plan(text, **options):
    reader, y = prepare_formula_input(f"y ~ {text}", Preprocessor(), TABLE, None)
    statistics, rows = reader.process_table(TABLE, y, None)
    formula = Formula.parse(f"y ~ {text}", statistics.schema.names, checks_names=False)
    return DesignBuilder.from_formula(formula, statistics, InMemoryDataset(rows), **options), rows


def build_model_matrix(text, **options):
    """Return the columns in the user's units, in the order of `summary`."""
    plan, _ = build_plan(text, **options)
    design = plan.build_design(lambda column_count: None)
    columns = plan.statistics.schema.expand_rows(plan.dataset.rows, design.linear_term.encoded_indices)
    products = [columns[:, term.pairs].prod(1) for term in design.terms if term.degree == 2]
    return np.column_stack([np.ones(len(TABLE)), columns, *products])


def match_columns(matrix, checksums):
    """Return whether each column of `matrix` (rows) is each of R's columns (columns)."""
    return np.isclose((PROBE @ matrix)[:, None], checksums, rtol=1e-6, atol=1e-7)


def assert_same_columns(matrix, checksums):
    """Where R has every cell of a table beside the intercept, we omit the first, which the others determine."""
    matches = match_columns(matrix, checksums)
    assert matches.any(1).all()
    for checksum in np.array(checksums)[~matches.any(0)]:
        is_indicator = np.isin(matrix, [0, 1]).all(0)
        running_sums = np.c_[np.zeros(len(matrix)), matrix[:, is_indicator][:, 1:].cumsum(1)]
        remainders = 1 - (running_sums[:, :, None] - running_sums[:, None, :]).reshape(len(matrix), -1)
        assert match_columns(remainders, [checksum]).any()


def get_text(result):
    return result["text"]


@pytest.mark.parametrize("expected", R_RESULTS["fits"], ids=get_text)
def test_columns_equal_those_of_model_matrix(expected):
    assert_same_columns(build_model_matrix(expected["text"]), expected["checksums"])


@pytest.mark.parametrize("expected", R_RESULTS["effects"], ids=get_text)
def test_group_effects_equal_the_columns_of_model_matrix(expected):
    plan, rows = build_plan(f"({expected['text']} | nested)")
    (term,) = plan.formula_terms
    matrix = np.column_stack(
        [evaluate_on_rows(name, expression, term.schema, rows) for name, expression in term.effects]
    )
    assert_same_columns(matrix, expected["checksums"])


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param(result, marks=[pytest.mark.long] if index >= QUICK_FIT_COUNT else [], id=result["text"])
        for index, result in enumerate(R_RESULTS["fits"])
    ],
)
def test_classical_fit_equals_glm(expected):
    coefficients = np.array(expected["coefficients"], dtype=float)
    is_estimated = ~np.isnan(coefficients)
    matrix = build_model_matrix(expected["text"], drops_aliased=True)
    classifier = bc.LogisticRegression(formula=f"y ~ {expected['text']}", inference="classical")
    if matrix.shape[1] > is_estimated.sum():  # numeric columns are collinear, as in x + scale(x)
        with pytest.raises(bc.DataError, match="determined by the other columns"):
            classifier.fit(TABLE)
        return
    probabilities = classifier.fit(TABLE).predict_proba(TABLE)[np.arange(len(TABLE)), TABLE["y"]]
    assert -2 * np.log(probabilities).sum() == pytest.approx(expected["deviance"], rel=1e-7)
    matches = match_columns(matrix, np.array(expected["checksums"])[is_estimated])
    if matches.any(1).all():
        assert_allclose(classifier.summary()["estimate"], coefficients[is_estimated][matches.argmax(1)], 1e-5, 1e-6)
