"""The data files that the benchmarks write, from which the manual generates its tables and plots."""

from pathlib import Path

from .timing import print_table

RESULTS_DIRECTORY = Path(__file__).parents[2] / "docs" / "results"


def write_results(name, table):
    """Print `table`, and write it to `docs/results/<name>.csv`.

    A table has one row for each case and one value in each cell. Its index is not written.
    """
    print_table(table)
    table.to_csv(RESULTS_DIRECTORY / f"{name}.csv", index=False, float_format="%.4g")
