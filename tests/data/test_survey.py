"""`SurveyDesign`: its validation, and the covariance of a total under it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesclf as bc

TABLE = pd.DataFrame(
    {"stratum": list("aaaabbbb"), "psu": [1, 1, 2, 2, 1, 1, 2, 3], "weight": 2.0, "size": 10, "r1": 1.0, "r2": 3.0}
)
DESIGN = bc.SurveyDesign("weight", "stratum", "psu", "size")


def test_cluster_labels_may_repeat_between_strata():
    assert DESIGN.resolve(TABLE).dof == 5 - 2


def test_weights_default_to_the_inverse_sampling_fraction():
    weights = bc.SurveyDesign(strata="stratum", clusters="psu", fpc="size").resolve(TABLE).weights
    np.testing.assert_allclose(weights, [10 / 2] * 4 + [10 / 3] * 4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1))
def test_subpopulation_has_the_covariance_of_zero_scores_outside_it(seed):
    rng, sample = np.random.default_rng(seed), DESIGN.resolve(TABLE)
    scores, is_member = rng.normal(size=(8, 2)), rng.random(8) < 0.5
    expected = sample.compute_total_covariance(scores * is_member[:, None])
    np.testing.assert_allclose(sample.take(is_member).compute_total_covariance(scores[is_member]), expected)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.permutations(range(8)))
def test_covariance_does_not_depend_on_the_row_order(order):
    scores = np.random.default_rng(0).normal(size=(8, 2))
    actual = DESIGN.resolve(TABLE.iloc[order]).compute_total_covariance(scores[order])
    np.testing.assert_allclose(actual, DESIGN.resolve(TABLE).compute_total_covariance(scores))


def test_lonely_cluster_error_names_the_stratum_and_the_choices():
    with pytest.raises(bc.DataError, match=r"one cluster in stratum = 'a'.*subpopulation.*adjust.*average.*certainty"):
        DESIGN.resolve(TABLE[2:])


def test_fully_sampled_stratum_may_have_one_cluster():
    assert DESIGN.resolve(TABLE[2:].assign(size=[1, 1, 9, 9, 9, 9])).stages[0].variance_factors[0] == 0


@pytest.mark.parametrize("column", DESIGN.columns)
def test_missing_value_error_names_the_column_and_the_row(column):
    with pytest.raises(bc.DataError, match=rf"Column '{column}'.* is missing in 1 of 8 rows \(first in row 3\)"):
        DESIGN.resolve(TABLE.assign(**{column: TABLE[column].where(TABLE.index != 3)}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="psu"), "clusters names 'psu', but X has no columns"),
        (TABLE.assign(stratum=[" ", *"aaabbbb"]), "'stratum'.* is missing"),
        (TABLE.assign(weight=-1), "'weight'.* contains -1"),
        (TABLE.assign(weight=0), "No row of X has a positive weight"),
        (TABLE.assign(size=2), "fpc, is invalid in stratum = 'b'"),
        (TABLE.assign(size=[11] + [10] * 7), "fpc, is invalid in stratum = 'a'"),
        (TABLE[:0], "X has no rows"),
        (TABLE.to_numpy(), "X is a ndarray"),
    ],
)
def test_invalid_table_is_refused(table, message):
    with pytest.raises(bc.DataError, match=message):
        DESIGN.resolve(table)


def test_subpopulation_must_be_boolean():
    with pytest.raises(bc.DataError, match="must be True or False, but contains 2"):
        bc.SurveyDesign(subpopulation="psu").resolve(TABLE)


def test_dask_table_is_refused():
    with pytest.raises(bc.UnavailableError, match="Dask"):
        DESIGN.resolve(dd.from_pandas(TABLE, 2))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"weights": TABLE["weight"]}, "weights must be a column name"),
        ({"lonely_clusters": "remove"}, "lonely_clusters"),
        ({"dof": 0}, "dof must be"),
        ({"clusters": ["psu", "row"], "fpc": "size"}, "one column for each stage"),
        ({"weights": "weight", "replicate_weights": ["r1", "r2"]}, "needs .* replicate_scale"),
        ({"weights": "w", "replicate_weights": ["r1", "r2"], "replicate_scale": [1, 1, 1]}, "each of the 2"),
        ({"weights": "w", "replicate_weights": ["r1", "r2"], "replicate_scale": 1, "strata": "s"}, "remove strata"),
    ],
)
def test_invalid_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        bc.SurveyDesign(**params)


@pytest.mark.parametrize(
    ("weights", "scale", "message"),
    [
        ([100.0, 300.0] * 4, 1, "they are multipliers"),
        ([0.5, 1.5] * 4, 1, "they are multipliers"),
        (8.0, 4, "mean total is 0.5 times"),
        (1.0, 1000, "mean total is 1e.03 times"),
    ],
)
def test_replicate_weights_on_another_scale_raise(weights, scale, message):
    halves = np.repeat([2.0, 0.0], 4)
    table = TABLE.assign(weight=weights, r1=scale * halves, r2=scale * halves[::-1])
    with pytest.raises(bc.DataError, match=message):
        bc.SurveyDesign("weight", replicate_weights=["r1", "r2"], replicate_scale="BRR").resolve(table)


@pytest.mark.parametrize("clusters", ["psu", ["psu", "row"]])
def test_term_for_the_clusters_warns(clusters):
    table = pd.DataFrame({"psu": np.arange(20) // 4, "row": range(20), "y": [0, 1] * 10})
    classifier = bc.LogisticRegression(formula="y ~ factor(psu)", design=bc.SurveyDesign(clusters=clusters))
    with pytest.warns(bc.ReliabilityWarning, match="'psu' is both the design's clusters and a term"):
        classifier.set_params(inference="classical").fit(table)
