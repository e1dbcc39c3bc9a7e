"""The marginal sampler of LDA and QDA agrees with draws of full covariance matrices."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc
from bayesclf.utils.arrays import softmax

from ... import datasets


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((cls, n_rows), id=f"{cls.__name__}-{n_rows}", marks=[pytest.mark.long] if cls is bc.QDA else [])
        for cls, n_rows in product([bc.LDA, bc.QDA], [120, 1000])
    ],
)
def wide_fit(request):
    estimator_class, n_rows = request.param
    X, y = datasets.make_numeric_data(n_rows, 50, 3, signal=3, correlation=0.3)
    return estimator_class(random_state=0).fit(X, y), X[:100]


def test_summary_matches_full_draws(wide_fit):
    clf, _ = wide_fit
    summary = clf.summary()
    draws = clf.fit_.model.compute_summary_draws(clf.fit_.parameters)
    sd = draws.std(0)
    assert not np.allclose(summary["sd"], sd, rtol=1e-3)  # or the draws would be compared with themselves
    assert (np.abs(summary["estimate"] - draws.mean(0)) / sd).max() < 0.1
    assert (np.abs(summary["upper"] - np.quantile(draws, 0.975, axis=0)) / sd).max() < 0.35
    assert_allclose(summary["sd"], sd, rtol=0.09)


def test_intervals_cover_full_draws_at_their_nominal_rate(wide_fit):
    clf, X = wide_fit
    draws = softmax(clf.fit_.model.make_interval_log_proba_function(clf.fit_.parameters)(clf.encode(X)), axis=1).T
    lower, upper = clf.predict_interval(X, 0.8)
    for is_outside in (draws < lower[..., None], draws > upper[..., None]):
        assert is_outside.mean() == pytest.approx(0.1, abs=0.012)
        assert np.abs(is_outside.mean(2) - 0.1).max() < 0.045
