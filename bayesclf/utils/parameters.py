"""Containers for parameter draws, shared by families, priors, models and results."""

from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from .arrays import Array

# Draws in the model's internal units, keyed by the names of its PyMC variables. The first axis is the draw.
Parameters = dict[str, Array]


class NamedDraws(NamedTuple):
    """The draws of one variable, with `dims` naming the axes of `values` after the first."""

    values: Array
    dims: tuple[str, ...] = ()


class Role(StrEnum):
    """What a row of `summary` is in its model."""

    INTERCEPT = auto()
    COEFFICIENT = auto()
    CUT_POINT = auto()
    IMPORTANCE = auto()  # the standard deviation of a feature's contribution in an additive model
    SCALE = auto()  # of a hierarchical prior or of a random effect
    CORRELATION = auto()  # of two random effects
    OTHER = auto()  # such as a class mean or a class probability


def flatten_draws(variables: dict[str, NamedDraws]) -> Array:
    """Return the values of all `variables` as one `(draw, value)` matrix."""
    return np.hstack([values.reshape(len(values), -1) for values, _ in variables.values()])


def select_by_label(values: Array, labels: Array) -> Array:
    """Return the `(row, draw)` entries of `(draw, class, row)` `values` at each row's class index in `labels`."""
    return np.ascontiguousarray(values[:, labels, np.arange(len(labels))].T)
