"""The main effects: a centred and scaled column for each numeric feature and for each level of a factor."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Self, override

import numpy as np

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...data.statistics import SufficientStatistics
from ...exceptions import DataError
from ...priors.defaults import STEP_SCALE_FACTOR
from ...utils.arrays import Array, safe_divide
from .base import OriginalScale, Term

# A numeric feature that is mostly one value has an sd far below its robust scale, and resembles an indicator. Its weak
# prior widens below an sd of half that scale, which no uniform or symmetric bimodal feature has, until it equals the
# prior of a step (0.6745 robust scales).
_MAX_SPARSE_SD, _MAX_SPARSITY_FACTOR = 0.5, STEP_SCALE_FACTOR / 0.6745


@dataclass(frozen=True)
class LinearTerm(Term):
    """Standardised numeric features, and treatment-coded factors.

    The scale of a column is its standard deviation or, if it has only two values, the step between them.
    """

    statistics: SufficientStatistics
    inverse_scales: Array = field()

    name = "linear"

    @property
    def scale_description(self) -> str:
        """The units in which priors apply, for the report."""
        return "per standard deviation of a numeric column or per step of a two-valued one"

    @classmethod
    def from_statistics(cls, statistics: SufficientStatistics) -> LinearTerm:
        """Build the term from the means and standard deviations in `statistics`."""
        check_name_unused(statistics.schema, "intercept")
        scales = np.where(statistics.is_binary, statistics.binary_ranges, statistics.sd * statistics.is_varying)
        return LinearTerm(statistics, safe_divide(np.ones(1), scales[statistics.schema.non_reference_indices]))

    @cached_property
    def encoded_indices(self) -> Array:
        """The index of each column among the schema's one-hot encoded columns."""
        return self.statistics.schema.non_reference_indices

    @cached_property
    def centres(self) -> Array:
        """The value that is subtracted from each column."""
        return self.statistics.centre[self.encoded_indices]

    @property
    def mean_variance(self) -> float:
        """The mean variance of the scaled columns, each of which counts as at most 1."""
        return float(np.mean(np.minimum(self.statistics.sd[self.encoded_indices] * self.inverse_scales, 1) ** 2))

    @cached_property
    def is_reported(self) -> Array:
        """For each column, whether it is not the indicator of a reference level."""
        return ~np.isin(self.encoded_indices, self.statistics.schema.reference_indices)

    @cached_property
    def reference_indices(self) -> Array:
        """For each column, the index of its factor's reference level in this term, or -1 if there is none."""
        schema = self.statistics.schema
        features = schema.source_column[self.encoded_indices]
        reference_by_feature = np.full(len(schema.names), -1)
        reference_by_feature[features[~self.is_reported]] = np.flatnonzero(~self.is_reported)
        return reference_by_feature[features]

    @cached_property
    def centre_shifts(self) -> Array:
        """`centres` minus the row that the reported intercept describes, which has zeros and reference levels."""
        return self.centres - ~self.is_reported

    @property
    @override
    def column_names(self) -> list[str]:
        return self.statistics.schema.get_encoded_names(self.encoded_indices)

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [self.statistics.schema.encoded_columns[index][:1] for index in self.encoded_indices]

    @property
    @override
    def reported_names(self) -> list[str]:
        return list(compress(self.column_names, self.is_reported))

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        matrix = np.empty((len(rows), len(self)), order="F")
        self.fill_matrix(rows, matrix)
        return matrix

    @override
    def fill_matrix(self, rows: EncodedData, out: Array) -> None:
        self.statistics.centre_rows(rows, self.encoded_indices, out)
        out *= self.inverse_scales

    @override
    def to_original_scale(self, coefficients: Any) -> OriginalScale:
        slopes = coefficients * self.inverse_scales
        return OriginalScale(self.to_treatment_contrasts(slopes), -(slopes * self.centre_shifts).sum(-1))

    def to_treatment_contrasts(self, slopes: Any) -> Any:
        """Subtract each reference level from the other levels in `(..., column)` `slopes`, and drop it."""
        if self.is_reported.all():
            return slopes
        references = self.reference_indices[self.is_reported]
        return slopes[..., np.flatnonzero(self.is_reported)] - slopes[..., references] * (references >= 0)

    @override
    def compute_weak_scale_factors(self, collinearity_factors: Array) -> Array:
        sds = self.statistics.sd[self.encoded_indices] * self.inverse_scales
        sparsity_factors = np.minimum(safe_divide(np.full(1, _MAX_SPARSE_SD), sds), _MAX_SPARSITY_FACTOR)
        is_binary = self.statistics.is_binary[self.encoded_indices]
        return np.where(is_binary, STEP_SCALE_FACTOR, np.maximum(collinearity_factors, sparsity_factors))


@dataclass(frozen=True)
class RobustLinearTerm(LinearTerm):
    """Features with outlier-resistant centres and scales, and factors with an indicator for every level.

    An exchangeable prior on such indicators does not depend on which level is the reference.
    """

    encoded_indices: Array = field()
    centres: Array = field()

    @property
    @override
    def scale_description(self) -> str:
        sparse_unit = "per typical nonzero value of a mostly zero column, " * self.statistics.schema.is_sparse
        return f"{sparse_unit}per robust standard deviation of a numeric column or per step of a two-valued one"

    @classmethod
    def from_scales(
        cls, statistics: SufficientStatistics, centres: Array, scales: Array, is_treatment_coded: Array
    ) -> Self:
        """Build the term of all features that are not pooled, given each encoded column's centre and scale.

        A factor omits its reference level if it has two levels, or if the feature mask `is_treatment_coded` marks it.
        """
        schema = statistics.schema
        check_name_unused(schema, "intercept")
        features = schema.source_column
        has_every_level = ((np.bincount(features) > 2) & ~is_treatment_coded)[features]
        is_pooled = np.array([name in schema.pooled_columns for name in schema.names], dtype=bool)[features]
        is_included = has_every_level | np.isin(np.arange(len(features)), schema.non_reference_indices)
        indices = np.flatnonzero(is_included & ~is_pooled)
        scales = np.where(has_every_level, np.sqrt(2), scales)  # a difference of two levels has the prior of one step
        return cls(statistics, safe_divide(np.ones(1), scales[indices]), indices, centres[indices])

    @override
    def fill_matrix(self, rows: EncodedData, out: Array) -> None:
        self.statistics.schema.expand_rows(rows, self.encoded_indices, out)
        out -= self.centres
        out *= self.inverse_scales


def check_name_unused(schema: Schema, name: str) -> None:
    """Raise `DataError` if a numeric feature has the `name` of one of the model's parameters."""
    if schema.has_names and name in schema.numeric_names:
        raise DataError(f"A column is named {name!r}, which is reserved for a model parameter. Drop or rename it.")
