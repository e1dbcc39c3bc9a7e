"""The ranking of classifiers by `compare`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB

import bayesclf as bc

from .. import datasets
from ..helpers import make_noise_data


def simulate_linear_boundary(rng, y):
    return rng.multivariate_normal([0, 0, 0], 0.7 + 0.3 * np.eye(3), len(y)) + y[:, None] * [1, 0, -0.3]


def simulate_quadratic_boundary(rng, y):
    a, b = rng.standard_normal((2, len(y)))
    return np.c_[a, np.where(y, 0.8, -0.8) * a + 0.6 * b]


def simulate_independent_features(rng, y):
    return rng.normal(0.25 * y[:, None], 1 + 0.5 * y[:, None] * (np.arange(25) % 2), (len(y), 25))


def simulate_checkerboard(rng, y):
    row, column = rng.integers(4, size=len(y)), rng.integers(2, size=len(y))
    return np.c_[row, 2 * column + (row + y) % 2] + rng.random((len(y), 2))


@pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning")
@pytest.mark.parametrize(
    ("simulate", "true_models"),
    [
        (simulate_linear_boundary, ["LDA", "LogisticRegression"]),
        (simulate_quadratic_boundary, ["QDA"]),
        (simulate_independent_features, ["NaiveBayes"]),
        (simulate_checkerboard, ["KNN"]),
    ],
)
@pytest.mark.long
def test_loo_prefers_true_model(simulate, true_models):
    """Three data sets are pooled, since on one an almost equal model leads by a standard error one time in six."""
    y, rng, results = np.arange(200) % 2, np.random.default_rng(0), []
    estimator_classes = [bc.LogisticRegression, bc.LDA, bc.QDA, bc.NaiveBayes, bc.KNN]
    for X in (simulate(rng, y) for _ in range(3)):
        table = bc.compare({cls.__name__: cls(random_state=0).fit(X, y) for cls in estimator_classes})
        assert table["elpd"].is_monotonic_decreasing
        assert table["p_beats_best"].iloc[-1] < 0.01
        assert_allclose(table["elpd_difference"], table["elpd"] - table["elpd"].max(), atol=1e-9)
        results.append(table.loc[table.loc[true_models, "elpd"].idxmax(), ["elpd_difference", "difference_se"]])
    differences, standard_errors = np.transpose(results)
    assert -differences.sum() <= np.linalg.norm(standard_errors)


@pytest.mark.long
def test_noise_is_seldom_credibly_better_than_null_model():
    false_positive_count = 0
    for seed in range(40):
        X, y = pd.DataFrame(make_noise_data(40, 50, seed)[0]), np.arange(40) % 2
        table = bc.compare({"all": bc.LDA(draws=10).fit(X, y), "none": bc.LDA(draws=10).fit(X[[]], y)})
        false_positive_count += table.loc["none", "elpd_difference_upper"] < 0
    assert false_positive_count <= 2


def test_test_rows_accept_sklearn_classifier():
    X, y = datasets.make_numeric_data(600, 4, 3)
    classifiers = {"bayesclf": bc.LDA().fit(X[:60], y[:60]), "sklearn": GaussianNB().fit(X[:60], y[:60])}
    table = bc.compare(classifiers, X[60:], y[60:])
    for name, classifier in classifiers.items():
        p = classifier.predict_proba(X[60:])
        expected = [metrics.log_loss(y[60:], p), metrics.roc_auc_score(y[60:], p, multi_class="ovr")]
        assert_allclose(table.loc[name, ["log_loss", "auc"]], expected)
    assert table["log_loss"].is_monotonic_increasing
    assert table["p_beats_best"].iloc[1] < 0.5


@pytest.mark.parametrize("cv", [None, 5])
def test_entries_may_be_scores(cv):
    X, y = datasets.load_pima_test()
    classifier = bc.LogisticRegression(inference="classical").fit(*datasets.load_pima_train())
    table = bc.compare({"glucose": "glu", "model": classifier, "constant": np.full(len(y), 0.3)}, X, y, cv=cv)
    assert list(table.index) == ["model", "constant", "glucose"]
    assert table.loc["model", "auc"] == pytest.approx(bc.evaluate(classifier, X, y, cv=cv).auc.estimate)
    assert table.loc["glucose", "auc"] == pytest.approx(metrics.roc_auc_score(y, X["glu"]), abs=0.01)
    assert table.loc["glucose", "auc_difference_upper"] < 0
    assert table.loc["constant", "log_loss"] == pytest.approx(metrics.log_loss(y, np.full(len(y), 0.3)))
    assert "AUC" in bc.plot_comparison(table).get_xlabel()


@pytest.mark.long
@pytest.mark.parametrize("metric", ["log_loss", "auc"])
def test_builtin_metric_agrees_with_default_table(metric):
    X, y = datasets.load_pima_test()
    entries = {"constant": np.full(len(y), 0.3), "model": bc.LogisticRegression(inference="classical")}
    expected, actual = (
        bc.compare(entries, X, y, cv=2, metric=name).filter(regex=f"^{metric}") for name in (None, metric)
    )
    assert list(actual.index) == ["model", "constant"]
    assert_allclose(actual.iloc[:, :2], expected.iloc[:, :2], atol=1e-9)
    assert_allclose(actual, expected, atol=0.015)


@pytest.mark.parametrize(
    ("metric", "message"),
    [("calibration_slope", "higher_is_better=None"), ("unknown", "metric='unknown' is not supported")],
)
def test_invalid_metric_raises(metric, message):
    with pytest.raises(ValueError, match=message):
        bc.compare({"scores": [0.2, 0.8]}, np.zeros((2, 1)), [0, 1], metric=metric)


@pytest.fixture(scope="module", params=[np.asarray, lambda X: X.reset_index(drop=True)], ids=["array", "frame"])
def convert(request):
    return request.param


@pytest.fixture(scope="module")
def iris_fits(convert):
    """Return fits to the even and to the odd rows, which have the same labels."""
    X, y = datasets.load_iris()
    return {
        name: bc.LDA(draws=100).fit(convert(X[start::2]), y[start::2].to_numpy())
        for start, name in enumerate(["even", "odd"])
    }


def test_different_rows_with_same_labels_raise(iris_fits):
    with pytest.raises(bc.DataError, match="different rows: their values differ"):
        bc.compare(iris_fits)


@pytest.mark.filterwarnings("ignore:These are training rows")
def test_same_rows_false_allows_different_rows(iris_fits, convert):
    X, y = datasets.load_iris()
    assert len(bc.compare(iris_fits, convert(X), y, same_rows=False)) == 2


def test_different_labels_raise(iris_fits, convert):
    X, y = datasets.load_iris()
    with pytest.raises(bc.DataError, match="their labels differ"):
        bc.compare({"even": iris_fits["even"], "other": bc.LDA().fit(convert(X[::2]), y[::-2].to_numpy())})


def test_rescaled_subset_of_columns_counts_as_same_rows(iris_fits, convert):
    X, y = datasets.load_iris()
    subset = bc.LDA(draws=100).fit(convert(X.iloc[::2, :2] * 1000), y[::2].to_numpy())
    assert list(bc.compare({"even": iris_fits["even"], "subset": subset}).index) == ["even", "subset"]
