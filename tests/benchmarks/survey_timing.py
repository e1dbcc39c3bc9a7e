"""CPU seconds of fits with and without a survey design, and of R's `svyglm` if `Rscript` is on the path."""

import shutil
import subprocess
import time

import numpy as np
import pandas as pd

import bayesclf as bc

from ..datasets import make_numeric_data
from .results import write_results

DESIGN = bc.SurveyDesign(weights="weight", strata="stratum", clusters="cluster")
SVYGLM_SCRIPT = """
suppressMessages(library(survey)); table <- read.csv(file("stdin"))
design <- svydesign(~cluster, strata = ~stratum, weights = ~weight, data = table)
formula <- reformulate(grep("^x", names(table), value = TRUE), "y")
cat(min(replicate(2, sum(system.time(svyglm(formula, design, family = quasibinomial))[1:2]))))
"""
CASES = [
    (bc.LogisticRegression, 2, "classical", 100_000),
    (bc.OrdinalRegression, 4, "classical", 100_000),
    (bc.SoftmaxRegression, 4, "classical", 100_000),
    (bc.LogisticRegression, 2, "auto", 10_000),
    (bc.GAM, 2, "auto", 2000),
]


def measure_fit_time(classifier, *data):
    seconds = []
    for _ in range(5 if classifier.inference == "classical" else 2):
        start = time.process_time()
        classifier.fit(*data)
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_case(estimator_class, class_count, inference, row_count):
    """Time a fit to 10 columns, in 200 clusters and 20 strata."""
    values, y = make_numeric_data(row_count, 10, class_count)
    X, rng = pd.DataFrame(values).add_prefix("x"), np.random.default_rng(1)
    cluster = rng.integers(200, size=row_count)
    table = X.assign(cluster=cluster, stratum=cluster % 20, weight=rng.lognormal(0, 0.5, row_count))
    if estimator_class is bc.OrdinalRegression:
        y = np.digitize(values[:, 0] + rng.logistic(size=row_count), [-1, 0, 1])
    row = {
        "no design": measure_fit_time(estimator_class(inference=inference, random_state=0), X, y),
        "sample_weight": measure_fit_time(estimator_class(inference=inference, random_state=0), X, y, table["weight"]),
        "design": measure_fit_time(estimator_class(inference=inference, random_state=0, design=DESIGN), table, y),
    }
    if (class_count, inference) == (2, "classical") and shutil.which("Rscript"):
        command, text = ["Rscript", "-e", SVYGLM_SCRIPT], table.assign(y=y).to_csv(index=False, float_format="%.5g")
        row["svyglm"] = float(subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout)
    return row | {"ratio": row["design"] / row["no design"]}


def main():
    rows = {f"{case[0].__name__}, {case[2]}, {case[3]:,} rows": measure_case(*case) for case in CASES}
    write_results("survey_time", pd.DataFrame(rows).T.reset_index(names="fit"))
