"""`loo` equals refitting without each row, and ArviZ."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone

import bayesclf as bc

from .. import datasets
from ..benchmarks.timing import measure_peak_megabytes
from ..helpers import (
    CLASSIFIERS,
    make_data_for,
    make_gaussian_data,
    make_noise_data,
    mark_long,
)


def compute_refit_log_density(clf, X, y, row):
    """Return log p(label | features) of a row, from a fit to the others."""
    refit = clone(clf).fit(X.drop(row), y.drop(row))
    return refit.predict_log_proba(X[row : row + 1])[0, refit.classes_ == y[row]].item()


def compute_loo_by_quadrature(x, y, scale=2.5):
    """Return the leave-one-out log densities of a logistic regression, from a grid over its coefficients."""
    intercept, slope = np.linspace(-6, 6, 201)[:, None, None], np.linspace(-5, 5, 801)[:, None] * scale
    log_likelihood = special.log_expit((2 * y - 1) * (intercept + slope * (x - x.mean()) / x.std(ddof=1)))
    log_joint = log_likelihood.sum(2, keepdims=True) - (intercept / 2.5) ** 2 / 2 - (slope / scale) ** 2 / 2
    return special.logsumexp(log_joint) - special.logsumexp(log_joint - log_likelihood, axis=(0, 1))


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.SoftmaxRegression])
def test_importance_sampling_equals_quadrature(estimator_class):
    X, y = datasets.make_numeric_data(30, 1, signal=3)
    clf = estimator_class(prior="normal", draws=4000, random_state=0).fit(X, y)
    assert_allclose(clf.loo().pointwise, compute_loo_by_quadrature(X[:, 0], y), atol=0.03)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA, bc.NaiveBayes, bc.ContingencyTable])
@pytest.mark.parametrize(("n_rows", "tolerance"), [(30, 1e-8), (1200, 0.01)])
def test_exact_models_equal_fits_to_the_other_rows(estimator_class, n_rows, tolerance):
    X, y = make_data_for(estimator_class, n_rows)
    clf = estimator_class(random_state=0).fit(X, y)
    assert_allclose(
        clf.loo().pointwise[:30],
        [compute_refit_log_density(clf, X, y, row) for row in range(30)],
        atol=tolerance,
        rtol=tolerance,
    )


@pytest.mark.parametrize("estimator_class", mark_long([bc.LDA, bc.QDA, bc.NaiveBayes], quick=[bc.NaiveBayes]))
def test_a_sample_of_refits_corrects_the_other_rows(estimator_class):
    clf = estimator_class(draws=10, random_state=0).fit(*datasets.make_numeric_data(300, 100, signal=3))
    assert clf.loo().elpd == pytest.approx(clf.loo(refit=True).elpd, abs=1.5)


@pytest.mark.parametrize("estimator_class", [bc.KNN, bc.ContingencyTable])
def test_closed_forms_agree_with_importance_sampling(estimator_class, monkeypatch):
    clf = estimator_class(draws=10_000, random_state=0).fit(
        *make_data_for(estimator_class, 150), sample_weight=np.arange(150) % 2 + 1
    )
    sampled = clf.loo(refit=False)
    monkeypatch.setattr(bc.limits, "ARRAY_BYTES", 0)
    assert_allclose(sampled.pointwise, clf.loo().pointwise, atol=0.12)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA, bc.NaiveBayes])
def test_many_rows_use_the_closed_form_unless_refit_is_false(estimator_class):
    clf = estimator_class(random_state=0).fit(*make_data_for(estimator_class, 1200))
    exact, sampled = clf.loo(), clf.loo(refit=False)
    assert (len(exact.refitted), len(sampled.refitted)) == (1200, 0)
    assert_allclose(sampled.pointwise, exact.pointwise, atol=0.05)


def test_linear_probability_equals_refitting():
    x, y = np.c_[[0, 1] * 20 + [0, 1]], np.random.default_rng(0).random(42) < 0.5
    refit = bc.LinearProbability().fit(x[1:], y[1:]).predict_log_proba(x[:1])[0, int(y[0])]
    assert bc.LinearProbability().fit(x, y).loo().pointwise[0] == pytest.approx(refit, abs=1e-4)


@pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning", "ignore:Estimated shape parameter")
@pytest.mark.parametrize("estimator_class", mark_long(CLASSIFIERS, quick=[bc.LogisticRegression, bc.LinearProbability]))
@pytest.mark.parametrize("weighted", [False, True])
def test_loo_equals_arviz(estimator_class, weighted):
    X, y = make_data_for(estimator_class, 200)
    clf = estimator_class(random_state=0).fit(X, y, np.arange(200) % 2 + 1 if weighted else None)
    if estimator_class is bc.LinearProbability:
        assert len(clf.loo().refitted) == 200
        return
    actual, expected = clf.loo(refit=False), az.loo(clf.idata_)
    assert actual.elpd == pytest.approx(expected.elpd, abs=0.01)
    assert actual.se == pytest.approx(expected.se, rel=0.003)


@pytest.fixture(scope="module")
def influential_fit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.standard_normal(40)}, [f"patient {row}" for row in range(40)])
    y = (X["x"] + rng.logistic(size=40) > 0).to_numpy()
    X.loc["patient 7"] = -12 if y[7] else 12
    return bc.LogisticRegression(prior="normal", draws=4000, random_state=0).fit(X, y), X, y


def test_influential_row_is_named_in_a_warning(influential_fit):
    clf, _, _ = influential_fit
    with pytest.warns(bc.ReliabilityWarning, match="patient 7"):
        assert list(clf.loo(refit=False).high_k) == ["patient 7"]


def test_influential_row_is_refitted(influential_fit):
    clf, X, y = influential_fit
    result = clf.loo()
    assert list(result.refitted) == ["patient 7"]
    assert result.pointwise["patient 7"] == pytest.approx(compute_loo_by_quadrature(X["x"].to_numpy(), y)[7], abs=0.3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("estimator_class", "source"),
    [
        pytest.param(bc.LogisticRegression, ("ggplot2", "msleep", "vore", "name genus"), id="many imputations"),
        pytest.param(bc.GAM, ("DAAG", "possum", "site", "case"), id="long trajectories"),
    ],
)
def test_expensive_refits_of_a_small_table_are_not_made_by_default(estimator_class, source):
    clf = estimator_class(random_state=0).fit(*datasets.load_with_missing(*source))
    with pytest.warns(bc.ReliabilityWarning, match="refit=True"):
        assert clf.loo().refitted.empty


def test_elpd_is_zero_if_every_likelihood_rounds_to_one():
    X, y = np.r_[np.arange(50), 1e4 + np.arange(50)][:, None], np.arange(100) >= 50
    assert bc.LDA(random_state=0).fit(X, y).loo().elpd == pytest.approx(0, abs=1e-6)


def test_memory_does_not_grow_with_rows_times_draws():
    clf = bc.LDA(random_state=0).fit(*datasets.make_numeric_data(3000, 3))
    assert measure_peak_megabytes(lambda: clf.loo(refit=False)) < 30  # the full log-likelihood is 96 MB


@pytest.mark.parametrize(
    ("estimator_class", "data"),
    [
        (bc.LDA, (np.eye(5)[:4], np.arange(4) % 2)),
        (bc.QDA, make_noise_data(20, 100)),
        (bc.NaiveBayes, make_gaussian_data(30)),
    ],
)
def test_refits_estimate_the_hyperparameters_again(estimator_class, data):
    X, y = data
    refits = [
        estimator_class().fit(np.delete(X, row, 0), np.delete(y, row)).predict_log_proba(X[[row]])[0, y[row]]
        for row in range(len(y))
    ]
    assert_allclose(estimator_class(draws=100, random_state=0).fit(X, y).loo().pointwise, refits, atol=1e-8)


def test_pareto_k_threshold_depends_on_the_number_of_draws():
    loo = bc.LDA(draws=100, chains=1, random_state=0).fit(*datasets.make_mixed_data(200)).loo()
    assert loo.most_k == 0.5
    assert list(loo.high_k) == list(np.flatnonzero(loo.pareto_k > 0.5))


@pytest.mark.long
def test_partial_smoothing_of_many_rows_equals_psis():
    X, y = datasets.make_mixed_data(1500, 5)
    clf = bc.LogisticRegression(random_state=0).fit(X, y)
    log_ratios = -clf.idata_.log_likelihood["y"].to_numpy().reshape(4000, -1).T
    log_weights, _ = array_stats.psislw(-log_ratios)
    assert_allclose(clf.loo().pointwise, np.log(np.exp(log_weights - log_ratios).sum(1)), atol=1e-3)
