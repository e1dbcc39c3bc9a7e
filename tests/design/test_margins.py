"""A saved distribution holds no single training value, whatever the weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from bayesclf.design.imputation.margins import Margin
from bayesclf.design.scaling import QuantileSketch


@pytest.mark.parametrize("row_count", [7, 100, 5000, 200_000])
@pytest.mark.parametrize("log_weight_sd", [None, 0.5, 5])
def test_margin_contains_no_training_value(row_count, log_weight_sd):
    rng = np.random.default_rng(0)
    values = rng.lognormal(10, 1, row_count)
    weights = log_weight_sd and np.ceil(rng.lognormal(8, log_weight_sd, row_count))
    knots = Margin.from_sketch(QuantileSketch.from_column(values, weights)).steps[0]
    assert not np.isclose(knots[:, None], values, rtol=1e-12, atol=0).any()


def test_margin_follows_the_weighted_distribution():
    values = norm.ppf((np.arange(4000) + 0.5) / 4000)
    margin = Margin.from_sketch(
        QuantileSketch.from_column(values, np.exp(0.5 * values))
    )  # exponential tilting shifts a normal by 0.5
    assert_allclose(margin.to_values(np.array([-1.0, 0, 1])), [-0.5, 0.5, 1.5], atol=0.02)


def test_small_frequency_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=60), rng.integers(1, 5, 60)
    expected = Margin.from_sketch(QuantileSketch.from_column(values.repeat(weights), None))
    assert_allclose(Margin.from_sketch(QuantileSketch.from_column(values, weights)).values, expected.values)
