"""Numba kernels, with and without a writable cache directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import bayesclf as bc
from bayesclf.utils.kernel_cache import USES_KERNEL_CACHE

PROGRAM = """
import sys
import numpy as np
from bayesclf.utils.compiled_exp import apply_compiled_exp
assert np.allclose(apply_compiled_exp(np.ones(8, np.float32)), np.e)
assert not sys.modules["bayesclf.utils.kernel_cache"].USES_KERNEL_CACHE
"""


def test_kernels_are_cached_if_a_directory_is_writable():
    assert USES_KERNEL_CACHE


def test_no_kernel_requires_a_cache():
    paths = [path.name for path in Path(bc.__file__).parent.rglob("*.py") if "cache=True" in path.read_text("utf-8")]
    assert paths == ["kernel_cache.py"]


@pytest.mark.long
def test_kernel_needs_no_cache_directory():
    """The only locator that Numba may use has no directory, as none has on a read-only file system."""
    overrides = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | overrides, check=True, timeout=90)
