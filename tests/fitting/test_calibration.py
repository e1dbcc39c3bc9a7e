"""Simulation-based calibration of the MCMC kernels: the rank of a true parameter among its draws is uniform."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesclf as bc
from bayesclf.families.bernoulli import make_family
from bayesclf.families.categorical import get_contrast_matrix
from bayesclf.families.links import LINKS
from bayesclf.inference import hmc, metropolis
from bayesclf.inference.gaussian import Gaussian, fit_variational_gaussian
from bayesclf.inference.optimize import compute_negative_hessian, find_mode
from bayesclf.linalg.design_matrix import DenseMatrix
from bayesclf.models.glm.likelihood.complete import Likelihood
from bayesclf.models.glm.posterior.conditional_density import ConditionalDensity
from bayesclf.models.glm.posterior.permuted_likelihood import PermutedLikelihood
from bayesclf.models.glm.prior.joint import JointPrior
from bayesclf.priors.fixed import NormalPrior, StudentTPrior

from ..helpers import parametrize_study
from ..models.glm.posterior import test_joint_density as joint

COLUMN_COUNT = 3
CHAIN_COUNT = 9  # each contributes its last draw
LONG_STEP_TUNING = hmc.HMCTuning(warmup_iterations=16, target_accept=0.5)  # short steps would need no Metropolis step
LATENT_ERRORS = {"probit": stats.norm, "cloglog": stats.gumbel_l}
each_kernel = pytest.mark.parametrize("kernel", [metropolis, hmc], ids=["independence", "hmc"])


def draw_from_normal_prior(rng, contrast_count):
    return rng.normal(0, 2.5, (contrast_count, COLUMN_COUNT))


def draw_from_weak_prior(rng, contrast_count):
    """Draw normal intercepts, and for each column a multivariate Student-t over the contrasts."""
    z = rng.standard_normal((contrast_count, COLUMN_COUNT))
    return z / np.r_[1, np.sqrt(rng.chisquare(3, COLUMN_COUNT - 1) / 3)]


NORMAL_PRIOR = JointPrior.from_normal(np.zeros(COLUMN_COUNT), np.full(COLUMN_COUNT, 2.5))
WEAK_PRIOR = JointPrior(
    NormalPrior(np.array([0]), np.ones(1), np.zeros(1)), (StudentTPrior(np.arange(1, COLUMN_COUNT), 1.0, dof=3),)
)
# Under the weak prior, `fit` runs a kernel without adaptation only on a nearly Gaussian posterior, which takes more
# rows. HMC then needs a longer chain to become independent of its overdispersed start.
PRIORS = {"normal": (NORMAL_PRIOR, draw_from_normal_prior, 12, 1), "weak": (WEAK_PRIOR, draw_from_weak_prior, 60, 20)}


def compute_uniformity_p_value(kernel, class_count, replication_count, prior_name="normal", link="logit"):
    """Return the smallest Bonferroni-corrected p-value over the parameters and the log density."""
    rng, ranks = np.random.default_rng(0), []
    prior, draw_truth, row_count, chain_length = PRIORS[prior_name]
    for _ in range(replication_count):
        design = np.column_stack([np.ones(row_count), rng.standard_normal((row_count, COLUMN_COUNT - 1))])
        truth = draw_truth(rng, class_count - 1)
        logits = design @ (get_contrast_matrix(class_count) @ truth).T
        if link == "logit":
            y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        else:
            y = 1 * (LATENT_ERRORS[link].rvs(size=row_count, random_state=rng) < design @ truth[0])
        likelihood = Likelihood(DenseMatrix(design), y, np.ones(row_count), make_family(class_count, LINKS[link]))
        density = ConditionalDensity.from_fixed_prior(PermutedLikelihood.from_likelihood(likelihood, prior))
        mode = find_mode(density, np.zeros(truth.size), max_iter=100).point
        gaussian, _ = fit_variational_gaussian(density, mode, compute_negative_hessian(density, mode), rng)
        proposal = Gaussian(gaussian.centre, 1.5 * gaussian.factor)  # too wide, so that the Metropolis step matters
        if kernel is hmc:
            start = proposal.map_standard_normal(rng.standard_normal((CHAIN_COUNT, truth.size)))
            chains = hmc.run_hmc(density, proposal, start, chain_length, LONG_STEP_TUNING, rng)
        else:
            chains = metropolis.run_independence_metropolis(density, proposal, (CHAIN_COUNT, 200), rng)
        draws, true_point = chains.points[:, -1], density.likelihood.to_points(truth[None])
        ranks.append([*(draws < true_point).sum(0), (density.logp(draws) < density.logp(true_point)).sum()])
    p_values = [
        stats.chisquare(np.bincount(column, minlength=CHAIN_COUNT + 1)).pvalue for column in np.transpose(ranks)
    ]
    return min(p_values) * len(p_values)


@pytest.mark.parametrize("prior_name", PRIORS)
@pytest.mark.parametrize("class_count", [2, 3])
@each_kernel
@parametrize_study(short=150, full=300)
def test_ranks_are_uniform(kernel, class_count, prior_name, repeats):
    assert compute_uniformity_p_value(kernel, class_count, repeats, prior_name) > 0.01


@pytest.mark.parametrize("link", LATENT_ERRORS)
@each_kernel
@parametrize_study(short=100, full=300)
def test_ranks_are_uniform_under_each_link(kernel, link, repeats):
    assert compute_uniformity_p_value(kernel, 2, repeats, "weak", link) > 0.01


@each_kernel
@parametrize_study(short=150, full=300)
def test_ranks_are_not_uniform_without_metropolis_step(kernel, repeats, monkeypatch):
    monkeypatch.setattr(kernel, "is_accepted", lambda log_ratio, log_uniform: np.isfinite(log_ratio))
    assert compute_uniformity_p_value(kernel, 2, repeats) < 1e-4


def compute_ordinal_p_value(link, latent_error, replication_count, row_count=80):
    """Calibrate a grouped ordinal model with a half-Cauchy prior. The data are simulated without the package."""
    rng, ranks, sites = np.random.default_rng(0), [], np.arange(row_count) % 5
    X = pd.DataFrame({"x": rng.normal(1, 1, row_count), "site": sites})
    priors = {"1|2": (0, 0.5), "x": (0, 0.7), "sd(1|site)": bc.Prior("HalfCauchy", beta=0.3)}
    classifier = bc.OrdinalRegression(formula="x + (1 | site)", link=link, priors=priors, inference="map")
    fit = classifier.fit(X, np.arange(row_count) % 4).fit_
    median_increment = stats.logistic.pdf(0) / LATENT_ERRORS[link].pdf(LATENT_ERRORS[link].median())
    for _ in range(replication_count):
        increments = rng.lognormal(np.log(median_increment), 1.5, 2)
        cut_points = rng.normal(0, 0.5) + np.array([-increments[0], 0, increments[1]])
        slope, sd = rng.normal(0, 0.7), stats.halfcauchy.rvs(scale=0.3, random_state=rng)
        latent = slope * X["x"] + rng.normal(0, sd, 5)[sites] + latent_error.rvs(size=row_count, random_state=rng)
        labels = np.digitize(latent, cut_points)
        likelihood = joint.build_permuted_likelihood(fit.model, replace(fit.rows, y=labels))
        draws = joint.to_parameters(likelihood, joint.sample_last_draws(likelihood, labels, rng, class_count=4))
        ranks.append((fit.model.compute_summary_draws(draws) < [*cut_points, slope, sd]).sum(0))
    return joint.compute_uniformity_p_value(ranks)


@pytest.mark.parametrize("link", LATENT_ERRORS)
@parametrize_study(short=10, full=200)
def test_ordinal_ranks_are_uniform_under_each_link_and_a_half_cauchy_prior(link, repeats):
    assert compute_ordinal_p_value(link, LATENT_ERRORS[link], repeats) > 0.01


@pytest.mark.study
def test_ordinal_ranks_are_not_uniform_under_the_mirrored_link():
    assert compute_ordinal_p_value("cloglog", stats.gumbel_r, 60) < 1e-4
