"""`ContingencyTable` agrees with hand calculations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ... import datasets

X_BINARY, Y_BINARY = np.c_[[1, 1, 0, 1, 1, 1, 0, 0]], [1, 0, 1, 1, 0, 0, 1, 0]


@pytest.fixture(scope="module")
def weighted_fit():
    X = pd.DataFrame({"m": [0, 0, 1, 1]})
    return bc.ContingencyTable(inference="classical").fit(X, [0, 1, 0, 1], sample_weight=[0.35, 0.30, 0.10, 0.25])


def test_classical_probabilities_are_weighted_frequencies(weighted_fit):
    assert_allclose(weighted_fit.predict_proba([[0], [1]])[:, 1], [0.30 / 0.65, 0.25 / 0.35])


def test_joint_has_the_proportions_of_the_weights(weighted_fit):
    assert_allclose(weighted_fit.joint_, [[0.35, 0.30], [0.10, 0.25]])


def test_classical_probabilities_are_relative_frequencies():
    clf = bc.ContingencyTable(inference="classical").fit(X_BINARY, Y_BINARY)
    assert_allclose(clf.predict_proba([[0], [1]])[:, 1], [2 / 3, 0.4])


def test_class_prior_reweights_by_bayes_rule():
    clf = bc.ContingencyTable(inference="classical", class_prior={0: 0.9, 1: 0.1}).fit(X_BINARY, Y_BINARY)
    assert clf.predict_proba([[0]])[0, 1] == pytest.approx(0.1 * 2 / (0.1 * 2 + 0.9 * 1))


@pytest.fixture(scope="module")
def sparse_fit():
    """Return a fit to 100 distinct rows, and those rows followed by an unobserved one."""
    X = np.random.default_rng(0).integers(10, size=(101, 40))
    return bc.ContingencyTable().fit(X[:100], np.arange(100) < 20), X


def test_only_observed_cells_are_stored(sparse_fit):
    assert len(sparse_fit[0].joint_) == 100


def test_cells_are_shrunk_to_the_class_proportions(sparse_fit):
    clf, X = sparse_fit
    assert_allclose(clf.predict_proba(X[[100, 0]])[:, 1], [21 / 102, (1 + 2 * 21 / 102) / 3])


def test_continuous_column_raises():
    with pytest.raises(bc.DataError, match=r"'Sepal\.Length' is continuous.*pd\.cut"):
        bc.ContingencyTable().fit(*datasets.load_iris())
