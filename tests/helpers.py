"""Shared test data, assertions and parametrisations."""

import functools
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from sklearn import linear_model

import bayesclf as bc

from . import datasets

ROOT = Path(__file__).parent.parent
R_RESULTS = json.loads((ROOT / "tests" / "r_answers.json").read_text())  # R 4.5.3; each entry's "source" is its call


def mark_long(values, *, quick):
    """Return `values` as parameters of a test, with the mark `long` on all that are not in `quick`."""
    return [pytest.param(value, marks=() if value in quick else pytest.mark.long) for value in values]


EXACT_CLASSIFIERS = [bc.LDA, bc.QDA, bc.NaiveBayes, bc.ContingencyTable, bc.KNN, bc.LinearProbability]
CLASSIFIERS = [bc.LogisticRegression, bc.SoftmaxRegression, bc.OrdinalRegression, bc.GAM, *EXACT_CLASSIFIERS]
INCREMENTAL_CLASSIFIERS = [bc.LDA, bc.QDA, bc.NaiveBayes, bc.ContingencyTable, bc.LinearProbability]
every_classifier = pytest.mark.parametrize("estimator_class", CLASSIFIERS)
every_classifier_mostly_long = pytest.mark.parametrize(  # for a slow test of code that the classifiers share
    "estimator_class",
    mark_long(CLASSIFIERS, quick=[bc.LogisticRegression]),
)


def make_data_for(estimator_class, rows=60, classes=3, seed=0):
    """Return a small data set, with text and numeric columns, that `estimator_class` accepts."""
    classes = 2 if estimator_class in (bc.LogisticRegression, bc.LinearProbability) else classes
    X, y = datasets.make_mixed_data(rows, 3, classes, seed)
    if estimator_class is bc.ContingencyTable:
        X = X.assign(x1=np.sign(X["x1"]), x2=np.sign(X["x2"]))
    if estimator_class is bc.OrdinalRegression:
        y = y.astype(pd.CategoricalDtype(sorted(set(y)), ordered=True))
    return X, y


@functools.cache
def get_shared_fit(estimator_class, row_count=60):
    """Return `(clf, X, y)`: a default fit that is made once per process, and that no test may modify."""
    X, y = make_data_for(estimator_class, row_count)
    return estimator_class(random_state=0).fit(X, y), X, y


def make_deterministic_classifier(estimator_class, **settings):
    """Return a Bayesian classifier whose probabilities have no Monte Carlo error."""
    inference = "map" if issubclass(estimator_class, bc.LogisticRegression | bc.GAM) else "auto"
    return estimator_class(inference=inference, random_state=0, **settings)


def disable_approximations(clf):
    """Return a copy of a sampled `clf` that predicts by the exact mean over its draws."""
    return clf.copy_with_fit(replace(clf.fit_, use_moment_approximation=False, use_tabulated_average=False))


def set_fixed_prior(clf):
    return clf.set_params(prior="normal") if isinstance(clf, bc.LogisticRegression) else clf


def make_sklearn_logistic(**settings):
    """Return scikit-learn's logistic regression with no penalty."""
    return linear_model.LogisticRegression(alpha=0, max_iter=2000, **settings)


def make_two_by_two_data():
    return pd.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1, 1]}), pd.Series([0, 0, 0, 1, 0, 1, 1, 1])


def make_gaussian_data(rows=200, seed=0, columns=3):
    """Return normal columns, of which the first is shifted by 1.5 in class 1."""
    X, y = np.random.default_rng(seed).standard_normal((rows, columns)), np.arange(rows) % 2
    X[:, 0] += 1.5 * y
    return X, y


def compute_mcse(x, method, **options):
    """Return ArviZ's Monte Carlo error, or that which follows from the error of a mean, if that is larger.

    Antithetic chains inflate the ESS behind an sd's error. A quantile's error comes from the spacing of a few draws,
    and is sometimes half of what it should be.
    """
    error = array_stats.mcse(x, method=method, **options)
    if method == "sd":
        squares = (x - x.mean((1, 2), keepdims=True)) ** 2
        return np.fmax(error, array_stats.mcse(squares, method="mean") / (2 * x.std((1, 2))))
    if method == "quantile":
        low, middle, high = np.quantile(x, options["prob"] + np.array([-0.02, 0, 0.02]), axis=(1, 2))
        with np.errstate(all="ignore"):
            indicator_error = array_stats.mcse(1.0 * (x <= middle[:, None, None]), method="mean")
        return np.fmax(error, indicator_error * (high - low) / 0.04)
    return error


def summarise_posterior(clf):
    """Return the mean, sd and 5% and 95% quantiles of each row of `summary`, with their Monte Carlo errors."""
    return summarise_draws(clf.fit_.summary_draws, clf.fit_.summary_index)


def summarise_draws(draws, labels):
    """Return the result of `summarise_posterior` for `(chain, draw, parameter)` draws."""
    draws = np.moveaxis(draws, 2, 0)
    is_varying = np.ptp(draws, axis=(1, 2)) > 0
    summary = {"parameters": [str(label) for label in labels]}
    for name, values, options in [
        ("mean", draws.mean((1, 2)), {"method": "mean"}),
        ("sd", draws.std((1, 2)), {"method": "sd"}),
        ("q05", np.quantile(draws, 0.05, axis=(1, 2)), {"method": "quantile", "prob": 0.05}),
        ("q95", np.quantile(draws, 0.95, axis=(1, 2)), {"method": "quantile", "prob": 0.95}),
    ]:
        errors = np.zeros(len(draws))
        errors[is_varying] = compute_mcse(draws[is_varying], **options)
        summary |= {name: values.tolist(), f"{name}_mcse": errors.tolist()}
    return summary


def assert_matches_reference(clf, expected, limit=4.5):
    """Compare a fit with the result of `summarise_posterior`, within `limit` Monte Carlo standard errors."""
    actual, is_varying = summarise_posterior(clf), np.ptp(clf.fit_.summary_draws, axis=(0, 1)) > 0
    for name in ("mean", "sd", "q05", "q95"):
        error = np.hypot(actual[f"{name}_mcse"], expected[f"{name}_mcse"])
        excess = (np.abs(np.subtract(actual[name], expected[name])) - limit * error)[is_varying]
        assert excess.max() <= 0, (name, np.array(actual["parameters"])[is_varying][excess.argmax()])


def assert_same_posterior(first, second, limit=4.5):
    assert_matches_reference(first, summarise_posterior(second), limit)


def parametrize_study(short, full):
    """Run a simulation with `repeats=short` among the long tests, and with `repeats=full` under `-m study`."""
    sizes = [
        pytest.param(short, marks=pytest.mark.long, id="short"),
        pytest.param(full, marks=pytest.mark.study, id="full"),
    ]
    return pytest.mark.parametrize("repeats", sizes)


def compute_coverage_margin(repeats, full_repeats):
    """Return the amount by which two binomial standard errors of 95% coverage exceed those of the full study."""
    return 2 * (0.95 * 0.05) ** 0.5 * (repeats**-0.5 - full_repeats**-0.5)


def make_noise_data(row_count, column_count, seed=0):
    return np.random.default_rng(seed).standard_normal((row_count, column_count)), np.arange(row_count) % 2


def render_report(clf, X, y, output_directory, **settings):
    """Return the result of `report`, and its HTML without the embedded images."""
    result = bc.report(clf, X, y, path := output_directory / "report.html", **settings)
    return result, re.sub(r'base64,[^"]*', "", path.read_text(encoding="utf-8"))


def run_python(code, *arguments, cwd=None, env=None):
    """Run code in a fresh process, and return what it prints."""
    command = [sys.executable, *(["-c", code] if isinstance(code, str) else [code]), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd or ROOT, env=env, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def apply_suggested_fix(error, X, y):
    """Run the lines of code in an error's message."""
    names = {"X": X.copy(), "y": y.copy(), "pd": pd}
    exec("\n".join(line.strip() for line in str(error).splitlines() if line.startswith("    ")), names)
    return names["X"], names["y"]
