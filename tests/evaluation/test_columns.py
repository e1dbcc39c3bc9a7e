"""The parameter `groups`, and the counts of a `cbind` formula."""

import numpy as np
import pytest

import bayesclf as bc

from .helpers import make_classical_regression


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize(
    "formula", ["cbind(died, lived) ~ x", "cbind(died, 10 - died) ~ x", "cbind(10 - lived, lived) ~ x"]
)
def test_positive_class_is_first_argument_of_cbind(grouped_table, formula, cv):
    classifier = make_classical_regression(formula).fit(grouped_table)
    result = bc.evaluate(classifier, grouped_table, grouped_table[["died", "lived"]], cv=cv)
    assert result.positive == "died"
    assert result.counts[1] == grouped_table["died"].sum()
    assert result.observed_expected.estimate == pytest.approx(1, abs=0.02)


def test_each_fold_of_cbind_applies_offset_to_positive_class(grouped_table):
    classifier = make_classical_regression("cbind(died, lived) ~ offset(x) + z")
    result = bc.evaluate(classifier, grouped_table, grouped_table[["died", "lived"]], cv=2)
    assert result.calibration_slope.estimate == pytest.approx(1, abs=0.15)


def test_counts_that_do_not_name_arguments_of_cbind_raise(grouped_table):
    counts = grouped_table[["died", "lived"]].set_axis(["a", "b"], axis=1)
    with pytest.raises(bc.DataError, match="do not identify the first argument of cbind"):
        bc.evaluate(make_classical_regression("cbind(died, lived) ~ x"), grouped_table, counts, cv=2)


@pytest.mark.parametrize(
    "evaluate",
    [bc.evaluate, lambda classifier, *args, **options: bc.compare({"fit": classifier}, *args, **options)],
    ids=["evaluate", "compare"],
)
def test_single_group_raises(grouped_table, evaluate):
    classifier, test_rows = make_classical_regression("y ~ x").fit(grouped_table[:100]), grouped_table[100:]
    with pytest.raises(bc.DataError, match="groups has only one value, 'ward'"):
        evaluate(classifier, test_rows, test_rows["y"], groups=["ward"] * 100)


def test_missing_group_raises(grouped_table):
    classifier, groups = make_classical_regression("y ~ x").fit(grouped_table), np.r_[np.nan, np.arange(199) // 4]
    with pytest.raises(bc.DataError, match="groups is missing"):
        bc.evaluate(classifier, grouped_table, grouped_table["y"], groups=groups)
