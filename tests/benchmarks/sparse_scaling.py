"""The CPU time and memory of the default sparse posterior on one thread, as the number of nonzeros grows."""

from concurrent.futures import ProcessPoolExecutor

import pandas as pd
from threadpoolctl import threadpool_limits

from .results import write_results
from .sparse_posterior import fit_posterior
from .sparse_tables import simulate_documents
from .timing import get_peak_resident_megabytes

SIZE_DIVISORS = (16, 4, 1)  # of 100,000 rows and 50,000 columns


def measure_scaling(divisor):
    """Fit simulated documents. The peak memory is that of the process, so each size needs a new one."""
    with threadpool_limits(1):
        _, measurements = fit_posterior(*simulate_documents(100_000 // divisor, 50_000 // divisor)[:2])
    del measurements["Seconds"]
    return measurements | {
        "Microseconds per nonzero": 1e6 * measurements["CPU seconds"] / measurements["Nonzeros"],
        "Peak memory (GB)": get_peak_resident_megabytes() / 1000,
    }


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        write_results("sparse_posterior_scaling", pd.DataFrame(executor.map(measure_scaling, SIZE_DIVISORS)))
