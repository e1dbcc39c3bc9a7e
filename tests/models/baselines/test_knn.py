"""`KNN` agrees with scikit-learn, and handles ties, weights, duplicate rows and outliers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

import bayesclf as bc

from ... import datasets
from ...helpers import make_gaussian_data


@pytest.mark.parametrize("n_features", [3, 30])
def test_classical_votes_equal_scikit_learn(n_features):
    X, y = datasets.make_numeric_data(600, n_features, 3)
    actual, expected = (
        clf.fit(X[:400], y[:400]).predict_proba(X[400:])
        for clf in (bc.KNN(n_neighbors=7, scale=False, inference="classical"), KNeighborsClassifier(7))
    )
    assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.long
def test_spatial_sorting_preserves_the_order_of_the_queries():
    X, y = datasets.make_numeric_data(100_000, 2)
    X = (X - X.mean(0)) / X.std(0)
    X_test, _ = datasets.make_numeric_data(24_000, 2, seed=1)
    actual = bc.KNN(n_neighbors=5, inference="classical").fit(X, y).predict_proba(X_test)
    assert_allclose(actual, KNeighborsClassifier(5).fit(X, y).predict_proba(X_test), atol=1e-12)


def test_tied_neighbours_split_the_remaining_vote():
    X = np.vstack([np.zeros(5), np.eye(5), -np.eye(5)])
    clf = bc.KNN(n_neighbors=2, scale=False, inference="classical").fit(X, [0] + [1] * 3 + [0] * 7)
    assert clf.predict_proba(X[:1])[0, 1] == pytest.approx(0.3 / 2)


@pytest.mark.parametrize("scenario", ["duplicate rows", "balancing weights"])
def test_training_row_is_excluded_from_its_neighbours(scenario):
    X, y = make_gaussian_data()
    X_test, y_test = make_gaussian_data(4000, 99)
    expected_loss = metrics.log_loss(y_test, bc.KNN().fit(X, y).predict_proba(X_test))
    if scenario == "balancing weights":
        is_sampled = (y == 0) | (np.arange(200) % 3 == 0)
        X, y = X[is_sampled], y[is_sampled]
        clf = bc.KNN(random_state=0).fit(X, y, len(y) / 2 / np.bincount(y)[y])
    else:
        clf = bc.KNN(random_state=0).fit(np.repeat(X, 2, 0), np.repeat(y, 2))
    assert metrics.log_loss(y_test, clf.predict_proba(X_test)) == pytest.approx(expected_loss, abs=0.05)
    assert -clf.loo().elpd / clf.weighting_.effective_rows == pytest.approx(expected_loss, abs=0.1)


def test_outlier_does_not_reduce_the_precision_of_unscaled_distances():
    X, y = make_gaussian_data(200, 0, 11)
    X[7, 0] = 1e12
    X_test, _ = make_gaussian_data(300, 1, 11)
    actual = bc.KNN(n_neighbors=15, scale=False, inference="classical").fit(X, y).predict_proba(X_test)
    assert_allclose(actual, KNeighborsClassifier(15).fit(X, y).predict_proba(X_test), atol=1e-12)


def test_small_weights_do_not_make_every_row_a_neighbour():
    X, y = datasets.make_numeric_data(500, 2)
    clf = bc.KNN(n_neighbors=3, scale=False, weights="counts", inference="classical").fit(X, y, np.full(500, 0.01))
    assert_allclose(clf.predict_proba(X + 0.1), KNeighborsClassifier(24).fit(X, y).predict_proba(X + 0.1), atol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("make_search", ["make_tree_search", "make_exhaustive_search"])
@given(
    seed=st.integers(0, 99),
    count=st.sampled_from([1, 7, 700]),
    scale=st.sampled_from([1e-60, 1, 1e60]),
    offset=st.sampled_from([0, 1e6]),
    outlier=st.sampled_from([1, 1e25]),
)
def test_compiled_search_equals_sorted_distances(make_search, seed, count, scale, offset, outlier):
    from bayesclf.models.baselines import compiled_search

    points, queries = np.split(scale * (offset + np.random.default_rng(seed).normal(size=(1000, 3)).round(1)), [700])
    points[0] *= outlier
    queries[5] *= 1e45
    distances, indices = getattr(compiled_search, make_search)(points)(queries, count)
    expected = cdist(queries, points)
    assert_allclose(distances, np.sort(expected)[:, :count], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(expected, indices, 1), rtol=1e-12)


@pytest.mark.parametrize("scale", [True, False])
def test_sparse_rows_give_the_dense_posterior(scale):
    X = sparse.random_array((150, 120), density=0.08, format="csr", rng=0)
    y = X[:, :60].sum(1) > X[:, 60:].sum(1)
    actual, expected = (
        bc.KNN(scale=scale, draws=10, random_state=0).fit(table[:100], y[:100]) for table in (X, X.toarray())
    )
    assert actual.fit_.rows.is_sparse
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-8)
    assert actual.loo().elpd == pytest.approx(expected.loo().elpd)
    assert actual.predict_interval(X[100:])[0].mean() == pytest.approx(
        expected.predict_interval(X[100:])[0].mean(), abs=0.03
    )
