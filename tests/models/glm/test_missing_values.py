"""Missing values in the regressions, LDA and QDA."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood

from ... import datasets
from ...coverage_simulation import simulate_missing_data
from ...helpers import assert_same_posterior, mark_long


def mask_at_random(X, fraction=0.15, seed=0):
    return X.mask(np.random.default_rng(seed).random(X.shape) < fraction)


def make_trial_data(class_count=2, row_count=120, seed=0):
    X, y = datasets.make_site_data(row_count, 8, class_count, seed)
    return mask_at_random(X.assign(dose=np.exp(X["x1"] / 2 + np.sin(3 * X["x2"]))), seed=seed), y


MODELS = {  # the estimator, the number of classes, and the parameters
    "linear": (bc.LogisticRegression, 2, {}),
    "softmax": (bc.SoftmaxRegression, 3, {"prior": "normal", "degree": 2}),
    "formula": (bc.LogisticRegression, 2, {"formula": "s(x1) + x0 * log(dose) + offset(x2) + (x1 | site)"}),
    "ordinal": (bc.OrdinalRegression, 4, {"formula": "poly(x1, 2) + x0 + I(dose > 1) + (1 | site)"}),
    "additive": (bc.GAM, 3, {}),
}
COUNTS = 1 + np.arange(120) % 2


@pytest.fixture(scope="module", params=MODELS)
def trial_fit(request):
    """Return a fit with counts as weights, its data, its likelihood, and its first two draws as points."""
    estimator_class, class_count, params = MODELS[request.param]
    X, y = make_trial_data(class_count)
    clf = estimator_class(random_state=0, **params).fit(X, y, COUNTS)
    likelihood = build_in_memory_likelihood(clf.fit_.model.design, clf.fit_.model.family, clf.fit_.rows)
    return clf, (X, y), likelihood, clf.fit_.draws["beta"][:2].reshape(2, -1)


@pytest.mark.long
def test_likelihood_and_predictions_equal_the_pymc_model(trial_fit):
    clf, (X, y), likelihood, points = trial_fit
    model = pm.do(clf.model_, {"beta": clf.fit_.draws["beta"][0]})
    expected = pm.logp(model["y"], np.repeat(y, COUNTS)).eval(mode="FAST_COMPILE").sum()
    predicted = np.log(clf.predict_proba_draws(X).to_numpy()[0, 0, np.arange(120), y]) @ COUNTS
    assert_allclose(predicted, expected)
    expected += sum(
        potential.eval(mode="FAST_COMPILE") for potential in model.potentials if "covariate" in potential.name
    )
    assert_allclose([likelihood.logp(points)[0], likelihood.compute_derivatives(points, False).values[0]], expected)


@pytest.mark.long
def test_gradient_equals_finite_differences(trial_fit):
    *_, likelihood, points = trial_fit
    step = (points[1] - points[0]) * 1e-5
    forward, backward = (likelihood.compute_derivatives(points[:1] + sign * step, False) for sign in (1, -1))
    gradient = likelihood.compute_derivatives(points[:1], False).gradient
    assert_allclose(forward.values - backward.values, 2 * gradient @ step, rtol=1e-6)
    assert_allclose(likelihood.make_gradient_function()(points)[0], gradient, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("class_count", [2, 3])
def test_hessian_equals_finite_differences(class_count):
    X, y = datasets.make_numeric_data(400, 3, class_count, correlation=0.4)
    fit = bc.LogisticRegression(inference="map").fit(mask_at_random(pd.DataFrame(X)), y).fit_
    design = fit.model.design.with_covariate_shift(None)  # the covariate model's term has a Gauss-Newton Hessian
    likelihood = build_in_memory_likelihood(design, fit.model.family, fit.rows)
    mode = fit.estimate["beta"].reshape(1, -1)
    gradients = [likelihood.compute_derivatives(mode + step, False).gradient for step in 1e-6 * np.eye(mode.size)]
    at_mode = likelihood.compute_derivatives(mode, True)
    assert_allclose(at_mode.negative_hessian, (at_mode.gradient - gradients) / 1e-6, atol=2e-3)


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.LDA])
@pytest.mark.long
def test_draws_agree_with_nuts(estimator_class):
    X, y, _ = simulate_missing_data(60, "normal", "by the label", 0)
    fits = [estimator_class(inference=name, random_state=0).fit(X.iloc[:, :2], y) for name in ("auto", "nuts")]
    if estimator_class is bc.LogisticRegression:
        assert_same_posterior(*fits)
    actual, expected = (fit.summary() for fit in fits)  # the imputations add Monte Carlo error
    assert (abs(actual["estimate"] - expected["estimate"]) < 0.15 * expected["sd"]).all()
    assert_allclose(actual["sd"], expected["sd"], rtol=0.1)


@pytest.mark.parametrize(
    ("estimator_class", "distribution"),
    [(bc.LogisticRegression, name) for name in ("normal", "skewed", "binary")] + [(bc.LDA, "classes")],
)
def test_missingness_that_depends_on_the_label_causes_no_bias(estimator_class, distribution):
    X, y, true_coefficients = simulate_missing_data(40_000, distribution, "by the label", 1)
    clf = estimator_class(inference="map").fit(X, y)
    assert_allclose(clf.coef_[0], true_coefficients, atol=0.06)
    assert estimator_class is bc.LDA or clf.intercept_ == pytest.approx(-0.5, abs=0.04)


def test_intervals_are_narrower_than_from_complete_rows():
    X, y, _ = simulate_missing_data(1000, "normal", "by chance", 0)
    all_rows_sd, complete_rows_sd = (
        bc.LogisticRegression(random_state=0).fit(X[rows], y[rows]).summary().loc[["b", "c"], "sd"]
        for rows in (slice(None), X.notna().all(axis=1))
    )
    assert (all_rows_sd < 0.92 * complete_rows_sd).all()


@pytest.fixture(scope="module")
def bivariate_fit(tmp_path_factory):
    """Return normal features with correlation 0.6, a fit to them, and that fit saved and loaded."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("missing") / "fit.nc"
    X = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 20_000)
    clf = bc.LogisticRegression(inference="map").fit(X, X @ [1.5, -1] + rng.logistic(size=len(X)) > 0)
    bc.save(clf, path)
    return X, clf, bc.load(path)


def test_missing_value_at_prediction_is_integrated_out(bivariate_fit):
    _, clf, loaded = bivariate_fit
    new_rows, (first, second) = np.array([[np.nan, -1], [np.nan, 1.5]]), clf.coef_[0]
    means = clf.intercept_ + (0.6 * first + second) * new_rows[:, 1]
    expected = [stats.norm(mean, 0.8 * first).expect(special.expit) for mean in means]
    assert_allclose(clf.predict_proba(new_rows)[:, 1], expected, atol=0.008)
    assert_allclose(loaded.predict_proba(new_rows)[:, 1], expected, atol=0.008)


def test_saved_copula_contains_no_training_value(bivariate_fit):
    X, _, loaded = bivariate_fit
    assert not np.isin(X, [margin.values for margin in loaded.fit_.model.design.copula.margins]).any()


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), estimator_class=st.sampled_from([bc.LogisticRegression, bc.GAM, bc.LDA, bc.QDA]))
def test_predictions_are_invariant_to_batching_and_to_expanding_counts(seed, estimator_class):
    (X, y), counts = make_trial_data(3, 150, seed), 1 + np.arange(150) % 3
    clf, new_rows = estimator_class(inference="map").fit(X, y, counts), mask_at_random(X[:12], 0.5, seed + 1)
    row_by_row = np.vstack([clf.predict_proba(new_rows[row : row + 1]) for row in range(12)])
    assert_allclose(clf.predict_proba(new_rows), row_by_row, atol=1e-12)
    expanded = estimator_class(inference="map").fit(X.loc[X.index.repeat(counts)], np.repeat(y, counts))
    assert_allclose(expanded.predict_proba(new_rows), row_by_row, atol=1e-4)


def test_missing_category_is_integrated_out():
    """The level is missing in 60% of the events and 5% of the other rows. The full table has risks 0.25 and 0.75."""
    cells = [("a", 1, 100), ("a", 0, 713), ("b", 1, 300), ("b", 0, 237), (None, 1, 600), (None, 0, 50)]
    table = pd.DataFrame(cells, columns=["g", "y", "count"])
    clf = bc.LogisticRegression(inference="map", weights="counts").fit(table[["g"]], table["y"], table["count"])
    assert list(clf.summary().index) == ["intercept", "g[b]"]
    assert_allclose(clf.predict_proba(pd.DataFrame({"g": ["a", "b", None]}))[:, 1], [0.25, 0.75, 0.5], atol=0.01)


def test_missing_category_only_at_prediction_is_averaged_over():
    X, y = datasets.make_mixed_data(400)
    clf, frequencies = bc.LogisticRegression(inference="map").fit(X, y), X["x0"].value_counts(normalize=True)
    expected = sum(clf.predict_proba(X.assign(x0=level))[:, 1] * frequency for level, frequency in frequencies.items())
    assert_allclose(clf.predict_proba(X.assign(x0=None))[:, 1], expected, atol=0.04)


@pytest.mark.parametrize("estimator_class", mark_long([bc.LogisticRegression, bc.QDA], quick=[bc.LogisticRegression]))
def test_loo_agrees_with_refits_on_incomplete_rows(estimator_class):
    X, y, _ = simulate_missing_data(150, "normal", "by the label", 2)
    rows, expected = np.flatnonzero(X.isna().any(axis=1))[:12], []
    for row in rows:
        refit = estimator_class(random_state=0).fit(X.drop(index=row), np.delete(y, row))
        expected.append(refit.predict_log_proba(X[row : row + 1])[0, int(y[row])])
    assert_allclose(estimator_class(random_state=0).fit(X, y).loo().pointwise[rows], expected, atol=0.04)


def test_dask_fit_equals_the_fit_in_memory():
    X, y = make_trial_data(row_count=600)
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    fits = (bc.LogisticRegression(inference="map").fit(*data) for data in ((X, y), (frame[list(X)], frame["y"])))
    assert_allclose(*(clf.predict_proba(X) for clf in fits), atol=1e-5)


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.GAM, bc.LDA])
@pytest.mark.parametrize("source", [("survival", "pbc", "status", "id time"), ("modeldata", "credit_data", "Status")])
@pytest.mark.long
def test_public_data_with_missing_values_works_end_to_end(estimator_class, source, tmp_path):
    X, y = (data[:500] for data in datasets.load_with_missing(*source))
    clf = estimator_class(random_state=0).fit(X[::2], y[::2])
    has_rare_levels = "credit_data" in source  # which the covariance of LDA would disclose
    bc.save(clf, tmp_path / "fit.nc", include_data=has_rare_levels and estimator_class is bc.LDA)
    assert_allclose(bc.load(tmp_path / "fit.nc").predict_interval(X[:30]), clf.predict_interval(X[:30]))
    assert bc.report(clf, X[1::2], y[1::2], tmp_path / "page.html").auc.lower > 0.6
    assert f"missing values, in {X[::2].isna().any(axis=1).sum():,} (" in (tmp_path / "page.html").read_text(
        encoding="utf-8"
    )


def predict_with_classical_fit(X, y):
    complete = X.dropna()
    return bc.LogisticRegression(inference="classical").fit(complete[["x1"]], y[complete.index]).predict(X)


NEEDS_COMPLETE_ROWS = {
    "classical regression": lambda X, y: bc.LogisticRegression(inference="classical").fit(X, y),
    "classical prediction": predict_with_classical_fit,
    "classical LDA": lambda X, y: bc.LDA(inference="classical").fit(X, y),
    "partial_fit": lambda X, y: bc.LDA().partial_fit(X, y),
    "goodness_of_fit": lambda X, y: bc.LogisticRegression(inference="map").fit(X, y).goodness_of_fit(),
    "stepwise": bc.stepwise,
}


@pytest.mark.parametrize("name", NEEDS_COMPLETE_ROWS)
def test_operation_that_needs_complete_rows_raises(name):
    with pytest.raises((bc.DataError, bc.UnavailableError), match="missing"):
        NEEDS_COMPLETE_ROWS[name](*make_trial_data())
