"""`evaluate(..., cv="bootstrap")` agrees with rms's `validate`, and `plot_instability` shows its refits."""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier

import bayesclf as bc
from bayesclf.evaluation import optimism

from ..helpers import make_data_for, make_sklearn_logistic

R_RESULTS = json.loads(Path(__file__).with_name("r_optimism.json").read_text())
DATA = pd.DataFrame(R_RESULTS["data"])
X, Y = DATA[["a", "b", "c"]], DATA["y"]
CLASSICAL = bc.LogisticRegression(inference="classical")


def use_r_resamples(monkeypatch, units):
    counts = iter(np.array(R_RESULTS[units]["counts"]))
    monkeypatch.setattr(optimism, "draw_resample", lambda rng, unit_weights: next(counts))


@functools.cache
def get_shared_result():
    return bc.evaluate(CLASSICAL, X.set_axis(X.index + 100), Y.to_numpy(), cv="bootstrap", n_resamples=12)


@pytest.mark.parametrize(("units", "groups"), [("rows", None), ("clusters", DATA["cluster"])])
def test_figures_and_limits_equal_those_of_rms_on_its_resamples(units, groups, monkeypatch):
    use_r_resamples(monkeypatch, units)
    summary = bc.evaluate(CLASSICAL, X, Y, cv="bootstrap", n_resamples=25, groups=groups).summary()
    expected = {name: np.array(R_RESULTS[units][name]) for name in ("Dxy", "Slope", "B")}
    assert_allclose(summary.loc["brier"], expected["B"], atol=1e-5)
    assert_allclose(summary.loc["calibration_slope"], expected["Slope"], atol=1e-4)
    assert_allclose(2 * summary.loc["auc"] - [1, 0, 1, 1, 1], expected["Dxy"], atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("classifier", "settings"),
    [(make_sklearn_logistic(tol=1e-9), {}), (CLASSICAL, {"sample_weight": np.full(80, 2.5)})],
    ids=["scikit-learn", "equal sampling weights"],
)
def test_equivalent_input_gives_the_figures_of_rms(classifier, settings, monkeypatch):
    use_r_resamples(monkeypatch, "rows")
    result = bc.evaluate(classifier, X, Y, cv="bootstrap", n_resamples=25, **settings)
    assert_allclose(result.summary().loc["brier"], R_RESULTS["rows"]["B"], atol=1e-5)


@pytest.mark.long
def test_counts_are_resampled_as_observations():
    result = bc.evaluate(
        CLASSICAL, X, Y, cv="bootstrap", n_resamples=20, sample_weight=np.full(80, 100), weights="counts"
    )
    assert abs(result.summary().loc["log_loss", "optimism"]) < 0.005  # about 4 / 8000, where 80 rows give 4 / 80


@pytest.mark.long
def test_each_refit_repeats_a_stepwise_search():
    selected = bc.stepwise(X, Y, classifier=CLASSICAL).classifier
    result = bc.evaluate(selected, X, Y, cv="bootstrap", n_resamples=5)
    assert "Each refit repeated" in repr(result)


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.OrdinalRegression, bc.LDA])
def test_several_classes_need_a_label_for_instability(estimator_class):
    result = bc.evaluate(
        estimator_class(inference="map"), *make_data_for(estimator_class), cv="bootstrap", n_resamples=8
    )
    assert result.log_loss.estimate > result.apparent["log_loss"]
    assert_allclose(sum(result.compute_instability(label)["estimate"] for label in result.classes), 1)
    with pytest.raises(bc.UnavailableError, match="label="):
        bc.plot_instability(result)


def test_resamples_that_cannot_be_fitted_are_counted(monkeypatch):
    counts = iter([Y.to_numpy(), *np.array(R_RESULTS["rows"]["counts"])])  # the first has only one class
    monkeypatch.setattr(optimism, "draw_resample", lambda rng, unit_weights: next(counts))
    assert "1 resample(s) could not be fitted" in repr(bc.evaluate(CLASSICAL, X, Y, cv="bootstrap", n_resamples=4))


def test_a_classifier_that_memorises_its_rows_gets_a_note():
    assert "underestimates" in repr(bc.evaluate(DecisionTreeClassifier(), X, Y, cv="bootstrap", n_resamples=3))


def test_instability_is_by_row_of_x():
    result = get_shared_result()
    table = result.compute_instability()
    assert list(table.index) == list(X.index + 100)
    assert_allclose(table["estimate"], CLASSICAL.__sklearn_clone__().fit(X, Y).predict_proba(X)[:, 1])
    assert_allclose(result.compute_instability(0)["mape"], table["mape"])


def test_plot_has_each_prediction_of_each_refit():
    result = get_shared_result()
    points = bc.plot_instability(result).collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 1]), np.sort(result.resampled_probabilities[..., 1], axis=None))


def test_result_can_be_pickled():
    assert pickle.loads(pickle.dumps(get_shared_result())).auc == get_shared_result().auc


@pytest.mark.parametrize(
    "call",
    [
        lambda path: bc.evaluate(CLASSICAL, X, Y, cv="bootstrap", by=DATA["cluster"]),
        lambda path: bc.evaluate(CLASSICAL, DATA, Y, cv="bootstrap", design=bc.SurveyDesign(clusters="cluster")),
        lambda path: bc.compare({"a": CLASSICAL, "b": bc.LDA()}, X, Y, cv="bootstrap"),
        lambda path: bc.report(bc.LDA().fit(X, Y), X, Y, path, cv="bootstrap"),
    ],
    ids=["by", "design", "compare", "report"],
)
def test_unsupported_combinations_raise(call, tmp_path):
    with pytest.raises(bc.UnavailableError, match="cv='bootstrap'"):
        call(tmp_path / "report.html")
