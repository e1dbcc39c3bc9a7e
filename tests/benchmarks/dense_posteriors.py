"""CPU seconds of the slowest dense regression posteriors, relative to those of `LogisticRegressionCV`.

The first peer has standardised columns and converges. The second has raw columns and scikit-learn's default settings.
"""

import warnings
from functools import partial
from typing import NamedTuple

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import bayesclf as bc

from ..datasets import load_breast_cancer, load_imputed, make_numeric_data, make_site_data
from .results import write_results
from .scaling import make_many_class_data
from .timing import measure_fit_seconds


class Case(NamedTuple):
    difficulty: str
    table: str
    load: object  # to `(X, y)`
    prior: str = "auto"
    is_held_out: bool = False  # whether the samplers were tuned without it


def add_label_column(load, *arguments):
    """Return the table `load(*arguments)`, with a text column that equals its label."""
    X, y = load(*arguments)
    return pd.DataFrame(X).rename(columns=str).assign(leak=[f"class {label}" for label in y]), y


CASES = [
    Case("separation", "5,000 x 20", partial(make_numeric_data, 5000, 20, signal=100)),
    Case("separation", "olive", partial(load_imputed, "dslabs", "olive", "area", "region"), is_held_out=True),
    Case("leaked label", "2,000 x 10", partial(add_label_column, make_numeric_data, 2000, 10)),
    Case("leaked label", "2,000 x 10, 3 classes", partial(add_label_column, make_numeric_data, 2000, 10, 3)),
    Case("leaked label", "20,000 x 20", partial(add_label_column, make_numeric_data, 20_000, 20)),
    Case("leaked label", "Wells", partial(add_label_column, load_imputed, "carData", "Wells", "switch"), "auto", True),
    Case("many columns", "1,000 x 400", partial(make_numeric_data, 1000, 400)),
    Case("many columns", "ad_data", partial(load_imputed, "modeldata", "ad_data", "Class"), is_held_out=True),
    Case("many classes", "3,000 x 5, 60 classes", partial(make_many_class_data, 3000, 60)),
    Case("many classes", "digits", partial(load_digits, return_X_y=True)),
    Case("many rows", "100,000 x 8", partial(make_numeric_data, 100_000, 8)),
    Case("many levels", "30,000 rows, 3,000 levels", partial(make_site_data, 30_000, 3000)),
    Case("horseshoe", "breast cancer", load_breast_cancer, "horseshoe"),
    Case("horseshoe", "100 x 300", partial(make_numeric_data, 100, 300), "horseshoe"),
]


def make_peer(numeric_transformer, **settings):
    """Return a peer, which keeps the indicators of a text column sparse if there are many."""
    encoder = make_column_transformer(
        (numeric_transformer, make_column_selector(dtype_include="number")), remainder=OneHotEncoder()
    )
    return make_pipeline(encoder, LogisticRegressionCV(**settings))


def measure_case(case):
    X, y = case.load()
    X, clf = (
        pd.DataFrame(X).rename(columns=str),
        bc.LogisticRegression(prior=case.prior, random_state=0, progress=False),
    )
    seconds = measure_fit_seconds(clf, X, y)
    peer_seconds = measure_fit_seconds(make_peer(StandardScaler(), scoring="neg_log_loss", max_iter=1000), X, y)
    raw_peer_seconds = measure_fit_seconds(make_peer("passthrough"), X, y)
    diagnostics = clf.fit_.diagnostics
    return {
        "difficulty": case.difficulty,
        "table": case.table,
        "held out": case.is_held_out,
        "prior": clf.prior_,
        "seconds": seconds,
        "LogisticRegressionCV seconds": peer_seconds,
        "ratio": seconds / peer_seconds,
        "default LogisticRegressionCV seconds on raw columns": raw_peer_seconds,
        "ratio on raw columns": seconds / raw_peer_seconds,
        "smallest ESS": diagnostics.min_ess,
        "largest R-hat": diagnostics.max_r_hat,
        "converged": not diagnostics.list_failed_checks(),
    }


def main(cases=CASES):
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        measure_fit_seconds(bc.LogisticRegression(prior="shrinkage"), *make_numeric_data(50_000, 1))  # loads Numba
        write_results("dense_posteriors", pd.DataFrame(map(measure_case, cases)))
