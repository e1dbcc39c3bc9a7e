"""The default prior's test log-loss relative to `LogisticRegressionCV`'s, and its convergence, on public data sets."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..datasets import load_imputed
from .timing import print_table

# Each is the package, the item, the label, and columns that identify rows or leak the target.
TUNING_SET = [
    ("modeldata", "credit_data", "Status"),
    ("modeldata", "attrition", "Attrition"),
    ("modeldata", "mlc_churn", "churn"),
    ("modeldata", "cells", "class", "case"),
    ("modeldata", "ad_data", "Class"),
    ("modeldata", "lending_club", "Class"),
    ("ISLR", "OJ", "Purchase"),
    ("ISLR", "College", "Private"),
    ("DAAG", "spam7", "yesno"),
    ("AER", "HMDA", "deny"),
    ("MASS", "Pima.te", "type"),
    ("carData", "TitanicSurvival", "survived"),
]
HELD_OUT_SET = [
    ("AER", "SwissLabor", "participation"),
    ("AER", "HealthInsurance", "insurance"),
    ("carData", "Arrests", "released"),
    ("carData", "BEPS", "vote"),
    ("carData", "Chile", "vote"),
    ("DAAG", "headInjury", "clinically.important.brain.injury"),
    ("Ecdat", "Benefits", "ui"),
    ("ISLR", "Carseats", "ShelveLoc"),
    ("modeldata", "wa_churn", "churn"),
    ("modeldata", "stackoverflow", "Remote"),
    ("openintro", "email", "spam", "time"),
    ("Stat2Data", "NCbirths", "Premie", "ID Weeks"),
]
CONVERGENCE_SET = [
    ("AER", "Affairs", "children"),
    ("AER", "BankWages", "job"),
    ("AER", "CollegeDistance", "income"),
    ("AER", "CPS1985", "union"),
    ("AER", "CreditCard", "card"),
    ("AER", "DoctorVisits", "private"),
    ("AER", "GSOEP9402", "school"),
    ("AER", "HousePrices", "aircon"),
    ("AER", "NMES1988", "health"),
    ("AER", "PSID1976", "participation"),
    ("AER", "RecreationDemand", "userfee"),
    ("AER", "ResumeNames", "call"),
    ("AER", "TeachingRatings", "tenure"),
    ("boot", "melanoma", "status"),
    ("carData", "Cowles", "volunteer"),
    ("carData", "Davis", "sex"),
    ("carData", "Greene", "decision"),
    ("carData", "Mroz", "lfp"),
    ("carData", "Ornstein", "nation"),
    ("carData", "Salaries", "rank"),
    ("carData", "Wells", "switch"),
    ("carData", "WVS", "poverty"),
    ("DAAG", "ais", "sex"),
    ("DAAG", "dengue", "NoYes"),
    ("DAAG", "frogs", "pres.abs"),
    ("DAAG", "mifem", "outcome"),
    ("DAAG", "nsw74psid1", "trt"),
    ("dslabs", "olive", "region"),
    ("Ecdat", "Fishing", "mode"),
    ("Ecdat", "Males", "union"),
    ("ISLR", "Auto", "origin", "name"),
    ("ISLR", "Hitters", "Division"),
    ("ISLR", "Wage", "health_ins"),
    ("ISLR", "Weekly", "Direction"),
    ("MASS", "Boston", "chas"),
    ("MASS", "Cars93", "Origin", "Model Make"),
    ("MASS", "shuttle", "use"),
    ("MASS", "survey", "Smoke"),
    ("mlmRev", "guImmun", "immun"),
    ("modeldata", "hpc_data", "class"),
    ("modeldata", "Sacramento", "type"),
    ("palmerpenguins", "penguins", "species"),
    ("pscl", "vote92", "vote"),
    ("robustbase", "foodstamp", "participation"),
    ("Stat2Data", "Hawks", "Species", "BandNumber CaptureTime ReleaseTime"),
    ("survival", "flchain", "death", "chapter futime"),
]
CONFIGURATIONS = {
    "default": {},
    "shrinkage": {"prior": "shrinkage"},
    "shrinkage, map": {"prior": "shrinkage", "inference": "map"},
    "normal": {"prior": "normal"},
}


def compute_loss_ratios(source, rows=200, splits=5):
    """Return each configuration's mean test log-loss, as a ratio to the peer's."""
    warnings.simplefilter("ignore")
    X, y = load_imputed(*source)
    dummies, results = pd.get_dummies(X).to_numpy(float), []
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000))
    for train, test in StratifiedShuffleSplit(splits, train_size=rows, random_state=0).split(X, y):
        classifiers = [
            bc.LogisticRegression(random_state=0, outliers="keep", **settings) for settings in CONFIGURATIONS.values()
        ]
        probabilities = [clf.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test]) for clf in classifiers]
        probabilities.append(peer.fit(dummies[train], y[train]).predict_proba(dummies[test]))
        results.append([log_loss(y[test], values) for values in probabilities])
    *losses, peer_loss = np.mean(results, axis=0)
    return dict(zip(CONFIGURATIONS, np.divide(losses, peer_loss), strict=True))


def check_convergence(source, prior):
    X, y = load_imputed(*source)
    start = time.perf_counter()
    try:
        clf = bc.LogisticRegression(prior=prior, random_state=0).fit(X, y)
    except bc.DataError as error:
        return {"engine": "error", "message": str(error)[:100]}
    results = {"rows": len(X), "terms": len(clf.summary()), "seconds": time.perf_counter() - start}
    return results | {"engine": clf.inference_, "converged": clf.converged_, "ESS": clf.fit_.diagnostics.min_ess}


def tabulate_study(study, sources):
    results = Parallel(n_jobs=-1)(delayed(study)(source) for source in sources)
    return pd.DataFrame(results, [source[1] for source in sources])


def main():
    for sources in (TUNING_SET, HELD_OUT_SET):
        table = tabulate_study(compute_loss_ratios, sources)
        table.loc["geometric mean"] = gmean(table)
        print_table(table)
    for prior in ("auto", "shrinkage"):
        print(f"prior={prior!r}")
        table = tabulate_study(partial(check_convergence, prior=prior), TUNING_SET + HELD_OUT_SET + CONVERGENCE_SET)
        print_table(table)
        print(table[["engine", "converged"]].value_counts(dropna=False), table["seconds"].describe(), sep="\n\n")
