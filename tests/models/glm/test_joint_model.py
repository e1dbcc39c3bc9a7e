"""A fit with missing features agrees with NUTS on a joint model in which each missing value is a variable."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ...missing_designs import draw_labels, mask_columns

PRIOR_SD = 2.5


def make_table(row_count=150):
    rng = np.random.default_rng(0)
    w = rng.normal(size=row_count)
    x = 0.6 * w + 0.8 * rng.normal(size=row_count)
    y = draw_labels(rng, x - 0.5 * w + 0.7 * x * w)
    return mask_columns(rng, pd.DataFrame({"x": x, "w": w, "y": y}), x=np.where(y, 0.45, 0.2))


def sample_joint_model(table):
    """Return the `(draw, coefficient)` draws of x, w and x:w, under a normal linear model of x given w."""
    is_missing, w = table["x"].isna().to_numpy(), table["w"].to_numpy()
    with pm.Model():
        covariate_coefficients, sd = pm.Normal("covariate_coefficients", 0, 2, shape=2), pm.HalfNormal("sd", 2)
        mean = covariate_coefficients[0] + covariate_coefficients[1] * w
        pm.Normal("x_observed", mean[~is_missing], sd, observed=table["x"].dropna())
        x_missing = pm.Normal("x_missing", mean[is_missing], sd)
        x = pm.math.as_tensor(table["x"].fillna(0).to_numpy())[is_missing].set(x_missing)
        intercept, slopes = pm.Normal("intercept", 0, 10), pm.Normal("slopes", 0, PRIOR_SD, shape=3)
        pm.Bernoulli("y", logit_p=intercept + slopes[0] * x + slopes[1] * w + slopes[2] * x * w, observed=table["y"])
        trace = pm.sample(2000, chains=4, cores=1, random_seed=0, progressbar=False, nuts_sampler="nutpie")
    return trace.posterior["slopes"].to_numpy().reshape(-1, 3)


@pytest.mark.long
def test_posterior_agrees_with_nuts_on_an_explicit_joint_model():
    table, terms = make_table(), ["x", "w", "x:w"]
    priors = dict.fromkeys(terms, (0, PRIOR_SD)) | {"intercept": (0, 10)}
    actual = bc.LogisticRegression(formula="y ~ x * w", priors=priors, random_state=0).fit(table).summary().loc[terms]
    draws = sample_joint_model(table)
    # The two covariate models differ, so the tolerance is wider than the Monte Carlo error.
    assert_allclose((actual["estimate"] - draws.mean(0)) / draws.std(0), 0, atol=0.2)
    assert_allclose(actual["sd"], draws.std(0), rtol=0.1)
