"""`OrdinalRegression`. R's figures are from R 4.5.3 and ordinal 2025.12.29."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import bayesclf as bc

from ... import datasets
from ...helpers import assert_matches_reference, mark_long

LEVELS = ["low", "mid", "high", "top"]


def make_ordered_data(row_count, seed=0, scale_effect=0.0):
    """Return ordered labels. With `scale_effect`, column b scales the latent error, violating proportional odds."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((row_count, 2)), columns=["a", "b"])
    y = np.digitize(X["a"] + np.exp(scale_effect * X["b"]) * rng.logistic(size=row_count), [-1, 0.5, 1.5])
    return X, pd.Series(pd.Categorical.from_codes(y, LEVELS, ordered=True))


def test_classical_equals_clm():
    """Compare with clm(Sat ~ Infl + Type + Cont, weights = Freq, data = housing), with sorted levels."""
    table = datasets.load_housing()
    clf = bc.OrdinalRegression(formula="Sat ~ . - Freq", inference="classical").fit(table, sample_weight=table["Freq"])
    expected = [
        [-1.57288825, 0.12569851],
        [-0.38604485, 0.11988867],
        [-1.28881911, 0.12715615],
        [-0.36028400, 0.09553580],
    ]
    rows = ["Low|Medium", "Medium|High", "Infl[Low]", "Cont[Low]"]
    assert_allclose(clf.summary().loc[rows, ["estimate", "sd"]], expected, atol=1e-6)
    assert clf.goodness_of_fit()["deviance"] == pytest.approx(3479.1493, abs=1e-4)
    assert (clf.order_.tolist(), clf.classes_.tolist()) == (["Low", "Medium", "High"], ["High", "Low", "Medium"])
    assert "Low|Medium" not in clf.odds_ratios().index


def test_cut_points_without_columns():
    y = ["low"] * 2 + ["mid"] * 3 + ["high"] * 5
    clf = bc.OrdinalRegression(order=LEVELS[:3], inference="classical").fit(pd.DataFrame(index=range(10)), y)
    assert_allclose(clf.summary()["estimate"], [-1.3863, 0], atol=1e-4)


@pytest.mark.parametrize("inference", ["auto", "map", "classical"])
@pytest.mark.parametrize("counts", [[40, 60, 0, 100], [0, 100, 100, 0]])
def test_level_without_rows_remains_a_class(counts, inference):
    y = pd.Categorical(np.repeat([1, 2, 3, 4], counts), [1, 2, 3, 4], ordered=True)
    clf = bc.OrdinalRegression(inference=inference, random_state=0).fit(X := pd.DataFrame(index=range(200)), y)
    assert clf.classes_.tolist() == [1, 2, 3, 4]
    assert_allclose(clf.predict_proba(X[:1])[0], np.divide(counts, 200), atol=0.03)


@pytest.fixture(scope="module", params=["weak", "shrinkage"])
def map_fit(request):
    X, y = make_ordered_data(300)
    return X, y, bc.OrdinalRegression(order=LEVELS, prior=request.param, inference="map").fit(X, y)


def test_probabilities_follow_from_the_summary(map_fit):
    X, _, clf = map_fit
    *cut_points, a, b = clf.summary()["estimate"][:5]
    cumulative = special.expit(np.array([-np.inf, *cut_points, np.inf]) - (X @ [a, b]).to_numpy()[:, None])
    assert_allclose(pd.DataFrame(clf.predict_proba(X), columns=clf.classes_)[LEVELS], np.diff(cumulative))


def test_reversing_the_order_negates_the_coefficients(map_fit):
    X, y, clf = map_fit
    reversed_fit = clone(clf).set_params(order=LEVELS[::-1]).fit(X, y)
    assert_allclose(reversed_fit.predict_proba(X), clf.predict_proba(X), atol=1e-6)
    assert_allclose(reversed_fit.coef_, -clf.coef_, atol=1e-6)


def test_two_levels_equal_a_logistic_regression():
    X, y = datasets.load_pima()
    actual = bc.OrdinalRegression(order=["Yes", "No"], inference="map").fit(X, y)
    expected = bc.LogisticRegression(inference="map").fit(X, y)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert_allclose(actual.coef_, -expected.coef_, atol=1e-6)


def test_string_labels_raise_without_order():
    X, y = make_ordered_data(50)
    with pytest.raises(bc.DataError, match="no order"):
        bc.OrdinalRegression().fit(X, y.astype(str))


def test_order_must_contain_every_label():
    X, y = make_ordered_data(50)
    with pytest.raises(bc.DataError, match=r"'top'.*`order`"):
        bc.OrdinalRegression(order=LEVELS[:3]).fit(X, y)


@pytest.mark.reference
@pytest.mark.parametrize("prior", ["normal", "weak"])
def test_fixed_prior_agrees_with_nuts(prior, load_nuts_reference):
    X, y = make_ordered_data(25)
    clf = bc.OrdinalRegression(prior=prior, draws=2000, random_state=0).fit(X, y)
    assert_matches_reference(clf, load_nuts_reference(f"{prior}-ordinal", clf, X, y))


@pytest.mark.parametrize("inference", mark_long(["auto", "laplace", "map"], quick=["auto"]))
@pytest.mark.parametrize(
    "params", [{}, {"prior": "shrinkage"}, {"prior": "student_t"}, {"prior_scale": "learn"}, {"prior": "horseshoe"}]
)
def test_fit_recovers_the_true_parameters(params, inference):
    clf = bc.OrdinalRegression(
        inference="auto" if "horseshoe" in params.values() else inference, random_state=0, **params
    )
    assert_allclose(clf.fit(*make_ordered_data(5000)).summary()["estimate"][:5], [-1, 0.5, 1.5, 1, 0], atol=0.1)


def test_sampling_weights_inflate_the_variance_by_the_design_effect():
    """Expect the variance of Kish's effective sample size, since the weights are independent of the rows."""
    (X, y), weight = make_ordered_data(4000), np.random.default_rng(1).lognormal(0, 0.5, 4000)
    unweighted, weighted = (
        bc.OrdinalRegression(inference="classical").fit(X, y, w).summary()["sd"] for w in (None, weight)
    )
    assert_allclose(weighted / unweighted, np.sqrt(4000 * (weight**2).sum()) / weight.sum(), rtol=0.05)


@pytest.mark.parametrize("cv", [None, 3])
def test_evaluation_follows_the_order(cv):
    X, y = make_ordered_data(300)
    clf = bc.OrdinalRegression(inference="map").fit(*((X, y) if cv else make_ordered_data(300, seed=1)))
    result = bc.evaluate(clf, X, y, cv=cv)
    assert result.confusion.index.tolist() == LEVELS
    above = pd.DataFrame(clf.predict_proba(X), columns=clf.classes_)[LEVELS[::-1]].cumsum(axis=1)
    briers = [metrics.brier_score_loss(y >= level, above[level].clip(0, 1)) for level in LEVELS[1:]]
    tolerance = 0.015 if cv else 1e-9
    assert result.summary().loc["ranked_probability_score", "estimate"] == pytest.approx(np.mean(briers), abs=tolerance)
    assert result.at_least["high"].auc.estimate == pytest.approx(
        metrics.roc_auc_score(y >= "high", above["high"]), abs=tolerance
    )
    assert "at least high" in str([text.get_text() for text in bc.plot_roc(result).get_legend().get_texts()])


@pytest.mark.parametrize(("scale_effect", "expected_best"), [(0, "ordinal"), (0.8, "softmax")])
@pytest.mark.long
def test_compare_checks_proportional_odds(scale_effect, expected_best):
    estimator_classes = {"ordinal": bc.OrdinalRegression, "softmax": bc.SoftmaxRegression}
    table = bc.compare(
        {
            name: estimator_class(random_state=0).fit(*make_ordered_data(600, scale_effect=scale_effect))
            for name, estimator_class in estimator_classes.items()
        }
    )
    assert table.index[0] == expected_best


def test_estimator_checks_fail_only_on_unordered_labels():
    results = check_estimator(bc.OrdinalRegression(inference="map"), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert failed == {"check_classifiers_classes", "check_classifiers_train"}  # text labels, and unordered blobs
