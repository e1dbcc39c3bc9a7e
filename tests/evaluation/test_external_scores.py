"""The interpretation of the scores that are passed to `evaluate_scores`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import bayesclf as bc

from ..helpers import make_gaussian_data
from .helpers import make_scores


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (np.asarray, {"positive": "ill"}),
        (np.asarray, {"labels": ["well", "ill"]}),
        (lambda p: np.c_[1 - p, p], {"labels": ["well", "ill"], "positive": "ill"}),
        (lambda p: pd.DataFrame({"well": 1 - p, "ill": p}), {"positive": "ill"}),
    ],
)
def test_options_identify_class_of_scores(convert, options):
    is_ill, p, _ = make_scores(0)
    result = bc.evaluate_scores(np.where(is_ill, "ill", "well"), convert(p), **options)
    assert (result.positive, result.auc.estimate) == ("ill", pytest.approx(metrics.roc_auc_score(is_ill, p)))
    assert result.sensitivity.estimate == pytest.approx(np.mean(p[is_ill] >= 0.5))


@pytest.mark.parametrize("positive", [None, "yes", "no"])
@pytest.mark.parametrize("as_frame", [True, False])
def test_named_column_belongs_to_that_class(as_frame, positive):
    X, y = make_gaussian_data()
    scores = pd.Series(expit(-X[:, 0]), name="no")
    result = bc.evaluate_scores(np.where(y, "yes", "no"), scores.to_frame() if as_frame else scores, positive=positive)
    assert result.auc.estimate == pytest.approx(metrics.roc_auc_score(y == 0, scores))


def test_scores_of_other_class_have_note():
    X, y = make_gaussian_data()
    assert "credibly under 0.5" in str(bc.evaluate_scores(np.where(y, "yes", "no"), expit(-X[:, 0])))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([0.1, np.nan, 0.3], "missing"),
        ([0.1, 0.2], "y has 3 rows"),
        (["a", "b", "a"], "must be numbers"),
        (np.eye(3), "3 column"),
    ],
)
def test_invalid_scores_raise(scores, message):
    with pytest.raises(bc.DataError, match=message):
        bc.evaluate_scores([0, 1, 1], scores)
