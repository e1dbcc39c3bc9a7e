"""Calibration rows that were training rows raise an error, and rows that are equal by chance do not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc
from bayesclf.data.encoded import EncodedData
from bayesclf.data.fingerprint import Fingerprint

from ...datasets import make_mixed_data

MESSAGE = "rows that clf was fitted to"
pytestmark = pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning")


def make_categorical_data(row_count, level_counts, rng, *, are_correlated=False):
    shared = rng.random((row_count, 1))
    uniforms = np.where(
        are_correlated & (rng.random((row_count, len(level_counts))) < 0.95),
        shared,
        rng.random((row_count, len(level_counts))),
    )
    codes = (uniforms * level_counts).astype(int)
    X = pd.DataFrame({f"x{j}": pd.Categorical(codes[:, j], range(count)) for j, count in enumerate(level_counts)})
    return X, codes[:, 0] > 0 if are_correlated else np.arange(row_count) % 2 == 0


@pytest.mark.parametrize("rows", [slice(300), slice(10), slice(270, 470)])
def test_training_rows_raise(rows):
    X, y = make_mixed_data(500)
    with pytest.raises(bc.DataError, match=MESSAGE):
        bc.RecalibratedClassifier(bc.LDA(inference="map").fit(X[:300], y[:300])).fit(X[rows], y[rows])


@pytest.mark.long
def test_training_rows_raise_after_saving_twice(tmp_path):
    X, y = make_mixed_data(900)
    X.loc[::7, "x1"] = np.nan
    clf = bc.LogisticRegression(inference="map").fit(X[:500], y[:500])
    for _ in range(2):
        bc.save(clf, tmp_path / "model.nc")
        clf = bc.load(tmp_path / "model.nc")
    assert bc.ConformalClassifier(clf).fit(X[500:], y[500:]).thresholds_.all()
    for rows in slice(500), slice(80), slice(300, 700):
        with pytest.raises(bc.DataError, match=MESSAGE):
            bc.ConformalClassifier(clf).fit(X[rows], y[rows])


def test_training_rows_of_batches_raise():
    X, y = make_mixed_data(100)
    clf = bc.LDA(inference="map").partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    with pytest.raises(bc.DataError, match=MESSAGE):
        bc.ConformalClassifier(clf).fit(X[::-1], y[::-1])


def test_whole_training_table_of_categories_raises():
    X, y = make_categorical_data(40, [2], np.random.default_rng(0))
    with pytest.raises(bc.DataError, match=MESSAGE):
        bc.ConformalClassifier(bc.ContingencyTable().fit(X, y)).fit(X, y)


@pytest.mark.long
@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("row_count", "level_counts", "are_correlated"),
    [(20, [2], False), (200, [2, 3, 4], False), (200, [9] * 4, False), (300, [4] * 12, True)],
)
def test_rows_that_are_equal_by_chance_are_accepted(row_count, level_counts, are_correlated, is_saved):
    rng = np.random.default_rng(0)
    samples = [make_categorical_data(row_count, level_counts, rng, are_correlated=are_correlated) for _ in range(16)]
    clf = bc.NaiveBayes(inference="map").fit(*samples.pop())
    if is_saved:
        clf.state_ = replace(clf.state_, fit=clf.fit_.without_rows(), fingerprint=Fingerprint.from_rows(clf.fit_.rows))
    assert all(bc.ConformalClassifier(clf).fit(*sample).weighting_.rows == row_count for sample in samples)


def test_sketch_has_two_bits_for_each_row_and_does_not_depend_on_the_labels():
    rng = np.random.default_rng(0)
    rows = EncodedData(rng.normal(size=(400, 2)), np.zeros((400, 0), np.int32), y=rng.integers(2, size=400))
    bits = Fingerprint.from_rows(rows).packed_bits
    assert bits.nbytes == 101
    np.testing.assert_array_equal(Fingerprint.from_rows(replace(rows, y=1 - rows.y)).packed_bits, bits)
