"""The density that HMC samples equals the PyMC model's, and passes simulation-based calibration."""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc
from bayesclf.families.bernoulli import make_family
from bayesclf.fitting.glm_hmc import AdaptiveHMC
from bayesclf.inference import hmc
from bayesclf.linalg.design_matrix import DenseMatrix
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood
from bayesclf.models.glm.likelihood.complete import Likelihood
from bayesclf.models.glm.posterior.joint_density import JointDensity, JointDraws
from bayesclf.models.glm.posterior.marginal_mode import find_marginal_mode
from bayesclf.models.glm.posterior.modes import find_modes
from bayesclf.models.glm.posterior.permuted_likelihood import PermutedLikelihood
from bayesclf.models.glm.posterior.surrogate import RowPartition
from bayesclf.models.glm.prior.joint import JointPrior
from bayesclf.priors.fixed import NormalPrior, StudentTPrior
from bayesclf.priors.hierarchical import SharedScalePrior
from bayesclf.priors.hyperpriors import HalfNormal

from .... import datasets
from ....helpers import parametrize_study

STEP = 1e-5  # of finite differences
CHAIN_COUNT, CHAIN_LENGTH = 7, 10  # in calibration, which ranks the true value among the chains' last draws
INTERCEPT_PRIOR = NormalPrior(np.array([0]), np.array([1.5]), np.zeros(1))
EXPLICIT_PRIORS = {
    "intercept": bc.Prior("Cauchy", alpha=-1, beta=2),
    "x1": bc.Prior("StudentT", nu=4.5, mu=0.5, sigma=0.3),
    "x1:x2": bc.Prior("Laplace", mu=-0.2, b=0.4),
    "prior_scale": bc.Prior("HalfCauchy", beta=0.5),
    "sd(1|x0)": bc.Prior("HalfStudentT", nu=3, sigma=0.7),
    "sd(x1|x0)": bc.Prior("Exponential", lam=2),
    "cor(1, x1|x0)": bc.Prior("LKJ", eta=3.3),
    "sd(x2|site)": bc.Prior("Gamma", alpha=2, beta=5),
}
MODELS = {
    "shrinkage": ({"prior": "shrinkage"}, lambda class_count: datasets.make_mixed_data(60, 3, class_count)),
    "every prior": (
        {"prior": "shrinkage", "degree": 2, "priors": {"x1": (0, 0.3)}},
        lambda class_count: datasets.make_site_data(80, 11, class_count),
    ),
    "wide": ({"prior": "shrinkage"}, lambda class_count: datasets.make_numeric_data(8, 14, class_count, seed=1)),
    "wide adapted": ({"prior": "shrinkage"}, lambda class_count: datasets.make_numeric_data(12, 14, class_count)),
    "learn": ({"prior_scale": "learn"}, lambda class_count: datasets.make_mixed_data(60, 3, class_count)),
    "horseshoe": ({"prior": "horseshoe"}, lambda class_count: datasets.make_mixed_data(60, 3, class_count)),
    "slopes": (
        {"formula": "x1 + (x1 + x2 | x0)", "prior": "student_t"},
        lambda class_count: datasets.make_mixed_data(60, 3, class_count),
    ),
    "weak": ({"prior": "weak"}, lambda class_count: datasets.make_site_data(80, 11, class_count)),
    "weak separated": ({"prior": "weak"}, datasets.make_separated_data),
    "weak groups": (
        {"formula": "x0 * x1 + (1 | site)", "prior": "weak"},
        lambda class_count: datasets.make_site_data(80, 11, class_count),
    ),
    "many groups": (
        {"formula": "x0 + (x1 | site)", "prior": "shrinkage"},
        lambda class_count: datasets.make_site_data(200, 41, class_count),
    ),
    "explicit": (
        {"formula": "x1 * x2 + (x1 | x0) + (x2 | site)", "prior": "shrinkage", "priors": EXPLICIT_PRIORS},
        lambda class_count: datasets.make_site_data(60, 3, class_count),
    ),
    "smooths": (
        {"formula": "s(x1, by=x0) + (1 | x0:site)", "prior": "normal"},
        lambda class_count: datasets.make_site_data(90, 2, class_count),
    ),
}


def create_sampler(likelihood, class_counts, shape, rng, *, use_jumps=True):
    initial_mode = find_marginal_mode(likelihood, class_counts, 100, approximate=True)
    modes = find_modes(initial_mode, class_counts, 100, approximate=True)
    modes = modes if use_jumps else modes._replace(profiles=[])
    return AdaptiveHMC.from_modes(modes, RowPartition(likelihood, likelihood), shape, rng)


def build_permuted_likelihood(model, rows):
    return PermutedLikelihood.from_likelihood(build_in_memory_likelihood(model.design, model.family, rows), model.prior)


def to_parameters(likelihood, draws):
    hyperparameters = likelihood.constrain_hyperparameters(draws.hyperparameters)
    return {"beta": likelihood.to_coefficients(draws.coefficients)} | hyperparameters


def to_pymc_point(model, density, point):
    """Return the unconstrained values of the PyMC model's free variables at `point`."""
    draws = density.to_draws(point[None])
    parameters = to_parameters(density.likelihood, draws)
    if model.prior.name == "horseshoe":  # with every local variance at 1
        (hyperparameters,), (beta,) = draws.hyperparameters, parameters["beta"]
        return {
            "global_scale_log__": hyperparameters[0],
            "slab_variance_log__": 2 * hyperparameters[1],
            "local_size_log__": hyperparameters[2:],
            "beta_normal": beta[:, :1],
            "beta_raw": beta[:, 1:] / model.prior.components[0].compute_scales(draws.hyperparameters),
        }
    values = {name: variable.values[0] for name, variable in model.compute_free_variables(parameters, None).items()}
    for name in model.prior.hyperparameter_names:
        value = values.pop(name)
        values |= {f"{name}_logodds__": special.logit(value)} if " with " in name else {f"{name}_log__": np.log(value)}
    return values


@pytest.fixture(
    scope="module",
    params=[
        *(case for case in product(MODELS, [2, 3]) if case != ("explicit", 3)),
        ("explicit", 4),
        ("every prior", 4),
        ("slopes", 4),
        ("wide", 4),
        ("weak", 4),
    ],
    ids=lambda case: f"{case[0]}-{case[1]}",
)
def density_case(request):
    """Return a classifier, its joint density and some points. With four classes the model is ordinal."""
    name, class_count = request.param
    parameters, make_data = MODELS[name]
    X, y = make_data(class_count)
    rng = np.random.default_rng(0)
    classifier = bc.OrdinalRegression(order=sorted(set(y))) if class_count == 4 else bc.LogisticRegression()
    with warnings.catch_warnings(action="ignore", category=bc.ConvergenceWarning):
        classifier.set_params(draws=20, random_state=0, **parameters).fit(X, y, rng.integers(1, 3, len(y)))
    model = classifier.fit_.model
    likelihood = build_permuted_likelihood(model, classifier.fit_.rows)
    sampler = create_sampler(likelihood, model.statistics.counts, (4, 100), rng, use_jumps=False)
    if name == "weak separated":
        for _ in range(2):  # the tail transform needs draws from far into the tail
            sampler.warm_up()
        assert sampler.density.tail_transform is not None
    if name == "wide adapted":
        sampler.run_pilot()
        assert sampler.density.radial_transforms
    density = sampler.density
    if name != "horseshoe":
        density = replace(density, noncentring=replace(density.noncentring, dampings=(0.3,) * len(likelihood.priors)))
    return classifier, density, density.to_points(sampler.adaptation_draws, rng)[:4]


@pytest.mark.long
def test_gradient_equals_finite_differences(density_case):
    _, density, points = density_case
    steps = STEP * np.eye(points.shape[1])
    expected = [(density.logp(point + steps) - density.logp(point - steps)) / (2 * STEP) for point in points]
    assert_allclose(density.make_gradient_function()(points), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.long
def test_logp_equals_the_pymc_model_up_to_a_constant(density_case):
    classifier, density, points = density_case
    model, compute_pymc_logp = classifier.fit_.model, classifier.model_.compile_logp(mode="FAST_COMPILE")

    def to_pymc_vector(point):
        return np.hstack([np.ravel(value) for value in to_pymc_point(model, density, point).values()])

    differences = []
    for point in points:
        values, steps = to_pymc_point(model, density, point), STEP * np.eye(len(point))
        jacobian = np.array([to_pymc_vector(point + step) - to_pymc_vector(point - step) for step in steps]) / (
            2 * STEP
        )
        log_jacobian = np.linalg.slogdet(jacobian).logabsdet
        if model.prior.name == "horseshoe":
            # PyMC writes each half-Cauchy as a product, so remove the density of one factor given the product.
            local_scales = np.exp(values["local_size_log__"])
            values["local_variance_log__"] = np.zeros(len(local_scales))
            log_jacobian -= stats.invgamma.logpdf(1, 1, scale=(1 + local_scales**2) / 2).sum()
        differences.append(compute_pymc_logp(values) + log_jacobian - density.logp(point[None])[0])
    assert np.ptp(differences) < 1e-4


def sample_last_draws(likelihood, labels, rng, class_count=None):
    """Return the last draw of each of `CHAIN_COUNT` chains."""
    class_counts = np.bincount(labels, minlength=class_count or likelihood.n_contrasts + 1) + 1.0
    sampler = create_sampler(likelihood, class_counts, (CHAIN_COUNT, CHAIN_LENGTH), rng)
    sampler.warm_up()
    return sampler.sample(sampler.tuning)[0].select(slice(CHAIN_LENGTH - 1, None, CHAIN_LENGTH))


def compute_ranks(prior, design, beta, scales, rng):
    """Simulate labels, and return the posterior ranks of the true coefficients, log scales and log-likelihood."""
    y = (design @ beta + rng.logistic(size=len(design)) > 0).astype(int)
    likelihood = Likelihood(DenseMatrix(design), y, np.ones(len(y)), make_family(2))
    likelihood = PermutedLikelihood.from_likelihood(likelihood, prior)
    truth = JointDraws(likelihood.to_points(beta[None]), np.log(scales)[None])
    draws = sample_last_draws(likelihood, y, rng)
    return np.less(*(np.c_[*values, likelihood.logp(values.coefficients)] for values in (draws, truth))).sum(0)


def compute_uniformity_p_value(ranks):
    """Return the smallest chi-squared p-value over the columns of `ranks`, with the Bonferroni correction."""
    p_values = [
        stats.chisquare(np.bincount(column, minlength=CHAIN_COUNT + 1)).pvalue for column in np.transpose(ranks)
    ]
    return min(p_values) * len(p_values)


def simulate_hierarchical_ranks(repeats, row_count=25):
    rng, ranks = np.random.default_rng(0), []
    student_t = SharedScalePrior(np.arange(1, 4), HalfNormal(1.0), "student_t_scale", dof=3)
    normal = SharedScalePrior(np.arange(4, 7), HalfNormal(1.0), "normal_scale")
    for _ in range(repeats):
        design = np.c_[np.ones(row_count), rng.standard_normal((row_count, 6))]
        scales = np.abs(rng.standard_normal(2))
        beta = np.r_[rng.normal(0, 1.5), scales[0] * rng.standard_t(3, 3), rng.normal(0, scales[1], 3)]
        ranks.append(compute_ranks(JointPrior(INTERCEPT_PRIOR, (student_t, normal)), design, beta, scales, rng))
    return ranks


@parametrize_study(short=40, full=150)
def test_ranks_are_uniform_under_a_hierarchical_prior(repeats):
    assert compute_uniformity_p_value(simulate_hierarchical_ranks(repeats)) > 0.01


@parametrize_study(short=60, full=300)
def test_ranks_are_uniform_under_the_weak_prior(repeats):
    """With 12 rows the classes are often separated."""
    rng, ranks, scales = np.random.default_rng(0), [], np.array([1.0, 1.0, 2.5])
    prior = JointPrior(INTERCEPT_PRIOR, (StudentTPrior(np.arange(1, 4), scales, dof=3),))
    for _ in range(repeats):
        design = np.c_[np.ones(12), rng.standard_normal((12, 3))]
        beta = np.r_[rng.normal(0, 1.5), scales * rng.standard_t(3, 3)]
        ranks.append(compute_ranks(prior, design, beta, np.empty(0), rng))
    assert compute_uniformity_p_value(ranks) > 0.01


@parametrize_study(short=24, full=120)
def test_ranks_are_uniform_for_an_ordinal_model_with_a_spline_and_random_slopes(repeats):
    """The true values are PyMC's draws from the prior."""
    rng, ranks = np.random.default_rng(0), []
    classifier = bc.OrdinalRegression(
        formula="s(x1) + (x2 | site)", prior="shrinkage", priors={"intercept": (0, 1)}, random_state=0
    ).fit(*datasets.make_site_data(40, 5, 3))
    model, names = classifier.fit_.model, classifier.fit_.model.get_traced_names()
    prior_draws = pm.draw([classifier.model_[name] for name in (*names, "y")], repeats, random_seed=0)
    for *values, labels in zip(*prior_draws, strict=True):
        truth = {name: value[None] for name, value in zip(names, values, strict=True)}
        likelihood = build_permuted_likelihood(model, replace(classifier.fit_.rows, y=labels))
        posterior = to_parameters(likelihood, sample_last_draws(likelihood, labels, rng, class_count=3))
        quantities = (
            np.c_[model.compute_summary_draws(draws), draws["beta"][:, 0, ::5]] for draws in (posterior, truth)
        )
        ranks.append(np.less(*quantities).sum(0))
    assert compute_uniformity_p_value(ranks) > 0.01


@pytest.mark.study
def test_ranks_are_not_uniform_without_the_jacobian(monkeypatch):
    compute_logp = JointDensity.logp

    def compute_logp_without_jacobian(self, points):
        scale_ratios = self._compute_scales(self.to_draws(points).hyperparameters)[1]
        normals = self._transform(points, scale_ratios).axis_normals
        variance_ratios = [normals[index].variance_ratio for _, index, _ in self.likelihood.hyperparameter_slices]
        return compute_logp(self, points) - np.log(np.hstack(variance_ratios)).sum(1) / 2

    monkeypatch.setattr(JointDensity, "logp", compute_logp_without_jacobian)
    monkeypatch.setattr(hmc, "_MAX_STEPS", 8)  # bounds the run time as the scales collapse
    assert compute_uniformity_p_value(simulate_hierarchical_ranks(90)) < 1e-4
