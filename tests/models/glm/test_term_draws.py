"""The group effects, smooths and curves in `idata_.posterior`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import bayesclf as bc

pytestmark = pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
SETTINGS = {"inference": "laplace", "draws": 10, "chains": 2, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(5, 2, 132), "chain": list("abcd") * 33, "label": list("abcdefghijk") * 12})
    return table.assign(y=rng.integers(0, 2, 132), level=rng.integers(0, 3, 132))


def compute_log_odds(classifier, rows):
    return special.logit(classifier.predict_proba_draws(rows).sel(outcome=1).to_numpy())


@pytest.mark.long
def test_group_effects_reproduce_the_linear_predictor(data):
    classifier = bc.LogisticRegression(formula="y ~ x + (x | chain)", **SETTINGS | {"inference": "auto"}).fit(data)
    posterior, x = classifier.idata_.posterior, data["x"].to_numpy()
    assert posterior["1|chain"]["chain_level"].to_numpy().tolist() == list("abcd")
    intercept = (posterior["intercept"] + posterior["1|chain"]).sel(chain_level=data["chain"].to_numpy())
    slope = (posterior["coef"].sel(term="x") + posterior["x|chain"]).sel(chain_level=data["chain"].to_numpy())
    assert_allclose(intercept + slope * x, compute_log_odds(classifier, data), atol=1e-8)


def test_pooled_levels_differ_by_their_coefficients(data):
    posterior = bc.LogisticRegression(formula="y ~ label", **SETTINGS).fit(data).idata_.posterior
    effects = posterior["effect(label)"]
    assert effects["label_level"].to_numpy().tolist() == list("abcdefghijk")
    assert_allclose((effects - effects.sel(label_level="a"))[..., 1:], posterior["coef"], atol=1e-10)


@pytest.mark.parametrize(("estimator_class", "name"), [(bc.LogisticRegression, "s(x)"), (bc.GAM, "effect(x)")])
def test_curve_is_the_linear_predictor_on_its_grid(data, estimator_class, name):
    params = {} if estimator_class is bc.GAM else {"formula": "s(x)"}
    classifier = estimator_class(**params, **SETTINGS).fit(data[["x"]], data["y"])
    curve = classifier.idata_.posterior[name]
    grid = (classifier.curves() if estimator_class is bc.GAM else classifier.smooths()).index.get_level_values("x")
    assert_allclose(curve["x_grid"], grid, rtol=0, atol=0.005 * np.diff(grid).min())
    expected = compute_log_odds(classifier, pd.DataFrame({"x": grid}))
    assert_allclose(np.diff(curve), np.diff(expected), atol=1e-8)


@pytest.mark.long
def test_softmax_terms_have_an_outcome_axis_and_are_written_to_netcdf(data, tmp_path):
    classifier = bc.SoftmaxRegression(formula="level ~ s(x) + (0 + I(x / 2) | chain)", **SETTINGS).fit(data)
    classifier.idata_.to_netcdf(tmp_path / "idata.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "idata.nc") as tree:
        assert tree["posterior"]["s(x)"].dims == ("chain", "draw", "outcome", "x_grid")
        assert tree["posterior"]["I(x %2F 2)|chain"].shape == (2, 10, 3, 4)


def test_saved_file_has_neither_terms_nor_prior(data, tmp_path):
    classifier = bc.LogisticRegression(formula="y ~ x + (1 | chain)", **SETTINGS).fit(data)
    assert "1|chain" in classifier.idata_.posterior
    bc.save(classifier, tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert set(tree["posterior"].data_vars) == {"intercept", "coef", "sd(1|chain)"}
        assert "prior" not in tree.children
    assert bc.load(tmp_path / "fit.nc").idata_.posterior["1|chain"].equals(classifier.idata_.posterior["1|chain"])


@pytest.mark.long
@pytest.mark.parametrize("step", ["30D", "1s"])
@pytest.mark.parametrize("classifier", [bc.LogisticRegression(formula="s(day)"), bc.GAM()], ids=["formula", "additive"])
def test_grid_of_a_date_column_has_dates(classifier, step, tmp_path):
    days = pd.date_range("2020-01-01", periods=80, freq=step)
    classifier.set_params(**SETTINGS).fit(pd.DataFrame({"day": days}), np.arange(80) % 3 == 0)
    classifier.idata_.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        grid = tree["posterior"].to_dataset().indexes["day_grid"]
    assert grid.is_unique
    assert days[0] <= grid[0] <= days[8]
    assert days[-9] <= grid[-1] <= days[-1]
