"""Bias and coverage of optimism-corrected metrics, for the performance of the fit in its population."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import bayesclf as bc

from .results import write_results

ROW_COUNT, COEFFICIENTS = 150, np.array([0.8, 0.5, 0.3, 0, 0, 0, 0, 0])


def draw_rows(rng, row_count):
    X = rng.normal(size=(row_count, len(COEFFICIENTS)))
    return X, rng.random(row_count) < expit(X @ COEFFICIENTS - 0.5)


def main(replication_count=60, resample_count=30):
    rng, records = np.random.default_rng(0), []
    population_X, population_y = draw_rows(rng, 20_000)
    for seed in range(replication_count):
        X, y = draw_rows(rng, ROW_COUNT)
        classifier = bc.LogisticRegression(inference="classical").fit(X, y)
        probabilities = classifier.predict_proba(population_X)[:, 1]
        truths = {
            "auc": roc_auc_score(population_y, probabilities),
            "brier": np.mean((probabilities - population_y) ** 2),
        }
        results = {
            "apparent": bc.evaluate(classifier, X, y),
            "bootstrap": bc.evaluate(classifier, X, y, cv="bootstrap", n_resamples=resample_count, random_state=seed),
        }
        for method, result in results.items():
            for metric, truth in truths.items():
                value = getattr(result, metric)
                records.append((metric, method, value.estimate - truth, value.lower <= truth <= value.upper))
    table = pd.DataFrame(records, columns=["metric", "method", "bias", "coverage"])
    write_results("optimism", table.groupby(["metric", "method"], as_index=False).mean())
