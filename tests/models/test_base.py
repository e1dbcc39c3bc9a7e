"""Exact models agree with NUTS and with their own draws, and the core interface alone suffices for a fit."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bayesclf as bc
from bayesclf.models.base import Model
from bayesclf.results.fit_types import SampledFit
from bayesclf.utils.parameters import NamedDraws

from ..helpers import EXACT_CLASSIFIERS, assert_same_posterior, make_data_for, make_two_by_two_data, mark_long

GENERATIVE_CLASSIFIERS = [bc.LDA, bc.QDA, bc.NaiveBayes]


@pytest.fixture(scope="module", params=EXACT_CLASSIFIERS)
def exact_and_nuts_fits(request):
    """Return the exact fit, the fit by NUTS, and their features."""
    estimator_class = request.param
    X, y = make_data_for(estimator_class, 50, classes=2)
    if estimator_class is bc.NaiveBayes:
        X = X.assign(flag=(X["x1"] > 0) * 3.0).mask(np.eye(50, 4, dtype=bool))
    elif estimator_class in GENERATIVE_CLASSIFIERS:
        X = X.assign(x0=X["x0"] == "mid")
    sample_weight = np.random.default_rng(0).integers(1, 3, 50)
    exact, nuts = (
        estimator_class(inference=inference, draws=2000, random_state=0).fit(X, y, sample_weight)
        for inference in ("auto", "nuts")
    )
    return exact, nuts, X


@pytest.mark.long
def test_nuts_fit_of_an_exact_model_loads_identically(exact_and_nuts_fits, tmp_path):
    _, nuts, X = exact_and_nuts_fits
    bc.save(nuts, tmp_path / "fit.nc", include_data=isinstance(nuts, bc.KNN))
    loaded = bc.load(tmp_path / "fit.nc")
    assert_array_equal(loaded.predict_proba(X), nuts.predict_proba(X))
    assert loaded.summary().equals(nuts.summary())


@pytest.mark.long
def test_exact_posterior_agrees_with_nuts(exact_and_nuts_fits):
    exact, nuts, X = exact_and_nuts_fits
    assert (exact.inference_, nuts.inference_) == ("exact", "nuts")
    assert_same_posterior(exact, nuts)
    assert_allclose(exact.predict_proba(X), nuts.predict_proba(X), atol=0.02)
    assert_allclose(exact.prior_predictive(draws=5).sum("outcome"), 1)


@pytest.mark.parametrize(
    "estimator_class", mark_long(EXACT_CLASSIFIERS, quick=[bc.LDA, bc.NaiveBayes, bc.ContingencyTable])
)
def test_exact_prediction_is_the_average_over_draws(estimator_class, monkeypatch):
    X, y = make_data_for(estimator_class, 40)
    params = {"covariance_strength": 10} if estimator_class is bc.QDA else {}
    clf = estimator_class(draws=20_000, random_state=0, **params).fit(X, y)
    fit = clf.fit_
    # This uncertainty applies to intervals, and not to predictions.
    monkeypatch.setattr(type(fit.model), "add_hyperparameter_uncertainty", lambda self, draws, rng: draws)
    if estimator_class in GENERATIVE_CLASSIFIERS:
        X = X.mask(np.eye(40, 3, dtype=bool))
    sampled_fit = SampledFit(model=fit.model, engine="draws", shape=fit.shape, draws=fit.parameters)
    assert_allclose(clf.predict_proba(X), special.softmax(sampled_fit.predict(clf.encode(X)), axis=1), atol=0.006)


@dataclass(frozen=True)
class ConstantModel(Model):
    """Predicts the probabilities `p` for every row, with only the required methods."""

    def make_log_proba_function(self, parameters):
        return lambda rows: np.log(parameters["p"])[..., None].repeat(len(rows), axis=2)

    def describe(self):
        return "constant model", "No prior."

    def get_coords(self):
        return {"outcome": self.classes.tolist()}

    def compute_reported_variables(self, parameters):
        return {"p": NamedDraws(parameters["p"], ("outcome",))}


@pytest.fixture(scope="module")
def core_fit():
    template = bc.LDA(inference="map").fit(*make_two_by_two_data()).fit_
    draws = {"p": np.random.default_rng(0).dirichlet([30, 10], 400)}
    model = ConstantModel(template.model.statistics)
    return SampledFit(model=model, engine="draws", shape=(4, 100), draws=draws, rows=template.rows)


def test_core_model_predicts(core_fit):
    assert_allclose(special.softmax(core_fit.predict(core_fit.rows), axis=1), [core_fit.draws["p"].mean(0)] * 8)


def test_core_model_has_a_summary(core_fit):
    assert_allclose(core_fit.summary(0.9)["estimate"], core_fit.draws["p"].mean(0))


def test_core_model_has_a_log_likelihood_in_idata(core_fit):
    assert_allclose(core_fit.idata.log_likelihood["y"][..., 0].to_numpy().ravel(), np.log(core_fit.draws["p"][:, 0]))


def test_core_model_has_no_pymc_model(core_fit):
    with pytest.raises(bc.UnavailableError, match="ConstantModel has no PyMC specification"):
        _ = core_fit.pymc_model
