"""Access to the classifier inside scikit-learn's meta-estimators."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayesclf.evaluation.wrappers import (
    apply_transformers,
    get_final_estimator,
    replace_final_estimator,
)

from ..helpers import make_gaussian_data
from .helpers import make_classical_regression


@pytest.fixture(scope="module", params=["pipeline", "search", "frozen"])
def fitted_wrapper(request):
    pipeline = make_pipeline(StandardScaler(), "passthrough", make_classical_regression())
    wrapper = (GridSearchCV(pipeline, {}, cv=2) if request.param == "search" else pipeline).fit(*make_gaussian_data())
    return FrozenEstimator(wrapper) if request.param == "frozen" else wrapper


def test_final_estimator_reproduces_predictions(fitted_wrapper):
    X, _ = make_gaussian_data()
    actual = get_final_estimator(fitted_wrapper).predict_proba(apply_transformers(fitted_wrapper, X))
    assert_array_equal(actual, fitted_wrapper.predict_proba(X))


def test_replaced_final_estimator_predicts_in_copy_only(fitted_wrapper):
    X, y = make_gaussian_data()
    original, transformed = get_final_estimator(fitted_wrapper), apply_transformers(fitted_wrapper, X)
    replacement = make_classical_regression().fit(transformed, 1 - y)
    actual = replace_final_estimator(fitted_wrapper, replacement).predict_proba(X)
    assert_array_equal(actual, replacement.predict_proba(transformed))
    assert get_final_estimator(fitted_wrapper) is original
