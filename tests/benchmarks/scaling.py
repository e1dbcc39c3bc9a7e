"""The time of the slowest calls, and the growth of time and memory with ten times the input."""

import copy
import warnings
from timeit import timeit

import numpy as np
import pandas as pd

import bayesclf as bc

from .. import datasets
from .timing import measure_peak_megabytes, measure_seconds, print_table


def make_many_class_data(rows, classes, columns=5):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return rng.standard_normal((classes, columns))[y] + rng.standard_normal((rows, columns)), y


def make_sign_data(rows, columns):
    X, y = datasets.make_mixed_data(rows, columns)
    return X.assign(**np.sign(X.select_dtypes(float))), y


def make_fit_call(estimator_class, table, weight=None, **settings):
    return lambda: estimator_class(random_state=0, **settings).fit(*table, weight)


def make_method_call(estimator_class, table, function, **settings):
    """Each call gets a copy of the fit, which has nothing cached."""
    clf = make_fit_call(estimator_class, table, **settings)()
    return lambda: function(copy.deepcopy(clf), *table)


def _summarise(clf, *_):
    return clf.summary()


def _predict_intervals(clf, X, _):
    return clf.predict_interval(X)


def _compute_loo(clf, *_):
    return clf.loo()


def _evaluate(clf, X, y):
    return str(bc.evaluate(clf, X, y))


def _make_predict_call(estimator_class, table, weight=None, **settings):
    return lambda: make_fit_call(estimator_class, table, weight, **settings)().predict_proba(table[0])


def _make_batch_call(rows):
    X, y = make_sign_data(rows, 30)

    def function():
        clf = bc.ContingencyTable()
        for start in range(0, rows, 1000):
            clf.partial_fit(X[start : start + 1000], y[start : start + 1000])
        return clf.predict_proba(X[:1])

    return function


def _make_fractional_weight_call(rows):
    return _make_predict_call(bc.KNN, datasets.make_numeric_data(rows, 5), np.full(rows, 100 / rows), weights="counts")


def _make_group_fit_call(count):
    return make_fit_call(
        bc.LogisticRegression, datasets.make_site_data(10 * count, count), formula="~ x1 + x2 + (1 | site)"
    )


Logistic, Softmax, make_mixed_data = bc.LogisticRegression, bc.SoftmaxRegression, datasets.make_mixed_data
SLOW_CALLS = {  # each makes the call to be timed
    "LDA, 1,000 x 500: summary": lambda: make_method_call(bc.LDA, make_mixed_data(1000, 500), _summarise),
    "LDA, 1,000 x 500: intervals": lambda: make_method_call(bc.LDA, make_mixed_data(1000, 500), _predict_intervals),
    "QDA, 1,000 x 500: summary": lambda: make_method_call(bc.QDA, make_mixed_data(1000, 500), _summarise),
    "QDA, 1,000 x 500: intervals": lambda: make_method_call(bc.QDA, make_mixed_data(1000, 500), _predict_intervals),
    "contingency, 10,000 x 50: summary": lambda: make_method_call(
        bc.ContingencyTable, make_sign_data(10_000, 50), _summarise
    ),
    "logistic, 10,000 x 50: loo": lambda: make_method_call(
        Logistic, make_mixed_data(10_000, 50), _compute_loo, prior="normal"
    ),
    "softmax, 10,000 x 50: loo": lambda: make_method_call(
        Softmax, make_mixed_data(10_000, 50, 3), _compute_loo, prior="normal"
    ),
    "logistic, 1,000 x 500: fit": lambda: make_fit_call(Logistic, make_mixed_data(1000, 500)),
    "logistic, 1,000 x 500, fixed prior: fit": lambda: make_fit_call(
        Logistic, make_mixed_data(1000, 500), prior="normal"
    ),
    "softmax, 1,000 x 500: fit": lambda: make_fit_call(Softmax, make_mixed_data(1000, 500, 3)),
    "softmax, 1,000 x 500, fixed prior: fit": lambda: make_fit_call(
        Softmax, make_mixed_data(1000, 500, 3), prior="normal"
    ),
    "200 classes, 4,000 x 5: fit": lambda: make_fit_call(Softmax, make_many_class_data(4000, 200)),
    "3,000 levels, 30,000 rows: fit": lambda: make_fit_call(Logistic, datasets.make_site_data(30_000, 3000)),
    "3,000 levels, fixed prior: fit": lambda: make_fit_call(
        Logistic, datasets.make_site_data(30_000, 3000), prior="normal"
    ),
    "1,000 classes, 20,000 rows: evaluate": lambda: make_method_call(
        bc.LDA, make_many_class_data(20_000, 1000), _evaluate
    ),
    "KNN, 1,000,000 x 5: fit and predict": lambda: _make_predict_call(bc.KNN, make_mixed_data(1_000_000, 5)),
}
GROWTH = {  # the call at a size, and the smaller size
    **{
        f"{estimator_class.__name__}, rows": (
            lambda rows, estimator_class=estimator_class: _make_predict_call(estimator_class, make_mixed_data(rows, 5)),
            20_000,
        )
        for estimator_class in (Logistic, bc.GAM, bc.LDA, bc.QDA, bc.NaiveBayes, bc.KNN, bc.LinearProbability)
    },
    "softmax, rows": (lambda rows: _make_predict_call(Softmax, make_mixed_data(rows, 5, 3)), 20_000),
    "ordinal, rows": (
        lambda rows: _make_predict_call(bc.OrdinalRegression, datasets.make_numeric_data(rows, 5, 4)),
        20_000,
    ),
    "KNN with fractional weights, rows": (_make_fractional_weight_call, 2000),
    "contingency in batches, rows": (_make_batch_call, 20_000),
    "groups": (_make_group_fit_call, 300),
    "levels": (lambda count: make_fit_call(Logistic, datasets.make_site_data(10 * count, count)), 300),
}


def time_slow_calls(names=SLOW_CALLS):
    for name in names:
        print(f"{name:45}{timeit(SLOW_CALLS[name](), number=1):8.2f} s", flush=True)


def measure_growth(names=GROWTH):
    def compute_ratios(make_call, size):
        small, large = (
            np.array([measure_seconds(function), measure_peak_megabytes(function)])
            for function in map(make_call, (size, 10 * size))
        )
        return large / small

    print_table(
        pd.DataFrame([compute_ratios(*GROWTH[name]) for name in names], list(names), ["times the time", "the memory"])
    )


def main():
    warnings.simplefilter("ignore")
    make_fit_call(Logistic, make_mixed_data(100))().loo()  # imports
    time_slow_calls()
    measure_growth()
