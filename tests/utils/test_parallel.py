"""The thread pool and BLAS thread limits."""

import os
import threading

from threadpoolctl import threadpool_info

import bayesclf as bc
from bayesclf.utils import parallel

from .. import datasets


def test_thread_count_falls_back_to_cpu_count_without_blas(monkeypatch):
    monkeypatch.setattr(parallel, "_get_blas_controllers", list)  # as with Apple's Accelerate
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    barrier = threading.Barrier(3, timeout=20)
    assert sorted(parallel.parallel_map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "1")
    assert set(parallel.parallel_map(lambda _: threading.current_thread(), range(3))) == {threading.current_thread()}


def test_blas_threads_are_restored():
    before = threadpool_info()
    bc.QDA().fit(*datasets.make_numeric_data(20_000, 20))
    assert threadpool_info() == before
