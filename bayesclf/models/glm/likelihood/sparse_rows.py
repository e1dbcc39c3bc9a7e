"""The row-wise form of a likelihood with a sparse design matrix, from which parts of its Hessian are computed."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ....families.base import ALL_ROWS, compute_predictors
from ....families.cumulative import CumulativeFamily
from ....inference.block_gaussian import BlockQuadratic
from ....linalg.sparse_design_matrix import SparseDesignMatrix
from ....utils.arrays import Array
from .complete import Likelihood
from .constrained import ConstrainedLikelihood

_DIFFERENCE_STEP = 1e-5  # of a log increment, in a forward difference of float64 gradients


class SparseRows:
    """The rows of `likelihood`, whose design is a `SparseDesignMatrix`.

    Attributes
    ----------
    inner : Likelihood
        The likelihood of the design's rows. For ordered classes, a slope shifts all of its predictors equally.
    increments : ndarray of int
        The columns of any log increments between cut points, in which the predictors are not linear.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        assert isinstance(likelihood.design, SparseDesignMatrix)
        self.likelihood, self.design, family = likelihood, likelihood.design, likelihood.family
        self.inner = likelihood.inner if isinstance(likelihood, ConstrainedLikelihood) else likelihood
        span = family.get_increment_slice(likelihood.n_dense) if isinstance(family, CumulativeFamily) else slice(0)
        self.increments = np.arange(likelihood.n_columns)[span]

    @cached_property
    def uncentred_columns(self) -> sparse.csc_array:
        """The design matrix before centring, without stored zeros."""
        matrix = self.design.to_uncentred().tocsc()
        matrix.eliminate_zeros()
        return matrix

    def estimate_iteration_time(self) -> float:
        """Return about the nanoseconds that one chain adds to an iteration of `SparseGibbs`."""
        likelihood = self.likelihood
        return likelihood.n_contrasts * (
            8 * self.design.values.nnz + 60 * likelihood.n_rows + 200 * likelihood.n_columns
        )

    def compute_predictors(self, points: Array) -> Array:
        """Return the `(point, contrast, row)` predictors of `inner`."""
        if isinstance(self.likelihood, ConstrainedLikelihood):
            points = self.likelihood.constrain(points)[0]
        return compute_predictors(points, self.design)

    def _compute_row_hessians(self, points: Array) -> Array:
        """Return the `(contrast, contrast, row)` negative Hessians in the model's predictors, averaged over points."""
        family, predictors = self.inner.family, self.compute_predictors(points)
        weights: Any = family.compute_derivatives(predictors, self.inner.response, ALL_ROWS, True)[2]
        hessians = family.compute_row_hessians(weights)
        return hessians if self.inner is self.likelihood else hessians.sum((0, 1), keepdims=True)

    def compute_quadratic(self, points: Array, prior_variances: Array, block_size: int) -> BlockQuadratic:
        """Return the expansion that has the mean gradient and Hessian of `points`.

        Its dense block has about `block_size` parameters: those of the columns whose information is largest relative to
        their `(column,)` `prior_variances`. The others are dominated by independent priors, and so less correlated.
        """
        hessians, design, column_count = self._compute_row_hessians(points), self.design, self.likelihood.n_columns
        diagonal = np.array([design.compute_gram_diagonal(weights) for weights in hessians.diagonal().T]).clip(0)
        priorities = diagonal.mean(0) * prior_variances
        priorities[np.r_[: design.n_dense, self.increments]] = np.inf
        count = max(block_size // len(hessians), np.isinf(priorities).sum())
        columns = np.sort(np.argsort(-priorities)[:count])
        sparse_columns = columns[design.n_dense :] - design.n_dense
        submatrix = replace(design, values=design.values[:, sparse_columns], offsets=design.offsets[sparse_columns])
        block = np.block([[submatrix.compute_weighted_gram(weights) for weights in row] for row in hessians])
        gradient = self.likelihood.compute_derivatives(points, False).gradient
        for column in self.increments:
            shifted = points + _DIFFERENCE_STEP * (np.arange(column_count) == column)
            difference = gradient - self.likelihood.compute_derivatives(shifted, False).gradient
            position = np.searchsorted(columns, column)
            block[position] = block[:, position] = difference[columns] / _DIFFERENCE_STEP
        eigenvalues, eigenvectors = np.linalg.eigh(block)
        block = eigenvectors * eigenvalues.clip(0) @ eigenvectors.T
        indices = (column_count * np.arange(len(hessians))[:, None] + columns).ravel()
        return BlockQuadratic(points.mean(0), gradient, diagonal.ravel(), indices, block)
