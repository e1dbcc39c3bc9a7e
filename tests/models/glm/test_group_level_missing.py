"""A feature that is constant within groups is one unknown for each group that lacks it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

import bayesclf as bc
from bayesclf.models.glm.likelihood.builder import build_in_memory_likelihood

from ...missing_designs import DEVELOPMENT_STUDIES

GROUP_COUNT, INCOMPLETE_GROUP_COUNT = 24, 6


def make_table(group_size=8, class_count=2, seed=0):
    """Return rows with the group-level features z and sector, which the first groups lack, and a row-level x."""
    rng = np.random.default_rng(seed)
    group = np.arange(GROUP_COUNT).repeat(group_size)
    z, x = rng.normal(size=GROUP_COUNT)[group], rng.normal(size=len(group))
    latent = 1.5 * z + x + 0.5 * rng.normal(size=GROUP_COUNT)[group] + rng.logistic(size=len(group))
    table = pd.DataFrame({"g": group, "z": z, "x": x, "sector": np.where(group % 2, "public", "private")})
    table.loc[group < INCOMPLETE_GROUP_COUNT, "z"] = np.nan
    table.loc[group == 0, "sector"] = None
    return table.assign(y=pd.qcut(latent, class_count, labels=False))


@pytest.fixture(
    scope="module",
    params=[(bc.LogisticRegression, 2), (bc.SoftmaxRegression, 3), (bc.OrdinalRegression, 3)],
    ids=["logistic", "softmax", "ordinal"],
)
def map_fit(request):
    """Return a fit in which some rows of the incomplete groups also lack x, its likelihood, and its mode."""
    estimator_class, class_count = request.param
    table = make_table(4, class_count)
    table.loc[::9, "x"] = np.nan
    clf = estimator_class(formula="y ~ z + x + sector + (1 | g)", inference="map").fit(table)
    likelihood = build_in_memory_likelihood(clf.fit_.model.design, clf.fit_.model.family, clf.fit_.rows)
    return clf, likelihood, clf.fit_.estimate["beta"]


@pytest.mark.long
def test_gradient_equals_finite_differences(map_fit):
    _, likelihood, beta = map_fit
    point, steps = beta.reshape(1, -1) + 0.1, 1e-6 * np.eye(beta.size)
    expected = (likelihood.logp(point + steps) - likelihood.logp(point - steps)) / 2e-6
    assert_allclose(likelihood.compute_derivatives(point, False).gradient, expected, atol=1e-5)
    assert_allclose(likelihood.make_gradient_function()(point)[0], expected, atol=2e-3)


@pytest.mark.long
def test_likelihood_equals_the_pymc_model(map_fit):
    clf, likelihood, beta = map_fit
    model = pm.do(clf.model_, {"beta": beta[0] + 0.1})
    expected = pm.logp(model["y"], model.rvs_to_values[model["y"]]).sum() + sum(model.potentials)
    assert_allclose(likelihood.logp(beta.reshape(1, -1) + 0.1), expected.eval(mode="FAST_COMPILE"))


@pytest.fixture(scope="module")
def binary_fit():
    table = make_table()
    return bc.LogisticRegression(formula="y ~ z + (1 | g)", inference="map").fit(table), table


def test_rows_of_a_group_share_one_mixture(binary_fit):
    clf, table = binary_fit
    imputations = clf.fit_.model.design.group_imputations
    intercept, slope = clf.summary()["estimate"].iloc[:2]
    effect, labels = clf.group_effects()["estimate"].iloc[1], table.query("g == 1")["y"].to_numpy()
    risks = expit(intercept + effect + slope * imputations.values[:, 1])
    log_likelihoods = np.log(np.where(labels, risks, 1 - risks)).sum(1)
    expected = logsumexp(log_likelihoods, b=imputations.prior_probabilities[:, 1])
    likelihood = build_in_memory_likelihood(clf.fit_.model.design, clf.fit_.model.family, clf.fit_.rows)
    _, responsibilities = likelihood.mixtures[-1].compute_responsibilities(clf.fit_.estimate["beta"][0])
    assert_allclose(
        responsibilities[0, :, 1], imputations.prior_probabilities[:, 1] * np.exp(log_likelihoods - expected)
    )


def test_value_in_one_row_of_a_group_applies_to_all_its_rows(binary_fit):
    clf, table = binary_fit
    sparse_table = table.assign(z=table["z"].where(table.index % 8 < 3))
    refit = bc.LogisticRegression(formula="y ~ z + (1 | g)", inference="map").fit(sparse_table)
    assert_allclose(refit.summary()["estimate"], clf.summary()["estimate"], atol=0.03)


@pytest.fixture(scope="module")
def posterior_fit():
    table = make_table(40)
    return bc.LogisticRegression(formula="y ~ z + (1 | g)", random_state=0).fit(table), table


@pytest.mark.long
def test_prediction_for_an_incomplete_group_follows_its_labels(posterior_fit):
    clf, table = posterior_fit
    rates = table.assign(risk=clf.predict_proba(table)[:, 1]).groupby("g")[["risk", "y"]].mean()
    assert_allclose(*rates.iloc[:INCOMPLETE_GROUP_COUNT].T.to_numpy(), atol=0.04)


@pytest.mark.long
def test_incomplete_groups_are_saved(posterior_fit, tmp_path):
    clf, table = posterior_fit
    bc.save(clf, tmp_path / "model.nc")
    assert_allclose(bc.load(tmp_path / "model.nc").predict_proba(table), clf.predict_proba(table))


@pytest.mark.long
def test_loo_of_incomplete_groups_is_near_that_of_per_group_rates(posterior_fit):
    clf, table = posterior_fit
    rows = table[table["g"] < INCOMPLETE_GROUP_COUNT]
    other_events = rows.groupby("g")["y"].transform("sum") - rows["y"]
    rates = (other_events + 1) / 41
    expected = np.log(np.where(rows["y"], rates, 1 - rates)).mean()
    assert clf.loo().pointwise[rows.index].mean() == pytest.approx(expected, abs=0.005)


def test_mode_search_is_stable_where_the_feature_is_collinear_with_the_group_effects():
    study = DEVELOPMENT_STUDIES["group-level feature"]
    clf = study.fit(study.draw_sample(42), inference="map")
    assert clf.summary().loc["z", "estimate"] == pytest.approx(1.5, abs=0.3)
    assert clf.summary().loc["sd(1|g)", "estimate"] < 1
