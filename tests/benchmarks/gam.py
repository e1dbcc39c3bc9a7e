"""`GAM` on unprocessed public data sets, compared with CatBoost, scikit-learn's boosting and `LogisticRegressionCV`."""

import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import logit
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..datasets import load_with_missing, make_numeric_data
from ..helpers import make_sklearn_logistic
from .timing import measure_seconds, print_table

# Each is the package, the item, the label, and columns that identify rows or leak the target.
TUNING_SET = [
    ("modeldata", "credit_data", "Status"),
    ("modeldata", "attrition", "Attrition"),
    ("modeldata", "mlc_churn", "churn"),
    ("modeldata", "cells", "class", "case"),
    ("modeldata", "ad_data", "Class"),
    ("modeldata", "lending_club", "Class"),
    ("modeldata", "hpc_data", "class"),
    ("ISLR", "College", "Private"),
    ("DAAG", "spam7", "yesno"),
    ("AER", "HMDA", "deny"),
    ("carData", "Chile", "vote"),
    ("carData", "TitanicSurvival", "survived"),
]
HELD_OUT_SET = [
    ("AER", "HealthInsurance", "insurance"),
    ("AER", "NMES1988", "health"),
    ("AER", "SwissLabor", "participation"),
    ("carData", "Arrests", "released"),
    ("carData", "BEPS", "vote"),
    ("carData", "Wells", "switch"),
    ("Ecdat", "Benefits", "ui"),
    ("ggplot2", "diamonds", "cut"),
    ("modeldata", "stackoverflow", "Remote"),
    ("modeldata", "wa_churn", "churn"),
    ("openintro", "email", "spam", "time"),
    ("survival", "flchain", "death", "chapter futime"),
]
SPLITS = {200: 3, 1000: 2, 5000: 1}  # by training rows
MAX_TEST_ROWS, MAX_TRAINING_FRACTION = 3000, 0.8


def predict_with_catboost(X, y, X_test, **settings):
    from catboost import CatBoostClassifier

    text = list(X.select_dtypes("category"))
    X, X_test = (frame.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")) for frame in (X, X_test))
    peer = CatBoostClassifier(verbose=False, allow_writing_files=False, **{"thread_count": 1} | settings)
    return peer.fit(X, y, cat_features=text).predict_proba(X_test)


def predict_with_linear_model(X, y, X_test):
    steps = SimpleImputer(strategy="median", add_indicator=True), StandardScaler()
    peer = make_pipeline(*steps, LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000))
    return peer.fit(pd.get_dummies(X, dtype=float), y).predict_proba(pd.get_dummies(X_test, dtype=float))


METHODS = {
    "GAM": lambda X, y, X_test: bc.GAM(random_state=0).fit(X, y).predict_proba(X_test),
    "CatBoost": predict_with_catboost,
    "boosting": lambda X, y, X_test: HistGradientBoostingClassifier(random_state=0).fit(X, y).predict_proba(X_test),
    "linear": predict_with_linear_model,
}


def compute_calibration_slope(y, probabilities):
    """With more than two classes, the mean over each against the rest."""
    log_odds, classes = (
        logit(probabilities.clip(1e-9, 1 - 1e-9)),
        range(probabilities.shape[1] == 2, probabilities.shape[1]),
    )
    return np.mean([make_sklearn_logistic().fit(log_odds[:, [k]], y == k).coef_.item() for k in classes])


def score_split(method, source, rows, split):
    """Return one split's metrics, or None if the table is too small."""
    X, y = load_with_missing(*source)
    if rows > MAX_TRAINING_FRACTION * len(y):
        return None
    y, held_out = y.factorize(sort=True)[0], min(MAX_TEST_ROWS, len(y) - rows)
    X, X_test, y, y_test = train_test_split(X, y, train_size=rows, test_size=held_out, stratify=y, random_state=split)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start = time.perf_counter()
        probabilities = METHODS[method](X, y, X_test)
        metrics = {"seconds": time.perf_counter() - start, "log_loss": log_loss(y_test, probabilities)}
        metrics["auc"] = roc_auc_score(y_test, probabilities if y.max() > 1 else probabilities[:, 1], multi_class="ovr")
        metrics["slope"] = compute_calibration_slope(y_test, probabilities)
    metrics["unconverged"] = any(warning.category is bc.ConvergenceWarning for warning in caught)
    return {"method": method, "table": source[1], "rows": rows, "split": split} | metrics


def run_study(methods, sources, splits=SPLITS):
    cases = [(rows, split) for rows, count in splits.items() for split in range(count)]
    jobs = (delayed(score_split)(method, source, *case) for case in cases for source in sources for method in methods)
    return pd.DataFrame(filter(None, Parallel(n_jobs=-1)(jobs)))


def print_results(results):
    means = results.groupby(["rows", "table", "method"]).mean().drop(columns="split").unstack("method")
    ratios = means["log_loss"].div(means["log_loss", "CatBoost"], axis=0)
    print_table(ratios["GAM"].unstack("rows"))
    metrics = {"log-loss ratio": ratios.groupby("rows").agg(gmean), "auc": means["auc"].groupby("rows").mean()}
    metrics |= {name: means[name].groupby("rows").median() for name in ("slope", "seconds")}
    print(pd.concat(metrics).round(3), f"\n{results['unconverged'].sum()} fits did not converge.\n", flush=True)


def compute_loss_ratio_under_linear_truth(rows, columns, seed):
    X, y = make_numeric_data(rows + 5000, columns, seed=seed, correlation=0.3)
    fits = (
        estimator_class(random_state=0).fit(X[:rows], y[:rows]) for estimator_class in (bc.GAM, bc.LogisticRegression)
    )
    return np.divide(*(log_loss(y[rows:], clf.predict_proba(X[rows:])) for clf in fits))


def main():
    for sources in (TUNING_SET, HELD_OUT_SET):
        print_results(run_study(METHODS, sources))
    for shape in [(200, 5), (200, 20), (1000, 20)]:
        ratios = Parallel(n_jobs=-1)(delayed(compute_loss_ratio_under_linear_truth)(*shape, seed) for seed in range(8))
        print(f"Linear truth, {shape}: {gmean(ratios):.4f} of LogisticRegression's log-loss")
    X, y = make_numeric_data(1000, 20)
    gam_seconds = measure_seconds(lambda: bc.GAM().fit(X, y).predict_proba(X), time_budget=10)
    catboost_seconds = measure_seconds(
        lambda: predict_with_catboost(pd.DataFrame(X), y, pd.DataFrame(X), thread_count=-1), time_budget=10
    )
    print(f"1,000 × 20: {gam_seconds:.2f} s, and CatBoost {catboost_seconds:.2f} s")
