"""`check_support` marks the values outside the training range, and its p-values are uniform in the population."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bayesclf as bc
from bayesclf.data.ranges import round_ranges

from ..helpers import every_classifier_mostly_long, make_data_for


def make_patients(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 10, row_count)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 90, row_count),
            "height": height,
            "weight": height - 100 + rng.normal(0, 3, row_count),
            "income": rng.lognormal(10, 1, row_count),
            "arm": rng.choice(list("abc"), row_count, p=[0.6, 0.37, 0.03]),
        }
    )
    return X, rng.integers(0, 2, row_count)


TYPICAL = {"age": 50.0, "height": 170.0, "weight": 70.0, "income": 2e4, "arm": "a"}


@pytest.fixture(scope="module")
def classifier():
    return bc.LDA(inference="map").fit(*make_patients())


@pytest.mark.parametrize(
    ("change", "expected"),
    [({}, ()), ({"age": 560}, ("age",)), ({"age": 5, "arm": "z"}, ("age", "arm")), ({"age": None, "arm": None}, ())],
)
def test_outside_columns(classifier, change, expected):
    assert classifier.check_support(TYPICAL | change).loc[0, "outside_columns"] == expected


def test_an_unusual_combination_of_ordinary_values_has_a_small_p_value(classifier):
    result = classifier.check_support(pd.DataFrame([TYPICAL, TYPICAL | {"height": 185, "weight": 55}]))
    assert not result["is_outside"].any()
    assert result["p_value"][0] > 0.5 > 0.02 > result["p_value"][1]


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_p_values_are_uniform_for_new_rows_of_the_population(missing_fraction):
    X, y = make_patients(6000)
    X = X.mask(np.random.default_rng(1).random(X.shape) < missing_fraction)
    p_values = bc.NaiveBayes(inference="map").fit(X[:2000], y[:2000]).check_support(X[2000:])["p_value"]
    for level in 0.01, 0.05, 0.5:
        assert abs((p_values < level).mean() - level) < 3 * np.sqrt(level * (1 - level) * (1 / 2000 + 1 / 4000))


@every_classifier_mostly_long
def test_a_loaded_classifier_gives_the_same_result(estimator_class, tmp_path):
    X, y = make_data_for(estimator_class)
    fitted = estimator_class(inference="map").fit(X, y)
    bc.save(fitted, tmp_path / "model.nc", include_data=estimator_class is bc.KNN)
    new_rows = pd.concat([X, X[:1].assign(x1=99.0)])
    result = bc.load(tmp_path / "model.nc").check_support(new_rows)
    pd.testing.assert_frame_equal(result, fitted.check_support(new_rows))
    assert result["outside_columns"].tolist() == [()] * len(X) + [("x1",)]
    assert result["p_value"].between(0, 1).all()


def test_batches_have_the_ranges_of_all_rows_and_need_a_reference(classifier):
    X, y = make_patients()
    new_rows = make_patients(500, seed=1)[0]
    batched = (
        bc.LDA(inference="map").fit(X[:100], y[:100]).partial_fit(X[100:300], y[100:300]).partial_fit(X[300:], y[300:])
    )
    expected, result = classifier.check_support(new_rows), batched.check_support(new_rows)
    assert result["outside_columns"].equals(expected["outside_columns"])
    assert result["p_value"].isna().all()
    np.testing.assert_allclose(batched.check_support(new_rows, reference=X)["p_value"], expected["p_value"])


@pytest.mark.long
def test_dask_fit_and_evaluation_count_the_rows_outside():
    X, y = make_patients()
    table = dd.from_pandas(X.assign(y=y), npartitions=2)
    fitted = bc.LogisticRegression(formula="y ~ age", inference="map").fit(table)
    assert bc.evaluate(fitted, table.assign(age=table["age"] + 500), table["y"]).outside_rows == len(X)


@pytest.mark.long
@pytest.mark.parametrize("column_count", [150, 400])
def test_sparse_rows_give_the_result_of_dense_rows(column_count):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.2, (300, column_count)) * rng.uniform(1, 2, (300, column_count))
    X[:, 0], X[250, 0], y = X[:, 0] + 1, 0, rng.integers(0, 2, 200)
    dense, compressed = (
        bc.LogisticRegression(prior="normal", inference="map").fit(convert(X[:200]), y).check_support(convert(X[200:]))
        for convert in (np.asarray, sparse.csr_array)
    )
    pd.testing.assert_frame_equal(dense, compressed)
    assert "x0" in dense["outside_columns"][50]


def test_a_new_group_is_not_outside():
    X, y = make_patients(100)
    fitted = bc.LogisticRegression(formula="age + (1 | arm)", inference="map").fit(X, y)
    assert not fitted.check_support(TYPICAL | {"arm": "z"})["is_outside"].any()


@pytest.mark.long
@pytest.mark.parametrize("wrapper_class", [bc.RecalibratedClassifier, bc.ConformalClassifier])
def test_a_wrapper_has_the_support_of_the_classifier_that_it_wraps(classifier, wrapper_class, tmp_path):
    X, y = make_patients(seed=1)
    X["age"] += 30
    bc.save(wrapper_class(classifier).fit(X, y), tmp_path / "model.nc")
    pd.testing.assert_frame_equal(bc.load(tmp_path / "model.nc").check_support(X), classifier.check_support(X))


@pytest.mark.long
def test_a_stack_has_the_support_of_its_training_rows(classifier):
    X, y = make_patients()
    stack = bc.StackedClassifier({"a": bc.LDA(), "b": bc.NaiveBayes()}, random_state=0).fit(X, y)
    pd.testing.assert_frame_equal(stack.check_support(X), classifier.check_support(X))


def test_an_evaluation_counts_the_rows_outside_in_each_subgroup(classifier):
    X, y = make_patients(40, seed=1)
    X = X.assign(height=170.0, weight=70.0, income=2e4, age=[560.0] * 3 + [50.0] * 37)
    result = bc.evaluate(classifier, X, y, by=X.index < 20)
    assert "3 row(s) have a value outside" in repr(result.overall)
    assert (result[True].outside_rows, result[False].outside_rows) == (3, 0)


@pytest.mark.long
def test_the_report_counts_the_rows_outside(classifier, tmp_path):
    X, y = make_patients(40, seed=1)
    bc.report(classifier, X.assign(age=560.0), y, tmp_path / "report.html")
    assert "40 row(s) have a value outside" in (tmp_path / "report.html").read_text()


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9))
def test_a_rounded_range_contains_the_range_and_is_at_most_a_tenth_wider(low, width):
    (rounded_low,), (rounded_high,) = round_ranges(np.array([[low], [low + width]]))
    assert low - 0.0501 * width <= rounded_low <= low
    assert low + width <= rounded_high <= low + 1.0501 * width
