"""The contributions of `explain` add up to the log-odds, and are measured from the average row."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit, ndtri

import bayesclf as bc

from .. import datasets
from ..helpers import mark_long

MODELS = {  # the estimator class, the number of classes and the parameters
    "linear": (bc.LogisticRegression, 2, {}),
    "softmax": (bc.SoftmaxRegression, 3, {"prior": "normal", "degree": 2}),
    "formula": (bc.LogisticRegression, 2, {"formula": "s(x1) + x0 * log(dose) + offset(x2) + (x1 | site)"}),
    "ordinal": (bc.OrdinalRegression, 4, {"formula": "poly(x1, 2) + x0 + I(dose > 1) + (1 | site)"}),
    "additive": (bc.GAM, 3, {}),
}
MODEL_NAMES = mark_long(MODELS, quick=MODELS.keys() - {"softmax"})
every_model = pytest.mark.parametrize("model_name", MODEL_NAMES)
every_nominal_model = pytest.mark.parametrize(
    "model_name", [name for name in MODEL_NAMES if name.values != ("ordinal",)]
)


@cache
def fit_and_explain(model_name):
    """Return a fit to data with 15% missing values, its first 25 rows, and their explanation."""
    estimator_class, class_count, params = MODELS[model_name]
    X, y = datasets.make_site_data(120, 8, class_count, 0)
    X = X.assign(dose=np.exp(X["x1"] / 2 + np.sin(3 * X["x2"])))
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
    classifier = estimator_class(random_state=0, **params).fit(X, y)
    return classifier, X[:25], bc.explain(classifier, X[:25])


def sum_contributions(table):
    return table["estimate"].groupby(table.index.names[:-1], sort=False).sum()


@every_nominal_model
def test_contributions_sum_to_decision_function(model_name):
    classifier, X, table = fit_and_explain(model_name)
    assert_allclose(sum_contributions(table), classifier.decision_function(X).ravel(), atol=1e-9)


@every_nominal_model
def test_contributions_without_uncertainty_sum_to_mean_log_odds(model_name):
    classifier, X, table = fit_and_explain(model_name)
    log_proba = np.log(classifier.predict_proba_draws(X.dropna())).mean(("chain", "draw")).to_numpy()
    expected = np.diff(log_proba) if len(classifier.classes_) == 2 else log_proba - log_proba.mean(1, keepdims=True)
    actual = sum_contributions(table) - table.xs("(uncertainty)", level="column")["estimate"]
    assert_allclose(actual[X.dropna().index], expected.ravel(), atol=1e-9)


def test_ordinal_contributions_sum_to_linear_predictor():
    classifier, X, table = fit_and_explain("ordinal")
    highest_class_log_odds = logit(classifier.predict_proba_draws(X.dropna())[..., -1]).mean(("chain", "draw"))
    assert np.ptp(sum_contributions(table)[X.dropna().index] - highest_class_log_odds.to_numpy()) < 1e-9


@every_model
def test_lower_limit_is_below_estimate(model_name):
    *_, table = fit_and_explain(model_name)
    assert (table["lower"] <= table["estimate"] + 1e-12).all()


@every_model
def test_plot_shows_requested_row(model_name):
    *_, table = fit_and_explain(model_name)
    assert bc.plot_explanation(table, 3).get_title("left").startswith("Row 3")


def test_contribution_is_coefficient_times_centred_value():
    X, y = datasets.load_pima_train()
    classifier = bc.LogisticRegression(formula="glu + bmi + offset(ped)", inference="classical", positive="No").fit(
        X, y
    )
    table = bc.explain(classifier, X)["estimate"].unstack()
    assert_allclose(table["glu"], classifier.summary().loc["glu", "estimate"] * (X["glu"] - X["glu"].mean()))
    assert_allclose(table["ped"], X["ped"] - X["ped"].mean(), atol=1e-12)
    assert_allclose(table.sum(axis=1), -classifier.decision_function(X))


def test_generative_classifier_raises():
    X, y = datasets.make_mixed_data(60)
    with pytest.raises(bc.UnavailableError, match="needs a regression or a GAM"):
        bc.explain(bc.LDA().fit(X, y), X)


def test_contributions_are_invariant_to_offset_unit():
    X, y = datasets.load_pima_train()
    classifier = bc.LogisticRegression(formula="glu + offset(log(age))", inference="classical")
    in_years, in_days = (bc.explain(classifier.fit(rows, y), rows[:3]) for rows in (X, X.assign(age=365 * X["age"])))
    assert_allclose(in_days["estimate"], in_years["estimate"], atol=1e-6)


def test_offset_is_split_between_two_softmax_classes():
    X, y = datasets.load_pima_train()
    classifier = bc.SoftmaxRegression(formula="glu + offset(ped)", inference="map", prior="normal").fit(X, y)
    log_probabilities = np.log(classifier.predict_proba(X[:5]))
    totals = bc.explain(classifier, X[:5])["estimate"].groupby(["row", "outcome"]).sum().unstack()
    assert_allclose(totals, log_probabilities - log_probabilities.mean(1, keepdims=True))


def test_empty_input_raises():
    X, y = datasets.load_pima_train()
    with pytest.raises(bc.DataError, match="X has no rows to explain"):
        bc.explain(bc.LogisticRegression(inference="classical").fit(X, y), X[:0])


def test_probit_contributions_sum_to_probit_of_prediction():
    X, y = datasets.load_pima_train()
    classifier = bc.LogisticRegression(link="probit", inference="laplace", random_state=0).fit(X, y)
    expected = ndtri(classifier.predict_proba(X[:5])[:, 1])
    assert_allclose(sum_contributions(bc.explain(classifier, X[:5])), expected, atol=1e-6)
