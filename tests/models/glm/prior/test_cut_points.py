"""A cut point is a key of `priors`."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesclf as bc
from bayesclf import Prior

from ....helpers import assert_matches_reference, parametrize_study, render_report
from ..posterior.test_joint_density import (
    build_permuted_likelihood,
    compute_uniformity_p_value,
    sample_last_draws,
    to_parameters,
)

# Of the five cut points, one is between the named ones and one is above them.
PRIORS = {
    "0|1": Prior("Normal", mu=-0.5, sigma=0.7),
    "2|3": Prior("StudentT", nu=4),
    "3|4": Prior("Cauchy", alpha=1, beta=0.5),
}
DISTRIBUTIONS = [stats.norm(-0.5, 0.7), stats.t(4), stats.cauchy(1, 0.5)]
SLOPE_SD = 0.4


def make_data(row_count=60, class_count=6):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(2, 1.5, row_count)})
    return X, pd.qcut(0.5 * X["x"] + rng.logistic(size=row_count), class_count, labels=False).to_numpy()


def make_classifier(**settings):
    return bc.OrdinalRegression(priors=PRIORS | {"x": (0, SLOPE_SD)}, random_state=0, **settings)


def draw_by_rejection(count, rng):
    """Return `(draw, summary row)` values from the prior of `make_classifier` under the logit, without the package."""
    named = np.column_stack([distribution.rvs(5 * count, random_state=rng) for distribution in DISTRIBUTIONS])
    first, third, fourth = named[(np.diff(named) > 0).all(1)][:count].T
    fifth = fourth + rng.lognormal(np.log(4 / 6), 1.5, count)
    return np.c_[first, rng.uniform(first, third), third, fourth, fifth, rng.normal(0, SLOPE_SD, count)]


@pytest.fixture(scope="module")
def classifier():
    return make_classifier().fit(*make_data())


def test_prior_draws_equal_rejection_sampling(classifier):
    prior = classifier.sample_prior().prior
    actual, expected = np.c_[prior["cut_point"][0], prior["coef"][0]], draw_by_rejection(4000, np.random.default_rng(0))
    assert stats.ks_2samp(*(np.c_[draws, np.diff(draws)] for draws in (actual, expected))).pvalue.min() > 0.001


def test_equal_priors_give_order_statistics():
    priors = {f"{level}|{level + 1}": (1, 2) for level in range(11)}
    prior = bc.OrdinalRegression(priors=priors, random_state=0).sample_prior(*make_data(24, 12), draws=1000).prior
    for rank, draws in enumerate(stats.norm(1, 2).cdf(prior["cut_point"][0]).T, 1):
        assert stats.kstest(draws, stats.beta(rank, 12 - rank).cdf).pvalue > 0.001


def test_posterior_equals_importance_sampling_from_the_prior():
    X, y = make_data(12)
    draws = draw_by_rejection(100_000, np.random.default_rng(0))
    edges, predictors = (
        np.pad(draws[:, :5], [(0, 0), (1, 1)], constant_values=(-1e9, 1e9)),
        draws[:, 5:] * X["x"].values,
    )
    weights = (special.expit(edges[:, y + 1] - predictors) - special.expit(edges[:, y] - predictors)).prod(1)
    mean = np.average(draws, 0, weights)
    sd, fit = np.sqrt(np.average((draws - mean) ** 2, 0, weights)), make_classifier().fit(X, y)
    assert fit.inference_ == "hmc"
    assert_allclose((fit.summary()["estimate"] - mean) / sd, 0, atol=0.08)
    assert_allclose(fit.summary()["sd"], sd, rtol=0.08)


def test_gradient_equals_finite_differences(classifier):
    prior, point = classifier.fit_.model.prior.cut_points, classifier.fit_.draws["beta"][0]
    steps = 1e-6 * np.eye(point.size)
    expected = (prior.compute_potential(point + steps) - prior.compute_potential(point - steps)) / 2e-6
    assert_allclose(prior.compute_gradients(point)[0], expected, atol=1e-6)


NARROW_CASES = {
    "map": ({"inference": "map"}, 60),
    "laplace": ({"inference": "laplace", "link": "cloglog"}, 60),
    "pooled-factor": ({"inference": "map", "formula": "x * flag + site"}, 200),
    "groups": ({"inference": "map", "formula": "x + (1 | site)", "link": "probit"}, 200),
    "wide": ({"inference": "map", "formula": "flag + x * site", "link": "probit"}, 14),
    "exposure": ({"inference": "map", "exposure": "flag", "prior": "shrinkage"}, 60),
}


@pytest.mark.filterwarnings("ignore:The Laplace approximation")
@pytest.mark.parametrize("case", NARROW_CASES)
def test_a_narrow_prior_fixes_its_cut_point(case):
    settings, row_count = NARROW_CASES[case]
    X, y = make_data(row_count, 4)
    X = X.assign(flag=np.arange(row_count) % 3 == 0, site=[f"s{row // 2 % 90}" for row in range(row_count)])
    X = X if "formula" in settings else X.drop(columns="site")
    fit = bc.OrdinalRegression(priors={"1|2": (0.3, 0.002)}, random_state=0, **settings).fit(X, y)
    assert fit.summary().loc["1|2", "estimate"] == pytest.approx(0.3, abs=0.002)


@pytest.mark.long
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_surrogate_likelihood_counts_the_prior_once(is_partitioned):
    X, y = make_data(3000, 3)
    X["rare"] = np.arange(3000) < 6  # these rows are exact, and the others are approximated
    table = dd.from_pandas(X.assign(y=y), npartitions=2) if is_partitioned else X.assign(y=y)
    fit = bc.OrdinalRegression(formula="y ~ x + rare", priors={"0|1": (0.3, 0.01)}, random_state=0).fit(table)
    assert fit.summary().loc["0|1", "sd"] == pytest.approx(0.01, rel=0.06)


def test_describe_priors_lists_the_cut_points_in_place_of_the_intercept(classifier):
    table = classifier.describe_priors()
    assert table["prior"].iloc[:4].to_dict() == {
        "0|1": "Normal(mu=-0.5, sigma=0.7)",
        "2|3": "StudentT(nu=4, mu=0, sigma=1)",
        "3|4": "Cauchy(alpha=1, beta=0.5)",
        "x": "Normal(mu=0, sigma=0.4)",
    }
    assert len(table) == 5  # the increment above the last named cut point keeps its default


@pytest.mark.long
def test_report_states_the_priors(classifier, tmp_path):
    _, html = render_report(classifier, *make_data(), tmp_path)
    assert "3|4 ~ Cauchy(alpha=1, beta=0.5)" in html
    assert "The intercept, with all columns centred" not in html


@pytest.mark.long
def test_a_saved_fit_keeps_the_priors(classifier, tmp_path):
    bc.save(classifier, tmp_path / "fit.nc")
    actual, expected = (
        fit.sample_prior(make_data()[0], draws=5).prior for fit in (bc.load(tmp_path / "fit.nc"), classifier)
    )
    assert_allclose(actual["cut_point"], expected["cut_point"])


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"0|2": (0, 1)}, r"'0\|2', which is not .* or '0\|1', '1\|2'"),
        ({"0|1": Prior("HalfNormal")}, "is a cut point. .* 'Normal', 'StudentT', 'Cauchy'"),
        ({"0|1": (0, 1), "intercept": (0, 1)}, "both set the location"),
        ({"0|1": (1, 1), "1|2": (0, 1)}, "cut points ascend"),
    ],
)
def test_invalid_priors_raise(priors, message):
    with pytest.raises(ValueError, match=message):
        bc.OrdinalRegression(priors=priors).fit(*make_data(class_count=3))


@pytest.mark.reference
def test_posterior_agrees_with_nuts(load_nuts_reference):
    X, y = make_data(30)
    fit = make_classifier(draws=2000).fit(X, y)
    assert_matches_reference(fit, load_nuts_reference("explicit-cut-points", fit, X, y, 1000))


@parametrize_study(short=10, full=150)
def test_ranks_are_uniform(classifier, repeats):
    rng, ranks, model, x = np.random.default_rng(0), [], classifier.fit_.model, make_data()[0]["x"]
    for truth in draw_by_rejection(150, rng)[:repeats]:
        labels = np.digitize(truth[5] * x + rng.logistic(size=len(x)), truth[:5])
        likelihood = build_permuted_likelihood(model, replace(classifier.fit_.rows, y=labels))
        draws = to_parameters(likelihood, sample_last_draws(likelihood, labels, rng, class_count=6))
        ranks.append((model.compute_summary_draws(draws) < truth).sum(0))
    assert compute_uniformity_p_value(ranks) > 0.01


def test_prior_share_includes_the_prior_of_a_cut_point():
    """The data alone give the cut point a standard error of about 2 / √300, so this prior has 99% of the precision."""
    X, y = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300)}), np.resize([1, 1, 2, 3], 300)
    clf = bc.OrdinalRegression(priors={"1|2": (0, 0.01)}, random_state=0).fit(X, y)
    assert clf.prior_sensitivity().loc["1|2", "prior_share"] == pytest.approx(0.99, abs=0.01)
