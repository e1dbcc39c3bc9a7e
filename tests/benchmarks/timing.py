"""Measurement of time and memory, and printing of result tables."""

import contextlib
import multiprocessing
import os
import re
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits


def measure_seconds(function, time_budget=1.0, max_repeats=200):
    """Return the median time of `function` after a warm-up; a call longer than `time_budget` is timed just once."""
    times = []
    time.sleep(0.2)  # threads of BLAS and OpenMP spin for a while after whatever ran before
    while len(times) < max_repeats and (sum(times) < time_budget or (len(times) < 4 and times[-1] < time_budget)):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def measure_cpu_seconds(function, time_budget=0.3, max_repeats=20):
    """Return the least CPU time of `function` on one thread, over the calls that start within `time_budget`."""
    times = []
    with threadpool_limits(1):
        while len(times) < max_repeats and sum(times) < time_budget:
            start = time.process_time()
            function()
            times.append(time.process_time() - start)
    return min(times)


def measure_fit_seconds(estimator, X, y):
    """Fit `estimator` once, and return the CPU time."""
    start = time.process_time()
    estimator.fit(X, y)
    return time.process_time() - start


def measure_peak_megabytes(function):
    """Return the peak memory that Python and NumPy allocated during `function`."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def get_peak_resident_megabytes():
    """Return the peak resident memory of this process, in MB. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _run_in_child(pipe, function, arguments):
    os.setsid()  # so that its own child processes end with it
    pipe.send(function(*arguments))


def run_with_timeout(function, *arguments, timeout):
    """Run `function` in a fresh process. Return its result, or None after `timeout` seconds."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=_run_in_child, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def print_table(table):
    print(table.to_string(float_format=lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}"), "\n", flush=True)
