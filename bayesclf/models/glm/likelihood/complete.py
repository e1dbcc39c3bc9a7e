"""The log-likelihood of complete rows in memory, and its derivatives, summed over chunks of rows.

A point is the flattened `(contrast, column)` coefficients of the design matrix.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ....families.base import ALL_ROWS, Family, Response, compute_predictors
from ....inference.target import Derivatives
from ....linalg.design_matrix import DenseMatrix, DesignMatrix
from ....linalg.sparse_design_matrix import SparseDesignMatrix
from ....utils.arrays import Array
from ....utils.parallel import CACHE_ELEMENT_COUNT, parallel_map, parallel_reduce, split_rows

# Empirical. A subsample pays if it keeps enough rows for each coefficient, and a pass over all rows is slow.
SUBSAMPLE_STEP = 8
_MIN_SUBSAMPLE_ROWS_PER_COEFFICIENT = 20
_MIN_SUBSAMPLED_COST = 1_500_000  # rows times (coefficients + _ROW_COST_IN_COLUMNS)
_ROW_COST_IN_COLUMNS = 20  # empirical: a row's elementwise work, about 1 ns, takes as long as this many multiplications
_MAX_MERGED_FRACTION = 0.9  # of the rows; a smaller saving does not pay for copying the design matrix
# Chunk sizes, all empirical: they trade cache misses against the overhead of calls and threads.
_MAX_BATCH_POINTS = 256
_MIN_HESSIAN_CHUNK_ROWS = 128
_MIN_GRADIENT_CHUNK_ELEMENTS = 2**21
_MAX_FAST_GRADIENT_VALUE = 1e4  # in the design matrix; past it, cancellation leaves 3 of float32's 7 digits


class CovariateShift(NamedTuple):
    """The gradient of a log-likelihood with respect to the standardised coefficients of the covariate model."""

    values: Array  # (point, direction)
    jacobian: Any  # (direction, parameter), averaged over the points; 0 if it was not requested

    def add(self, other: CovariateShift | None) -> CovariateShift:
        """Return the shift of the rows of both."""
        return self if other is None else CovariateShift(self.values + other.values, self.jacobian + other.jacobian)


class BaseLikelihood:
    """The family and dimensions of a log-likelihood.

    Attributes
    ----------
    n_columns, n_dense : int
        The number of design columns, and of the leading ones that are not level indicators.
    max_abs_value : float
        1, or about the largest entry of the design matrix if it has extreme outliers.
    """

    def __init__(self, family: Family, n_columns: int, n_dense: int, max_abs_value: float) -> None:
        self.family, self.n_contrasts = family, family.n_contrasts
        self.n_columns, self.n_dense, self.max_abs_value = n_columns, n_dense, max_abs_value

    def compute_covariate_shift(self, points: Array, with_jacobian: bool) -> CovariateShift | None:
        """Return the part of the covariate model's gradient that depends on `points`, if any row is incomplete."""
        return None

    def compute_initial_point(self, class_counts: Array) -> Array:
        """Return the point that predicts about the class proportions for every row."""
        coefficients = self.family.compute_initial_coefficients(class_counts, self.n_dense)
        return np.hstack([coefficients, np.zeros((self.n_contrasts, self.n_columns - self.n_dense))]).ravel()


class Likelihood(BaseLikelihood):
    """The log-likelihood of rows in memory. Its Hessian is a sparse matrix if the design has level indicators.

    Attributes
    ----------
    is_linear : bool
        Whether each row depends on a point only through the product of the point and its row of `design`.
    gradient_cost : float
        About the nanoseconds that one point adds to a gradient.
    """

    is_linear = True

    def __init__(
        self, design: DesignMatrix, labels: Array, sample_weight: Array, family: Family, max_abs_value: float = 1.0
    ) -> None:
        super().__init__(family, design.shape[1], design.n_dense, max_abs_value)
        self.design, self.response = design, Response(labels, sample_weight, family.n_classes)
        self.n_rows, self.is_dense = len(labels), isinstance(design, DenseMatrix)
        row_cost = (1.0 if self.is_dense else 3.0) + self.n_dense / _ROW_COST_IN_COLUMNS
        self.gradient_cost = self.n_rows * self.n_contrasts * row_cost

    def with_design(self, matrix: Array) -> "Likelihood":
        """Return the likelihood of the same labels under the `(row, column)` array `matrix`."""
        response = self.response
        return Likelihood(DenseMatrix(matrix), response.labels, response.sample_weight, self.family, self.max_abs_value)

    def drop_columns(self, columns: Array) -> "Likelihood":
        """Return the likelihood without these columns of a dense design matrix."""
        return self.with_design(np.delete(self.design.dense, columns, axis=1))

    def build_null_likelihood(self) -> "Likelihood | None":
        """Return the likelihood of the null model if it has an offset, and so no closed-form maximum."""
        return None

    @cached_property
    def subsample(self) -> "Likelihood | None":
        """The likelihood of one row in `SUBSAMPLE_STEP`, if it is a cheap approximation of this one.

        Every row with `SUBSAMPLE_STEP` times the mean squared norm is included, at a lower weight. A fit without those
        rows can be far from the mode.
        """
        size, step = self.n_columns * self.n_contrasts, SUBSAMPLE_STEP
        is_large = self.n_rows >= step * _MIN_SUBSAMPLE_ROWS_PER_COEFFICIENT * size
        is_slow = self.n_rows * (size + _ROW_COST_IN_COLUMNS) >= _MIN_SUBSAMPLED_COST
        if not (self.is_linear and self.is_dense and is_large and is_slow):
            return None
        matrix = self.design.dense
        squared_norms = np.einsum("ij,ij->i", matrix, matrix)
        is_extreme = squared_norms > step * squared_norms.mean()
        is_included = is_extreme.copy()
        is_included[::step] = True
        indices = np.flatnonzero(is_included)
        design = DenseMatrix(matrix.take(indices, 0) if matrix.flags.c_contiguous else matrix.T.take(indices, 1).T)
        sample_weight = self.response.sample_weight[indices] / np.where(is_extreme[indices], step, 1)
        return Likelihood(design, self.response.labels[indices], sample_weight, self.family)

    def merge_duplicates(self) -> "Likelihood":
        """Return an equal likelihood in which rows with the same values and label are one row, if that is cheaper."""
        representatives, groups = self.design.group_identical_rows()
        keys, merged_indices = np.unique(groups * self.family.n_classes + self.response.labels, return_inverse=True)
        if len(keys) > _MAX_MERGED_FRACTION * self.n_rows:
            return self
        groups, labels = np.divmod(keys, self.family.n_classes)
        design = self.design.take_rows(representatives[groups]).astype(float, order="F")
        sample_weight = np.bincount(merged_indices, self.response.sample_weight)
        return Likelihood(design, labels, sample_weight, self.family, self.max_abs_value)

    def logp(self, points: Array) -> Array:
        """Return the log-likelihood at each of the `(point, parameter)` `points`, in the dtype of `design`."""
        points = points.astype(self.design.dense.dtype, copy=False)
        row_width = min(len(points), _MAX_BATCH_POINTS) * (1 if self.n_contrasts == 1 else self.family.n_classes)
        batches = [points[start : start + _MAX_BATCH_POINTS] for start in range(0, len(points), _MAX_BATCH_POINTS)]

        def compute_chunk(chunk: slice) -> Array:
            # The buffer is reused, since allocation is slow in Dask's workers.
            buffer = np.empty((chunk.stop - chunk.start) * row_width, points.dtype)
            return np.concatenate([self._compute_batch_logp(batch, chunk, buffer) for batch in batches])

        chunks = split_rows(self.n_rows, row_width * points.itemsize // 8, min_rows=64)
        return compute_chunk(chunks[0]) if len(chunks) == 1 else parallel_reduce(compute_chunk, chunks)

    @np.errstate(over="ignore", invalid="ignore")
    def _compute_batch_logp(self, points: Array, chunk: slice, buffer: Array) -> Array:
        """Use the family's fast log-likelihood, and its stable one for the points where that overflows."""
        design = self.design.take_rows(chunk)
        values = self.family.compute_log_likelihood(points, design, self.response, chunk, buffer)
        if (overflowed := ~np.isfinite(values)).any():
            predictors = compute_predictors(points[overflowed], design)
            values[overflowed] = self.family.compute_derivatives(predictors, self.response, chunk, False)[0]
        return values

    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        """Return the log-likelihood at `points`, with their mean gradient and, if requested, negative Hessian."""

        def compute_chunk(chunk: slice) -> Derivatives:
            design = self.design.take_rows(chunk)
            predictors = compute_predictors(points, design)
            values, scores, weights = self.family.compute_derivatives(predictors, self.response, chunk, with_hessian)
            grams = None if weights is None else self._compute_grams(design, weights)
            return Derivatives(values, design.rmatmat(scores.T).T.ravel(), grams)

        row_width = max(self.n_dense // 2, 4 * len(points) * self.n_contrasts)
        is_small = self.n_rows * row_width <= 3 * CACHE_ELEMENT_COUNT  # too small a gradient to share among threads
        is_small |= isinstance(self.design, SparseDesignMatrix)  # a chunk of its rows would be a copy
        min_rows = max(4 * self.n_columns, _MIN_HESSIAN_CHUNK_ROWS) if with_hessian else 1 + is_small * self.n_rows
        values, gradient, grams = parallel_reduce(
            compute_chunk, split_rows(self.n_rows, row_width, min_rows), Derivatives.add
        )
        return Derivatives(
            values, gradient, self.family.assemble_hessian(grams) if grams is not None and self.is_dense else grams
        )

    def _compute_grams(self, design: DesignMatrix, hessian_weights: Array) -> Any:
        """Return the Gram matrix under each Hessian weight or, unless `design` is dense, the sparse Hessian."""
        if not self.is_dense:
            row_hessians = self.family.compute_row_hessians(hessian_weights)
            return sparse.block_array(
                [list(map(design.compute_weighted_gram, row)) for row in row_hessians], format="csr"
            )
        if len(hessian_weights) <= 2 * self.n_columns:
            return np.array([design.compute_weighted_gram(weights) for weights in hessian_weights])
        outer_products = (design.dense[:, :, None] * design.dense[:, None]).reshape(len(design), -1)
        return (hessian_weights @ outer_products).reshape(-1, self.n_columns, self.n_columns)

    def compute_dense_hessian(self, predictors: Array, response: Response) -> Array:
        """Return the mean negative Hessian at `predictors`, with the sample weights of `response`."""
        hessian_weights: Any = self.family.compute_derivatives(predictors, response, ALL_ROWS, True)[2]
        return self.family.assemble_hessian(self._compute_grams(self.design, hessian_weights))

    def compute_hessian_root(self, points: Array) -> Array:
        """Return the `(row * contrast, parameter)` matrix R for which RᵀR is the mean negative Hessian at `points`."""
        predictors = compute_predictors(points, self.design)
        hessian_weights: Any = self.family.compute_derivatives(predictors, self.response, ALL_ROWS, True)[2]
        eigenvalues, eigenvectors = np.linalg.eigh(self.family.compute_row_hessians(hessian_weights).T)
        row_roots = eigenvectors.mT * np.sqrt(np.maximum(eigenvalues, 0))[:, :, None]
        return (row_roots[..., None] * self.design.toarray()[:, None, None]).reshape(-1, points.shape[1])

    def approximate_initial_hessian(self, class_counts: Array) -> Array:
        """Return the expected information at `compute_initial_point`, from `approximate_gram`."""
        n_classes = self.family.n_classes
        predictors = self.family.compute_initial_coefficients(class_counts, 1).repeat(n_classes, axis=1)[None]
        response = Response(np.arange(n_classes), class_counts / class_counts.sum(), n_classes)
        weights: Any = self.family.compute_derivatives(predictors, response, ALL_ROWS, True)[2]
        return np.kron(self.family.compute_row_hessians(weights.sum(1, keepdims=True))[..., 0], self.approximate_gram)

    def compute_gram(self, dtype: type = np.float64) -> Array:
        """Return XᵀWX for the design matrix X and the sample weights W, computed in `dtype`."""
        max_weight = self.response.sample_weight.max(initial=1e-300)  # dividing by it prevents overflow in float32

        def compute_chunk(chunk: slice) -> Array:
            weights = (self.response.sample_weight[chunk] / max_weight).astype(dtype)
            return DenseMatrix(self.design.dense[chunk].astype(dtype, copy=False)).compute_weighted_gram(weights)

        chunks = split_rows(self.n_rows, self.n_columns // 2, min_rows=4 * self.n_columns)
        return max_weight * parallel_reduce(compute_chunk, chunks)

    @cached_property
    def approximate_gram(self) -> Array:
        """`compute_gram` in float32, and from `subsample` if there is one."""
        if self.subsample is None:
            return self.compute_gram(np.float32)
        return SUBSAMPLE_STEP * self.subsample.approximate_gram

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from `(chain, parameter)` points to their gradients, computed in float32."""
        is_fast = self.max_abs_value < _MAX_FAST_GRADIENT_VALUE
        make_function = (
            self.family.make_fast_gradient_function if is_fast else self.family.make_stable_gradient_function
        )
        chunk_rows = max(1, _MIN_GRADIENT_CHUNK_ELEMENTS // (self.n_dense * self.n_contrasts))
        chunks = split_rows(self.n_rows, CACHE_ELEMENT_COUNT, min_rows=chunk_rows)
        functions = [make_function(self.design.take_rows(chunk), self.response, chunk) for chunk in chunks]
        if len(functions) == 1:
            return functions[0]
        return lambda points: reduce(np.add, parallel_map(lambda function: function(points), functions))
