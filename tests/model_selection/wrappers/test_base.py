"""What the wrappers share: evaluation, storage, cloning, pipelines and nesting."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import bayesclf as bc

from ...datasets import make_numeric_data, make_site_data
from ...helpers import mark_long, render_report
from ...storage.test_storage_privacy import find_saved_values
from .helpers import FAST, get_original, make_wrapper, split_data

NAMES = ["recalibrated", "conformal", "stacked"]
every_wrapper = pytest.mark.parametrize("name", mark_long(NAMES, quick=NAMES[:1]))


@every_wrapper
def test_clone_and_cross_validation_keep_clf_fitted(name):
    clf, (X, y) = get_original(), split_data()[1]
    state, wrapper = clf.state_, clone(make_wrapper(name, clf))
    assert bc.evaluate(wrapper, X, y, cv=2).auc.estimate > 0.6
    assert clf.state_ is state


def test_refitting_clf_does_not_change_a_fitted_wrapper():
    training, calibration, (X, y) = split_data()
    clf = bc.LDA(inference="map").fit(*training)
    wrapper = bc.ConformalClassifier(FrozenEstimator(clf)).fit(*calibration)
    expected = clf.predict_proba(X)
    clf.fit(X, y)
    np.testing.assert_allclose(wrapper.predict_proba(X), expected)


def test_unfitted_clf_raises():
    with pytest.raises(NotFittedError, match="never fits clf"):
        bc.ConformalClassifier(bc.LDA()).fit(*split_data()[1])


def test_label_codes_of_cross_val_predict_are_accepted_only_if_the_predictions_confirm_them():
    (X, y), wrapper = split_data()[1], bc.ConformalClassifier(get_original())
    actual = cross_val_predict(wrapper, X, y, cv=2, method="predict_proba")
    np.testing.assert_allclose(actual, get_original().predict_proba(X))
    with pytest.raises(bc.DataError, match="contradict"):
        wrapper.fit(X, (y == "a").to_numpy(np.intp))


@every_wrapper
def test_ordered_classes_give_an_ordinal_evaluation(name):
    training, calibration, test = split_data(3, is_ordered=True)
    wrapper = make_wrapper(name, bc.OrdinalRegression(inference="map").fit(*training)).fit(*calibration)
    evaluation = bc.evaluate(wrapper, test[0], test[1].astype(str))
    assert isinstance(evaluation, bc.OrdinalEvaluation)
    assert evaluation.classes.tolist() == ["b", "a", "c"]


def test_evaluate_recognises_the_training_rows_of_clf():
    training, calibration, test = split_data()
    wrapper = bc.ConformalClassifier(get_original()).fit(*calibration)
    assert [bc.evaluate(wrapper, *rows).data.training_fraction > 0 for rows in (training, test)] == [True, False]


@pytest.mark.long
def test_compare_by_loo_detects_a_shifted_prevalence():
    X, y = split_data()[1]
    is_used = (y == "a") | (np.arange(len(y)) % 5 == 0)
    wrappers = {name: make_wrapper(name, get_original()).fit(X[is_used], y[is_used]) for name in NAMES}
    assert bc.compare(wrappers).index[-1] == "conformal"


@every_wrapper
def test_effect_is_the_change_in_the_mean_prediction(name):
    _, calibration, (X, _) = split_data()
    wrapper = make_wrapper(name, get_original()).fit(*calibration)
    before, after = (wrapper.predict_proba(X.assign(x1=value))[:, 1].mean() for value in (-1, 1))
    assert bc.effects(wrapper, X, "x1", values=[-1, 1])["estimate"].item() == pytest.approx(after - before, abs=0.01)


def test_effect_has_no_interval_if_a_member_has_none():
    training, calibration, (X, _) = split_data()
    wrapper = bc.ConformalClassifier(bc.KNN(n_neighbors=5).fit(*training)).fit(*calibration)
    assert "lower" not in bc.effects(wrapper, X[:20], "x1")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "class_count", "phrase"),
    [("recalibrated", 3, "recalibration of the intercept"), ("stacked", 2, "a stack of.*conformal prediction sets")],
)
def test_report_describes_the_wrapper(name, class_count, phrase, tmp_path):
    _, calibration, test = split_data(class_count)
    wrapper = make_wrapper(name, get_original(class_count)).fit(*calibration)
    assert pd.Series([render_report(wrapper, *test, tmp_path)[1]]).str.contains(phrase).item()


@pytest.mark.long
def test_nested_wrappers_are_saved_without_training_values(tmp_path):
    training, calibration, (X, y) = split_data()
    stack = make_wrapper("stacked", FrozenEstimator(get_original())).fit(*calibration)
    updated = make_wrapper("recalibrated", stack).fit(X[:100], y[:100])
    sets = make_wrapper("conformal", updated).fit(X[100:], y[100:])
    values = pd.concat([training[0], calibration[0], X]).select_dtypes("number")
    assert find_saved_values(sets, values, tmp_path / "model.nc") == []
    loaded = bc.load(tmp_path / "model.nc")
    assert isinstance(loaded, bc.ConformalClassifier)
    pd.testing.assert_frame_equal(loaded.predict_set(X), sets.predict_set(X))
    np.testing.assert_allclose(loaded.predict_interval(X[:5]), sets.predict_interval(X[:5]))
    for rows in training, calibration:
        with pytest.raises(bc.DataError, match="rows that clf was fitted to"):
            clone(loaded).fit(*(part[:150] for part in rows))


@pytest.mark.long
def test_stack_that_is_saved_with_its_rows_keeps_loo(tmp_path):
    stack = make_wrapper("stacked", get_original()).fit(*split_data()[1])
    bc.save(stack, tmp_path / "model.nc", include_data=True)
    assert bc.load(tmp_path / "model.nc").loo().elpd == stack.loo().elpd


@pytest.mark.parametrize(
    ("member", "message"),
    [(GaussianNB(), "'inner' in 'clf' is a GaussianNB"), (bc.KNN(inference="map"), "KNN, the member 'inner' in 'clf'")],
)
def test_save_names_a_member_that_it_cannot_store(member, message, tmp_path):
    X, y = make_numeric_data(120, 2)
    stack = bc.StackedClassifier({"inner": member}, cv=2).fit(X[:60], y[:60])
    with pytest.raises(bc.StorageError, match=message):
        bc.save(bc.ConformalClassifier(stack).fit(X[60:], y[60:]), tmp_path / "model.nc")


def test_pipeline_as_clf_equals_a_pipeline_that_ends_in_the_wrapper():
    X, y = make_numeric_data(300, 2)
    pipeline = make_pipeline(StandardScaler(), bc.LDA(**FAST)).fit(X[:150], y[:150])
    outer = make_wrapper("recalibrated", pipeline).fit(X[150:], y[150:])
    inner = make_pipeline(FrozenEstimator(pipeline[0]), make_wrapper("recalibrated", pipeline[1])).fit(X[150:], y[150:])
    np.testing.assert_allclose(bc.effects(outer, X[:20]), bc.effects(inner, X[:20]))
    with pytest.raises(bc.DataError, match="rows that clf was fitted to"):
        outer.fit(X[:50], y[:50])


def test_levels_that_the_calibration_rows_lack_reach_a_pipeline():
    X, y = make_site_data(400, 8)
    X = X.assign(count=np.arange(400) % 3, date=pd.date_range("2020-01-01", periods=400, freq="7h"))
    steps = make_column_transformer(
        (make_pipeline(FunctionTransformer(lambda frame: frame.astype(str)), OneHotEncoder()), ["site", "count"]),
        (FunctionTransformer(lambda dates: dates.dt.hour.to_frame()), "date"),
    )
    pipeline = make_pipeline(steps, MultinomialNB()).fit(X[:200], y[:200])
    is_used = (X.index >= 200) & (X["site"] < "site 0004")
    sets = bc.ConformalClassifier(pipeline).fit(X[is_used], y[is_used])
    np.testing.assert_allclose(sets.predict_proba(X), pipeline.predict_proba(X))


def test_pipeline_that_reads_the_index_raises():
    X, y = make_numeric_data(100, 1)
    X = pd.DataFrame(X, columns=["x"])
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame.reset_index()), GaussianNB()).fit(X[:50], y[:50])
    with pytest.raises(bc.DataError, match="depend on the index"):
        bc.ConformalClassifier(pipeline).fit(X[50:], y[50:])


@pytest.mark.long
def test_stack_accepts_new_groups_and_missing_values():
    X, y = make_site_data(200, 12)
    X.loc[::9, "x1"] = np.nan
    member = bc.LogisticRegression(formula="y ~ x1 + x2 + (1 | site)", inference="map")
    stack, X_new = bc.StackedClassifier({"only": member}, cv=2).fit(X, y), X.assign(site=np.resize(["u", "v"], 200))
    np.testing.assert_allclose(stack.predict_proba(X_new), stack.classifiers_["only"].predict_proba(X_new))
    actual, expected = (bc.effects(clf, X_new, "x2")["estimate"] for clf in (stack, stack.classifiers_["only"]))
    np.testing.assert_allclose(actual, expected, atol=0.005)


@pytest.mark.long
def test_sparse_rows_reach_the_members_unchanged():
    X, y = sparse.random_array((200, 500), density=0.02, format="csr", rng=0), np.arange(200) % 2
    members = {"own": bc.LogisticRegression(prior="normal", inference="map"), "other": MultinomialNB()}
    stack = bc.StackedClassifier(members, cv=2).fit(X[:100], y[:100])
    expected = sum(weight * stack.classifiers_[name].predict_proba(X) for name, weight in stack.weights_.items())
    np.testing.assert_allclose(bc.ConformalClassifier(stack).fit(X[100:], y[100:]).predict_proba(X), expected)
    with pytest.raises(bc.DataError, match="rows that clf was fitted to"):
        bc.ConformalClassifier(stack).fit(X[:50], y[:50])
