"""The members of a binary evaluation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn import metrics

import bayesclf as bc

from ..helpers import make_scores, seeds


@given(seed=seeds, row_count=st.sampled_from([9, 120, 20_000]), decimals=st.sampled_from([0, 1, 9]))
def test_point_estimates_match_sklearn(seed, row_count, decimals):
    y, p, weight = make_scores(seed, row_count, decimals)
    result = bc.evaluate_scores(y, p, sample_weight=weight, threshold=0.4)
    expected = {
        "auc": metrics.roc_auc_score(y, p, sample_weight=weight),
        "average_precision": metrics.average_precision_score(y, p, sample_weight=weight),
        "log_loss": metrics.log_loss(y, p, sample_weight=weight),
        "brier": metrics.brier_score_loss(y, p, sample_weight=weight),
        "accuracy": metrics.accuracy_score(y, p >= 0.4, sample_weight=weight),
        "sensitivity": metrics.recall_score(y, p >= 0.4, sample_weight=weight),
        "specificity": metrics.recall_score(~y, p < 0.4, sample_weight=weight),
        "precision": metrics.precision_score(y, p >= 0.4, sample_weight=weight, zero_division=np.nan),
    }
    summary = result.summary()
    assert_allclose(summary["estimate"][list(expected)], list(expected.values()), atol=1e-12, rtol=0)
    assert summary.dropna().eval("lower <= estimate <= upper").all()
    assert summary.loc[:"false_negative_rate", "lower"].min() >= 0
    assert_allclose(result.confusion, metrics.confusion_matrix(y, p >= 0.4, sample_weight=weight))
    assert result.total_log_loss.estimate == pytest.approx(expected["log_loss"] * weight.sum())
    assert result.thresholds.error_rate.estimate[40] == pytest.approx(1 - expected["accuracy"])
    tolerance = 1e-12 if row_count < 999 else 1e-4  # a long curve is coarsened
    assert np.trapezoid(result.roc.tpr, result.roc.fpr) == pytest.approx(expected["auc"], abs=tolerance)


def test_log_loss_is_not_clipped():
    result = bc.evaluate_scores([0, 1, 1, 1], [0.2, 0, 0, 0.9])
    assert result.log_loss.estimate == np.inf
    assert result.impossible_rows == 2
    assert "2 row(s) gave the true class probability 0" in str(result)


def test_summary_of_raw_scores_has_only_ranking_metrics():
    y, p, _ = make_scores(0)
    assert_allclose(bc.evaluate_scores(y, logit(p)).summary(), bc.evaluate_scores(y, p).summary()[:2])


@pytest.mark.parametrize("name", ["log_loss", "accuracy", "confusion", "calibration", "net_benefit", "thresholds"])
def test_member_that_needs_probabilities_raises_on_raw_scores(name):
    y, p, _ = make_scores(0)
    with pytest.raises(bc.UnavailableError, match="needs probabilities"):
        getattr(bc.evaluate_scores(y, logit(p)), name)


def test_printing_computes_no_curve():
    result = bc.evaluate_scores(*make_scores(0)[:2])
    assert "auc" in str(result)
    assert not {"roc", "precision_recall", "calibration", "thresholds"} & set(vars(result))
