"""A factor with many levels, whose effects are partially pooled."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...priors.base import CoefficientPrior
from ...priors.defaults import STEP_SCALE_FACTOR, PriorContext, build_pooling_prior, build_weak_prior
from ...utils.arrays import Array
from .base import IndexedTerm, OriginalScale

MAX_UNPOOLED_LEVELS = 10  # a convention: past this, a factor has enough levels to estimate their standard deviation
_LEVEL_SD_SCALE = 1.0  # of the hyperprior of the levels' sd, in log-odds: that of one feature under prior="weak"


@dataclass(frozen=True)
class PooledFactorTerm(IndexedTerm):
    """An indicator for every level of the factor `column`, and a last one for any level not seen in training."""

    schema: Schema
    column: Hashable

    @override
    def __len__(self) -> int:
        return len(self.schema.levels[self.column]) + 1

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        """The name of the factor."""
        return str(self.column)

    @property
    def encoded_indices(self) -> Array:
        """The index of each level among the schema's one-hot encoded columns."""
        return np.flatnonzero(self.schema.source_column == self.schema.names.index(self.column))

    @property
    @override
    def column_names(self) -> list[str]:
        return [*self.schema.get_encoded_names(self.encoded_indices), f"{self.column}: a new level"]

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [(self.column,)] * len(self)

    @property
    @override
    def reported_names(self) -> list[str]:
        return self.column_names[1:-1]

    @override
    def build_entries(self, rows: EncodedData) -> tuple[Array, Array]:
        return self.schema.get_codes(rows, self.column)[:, None].astype(int), np.ones((len(rows), 1))

    @override
    def to_original_scale(self, coefficients: Any) -> OriginalScale:
        return OriginalScale(coefficients[..., 1:-1] - coefficients[..., :1], coefficients[..., 0])

    @override
    def iterate_effects(self, coefficients: Array) -> Iterator[tuple[str, Array, list[Hashable]]]:
        yield self.name, coefficients[..., :-1], list(self.schema.levels[self.column])

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[CoefficientPrior]:
        subject = f"The levels of {self.name}"
        if context.prior_name == "weak":
            scale = float(STEP_SCALE_FACTOR * context.weak_scale / np.sqrt(2))  # a difference of two levels is one step
            return [build_weak_prior(columns, scale, f"beta({self.name})", subject, f"{scale:.2g}", self.name)]
        prior = build_pooling_prior(columns, context.unit * _LEVEL_SD_SCALE, f"sd({self.name})", subject, self.name)
        return [prior] if context.prior_name == "shrinkage" else []
