"""The MAP estimate on sparse tables: time and test log-loss beside `LogisticRegressionCV`, and a large table."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import bayesclf as bc

from .results import write_results
from .sparse_tables import HELD_OUT_TABLES, REAL_TABLES, simulate_documents
from .timing import get_peak_resident_megabytes

_REPEATS = 3


def time_call(function):
    """Return the result of `function`, and its CPU seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def measure_classifier(classifier, X, y, X_test, y_test):
    """Return the median CPU seconds of a fit, and the test log-loss."""
    seconds = np.median([time_call(lambda: classifier.fit(X, y))[1] for _ in range(_REPEATS)])
    return seconds, log_loss(y_test, classifier.predict_proba(X_test))


def compare_on_table(name, load_table):
    table = load_table()
    seconds, loss = measure_classifier(bc.LogisticRegression(inference="map"), *table)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        warnings.simplefilter("ignore", ConvergenceWarning)
        peer_seconds, peer_loss = measure_classifier(LogisticRegressionCV(scoring="neg_log_loss"), *table)
    return {
        "Table": name,
        "Held out from tuning": name in HELD_OUT_TABLES,
        "Rows": table[0].shape[0],
        "Columns": table[0].shape[1],
        "Seconds": seconds,
        "LogisticRegressionCV seconds": peer_seconds,
        "Time ratio": seconds / peer_seconds,
        "Log-loss": loss,
        "LogisticRegressionCV log-loss": peer_loss,
        "Log-loss ratio": loss / peer_loss,
    }


def measure_large_table(row_count):
    X, y, X_test, y_test = simulate_documents(row_count)
    classifier, fit_seconds = time_call(lambda: bc.LogisticRegression(inference="map").fit(X, y))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "fit.nc"
        loaded, storage_seconds = time_call(lambda: bc.save(classifier, path) or bc.load(path))
    probabilities, prediction_seconds = time_call(lambda: loaded.predict_proba(X))
    np.testing.assert_array_equal(probabilities, classifier.predict_proba(X))
    return {
        "Rows": row_count,
        "Columns": X.shape[1],
        "Nonzeros": X.nnz,
        "Fit seconds": fit_seconds,
        "Prediction seconds": prediction_seconds,
        "Save and load seconds": storage_seconds,
        "Peak process memory (MB)": get_peak_resident_megabytes(),
        "Log-loss": log_loss(y_test, loaded.predict_proba(X_test)),
    }


def main():
    with threadpool_limits(1):
        write_results("sparse_map_large", pd.DataFrame(map(measure_large_table, [25_000, 50_000, 100_000])))
        tables = REAL_TABLES | HELD_OUT_TABLES
        write_results("sparse_map", pd.DataFrame(map(compare_on_table, tables, tables.values(), strict=True)))
