"""The time in which a loaded regression scores one row that is given as a dict, beside scikit-learn's for an array."""

import tempfile
import time
import timeit
from functools import partial

import pandas as pd
from sklearn.linear_model import LogisticRegression

import bayesclf as bc

from ..reporting.test_equation import make_data
from .results import write_results

FORMULAS = [
    "x + age + dose",
    "x + age + dose + arm + flag + site",
    "s(age) + x + arm + flag",
    "s(age) + rcs(x, 4) + log(dose) + arm * flag + (1 | site)",
]
CALL_COUNT = 20


def measure_milliseconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=CALL_COUNT, repeat=25)) / CALL_COUNT * 1000


def main():
    (X, latent), records = make_data(400), []
    array = X[["x", "age", "dose"]].to_numpy()
    predict_peer = partial(LogisticRegression().fit(array, latent > 0).predict_proba, array[:1])
    for formula in FORMULAS:
        with tempfile.TemporaryDirectory() as directory:
            bc.save(bc.LogisticRegression(formula=formula, random_state=0).fit(X, latent > 0), f"{directory}/model.nc")
            classifier = bc.load(f"{directory}/model.nc")
        milliseconds = measure_milliseconds(partial(classifier.predict_proba, X.iloc[0].to_dict()))
        records.append((formula, milliseconds, milliseconds / measure_milliseconds(predict_peer)))
    write_results("single_row", pd.DataFrame(records, columns=["formula", "milliseconds", "ratio to scikit-learn"]))
