"""The labels, rows and sampler statistics of `idata_`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc


def make_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=90)}, index=[f"id{number}" for number in range(90)])
    return X, pd.cut(2 * X["x"] + rng.logistic(size=90), [-np.inf, -1, 2, np.inf], labels=["low", "mid", "high"])


@pytest.fixture(scope="module")
def ordinal():
    return bc.OrdinalRegression(inference="laplace", draws=200, random_state=0).fit(*make_data())


def test_observed_ordinal_labels_are_codes_in_their_order(ordinal):
    assert_array_equal(ordinal.idata_.observed_data["y"], make_data()[1].cat.codes)


def test_replicated_ordinal_labels_are_codes_in_their_order(ordinal):
    probabilities = pd.DataFrame(ordinal.predict_proba(make_data()[0]), columns=ordinal.classes_)
    expected = probabilities["mid"] + 2 * probabilities["high"]
    assert_allclose(ordinal.idata_.posterior_predictive["y"].mean(("chain", "draw")), expected, atol=0.12)


@pytest.mark.long
def test_ordinal_model_has_the_log_likelihood_of_idata(ordinal):
    import pymc as pm

    draws = ordinal.idata_.isel(chain=[0], draw=range(3))
    actual = pm.compute_log_likelihood(draws, model=ordinal.model_, extend_inferencedata=False, progressbar=False)
    assert_allclose(actual["y"], draws.log_likelihood["y"], atol=1e-8)


@pytest.mark.long
def test_ordinal_model_observes_the_same_codes(ordinal):
    assert_array_equal(ordinal.model_["label"].get_value(), make_data()[1].cat.codes)


@pytest.mark.parametrize("group", ["observed_data", "log_likelihood", "posterior_predictive"])
def test_rows_have_index_labels_after_zero_weights_are_dropped(group):
    X, y = make_data()
    classifier = bc.LDA(draws=10).fit(X, y, sample_weight=np.arange(90) % 2)
    assert classifier.idata_[group]["row"].to_numpy().tolist() == X.index[1::2].tolist()


def test_rows_of_an_array_keep_their_positions_after_zero_weights_are_dropped():
    X, y = make_data()
    classifier = bc.LDA(draws=10).fit(X.to_numpy(), y, sample_weight=np.arange(90) % 2)
    assert_array_equal(classifier.idata_.observed_data["row"], np.arange(1, 90, 2))


def test_repeated_rows_have_their_index_labels_in_row_label():
    X, y = make_data()
    counts = np.arange(90) % 3
    observed = bc.LDA(draws=10).fit(X, y, sample_weight=counts).idata_.observed_data
    assert observed["row_label"].to_numpy().tolist() == X.index.repeat(counts).tolist()


def test_nutpie_statistics_have_the_names_that_arviz_reads(ordinal):
    reached = np.ones(ordinal.fit_.shape, dtype=bool)
    classifier = ordinal.copy_with_fit(replace(ordinal.fit_, sample_stats={"maxdepth_reached": reached}))
    assert_array_equal(classifier.idata_.sample_stats["reached_max_treedepth"], reached)
