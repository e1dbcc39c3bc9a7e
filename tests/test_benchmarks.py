"""The benchmarks are too slow to run here, but they must import against the current package."""

import importlib

import pytest

from .benchmarks.__main__ import NAMES

NEEDS_BENCH_EXTRA = ("conformal", "roc_coverage")


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in NAMES if name not in NEEDS_BENCH_EXTRA])
def test_benchmark_has_an_entry_point(name):
    assert callable(importlib.import_module(f"tests.benchmarks.{name}").main)
