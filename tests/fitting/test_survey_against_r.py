"""Classical fits under a survey design equal those of R's survey package, which write_r_surveys.R stores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc

DIRECTORY = Path(__file__).parent
REFERENCE = json.loads((DIRECTORY / "r_surveys.json").read_text())
TABLE, FITS = pd.DataFrame(REFERENCE["table"]), REFERENCE["fits"]
ESTIMATORS = {"logistic": bc.LogisticRegression, "ordinal": bc.OrdinalRegression, "softmax": bc.SoftmaxRegression}


def fit_case(case, table, **params):
    params = {"formula": case["formula"], "link": case["link"], "inference": "classical", "random_state": 0} | params
    return ESTIMATORS[case["model"]](design=bc.SurveyDesign(**case["design"]), **params).fit(table)


def assert_equals_r(case, table):
    summary = fit_case(case, table).summary()
    for column, expected in case["summary"].items():
        np.testing.assert_allclose(summary[column], expected, rtol=0, atol=1e-6, err_msg=column)


@pytest.mark.parametrize("name", [name for name, case in FITS.items() if case["table"] == "synthetic"])
def test_fit_to_the_synthetic_table_equals_r(name):
    assert_equals_r(FITS[name], TABLE)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name, case in FITS.items() if case["table"] != "synthetic"])
def test_fit_to_a_public_survey_equals_r(name, survey_table_directory):
    assert_equals_r(FITS[name], pd.read_csv(survey_table_directory / f"{FITS[name]['table']}.csv"))


def test_effect_includes_the_variance_of_the_averaged_rows():
    classifier = fit_case(FITS["strata and clusters"], TABLE, formula="y ~ x * a")
    effect = bc.effects(classifier, TABLE, "a").loc[("a", "q vs p"), ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(effect, REFERENCE["effect"], atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "weights",
        "strata and clusters",
        "population sizes",
        "ordinal",
        "subpopulation",
        "probit",
        "cloglog",
        "ordinal cloglog",
        "level intercepts",
        "no intercept",
    ],
)
def test_posterior_sd_is_that_of_r_plus_a_small_sample_margin(name):
    summary, expected = fit_case(FITS[name], TABLE, inference="auto").summary(), FITS[name]["summary"]
    ratios = summary["sd"] / expected["sd"]
    assert ratios.between(0.9, 1.1 if name == "weights" else 1.6).all()
    assert (np.abs(summary["estimate"] - expected["estimate"]) < 0.3 * summary["sd"]).all()
