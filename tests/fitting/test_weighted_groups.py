"""A random intercept under sampling weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import bayesclf as bc
from bayesclf.models.glm.random_intercept import RandomInterceptLikelihood

from ..benchmarks.survey_coverage import measure_group_coverage
from ..helpers import compute_coverage_margin, parametrize_study
from ..survey_populations import GROUP_SCHEMES, draw_group_sample

DESIGN = bc.SurveyDesign(weights="weight", clusters="group")


@pytest.fixture(scope="module")
def sample():
    return draw_group_sample("oversampled groups", np.random.default_rng(0))


def fit_groups(table, design=DESIGN, formula="y ~ x + (1 | group)", estimator_class=bc.LogisticRegression, **params):
    return estimator_class(formula=formula, design=design, random_state=0, **params).fit(table)


def test_quadrature_equals_numerical_integration(sample):
    fit = fit_groups(sample[:50], None, "y ~ (1 | group)", inference="map").fit_
    values, _ = RandomInterceptLikelihood(fit.model, fit.rows).compute_scores(np.array([-0.5, np.log(1.5)]))
    expected = [
        integrate.quad(lambda u, y=y: np.where(y, expit(u), expit(-u)).prod() * stats.norm.pdf(u, -0.5, 1.5), -15, 15)[
            0
        ]
        for y in fit.rows.labels.reshape(5, 10)
    ]
    np.testing.assert_allclose(values[:5] - np.log(2 * np.pi) / 2, np.log(expected), atol=1e-5)


def test_group_weight_acts_like_copies_of_the_group(sample):
    heavy = sample[sample["weight"] == 10]
    copies = pd.concat([sample, *(heavy.assign(group=heavy["group"] + 1000 * k) for k in (1, 2, 3))]).assign(weight=1)
    np.testing.assert_allclose(*(fit_groups(table, inference="map").summary() for table in (sample, copies)), atol=0.03)


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.OrdinalRegression])
def test_equal_weights_give_about_the_unweighted_posterior(sample, estimator_class):
    table = sample.assign(
        weight=1, y=sample["y"] * (1 + (estimator_class is bc.OrdinalRegression) * (sample.index % 2))
    )
    weighted, unweighted = (fit_groups(table, design, estimator_class=estimator_class) for design in (DESIGN, None))
    for method in ("summary", "group_effects"):
        actual, expected = getattr(weighted, method)(), getattr(unweighted, method)()
        assert (np.abs(actual["estimate"] - expected["estimate"]) < 0.35 * expected["sd"]).all()
        np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=0.25)


def test_sample_weight_equals_a_design_whose_clusters_are_the_groups(sample):
    classifier = bc.LogisticRegression(formula="y ~ x + (1 | group)", random_state=0).fit(
        sample, sample_weight="weight"
    )
    np.testing.assert_allclose(classifier.summary(), fit_groups(sample).summary(), rtol=1e-6)


def test_group_weights_replace_the_mean_weight(sample):
    design = bc.SurveyDesign(weights="other", clusters="group", group_weights="weight")
    actual = fit_groups(sample.assign(other=1 + sample["group"]), design, "y ~ (1 | group)", inference="map").summary()
    np.testing.assert_allclose(
        actual, fit_groups(sample, formula="y ~ (1 | group)", inference="map").summary(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"formula": "y ~ x + (x | group)"}, "Sampling weights .* random slopes"),
        ({"formula": "y ~ (1 | group) + (1 | trait)"}, "several group terms"),
        ({"inference": "nuts"}, "inference='nuts'"),
        ({"design": bc.SurveyDesign(weights="weight")}, "within one cluster of design"),
    ],
)
def test_unsupported_combination_is_refused(sample, params, message):
    with pytest.raises(bc.UnavailableError, match=message):
        fit_groups(sample, **params)


@parametrize_study(short=40, full=200)
@pytest.mark.parametrize("scheme", GROUP_SCHEMES[:2])
def test_intervals_cover_the_intercept_and_the_sd(scheme, repeats):
    coverage = measure_group_coverage(scheme, repeats)["coverage"] / 100
    assert coverage[["intercept", "sd(1|group)"]].min() >= 0.92 - compute_coverage_margin(repeats, 200)
