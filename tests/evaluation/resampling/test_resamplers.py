"""The resampling of counts and of clusters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ...helpers import compute_coverage_margin, parametrize_study
from ...populations import Population, simulate_grouped_coverage
from ..helpers import make_scores


def test_integer_weights_equal_repeated_rows():
    y, p, _ = make_scores(0)
    counts = np.arange(len(y)) % 4
    actual = bc.evaluate_scores(y, p, sample_weight=counts)
    expected = bc.evaluate_scores(y.repeat(counts), p.repeat(counts))
    assert_allclose(actual.summary(), expected.summary(), atol=0.005)
    assert_allclose(actual.roc.to_frame(), expected.roc.to_frame())


@parametrize_study(short=12, full=40)
def test_intervals_cover_for_correlated_groups(repeats):
    rates = simulate_grouped_coverage(Population("normal", 0.8), 20, 40, 0.3, repeats=repeats)
    margin = compute_coverage_margin(repeats, 40)
    assert rates["auc, ungrouped"] < 0.7 + margin
    assert rates[["auc", "roc", "observed_expected", "net_benefit"]].min() >= 0.9 - margin


@pytest.mark.long
@pytest.mark.parametrize("copy_count", [1, 4])
def test_group_of_duplicates_counts_as_one_row(copy_count):
    y, p = Population("normal", 0.8).sample(200, np.random.default_rng(0))
    rows = np.arange(len(y)).repeat(copy_count)
    actual, expected = bc.evaluate_scores(y[rows], p[rows], groups=rows), bc.evaluate_scores(y, p)
    assert_allclose(actual.summary().eval("upper - lower"), expected.summary().eval("upper - lower"), rtol=0.2)
