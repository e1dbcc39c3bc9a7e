"""Coverage of the exact models' posteriors, of fits under sampling weights, and of `effects` and `explain`."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import bayesclf as bc

from ..coverage_simulation import simulate_fit_coverage
from .coverage_study import Simulation, run_simulations

EFFECT_SCALES = {"difference": (float, float), "ratio": (np.log, np.exp), "odds ratio": (logit, np.exp)}


def simulate_named_quantities(*design, **options):
    """Return the coverage of the first feature's parameter and of `predict_interval`, and no mean over parameters."""
    results = simulate_fit_coverage(*design, **options).drop(["summary", "summary width"], errors="ignore")
    return results.rename({"first effect": "first feature", "effect width": "first feature width"})


def list_exact_model_simulations():
    signals = {
        bc.LDA: ["spread", "lone"],
        bc.QDA: ["lone", "uneven"],
        bc.NaiveBayes: ["lone", "uneven"],
        bc.LinearProbability: ["spread"],
        bc.ContingencyTable: ["spread"],
        bc.KNN: ["spread"],
    }
    for estimator_class, (rows, columns) in product(signals, [(100, 5), (100, 30), (1000, 5)]):
        for signal in signals[estimator_class]:
            simulate = partial(simulate_named_quantities, estimator_class, rows, columns, signal)
            yield Simulation(f"{estimator_class.__name__}, {rows} × {columns}, {signal}", simulate)
    simulate = partial(simulate_named_quantities, bc.LDA, 100, 30, "lone", correlation=0.5)
    yield Simulation("LDA, 100 × 30, lone, correlated", simulate)


def list_weighted_simulations():
    estimator_classes = [bc.LogisticRegression, bc.LDA, bc.QDA, bc.NaiveBayes]
    for estimator_class, weights in product(estimator_classes, ["survey", "balancing", "informative"]):
        simulate = partial(simulate_named_quantities, estimator_class, 300, 5, "spread", weights=weights)
        yield Simulation(f"{estimator_class.__name__}, {weights} weights", simulate)


def compute_true_probability(X):
    return expit(0.8 * X["x"] - 0.4 * X["z"] + 0.7 * (X["arm"] == "b") - 1)


def check_effect_coverage(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "z"]).assign(arm=rng.choice(["a", "b"], row_count))
    clf = bc.LogisticRegression(random_state=seed).fit(X, rng.random(row_count) < compute_true_probability(X))
    contrasts, is_covered = {"x": X["x"].quantile([0.25, 0.75]), "arm": ["a", "b"]}, {}
    for kind, (link, inverse_link) in EFFECT_SCALES.items():
        table = bc.effects(clf, X, list(contrasts), kind=kind)
        for (name, values), limits in zip(contrasts.items(), table.itertuples(), strict=True):
            before, after = (link(compute_true_probability(X.assign(**{name: value})).mean()) for value in values)
            is_covered[f"{kind} for {name}"] = limits.lower <= inverse_link(after - before) <= limits.upper
    contribution, expected = bc.explain(clf, X[:1]).loc[(0, "x")], 0.8 * (X["x"][0] - X["x"].mean())
    return is_covered | {"contribution of x": contribution["lower"] <= expected <= contribution["upper"]}


def simulate_effect_coverage(row_count, sample_count):
    return pd.DataFrame(check_effect_coverage(row_count, seed) for seed in range(sample_count)).mean()


def main():
    run_simulations("coverage_exact_models", list_exact_model_simulations())
    run_simulations("coverage_weights", list_weighted_simulations())
    effects = (Simulation(f"{rows} rows", partial(simulate_effect_coverage, rows)) for rows in (200, 1000))
    run_simulations("coverage_effects", effects)
