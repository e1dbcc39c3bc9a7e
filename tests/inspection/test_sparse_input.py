"""Summaries, effects, explanations, plots and reports of a wide sparse fit, against those of the dense design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder

import bayesclf as bc
from bayesclf.data.duplicates import _count_equal_pairs
from bayesclf.inspection.reference_rows import make_reference_rows
from tests.sparse_data import convert_to_dense_frame, copy_with_dense_design, make_mixed_frame, make_sparse_table

X, Y = make_sparse_table()
RNG = np.random.default_rng(0)
DOCUMENTS = [
    " ".join(
        [*(f"word{index}" for index in RNG.integers(150, size=6)), "great" * int(RNG.random() < 0.05 + 0.8 * label)]
    )
    for label in Y
]
DOCUMENTS[0] += " confidential"


@pytest.fixture(scope="module")
def classifier():
    return bc.LogisticRegression(inference="map").fit(X, Y)


@pytest.fixture(scope="module")
def text_pipeline():
    return make_pipeline(TfidfVectorizer(), bc.LogisticRegression(inference="map")).fit(DOCUMENTS, Y)


def test_summary_and_odds_ratios_list_the_largest_coefficients_first(classifier):
    expected = [f"x{index}" for index in np.argsort(-np.abs(classifier.coef_[0]))]
    assert classifier.summary().index.tolist() == ["intercept", "prior_scale", *expected]
    assert classifier.odds_ratios().index.tolist() == ["intercept", *expected]


def test_default_effects_are_those_of_the_largest_coefficients(classifier):
    columns = classifier.summary().index[2:22].tolist()
    expected = bc.effects(copy_with_dense_design(classifier), X.toarray(), columns)
    pd.testing.assert_frame_equal(bc.effects(classifier, X), expected)


def test_effects_change_the_input_of_a_pipeline():
    pipeline = make_pipeline(MaxAbsScaler(), bc.LogisticRegression(inference="map")).fit(X, Y)
    pd.testing.assert_frame_equal(bc.effects(pipeline, X, 5), bc.effects(pipeline, X.toarray(), 5))


def test_explanation_sums_the_zero_columns_of_the_dense_one():
    frame, y = make_mixed_frame(3)
    clf = bc.SoftmaxRegression(inference="map").fit(frame, y)
    actual = bc.explain(clf, frame[:4])
    expected = bc.explain(copy_with_dense_design(clf), convert_to_dense_frame(frame[:4]))
    is_zero = expected["value"] == 0
    pd.testing.assert_frame_equal(actual.drop("(zero columns)", level="column"), expected[~is_zero])
    zero_sums = expected.loc[is_zero, "estimate"].groupby(["row", "outcome"]).sum()
    assert_allclose(actual.xs("(zero columns)", level="column")["estimate"], zero_sums)


def test_words_name_the_columns_of_a_text_pipeline(text_pipeline):
    assert bc.effects(text_pipeline, DOCUMENTS).index[0][0] == "great"
    assert "confidential" in bc.explain(text_pipeline, DOCUMENTS[:1]).loc[0].index


def test_plot_shows_the_largest_terms_first(text_pipeline):
    labels = [label.get_text() for label in bc.plot_coefficients(text_pipeline).get_yticklabels()]
    assert len(labels) == 30
    assert labels[0].startswith("great per ")


@pytest.mark.long
def test_report_names_common_words_and_withholds_rare_ones(text_pipeline, tmp_path):
    bc.report(text_pipeline, DOCUMENTS, Y, path=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "great" in page
    assert "confidential" not in page


@pytest.mark.long
def test_cross_validation_equals_that_of_the_dense_table_with_duplicate_rows():
    rows = np.r_[:300, :40]
    actual, expected = (
        bc.evaluate(bc.LogisticRegression(inference="map"), table[rows], Y[rows], cv=3, random_state=0).summary()
        for table in (X, X.toarray())
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)


def test_equal_pairs_are_counted_as_in_the_dense_table():
    matrix, sample = X.ceil(), np.arange(0, 300, 2)
    assert list(_count_equal_pairs(matrix, sample)) == list(_count_equal_pairs(matrix.toarray(), sample))


def test_subset_of_the_training_rows_is_recognised(classifier):
    assert bc.evaluate(classifier, X[:150], Y[:150]).data.training_fraction > 0


def test_narrow_one_hot_pipeline_gives_the_posterior_of_the_dense_one():
    table = pd.DataFrame({"arm": np.resize(list("abc"), 300)})
    actual, expected = (
        make_pipeline(OneHotEncoder(sparse_output=is_sparse), bc.LogisticRegression(random_state=0)).fit(table, Y)
        for is_sparse in (True, False)
    )
    assert_allclose(actual.predict_proba(table), expected.predict_proba(table))


def test_reference_rows_have_zeros_in_the_other_sparse_columns():
    frame, y = make_mixed_frame()
    clf = bc.LogisticRegression(inference="map").fit(frame, y)
    rows = make_reference_rows(clf.fit_, {"w3": [0, 2], "arm": 2}, 2)
    expected = np.zeros((2, 121))
    expected[1, 3], expected[:, -1] = 2, frame["time"].mean()
    assert_allclose(rows.numeric.toarray(), expected)
    assert rows.codes[:, 0].tolist() == [2, 2]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
def test_posterior_has_a_report_but_no_reduction(tmp_path):
    clf = bc.LogisticRegression(draws=20, chains=2, random_state=0).fit(X[:200], Y[:200])
    bc.report(clf, X[200:], Y[200:], path=tmp_path / "report.html")
    assert "largest" in bc.plot_odds_ratios(clf).get_title(loc="left")
    with pytest.raises(bc.UnavailableError, match="wide sparse table"):
        bc.reduce_model(clf, X[:200], Y[:200])
