"""Copies of a row are distinguished from the chance duplicates of a discrete table."""

import numpy as np
import pytest
from scipy import sparse

from bayesclf.data.duplicates import are_random_duplicates_rare, estimate_copy_count


def make_discrete_data(row_count=600, level_count=5):
    rng = np.random.default_rng(0)
    X = rng.integers(level_count, size=(row_count, 5)).astype(float)
    return X, (X[:, 0] + rng.logistic(size=row_count) > 2).astype(int)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("copied_row_count", "expected"), [(0, 1), (200, np.inf), (600, 2)])
def test_copies_are_detected_among_chance_duplicates(convert, copied_row_count, expected):
    X, y = make_discrete_data()
    rows = np.r_[:600, :copied_row_count]
    assert not are_random_duplicates_rare(X[rows], y[rows])
    assert estimate_copy_count(convert(X[rows]), y[rows]) == expected


def test_frequency_weights_count_as_rows():
    assert estimate_copy_count(*make_discrete_data(), np.full(600, 3.0)) == 3


def test_independent_replicates_of_a_design_are_not_copies():
    X = np.repeat(make_discrete_data(300)[0], 2, axis=0)
    assert estimate_copy_count(X, (X[:, 0] + np.random.default_rng(1).logistic(size=600) > 2).astype(int)) == 1


def test_deterministic_labels_of_a_crossed_table_are_not_copies():
    X, _ = make_discrete_data(3000, level_count=3)
    assert estimate_copy_count(X, X.sum(1).astype(int) % 2) == 1
