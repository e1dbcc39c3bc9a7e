"""`save` and `load`."""

import datetime
import inspect
import json
import os
import pickle
import re
import stat
import threading

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bayesclf as bc
from bayesclf.storage import files, schema

from ..helpers import (
    CLASSIFIERS,
    EXACT_CLASSIFIERS,
    ROOT,
    every_classifier,
    every_classifier_mostly_long,
    get_shared_fit,
    make_data_for,
    run_python,
)

SAVED = ROOT / "tests" / "saved"  # written once by each format version, and never again
LOAD_SCRIPT = """
import pickle, sys, bayesclf as bc
for path, X, probabilities, summary in pickle.load(open(sys.argv[1], "rb")):
    clf = bc.load(path)
    assert (clf.predict_proba(X) == probabilities).all() and clf.summary().equals(summary), path
    print(path.name)
"""


def save_and_load(clf, directory, **settings):
    bc.save(clf, directory / "model.nc", **settings)
    return bc.load(directory / "model.nc")


@pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")
@pytest.mark.long
def test_every_inference_loads_identically_in_a_new_process(tmp_path):
    cases = []
    for estimator_class in CLASSIFIERS:
        X, y = make_data_for(estimator_class, 200, classes=2)
        for inference in estimator_class._inference_options:
            if inference == "nuts" and estimator_class in EXACT_CLASSIFIERS:
                continue  # tests/models/test_base.py compiles these models, and saves their fits
            clf = estimator_class(inference=inference, draws=100, chains=2).fit(X, y)
            path = tmp_path / f"{estimator_class.__name__}-{inference}.nc"
            bc.save(clf, path, include_data=estimator_class is bc.KNN)
            cases.append((path, X, clf.predict_proba(X), clf.summary()))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    assert run_python(LOAD_SCRIPT, tmp_path / "cases").split() == [path.name for path, *_ in cases]


def test_every_key_of_format_2_is_still_read():
    migrated_keys = {
        "design": {"columns", "others", "pooled", "groups"},
        "learn prior": {"scale", "avoids_zero"},
        "group effect prior": {"scale", "avoids_zero", "n_effects"},
    }
    for record_type, keys in json.loads((SAVED / "v2-keys.json").read_text()).items():
        assert set(keys) - migrated_keys.get(record_type, set()) <= set(schema.RECORDS[record_type].attributes)


def test_records_store_every_field():
    unsaved_fields = {  # caches, and fields that are constant in a fitted instance of the record's class
        "statistics": {"ranges"},  # training values
        "projected fit": {"attempts", "missing_information", "sample_stats", "sampler_diagnostics"}
        | {"use_moment_approximation", "use_tabulated_average"},
        "state": {"unmerged"},
        "exact fit": {"sampler_diagnostics", "sample_stats"},
        "products": {"name"},
        "binary outcome": {"link"},
        "softmax outcome": {"link"},
        "ordinal outcome": {"link", "direction"},
        "cumulative family": {"direction"},
        "laplace prior": {"mean", "smoothing"},
        "half-cauchy hyperprior": {"dof"},
        "exponential hyperprior": {"shape"},
    }
    for record_type, record in schema.RECORDS.items():
        unsaved = set(inspect.signature(record.build).parameters) - set(record.attributes.values())
        assert unsaved == unsaved_fields.get(record_type, set())


@every_classifier
def test_arviz_opens_the_file(estimator_class, tmp_path):
    clf = get_shared_fit(estimator_class)[0]
    bc.save(clf, tmp_path / "model.nc", include_data=True)
    for name, values in az.from_netcdf(tmp_path / "model.nc").posterior.data_vars.items():
        assert_array_equal(values, clf.idata_.posterior[name])


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1, 2**40],
        [0.0, 1.0],
        ["1", "2"],
        ["naïve/😀\0", "否"],
        [(1, "a"), (2, "b")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        list(pd.interval_range(0, 2)),
        list(pd.date_range("2020", periods=2, tz="Europe/Paris")),
    ],
    ids=range(9),
)
def test_labels_levels_and_names_keep_their_types(labels, tmp_path):
    y = pd.Series(labels * 5, dtype=object)
    X = pd.DataFrame(
        {"a": np.arange(10.0), "b": pd.Categorical(y, pd.Index(labels, dtype=object, tupleize_cols=False))}
    )
    X.columns = pd.Index(labels, dtype=object, tupleize_cols=False)
    clf = bc.NaiveBayes(class_prior=dict(zip(labels, [0.3, 0.7], strict=True)), draws=20).fit(X, y)
    loaded = save_and_load(clf, tmp_path)
    assert [(type(label), label) for label in loaded.classes_.tolist()] == [(type(label), label) for label in labels]
    assert loaded.get_params() == clf.get_params()
    assert_array_equal(loaded.predict_proba(X.iloc[:, ::-1]), clf.predict_proba(X))


@every_classifier_mostly_long
def test_training_rows_are_saved_only_with_include_data(estimator_class, tmp_path):
    X, y = make_data_for(estimator_class, 347)
    clf = estimator_class(draws=300, random_state=0).fit(X.set_axis([f"secret {i}" for i in range(347)]), y.array)
    pd.testing.assert_series_equal(save_and_load(clf, tmp_path, include_data=True).loo().pointwise, clf.loo().pointwise)
    if estimator_class is bc.KNN:
        with pytest.raises(bc.StorageError, match="include_data=True"):
            save_and_load(clf, tmp_path)
        return
    with pytest.raises(bc.UnavailableError, match="include_data=True"):
        save_and_load(clf, tmp_path).loo()
    with xr.open_datatree(tmp_path / "model.nc") as tree:
        assert not any(347 in node.sizes.values() for node in tree.subtree if node.name != "bayesclf")
        shapes = re.findall(
            r'"slice": \["\w+", \d+, (\[.*?\])', tree["bayesclf"]["state"].to_numpy().tobytes().decode()
        )
    assert shapes
    assert not any(347 in json.loads(shape) for shape in shapes)
    content = (tmp_path / "model.nc").read_bytes()
    assert b"secret" not in content
    assert estimator_class is bc.ContingencyTable or not any(value.tobytes() in content for value in X["x1"].to_numpy())


def test_variable_count_does_not_grow_with_the_imputations(tmp_path):
    X, y = make_data_for(bc.LDA)
    clf = bc.LDA(draws=20, random_state=0).fit(X.assign(x1=X["x1"].mask(X.index % 7 == 0)), y)
    pd.testing.assert_frame_equal(save_and_load(clf, tmp_path).summary(), clf.summary())
    with xr.open_datatree(tmp_path / "model.nc") as tree:
        assert len(tree["bayesclf"].data_vars) < 10 < len(clf.fit_.model.imputations)


def test_damaged_file_raises(saved):
    original = saved.read_bytes()
    altered = original.replace(b'setosa"', b'setose"')
    for content in (b"", original[:100], original[:-100], pickle.dumps(print), altered):
        saved.write_bytes(content)
        with pytest.raises(bc.StorageError, match="truncated, damaged or not a netCDF file"):
            bc.load(saved)


def test_newer_format_raises(saved):
    with h5py.File(saved, "a") as file:
        file.attrs["bayesclf_format"] = 4
    with pytest.raises(bc.StorageError, match=r"version 4.*Upgrade"):
        bc.load(saved)


def test_foreign_netcdf_file_raises(tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "model.nc")
    with pytest.raises(bc.StorageError, match="not written by bayesclf"):
        bc.load(tmp_path / "model.nc")


def test_unknown_record_type_raises(saved, monkeypatch):
    clf = bc.load(saved)
    monkeypatch.setattr(files.json, "dumps", lambda _: '{"record": ["exec", {"source": "raise SystemExit"}]}')
    bc.save(clf, saved)
    with pytest.raises(bc.StorageError, match="exec"):
        bc.load(saved)


SAVE_OVER_FILE_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys, bayesclf as bc
clf = bc.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    bc.save(clf, sys.argv[1])
except OSError as error:
    print(error.strerror)
"""


@pytest.mark.long
def test_a_failed_write_is_an_oserror_and_leaves_the_earlier_file(saved):
    before = saved.read_bytes()
    assert run_python(SAVE_OVER_FILE_SIZE_LIMIT_SCRIPT, saved).strip() == "File too large"
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_save_preserves_file_permissions(saved):
    clf, group = bc.load(saved), 4321 if os.getuid() == 0 else os.getgroups()[-1]
    os.chown(saved, -1, group)
    saved.chmod(0o464)
    bc.save(clf, saved)
    assert (stat.S_IMODE(saved.stat().st_mode), saved.stat().st_gid) == (0o464, group)


def test_save_writes_into_a_pipe(saved):
    clf, copy = bc.load(saved), saved.with_name("copy.nc")
    os.mkfifo(pipe := saved.with_name("pipe"))
    reader = threading.Thread(target=lambda: copy.write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    bc.save(clf, pipe)
    reader.join(10)
    assert pipe.is_fifo()
    assert_array_equal(bc.load(copy).coef_, clf.coef_)
