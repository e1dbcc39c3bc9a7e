"""Regressions under a survey design: their posterior, and the other features that they work with."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

import bayesclf as bc
from bayesclf.data.encoded import InMemoryDataset
from bayesclf.fitting import sandwich
from bayesclf.models.glm.scores import make_class_score_function

from ..benchmarks.survey_coverage import measure_design_coverage
from ..helpers import compute_coverage_margin, parametrize_study
from ..survey_populations import DESIGN, FEATURES, SCHEMES, draw_sample


@pytest.fixture(scope="module")
def sample():
    return draw_sample("informative", 20, np.random.default_rng(0))


def fit_design(table, design=DESIGN, formula="y ~ .", **params):
    return bc.LogisticRegression(formula=formula, design=design, random_state=0, **params).fit(table)


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.SoftmaxRegression, bc.OrdinalRegression, bc.GAM])
def test_design_columns_are_neither_features_nor_needed_for_prediction(sample, estimator_class):
    classifier = clone(estimator_class(design=DESIGN, inference="map")).fit(sample.drop(columns="y"), sample["y"])
    assert classifier.feature_names_in_.tolist() == FEATURES
    np.testing.assert_array_equal(classifier.predict_proba(sample[FEATURES]), classifier.predict_proba(sample))


def test_posterior_of_a_proportion_is_student_t_with_the_corrected_sandwich_scale():
    table = draw_sample("clustered", 6, np.random.default_rng(1))
    classical = fit_design(table, formula="y ~ 1", inference="classical").summary().iloc[0]
    posterior = fit_design(table, formula="y ~ 1", draws=5000).summary(0.99).iloc[0]
    expected = stats.t.ppf(0.995, 5) * classical["sd"] * np.sqrt(1 + 1 / (5 - 1))
    assert (posterior["upper"] - posterior["lower"]) / 2 == pytest.approx(expected, rel=0.06)


def test_large_sampling_fraction_reduces_the_posterior_variance(sample):
    table, design = sample.assign(fraction=0.75), bc.SurveyDesign("weight", fpc="fraction")
    with_fpc = fit_design(table, design, "y ~ x").summary()["sd"]
    np.testing.assert_allclose(
        with_fpc / fit_design(table, replace(design, fpc=None), "y ~ x").summary()["sd"], 0.5, 0.1
    )


def test_posterior_has_full_rank_with_more_coefficients_than_clusters(sample):
    classifier = fit_design(sample[sample["cluster"] < 4], formula="y ~ x * exposed + I(x**2)")
    assert np.linalg.eigvalsh(classifier.fit_.parameter_table.draws.corr())[0] > 0.005


def test_informative_prior_still_bounds_the_variance(sample):
    summary = fit_design(sample, priors={"x": (0.2, 0.01)}).summary()
    assert summary.loc["x", "sd"] == pytest.approx(0.01, rel=0.2)


def test_posterior_under_jackknife_replicates_is_close_to_that_under_their_clusters(sample):
    replicates = {f"r{k}": sample["weight"] * (sample["cluster"] != k) * 20 / 19 for k in range(20)}
    design = bc.SurveyDesign("weight", replicate_weights=list(replicates), replicate_scale="JK1")
    actual = fit_design(sample.assign(**replicates), design, "y ~ x").summary()
    pd.testing.assert_frame_equal(actual, fit_design(sample, replace(DESIGN, strata=None), "y ~ x").summary())


def test_count_outcome_equals_one_row_for_each_trial(sample):
    keys = ["stratum", "cluster", "exposed"]
    rows = sample.assign(weight=1.0 + sample["cluster"])
    counts = rows.groupby([*keys, "weight"], as_index=False).agg(k=("y", "sum"), n=("y", "size"))
    by_count = fit_design(counts, formula="cbind(k, n - k) ~ exposed", inference="classical")
    by_row = fit_design(rows, formula="y ~ exposed", inference="classical")
    np.testing.assert_allclose(by_count.summary(), by_row.summary(), rtol=1e-6)
    np.testing.assert_allclose(bc.effects(by_count, counts), bc.effects(by_row, rows), rtol=1e-4)


@pytest.mark.parametrize("estimator_class", [bc.SoftmaxRegression, bc.OrdinalRegression])
def test_scores_equal_finite_differences(sample, estimator_class):
    y = sample["y"] * (1 + (sample["x"] > 0) + sample["exposed"])
    fit = estimator_class(inference="map").fit(sample[FEATURES], y + 1).fit_
    beta = fit.design_coefficients[0]
    directions = np.random.default_rng(0).normal(size=(3, *beta.shape))
    forward, backward = (
        fit.model.make_training_log_proba_function({"beta": beta + step * directions})(fit.rows)
        for step in (1e-6, -1e-6)
    )
    _, scores = make_class_score_function(fit.model, beta, directions)(fit.rows, True)
    np.testing.assert_allclose(scores, (forward - backward) / 2e-6, atol=1e-5)


@pytest.mark.long
def test_missing_features_keep_the_design_variance(sample):
    incomplete = sample.assign(x=sample["x"].where(sample.index % 20 > 0))
    np.testing.assert_allclose(fit_design(incomplete).summary()["sd"], fit_design(sample).summary()["sd"], rtol=0.2)


def test_rows_outside_the_subpopulation_may_be_invalid(sample):
    table, design = sample.assign(is_member=sample["x"] > -1), replace(DESIGN, subpopulation="is_member")
    invalid = table.assign(x=table["x"].where(table["is_member"]))
    actual, expected = (
        bc.effects(fit_design(data, design, inference="classical"), data, "x", by=data["exposed"])
        for data in (invalid, table)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_effects_of_a_pipeline_use_the_design(sample):
    X, classifier = sample.drop(columns="y"), bc.LogisticRegression(design=DESIGN, inference="classical")
    pipeline = make_pipeline(FunctionTransformer(), classifier).fit(X, sample["y"])
    pd.testing.assert_frame_equal(bc.effects(pipeline, X), bc.effects(classifier, X))


def test_effect_in_one_row_has_no_averaging_variance(sample):
    classifier, row = fit_design(sample, inference="classical"), sample[:1]
    actual, expected = (bc.effects(classifier, X, "exposed", values=[0, 1]) for X in (row, row[FEATURES]))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("include_data", [False, True])
def test_design_is_saved_and_its_rows_only_on_request(sample, tmp_path, include_data):
    classifier = fit_design(sample, inference="classical")
    bc.save(classifier, tmp_path / "model.nc", include_data)
    loaded = bc.load(tmp_path / "model.nc")
    assert loaded.get_params()["design"] == DESIGN
    assert repr(loaded.summary()) == repr(classifier.summary())
    assert loaded.fit_.rows.survey.dof == 16 if include_data else loaded.fit_.rows is None


def test_dof_sets_the_tests_degrees_of_freedom(sample):
    row = fit_design(sample, replace(DESIGN, dof=7), inference="classical").summary().loc["x"]
    assert row["p"] == pytest.approx(2 * stats.t.sf(abs(row["z"]), 7))


def test_criteria_that_assume_independent_rows_are_refused(sample):
    classifier = fit_design(sample, draws=500)
    for method in (classifier.loo, classifier.goodness_of_fit):
        with pytest.raises(bc.UnavailableError, match=r"assumes independent rows.*design"):
            method()
    with pytest.raises(bc.UnavailableError, match=r"stepwise.*design"):
        bc.stepwise(sample.drop(columns="y"), sample["y"], classifier=bc.LogisticRegression(design=DESIGN))


def test_design_conflicts_with_other_weights(sample):
    with pytest.raises(ValueError, match="design cannot be combined with sample_weight"):
        bc.GAM(design=DESIGN).fit(sample, sample["y"], sample_weight="weight")
    with pytest.raises(ValueError, match="design cannot be combined with weights='counts'"):
        fit_design(sample, weights="counts")


def test_posterior_needs_three_degrees_of_freedom(sample):
    with pytest.raises(bc.DataError, match="has 2 degrees of freedom"):
        fit_design(sample[sample["cluster"] < 3])


@parametrize_study(short=20, full=200)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_intervals_cover_the_census_values_with_20_clusters(scheme, repeats):
    coverage = measure_design_coverage(scheme, 20, "auto", repeats)["coverage"] / 100
    assert coverage[["exposed", "effect"]].min() >= 0.92 - compute_coverage_margin(repeats, 200)


def simulate_rare_levels(seed):
    """Simulate 60 clusters with random intercepts, and a factor without effect whose levels have 1, 2 and 4 of them."""
    rng, cluster = np.random.default_rng(seed), np.repeat(np.arange(60), 20)
    level = np.repeat(["common", "one", "two", "four"], [53, 1, 2, 4])[cluster]
    y = rng.normal(0, 0.8, 60)[cluster] + rng.logistic(size=len(cluster)) > 0
    return pd.DataFrame({"cluster": cluster, "level": level, "y": y})


@parametrize_study(short=40, full=200)
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_intervals_cover_the_effects_of_levels_in_few_clusters(repeats):
    design, params = bc.SurveyDesign(clusters="cluster"), {"inference": "laplace", "draws": 250}
    summaries = (fit_design(simulate_rare_levels(seed), design, **params).summary()[1:] for seed in range(repeats))
    coverage = np.mean([(summary["lower"] < 0) & (summary["upper"] > 0) for summary in summaries], axis=0)
    assert coverage.min() >= 0.92 - compute_coverage_margin(repeats, 200)


def test_jackknife_widens_the_interval_of_a_level_in_one_cluster_as_the_clusters_do():
    table = simulate_rare_levels(0)
    replicates = pd.get_dummies(table["cluster"], prefix="replicate").rsub(1) * 60 / 59
    jackknife = bc.SurveyDesign("weight", replicate_weights=list(replicates), replicate_scale="JK1")
    actual, expected = (
        fit_design(table.join(replicates).assign(weight=1.0), design, "y ~ level").summary()["sd"]
        for design in (jackknife, bc.SurveyDesign(clusters="cluster"))
    )
    np.testing.assert_allclose(actual, expected, rtol=0.1)
    assert actual["level[one]"] > actual["level[four]"]


def test_random_probes_agree_with_the_exact_leverage_correction(monkeypatch):
    table, design = simulate_rare_levels(0), bc.SurveyDesign(clusters="cluster")
    table = table.join(pd.DataFrame(np.random.default_rng(1).normal(size=(len(table), 32))).add_prefix("x"))
    actual = fit_design(table, design, inference="laplace").summary()["sd"]
    monkeypatch.setattr(sandwich, "_MAX_PROBE_COUNT", 100)
    np.testing.assert_allclose(actual, fit_design(table, design, inference="laplace").summary()["sd"], rtol=0.2)


def test_leverage_correction_stores_less_than_one_float64_copy_of_the_class_scores():
    rng, row_count, class_count = np.random.default_rng(0), 20_000, 6
    table = pd.DataFrame(rng.normal(size=(row_count, 5))).add_prefix("x")
    table = table.assign(cluster=rng.integers(50, size=row_count))
    estimator = bc.LogisticRegression(design=bc.SurveyDesign(clusters="cluster"), inference="map")
    fit = estimator.fit(table, rng.integers(class_count, size=row_count)).fit_
    beta = fit.estimate["beta"][0]
    with threadpool_limits(1):
        tracemalloc.start()
        sandwich._compute_leverage_variance(fit.model, InMemoryDataset(fit.rows), beta, np.eye(beta.size) / 100)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 8 * beta.size * class_count * row_count
