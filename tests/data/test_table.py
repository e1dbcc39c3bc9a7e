"""Every supported container and dtype gives the same fit, and an unsupported one raises a specific error."""

import decimal
import functools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

import bayesclf as bc

from .. import datasets
from ..helpers import every_classifier, make_data_for, make_deterministic_classifier

CONVERTERS = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "polars": pl.from_pandas,
    "array": lambda data: data.to_numpy(),
    "lists": lambda data: data.to_numpy().tolist(),
}
TWO_BY_TWO_LABELS = [0, 0, 0, 1, 0, 1, 1, 1]  # an odds ratio of 9 between the first and the last four rows
every_large_integer_pair = pytest.mark.parametrize(
    "pair", [np.array([2**53, 2**53 + 1]), np.array([2**63, 2**63 + 1], dtype=np.uint64)]
)


@functools.cache
def fit_pandas_reference(estimator_class):
    """Return `X`, `y`, an unfitted classifier, and the probabilities and AUC of its fit to them."""
    X, y = make_data_for(estimator_class)
    X, y = X.assign(flag=X["x1"] > 0, count=np.arange(len(X)) % 3), y.astype(str)
    params = {"order": list("abc")} if estimator_class is bc.OrdinalRegression else {}
    clf = make_deterministic_classifier(estimator_class, **params).fit(X, y)
    return X, y, clone(clf), clf.predict_proba(X), bc.evaluate(clf, X, y).auc.estimate


@every_classifier
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_every_container_gives_the_same_results(estimator_class, convert):
    X, y, template, expected_probabilities, expected_auc = fit_pandas_reference(estimator_class)
    clf = clone(template).fit(convert(X), convert(y))
    assert_allclose(clf.predict_proba(convert(X)), expected_probabilities, atol=1e-9)
    assert bc.evaluate(clf, convert(X), convert(y)).auc.estimate == pytest.approx(expected_auc)


def test_decimals_are_numeric():
    X, y = pd.DataFrame({"x": [decimal.Decimal(text) for text in ("1.5", "2", "3.25", "4")]}), [0, 1, 0, 1]
    assert_array_equal(bc.LDA().fit(X, y).coef_, bc.LDA().fit(X.astype(float), y).coef_)


@pytest.mark.parametrize(
    ("convert", "expected_terms"),
    [
        (lambda X: X, ["x0[mid]", "x0[top]"]),
        (lambda X: X.astype(pd.CategoricalDtype(["top", "mid", "low"])), ["x0[mid]", "x0[low]"]),
        (lambda X: pl.from_pandas(X).cast(pl.Enum(["top", "mid", "low"])), ["x0[mid]", "x0[low]"]),
    ],
    ids=["strings", "category", "Polars enum"],
)
def test_first_category_is_the_reference_level(convert, expected_terms):
    X, y = datasets.make_mixed_data(80, 1)
    summary = make_deterministic_classifier(bc.LogisticRegression).fit(convert(X), y).summary()
    assert list(summary.index[1:3]) == expected_terms


@pytest.mark.parametrize("step", [1, -1], ids=["forward", "reversed"])
@pytest.mark.parametrize(
    "make_table",
    [
        lambda values: pl.DataFrame({"g": values}, schema={"g": pl.Categorical}),
        lambda values: pa.table({"g": pa.array(values).dictionary_encode()}),
        lambda values: pd.DataFrame({"g": pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode())}),
    ],
    ids=["Polars", "Arrow", "pandas with Arrow"],
)
def test_reference_level_does_not_depend_on_row_order(make_table, step):
    X, y = make_table(list("aaaabbbb")[::step]), TWO_BY_TWO_LABELS[::step]
    summary = bc.LogisticRegression(inference="classical").fit(X, y).summary()
    assert summary.loc["g[b]", "estimate"] == pytest.approx(np.log(9))


def test_polars_enum_keeps_its_declared_reference_level():
    X = pl.DataFrame({"g": list("aaaabbbb")}, schema={"g": pl.Enum(["b", "a"])})
    summary = bc.LogisticRegression(inference="classical").fit(X, TWO_BY_TWO_LABELS).summary()
    assert summary.loc["g[a]", "estimate"] == pytest.approx(-np.log(9))


@every_large_integer_pair
def test_large_integer_labels_stay_distinct(pair):
    clf = bc.LDA().fit(np.arange(20)[:, None] % 2, np.tile(pair, 10))
    assert_array_equal(clf.predict([[0], [1]]), pair)


@every_large_integer_pair
def test_large_integer_features_stay_distinct(pair):
    values, y = np.tile(pair, 10), np.arange(20) % 2
    for X in (values[:, None], pd.DataFrame({"code": values}), pd.DataFrame({"code": pd.Categorical(values)})):
        assert bc.ContingencyTable().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1, 2], "Reshape your data"),
        ([[1, 2], [3]], "rows of equal length"),
        (sparse.coo_array(np.ones(2)), "must be 2-D"),
        (sparse.eye_array(2, 200, dtype=complex), "Complex data"),
        (sparse.eye_array(2, 3_000_000), "exceeds the limit of 2,000,000"),
        ([[1e-200], [2e-200]], "Rescale"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "more than one column named 'a'"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", np.nan]), "is named NaN"),
        (pl.LazyFrame({"x": [1, 2]}), "collect"),
    ],
)
def test_invalid_x_raises_with_its_cause(X, message):
    with pytest.raises(bc.DataError, match=message):
        bc.LDA().fit(X, [0, 1])


def test_stepwise_on_dask_raises():
    X, y = datasets.make_mixed_data(60)
    table = dd.from_pandas(X.assign(y=y), npartitions=2)
    with pytest.raises((bc.DataError, bc.UnavailableError), match="in memory"):
        bc.stepwise(table[["x1"]], table["y"])


def test_stepwise_with_a_pipeline_raises():
    with pytest.raises((bc.DataError, bc.UnavailableError), match="not a Pipeline"):
        bc.stepwise(*datasets.make_mixed_data(60), "loo", classifier=make_pipeline(bc.LDA()))


def test_evaluating_nan_probabilities_raises():
    X, y = datasets.make_mixed_data(60)
    clf = DummyClassifier().fit(X, y)
    clf.class_prior_ *= np.nan
    with pytest.raises((bc.DataError, bc.UnavailableError), match="DummyClassifier gave NaN"):
        bc.evaluate(clf, X, y)
