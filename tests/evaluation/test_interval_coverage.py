"""Simulated coverage of the intervals of fits and of evaluations."""

import pytest

import bayesclf as bc

from ..coverage_simulation import simulate_evaluation_coverage, simulate_fit_coverage
from ..helpers import (
    compute_coverage_margin,
    parametrize_study,
)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.NaiveBayes])
@parametrize_study(short=15, full=60)
def test_intervals_cover_many_small_effects(estimator_class, repeats):
    rates = simulate_fit_coverage(estimator_class, 100, 30, "spread", repeats)
    assert rates[["summary", "probability"]].min() > 0.92 - compute_coverage_margin(repeats, 60)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.NaiveBayes])
@parametrize_study(short=25, full=100)
def test_interval_covers_single_large_effect(estimator_class, repeats):
    rates = simulate_fit_coverage(estimator_class, 100, 30, "lone", repeats)
    assert rates["first effect"] >= 0.88 - compute_coverage_margin(repeats, 100)


@pytest.mark.long
def test_knn_intervals_cover():
    assert simulate_fit_coverage(bc.KNN, 300, 5, "lone", 5)["probability"] > 0.9


@parametrize_study(short=20, full=100)
def test_cross_validation_intervals_cover_for_overfitted_model(repeats):
    rates = simulate_evaluation_coverage(bc.LogisticRegression(inference="map"), 100, 30, "spread", repeats, cv=5)
    assert rates[["auc", "log_loss"]].min() >= 0.9 - compute_coverage_margin(repeats, 100)


@parametrize_study(short=12, full=40)
def test_uncertainty_both_covers_posterior_draw(repeats):
    rates = simulate_evaluation_coverage(bc.LDA(draws=100, chains=2), 100, 30, "spread", repeats, uncertainty="both")
    assert rates[["auc", "log_loss"]].min() >= 0.9 - compute_coverage_margin(repeats, 40)


@pytest.mark.parametrize("weights", ["survey", "balancing", "informative"])
@parametrize_study(short=12, full=60)
def test_coefficient_intervals_cover_under_sampling_weights(weights, repeats):
    rates = simulate_fit_coverage(bc.LogisticRegression, 400, 5, "spread", repeats, weights)
    margin = compute_coverage_margin(repeats, 60)
    assert 0.91 - margin < rates["summary"] < 0.99 + margin


@pytest.mark.parametrize("weights", ["survey", "balancing", "informative"])
@parametrize_study(short=12, full=60)
def test_metric_intervals_cover_under_sampling_weights(weights, repeats):
    rates = simulate_evaluation_coverage(bc.LDA(), 400, 5, "spread", repeats, weights)
    assert rates[["auc", "log_loss", "accuracy"]].mean() > 0.91 - compute_coverage_margin(repeats, 60)
