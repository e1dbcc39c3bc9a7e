"""The rate at which joint tests reject at the 5% level, where each tested term is truly 0."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesclf as bc

from .results import write_results

TERMS = ["factor", "x:group", "s(x)"]
_FIXED_TERMS = "y ~ factor + x * group"
_DESIGN = bc.SurveyDesign(weights="weight", strata="stratum", clusters="cluster")
_ROW_COUNT, _STRATUM_COUNT = 600, 4
# The number of clusters, or None for independent rows; `inference`; whether x has a smooth; the replications.
SCENARIOS = [
    (cluster_count, *fit)
    for cluster_count in (None, 20, 100)
    for fit in (("classical", False, 1000), ("auto", True, 300))
] + [(20, "laplace", True, 400), (100, "laplace", True, 400)]


def simulate_sample(cluster_count, rng):
    """Return rows in which `factor`, `x:group` and the non-linear part of `x` have no effect.

    A cluster shifts the probability of each level of `factor` and of `group`, by amounts that average to 0. So the
    population-averaged model is exactly logistic, and the rows of a cluster are correlated.
    """
    x, factor, group = rng.normal(size=_ROW_COUNT), rng.integers(4, size=_ROW_COUNT), rng.integers(3, size=_ROW_COUNT)
    probability = expit(-0.5 + 0.6 * x + 0.3 * group)
    data = pd.DataFrame({"x": x, "factor": np.array(list("abcd"))[factor], "group": np.array(list("pqr"))[group]})
    if cluster_count is not None:
        cluster = np.arange(_ROW_COUNT) % cluster_count
        shifts = rng.uniform(-1, 1, (3, cluster_count, 4))
        shift = (shifts[0, cluster, factor] + shifts[1, cluster, group] * np.tanh(x) + shifts[2, cluster, 0]) / 3
        probability += 2 * shift.clip(-0.5, 0.5) * np.minimum(probability, 1 - probability)
        weight = rng.uniform(1, 3, _ROW_COUNT) * (1 + cluster % _STRATUM_COUNT / 3)
        data = data.assign(cluster=cluster, stratum=cluster % _STRATUM_COUNT, weight=weight)
    return data.assign(y=(rng.random(_ROW_COUNT) < probability).astype(int))


def compute_rejection_rates(cluster_count, inference, has_smooth, repeats):
    """Return the fraction of `repeats` samples in which each of `TERMS` has a tail probability below 0.05."""
    rng, probabilities = np.random.default_rng([cluster_count or 0, has_smooth]), []
    clf = bc.LogisticRegression(
        formula=_FIXED_TERMS + " + s(x)" * has_smooth, inference=inference, design=cluster_count and _DESIGN, draws=250
    )
    for seed in range(repeats):
        with warnings.catch_warnings(action="ignore", category=bc.ConvergenceWarning):
            clf.set_params(random_state=seed).fit(simulate_sample(cluster_count, rng))
        probabilities.append(bc.compute_joint_tests(clf).iloc[:, -1].filter(TERMS))
    return (pd.DataFrame(probabilities) < 0.05).mean()


def main():
    rows = [
        {"clusters": scenario[0], "inference": scenario[1], "samples": scenario[3]}
        | (100 * compute_rejection_rates(*scenario)).to_dict()
        for scenario in SCENARIOS
    ]
    write_results("joint_test_size", pd.DataFrame(rows))
