"""Invariances that hold for any data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import (
    CLASSIFIERS,
    EXACT_CLASSIFIERS,
    assert_same_posterior,
    every_classifier,
    make_data_for,
    make_deterministic_classifier,
    make_two_by_two_data,
    mark_long,
)

seeds = st.integers(0, 10_000)


def fit_predict_proba(estimator_class, X, y, weight=None, X_new=None):
    return make_deterministic_classifier(estimator_class).fit(X, y, weight).predict_proba(X if X_new is None else X_new)


@pytest.mark.parametrize("estimator_class", mark_long(CLASSIFIERS, quick=[bc.LogisticRegression, *EXACT_CLASSIFIERS]))
@given(X=arrays(float, st.tuples(st.integers(2, 12), st.integers(1, 5)), elements=st.integers(-3, 3)))
def test_probabilities_are_finite_and_sum_to_one(estimator_class, X):
    clf = estimator_class(random_state=0).fit(X, np.arange(len(X)) % 2)
    rows = np.vstack([X, X * 50])
    lower, upper = clf.predict_interval(rows)
    assert_allclose(clf.predict_proba(rows).sum(1), 1)
    assert ((lower >= 0) & (lower <= upper) & (upper <= 1)).all()
    assert np.isfinite(clf.summary()["estimate"]).all()


@every_classifier
@given(seed=seeds)
def test_probabilities_are_invariant_to_permutation_and_relabelling(estimator_class, seed):
    X, y = make_data_for(estimator_class, seed=seed)
    order = np.random.default_rng(seed).permutation(len(y))
    renamed = y.map({"a": 30, "b": 20, "c": 10})
    assert_allclose(
        fit_predict_proba(estimator_class, X.iloc[order, ::-1], renamed.iloc[order], X_new=X)[:, ::-1],
        fit_predict_proba(estimator_class, X, y),
        atol=1e-7,
    )


@every_classifier
@given(seed=seeds, power=st.integers(-9, 9), sign=st.sampled_from([-1, 1]), offset=st.floats(-1e4, 1e4))
def test_probabilities_are_invariant_to_an_affine_transform(estimator_class, seed, power, sign, offset):
    X, y = make_data_for(estimator_class, seed=seed)
    transformed = X.assign(x1=(X["x1"] + offset) * sign * 10.0**power)
    assert_allclose(
        fit_predict_proba(estimator_class, transformed, y), fit_predict_proba(estimator_class, X, y), atol=1e-7
    )


def test_gam_is_invariant_to_the_sign_of_a_column():
    X, y = make_data_for(bc.GAM)
    assert_allclose(fit_predict_proba(bc.GAM, X.assign(x1=-X["x1"]), y), fit_predict_proba(bc.GAM, X, y), atol=1e-7)


@every_classifier
@given(seed=seeds)
def test_integer_weight_equals_repeating_the_row(estimator_class, seed):
    X, y = make_data_for(estimator_class, seed=seed)
    weight = np.random.default_rng(seed).integers(0, 4, len(y))
    repeated_rows = np.repeat(np.arange(len(y)), weight)
    assert_allclose(
        fit_predict_proba(estimator_class, X, y, weight),
        fit_predict_proba(estimator_class, X.iloc[repeated_rows], y.iloc[repeated_rows], X_new=X),
        atol=1e-7,
    )


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.SoftmaxRegression])
def test_posterior_of_weighted_rows_equals_that_of_reordered_duplicates(estimator_class):
    X, y = make_data_for(estimator_class)
    duplicated = estimator_class(random_state=1).fit(pd.concat([X, X])[::-1], pd.concat([y, y])[::-1])
    assert_same_posterior(estimator_class(random_state=0).fit(X, y, np.full(len(y), 2)), duplicated)


@every_classifier
@pytest.mark.parametrize(("unit", "offset"), [(1e9, 0), (1e-9, 0), (1, 1.8e9)])
def test_default_fit_is_equivariant_under_an_affine_transform(estimator_class, unit, offset):
    X, y = make_two_by_two_data()
    original_fit, transformed_fit = (
        estimator_class(random_state=0).fit(X, y),
        estimator_class(random_state=0).fit(X * unit + offset, y),
    )
    assert_allclose(transformed_fit.predict_proba(X * unit + offset), original_fit.predict_proba(X), atol=1e-6)
    if hasattr(estimator_class, "coef_"):
        assert_allclose(transformed_fit.coef_ * unit, original_fit.coef_, rtol=1e-5)
