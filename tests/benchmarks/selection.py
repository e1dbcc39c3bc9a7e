"""What `reduce_model` and `stepwise` select among 25 columns and 600 rows, and the coverage of their intervals."""

import warnings

import numpy as np
import pandas as pd

import bayesclf as bc

from .results import write_results

ROW_COUNT, COLUMN_COUNT = 600, 25
TRUE_COLUMNS, TRUE_COEFFICIENTS = [2, 10, 18], [1.0, -0.75, 0.5]
TRACKED_COLUMN = TRUE_COLUMNS[-1]  # the weakest
MAX_SIZE = 8  # shortens the search; a selection of more than five columns is a failure in any case


def make_data(seed, *, has_signal, correlation=0.0):
    """Return normal columns with autoregressive `correlation`, labels, and the true coefficients."""
    rng, indices = np.random.default_rng(seed), np.arange(COLUMN_COUNT)
    root = np.linalg.cholesky(correlation ** np.abs(indices - indices[:, None]))
    X, coefficients = rng.standard_normal((ROW_COUNT, COLUMN_COUNT)) @ root.T, np.zeros(COLUMN_COUNT)
    coefficients[TRUE_COLUMNS] = np.multiply(TRUE_COEFFICIENTS, has_signal)
    return X, X @ coefficients + rng.logistic(size=ROW_COUNT) > 0, coefficients


def run_reduction(X, y, size=None):
    reference = bc.LogisticRegression(draws=250, random_state=0).fit(X, y)
    return bc.reduce_model(reference, X, y, size, max_size=size or MAX_SIZE)


METHODS = {
    "reduce_model": run_reduction,
    "reduce_model, size=5": lambda X, y: run_reduction(X, y, 5),
    "stepwise, AIC, classical": lambda X, y: bc.stepwise(X, y, classifier=bc.LogisticRegression(inference="classical")),
    "stepwise, forward BIC, Bayesian": lambda X, y: bc.stepwise(
        X, y, "bic", "forward", classifier=bc.LogisticRegression(draws=250, random_state=0)
    ),
}


def check_intervals(result, X, y, coefficients):
    """Return, by selected column, whether its 95% interval has the true value, and whether that of `glm` has it."""
    names, truth = [f"x{column}" for column in result.selected], coefficients[result.selected]
    naive = bc.LogisticRegression(inference="classical").fit(pd.DataFrame(X[:, result.selected], columns=names), y)
    tables = (clf.summary().loc[names] for clf in (result.classifier, naive))
    is_covered = [((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy() for table in tables]
    return pd.DataFrame({"column": result.selected, "truth": truth, "adjusted": is_covered[0], "naive": is_covered[1]})


def simulate(method, repeats, *, has_signal, correlation=0.0):
    """Return the selection rates of `method`, and its coverage among the selected columns."""
    true_columns, successes, intervals = set(TRUE_COLUMNS if has_signal else ()), 0, []
    for seed in range(repeats):
        X, y, coefficients = make_data([seed, has_signal], has_signal=has_signal, correlation=correlation)
        with warnings.catch_warnings(action="ignore", category=bc.ConvergenceWarning):  # 1,000 draws are few
            result = METHODS[method](X, y)
        successes += true_columns <= set(result.selected) and len(result.selected) <= (5 if has_signal else 0)
        intervals.append(check_intervals(result, X, y, coefficients))
    table = pd.concat(intervals)
    noise, tracked = table[table["truth"] == 0], table[(table["column"] == TRACKED_COLUMN) & has_signal]
    return {
        "method": method,
        "true columns": len(true_columns),
        "correlation": correlation,
        "simulations": repeats,
        "success rate": successes / repeats,  # all three and at most two others, or else nothing
        "selected noise columns": len(noise),
        "noise coverage": noise["adjusted"].mean(),
        "naive noise coverage": noise["naive"].mean(),
        "selections of the 0.5 column": len(tracked),
        "coverage of 0.5": tracked["adjusted"].mean(),
        "naive coverage of 0.5": tracked["naive"].mean(),
    }


def main():
    rows = []
    for method in METHODS:
        repeats = 100 if method == "reduce_model" else 30
        rows += [simulate(method, repeats, has_signal=has_signal) for has_signal in (False, True)]
        rows.append(simulate(method, 30, has_signal=True, correlation=0.5))
    write_results("selection", pd.DataFrame(rows))
