"""Build the groups of an xarray `DataTree` in ArviZ's schema."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..data.encoded import EncodedData
from ..data.pymc_data import escape_variable_name, expand_frequency_weights, make_coordinate_labels
from ..models.base import COEFFICIENTS, Model, PyMCModel
from ..models.glm.model import RegressionModel
from ..models.glm.term_draws import iterate_terms
from ..utils.arrays import Array, log_softmax
from ..utils.parallel import parallel_map, split_rows
from ..utils.parameters import NamedDraws, Parameters

_SAMPLE_DIMS = ("chain", "draw")
_ARVIZ_STAT_NAMES = {  # by nutpie's name
    "maxdepth_reached": "reached_max_treedepth",
    "depth": "tree_depth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}
_LABEL_SIZE = 0.25  # of an int16, in the float64 values that `check_memory` counts
_TIE_BREAKING_RANGE = 1e-12  # subtracted across the draws' log-likelihoods, since ArviZ raises if a row's are tied


def build_parameter_group(
    model: Model, draws: Parameters, shape: tuple[int, int], rng: np.random.Generator, *, reported_only: bool = False
) -> Any:
    """Return the group `posterior` or `prior`, for `shape` chains and draws.

    It has the reported variables and, unless `reported_only`, a regression's terms and the PyMC model's free variables.
    It holds copies, which users can modify without affecting the fit.
    """
    import xarray as xr

    variables, labels = model.compute_reported_variables(draws), model.get_coords()
    if isinstance(model, RegressionModel) and not reported_only:
        for term in iterate_terms(model, draws[COEFFICIENTS]):
            dim = escape_variable_name(term.dim)
            while labels.setdefault(dim, term.labels) != term.labels:  # another term has other labels for this column
                dim += "_"
            term_dims = ("outcome", dim) if model.has_outcome_axis else (dim,)
            variables[escape_variable_name(str(term.name))] = NamedDraws(term.values, term_dims)
    if isinstance(model, PyMCModel) and not reported_only:
        variables |= model.compute_free_variables(draws, rng)
    arrays, coords = {}, _get_sample_coords(shape)
    for name, (values, named_dims) in variables.items():
        if values.size:
            dims = named_dims or tuple(f"{name}_dim_{axis}" for axis in range(values.ndim - 1))  # PyMC's default
            arrays[name] = ((*_SAMPLE_DIMS, *dims), values.reshape(*shape, *values.shape[1:]).copy())
            for dim, size in zip(dims, values.shape[1:], strict=True):
                dim_labels = labels.get(dim, range(size))
                is_date_grid = isinstance(dim_labels[0], np.datetime64)
                coords[dim] = np.array(dim_labels) if is_date_grid else make_coordinate_labels(dim_labels)
    positive = model.schema.positive_index
    attrs = {} if positive is None else {"event": str(make_coordinate_labels(model.classes.tolist())[positive])}
    return xr.Dataset(arrays, coords, attrs)


def build_scalar_group(series: dict[str, Array], shape: tuple[int, int]) -> Any:
    """Return a group with a copy of each of `series`, which have one value for each draw."""
    import xarray as xr

    arrays = {name: (_SAMPLE_DIMS, values.reshape(shape).copy()) for name, values in series.items()}
    return xr.Dataset(arrays, _get_sample_coords(shape))


def build_sample_stats_group(sample_stats: dict[str, Array], shape: tuple[int, int]) -> Any:
    """Return the group `sample_stats`, with ArviZ's names."""
    renamed_stats = {_ARVIZ_STAT_NAMES.get(name, name): values for name, values in sample_stats.items()}
    return build_scalar_group({"diverging": np.zeros(shape, dtype=bool)} | renamed_stats, shape)


def build_row_groups(
    model: Model,
    draws: Parameters,
    rows: EncodedData,
    chunks: list[slice],
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Return `observed_data` and, within a size limit, `log_likelihood` and `posterior_predictive`.

    ArviZ has no sample weights. Integer frequency weights therefore repeat their row, and with other weights the
    last two groups are omitted. Labels are coded by their index in `model.label_order`.
    """
    import xarray as xr

    repeated_indices = expand_frequency_weights(rows)
    indices = np.arange(len(rows)) if repeated_indices is None else repeated_indices
    row_coords, labels = _get_row_coords(rows, indices), rows.labels[indices]
    groups = {"observed_data": _build_observed_group(model, labels, row_coords)}
    size = (prod(shape), len(indices))
    if (rows.weight is not None and repeated_indices is None) or prod(size) > limits.LOG_LIKELIHOOD_CELLS:
        return groups
    log_likelihood, simulated_labels = np.empty(size), np.empty(size, np.int16)
    log_proba_function = model.make_training_log_proba_function(draws)
    tie_breaker = np.linspace(0, _TIE_BREAKING_RANGE, prod(shape))[:, None]

    def fill_chunk(task: tuple[slice, np.random.Generator]) -> None:
        chunk, chunk_rng = task
        span = slice(*np.searchsorted(indices, [chunk.start, chunk.stop]))
        log_proba = log_softmax(log_proba_function(rows[chunk]), axis=1)
        if repeated_indices is not None:
            log_proba = log_proba[..., indices[span] - chunk.start]
        log_likelihood[:, span] = log_proba[:, labels[span], np.arange(log_proba.shape[-1])] - tie_breaker
        simulated_labels[:, span] = _simulate_labels(model, log_proba, chunk_rng)

    list(parallel_map(fill_chunk, zip(chunks, rng.spawn(len(chunks)), strict=True)))
    coords = _get_sample_coords(shape) | row_coords
    return groups | {
        name: xr.Dataset({"y": ((*_SAMPLE_DIMS, "row"), values.reshape(*shape, -1))}, coords)
        for name, values in (("log_likelihood", log_likelihood), ("posterior_predictive", simulated_labels))
    }


def build_prior_row_groups(
    model: Model, draws: Parameters, rows: EncodedData, shape: tuple[int, int], rng: np.random.Generator
) -> dict[str, Any]:
    """Return `prior_predictive` and, for labelled training `rows`, `observed_data`, coded as in `build_row_groups`."""
    import xarray as xr

    repeated_indices = expand_frequency_weights(rows)
    indices = np.arange(len(rows)) if repeated_indices is None else repeated_indices
    size, row_coords = (prod(shape), len(indices)), _get_row_coords(rows, indices)
    limits.check_memory("The prior predictive labels", prod(size) * _LABEL_SIZE, "Pass fewer rows, or lower `draws`.")
    make_function = model.make_log_proba_function if rows.y is None else model.make_training_log_proba_function
    log_proba_function, labels = make_function(draws), np.empty(size, np.int16)
    for chunk in split_rows(len(indices), prod(shape) * len(model.classes)):
        labels[:, chunk] = _simulate_labels(model, log_softmax(log_proba_function(rows[indices[chunk]]), axis=1), rng)
    arrays = {"y": ((*_SAMPLE_DIMS, "row"), labels.reshape(*shape, -1))}
    groups = {"prior_predictive": xr.Dataset(arrays, _get_sample_coords(shape) | row_coords)}
    if rows.y is not None:
        groups["observed_data"] = _build_observed_group(model, rows.y[indices], row_coords)
    return groups


def _build_observed_group(model: Model, labels: Array, row_coords: dict[str, Any]) -> Any:
    import xarray as xr

    return xr.Dataset({"y": ("row", model.label_order.argsort()[labels])}, row_coords)


def _simulate_labels(model: Model, log_proba: Array, rng: np.random.Generator) -> Array:
    """Draw `(draw, row)` indices into `model.label_order`, from normalised `(draw, class, row)` log probabilities."""
    cumulative = np.exp(log_proba[:, model.label_order[:-1]]).cumsum(1)
    return (rng.random(cumulative[:, :1].shape) > cumulative).sum(1)


def _get_sample_coords(shape: tuple[int, int]) -> dict[str, Array]:
    return dict(zip(_SAMPLE_DIMS, map(np.arange, shape), strict=True))


def _get_row_coords(rows: EncodedData, indices: Array) -> dict[str, Any]:
    """Label `rows[indices]` by the index of `X`, as `loo()` does.

    ArviZ needs unique coordinates, so where labels repeat, `row` is the position and `row_label` has the labels.
    """
    index = rows.names.to_flat_index()
    is_native = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuM"
    labels = (index.to_numpy() if is_native else make_coordinate_labels(index))[indices]
    if pd.Index(labels).is_unique:
        return {"row": labels}
    return {"row": np.arange(len(indices)), "row_label": ("row", labels)}
