"""Evaluation under survey designs: coverage, time and, if `Rscript` is on the path, agreement with `svymean`."""

import io
import shutil
import subprocess
import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import bayesclf as bc

from ..survey_evaluation import compute_bootstrap_errors, score_rows, simulate_metric_coverage
from ..survey_populations import DESIGN, SCHEMES, draw_sample
from .coverage_study import Simulation, run_simulations
from .results import write_results

SVYMEAN_SCRIPT = """
suppressMessages(library(survey)); data(api); data(nhanes)
data <- {table}; data$y <- as.numeric({outcome})
data$p <- predict(glm(y ~ {predictors}, binomial, data), data, type = "response")
errors <- SE(svymean(~ I((p - y)^2) + as.numeric((p >= 0.5) == y), svydesign({design}, data = data), na.rm = TRUE))
write.csv(cbind(data, brier_se = errors[[1]], accuracy_se = errors[[2]]), row.names = FALSE)
"""
API_MODEL = {"outcome": "data$api00 > 650", "predictors": "ell + mobility"}
SURVEYS = {  # by R table: the other fields of the script, and the same design
    "nhanes": (
        {"outcome": "data$HI_CHOL", "predictors": "agecat + RIAGENDR"},
        "~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE",
        bc.SurveyDesign("WTMEC2YR", "SDMVSTRA", "SDMVPSU"),
    ),
    "apistrat": (
        API_MODEL,
        "~1, strata = ~stype, weights = ~pw, fpc = ~fpc",
        bc.SurveyDesign("pw", "stype", fpc="fpc"),
    ),
    "apiclus1": (API_MODEL, "~dnum, weights = ~pw, fpc = ~fpc", bc.SurveyDesign("pw", None, "dnum", "fpc")),
    "apiclus2": (
        API_MODEL,
        "~dnum + snum, fpc = ~fpc1 + fpc2",
        bc.SurveyDesign(clusters=["dnum", "snum"], fpc=["fpc1", "fpc2"]),
    ),
}


def compare_with_svymean(table):
    """Return the ratios of the bootstrap standard errors to those of R."""
    model, r_design, design = SURVEYS[table]
    script = SVYMEAN_SCRIPT.format(table=table, design=r_design, **model)
    data = pd.read_csv(io.BytesIO(subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout))
    return compute_bootstrap_errors(data, design) / data.loc[0, ["brier_se", "accuracy_se"]].astype(float)


def measure_summary_time(sample, design):
    """Return the least CPU seconds of three evaluations with all metrics and the ROC band."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = bc.evaluate_scores(sample["y"], score_rows(sample), X=sample, design=design)
        result.summary(), result.roc
        seconds.append(time.process_time() - start)
    return min(seconds)


def tabulate_times():
    designs = {"weights": bc.SurveyDesign("weight"), "design": DESIGN}
    samples = {count: draw_sample("informative", count, np.random.default_rng(0)) for count in (20, 200, 5000)}
    return pd.DataFrame(
        {
            name: [measure_summary_time(sample, design) for sample in samples.values()]
            for name, design in designs.items()
        },
        pd.Index(samples, name="clusters"),
    ).eval("ratio = design / weights")


def list_simulations():
    for count, scheme in product((8, 20, 200), SCHEMES):
        simulate, design = partial(simulate_metric_coverage, scheme, count), f"{scheme}, {count} clusters"
        yield Simulation(design, simulate)
        if count == 20:
            yield Simulation(design, partial(simulate, design=bc.SurveyDesign("weight")), "weights only")


def main():
    if shutil.which("Rscript"):
        ratios = pd.DataFrame({table: compare_with_svymean(table) for table in SURVEYS})
        write_results("survey_standard_errors", ratios.reset_index(names="ratio to svymean"))
    write_results("survey_evaluation_time", tabulate_times().reset_index())
    run_simulations("coverage_survey_metrics", list_simulations())
