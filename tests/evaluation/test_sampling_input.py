"""The `design` parameter of `evaluate`, `evaluate_scores`, `compare` and `report`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression as SklearnLogistic
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesclf as bc

from ..helpers import render_report
from ..survey_populations import DESIGN, FEATURES, draw_sample

SAMPLE = draw_sample("informative", 8, np.random.default_rng(0))  # two clusters in each stratum
X, Y = SAMPLE.drop(columns="y"), SAMPLE["y"]


def make_classifier(design=DESIGN, **params):
    return bc.LogisticRegression(design=design, **{"inference": "classical"} | params)


def make_scaled_pipeline():
    scaler = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(scaler.set_output(transform="pandas"), make_classifier())


@pytest.fixture(scope="module")
def classifier():
    return make_classifier().fit(X, Y)


def test_classifier_design_is_the_default(classifier):
    scores = classifier.predict_proba(X)[:, 1]
    result = bc.evaluate(classifier, X, Y)
    assert result.auc == bc.evaluate_scores(Y, scores, X=X, design=DESIGN).auc
    assert result.auc.estimate == pytest.approx(roc_auc_score(Y, scores, sample_weight=X["weight"]))
    assert "training rows" in result.heading
    assert "in 8 clusters in 4 strata" in result.heading


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("make_wrapper", [make_scaled_pipeline, lambda: GridSearchCV(make_classifier(), {}, cv=2)])
def test_design_is_found_inside_wrappers(classifier, make_wrapper, cv):
    wrapper = make_wrapper()
    if cv is None:
        wrapper.set_params(**{"cv": [(X.index, X.index)]} if isinstance(wrapper, GridSearchCV) else {}).fit(X, Y)
    actual, expected = (bc.evaluate(entry, X, Y, cv=cv).brier for entry in (wrapper, classifier))
    assert_allclose(list(vars(actual).values()), list(vars(expected).values()), rtol=1e-4)


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("estimator", [bc.LDA(inference="map"), SklearnLogistic()])
def test_design_columns_are_not_features(estimator, cv):
    estimator = estimator if cv else estimator.fit(X[FEATURES], Y)
    actual = bc.evaluate(estimator, X, Y, design=DESIGN, cv=cv)
    expected = bc.evaluate(estimator, X[FEATURES], Y, sample_weight=X["weight"], groups=X["cluster"], cv=cv)
    assert actual.brier.estimate == pytest.approx(expected.brier.estimate)


def test_formula_may_name_a_design_column():
    result = bc.evaluate(make_classifier(None, formula="y ~ x + stratum"), X, Y, design=DESIGN, cv=2)
    expected = bc.evaluate(make_classifier(formula="y ~ x + stratum"), X, Y, cv=2)
    assert result.brier.estimate == pytest.approx(expected.brier.estimate)


@pytest.mark.parametrize("inference", ["classical", "laplace"])
def test_folds_keep_clusters_intact_and_may_leave_one_in_a_stratum(inference):
    data = bc.evaluate(make_classifier(inference=inference), X, Y, cv=2).data
    assert pd.Series(data.folds.index).groupby(X["cluster"].to_numpy()[data.row_map.rows]).nunique().max() == 1


def test_folds_of_a_replicate_design_keep_its_clusters_intact():
    replicates = {f"r{k}": X["weight"] * (X["cluster"] != k) * 8 / 7 for k in range(8)}
    design = bc.SurveyDesign("weight", replicate_weights=list(replicates), replicate_scale="JK1")
    table = X[[*FEATURES, "weight"]].assign(**replicates)
    data = bc.evaluate(make_classifier(design), table, Y, cv=4).data
    assert pd.Series(data.folds.index).groupby(X["cluster"].to_numpy()[data.row_map.rows]).nunique().max() == 1


def test_folds_use_the_weights_that_fpc_implies_for_the_full_sample():
    table = X[[*FEATURES, "stratum"]].assign(size=1000, domain=(X["x"] > 0) | (X["stratum"] > 1))
    design = bc.SurveyDesign(strata="stratum", fpc="size", subpopulation="domain")
    weighted = table.assign(weight=1000 / table.groupby("stratum")["x"].transform("size"))
    actual = bc.evaluate(make_classifier(design), table, Y, cv=2)
    expected = bc.evaluate(make_classifier(replace(design, weights="weight")), weighted, Y, cv=2)
    assert_allclose(actual.data.scores, expected.data.scores)


@pytest.mark.parametrize("clusters", [None, "cluster"])
def test_pipeline_folds_use_the_weights_that_fpc_implies_for_the_full_sample(clusters):
    design = bc.SurveyDesign(strata="stratum", clusters=clusters, fpc="size", subpopulation="domain")
    table = X.assign(size=1000, domain=(X["x"] > 0) | (X["stratum"] > 1))[FEATURES + design.columns]
    selector = make_column_transformer(("passthrough", list(table)), verbose_feature_names_out=False)
    pipeline = make_pipeline(selector.set_output(transform="pandas"), make_classifier(design))
    y = Y.where((X["stratum"] != 2) | (X["x"] > 0))
    actual, expected = (bc.evaluate(model, table, y, cv=4) for model in (pipeline, make_classifier(design)))
    assert_allclose(actual.data.scores, expected.data.scores)


def test_pipeline_whose_formula_names_fpc_needs_weights():
    classifier = make_classifier(bc.SurveyDesign(strata="stratum", fpc="size"), formula="y ~ x + size")
    with pytest.raises(bc.UnavailableError, match="whose formula names fpc"):
        bc.evaluate(make_pipeline(classifier), X.assign(size=1000 + X["stratum"]), Y, cv=2)


def test_rows_without_a_label_are_outside_the_subpopulation(classifier):
    is_labelled = X["cluster"] != 0
    actual = bc.evaluate(classifier, X, Y.where(is_labelled))
    expected = bc.evaluate(classifier, X.assign(domain=is_labelled), Y, design=replace(DESIGN, subpopulation="domain"))
    assert actual.brier == expected.brier


def test_rows_of_a_count_table_are_the_sampling_units():
    counts, scores = pd.DataFrame({0: [9, 1, 8, 2] * 5, 1: [1, 9, 2, 8] * 5}), np.linspace(0.3, 0.7, 20)
    table = pd.DataFrame({"weight": np.ones(20), "unit": np.arange(20)})
    actual, expected = (
        bc.evaluate_scores(counts, scores, X=table, design=bc.SurveyDesign("weight", clusters=clusters)).brier
        for clusters in (None, "unit")
    )
    assert actual == expected


def test_empty_design_declares_independent_rows(classifier):
    with pytest.raises(bc.DataError, match=r"no column 'weight'.*SurveyDesign\(\)"):
        bc.evaluate(classifier, X[FEATURES], Y)
    result = bc.evaluate(classifier, X[FEATURES], Y, design=bc.SurveyDesign())
    assert result.brier.estimate == pytest.approx(brier_score_loss(Y, classifier.predict_proba(X)[:, 1]))


@pytest.mark.parametrize(
    ("keywords", "pattern"),
    [
        ({"groups": "stratum"}, "groups differs from the clusters of design="),
        ({"sample_weight": np.ones(len(X))}, "design cannot be combined with sample_weight"),
        ({"weights": "counts"}, "design cannot be combined with weights='counts'"),
        ({"design": "weight"}, "design must be a SurveyDesign"),
    ],
)
def test_contradictions_of_the_design_are_rejected(classifier, keywords, pattern):
    with pytest.raises(ValueError, match=pattern):
        bc.evaluate(classifier, X, Y, **keywords)


@pytest.mark.parametrize("sample_weight", ["weight", 2 * X["weight"]], ids=["name", "proportional"])
def test_consistent_groups_and_weights_are_accepted(classifier, sample_weight):
    actual = bc.evaluate(classifier, X, Y, groups="cluster", sample_weight=sample_weight)
    assert actual.auc == bc.evaluate(classifier, X, Y).auc


def test_design_of_scores_needs_a_table():
    with pytest.raises(ValueError, match="design names columns of X"):
        bc.evaluate_scores(Y, X["x"], design=DESIGN)


def test_compare_uses_the_design_for_every_entry(classifier):
    test = draw_sample("informative", 40, np.random.default_rng(1))
    test_X, constant = test.drop(columns="y"), np.full(len(test), 0.4)
    table = bc.compare({"survey": classifier, "constant": constant}, test_X, test["y"])
    scores = classifier.predict_proba(test_X)[:, 1]
    assert table.loc["survey", "log_loss"] == pytest.approx(log_loss(test["y"], scores, sample_weight=test["weight"]))

    differences = np.log(np.where(test["y"], scores / constant, (1 - scores) / (1 - constant)))
    weight = test["weight"] / test["weight"].sum()
    totals = (weight * (differences - weight @ differences)).groupby([test["stratum"], test["cluster"]]).sum()
    standard_error = np.sqrt(10 * totals.groupby("stratum").var().sum())  # of 10 clusters in each stratum
    width = table.eval("log_loss_difference_upper - log_loss_difference_lower").max()
    assert width == pytest.approx(2 * 2.1 * standard_error, rel=0.1)


def test_compare_cross_validates_classifiers_with_and_without_a_design(classifier):
    table = bc.compare({"survey": classifier, "weighted": make_classifier(None)}, X, Y, cv=4)
    assert table["log_loss_difference"].max() == pytest.approx(0, abs=1e-6)


def test_compare_rejects_different_designs(classifier):
    with pytest.raises(ValueError, match="different designs"):
        bc.compare({"a": classifier, "b": make_classifier(replace(DESIGN, strata=None))}, X, Y, cv=2)


@pytest.mark.long
@pytest.mark.parametrize("has_design", [True, False])
def test_report_states_the_design_and_no_unit_label(has_design, tmp_path):
    table = X.assign(cluster="village-" + X["cluster"].astype(str), stratum="county-" + X["stratum"].astype(str))
    if has_design:
        result, page = render_report(make_classifier().fit(table, Y), table, Y, tmp_path)
    else:
        fitted = bc.LDA().fit(table[FEATURES], Y, table["weight"])
        result, page = render_report(fitted, table, Y, tmp_path, design=DESIGN)
    assert result.weighting.total == pytest.approx(X["weight"].sum())
    assert "evaluated rows were a survey in 8 clusters in 4 strata, with 4 design degrees of freedom" in page
    assert "All rows of a cluster were held out together" in page
    assert "clusters within strata (Rao and Wu, 1988)" in page
    assert ("Taylor linearisation" in page) == has_design
    assert "Average effects" in page
    assert "village" not in page
    assert "county" not in page
