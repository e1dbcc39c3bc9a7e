"""A metric that is defined outside the package appears wherever the built-in ones do."""

from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics

import bayesclf as bc

from ..helpers import make_gaussian_data, render_report
from .helpers import get_width


class F1(bc.Metric):
    name, label = "f1", "F1 score"

    def compute(self, y_true, y_pred, scores, sample_weight):
        return 2 * sample_weight @ (y_true * y_pred) / (sample_weight @ (y_true + y_pred))


class HitRate(bc.Metric):
    """The accuracy, whose built-in interval is a reference."""

    name, label, tasks = "hit_rate", "Hit rate", ("binary", "multiclass")

    def compute(self, y_true, y_pred, scores, sample_weight):
        return sample_weight @ (y_true == y_pred) / sample_weight.sum()


@pytest.fixture(autouse=True)
def register_metrics():
    for metric in (F1(), HitRate()):
        bc.register_metric(metric)
    yield
    for name in ("f1", "hit_rate"):
        bc.unregister_metric(name)


@pytest.fixture(scope="module")
def labels_and_scores():
    rng = np.random.default_rng(0)
    probability = expit(2 * rng.normal(size=1000))
    return (rng.random(1000) < probability).astype(int), probability


def test_value_matches_sklearn(labels_and_scores):
    y, p = labels_and_scores
    weight = np.linspace(0.5, 2, len(y))
    actual = bc.evaluate_scores(y, p, threshold=0.3, sample_weight=weight).f1.estimate
    assert actual == pytest.approx(metrics.f1_score(y, p >= 0.3, sample_weight=weight))


def test_value_follows_positive_class(labels_and_scores):
    y, p = labels_and_scores
    actual = bc.evaluate_scores(y, np.c_[1 - p, p], positive=0).f1.estimate
    assert actual == pytest.approx(metrics.f1_score(y, p >= 0.5, pos_label=0))


def test_summary_has_metric_with_its_interval(labels_and_scores):
    result = bc.evaluate_scores(*labels_and_scores)
    assert tuple(result.summary().loc["f1"]) == astuple(result.estimate_metric("f1"))
    assert result.f1.lower < result.f1.estimate < result.f1.upper


@pytest.mark.parametrize("design", ["rows", "clusters", "sampling weights"])
def test_interval_matches_builtin_metric(labels_and_scores, design):
    rows = np.arange(1000) // (5 if design == "clusters" else 1)
    options = {"clusters": {"groups": rows}, "sampling weights": {"sample_weight": 0.1 + 3 * (rows % 5 == 0)}}
    result = bc.evaluate_scores(*(values[rows] for values in labels_and_scores), **options.get(design, {}))
    assert result.hit_rate.estimate == pytest.approx(result.accuracy.estimate)
    assert get_width(result.hit_rate) == pytest.approx(get_width(result.accuracy), rel=0.12)


def test_parameter_uncertainty_gives_quantiles_over_draws(labels_and_scores):
    y, p = labels_and_scores
    draws = p ** np.linspace(0.5, 2, 20)[:, None]
    values = [metrics.f1_score(y, draw >= 0.5) for draw in draws]
    actual = bc.evaluate_scores(y, draws, uncertainty="parameters").f1
    assert_allclose(astuple(actual), [np.mean(values), *np.quantile(values, [0.025, 0.975])])


def test_subgroups_have_metric(labels_and_scores):
    y, p = labels_and_scores
    result = bc.evaluate_scores(y, p, by=np.arange(len(y)) % 2)
    expected = [metrics.f1_score(y[start::2], p[start::2] >= 0.5) for start in (0, 1)]
    assert result.differences().loc[(1, "f1"), "estimate"] == pytest.approx(expected[1] - expected[0])
    assert result.overview().loc[0, "f1"].startswith(f"{expected[0]:.3f}")


def test_tasks_select_evaluations():
    result = bc.evaluate_scores(np.arange(30) % 3, softmax(np.random.default_rng(0).normal(size=(30, 3)), axis=1))
    assert [metric.name for metric in result.list_metrics()][-2:] == ["accuracy", "hit_rate"]
    assert result.per_class[0].list_metrics()[-2].name == "f1"
    with pytest.raises(bc.UnavailableError, match="this evaluation is multiclass"):
        _ = result.f1


def test_raw_scores_lack_metric_that_requires_probabilities(labels_and_scores):
    with pytest.raises(bc.UnavailableError, match="requires_probabilities=True"):
        _ = bc.evaluate_scores(*labels_and_scores, raw=True).f1


@pytest.mark.long
def test_report_has_metric(tmp_path):
    X, y = make_gaussian_data()
    classifier = bc.LogisticRegression(inference="classical").fit(X[:100], y[:100])
    _, page = render_report(classifier, X[100:], y[100:], tmp_path)
    assert "<th>f1</th>" in page
    assert "F1 score" in page


def test_compare_ranks_by_metric(labels_and_scores):
    y, p = labels_and_scores
    table = bc.compare({"shifted": p / 1.5, "true": p}, p[:, None], y, metric="f1")
    expected = [metrics.f1_score(y, p >= 0.5), metrics.f1_score(y, p >= 0.75)]
    assert table["f1"].to_dict() == pytest.approx(dict(zip(["true", "shifted"], expected, strict=True)))
    assert list(table.index) == ["true", "shifted"]
    assert table.loc["shifted", "f1_difference_lower"] < expected[1] - expected[0]
    assert expected[1] - expected[0] < table.loc["shifted", "f1_difference_upper"] < 0
    assert table.loc["shifted", "p_beats_best"] < 0.01


def test_registering_again_replaces_cached_value(labels_and_scores):
    class Constant(F1):
        def compute(self, y_true, y_pred, scores, sample_weight):
            return 2.0

    result = bc.evaluate_scores(*labels_and_scores)
    assert result.f1.estimate < 1
    bc.register_metric(Constant())
    assert result.f1.estimate == 2


def test_unregistered_metric_is_removed(labels_and_scores):
    result, metric = bc.evaluate_scores(*labels_and_scores), F1()
    metric.name = "temporary"
    bc.register_metric(metric)
    bc.unregister_metric("temporary")
    assert "temporary" not in [metric.name for metric in result.list_metrics()]
    assert not hasattr(result, "temporary")


@pytest.mark.parametrize("attributes", [{"name": "auc"}, {"tasks": ["regression"]}, {"tasks": "binary"}])
def test_register_raises_on_invalid_attributes(attributes):
    with pytest.raises(ValueError, match="no built-in metric has, and a list of tasks"):
        bc.register_metric(type("Invalid", (F1,), attributes)())


def test_register_raises_on_class():
    with pytest.raises(TypeError, match="Pass an instance"):
        bc.register_metric(F1)


def test_metric_named_like_an_attribute_does_not_replace_it(labels_and_scores):
    result, metric = bc.evaluate_scores(*labels_and_scores), F1()
    metric.name = "roc"
    bc.register_metric(metric)
    try:
        assert isinstance(result.roc, bc.Roc)
        assert result.estimate_metric("roc").estimate == result.f1.estimate
    finally:
        bc.unregister_metric("roc")
