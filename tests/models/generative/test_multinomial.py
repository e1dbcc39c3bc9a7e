"""`NaiveBayes` for counts, and its choice of a distribution for each column."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import sparse, special, stats
from sklearn import metrics
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

import bayesclf as bc

from ... import datasets
from ...benchmarks import sparse_tables
from ...helpers import render_report


def make_documents(row_count=90, column_count=150, class_count=3, seed=0, length=10):
    """Return word counts in which every word occurs, and their topics."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % class_count
    shares = rng.dirichlet(np.ones(column_count), class_count)
    X = rng.multinomial(rng.poisson(length, row_count), shares[y]).astype(float)
    X[rng.integers(row_count, size=column_count), np.arange(column_count)] += 1
    return X, y


def add_other_columns(X):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X).add_prefix("word")
    return frame.assign(age=rng.integers(18, 80, len(X)), site=rng.choice(["a", "b"], len(X)))


def test_map_estimate_equals_scikit_learn():
    X, y = make_documents()
    actual = bc.NaiveBayes(inference="map", pseudo_count=0.3).fit(X, y).predict_log_proba(X / 3)
    assert_allclose(actual, MultinomialNB(alpha=0.3).fit(X, y).predict_log_proba(X / 3), atol=1e-10)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_bernoulli_equals_scikit_learn(convert):
    X, y = make_documents()
    actual = bc.NaiveBayes(distribution="bernoulli").fit(convert(X), y).predict_log_proba(convert(X / 3))
    assert_allclose(actual, BernoulliNB().fit(X, y).predict_log_proba(X / 3), atol=1e-10)


def test_gaussian_applies_to_binary_columns():
    X, y = datasets.make_numeric_data(2000, 2)
    X, y = np.sign(np.r_[X, X]), np.r_[y, y]
    actual = bc.NaiveBayes(distribution="gaussian", inference="classical").fit(X, y).predict_proba(X)
    assert_allclose(actual, GaussianNB().fit(X, y).predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("missing_count", [0, 2])
def test_predictive_distribution_is_dirichlet_multinomial(missing_count):
    X, y = make_documents(30, 6)
    clf = bc.NaiveBayes(distribution="multinomial").fit(X, y)
    prior = 2 * X[X > 0].mean() * (0.9 + 0.1 * X.mean(0) / X.mean())
    concentration = np.array([X[y == label].sum(0) for label in range(3)]) + prior
    observed = X[:, missing_count:]
    expected = [stats.dirichlet_multinomial.logpmf(observed, a[missing_count:], observed.sum(1)) for a in concentration]
    X[:, :missing_count] = np.nan
    assert_allclose(clf.predict_log_proba(X), special.log_softmax(expected, axis=0).T, atol=1e-10)


def test_point_estimate_normalises_over_the_observed_columns():
    X, y = make_documents(30, 6)
    clf = bc.NaiveBayes(distribution="multinomial", inference="map", pseudo_count=1).fit(X, y)
    expected = MultinomialNB().fit(X[:, 2:], y).predict_proba(X[:, 2:])
    X[:, :2] = np.nan
    assert_allclose(clf.predict_proba(X), expected)


def test_summary_has_the_beta_marginals():
    X, y = make_documents(30, 4)
    summary = bc.NaiveBayes(distribution="multinomial", pseudo_count=1, random_state=0).fit(X, y).summary()
    concentration = X[y == 1].sum(0) + 1
    expected = stats.beta.interval(0.95, concentration, concentration.sum() - concentration)
    assert_allclose(summary.loc["count_share"].loc[1, ["lower", "upper"]].T, expected, atol=0.01)


@pytest.mark.parametrize("weight", [None, 1 + np.arange(30) % 2])
def test_closed_form_loo_equals_refits(weight):
    X, y = make_documents(30, 6)
    clf = bc.NaiveBayes(distribution="multinomial", pseudo_count=0.5).fit(X, y, weight)
    actual = special.log_softmax(clf.fit_.model.compute_loo_log_proba(clf.fit_.rows), axis=0).T
    for row in range(4):
        remaining = (np.ones(30) if weight is None else weight) - (np.arange(30) == row)
        assert_allclose(actual[row], clf.fit(X, y, remaining).predict_log_proba(X)[row], atol=1e-10)


@given(split=st.integers(1, 89), seed=st.integers(0, 99), is_signed=st.booleans())
def test_sparse_batches_equal_a_dense_fit(split, seed, is_signed):
    X, y = make_documents(seed=seed)
    X[-1, :30] = np.nan if seed % 2 else -1 * is_signed
    clf = bc.NaiveBayes()
    for rows in (slice(split), slice(split, None)):
        clf.partial_fit(sparse.csr_array(X[rows]), y[rows])
    expected = bc.NaiveBayes().fit(X, y)
    assert clf.distributions_ == expected.distributions_
    assert_allclose(clf.predict_log_proba(sparse.csr_array(X)), expected.predict_log_proba(X), atol=1e-9)


def test_auto_separates_word_counts_from_other_columns():
    X, y = make_documents()
    frame = add_other_columns(X).assign(capital_gain=np.where(np.arange(90) % 4, 0, 1000 + 10 * np.arange(90)))
    expected = dict.fromkeys(frame.columns[:150], "multinomial") | {"age": "gaussian", "capital_gain": "bernoulli"}
    assert bc.NaiveBayes().fit(frame, y).distributions_ == expected


@pytest.mark.parametrize(
    "load", [datasets.load_birthwt, datasets.load_biopsy, datasets.load_attrition, datasets.load_fgl]
)
def test_auto_finds_no_counts_in_ordinary_tables(load):
    X, y = load()
    numeric = X.select_dtypes("number")
    expected = {name: "bernoulli" if count == 2 else "gaussian" for name, count in numeric.nunique().items()}
    assert bc.NaiveBayes(outliers="keep").fit(X, y).distributions_ == expected


def test_auto_gives_no_rare_word_of_a_small_vocabulary_a_gaussian():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = rng.poisson(0.08, (400, 12))
    assert X.max() > 1
    expected = bc.NaiveBayes().fit(np.sign(X), y).predict_proba(np.sign(X))
    assert_allclose(bc.NaiveBayes().fit(X, y).predict_proba(X), expected)


def test_auto_makes_common_words_bernoulli_and_rating_scales_gaussian():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    words = rng.negative_binomial(1, 0.4 + 0.1 * y[:, None], (400, 12))
    expected = BernoulliNB().fit(words, y).predict_proba(words)
    assert_allclose(bc.NaiveBayes(inference="map").fit(words, y).predict_proba(words), expected, atol=1e-9)
    ratings = rng.binomial(4, 0.4 + 0.1 * y[:, None], (400, 12))
    actual, expected = (bc.NaiveBayes(distribution=name).fit(ratings, y) for name in ("auto", "gaussian"))
    assert_allclose(actual.predict_proba(ratings), expected.predict_proba(ratings))


def make_small_counts(row_count=600):
    rng, y = np.random.default_rng(0), np.arange(row_count) % 2
    return pd.DataFrame(rng.poisson(1.1, (row_count, 8)).astype(float)).add_prefix("count"), y, rng


@pytest.mark.parametrize(("zero_count", "expected"), [(1, "gaussian"), (60, "gaussian"), (200, "hurdle")])
def test_auto_keeps_the_values_of_a_measurement_beside_counts(zero_count, expected):
    X, y, rng = make_small_counts()
    X["gpa"] = np.where(np.arange(600) < zero_count, 0, rng.normal(2.2 + 1.2 * y, 0.3))
    clf = bc.NaiveBayes().fit(X, y)
    assert clf.distributions_ == dict.fromkeys(X, "bernoulli") | {"gpa": expected}
    assert clf.score(X[zero_count:], y[zero_count:]) > 0.8


def test_auto_keeps_the_values_of_counts_with_few_zeros():
    y = np.arange(400) % 2
    X = np.random.default_rng(0).poisson(2.5 + y[:, None], (400, 12))
    assert set(bc.NaiveBayes().fit(X, y).distributions_.values()) == {"gaussian"}


def test_auto_keeps_the_informative_values_of_rare_columns():
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    X = (rng.random((1000, 12)) < 0.08) * rng.normal(2 * y[:, None] - 1, 0.5, (1000, 12))
    assert set(bc.NaiveBayes().fit(X, y).distributions_.values()) == {"hurdle"}


@pytest.mark.parametrize("inference", ["auto", "classical"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_hurdle_equals_an_indicator_and_a_gaussian_with_missing_zeros(convert, inference):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = (rng.random((200, 2)) < 0.3 + 0.2 * y[:, None]) * rng.normal(5 + y[:, None], 1, (200, 2))
    expanded = np.c_[X != 0, np.where(X == 0, np.nan, X)]
    clf = bc.NaiveBayes(distribution="hurdle", inference=inference).fit(convert(X), y)
    expected = bc.NaiveBayes(inference=inference).fit(expanded, y).predict_proba(expanded)
    assert_allclose(clf.predict_proba(convert(X)), expected, atol=0.01 if inference == "auto" else 1e-10)


def test_missing_value_does_not_change_the_distribution_of_small_counts():
    X, y, _ = make_small_counts()
    X.iloc[0] = np.nan
    assert bc.NaiveBayes().fit(X, y).distributions_ == dict.fromkeys(X, "bernoulli")


def test_effect_of_a_bernoulli_count_contrasts_nonzero_with_zero():
    X, y, _ = make_small_counts()
    X.loc[:299:2, "count0"] = 0
    clf, nonzero_rows = bc.NaiveBayes(draws=200, random_state=0).fit(X, y), X[X["count0"] > 0]
    expected = np.diff([clf.predict_proba(nonzero_rows.assign(count0=value))[:, 1].mean() for value in (0, 1)])
    assert bc.effects(clf, nonzero_rows, "count0")["estimate"].item() == pytest.approx(expected.item(), abs=0.02)
    assert expected > 0.1


def test_negative_value_of_a_bernoulli_count_raises_unless_the_distribution_was_named():
    X, y, _ = make_small_counts()
    with pytest.raises(bc.DataError, match=r"'count0' has the negative value -\d, but it was fitted as a count"):
        bc.NaiveBayes().fit(X, y).predict(-X)
    clf = bc.NaiveBayes(distribution="bernoulli").fit(X, y)
    assert_allclose(clf.predict_proba(-X), clf.predict_proba(X))


@pytest.mark.parametrize("distribution", ["auto", "multinomial"])
def test_boundary_plot_has_no_negative_count(distribution):
    X, y, _ = make_small_counts(100)
    ax = bc.plot_boundary(bc.NaiveBayes(distribution=distribution, inference="map").fit(X, y), ["count0", "count1"])
    assert ax.get_xlim()[0] == 0


def test_auto_keeps_a_measurement_beside_one_hot_codes_gaussian():
    indices = np.arange(480)
    X = np.c_[np.eye(120)[indices % 120], indices % 21]
    assert bc.NaiveBayes().fit(X, indices % 2).distributions_["x120"] == "gaussian"


def test_dict_names_columns_of_an_array_by_position():
    X, y = make_documents(30, 4)
    clf = bc.NaiveBayes(distribution={0: "multinomial", "x1": "multinomial", 2: "bernoulli"}).fit(X, y)
    assert list(clf.distributions_.values()) == ["multinomial", "multinomial", "bernoulli", "gaussian"]


@pytest.mark.parametrize(
    ("settings", "first_value", "message"),
    [
        ({"distribution": "poisson"}, 1, "distribution"),
        ({"distribution": {"word0": "poisson"}}, 1, r"distribution\['word0'\]"),
        ({"distribution": {"site": "gaussian"}}, 1, "names 'site', but the numeric columns"),
        ({"distribution": {"word0": "multinomial"}}, 1, "at least two"),
        ({"distribution": "multinomial"}, -1, "'word0' has negative or missing"),
        ({"distribution": "multinomial"}, np.nan, "'word0' has negative or missing"),
        ({"pseudo_count": 0}, 1, "pseudo_count"),
    ],
)
def test_invalid_input_raises(settings, first_value, message):
    X, y = make_documents(30, 4)
    X[0, 0] = first_value
    with pytest.raises(ValueError, match=message):
        bc.NaiveBayes(**settings).fit(add_other_columns(X), y)


def test_negative_count_in_prediction_raises():
    X, y = make_documents()
    with pytest.raises(bc.DataError, match="negative value -1, but it was fitted as a count"):
        bc.NaiveBayes().fit(X, y).predict(-np.eye(1, 150))


def test_classical_estimate_excludes_a_class_that_lacks_a_word():
    clf = bc.NaiveBayes(distribution="multinomial", inference="classical").fit([[2, 0], [1, 3]], [0, 1])
    assert_allclose(clf.predict_proba([[1, 1], [1, 0]]), [[0, 1], [0.8, 0.2]])


@pytest.mark.long
@pytest.mark.parametrize("convert", [add_other_columns, sparse.csr_array])
def test_saved_fit_predicts_the_same_and_continues(convert, tmp_path):
    X, y = make_documents()
    X = convert(X)
    clf = bc.NaiveBayes(draws=10).fit(X, y)
    bc.save(clf, tmp_path / "model.nc")
    loaded = bc.load(tmp_path / "model.nc")
    assert_allclose(loaded.predict_proba(X), clf.predict_proba(X))
    assert_allclose(loaded.partial_fit(X, y).predict_proba(X), clf.fit(X, y, np.full(90, 2)).predict_proba(X))


def test_statistics_of_an_earlier_release_reject_counts():
    X, y = make_documents(30, 4)
    clf = bc.NaiveBayes().fit(X, y)
    clf.state_.statistics = replace(clf.state_.statistics, nonzero_counts=None, has_negative=None)
    with pytest.raises(bc.DataError, match="statistics that the loaded fit lacks"):
        clf.set_params(distribution="multinomial").partial_fit(X, y).predict(X)


@pytest.mark.long
def test_dask_fit_equals_the_fit_in_memory():
    X, y = make_documents()
    frame = add_other_columns(X).assign(y=y)
    partitioned = dd.from_pandas(frame, npartitions=3)
    actual = bc.NaiveBayes().fit(partitioned.drop(columns="y"), partitioned["y"]).predict_proba(frame)
    assert_allclose(actual, bc.NaiveBayes().fit(frame.drop(columns="y"), y).predict_proba(frame), atol=1e-10)


@pytest.mark.long
def test_pymc_model_has_the_dirichlet_posterior():
    X, y = make_documents(30, 4, 2)
    clf = bc.NaiveBayes(distribution="multinomial", pseudo_count=0.5, class_prior=[0.3, 0.7]).fit(X, y)
    compute_logp = remove_value_transforms(clf.model_).compile_logp(mode="FAST_COMPILE")
    points = np.random.default_rng(0).dirichlet(np.ones(4), (3, 2))
    actual = [compute_logp({"count_share": point}) for point in points]
    expected = sum(stats.dirichlet(X[y == label].sum(0) + 0.5).logpdf(points[:, label].T) for label in range(2))
    assert_allclose(np.diff(actual), np.diff(expected))


@pytest.mark.long
@pytest.mark.parametrize("convert", [add_other_columns, sparse.csr_array])
def test_loo_evaluation_and_report_accept_counts(convert, tmp_path):
    X, y = make_documents(class_count=2)
    X = convert(X)
    clf = bc.NaiveBayes(draws=100, random_state=0).fit(X, y)
    assert -clf.loo().elpd / 90 == pytest.approx(bc.evaluate(clf, X, y, cv=10).log_loss.estimate, abs=0.05)
    assert "150 columns are multinomial counts" in render_report(clf, X, y, tmp_path)[1]


@pytest.mark.long
@pytest.mark.parametrize("counts", [True, False])
def test_log_loss_on_tweets_is_below_that_of_scikit_learn(counts):
    X, y, X_test, y_test = sparse_tables.load_tweets(1000, counts=counts, seed=1)
    actual, dense, peer = (
        metrics.log_loss(y_test, clf.fit(table, y).predict_proba(X_test))
        for clf, table in [(bc.NaiveBayes(), X), (bc.NaiveBayes(), X.toarray()), (MultinomialNB(), X)]
    )
    assert actual == pytest.approx(dense)
    assert actual < peer


@pytest.mark.parametrize("seed", range(6))
def test_classical_hurdle_raises_if_the_nonzero_values_of_a_class_are_equal(seed):
    rng, y = np.random.default_rng(seed), np.arange(400) % 2
    X = (rng.random((400, 1)) < 0.5) * (1 + rng.poisson(2.8, (400, 1)) * y[:, None])
    with pytest.raises(bc.DataError, match="does not vary within class"):
        bc.NaiveBayes(distribution="hurdle", inference="classical").fit(X, y)
