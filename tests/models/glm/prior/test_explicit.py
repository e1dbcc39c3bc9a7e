"""A value of `priors` is the distribution of its row of `summary`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import bayesclf as bc
from bayesclf import Prior

from .... import datasets
from ....helpers import assert_matches_reference, make_gaussian_data, parametrize_study
from ..posterior.test_joint_density import (
    build_permuted_likelihood,
    compute_uniformity_p_value,
    sample_last_draws,
    to_parameters,
)
from . import write_bambi_posteriors as bambi_posteriors

FORMULA = "y ~ a * b + (a | g) + (1 | h)"
# Each key has its prior, and SciPy's quantile function of the same distribution.
DISTRIBUTIONS = {
    "intercept": (Prior("StudentT", nu=7, mu=-0.5, sigma=0.6), stats.t(7, -0.5, 0.6).ppf),
    "a": (Prior("StudentT", nu=3, mu=0.1, sigma=0.1), stats.t(3, 0.1, 0.1).ppf),
    "b": (Prior("Cauchy", alpha=-0.5, beta=0.3), stats.cauchy(-0.5, 0.3).ppf),
    "a:b": (Prior("Laplace", mu=0.05, b=0.1), stats.laplace(0.05, 0.1).ppf),
    "sd(1|g)": (Prior("HalfStudentT", nu=4, sigma=0.8), lambda p: stats.t(4, 0, 0.8).ppf((1 + p) / 2)),
    "sd(a|g)": (Prior("Exponential", lam=8), stats.expon(scale=1 / 8).ppf),
    "cor(1, a|g)": (Prior("LKJ", eta=4), stats.beta(4, 4, -1, 2).ppf),
    "sd(1|h)": (Prior("Gamma", alpha=3, beta=4), stats.gamma(3, scale=1 / 4).ppf),
}
QUANTILE_FUNCTIONS = {key: function for key, (_, function) in DISTRIBUTIONS.items()}
PRIORS = {key: prior for key, (prior, _) in DISTRIBUTIONS.items()}


def make_grouped_data(row_count=60):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(4, 3, row_count), "b": rng.normal(1, 1, row_count)})
    data = data.assign(g=np.arange(row_count) % 5, h=rng.choice(list("pqrs"), row_count))
    return data.assign(y=rng.random(row_count) < special.expit(0.3 * (data["g"] - 2) * (data["a"] - 3) - data["b"]))


@pytest.fixture(scope="module")
def grouped_fit():
    return bc.LogisticRegression(formula=FORMULA, prior="normal", priors=PRIORS, random_state=0).fit(
        make_grouped_data()
    )


@pytest.mark.long
def test_the_pymc_model_gives_each_row_its_distribution(grouped_fit):
    names = ["coef", *list(PRIORS)[4:]]
    coefficients, *scales = pm.draw([grouped_fit.model_[name] for name in names], 500, 0, mode="FAST_COMPILE")
    for key, draws in zip(list(PRIORS)[1:], [*coefficients.T, *scales], strict=True):
        assert stats.ks_2samp(draws, QUANTILE_FUNCTIONS[key](np.linspace(0, 1, 5002)[1:-1])).pvalue > 0.002, key


@parametrize_study(short=16, full=120)
def test_ranks_are_uniform_under_each_distribution(grouped_fit, repeats):
    """The true values and the labels are simulated in the original units, without the package."""
    rng, ranks, data, model = np.random.default_rng(0), [], make_grouped_data(), grouped_fit.fit_.model
    columns, h_codes = np.c_[data["a"], data["b"], data["a"] * data["b"]], data["h"].factorize()[0]
    for _ in range(repeats):
        truth = {key: compute_quantile(rng.random()) for key, compute_quantile in QUANTILE_FUNCTIONS.items()}
        coefficients = np.array([truth["a"], truth["b"], truth["a:b"]])
        truth["intercept"] -= columns.mean(0) @ coefficients
        sds, correlation = np.array([truth["sd(1|g)"], truth["sd(a|g)"]]), truth["cor(1, a|g)"]
        intercepts, slopes = (rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 5) * sds)[
            data["g"]
        ].T
        predictors = truth["intercept"] + columns @ coefficients + intercepts + slopes * columns[:, 0]
        predictors += rng.normal(0, truth["sd(1|h)"], 4)[h_codes]
        labels = (predictors + rng.logistic(size=len(data)) > 0).astype(int)
        likelihood = build_permuted_likelihood(model, replace(grouped_fit.fit_.rows, y=labels))
        draws = model.compute_summary_draws(to_parameters(likelihood, sample_last_draws(likelihood, labels, rng)))
        ranks.append((draws < [truth[key] for key in grouped_fit.summary().index]).sum(0))
    assert compute_uniformity_p_value(ranks) > 0.01


REFERENCE_MODELS = {
    "groups": (bc.LogisticRegression(formula=FORMULA.removeprefix("y ~ "), priors=PRIORS), make_grouped_data),
    "softmax": (
        bc.LogisticRegression(
            prior="shrinkage",
            priors={
                "x1": Prior("Cauchy", alpha=0, beta=0.2),
                "prior_scale": Prior("HalfCauchy", beta=0.5),
                "sd(site)": Prior("HalfNormal", sigma=0.3),
            },
        ),
        lambda: datasets.make_site_data(120, 12, 3),
    ),
    "horseshoe": (
        bc.LogisticRegression(
            prior="horseshoe",
            priors={
                "x1": Prior("Laplace", mu=1, b=0.2),
                "global_scale": Prior("Exponential", lam=4),
                "slab_scale": Prior("Gamma", alpha=6, beta=4),
            },
        ),
        lambda: datasets.make_numeric_data(80, 5),
    ),
}


@pytest.mark.reference
@pytest.mark.parametrize("name", REFERENCE_MODELS)
def test_posterior_agrees_with_nuts(name, load_nuts_reference):
    classifier, make_data = REFERENCE_MODELS[name]
    data = make_data()
    X, y = data if isinstance(data, tuple) else (data.drop(columns="y"), data["y"])
    classifier.set_params(draws=2000, random_state=0).fit(X, y)
    assert classifier.inference_ == "hmc"
    assert_matches_reference(classifier, load_nuts_reference(f"explicit-{name}", classifier, X, y))


@pytest.mark.reference
@pytest.mark.parametrize("name", bambi_posteriors.MODELS)
def test_posterior_agrees_with_bambi(name):
    formula, link, distributions = bambi_posteriors.MODELS[name]
    priors = {row: Prior(family, **parameters) for row, (family, parameters) in distributions.items()}
    classifier = bc.LogisticRegression(formula=formula, link=link, prior="normal", priors=priors, random_state=0)
    classifier.set_params(draws=2000).fit(bambi_posteriors.load_births())
    assert classifier.inference_ != "nuts"
    assert classifier.summary().index.tolist() == list(priors)
    assert_matches_reference(classifier, json.loads(bambi_posteriors.PATH.read_text())[name])


def compute_slope_posterior(x, y, distribution):
    """Return a grid of slopes and their posterior probabilities, given a predictor of 0 at the mean of `x`."""
    slopes = np.linspace(-3, 3, 12001)
    log_likelihoods = special.log_expit(np.outer(slopes, (x - x.mean()) * (2 * y - 1))).sum(1)
    return slopes, special.softmax(log_likelihoods + distribution.logpdf(slopes))


def fit_slope(prior, **settings):
    rng = np.random.default_rng(0)
    x = rng.normal(10, 4, 100)
    y = rng.random(100) < special.expit(0.25 * (x - 10))
    priors = {"intercept": (0, 1e-4), "x0": prior}
    return bc.LogisticRegression(prior="normal", priors=priors, random_state=0, **settings).fit(x[:, None], y), x, y


CONFLICTING_PRIORS = {
    "student_t": (Prior("StudentT", nu=3, mu=-0.05, sigma=0.01), stats.t(3, -0.05, 0.01)),
    "student_t at 0": (Prior("StudentT", nu=3, sigma=0.002), stats.t(3, 0, 0.002)),
    "cauchy": (Prior("Cauchy", alpha=0.5, beta=0.003), stats.cauchy(0.5, 0.003)),
    "laplace": (Prior("Laplace", mu=-0.5, b=0.02), stats.laplace(-0.5, 0.02)),
    "laplace at its peak": (Prior("Laplace", mu=0.2, b=0.02), stats.laplace(0.2, 0.02)),
}


@pytest.mark.parametrize("name", CONFLICTING_PRIORS)
def test_posterior_equals_quadrature_when_prior_and_data_conflict(name):
    prior, distribution = CONFLICTING_PRIORS[name]
    classifier, x, y = fit_slope(prior)
    slopes, probabilities = compute_slope_posterior(x, y, distribution)
    draws = classifier.fit_.summary_draws[..., 1].ravel()
    cumulative = probabilities.cumsum() - probabilities / 2  # each slope is the midpoint of its cell
    assert stats.kstest(draws, lambda values: np.interp(values, slopes, cumulative)).statistic < 0.05


@pytest.mark.parametrize("name", CONFLICTING_PRIORS)
def test_map_is_the_mode_on_a_grid(name):
    prior, distribution = CONFLICTING_PRIORS[name]
    classifier, x, y = fit_slope(prior, inference="map")
    slopes, probabilities = compute_slope_posterior(x, y, distribution)
    assert classifier.coef_.item() == pytest.approx(slopes[probabilities.argmax()], abs=5e-4)


def test_map_under_laplace_priors_is_the_lasso():
    X, y = datasets.make_numeric_data(100, 8)
    priors = dict.fromkeys(range(8), Prior("Laplace", b=0.15)) | {"intercept": (0, 1e4)}
    expected = LogisticRegression(alpha=1 / 0.15, l1_ratio=1, solver="saga", tol=1e-10, max_iter=5000).fit(X, y).coef_
    assert 0 < np.count_nonzero(expected) < 8
    assert_allclose(bc.LogisticRegression(priors=priors, inference="map").fit(X, y).coef_, expected, atol=1e-4)


def test_a_normal_prior_equals_a_pair():
    first, second = (
        bc.LogisticRegression(priors={"x1": prior}, inference="map").fit(*make_gaussian_data()).coef_
        for prior in [(1, 0.2), Prior("Normal", mu=1, sigma=0.2)]
    )
    assert (first == second).all()


@pytest.mark.parametrize("settings", [{}, {"positive": False}, {"exposure": "b"}, {"prior": "shrinkage"}])
@pytest.mark.parametrize("prior", [Prior("StudentT", nu=30, mu=0.7, sigma=1e-4), Prior("Laplace", mu=0.7, b=1e-4)])
def test_a_narrow_prior_fixes_its_row_in_an_interaction(prior, settings):
    classifier = bc.LogisticRegression(formula="y ~ a * b + h", priors={"a": prior}, inference="map", **settings)
    assert classifier.fit(make_grouped_data()).summary().loc["a", "estimate"] == pytest.approx(0.7, abs=1e-4)


@pytest.mark.parametrize("key", ["prior_scale", "product_scale", "sd(s(b))", "sd(1|g)", "sd(a|g)"])
def test_a_narrow_prior_fixes_its_scale(key):
    classifier = bc.LogisticRegression(
        formula="y ~ a * h + s(b) + (1 | g) + (0 + a | g)",
        prior="shrinkage",
        priors={key: Prior("Gamma", alpha=3000, beta=1e4)},
        inference="map",
    )
    assert classifier.fit(make_grouped_data()).summary().loc[key, "estimate"] == pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"sd(g)": Prior("HalfNormal")},
            r"'sd\(g\)', which is not .* 'intercept', 'a', 'b', or 'sd\(1\|g\)', .*'cor\(",
        ),
        ({"1|g": Prior("Normal")}, "A group's effect takes no prior of its own"),
        ({"a": Prior("HalfNormal")}, "'a' is a coefficient. .* 'Normal', 'StudentT', 'Cauchy', 'Laplace'"),
        ({"sd(a|g)": (0, 1)}, "is a scale. .* 'HalfNormal', 'HalfStudentT', 'HalfCauchy', 'Exponential', 'Gamma'"),
        ({"cor(1, a|g)": Prior("Normal")}, "is a correlation. .* 'LKJ'"),
        ({"cor(1, a|g)": Prior("LKJ", eta=1), "cor(a, b|g)": Prior("LKJ", eta=2)}, "applies to all correlations"),
        ({"a": "Normal"}, "must be a bayesclf.Prior or a pair"),
    ],
)
def test_invalid_priors_raise(priors, message):
    with pytest.raises(ValueError, match=message):
        bc.LogisticRegression(formula="y ~ a + b + (a + b | g)", priors=priors).fit(make_grouped_data())


def test_a_laplace_prior_has_no_laplace_approximation():
    with pytest.raises(bc.UnavailableError, match=r"inference='laplace' needs the curvature .* priors"):
        fit_slope(Prior("Laplace", b=1), inference="laplace")


def test_a_laplace_prior_raises_with_unordered_classes():
    with pytest.raises(ValueError, match="requires two classes or ordered ones, but y has 3"):
        bc.LogisticRegression(priors={"x1": Prior("Laplace", b=1)}).fit(*datasets.make_mixed_data(30, 3, 3))


@pytest.mark.long
def test_a_saved_fit_keeps_its_priors(grouped_fit, tmp_path):
    bc.save(grouped_fit, tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    assert isinstance(loaded, bc.LogisticRegression)
    assert loaded.priors == PRIORS
    pd.testing.assert_frame_equal(loaded.describe_priors(), grouped_fit.describe_priors())
    pd.testing.assert_frame_equal(loaded.summary(), grouped_fit.summary())


def test_prior_sensitivity_flags_a_scale_that_conflicts_with_the_data():
    X, y = datasets.make_site_data(1000, 20, sd=1.5)
    classifier = bc.LogisticRegression(formula="(1 | site)", random_state=0)
    assert not classifier.fit(X, y).prior_sensitivity().loc["sd(1|site)", "prior"] > 0.1
    classifier.set_params(priors={"sd(1|site)": Prior("HalfNormal", sigma=0.2)}).fit(X, y)
    assert classifier.prior_sensitivity().loc["sd(1|site)", "diagnosis"] == "prior and data pull apart"


def fit_two_factors(priors, names=("type", "blood_type")):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(list("abc"), (60, 2)), columns=list(names))
    return bc.LogisticRegression(priors=priors, inference="map").fit(X, rng.integers(0, 2, 60))


@pytest.mark.parametrize("step", [1, -1])
def test_the_prior_of_a_level_takes_precedence_over_that_of_its_column(step):
    priors = dict([("type[b]", (2, 1e-3)), ("type", (1, 1e-3))][::step])
    assert_allclose(fit_two_factors(priors).summary().loc[["type[b]", "type[c]"], "estimate"], [2, 1], atol=1e-3)


def test_a_key_does_not_affect_a_column_whose_name_is_its_suffix():
    priors = {"blood_type[b]": (0, 1)}
    expected = fit_two_factors(priors, names=("kind", "blood_type")).summary()["estimate"]
    assert_allclose(fit_two_factors(priors).summary()["estimate"], expected)


@pytest.mark.parametrize("params", [{}, {"prior": "normal"}, {"formula": "x * flag"}])
@pytest.mark.parametrize("value", [0, 3])
def test_posterior_of_a_constant_column_is_its_prior(params, value):
    X, y = make_gaussian_data(columns=1)
    X = pd.DataFrame({"x": X[:, 0], "flag": value})
    classifier = bc.LogisticRegression(priors={"flag": (1, 0.2)}, random_state=0, **params).fit(X, y)
    assert_allclose(classifier.summary().loc["flag", ["estimate", "sd"]], [1, 0.2], atol=0.02)
    expected = bc.LogisticRegression(prior=classifier.prior, random_state=0).fit(X[["x"]], y).predict_proba(X)
    assert_allclose(classifier.predict_proba(X), expected, atol=0.01)


def test_cross_validation_uses_the_prior_of_a_column_that_is_constant_in_a_fold():
    X, y = pd.DataFrame({"flag": np.arange(40) == 1}).astype(int), np.arange(40) % 2
    classifier = bc.LogisticRegression(priors={"flag": (2, 0.1)}, inference="map")
    probabilities = cross_val_predict(classifier, X, y, cv=2, method="predict_proba")[:, 1]
    assert_allclose(probabilities[:2], special.expit([0, 2]), atol=1e-6)
