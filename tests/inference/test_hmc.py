"""The split integrator, the clipping of its gradients, and the refinement of trajectories with a large energy error."""

from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bayesclf.inference import hmc
from bayesclf.inference.gaussian import Gaussian
from bayesclf.inference.hmc import HMCTuning, make_split_integrator, run_hmc

PRECISION = stats.wishart(6, np.eye(3) / 6).rvs(random_state=0)
GAUSSIAN = Gaussian.from_precision(np.array([1.0, -2, 0.5]), PRECISION)
POSITION, MOMENTUM = np.random.default_rng(0).standard_normal((2, 1, 3))


def compute_gaussian_gradient(points):
    return (GAUSSIAN.centre - points) @ PRECISION


def compute_skewed_gradient(points):
    return compute_gaussian_gradient(points) - np.tanh(points)


def solve_hamilton_equations(gradient, time):
    """Return the position after `time`, with `PRECISION` as the mass matrix."""

    def compute_time_derivative(_, state):
        return np.r_[state[3:], np.linalg.solve(PRECISION, gradient(state[:3]))]

    start = np.r_[POSITION[0], MOMENTUM[0] @ GAUSSIAN.factor]
    return integrate.solve_ivp(compute_time_derivative, (0, time), start, rtol=1e-11, atol=1e-11).y[:3, -1]


@pytest.mark.parametrize("step_count", [1, 7])
def test_integrator_is_exact_for_gaussian(step_count):
    integrator = make_split_integrator(compute_gaussian_gradient, GAUSSIAN)
    position, _ = integrator(POSITION, MOMENTUM, 2.1 / step_count, step_count)
    assert_allclose(position[0], solve_hamilton_equations(compute_gaussian_gradient, 2.1), atol=1e-8)


@pytest.mark.parametrize("steepness", [1, 100], ids=["unclipped", "clipped"])
def test_integrator_is_reversible(steepness):
    integrator = make_split_integrator(lambda points: steepness * compute_skewed_gradient(points), GAUSSIAN, 6)
    position, momentum = integrator(POSITION, MOMENTUM, 0.4, 5)
    assert_allclose(integrator(position, -momentum, 0.4, 5), [POSITION, -MOMENTUM], atol=1e-12 * steepness**2)


def test_integrator_is_second_order():
    integrator = make_split_integrator(compute_skewed_gradient, GAUSSIAN)
    expected = solve_hamilton_equations(compute_skewed_gradient, 1)
    coarse_error, fine_error = (
        np.linalg.norm(integrator(POSITION, MOMENTUM, 1 / step_count, step_count)[0] - expected)
        for step_count in (20, 40)
    )
    assert coarse_error / fine_error == pytest.approx(4, rel=0.02)


class SoftTruncatedNormal:
    """A standard normal times a steep logistic function, which nearly truncates it at zero."""

    def logp(self, points):
        return (special.log_expit(60 * points) - points**2 / 2)[:, 0]

    def make_gradient_function(self):
        return lambda points: 60 * special.expit(-60 * points) - points


def sample_truncated_normal(start, *, refines_steps, clips_gradients=False):
    tuning = HMCTuning(warmup_iterations=0, target_accept=0.9, step_size=0.6, refines_steps=refines_steps)
    gaussian, rng = Gaussian(np.zeros(1), np.eye(1)), np.random.default_rng(1)
    with patch.object(hmc, "_MAX_KICK", hmc._MAX_KICK if clips_gradients else np.inf):
        return run_hmc(SoftTruncatedNormal(), gaussian, start, 7, tuning, rng)


@pytest.fixture(scope="module")
def exact_draws():
    rng = np.random.default_rng(0)
    proposals = rng.standard_normal(400_000)
    return proposals[rng.random(len(proposals)) < special.expit(60 * proposals), None]


@pytest.fixture(scope="module")
def refined_chains(exact_draws):
    return sample_truncated_normal(exact_draws[:50_000], refines_steps=True)


def test_refinement_preserves_target(refined_chains, exact_draws):
    assert stats.ks_2samp(refined_chains.points[:, -1, 0], exact_draws[50_000:, 0]).pvalue > 0.01


def test_refinement_raises_acceptance_rate(refined_chains, exact_draws):
    unrefined_rate = sample_truncated_normal(exact_draws[:5000], refines_steps=False).stats["acceptance_rate"].mean()
    assert refined_chains.stats["acceptance_rate"][:, 1:].mean() > unrefined_rate + 0.1


@pytest.mark.parametrize("refines_steps", [False, True])
def test_clipping_preserves_target(refines_steps, exact_draws):
    chains = sample_truncated_normal(exact_draws[:50_000], refines_steps=refines_steps, clips_gradients=True)
    assert stats.ks_2samp(chains.points[:, -1, 0], exact_draws[50_000:, 0]).pvalue > 0.01


def test_clipping_raises_acceptance_rate(exact_draws):
    unclipped, clipped = (
        sample_truncated_normal(exact_draws[:5000], refines_steps=False, clips_gradients=flag).stats["acceptance_rate"]
        for flag in (False, True)
    )
    assert clipped.mean() > unclipped.mean() + 0.05
