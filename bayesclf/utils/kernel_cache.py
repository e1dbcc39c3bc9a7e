"""Whether Numba kernels can be cached on disk. This module imports Numba."""

from numba import njit


def _has_cache_directory() -> bool:
    """Return whether Numba finds a writable directory. Otherwise, `cache=True` raises at a kernel's definition."""
    try:
        njit(cache=True)(_has_cache_directory)  # compiles nothing
    except RuntimeError:
        return False
    return True


USES_KERNEL_CACHE = _has_cache_directory()  # False on a read-only file system, where each process compiles its kernels
