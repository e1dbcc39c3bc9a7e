"""`Prior` validates its parameters and behaves as a value."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import bayesclf as bc


def test_omitted_parameters_take_pymcs_defaults():
    assert bc.Prior("StudentT", nu=3).parameters == {"nu": 3, "mu": 0, "sigma": 1}


def test_equality_and_hash_depend_on_the_distribution_alone():
    assert len({bc.Prior("Normal"), bc.Prior("Normal", sigma=np.float32(1), mu=0)}) == 1
    assert bc.Prior("Normal") != bc.Prior("Normal", sigma=2)
    assert bc.Prior("Normal") != bc.Prior("Laplace", b=1)


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-300, 1e300))
def test_repr_has_the_exact_parameters(location, scale):
    arguments = repr(bc.Prior("Cauchy", beta=scale, alpha=location)).removeprefix("Prior('Cauchy', ")[:-1]
    pairs = (argument.split("=") for argument in arguments.split(", "))
    assert {key: float(value) for key, value in pairs} == {"alpha": location, "beta": scale}


def test_clone_and_pickle_keep_the_prior():
    classifier = bc.LogisticRegression(priors={"x": bc.Prior("Gamma", alpha=2, beta=3)})
    assert clone(classifier).priors == pickle.loads(pickle.dumps(classifier)).priors == classifier.priors
    assert "Prior('Gamma', alpha=2, beta=3)" in repr(classifier)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("normal", {}, "'normal' is not supported. Use one of 'Normal', 'StudentT', .* 'LKJ'"),
        ("Normal", {"sd": 1}, "takes the parameters 'mu', 'sigma', but was given 'sd'"),
        ("HalfNormal", {"mu": 0}, "takes the parameters 'sigma', but was given 'mu'"),
        ("StudentT", {}, "takes the parameters 'nu', 'mu', 'sigma', but was given none"),
        ("Gamma", {"alpha": -1, "beta": 1}, "alpha=-1 is out of range"),
        ("Laplace", {"b": 0}, "b=0 is out of range"),
        ("Normal", {"mu": np.nan}, "mu=nan is out of range"),
    ],
)
def test_invalid_arguments_raise(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        bc.Prior(name, **parameters)
