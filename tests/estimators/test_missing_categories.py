"""The operations of a regression work when a categorical predictor has missing values."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesclf as bc

ROW_COUNT = 150
PARAMS = {"draws": 250, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=ROW_COUNT)
    X = pd.DataFrame({"grade": np.array(list("abc"))[codes], "noise": rng.normal(size=ROW_COUNT)})
    y = (rng.random(ROW_COUNT) < expit(2 * codes - 2)).astype(int)
    return X.assign(grade=X["grade"].mask(rng.random(ROW_COUNT) < 0.2)), y


@pytest.fixture(scope="module")
def classifier(data):
    return bc.LogisticRegression(**PARAMS).fit(*data)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The effect of Potentials")
def test_posterior_predictive_of_new_rows_equals_predict_proba(classifier, data):
    X_new = pd.DataFrame({"grade": ["a", None, "c", None], "noise": [0.0, 1.0, 2.0, -1.0]})
    model = classifier.model_
    pm.set_data(classifier.model_data(X_new), model=model)
    predictive = pm.sample_posterior_predictive(classifier.idata_, model=model, random_seed=0, progressbar=False)
    frequencies = predictive.posterior_predictive["y"].mean(["chain", "draw"])
    assert_allclose(frequencies, classifier.predict_proba(X_new)[:, 1], atol=0.05)


@pytest.mark.long
def test_log_likelihood_in_idata_does_not_impute_from_the_label(classifier, data):
    X, y = data
    expected = np.log(classifier.predict_proba_draws(X).to_numpy()[..., np.arange(ROW_COUNT), y])
    assert_allclose(classifier.idata_["log_likelihood"]["y"], expected)


@pytest.mark.long
def test_cross_validation_agrees_with_loo(classifier, data):
    log_loss = bc.evaluate(classifier, *data, cv=5, random_state=0).summary().loc["log_loss", "estimate"]
    assert log_loss == pytest.approx(-classifier.loo().elpd / ROW_COUNT, abs=0.03)


@pytest.mark.long
def test_stepwise_keeps_the_incomplete_predictor(data):
    selection = bc.stepwise(*data, criterion="loo", classifier=bc.LogisticRegression(**PARAMS))
    assert list(selection.selected) == ["grade"]


@pytest.mark.long
def test_prior_sensitivity_has_a_finite_row_for_each_coefficient(classifier):
    table = classifier.prior_sensitivity()
    assert table.index.tolist() == ["intercept", "grade[b]", "grade[c]", "noise"]
    assert np.isfinite(table.select_dtypes(float)).all(axis=None)


def test_explanation_of_a_missing_level_is_between_those_of_the_levels(classifier):
    X_new = pd.DataFrame({"grade": ["a", None, "c"], "noise": 0.0})
    contributions = bc.explain(classifier, X_new).xs("grade", level="column")
    assert contributions["estimate"].is_monotonic_increasing
    assert contributions["value"].isna().tolist() == [False, True, False]


def test_fillna_gives_a_coefficient_for_missingness(data):
    X, y = data
    classifier = bc.LogisticRegression(inference="map").fit(X.fillna({"grade": "unknown"}), y)
    assert "grade[unknown]" in classifier.summary().index
