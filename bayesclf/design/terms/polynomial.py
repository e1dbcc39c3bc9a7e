"""Pairwise products of another term's columns: interactions, and the squares and products of `degree=2`."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, product
from typing import Any, Self, override

import numpy as np

from ... import limits
from ...data.encoded import Dataset, EncodedData, sum_batches
from ...data.statistics import compute_variance_divisor
from ...priors.base import CoefficientPrior
from ...priors.defaults import STEP_SCALE_FACTOR, PriorContext, build_shrinkage_prior
from ...utils.arrays import Array, safe_divide
from .base import OriginalScale, Term
from .linear import LinearTerm

_MIN_RELATIVE_VARIANCE = 1e-12  # of the mean square; a smaller variance is the rounding error of its subtraction


@dataclass(frozen=True)
class ProductTerm(Term):
    """The columns `(x * z - means) * multipliers`, for `pairs` of columns x and z of the term `factors`."""

    name: str
    factors: Term
    pairs: Array  # (2, product)
    means: Array
    multipliers: Array

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        sources = self.factors.column_sources
        return [sources[i] + sources[j] for i, j in self.pairs.T]

    def _multiply_pairs(self, rows: EncodedData) -> Array:
        values = self.factors.build_matrix(rows)
        return values[:, self.pairs[0]] * values[:, self.pairs[1]]

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        return (self._multiply_pairs(rows) - self.means) * self.multipliers


@dataclass(frozen=True)
class PolynomialTerm(ProductTerm):
    """Products of the linear term's columns, whose coefficients are reported for the uncentred features."""

    factors: LinearTerm
    separator: str = "*"  # between the factors in a name; ":" for the interactions of a formula
    name: str = field(default="products", kw_only=True)

    degree = 2

    def standardise(self, dataset: Dataset) -> Self:
        """Centre and scale the products, in one pass over `dataset`. A product of two-valued columns is not scaled."""

        def sum_powers(rows: EncodedData) -> Array:
            products = self._multiply_pairs(rows)
            is_observed = ~np.isnan(products)
            products[~is_observed] = 0
            return np.array([rows.weights @ is_observed, rows.weights @ products, rows.weights @ products**2])

        counts, *power_sums = sum_batches(dataset, sum_powers, self.pairs.shape[1])
        means, mean_squares = safe_divide(np.array(power_sums), counts)
        variances = mean_squares - means**2
        variances[variances <= _MIN_RELATIVE_VARIANCE * mean_squares] = 0
        sds = np.sqrt(variances * safe_divide(counts, compute_variance_divisor(counts)))
        scales = np.where(self._is_binary, 1, sds)
        return replace(self, means=means, multipliers=safe_divide(np.ones(1), scales))

    @cached_property
    @override
    def inverse_scales(self) -> Array:
        return self.multipliers * self.factors.inverse_scales[self.pairs].prod(0)

    @property
    def _is_binary(self) -> Array:
        """For each product, whether both of its factors have only two values."""
        return self.factors.statistics.is_binary[self.factors.encoded_indices][self.pairs].all(0)

    @cached_property
    def _is_reported(self) -> Array:
        return self.factors.is_reported[self.pairs].all(0)

    @property
    @override
    def column_names(self) -> list[str]:
        names = self.factors.column_names
        return [f"{names[i]}^2" if i == j else f"{names[i]}{self.separator}{names[j]}" for i, j in self.pairs.T]

    @property
    @override
    def reported_names(self) -> list[str]:
        return list(compress(self.column_names, self._is_reported))

    @override
    def to_original_scale(self, coefficients: Any) -> OriginalScale:
        """Expand each product of x and z, centred on a and b, as (x - a)(z - b) = xz - bx - az + ab."""
        x_indices, z_indices = self.pairs
        a, b = self.factors.centre_shifts[self.pairs]
        to_linear = np.zeros((len(self), len(self.factors)))
        to_linear[np.arange(len(self)), x_indices] -= b
        to_linear[np.arange(len(self)), z_indices] -= a
        slopes = coefficients * self.inverse_scales
        return OriginalScale(
            self._to_treatment_contrasts(slopes),
            intercept_shift=(slopes * a * b - coefficients * self.multipliers * self.means).sum(-1),
            linear_shift=self.factors.to_treatment_contrasts(slopes @ to_linear),
        )

    def _to_treatment_contrasts(self, slopes: Any) -> Any:
        """Subtract the reference level in each factor, so that a product of levels is a difference of differences."""
        if self._is_reported.all():
            return slopes
        product_index = np.full((len(self.factors) + 1,) * 2, -1)  # row and column -1 stand for no reference level
        product_index[tuple(self.pairs)] = np.arange(len(self))
        x, z = self.pairs[:, self._is_reported]
        x_reference, z_reference = self.factors.reference_indices[[x, z]]
        corners = product_index[[x, x_reference, x, x_reference], [z, z, z_reference, z_reference]]
        signs = (1, -1, -1, 1)
        return sum(slopes[..., index] * (sign * (index >= 0)) for index, sign in zip(corners, signs, strict=True))

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[CoefficientPrior]:
        subject = "Squares and products" if self.separator == "*" else "Interactions"
        prior = build_shrinkage_prior(columns, "product_scale", subject, context)
        return [prior] if context.prior_name == "shrinkage" else []

    @override
    def compute_weak_scale_factors(self, collinearity_factors: Array) -> Array:
        return np.where(self._is_binary, STEP_SCALE_FACTOR, collinearity_factors)


def list_quadratic_pairs(linear_term: LinearTerm) -> Array:
    """Return the `(2, product)` column indices of all squares and products, except those within one factor."""
    column_count = len(linear_term) * (len(linear_term) + 3) // 2
    limits.check_count("Terms with degree=2", column_count, limits.EXPANDED_COLUMNS, "Use fewer columns.")
    features = linear_term.statistics.schema.source_column[linear_term.encoded_indices]
    is_binary = linear_term.statistics.is_binary[linear_term.encoded_indices]
    i, j = np.triu_indices(len(linear_term))
    return np.array([i, j])[:, (features[i] != features[j]) | ~is_binary[i]]


def list_interaction_pairs(linear_term: LinearTerm, interactions: list[tuple[Hashable, Hashable]]) -> Array:
    """Return the `(2, product)` column indices of the products that make up `interactions` between features."""
    schema = linear_term.statistics.schema
    features = schema.source_column[linear_term.encoded_indices]
    columns = {name: np.flatnonzero(features == index) for index, name in enumerate(schema.names) if interactions}
    pairs = [pair for first, second in interactions for pair in product(columns[first], columns[second])]
    return np.array(pairs, dtype=int).reshape(-1, 2).T
