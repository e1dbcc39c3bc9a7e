"""Coverage of one named quantity with missing features, compared with a complete-case fit and with R's mice."""

import io
import shutil
import subprocess
import time
import timeit
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesclf as bc

from ..coverage_simulation import MECHANISMS, simulate_missing_confounder, simulate_missing_data
from ..missing_designs import DEVELOPMENT_STUDIES, HELD_OUT_STUDIES
from .coverage_study import SAMPLE_COUNT, summarise_intervals
from .results import write_results

LIMITS = ["estimate", "lower", "upper"]
MICE_SAMPLE_COUNT = 100
MICE_MAX_LEVELS = 50  # mice refuses more, and `glm` often has no estimate
MICE_SCRIPT = """
suppressMessages(library(mice))
arguments <- commandArgs(TRUE)
data <- read.csv(file("stdin"), stringsAsFactors = TRUE, na.strings = "")
intervals <- lapply(split(data[-1], data[[1]]), function(rows) {
  iterations <- if (sum(colSums(is.na(rows)) > 0) > 1) 5 else 1
  imputed <- complete(mice(rows, m = 5, maxit = iterations, printFlag = FALSE, seed = 1), "all")
  fits <- lapply(imputed, function(completed) glm(as.formula(arguments[1]), binomial, completed))
  estimates <- sapply(fits, function(fit) coef(fit)[[arguments[2]]])
  variances <- sapply(fits, function(fit) vcov(fit)[arguments[2], arguments[2]])
  pooled <- pool.scalar(estimates, variances, n = nrow(rows))
  pooled$qbar + c(0, -1, 1) * qt(0.975, pooled$df) * sqrt(pooled$t)
})
write.csv(do.call(rbind, intervals), row.names = FALSE)
"""


def has_classical_equal(study):
    """Return whether the study has no group term, two or ordered classes, and few levels."""
    level_counts = study.draw_sample(0).select_dtypes("category").nunique()
    return "|" not in study.formula and isinstance(study.term, str) and (level_counts <= MICE_MAX_LEVELS).all()


def run_replication(study, seed):
    """Return the intervals of the default fit and of the complete-case fit, which is classical if it can be."""
    warnings.simplefilter("ignore")
    table = study.draw_sample(seed)
    params = {"inference": "classical"} if has_classical_equal(study) else {"random_state": 0}
    fits = study.fit(table, random_state=seed), study.fit(table.dropna(), **params)
    return [study.get_interval(fit) for fit in fits]


def compute_mice_intervals(study, seeds):
    """Return the intervals of `glm` on 5 imputations by mice's default methods, or None if `glm` has no such model."""
    if study.estimator_class is not bc.LogisticRegression or not has_classical_equal(study):
        return None
    rows = pd.concat({seed: study.draw_sample(seed) for seed in seeds}).droplevel(1)
    command = ["Rscript", "-e", MICE_SCRIPT, study.formula, study.term.replace("[", "").replace("]", "")]
    output = subprocess.run(command, input=rows.to_csv(), capture_output=True, text=True, check=True).stdout
    return pd.read_csv(io.StringIO(output)).to_numpy()


def run_replications(function, *arguments):
    return Parallel(n_jobs=-1)(delayed(function)(*arguments, seed) for seed in range(SAMPLE_COUNT))


def measure_regression_coverage():
    for name, study in (DEVELOPMENT_STUDIES | HELD_OUT_STUDIES).items():
        default, complete_case = zip(*run_replications(run_replication, study), strict=True)
        intervals = {"bayesclf": default, "complete cases": complete_case}
        if shutil.which("Rscript"):
            intervals["mice"] = compute_mice_intervals(study, range(MICE_SAMPLE_COUNT))
        labels = {"design": name, "held out": name in HELD_OUT_STUDIES, "quantity": "parameter"}
        for method, values in intervals.items():
            if values is not None:
                yield labels | {"method": method} | summarise_intervals(values, study.truth)


def estimate_null_effect(estimator_class, seed):
    """Return the interval of the average effect of an exposure whose confounder is 30% missing. The truth is 0."""
    X, y = simulate_missing_confounder(1000, seed)
    return bc.effects(estimator_class(random_state=seed).fit(X, y), X, "exposure")[LIMITS].iloc[0]


def estimate_lda_error(mechanism, seed):
    """Return the interval of the incomplete column's coefficient, minus its true value."""
    X, y, truth = simulate_missing_data(300, "classes", mechanism, seed)
    summary = bc.LDA(random_state=seed, draws=500, outliers="keep").fit(X, y).summary()
    return summary.loc["coef"].droplevel(0).loc[X.columns[0], LIMITS] - np.asarray(truth)[0]


def measure_other_coverage():
    cases = {
        ("confounder 30% missing", "average effect"): run_replications(estimate_null_effect, bc.LogisticRegression),
        ("GAM, confounder 30% missing", "average effect"): run_replications(estimate_null_effect, bc.GAM),
    }
    for mechanism in MECHANISMS:
        cases[f"LDA, {mechanism}", "error of the coefficient"] = run_replications(estimate_lda_error, mechanism)
    for (design, quantity), intervals in cases.items():
        labels = {"design": design, "held out": False, "quantity": quantity, "method": "bayesclf"}
        yield labels | summarise_intervals(intervals, 0)


def measure_time_ratio(row_count, repeat_count):
    """Return the CPU time of a fit with 20% of the rows incomplete, over that of the complete table."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 8)) + 0.6 * rng.normal(size=(row_count, 1))
    y = X @ np.linspace(-0.6, 0.8, 8) + rng.logistic(size=row_count) > 0
    X_incomplete, indices = X.copy(), np.flatnonzero(rng.random(row_count) < 0.2)
    X_incomplete[indices, rng.integers(3, size=len(indices))] = np.nan
    fits = (partial(bc.LogisticRegression(random_state=0).fit, features, y) for features in (X_incomplete, X))
    return np.divide(
        *(np.median(timeit.repeat(fit, timer=time.process_time, repeat=repeat_count, number=1)) for fit in fits)
    )


def main():
    ratios = [(row_count, measure_time_ratio(row_count, repeats)) for row_count, repeats in [(1000, 5), (100_000, 1)]]
    write_results("missing_time", pd.DataFrame(ratios, columns=["rows", "CPU time / complete data's"]))
    write_results("coverage_missing", pd.DataFrame([*measure_regression_coverage(), *measure_other_coverage()]))
