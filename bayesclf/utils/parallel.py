"""Threaded map and reduce over chunks of rows, with as many threads as BLAS is configured to use.

NumPy's elementwise functions use one core, so splitting the rows among threads is faster than threaded BLAS.
The chunks do not depend on the thread count, so neither do the results.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, reduce
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .arrays import CACHE_ELEMENT_COUNT, Array
from .progress import track_progress

_IS_WORKER_THREAD = ContextVar("is_worker_thread", default=False)  # a worker that waited for the pool would deadlock
_MAX_UNTRACKED_TASKS = 8  # fewer tasks finish before a progress bar would be useful
_MAX_CHUNKS_PER_TASK = 16  # enough that submitting a task costs little relative to running it


@cache
def _get_blas_controllers() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _read_thread_count_from_environment() -> int:
    """Return the thread count of Apple's Accelerate, which threadpoolctl does not detect. joblib sets these."""
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    return max(int(limit), 1) if limit.isdigit() else os.cpu_count() or 1


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "bayesclf", _IS_WORKER_THREAD.set, (True,))


if os.name == "posix":  # a forked child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


class _ThreadLimiter:
    """A re-entrant, thread-safe limit of BLAS to one thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caller_count = 0
        self._original_thread_counts: list[int] = []

    @property
    def thread_count(self) -> int:
        """The number of threads that BLAS had before `limit_blas` was entered."""
        return min(self._original_thread_counts) if _get_blas_controllers() else _read_thread_count_from_environment()

    @contextmanager
    def limit_blas(self) -> Iterator[None]:
        """Limit BLAS to one thread until the last caller exits."""
        with self._lock:
            if not self._caller_count:
                self._original_thread_counts = [blas.num_threads for blas in _get_blas_controllers()]
                for blas in _get_blas_controllers():
                    blas.set_num_threads(1)
            self._caller_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._caller_count -= 1
                if not self._caller_count:
                    for blas, count in zip(_get_blas_controllers(), self._original_thread_counts, strict=True):
                        blas.set_num_threads(count)


thread_limiter = _ThreadLimiter()


def parallel_map[T](function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Yield `function(item)` for each item, in order, with at most two pending results per thread."""
    items = list(items)
    if len(items) == 1 or _IS_WORKER_THREAD.get():
        yield from map(function, items)
        return
    with thread_limiter.limit_blas():
        tasks = track_progress(items) if len(items) > _MAX_UNTRACKED_TASKS else items
        if thread_limiter.thread_count == 1:
            yield from map(function, tasks)
            return
        pool = _get_pool(thread_limiter.thread_count)
        pending: deque[Future[T]] = deque()
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * thread_limiter.thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def split_rows(row_count: int, row_width: int, min_rows: int = 1) -> list[slice]:
    """Split rows of `row_width` float64 values into equal chunks that fit the cache, or have about `min_rows`."""
    chunk_count = max(1, math.ceil(row_count / max(min_rows, CACHE_ELEMENT_COUNT // max(row_width, 1))))
    chunk_count += chunk_count % 2 * (1 < chunk_count < row_count)  # an even count balances the load of two threads
    return [slice(row_count * i // chunk_count, row_count * (i + 1) // chunk_count) for i in range(chunk_count)]


def _batch_chunks(chunks: list[slice]) -> list[list[slice]]:
    """Group consecutive chunks into at least two tasks, or four if there are many."""
    size = min(_MAX_CHUNKS_PER_TASK, math.ceil(len(chunks) / (2 if len(chunks) < _MAX_CHUNKS_PER_TASK else 4)))
    return [chunks[start : start + size] for start in range(0, len(chunks), size)]


def parallel_reduce[T](function: Callable[[slice], T], chunks: list[slice], merge: Callable[..., T] = np.add) -> T:
    """Combine `function(chunk)` over the chunks with `merge`, in order."""
    return reduce(merge, parallel_map(lambda batch: reduce(merge, map(function, batch)), _batch_chunks(chunks)))


def parallel_for(function: Callable[[slice], object], chunks: list[slice]) -> None:
    """Call `function` on every chunk."""
    deque(parallel_map(lambda batch: deque(map(function, batch), maxlen=0), _batch_chunks(chunks)), maxlen=0)


def parallel_fill(out: Array, function: Callable[[slice], Array], chunks: list[slice]) -> Array:
    """Set `out[chunk] = function(chunk)` for every chunk, and return `out`."""
    parallel_for(lambda chunk: out.__setitem__(chunk, function(chunk)), chunks)
    return out
