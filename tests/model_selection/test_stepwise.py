"""The selection of columns by `stepwise`."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bayesclf as bc

from .. import datasets
from ..helpers import make_noise_data


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize(
    ("criterion", "class_count"), [("bic", 2), ("bic", 3), pytest.param("loo", 2, marks=pytest.mark.long)]
)
def test_informative_columns_are_selected(criterion, class_count, direction):
    X, y = datasets.make_numeric_data(400, 2, class_count, signal=4, seed=1)
    X = pd.DataFrame(X, columns=["a", "b"]).assign(noise=np.arange(400) % 7, site=list("wxyz") * 100)
    result = bc.stepwise(X, y, criterion, direction, classifier=bc.LogisticRegression(draws=400, random_state=0))
    assert result.selected == ["a", "b"]
    assert result.path["criterion"].is_monotonic_decreasing
    expected = -2 * result.classifier.loo().elpd if criterion == "loo" else result.classifier.goodness_of_fit()["bic"]
    assert result.path["criterion"].iloc[-1] == pytest.approx(expected)
    assert result.classifier.predict(X).shape == (400,)
    assert "conditional on the selection" in str(result)


@pytest.mark.parametrize("positive", [0, 1])
def test_criterion_uses_link_of_classifier(positive):
    X, y = datasets.make_numeric_data(200, 2, signal=2, seed=1)
    classifier = bc.LogisticRegression(link="cloglog", inference="classical", positive=positive)
    result = bc.stepwise(X, y, classifier=classifier)
    assert result.path["criterion"].iloc[-1] == pytest.approx(result.classifier.goodness_of_fit()["aic"])


def test_loo_drops_noise_column():
    X, y = datasets.make_numeric_data(100, 1, signal=4, seed=1)
    X = pd.DataFrame({"signal": X[:, 0], "noise": np.arange(100) % 7})
    assert bc.stepwise(X, y, "loo", classifier=bc.LogisticRegression(draws=400, random_state=0)).selected == ["signal"]


def test_redundant_columns_are_dropped():
    X, y = datasets.make_numeric_data(300, 1, signal=4, seed=1)
    assert len(bc.stepwise(np.hstack([X, 2 * X, X * 0]), y).selected) == 1


def test_selection_may_be_empty():
    X, _ = datasets.make_numeric_data(300, 1, signal=4, seed=1)
    assert bc.stepwise(X, np.arange(300) % 2, "bic").selected == []


def test_separation_warns():
    X, _ = datasets.make_numeric_data(300, 1, signal=4, seed=1)
    with pytest.warns(bc.ReliabilityWarning, match="separate the classes"):
        assert bc.stepwise(np.c_[np.cos(X), X], X[:, 0] > 0).selected == [1]


@pytest.mark.parametrize("expected", json.loads(Path(__file__).with_name("r_step.json").read_text()))
def test_formula_equals_r_step(expected):
    X, y = datasets.load_birthwt()
    classifier = bc.LogisticRegression(formula=expected["formula"].replace("^", "**"), inference="classical")
    result = bc.stepwise(X.assign(low=y), direction=expected["direction"], classifier=classifier)
    steps = [(action == "add", set(term.split(":"))) for action, term, _ in result.path.to_numpy()[1:]]
    assert steps == [(step[0] == "+", set(step[2:].split(":"))) for step in expected["steps"]]
    assert_allclose(result.path["criterion"], expected["aic"], atol=1e-5)
    assert_allclose(result.classifier.predict_proba(X[:20])[:, 1], expected["probabilities"], atol=1e-6)


def test_submodel_keeps_notation_and_its_priors():
    X, y = datasets.make_numeric_data(300, 1, signal=4, seed=1)
    X = pd.DataFrame({"a b": X[:, 0], "g": np.where(y == (np.arange(300) % 5 > 0), "p", "q"), "z": np.arange(300) % 7})
    formula, priors = '`a b` + z + C(g, reference="q")', {"a b": (0, 2), "z": (0, 1)}
    classifier = bc.LogisticRegression(formula=formula, priors=priors, inference="map")
    selected = bc.stepwise(X, y, "bic", classifier=classifier).classifier
    assert (selected.formula, selected.priors) == ('~ `a b` + C(g, reference="q")', {"a b": (0, 2)})


def test_wide_sparse_matrix_is_searched():
    X = sparse.csr_array(np.random.default_rng(0).random((300, 101)) < 0.08)
    y = np.where(np.arange(300) % 10 > 0, X[:, [7]].toarray()[:, 0], True) & (np.arange(300) % 7 > 0)
    with warnings.catch_warnings(action="ignore", category=bc.ReliabilityWarning):  # some columns separate the classes
        assert 7 in bc.stepwise(X, y, "bic", "forward", classifier=bc.LogisticRegression(inference="map")).selected


def test_smooth_needs_loo():
    X, y = datasets.load_birthwt()
    with pytest.raises(bc.DataError, match="smooths and group terms"):
        bc.stepwise(X, y, classifier=bc.LogisticRegression(formula="s(age) + smoke"))


@pytest.mark.long
def test_loo_moves_smooths_and_group_terms():
    X, y = make_noise_data(200, 2)
    X = pd.DataFrame(X, columns=["a", "b"]).assign(g=np.arange(200) // 20)
    y = np.where(np.abs(X["a"]) > 1, 1, y)
    classifier = bc.LogisticRegression(formula="s(a) + (1 | g)", draws=250, random_state=0)
    assert bc.stepwise(X, y, "loo", classifier=classifier).selected == ["s(a)"]


def test_cross_validation_repeats_the_search_of_a_formula():
    X, y = make_noise_data(80, 6)
    data = pd.DataFrame(X, columns=list("abcdef")).assign(y=y)
    classifier = bc.LogisticRegression(formula="y ~ .", inference="classical")
    train, test = np.arange(60), np.arange(60, 80)
    actual = bc.evaluate(bc.stepwise(data, classifier=classifier).classifier, data, y, cv=[(train, test)])
    expected = bc.stepwise(data[:60], classifier=classifier).classifier.predict_proba(data[60:])
    assert_allclose(actual.data.scores, expected)
