"""Pointwise coverage of the 95% bands of `GAM.curves()`, and of mgcv's on the same data if `Rscript` is on the path."""

import io
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesclf as bc

from .results import write_results

PERCENTILES = np.arange(1, 100) / 100
MGCV_BASIS_SIZES = 10, 40  # the default, and one that is large enough for these curves
MGCV_SCRIPT = """
suppressMessages(library(mgcv))
data <- read.csv(file("stdin"))
others <- sprintf("s(%s)", setdiff(names(data), c("x", "y", "seed")))
bands <- lapply(split(data, data$seed), function(rows) {
  k <- min(as.integer(commandArgs(TRUE)), length(unique(rows$x)))
  fit <- bam(reformulate(c(sprintf("s(x, k = %d)", k), others), "y"), binomial, rows, discrete = TRUE)
  grid <- transform(rows[1:99, ], x = quantile(rows$x, 1:99 / 100, type = 1))
  term <- predict(fit, grid, type = "terms", se.fit = TRUE)
  offset <- mean(predict(fit, type = "terms")[, 1])
  term$fit[, 1] - offset + outer(term$se.fit[, 1], qnorm(c(0.5, 0.025, 0.975)))
})
write.csv(do.call(rbind, bands), row.names = FALSE)
"""


class Scenario(NamedTuple):
    """The log-odds are `intercept + curve(x) + 0.5 z`, with the curve centred. The other columns are noise."""

    curve: Callable
    row_count: int = 2000
    sample_x: Callable = lambda rng, size: rng.normal(size=size)
    noise_count: int = 1
    intercept: float = 0.0
    z_slope_on_x: float = 0.0

    def simulate(self, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"x": self.sample_x(rng, self.row_count)})
        X["z"] = self.z_slope_on_x * X["x"] + rng.normal(size=self.row_count)
        for index in range(self.noise_count):
            X[f"noise{index}"] = rng.normal(size=self.row_count)
        effect = self.curve(X["x"])
        return X, rng.random(self.row_count) < expit(self.intercept + effect - effect.mean() + 0.5 * X["z"])


def sample_uniform(rng, size):
    return rng.random(size)


def compute_step(x):
    return 1.5 * (x > 0.3)


TUNING_SET = {
    "sin(3x)": Scenario(lambda x: np.sin(3 * x)),
    "narrow peak": Scenario(lambda x: 2.5 * np.exp(-0.5 * ((x - 0.5) / 0.15) ** 2)),
    "step": Scenario(compute_step),
    "straight line": Scenario(lambda x: 0.8 * x),
    "no effect": Scenario(lambda x: 0 * x),
}
HELD_OUT_SET = {
    "sin(3x), 300 rows": TUNING_SET["sin(3x)"]._replace(row_count=300),
    "narrow peak, 500 rows": TUNING_SET["narrow peak"]._replace(row_count=500),
    "step, 500 rows": Scenario(compute_step, 500),
    "step, 10,000 rows": Scenario(compute_step, 10_000),
    "chirp": Scenario(lambda x: np.sin(20 * x**2), 3000, sample_uniform),
    "sawtooth": Scenario(lambda x: 2 * (3 * x % 1), 1500, sample_uniform),
    "log of a skewed column": Scenario(lambda x: 0.7 * np.log(x), 1000, lambda rng, size: rng.lognormal(0, 1.5, size)),
    "threshold of a count": Scenario(lambda x: 1.5 * (x >= 5), 1000, lambda rng, size: rng.poisson(4, size)),
    "|x|, 7% events, correlated": Scenario(np.abs, intercept=-3, z_slope_on_x=1),
    "sin(2x) among 15 columns": Scenario(lambda x: np.sin(2 * x), 600, noise_count=13),
}


def get_grid(X):
    return np.quantile(X["x"], PERCENTILES, method="inverted_cdf")


def fit_gam_band(X, y, seed):
    """Return the `(point, statistic)` estimate, lower limit and upper limit."""
    curve = bc.GAM(random_state=seed).fit(X, y).curves().loc["x"]
    knots = curve.index.to_numpy(float)
    return np.column_stack([np.interp(get_grid(X), knots, curve[name]) for name in ("estimate", "lower", "upper")])


def fit_mgcv_bands(data_sets, basis_size):
    rows = pd.concat(X.assign(y=y.astype(int), seed=seed) for seed, (X, y) in enumerate(data_sets))
    command = ["Rscript", "-e", MGCV_SCRIPT, str(basis_size)]
    output = subprocess.run(command, input=rows.to_csv(index=False), capture_output=True, text=True, check=True).stdout
    return pd.read_csv(io.StringIO(output)).to_numpy().reshape(len(data_sets), len(PERCENTILES), 3)


def measure_coverage(scenario, seeds, mgcv_basis_sizes=()):
    """Return each method's coverage across the function and at its worst point, its RMSE and its mean band width."""
    data_sets = [scenario.simulate(seed) for seed in seeds]
    expected = np.array([scenario.curve(get_grid(X)) - scenario.curve(X["x"]).mean() for X, _ in data_sets])
    bands = {"GAM": np.array([fit_gam_band(X, y, seed) for seed, (X, y) in zip(seeds, data_sets, strict=True)])}
    bands |= {f"mgcv, k={size}": fit_mgcv_bands(data_sets, size) for size in mgcv_basis_sizes}
    results = {}
    for method, band in bands.items():
        estimate, lower, upper = np.moveaxis(band, -1, 0)
        coverage = 100 * ((lower <= expected) & (expected <= upper)).mean(0)
        results[method] = {
            "coverage": coverage.mean(),
            "worst point": coverage.min(),
            "rmse": np.sqrt(np.mean((estimate - expected) ** 2)),
            "width": np.mean(upper - lower),
        }
    return pd.DataFrame(results).T


def main():
    basis_sizes = MGCV_BASIS_SIZES if shutil.which("Rscript") else ()
    tables = []
    for scenarios, sample_count in (TUNING_SET, 20), (HELD_OUT_SET, 12):
        seeds = range(100, 100 + sample_count)  # the constants were tuned on seeds below 100
        for name, scenario in scenarios.items():
            table = measure_coverage(scenario, seeds, basis_sizes).rename({"GAM": "bayesclf"})
            labels = {"design": name, "held out": name in HELD_OUT_SET, "quantity": "curve", "samples": sample_count}
            tables.append(table.reset_index(names="method").assign(**labels))
    write_results("coverage_gam", pd.concat(tables))
