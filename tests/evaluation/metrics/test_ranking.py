"""ROC and precision-recall curves, operating points, and the width of the AUC's interval."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import bayesclf as bc

from ...populations import Population, compute_delong_width
from ..helpers import get_width, make_scores


def test_precision_recall_curve_matches_sklearn():
    y, p, _ = make_scores(2, 300, 9)
    actual = bc.evaluate_scores(y, p).precision_recall
    precision, recall, _ = metrics.precision_recall_curve(y, p)
    assert actual.precision[-1] == pytest.approx(precision[recall == 1].max())
    assert_allclose(actual.precision[10:], [precision[recall >= r - 1e-9][-1] for r in actual.recall[10:]], atol=0.02)


def test_sensitivity_at_matches_sklearn_roc_curve():
    y, p, _ = make_scores(1, 300, 9)
    fpr, tpr, thresholds = metrics.roc_curve(y, p, drop_intermediate=False)
    point = bc.evaluate_scores(y, p).sensitivity_at(0.9)
    assert (point.estimate, point.threshold) == pytest.approx((tpr[fpr <= 0.1].max(), thresholds[fpr <= 0.1].min()))


def test_specificity_at_matches_sklearn_roc_curve():
    y, p, _ = make_scores(1, 300, 9)
    fpr, tpr, thresholds = metrics.roc_curve(y, p, drop_intermediate=False)
    point = bc.evaluate_scores(y, p).specificity_at(0.8)
    assert (point.estimate, point.threshold) == pytest.approx((1 - fpr[tpr >= 0.8].min(), thresholds[tpr >= 0.8].max()))


def test_auc_interval_is_slightly_wider_than_delong():
    y, p = Population("normal", 0.9).sample(300, np.random.default_rng(0))
    assert 1 <= get_width(bc.evaluate_scores(y, p).auc) / compute_delong_width(y, p) <= 1.15


def test_auc_interval_near_one_is_not_much_wider_than_logit_delong():
    rng, population = np.random.default_rng(0), Population("normal", 0.98)
    ratios = [
        get_width(bc.evaluate_scores(y, p).auc) / compute_delong_width(y, p, on_logits=True)
        for y, p in (population.sample(100, rng) for _ in range(10))
    ]
    assert np.median(ratios) < 1.35
