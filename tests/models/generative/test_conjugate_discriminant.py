"""The conjugate posterior of LDA and its marginal likelihood agree with SciPy's densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesclf as bc
from bayesclf.models.generative.empirical_bayes import MarginalLikelihood

from ... import datasets


def make_standardised_data():
    X, y = datasets.make_numeric_data(25, 3, seed=3, correlation=0.5)
    return (X - X.mean(0)) / X.std(0, ddof=1), y


def test_lda_map_estimate_is_the_mode_of_the_scipy_density():
    X, y = make_standardised_data()
    covariance_strength, mean_strength = 3, 2
    clf = bc.LDA(inference="map", covariance_strength=covariance_strength, mean_strength=mean_strength).fit(X, y)
    prior_scale = covariance_strength * clf.fit_.model.target

    def unpack_moments(point):
        cholesky = np.zeros((3, 3))
        cholesky[np.tril_indices(3)] = point[6:]
        return point[:6].reshape(2, 3), cholesky @ cholesky.T

    def compute_negative_log_joint(point):
        means, covariance = unpack_moments(point)
        log_prior = stats.invwishart.logpdf(covariance, 4 + covariance_strength, prior_scale)
        # The centre of the means is profiled out.
        log_prior += stats.multivariate_normal.logpdf(means, means.mean(0), covariance / mean_strength).sum()
        return -log_prior - stats.multivariate_normal.logpdf(X - means[y], cov=covariance).sum()

    initial_point = np.r_[np.zeros(6), 1, 0, 1, 0, 0, 1]
    means, covariance = unpack_moments(optimize.minimize(compute_negative_log_joint, initial_point).x)
    estimate = clf.summary()["estimate"]
    assert_allclose(estimate["mean"], means.ravel(), atol=1e-5)
    assert_allclose(estimate["sd"], covariance.diagonal() ** 0.5, atol=1e-5)


def test_mean_strength_averages_over_the_matrix_t_marginal_likelihood():
    X, y = make_standardised_data()
    model = bc.LDA(covariance_strength=3).fit(X, y).fit_.model
    indicators, class_size = np.eye(2)[y], 12.5
    grid = 1e-3 * (42.5 / 1e-3) ** np.linspace(0, 1, 24)

    def compute_log_likelihood(kappa):
        row_covariance = np.eye(25) + indicators @ indicators.T / kappa + 1e6  # a nearly flat prior on the centre
        scale = 3 * model.target + X.T @ np.linalg.solve(row_covariance, X)
        return -1.5 * np.linalg.slogdet(row_covariance).logabsdet - (7 + 25) / 2 * np.linalg.slogdet(scale).logabsdet

    posterior = special.softmax([compute_log_likelihood(kappa) - np.log(kappa) / 2 for kappa in grid])
    expected_shrinkage = posterior @ (grid / (grid + class_size))
    likelihood = MarginalLikelihood(model.gaussian_statistics, np.diag(model.target.diagonal() ** -0.5))
    strength = likelihood.estimate_mean_strength(model.gaussian_statistics.means, 3, 3)
    assert strength / (strength + class_size) == pytest.approx(expected_shrinkage, rel=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_lda_coefficients_are_the_mean_of_their_draws(n_classes):
    clf = bc.LDA(draws=10_000, random_state=0).fit(*datasets.make_mixed_data(80, 3, n_classes))
    summary = clf.summary()
    assert_allclose(clf.term_coef_.ravel(), summary.loc["coef", "estimate"], atol=0.015)
    assert_allclose(clf.intercept_, summary.loc["intercept", "estimate"], atol=0.015)
