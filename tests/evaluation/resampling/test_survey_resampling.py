"""The resampling of survey designs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayesclf as bc

from ...helpers import compute_coverage_margin, parametrize_study
from ...survey_evaluation import compute_bootstrap_errors, score_rows, simulate_metric_coverage
from ...survey_populations import DESIGN, SCHEMES, draw_sample

REFERENCE = json.loads(Path(__file__).with_name("r_survey_means.json").read_text())
SURVEY = pd.DataFrame(REFERENCE["data"])
DESIGNS = {
    "stratified": bc.SurveyDesign("weight", "stratum", "psu"),
    "elements": bc.SurveyDesign("weight", "stratum"),
    "two_stage_fpc": bc.SurveyDesign("weight", "stratum", ["psu", "row"], ["psu_count", "row_count"]),
    "subpopulation": bc.SurveyDesign("weight", "stratum", "psu", subpopulation="domain"),
    "lonely": bc.SurveyDesign("weight", "lonely_stratum", "psu", lonely_clusters="adjust"),
    "fay": bc.SurveyDesign("weight", replicate_weights=[f"replicate{k}" for k in range(1, 9)], replicate_scale=0.5),
}


def evaluate_survey(design, **keywords):
    return bc.evaluate_scores(SURVEY["y"], SURVEY["p"], X=SURVEY, design=design, **keywords)


@pytest.mark.parametrize("name", DESIGNS)
def test_estimates_and_standard_errors_agree_with_svymean(name):
    result, expected = evaluate_survey(DESIGNS[name]), REFERENCE["results"][name]
    assert_allclose([result.brier.estimate, result.accuracy.estimate], expected["estimate"])
    assert_allclose(compute_bootstrap_errors(SURVEY, DESIGNS[name]), expected["se"], rtol=0.03)


def test_subgroup_equals_subpopulation():
    subgroup = evaluate_survey(DESIGNS["stratified"], by="domain")[True]
    subpopulation = evaluate_survey(DESIGNS["subpopulation"])
    assert_allclose(list(vars(subgroup.auc).values()), list(vars(subpopulation.auc).values()))


def test_design_of_weights_equals_sampling_weights():
    expected = bc.evaluate_scores(SURVEY["y"], SURVEY["p"], sample_weight=SURVEY["weight"])
    assert evaluate_survey(bc.SurveyDesign("weight")).auc == expected.auc


def test_design_of_clusters_agrees_with_groups():
    sample = draw_sample("clustered", 60, np.random.default_rng(0))
    actual, expected = (
        bc.evaluate_scores(sample["y"], score_rows(sample), X=sample, **keywords).auc
        for keywords in ({"design": bc.SurveyDesign(clusters="cluster")}, {"groups": "cluster"})
    )
    assert actual.upper - actual.lower == pytest.approx(expected.upper - expected.lower, rel=0.1)


def test_few_degrees_of_freedom_widen_intervals_as_student_t():
    sample = draw_sample("stratified", 100, np.random.default_rng(0))
    few, many = (
        bc.evaluate_scores(
            sample["y"], score_rows(sample), X=sample, design=bc.SurveyDesign("weight", "stratum", "cluster", dof=dof)
        ).observed_expected
        for dof in (4, 1e6)
    )
    expected_ratio = stats.t.ppf(0.975, 4) / stats.norm.ppf(0.975)
    assert (few.upper - few.lower) / (many.upper - many.lower) == pytest.approx(expected_ratio, rel=0.15)


def test_census_has_no_sampling_error():
    sample = draw_sample("clustered", 8, np.random.default_rng(0)).assign(fraction=1.0)
    scores = {"model": score_rows(sample), "constant": np.full(len(sample), 0.4)}
    table = bc.compare(scores, sample, sample["y"], design=bc.SurveyDesign(clusters="cluster", fpc="fraction"))
    assert_allclose(table["log_loss_difference_lower"], table["log_loss_difference_upper"], atol=1e-4)


def test_merged_clusters_keep_the_design_variance():
    sample = draw_sample("stratified", 200, np.random.default_rng(0)).assign(p=score_rows)
    design = bc.SurveyDesign("weight", "stratum")  # each of about 4,000 rows is a cluster
    losses, weight = (sample["p"] - sample["y"]) ** 2, sample["weight"] / sample["weight"].sum()
    by_stratum = (weight * (losses - weight @ losses)).groupby(sample["stratum"])
    expected = np.sqrt(by_stratum.var() @ by_stratum.size())
    assert compute_bootstrap_errors(sample, design)[0] == pytest.approx(expected, rel=0.1)


def test_statistic_of_rows_has_the_design_variance_and_no_negative_weight():
    result = evaluate_survey(bc.SurveyDesign("weight", "stratum", "psu", dof=1e9))
    losses = (SURVEY["p"] - SURVEY["y"]) ** 2

    def compute_brier(_, weight):
        assert weight.min() >= 0
        return np.average(losses, weights=weight)

    observed = np.array([compute_brier(0, result.data.weight)])
    replicates = result.bootstrap.resample_statistic(result.data.resampler, compute_brier, observed, 1500)
    assert replicates.std() == pytest.approx(REFERENCE["results"]["stratified"]["se"][0], rel=0.08)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(name=st.sampled_from(list(DESIGNS)), bin_count=st.integers(1, 50), seed=st.integers(0, 100))
def test_resampled_histograms_are_non_negative_and_keep_empty_bins_empty(name, bin_count, seed):
    result, bins = evaluate_survey(DESIGNS[name]), np.random.default_rng(seed).integers(bin_count, size=len(SURVEY))
    counts = result.data.count_by_class(lambda scores: bins[: len(scores)], bin_count)
    replicates = result.bootstrap.resample_counts(counts)
    assert replicates.min() >= 0
    assert not replicates[:, counts.weight[0] == 0].any()


def test_subgroups_with_few_clusters_have_notes_and_ordered_limits():
    result = evaluate_survey(DESIGNS["stratified"], by=np.minimum(2 * SURVEY["stratum"] + SURVEY["psu"], 4))
    assert "in one group" in result[3].notes[0]
    assert any("effective degrees of freedom" in note for note in result[4].notes)
    assert result.summary().dropna().eval("lower <= estimate <= upper").all()


@pytest.mark.parametrize("scheme", SCHEMES)
@parametrize_study(short=15, full=200)
def test_intervals_cover_population_values(scheme, repeats):
    assert simulate_metric_coverage(scheme, 20, repeats, DESIGN).min() >= 0.92 - compute_coverage_margin(repeats, 200)
