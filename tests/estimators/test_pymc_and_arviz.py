"""`idata_` and `model_` are consistent with each other, and work in PyMC and ArviZ."""

import functools

import arviz as az
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc
from bayesclf.results.pymc_model import build_pymc_model

from .. import datasets
from ..helpers import CLASSIFIERS, ROOT, make_data_for

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore:The effect of Potentials", "ignore:Estimated shape parameter"),
]
SAVED_FIT_NAMES = [
    "LogisticRegression-horseshoe",
    "SoftmaxRegression-learn",
    "SoftmaxRegression-student-t",
    "LDA-lkj",
    "QDA-lkj",
]
FIT_NAMES = [estimator_class.__name__ for estimator_class in CLASSIFIERS] + [
    "LogisticRegression-shrinkage",
    *SAVED_FIT_NAMES,
]
every_fit = pytest.mark.parametrize("name", FIT_NAMES)


@functools.cache
def get_fit(name):
    """Return a fit and rows for it. Those that need NUTS come from files, and the others have counts."""
    estimator_class = getattr(bc, name.split("-")[0])
    X, y = make_data_for(estimator_class, 120)
    if name in SAVED_FIT_NAMES:
        return bc.load(ROOT / "tests" / "saved" / "v1" / f"{name}-rows.nc"), X
    params = {"prior": "shrinkage"} if name.endswith("-shrinkage") else {}
    return estimator_class(draws=500, random_state=0, **params).fit(X, y, np.arange(120) % 2 + 1), X


def compute_label_moments(clf, X):
    """Return the mean and variance of each row's label code, under each draw's own parameters."""
    fit = clf.fit_
    if isinstance(clf, bc.LinearProbability):
        return clf.decision_function(X) + 0.5, 1.2 * clf.idata_.posterior["variance"].mean().item() + 0.05
    probabilities, codes = fit.compute_probability_draws(clf.encode(X)).mean(2), fit.model.label_order.argsort()
    return probabilities @ codes, probabilities @ codes**2 - (probabilities @ codes) ** 2


@every_fit
def test_pymc_predicts_new_rows_from_the_posterior(name):
    clf, X = get_fit(name)
    pymc_model, X_new = build_pymc_model(clf.fit_.model, clf.fit_.rows), X[:7]
    assert {variable.name for variable in pymc_model.free_RVs} <= set(clf.idata_.posterior.data_vars)
    pm.set_data(clf.model_data(X_new), model=pymc_model)
    predictive = pm.sample_posterior_predictive(clf.idata_, model=pymc_model, random_seed=0, progressbar=False)
    (mean, variance), labels = (
        compute_label_moments(clf, X_new),
        predictive.posterior_predictive["y"].stack(all=("chain", "draw")),
    )
    assert (np.abs(labels.mean("all") - mean) < 4.5 * np.sqrt((variance + 0.01) / labels.sizes["all"])).all()


@every_fit
def test_pymc_computes_the_same_log_likelihood(name):
    clf, _ = get_fit(name)
    actual = pm.compute_log_likelihood(clf.idata_, model=clf.model_, extend_inferencedata=False, progressbar=False)["y"]
    expected = clf.idata_.log_likelihood["y"]
    if isinstance(clf, bc.LinearProbability):  # whose model is normal
        draws, inputs = clf.idata_.posterior, clf.model_["X"].get_value()
        linear_predictor = 0.5 + draws["beta"].to_numpy() @ inputs.T
        expected = stats.norm.logpdf(
            clf.idata_.observed_data["y"], linear_predictor, draws["sigma"].to_numpy()[..., None]
        )
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in FIT_NAMES if name != "KNN"])
def test_sampler_model_has_the_density_of_the_public_model(name):
    clf, _ = get_fit(name)
    sampler_model = build_pymc_model(clf.fit_.model, clf.fit_.rows, for_sampler=True)
    point = {key: value + 0.1 for key, value in sampler_model.initial_point().items()}
    assert sampler_model.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(
        clf.model_.compile_logp(mode="FAST_COMPILE")(point), rel=1e-10
    )


def test_knn_sampler_model_marginalises_the_public_model_over_k():
    clf, _ = get_fit("KNN")
    marginal = build_pymc_model(clf.fit_.model, clf.fit_.rows, for_sampler=True).compile_logp(mode="FAST_COMPILE")
    joint, (index,) = clf.model_.compile_logp(mode="FAST_COMPILE"), clf.model_.discrete_value_vars
    differences = [
        marginal(point)
        - special.logsumexp([joint(point | {index.name: k}) for k in range(len(clf.fit_.model.k_values))])
        for point in ({"beta_log__": value} for value in (-1.0, 0.0, 1.5))
    ]
    assert np.ptp(differences) < 1e-8


@pytest.mark.parametrize(
    "name",
    [
        "LogisticRegression",
        "LogisticRegression-shrinkage",
        "SoftmaxRegression",
        "SoftmaxRegression-student-t",
        "OrdinalRegression",
        "NaiveBayes",
        "ContingencyTable",
        "KNN",
        "LinearProbability",
    ],
)
def test_log_prior_equals_pymcs_up_to_a_constant(name):
    clf, _ = get_fit(name)
    variables = clf.model_.free_RVs
    names = [v.name for v in variables if v.name not in ("mass", "beta_raw") and v.dtype.startswith("float")]
    log_priors = pm.stats.compute_log_prior(
        clf.idata_, var_names=names, model=clf.model_, extend_inferencedata=False, progressbar=False
    )
    total = sum(
        log_prior.to_numpy().reshape(*log_prior.shape[:2], -1).sum(2) for log_prior in log_priors.data_vars.values()
    )
    assert np.ptp(total - clf.idata_.log_prior["prior"].to_numpy()) < 1e-7


@pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in CLASSIFIERS if estimator_class is not bc.LinearProbability],
)
def test_arviz_runs_predictive_checks_and_power_scaling(estimator_class):
    clf = estimator_class(draws=500, random_state=0).fit(*make_data_for(estimator_class, 100, classes=2))
    tree, variable_name = clf.idata_, next(iter(clf.idata_.posterior.data_vars))
    assert np.isfinite(arviz_stats.psense(tree, var_names=[variable_name])[variable_name]).all()
    assert 0.3 < arviz_stats.loo_pit(tree)["y"].mean() < 0.9
    replicated, observed = tree["posterior_predictive"]["y"], tree["observed_data"]["y"]
    assert replicated.mean().item() == pytest.approx(observed.mean().item(), abs=0.05)
    az.plot_ppc_pava(tree, backend="matplotlib")
    curves = [line.get_xdata() for line in plt.gcf().axes[0].lines]
    expected = replicated.mean(("chain", "draw")).max().item()
    assert any(np.max(x) == pytest.approx(expected) for x in curves)


@pytest.mark.parametrize(
    ("load_data", "prior", "engine"),
    [
        (datasets.load_pima, "normal", "independence"),
        (datasets.load_iris, "normal", "hmc"),
        (datasets.load_pima, "shrinkage", "hmc"),
    ],
)
def test_sample_stats_have_the_hamiltonian_energy(load_data, prior, engine):
    X, y = load_data()
    clf = bc.LogisticRegression(prior=prior, random_state=0).fit(X.iloc[:, : 2 if engine == "independence" else 4], y)
    kinetic = clf.idata_.sample_stats["energy"] + clf.idata_.sample_stats["lp"]
    assert clf.inference_ == engine
    assert kinetic.mean().item() == pytest.approx(clf.fit_.model.draw_size / 2, abs=0.3)
    az.plot_energy(clf.idata_, backend="matplotlib")
    x, density = plt.gcf().axes[-1].lines[0].get_data()
    plotted_sd = np.sqrt(np.cov(x, aweights=density))
    assert plotted_sd == pytest.approx(clf.idata_.sample_stats["energy"].std().item(), rel=0.1)


@pytest.mark.parametrize(
    ("estimator_class", "load_data"),
    [(bc.LDA, datasets.load_iris), (bc.LogisticRegression, datasets.load_breast_cancer)],
)
def test_loo_agrees_with_arviz_on_nearly_certain_rows(estimator_class, load_data):
    X, y = load_data()
    clf = estimator_class(random_state=0).fit(X, y)
    with pytest.warns(bc.ReliabilityWarning) if estimator_class is bc.LogisticRegression else np.errstate():
        actual = clf.loo(refit=False)
    assert actual.elpd == pytest.approx(arviz_stats.loo(clf.idata_).elpd, abs=0.3)
    assert len(actual.high_k) < 0.1 * len(X)
    assert (clf.idata_.log_likelihood["y"].min(("chain", "draw"))[actual.high_k] < -1).all()


def test_bayes_factor_is_the_ratio_of_marginal_likelihoods():
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=100))
    y = 0.3 * x + rng.logistic(size=100) > 0
    intercepts, (slopes, step) = np.linspace(-2, 2, 101), np.linspace(-3, 3, 151, retstep=True)
    log_likelihood = special.log_expit((2 * y - 1) * (intercepts[:, None, None] + slopes[:, None] * x)).sum(-1)
    likelihood = stats.norm.pdf(intercepts, 0, 10) @ np.exp(log_likelihood)
    expected = likelihood @ stats.t.pdf(slopes, 3) * step / likelihood[len(slopes) // 2]
    clf = bc.LogisticRegression(priors={"x0": bc.Prior("StudentT", nu=3)}, random_state=0).fit(x[:, None], y)
    actual = az.bayes_factor(clf.idata_, "coef")["coef"].sel(bf_type="BF10").item()
    assert actual == pytest.approx(expected, rel=0.15)


def test_interval_labels_are_written_to_netcdf(tmp_path):
    X, _ = datasets.load_iris()
    clf = bc.LDA(draws=20).fit(X.iloc[:, :2], pd.cut(X["Petal.Length"], [0, 2, 5, 9]))
    clf.idata_.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert tree["posterior"]["outcome"].to_numpy().tolist() == ["(0, 2]", "(2, 5]", "(5, 9]"]


def test_horseshoe_local_scales_agree_with_nuts():
    X, y = datasets.make_numeric_data(100, 3, seed=1, signal=3)
    clf = bc.LogisticRegression(prior="horseshoe", draws=4000, random_state=0).fit(X, y)
    trace = pm.sample(
        4000, model=clf.model_, nuts_sampler="nutpie", target_accept=0.99, random_seed=0, progressbar=False
    )
    for name in ("local_size", "local_variance"):
        actual, expected = (np.log(data.posterior[name]).mean(("chain", "draw")) for data in (clf.idata_, trace))
        assert_allclose(actual, expected, atol=0.2)
