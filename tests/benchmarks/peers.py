"""Other samplers, given the same design matrix and prior as bayesclf.

Each compiles the model of a fit, and returns two functions: from a seed and a time limit to a trace, and from that to
the `(chain, draw, quantity)` draws that are checked.
"""

import os
import time
from functools import partial

import numpy as np
import pandas as pd

from bayesclf.data.pymc_data import escape_variable_name
from bayesclf.families.categorical import get_contrast_matrix
from bayesclf.families.cumulative import CumulativeFamily
from bayesclf.inference.diagnostics import compute_diagnostics
from bayesclf.priors.horseshoe import HorseshoePrior
from bayesclf.priors.hyperpriors import Rayleigh
from bayesclf.priors.lkj import apply_correlations, list_correlation_updates
from bayesclf.results.pymc_model import build_pymc_model

CHAINS, DRAWS, SEEDS = 4, 1000, 3
LONG_RUN_SECONDS = 3  # a run that takes longer is not repeated with another seed


def _get_target_accept(fit):
    """Return the peers' default, or about the minimum that a horseshoe needs."""
    return 0.95 if any(isinstance(block, HorseshoePrior) for block in fit.model.prior.components) else 0.8


def _extract_summary_draws(fit, trace):
    draws = {name: np.asarray(trace[name], float) for name in fit.model.get_traced_names()}
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}
    return fit.model.compute_summary_draws(flat).reshape(CHAINS, DRAWS, -1)


def _compile_nutpie(specification, names=None, **settings):
    import nutpie

    compiled_model = nutpie.compile_pymc_model(specification, var_names=names)
    settings |= {"draws": DRAWS, "chains": CHAINS, "cores": os.cpu_count(), "progress_bar": False}

    def sample(seed, timeout, **overrides):
        running = nutpie.sample(compiled_model, seed=seed, blocking=False, **settings, **overrides)
        try:
            return running.wait(timeout=timeout).posterior
        except TimeoutError:
            running.cancel()
            raise

    return sample


def prepare_nutpie(fit):
    specification = build_pymc_model(fit.model, fit.rows, for_sampler=True)
    sample = _compile_nutpie(specification, fit.model.get_traced_names(), target_accept=_get_target_accept(fit))
    return sample, partial(_extract_summary_draws, fit)


def _sample_numpyro_prior(block, n_contrasts, scales):
    from numpyro import deterministic, distributions, sample

    shape = (n_contrasts, len(block.columns))
    if not block.hyperparameter_names:
        return sample("shared", distributions.Normal(0, block.scale).expand(shape))
    name = escape_variable_name(block.hyperparameter_names[0])
    if isinstance(block, HorseshoePrior):
        overall = sample(name, distributions.FoldedDistribution(distributions.StudentT(2, 0, block.global_scale)))
        slab = deterministic("slab_scale", sample("slab", distributions.InverseGamma(4, 4 * block.scale**2)) ** 0.5)
        size = sample("size", distributions.HalfNormal().expand(shape[1:]))
        width = overall * size * sample("variance", distributions.InverseGamma(0.5, 0.5).expand(shape[1:])) ** 0.5
        return sample("raw", distributions.Normal().expand(shape)) * slab * width / (slab**2 + width**2) ** 0.5
    hyper = (
        distributions.Weibull(2**0.5 * block.scale, 2)
        if isinstance(block.hyperprior, Rayleigh)
        else distributions.HalfNormal(block.scale)
    )
    scales[name] = sample(name, hyper)
    for index, key in enumerate(map(escape_variable_name, block.hyperparameter_names[1:])):
        count = block.correlation_hyperprior.compute_beta_shapes(index + 1)[index]
        scales[key] = sample(key, distributions.Beta(count, count))
    scale = block.compute_conditional_scale(scales)
    spread = scale**block.centring
    if block.dof == np.inf:
        raw = sample(f"{name} raw", distributions.Normal(0, spread).expand(shape))
    elif n_contrasts == 1:
        raw = sample(f"{name} raw", distributions.StudentT(block.dof, 0, spread[None]))
    else:
        factor = spread[:, None, None] * np.eye(n_contrasts)
        raw = sample(f"{name} raw", distributions.MultivariateStudentT(block.dof, np.zeros(n_contrasts), factor)).T
    return raw * scale ** (1 - block.centring)


def prepare_numpyro(fit):
    """`MCMC.run` compiles anew on each call, so the whole of it is compiled once."""
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    from numpyro import distributions, infer

    model, rows = fit.model, fit.rows
    normal_prior, blocks, n_dense, outcome = (
        model.prior.normal_prior,
        model.prior.components,
        model.design.n_dense,
        model.family,
    )
    order = np.argsort(np.concatenate([block.columns for block in (normal_prior, *blocks)]))

    def specification(inputs, y):
        scales, fixed = (
            {},
            distributions.Normal(normal_prior.mean, normal_prior.scale).expand(
                [model.n_contrasts, len(normal_prior.columns)]
            ),
        )
        parts = [
            numpyro.sample("normal_prior", fixed),
            *(_sample_numpyro_prior(block, model.n_contrasts, scales) for block in blocks),
        ]
        beta = numpyro.deterministic(
            "beta",
            jax.numpy.hstack(
                apply_correlations(parts, list(list_correlation_updates((normal_prior, *blocks), scales)))
            )[:, order],
        )
        eta = beta[:, :n_dense] @ inputs["X"].T
        if "levels" in inputs:
            eta += (beta[:, inputs["levels"]] * inputs.get("slopes", 1)).sum(-1)
        if isinstance(outcome, CumulativeFamily):
            labels = distributions.OrderedLogistic(
                eta[0], outcome.compute_cut_points(beta[0, outcome.get_increment_slice(n_dense)])
            )
        elif model.n_contrasts == 1:
            labels = distributions.Bernoulli(logits=eta[0])
        else:
            labels = distributions.Categorical(logits=(get_contrast_matrix(outcome.n_classes) @ eta).T)
        numpyro.factor("y", labels.log_prob(y) if rows.weight is None else rows.weight * labels.log_prob(y))

    inputs = {name: np.ascontiguousarray(values) for name, values in model.build_pymc_data(rows).items()}
    y = outcome.ranks[rows.labels] if isinstance(outcome, CumulativeFamily) else rows.labels

    def chain(key):
        is_small = model.n_contrasts * len(model.design) < 100
        kernel = infer.NUTS(specification, dense_mass=is_small, target_accept_prob=_get_target_accept(fit))
        sampler = infer.MCMC(kernel, num_warmup=DRAWS, num_samples=DRAWS, progress_bar=False)
        sampler.run(key, inputs, y)
        return sampler.get_samples()

    def keys(seed):
        return jax.random.split(jax.random.PRNGKey(seed), CHAINS)

    compiled_model = jax.pmap(chain).lower(keys(0)).compile()
    return lambda seed, _: jax.block_until_ready(compiled_model(keys(seed))), partial(_extract_summary_draws, fit)


def prepare_bambi(table, formula, family):
    """Bambi has its own priors, and its group effects are uncorrelated. The groups' own effects are not checked."""
    import bambi

    table, label = table.loc[table.index.repeat(table.get("Freq", 1))], formula.split()[0]
    if family == "cumulative" and table[label].dtype.kind == "i":
        table[label] = pd.Categorical(table[label], ordered=True)
    formula = formula.replace("cbind(incidence, size - incidence)", "p(incidence, size)")
    model = bambi.Model(formula, table, family=family)
    model.build()
    names = [variable.name for variable in model.backend.model.free_RVs]
    names = [name for name in names if "|" not in name or name.endswith("_sigma")]

    def extract_draws(trace):
        return np.dstack([trace[name].to_numpy().reshape(CHAINS, DRAWS, -1) for name in names])

    return _compile_nutpie(model.backend.model, names), extract_draws


def compile_peer(peer, *arguments):
    """Return a peer's two functions, and the CPU seconds that it takes to compile once any caches on disk are warm."""
    for _ in range(1 if peer is prepare_numpyro else 2):
        start = time.process_time()
        sample, extract_draws = peer(*arguments)
    return sample, extract_draws, time.process_time() - start


def time_peer(sample, extract_draws, compile_seconds, best, timeout):
    """Return the mean CPU seconds of sampling alone and in total, and the mean of the smallest bulk ESS.

    The total includes compilation and bayesclf's convergence check. A peer gets no further seed while it has under
    half of the `best` ESS per second so far.
    """
    runs = []
    for seed in range(SEEDS):
        start = time.process_time()
        trace, sampling = sample(seed, timeout), time.process_time() - start
        ess = compute_diagnostics(extract_draws(trace), {}).ess_bulk.min()
        runs.append([sampling, compile_seconds + time.process_time() - start, ess])
        if sampling > LONG_RUN_SECONDS or (ess / np.array(runs[-1][:2]) < best / 2).all():
            break
    return np.mean(runs, axis=0)
