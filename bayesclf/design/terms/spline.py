"""The non-linear part of a penalised spline, written `s(x)` in a formula."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np
import scipy

from ... import limits
from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...exceptions import DataError
from ...priors.base import CoefficientPrior
from ...priors.defaults import PriorContext, build_pooling_prior
from ...utils.arrays import Array
from ..formula.expansion import SmoothSpec
from ..knots import BinnedQuantiles
from ..scaling import QuantileSketch
from .base import Term

_MAX_KNOTS = 16  # empirical: trades the bias of a rapidly varying curve against the cost of sampling
_GRID_SIZE = 100  # enough points for a plotted curve to look smooth
_REFERENCE_LEVELS = (np.arange(200) + 0.5) / 200  # a midpoint rule for averages over the feature's distribution
_SD_SCALE = 3.0  # of the hyperprior of the coefficients' sd. Empirical: trades oversmoothing against noise.


@dataclass(frozen=True)
class SplineTerm(Term):
    """A natural cubic spline basis without the constant and linear functions, repeated for each level of `by`.

    Independent coefficients give independent second derivatives at the knots, each scaled by the knot spacing. So the
    prior allows the same curvature between any two knots, however skewed the feature is.

    Attributes
    ----------
    schema : Schema
        The schema of the model frame, which contains the numeric `column` and the factor `by`.
    basis_values : ndarray of shape (knot, function)
        The values of the basis functions at `knots`.
    grid : ndarray
        The values of the untransformed feature at which the curve is reported.
    """

    name: str
    schema: Schema
    column: Hashable
    by: Hashable | None
    knots: Array
    basis_values: Array
    grid: Array

    is_penalised = True

    @classmethod
    def from_spec(cls, spec: SmoothSpec, schema: Schema, rows: EncodedData, untransformed: Array) -> Self:
        """Build the basis from `rows` of the model frame. `untransformed` has the values of the column of `X`."""
        name, column, by = spec.name, spec.variable.name, spec.by and spec.by.name
        if by is not None:
            if by not in schema.levels:
                raise DataError(f"{name} in formula needs a categorical `by`. Write by=C({by}) if it contains codes.")
            limits.check_count(
                f"Curves of {name} (bayesclf.limits.SMOOTH_CURVES)",
                len(schema.levels[by]),
                limits.SMOOTH_CURVES,
                f"Write s({column}) + ({column} | {by}).",
            )
        values = schema.get_column(rows, column)
        sketch = QuantileSketch.from_column(values, rows.weight)
        if len(sketch.values) < 3:
            raise DataError(f"{name} in formula needs three or more distinct values. Write {column} without s().")
        knots = _choose_knots(values)
        basis_values = _compute_basis_values(knots, sketch.compute_quantiles(_REFERENCE_LEVELS))
        return cls(name, schema, column, by, knots, basis_values, _choose_grid(untransformed))

    @cached_property
    def _basis(self) -> scipy.interpolate.CubicSpline:
        return _build_spline(self.knots, self.basis_values)

    @property
    @override
    def column_names(self) -> list[str]:
        prefixes = [""] if self.by is None else [f"{level}, " for level in self.schema.levels[self.by]]
        return [f"{self.name}[{prefix}{j + 1}]" for prefix in prefixes for j in range(self.basis_values.shape[1])]

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [(self.column,) if self.by is None else (self.column, self.by)] * len(self)

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        x = _rescale_to_knots(self.knots, self.schema.get_column(rows, self.column))
        values = _evaluate_spline(self._basis, x)
        if self.by is None:
            return values
        indicators = self.schema.get_codes(rows, self.by)[:, None] == np.arange(len(self.schema.levels[self.by]))
        return (indicators[:, :, None] * values[:, None]).reshape(len(rows), len(self))

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[CoefficientPrior]:
        subject = f"The non-linear coefficients of {self.name}"
        return [build_pooling_prior(columns, context.unit * _SD_SCALE, f"sd({self.name})", subject)]


def _compute_basis_values(knots: Array, quantiles: Array) -> Array:
    """Return the `(knot, function)` values of natural splines that each have curvature at one interior knot.

    Over the feature's `quantiles` and the interior knots, each function is orthogonal to 1 and x, and the squares of
    the functions sum to 1 on average.
    """
    cardinal_basis = _build_spline(knots, np.eye(len(knots)))
    spacing = (knots[2:] - knots[:-2]) / 2 / np.ptp(knots)
    curvatures = cardinal_basis(_rescale_to_knots(knots, knots[1:-1]), 2) * spacing[:, None] ** 2
    reference_points = _rescale_to_knots(knots, np.r_[quantiles, knots[1:-1]])
    linear_basis = np.linalg.qr(np.c_[np.ones(len(reference_points)), reference_points]).Q
    reference_values = _evaluate_spline(cardinal_basis, reference_points)
    basis_values = np.linalg.inv(np.vstack([curvatures, linear_basis.T @ reference_values]))[:, :-2]
    return basis_values / np.sqrt(((reference_values @ basis_values) ** 2).sum(1).mean())


def _choose_knots(values: Array) -> Array:
    """Return at most `_MAX_KNOTS` quantiles of the distinct `values`."""
    quantiles = BinnedQuantiles.from_column(values)
    if quantiles.distinct_count <= _MAX_KNOTS:
        return quantiles.evaluate(np.linspace(0, 1, quantiles.distinct_count))
    # Chebyshev levels are closer at the ends, where a long tail would put much of a curve between two knots.
    levels = (1 - np.cos(np.linspace(0, np.pi, _MAX_KNOTS))) / 2
    last_rank = quantiles.distinct_count - 1
    return np.unique(quantiles.evaluate(np.round(levels * last_rank) / last_rank))


def _choose_grid(values: Array) -> Array:
    """Return points within the range of `values`, since a transform may be undefined outside it."""
    quantiles = BinnedQuantiles.from_column(values)
    levels = np.linspace(0, 1, _GRID_SIZE)
    grid = quantiles.evaluate(levels)
    valid_levels = np.r_[levels[(grid >= np.nanmin(values)) & (grid <= np.nanmax(values))], quantiles.probabilities]
    return quantiles.evaluate(np.linspace(valid_levels.min(), valid_levels.max(), _GRID_SIZE))


def _rescale_to_knots(knots: Array, x: Array) -> Array:
    """Map `x` linearly, so that the first knot is 0 and the last is 1."""
    return (x - knots[0]) / (knots[-1] - knots[0])


def _build_spline(knots: Array, values: Array) -> scipy.interpolate.CubicSpline:
    """Return the natural cubic splines through `(knot, function)` `values`, as functions of rescaled points."""
    return scipy.interpolate.CubicSpline(_rescale_to_knots(knots, knots), values, bc_type="natural")


def _evaluate_spline(spline: scipy.interpolate.CubicSpline, x: Array) -> Array:
    """Return the `(point, function)` values at rescaled points `x`, extended linearly outside the knots."""
    clipped = x.clip(0, 1)
    values = spline(clipped)
    return values if (x == clipped).all() else values + (x - clipped)[:, None] * spline(clipped, 1)
