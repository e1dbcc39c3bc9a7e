"""scikit-learn's estimator checks, and the classifiers inside its meta-estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesclf as bc

from ..helpers import CLASSIFIERS, every_classifier, make_data_for, make_deterministic_classifier, mark_long

MONTE_CARLO_FAILURES = {
    f"check_sample_weight_equivalence_on_{storage}_data": "compares two samples at a tolerance of 1e-7"
    for storage in ("dense", "sparse")
}
EXPECTED_FAILURES = {
    bc.LogisticRegression: MONTE_CARLO_FAILURES,
    bc.SoftmaxRegression: MONTE_CARLO_FAILURES,
    bc.GAM: MONTE_CARLO_FAILURES,
}


@pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in CLASSIFIERS if estimator_class is not bc.OrdinalRegression],
)  # OrdinalRegression needs ordered labels, and is checked with its other tests
@pytest.mark.long
def test_estimator_checks_pass(estimator_class):
    results = check_estimator(
        estimator_class(random_state=0),
        expected_failed_checks=EXPECTED_FAILURES.get(estimator_class),
        on_fail=None,
        on_skip=None,
    )
    assert {
        result["check_name"]: repr(result["exception"])[:400] for result in results if result["status"] == "failed"
    } == {}


@pytest.mark.parametrize("estimator_class", EXPECTED_FAILURES)
@pytest.mark.long
def test_expected_failures_pass_without_monte_carlo_error(estimator_class):
    results = check_estimator(make_deterministic_classifier(estimator_class), on_skip=None)
    assert {result["status"] for result in results} <= {"passed", "skipped"}


def assert_grid_search_equals_direct_fit(estimator_class, job_count):
    X, y = make_data_for(estimator_class, 120)
    scale = ColumnTransformer(
        [("scale", StandardScaler(with_mean=False, with_std=False), ["x1"])], remainder="passthrough"
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), estimator_class(random_state=0))
    grid = {f"{estimator_class.__name__.lower()}__inference": ["auto", "map"]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=job_count, error_score="raise").fit(X, y)
    direct_fit = estimator_class(inference=search.best_estimator_[-1].inference, random_state=0).fit(X, y)
    assert_allclose(search.predict_proba(X), direct_fit.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("estimator_class", mark_long(CLASSIFIERS, quick=[bc.LogisticRegression, bc.LDA]))
def test_grid_search_over_a_pipeline_equals_a_direct_fit(estimator_class):
    assert_grid_search_equals_direct_fit(estimator_class, job_count=1)


@pytest.mark.long
def test_grid_search_runs_in_worker_processes():
    assert_grid_search_equals_direct_fit(bc.LogisticRegression, job_count=2)


@every_classifier
def test_isotonic_calibration_equals_isotonic_regression_on_the_scores(estimator_class):
    X, y = make_data_for(estimator_class, 120, classes=2)
    y, train, test = (y == "b").to_numpy(), np.arange(60), np.arange(60, 120)
    clf = make_deterministic_classifier(estimator_class).fit(X[:60], y[train])
    scores = clf.predict_proba(X)[:, 1]
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores[test], y[test]).predict(scores)
    calibrated = CalibratedClassifierCV(
        make_deterministic_classifier(estimator_class), method="isotonic", cv=[(train, test)]
    ).fit(X, y)
    assert_allclose(calibrated.predict_proba(X)[:, 1], expected, atol=1e-9)


ORDER = ["low", "mid", "high"]


def make_ordinal_data(labels=ORDER, row_count=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.normal(size=row_count)})
    return X, pd.cut(2 * X["x"] + rng.logistic(size=row_count), [-np.inf, -1, 1, np.inf], labels=labels)


def make_binary_data():
    X, y = make_ordinal_data(row_count=120)
    return X.round(), np.where(y == "high", "case", "control")


def predict_out_of_fold(classifier, X, y):
    folds = KFold(2).split(X)
    return np.vstack(
        [clone(classifier).fit(X.iloc[train], y[train]).predict_proba(X.iloc[test]) for train, test in folds]
    )


def predict_with_meta_estimator(meta_estimator, classifier, X, y):
    """Return the probabilities of `classifier` as the meta-estimator fits it, and as it is fitted direct_fit."""
    if meta_estimator == "cross_val_predict":
        actual = cross_val_predict(classifier, X, y, cv=KFold(2), method="predict_proba")
        return actual, predict_out_of_fold(classifier, X, y)
    if meta_estimator == "voting":
        fitted = VotingClassifier([("only", classifier)], voting="soft").fit(X, y)
    elif meta_estimator == "stacking":
        fitted = StackingClassifier([("only", classifier)], cv=2).fit(X, y).estimators_[0]
    else:
        fitted = BaggingClassifier(classifier, n_estimators=1, bootstrap=False, random_state=0).fit(X, y)
    return fitted.predict_proba(X), clone(classifier).fit(X, y).predict_proba(X)


every_encoder = pytest.mark.parametrize("meta_estimator", ["cross_val_predict", "voting", "stacking", "bagging"])


@every_encoder
@pytest.mark.parametrize("labels", [ORDER, [3, 1, 2], [2, 0, 1]])
def test_order_is_kept_when_labels_are_encoded(meta_estimator, labels):
    classifier = bc.OrdinalRegression(order=labels, positive=labels[2], inference="classical")
    assert_allclose(*predict_with_meta_estimator(meta_estimator, classifier, *make_ordinal_data(labels)), atol=1e-7)


@every_encoder
def test_order_that_encoding_discards_raises(meta_estimator):
    with pytest.raises(bc.DataError, match=r"order=None reads y's codes 0 to 2 as increasing.*Set order="):
        predict_with_meta_estimator(meta_estimator, bc.OrdinalRegression(inference="classical"), *make_ordinal_data())


def test_increasing_codes_need_no_order():
    X, y = make_ordinal_data()
    coded, named = (bc.OrdinalRegression(inference="classical").fit(X, z) for z in (y.cat.codes.to_numpy(np.intp), y))
    assert_allclose(coded.coef_, named.coef_)


def test_order_with_more_labels_than_codes_raises():
    with pytest.raises(bc.DataError, match=r"order has the 4 labels.*codes 0 to 2"):
        VotingClassifier([("only", bc.OrdinalRegression(order=["none", *ORDER]))]).fit(*make_ordinal_data())


@every_classifier
def test_string_positive_gives_the_same_probabilities_when_labels_are_encoded(estimator_class):
    params = {"order": ["control", "case"]} if estimator_class is bc.OrdinalRegression else {}
    classifier = estimator_class(positive="case", inference="map", random_state=0, **params)
    assert_allclose(*predict_with_meta_estimator("voting", classifier, *make_binary_data()), atol=1e-4)


@pytest.mark.parametrize("params", [{"priors": {"x": (1, 0.1)}}, {"formula": "~ x + offset(z)"}])
def test_string_positive_raises_when_encoded_if_it_sets_a_sign(params):
    with pytest.raises(bc.DataError, match=r"positive='case' is not a class.*sorted order"):
        VotingClassifier([("only", bc.LogisticRegression(positive="case", **params))]).fit(*make_binary_data())


def test_class_prior_follows_encoded_labels():
    classifier = bc.LDA(class_prior={"control": 0.9, "case": 0.1})
    assert_allclose(*predict_with_meta_estimator("voting", classifier, *make_binary_data()))


def test_encoded_labels_leave_the_parameters_unchanged():
    X, y = make_ordinal_data()
    fitted = VotingClassifier([("only", bc.OrdinalRegression(order=ORDER, inference="classical"))]).fit(X, y)
    assert fitted.estimators_[0].order == ORDER


@pytest.mark.parametrize("meta_estimator", [OneVsRestClassifier, OneVsOneClassifier])
@every_classifier
def test_binary_reduction_of_two_classes_predicts_as_the_classifier(meta_estimator, estimator_class):
    X, y = make_binary_data()
    classifier, y = estimator_class(inference="map", random_state=0), (y == "case").astype(int)
    direct_fit = clone(classifier).fit(X, y)
    X = X[np.abs(direct_fit.predict_proba(X)[:, 1] - 0.5) > 1e-9]  # scikit-learn breaks ties the other way
    assert_array_equal(meta_estimator(classifier).fit(make_binary_data()[0], y).predict(X), direct_fit.predict(X))


def test_linear_probability_decision_function_is_the_least_squares_line_minus_a_half():
    X, y = make_binary_data()
    expected = LinearRegression().fit(X, y == "control").predict(X) - 0.5
    assert_allclose(bc.LinearProbability(inference="classical").fit(X, y).decision_function(X), expected)
