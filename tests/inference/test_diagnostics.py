"""Convergence diagnostics, against ArviZ and their definitions."""

from functools import partial

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesclf as bc
from bayesclf.inference.diagnostics import compute_diagnostics

from ..helpers import make_two_by_two_data


@given(st.integers(0, 1000), st.sampled_from([40, 101]), st.sampled_from([0, 6]))
def test_diagnostics_equal_arviz(seed, length, decimals):
    draws = np.random.default_rng(seed).standard_normal((4, length, 3)).cumsum(1).round(decimals)
    actual, series = compute_diagnostics(draws, {}), np.moveaxis(draws, 2, 0)
    assert_allclose(actual.ess_bulk, array_stats.ess(series, method="bulk"))
    assert_allclose(actual.ess_tail, array_stats.ess(series, method="tail", prob=(0.05, 0.95)))
    assert_allclose(actual.r_hat, array_stats.rhat(series))


@given(st.integers(0, 2**16), st.floats(0, 2))
def test_nested_r_hat_equals_arviz(seed, shift):
    subchains = np.random.default_rng(seed).normal(size=(32, 50))
    subchains[:8] += shift
    scores = array_stats._z_scale(subchains)
    expected = array_stats.rhat_nested(scores, np.arange(4).repeat(8), method="identity")
    actual = compute_diagnostics(subchains.reshape(4, 400, 1), {}, subchain_length=50).max_nested_r_hat
    assert actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("corrupt", [lambda draws: draws + 0.5, lambda draws: 2 * draws], ids=["mean", "sd"])
def test_screening_finds_one_unconverged_unreported_parameter(corrupt):
    rng = np.random.default_rng(0)
    reported, unreported = rng.normal(size=(4, 1000, 2)), rng.normal(size=(4, 1000, 300))
    assert not compute_diagnostics(reported, {}, unreported).list_failed_checks()
    unreported[2, :, 123] = corrupt(unreported[2, :, 123])
    expected = array_stats.rhat(unreported[..., 123])
    assert compute_diagnostics(reported, {}, unreported).max_r_hat == pytest.approx(expected)


@pytest.fixture(scope="module")
def nuts_fit():
    return bc.LogisticRegression(inference="nuts", random_state=0).fit(*make_two_by_two_data()).fit_


@pytest.mark.long
def test_nuts_bfmi_equals_its_definition(nuts_fit):
    energy = nuts_fit.sample_stats["energy"]
    expected = (np.diff(energy) ** 2).mean(1) / energy.var(1, ddof=1)
    assert nuts_fit.diagnostics.min_bfmi == pytest.approx(expected.min(), rel=0.01)
    assert expected.min() > 0.5


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [("energy", partial(np.cumsum, axis=1), "E-BFMI"), ("maxdepth_reached", np.ones_like, "tree depth")],
)
def test_corrupted_nuts_statistic_fails_its_check(name, corrupt, message, nuts_fit):
    draws, stats = nuts_fit.summary_draws, nuts_fit.sample_stats
    assert message not in " ".join(compute_diagnostics(draws, stats).list_failed_checks())
    assert message in " ".join(compute_diagnostics(draws, stats | {name: corrupt(stats[name])}).list_failed_checks())
