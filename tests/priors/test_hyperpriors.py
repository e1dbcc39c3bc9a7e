"""Each hyperprior's density and gradient agree with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesclf.priors.hyperpriors import LKJ, Exponential, Gamma, HalfCauchy, HalfNormal, HalfStudentT, Rayleigh

STEP = 1e-6
LOG_SCALES = np.linspace(-3, 1.5, 7)
UNCONSTRAINED_CORRELATIONS = np.random.default_rng(0).normal(size=(5, 2))
SCIPY_DISTRIBUTIONS = {
    HalfNormal(1.5): stats.halfnorm(scale=1.5),
    Rayleigh(1.5): stats.rayleigh(scale=1.5),
    HalfStudentT(1.5, 3): stats.t(3, scale=1.5),
    HalfCauchy(1.5): stats.halfcauchy(scale=1.5),
    Gamma(1.5, 3): stats.gamma(3, scale=0.5),
    Exponential(1.5): stats.expon(scale=1.5),
}


@pytest.mark.parametrize(("hyperprior", "distribution"), SCIPY_DISTRIBUTIONS.items())
def test_scale_logp_equals_scipy_up_to_a_constant(hyperprior, distribution):
    expected = distribution.logpdf(np.exp(LOG_SCALES)) + LOG_SCALES
    assert np.ptp(hyperprior.compute_logp(LOG_SCALES) - expected) < 1e-12


@pytest.mark.parametrize("hyperprior", SCIPY_DISTRIBUTIONS)
def test_scale_gradient_equals_finite_differences(hyperprior):
    expected = (hyperprior.compute_logp(LOG_SCALES + STEP) - hyperprior.compute_logp(LOG_SCALES - STEP)) / (2 * STEP)
    assert_allclose(np.subtract(*hyperprior.split_gradient(np.exp(LOG_SCALES))), expected, atol=1e-7)


def test_scale_precision_equals_its_closed_form():
    assert HalfNormal(1.5).compute_precision(0.6) == pytest.approx(2 * (0.6 / 1.5) ** 2)
    assert Gamma(1.5, 3).compute_precision(0.6) == pytest.approx(3 * 0.6 / 1.5)


@pytest.mark.parametrize("eta", [1, 2, 3.5])
def test_lkj_logp_equals_beta_densities_up_to_a_constant(eta):
    correlations, shapes = np.tanh(UNCONSTRAINED_CORRELATIONS), np.array([eta + 0.5, eta])
    expected = (stats.beta.logpdf((1 + correlations) / 2, shapes, shapes) + np.log1p(-(correlations**2))).sum(1)
    assert np.ptp(LKJ(3, eta).compute_logp(UNCONSTRAINED_CORRELATIONS) - expected) < 1e-12


def test_lkj_gradient_equals_finite_differences():
    values, hyperprior = UNCONSTRAINED_CORRELATIONS, LKJ(3)
    differences = [
        hyperprior.compute_logp(values + step) - hyperprior.compute_logp(values - step) for step in STEP * np.eye(2)
    ]
    assert_allclose(hyperprior.compute_gradient(values, 0), np.transpose(differences) / (2 * STEP), atol=1e-7)
