"""A synthetic table and a short way to fit a formula to it."""

import numpy as np
import pandas as pd

import bayesclf as bc


def make_table(row_count=200):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.normal(size=row_count)})
    table["f"], table["k"] = rng.choice(list("bcd"), row_count), rng.integers(1, 7, row_count)
    return table.assign(y=(1.5 * table["x"] + rng.logistic(size=row_count) > 0).astype(int))


def fit_formula(formula, table, inference="map", sample_weight=None, **settings):
    classifier = bc.LogisticRegression(formula=formula, inference=inference, random_state=0, **settings)
    return classifier.fit(table, sample_weight=sample_weight)
