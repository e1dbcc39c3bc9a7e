"""Coverage of 95% intervals under survey designs, and of a random-intercept model under sampling weights."""

from itertools import product

import numpy as np
import pandas as pd

import bayesclf as bc

from ..survey_populations import (
    DESIGN,
    GROUP_SCHEMES,
    GROUP_VALUES,
    SCHEMES,
    compute_census_values,
    draw_group_sample,
    draw_sample,
)
from .coverage_study import SAMPLE_COUNT, summarise_intervals
from .results import write_results

ROWS_PER_CLUSTER = {20: 20, 200: 5}  # by the number of clusters
DRAWS = {"chains": 2, "draws": 500}
LIMITS = ["estimate", "lower", "upper"]


def summarise_quantities(intervals, true_values):
    """Apply `summarise_intervals` to each quantity of `(replication, quantity, 3)` estimates and limits."""
    by_quantity = zip(dict(true_values).items(), np.swapaxes(intervals, 0, 1), strict=True)
    rows = {name: summarise_intervals(values, truth) for (name, truth), values in by_quantity}
    return pd.DataFrame.from_dict(rows, orient="index")


def measure_design_coverage(scheme, cluster_count, inference, replication_count=SAMPLE_COUNT):
    intervals = []
    for seed in range(replication_count):
        sample = draw_sample(scheme, cluster_count, np.random.default_rng(seed), 0, ROWS_PER_CLUSTER[cluster_count])
        classifier = bc.LogisticRegression(
            formula="y ~ .", design=DESIGN, inference=inference, random_state=seed, **DRAWS
        )
        summary = classifier.fit(sample).summary()
        intervals.append(np.vstack([summary[LIMITS], bc.effects(classifier, sample, "exposed")[LIMITS]]))
    return summarise_quantities(intervals, compute_census_values())


def measure_group_coverage(scheme, replication_count=SAMPLE_COUNT):
    intervals = []
    for seed in range(replication_count):
        classifier = bc.LogisticRegression(formula="y ~ x + trait + (1 | group)", random_state=seed, **DRAWS)
        classifier.fit(draw_group_sample(scheme, np.random.default_rng(seed)), sample_weight="weight")
        intervals.append(classifier.summary()[LIMITS])
    return summarise_quantities(intervals, GROUP_VALUES)


def label_rows(table, design, method):
    return table.reset_index(names="quantity").assign(design=design, method=method)


def main():
    methods = {"auto": "bayesclf", "classical": "classical"}
    tables = [
        label_rows(measure_design_coverage(scheme, count, inference), f"{scheme}, {count} clusters", method)
        for count, scheme, (inference, method) in product(ROWS_PER_CLUSTER, SCHEMES, methods.items())
    ]
    for scheme in GROUP_SCHEMES:
        tables.append(label_rows(measure_group_coverage(scheme), f"random intercept, {scheme}", "bayesclf"))
    write_results("coverage_surveys", pd.concat(tables))
