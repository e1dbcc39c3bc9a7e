"""Coverage of one named coefficient at a fixed true value, compared with maximum likelihood on the same samples."""

import statistics
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesclf as bc

from ..coefficient_designs import HELD_OUT_STUDIES, SHRINKAGE_STUDIES, TUNING_STUDIES
from .coverage_study import SAMPLE_COUNT, summarise_intervals
from .results import write_results


def compute_classical_interval(study, X, y):
    """Return the Wald interval, or NaN if there is no maximum-likelihood estimate."""
    import statsmodels.api as sm  # of the bench extra, which the test that imports this module lacks

    if X.shape[1] >= len(X):
        return np.full(3, np.nan)
    if study.family == "logistic":  # like glm, this fits the other coefficients when a site has no events
        fit = sm.formula.glm(f"y ~ {study.formula or ' + '.join(X)}", X.assign(y=y), family=sm.families.Binomial()).fit(
            maxiter=25
        )
        return np.r_[fit.params[study.term], fit.conf_int().loc[study.term]]
    try:
        return study.get_interval(study.fit(X, y, inference="classical"))
    except bc.DataError:
        return np.full(3, np.nan)


def run_replication(study, seed):
    """Return the prior that "auto" selects, and each method's interval. Under "shrinkage", one has `exposure=`."""
    warnings.simplefilter("ignore")
    X, y = study.draw_sample(seed)
    default = study.fit(X, y, random_state=seed)
    intervals = {"bayesclf": study.get_interval(default), "classical": compute_classical_interval(study, X, y)}
    if any(study is other for other in SHRINKAGE_STUDIES.values()) or default.prior_ == "shrinkage":
        intervals["with exposure="] = study.get_interval(study.fit(X, y, random_state=seed, exposure="exposure"))
    return default.prior_, intervals


def measure_coverage(name, study):
    replications = Parallel(n_jobs=-1)(delayed(run_replication)(study, seed) for seed in range(SAMPLE_COUNT))
    priors, intervals = zip(*replications, strict=True)
    labels = {"design": name, "held out": name not in TUNING_STUDIES, "prior": statistics.mode(priors)}
    for method, values in pd.DataFrame(intervals).dropna(axis=1).items():
        yield labels | {"quantity": "coefficient", "method": method} | summarise_intervals(list(values), study.effect)


def main():
    studies = TUNING_STUDIES | HELD_OUT_STUDIES | SHRINKAGE_STUDIES
    rows = [row for name, study in studies.items() for row in measure_coverage(name, study)]
    write_results("coverage_coefficients", pd.DataFrame(rows))
