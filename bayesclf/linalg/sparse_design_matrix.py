"""A design matrix whose columns are sparse before they are centred."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .. import limits
from ..utils.arrays import Array, group_identical_rows
from .design_matrix import DesignMatrix, MemoryOrder


@dataclass(frozen=True)
class SparseDesignMatrix(DesignMatrix):
    """The matrix X = [D, S − d mᵀ], where D is `dense` and its first column d is the intercept's.

    The centring term d mᵀ is never formed, so a product costs time in proportion to the nonzeros of S.

    Attributes
    ----------
    values : csr_array of shape (row, column - n_dense)
        S: the columns that follow the dense ones, scaled but not centred.
    offsets : ndarray of shape (column - n_dense,)
        m: the scaled centre of each of those columns.
    """

    values: sparse.csr_array
    offsets: Array

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_dense + len(self.offsets)

    @cached_property
    def _transposed_values(self) -> sparse.csc_array:
        return self.values.T

    @override
    def matmat(self, coefficients: Array, out: Array | None = None) -> Array:
        if coefficients.ndim > 2:
            return np.stack([self.matmat(matrix) for matrix in coefficients], out=out)
        leading, trailing = coefficients[: self.n_dense].copy(), coefficients[self.n_dense :]
        # Converting float32 draws to the precision of X would copy all of them for each chunk of rows.
        dtype = np.float32 if coefficients.dtype == np.float32 else np.float64
        leading[0] -= self.offsets.astype(dtype, copy=False) @ trailing
        product = self.values.astype(dtype, copy=False) @ trailing
        product = product.astype(np.result_type(self.dense, product), copy=False)
        return np.add(product, self.dense @ leading, out=product if out is None else out)

    @override
    def rmatmat(self, values: Array) -> Array:
        leading = self.dense.T @ values
        return np.concatenate([leading, self._transposed_values @ values - np.multiply.outer(self.offsets, leading[0])])

    @override
    def compute_weighted_gram(self, row_weights: Array) -> Array:
        """Return `X.T @ diag(row_weights) @ X` as an array, since centring fills it. The weights may be negative."""
        uncentred = self.to_uncentred()
        gram = (uncentred.T @ uncentred.multiply(row_weights[:, None]).tocsr()).toarray()
        gram[self.n_dense :] -= np.outer(self.offsets, gram[0])
        gram[:, self.n_dense :] -= np.outer(gram[:, 0], self.offsets)
        return gram

    def compute_gram_diagonal(self, row_weights: Array) -> Array:
        """Return the `(column,)` diagonal of `compute_weighted_gram(row_weights)`."""
        leading, intercept_weights = row_weights @ self.dense**2, row_weights * self.dense[:, 0]
        cross_products = self._transposed_values @ intercept_weights
        squares = self._transposed_values.power(2) @ row_weights
        return np.r_[leading, squares - self.offsets * (2 * cross_products - self.offsets * leading[0])]

    def to_uncentred(self) -> sparse.csr_array:
        """Return [D, S]. Its product equals that of X once `offsets @ coefficients[n_dense:]` leaves the intercept."""
        return sparse.hstack([sparse.csr_array(self.dense), self.values], format="csr")

    def add_to_columns(self, columns: slice, values: Array) -> Self:
        """Return the matrix with the `(row, k)` `values` added to the k `columns`, which follow the dense ones."""
        selection = sparse.eye_array(values.shape[1], len(self.offsets), k=columns.start - self.n_dense, format="csr")
        return replace(self, values=self.values + sparse.csr_array(values, dtype=float) @ selection)

    @override
    def take_rows(self, index: slice | Array) -> Self:
        if isinstance(index, slice) and index.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(self, dense=self.dense[index], values=self.values[index])

    @override
    def scale_rows(self, factors: Array) -> Self:
        values = sparse.diags_array(factors, format="csr") @ self.values
        return replace(self, dense=self.dense * factors[:, None], values=values)

    @override
    def astype(self, dtype: DTypeLike, order: MemoryOrder = "K") -> Self:
        return type(self)(self.dense.astype(dtype, order=order), self.values.astype(dtype), self.offsets.astype(dtype))

    @override
    def append_dense_columns(self, columns: Array) -> Self:
        return replace(self, dense=np.c_[self.dense, columns])

    @override
    def toarray(self) -> Array:
        return np.hstack([self.dense, self.values.toarray() - np.outer(self.dense[:, 0], self.offsets)])

    @override
    def get_arrays(self) -> dict[str, Array]:
        """Store the columns and values of each row's entries of S, padded to one length with zeros."""
        entry_counts = np.diff(self.values.indptr)
        width = int(entry_counts.max(initial=1))
        limits.check_memory(
            "The rows of the PyMC model", 2 * len(self) * width, "Drop the rows with the most nonzeros."
        )
        is_entry = np.arange(width) < entry_counts[:, None]
        indices, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
        indices[is_entry], values[is_entry] = self.values.indices + self.n_dense, self.values.data
        return {"X": self.dense, "levels": indices, "slopes": values}

    @override
    def group_identical_rows(self) -> tuple[Array, Array]:
        return group_identical_rows(self.dense, self.values)
