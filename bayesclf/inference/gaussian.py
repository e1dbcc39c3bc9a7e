"""Gaussian approximations of a posterior, which serve as proposals and as mass matrices.

In both classes a point is `centre + z @ factor` for standard normal `z`, and `whitener` is the inverse of `factor`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..linalg.operators import DiagonalPlusLowRank
from ..utils.arrays import Array
from .target import TwiceDifferentiableDensity

_MIN_FLOAT32_DIMENSION = 50  # empirical: below it, float32 products are no faster
_MAX_FLOAT32_VARIANCE_INFLATION = 1e4  # leaves about 3 of float32's 7 digits
_MAX_DENSE_DIMENSION = 200  # empirical: up to it, a dense product is faster than a low-rank one
_MIN_EIGENVALUE_RATIO = 1.5  # empirical: trades the mass matrix's accuracy against its noise and rank
_RIDGE = 0.003  # empirical, per dimension and draw: a covariance matrix from few draws is singular
_ANTITHETIC_PAIRS = 32  # per variational iteration; empirical: trades gradient noise against cost
_MIN_ITERATIONS, _MAX_ITERATIONS = 3, 8  # of the variational fit; empirical: the bound is noisy, and soon flat
_LOG_RATIO_SD_TOLERANCE = 0.15  # at this sd of the log importance ratios, the relative ESS is exp(-0.15²) = 98%
_LEARNING_RATE = 0.7  # of the variational mean; empirical: damps Monte Carlo noise


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian with the dense covariance matrix `factor.T @ factor`."""

    centre: Array
    factor: Array

    @classmethod
    def from_precision(cls, centre: Array, precision: Array) -> Gaussian:
        """Return the Gaussian with this precision matrix. Its `factor` is triangular."""
        return cls(centre, lapack.dtrtri(np.linalg.cholesky(precision), lower=1)[0])

    @cached_property
    def whitener(self) -> Array:
        """The inverse of `factor`."""
        return np.linalg.inv(self.factor)

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix; in float32 if it is large and no variance inflation factor is."""
        covariance = self.factor.T @ self.factor
        if len(covariance) < _MIN_FLOAT32_DIMENSION:
            return covariance
        inflation = covariance.diagonal() * np.vecdot(self.whitener, self.whitener)
        return covariance.astype(np.float32) if inflation.max() < _MAX_FLOAT32_VARIANCE_INFLATION else covariance

    def map_standard_normal(self, z: Array) -> Array:
        """Return the points whose whitened coordinates are the rows of `z`."""
        return self.centre + z @ self.factor

    def compute_covariances(self, indices: Array) -> Array:
        """Return the rows of the covariance matrix at `indices`."""
        return self.factor[:, indices].T @ self.factor


def fit_variational_gaussian(
    density: TwiceDifferentiableDensity,
    centre: Array,
    precision: Array,
    rng: np.random.Generator,
    max_log_ratio_sd: float = np.inf,
) -> tuple[Gaussian, float]:
    """Refine the Laplace approximation (`centre`, `precision`) by natural-gradient variational inference.

    Each iteration averages the gradient and the Hessian over antithetic draws, and takes a damped Newton step. The
    fit stops after its first steps if `log_ratio_sd` still exceeds `max_log_ratio_sd`.

    Returns
    -------
    gaussian : Gaussian
        The iterate with the highest evidence lower bound (ELBO).
    log_ratio_sd : float
        The standard deviation of its log importance ratios, which is 0 if `density` is Gaussian.
    """
    best: tuple[float, Gaussian, float] | None = None
    for iteration in range(1, _MAX_ITERATIONS + 1):
        gaussian = Gaussian.from_precision(centre, precision)
        half = rng.standard_normal((_ANTITHETIC_PAIRS, centre.size))
        z = np.vstack([half, -half])
        values, gradient, negative_hessian = density.compute_derivatives(gaussian.map_standard_normal(z), True)
        log_ratios = values + 0.5 * np.vecdot(z, z) + np.log(gaussian.factor.diagonal()).sum()
        elbo, log_ratio_sd = log_ratios.mean(), float(log_ratios.std())
        if log_ratio_sd < _LOG_RATIO_SD_TOLERANCE:
            return gaussian, log_ratio_sd
        if is_improved := best is None or elbo > best[0]:
            best = elbo, gaussian, log_ratio_sd
        if iteration >= _MIN_ITERATIONS and (not is_improved or log_ratio_sd > max_log_ratio_sd):
            break
        precision = (precision + negative_hessian) / 2
        centre = centre + _LEARNING_RATE * np.linalg.solve(precision, gradient)
    assert best is not None
    return best[1:]


@dataclass(frozen=True)
class LowRankGaussian:
    """A Gaussian whose standardised coordinates are independent, except along a few eigenvectors.

    Attributes
    ----------
    centre, scale : ndarray of shape (coordinate,)
    eigenvectors : ndarray of shape (coordinate, rank)
        Orthonormal in units of `scale`.
    eigenvalues : ndarray of shape (rank,)
        The variances along `eigenvectors`. All others are 1.
    """

    centre: Array
    scale: Array
    eigenvectors: Array
    eigenvalues: Array

    @classmethod
    def from_diagonal(cls, centre: Array, scale: Array) -> LowRankGaussian:
        """Return the Gaussian with independent coordinates of standard deviation `scale`."""
        return cls(centre, scale, np.empty((len(centre), 0)), np.empty(0))

    @classmethod
    def fit(cls, points: Array, gradients: Array, *, is_diagonal: bool = False) -> LowRankGaussian:
        """Fit `(draw, coordinate)` posterior `points` and their `gradients`, as nutpie's mass matrix adaptation does.

        The covariance is the geometric mean of cov(points) and the inverse of cov(gradients), which minimises the
        Fisher divergence. The two are equal for a Gaussian and their sampling errors cancel, so few draws suffice.
        """
        draw_count, dimension = points.shape
        centre, scale = points.mean(0), np.sqrt(points.std(0) / gradients.std(0))
        if is_diagonal:
            return cls.from_diagonal(centre + scale**2 * gradients.mean(0), scale)
        standardised = [(points - centre) / scale, (gradients - gradients.mean(0)) * scale]
        basis = np.linalg.qr(np.vstack(standardised).T)[0] if dimension > 2 * draw_count else np.eye(dimension)
        ridge = _RIDGE * dimension / draw_count * np.eye(basis.shape[1])
        projections = (values @ basis for values in standardised)
        point_covariance, gradient_covariance = (values.T @ values / draw_count + ridge for values in projections)
        cholesky = np.linalg.cholesky(point_covariance)
        products, rotation = np.linalg.eigh(cholesky.T @ gradient_covariance @ cholesky)
        geometric_mean_root = cholesky @ rotation / np.maximum(products, 1e-300) ** 0.25
        eigenvalues, eigenvectors = np.linalg.eigh(geometric_mean_root @ geometric_mean_root.T)
        threshold = _MIN_EIGENVALUE_RATIO * (1 + np.sqrt(dimension / draw_count))
        is_retained = (eigenvalues > threshold) | (eigenvalues < 1 / threshold)
        return cls(centre, scale, basis @ eigenvectors[:, is_retained], eigenvalues[is_retained])

    def _build_matrix_power(self, row_scale: Any, power: float, column_scale: Any) -> Any:
        """Return `diag(row_scale) @ C**power @ diag(column_scale)`, where C is the standardised covariance matrix."""
        left = (self.eigenvectors * (self.eigenvalues**power - 1)).T * row_scale
        matrix = DiagonalPlusLowRank(row_scale * column_scale, left.T, self.eigenvectors.T * column_scale)
        return matrix if len(self.centre) > _MAX_DENSE_DIMENSION else np.eye(len(self.centre)) @ matrix

    @cached_property
    def factor(self) -> Any:
        """A square root of `covariance`, as an array or a linear operator."""
        return self._build_matrix_power(1, 0.5, self.scale)

    @cached_property
    def whitener(self) -> Any:
        """The inverse of `factor`."""
        return self._build_matrix_power(1 / self.scale, -0.5, 1)

    @cached_property
    def covariance(self) -> Any:
        """The covariance matrix, in float32."""
        return self._build_matrix_power(self.scale, 1, self.scale).astype(np.float32)
