"""`LogisticRegression` and `SoftmaxRegression` against their PyMC models and other libraries."""

from dataclasses import replace
from functools import partial
from itertools import product

import arviz_base
import arviz_stats
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.preprocessing import PolynomialFeatures

import bayesclf as bc
from bayesclf.data.encoded import InMemoryDataset
from bayesclf.inference import hmc, metropolis
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood
from bayesclf.models.glm.posterior.conditional_density import ConditionalDensity
from bayesclf.models.glm.posterior.permuted_likelihood import PermutedLikelihood
from bayesclf.models.glm.prior.builder import PriorParams
from bayesclf.results.pymc_model import build_pymc_model

from ... import datasets
from ...helpers import (
    assert_matches_reference,
    make_gaussian_data,
    make_sklearn_logistic,
    make_two_by_two_data,
)

NORMAL = partial(bc.LogisticRegression, prior="normal")


def build_density(clf):
    model = clf.fit_.model
    likelihood = build_in_memory_likelihood(model.design, model.family, clf.fit_.rows)
    return ConditionalDensity.from_fixed_prior(PermutedLikelihood.from_likelihood(likelihood, model.prior))


def compile_pymc_density(clf):
    """Return a function from a flat point to the PyMC model's log density and gradient."""
    model, shape = clf.model_, clf.fit_.model.get_parameter_shapes()["beta"]
    is_normal = np.isin(np.arange(shape[1]), clf.fit_.model.prior.normal_prior.columns)
    compiled = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")

    def evaluate(point):
        beta = point.reshape(shape)
        if clf.prior == "normal":
            return compiled({"beta": beta})
        name = "beta_weak" if clf.prior == "weak" else "beta_heavy"
        value, flat_gradient = compiled({"beta_normal": beta[:, is_normal], name: beta[:, ~is_normal].T})
        gradient, normal_count = np.empty(shape), beta[:, is_normal].size
        gradient[:, is_normal] = flat_gradient[:normal_count].reshape(shape[0], -1)
        gradient[:, ~is_normal] = flat_gradient[normal_count:].reshape(-1, shape[0]).T
        return value, gradient.ravel()

    return evaluate


FIXED_PRIORS = {
    "normal": {"prior": "normal"},
    "weak": {"prior": "weak"},
    "student_t": {"prior": "student_t", "degree": 2, "priors": {"x1": (0, 0.3)}},
}


@pytest.fixture(scope="module", params=list(product(FIXED_PRIORS, [2, 4])), ids=str)
def map_fit(request):
    """Return a MAP fit, its fast density, and the PyMC model's."""
    prior, class_count = request.param
    sample_weight = np.random.default_rng(0).uniform(0.5, 3, 80) if prior == "student_t" else None
    X, y = datasets.make_mixed_data(80, 3, class_count)
    clf = bc.LogisticRegression(inference="map", **FIXED_PRIORS[prior]).fit(X, y, sample_weight)
    return clf, build_density(clf), compile_pymc_density(clf)


@pytest.mark.parametrize("point_sd", [0.1, 0.5, 1])  # past these the uncompiled graph saturates
def test_density_equals_the_pymc_model(map_fit, point_sd):
    _, density, evaluate_pymc = map_fit
    order = density.likelihood.permutation
    point = np.random.default_rng(0).normal(0, point_sd, len(order))
    actual = [density.logp(point[None, order]), density.compute_derivatives(point[None, order], False).values]
    assert_allclose(actual, evaluate_pymc(point)[0], rtol=1e-7)


def test_gradient_equals_the_pymc_model(map_fit):
    _, density, evaluate_pymc = map_fit
    order = density.likelihood.permutation
    point = np.random.default_rng(0).normal(0, 0.5, len(order))
    expected = evaluate_pymc(point)[1][order]
    assert_allclose(density.compute_derivatives(point[None, order], False).gradient, expected, rtol=1e-7, atol=1e-9)
    assert_allclose(density.make_gradient_function()(point[None, order])[0], expected, atol=1e-3)


def test_map_estimate_is_the_mode_of_the_pymc_model(map_fit):
    clf, _, evaluate_pymc = map_fit
    actual = clf.fit_.stored_parameters["beta"].ravel()
    expected = optimize.minimize(lambda x: [-value for value in evaluate_pymc(x)], 0 * actual, jac=True, tol=1e-10).x
    assert_allclose(actual, expected, atol=1e-5)


def test_density_is_finite_at_extreme_log_odds():
    density = build_density(NORMAL(inference="map").fit(*make_two_by_two_data()))
    point = density.likelihood.to_points(np.array([[[0.0, 4000.0]]]))
    assert_allclose(density.logp(point), -4000 + stats.norm.logpdf(point, 0, 2.5).sum())


each_row_count = pytest.mark.parametrize("row_count", [3000, 60_000, 200_000])


@each_row_count
def test_classical_fit_raises_on_aliased_columns(row_count):
    X, y = datasets.make_numeric_data(row_count, 2)
    dummies = np.digitize(X[:, 0], [-1, 0.3])[:, None] == np.arange(3)
    with pytest.raises(bc.DataError, match="determined by the other columns"):
        bc.LogisticRegression(inference="classical").fit(dummies, y)


@each_row_count
def test_classical_fit_accepts_rare_and_nearly_collinear_columns(row_count):
    X, y = datasets.make_numeric_data(row_count, 2)
    X = np.column_stack([X[:, 0], X[:, 0] + 1e-3 * X[:, 1], np.isin(np.arange(row_count), [1, 2, 3])])
    y[1:4] = 0, 1, 1
    expected = make_sklearn_logistic(solver="newton-cholesky", tol=1e-13).fit(X, y)
    actual = bc.LogisticRegression(inference="classical").fit(X, y)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def test_classical_dask_fit_accepts_an_offset_that_is_also_a_term():
    X, y = datasets.make_numeric_data(200, 1)
    data = pd.DataFrame({"x": X[:, 0], "y": y})
    frame, clf = (
        dd.from_pandas(data, npartitions=2),
        bc.LogisticRegression(formula="x + offset(x)", inference="classical"),
    )
    expected = clf.fit(data[["x"]], y).summary()
    assert_allclose(clf.fit(frame[["x"]], frame["y"]).summary(), expected, atol=1e-6)


def is_separated(X, y, classes):
    """Solve a linear programme for coefficients that rank every label first, and at least one strictly."""
    design, identity = np.column_stack([np.ones(len(y)), X]), np.eye(classes)
    margins = np.vstack(
        [((identity[y] - other)[:, :, None] * design[:, None]).reshape(len(y), -1) for other in identity]
    )
    return optimize.linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-6


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize(
    ("rows", "columns"), [(40, 8), (200, 30), (200, 55), (200, 80), pytest.param(400, 150, marks=pytest.mark.long)]
)
def test_classical_fit_raises_if_and_only_if_classes_are_separated(rows, columns, classes, rare):
    X, y = datasets.make_numeric_data(rows, columns, classes)
    if rare:
        X[:, 0] = np.arange(rows) < 3
    if is_separated(X, y, classes):
        with pytest.raises(bc.DataError, match="separated"):
            bc.LogisticRegression(inference="classical").fit(X, y)
    else:
        assert np.isfinite(bc.LogisticRegression(inference="classical").fit(X, y).summary()["sd"]).all()


DATA_CASES = {
    "easy": lambda classes: datasets.make_numeric_data(400, 3, classes),
    "separated": datasets.make_separated_data,
    "rare events": lambda classes: datasets.make_numeric_data(500, 3, classes, intercept=-4.5, seed=2),
    "more columns than rows": lambda classes: datasets.make_numeric_data(15, 20, classes),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", DATA_CASES)
@pytest.mark.reference
def test_normal_prior_agrees_with_nuts(name, classes, load_nuts_reference):
    X, y = DATA_CASES[name](classes)
    fast = NORMAL(random_state=0).fit(X, y)
    summary = fast.summary()
    assert fast.inference_ in ("independence", "hmc")
    assert summary["r_hat"].max() <= 1.01
    assert summary[["ess_bulk", "ess_tail"]].min().min() >= 400
    assert_matches_reference(fast, load_nuts_reference(f"normal-{name}-{classes}", fast, X, y))


@pytest.mark.reference
def test_student_t_agrees_with_nuts(load_nuts_reference):
    X, y = datasets.make_separated_data(3)
    clf = bc.LogisticRegression(prior="student_t", draws=2000, random_state=0).fit(X, y)
    assert clf.inference_ == "hmc"
    assert_matches_reference(clf, load_nuts_reference("student_t-separated-3", clf, X, y))


WEAK_CASES = DATA_CASES | {"many levels": lambda classes: datasets.make_site_data(200, 15, classes)}


@pytest.mark.parametrize(("name", "classes"), [("easy", 2), ("easy", 3), ("separated", 2), ("many levels", 2)])
@pytest.mark.reference
def test_weak_prior_agrees_with_nuts(name, classes, load_nuts_reference):
    X, y = WEAK_CASES[name](classes)
    clf = bc.LogisticRegression(prior="weak", random_state=0).fit(X, y)
    assert clf.inference_ in ("independence", "hmc")
    assert clf.converged_
    assert_matches_reference(clf, load_nuts_reference(f"weak-{name}-{classes}", clf, X, y))


def test_posterior_equals_quadrature():
    X, y = make_two_by_two_data()
    centre, slope = np.meshgrid(*[np.linspace(-12, 12, 601)] * 2)
    logits = centre[..., None] + slope[..., None] * (X["x"].to_numpy() - 0.5)
    density = np.exp(special.log_expit(logits * (2 * y.to_numpy() - 1)).sum(2) - (centre**2 + slope**2) / 12.5)
    clf = NORMAL(draws=20_000, random_state=0).fit(X, y)
    assert clf.coef_[0, 0] == pytest.approx(np.average(slope, weights=density), abs=0.025)
    assert clf.predict_proba([[1]])[0, 1] == pytest.approx(
        np.average(special.expit(logits[..., -1]), weights=density), abs=0.004
    )


@pytest.mark.parametrize(("rows", "columns", "classes"), [(20_000, 40, 2), (5000, 12, 4), (30, 80, 3)])
def test_point_estimates_are_optimal_on_large_data(rows, columns, classes):
    X, y = datasets.make_numeric_data(rows, columns, classes, correlation=0.6)
    clf = NORMAL(inference="map").fit(X, y)
    density = build_density(clf)
    point = density.likelihood.to_points(clf.fit_.stored_parameters["beta"])
    assert np.abs(density.compute_derivatives(point, False).gradient).max() < 1e-4
    if rows > columns:
        actual = bc.LogisticRegression(inference="classical").fit(X, y)
        assert_allclose(
            actual.predict_proba(X),
            make_sklearn_logistic(solver="newton-cg", tol=1e-10).fit(X, y).predict_proba(X),
            atol=1e-6,
        )


class NutsRequestedError(Exception):
    """Raised in place of compiling a model for NUTS."""


@pytest.fixture
def reject_proposals(monkeypatch):
    for engine in (hmc, metropolis):
        monkeypatch.setattr(engine, "is_accepted", lambda log_ratio, threshold: log_ratio > np.inf)


@pytest.fixture
def stub_nuts(monkeypatch):
    def raise_error(*_, **__):
        raise NutsRequestedError

    monkeypatch.setattr("nutpie.compile_pymc_model", raise_error)


@pytest.mark.parametrize(
    "params",
    [{"prior": "normal"}, pytest.param({"prior_scale": "learn"}, marks=pytest.mark.long)],
    ids=["fixed", "learned"],
)
@pytest.mark.usefixtures("reject_proposals", "stub_nuts")
def test_auto_falls_back_to_nuts_when_the_fast_engines_fail(params):
    with pytest.raises(NutsRequestedError):
        bc.LogisticRegression(draws=500, random_state=0, **params).fit(*datasets.make_numeric_data(400, 3))


@pytest.mark.long
@pytest.mark.usefixtures("reject_proposals")
def test_nuts_fallback_converges():
    clf = bc.LogisticRegression(draws=500, random_state=0).fit(*datasets.make_numeric_data(400, 3))
    assert clf.inference_ == "nuts"
    assert clf.summary()["r_hat"].max() <= 1.01


def test_laplace_is_close_to_the_posterior_with_many_rows():
    X, y = datasets.make_numeric_data(5000, 3)
    actual, expected = (NORMAL(inference=name, random_state=0).fit(X, y).summary() for name in ("laplace", "auto"))
    assert_allclose(actual[["estimate", "sd"]], expected[["estimate", "sd"]], atol=0.006)


def test_laplace_warns_on_a_non_normal_posterior():
    with pytest.warns(bc.ConvergenceWarning, match="Laplace approximation is poor"):
        NORMAL(inference="laplace", random_state=0).fit(*datasets.load_breast_cancer())


def test_softmax_is_invariant_to_relabelling():
    X, y = datasets.load_iris()
    clf = bc.SoftmaxRegression(inference="map").fit(X, y)
    renamed = bc.SoftmaxRegression(inference="map").fit(X, y.map({"setosa": 2, "versicolor": 0, "virginica": 1}))
    assert_allclose(clf.coef_.sum(0), 0, atol=1e-12)
    assert_allclose(renamed.coef_[[2, 0, 1]], clf.coef_, atol=1e-7)
    assert_allclose(
        special.softmax(X.to_numpy() @ clf.coef_.T + clf.intercept_, axis=1), clf.predict_proba(X), atol=1e-12
    )


def test_normal_prior_is_per_step_for_each_class_difference():
    X, y = datasets.make_mixed_data(50, 3, classes=3)
    X = X.assign(x1=X["x1"] * 40, x2=np.where(X["x2"] > 1, 7, 3))
    draws = NORMAL(weights="counts", random_state=0).fit(X, y, np.full(50, 1e-9)).idata_.posterior["coef"]
    difference_sd = (draws[:, :, 2] - draws[:, :, 0]).std(("chain", "draw")).to_series()
    assert_allclose(difference_sd[["x0[mid]", "x2"]], [2.5, 2.5 / 4], rtol=0.06)


def test_normal_prior_is_per_standard_deviation_and_on_the_centred_intercept():
    rows = pd.DataFrame({"x": [-1.0, 0, 1]}) * 40
    probabilities = NORMAL(inference="map").fit(rows, [0, 1, 0]).prior_predictive(rows, draws=4000)
    logits = special.logit(probabilities.sel(outcome=1)).squeeze("chain")
    assert_allclose([logits[:, 1].std(), (logits[:, 2] - logits[:, 1]).std()], 2.5, rtol=0.06)


def test_explicit_priors_are_in_original_units():
    X, y = datasets.load_birthwt()
    priors = {"lwt": (0.01, 1e-5), "race[white]": (2, 1e-3)}
    summary = bc.LogisticRegression(priors=priors, random_state=0).fit(X, y).summary().loc[list(priors)]
    assert_allclose(summary[["estimate", "sd"]], list(priors.values()), rtol=0.06)


def test_explicit_prior_applies_with_more_columns_than_rows():
    wide = bc.LogisticRegression(priors={3: (5, 0.01)}, random_state=0).fit(*datasets.make_numeric_data(10, 30))
    assert_allclose(wide.summary().loc["x3", ["estimate", "sd"]], [5, 0.01], rtol=0.06)


def test_explicit_prior_raises_on_an_unknown_column():
    X, y = datasets.load_birthwt()
    with pytest.raises(bc.DataError, match="'weight', which is not a column"):
        bc.LogisticRegression(priors={"weight": (0, 1)}).fit(X, y)


def test_degree_two_equals_the_expanded_columns():
    X, y = datasets.load_birthwt()
    X = X[["age", "lwt", "smoke"]]
    expanded = pd.DataFrame(PolynomialFeatures(include_bias=False).fit_transform(X)[:, :-1])
    actual = bc.LogisticRegression(degree=2, inference="classical").fit(X, y).summary()
    assert list(actual.index[4:]) == ["age^2", "age*lwt", "age*smoke", "lwt^2", "lwt*smoke"]
    assert_allclose(actual, bc.LogisticRegression(inference="classical").fit(expanded, y).summary(), rtol=1e-6)


def test_degree_two_is_invariant_to_location_and_scale():
    X, y = datasets.load_birthwt()
    X = X[["age", "lwt", "smoke"]]
    fits = [bc.LogisticRegression(degree=2, inference="map").fit(Z, y).predict_proba(Z) for Z in (X, X * 1000 + 5e6)]
    assert_allclose(*fits, atol=1e-8)


def test_learned_scale_recovers_the_sd_of_the_coefficients():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 25))
    y = X @ rng.normal(0, 0.3, 25) + rng.logistic(size=500) > 0
    clf = bc.LogisticRegression(prior_scale="learn", random_state=0).fit(X, y)
    low, high = np.quantile(clf.idata_.posterior["prior_scale"], [0.005, 0.995])
    assert low < 0.3 < high < 0.6
    assert not clf.prior_sensitivity()["flagged"].any()


def test_horseshoe_has_no_map_estimate():
    X, y = datasets.make_numeric_data(500, 25)
    with pytest.raises(bc.UnavailableError, match="inference='auto'"):
        bc.LogisticRegression(prior="horseshoe", inference="map").fit(X, y)


@pytest.mark.long
def test_horseshoe_finds_five_signals_among_two_hundred():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3300, 200))
    y = X[:, :5] @ [1.5, -1.5, 1, -1, 1] + rng.logistic(size=3300) > 0
    fits = {
        prior: bc.LogisticRegression(prior=prior, random_state=0).fit(X[:300], y[:300])
        for prior in ("horseshoe", "normal")
    }
    summary = fits["horseshoe"].summary().drop(["intercept", "global_scale", "slab_scale"])
    assert list(summary.index[summary["lower"] * summary["upper"] > 0]) == ["x0", "x1", "x2", "x3", "x4"]
    assert summary["r_hat"].max() <= 1.01
    assert bc.compare(fits, X[300:], y[300:]).loc["normal", "log_loss_difference_lower"] > 0


def test_prior_sensitivity_flags_nothing_with_informative_data():
    assert not bc.LogisticRegression(random_state=0).fit(*datasets.load_pima()).prior_sensitivity()["flagged"].any()


def test_nearly_flat_prior_on_duplicate_columns_raises():
    X, y = datasets.make_numeric_data(500, 2)
    with pytest.raises(bc.DataError, match="smaller prior_scale"):
        bc.LogisticRegression(prior_scale=1e12, inference="map").fit(np.hstack([X, X]), y)


@pytest.mark.parametrize("params", [{"prior": "horseshoe"}, {"prior_scale": "learn"}])
def test_priors_with_learned_scales_equal_scipy(params):
    X, y = datasets.make_numeric_data(40, 20)
    X, rng = (X - X.mean(0)) / X.std(0, ddof=1), np.random.default_rng(0)
    model = NORMAL(inference="map").fit(X, y).fit_
    prior = PriorParams(
        InMemoryDataset(model.rows), params.get("prior", "normal"), params.get("prior_scale", 2.5)
    ).build_prior(model.model.design, model.model.family)
    pymc_model = build_pymc_model(replace(model.model, prior=prior), model.rows)
    point = {name: rng.normal(0, 0.5, value.shape) for name, value in pymc_model.initial_point().items()}
    values = {
        name.removesuffix("_log__"): np.exp(value) if "_log__" in name else value for name, value in point.items()
    }
    total = stats.norm.logpdf(values["beta_normal"], 0, 2.5).sum() + stats.norm.logpdf(values["beta_raw"]).sum()
    if "prior_scale" in params:
        width, total = values["prior_scale"], total + stats.halfnorm.logpdf(values["prior_scale"], scale=2.5)
    else:  # Piironen and Vehtari (2017), with 2 of 20 columns expected to matter
        tau, slab, local = (
            values["global_scale"],
            values["slab_variance"],
            values["local_size"] * values["local_variance"] ** 0.5,
        )
        total += np.log(2) + stats.t.logpdf(tau, 2, scale=2 / 18 / np.sqrt(40 * y.var()))
        total += stats.invgamma.logpdf(slab, 4, scale=4 * 2.5**2)
        total += (
            stats.halfnorm.logpdf(values["local_size"])
            + stats.invgamma.logpdf(values["local_variance"], 0.5, scale=0.5)
        ).sum()
        width = tau * np.sqrt(slab * local**2 / (slab + tau**2 * local**2))
    total += stats.bernoulli.logpmf(
        y, special.expit(values["beta_normal"][0] + X @ (values["beta_raw"][0] * width))
    ).sum()
    assert pymc_model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == pytest.approx(total)


def test_prior_sensitivity_equals_arviz_on_scipys_densities():
    X, y = datasets.make_numeric_data(30, 2, signal=4)
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    clf = NORMAL(random_state=0).fit(X, y)
    draws = clf.idata_.posterior
    beta = np.concatenate([draws["intercept"].to_numpy()[..., None], draws["coef"]], axis=2)
    factors = {
        "log_prior": {"all": stats.norm.logpdf(beta, 0, 2.5).sum(2)},
        "log_likelihood": {"y": stats.bernoulli.logpmf(y, special.expit(beta[..., :1] + beta[..., 1:] @ X.T))},
    }
    tree = arviz_base.from_dict({"posterior": {"beta": beta}} | factors)
    for group in ("prior", "likelihood"):
        assert_allclose(clf.prior_sensitivity()[group], arviz_stats.psense(tree, group=group)["beta"], rtol=5e-3)


def test_classical_errors_under_sampling_weights_are_the_sandwich():
    (X, y), weight = make_gaussian_data(), np.random.default_rng(0).lognormal(size=200)
    clf, design = bc.LogisticRegression(inference="classical").fit(X, y, weight), np.c_[np.ones(200), X]
    probability = clf.predict_proba(X)[:, 1]
    bread = np.linalg.inv(design.T * (weight * probability * (1 - probability)) @ design)
    covariance = bread @ (design.T * (weight * (y - probability)) ** 2 @ design) @ bread
    assert_allclose(clf.summary()["sd"], covariance.diagonal() ** 0.5, rtol=1e-6)


@pytest.mark.long
def test_prior_sensitivity_does_not_flag_monte_carlo_error():
    """With over 2,000 rows in every level, the prior has no influence, but its log density varies widely."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"f{index}": rng.choice(list("abc"), 8000) for index in range(60)})
    table = bc.LogisticRegression(random_state=0).fit(X, rng.logistic(size=8000) > 0).prior_sensitivity()
    assert table["prior"].max() > 0.05
    assert not table["flagged"].any()
