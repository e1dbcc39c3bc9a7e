"""Fits under hierarchical priors agree with quadrature, closed forms, PyMC and NUTS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesclf as bc
from bayesclf.inference.subchains import SubchainLayout

from .... import datasets
from ....helpers import assert_matches_reference, make_two_by_two_data


def test_shrinkage_posterior_equals_quadrature():
    X, y = make_two_by_two_data()
    intercept, slope, scale = np.ix_(
        np.linspace(-8, 8, 81), np.sinh(np.linspace(-4, 4, 801)) / 2, np.exp(np.linspace(-5, 2, 71))
    )
    margins = (intercept + slope * (X["x"].to_numpy() - 0.5)) * (2 * y.to_numpy() - 1)
    log_likelihood = 25 / 8 * special.log_expit(margins).sum(2, keepdims=True)
    prior = stats.norm.pdf(intercept, 0, 10) * stats.t.pdf(slope, 3, scale=scale) * stats.halfnorm.pdf(scale)
    mass = np.exp(log_likelihood) * prior * scale * np.sqrt(1 + 4 * slope**2)  # with the Jacobians of the grids
    expected = [np.average(np.broadcast_to(values, mass.shape), weights=mass) for values in (slope, scale)]
    classifier = bc.LogisticRegression(prior="shrinkage", weights="counts", draws=10_000, random_state=0)
    assert_allclose(classifier.fit(X, y, np.full(8, 25 / 8)).summary()["estimate"][1:], expected, atol=0.02)


def make_collinear_data(class_count):
    X, y = datasets.make_numeric_data(150, 3, class_count, signal=3, correlation=0.98)
    return np.c_[X, X[:, 0]], y


def make_rare_indicator_data(class_count):
    """Return enough rows for a surrogate likelihood, with one column whose likelihood is far from quadratic."""
    X, y = datasets.make_numeric_data(1500, 3, class_count)
    return np.c_[X, np.isin(np.arange(1500), np.flatnonzero(y == 0)[:4])], y


DATA_SETS = {
    "easy": lambda class_count: datasets.make_numeric_data(400, 3, class_count),
    "null": lambda class_count: datasets.make_numeric_data(80, 12, class_count, signal=0),
    "separated": datasets.make_separated_data,
    "rare events": lambda class_count: datasets.make_numeric_data(500, 3, class_count, intercept=-4.5, seed=2),
    "rare column": make_rare_indicator_data,
    "collinear": make_collinear_data,
    "wide": lambda class_count: datasets.make_numeric_data(15, 30, class_count),
    "pooled": lambda class_count: datasets.make_site_data(200, 15, class_count),
}
PRIORS = {"shrinkage": {"prior": "shrinkage"}, "horseshoe": {"prior": "horseshoe"}, "learn": {"prior_scale": "learn"}}
REFERENCE_CASES = [
    *(("shrinkage", name, 2) for name in DATA_SETS),
    *(("shrinkage", name, 3) for name in ("separated", "wide", "pooled")),
    *(
        ("horseshoe", name, class_count)
        for name, class_count in [("easy", 3), ("null", 2), ("collinear", 2), ("wide", 2)]
    ),
    ("learn", "wide", 2),
]


@pytest.mark.parametrize(("prior", "name", "class_count"), REFERENCE_CASES)
@pytest.mark.reference
def test_draws_agree_with_nuts(prior, name, class_count, load_nuts_reference):
    X, y = DATA_SETS[name](class_count)
    classifier = bc.LogisticRegression(random_state=0, **PRIORS[prior]).fit(X, y)
    assert classifier.inference_ == "hmc"
    assert classifier.converged_
    assert classifier.fit_.parameter_table.is_hyperparameter.any()
    assert_matches_reference(classifier, load_nuts_reference(f"{prior}-{name}-{class_count}", classifier, X, y))


@pytest.mark.parametrize(("name", "class_count"), [("easy", 2), ("separated", 3)])
@pytest.mark.reference
def test_short_trajectories_agree_with_nuts(name, class_count, load_nuts_reference, monkeypatch):
    monkeypatch.setattr(SubchainLayout, "is_expensive", True)
    X, y = DATA_SETS[name](class_count)
    classifier = bc.LogisticRegression(random_state=0, prior="shrinkage").fit(X, y)
    assert classifier.fit_.attempts[0].tuning["trajectory_factor"] < 1
    assert classifier.converged_
    assert_matches_reference(classifier, load_nuts_reference(f"shrinkage-{name}-{class_count}", classifier, X, y))


FORMULA_CASES = {
    "slopes-offset": (bc.LogisticRegression, "x1 + (x2 | site) + offset(x1 / 2)", 90, 2),
    "smooth-nested": (bc.LogisticRegression, "s(x1) + (1 | x0/site)", 6, 2),
    "crossed": (bc.LogisticRegression, "x1 + (1 | site) + (1 | x0)", 45, 3),
    "ordinal-smooth-slopes": (bc.OrdinalRegression, "s(x2) + (x1 | site)", 8, 4),
}


@pytest.mark.parametrize("name", FORMULA_CASES)
@pytest.mark.reference
def test_formulas_agree_with_nuts(name, load_nuts_reference):
    estimator_class, formula, site_count, class_count = FORMULA_CASES[name]
    X, y = datasets.make_site_data(360, site_count, class_count)
    classifier = estimator_class(formula=formula, random_state=0, **PRIORS["shrinkage"]).fit(X, y)
    assert classifier.inference_ == "hmc"
    assert_matches_reference(classifier, load_nuts_reference(f"formula-{name}", classifier, X, y))


@pytest.mark.parametrize("class_count", [2, 3])
def test_map_is_the_pymc_models_mode_at_its_scales(class_count):
    classifier = bc.LogisticRegression(prior="shrinkage", inference="map", degree=2).fit(
        *datasets.make_site_data(150, 11, class_count)
    )
    model, pymc_model = classifier.fit_.model, classifier.model_
    point = {
        name: variable.values[0]
        for name, variable in model.compute_free_variables(classifier.fit_.stored_parameters, None).items()
    }
    log_scales = {f"{name}_log__": np.log(point.pop(name)) for name in model.prior.hyperparameter_names}
    coefficients = [pymc_model[name] for name in point]
    assert np.abs(pymc_model.compile_dlogp(coefficients, mode="FAST_COMPILE")(point | log_scales)).max() < 1e-4


def test_map_sets_the_scale_at_its_marginal_mode():
    """With this many rows the likelihood is normal, and the marginal posterior has a closed form."""
    X, y = datasets.make_numeric_data(20_000, 12, signal=0.3)
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    classical = bc.LogisticRegression(inference="classical").fit(X, y).summary()[1:]

    def compute_loss(log_scale):
        marginal_sd = np.hypot(np.exp(log_scale), classical["sd"])
        return (
            -stats.norm.logpdf(classical["estimate"], 0, marginal_sd).sum()
            - stats.halfnorm.logpdf(np.exp(log_scale), scale=2.5)
            - log_scale
        )

    actual = (
        bc.LogisticRegression(prior_scale="learn", inference="map").fit(X, y).summary().loc["prior_scale", "estimate"]
    )
    assert actual == pytest.approx(np.exp(optimize.minimize_scalar(compute_loss, bounds=(-6, 1)).x), rel=0.01)


@pytest.mark.long
def test_laplace_agrees_with_sampling_on_many_rows():
    X, y = datasets.make_site_data(20_000, 12)
    approximate, exact = (
        bc.LogisticRegression(prior="shrinkage", inference=inference, random_state=0).fit(X, y)
        for inference in ("laplace", "auto")
    )
    assert_allclose(*(classifier.summary()[["estimate", "sd"]][:-2] for classifier in (approximate, exact)), atol=0.015)
