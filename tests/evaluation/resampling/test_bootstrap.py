"""The intervals and bands of the Bayesian bootstrap, and their sources of uncertainty."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ... import datasets
from ...helpers import compute_coverage_margin, mark_long, parametrize_study
from ...populations import STRICT_METRICS, Population, simulate_coverage
from ..helpers import get_width, make_scores, seeds


@given(seed=seeds, row_count=st.integers(2, 200), decimals=st.sampled_from([-1, 0, 9]))
def test_bands_are_nested_around_their_curves(seed, row_count, decimals):
    result = bc.evaluate_scores(*make_scores(seed, row_count, decimals)[:2])
    curves = {"tpr": result.roc, "precision": result.precision_recall, "observed": result.calibration}
    for name, curve in (curves | {"estimate": result.thresholds.false_negative_rate}).items():
        is_nested = f"0 <= lower <= pointwise_lower <= {name} <= pointwise_upper <= upper <= 1.000000001"
        assert curve.to_frame().eval(is_nested).all(), name


@pytest.mark.parametrize(
    "population", [Population("normal", 0.99), Population("ties", 0.75), Population("heavy tails", 0.9, 0.05)]
)
@parametrize_study(short=30, full=150)
def test_intervals_cover_population_values(population, repeats):
    rates, margin = simulate_coverage(population, 25, repeats=repeats), compute_coverage_margin(repeats, 150)
    assert rates[STRICT_METRICS].min() >= 0.93 - margin
    assert rates.min() >= 0.90 - margin, rates.idxmin()


@pytest.mark.long
class TestUncertaintyTypes:
    @pytest.fixture(scope="class")
    @classmethod
    def classifier(cls):
        return bc.LogisticRegression(random_state=0).fit(*datasets.load_pima_train())

    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, classifier):
        X, y = datasets.load_pima_test()
        return {name: bc.evaluate(classifier, X, y, uncertainty=name) for name in ("test", "parameters", "both")}

    def test_parameters_gives_quantiles_over_draws(self, classifier, results):
        X, y = datasets.load_pima_test()
        draws = classifier.predict_proba_draws(X)[..., 1].to_numpy().reshape(4000, -1)[::4]
        aucs = [metrics.roc_auc_score(y, draw) for draw in draws]
        expected = [np.mean(aucs), *np.quantile(aucs, [0.025, 0.975])]
        assert_allclose(list(vars(results["parameters"].auc).values()), expected)

    def test_both_adds_variances(self, results):
        test, parameters, both = (get_width(result.auc) for result in results.values())
        assert both == pytest.approx(np.hypot(test, parameters), rel=0.1)

    @pytest.mark.parametrize(
        ("uncertainty", "caption"),
        [("test", "test-set unc"), ("parameters", "parameter unc"), ("both", "test-set and parameter unc")],
    )
    def test_output_states_uncertainty(self, results, uncertainty, caption):
        assert caption in str(results[uncertainty])
        assert caption in results[uncertainty].roc.plot().get_legend().get_texts()[0].get_text().replace("\n", " ")

    def test_evaluate_scores_accepts_every_layout_of_draws(self, classifier, results):
        X, y = datasets.load_pima_test()
        draws = classifier.predict_proba_draws(X)
        transposed = xr.DataArray(draws[..., 1].to_numpy(), dims=("chain", "draw", "obs")).transpose("obs", ...)
        for scores in (draws, draws.to_numpy(), transposed, draws[..., 1].to_numpy().reshape(4000, -1)):
            actual = bc.evaluate_scores(y, scores, uncertainty="parameters").auc
            assert vars(actual) == pytest.approx(vars(results["parameters"].auc))


@pytest.fixture(scope="module")
def pipeline_and_test_rows():
    X, y = datasets.make_numeric_data(400, 3, 3)
    return make_pipeline(StandardScaler(), bc.LDA(draws=100, random_state=0)).fit(X[:200], y[:200]), X[200:], y[200:]


@pytest.fixture(scope="module")
def class_1_draws(pipeline_and_test_rows):
    """Return the `(row,)` indicators of class 1, and its `(draw, row)` probabilities."""
    pipeline, X, y = pipeline_and_test_rows
    return y == 1, pipeline[-1].predict_proba_draws(pipeline[0].transform(X)).sel(outcome=1).to_numpy().reshape(400, -1)


@pytest.fixture(scope="module", params=mark_long(["parameters", "both"], quick=["both"]))
def result_with_draws(request, pipeline_and_test_rows):
    return bc.evaluate(*pipeline_and_test_rows, uncertainty=request.param)


def test_interval_over_draws_contains_predictive_auc(result_with_draws, pipeline_and_test_rows):
    assert result_with_draws.auc.lower < bc.evaluate(*pipeline_and_test_rows).auc.estimate < result_with_draws.auc.upper


def test_roc_is_mean_over_draws(result_with_draws, class_1_draws):
    result, (y, draws) = result_with_draws.per_class[1], class_1_draws
    assert result.auc.estimate == pytest.approx(np.mean([metrics.roc_auc_score(y, draw) for draw in draws]))
    assert np.trapezoid(result.roc.tpr, result.roc.fpr) == pytest.approx(result.auc.estimate, abs=0.005)


def test_precision_recall_is_mean_over_draws(result_with_draws, class_1_draws):
    curve, (y, draws) = result_with_draws.per_class[1].precision_recall, class_1_draws
    expected = np.mean([metrics.average_precision_score(y, draw) for draw in draws])
    assert np.trapezoid(np.r_[1, curve.precision], np.r_[0, curve.recall]) == pytest.approx(expected, abs=0.02)


def test_error_curve_is_mean_over_draws(result_with_draws, class_1_draws):
    curves, (y, draws) = result_with_draws.per_class[1].thresholds, class_1_draws
    assert_allclose(curves.false_negative_rate.estimate, (draws[:, y, None] < curves.threshold).mean((0, 1)))


def test_calibration_bins_pool_draws(result_with_draws, class_1_draws):
    curve, (y, draws) = result_with_draws.per_class[1].calibration, class_1_draws
    is_in_bin = (curve.start <= draws[..., None]) & (draws[..., None] < curve.stop)
    assert_allclose(curve.observed, is_in_bin[:, y].sum((0, 1)) / is_in_bin.sum((0, 1)))


def test_best_threshold_over_draws_has_positive_lower_limit(result_with_draws):
    assert result_with_draws.per_class[1].best_threshold().lower > 0
