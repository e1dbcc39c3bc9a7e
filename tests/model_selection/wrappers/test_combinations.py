"""Wrappers of selected and multilevel classifiers, and what their files disclose."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.base import clone

import bayesclf as bc

POINT = {"inference": "map"}


def make_noise(row_count=80, column_count=10):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x"), rng.integers(2, size=row_count)


def make_visits(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"stage": rng.integers(1, 5, row_count), "site": rng.integers(6, size=row_count)})
    return table.assign(y=table["stage"] + 2 * rng.logistic(size=row_count) > 2.5)


def stack_with_stepwise(X, y):
    selected = bc.stepwise(X, y, direction="forward", classifier=bc.LogisticRegression(**POINT)).classifier
    return bc.StackedClassifier({"selected": selected}, cv=3, random_state=0), selected


def test_loo_of_a_stack_repeats_the_search_of_a_member():
    X, y = make_noise()
    stack, selected = stack_with_stepwise(X, y)
    expected = -bc.evaluate(selected, X, y, cv=3, random_state=0).total_log_loss.estimate
    assert stack.fit(X, y).loo().elpd == pytest.approx(expected, abs=1e-3)


@pytest.mark.long
def test_cross_validation_of_a_loaded_clone_of_a_stack_repeats_the_search_of_a_member(tmp_path):
    X, y = make_noise()
    stack, selected = stack_with_stepwise(X, y)
    bc.save(clone(stack).fit(X, y), tmp_path / "stack.nc")
    actual, expected = (
        bc.evaluate(classifier, X, y, cv=3, random_state=0).log_loss.estimate
        for classifier in (bc.load(tmp_path / "stack.nc"), selected)
    )
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.long
def test_stack_repeats_a_reduction():
    X, y = make_noise(column_count=3)
    reference = bc.LogisticRegression(inference="laplace", random_state=0).fit(X, y)
    reduced = bc.reduce_model(reference, X, y, size=1).classifier
    stack = bc.StackedClassifier({"reduced": reduced}).fit(X, y)
    assert stack.loo().elpd == pytest.approx(reduced.loo().elpd)


def test_stack_needs_the_candidates_of_a_selected_member():
    X, y = make_noise()
    stack, selected = stack_with_stepwise(X, y)
    with pytest.raises(bc.DataError, match="Pass all of the candidates"):
        stack.fit(X[selected.feature_names_in_], y)


@pytest.fixture(scope="module")
def multilevel_stack():
    formulas = {"factor": "y ~ C(stage) + (1 | site)", "linear": "y ~ stage"}
    members = {name: bc.LogisticRegression(formula=formula, **POINT) for name, formula in formulas.items()}
    return bc.StackedClassifier(members, cv=2, random_state=0).fit(make_visits())


def test_effects_of_a_stack_compare_the_levels_of_a_numeric_factor(multilevel_stack):
    visits = make_visits(10)
    table, factor = (bc.effects(clf, visits) for clf in (multilevel_stack, multilevel_stack.classifiers_["factor"]))
    assert table.index.tolist() == factor.index.tolist()


def test_new_group_is_within_the_support_of_a_stack(multilevel_stack):
    assert not multilevel_stack.check_support({"stage": 2, "site": 99})["is_outside"].item()


def test_evaluation_of_nested_wrappers_notes_known_groups(multilevel_stack):
    conformal, visits = bc.ConformalClassifier(multilevel_stack).fit(make_visits(seed=1)), make_visits(seed=2)
    assert "all in known groups of site" in bc.evaluate(conformal, visits, visits["y"]).heading


def test_part_of_a_training_table_with_few_combinations_is_recognised():
    visits = make_visits()
    clf = bc.LogisticRegression(formula="y ~ stage", **POINT).fit(visits[:160])
    part = visits.sample(100, random_state=0)
    with pytest.raises(bc.DataError, match="rows that clf was fitted to"):
        bc.ConformalClassifier(clf).fit(part)
    assert f"about {(part.index < 160).mean():.0%} of them training rows" in bc.evaluate(clf, part, part["y"]).heading


def test_second_frequency_table_with_the_same_layout_is_not_recognised():
    cells = pd.DataFrame({"dose": np.repeat(np.arange(15), 2), "y": [0, 1] * 15})
    first, second = np.random.default_rng(0).integers(1, 9, (2, 30))
    clf = bc.LogisticRegression(formula="y ~ dose", weights="counts", **POINT).fit(cells, sample_weight=first)
    assert bc.ConformalClassifier(clf, weights="counts").fit(cells, sample_weight=second).thresholds_.all()


def test_conformal_threshold_is_not_the_prediction_for_a_calibration_row():
    X, y = make_noise(200, 2)
    clf = bc.LDA(**POINT).fit(X[:100], y[:100])
    thresholds = bc.ConformalClassifier(clf).fit(X[100:], y[100:]).thresholds_
    for label, probabilities in enumerate(clf.predict_proba(X[100:]).T):
        scores = np.sort(probabilities[y[100:] == label])
        assert 1e-6 < logit(scores[(len(scores) + 1) // 10 - 1]) - logit(thresholds[label]) < 0.01
