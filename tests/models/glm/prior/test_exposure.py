"""`exposure=` protects named coefficients from shrinkage."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesclf as bc

from ....coefficient_designs import SHRINKAGE_STUDIES, TUNING_STUDIES
from ....helpers import make_gaussian_data


@pytest.fixture(scope="module")
def confounded_data():
    return TUNING_STUDIES["30 binary confounders, 1,000 rows"].draw_sample(0)


@pytest.fixture(scope="module")
def exposure_fit(confounded_data):
    return bc.LogisticRegression(prior="shrinkage", exposure="exposure", random_state=0).fit(*confounded_data)


def test_the_exposure_agrees_with_maximum_likelihood(confounded_data, exposure_fit):
    expected = bc.LogisticRegression(inference="classical").fit(*confounded_data).summary().loc["exposure"]
    actual = exposure_fit.summary().loc["exposure"]
    assert actual["estimate"] == pytest.approx(expected["estimate"], abs=0.25 * expected["sd"])
    assert actual["sd"] == pytest.approx(expected["sd"], rel=0.1)


def test_the_projection_is_the_least_squares_fit(confounded_data, exposure_fit):
    X = confounded_data[0]
    regressors = np.c_[np.ones(len(X)), X.drop(columns="exposure")]
    expected = np.linalg.lstsq(regressors, X["exposure"])[0][1:]
    assert_allclose(exposure_fit.fit_.model.prior.coupling.values, expected, atol=1e-5)


def test_summary_gives_the_predictions(confounded_data):
    X, y = confounded_data
    classifier = bc.LogisticRegression(prior="shrinkage", exposure=["exposure", "z0"], inference="map").fit(X, y)
    estimates = classifier.summary()["estimate"]
    assert_allclose(classifier.decision_function(X), estimates["intercept"] + X @ estimates[X.columns], atol=1e-10)


def test_an_interaction_with_the_exposure_is_not_shrunk():
    study = TUNING_STUDIES["Interaction, 800 rows"]
    X, y = study.draw_sample(0)
    expected = study.get_interval(study.fit(X, y, inference="classical"))
    actual = study.get_interval(study.fit(X, y, prior="shrinkage", exposure="exposure", random_state=0))
    assert_allclose(actual, expected, atol=0.08)


def test_a_saved_fit_keeps_the_projection(exposure_fit, tmp_path):
    bc.save(exposure_fit, tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    assert_allclose(loaded.idata_["log_prior"]["prior"], exposure_fit.idata_["log_prior"]["prior"])


def test_partitions_give_the_same_mode(confounded_data):
    dask_frame = dd.from_pandas(confounded_data[0].assign(y=confounded_data[1]), npartitions=2)
    classifier = bc.LogisticRegression(prior="shrinkage", exposure="exposure", inference="map")
    expected = classifier.fit(*confounded_data).coef_
    assert_allclose(classifier.fit(dask_frame.drop(columns="y"), dask_frame["y"]).coef_, expected, atol=1e-6)


def test_the_effect_is_estimated_within_groups():
    study = TUNING_STUDIES["40 sites of 20 rows"]
    X, y = study.draw_sample(1)
    expected = study.get_interval(study.fit(X, y, prior="normal", prior_scale=5, random_state=0))
    grouped = study._replace(formula="exposure + (1 | site)")
    assert_allclose(study.get_interval(grouped.fit(X, y, exposure="exposure", random_state=0)), expected, atol=0.08)


def test_an_exposure_that_is_constant_within_groups_is_compared_between_them():
    X, y = TUNING_STUDIES["40 sites of 20 rows"].draw_sample(0)
    X = X.assign(exposure=X["site"].cat.codes % 2)
    classifier = bc.LogisticRegression(formula="exposure + (1 | site)", inference="map")
    expected = classifier.fit(X, y).term_coef_
    assert_allclose(classifier.set_params(exposure="exposure").fit(X, y).term_coef_, expected, atol=1e-3)


def test_stepwise_keeps_the_exposure():
    X, y = make_gaussian_data()
    X = pd.DataFrame(X).add_prefix("x")
    assert "x2" not in bc.stepwise(X, y, "bic").selected
    classifier = bc.LogisticRegression(exposure="x2", inference="map")
    assert "x2" in bc.stepwise(X, y, "bic", classifier=classifier).selected


def test_the_columns_of_an_array_may_be_given_by_index():
    first, second = (
        bc.LogisticRegression(exposure=key, inference="map").fit(*make_gaussian_data()) for key in (0, "x0")
    )
    assert_allclose(first.coef_, second.coef_)


def test_an_unknown_exposure_raises():
    with pytest.raises(bc.DataError, match=r"exposure='treated' is not a column.*'dose'"):
        bc.LogisticRegression(exposure="treated").fit(pd.DataFrame({"dose": [0, 1, 2, 3]}), [0, 1, 0, 1])


@pytest.mark.long
def test_the_exposure_is_covered_where_the_default_shrinks_it():
    study = SHRINKAGE_STUDIES["Trial, 150 rows, 20 covariates"]
    fits = (study.fit(*study.draw_sample(seed), exposure="exposure", random_state=seed) for seed in range(15))
    assert sum(study.is_covered_by(study.get_interval(fit)) for fit in fits) >= stats.binom.ppf(0.01, 15, 0.95)
