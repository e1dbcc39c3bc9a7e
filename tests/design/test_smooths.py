"""Smooths and transforms: what a saved file discloses, and how often a band covers the true curve."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesclf as bc

from .helpers import fit_formula


@pytest.mark.parametrize(
    ("row_count", "weight"), [(100, 3000), *(pytest.param(count, None, marks=pytest.mark.long) for count in (25, 300))]
)
def test_a_saved_file_contains_no_training_value(row_count, weight, tmp_path):
    term = "s(income) + s(log(income)) + poly(income, 3) + scale(income)"
    income = np.random.default_rng(0).lognormal(10, 0.5, row_count)
    table = pd.DataFrame({"income": income, "y": np.arange(row_count) % 2})
    weights = weight and np.full(row_count, weight)
    bc.save(fit_formula(f"y ~ {term}", table, sample_weight=weights, weights="counts"), tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        arrays = {name: array.to_numpy() for name, array in tree["bayesclf"].data_vars.items()}
    numbers_in_json = pd.Series(arrays.pop("state").tobytes().decode()).str.findall(r"\d+\.\d+")[0]
    stored = np.concatenate([np.array(numbers_in_json, dtype=float), *(array.ravel() for array in arrays.values())])
    assert not np.isclose(np.r_[income, np.log(income)][:, None], stored, rtol=1e-11, atol=0).any()


def test_a_curve_does_not_disclose_a_rare_extreme_among_common_values():
    table = pd.DataFrame({"visits": [*range(8)] * 20 + [37], "y": np.arange(161) % 3 == 0})
    assert fit_formula("y ~ s(visits)", table).smooths().index.get_level_values("x").max() < 10


@pytest.mark.parametrize("term", ["s(dose)", "s(log(dose))"])
@pytest.mark.parametrize("dose", [[1, 2, 3], [1, 2, 3, 4, 5, 6, 7], [0.5, 1, 2, 4, 8]])
def test_a_smooth_of_a_short_frequency_table_follows_its_proportions(term, dose):
    events = np.array([2000, 6000, 5000, 3000, 2500, 3000, 4000][: len(dose)])
    table = pd.DataFrame({"dose": dose, "events": events})
    classifier = fit_formula(f"cbind(events, 10000 - events) ~ {term}", table, weights="counts")
    assert_allclose(classifier.predict_proba(table)[:, 1], events / 10000, atol=0.02)
    assert np.isfinite(classifier.smooths()["estimate"]).all()


def test_a_curve_has_no_group_effect_where_it_meets_a_known_group():
    """The groups alternate about a flat trend, and the curve's grid contains their years."""
    table = pd.DataFrame({"year": np.repeat([0, 11, 22, 33, 44, 55, 66, 77, 88, 99], 100)})
    table["y"] = np.arange(1000) % 100 < np.where(table["year"] % 2, 80, 20)
    curve = fit_formula("y ~ s(year) + (1 | year)", table).smooths()["estimate"]
    assert curve.diff().abs().max() < 0.2


CURVES = {
    "wave": lambda x: np.sin(3 * x),
    "peak": lambda x: 2.5 * np.exp(-0.5 * ((x - 0.5) / 0.15) ** 2) - 0.5,
    "step": lambda x: 1.5 * (x > 0.3) - 0.5,
}
# Of mgcv's bam(y ~ s(x), binomial, discrete = TRUE), measured in the same way on the same 20 tables.
MGCV_COVERAGE = {"wave": 0.957, "peak": 0.556, "step": 0.731}
QUANTILES = np.linspace(0.02, 0.98, 49)


def simulate_curve(name, seed, row_count=2000):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "y": (rng.random(row_count) < expit(CURVES[name](x))).astype(int)})


def measure_coverage(name, seed):
    """Return the fraction of 49 quantiles of `x` at which the band covers the curve, and the error's RMS there."""
    table = simulate_curve(name, seed)
    curve, points = fit_formula("y ~ s(x)", table, "auto").smooths().loc["s(x)"], table["x"].quantile(QUANTILES)
    estimate, lower, upper = (np.interp(points, curve.index, curve[key]) for key in ("estimate", "lower", "upper"))
    expected = CURVES[name](points)
    expected += (estimate - expected).mean()
    return np.mean((lower < expected) & (expected < upper)), np.sqrt(np.mean((estimate - expected) ** 2))


@pytest.mark.long
@pytest.mark.parametrize("name", CURVES)
def test_a_band_covers_as_often_as_that_of_mgcv(name):
    coverage, _ = np.mean([measure_coverage(name, seed) for seed in range(20)], axis=0)
    assert coverage > MGCV_COVERAGE[name] - 0.03
