"""The fast paths of the logit, for two classes and for more."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayesclf as bc
from bayesclf.families.base import Family
from bayesclf.families.bernoulli import make_family
from bayesclf.families.categorical import get_contrast_matrix
from bayesclf.linalg.design_matrix import DenseMatrix
from bayesclf.models.glm.likelihood.complete import Likelihood

from .. import datasets
from ..helpers import assert_same_posterior, disable_approximations


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("coefficient_sd", [1, 40, 2000])
def test_log_likelihood_of_many_points_equals_scipy(class_count, coefficient_sd):
    rng = np.random.default_rng(0)
    design, y = rng.standard_normal((1203, 4)), rng.integers(class_count, size=1203)
    points = rng.normal(0, coefficient_sd, (300, class_count - 1, 4)) * rng.random((300, 1, 1))
    log_probabilities = special.log_softmax(get_contrast_matrix(class_count) @ points @ design.T, axis=1)
    likelihood = Likelihood(DenseMatrix(design), y, np.ones(1203), make_family(class_count))
    expected = log_probabilities[:, y, np.arange(1203)].sum(1)
    assert_allclose(likelihood.logp(points.reshape(300, -1)), expected, rtol=1e-12)


@pytest.fixture(scope="module", params=[2, 4])
def fast_fit(request):
    X, y = datasets.make_numeric_data(60, 4, request.param, signal=3)
    return X, y, bc.LogisticRegression(prior="normal", random_state=0).fit(X, y)


def test_fast_prediction_equals_the_mean_over_draws(fast_fit):
    X, _, clf = fast_fit
    expected = clf.predict_proba_draws(X).mean(("chain", "draw"))
    assert_allclose(disable_approximations(clf).predict_proba(X), expected)
    assert_allclose(clf.predict_proba(X), expected, rtol=0.005)


def test_default_methods_sample_the_same_posterior_as_the_fast_paths(fast_fit, monkeypatch):
    X, y, clf = fast_fit
    for name in ("compute_log_likelihood", "make_fast_gradient_function", "make_score_function"):
        monkeypatch.setattr(type(clf.fit_.model.family), name, getattr(Family, name))
    without_fast_paths = bc.LogisticRegression(prior="normal", random_state=1).fit(X, y)
    assert without_fast_paths.inference_ == "hmc"
    assert_same_posterior(clf, without_fast_paths)
