"""Coverage of the simultaneous ROC band and of the AUC's interval, and their sizes beside rocci's and DeLong's."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import rocci
from joblib import Parallel, delayed

import bayesclf as bc

from ..populations import Population, compute_delong_width
from .coverage_study import SAMPLE_COUNT
from .metric_coverage import describe_test_set
from .results import write_results

PEER_SAMPLE_COUNT = 10
# Each is a population, and the number of rows in its smaller class.
TEST_SETS = [
    *((Population("normal", auc), rows) for auc, rows in product([0.6, 0.75, 0.9, 0.99], [25, 100, 300, 1000])),
    *(
        (Population(shape, auc), rows)
        for shape, auc, rows in product(["heavy tails", "two modes", "ties"], [0.75, 0.95], [25, 100, 1000])
    ),
    *((Population("normal", auc, 0.05), rows) for auc, rows in product([0.75, 0.9, 0.99], [25, 50])),
]


def simulate_setting(population, row_count, seed):
    warnings.simplefilter("ignore", rocci.RocciWarning)
    rng, is_covered, sizes, peer_sizes = np.random.default_rng(seed), [], [], []
    for index in range(SAMPLE_COUNT):
        y, scores = population.sample(row_count, rng)
        result = bc.evaluate_scores(y, scores, random_state=index)
        roc, auc = result.roc, result.auc
        is_covered.append([population.check_roc_coverage(roc), auc.lower <= population.true_values["auc"] <= auc.upper])
        if index < PEER_SAMPLE_COUNT:
            sizes.append([np.trapezoid(roc.upper - roc.lower, roc.fpr), auc.upper - auc.lower])
            peer_sizes.append(
                [rocci.roc_band(y, scores, random_state=index).band_area, compute_delong_width(y, scores)]
            )
    return pd.DataFrame(
        {
            "design": describe_test_set(population, row_count),
            "quantity": ["ROC band", "AUC"],
            "method": "bayesclf",
            "samples": SAMPLE_COUNT,
            "coverage": 100 * np.mean(is_covered, axis=0),
            "width / peer's": np.mean(sizes, axis=0) / np.mean(peer_sizes, axis=0),
        }
    )


def main():
    jobs = (delayed(simulate_setting)(*setting, seed) for seed, setting in enumerate(TEST_SETS))
    write_results("coverage_roc", pd.concat(Parallel(n_jobs=-1)(jobs)))
