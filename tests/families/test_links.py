"""The built-in links, and a link defined outside the package. `write_r_links.R` writes the expected values."""

import json
import pickle
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc
from bayesclf.families.base import ALL_ROWS, Response
from bayesclf.families.bernoulli import BernoulliFamily
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood

from .. import datasets
from ..helpers import assert_matches_reference, disable_approximations, render_report


class LogLog(bc.Link):
    name = "loglog"

    def compute_log_tails(self, predictor):
        hazard = np.exp(-predictor.clip(-700, 700))
        return -hazard, np.log(-np.expm1(-hazard))

    def compute_log_density(self, predictor):
        hazard = np.exp(-predictor.clip(-700, 700))
        return -predictor - hazard, hazard - 1

    def build_log_tails(self, predictor):
        return -pm.math.exp(-predictor), pm.math.log1mexp(-pm.math.exp(-predictor))


R_RESULTS = json.loads(Path(__file__).with_name("r_links.json").read_text())
LINKS = {"probit": "probit", "cloglog": "cloglog", "loglog": LogLog()}
DISTRIBUTIONS = {"probit": stats.norm, "cloglog": stats.gumbel_l, "loglog": stats.gumbel_r}
INVERSE_LINKS = {name: distribution.cdf for name, distribution in DISTRIBUTIONS.items()}
each_link = pytest.mark.parametrize("link", LINKS)
each_built_in_link = pytest.mark.parametrize("link", ["probit", "cloglog"])
each_binary_case = pytest.mark.parametrize(
    ("link", "positive"), [("probit", 1), ("cloglog", 1), ("cloglog", 0), ("loglog", 0)]
)
each_family = pytest.mark.parametrize(
    ("estimator_class", "class_count"),
    [(bc.LogisticRegression, 2), (bc.OrdinalRegression, 4)],
    ids=["binary", "ordinal"],
)


def get_link(name):
    return bc.LogisticRegression(link=LINKS[name]).get_link()


def make_threshold_family(link, class_count, direction):
    """With three classes, it has the likelihood of the rows of an ordinal model."""
    return BernoulliFamily(class_count, link=get_link(link), direction=direction)


def make_data(class_count, row_count=200, missing_fraction=0.0):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((row_count, 2)), columns=["a", "b"])
    y = np.digitize(X["a"] + rng.standard_normal(row_count), np.linspace(-1.5, 1.5, class_count + 1)[1:-1])
    return X.mask(rng.random(X.shape) < missing_fraction).assign(site=np.arange(row_count) % 7), y


@cache
def sample_binary_posterior(link, positive):
    X, y = make_data(2, 1000)
    return bc.LogisticRegression(link=LINKS[link], positive=positive, prior="normal", random_state=0).fit(
        X[["a", "b"]], y
    )


NEW_ROWS = pd.DataFrame({"a": [-1.0, 0, 1, 2], "b": [0.0, 1, 0, -1]})


@each_binary_case
def test_predict_proba_is_the_mean_over_draws(link, positive):
    clf = sample_binary_posterior(link, positive)
    expected = clf.predict_proba_draws(NEW_ROWS).mean(("chain", "draw"))
    assert_allclose(disable_approximations(clf).predict_proba(NEW_ROWS), expected, rtol=1e-10)
    assert_allclose(clf.predict_proba(NEW_ROWS), expected, rtol=0.01)


@each_binary_case
def test_predict_proba_is_the_mean_inverse_link_of_the_reported_draws(link, positive):
    clf = disable_approximations(sample_binary_posterior(link, positive))
    draws = clf.idata_.posterior
    predictors = draws["intercept"].to_numpy()[..., None] + draws["coef"].to_numpy() @ NEW_ROWS.to_numpy().T
    assert_allclose(clf.predict_proba(NEW_ROWS)[:, positive], INVERSE_LINKS[link](predictors).mean((0, 1)), rtol=1e-10)


def test_probit_posterior_recovers_the_true_coefficients():
    clf = sample_binary_posterior("probit", 1)
    summary = clf.summary()
    assert clf.converged_
    assert (abs(summary["estimate"] - [0, 1, 0]) < 3 * summary["sd"]).all()


@each_binary_case
def test_decision_function_is_the_log_odds_under_any_link(link, positive):
    clf = sample_binary_posterior(link, positive)
    assert_allclose(special.expit(clf.decision_function(NEW_ROWS)), clf.predict_proba(NEW_ROWS)[:, 1])


@each_link
def test_ordinal_predict_proba_is_the_mean_inverse_link_of_the_reported_draws(link):
    X, y = make_data(4)
    clf = bc.OrdinalRegression(link=LINKS[link], prior="normal", random_state=0).fit(X[["a", "b"]], y)
    draws = clf.idata_.posterior
    predictors = draws["coef"].to_numpy() @ NEW_ROWS.to_numpy().T
    expected = INVERSE_LINKS[link](draws["cut_point"].to_numpy()[:, :, None] - predictors[..., None]).mean((0, 1))
    assert_allclose(disable_approximations(clf).predict_proba(NEW_ROWS).cumsum(1)[:, :-1], expected, rtol=1e-10)
    assert_allclose(clf.predict_proba(NEW_ROWS).cumsum(1)[:, :-1], expected, rtol=0.01)


@each_binary_case
def test_classical_fit_equals_glm(link, positive):
    coefficients, standard_errors, deviances = R_RESULTS[link]["glm"][positive].values()
    formula = "age + smoke + offset(lwt / 500)"
    clf = bc.LogisticRegression(formula=formula, link=LINKS[link], positive=positive, inference="classical")
    summary = clf.fit(*datasets.load_birthwt()).summary()
    assert_allclose(summary["estimate"], coefficients, rtol=1e-6)
    assert_allclose(summary["sd"], standard_errors, rtol=1e-6)
    assert_allclose(-2 * clf.goodness_of_fit()[["log_likelihood", "null_log_likelihood"]], deviances, atol=1e-6)


@each_link
def test_classical_ordinal_fit_equals_clm(link):
    data = datasets.load_housing()
    clf = bc.OrdinalRegression(formula="Sat ~ Infl + Cont", link=LINKS[link], inference="classical")
    summary = clf.fit(data, sample_weight=data["Freq"]).summary()
    terms = ["Low|Medium", "Medium|High", "Infl[Low]", "Infl[Medium]", "Cont[Low]"]
    assert_allclose(summary.loc[terms, ["estimate", "sd"]].T, list(R_RESULTS[link]["clm"].values()), rtol=1e-6)


MODELS = {  # the estimator, the number of classes, the fraction of missing values, and the formula
    "binary": (bc.LogisticRegression, 2, 0, "a + offset(b)"),
    "binary-missing": (bc.LogisticRegression, 2, 0.2, "a + b"),
    "ordinal": (bc.OrdinalRegression, 5, 0, "a + offset(b)"),
    "ordinal-two-levels": (bc.OrdinalRegression, 2, 0, "a + b"),
    "ordinal-missing": (bc.OrdinalRegression, 4, 0.2, "a + b"),
    "ordinal-groups": (bc.OrdinalRegression, 4, 0, "a + (1 | site)"),
}


@pytest.fixture(scope="module", params=MODELS)
def map_fit(request):
    """Return a MAP fit with the asymmetric link, its likelihood, and its mode as a point."""
    estimator_class, class_count, missing_fraction, formula = MODELS[request.param]
    X, y = make_data(class_count, 80, missing_fraction)
    clf = estimator_class(formula=formula, link=LINKS["cloglog"], positive=0, prior="normal", inference="map")
    fit = clf.fit(X, y, 1 + np.arange(80) % 2).fit_
    likelihood = build_in_memory_likelihood(fit.model.design, fit.model.family, fit.rows)
    return clf, likelihood, fit.estimate["beta"].reshape(1, -1)


def test_gradient_equals_finite_differences(map_fit):
    _, likelihood, mode = map_fit
    point, steps = mode + 0.1, 1e-6 * np.eye(mode.size)
    forward, backward = (likelihood.compute_derivatives(point + sign * steps, False)[0] for sign in (1, -1))
    expected = (forward - backward) / 2e-6
    assert_allclose(likelihood.compute_derivatives(point, False).gradient, expected, atol=1e-6)
    assert_allclose(likelihood.make_gradient_function()(point)[0], expected, atol=1e-3)


def test_interpolated_log_likelihood_equals_the_exact_one(map_fit):
    _, likelihood, mode = map_fit
    points = mode + np.linspace(-2, 2, 9)[:, None]
    assert_allclose(likelihood.logp(points), likelihood.compute_derivatives(points, False)[0], rtol=1e-7)


def test_hessian_equals_finite_differences(map_fit):
    clf, _, mode = map_fit
    design = clf.fit_.model.design.with_covariate_shift(None)  # the covariate model's term has a Gauss-Newton Hessian
    likelihood = build_in_memory_likelihood(design, clf.fit_.model.family, clf.fit_.rows)
    _, gradient, hessian = likelihood.compute_derivatives(mode, True)
    gradients = [likelihood.compute_derivatives(mode + step, False).gradient for step in 1e-7 * np.eye(mode.size)]
    # The Hessian omits the gradient's term on the diagonal of the log increments.
    is_increment = np.zeros(mode.size)
    is_increment[likelihood.n_dense - len(clf.classes_) + 2 : likelihood.n_dense] = 1
    assert_allclose(
        hessian @ np.eye(mode.size) - np.diag(is_increment * gradient), (gradient - gradients) / 1e-7, atol=1e-3
    )


def test_pymc_log_likelihood_equals_the_fast_one(map_fit):
    clf, likelihood, mode = map_fit
    model = pm.do(clf.model_, {"beta": mode})
    actual = pm.logp(model["y"], model.rvs_to_values[model["y"]]).sum() + sum(model.potentials)
    assert actual.eval(mode="FAST_COMPILE") == pytest.approx(likelihood.logp(mode)[0], rel=1e-8)


@pytest.mark.parametrize("log_odds", [-300.0, -3.0, 0.0, 0.5, 300.0])
@each_link
def test_compute_predictor_inverts_the_log_odds(link, log_odds):
    log_cdf, log_sf = get_link(link).compute_log_tails(get_link(link).compute_predictor(np.array([log_odds])))
    assert log_cdf - log_sf == pytest.approx(log_odds, abs=1e-9)


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.OrdinalRegression])
def test_generic_likelihood_reproduces_the_fast_paths_of_the_logit(estimator_class):
    class GenericLogit(type(estimator_class().get_link())):
        is_logit = False

    X, y = make_data(2 if estimator_class is bc.LogisticRegression else 4, missing_fraction=0.1)
    generic, fast = (estimator_class(link=link, inference="map").fit(X, y) for link in (GenericLogit(), "logit"))
    assert_allclose(generic.predict_proba(X), fast.predict_proba(X), atol=1e-7)


def test_dask_fit_equals_the_fit_in_memory():
    X, y = make_data(4)
    partitions = dd.from_pandas(X.assign(y=y), npartitions=2)
    clf = bc.OrdinalRegression(formula="a + offset(b)", link=LINKS["cloglog"], inference="classical")
    expected = clf.fit(X, y).summary()
    assert_allclose(clf.fit(partitions[list(X)], partitions["y"]).summary(), expected, atol=1e-6)


@each_binary_case
def test_stepwise_criterion_uses_the_link(link, positive):
    X, y = make_data(2)
    clf = bc.LogisticRegression(link=LINKS[link], positive=positive, inference="classical")
    result = bc.stepwise(X, y, classifier=clf)
    assert result.path["criterion"].iloc[-1] == pytest.approx(result.classifier.goodness_of_fit()["aic"])


def test_odds_ratios_raise_without_the_logit():
    with pytest.raises(bc.UnavailableError, match=r"require link='logit'.*link='probit'"):
        sample_binary_posterior("probit", 1).odds_ratios()


def test_more_than_two_classes_raise_without_the_logit():
    with pytest.raises(bc.DataError, match=r"link='probit'.*3 classes"):
        bc.LogisticRegression(link="probit").fit(*make_data(3))


def test_softmax_regression_raises_without_the_logit():
    with pytest.raises(ValueError, match=r"SoftmaxRegression requires link='logit', not 'probit'"):
        bc.SoftmaxRegression(link="probit").fit(*make_data(2))


@pytest.mark.parametrize("link", ["identity", None, LogLog, ["logit"]])
def test_unknown_link_raises(link):
    with pytest.raises(ValueError, match=r"link.*'logit'"):
        bc.LogisticRegression(link=link).fit(*make_data(2))


def test_save_raises_on_a_custom_link(tmp_path):
    with pytest.raises(bc.StorageError, match=r"LogLog\(\).*without code"):
        bc.save(sample_binary_posterior("loglog", 0), tmp_path / "fit.nc")


def test_pickle_keeps_a_custom_link():
    clf = sample_binary_posterior("loglog", 0)
    assert_allclose(pickle.loads(pickle.dumps(clf)).predict_proba(NEW_ROWS), clf.predict_proba(NEW_ROWS))


@each_built_in_link
def test_log_tails_and_density_equal_scipy(link):
    predictors, distribution = np.linspace(-40, 40, 161), DISTRIBUTIONS[link]
    expected = distribution.logcdf(predictors), distribution.logsf(predictors)
    assert_allclose(get_link(link).compute_log_tails(predictors), expected, rtol=1e-11, atol=1e-15)
    assert_allclose(get_link(link).compute_log_density(predictors)[0], distribution.logpdf(predictors))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("class_count", [2, 3])
@each_built_in_link
def test_likelihood_is_finite_at_extreme_predictors(link, class_count, direction):
    family = make_threshold_family(link, class_count, direction)
    labels = np.tile(np.arange(class_count), 2)
    predictors = (np.repeat([-40.0, 40.0], class_count) - np.arange(class_count - 1)[:, None])[None]
    response = Response(labels, np.ones(len(labels)), class_count)
    results = [
        *family.compute_derivatives(predictors, response, ALL_ROWS, True),
        family.compute_log_probabilities(predictors),
        family.make_score_function(response, ALL_ROWS)(predictors.astype(np.float32)),
    ]
    assert all(np.isfinite(values).all() for values in results)


@each_built_in_link
@given(seed=st.integers(0, 1000), class_count=st.integers(2, 3), direction=st.sampled_from([1, -1]))
def test_interpolated_probabilities_and_scores_equal_the_exact_ones(link, seed, class_count, direction):
    rng, family = np.random.default_rng(seed), make_threshold_family(link, class_count, direction)
    predictors = (
        rng.standard_t(2, (3, 1, 500)).clip(-40, 40) - rng.uniform(0.05, 2) * np.arange(class_count - 1)[:, None]
    )
    response = Response(rng.integers(class_count, size=500), np.ones(500), class_count)
    log_likelihoods, scores = family.compute_scores(predictors, response.labels)
    errors = abs(family.compute_label_probabilities(predictors, response) - np.exp(log_likelihoods))
    assert (errors <= np.minimum(1e-5 * np.exp(log_likelihoods), 1e-9)).all()
    assert_allclose(family.make_mixture_function(response)(predictors)[1], scores, rtol=1e-3, atol=2e-4)
    # The float32 gradient only proposes moves. Its rounding error of 1e-7 is divided by probabilities down to 1e-5.
    assert_allclose(family.make_score_function(response, ALL_ROWS)(predictors), scores, rtol=3e-2, atol=2e-4)


@each_link
def test_unit_is_the_ratio_of_densities_at_the_median(link):
    distribution = DISTRIBUTIONS[link]
    assert get_link(link).unit == pytest.approx(stats.logistic.pdf(0) / distribution.pdf(distribution.median()))


@pytest.mark.parametrize("prior", ["weak", "shrinkage", "normal"])
def test_default_prior_shrinks_predictions_as_under_the_logit(prior):
    X, y = make_data(2, 16)
    logit, probit = (
        bc.LogisticRegression(formula="a + b + (1 | site)", link=link, prior=prior, inference="map").fit(X, y)
        for link in ("logit", "probit")
    )
    assert_allclose(probit.predict_proba(X), logit.predict_proba(X), atol=0.04)


def test_explicit_prior_scale_is_on_the_scale_of_the_link():
    clf = bc.LogisticRegression(link="probit", prior_scale=2, inference="map").fit(*make_data(2))
    assert clf.fit_.model.prior.scale[1:].tolist() == [2, 2, 2]


@cache
def fit_full_model(link, estimator_class, class_count):
    """Return a posterior with a smooth, groups and missing values, and its data."""
    X, y = make_data(class_count, 120, 0.05)
    settings = {"link": link, "positive": 0, "draws": 200, "random_state": 0}
    return estimator_class(formula="s(a) + b + (1 | site)", inference="laplace", **settings).fit(X, y), X, y


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The Laplace approximation")
@each_family
@each_built_in_link
def test_saved_fit_keeps_its_link(link, estimator_class, class_count, tmp_path):
    clf, X, _ = fit_full_model(link, estimator_class, class_count)
    bc.save(clf, tmp_path / "fit.nc")
    assert_allclose(bc.load(tmp_path / "fit.nc").predict_proba(X), clf.predict_proba(X))


@each_binary_case
def test_explanations_sum_to_the_link_of_the_prediction(link, positive):
    clf = sample_binary_posterior(link, positive)
    totals = bc.explain(clf, NEW_ROWS)["estimate"].groupby("row").sum()
    assert_allclose(INVERSE_LINKS[link](totals), clf.predict_proba(NEW_ROWS)[:, positive])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The Laplace approximation")
@each_family
def test_report_names_the_link_and_not_the_log_odds(estimator_class, class_count, tmp_path):
    _, html = render_report(*fit_full_model("cloglog", estimator_class, class_count), tmp_path)
    assert "cloglog" in html
    assert "Odds ratios" not in html


@pytest.mark.reference
@each_family
@each_built_in_link
def test_posterior_agrees_with_nuts(link, estimator_class, class_count, load_nuts_reference):
    X, y = make_data(class_count, 42)
    clf = estimator_class(formula="a + (1 | site)", link=link, positive=0, draws=2000, random_state=0).fit(X, y)
    assert_matches_reference(clf, load_nuts_reference(f"{link}-{class_count}-classes", clf, X, y, 1000))
