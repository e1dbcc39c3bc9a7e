"""A log-likelihood whose coefficients are constrained: an offset's is 1, and cut points are ordered."""

from collections.abc import Callable
from typing import Any, override

import numpy as np
from scipy import sparse

from ....exceptions import DataError
from ....families.base import MAX_EXPONENT, Family
from ....families.cumulative import CumulativeFamily
from ....inference.target import Derivatives
from ....utils.arrays import Array
from .complete import CovariateShift, Likelihood

_MAX_LOG_INCREMENT = 30  # far past any plausible value, and keeps the float32 predictors finite
_MAX_DENSE_CONSTRAINT_COLUMNS = 64  # empirical: up to here, a dense product beats the overhead of a sparse one


class ConstrainedLikelihood(Likelihood):
    """The log-likelihood `inner`, as a function of the free parameters of a model with one linear predictor.

    A point's log increments are exponentiated, and an affine map then gives the coefficients of `inner`. That is the
    constraint matrix of a vector GLM (Yee and Wild, 1996), and does not depend on the link.

    Parameters
    ----------
    inner : Likelihood
        Any offset is its last dense column.
    family : Family
        The model's family, which defines any increments between cut points.
    n_dense : int
        The number of the model's dense columns, of which the increments are the last.
    factor_counts : ndarray of shape (increment,)
        The power of each factor 1 − exp(−increment) by which the likelihood of `inner` is multiplied.
    """

    is_linear = False

    def __init__(self, inner: Likelihood, family: Family, n_dense: int, factor_counts: Array) -> None:
        super().__init__(inner.design, inner.response.labels, inner.response.sample_weight, family, inner.max_abs_value)
        free_columns = np.r_[:n_dense, max(inner.n_dense, n_dense) : inner.n_columns]  # a sparse `inner` has fewer
        self.n_dense, self.n_columns, self.gradient_cost = n_dense, len(free_columns), inner.gradient_cost
        self.inner, self.factor_counts = inner, factor_counts
        self._increments = np.s_[n_dense - len(factor_counts) : n_dense]
        self._is_empty = family.is_empty if isinstance(family, CumulativeFamily) else 0

        starts = inner.n_columns * np.arange(inner.n_contrasts)[:, None]
        is_small = self.is_dense and self.n_columns <= _MAX_DENSE_CONSTRAINT_COLUMNS
        constraints: Any = (np.zeros if is_small else sparse.lil_array)(
            (inner.n_contrasts * inner.n_columns, self.n_columns)
        )
        constraints[starts + free_columns, np.arange(self.n_columns)] = 1
        if isinstance(family, CumulativeFamily) and len(factor_counts):
            row_indices = (starts + np.r_[0, self._increments]).ravel()
            constraints[row_indices, self._increments] = np.concatenate(family.increment_constraints)
        self._constraints = constraints if is_small else constraints.tocsr()
        self._transposed_constraints = self._constraints.T
        self._offset_coefficients = np.tile(
            np.bincount(free_columns, minlength=inner.n_columns) == 0, inner.n_contrasts
        )

    @override
    def with_design(self, matrix: Array) -> Likelihood:
        raise DataError("Some terms are constant, or determined by the others. Remove them, and fit again.")

    @override
    def build_null_likelihood(self) -> Likelihood | None:
        if self.inner.n_dense == self.n_dense:
            return None
        inner = self.inner.with_design(self.design.dense[:, np.r_[0, self._increments.start : self.inner.n_dense]])
        return ConstrainedLikelihood(inner, self.family, 1 + len(self.factor_counts), self.factor_counts)

    @override
    def merge_duplicates(self) -> Likelihood:
        return ConstrainedLikelihood(self.inner.merge_duplicates(), self.family, self.n_dense, self.factor_counts)

    def constrain(self, points: Array) -> tuple[Array, Array]:
        """Return the points of `inner` and the `(point, increment)` increments."""
        points = points.copy()
        points[:, self._increments] = np.exp(points[:, self._increments].clip(-MAX_EXPONENT, _MAX_LOG_INCREMENT))
        inner_points = np.add((self._constraints @ points.T).T, self._offset_coefficients, order="C")
        return inner_points, points[:, self._increments]

    def _compute_factor_logp(self, increments: Array) -> Array:
        return np.log(-np.expm1(-increments)) @ self.factor_counts

    def _compute_factor_gradient(self, increments: Array) -> Array:
        """Return the derivatives of `_compute_factor_logp` with respect to the log increments."""
        return self.factor_counts * increments * np.exp(-increments) / -np.expm1(-increments)

    @override
    def logp(self, points: Array) -> Array:
        inner_points, increments = self.constrain(points)
        return self.inner.logp(inner_points) + self._compute_factor_logp(increments)

    @override
    def make_gradient_function(self) -> Callable[[Array], Array]:
        compute_inner_gradient = self.inner.make_gradient_function()

        def compute_gradient(points: Array) -> Array:
            inner_points, increments = self.constrain(points)
            inner_gradient = compute_inner_gradient(inner_points)
            gradient = (self._transposed_constraints @ inner_gradient.T).T.astype(inner_gradient.dtype, order="C")
            factor_gradient = self._compute_factor_gradient(increments)
            gradient[:, self._increments] = gradient[:, self._increments] * increments + factor_gradient
            return gradient

        return compute_gradient

    def _apply_chain_rule(self, increments: Array, inner_gradient: Array) -> tuple[Array, Array, Array]:
        """Return the mean gradient, the mean diagonal Jacobian of the exponential, and the Hessian's extra diagonal.

        As in Gauss-Newton, the Hessian omits the second derivative of the exponential, whose term is zero at the
        maximum and may be negative elsewhere. A level without rows keeps it, since it has no other curvature.
        """
        jacobian, diagonal = np.ones(self.n_columns), np.zeros(self.n_columns)
        jacobian[self._increments] = increments.mean(0)
        gradient = (self._transposed_constraints @ inner_gradient) * jacobian
        factor_curvature = self.factor_counts * (np.exp(-increments) * (increments / np.expm1(-increments)) ** 2).mean(
            0
        )
        diagonal[self._increments] = factor_curvature + np.maximum(-gradient[self._increments], 0) * self._is_empty
        gradient[self._increments] += self._compute_factor_gradient(increments).mean(0)
        return gradient, jacobian, diagonal

    def _transform_quadratic_form(self, matrix: Any) -> Any:
        """Return CᵀMC for the constraint matrix C and a dense or sparse `matrix` M."""
        return self._transposed_constraints @ (self._transposed_constraints @ matrix.T).T

    @override
    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        inner_points, increments = self.constrain(points)
        values, inner_gradient, hessian = self.inner.compute_derivatives(inner_points, with_hessian)
        gradient, jacobian, diagonal = self._apply_chain_rule(increments, inner_gradient)
        if with_hessian:
            scaled = self._transform_quadratic_form(hessian) * jacobian * jacobian[:, None]
            hessian = scaled + np.diag(diagonal) if self.is_dense else (scaled + sparse.diags_array(diagonal)).tocsr()
        return Derivatives(values + self._compute_factor_logp(increments), gradient, hessian)

    @override
    def compute_covariate_shift(self, points: Array, with_jacobian: bool) -> CovariateShift | None:
        inner_points, increments = self.constrain(points)
        shift = self.inner.compute_covariate_shift(inner_points, with_jacobian)
        if shift is None or not with_jacobian:
            return shift
        jacobian = (self._transposed_constraints @ shift.jacobian.T).T
        jacobian[:, self._increments] *= increments.mean(0)
        return shift._replace(jacobian=jacobian)

    @override
    def compute_hessian_root(self, points: Array) -> Array:
        inner_points, increments = self.constrain(points)
        _, jacobian, diagonal = self._apply_chain_rule(
            increments, self.inner.compute_derivatives(inner_points, False).gradient
        )
        diagonal_root = np.sqrt(diagonal) * np.eye(len(self.factor_counts), self.n_columns, self._increments.start)
        return np.vstack(
            [(self.inner.compute_hessian_root(inner_points) @ self._constraints) * jacobian, diagonal_root]
        )

    @override
    def compute_gram(self, dtype: type = np.float64) -> Array:
        return self._transform_quadratic_form(np.kron(np.eye(self.inner.n_contrasts), self.inner.compute_gram(dtype)))
