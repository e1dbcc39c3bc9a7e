"""The evaluation of subgroups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import bayesclf as bc

from ... import datasets

WEIGHT = np.linspace(0.5, 2, 332)


@pytest.fixture(scope="module")
def result_by_age(pima_classifier):
    X, y = datasets.load_pima_test()
    return bc.evaluate(pima_classifier, X, y, by=(X["age"] > 30).rename("older"), sample_weight=WEIGHT)


@pytest.mark.parametrize("level", [False, True])
def test_subgroup_equals_evaluation_of_its_rows(pima_classifier, result_by_age, level):
    X, y = datasets.load_pima_test()
    mask = (X["age"] > 30) == level
    expected = bc.evaluate(pima_classifier, X[mask], y[mask], sample_weight=WEIGHT[mask])
    assert_allclose(result_by_age[level].summary(), expected.summary(), atol=0.02)


def test_differences_subtract_first_subgroup(result_by_age):
    actual = result_by_age.differences().loc[(True, "auc")]
    assert actual["estimate"] == pytest.approx(result_by_age[True].auc.estimate - result_by_age[False].auc.estimate)
    assert actual["lower"] < 0 < actual["upper"]


def test_overall_evaluates_all_rows(pima_classifier, result_by_age):
    X, y = datasets.load_pima_test()
    expected = metrics.roc_auc_score(y, pima_classifier.decision_function(X), sample_weight=WEIGHT)
    assert result_by_age.overall.auc.estimate == pytest.approx(expected)


def test_printed_result_names_column(result_by_age):
    assert "older" in str(result_by_age)


def test_subgroup_within_one_group_has_note(grouped_table):
    groups = grouped_table["g"]
    result = bc.evaluate_scores(grouped_table["y"], expit(grouped_table["x"]), groups=groups, by=groups == "g1")
    assert ["for that group alone" in " ".join(subgroup.notes) for subgroup in result.values()] == [False, True]
    assert "A subgroup within one group (True)" in repr(result)


@pytest.mark.long
@pytest.mark.parametrize(("sign", "options"), [(1, {"groups": "g"}), (-1, {"design": bc.SurveyDesign(clusters="g")})])
def test_difference_within_clusters_has_the_width_of_the_paired_t_interval(sign, options):
    rng, table = np.random.default_rng(0), pd.DataFrame({"g": np.arange(1600) // 40, "arm": np.arange(1600) % 2})
    cluster_effects = rng.normal(0, 2, 40)[table["g"]] * sign ** table["arm"]
    y = pd.Series(rng.random(1600) < expit(cluster_effects))
    result = bc.evaluate_scores(y, np.full(1600, 0.6), X=table, by="arm", **options)
    accuracies = y.groupby([table["arm"], table["g"]]).mean()
    expected = stats.ttest_rel(accuracies[1], accuracies[0]).confidence_interval()
    actual = result.differences().loc[(1, "accuracy")]
    assert 0.9 < (actual["upper"] - actual["lower"]) / (expected.high - expected.low) < 1.4


def test_difference_cancels_the_parameter_uncertainty_that_subgroups_share():
    scores = np.broadcast_to(np.linspace(0.4, 0.6, 20)[:, None], (20, 8))
    result = bc.evaluate_scores([0, 1] * 4, scores, by=[0] * 4 + [1] * 4, uncertainty="parameters")
    assert result[1].calibration_intercept.upper > 0.3
    assert_allclose(result.differences().loc[(1, "calibration_intercept")], 0, atol=0.01)
