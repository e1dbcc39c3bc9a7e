"""`GAM` gives each column the smoothing that it needs, and its bands cover the true curve."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import bayesclf as bc
from bayesclf.design.additive_builder import get_splines
from bayesclf.models.glm import smoothing

from ...benchmarks.gam_coverage import HELD_OUT_SET, TUNING_SET, measure_coverage


def get_basis_sizes(scenario):
    gam = bc.GAM(inference="map").fit(*scenario.simulate(0))
    return {basis.column: basis.size for basis in get_splines(gam.fit_.model.design).bases}


def test_band_covers_a_sine_wave():
    assert measure_coverage(TUNING_SET["sin(3x)"], range(1)).loc["GAM", "coverage"] >= 90


@pytest.mark.long
@pytest.mark.parametrize("name", ["sin(3x)", "narrow peak", "step", "straight line"])
def test_bands_cover_across_the_function(name):
    assert measure_coverage(TUNING_SET[name], range(100, 105)).loc["GAM", "coverage"] >= 90


def test_basis_grows_with_the_row_count():
    few, many = (get_basis_sizes(TUNING_SET["sin(3x)"]._replace(row_count=count))["x"] for count in (200, 4000))
    assert many > 2 * few


def test_a_nonlinear_column_does_not_enlarge_the_other_bases():
    sizes = get_basis_sizes(TUNING_SET["sin(3x)"]._replace(noise_count=4))
    assert sizes.pop("x") > 3 * max(sizes.values())


def test_marginal_likelihood_equals_the_gaussian_density():
    rng = np.random.default_rng(0)
    basis, response = rng.normal(size=(12, 4)), rng.normal(size=12)
    covariances = [np.eye(12) + variance * basis @ basis.T for variance in (0, *smoothing._VARIANCES)]
    null, *expected = (multivariate_normal(cov=covariance).logpdf(response) for covariance in covariances)
    actual = smoothing._compute_log_marginal_likelihood((response @ basis)[None], (basis.T @ basis)[None])
    assert_allclose(actual, np.array(expected) - null, atol=1e-9)


def test_a_count_has_no_knots_between_its_common_values():
    X, y = HELD_OUT_SET["threshold of a count"].simulate(0)
    knots = bc.GAM(inference="map").fit(X, y).curves().loc["x"].index
    assert [knot for knot in knots if knot <= 8] == list(range(9))


def test_saved_file_contains_no_training_value_with_integer_weights(tmp_path):
    X, y = TUNING_SET["sin(3x)"]._replace(row_count=100).simulate(0)
    weights = np.random.default_rng(0).integers(5, 50, 100)
    bc.save(bc.GAM(inference="map", weights="counts").fit(X, y, sample_weight=weights), tmp_path / "gam.nc")
    with xr.open_datatree(tmp_path / "gam.nc") as tree:
        stored = np.concatenate([array.to_numpy().ravel() for array in tree["bayesclf"].data_vars.values()])
    assert not np.isclose(X.to_numpy().reshape(-1, 1), stored, rtol=1e-11, atol=0).any()


def test_plot_gam_suppresses_a_one_row_level_that_has_a_large_weight():
    X, y = TUNING_SET["straight line"]._replace(row_count=100).simulate(0)
    X = X[[]].assign(ward=["rare", *"abc" * 33])
    gam = bc.GAM(inference="map", weights="counts").fit(X, y, sample_weight=[50] + [1] * 99)
    (ax,) = bc.plot_gam(gam, fewest_rows=5).axes
    assert {label.get_text() for label in ax.get_yticklabels()} == {"a", "b", "c"}
