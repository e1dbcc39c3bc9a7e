"""Files of formats 1 and 2 open with the answers that they gave in the release that wrote them."""

import ast
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import ROOT
from ..saved import write_v2

SAVED = ROOT / "tests" / "saved"  # written once by each format version, and never again
FORMAT_1_DEFAULTS = {
    f"v1-{writer}-{name}": outputs
    for writer in ("pymc5", "pymc6")
    for name, outputs in json.loads((SAVED / f"v1-{writer}.json").read_text()).items()
}
FORMAT_1 = {
    name: outputs
    for writer in ("pymc5", "pymc6")
    for name, outputs in json.loads((SAVED / "v1" / f"{writer}.json").read_text()).items()
}
FORMAT_2 = json.loads((SAVED / "v2.json").read_text())
FORMAT_2_FILES = {file_name: record for record in FORMAT_2.values() for file_name in record["files"]}
FORMAT_2_WITH_ROWS = [name for name, record in FORMAT_2.items() if record["row_answers"]]
QUICK_FORMAT_2_CASES = [name for name in FORMAT_2 if name.endswith(("-auto", "-slopes-smooth", "-missing-pooled"))]
QUICK_FILES = [FORMAT_2[name]["files"][0] for name in QUICK_FORMAT_2_CASES]
# Between them, these two classifiers have every prior and kind of term.
RESAVED_CASES = [name for name in FORMAT_2 if name in QUICK_FORMAT_2_CASES or name.startswith(("Logistic", "GAM"))]


@pytest.fixture(scope="module")
def v2_directory(tmp_path_factory):
    write_v2.extract_files(directory := tmp_path_factory.mktemp("v2"))
    return directory


def save_and_load(clf, directory):
    bc.save(clf, directory / "model.nc", include_data=True)
    return bc.load(directory / "model.nc")


def assert_format_1_outputs(clf, expected):
    assert clf.inference_ == expected["engine"]
    assert ast.literal_eval(expected["settings"]).items() <= clf.get_params().items()
    assert_allclose(clf.predict_proba(pd.DataFrame(expected["rows"])), expected["probabilities"], rtol=1e-10)
    summary = clf.summary()[~clf.fit_.parameter_table.is_hyperparameter][list(expected["summary"])]
    assert_allclose(summary, pd.DataFrame(expected["summary"]), rtol=1e-8)
    if "coef" in expected:
        assert_allclose(clf.term_coef_, expected["coef"], rtol=1e-10)


def assert_same_output(actual, expected, name):
    """Compare encoded answers. A DataFrame may have gained columns since it was recorded."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same_output(actual[key], value, f"{name}: {key}")
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, err_msg=name)
    else:
        assert actual == expected, name


def assert_format_2_outputs(clf, outputs):
    queries = write_v2.QUERIES | write_v2.ROW_QUERIES
    for name, expected in outputs.items():
        assert_same_output(write_v2.encode_output(queries[name](clf)), expected, name)


@pytest.mark.parametrize("name", FORMAT_1_DEFAULTS)
def test_format_1_default_fit_has_its_recorded_outputs(name):
    clf, expected = bc.load(SAVED / f"{name}.nc"), FORMAT_1_DEFAULTS[name]
    assert name.endswith(f"-{type(clf).__name__}")
    assert_allclose(clf.predict_proba(pd.DataFrame(expected["rows"])), expected["probabilities"], rtol=1e-10)
    assert_allclose(clf.summary()["estimate"], expected["estimates"], rtol=1e-8)


@pytest.mark.parametrize("name", FORMAT_1)
@pytest.mark.long
def test_format_1_file_has_its_recorded_outputs(name):
    assert_format_1_outputs(bc.load(SAVED / "v1" / f"{name}.nc"), FORMAT_1[name])


@pytest.mark.long
@pytest.mark.parametrize("name", FORMAT_1_DEFAULTS)
def test_format_1_default_fit_keeps_its_summary_when_saved_again(name, tmp_path):
    clf = bc.load(SAVED / f"{name}.nc")
    pd.testing.assert_frame_equal(save_and_load(clf, tmp_path).summary(), clf.summary())


@pytest.mark.long
@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_file_keeps_its_outputs_when_saved_again(name, tmp_path):
    assert_format_1_outputs(save_and_load(bc.load(SAVED / "v1" / f"{name}.nc"), tmp_path), FORMAT_1[name])


@pytest.mark.long
@pytest.mark.parametrize("name", [*FORMAT_1_DEFAULTS, *(f"v1/{name}" for name in FORMAT_1 if name.endswith("-rows"))])
def test_format_1_file_with_rows_builds_a_model_of_its_labels(name):
    clf = bc.load(SAVED / f"{name}.nc")
    assert set(clf.model_["label"].get_value()) == set(clf.fit_.rows.y)
    assert np.isfinite(write_v2.compute_log_density(clf))


@pytest.mark.parametrize(
    "file_name", [pytest.param(name, marks=() if name in QUICK_FILES else pytest.mark.long) for name in FORMAT_2_FILES]
)
def test_format_2_file_has_its_recorded_outputs(file_name, v2_directory):
    clf, record = bc.load(v2_directory / file_name), FORMAT_2_FILES[file_name]
    assert (type(clf).__name__, clf.inference_) == (file_name.split("-")[0], record["engine"])
    assert record["settings"].items() <= json.loads(json.dumps(clf.get_params())).items()
    assert_format_2_outputs(clf, record["answers"])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::bayesclf.ReliabilityWarning")  # 40 draws are too few for PSIS
@pytest.mark.parametrize("name", FORMAT_2_WITH_ROWS)
def test_format_2_file_with_rows_has_its_recorded_loo_and_log_density(name, v2_directory):
    assert_format_2_outputs(bc.load(v2_directory / f"{name}-rows.nc"), FORMAT_2[name]["row_answers"])


@pytest.mark.long
@pytest.mark.parametrize("name", RESAVED_CASES)
def test_format_2_file_keeps_its_outputs_when_saved_again(name, v2_directory, tmp_path):
    clf = bc.load(v2_directory / FORMAT_2[name]["files"][-1])
    assert_format_2_outputs(save_and_load(clf, tmp_path), FORMAT_2[name]["answers"])


def test_every_format_2_case_has_been_written():
    assert set(FORMAT_2) == set(write_v2.list_cases())
