"""Prediction sets hold their coverage within each class."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesclf as bc

from .helpers import draw_gaussian_classes, get_original, split_data

PROPORTIONS = [0.68, 0.3, 0.02]


@pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning")
@given(st.integers(2, 14), st.sampled_from([0.5, 0.7, 0.8, 0.9]), st.booleans())
def test_coverage_over_every_choice_of_the_new_row_is_exact(row_count, coverage, has_ties):
    """Under exchangeability, each of the rows of a class is equally likely to be the new one."""
    rng = np.random.default_rng(row_count)
    clf = bc.LDA(inference="map").fit(*draw_gaussian_classes([0.5, 0.5], 50, rng))
    X = rng.normal(size=(row_count, 2)).round(0 if has_ties else 9)
    sets, y = bc.ConformalClassifier(clf, coverage), [1] * (row_count - 1)
    hit_count = sum(sets.fit(np.delete(X, i, 0), y).predict_set(X[[i]]).iloc[0, 1] for i in range(row_count))
    min_hit_count = np.ceil(round(coverage * row_count, 9))
    log_odds = np.sort(clf.decision_function(X))
    is_tied = np.diff(log_odds).min() < 0.01  # thresholds are rounded to this step
    assert hit_count >= min_hit_count if is_tied else hit_count == min_hit_count


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning")
def test_coverage_holds_in_a_class_of_two_percent():
    rng = np.random.default_rng(0)
    clf, coverages = bc.LDA(inference="map").fit(*draw_gaussian_classes(PROPORTIONS, 1000, rng)), []
    for _ in range(100):
        sets = bc.ConformalClassifier(clf).fit(*draw_gaussian_classes(PROPORTIONS, 1000, rng))
        X, y = draw_gaussian_classes([1 / 3] * 3, 600, rng)
        coverages.append(pd.Series(sets.predict_set(X).to_numpy()[np.arange(len(y)), y]).groupby(y).mean())
    np.testing.assert_array_less(0.9 - 2.5 * np.std(coverages, 0) / 10, np.mean(coverages, 0))
    np.testing.assert_array_less(np.mean(coverages, 0), [0.91, 0.915, 0.95])


@pytest.mark.parametrize("row_count", [0, 8])
def test_class_with_too_few_rows_is_in_every_set(row_count):
    _, (X, y), (X_test, _) = split_data(3)
    is_used = (y != "c") | ((y == "c").cumsum() <= row_count)
    with pytest.warns(bc.ReliabilityWarning, match="needs 9 calibration rows.*'c'"):
        sets = bc.ConformalClassifier(get_original(3)).fit(X[is_used], y[is_used])
    assert sets.predict_set(X_test).all().to_dict() == {"a": False, "b": False, "c": True}


def test_counts_equal_repeated_rows():
    X, y = split_data()[1]
    counts, sets = 1 + np.arange(len(y)) % 3, bc.ConformalClassifier(get_original())
    rows = np.repeat(np.arange(len(y)), counts)
    expected = sets.fit(X.iloc[rows], y.iloc[rows]).thresholds_
    np.testing.assert_allclose(sets.fit(X, y, counts).thresholds_, expected)


def test_sampling_weights_raise():
    with pytest.raises(bc.DataError, match="coverage is not guaranteed"):
        bc.ConformalClassifier(get_original()).fit(*split_data()[1], np.linspace(0.5, 2, 200))


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9"])
def test_invalid_coverage_raises(coverage):
    with pytest.raises(ValueError, match="coverage="):
        bc.ConformalClassifier(get_original(), coverage).fit(*split_data()[1])


def test_probabilities_and_intervals_are_those_of_clf():
    _, calibration, (X, _) = split_data(3)
    sets = bc.ConformalClassifier(get_original(3)).fit(*calibration)
    np.testing.assert_allclose(sets.predict_proba(X), get_original(3).predict_proba(X))
    np.testing.assert_allclose(sets.predict_proba_draws(X[:3])[0, :250], get_original(3).predict_proba_draws(X[:3])[0])


@pytest.mark.long
def test_sets_of_a_dask_table_have_its_index():
    _, calibration, (X, _) = split_data(3)
    sets = bc.ConformalClassifier(get_original(3)).fit(*calibration)
    expected = sets.predict_set(X)
    assert expected.index.equals(X.index)
    assert (sets.predict_set(dd.from_pandas(X, npartitions=2)).compute() == expected).all(axis=None)
