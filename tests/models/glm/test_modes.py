"""Posteriors with separated modes or heavy tails, against quadrature."""

from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import bayesclf as bc
from bayesclf.fitting import glm, glm_hmc
from bayesclf.models.glm.posterior.mode_jumps import ModeJump

GRID = 2e-5 * np.sinh(np.linspace(-15, 15, 1201))  # of a coefficient; it is dense near zero
GRID_WIDTHS = np.gradient(GRID)
SCALES = np.geomspace(1e-4, 3, 80)


def make_rare_exposure_data(event_count, exposed_count=10, row_count=5000, noise_count=12):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(row_count, noise_count))).add_prefix("z")
    y = 1 * (rng.random(row_count) < expit(-4))
    y[:exposed_count] = np.arange(exposed_count) < event_count
    return X.assign(rare=1 * (np.arange(row_count) < exposed_count)), y


def make_collinear_data(noise_sd, row_count=3000, noise_count=30):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, noise_count))).add_prefix("z")
    a = rng.normal(size=row_count)
    return X.assign(a=a, b=a + noise_sd * rng.normal(size=row_count)), 1 * (rng.random(row_count) < expit(2 * a))


def tabulate_prior(prior, X, y):
    """Return the mass of each of `SCALES`, and for each the mass of each value in `GRID`, as the manual states them."""
    column_count = X.shape[1]
    if prior == "shrinkage":
        scale_masses = SCALES * stats.halfnorm.pdf(SCALES, scale=min(1, 2.5 / np.sqrt(column_count)))
        return scale_masses, stats.t.pdf(GRID, 3, scale=SCALES[:, None]) * GRID_WIDTHS
    guess = max(1, column_count / 10)
    global_scale = guess / (column_count - guess) / np.sqrt(len(y) * y.mean() * (1 - y.mean()))
    slab_variance = stats.invgamma.ppf(0.5, 4, scale=4 * 2.5**2)  # its spread changes the results by under 0.02
    log_local_scales = np.linspace(-8, 14, 67)
    variances = (SCALES[:, None] * np.exp(log_local_scales)) ** 2
    sds = np.sqrt(slab_variance * variances / (slab_variance + variances))
    densities = stats.norm.pdf(GRID[:, None], scale=sds[:, None]) @ (1 / np.cosh(log_local_scales))
    masses = densities * GRID_WIDTHS
    return SCALES * stats.t.pdf(SCALES, 2, scale=global_scale), masses / masses.sum(1, keepdims=True)


def integrate_noise_columns(prior, X, y):
    """Weight each scale by the normal likelihoods of the noise columns, which are nearly independent."""
    scale_masses, masses = tabulate_prior(prior, X, y)
    summary = bc.LogisticRegression(inference="classical").fit(X.drop(columns="b", errors="ignore"), y).summary()
    for _, (estimate, sd) in summary.filter(regex="^z", axis=0)[["estimate", "sd"]].iterrows():
        scale_masses = scale_masses * (masses @ stats.norm.pdf(GRID, estimate, sd))
    return scale_masses, masses


def integrate_rare_exposure(prior, X, y):
    """Return the posterior mass of the rare exposure's coefficient on `GRID`, under its exact likelihood."""
    is_exposed, noise = X["rare"].to_numpy() == 1, X.drop(columns="rare")
    if prior == "weak":  # which leaves the coefficients of the noise columns nearly unshrunk
        prior_masses = stats.t.pdf(GRID, 3, scale=2.5 * min(1, 2.5 / np.sqrt(X.shape[1]))) * GRID_WIDTHS
        unexposed_fit = bc.LogisticRegression(inference="classical").fit(noise[~is_exposed], y[~is_exposed])
        offsets = unexposed_fit.decision_function(noise[is_exposed])
    else:
        prior_masses = np.matmul(*integrate_noise_columns(prior, X, y))
        offsets = np.full(is_exposed.sum(), logit(y[~is_exposed].mean()))
    predictors = offsets + GRID[:, None]
    masses = prior_masses * np.exp(predictors @ y[is_exposed] - np.logaddexp(0, predictors).sum(1))
    return masses / masses.sum()


def integrate_collinear_pair(prior, X, y):
    """Return the posterior probability that a's coefficient exceeds b's."""
    scale_masses, masses = integrate_noise_columns(prior, X, y)
    pair = bc.LogisticRegression(inference="classical").fit(X[["a", "b"]], y).summary()["estimate"]
    design = np.c_[np.ones(len(X)), X[["a", "b"]]]
    probabilities = expit(design @ pair)
    covariance = np.linalg.inv(design.T * (probabilities * (1 - probabilities)) @ design)[1:, 1:]
    points = np.stack(np.meshgrid(GRID, GRID, indexing="ij"), axis=-1)
    joint = (masses.T * scale_masses) @ masses * stats.multivariate_normal.pdf(points, pair[1:], covariance)
    return np.tril(joint).sum() / joint.sum()


def get_draws(classifier, term):
    return classifier.fit_.summary_draws[..., classifier.fit_.summary_index.get_loc(term)]


def assert_matches_quadrature(draws, masses):
    """Compare the distribution functions at the exact quantiles, to 4 standard errors of 400 independent draws."""
    levels = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    quantiles = np.interp(levels, masses.cumsum() - masses / 2, GRID)
    errors = (draws[..., None] < quantiles).mean((0, 1)) - levels
    assert np.abs(errors / np.sqrt(levels * (1 - levels) / 400)).max() < 4, errors


@pytest.fixture
def disable_jumps(monkeypatch):
    """Leave the sampler confined to the modes in which it starts, and give it one attempt."""
    monkeypatch.setattr(ModeJump, "apply", lambda self, draws, *_: draws)
    monkeypatch.setattr(glm_hmc, "_MAX_TUNINGS", 1)


@pytest.mark.parametrize("prior", ["weak", "shrinkage", pytest.param("horseshoe", marks=pytest.mark.long)])
def test_rare_exposure_matches_quadrature(prior):
    X, y = make_rare_exposure_data(5)
    classifier = bc.LogisticRegression(prior=prior, random_state=0).fit(X, y)
    assert_matches_quadrature(get_draws(classifier, "rare"), integrate_rare_exposure(prior, X, y))


@pytest.mark.parametrize("prior", ["weak", "shrinkage"])
@pytest.mark.long
def test_rare_exposure_in_partitions_matches_quadrature(prior):
    X, y = make_rare_exposure_data(5)
    table = dd.from_pandas(X.assign(y=y), npartitions=3)
    classifier = bc.LogisticRegression(prior=prior, random_state=0).fit(table.drop(columns="y"), table["y"])
    assert_matches_quadrature(get_draws(classifier, "rare"), integrate_rare_exposure(prior, X, y))


@pytest.mark.parametrize("is_partitioned", [False, pytest.param(True, marks=pytest.mark.long)])
def test_exposure_without_events_has_the_tail_of_the_weak_prior(is_partitioned):
    X, y = make_rare_exposure_data(0, exposed_count=300, noise_count=2)
    table = dd.from_pandas(X.assign(y=y), npartitions=3) if is_partitioned else X.assign(y=y)
    classifier = bc.LogisticRegression(random_state=0).fit(table.drop(columns="y"), table["y"])
    assert_matches_quadrature(get_draws(classifier, "rare"), integrate_rare_exposure("weak", X, y))


def test_map_selects_the_mode_with_the_largest_mass():
    X, y = make_rare_exposure_data(7)
    masses = integrate_rare_exposure("shrinkage", X, y)
    actual = bc.LogisticRegression(prior="shrinkage", inference="map").fit(X, y).coef_[0, -1]
    assert actual == pytest.approx(masses @ GRID, abs=0.3)


@pytest.mark.parametrize("prior", ["shrinkage", pytest.param("horseshoe", marks=pytest.mark.long)])
def test_collinear_columns_match_quadrature(prior):
    X, y = make_collinear_data(0.03)
    classifier = bc.LogisticRegression(prior=prior, random_state=0).fit(X, y)
    actual = (get_draws(classifier, "a") > get_draws(classifier, "b")).mean()
    assert actual == pytest.approx(integrate_collinear_pair(prior, X, y), abs=0.05)


@pytest.mark.parametrize("prior", ["auto", pytest.param("shrinkage", marks=pytest.mark.long)])
def test_duplicate_columns_have_equal_posteriors(prior):
    classifier = bc.LogisticRegression(prior=prior, random_state=0).fit(*make_collinear_data(0, row_count=5000))
    assert classifier.inference_ == "hmc"
    assert (get_draws(classifier, "a") > get_draws(classifier, "b")).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.long
def test_duplicate_columns_have_equal_posteriors_under_softmax():
    X, y = make_collinear_data(0, noise_count=20)
    y = y * np.random.default_rng(1).integers(1, 3, size=len(y))
    classifier = bc.SoftmaxRegression(prior="shrinkage", random_state=0).fit(X, y)
    assert (get_draws(classifier, (0, "a")) > get_draws(classifier, (0, "b"))).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.usefixtures("disable_jumps")
def test_nested_r_hat_detects_chains_confined_to_different_modes(chains):
    classifier = bc.LogisticRegression(prior="shrinkage", chains=chains, random_state=0)
    with pytest.warns(bc.ConvergenceWarning, match="nested R-hat"):
        classifier.fit(*make_collinear_data(0.03, noise_count=15))
    assert not classifier.converged_


@pytest.mark.usefixtures("disable_jumps")
def test_fit_warns_if_all_chains_are_confined_to_one_mode(monkeypatch):
    monkeypatch.setattr(glm_hmc, "_distribute_over_modes", lambda states, *_: states)
    with pytest.warns(bc.ConvergenceWarning, match="a mode that no draw"):
        bc.LogisticRegression(prior="shrinkage", random_state=0).fit(*make_collinear_data(0.03, noise_count=15))


def test_laplace_warns_of_the_mode_that_it_omits():
    with pytest.warns(bc.ConvergenceWarning) as warnings:
        bc.LogisticRegression(prior="shrinkage", inference="laplace", random_state=0).fit(*make_collinear_data(0.03))
    assert any("a mode that no draw" in str(warning.message) for warning in warnings)


@pytest.mark.parametrize("prior", ["weak", "shrinkage", "horseshoe"])
def test_joint_density_gradient_equals_finite_differences(prior, monkeypatch):
    sample = Mock(side_effect=InterruptedError)
    monkeypatch.setattr(glm, "sample_hmc", sample)
    X, y = make_collinear_data(0)
    X = X.assign(separating=1 * ((y == 0) & (np.arange(len(y)) < 100)))
    with pytest.raises(InterruptedError):
        bc.LogisticRegression(prior=prior, exposure="separating", random_state=0).fit(X, y)
    sampler = sample.call_args.args[0]
    density = sampler.density
    assert len(density.frozen_indices) or prior != "shrinkage"
    assert density.tail_transform is not None
    point = density.to_points(sampler.states, sampler.rng)[:1]
    steps = 1e-6 * np.eye(density.free_size, point.shape[1])
    expected = (density.logp(point + steps) - density.logp(point - steps)) / 2e-6
    assert_allclose(density.make_gradient_function()(point)[0], expected, atol=2e-3, rtol=2e-3)


@pytest.mark.long
def test_lower_limit_of_an_exposure_without_events_is_not_biased():
    X, y = make_rare_exposure_data(0, exposed_count=30, noise_count=8, row_count=900)
    expected = np.interp(0.025, integrate_rare_exposure("weak", X, y).cumsum(), GRID)
    fits = (bc.LogisticRegression(random_state=seed).fit(X, y) for seed in range(6))
    assert np.mean([fit.summary().loc["rare", "lower"] for fit in fits]) == pytest.approx(expected, rel=0.06)
