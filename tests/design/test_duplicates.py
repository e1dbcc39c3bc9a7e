"""`GAM` treats columns that record the same variable as one, and draws no surface where there are no rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesclf as bc

from ..datasets import load_with_missing


def simulate(row_count=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"minutes": rng.gamma(9, 20, row_count).round(1), "plan": rng.choice(list("pqr"), row_count)})
    X["member"] = rng.choice(["no", "yes"], row_count)
    X["site"] = rng.choice(list("abcdefghijklmno"), row_count)
    X["age"] = X["minutes"] / 4 + rng.normal(0, 5, row_count)
    return X, (X["minutes"] - 180) / 50 + (X["plan"] == "q") + rng.logistic(size=row_count) > 0


def fit_gam(X, y):
    return bc.GAM(inference="map").fit(X, y)


@pytest.fixture(scope="module")
def reference():
    return fit_gam(*simulate())


@pytest.fixture(scope="module")
def churn():
    X, y = load_with_missing("modeldata", "mlc_churn", "churn")
    return fit_gam(X[:1500], y[:1500])


DUPLICATES = {
    "exact": ("minutes", lambda x: x),
    "other unit, rounded": ("minutes", lambda x: (0.045 * x).round(2)),
    "offset and reversed": ("minutes", lambda x: 2000 - x),
    "float32": ("minutes", lambda x: (x / 60).astype("float32")),
    "renamed levels": ("plan", lambda x: x.map({"p": "z", "q": "x", "r": "y"})),
    "numeric codes": ("plan", lambda x: x.map({"p": 3, "q": 1, "r": 2})),
    "indicator": ("member", lambda x: 1 * (x == "yes")),
    "renamed pooled levels": ("site", lambda x: "site " + x),
}


@pytest.mark.parametrize(("column", "transform"), DUPLICATES.values(), ids=DUPLICATES)
def test_a_duplicate_does_not_change_the_fit(reference, column, transform):
    X, y = simulate()
    extended = X.assign(copy=transform(X[column]))
    gam = fit_gam(extended, y)
    assert gam.duplicates_ == {"copy": column}
    assert_allclose(gam.predict_proba(extended), reference.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "derive",
    [
        lambda X: X["minutes"] + np.random.default_rng(1).normal(0, 5, len(X)),
        lambda X: 1 * (X["minutes"] > 200),
        lambda X: X["plan"].replace("r", "q"),
    ],
    ids=["noisy measurement", "threshold", "merged levels"],
)
def test_a_related_column_is_not_a_duplicate(derive):
    X, y = simulate()
    assert fit_gam(X.assign(derived=derive(X)), y).duplicates_ == {}


def test_the_more_complete_column_represents_the_pair():
    X, y = simulate()
    X = X.assign(minutes=X["minutes"].mask(X.index % 5 == 0), hours=X["minutes"] / 60)
    assert fit_gam(X, y).duplicates_ == {"minutes": "hours"}


def test_charges_duplicate_minutes(churn):
    periods = "day", "eve", "night", "intl"
    assert churn.duplicates_ == {f"total_{period}_charge": f"total_{period}_minutes" for period in periods}


def test_a_duplicate_has_no_terms(churn):
    columns = {*churn.curves().index.unique("column"), *np.ravel(list(churn.interactions().index))}
    assert columns.isdisjoint(churn.duplicates_)


def test_plot_curve_of_a_duplicate_names_both_columns(churn):
    title = bc.plot_curve(churn, "total_day_charge").get_title("left")
    assert "total_day_minutes (also total_day_charge)" in title


def test_panel_titles_fit_inside_the_figure(churn):
    figure = bc.plot_gam(churn)
    figure.draw_without_rendering()
    right_edges = [ax._left_title.get_window_extent().x1 for ax in figure.axes if ax.get_title("left")]
    assert len(right_edges) > 12
    assert max(right_edges) <= figure.bbox.x1


def test_surface_is_missing_where_no_row_is_near(reference):
    surface = reference.interaction("minutes", "age").to_numpy()
    assert np.isnan([surface[0, -1], surface[-1, 0]]).all()
    assert np.isfinite([surface[0, 0], surface[len(surface) // 2, surface.shape[1] // 2]]).all()


def test_plot_interaction_scales_its_colours_to_the_drawn_surface(reference):
    (mesh,) = bc.plot_interaction(reference, ("minutes", "age")).collections
    assert mesh.norm.vmax == pytest.approx(reference.interaction("minutes", "age").abs().max(axis=None))


def test_saved_file_keeps_the_duplicates_and_the_support(churn, tmp_path):
    bc.save(churn, tmp_path / "gam.nc")
    loaded, pair = bc.load(tmp_path / "gam.nc"), ("total_day_charge", "number_customer_service_calls")
    assert loaded.duplicates_ == churn.duplicates_
    assert_frame_equal(loaded.interaction(*pair), churn.interaction(*pair))


@pytest.fixture(scope="module")
def with_hours():
    X, y = simulate()
    X["hours"] = X["minutes"] / 60
    return fit_gam(X, y), X


def test_effects_omits_a_duplicate(with_hours):
    assert list(bc.effects(*with_hours).index.unique("column")) == ["minutes", "plan", "member", "site", "age"]


def test_effects_of_a_duplicate_raises(with_hours):
    with pytest.raises(bc.DataError, match="'hours' duplicates 'minutes'"):
        bc.effects(*with_hours, "hours")


def test_plot_probability_of_a_duplicate_raises(with_hours):
    with pytest.raises(bc.DataError, match="'hours' duplicates 'minutes'"):
        bc.plot_probability(with_hours[0], "hours")


@pytest.mark.parametrize("decimals", [1, 8])
def test_a_row_number_is_no_duplicate_of_the_column_that_the_table_is_sorted_by(decimals):
    rng = np.random.default_rng(0)
    dose = np.sort(rng.uniform(0, 5, 300)).round(decimals)
    X, y = pd.DataFrame({"id": np.arange(300), "dose": dose}), dose + rng.logistic(size=300) > 2.5
    assert bc.GAM(inference="map").fit(X, y).duplicates_ == {}
