"""The calibration slope, intercept and ratio, and the calibration curves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import bayesclf as bc

from ... import datasets
from ...helpers import make_sklearn_logistic
from ...populations import Population
from ..helpers import get_width, make_scores

WIDTH_IN_STANDARD_ERRORS = 3.92  # of a 95% normal interval


@pytest.fixture(scope="module")
def pima_result(pima_classifier):
    """Return the evaluation whose expected values are from R 4.5.3."""
    return bc.evaluate(pima_classifier, *datasets.load_pima_test())


@pytest.fixture(scope="module")
def miscalibrated_result():
    rng = np.random.default_rng(0)
    x = rng.normal(-1, 1, 5000)
    return bc.evaluate_scores(0.4 + 0.6 * x + rng.logistic(size=5000) > 0, expit(x))


@pytest.fixture(scope="module")
def rare_event_result():
    return bc.evaluate_scores(*Population("normal", 0.8, 0.01).sample(100, np.random.default_rng(0)), threshold=0.9)


def test_point_estimates_match_r(pima_result):
    estimates = [pima_result.calibration_slope, pima_result.calibration_intercept, pima_result.observed_expected]
    assert_allclose(list(map(float, estimates)), [0.953382, -0.064608, 0.973453], atol=1e-6)


def test_intercept_interval_matches_r_standard_error(pima_result):
    assert get_width(pima_result.calibration_intercept) / WIDTH_IN_STANDARD_ERRORS == pytest.approx(0.147927, rel=0.1)


def test_slope_interval_matches_sandwich_standard_error(pima_result):
    y, design = pima_result.data.y, np.c_[np.ones(332), logit(pima_result.data.scores[:, 1])]
    fitted = make_sklearn_logistic(tol=1e-10).fit(design[:, 1:], y).predict_proba(design[:, 1:])[:, 1]
    bread = np.linalg.inv(design.T * fitted * (1 - fitted) @ design)
    assert bread[1, 1] ** 0.5 == pytest.approx(0.110089, abs=1e-5)  # R's, which assumes that the model is correct
    expected = np.linalg.norm(design @ bread[1] * (y - fitted))
    assert get_width(pima_result.calibration_slope) / WIDTH_IN_STANDARD_ERRORS == pytest.approx(expected, rel=0.15)


def test_slope_interval_covers_true_slope(miscalibrated_result):
    assert miscalibrated_result.calibration_slope.lower < 0.6 < miscalibrated_result.calibration_slope.upper


@pytest.mark.parametrize("text", ["too low on average", "too extreme"])
def test_miscalibration_has_note(miscalibrated_result, text):
    assert text in str(miscalibrated_result)


def test_smooth_band_covers_true_curve(miscalibrated_result):
    smooth = miscalibrated_result.calibration.smooth
    true_curve = expit(0.4 + 0.6 * logit(smooth.predicted))
    assert ((smooth.lower < true_curve) & (true_curve < smooth.upper)).all()


def test_smooth_band_excludes_diagonal_under_miscalibration(miscalibrated_result):
    smooth = miscalibrated_result.calibration.smooth
    assert (smooth.lower > smooth.predicted).any()


def test_slope_is_infinite_under_separation():
    slope = bc.evaluate_scores([0, 0, 1, 1] * 5, [0.1, 0.2, 0.7, 0.9] * 5).calibration_slope
    assert 0 < slope.lower < slope.estimate == np.inf


@pytest.mark.parametrize("probabilities", [[0.3] * 4, [1, 0.2, 0.1, 0.9]], ids=["constant", "impossible row"])
def test_undefined_slope_is_nan(probabilities):
    assert np.isnan(bc.evaluate_scores([0, 0, 1, 1], probabilities).calibration_slope.estimate)


def test_bins_contain_means_of_their_rows():
    y, p, _ = make_scores(2, 300, 9)
    curve = bc.evaluate_scores(y, p).calibration
    expected = pd.DataFrame({"y": y, "p": p}).groupby(np.digitize(p, curve.start)).mean()
    assert_allclose(np.c_[curve.observed, curve.predicted], expected)


def test_rare_events_have_small_high_risk_bin(rare_event_result):
    assert rare_event_result.calibration.count[-1] < 0.02 * rare_event_result.counts.sum()


def test_plot_of_rare_events_is_limited_to_their_range(rare_event_result):
    assert rare_event_result.calibration.plot().get_xlim()[1] < 0.5


def test_unreached_threshold_has_note(rare_event_result):
    assert "No row reaches the threshold of 0.9" in str(rare_event_result)
