"""A Dask DataFrame gives the same fit as the table in memory, and is predicted lazily."""

import os
import signal
import threading
import time

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import bayesclf as bc

from .. import datasets
from ..batch_data import assert_same_fit, make_sampling_weight_table, make_sorted_table, split_table, write_partitions
from ..helpers import (
    INCREMENTAL_CLASSIFIERS,
    assert_same_posterior,
    make_deterministic_classifier,
    mark_long,
    run_python,
)


class TestPartitionedData:
    @pytest.fixture(
        scope="class",
        params=mark_long(
            [*INCREMENTAL_CLASSIFIERS, bc.LogisticRegression, bc.SoftmaxRegression],
            quick=[bc.LDA, bc.ContingencyTable, bc.LogisticRegression],
        ),
    )
    @staticmethod
    def case(request, tmp_path_factory):
        """Return a table and its fit, and then the same with Dask."""
        table = make_sorted_table(request.param)
        dask_table = write_partitions(table, tmp_path_factory.mktemp("partitions"))
        return [
            (data, make_deterministic_classifier(request.param, draws=20).fit(*split_table(data)))
            for data in (table, dask_table)
        ]

    def test_fit_equals_that_in_memory(self, case):
        (table, expected), (_, actual) = case
        assert_same_fit(expected, actual, table)

    def test_probabilities_equal_those_in_memory(self, case):
        (table, expected), (dask_table, actual) = case
        probabilities = actual.predict_proba(dask_table)
        assert probabilities.npartitions == dask_table.npartitions
        assert_allclose(probabilities.compute()[expected.classes_], expected.predict_proba(table), atol=1e-9)

    def test_labels_equal_those_in_memory(self, case):
        (table, expected), (dask_table, actual) = case
        assert actual.predict(dask_table).compute().tolist() == expected.predict(table).tolist()

    def test_evaluation_equals_that_in_memory(self, case):
        (table, clf), (dask_table, _) = case
        expected, actual = (
            bc.evaluate(clf, data, data["y"], sample_weight=data["weight"]).summary() for data in (table, dask_table)
        )
        assert_allclose(actual["estimate"], expected["estimate"])


@pytest.mark.parametrize("estimator_class", [*INCREMENTAL_CLASSIFIERS, bc.LogisticRegression])
def test_weight_type_is_inferred_from_all_partitions(estimator_class, tmp_path):
    table = make_sampling_weight_table(estimator_class)
    inference = "auto" if estimator_class in INCREMENTAL_CLASSIFIERS else "classical"
    expected, actual = (
        estimator_class(inference=inference, draws=20, random_state=0).fit(*split_table(data))
        for data in (table, write_partitions(table, tmp_path))
    )
    assert_same_fit(expected, actual, table)


@pytest.mark.parametrize("params", [{"inference": "classical"}, {"inference": "map", "degree": 2}])
def test_regression_point_estimate_equals_that_in_memory(params, tmp_path):
    table = make_sorted_table(bc.LogisticRegression)
    expected, actual = (
        bc.LogisticRegression(**params).fit(*split_table(data)) for data in (table, write_partitions(table, tmp_path))
    )
    assert_same_fit(expected, actual, table)


@pytest.mark.parametrize("prior", mark_long(["weak", "shrinkage", "normal", "horseshoe"], quick=["weak", "shrinkage"]))
@pytest.mark.parametrize(
    "estimator_class", mark_long([bc.LogisticRegression, bc.SoftmaxRegression], quick=[bc.LogisticRegression])
)
def test_posterior_equals_that_in_memory(estimator_class, prior, tmp_path):
    table = make_sorted_table(estimator_class, 2000)
    actual = estimator_class(prior=prior, random_state=1).fit(*split_table(write_partitions(table, tmp_path)))
    assert_same_posterior(estimator_class(prior=prior, random_state=0).fit(*split_table(table)), actual)


@pytest.mark.parametrize("scale", mark_long([10, "learn"], quick=["learn"]))
def test_inaccurate_surrogate_warns(scale, monkeypatch):
    monkeypatch.setattr("bayesclf.models.glm.posterior.surrogate.MAX_PARTITIONED_EXACT_ROWS", 0)
    table = dd.from_pandas(pd.concat(datasets.load_breast_cancer(), axis=1), npartitions=2)
    with pytest.warns(bc.ConvergenceWarning, match="too far from normal"):
        bc.LogisticRegression(prior_scale=scale, random_state=0).fit(table.drop(columns="target"), table["target"])


@pytest.mark.parametrize("scale", [10, "learn"])
@pytest.mark.long
def test_skewed_posterior_with_few_uncertain_rows_equals_that_in_memory(scale):
    X, y = datasets.load_breast_cancer()
    table = dd.from_pandas(X.assign(y=y), npartitions=2)
    actual = bc.LogisticRegression(prior_scale=scale, random_state=1).fit(table.drop(columns="y"), table["y"])
    assert_same_posterior(bc.LogisticRegression(prior_scale=scale, random_state=0).fit(X, y), actual)


@pytest.mark.parametrize("clf", [bc.KNN(), bc.LDA(inference="nuts"), bc.QDA(prior="lkj")])
def test_classifier_that_needs_all_rows_raises(clf, tmp_path):
    with pytest.raises(bc.UnavailableError, match="neither batches nor Dask"):
        clf.fit(*split_table(write_partitions(make_sorted_table(bc.LDA), tmp_path)))


def test_prediction_reads_nothing_until_computed():
    X, y = datasets.make_mixed_data(60)
    unreadable = dd.from_delayed([dask.delayed(pd.read_parquet)("absent.parquet")], meta=X[:0])
    probabilities = bc.LDA().fit(X, y).predict_proba(unreadable)
    with pytest.raises(FileNotFoundError):
        probabilities.compute()


def test_string_predictions_can_be_written_to_parquet(tmp_path):
    X, y = datasets.make_mixed_data(60)
    clf = bc.LDA().fit(X, y)
    clf.predict(dd.from_pandas(X, npartitions=2)).to_frame("label").to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path)["label"].tolist() == clf.predict(X).tolist()


def delay_partition(partition, marker_directory):
    """Create a file that is named after the worker's process id, and then sleep."""
    (marker_directory / str(os.getpid())).touch()
    time.sleep(0.1)
    return partition


@pytest.mark.long
def test_killing_a_worker_does_not_change_the_fit(tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        table = dd.from_pandas(make_sorted_table(bc.LogisticRegression, 2000), npartitions=4)
        expected = bc.LogisticRegression(random_state=0).fit(*split_table(table))
        worker_address, worker_pid = next(iter(client.run(os.getpid).items()))

        def kill_busy_worker():
            while not (tmp_path / str(worker_pid)).exists():
                time.sleep(0.01)
            os.kill(worker_pid, signal.SIGKILL)

        threading.Thread(target=kill_busy_worker, daemon=True).start()
        slow_table = table.map_partitions(delay_partition, tmp_path, meta=table._meta)
        actual = bc.LogisticRegression(random_state=0).fit(*split_table(slow_table))
        assert worker_address not in client.scheduler_info()["workers"]
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), check_exact=True)


@pytest.mark.long
def test_in_memory_methods_work_without_dask():
    code = (
        "import sys; sys.modules['dask'] = sys.modules['distributed'] = None\n"
        "import bayesclf as bc\n"
        "X, y = [[0], [1], [3], [4]], [0, 0, 1, 1]\n"
        "clf = bc.LDA().partial_fit(X, y)\n"
        "print(len(clf.summary()), bc.evaluate(clf, X, y).auc.estimate)"
    )
    assert run_python(code).split() == ["7", "1.0"]
