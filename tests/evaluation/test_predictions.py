"""Predictions on test rows, and the detection of training rows and known groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bayesclf as bc

from ..helpers import (
    make_deterministic_classifier,
    make_gaussian_data,
    make_noise_data,
    make_two_by_two_data,
    render_report,
)
from .helpers import make_classical_regression


@pytest.fixture(scope="module")
def overfitted():
    X, y = make_noise_data(100, 30)
    return make_deterministic_classifier(bc.LogisticRegression).fit(X, y), X, y


@pytest.fixture(scope="module")
def overconfident():
    """Return a classifier whose probabilities round to 0 or 1, and test rows."""
    X, y = make_gaussian_data(8000)
    X = X[:, [0]] + 0.01 * np.random.default_rng(1).standard_normal((8000, 300))
    classifier, X, y = bc.NaiveBayes().fit(X[:4000], y[:4000]), X[4000:], y[4000:]
    return classifier, X, y, bc.evaluate(classifier, X, y)


@pytest.fixture(scope="module")
def multilevel_classifier(grouped_table):
    return bc.LogisticRegression(formula="y ~ x + (1 | g)", draws=500, random_state=0).fit(grouped_table[:100])


def test_metrics_use_log_probabilities_after_underflow(overconfident):
    classifier, X, y, result = overconfident
    log_p = classifier.predict_log_proba(X)
    assert result.auc.estimate == pytest.approx(metrics.roc_auc_score(y, log_p[:, 1] - log_p[:, 0]), abs=1e-9)
    assert result.log_loss.estimate == pytest.approx(-log_p[np.arange(4000), y].mean())


def test_operating_point_meets_target_after_underflow(overconfident):
    classifier, X, y, result = overconfident
    assert classifier.predict(X, threshold=result.specificity_at(0.3))[y == 1].mean() >= 0.3


def test_reordered_training_rows_are_detected(overfitted):
    classifier, X, y = overfitted
    assert bc.evaluate(classifier, X[::-1], y[::-1]).heading.startswith("100 training rows")


def test_training_rows_are_detected_after_loading(overfitted, tmp_path):
    classifier, X, y = overfitted
    bc.save(classifier, tmp_path / "fit.nc")
    assert bc.evaluate(bc.load(tmp_path / "fit.nc"), X[::-1], y[::-1]).heading.startswith("100 training rows")


def test_heading_states_fraction_of_training_rows(overfitted):
    classifier, X, y = overfitted
    result = bc.evaluate(classifier, np.r_[X, make_noise_data(100, 30, 1)[0]], np.r_[y, y])
    assert "about 50% of them training" in result.heading


def test_new_rows_are_not_called_training_rows(overfitted):
    assert "training" not in str(bc.evaluate(overfitted[0], *make_noise_data(100, 30, 1)))


def test_training_rows_are_not_called_a_test_set(grouped_table):
    result = bc.evaluate(make_classical_regression("y ~ x").fit(grouped_table), grouped_table, grouped_table["y"])
    assert "showing training-set uncertainty" in result.heading
    assert "training-set uncertainty" in result.roc.label


def test_compare_warns_of_training_rows(overfitted):
    classifier, X, y = overfitted
    with pytest.warns(bc.ReliabilityWarning, match="training rows"):
        bc.compare({"one": classifier}, X, y)


def test_report_cross_validates_training_rows(overfitted, tmp_path):
    result, page = render_report(*overfitted, tmp_path)
    assert result.auc.lower < 0.5 < result.auc.upper
    assert "5-fold cross-validation" in page
    assert "test rows" not in page


def test_report_raises_on_cv_of_new_rows(overfitted, tmp_path):
    with pytest.raises(bc.DataError, match="fits to other rows"):
        bc.report(overfitted[0], *make_noise_data(100, 30, 1), tmp_path / "report.html", cv=5)


def test_report_labels_training_rows_that_are_too_few_for_folds(tmp_path):
    X, y = make_two_by_two_data()
    _, page = render_report(make_classical_regression().fit(X, y), X, y, tmp_path)
    assert "fitted to these rows" in page


def test_folds_that_split_groups_are_labelled_as_known_groups(multilevel_classifier, grouped_table):
    result = bc.evaluate(multilevel_classifier, grouped_table, grouped_table["y"], cv=2)
    assert "by 2-fold cross-validation, all in known groups of g" in result.heading
    assert any("use cv with groups=" in note for note in result.notes)


@pytest.mark.long
def test_folds_of_intact_groups_are_not_labelled_as_known_groups(multilevel_classifier, grouped_table):
    result = bc.evaluate(multilevel_classifier, grouped_table, grouped_table["y"], cv=2, groups="g")
    assert "known groups" not in repr(result)


def test_heading_states_fraction_in_known_groups(multilevel_classifier, grouped_table):
    rows = grouped_table[100:].replace({"g": {"g0": "north", "g1": "south"}})
    assert "100 rows, 80% in known groups of g" in bc.evaluate(multilevel_classifier, rows, rows["y"]).heading


@pytest.mark.parametrize(
    ("formula", "levels", "inference"),
    [('x + C(g, reference="c")', "abc", "map"), ("x + g", "zabc", "map"), ("x + g", "azbc", "classical")],
)
def test_training_rows_are_recognised_if_the_fit_reorders_or_drops_levels(formula, levels, inference):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=120), "g": pd.Categorical(rng.choice(list("abc"), 120), list(levels))})
    y = rng.integers(0, 2, 120)
    clf = bc.LogisticRegression(formula=formula, inference=inference).fit(X[:60], y[:60])
    assert bc.evaluate(clf, X[:60], y[:60]).data.training_fraction == 1
    assert bc.evaluate(clf, X[60:], y[60:]).data.training_fraction == 0
