"""Large and arbitrary formulas: each is fitted, or refused with a `DataError` before any large allocation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import mark_long
from .helpers import fit_formula, make_table

MAX_ERROR_PATH_BYTES = 30e6


def make_wide_table(row_count, column_count):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, column_count))).add_prefix("c")
    return table.assign(y=np.arange(row_count) % 2)


def test_a_sum_of_500_columns_equals_the_fit_without_a_formula():
    table = make_wide_table(60, 500)
    X = table.drop(columns="y")
    expected = bc.LogisticRegression(inference="map", prior="normal").fit(X, table["y"])
    assert_allclose(fit_formula("y ~ " + " + ".join(X), table, prior="normal").coef_, expected.coef_, atol=1e-8)


@pytest.mark.long
def test_a_transform_that_sums_500_columns_is_saved_and_loaded(tmp_path):
    table = make_wide_table(60, 500)
    X = table.drop(columns="y")
    bc.save(fit_formula(f"y ~ I({' - '.join(X)})", table, "classical"), tmp_path / "fit.nc")
    expected = fit_formula("y ~ total", table.assign(total=2 * X["c0"] - X.sum(axis=1)), "classical")
    assert_allclose(bc.load(tmp_path / "fit.nc").coef_, expected.coef_)


OVERSIZED_FORMULAS = {
    "brackets": ("(" * 100 + "c0" + ")" * 100, "FORMULA_DEPTH"),
    "calls": ("sqrt(" * 41 + "c0" + ")" * 41, "FORMULA_DEPTH"),
    "signs": ("I(" + "-" * 5000 + "c0)", "FORMULA_DEPTH"),
    "subscripts": ("c0[" * 5000, "FORMULA_DEPTH"),
    "length": ("c0 + " * 10**6 + "c0", "FORMULA_LENGTH"),
    "product": (" * ".join(f"c{j}" for j in range(16)), "INTERACTION_COLUMNS"),
    "power": ("(. - a - b - g)**16", "Products of terms"),
    "levels": ("a * b", "INTERACTION_COLUMNS"),
    "three factors": ("a:b:g", "INTERACTION_COLUMNS"),
    "smooth": ("s(c0, by=g)", "SMOOTH_CURVES"),
    "group effects": ("(a:b:g | g)", "Effects of group 'g'"),
}


@pytest.mark.parametrize("name", mark_long(OVERSIZED_FORMULAS, quick=OVERSIZED_FORMULAS.keys() - {"subscripts"}))
def test_a_formula_over_a_limit_raises_without_a_large_allocation(name):
    (formula, message), rng = OVERSIZED_FORMULAS[name], np.random.default_rng(0)
    level_counts = {"a": 300, "b": 300, "g": 100}
    factors = {column: pd.Categorical(rng.integers(count, size=5000)) for column, count in level_counts.items()}
    table = make_wide_table(5000, 16).assign(**factors)
    tracemalloc.start()
    try:
        with pytest.raises(bc.LimitError, match=message):
            fit_formula(f"y ~ {formula}", table)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_ERROR_PATH_BYTES


def make_special_name_data():
    table = make_table(60)
    return table.assign(
        flag=table["z"] > 0,
        constant=1.0,
        word="same",
        empty=np.nan,
        sparse=table["z"].where(table["k"] > 1),
        partial=table["f"].where(table["k"] > 1),
        huge=table["z"] * 1e100,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(table["k"], "D"),
        unused=pd.Categorical(table["f"], list("abcd")),
    )


SPECIAL_NAME_DATA = make_special_name_data()
COLUMNS = st.sampled_from(["x", "z", "f", "k", *SPECIAL_NAME_DATA.columns.drop("y"), "."])


def format_strategies(templates, *operands):
    return st.builds(str.format, st.sampled_from(templates), *operands)


ARITHMETIC = st.recursive(
    COLUMNS | st.sampled_from(["0", "1", "2", "0.5", "1e-300", "1e100"]),
    lambda inner: format_strategies(
        ["{} + {}", "{} * {}", "{} / {}", "{}**{}", "({} > {})", "-{}", "log({})", "scale({})"], inner, inner
    ),
    max_leaves=3,
)
VARIABLES = COLUMNS | format_strategies(["I({})", "poly({}, 2)", "poly({}, 6)", "C({})"], COLUMNS | ARITHMETIC)
TERMS = st.recursive(
    VARIABLES,
    lambda inner: format_strategies(["{} + {}", "{}:{}", "{} * {}", "{}/{}", "{} - {}", "({} + {})**2"], inner, inner),
    max_leaves=3,
)
SPECIAL_TERMS = format_strategies(
    ["s({})", "s({}, by={})", "offset({})", "(1 | {1})", "(1 | {}:{})", "(0 + {} | {})"], VARIABLES, COLUMNS
)
RESPONSES = st.just("y") | st.just("y") | format_strategies(["cbind(y, {})"], ARITHMETIC)
FORMULAS = format_strategies(["{0} ~ {1}", "{0} ~ {2}", "{0} ~ {1} + {2}"], RESPONSES, TERMS, SPECIAL_TERMS)
TOKENS = st.sampled_from([*"xzfy~+-*/:|()[]{}`'.,=<!%01e²٣ \n\0", "**", "s(", "I(", "C(", "poly(", "by=", "cbind("])
TEXTS = format_strategies(["{}", "y ~ {}", "y ~ I({})", "y ~ ({} | f)"], st.lists(TOKENS, max_size=8).map("".join))


def assert_fitted_or_raises(formula, inference):
    try:
        probabilities = fit_formula(formula, SPECIAL_NAME_DATA, inference).predict_proba(SPECIAL_NAME_DATA)
    except bc.DataError:
        return
    except bc.UnavailableError as error:  # the formula is valid, and needs another value of `inference`
        if "inference=" in str(error):
            return
        raise
    assert_allclose(probabilities.sum(1), 1)


def run_fuzzer(formulas, inferences, example_count):
    @settings(max_examples=example_count)
    @given(formulas, st.sampled_from(inferences))
    def check_formula(formula, inference):
        assert_fitted_or_raises(formula, inference)

    check_formula()


@pytest.mark.parametrize("example_count", [40, pytest.param(1500, marks=pytest.mark.long)])
def test_any_text_is_fitted_or_raises(example_count):
    run_fuzzer(TEXTS | st.text(max_size=8), ["map"], example_count)


@pytest.mark.parametrize("example_count", [20, pytest.param(1500, marks=pytest.mark.long)])
def test_any_generated_formula_is_fitted_or_raises(example_count):
    run_fuzzer(FORMULAS, ["map", "classical"], example_count)
