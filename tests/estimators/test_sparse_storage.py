"""A regression on a wide sparse table: the same fit from every container, and never a dense copy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import bayesclf as bc
from bayesclf.estimators.submodels import Submodels
from tests.sparse_data import convert_to_dense_frame, copy_with_dense_design, make_mixed_frame, make_sparse_table

X, Y = make_sparse_table()


def fit_map(X, y=Y, sample_weight=None, **params):
    return bc.LogisticRegression(inference="map", **params).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def classifier():
    return fit_map(X)


@pytest.mark.parametrize("convert", [sparse.coo_matrix, sparse.csr_array.toarray, pd.DataFrame.sparse.from_spmatrix])
def test_every_container_gives_the_same_fit(classifier, convert):
    assert_allclose(fit_map(convert(X)).predict_proba(X), classifier.predict_proba(convert(X)), atol=1e-5)


def test_predictions_follow_the_reported_coefficients(classifier):
    assert_allclose(classifier.predict_proba(X)[:, 1], expit(X @ classifier.coef_[0] + classifier.intercept_))


def test_column_that_was_empty_in_fit_has_no_effect(classifier):
    array = X.toarray()
    array[:, 0] = 1000
    assert_allclose(classifier.predict_proba(sparse.csr_array(array)), classifier.predict_proba(X))


def test_unit_of_the_whole_table_has_no_effect(classifier):
    assert_allclose(fit_map(X * 1e6).predict_proba(X * 1e6), classifier.predict_proba(X), atol=1e-4)


def test_column_in_other_units_is_scaled_by_its_own_magnitude():
    factors = np.where(np.arange(120) == 7, 1e6, 1)
    inverse_scales = fit_map(X.multiply(factors)).fit_.model.design.linear_term.inverse_scales
    assert_allclose(inverse_scales[7], 4 / (1e6 * X[:, [7]].data.mean()))
    assert np.ptp(np.delete(inverse_scales, [0, 7])) == 0


def test_counts_equal_repeated_rows():
    counts = np.arange(len(Y)) % 3 + 1
    repeated = np.repeat(np.arange(len(Y)), counts)
    assert_allclose(fit_map(X, Y, counts).coef_, fit_map(X[repeated], Y[repeated]).coef_, atol=1e-4)


@pytest.mark.parametrize("classifier_class", [bc.SoftmaxRegression, bc.OrdinalRegression])
def test_mixed_frame_predicts_as_the_dense_design_does(classifier_class):
    frame, y = make_mixed_frame(3)
    clf = classifier_class(inference="map").fit(frame, y)
    expected = copy_with_dense_design(clf).predict_proba(convert_to_dense_frame(frame))
    assert_allclose(clf.predict_proba(frame), expected, rtol=1e-10)


def make_table_with_measurement(column_count=120):
    """Return an array whose last column is normal with the label as its mean, so that its coefficient is 1."""
    matrix, y = make_sparse_table(400, column_count)
    return np.c_[matrix.toarray(), np.random.default_rng(0).normal(y)], y


def append_empty_columns(array):
    """Return `array` as a sparse matrix that is too large to be converted."""
    return sparse.hstack([sparse.csr_array(array), sparse.csr_array((len(array), 10_000))])


@pytest.mark.long
def test_missing_values_are_integrated_out():
    array, y = make_table_with_measurement(520)
    array[::5, -1] = np.nan
    assert fit_map(sparse.csr_array(array), y).fit_.model.design.covariate_model is not None


def test_missing_numbers_of_a_table_too_large_to_convert_raise():
    array, y = make_table_with_measurement()
    array[::5, -1] = np.nan
    with pytest.raises(bc.DataError, match=r"missing values in 'x120'.*SimpleImputer"):
        fit_map(append_empty_columns(array), y)


@pytest.mark.parametrize("convert", [np.asarray, append_empty_columns])
def test_outlier_of_a_measurement_raises(convert):
    array, y = make_table_with_measurement()
    array[np.argmin(y), -1] = 999_999
    with pytest.raises(bc.DataError, match="'x120' contains extreme outliers"):
        fit_map(convert(array), y)


def test_outlier_of_a_table_too_large_to_convert_can_be_kept():
    array, y = make_table_with_measurement()
    array[np.argmin(y), -1] = 999_999
    assert fit_map(append_empty_columns(array), y, outliers="keep").fit_.schema.is_sparse


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csr_array.toarray])
def test_table_with_enough_events_has_the_fit_of_its_formula(convert):
    matrix, y = make_sparse_table(1400)
    clf, expected = (
        fit_map(convert(matrix), y),
        fit_map(pd.DataFrame(matrix.toarray()).add_prefix("x"), y, formula="~ ."),
    )
    assert clf.prior_ == "weak"
    assert_allclose(clf.term_coef_, expected.term_coef_, atol=1e-6)


@pytest.mark.parametrize(("weight_type", "expected"), [("counts", "weak"), ("sampling", "shrinkage")])
def test_only_frequency_weights_add_events(weight_type, expected):
    assert fit_map(X, Y, np.full(len(Y), 10), weights=weight_type).prior_ == expected


def test_goodness_of_fit_has_the_maximum_likelihood():
    matrix, y = make_sparse_table(1100)
    y = np.random.default_rng(0).permutation(y)  # so that the classes are not separated
    clf = fit_map(matrix, y)
    peer = LogisticRegression(alpha=0, tol=1e-9, max_iter=1000).fit(matrix, y)
    expected = -log_loss(y, peer.predict_proba(matrix), normalize=False)
    assert clf.fit_.schema.is_sparse
    assert_allclose(clf.goodness_of_fit()["log_likelihood"], expected, rtol=1e-6)


def test_diagnostic_that_needs_a_very_large_hessian_raises():
    with pytest.raises(bc.UnavailableError, match=r"goodness_of_fit\(\) needs a Hessian"):
        fit_map(append_empty_columns(X.toarray())).goodness_of_fit()


@pytest.fixture(scope="module")
def posterior():
    matrix, y = make_sparse_table(1100)
    return bc.LogisticRegression(prior="normal", prior_scale=0.1, random_state=0).fit(matrix, y)


@pytest.mark.long
def test_prior_sensitivity_equals_that_of_the_dense_design(posterior):
    matrix, y = make_sparse_table(1100)
    dense = clone(posterior).set_params(formula="~ .").fit(pd.DataFrame(matrix.toarray()).add_prefix("x"), y)
    actual, expected = (clf.prior_sensitivity()["prior_share"].iloc[2:] for clf in (posterior, dense))
    assert posterior.fit_.schema.is_sparse
    differences = actual[expected.index] - expected
    assert abs(differences.mean()) < 0.01
    assert differences.abs().max() < 0.12  # four Monte Carlo standard errors of a difference


@pytest.mark.long
def test_default_loo_does_not_repeat_a_sparse_fit_for_many_rows(posterior, monkeypatch):
    monkeypatch.setattr(
        "bayesclf.results.loo._estimate_by_importance",
        lambda _, rows: np.array([np.zeros(len(rows)), np.arange(len(rows)) < 2]),
    )
    with pytest.warns(bc.ReliabilityWarning, match="refit=True"):
        assert len(posterior.loo().unreliable) == 2


@pytest.mark.parametrize("params", [{"degree": 2}, {"exposure": 3}, {"inference": "classical"}], ids=str)
def test_parameter_that_needs_a_dense_design_is_named(params):
    with pytest.raises(bc.DataError, match=f"{next(iter(params))}.* does not support wide sparse input"):
        bc.LogisticRegression(**{"inference": "map"} | params).fit(sparse.eye_array(300, 10_000), Y)


def test_formula_takes_a_few_sparse_columns():
    frame, y = make_mixed_frame()
    actual, expected = (fit_map(table, y, formula="~ w1 * arm") for table in (frame, convert_to_dense_frame(frame)))
    assert_allclose(actual.term_coef_, expected.term_coef_)


@pytest.mark.long
@pytest.mark.parametrize("include_data", [False, True])
def test_saved_fit_predicts_the_same(classifier, include_data, tmp_path):
    bc.save(classifier, tmp_path / "fit", include_data=include_data)
    assert_array_equal(bc.load(tmp_path / "fit").predict_proba(X), classifier.predict_proba(X))


@pytest.mark.long
def test_dask_partitions_give_the_fit_in_memory():
    import dask.dataframe as dd

    frame, y = make_mixed_frame()
    table = dd.from_pandas(frame.assign(y=y), npartitions=3)
    features = table.drop(columns="y")
    actual = fit_map(features, table["y"]).predict_proba(features).compute()
    assert_allclose(actual, fit_map(frame, y).predict_proba(frame), atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("classifier_class", "class_count"), [(bc.SoftmaxRegression, 3), (bc.OrdinalRegression, 3)])
def test_pymc_model_has_the_likelihood_of_the_predictions(classifier_class, class_count):
    frame, y = make_mixed_frame(class_count)
    clf = classifier_class(prior="normal", prior_scale=0.2, inference="map").fit(frame, y)
    log_likelihood = clf.model_.observedlogp.eval({"beta": clf.fit_.estimate["beta"][0]}, mode="FAST_COMPILE")
    assert_allclose(log_likelihood, np.log(clf.predict_proba(frame)[np.arange(len(y)), y]).sum())


@pytest.mark.long
def test_no_step_allocates_the_dense_table():
    matrix = sparse.random_array((4000, 20_000), density=5e-4, rng=0, format="csr")
    y = np.arange(4000) % 2
    tracemalloc.start()
    clf = fit_map(matrix, y)
    clf.summary(), bc.evaluate(clf, matrix[::3], y[::3]), bc.effects(clf, matrix, 5), bc.explain(clf, matrix[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(matrix.shape) / 10


def test_stepwise_does_not_limit_the_size_of_an_array(monkeypatch):
    monkeypatch.setattr(bc.limits, "DENSIFIED_CELLS", 1000)
    assert len(Submodels(bc.LogisticRegression(inference="map"), X.toarray(), Y, None).terms) == X.shape[1]


@pytest.mark.long
def test_stepwise_selects_the_columns_of_the_dense_table():
    informative = sparse.hstack([X, (Y * (np.arange(len(Y)) % 3 > 0) + (np.arange(len(Y)) % 11 == 0))[:, None]]).tocsr()
    actual, expected = (
        bc.stepwise(table, Y, "bic", "forward", classifier=bc.LogisticRegression(inference="map")).selected
        for table in (informative, informative.toarray())
    )
    assert actual == expected
    assert 120 in actual
