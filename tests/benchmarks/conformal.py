"""The coverage in each class and the mean size of 90% prediction sets, beside MAPIE's, with a class of 2%."""

import warnings

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier

import bayesclf as bc

from ..model_selection.wrappers.helpers import draw_gaussian_classes
from .results import write_results

PROPORTIONS, COVERAGE = [0.68, 0.3, 0.02], 0.9
CALIBRATION_ROW_COUNTS, TEST_ROW_COUNT, REPEATS = (200, 1000, 5000), 900, 200


def predict_with_mapie(clf, X, y, X_test):
    return SplitConformalClassifier(clf, COVERAGE, "lac").conformalize(X, y).predict_set(X_test)[1][:, :, 0]


def predict_with_mapie_by_class(clf, X, y, X_test):
    """Calibrate on each class in turn, for the same guarantee. A class too small for MAPIE is in every set."""
    sets = np.ones((len(X_test), len(PROPORTIONS)), dtype=bool)
    for label in np.flatnonzero(np.bincount(y) > round(1 / (1 - COVERAGE))):
        sets[:, label] = predict_with_mapie(clf, X[y == label], y[y == label], X_test)[:, label]
    return sets


def predict_with_bayesclf(clf, X, y, X_test):
    return bc.ConformalClassifier(clf, COVERAGE).fit(X, y).predict_set(X_test).to_numpy()


METHODS = {
    "ConformalClassifier": predict_with_bayesclf,
    "MAPIE by class": predict_with_mapie_by_class,
    "MAPIE marginal": predict_with_mapie,
}


def simulate(clf, row_count, rng):
    """Yield each method's results for one calibration sample. Test rows are balanced, and reweighted for the size."""
    calibration = draw_gaussian_classes(PROPORTIONS, row_count, rng)
    X, y = draw_gaussian_classes([1 / 3] * 3, TEST_ROW_COUNT, rng)
    for method, predict in METHODS.items():
        sets = predict(clf, *calibration, X)
        by_class = pd.DataFrame({"is_covered": sets[np.arange(len(y)), y], "size": sets.sum(1)}).groupby(y).mean()
        coverages = {f"coverage of the {p:.0%} class": by_class["is_covered"][k] for k, p in enumerate(PROPORTIONS)}
        yield {"calibration rows": row_count, "method": method, **coverages, "set size": by_class["size"] @ PROPORTIONS}


def main(repeats=REPEATS):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    clf = bc.LDA(inference="map").fit(*draw_gaussian_classes(PROPORTIONS, 1000, rng))
    rows = (row for count in CALIBRATION_ROW_COUNTS for _ in range(repeats) for row in simulate(clf, count, rng))
    table = pd.DataFrame(rows).groupby(["calibration rows", "method"], as_index=False).mean()
    write_results("conformal", table.assign(samples=repeats))
