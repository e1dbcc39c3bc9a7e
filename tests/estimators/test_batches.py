"""Any split of the data into batches gives the same result as one call of `fit`."""

from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc

from .. import datasets
from ..batch_data import assert_same_fit, make_sampling_weight_table, make_sorted_table, split_table
from ..helpers import (
    INCREMENTAL_CLASSIFIERS,
    make_data_for,
    make_deterministic_classifier,
    make_gaussian_data,
    mark_long,
)

every_incremental_classifier = pytest.mark.parametrize("estimator_class", INCREMENTAL_CLASSIFIERS)


@pytest.mark.parametrize("inference", mark_long(["auto", "map", "classical"], quick=["auto"]))
@every_incremental_classifier
@given(boundaries=st.lists(st.integers(0, 300), min_size=1, max_size=6).map(sorted))
def test_any_batches_equal_one_fit(estimator_class, inference, boundaries):
    table = make_sorted_table(estimator_class)
    expected, actual = (estimator_class(inference=inference, draws=20, random_state=0) for _ in range(2))
    for start, stop in zip([0, *boundaries], [*boundaries, 300], strict=True):
        X, y, weight = split_table(table[start:stop])
        actual.partial_fit(X.iloc[:, :: -1 if start else 1], y, sample_weight=weight)
    assert_same_fit(expected.fit(*split_table(table)), actual, table)


@pytest.mark.parametrize("estimator_class", mark_long(INCREMENTAL_CLASSIFIERS, quick=[bc.LDA, bc.ContingencyTable]))
def test_partial_fit_continues_a_loaded_fit(estimator_class, tmp_path):
    table = make_sorted_table(estimator_class, 900)  # so that QDA has no level of one or two rows in a class
    actual = make_deterministic_classifier(estimator_class, draws=20).fit(*split_table(table[::2]))
    for batch in (table[1::4], table[3::4]):
        bc.save(actual, tmp_path / "model.nc")
        X, y, weight = split_table(batch)
        actual = bc.load(tmp_path / "model.nc").partial_fit(X, y, sample_weight=weight)
    assert_same_fit(make_deterministic_classifier(estimator_class, draws=20).fit(*split_table(table)), actual, table)


@every_incremental_classifier
def test_loo_after_partial_fit_raises(estimator_class):
    X, y = make_data_for(estimator_class)
    with pytest.raises(bc.UnavailableError, match="training rows"):
        estimator_class(draws=20).fit(X, y).partial_fit(X, y).loo()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X: X.assign(x0="LOW"), "case"),
        (lambda X: X.assign(x0=1.0), "numbers in one batch"),
        (lambda X: X[["x0"]], "lacks"),
    ],
)
def test_invalid_batch_leaves_the_fit_unchanged(corrupt, message):
    X, y = datasets.make_mixed_data(60)
    clf = bc.LDA().partial_fit(X, y)
    expected = clf.predict_proba(X)
    with pytest.raises(bc.DataError, match=message):
        clf.partial_fit(corrupt(X), y)
    assert_array_equal(clf.predict_proba(X), expected)


def test_declared_class_has_a_probability_before_it_has_rows():
    clf = bc.NaiveBayes().partial_fit([[0], [0], [0]], ["b"] * 3, classes=["a", "b"])
    assert_allclose(clf.predict_proba([[0]]), [[0.2, 0.8]])


@every_incremental_classifier
def test_classes_declared_with_an_empty_batch_are_kept(estimator_class):
    X, y = make_data_for(estimator_class)
    clf = estimator_class().partial_fit(X[:0], y[:0], classes=["a", "b"]).partial_fit(X[y == "a"], y[y == "a"])
    assert clf.classes_.tolist() == ["a", "b"]


@every_incremental_classifier
def test_weight_type_is_inferred_from_all_batches(estimator_class):
    table = make_sampling_weight_table(estimator_class)
    expected, actual = (estimator_class(draws=20, random_state=0) for _ in range(2))
    for X, y, weight in map(split_table, [table[:100], table[100:]]):
        actual.partial_fit(X, y, sample_weight=weight)
    assert np.allclose(actual.predict_proba(table), expected.fit(*split_table(table)).predict_proba(table))


@pytest.mark.parametrize("has_predicted", [True, False])
def test_set_params_does_not_change_an_existing_fit(has_predicted):
    X, y = make_gaussian_data()
    expected = bc.LDA().partial_fit(X, y).predict_proba(X)
    clf = bc.LDA().partial_fit(X, y)
    if has_predicted:
        clf.predict_proba(X)
    assert_array_equal(clf.set_params(class_prior={0: 0.99, 1: 0.01}).predict_proba(X), expected)


@every_incremental_classifier
def test_concurrent_partial_fit_loses_no_batch(estimator_class):
    X, y = make_data_for(estimator_class, 800)
    clf = estimator_class()
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda row: clf.partial_fit(X[row : row + 10], y[row : row + 10]), range(0, 800, 10)))
    assert_allclose(clf.predict_proba(X), estimator_class().fit(X, y).predict_proba(X), atol=1e-9)


def test_checks_that_fail_for_single_batches_are_deferred():
    visits = np.repeat(["0", "1-2", "3-5", "6+", "none", "unknown"], 10)
    index = [f"p{i}" for i in range(60)]
    X = pd.DataFrame({"visits": visits, "late": np.r_[np.full(30, np.nan), np.arange(30.0)]}, index)
    y = pd.Series(np.arange(60) % 2, index)
    batched = bc.NaiveBayes()
    for start in range(0, 60, 10):
        batched.partial_fit(X[start : start + 10], y[start : start + 10])
    table = dd.from_pandas(X.assign(y=y), npartitions=6, sort=False)
    for clf in (batched, bc.NaiveBayes().fit(table[["visits", "late"]], table["y"])):
        assert_allclose(clf.predict_proba(X), bc.NaiveBayes().fit(X, y).predict_proba(X))


@pytest.fixture(scope="module")
def streamed_contingency_table():
    """Return a fit to 80 batches of mostly new cells, its data, and the number of merges of its table."""
    X, y = datasets.make_numeric_data(4000, 14)
    X, clf, merge_count = pd.DataFrame(X > 0), bc.ContingencyTable(), 0
    for start in range(0, 4000, 50):
        merge_count += not clf.partial_fit(X[start : start + 50], y[start : start + 50]).state_.unmerged
    return clf, X, y, merge_count


def test_contingency_tables_of_batches_are_merged_rarely(streamed_contingency_table):
    *_, merge_count = streamed_contingency_table
    assert merge_count < 12


def test_unmerged_contingency_tables_are_counted_exactly(streamed_contingency_table, tmp_path):
    clf, X, y, _ = streamed_contingency_table
    bc.save(clf, tmp_path / "table.nc")
    expected = pd.Series(y).groupby([X[column] for column in X]).transform("mean")
    for fitted in (clf, bc.load(tmp_path / "table.nc")):
        counts = fitted.fit_.model.counts[fitted.fit_.model.find_cells(fitted.encode(X))]
        assert_allclose(counts[:, 1] / counts.sum(1), expected)
