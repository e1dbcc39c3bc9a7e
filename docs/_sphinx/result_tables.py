"""Tables and plots of the data files in docs/results, which the benchmarks write."""

from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pandas.io.formats.style import Styler

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
COVERAGE_GOAL = 92


def load_results(name: str) -> pd.DataFrame:
    """Read `docs/results/<name>.csv`."""
    return pd.read_csv(RESULTS_DIRECTORY / f"{name}.csv")


def _format_cell(value: object) -> str:
    if not isinstance(value, float | int) or isinstance(value, bool):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def format_results(table: pd.DataFrame, misses: dict[str, Callable[[float], bool]] | None = None) -> Styler:
    """Format `table` to three digits. `misses` maps a column to a predicate for the values to show in bold."""
    styler = table.style.format(_format_cell, na_rep="", escape="html").hide(axis="index")
    for column, is_miss in (misses or {}).items():
        styler.map(lambda value, is_miss=is_miss: "font-weight: bold" if is_miss(value) else "", subset=[column])
    return styler.set_table_attributes('class="dataframe"')


def format_coverage(name: str, columns: str = "quantity", rows: tuple[str, ...] = ("design",)) -> Styler:
    """Tabulate a simulation's coverage, with a column for each value of `columns`, and misses in bold."""
    table = load_results(name).pivot_table("coverage", list(rows), columns, sort=False)
    misses = dict.fromkeys(table, lambda coverage: coverage < COVERAGE_GOAL)
    return format_results(table.rename_axis(columns=None).reset_index(), misses)


def load_default_coverage(titles: dict[str, str]) -> pd.DataFrame:
    """Stack the coverage under default settings. `titles` maps the names of data files to those of their studies."""
    tables = [load_results(name).assign(study=title) for name, title in titles.items()]
    return pd.concat(tables).query("method == 'bayesclf'")[["study", "design", "quantity", "samples", "coverage"]]


def plot_coverage(table: pd.DataFrame) -> None:
    """Draw one point for each row of the result of `load_default_coverage`."""
    positions, studies = pd.factorize(table["study"])
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
    colors = np.where(table["coverage"] < COVERAGE_GOAL, "#d55e00", "#0072b2")
    _, ax = plt.subplots(figsize=(8, 0.4 * len(studies) + 1), layout="constrained")
    ax.axvline(95, color="black", linewidth=0.8)
    ax.axvline(COVERAGE_GOAL, color="grey", linewidth=0.8, linestyle="--")
    ax.scatter(table["coverage"], positions + jitter, s=14, c=colors, alpha=0.6, linewidths=0)
    ax.set_yticks(range(len(studies)), studies)
    ax.set(xlabel="Coverage of the 95% interval (%)", ylim=(len(studies) - 0.5, -0.5))
