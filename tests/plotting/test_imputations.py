"""`plot_imputations` shows the distributions of the observed and of the imputed values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesclf as bc


@pytest.fixture(scope="module")
def data():
    """Return complete rows, the same rows with values missing in half of the events, and the labels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1500), "$level$": rng.choice(["a", "b"], 1500), "w": rng.normal(size=1500)})
    y = rng.random(1500) < expit(2 * X["x"] + 2 * (X["$level$"] == "b") - 2)
    return X, X.mask(rng.random(X.shape) < np.outer(y, [0.5, 0.4, 0])), y


@pytest.fixture(scope="module")
def classifier(data):
    return bc.LogisticRegression(inference="map").fit(*data[1:])


def compute_mean(line):
    values, proportions = line.get_data()
    return values[1:] @ np.diff(proportions)


def test_training_rows_are_imputed_given_their_labels(classifier, data):
    complete, X, _ = data
    numeric, categorical = bc.plot_imputations(classifier).axes
    assert numeric.get_title("left") == f"x: {X['x'].isna().sum()} of 1,500 missing"
    assert categorical.get_title("left").startswith(r"\$level\$")
    observed, imputed = map(compute_mean, numeric.lines)
    assert observed == pytest.approx(X["x"].mean())
    assert imputed == pytest.approx(complete["x"][X["x"].isna()].mean(), abs=0.12)
    is_missing = X["$level$"].isna()
    expected = [
        complete["$level$"][mask].value_counts(normalize=True).sort_index() for mask in (~is_missing, is_missing)
    ]
    assert_allclose([bar.get_width() for bars in categorical.containers for bar in bars], np.ravel(expected), atol=0.07)


def test_new_rows_are_imputed_without_labels(classifier, data):
    (ax,) = bc.plot_imputations(classifier, data[1].assign(x=np.nan), "x").axes
    assert compute_mean(*ax.lines) == pytest.approx(data[0]["x"].mean(), abs=0.06)


@pytest.mark.parametrize(("columns", "message"), [("w", "'w' has no missing value"), (["x", "v"], "not a column")])
def test_column_without_imputations_raises(classifier, columns, message):
    with pytest.raises(bc.DataError, match=message):
        bc.plot_imputations(classifier, columns=columns)


def test_complete_rows_raise(classifier, data):
    with pytest.raises(bc.DataError, match="No column has a missing value"):
        bc.plot_imputations(classifier, data[0])


def test_generative_classifier_raises(data):
    with pytest.raises(bc.UnavailableError, match="not NaiveBayes"):
        bc.plot_imputations(bc.NaiveBayes().fit(*data[1:]))
