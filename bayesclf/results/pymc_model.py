"""Build the `pymc.Model` of a model and its training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.encoded import EncodedData
from ..data.pymc_data import PyMCData, expand_frequency_weights, make_coordinate_labels
from ..models.base import PyMCModel
from ..utils.arrays import Array


def build_data_values(model: PyMCModel, rows: EncodedData, *, weighted: bool) -> dict[str, Array]:
    """Return the value of each `pm.Data` for `rows`. Unlabelled rows get the label 0, which prediction ignores."""
    labels = np.zeros(len(rows), dtype=int) if rows.y is None else model.label_order.argsort()[rows.y]
    values = model.build_pymc_data(rows) | {"label": labels} | ({"weight": rows.weights} if weighted else {})
    return {name: np.ascontiguousarray(column) for name, column in values.items()}


def build_pymc_model(model: PyMCModel, rows: EncodedData, *, for_sampler: bool = False) -> Any:
    """Return the `pymc.Model` of the training `rows`.

    The model for users has `pm.Data` containers, and repeats rows that have integer frequency weights.
    With `for_sampler`, the data are constants and the weights stay weights.
    """
    import pymc as pm

    rows = model.apply_likelihood_weights(rows)
    if not for_sampler and (repeated_indices := expand_frequency_weights(rows)) is not None:
        rows = replace(rows[repeated_indices], weight=None)
    values = build_data_values(model, rows, weighted=rows.weight is not None)
    coords = {dim: make_coordinate_labels(labels) for dim, labels in model.get_coords().items()}
    with pm.Model(coords=coords) as pymc_model:
        if not for_sampler:
            for name, column in values.items():
                # With imputation, the features have one case for each imputation of an incomplete row.
                is_by_case = "completions" in values and name not in (
                    "completions",
                    "imputation_weights",
                    "label",
                    "weight",
                )
                first_dim = "group_entry" if name.startswith("group_") else "case" if is_by_case else "row"
                dims = (first_dim, *(f"{name}_dim_{axis}" for axis in range(1, column.ndim)))
                values[name] = pm.Data(name, column, dims=dims)
        model.add_to_pymc_model(PyMCData(values, for_sampler))
    return pymc_model
