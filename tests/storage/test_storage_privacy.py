"""A file that is saved without its rows contains no training value, and an invalid file raises `StorageError`."""

import hashlib
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesclf as bc

ROW_COUNT = 60
BATCH_CLASSES = [bc.LDA, bc.QDA, bc.NaiveBayes, bc.LinearProbability]


def make_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.lognormal(10, 1, ROW_COUNT), "age": rng.uniform(20, 80, ROW_COUNT)})
    return X, pd.Series(np.arange(ROW_COUNT) % 2)


def find_saved_values(classifier, values, path):
    """Save `classifier`, and return those of `values` that are in the file's arrays or in its JSON."""
    bc.save(classifier, path)
    with xr.open_datatree(path) as tree:
        arrays = [array.to_numpy().ravel() for node in tree.subtree for array in node.data_vars.values()]
        state = tree["bayesclf"]["state"].to_numpy().tobytes()
    scalars = []
    json.loads(state, parse_float=lambda text: scalars.append(float(text)))
    stored = np.concatenate([scalars, *(array for array in arrays if array.dtype.kind == "f")])
    return [value for value in np.ravel(values) if np.isclose(value, stored, rtol=1e-11, atol=0).any()]


@pytest.mark.long
@pytest.mark.parametrize("weights", [None, "counts", "sampling"])
@pytest.mark.parametrize(
    "estimator_class", [bc.LogisticRegression, bc.SoftmaxRegression, bc.OrdinalRegression, bc.GAM, *BATCH_CLASSES]
)
def test_file_has_no_training_value(estimator_class, weights, tmp_path):
    X, y = make_data()
    weight = np.random.default_rng(1).lognormal(5, 1.5, ROW_COUNT).round() + 1 if weights else None
    classifier = estimator_class(inference="map", weights=weights or "auto", random_state=0).fit(X, y, weight)
    assert find_saved_values(classifier, X, tmp_path / "model.nc") == []


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.LDA, bc.NaiveBayes])
def test_file_has_no_training_value_after_a_fit_with_missing_values(estimator_class, tmp_path):
    X, y = make_data()
    X.loc[::7, "age"] = np.nan
    classifier = estimator_class(draws=50, inference="map" if estimator_class is bc.LogisticRegression else "auto")
    assert find_saved_values(classifier.fit(X, y), X, tmp_path / "model.nc") == []


def make_incomplete_data(case):
    X, y = make_data()
    if case == "categorical":
        return X.assign(region=pd.Series(list("abc") * (ROW_COUNT // 3)).mask(X.index % 7 == 0)), y
    if case == "collinear":  # the covariate model bins the residual of a linear trend
        rng = np.random.default_rng(1)
        X = pd.DataFrame({"income": rng.normal(size=200)}).assign(age=lambda X: X["income"] + rng.normal(0, 0.1, 200))
        y = pd.Series(np.arange(200) % 2)
    if case == "extreme":
        X.loc[1, "age"] = 1.2345 * X["age"].max()
    if isinstance(case, int):  # the number of observed values
        return X.assign(age=X["age"].where(X.index < case))[:12], y[:12]
    return X.assign(age=X["age"].mask(X.index % 7 == 0)), y


@pytest.mark.long
@pytest.mark.parametrize("case", ["categorical", "collinear", "extreme", 4, 6])
def test_covariate_model_has_no_training_value(case, tmp_path):
    X, y = make_incomplete_data(case)
    classifier = bc.LogisticRegression(inference="map").fit(X, y)
    assert bool(classifier.fit_.model.design.covariate_model.discretiser.trends) == (case == "collinear")
    assert find_saved_values(classifier, X.select_dtypes("number"), tmp_path / "model.nc") == []


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, bc.NaiveBayes])
@pytest.mark.parametrize("weight", [None, np.full(12, 10.5)])
def test_column_with_three_values_needs_include_data(estimator_class, weight, tmp_path):
    classifier = estimator_class(inference="map").fit(*make_incomplete_data(3), weight)
    with pytest.raises(bc.StorageError, match=r"'age' have at most three observed values.*include_data=True"):
        bc.save(classifier, tmp_path / "model.nc")
    bc.save(classifier, tmp_path / "model.nc", include_data=True)


@pytest.mark.parametrize("estimator_class", [bc.SoftmaxRegression, bc.GAM])
@pytest.mark.parametrize("row_count", [1, 2])
def test_file_has_no_moments_of_a_small_class(estimator_class, row_count, tmp_path):
    X, y = make_data()
    classifier = estimator_class(inference="map").fit(X, y.mask(y.index < row_count, 2))
    statistics = classifier.fit_.model.statistics
    assert_allclose(statistics.means[2] + statistics.shift, X[:row_count].mean())
    assert find_saved_values(classifier, statistics.means[2], tmp_path / "model.nc") == []
    assert_allclose(bc.load(tmp_path / "model.nc").predict_proba(X), classifier.predict_proba(X), rtol=1e-10)


@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.NaiveBayes])
def test_model_of_a_small_class_needs_include_data(estimator_class, tmp_path):
    X, y = make_data()
    classifier = estimator_class().fit(X, y.mask(y.index < 2, 2))
    with pytest.raises(bc.StorageError, match=r"Classes 2 have at most two observed values.*include_data=True"):
        bc.save(classifier, tmp_path / "model.nc")
    bc.save(classifier, tmp_path / "model.nc", include_data=True)
    assert_allclose(bc.load(tmp_path / "model.nc").predict_proba(X), classifier.predict_proba(X))
    bc.save(estimator_class().fit(X, y.mask(y.index < 3, 2)), tmp_path / "model.nc")


def test_file_has_no_extreme_value_after_partial_fit(tmp_path):
    X, y = make_data()
    X.loc[0, "income"] = 4.321 * X["income"].max()
    classifier = bc.LDA(inference="map").partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert find_saved_values(classifier, X, tmp_path / "model.nc") == []


@pytest.mark.long
def test_file_has_no_extreme_value_after_a_fit_on_dask(tmp_path):
    X, y = make_data()
    X.loc[0, "income"] = 4.321 * X["income"].max()
    classifier = bc.LDA(inference="map").fit(dd.from_pandas(X, npartitions=2), dd.from_pandas(y, npartitions=2))
    assert find_saved_values(classifier, X, tmp_path / "model.nc") == []


def make_batches_with_an_outlier():
    X, y = make_data()
    X.loc[0, "age"] = 99999.0
    return bc.LDA().partial_fit(X, y)


def test_batches_with_outliers_need_include_data(tmp_path):
    with pytest.raises(bc.StorageError, match=r"outliers in 'age'.*include_data=True"):
        bc.save(make_batches_with_an_outlier(), tmp_path / "model.nc")


@pytest.mark.long
def test_saved_batches_still_report_their_outliers(tmp_path):
    bc.save(make_batches_with_an_outlier(), tmp_path / "model.nc", include_data=True)
    with pytest.raises(bc.DataError, match="99999"):
        bc.load(tmp_path / "model.nc").summary()


@pytest.mark.parametrize(
    "value",
    [
        {"decimal": "abc"},
        {"timestamp": "abc"},
        {"timedelta": 10**30},
        {"period": ["abc", "Q"]},
        {"interval": [2, 1, "abc"]},
        {"same": 99},
        {"array": "abc"},
        {"slice": ["state", 0, [10**6]]},
        {"record": ["abc", {}]},
        {"abc": 1},
    ],
    ids=lambda value: next(iter(value)),
)
def test_an_invalid_value_with_a_valid_checksum_raises_storage_error(value, tmp_path):
    state = json.dumps(["LDA", {"dict": [["positive", value]]}, None]).encode()
    tree = xr.DataTree.from_dict({"bayesclf": xr.Dataset({"state": ("byte", np.frombuffer(state, np.uint8))})})
    tree.attrs = {"bayesclf_format": 2, "bayesclf_sha256": hashlib.sha256(state).hexdigest()}
    tree.to_netcdf(tmp_path / "model.nc", engine="h5netcdf")
    with pytest.raises(bc.StorageError, match="damaged") as raised:
        bc.load(tmp_path / "model.nc")
    assert "NoneType" not in str(raised.value)  # the value failed to decode, before the absent fit was read
