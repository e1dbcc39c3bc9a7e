"""Minimum bulk ESS per CPU second of a complete fit under each link, relative to the logit."""

import time

import numpy as np
import pandas as pd

import bayesclf as bc

from .results import write_results

LINKS = ["logit", "probit", "cloglog"]
SEED_COUNT = 5
CASES = {  # the number of rows, the number of classes, and the formula
    "small": (300, 2, "."),
    "small ordinal": (300, 4, "."),
    "large": (20_000, 2, "."),
    "large ordinal": (10_000, 4, "."),
    "groups": (1000, 2, ". + (1 | site)"),
    "ordinal groups": (1000, 4, ". + (1 | site)"),
}


def measure_ess_rate(link, row_count, class_count, formula, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=list("abcde")).assign(site=np.arange(row_count) % 20)
    latent = X["a"] - X["b"] / 2 + rng.normal(0, 0.5, 20)[X["site"]] + rng.logistic(size=row_count)
    y = pd.qcut(latent, class_count, labels=False)
    estimator_class = bc.LogisticRegression if class_count == 2 else bc.OrdinalRegression
    start = time.process_time()
    clf = estimator_class(formula=formula, link=link, random_state=seed).fit(X, y)
    seconds = time.process_time() - start
    return clf.summary()["ess_bulk"].min() / seconds


def main():
    for link in LINKS:  # the first fits import modules and build the lookup tables
        for class_count in (2, 4):
            measure_ess_rate(link, 100, class_count, ". + (1 | site)")
    rows = []
    for name, case in CASES.items():
        rates = np.array([[measure_ess_rate(link, *case, seed) for link in LINKS] for seed in range(SEED_COUNT)])
        medians = zip(LINKS, np.median(rates, axis=0), np.median(rates / rates[:, :1], axis=0), strict=True)
        rows += [(name, *case[:2], *values) for values in medians]
    columns = ["case", "rows", "classes", "link", "effective draws per second", "ratio to logit"]
    write_results("links", pd.DataFrame(rows, columns=columns))
