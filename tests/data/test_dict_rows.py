"""A dict of values is one row, and gives what a DataFrame of that row gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc

from ..helpers import every_classifier_mostly_long, get_shared_fit
from ..reporting.test_equation import fit_formula, make_data


@every_classifier_mostly_long
def test_a_dict_has_the_probabilities_of_its_row(estimator_class):
    classifier, X, _ = get_shared_fit(estimator_class)
    row = dict(reversed(X.iloc[3].to_dict().items())) | {"unused": "text"}
    np.testing.assert_allclose(classifier.predict_proba(row), classifier.predict_proba(X)[[3]], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("dates", {}),
        ("dates", {"date": np.datetime64("2020-01-05"), "stay": np.timedelta64(5, "h")}),
        ("groups", {"site": "new", "x": Decimal("0.5")}),
        ("groups", {"site": " ", "flag": np.True_, "x": 2**60}),
        ("groups", {"site": None, "x": pd.NA}),
    ],
)
def test_a_dict_is_encoded_as_a_dataframe_is(name, change):
    row = make_data(1)[0].iloc[0].to_dict() | change
    actual, expected = map(fit_formula(name).encode, (row, pd.DataFrame([row])))
    np.testing.assert_array_equal(np.c_[actual.numeric, actual.codes], np.c_[expected.numeric, expected.codes])


@pytest.mark.parametrize(
    "call",
    [
        lambda classifier, X: classifier.predict(X, costs={classifier.classes_[0]: 3}),
        lambda classifier, X: classifier.predict_interval(X),
        lambda classifier, X: classifier.predict_proba_draws(X),
        lambda classifier, X: bc.explain(classifier, X)["estimate"],
        lambda classifier, X: bc.effects(classifier, X, "x1", values=[0, 1])["estimate"],
        lambda classifier, X: bc.evaluate(classifier, X, classifier.classes_[:1]).log_loss.estimate,
    ],
    ids=["predict", "predict_interval", "predict_proba_draws", "explain", "effects", "evaluate"],
)
@pytest.mark.filterwarnings("ignore:No row has the label")
def test_a_dict_is_accepted_wherever_rows_are(call):
    classifier, X, _ = get_shared_fit(bc.LogisticRegression)
    np.testing.assert_array_equal(call(classifier, X.iloc[0].to_dict()), call(classifier, X[:1]))


def test_a_dict_of_columns_is_a_table():
    classifier, X, _ = get_shared_fit(bc.LogisticRegression)
    np.testing.assert_array_equal(classifier.predict_proba(X.to_dict("list")), classifier.predict_proba(X))


@pytest.mark.parametrize(
    ("row", "message"),
    [({"x1": 0.0}, "lacks columns"), ({"x1": [0.0], "x2": [0.0, 1.0]}, "equal length")],
)
def test_an_invalid_dict_raises(row, message):
    with pytest.raises(bc.DataError, match=message):
        get_shared_fit(bc.LogisticRegression)[0].predict_proba(row)
