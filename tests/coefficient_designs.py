"""Simulated studies in which one named coefficient has a fixed true value."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesclf as bc

ORDINAL_CUT_POINTS = [-1.0, 0.2, 1.4]


class Study(NamedTuple):
    """`simulate(rng)` returns `X` and the linear predictor without the effect of `term`."""

    simulate: Callable
    effect: float
    family: str = "logistic"
    formula: str | None = None
    term: str = "exposure"

    def draw_sample(self, seed):
        rng = np.random.default_rng(seed)
        X, baseline = self.simulate(rng)
        term = X["exposure"] * (X["sex"] if self.term == "exposure:sex" else 1)
        predictor = np.asarray(baseline + self.effect * term)
        if self.family == "softmax":  # the effect is that on class 2 against class 0
            logits = np.c_[0 * predictor, predictor / 2 - 0.3, predictor]
            return X, (logits + rng.gumbel(size=logits.shape)).argmax(1)
        latent = predictor + rng.logistic(size=len(X))
        return X, np.digitize(latent, ORDINAL_CUT_POINTS if self.family == "ordinal" else [0])

    def fit(self, X, y, **parameters):
        if self.family == "ordinal":
            return bc.OrdinalRegression(formula=self.formula, order=np.unique(y), **parameters).fit(X, y)
        return bc.LogisticRegression(formula=self.formula, **parameters).fit(X, y)

    def get_interval(self, classifier):
        """Return the estimate and the 95% limits of the named coefficient."""
        if self.family != "softmax" or classifier.inference_ == "classical":
            row = (2, self.term) if self.family == "softmax" else self.term
            return classifier.summary().loc[row, ["estimate", "lower", "upper"]].to_numpy(float)
        first, last = (classifier.fit_.summary_index.get_loc((outcome, self.term)) for outcome in (0, 2))
        draws = classifier.fit_.summary_draws[..., last] - classifier.fit_.summary_draws[..., first]
        return np.r_[draws.mean(), np.quantile(draws, [0.025, 0.975])]

    def is_covered_by(self, interval):
        return interval[1] < self.effect < interval[2]


def draw_covariates(rng, row_count, count):
    return pd.DataFrame(rng.normal(size=(row_count, count))).add_prefix("z")


def simulate_trial(rng, row_count, covariate_count, covariate_sd, prevalence=0.5, intercept=-1.0):
    """Simulate an exposure that is independent of the covariates. It is normal if `prevalence` is None."""
    X = draw_covariates(rng, row_count, covariate_count)
    baseline = intercept + X @ rng.normal(0, covariate_sd, covariate_count)
    exposure = rng.normal(size=row_count) if prevalence is None else 1 * (rng.random(row_count) < prevalence)
    return X.assign(exposure=exposure), baseline


def simulate_normal_confounders(rng, row_count, count, coefficient=0.15, noise_count=0, intercept=0.0):
    """Simulate confounders whose sum has a correlation of 0.8 with the exposure."""
    X = draw_covariates(rng, row_count, count + noise_count)
    total = X.iloc[:, :count].sum(axis=1)
    exposure = 0.8 * total / np.sqrt(count) + 0.6 * rng.normal(size=row_count)
    return X.assign(exposure=exposure), intercept + coefficient * total


def simulate_binary_confounders(rng, row_count, count):
    X = pd.DataFrame(1 * (rng.random((row_count, count)) < 0.15)).add_prefix("z")
    confounder_score = X.sum(axis=1) - 0.15 * count
    return X.assign(exposure=1 * (rng.random(row_count) < expit(confounder_score))), 0.3 * confounder_score - 1


def simulate_sites(rng, site_count, site_size, intercept=0.0):
    """Simulate a categorical column of sites that determines both the rate of exposure and the risk."""
    site, site_effects = np.repeat(np.arange(site_count), site_size), rng.normal(size=site_count)
    exposure = 1 * (rng.random(len(site)) < expit(1.5 * site_effects[site]))
    names = pd.Categorical([f"site {index}" for index in site])
    return pd.DataFrame({"site": names, "exposure": exposure}), intercept + 0.6 * site_effects[site]


def simulate_subgroups(rng, row_count):
    X = draw_covariates(rng, row_count, 5)
    factors = {name: rng.integers(2, size=row_count) for name in ("exposure", "sex")}
    return X.assign(**factors), 0.3 * X.sum(axis=1) - 0.7


def simulate_peak(rng, row_count):
    """Simulate a risk that peaks at age 45. The named term is the square of age, with a coefficient of -0.004."""
    age = rng.uniform(25, 65, row_count)
    return pd.DataFrame({"age": age, "exposure": age**2}), 0.36 * age - 7.6


def simulate_quadratic_confounder(rng, row_count):
    """Simulate age and its square, which are nearly collinear and both have large coefficients."""
    age = rng.uniform(20, 80, row_count)
    curve = 1 - ((age - 55) / 20) ** 2
    return pd.DataFrame({"age": age, "exposure": 1 * (rng.random(row_count) < expit(curve))}), curve - 1


_INTERACTION = {"formula": "exposure * (sex + z0 + z1 + z2 + z3 + z4)", "term": "exposure:sex"}
TUNING_STUDIES = {  # the weak prior's form and scale were chosen on these
    "Trial, 400 rows, 10 weak covariates": Study(
        partial(simulate_trial, row_count=400, covariate_count=10, covariate_sd=0.1), 0.7
    ),
    "Trial, 400 rows, 10 covariates": Study(
        partial(simulate_trial, row_count=400, covariate_count=10, covariate_sd=0.3), 0.7
    ),
    "500 rows, 30 noise columns": Study(
        partial(simulate_trial, row_count=500, covariate_count=30, covariate_sd=0, prevalence=None), 0.3
    ),
    "3% of 1,000 exposed": Study(
        partial(simulate_trial, row_count=1000, covariate_count=15, covariate_sd=0.2, prevalence=0.03, intercept=-1.5),
        1.1,
    ),
    "1% of 5,000 exposed": Study(
        partial(simulate_trial, row_count=5000, covariate_count=15, covariate_sd=0.15, prevalence=0.01, intercept=-2.5),
        1.1,
    ),
    "30 binary confounders, 1,000 rows": Study(partial(simulate_binary_confounders, row_count=1000, count=30), 0),
    "20 confounders, 500 rows, no effect": Study(partial(simulate_normal_confounders, row_count=500, count=20), 0),
    "20 confounders, 500 rows": Study(partial(simulate_normal_confounders, row_count=500, count=20), 0.5),
    "40 sites of 20 rows": Study(partial(simulate_sites, site_count=40, site_size=20), 0),
    "60 sites of 15 rows": Study(partial(simulate_sites, site_count=60, site_size=15), 0.7),
    "Age and its square, 600 rows": Study(partial(simulate_peak, row_count=600), -0.004),
    "Interaction, 800 rows": Study(partial(simulate_subgroups, row_count=800), 0.8, **_INTERACTION),
}
HELD_OUT_STUDIES = {
    "Large effect, 300 rows, 8 covariates": Study(
        partial(simulate_trial, row_count=300, covariate_count=8, covariate_sd=0.3, prevalence=None), 2.0
    ),
    "Small trial, 60 rows, 3 covariates": Study(
        partial(simulate_trial, row_count=60, covariate_count=3, covariate_sd=0.5), 1.5
    ),
    "Quadratic confounder, 600 rows": Study(
        partial(simulate_quadratic_confounder, row_count=600), 0.4, formula="exposure + age + I(age**2)"
    ),
    "35 sites of 25 rows": Study(partial(simulate_sites, site_count=35, site_size=25, intercept=-1), 1.0),
    "Softmax: trial, 400 rows": Study(
        partial(simulate_trial, row_count=400, covariate_count=6, covariate_sd=0.2), 0.9, "softmax"
    ),
    "Softmax: 10 confounders, 600 rows": Study(
        partial(simulate_normal_confounders, row_count=600, count=10, coefficient=0.25), 0, "softmax"
    ),
    "Softmax: 4% of 800 exposed": Study(
        partial(simulate_trial, row_count=800, covariate_count=5, covariate_sd=0.2, prevalence=0.04), 1.2, "softmax"
    ),
    "Softmax: interaction, 600 rows": Study(partial(simulate_subgroups, row_count=600), 1.0, "softmax", **_INTERACTION),
    "Softmax: 15 sites of 40 rows": Study(partial(simulate_sites, site_count=15, site_size=40), 0.5, "softmax"),
    "Ordinal: trial, 200 rows": Study(
        partial(simulate_trial, row_count=200, covariate_count=8, covariate_sd=0.2), 0.7, "ordinal"
    ),
    "Ordinal: 15 confounders, 400 rows": Study(
        partial(simulate_normal_confounders, row_count=400, count=15, coefficient=0.2), 0, "ordinal"
    ),
    "Ordinal: 3% of 700 exposed": Study(
        partial(simulate_trial, row_count=700, covariate_count=6, covariate_sd=0.2, prevalence=0.03), 1.2, "ordinal"
    ),
    "Ordinal: interaction, 500 rows": Study(partial(simulate_subgroups, row_count=500), 0.8, "ordinal", **_INTERACTION),
    "Ordinal: 25 sites of 20 rows": Study(partial(simulate_sites, site_count=25, site_size=20), 0.4, "ordinal"),
}
SHRINKAGE_STUDIES = {  # held out too; with so few events for each coefficient, "auto" is "shrinkage"
    "20 confounders, 150 rows": Study(partial(simulate_normal_confounders, row_count=150, count=20), 0),
    "Trial, 150 rows, 20 covariates": Study(
        partial(simulate_trial, row_count=150, covariate_count=20, covariate_sd=0.15), 0.9
    ),
    "10 confounders among 100 columns, 80 rows": Study(
        partial(simulate_normal_confounders, row_count=80, count=10, coefficient=0.3, noise_count=90), 0
    ),
    "60 sites of 8 rows": Study(partial(simulate_sites, site_count=60, site_size=8, intercept=-0.5), 0),
    "Softmax: 12 confounders, 150 rows": Study(
        partial(simulate_normal_confounders, row_count=150, count=12, coefficient=0.25), 0, "softmax"
    ),
    "Ordinal: 25 confounders, 120 rows": Study(
        partial(simulate_normal_confounders, row_count=120, count=25, coefficient=0.2), 0.3, "ordinal"
    ),
}
