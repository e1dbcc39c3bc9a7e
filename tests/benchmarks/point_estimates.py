"""How many times faster than scikit-learn's fastest solver `fit` plus `predict_proba` is, on one thread."""

import signal
import time
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegressionCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import bayesclf as bc

from .. import datasets
from ..helpers import make_sklearn_logistic
from .results import write_results
from .timing import measure_cpu_seconds

SIZES = [(500, 5), (500, 50), (10_000, 5), (10_000, 50), (10_000, 500), (60_000, 30), (100_000, 50), (1_000_000, 10)]
ROUND_COUNT = 2  # the two sides alternate, since the machine's speed drifts
STRENGTHS = {"covariance_strength": 10, "mean_strength": 1}  # "map" has a fixed prior; "auto" learns its own
MAX_REPEATED_SECONDS = 1.5  # a slower peer is timed in one round only
MAX_CROSS_VALIDATED_CELLS = 2_000_000
MIN_LIMITED_KNN_ROWS, KNN_QUERY_COUNT = 60_000, 5000  # scikit-learn would take minutes to predict all rows
MIN_POWER, MAX_POWER, PILOT_ROWS = 4, 10, 20_000  # of the search for the tolerance 10 ** -power
ACCURACY = 1e-6  # in probability


def fit_and_predict(clf, X, y, row_count=None):
    """Fit all rows, and predict the first `row_count`, by default all."""
    return clf.fit(X, y).predict_proba(X if row_count is None else X[:row_count])


def make_logistic_peer(solver, is_scaled, power):
    peer = make_sklearn_logistic(solver=solver, tol=10.0**-power).set_params(max_iter=300)
    return make_pipeline(StandardScaler(), peer) if is_scaled else peer


def raise_timeout(*_):
    raise TimeoutError


@contextmanager
def limit_cpu_time(timeout):
    """Abandon the block after `timeout` seconds of CPU time."""
    previous_handler = signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        with suppress(TimeoutError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)


def search_logistic_settings(X, y, candidates):
    """Return the `candidates` that reach the optimum in about the best time, fastest first.

    A candidate is a solver, whether to scale, and the power of a tolerance, which is raised until it is sufficient.
    """
    exact, seconds = fit_and_predict(bc.LogisticRegression(inference="classical"), X, y), {}
    for solver, is_scaled, min_power in candidates:
        for power in range(min_power, MAX_POWER + 1):
            start, error = time.process_time(), None
            with limit_cpu_time(1.3 * min(seconds.values(), default=600) + 0.02):
                error = np.abs(fit_and_predict(make_logistic_peer(solver, is_scaled, power), X, y) - exact).max()
            if error is not None and error < ACCURACY:
                seconds[solver, is_scaled, power] = time.process_time() - start
            if error is None or error < ACCURACY:
                break
    return sorted(seconds, key=seconds.get)


@threadpool_limits.wrap(limits=1)
def list_logistic_peers(X, y):
    """Return the fastest solvers, each at the loosest tolerance that reaches the optimum."""
    candidates = list(product(["lbfgs", "newton-cholesky", "newton-cg"], [False, True], [MIN_POWER]))
    if len(y) > 2 * PILOT_ROWS:  # the tolerances apply to the mean gradient, so a subsample gives about the same ones
        pilot = search_logistic_settings(X[:PILOT_ROWS], y[:PILOT_ROWS], candidates)
        candidates = [(solver, is_scaled, power - 1) for solver, is_scaled, power in pilot[:3]]
    return [make_logistic_peer(*settings) for settings in search_logistic_settings(X, y, candidates)[:2]]


FAMILIES = {
    "logistic": (partial(bc.LogisticRegression, prior="normal"), 2, list_logistic_peers),
    "softmax": (partial(bc.SoftmaxRegression, prior="normal"), 3, list_logistic_peers),
    "LDA": (bc.LDA, 3, lambda *_: [LinearDiscriminantAnalysis(solver=solver) for solver in ("lsqr", "svd")]),
    "QDA": (bc.QDA, 3, lambda *_: [QuadraticDiscriminantAnalysis(solver=solver) for solver in ("eigen", "svd")]),
    "naive Bayes": (bc.NaiveBayes, 3, lambda *_: [GaussianNB()]),
    "KNN": (
        partial(bc.KNN, n_neighbors=5),
        3,
        lambda *_: [make_pipeline(StandardScaler(), KNeighborsClassifier())],
    ),
}


def simulate_data(rows, columns, classes):
    return datasets.make_numeric_data(rows, columns, classes, seed=1, correlation=0.3)


def load_spam(_):
    return datasets.load_complete_cases("DAAG", "spam7", "yesno")


def load_diamonds(classes):
    X, y = datasets.load_complete_cases("ggplot2", "diamonds", "cut", drop=["color", "clarity"])
    return X, y == "Ideal" if classes == 2 else y


DATASET_LOADERS = {f"{rows:,} x {columns}": partial(simulate_data, rows, columns) for rows, columns in SIZES}
DATASET_LOADERS |= {"spam7": load_spam, "diamonds": load_diamonds}  # DataFrames that nothing was tuned on


def compare_times(name, classifiers, peers, X, y):
    """Yield the result of each of `classifiers`. The fastest peer's time is `speed ratio` times its own."""
    row_count = KNN_QUERY_COUNT if name == "KNN" and len(y) >= MIN_LIMITED_KNN_ROWS else None
    runs = [partial(fit_and_predict, estimator, X, y, row_count) for estimator in (*classifiers, *peers)]
    times = np.array([measure_cpu_seconds(run, 0.05) for run in runs])
    peer_index = len(classifiers) + times[len(classifiers) :].argmin()
    for index in (*range(len(classifiers)), peer_index) * (ROUND_COUNT - 1):
        if times[peer_index] < MAX_REPEATED_SECONDS:
            times[index] = min(times[index], measure_cpu_seconds(runs[index], 0.05))
    for clf, seconds in zip(classifiers, times, strict=False):
        yield {
            "predicted rows": row_count or len(y),
            "classifier": name,
            "inference": clf.inference,
            "seconds": seconds,
            "scikit-learn seconds": times[peer_index],
            "speed ratio": times[peer_index] / seconds,
        }


def list_results(name, X, y):
    estimator_class, _, list_peers = FAMILIES[name]
    inferences = {"logistic": ["classical", "map"], "softmax": ["classical", "map"], "KNN": ["classical"]}
    strengths = {"map": STRENGTHS} if hasattr(estimator_class, "mean_strength") else {}
    classifiers = [
        estimator_class(inference=inference, **strengths.get(inference, {}))
        for inference in inferences.get(name, ["classical", "map", "auto"])
    ]
    yield from compare_times(name, classifiers, list_peers(X, y), X, y)
    if name == "logistic" and X.size <= MAX_CROSS_VALIDATED_CELLS:  # both sides estimate the scale of the prior
        peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))
        clf = bc.LogisticRegression(prior="shrinkage", inference="map")
        yield from compare_times("logistic, tuned prior", [clf], [peer], X, y)


def main(names=FAMILIES, inputs=DATASET_LOADERS):
    warnings.simplefilter("ignore")
    results = []
    for name, (label, load) in product(names, inputs.items()):
        X, y = load(FAMILIES[name][1])
        results += [{"data": label, "rows": len(y)} | result for result in list_results(name, X, y)]
    write_results("point_estimates", pd.DataFrame(results))
