"""`sample_prior`, `prior_predictive` and the `prior` group of `idata_`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesclf as bc
from bayesclf.models.generative.discriminant import LKJ_ETA, LKJ_SCALE
from bayesclf.results.pymc_model import build_pymc_model

from ..helpers import EXACT_CLASSIFIERS, make_data_for

MIN_P_VALUE = 1e-4  # of a Kolmogorov-Smirnov test; each seeded test makes up to a few hundred


def make_data(row_count=60):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(50, 10, row_count), "z": rng.normal(3, 2, row_count)})
    data["g"], data["f"] = np.resize(list("abcd"), row_count), np.resize(list("abcdefghijk"), row_count)
    return data.assign(y=rng.integers(0, 2, row_count), level=rng.integers(0, 3, row_count))


def assert_distribution(draws, distribution):
    assert stats.kstest(np.ravel(draws), distribution.cdf).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (bc.Prior("Normal", mu=1, sigma=2), stats.norm(1, 2)),
        (bc.Prior("StudentT", nu=3, mu=1, sigma=2), stats.t(3, 1, 2)),
        (bc.Prior("Cauchy", alpha=1, beta=2), stats.cauchy(1, 2)),
        (bc.Prior("Laplace", mu=1, b=2), stats.laplace(1, 2)),
    ],
)
def test_coefficient_in_an_interaction_has_its_stated_prior(prior, expected):
    classifier = bc.LogisticRegression(formula="y ~ x * z", priors={"x": prior}, random_state=0)
    assert_distribution(classifier.sample_prior(make_data(12)).prior["coef"].sel(term="x"), expected)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (bc.Prior("HalfNormal", sigma=2), stats.halfnorm(scale=2)),
        (bc.Prior("HalfStudentT", nu=3, sigma=2), abs(2 * stats.make_distribution(stats.t)(df=3))),
        (bc.Prior("HalfCauchy", beta=2), stats.halfcauchy(scale=2)),
        (bc.Prior("Exponential", lam=2), stats.expon(scale=0.5)),
        (bc.Prior("Gamma", alpha=3, beta=2), stats.gamma(3, scale=0.5)),
    ],
)
def test_group_sd_has_its_stated_prior(prior, expected):
    classifier = bc.LogisticRegression(formula="y ~ (1 | g)", priors={"sd(1|g)": prior}, random_state=0)
    draws = classifier.sample_prior(make_data(12)).prior
    assert_distribution(draws["sd(1|g)"], expected)
    assert_distribution(draws["1|g"] / draws["sd(1|g)"], stats.norm())


def test_correlated_effects_have_the_lkj_marginal_and_their_correlation():
    priors = {"cor(1, x|g)": bc.Prior("LKJ", eta=3)}
    classifier = bc.LogisticRegression(formula="y ~ (x + z | g)", priors=priors, random_state=0)
    draws = classifier.sample_prior(make_data(12)).prior
    correlation = draws["cor(x, z|g)"]
    assert_distribution(correlation, stats.beta(3.5, 3.5, loc=-1, scale=2))  # eta - 1 + size / 2
    first, second = (draws[f"{name}|g"] / draws[f"sd({name}|g)"] for name in "xz")
    assert_distribution((second - correlation * first) / np.sqrt(1 - correlation**2), stats.norm())


def test_prior_with_a_tiny_gamma_shape_has_finite_draws():
    priors = {"sd(1|g)": bc.Prior("Gamma", alpha=0.001, beta=0.001)}
    draws = bc.LogisticRegression(formula="y ~ (1 | g)", priors=priors, random_state=0).sample_prior(make_data(12))
    assert all(np.isfinite(values).all() for values in draws.prior.data_vars.values())


@pytest.mark.long
@pytest.mark.parametrize(
    "classifier",
    [
        bc.LogisticRegression(formula="y ~ s(x) + f + z + (z | g)", exposure="z"),
        bc.LogisticRegression(formula="y ~ x + z", prior="horseshoe"),
        bc.SoftmaxRegression(formula="level ~ x + z", prior="shrinkage"),
        bc.OrdinalRegression(formula="level ~ x + f", prior="weak", link="probit"),
    ],
    ids=["terms", "horseshoe", "softmax", "ordinal"],
)
def test_draws_agree_with_pymc(classifier):
    import pymc as pm

    actual = classifier.set_params(random_state=0).sample_prior(make_data()).prior
    model, rows, _ = classifier._build_prior_model(make_data(), None, None, None)
    pymc_model = build_pymc_model(model, rows)
    names = [name for name in actual.data_vars if name in pymc_model]
    assert {variable.name for variable in pymc_model.free_RVs} <= set(names)
    pymc_draws = pm.draw([pymc_model[name] for name in names], 2000, random_seed=0, mode="FAST_COMPILE")
    for name, expected in zip(names, pymc_draws, strict=True):
        assert stats.ks_2samp(actual[name][0], expected, method="asymp").pvalue.min() > MIN_P_VALUE, name


def test_contrasts_of_a_student_t_column_are_multivariate_t():
    classifier = bc.SoftmaxRegression(formula="level ~ x", prior="student_t", random_state=0)
    draws = classifier.sample_prior(make_data(12)).prior["beta_heavy"].to_numpy()
    assert_distribution(((draws / 2.5) ** 2).mean(-1), stats.f(2, 7))


def test_prior_predictive_labels_follow_the_draws():
    data = make_data(12)
    tree = bc.LogisticRegression(formula="y ~ x", positive=0, random_state=0).sample_prior(data)
    log_odds = tree.prior["intercept"].to_numpy()[..., None] + tree.prior["coef"].to_numpy() * data["x"].to_numpy()
    probabilities, is_positive = special.expit(log_odds), tree.prior_predictive["y"].to_numpy() == 0
    for is_selected in (log_odds > 1, log_odds < -1):
        assert is_positive[is_selected].mean() == pytest.approx(probabilities[is_selected].mean(), abs=0.005)


def test_prior_before_fit_is_the_prior_of_the_fit():
    data, classifier = make_data(), bc.OrdinalRegression(formula="level ~ x + f", inference="map", random_state=0)
    before = classifier.sample_prior(data, draws=20)
    assert not hasattr(classifier, "classes_")
    with pytest.warns(bc.ReliabilityWarning, match="learned scale"):
        after = classifier.fit(data).sample_prior(draws=20)
    assert all(before.prior[name].identical(after.prior[name]) for name in ("cut_point", "coef", "sd(f)"))
    assert before.prior_predictive["y"].identical(after.prior_predictive["y"])


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_idata_has_a_prior_with_the_variables_of_the_posterior():
    classifier = bc.LogisticRegression(formula="y ~ s(x) + (1 | g)", inference="laplace", draws=20, random_state=0)
    idata = classifier.fit(make_data()).idata_
    assert list(idata.prior.data_vars) == list(idata.posterior.data_vars)
    idata.update(classifier.sample_prior(draws=30))
    assert classifier.idata_.prior_predictive["y"].shape == (1, 30, 60)


@pytest.mark.parametrize(
    ("classifier", "classes", "dim", "expected"),
    [
        (bc.SoftmaxRegression(), ["c", "a", "b"], "outcome", ["a", "b", "c"]),
        (bc.SoftmaxRegression(formula="absent ~ x"), None, "outcome", [0, 1]),
        (bc.OrdinalRegression(order=["low", "mid", "high"]), None, "cut", ["low|mid", "mid|high"]),
    ],
)
def test_classes_without_labels(classifier, classes, dim, expected):
    tree = classifier.sample_prior(make_data()[["x"]], classes=classes, draws=5)
    assert tree.prior[dim].to_numpy().tolist() == expected
    assert set(tree.children) == {"prior", "prior_predictive"}


def test_rows_with_missing_values_and_counts():
    data = make_data().assign(count=2)
    data.loc[:5, "x"] = np.nan
    tree = bc.LogisticRegression(formula="y ~ x + z").sample_prior(data, sample_weight="count", draws=5)
    assert_array_equal(tree.observed_data["y"], data["y"].repeat(2))
    assert tree.prior_predictive["y"].shape == (1, 5, 120)


def test_regression_without_training_rows_samples_its_prior():
    data = make_data()
    classifier = bc.LogisticRegression(formula="y ~ x", inference="map", random_state=0).fit(data)
    without_rows = classifier.copy_with_fit(classifier.fit_.without_rows())
    assert_allclose(without_rows.prior_predictive(data, 5), classifier.prior_predictive(draws=5))


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.GAM, *EXACT_CLASSIFIERS])
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_other_classifiers_have_the_variables_of_the_posterior(estimator_class):
    X, y = make_data_for(estimator_class, 40, classes=2)
    classifier = estimator_class(draws=10, random_state=0)
    prior = classifier.sample_prior(X, y, draws=10).prior
    assert list(prior.data_vars) == list(classifier.fit(X, y).idata_.posterior.data_vars)
    assert all(np.isfinite(values).all() for values in prior.data_vars.values())


@pytest.mark.long
def test_lkj_discriminant_draws_its_prior_without_nuts(monkeypatch):
    monkeypatch.delattr("bayesclf.estimators.generative.fit_nuts")
    data = make_data()
    prior = bc.QDA(prior="lkj", random_state=0).sample_prior(data[["x", "z"]], data["y"], draws=200).prior
    assert_distribution(prior["share"].sel(outcome=0), stats.uniform())
    first_sd, covariance_entry, residual_sd = prior["factor_0"].to_numpy()[0].T
    assert_distribution(first_sd, stats.halfnorm(scale=LKJ_SCALE))
    assert_distribution(covariance_entry / np.hypot(covariance_entry, residual_sd), stats.beta(LKJ_ETA, LKJ_ETA, -1, 2))


@pytest.mark.parametrize(
    ("classifier", "arguments", "error", "message"),
    [
        (bc.LDA(), {}, bc.DataError, "prior of LDA depends on the labels"),
        (bc.LogisticRegression(inference="classical"), {}, bc.UnavailableError, "needs a prior"),
        (bc.LogisticRegression(), {"classes": [1, 1]}, bc.DataError, "distinct labels"),
        (bc.LogisticRegression(), {"classes": [0, 1], "y": [0, 1, 0]}, ValueError, "y and classes"),
    ],
)
def test_invalid_arguments(classifier, arguments, error, message):
    with pytest.raises(error, match=message):
        classifier.sample_prior([[0], [1], [2]], **arguments)


@pytest.mark.parametrize("settings", [{"prior": "shrinkage"}, {"priors": {"x": bc.Prior("Cauchy", alpha=0, beta=1)}}])
def test_prior_draws_that_mislead_arviz_are_left_out_of_idata_and_come_with_a_warning(settings):
    classifier = bc.LogisticRegression(formula="y ~ x", random_state=0, **settings).fit(make_data())
    assert "prior" not in classifier.idata_
    with pytest.warns(bc.ReliabilityWarning, match="bayes_factor=True"):
        classifier.sample_prior(draws=10)


def test_a_positive_class_needs_labels_or_classes():
    clf, X = bc.LogisticRegression(positive="no"), [[0], [1], [3], [4]]
    with pytest.raises(bc.DataError, match="Pass y or classes"):
        clf.sample_prior(X)
    assert clf.sample_prior(X, classes=["no", "yes"], draws=2).prior.attrs["event"] == "no"
