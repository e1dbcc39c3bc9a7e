"""`compute_predictive_check` and its plot."""

from typing import Any, cast

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..helpers import parametrize_study

SETTINGS = {"inference": "laplace", "draws": 100, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "site": np.arange(600) % 120}, index=np.arange(600)[::-1])
    return table.assign(y=2 * table["x"] ** 2 + rng.logistic(size=600) > 2)


@pytest.fixture(scope="module")
def linear(data):
    return bc.LogisticRegression(formula="y ~ x", **SETTINGS).fit(data)


def test_replicated_counts_are_beta_binomial():
    X, counts = pd.DataFrame({"g": ["a", "b"]}), pd.DataFrame({0: [30, 10], 1: [10, 50]})
    classifier = bc.ContingencyTable(random_state=0).fit(X, counts)
    row = bc.compute_predictive_check(classifier, X, counts, by="g", prob=0.8).loc[("a", 1)]
    concentration = cast(Any, classifier.fit_.model).concentration
    expected = stats.betabinom(40, 10 + concentration[1], 30 + concentration[0])
    assert row[["total", "observed"]].tolist() == [40, 10]
    assert row["estimate"] == pytest.approx(expected.mean(), abs=0.4)
    assert_allclose(row[["lower", "upper"]], expected.interval(0.8), atol=1)
    assert row["p_greater"] == pytest.approx(expected.sf(10) + expected.pmf(10) / 2, abs=0.05)


def test_deciles_reveal_an_omitted_square(data, linear):
    quadratic = bc.LogisticRegression(formula="y ~ x + I(x**2)", **SETTINGS).fit(data)
    misfit, fit = (bc.compute_predictive_check(model, data, by="x")["p_greater"] for model in (linear, quadratic))
    assert len(fit) == 20
    assert misfit.min() < 0.001 < fit.min()


def test_integer_ids_are_not_binned(data, linear):
    table = bc.compute_predictive_check(linear, data, by="site")
    assert_array_equal(table["observed"].unstack(), pd.crosstab(data["site"], data["y"]))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["a", "b", None]), min_size=6, max_size=6))
def test_subgroups_partition_the_cases(data, linear, by):
    table = bc.compute_predictive_check(linear, data[:6], by=np.array(by, dtype=object))
    assert_allclose(table[["observed", "estimate"]].sum(), 6)


def test_several_columns_with_missing_values(data, linear):
    rows = data.assign(half=np.where(data["site"] < 60, "first", None), z=data["x"].mask(data["site"] == 0))
    table = bc.compute_predictive_check(linear, rows, by=["half", "z"])
    assert table.index.names == ["half", "z", "outcome"]
    assert table.loc[("first", "(missing)", True), "total"] == 5


def test_training_counts_are_the_default_weights(data):
    counts = np.arange(600) % 3
    classifier = bc.LDA(draws=20).fit(data[["x"]], data["y"], counts)
    table = bc.compute_predictive_check(classifier, data[["x"]], data["y"])
    assert_array_equal(table["observed"], np.bincount(data["y"], counts))


def test_cbind_gives_the_counts():
    table = pd.DataFrame({"dose": [1, 2, 3], "died": [1, 5, 9], "lived": [9, 5, 0]})
    classifier = bc.LogisticRegression(formula="cbind(died, lived) ~ dose", **SETTINGS).fit(table)
    assert_array_equal(bc.compute_predictive_check(classifier, table, by="dose")["observed"], [9, 1, 5, 5, 0, 9])


def test_ordinal_classes_are_in_their_order_in_a_pipeline(data):
    y = pd.cut(data["x"] + data["site"] / 40, [-9, 1, 2, 9], labels=["low", "mid", "high"])
    pipeline = make_pipeline(StandardScaler(), bc.OrdinalRegression(**SETTINGS)).fit(data[["x"]], y)
    table = bc.compute_predictive_check(pipeline, data[["x"]], y)
    assert table["observed"].to_dict() == y.value_counts().to_dict()
    assert table.index.tolist() == ["low", "mid", "high"]
    assert_allclose(table["estimate"], table["observed"], rtol=0.05)


def test_knn_does_not_replicate_a_training_label_from_itself(data):
    X, y = data[["x"]][:100], np.random.default_rng(0).integers(0, 2, 100)
    table = bc.compute_predictive_check(bc.KNN(n_neighbors=1, draws=50, random_state=0).fit(X, y), X, y, by=y)
    assert table.loc[(1, 1), "estimate"] / y.sum() == pytest.approx(0.5, abs=0.03)


DESIGN = bc.SurveyDesign(weights="weight", clusters="cluster")


def make_survey(seed, cluster_count=40):
    """Return a clustered sample with unequal weights, whose population-averaged model is a probit with slope 1."""
    rng, clusters = np.random.default_rng(seed), np.arange(20 * cluster_count) // 20
    x, errors = (
        rng.normal(size=len(clusters)),
        rng.normal(size=cluster_count)[clusters] + rng.normal(size=len(clusters)),
    )
    table = pd.DataFrame({"x": x, "y": x + errors / np.sqrt(2) > 0, "cluster": clusters, "region": clusters % 2})
    return table.assign(weight=rng.lognormal(3, 0.5, len(clusters)))


@pytest.fixture(scope="module")
def survey_fit():
    return bc.LogisticRegression(formula="y ~ x", link="probit", design=DESIGN, random_state=0).fit(make_survey(0, 400))


def test_a_design_gives_weighted_totals(survey_fit):
    table = make_survey(1)
    actual = bc.compute_predictive_check(survey_fit, table, by="region")["observed"]
    assert_allclose(actual, table.groupby(["region", "y"])["weight"].sum())


@parametrize_study(short=40, full=300)
def test_intervals_cover_the_totals_of_new_clustered_samples(survey_fit, repeats):
    checks = pd.concat(
        bc.compute_predictive_check(survey_fit, make_survey(1 + seed), by="region") for seed in range(repeats)
    )
    coverage = checks["observed"].between(checks["lower"], checks["upper"]).mean()
    assert coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / (2 * repeats)))


def test_a_design_detects_an_omitted_column(survey_fit):
    table = make_survey(1)
    table["y"] |= (table["region"] == 1) & (table["x"] > -0.7)
    assert bc.compute_predictive_check(survey_fit, table, by="region").loc[(1, True), "p_greater"] < 0.01


def test_a_design_needs_its_columns(survey_fit):
    with pytest.raises(bc.DataError, match="cluster"):
        bc.compute_predictive_check(survey_fit, make_survey(1).drop(columns="cluster"))


def test_a_subgroup_without_events_fits_if_few_are_expected():
    X, y = pd.DataFrame({"x": np.arange(400) % 2}), np.arange(400) >= 392
    classifier = bc.LogisticRegression(weights="sampling", **SETTINGS).fit(X, y, np.linspace(1, 2, 400))
    row = bc.compute_predictive_check(classifier, X, y, by=np.arange(400) // 20).loc[(0, True)]
    assert row["observed"] == row["lower"] == 0


def test_fractional_counts_raise(data, linear):
    with pytest.raises(bc.DataError, match="integer counts"):
        bc.compute_predictive_check(linear, data, sample_weight=np.full(600, 0.5))


def test_plot_has_the_observed_proportions(data, linear):
    ax = bc.plot_predictive_check(linear, data, by=data["site"] % 3)
    assert_allclose(ax.lines[-1].get_xdata(), data["y"].groupby(data["site"] % 3).mean())


def test_plot_of_many_subgroups_is_by_rank(data, linear):
    ax = bc.plot_predictive_check(linear, data, by="site")
    assert_allclose(np.sort(ax.lines[-1].get_ydata()), np.sort(data["y"].groupby(data["site"]).mean()))


def test_the_first_bin_has_a_rounded_edge():
    X, y = pd.DataFrame({"x": np.linspace(-1.72594, 2, 40)}), [0, 1] * 20
    table = bc.compute_predictive_check(bc.LDA(random_state=0).fit(X, y), X, y, by="x")
    assert str(table.index[0][0]).startswith("(-1.727, ")
