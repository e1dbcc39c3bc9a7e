"""A simulated finite population of clusters, and three ways to sample it."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesclf as bc

from .helpers import make_sklearn_logistic

SCHEMES = ("stratified", "clustered", "informative")
FEATURES = ["x", "exposed", "trait"]  # `trait` is constant within a cluster
DESIGN = bc.SurveyDesign(weights="weight", strata="stratum", clusters="cluster")
_STRATUM_SIZES, _CLUSTER_SIZE = np.array([2000, 1000, 600, 400]), 60


@cache
def simulate_population(seed=0):
    """Return 4,000 clusters of 60 rows in 4 strata. Clusters differ in their intercept and the slope of `exposed`."""
    rng, cluster_count = np.random.default_rng(seed), _STRATUM_SIZES.sum()
    cluster = np.repeat(np.arange(cluster_count), _CLUSTER_SIZE)
    stratum = np.repeat(np.arange(len(_STRATUM_SIZES)), _STRATUM_SIZES)[cluster]
    intercept, slope, trait, x_mean, propensity = rng.normal(size=(5, cluster_count))[:, cluster]
    x = 0.5 * x_mean + rng.normal(size=len(cluster))
    exposed = (rng.random(len(cluster)) < expit(0.7 * propensity)).astype(int)
    log_odds = -1.2 + 0.4 * stratum + 0.8 * intercept + 0.6 * x + (0.7 + 0.5 * slope) * exposed + 0.3 * trait
    y = (rng.random(len(cluster)) < expit(log_odds)).astype(int)
    return pd.DataFrame({"stratum": stratum, "cluster": cluster, "x": x, "exposed": exposed, "trait": trait, "y": y})


@cache
def compute_census_values(seed=0):
    """Return the population's maximum-likelihood coefficients, and as "effect" the risk difference of `exposed`."""
    population = simulate_population(seed)
    X = population[FEATURES]
    model = make_sklearn_logistic().fit(X, population["y"])
    before, after = (model.predict_proba(X.assign(exposed=value))[:, 1].mean() for value in (0, 1))
    coefficients = dict(zip(["intercept", *FEATURES], np.r_[model.intercept_, model.coef_[0]], strict=True))
    return coefficients | {"effect": after - before}


def draw_sample(scheme, cluster_count, rng, seed=0, rows_per_cluster=20):
    """Sample `cluster_count` clusters with replacement, then about `rows_per_cluster` rows of each, for `DESIGN`.

    "clustered" has one stratum and equal weights. "stratified" takes equally many clusters from each of four unequal
    strata. "informative" also favours clusters with many events, and events twice over other rows.
    """
    population = simulate_population(seed)
    y = population["y"].to_numpy().reshape(-1, _CLUSTER_SIZE)
    strata = population["stratum"].to_numpy()[::_CLUSTER_SIZE] * (scheme != "clustered")
    size_measure = 0.2 + y.mean(1) if scheme == "informative" else np.ones(len(y))
    probability = size_measure / np.bincount(strata, size_measure)[strata]
    per_stratum = cluster_count // (strata.max() + 1)
    members = [np.flatnonzero(strata == stratum) for stratum in range(strata.max() + 1)]
    clusters = np.concatenate([rng.choice(indices, per_stratum, p=probability[indices]) for indices in members])
    row_measure = 1 + y[clusters] * (scheme == "informative")
    row_probability = rows_per_cluster * row_measure / row_measure.sum(1, keepdims=True)
    draws, rows = np.nonzero(rng.random(row_probability.shape) < row_probability)
    sample = population.iloc[clusters[draws] * _CLUSTER_SIZE + rows].reset_index(drop=True)
    weight = 1 / (per_stratum * probability[clusters[draws]] * row_probability[draws, rows])
    return sample.assign(stratum=strata[clusters[draws]], cluster=draws, weight=weight)


GROUP_SCHEMES = ("group weights", "oversampled groups", "row weights")
GROUP_VALUES = {"intercept": -1, "x": 0.5, "trait": 0, "sd(1|group)": 1}


def draw_group_sample(scheme, rng):
    """Return about 100 groups of 10 rows from the random-intercept model of `GROUP_VALUES`, with a `weight` column.

    "oversampled groups" takes groups with a positive intercept four times as often. The other two schemes have
    uninformative lognormal weights, for each group or for each row.
    """
    intercepts = rng.normal(size=400)
    probability = np.where(intercepts > 0, 0.4, 0.1) if scheme == "oversampled groups" else np.full(400, 0.25)
    group = np.repeat(np.flatnonzero(rng.random(400) < probability), 10)
    x, trait = rng.normal(size=len(group)), rng.normal(size=400)[group]
    weights = {
        "group weights": rng.lognormal(size=400)[group],
        "oversampled groups": 1 / probability[group],
        "row weights": rng.lognormal(size=len(group)),
    }
    y = (rng.random(len(group)) < expit(-1 + 0.5 * x + intercepts[group])).astype(int)
    return pd.DataFrame({"group": group, "x": x, "trait": trait, "weight": weights[scheme], "y": y})
