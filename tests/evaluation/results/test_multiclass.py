"""The evaluation of three or more classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import metrics

import bayesclf as bc

from ... import datasets
from ..helpers import get_width


@pytest.fixture(scope="module")
def glass_problem():
    X, y = datasets.load_fgl()
    return bc.LDA().fit(X, y), X, y, np.arange(len(y)) % 3 + 0.5


@pytest.fixture(scope="module")
def glass_result(glass_problem):
    classifier, X, y, weight = glass_problem
    return bc.evaluate(classifier, X, y, sample_weight=weight)


@pytest.fixture(scope="module")
def sixty_classes():
    rng, y = np.random.default_rng(0), np.arange(3000) % 60
    scores = softmax(rng.standard_normal((3000, 60)) + 1.5 * np.eye(60)[y], axis=1)
    return bc.evaluate_scores(y, scores), y, scores


def test_point_estimates_match_sklearn(glass_problem, glass_result):
    classifier, X, y, weight = glass_problem
    p = classifier.predict_proba(X)
    expected = [
        metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=weight),
        metrics.log_loss(y, p, sample_weight=weight),
        sum(
            metrics.brier_score_loss(y == label, column, sample_weight=weight)
            for label, column in zip(classifier.classes_, p.T, strict=True)
        ),
        classifier.score(X, y, weight),
    ]
    assert_allclose(glass_result.summary()["estimate"], expected, atol=1e-12, rtol=0)


def test_per_class_equals_evaluation_with_positive(glass_problem, glass_result):
    classifier, X, y, weight = glass_problem
    assert glass_result.per_class["Veh"].auc == bc.evaluate(classifier, X, y, sample_weight=weight, positive="Veh").auc


def test_binary_member_raises_with_hint(glass_result):
    with pytest.raises(bc.UnavailableError, match=r"per_class\[label\]\.roc"):
        _ = glass_result.roc


def test_many_classes_match_sklearn(sixty_classes):
    result, y, scores = sixty_classes
    assert result.auc.estimate == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert result.per_class[7].log_loss.estimate == pytest.approx(metrics.log_loss(y == 7, scores[:, 7]))


def test_macro_auc_interval_shrinks_with_square_root_of_class_count(sixty_classes):
    result, _, _ = sixty_classes
    mean_width = np.mean([get_width(binary.auc) for binary in result.per_class.values()])
    assert get_width(result.auc) == pytest.approx(mean_width / 60**0.5, rel=0.15)


@pytest.mark.long
def test_macro_auc_interval_covers_population_value():
    rng, y = np.random.default_rng(0), np.arange(300_000) % 3
    p = softmax(rng.normal(np.eye(3)[y] * [1, 1, 3]), axis=1)
    true_auc = metrics.roc_auc_score(y, p, multi_class="ovr")
    estimates = [bc.evaluate_scores(y[:90], sample).auc for sample in p[:27_000].reshape(300, 90, 3)]
    assert np.mean([auc.lower <= true_auc <= auc.upper for auc in estimates]) >= 0.93
