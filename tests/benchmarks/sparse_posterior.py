"""The default posterior of sparse tables against LogisticRegressionCV, in wall-clock time with default threads."""

import time
import warnings

import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import bayesclf as bc

from ..sparse_data import make_sparse_table
from .results import write_results
from .sparse_tables import HELD_OUT_TABLES, REAL_TABLES
from .timing import measure_fit_seconds, measure_seconds

TUNING_TABLES = REAL_TABLES | {"Artworks": HELD_OUT_TABLES["Artworks"]}  # of the sampler
TABLES = TUNING_TABLES | {name: HELD_OUT_TABLES[name] for name in ["Film ratings", "Tweets, word counts"]}


def fit_posterior(X, y):
    """Return the default fit and its measurements, without the time to compile or load the Numba kernel."""
    with warnings.catch_warnings(action="ignore", category=bc.ConvergenceWarning):
        bc.LogisticRegression(draws=10, random_state=0).fit(*make_sparse_table())
    clf, start = bc.LogisticRegression(random_state=0), time.perf_counter()
    cpu_seconds = measure_fit_seconds(clf, X, y)
    return clf, {
        "Rows": X.shape[0],
        "Columns": X.shape[1],
        "Nonzeros": X.nnz,
        "Seconds": time.perf_counter() - start,
        "CPU seconds": cpu_seconds,
        "Iterations per draw": clf.fit_.attempts[-1].tuning["thinning"],
        "Smallest ESS": round(clf.fit_.diagnostics.min_ess),
        "Largest R-hat": clf.fit_.diagnostics.max_r_hat,
        "Converged": not clf.fit_.caution,
    }


def compare_with_cross_validation(name):
    X, y, X_test, y_test = TABLES[name]()
    peer = LogisticRegressionCV(scoring="neg_log_loss")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        peer_seconds = measure_seconds(lambda: peer.fit(X, y))
    clf, measurements = fit_posterior(X, y)
    loss, peer_loss = (log_loss(y_test, estimator.predict_proba(X_test)) for estimator in (clf, peer))
    return {
        "Table": name,
        "Held out from tuning": name not in TUNING_TABLES,
        **measurements,
        "Time over LogisticRegressionCV's": measurements["Seconds"] / peer_seconds,
        "Log-loss over LogisticRegressionCV's": loss / peer_loss,
    }


def main():
    write_results("sparse_posterior", pd.DataFrame(map(compare_with_cross_validation, TABLES)))


if __name__ == "__main__":
    main()
