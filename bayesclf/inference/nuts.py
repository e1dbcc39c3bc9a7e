"""NUTS on a PyMC model, through nutpie."""

import warnings
from typing import Any

import numpy as np

from ..utils.arrays import Array
from ..utils.parallel import thread_limiter
from ..utils.progress import suspend_progress


def compile_model(model: Any, variable_names: list[str]) -> Any:
    """Compile the PyMC `model` for `run_nuts`, so that it stores the variables in `variable_names`."""
    import nutpie

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "np.dot.. is faster on contiguous")  # from Numba, about PyTensor's code
        return nutpie.compile_pymc_model(model, var_names=variable_names)


def run_nuts(
    compiled_model: Any, shape: tuple[int, int], target_accept: float, thinning: int, rng: np.random.Generator
) -> tuple[Any, dict[str, Array]]:
    """Sample `(chain, draw)` = `shape` thinned draws. The chains run in threads, so no `__main__` guard is needed.

    Returns
    -------
    posterior : xarray.Dataset
        The draws of each variable.
    stats : dict of ndarray of shape (chain, draw)
        The sampler's statistics. A draw is `diverging` if any of its `thinning` iterations was.
    """
    import nutpie

    with thread_limiter.limit_blas(), suspend_progress() as shows_progress:
        sampler: Any = nutpie.sample(
            compiled_model,
            draws=shape[1] * thinning,
            tune=1000,
            chains=shape[0],
            cores=thread_limiter.thread_count,
            target_accept=target_accept,
            seed=int(rng.integers(2**31)),
            save_warmup=False,
            progress_bar=shows_progress,
            blocking=False,  # a blocking call would return a partial trace on KeyboardInterrupt
        )
        try:
            trace = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
    stats = {
        name: values.to_numpy()[:, ::thinning]
        for name, values in trace.sample_stats.data_vars.items()
        if values.ndim == 2 and values.dtype.kind in "fiub"
    }
    stats["diverging"] = np.reshape(trace.sample_stats["diverging"].to_numpy(), (*shape, thinning)).any(2)
    return trace.posterior.isel(draw=slice(None, None, thinning)), stats
