"""Classical fits equal R's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from .. import datasets
from ..helpers import R_RESULTS

R_COLUMNS = {"estimate": "coef", "sd": "se", "z": "z", "p": "p"}  # by column of `summary`


def load_split(name):
    """Return the training data, the test data and the offset of R's row numbers."""
    if name.startswith("smarket"):
        return *datasets.load_smarket(), 998
    if name.startswith("pima"):
        return datasets.load_pima_train(), datasets.load_pima_test(), 0
    X, y = getattr(datasets, "load_" + name.split("_")[0])()
    formula = R_RESULTS[name]["source"].split("~")[1].split(",")[0]
    data = X[[column.strip() for column in formula.split("+")]], y
    return data, data, 0


def fit_classical(estimator_class, name):
    return estimator_class(inference="classical").fit(*load_split(name)[0])


def assert_predictions_equal_r(classifier, name, tolerance):
    _, (X, y), offset = load_split(name)
    rows = np.subtract(R_RESULTS[name]["rows"], offset)
    assert_allclose(classifier.predict_proba(X)[rows], R_RESULTS[name]["probabilities"], rtol=tolerance)
    confusion = pd.crosstab(y.to_numpy(), pd.Categorical(classifier.predict(X), classifier.classes_), dropna=False)
    assert confusion.to_numpy().tolist() == R_RESULTS[name]["confusion"]


@pytest.fixture(scope="module", params=[name for name in R_RESULTS if "_glm" in name and "delong" not in name])
def glm_name(request):
    return request.param


@pytest.fixture(scope="module")
def glm(glm_name):
    return fit_classical(bc.LogisticRegression, glm_name)


def test_summary_equals_glm(glm, glm_name):
    actual, expected = glm.summary(), R_RESULTS[glm_name]
    assert list(actual.index) == list(expected["coef"])
    for column, r_column in R_COLUMNS.items():
        assert_allclose(actual[column], list(expected[r_column].values()), rtol=1e-6)


def test_goodness_of_fit_equals_glm(glm, glm_name):
    actual, expected = glm.goodness_of_fit(), R_RESULTS[glm_name]
    criteria = ["deviance", "aic", "bic"]
    assert_allclose(actual[criteria], [expected[name] for name in criteria], rtol=1e-9)
    assert_allclose(-2 * actual["null_log_likelihood"], expected["null_deviance"], rtol=1e-9)
    assert_allclose(actual["kic"] - actual["aic"], len(expected["coef"]))


def test_predictions_equal_glm(glm, glm_name):
    assert_predictions_equal_r(glm, glm_name, 1e-6)


def test_coefficient_attributes_equal_summary(glm):
    assert_allclose(np.r_[glm.intercept_, glm.term_coef_[0]], glm.summary()["estimate"])


def test_odds_ratios_have_wald_limits(glm):
    summary = glm.summary()
    assert_allclose(glm.odds_ratios()["lower"], np.exp(summary["estimate"] - 1.959964 * summary["sd"]), rtol=1e-6)


@pytest.fixture(scope="module", params=[bc.SoftmaxRegression, bc.LogisticRegression])
def multinom(request):
    return fit_classical(request.param, "fgl_multinom")


@pytest.mark.parametrize("column", ["estimate", "sd"])
def test_summary_equals_multinom(multinom, column):
    actual, expected = multinom.summary()[column], pd.DataFrame(R_RESULTS["fgl_multinom"][R_COLUMNS[column]]).unstack()
    assert list(actual.index) == list(expected.index)
    assert_allclose(actual, expected, rtol=1e-6)


def test_goodness_of_fit_equals_multinom(multinom):
    criteria = ["deviance", "aic"]
    expected = [R_RESULTS["fgl_multinom"][name] for name in criteria]
    assert_allclose(multinom.goodness_of_fit()[criteria], expected, rtol=1e-9)


def test_multinomial_coefficients_have_a_row_per_class(multinom):
    assert multinom.coef_.shape == (6, 3)


def test_predictions_equal_multinom(multinom):
    assert_predictions_equal_r(multinom, "fgl_multinom", 1e-6)


@pytest.mark.parametrize("name", [name for name in R_RESULTS if name.split("_")[1] in ("lda", "qda", "nb")])
def test_generative_predictions_equal_r(name):
    classifier = fit_classical({"lda": bc.LDA, "qda": bc.QDA, "nb": bc.NaiveBayes}[name.split("_")[1]], name)
    assert_predictions_equal_r(classifier, name, 1e-8)
    for threshold, expected in R_RESULTS[name].get("confusion_at", {}).items():
        actual = bc.evaluate(classifier, *load_split(name)[1], threshold=float(threshold)).confusion
        assert actual.to_numpy().tolist() == expected


@pytest.fixture(scope="module")
def lm():
    return fit_classical(bc.LinearProbability, "default_lm_balance")


def test_summary_equals_lm(lm):
    expected = [list(R_RESULTS["default_lm_balance"][name].values()) for name in ("coef", "se")]
    assert_allclose(lm.summary()[["estimate", "sd"]].T, expected, rtol=1e-8)


def test_fitted_values_equal_lm(lm):
    (X, _), expected = load_split("default_lm_balance")[0], R_RESULTS["default_lm_balance"]
    assert_allclose(lm.decision_function(X)[expected["rows"]] + 0.5, expected["fitted"], rtol=1e-8)
    assert (lm.decision_function(X) < -0.5).sum() == expected["n_fitted_below_0"]
    assert lm.predict_proba(X).min() == 0


@pytest.mark.parametrize("k", [1, 3])
def test_predictions_equal_knn(k):
    train, (X, y) = datasets.load_smarket()
    classifier = bc.KNN(n_neighbors=k, scale=False, inference="classical").fit(*train)
    expected = R_RESULTS[f"smarket_knn{k}"]
    assert_allclose(classifier.predict_proba(X)[:10], expected["probabilities"], atol=1e-12)
    assert pd.crosstab(y, classifier.predict(X)).to_numpy().tolist() == expected["confusion_exact_k"]


@pytest.mark.parametrize(("criterion", "key"), [("aic", "k2"), ("kic", "k3"), ("bic", "klogn")])
def test_stepwise_equals_stepaic(criterion, key):
    actual, expected = bc.stepwise(*datasets.load_birthwt(), criterion=criterion), R_RESULTS["birthwt_stepaic"][key]
    assert actual.path["column"].tolist()[1:] == expected["dropped"]
    assert actual.selected == expected["final_terms"] == list(actual.classifier.feature_names_in_)
    assert_allclose(actual.path["criterion"], expected["criterion_path"], rtol=1e-9)


def test_auc_agrees_with_delong():
    actual = bc.evaluate(fit_classical(bc.LogisticRegression, "pima"), *datasets.load_pima_test()).auc
    assert actual.estimate == pytest.approx(R_RESULTS["pima_glm"]["auc"], abs=1e-12)
    assert_allclose([actual.lower, actual.upper], R_RESULTS["pima_glm"]["auc_ci95"], atol=0.015)


def test_paired_auc_difference_agrees_with_delong():
    classifiers = {"glm": fit_classical(bc.LogisticRegression, "pima"), "qda": fit_classical(bc.QDA, "pima")}
    actual = -bc.compare(classifiers, *datasets.load_pima_test()).loc["qda"]
    expected = R_RESULTS["pima_delong_glm_vs_qda"]
    assert actual["auc_difference"] == pytest.approx(expected["difference"], abs=1e-12)
    assert_allclose(actual[["auc_difference_upper", "auc_difference_lower"]], expected["difference_ci95"], atol=0.01)
