"""The column `fmi` of a regression's `summary`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesclf as bc

from ..coverage_simulation import simulate_missing_confounder


def make_data(row_count, class_count=2):
    """Return complete rows, the same rows with 40% of `z` and 20% of `group` missing, and ordered labels."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=row_count)
    group = np.where(rng.random(row_count) < expit(z), "b", "a")
    X = pd.DataFrame({"x": z + rng.normal(size=row_count), "z": z, "group": group})
    latent = z + (group == "b") - 0.5 + rng.logistic(size=row_count)
    y = np.digitize(latent, [0] if class_count == 2 else [-1, 1])
    return X, X.mask(rng.random(X.shape) < [0, 0.4, 0.2]), y


@pytest.mark.parametrize(
    ("estimator_class", "class_count"),
    [
        (bc.LogisticRegression, 2),
        pytest.param(bc.SoftmaxRegression, 3, marks=pytest.mark.study),
        pytest.param(bc.OrdinalRegression, 3, marks=pytest.mark.long),
    ],
)
def test_fraction_equals_the_variance_that_the_deleted_values_remove(estimator_class, class_count):
    complete, incomplete, y = make_data(1500, class_count)
    actual, reference = (
        estimator_class(inference="laplace", random_state=0).fit(X, y).summary() for X in (incomplete, complete)
    )
    assert_allclose(actual["fmi"], 1 - (reference["sd"] / actual["sd"]) ** 2, atol=0.07)
    assert "fmi" not in reference


def test_fraction_of_a_single_slope_is_the_fraction_of_missing_rows():
    """A row without its only predictor has no information about the slope."""
    X, y = simulate_missing_confounder(1000, seed=0)
    summary = bc.LogisticRegression(inference="laplace", random_state=0).fit(X[["z"]], y).summary()
    assert summary.loc["z", "fmi"] == pytest.approx(X["z"].isna().mean(), abs=0.03)


@pytest.mark.long
def test_counts_equal_repeated_rows():
    _, X, y = make_data(150)
    counts, classifier = 1 + np.arange(150) % 3, bc.LogisticRegression(inference="laplace", random_state=0)
    weighted = classifier.fit(X, y, counts).summary()["fmi"]
    assert_allclose(
        weighted, classifier.fit(X.loc[X.index.repeat(counts)], y.repeat(counts)).summary()["fmi"], atol=0.01
    )


@pytest.mark.long
def test_dask_fit_equals_the_fit_in_memory():
    _, X, y = make_data(400)
    classifier = bc.LogisticRegression(inference="laplace", random_state=0)
    expected = classifier.fit(X, y).summary()["fmi"]
    classifier.fit(dd.from_pandas(X, npartitions=2), dd.from_pandas(pd.Series(y), npartitions=2))
    assert_allclose(classifier.summary()["fmi"], expected, atol=0.02)


@pytest.mark.long
def test_hyperparameter_has_no_fraction_and_a_file_without_rows_keeps_the_others(tmp_path):
    _, X, y = make_data(120)
    classifier = bc.LogisticRegression(prior="shrinkage", draws=250, random_state=0).fit(X, y)
    fractions = classifier.summary()["fmi"]
    assert fractions.index[fractions.isna()].tolist() == ["prior_scale"]
    bc.save(classifier, tmp_path / "model.nc")
    assert_allclose(bc.load(tmp_path / "model.nc").summary()["fmi"], fractions)


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_fraction_is_nan_with_too_few_draws():
    _, X, y = make_data(120)
    classifier = bc.LogisticRegression(inference="laplace", draws=30, chains=1, random_state=0).fit(X, y)
    assert classifier.summary()["fmi"].isna().all()
