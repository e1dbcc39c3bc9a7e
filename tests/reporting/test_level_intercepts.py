"""The rows of `0 + f` are odds, and no table or plot presents them as odds ratios."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

X = pd.DataFrame({"f": np.repeat(["a", "b"], 20), "g": ["u", "v"] * 20})
Y = np.r_[np.arange(20) < 4, np.arange(20) < 12]  # the odds are 1/4 and 3/2


def fit_formula(formula):
    return bc.LogisticRegression(formula=formula, inference="classical").fit(X, Y)


def test_odds_ratios_names_the_rows_that_are_odds():
    table = fit_formula("0 + f + g").odds_ratios()
    assert_allclose(table["estimate"], [1 / 4, 3 / 2, 1], rtol=1e-6)
    assert table.attrs["odds, not ratios"] == "'f[a]', 'f[b]'"


@pytest.mark.parametrize(
    ("per", "labels", "estimates"),
    [("unit", ["f[a] (odds, not a ratio)", "f[b] (odds, not a ratio)"], [1 / 4, 3 / 2]), ("iqr", ["f[b] vs a"], [6])],
)
def test_plot_labels_odds_and_ratios(per, labels, estimates):
    ax = bc.plot_odds_ratios(fit_formula("0 + f"), per=per)
    assert [label.get_text() for label in ax.get_yticklabels()] == labels
    assert_allclose(ax.lines[-1].get_xdata(), estimates, rtol=1e-6)


@pytest.mark.parametrize(("formula", "expected"), [("0 + f * g", True), ("0 + f:g", False), ("f + f:g", False)])
def test_only_an_interaction_with_its_main_effects_is_a_ratio_of_odds_ratios(formula, expected):
    assert ("ratio of odds ratios" in bc.format_table(fit_formula(formula))) is expected
