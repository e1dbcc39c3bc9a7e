"""The time of a posterior's `predict_proba` over that of a point estimate, and its error against the exact average.

The times are the least of repeated calls. The first few calls of a process do not yet use the compiled lookups.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesclf as bc
from bayesclf.results.fit_types import SampledFit

from .. import datasets
from ..helpers import disable_approximations
from .results import write_results
from .timing import measure_cpu_seconds

ROW_COUNT, CHECKED_ROW_COUNT = 10_000, 300
simulate = partial(datasets.make_numeric_data, seed=2)
make_ordinal = partial(bc.OrdinalRegression, order=[0, 1, 2, 3])
CASES = {
    ("logistic", "2,000 x 5"): (bc.LogisticRegression, partial(simulate, 2000, 5)),
    ("logistic", "1,000 x 50"): (bc.LogisticRegression, partial(simulate, 1000, 50)),
    ("logistic", "500 x 5, nearly separable"): (bc.LogisticRegression, partial(simulate, 500, 5, signal=30)),
    ("logistic", "breast cancer, nearly separable"): (bc.LogisticRegression, datasets.load_breast_cancer),
    ("probit", "2,000 x 5"): (partial(bc.LogisticRegression, link="probit"), partial(simulate, 2000, 5)),
    ("cloglog", "2,000 x 5"): (partial(bc.LogisticRegression, link="cloglog"), partial(simulate, 2000, 5)),
    ("softmax", "2,000 x 5"): (bc.SoftmaxRegression, partial(simulate, 2000, 5, 4)),
    ("softmax", "iris, nearly separable"): (bc.SoftmaxRegression, datasets.load_iris),
    ("ordinal", "2,000 x 5"): (make_ordinal, partial(simulate, 2000, 5, 4)),
    ("ordinal probit", "2,000 x 5"): (partial(make_ordinal, link="probit"), partial(simulate, 2000, 5, 4)),
} | {
    (estimator_class.__name__, "2,000 x 5"): (estimator_class, partial(simulate, 2000, 5))
    for estimator_class in (bc.GAM, bc.LDA, bc.QDA, bc.NaiveBayes, bc.LinearProbability, bc.KNN)
}


def measure_case(make_classifier, load):
    X, y = map(np.asarray, load())
    rng = np.random.default_rng(0)
    X_new = X[rng.integers(len(X), size=ROW_COUNT)] + rng.normal(0, X.std(0) / 20, (ROW_COUNT, X.shape[1]))
    posterior, point = (make_classifier(inference=name, random_state=0).fit(X, y) for name in ("auto", "map"))
    exact = disable_approximations(posterior) if isinstance(posterior.fit_, SampledFit) else posterior
    actual, expected = (clf.predict_log_proba(X_new[:CHECKED_ROW_COUNT]) for clf in (posterior, exact))
    seconds, point_seconds = (measure_cpu_seconds(partial(clf.predict_proba, X_new), 1.5) for clf in (posterior, point))
    return {
        "posterior seconds": seconds,
        "point estimate seconds": point_seconds,
        "time ratio": seconds / point_seconds,
        "largest error of a log probability": np.abs(actual - expected)[np.isfinite(expected)].max(),
        "effects seconds": measure_cpu_seconds(partial(bc.effects, posterior, X_new), 0.1) if X.shape[1] <= 5 else None,
    }


def main():
    warnings.simplefilter("ignore")
    results = [{"model": model, "data": data} | measure_case(*case) for (model, data), case in CASES.items()]
    write_results("prediction", pd.DataFrame(results))
