"""What the summaries of the training rows disclose, and when rows outside their range get a note."""

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc
from bayesclf.data.encoded import EncodedData
from bayesclf.data.fingerprint import Fingerprint
from bayesclf.models.support import OutsideRows


def make_normal_rows(row_count, rng, column_count=5):
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x"), np.arange(row_count) % 2


def test_sketch_does_not_mark_the_occupied_buckets():
    """If every empty bucket had the bit 0, only a fifth of the bits would be 1."""
    X, y = make_normal_rows(2000, np.random.default_rng(0))
    fingerprint = Fingerprint.from_rows(EncodedData(X.to_numpy(), np.zeros((2000, 0), int), y=y))
    assert np.unpackbits(fingerprint.packed_bits).mean() == pytest.approx(0.5, abs=0.03)


def test_difference_of_the_stored_means_is_not_a_training_row():
    X, y = make_normal_rows(5001, np.random.default_rng(0), 2)
    state = bc.LDA(inference="map").fit(X, y).state_
    difference = 5001 * state.statistics.centre - 5000 * state.get_support().distance.distance.centres
    assert np.abs(X.to_numpy() - difference).max(1).min() > 1e-6


def test_outside_count_is_rarely_significant_in_the_training_population():
    rng, results = np.random.default_rng(0), []
    for _ in range(60):
        clf = bc.LDA(inference="map").fit(*make_normal_rows(50, rng))
        rows = clf.encode(make_normal_rows(300, rng)[0])
        results.append(OutsideRows.from_rows(clf.state_.statistics, clf.state_.get_ranges(), rows))
    assert all(result.is_outside.any() for result in results)
    assert sum(result.is_significant for result in results) <= 2


@pytest.mark.parametrize(("shift", "shifted_count", "has_note"), [(0, 0, False), (3, 200, True), (50, 1, True)])
def test_note_needs_many_rows_or_an_extreme_value(shift, shifted_count, has_note):
    rng = np.random.default_rng(1)
    clf, (X, y) = bc.LDA(inference="map").fit(*make_normal_rows(200, rng)), make_normal_rows(200, rng)
    X.iloc[:shifted_count, 0] += shift
    result = bc.evaluate(clf, X, y)
    assert f"{clf.check_support(X)['is_outside'].sum()} outside the fitted range" in result.heading
    assert ("consistent with chance" in result.heading) != has_note
    assert any("extrapolations" in note for note in result.notes) == has_note
