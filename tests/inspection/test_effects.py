"""`effects` agrees with marginaleffects and with the mean of the predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from .. import datasets
from ..helpers import CLASSIFIERS, make_data_for, mark_long

# avg_comparisons(logit("low ~ age + lwt * smoke + race"), variables={"lwt": [110, 140]}, ...) on MASS::birthwt, from
# marginaleffects 0.6.1 for Python: estimates and standard errors, of the logs for ratios.
MARGINALEFFECTS_RESULTS = [
    ({}, [[-0.08649111, 0.04117402]]),
    ({"by": "smoke"}, [[-0.10790360, 0.05711601], [-0.05321496, 0.05322899]]),
    ({"kind": "ratio"}, [[-0.27321539, 0.1300573]]),
    ({"kind": "odds ratio"}, [[-0.40030542, 0.18992706]]),
]


@pytest.mark.parametrize(("options", "expected"), MARGINALEFFECTS_RESULTS)
def test_classical_effects_match_marginaleffects(options, expected, tmp_path):
    X, y = datasets.load_birthwt()
    bc.save(bc.LogisticRegression(formula="age + lwt * smoke + race", inference="classical").fit(X, y), tmp_path / "f")
    table = bc.effects(bc.load(tmp_path / "f"), X, "lwt", **options)
    table = np.log(table) if "kind" in options else table
    assert table.index[0][:2] == ("lwt", "140 vs 110")
    assert_allclose(np.c_[table["estimate"], (table["upper"] - table["estimate"]) / 1.959964], expected, rtol=1e-4)


@pytest.fixture(
    scope="module", params=mark_long(CLASSIFIERS, quick=[bc.LogisticRegression, bc.SoftmaxRegression, bc.LDA])
)
def posterior_fit(request):
    X, y = make_data_for(request.param, 150)
    return request.param(draws=500, random_state=0).fit(X, y), X


def test_effect_equals_change_in_mean_prediction(posterior_fit, monkeypatch):
    monkeypatch.setattr("bayesclf.inspection.effects.MAX_DRAW_COUNT", 2000)  # all 4 chains of 500 draws
    classifier, X = posterior_fit
    weight = 1 + np.arange(150) % 3
    table = bc.effects(classifier, X, "x0", sample_weight=weight).loc["x0", "top vs low"]
    before, after = (
        classifier.predict_proba_draws(X.assign(x0=level)).stack(sample=["chain", "draw"]) for level in ("low", "top")
    )
    change = np.average((after - before).transpose("row", "sample", "outcome"), axis=0, weights=weight)
    change = change[:, 1:] if len(classifier.classes_) == 2 else change
    expected = np.c_[change.mean(0), np.quantile(change, [0.025, 0.975], axis=0).T]
    if isinstance(classifier, bc.KNN):  # it has no interval, and its estimate omits the noise of its draws
        before, after = (classifier.predict_proba(X.assign(x0=level)) for level in ("low", "top"))
        assert_allclose(table["estimate"], np.average(after - before, axis=0, weights=weight), atol=1e-9)
    else:
        assert_allclose(np.atleast_2d(table[["estimate", "lower", "upper"]]), expected, atol=1e-9)


def test_plot_of_subgroup_effects_has_legend(posterior_fit):
    classifier, X = posterior_fit
    assert bc.plot_effects(bc.effects(classifier, X, by=X["x1"] > 0)).get_legend()


def make_map_classifier():
    return bc.LogisticRegression(inference="map", prior="normal")


@pytest.fixture(scope="module")
def map_fit():
    X, y = datasets.make_mixed_data(300)
    return make_map_classifier().fit(X, y), X, y


def test_pipeline_effects_are_on_original_scale(map_fit):
    classifier, X, y = map_fit
    scaler = make_column_transformer((StandardScaler(), ["x1"]), remainder="passthrough").set_output(transform="pandas")
    pipeline = make_pipeline(scaler, make_map_classifier()).fit(X, y)
    pd.testing.assert_frame_equal(bc.effects(pipeline, X), bc.effects(classifier, X))


def test_array_effects_equal_dataframe_effects(map_fit):
    classifier, X, y = map_fit
    assert_allclose(bc.effects(make_map_classifier().fit(X.to_numpy(), y), X.to_numpy()), bc.effects(classifier, X))


def test_date_effects_equal_numeric_effects(map_fit):
    classifier, X, y = map_fit
    X_dates = X.assign(x1=pd.Timestamp("2024-01-01") + pd.to_timedelta(100 * X["x1"], "D"))
    assert_allclose(bc.effects(make_map_classifier().fit(X_dates, y), X_dates), bc.effects(classifier, X), atol=1e-8)


def test_integer_weights_equal_repeated_rows(map_fit):
    classifier, X, _ = map_fit
    counts = np.arange(300) % 3 + 1
    expected = bc.effects(classifier, X.loc[X.index.repeat(counts)])
    pd.testing.assert_frame_equal(bc.effects(classifier, X, sample_weight=counts), expected)


def test_values_are_compared_with_the_first(map_fit):
    classifier, X, _ = map_fit
    assert list(bc.effects(classifier, X, "x1", values=[0, 1, 2]).loc["x1"].index) == ["1 vs 0", "2 vs 0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "age"}, "'age' is not a column"),
        ({"by": "age"}, "by='age' is no.* column of X"),
        ({"values": [0, 1]}, "of one column"),
        ({"column": "x0", "values": ["low", "odd"]}, "did not occur in fit"),
    ],
)
def test_invalid_argument_raises(map_fit, options, message):
    classifier, X, _ = map_fit
    with pytest.raises(ValueError, match=message):
        bc.effects(classifier, X, **options)


def test_plot_effects_raises_on_other_input(map_fit):
    with pytest.raises(bc.DataError, match="not a result of effects"):
        bc.plot_effects(map_fit[0])


@pytest.fixture(scope="module")
def birthwt():
    X, y = datasets.load_birthwt()
    return bc.LogisticRegression(formula="lwt * smoke + race + age", inference="classical").fit(X, y), X, y


def test_effects_by_two_columns_average_within_each_combination(birthwt):
    classifier, X, _ = birthwt
    table = bc.effects(classifier, X, "lwt", by=["race", "smoke"], values=[110, 140])
    before, after = (X.assign(p=classifier.predict_proba(X.assign(lwt=value))[:, 1]) for value in (110, 140))
    expected = (after["p"] - before["p"]).groupby([X["race"], X["smoke"]]).mean()
    assert table.index.droplevel([0, 1]).equals(expected.index)
    assert_allclose(table["estimate"], expected)


def test_evaluation_by_two_columns_has_each_combination(birthwt):
    classifier, X, y = birthwt
    summary = bc.evaluate(classifier, X, y, by=["smoke", "ui"]).summary()
    predictions = X.assign(y=y, p=classifier.predict_proba(X)[:, 1])
    expected = predictions.groupby(["smoke", "ui"]).apply(lambda rows: roc_auc_score(rows["y"], rows["p"]))
    assert summary.index.names == ["smoke", "ui", "metric"]
    assert_allclose(summary.xs("auc", level="metric")["estimate"], expected)


def test_by_list_of_one_name_equals_that_name(birthwt):
    classifier, X, _ = birthwt
    assert bc.effects(classifier, X, "lwt", by=["race"]).equals(bc.effects(classifier, X, "lwt", by="race"))


def test_by_list_with_one_string_per_row_is_read_as_values(birthwt):
    classifier, X, _ = birthwt
    assert_allclose(bc.effects(classifier, X, "lwt", by=list(X["race"])), bc.effects(classifier, X, "lwt", by="race"))


def test_by_list_with_unknown_name_raises(birthwt):
    with pytest.raises(bc.DataError, match="by='smoker' is not a column of X"):
        bc.evaluate(*birthwt, by=["race", "smoker"])


def test_knn_effect_is_the_change_in_mean_prediction_and_explains_its_lack_of_an_interval():
    X, y = datasets.make_mixed_data(200)
    classifier = bc.KNN(random_state=0).fit(X, y)
    table = bc.effects(classifier, X, "x1", values=[-1, 1])
    before, after = (classifier.predict_proba(X.assign(x1=value))[:, 1].mean() for value in (-1, 1))
    assert table.to_dict("list") == {
        name: [pytest.approx(value)]
        for name, value in [("estimate", after - before), ("before", before), ("after", after)]
    }
    assert "interval: none, since KNN smooths an effect towards zero" in repr(table)
    assert list(bc.compare_effects(classifier, X, "x1", by="x0")) == ["estimate", "effect", "reference_effect"]


def test_ratio_of_tiny_mean_probabilities_keeps_its_precision():
    X, y = datasets.make_numeric_data(2000, 1, signal=3)
    classifier = bc.LDA(random_state=0, draws=250, positive=0).fit(X, y)
    values = np.array([60.0, 61.0]) * np.sign(classifier.coef_.item())
    draws = classifier.predict_proba_draws(values[:, None]).sel(outcome=0).to_numpy()
    assert draws.max() < 1e-16
    table = bc.effects(classifier, X[:5], 0, values=list(values), kind="ratio")
    assert table["estimate"].item() == pytest.approx(np.exp(np.diff(np.log(draws)).mean()))
