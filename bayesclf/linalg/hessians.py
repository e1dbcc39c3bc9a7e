"""Quadratic approximations of a log-likelihood, whose negative Hessian is dense, arrowhead or of low rank."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self, override

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from .. import limits
from ..utils.arrays import Array
from .operators import DiagonalGrid, DiagonalPlusLowRank

# Added to the diagonal of H, relative to it, so that rounding errors in H cannot outweigh a wide prior.
RELATIVE_JITTER = 1e-12
MAX_SPARSE_DENSITY = 0.05  # empirical: trades the overhead of a sparse product against the zeros of a dense one


@dataclass(frozen=True)
class ConditionalFactor:
    """The likelihood of a group of coefficients, given the preceding ones and with the later ones integrated out.

    The group's coefficients are `a @ axes`, where a is standard normal under the prior. The log-likelihood is the sum
    over axes of `(linear - preceding @ cross) * a - precision * a**2 / 2`.

    Attributes
    ----------
    sd : ndarray of shape (coefficient,)
        The prior sds.
    axes : matrix or operator of shape (axis, coefficient)
    precision, linear : ndarray of shape (axis,)
    cross : matrix of shape (preceding coefficient, axis), or None for the first group
    """

    sd: Array
    axes: Any
    precision: Array
    linear: Array
    cross: Any = None

    def astype(self, dtype: Any) -> Self:
        """Return a copy whose arrays have `dtype`."""
        return replace(self, **{name: value.astype(dtype) for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Quadratic(ABC):
    """The log-likelihood `linear @ x - x @ H @ x / 2`, for a positive semi-definite H.

    A subclass chooses the representation of H and implements the abstract methods. Callers use nothing else, so
    H need never be formed. All priors below are independent and normal with mean 0.
    """

    linear: Array

    @abstractmethod
    def multiply_hessian(self, points: Array) -> Array:
        """Return `points @ H` for `(point, coefficient)` points."""

    @abstractmethod
    def compute_diagonal(self) -> Array:
        """Return the diagonal of H."""

    @abstractmethod
    def change_variables(self, matrix: sparse.csr_array) -> Quadratic:
        """Return the same function of v, where x = `v @ matrix`."""

    @abstractmethod
    def compute_posterior_moments(self, prior_variance: Array) -> tuple[Array, Array]:
        """Return the `(coefficient,)` posterior means and marginal variances."""

    @abstractmethod
    def eliminate_last(self, sd: Array) -> tuple[ConditionalFactor, Quadratic]:
        """Integrate out the last `len(sd)` coefficients, whose prior has that sd: one step of block Cholesky.

        Return their factor, and the marginal log-likelihood of the other coefficients (a Schur complement).
        """

    def shift_origin(self, centre: Array) -> Self:
        """Return the quadratic whose gradient at `centre` equals this one's at 0."""
        return replace(self, linear=self.linear + self.multiply_hessian(centre[None])[0])

    def logp(self, points: Array) -> Array:
        """Return the `(point,)` log-likelihood."""
        return np.vecdot(points, self.linear - self.multiply_hessian(points) / 2)

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from points to the gradients of `logp`."""
        return lambda points: self.linear - self.multiply_hessian(points)

    def compute_marginal_factor(self, sd: Array) -> ConditionalFactor:
        """Return a factor with one axis per coefficient, which has that coefficient's marginal posterior under `sd`."""
        mean, variance = self.compute_posterior_moments(sd**2)
        variance_ratio = np.minimum(variance / sd**2, 1)
        return ConditionalFactor(sd, DiagonalGrid(sd[None, None]), 1 / variance_ratio - 1, mean / sd / variance_ratio)


@dataclass(frozen=True)
class DenseQuadratic(Quadratic):
    """A quadratic whose H is the array `matrix`."""

    matrix: Array

    @override
    def multiply_hessian(self, points: Array) -> Array:
        return points @ self.matrix

    @override
    def compute_diagonal(self) -> Array:
        return self.matrix.diagonal()

    @override
    def change_variables(self, matrix: sparse.csr_array) -> Quadratic:
        return DenseQuadratic(matrix @ self.linear, matrix @ (matrix @ self.matrix).T)

    def compute_covariance_root(self, prior_variance: Array) -> Array:
        """Return R such that `R.T @ R` is the posterior covariance."""
        precision = self.matrix + np.diag(1 / prior_variance + RELATIVE_JITTER * self.matrix.diagonal())
        return lapack.dtrtri(np.linalg.cholesky(precision), lower=1)[0]

    @override
    def compute_posterior_moments(self, prior_variance: Array) -> tuple[Array, Array]:
        root = self.compute_covariance_root(prior_variance)
        return root @ self.linear @ root, np.einsum("ij,ij->j", root, root)

    @override
    def eliminate_last(self, sd: Array) -> tuple[ConditionalFactor, Quadratic]:
        start = len(self.linear) - len(sd)
        eigenvalues, eigenvectors = np.linalg.eigh(self.matrix[start:, start:] * sd * sd[:, None])
        axes, precision = eigenvectors.T * sd, np.maximum(eigenvalues, 0)
        linear, cross = axes @ self.linear[start:], self.matrix[:start, start:] @ axes.T
        gain = cross / (1 + precision)
        marginal = DenseQuadratic(self.linear[:start] - gain @ linear, self.matrix[:start, :start] - gain @ cross.T)
        return ConditionalFactor(sd, axes, precision, linear, cross if start else None), marginal


@dataclass(frozen=True)
class ArrowheadQuadratic(Quadratic):
    """A quadratic whose trailing coefficients belong to the levels of one factor. H is 0 between different levels.

    Attributes
    ----------
    matrix : sparse array
        H.
    level_shape : tuple of int
        The trailing coefficients are a flattened array of this shape: (coefficients per level, levels).
    """

    matrix: sparse.csr_array
    level_shape: tuple[int, int]

    @override
    def multiply_hessian(self, points: Array) -> Array:
        return (self.matrix @ points.T).T

    @override
    def compute_diagonal(self) -> Array:
        return self.matrix.diagonal()

    @override
    def change_variables(self, matrix: sparse.csr_array) -> Quadratic:
        return ArrowheadQuadratic(matrix @ self.linear, (matrix @ self.matrix @ matrix.T).tocsr(), self.level_shape)

    def _diagonalise_levels(self, sd: Array) -> tuple[DiagonalGrid, Array, Array]:
        """Return `axes`, `precision` and `linear` of the factor of the last `len(sd)` coefficients."""
        n_levels, start = self.level_shape[1], len(self.linear) - len(sd)
        entries, level_sd = self.matrix[start:, start:].tocoo(), sd.reshape(-1, n_levels).T[:, :, None]
        level_hessians = np.zeros((n_levels, len(sd) // n_levels, len(sd) // n_levels))
        level_hessians[entries.row % n_levels, entries.row // n_levels, entries.col // n_levels] = entries.data
        eigenvalues, eigenvectors = np.linalg.eigh(level_hessians * level_sd * level_sd.mT)
        axes = DiagonalGrid((eigenvectors * level_sd).T.copy())
        return axes, np.maximum(eigenvalues, 0).T.ravel(), (self.linear[None, start:] @ axes.T)[0]

    @override
    def eliminate_last(self, sd: Array) -> tuple[ConditionalFactor, Quadratic]:
        start, n_levels = len(self.linear) - len(sd), self.level_shape[1]
        axes, precision, linear = self._diagonalise_levels(sd)
        cross = self.matrix[:start, start:] @ axes.T.to_sparse()
        gain = cross @ sparse.diags_array(1 / (1 + precision))
        is_sparse = cross.nnz < MAX_SPARSE_DENSITY * start * len(sd)
        factor = ConditionalFactor(sd, axes, precision, linear, cross if is_sparse else cross.toarray())
        marginal = self.linear[:start] - gain @ linear, (self.matrix[:start, :start] - gain @ cross.T).tocsr()
        if n_per_level := self.level_shape[0] - len(sd) // n_levels:
            return factor, ArrowheadQuadratic(*marginal, (n_per_level, n_levels))
        return factor, DenseQuadratic(marginal[0], marginal[1].toarray())

    @cached_property
    def _dense_rows(self) -> Array:
        """The rows of H before those of the levels."""
        return self.matrix[: len(self.linear) - prod(self.level_shape)].toarray()

    @override
    def compute_posterior_moments(self, prior_variance: Array) -> tuple[Array, Array]:
        rows, start = self._dense_rows, len(self._dense_rows)
        axes, precision, linear = self._diagonalise_levels(np.sqrt(prior_variance[start:]))
        cross, axis_variance = rows[:, start:] @ axes.T, 1 / (1 + precision)
        marginal = DenseQuadratic(
            self.linear[:start] - cross @ (axis_variance * linear), rows[:, :start] - (cross * axis_variance) @ cross.T
        )
        root = marginal.compute_covariance_root(prior_variance[:start])
        dense_mean = root @ marginal.linear @ root
        level_mean = ((linear - dense_mean @ cross) * axis_variance)[None] @ axes
        # The law of total variance, conditioning on the dense coefficients.
        conditional_variance = (axis_variance[None] @ DiagonalGrid(axes.grid**2))[0]
        level_variance = conditional_variance + (((root @ cross * axis_variance) @ axes) ** 2).sum(0)
        return np.r_[dense_mean, level_mean[0]], np.r_[(root**2).sum(0), level_variance]


@dataclass(frozen=True)
class LowRankQuadratic(Quadratic):
    """A quadratic whose H is `root.T @ root`, for a `root` with fewer rows than columns."""

    root: Array

    @override
    def multiply_hessian(self, points: Array) -> Array:
        return points @ self.root.T @ self.root

    @override
    def compute_diagonal(self) -> Array:
        return (self.root**2).sum(0)

    @override
    def change_variables(self, matrix: sparse.csr_array) -> Quadratic:
        return LowRankQuadratic(matrix @ self.linear, (matrix @ self.root.T).T)

    @override
    def compute_posterior_moments(self, prior_variance: Array) -> tuple[Array, Array]:
        """Use the Woodbury identity (I + AᵀA)⁻¹ = I − Aᵀ (I + A Aᵀ)⁻¹ A, where A is `root` times the prior sds."""
        sd = np.sqrt(prior_variance)
        scaled_root, linear = self.root * sd, self.linear * sd
        cholesky = np.linalg.cholesky(np.eye(len(scaled_root)) + scaled_root @ scaled_root.T)
        whitened = linalg.solve_triangular(cholesky, scaled_root, lower=True, check_finite=False)
        variance_ratio = np.maximum(1 - np.einsum("ij,ij->j", whitened, whitened), 1e-15)  # positive despite rounding
        return sd * (linear - whitened @ linear @ whitened), prior_variance * variance_ratio

    @override
    def eliminate_last(self, sd: Array) -> tuple[ConditionalFactor, Quadratic]:
        start = len(self.linear) - len(sd)
        leading, trailing = self.root[:, :start], self.root[:, start:]
        u, singular_values, vt = np.linalg.svd(trailing * sd, full_matrices=False)
        axes = vt * sd if len(vt) == len(sd) else DiagonalPlusLowRank.from_orthonormal_rows(vt, sd)
        axis_root = trailing @ axes.T  # (root row, axis); 0 beyond the rank
        precision, cross = (axis_root**2).sum(0), leading.T @ axis_root
        linear = (self.linear[None, start:] @ axes.T)[0]
        marginal_root = leading - (u * (1 - 1 / np.sqrt(1 + singular_values**2))) @ (u.T @ leading)
        marginal = LowRankQuadratic(self.linear[:start] - cross @ (linear / (1 + precision)), marginal_root)
        return ConditionalFactor(sd, axes, precision, linear, cross if start else None), marginal


def check_hessian_memory(size: int) -> None:
    """Raise `LimitError` if a dense Hessian of `size` coefficients, with four working copies, is too large."""
    hint = "Use fewer columns, levels or classes, or NaiveBayes."
    limits.check_memory(f"The Hessian of {size:,} coefficients", 5 * size**2, hint)
