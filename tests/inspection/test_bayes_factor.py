"""A Bayes factor equals the ratio of two marginal likelihoods, which are computed here by quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesclf as bc

GRID, STEP = np.linspace(-2.5, 2.5, 101, retstep=True)
FINE_GRID, FINE_STEP = np.linspace(-2.5, 2.5, 501, retstep=True)
PRIORS = {
    "weak": (None, stats.t(3)),
    "cauchy": (bc.Prior("Cauchy", alpha=0, beta=0.707), stats.cauchy(0, 0.707)),
    "narrow-cauchy": (bc.Prior("Cauchy", alpha=0, beta=0.05), stats.cauchy(0, 0.05)),
    "laplace": (bc.Prior("Laplace", b=0.2), stats.laplace(0, 0.2)),
    "normal": (bc.Prior("Normal", mu=0.3, sigma=0.2), stats.norm(0.3, 0.2)),
}


def make_data(slope, seed=0):
    rng = np.random.default_rng(seed)
    x = stats.zscore(rng.normal(size=100), ddof=1)
    return pd.DataFrame({"x": x}), slope * x + rng.logistic(size=100) > 0


def compute_slope_likelihood(X, y):
    """Return the likelihood of each slope in `FINE_GRID`, with the intercept integrated out."""
    predictors = GRID[:, None, None] + FINE_GRID[:, None] * X["x"].to_numpy()
    return stats.norm.pdf(GRID, 0, 10) @ np.exp(special.log_expit((2 * y - 1) * predictors).sum(-1))


def compute_expected(likelihood, cdf, null_value=0):
    masses = cdf(FINE_GRID + FINE_STEP / 2) - cdf(FINE_GRID - FINE_STEP / 2)
    return likelihood @ masses / np.interp(null_value, FINE_GRID, likelihood)


def compute_shrinkage_cdf(values):
    scales = stats.halfnorm.ppf((np.arange(400) + 0.5) / 400)
    return stats.t.cdf(values[:, None] / scales, 3).mean(1)


def compute_actual(classifier, hypothesis):
    return bc.evaluate_hypothesis(classifier, hypothesis, bayes_factor=True)["bf10"].item()


@pytest.fixture(scope="module", params=[0, 0.5])
def case(request):
    X, y = make_data(request.param)
    return X, y, compute_slope_likelihood(X, y)


@pytest.mark.parametrize("name", PRIORS)
def test_bayes_factor_under_a_fixed_prior(case, name):
    (X, y, likelihood), (prior, distribution) = case, PRIORS[name]
    classifier = bc.LogisticRegression(priors=prior and {"x": prior}, random_state=0).fit(X, y)
    assert compute_actual(classifier, "x = 0") == pytest.approx(
        compute_expected(likelihood, distribution.cdf), rel=0.15
    )


def test_bayes_factor_under_a_learned_scale(case):
    X, y, likelihood = case
    classifier = bc.LogisticRegression(prior="shrinkage", random_state=0).fit(X, y)
    expected = compute_expected(likelihood, compute_shrinkage_cdf)
    assert compute_actual(classifier, "x = 0") == pytest.approx(expected, rel=0.15)


def test_bayes_factor_of_a_null_value_in_original_units_for_the_first_class(case):
    X, y, likelihood = case
    classifier = bc.LogisticRegression(priors={"x": (0.03, 0.05)}, positive=False, random_state=0).fit(10 * X + 7, ~y)
    expected = compute_expected(likelihood, stats.norm(0.3, 0.5).cdf, 0.2)
    assert compute_actual(classifier, "10 * x = 0.2") == pytest.approx(expected, rel=0.1)


def test_bayes_factor_of_equal_coefficients():
    """The null model has the joint prior, conditional on the equality."""
    X, y = pd.DataFrame({"arm": np.repeat(["a", "b"], 40)}), np.r_[np.arange(40) < 14, np.arange(40) < 22]
    priors = {"arm[a]": bc.Prior("Cauchy", alpha=0, beta=1), "arm[b]": bc.Prior("Laplace", mu=0.5, b=0.7)}
    densities = np.array([stats.cauchy.pdf(FINE_GRID), stats.laplace.pdf(FINE_GRID, 0.5, 0.7)])
    joints = densities * stats.binom.pmf([[14], [22]], 40, special.expit(FINE_GRID))
    expected = (joints.sum(1) * FINE_STEP).prod() * densities.prod(0).sum() / joints.prod(0).sum()
    classifier = bc.LogisticRegression(formula="0 + arm", priors=priors, random_state=0).fit(X, y)
    assert compute_actual(classifier, "arm[a] = arm[b]") == pytest.approx(expected, rel=0.1)


def test_bayes_factor_of_a_difference_between_classes():
    X, y = make_data(0)[0], np.arange(100) % 3
    classifier = bc.LogisticRegression(priors={"x": (0, 2)}, random_state=0).fit(X, y)
    row = bc.evaluate_hypothesis(classifier, "1:x = 2:x", bayes_factor=True).iloc[0]
    expected = stats.norm.pdf(0, 0, 2) / stats.norm.pdf(0, row["estimate"], row["sd"])  # the posterior is nearly normal
    assert row["bf10"] == pytest.approx(expected, rel=0.1)


def test_an_inequality_has_no_bayes_factor():
    assert np.isnan(compute_actual(bc.LogisticRegression(random_state=0).fit(*make_data(0)), "x > 0"))


def test_an_extrapolated_bayes_factor_warns():
    with pytest.warns(bc.ReliabilityWarning, match="extrapolation"):
        assert compute_actual(bc.LogisticRegression(random_state=0).fit(*make_data(2)), "x = 0") > 1000


@pytest.mark.parametrize(
    ("classifier", "sample_weight", "hypothesis", "message"),
    [
        (bc.LogisticRegression(), None, "exp(x) = 1", "a linear function"),
        (bc.LogisticRegression(), None, "log(x**2) = 1", "a linear function"),
        (bc.LogisticRegression(), None, "x = x", "not constant"),
        (bc.LogisticRegression(), np.linspace(1, 2, 100), "x = 0", "sampling weights"),
        (bc.LogisticRegression(inference="classical"), None, "x = 0", "posterior"),
        (bc.LogisticRegression(prior="shrinkage"), None, "x = 1", "a null value of 0"),
        (bc.LogisticRegression(prior="shrinkage"), None, "prior_scale = 1", "needs coefficients"),
        (bc.LogisticRegression(prior="horseshoe"), None, "x = 0", "fixed scales"),
        (bc.LinearProbability(), None, "x = 0", "needs a regression"),
        (bc.GAM(), None, "x = 0", "importances"),
    ],
)
def test_unavailable_bayes_factor_raises(classifier, sample_weight, hypothesis, message):
    classifier.set_params(random_state=0).fit(*make_data(0), sample_weight)
    with pytest.raises(bc.UnavailableError, match=message):
        compute_actual(classifier, hypothesis)
