"""Coverage of the intervals of group terms and smooths."""

from functools import partial
from itertools import product

from ..coverage_simulation import CURVES, simulate_curve_coverage, simulate_group_coverage
from .coverage_study import Simulation, run_simulations

GROUP_SIZES = [(5, 40, 150), (30, 10, 300), (500, 4, 150)]  # groups, rows in each, samples


def list_simulations():
    for model, (count, size, sample_count) in product(["intercepts", "slopes", "ordinal"], GROUP_SIZES):
        is_slow = model == "slopes" and count > 5
        simulate = partial(simulate_group_coverage, count, size, model)
        yield Simulation(
            f"{model}, {count} groups of {size}", simulate, "bayesclf", sample_count // (3 if is_slow else 1)
        )
    for shape, rows in product(CURVES, [200, 2000]):
        yield Simulation(f"{shape}, {rows} rows", partial(simulate_curve_coverage, shape, rows), sample_count=100)


def main():
    run_simulations("coverage_groups_and_smooths", list_simulations())
