"""The null model of `goodness_of_fit`."""

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc

TABLE = pd.DataFrame(
    {
        "x": [0, 1, 1, 0, 1] * 8,
        "o": np.arange(1, 41) / 10,
        "y": list(map(int, "0010010001010011020112012102212122021222")),
        "w": [1, 2, 3, 4] * 10,
    }
)


# R: -glm(y > 0 ~ x + offset(o), binomial, weights=w)$null.deviance / 2, and logLik(clm(factor(y) ~ 1 + offset(o)))
@pytest.mark.parametrize(
    ("estimator_class", "params", "y", "sample_weight", "expected"),
    [
        (bc.LogisticRegression, {}, TABLE["y"] > 0, None, -20.9220522594),
        (bc.LogisticRegression, {}, TABLE["y"] > 0, "w", -54.1680123171),
        (bc.LogisticRegression, {"positive": False}, TABLE["y"] > 0, None, -43.4220522594),
        (bc.OrdinalRegression, {}, TABLE["y"], None, -34.7120807879),
    ],
    ids=["binary", "counts", "first class as the event", "ordinal"],
)
@pytest.mark.parametrize("shift", [0, 17])
def test_null_log_likelihood_keeps_the_offset(estimator_class, params, y, sample_weight, expected, shift):
    classifier = estimator_class(formula="~ x + offset(o)", inference="classical", **params)
    classifier.fit(TABLE.assign(o=TABLE["o"] + shift), y, sample_weight)
    assert classifier.goodness_of_fit()["null_log_likelihood"] == pytest.approx(expected, abs=1e-7)
