"""Fit a Parquet table of over 4 GB on a local cluster whose workers have 1 GB each."""

import os
import tempfile
import time

import dask.dataframe as dd
import pandas as pd
from dask.distributed import Client, LocalCluster

import bayesclf as bc
from bayesclf.data import dask

from .. import datasets
from ..helpers import set_fixed_prior
from .timing import get_peak_resident_megabytes, print_table, run_with_timeout

PARTITIONS, ROWS, COLUMNS = 105, 50_000, 100


def write_partitions(directory):
    """Every partition has the same coefficients, and independent noise."""
    size = 0
    X, y = datasets.make_numeric_data(ROWS, COLUMNS)
    for partition_index in range(PARTITIONS):
        frame = pd.DataFrame(
            X + 0.5 * datasets.make_numeric_data(ROWS, COLUMNS, seed=partition_index + 1)[0]
        ).add_prefix("x")
        frame = frame.assign(
            site=pd.cut(frame.pop("x0"), [-99, -1, 1, 99], labels=["low", "mid", "top"]).astype(str), label=y
        )
        frame.to_parquet(f"{directory}/{partition_index:03}.parquet", compression=None, use_dictionary=["site"])
        size += frame.memory_usage(deep=True).sum()
    return size


def get_worker_memory():
    return os.getpid(), get_peak_resident_megabytes()


def fit_on_cluster(estimator_class, workers, directory):
    passes, original = [], dask.map_reduce_partitions
    dask.map_reduce_partitions = lambda *arguments: passes.append(1) or original(*arguments)
    settings = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, **settings) as cluster, Client(cluster) as client:
        before, table, start = (
            dict(client.run(get_worker_memory).values()),
            dd.read_parquet(directory),
            time.perf_counter(),
        )
        clf = set_fixed_prior(estimator_class(random_state=0)).fit(table.drop(columns="label"), table["label"])
        elapsed, after = time.perf_counter() - start, dict(client.run(get_worker_memory).values())
    row = {
        "engine": clf.inference_,
        "seconds": elapsed,
        "passes": len(passes),
        "client MB": get_peak_resident_megabytes(),
    }
    row |= {"worker MB": max(after.values()), "restarts": len(before.keys() - after.keys())}
    return row | {"min ESS": clf.summary()["ess_bulk"].min(), "first estimate": clf.summary()["estimate"].iloc[0]}


def main():
    with tempfile.TemporaryDirectory() as directory:
        byte_count = run_with_timeout(write_partitions, directory, timeout=900)
        print(f"{PARTITIONS * ROWS:,} rows, {byte_count / 1e9:.2f} GB in memory")
        for estimator_class in (bc.QDA, bc.LogisticRegression):
            runs = {
                f"{estimator_class.__name__}, {n} workers": run_with_timeout(
                    fit_on_cluster, estimator_class, n, directory, timeout=1800
                )
                for n in (1, 2)
            }
            print_table(pd.DataFrame(runs.values(), runs.keys()))
