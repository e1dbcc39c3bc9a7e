"""The standard errors and the simulated coverage of evaluations under survey designs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score

import bayesclf as bc

from .survey_populations import DESIGN, draw_sample, simulate_population

METRICS = ["auc", "brier", "sensitivity"]


def score_rows(rows):
    """Return the probabilities of a fixed model, which knows nothing of the clusters' intercepts and slopes."""
    return expit(-0.8 + 0.55 * rows["x"] + 0.65 * rows["exposed"] + 0.25 * rows["trait"])


@cache
def compute_population_metrics():
    y, scores = simulate_population()["y"], score_rows(simulate_population())
    return roc_auc_score(y, scores), brier_score_loss(y, scores), recall_score(y, scores >= 0.5)


def simulate_metric_coverage(scheme, cluster_count, repeats, design=DESIGN):
    """Return the fraction of samples in which the 95% interval of each of `METRICS` contains its population value."""
    rng, is_covered = np.random.default_rng(cluster_count), []
    for seed in range(repeats):
        sample = draw_sample(scheme, cluster_count, rng)
        result = bc.evaluate_scores(sample["y"], score_rows(sample), X=sample, design=design, random_state=seed)
        pairs = zip(map(result.estimate_metric, METRICS), compute_population_metrics(), strict=True)
        is_covered.append([estimate.lower <= value <= estimate.upper for estimate, value in pairs])
    return pd.Series(np.mean(is_covered, axis=0), METRICS)


def compute_bootstrap_errors(data, design):
    """Return the sd of 20,000 replicates of the Brier score and the accuracy of `data["p"]`, without t tails."""
    result = bc.evaluate_scores(data["y"], data["p"], X=data, design=replace(design, dof=1e9), prob=0.995)
    y, p = result.data.y, result.data.scores[:, 1]
    row_values = (p - y) ** 2, 1.0 * ((p >= 0.5) == y)
    return [result.bootstrap.resample_mean(result.data.resampler, [values])[1].low.std() for values in row_values]
