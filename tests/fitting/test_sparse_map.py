"""The matrix-free MAP estimate, against scikit-learn and against Newton's method on the same model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import bayesclf as bc
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood
from bayesclf.models.glm.posterior.marginal_mode import find_marginal_mode
from bayesclf.models.glm.posterior.permuted_likelihood import PermutedLikelihood
from tests.sparse_data import copy_with_dense_design, make_sparse_table

X, Y = make_sparse_table()
CASES = {
    "binary": (bc.LogisticRegression(), 2),
    "cloglog": (bc.LogisticRegression(link="cloglog", positive=0), 2),
    "softmax": (bc.SoftmaxRegression(), 3),
    "ordinal": (bc.OrdinalRegression(order=[0, 1, 2, 3]), 4),
    "cut point prior": (bc.OrdinalRegression(order=[0, 1, 2], priors={"0|1": (-2, 0.2), "1|2": (1, 0.5)}), 3),
    "ordinal probit": (bc.OrdinalRegression(order=[0, 1, 2, 3], link="probit"), 4),
}


def find_newton_mode(classifier):
    """Return the mode of the same model from a dense design matrix, with exact Hessians and traces."""
    fit = copy_with_dense_design(classifier).fit_
    likelihood = build_in_memory_likelihood(fit.model.design, fit.model.family, fit.rows)
    permuted = PermutedLikelihood.from_likelihood(likelihood, fit.model.prior)
    return find_marginal_mode(permuted, fit.model.statistics.counts, 200)


def test_normal_prior_gives_ridge_regression():
    indicators = X.astype(bool)
    clf = bc.LogisticRegression(prior_scale=0.5, priors={"intercept": (0, 1e4)}, inference="map").fit(indicators, Y)
    expected = LogisticRegression(alpha=4, tol=1e-10, max_iter=1000).fit(indicators, Y)
    assert clf.fit_.rows.is_sparse
    assert_allclose(clf.coef_, expected.coef_, atol=1e-4)
    assert_allclose(clf.predict_proba(indicators), expected.predict_proba(indicators), atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("classifier", "class_count"), CASES.values(), ids=CASES)
def test_learned_scale_and_coefficients_are_near_the_exact_fixed_point(classifier, class_count):
    classifier = clone(classifier).set_params(inference="map").fit(*make_sparse_table(class_count=class_count))
    fit, mode = classifier.fit_, find_newton_mode(classifier)
    expected_scale = mode.scales[mode.likelihood.hyperparameter_slices[0].prior_index]
    assert_allclose(fit.estimate["prior_scale"], expected_scale, rtol=0.05)
    assert_allclose(fit.estimate["beta"], mode.likelihood.to_coefficients(mode.point[None]), atol=0.1)


@pytest.mark.parametrize(("classifier", "class_count"), CASES.values(), ids=CASES)
def test_coefficients_under_a_fixed_prior_are_the_exact_mode(classifier, class_count):
    classifier = clone(classifier).set_params(inference="map", prior="student_t", prior_scale=0.2)
    fit = classifier.fit(*make_sparse_table(class_count=class_count)).fit_
    mode = find_newton_mode(classifier)
    assert_allclose(fit.estimate["beta"], mode.likelihood.to_coefficients(mode.point[None]), atol=1e-4)


def test_too_few_iterations_warn():
    correlated = X[:, np.r_[:120, 1:60]].multiply(np.random.default_rng(0).uniform(0.9, 1.1, (300, 179)))
    with pytest.warns(bc.ConvergenceWarning, match="Raise `max_iter`"):
        bc.LogisticRegression(prior_scale=10, inference="map", max_iter=1).fit(correlated, Y)
