"""A stored NUTS reference rejects another model, and a biased posterior."""

import numpy as np
import pytest

import bayesclf as bc

from . import datasets
from .helpers import assert_matches_reference
from .nuts_references import load_reference

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("settings", "seed"), [({"prior_scale": 2.4}, 0), ({}, 1)], ids=["prior", "data"])
def test_reference_is_stale_for_a_changed_model(settings, seed):
    X, y = datasets.make_numeric_data(400, 3, seed=seed)
    clf = bc.LogisticRegression(prior="normal", inference="map", **settings).fit(X, y)
    with pytest.raises(pytest.fail.Exception, match=r"normal-easy-2\.json is stale.*--update-references"):
        load_reference("normal-easy-2", clf, X, y)


def test_bias_of_a_fifth_of_a_posterior_sd_fails_the_comparison():
    X, y = datasets.make_numeric_data(400, 3)
    clf = bc.LogisticRegression(prior="normal", random_state=0).fit(X, y)
    reference = load_reference("normal-easy-2", clf, X, y)
    with pytest.raises(AssertionError, match="mean"):
        assert_matches_reference(clf, reference | {"mean": reference["mean"] + np.array(reference["sd"]) / 5})
