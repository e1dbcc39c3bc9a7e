"""`summary`, `loo`, `idata_` and `model_`, for every classifier."""

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc

from .. import datasets
from ..helpers import CLASSIFIERS, every_classifier, get_shared_fit, make_data_for


@every_classifier
def test_summary_has_estimates_and_diagnostics(estimator_class):
    summary = get_shared_fit(estimator_class)[0].summary()
    assert list(summary) == ["estimate", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat"]


@pytest.fixture(scope="module", params=CLASSIFIERS)
def map_fit(request):
    X, y = make_data_for(request.param)
    return request.param(inference="map").fit(X, y), X


def test_summary_of_a_point_estimate_has_one_column(map_fit):
    assert list(map_fit[0].summary()) == ["estimate"]


def test_point_estimate_raises_for_results_that_need_draws(map_fit):
    clf, X = map_fit
    for call in (lambda: clf.idata_, clf.loo, lambda: clf.predict_interval(X), lambda: clf.predict_proba_draws(X)):
        with pytest.raises(bc.UnavailableError, match="inference='auto'"):
            call()


@every_classifier
def test_arviz_summarises_idata(estimator_class):
    clf = get_shared_fit(estimator_class)[0]
    assert len(az.summary(clf.idata_, kind="stats")) >= len(clf.summary())
    assert clf.idata_.log_likelihood["y"].shape == (4, 1000, 60)


@every_classifier
def test_arviz_plots_the_draws_of_each_chain(estimator_class):
    idata = get_shared_fit(estimator_class)[0].idata_
    name, draws = next(iter(idata.posterior.data_vars.items()))
    coords = {dim: draws[dim].to_numpy()[:1] for dim in draws.dims[2:]}
    az.plot_trace(idata, var_names=[name], coords=coords, backend="matplotlib")
    assert_array_equal([line.get_ydata() for line in plt.gcf().axes[0].lines], draws.sel(coords).squeeze())


@pytest.mark.long
def test_idata_matches_a_pymc_sample_of_the_model_on_the_original_scale():
    X, y = datasets.load_default()
    clf = bc.LogisticRegression(prior="shrinkage", random_state=0).fit(X[:2000], y[:2000])
    trace = pm.sample(
        300, tune=300, chains=2, cores=1, model=clf.model_, random_seed=0, nuts_sampler="pymc", progressbar=False
    )
    actual, expected = (data.posterior["coef"].mean(("chain", "draw")).to_series() for data in (clf.idata_, trace))
    assert list(actual.index) == list(expected.index) == ["student[Yes]", "balance", "income"]
    assert (abs(actual - expected) < 0.3 * clf.summary()["sd"][1:-1]).all()
    diagnostics = az.summary(clf.idata_, ["intercept", "coef", "prior_scale"], round_to="none")
    assert_allclose(diagnostics["ess_bulk"], clf.summary()["ess_bulk"], rtol=1e-3)


def test_loo_comparison_does_not_depend_on_units():
    X, y = datasets.load_pima_train()
    results = [
        bc.compare(
            {
                estimator_class.__name__: estimator_class(random_state=0).fit(features, y)
                for estimator_class in (bc.LDA, bc.LogisticRegression)
            }
        )
        for features in (X, X * 1000)
    ]
    pd.testing.assert_frame_equal(*results, atol=1e-6)
