"""Test log-loss with 60 training rows, as a ratio to the best of scikit-learn's versions on each table."""

import warnings

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from .. import datasets
from .results import write_results

DATASET_LOADERS = [
    datasets.load_pima,
    datasets.load_breast_cancer,
    datasets.load_wine,
    datasets.load_iris,
    datasets.load_biopsy,
    datasets.load_college,
    datasets.load_crabs,
    datasets.load_fgl,
]
HELD_OUT_SET = {  # nothing was chosen on these: package, item, label, and columns to exclude
    "spam7": ("DAAG", "spam7", "yesno", []),
    "synth": ("MASS", "synth.te", "yc", []),
    "penguins": ("palmerpenguins", "penguins", "species", ["island", "sex", "year"]),
    "ais": ("DAAG", "ais", "sex", ["sport"]),
    "Auto": ("ISLR", "Auto", "origin", ["name"]),
    "olive": ("dslabs", "olive", "region", ["area"]),
    "urine": ("boot", "urine", "r", []),
    "Hitters": ("ISLR", "Hitters", "Division", ["League", "NewLeague"]),
}
PEERS = {
    bc.LDA: [LinearDiscriminantAnalysis(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")],
    bc.QDA: [
        QuadraticDiscriminantAnalysis(),
        QuadraticDiscriminantAnalysis(reg_param=0.1),
        QuadraticDiscriminantAnalysis(solver="eigen", shrinkage="auto"),
    ],
    bc.NaiveBayes: [GaussianNB()],
    bc.KNN: [GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 9, 15, 25]}, cv=3, scoring="neg_log_loss")],
}


def compute_mean_log_loss(clf, X, y):
    """Average over 20 splits. scikit-learn's log-loss clips at 2e-16, which favours its overconfident fits."""
    losses = []
    for train, test in StratifiedShuffleSplit(20, train_size=60, random_state=0).split(X, y):
        try:
            losses.append(log_loss(y[test], clf.fit(X[train], y[train]).predict_proba(X[test])))
        except np.linalg.LinAlgError:  # a singular covariance
            return np.inf
    return np.mean(losses)


def compute_loss_ratios(loaded_datasets):
    rows = {}
    for name, table in loaded_datasets.items():
        X, y = (values.to_numpy() for values in table)
        rows[name] = {
            estimator_class.__name__: compute_mean_log_loss(
                estimator_class() if estimator_class is bc.KNN else estimator_class(outliers="keep"), X, y
            )
            / min(compute_mean_log_loss(make_pipeline(StandardScaler(), peer), X, y) for peer in peers)
            for estimator_class, peers in PEERS.items()
        }
    return pd.DataFrame(rows).T.replace(0, np.nan)  # no peer could be fitted


def main():
    warnings.simplefilter("ignore")
    tuning_sets = {load.__name__.removeprefix("load_"): load() for load in DATASET_LOADERS}
    held_out_sets = {name: datasets.load_complete_cases(*source) for name, source in HELD_OUT_SET.items()}
    table = compute_loss_ratios(tuning_sets | held_out_sets)
    table.insert(0, "held out", table.index.isin(HELD_OUT_SET))
    write_results("small_samples", table.reset_index(names="data set"))
