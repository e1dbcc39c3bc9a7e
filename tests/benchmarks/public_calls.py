"""The CPU seconds of each public call on a small and a large real table, and their ratio to those of the fit."""

import copy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd

import bayesclf as bc

from .. import datasets
from .results import write_results
from .timing import measure_cpu_seconds


def load_swiss_labour():
    X, y = datasets.load_complete_cases("AER", "SwissLabor", "participation")
    return X, y, "foreign", X.index // 10


def load_flights():
    table = datasets.load_r_frame("nycflights13", "flights").dropna().sample(20_000, random_state=0)
    return (
        table[["month", "hour", "distance", "air_time", "origin", "carrier"]],
        table["arr_delay"] > 0,
        "origin",
        table["tailnum"],
    )


def list_calls(X, y, subgroup, clusters, path):
    baseline, design = bc.NaiveBayes(outliers="keep").fit(X, y), bc.SurveyDesign(clusters="cluster")
    clustered = X.assign(cluster=clusters)
    return {
        "fit": lambda clf: clf.fit(X, y),
        "summary": lambda clf: clf.summary(),
        "predict_proba": lambda clf: clf.predict_proba(X),
        "predict_interval": lambda clf: clf.predict_interval(X),
        "evaluate": lambda clf: str(bc.evaluate(clf, X, y)),
        "differences, clusters": lambda clf: bc.evaluate(clf, clustered, y, by=subgroup, design=design).differences(),
        "loo": lambda clf: clf.loo(),
        "compare": lambda clf: str(bc.compare({"regression": clf, "baseline": baseline}, X, y)),
        "effects": lambda clf: bc.effects(clf, X, subgroup),
        "explain": lambda clf: bc.explain(clf, X),
        "compute_joint_tests": bc.compute_joint_tests,
        "save": lambda clf: bc.save(clf, path / "model.nc"),
        "load": lambda _: bc.load(path / "model.nc"),
        "report": lambda clf: bc.report(clf, X, y, path / "report.html"),
    }


def main():
    warnings.simplefilter("ignore")
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for name, load in {"Swiss labour": load_swiss_labour, "Flights": load_flights}.items():
            X, y, *columns = load()
            clf, times = bc.LogisticRegression(random_state=0).fit(X, y), {}
            for call, function in list_calls(X, y, *columns, Path(directory)).items():
                times[call] = measure_cpu_seconds(partial(function, copy.deepcopy(clf)), max_repeats=1)
            results += [(name, len(y), call, seconds, seconds / times["fit"]) for call, seconds in times.items()]
    write_results("public_calls", pd.DataFrame(results, columns=["data", "rows", "call", "seconds", "ratio to fit"]))
