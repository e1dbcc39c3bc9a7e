"""The driver accepts, rejects and records the runs of a sampler."""

from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bayesclf as bc
from bayesclf.fitting.config import InferenceConfig
from bayesclf.fitting.driver import SamplerRun, apply_adjustments, run_sampler
from bayesclf.results.fit_types import SampledFit

from .. import datasets
from ..helpers import make_two_by_two_data


@pytest.fixture(scope="module")
def classifier():
    return bc.LogisticRegression(prior_scale="learn", random_state=0).fit(*datasets.make_numeric_data(100, 3))


@pytest.fixture(scope="module")
def converged_run(classifier):
    return SamplerRun("hmc", {}, classifier.fit_.draws, classifier.fit_.sample_stats, hint="A hint.")


@pytest.fixture(scope="module")
def unconverged_run(classifier, converged_run):
    """Make the first chain disagree with the others on the prior scale."""
    scale = converged_run.draws["prior_scale"].copy()
    scale[: classifier.draws] *= 20
    return converged_run._replace(draws=converged_run.draws | {"prior_scale": scale})


def replay_runs(classifier, *runs):
    fit = classifier.fit_
    return run_sampler((run for run in runs), fit.model, fit.rows, InferenceConfig("auto", fit.shape))


def test_first_converged_run_is_returned(classifier, converged_run, unconverged_run):
    fit = replay_runs(classifier, unconverged_run, converged_run, unconverged_run)
    assert fit.draws is converged_run.draws
    assert [attempt.rejection_reason[:5] for attempt in fit.attempts] == ["R-hat", ""]


def test_last_rejected_run_warns_with_its_hint(classifier, unconverged_run):
    with pytest.warns(bc.ConvergenceWarning, match="R-hat.*A hint"):
        assert replay_runs(classifier, unconverged_run).caution


def test_unreliable_importance_weights_reject_a_run(classifier, converged_run):
    with pytest.warns(bc.ConvergenceWarning, match="importance weights"):
        replay_runs(classifier, converged_run._replace(has_reliable_weights=False))


def test_last_attempt_describes_the_fit(classifier):
    attempt = classifier.fit_.attempts[-1]
    assert (attempt.engine, attempt.rejection_reason) == (classifier.inference_, "")
    assert attempt.diagnostics is classifier.fit_.diagnostics
    assert attempt.tuning["step_size"] == classifier.fit_.sample_stats["step_size"][0, 0]


def test_attempts_are_saved(classifier, tmp_path):
    bc.save(classifier, tmp_path / "model.nc")
    loaded = bc.load(tmp_path / "model.nc").fit_
    assert isinstance(loaded, SampledFit)
    for actual, expected in zip(loaded.attempts, classifier.fit_.attempts, strict=True):
        assert (actual.engine, actual.tuning, actual.draw_count) == (
            expected.engine,
            expected.tuning,
            expected.draw_count,
        )
        assert_array_equal(actual.diagnostics.ess_bulk, expected.diagnostics.ess_bulk)


def test_adjustment_keeps_the_unadjusted_draws(classifier):
    fit = apply_adjustments(classifier.fit_, [lambda draws, rng: draws | {"beta": np.zeros_like(draws["beta"])}])
    assert not fit.draws["beta"].any()
    assert fit.unadjusted_draws is classifier.fit_.draws


def test_identity_adjustment_keeps_the_fit(classifier):
    assert apply_adjustments(classifier.fit_, [lambda draws, rng: draws]) is classifier.fit_


def test_nuts_is_retried_with_smaller_steps_after_a_divergence(monkeypatch):
    rng = np.random.default_rng(0)

    def sample(compiled_model, *, chains, draws, target_accept, **_):
        posterior = xr.Dataset(
            {"beta": (("chain", "draw", "contrast", "design"), rng.normal(size=(chains, draws, 1, 2)))}
        )
        stats = xr.Dataset({"diverging": (("chain", "draw"), np.full((chains, draws), target_accept < 0.95))})
        return Mock(wait=lambda: Mock(posterior=posterior, sample_stats=stats))

    monkeypatch.setattr("nutpie.compile_pymc_model", Mock())
    monkeypatch.setattr("nutpie.sample", sample)
    first, second = bc.LogisticRegression(prior="normal", inference="nuts").fit(*make_two_by_two_data()).fit_.attempts
    assert (first.tuning["target_accept"], first.rejection_reason) == (0.9, "4000 draws diverged")
    assert (second.tuning["target_accept"], second.rejection_reason) == (pytest.approx(0.99), "")
