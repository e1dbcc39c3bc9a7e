"""Data and assertions for the tests of `partial_fit` and Dask."""

import dask.dataframe as dd
import numpy as np
from numpy.testing import assert_allclose

import bayesclf as bc

from .helpers import make_data_for


def make_sorted_table(estimator_class, row_count=300):
    """Return features, `y` and `weight`, sorted so that batches lack levels and classes.

    One column has a large offset, and one has two values.
    """
    X, y = make_data_for(estimator_class, row_count)
    X = X.assign(x1=X["x1"] + 1e9, pair=np.where(np.arange(row_count) % 5, 3.0, 8.0))
    if estimator_class is bc.NaiveBayes:
        X = X.assign(x2=X["x2"].mask(X["x0"] == "low"), x0=X["x0"].mask(np.arange(row_count) % 7 == 0))
    return X.assign(y=y, weight=np.arange(row_count) % 3).sort_values(["y", "x0"], ascending=False, ignore_index=True)


def make_sampling_weight_table(estimator_class):
    """Return a sorted table whose weights are integers in the first half only."""
    table = make_sorted_table(estimator_class)
    return table.assign(weight=np.where(np.arange(300) < 150, 2000, 1000.5 + table["weight"]))


def split_table(table):
    """Return `X`, `y` and `sample_weight`."""
    return table.drop(columns=["y", "weight"]), table["y"], table["weight"]


def write_partitions(table, output_directory):
    """Write `table` as Parquet files, of which two are empty and one has a single row, and open them with Dask."""
    for index, partition in enumerate([table[:0], table[:1], table[1:120], table[:0], table[120:]]):
        partition.to_parquet(output_directory / f"{index}.parquet", index=True)
    return dd.read_parquet(output_directory)


def assert_same_fit(expected, actual, X):
    assert actual.classes_.tolist() == expected.classes_.tolist()
    assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-9, rtol=0)
    assert_allclose(actual.summary().iloc[:, :2], expected.summary().iloc[:, :2], rtol=1e-9, atol=1e-9)
