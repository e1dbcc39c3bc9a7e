"""Coverage of the intervals and bands of `evaluate`: on test sets, with groups and weights, and by cross-validation."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import bayesclf as bc

from ..coverage_simulation import simulate_evaluation_coverage
from ..populations import CALIBRATION_METRICS, Population, simulate_coverage, simulate_grouped_coverage
from .coverage_study import Simulation, run_simulations

# Each is a population, and the number of rows in its smaller class.
# `roc_coverage` has 40 populations, for the two quantities that are fast to compute.
TEST_SETS = [
    *((Population("normal", auc), 25) for auc in [0.6, 0.9, 0.99]),
    *((Population(shape, 0.95), 25) for shape in ["heavy tails", "two modes", "ties"]),
    (Population("normal", 0.9, 0.05), 25),
    (Population("heavy tails", 0.75), 100),
    (Population("ties", 0.75), 100),
    (Population("normal", 0.75), 1000),
]
# Each is a population, the number of groups, their mean size, and the correlation within them.
GROUPED_TEST_SETS = {
    "20 groups of 40": (Population("normal", 0.8), 20, 40, 0.3),
    "20 groups of 40, AUC 0.95": (Population("normal", 0.95, 0.2), 20, 40, 0.3),
    "50 groups of 6": (Population("normal", 0.75), 50, 6, 0.5),
    "200 groups of 10": (Population("two modes", 0.8), 200, 10, 0.3),
}
CLASSIFIERS = {
    "logistic": bc.LogisticRegression(prior="normal", inference="map"),
    "LDA": bc.LDA(draws=100, chains=2),
}


def describe_test_set(population, row_count):
    return f"{population.shape}, AUC {population.auc}, prevalence {population.prevalence}, {row_count} events"


def simulate_difference_coverage(row_count, sample_count):
    first, second = Population("normal", 0.7), Population("heavy tails", 0.9, 0.3)
    differences = pd.Series(second.true_values) - pd.Series(first.true_values)
    truth = differences[["auc", "brier", "sensitivity", *CALIBRATION_METRICS]]
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(sample_count):
        (y, p), (other_y, other_p) = first.sample(row_count, rng), second.sample(row_count, rng)
        is_second = np.arange(len(y) + len(other_y)) >= len(y)
        result = bc.evaluate_scores(np.r_[y, other_y], np.r_[p, other_p], by=is_second)
        table = result.differences().loc[True].loc[truth.index]
        is_covered.append((table["lower"] <= truth) & (truth <= table["upper"]))
    return pd.DataFrame(is_covered).mean()


def list_dependent_row_simulations():
    for name, case in GROUPED_TEST_SETS.items():
        yield Simulation(name, partial(simulate_grouped_coverage, *case))
    yield Simulation("difference of two subgroups, 50 events each", partial(simulate_difference_coverage, 50))
    for rows, weights in product((100, 1000), ("survey", "balancing", "informative")):
        simulate = partial(simulate_evaluation_coverage, CLASSIFIERS["LDA"], rows, 5, "spread", weights=weights)
        yield Simulation(f"{weights} weights, {rows} rows", simulate)


def list_fitted_model_simulations():
    signals = {"no": "none", "spread": "spread", "lone": "lone"}
    designs = [(100, 5, "spread"), *((100, 30, label) for label in signals), (1000, 30, "spread")]
    for name, (rows, columns, label) in product(CLASSIFIERS, designs):
        simulate = partial(simulate_evaluation_coverage, CLASSIFIERS[name], rows, columns, signals[label])
        design = f"{name}, {rows} × {columns}, {label} signal"
        yield Simulation(f"cv=5, {design}", partial(simulate, cv=5))
        if name == "LDA":
            yield Simulation(f'uncertainty="both", {design}', partial(simulate, uncertainty="both"))


def main():
    test_sets = (Simulation(describe_test_set(*case), partial(simulate_coverage, *case)) for case in TEST_SETS)
    run_simulations("coverage_test_sets", test_sets)
    run_simulations("coverage_dependent_rows", list_dependent_row_simulations())
    run_simulations("coverage_cross_validation", list_fitted_model_simulations())
