"""Partial non-centring: coordinates in which coefficients are nearly standard normal at any value of their prior scale.

On an axis with the log-likelihood b w − h w² / 2 and the prior Normal(0, s), let D = 1 + s² h. The coefficient is
w = s² b / D + s u / √D, and u is sampled. That is centred where the data dominate and non-centred where the prior does,
so neither case has a funnel (compare Papaspiliopoulos, Roberts and Sköld, 2007). It is only a change of variables: an
inaccurate h or b slows mixing, and does not change the posterior.

Separated classes determine the direction of the coefficients but not their norm, so h and b decay as s grows. *Damping*
d ≥ 0 models that by the effective scale f = s √((1 + d) / (1 + d s²)), with D = 1 + f² h and w = s (f b / D + u / √D).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..linalg.hessians import ConditionalFactor, Quadratic
from ..utils.arrays import Array, build_slices

DAMPING_GRID = (0.0, 0.1, 0.3, 1.0, 3.0)  # no damping, then steps of about 3; a finer grid costs a pass for each value


class AxisNormal(NamedTuple):
    """The conditional normal distribution of one factor's coefficients on its axes, as `(point, axis)` arrays."""

    mean: Array
    sd: Array
    variance_ratio: Array  # 1 / D: the posterior over the prior variance
    mean_derivative: Array  # d mean / d b
    damping_derivative: Any  # d log f / d log s


@dataclass(frozen=True)
class PartialNoncentring:
    """An invertible map from `(point, coefficient)` coordinates u to coefficients w.

    The methods take `scale_ratios`: for each factor, its prior scale divided by the `ConditionalFactor.sd` that it was
    built with. Each is a number or broadcasts to `(point, axis)`, and is the s of the module's formulas.

    Attributes
    ----------
    factors : tuple of ConditionalFactor
        One for each group of consecutive coefficients, conditional on the groups before it.
    dampings : tuple of float
        The value of d for each factor.
    """

    factors: tuple[ConditionalFactor, ...]
    dampings: tuple[float, ...]

    @classmethod
    def from_quadratic(cls, quadratic: Quadratic, sds: Sequence[Array], *, rotate_first: bool = True) -> Self:
        """Factorise the posterior of `quadratic` under normal priors with mean 0 and each group's `sds`.

        A group is rotated to its principal axes, so its coefficients must share one scale ratio. With
        `rotate_first=False` the first group is not, and may have a ratio for each coefficient.
        """
        factors = []
        for sd in reversed(sds[1:]):
            factor, quadratic = quadratic.eliminate_last(sd)
            factors.append(factor)
        first = quadratic.eliminate_last(sds[0])[0] if rotate_first else quadratic.compute_marginal_factor(sds[0])
        return cls((first, *reversed(factors)), (0.0,) * len(sds))

    def fit_damping(self, coefficients: Array, scale_ratios: Sequence[Any]) -> Self:
        """Choose each factor's damping to maximise the likelihood of the draws as independent normal coordinates."""
        losses = []
        for damping in DAMPING_GRID:
            trial = replace(self, dampings=(damping,) * len(self.factors))
            pairs = trial._iterate_coordinates(coefficients, scale_ratios)
            losses.append([np.log(coordinates.std(0) * normal.sd).mean() for coordinates, normal in pairs])
        # Rounding resolves ties in favour of no damping.
        return replace(self, dampings=tuple(DAMPING_GRID[best] for best in np.round(losses, 9).argmin(0)))

    def astype(self, dtype: Any) -> Self:
        """Return a copy whose arrays have `dtype`."""
        return replace(self, factors=tuple(factor.astype(dtype) for factor in self.factors))

    @cached_property
    def _spans(self) -> list[slice]:
        return build_slices(len(factor.sd) for factor in self.factors)

    def _iterate_normals(
        self, coefficients: Array, scale_ratios: Sequence[Any]
    ) -> Iterator[tuple[ConditionalFactor, slice, AxisNormal]]:
        """Yield each factor's distribution. It reads `coefficients` lazily, so the caller may fill them in turn."""
        for factor, span, ratio, damping in zip(self.factors, self._spans, scale_ratios, self.dampings, strict=True):
            linear = (
                factor.linear if factor.cross is None else factor.linear - coefficients[:, : span.start] @ factor.cross
            )
            damping_derivative = 1 / (1 + damping * ratio * ratio) if damping else 1.0
            effective_ratio = ratio * (damping_derivative * (1 + damping)) ** 0.5 if damping else ratio
            variance_ratio = 1 / (1 + effective_ratio * effective_ratio * factor.precision)
            mean_derivative = ratio * effective_ratio * variance_ratio
            mean, sd = mean_derivative * linear, ratio * np.sqrt(variance_ratio)
            yield factor, span, AxisNormal(mean, sd, variance_ratio, mean_derivative, damping_derivative)

    def _iterate_coordinates(
        self, coefficients: Array, scale_ratios: Sequence[Any]
    ) -> Iterator[tuple[Array, AxisNormal]]:
        """Yield each factor's coordinates and distribution."""
        for factor, span, normal in self._iterate_normals(coefficients, scale_ratios):
            axis_values = coefficients[:, span] / factor.sd**2 @ factor.axes.T
            yield (axis_values - normal.mean) / normal.sd, normal

    def forward(self, coordinates: Array, scale_ratios: Sequence[Any]) -> tuple[Array, list[AxisNormal]]:
        """Return the coefficients at `coordinates`, and the distributions that `backward` needs."""
        coefficients, normals = np.empty_like(coordinates), []
        for factor, span, normal in self._iterate_normals(coefficients, scale_ratios):
            coefficients[:, span] = (normal.mean + normal.sd * coordinates[:, span]) @ factor.axes
            normals.append(normal)
        return coefficients, normals

    def inverse(self, coefficients: Array, scale_ratios: Sequence[Any]) -> Array:
        """Return the coordinates of `coefficients`."""
        return np.hstack([coordinates for coordinates, _ in self._iterate_coordinates(coefficients, scale_ratios)])

    def backward(
        self, gradients: Array, coordinates: Array, normals: list[AxisNormal], has_ratio: Sequence[bool]
    ) -> dict[int, Array]:
        """Convert `gradients` for the coefficients to gradients for the coordinates, in place.

        Returns
        -------
        dict of ndarray of shape (point, axis)
            The derivatives for the log scale ratio, keyed by the index of each factor that `has_ratio`. They include
            that of −log(D) / 2, which is the log Jacobian plus the prior's log normalising constant.
        """
        ratio_gradients = {}
        for index in reversed(range(len(self.factors))):
            factor, span, normal = self.factors[index], self._spans[index], normals[index]
            axis_gradients = gradients[:, span] @ factor.axes.T
            gradients[:, span] = coordinate_gradients = axis_gradients * normal.sd
            if factor.cross is not None:
                gradients[:, : span.start] -= (axis_gradients * normal.mean_derivative) @ factor.cross.T
            if has_ratio[index]:
                mean_term = axis_gradients * normal.mean
                direct_term = mean_term + coordinate_gradients * coordinates[:, span]  # for log s, with f fixed
                effective_term = (direct_term + mean_term + 1) * normal.variance_ratio - 1 - direct_term  # for log f
                ratio_gradients[index] = direct_term + normal.damping_derivative * effective_term
        return ratio_gradients

    def map_standard_normal(self, coordinates: Array) -> Array:
        """Map standard normal `coordinates` to draws from the normal posterior at scale ratios of 1."""
        return self.forward(coordinates, [1.0] * len(self.factors))[0]

    def multiply_covariance(self, vectors: Array) -> Array:
        """Return `vectors @ covariance`, for the posterior of `map_standard_normal`."""
        zeros, vectors = np.zeros(vectors.shape), vectors.astype(float)
        mean, normals = self.forward(zeros, [1.0] * len(self.factors))
        self.backward(vectors, zeros, normals, [False] * len(self.factors))
        return self.map_standard_normal(vectors) - mean

    def compute_covariances(self, indices: Array) -> Array:
        """Return the rows at `indices` of the covariance matrix of `map_standard_normal`."""
        return self.multiply_covariance(indices[:, None] == np.arange(self._spans[-1].stop))

    @property
    def half_log_determinant(self) -> float:
        """Half the log determinant of the covariance matrix of `map_standard_normal`."""
        return float(sum(np.log(factor.sd).sum() - np.log1p(factor.precision).sum() / 2 for factor in self.factors))
