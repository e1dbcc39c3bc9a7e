"""One error lists every invalid column with code that fixes it, and inputs beyond the limits raise before any work."""

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc

from .. import datasets
from ..helpers import apply_suggested_fix

FIXABLE_COLUMNS = [
    (["1.5", "2.25", "n/a", "3"], [1.5, 2.25, np.nan, 3]),
    (["1", "2", "?", "3"], [1, 2, np.nan, 3]),
    (["1,5", "-2,25", "1.003,5", "4"], [1.5, -2.25, 1003.5, 4]),
    (["$1,200.50", "$7", "($3)", "4-"], [1200.5, 7, -3, -4]),
    (["1.5", "\uff12.5", "3", "4"], [1.5, 2.5, 3, 4]),
    ([1.5, "n/a", 2, 3], [1.5, np.nan, 2, 3]),
    ([1, np.inf, 2, 3], [1, np.nan, 2, 3]),
    (["Red", "red ", "blue", None], ["Red", "Red", "blue", None]),
    (["01/02/2024", "13/02/2024"] * 2, pd.to_datetime(["2024-02-01", "2024-02-13"] * 2)),
    (["2024-07", "2024-08"] * 2, pd.to_datetime(["2024-07-01", "2024-08-01"] * 2)),
    (["Jul-24", "Jan-25"] * 2, pd.to_datetime(["2024-07-01", "2025-01-01"] * 2)),
]


@pytest.mark.parametrize(("values", "expected"), FIXABLE_COLUMNS, ids=lambda values: str(values[0]))
def test_suggested_fix_gives_the_intended_values(values, expected):
    X, y = pd.DataFrame({"it's {odd}": values * 4}), pd.Series([0, 1, 1, 0, 1, 0, 0, 1] * 2)
    with pytest.raises(bc.DataError) as error_info:
        bc.NaiveBayes().fit(X, y)
    actual = apply_suggested_fix(error_info.value, X, y)[0].iloc[:4, 0]
    pd.testing.assert_series_equal(actual, pd.Series(expected), check_dtype=False, check_names=False)


@pytest.mark.parametrize(("estimator_class", "error_count"), [(bc.LogisticRegression, 5), (bc.KNN, 6)])
def test_one_error_has_the_fixes_for_all_columns(estimator_class, error_count):
    X, y = datasets.make_mixed_data(60)
    X = X.assign(
        id=[f"P{i}" for i in range(60)], date=["2024-01-05", "2024-02-07"] * 30, size=["big", "Big", "tiny"] * 20
    )
    X.loc[5, "x1"] = np.nan  # an error only for KNN
    y[7], y[8] = None, "A"
    with pytest.raises(bc.DataError, match=f"have {error_count} errors") as error_info:
        estimator_class().fit(X, y)
    X, y = apply_suggested_fix(error_info.value, X, y)
    assert estimator_class(random_state=0).fit(X, y).predict(X).shape == (59,)


def test_suggested_fix_names_the_response_of_a_formula():
    table = datasets.make_mixed_data(60)[0].assign(y=[0, 1, None] * 20, ignored=[[]] * 60)
    with pytest.raises(bc.DataError, match=r"X = X\[X\['y'\].notna\(\)\]$"):
        bc.LogisticRegression(formula="y ~ x1").fit(table)


def test_identifiers_have_a_suggested_fix_under_large_sampling_weights():
    X = pd.DataFrame({"id": [f"P{i}" for i in range(24)]})
    with pytest.raises(bc.DataError, match=r"identifiers.*\n    X = X.drop\(columns=\['id'\]\)$"):
        bc.NaiveBayes().fit(X, [0, 1] * 12, sample_weight=np.full(24, 1000.5))


def test_tiny_variance_has_a_suggested_fix():
    with pytest.raises(bc.DataError, match=r"Rescale it.\n    X\['x'\] = X\['x'\].pipe"):
        bc.LDA().fit(pd.DataFrame({"x": [1e-200, 2e-200]}), [0, 1])


def test_too_many_levels_raise():
    index = np.arange(40_000)
    with pytest.raises(bc.LimitError, match=r"Levels in column 'c': 20,000.*Merge"):
        bc.NaiveBayes().fit(pd.DataFrame({"c": pd.Categorical(index // 2)}), index % 2)


def test_too_many_classes_raise():
    index = np.arange(40_000)
    with pytest.raises(bc.LimitError, match="Classes in y: 2,000"):
        bc.LDA().fit(index[:, None], index // 20)


@pytest.mark.parametrize(
    ("clf", "column_count", "message"),
    [
        (bc.LogisticRegression(degree=2), 600, "degree=2"),
        (bc.LDA(), 30_000, r"covariance of 30,000 columns would take [\d.]+ GB"),
        (bc.LogisticRegression(draws=10**9), 2, "Lower `draws`"),
    ],
    ids=["products", "covariance", "draws"],
)
def test_fit_beyond_a_size_limit_raises(clf, column_count, message):
    with pytest.raises(bc.LimitError, match=message):
        clf.fit(*datasets.make_numeric_data(10, column_count))


def test_idata_beyond_the_memory_limit_raises():
    with pytest.raises(bc.LimitError, match=r"draws would take 8\.0 GB"):
        _ = bc.LDA().fit(*datasets.make_numeric_data(600, 500)).idata_


def test_suggested_fix_of_single_digit_codes_keeps_their_levels():
    X, y = pd.DataFrame({"race": list("123") * 10}), np.arange(30) % 2
    with pytest.raises(bc.DataError, match="codes of levels") as error_info:
        bc.LogisticRegression().fit(X, y)
    clf = bc.LogisticRegression(inference="map").fit(*apply_suggested_fix(error_info.value, X, y))
    assert clf.summary().index.tolist() == ["intercept", "race[2]", "race[3]"]
