"""The design matrix X of a linear model as an operator, so that its users need not know how it is stored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, override

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ..utils.arrays import Array, compute_gram_matrix, group_identical_rows, multiply_few_rows

type MemoryOrder = Literal["C", "F", "K"]


@dataclass(frozen=True)
class DesignMatrix(ABC):
    """A `(row, column)` matrix X. Its leading columns are the array `dense`, and a subclass stores any others.

    The products are exact functions of X, so a subclass may apply centring or scaling implicitly. `matmat` and
    `rmatmat` are named as in `scipy.sparse.linalg.LinearOperator`.
    """

    dense: Array

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def n_dense(self) -> int:
        """The number of columns in `dense`."""
        return int(self.dense.shape[1])

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""

    @abstractmethod
    def matmat(self, coefficients: Array, out: Array | None = None) -> Array:
        """Return `X @ coefficients`, for `(column,)` or `(..., column, k)` coefficients. `out` is a buffer."""

    @abstractmethod
    def rmatmat(self, values: Array) -> Array:
        """Return `X.T @ values`, for `(row,)` or `(row, k)` values."""

    def compute_predictors(self, coefficients: Array, out: Array | None = None) -> Array:
        """Return `coefficients @ X.T`, of shape `(k, row)`, for `(k, column)` coefficients. `out` is a buffer."""
        return self.matmat(coefficients.T).T

    @abstractmethod
    def compute_weighted_gram(self, row_weights: Array) -> Any:
        """Return `X.T @ diag(row_weights) @ X` for non-negative weights. It is sparse unless X is dense."""

    @abstractmethod
    def take_rows(self, index: slice | Array) -> Self:
        """Return the matrix of the rows in `index`."""

    @abstractmethod
    def scale_rows(self, factors: Array) -> Self:
        """Return `diag(factors) @ X`."""

    @abstractmethod
    def astype(self, dtype: DTypeLike, order: MemoryOrder = "K") -> Self:
        """Return a copy with this floating-point `dtype`, and with `dense` in this memory `order`."""

    @abstractmethod
    def append_dense_columns(self, columns: Array) -> Self:
        """Return the matrix with `(row,)` or `(row, k)` `columns` inserted after the dense ones."""

    @abstractmethod
    def toarray(self) -> Array:
        """Return X as an array, which may share its memory."""

    @abstractmethod
    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays that store X, each indexed by row, under their names as PyMC data."""

    def group_identical_rows(self) -> tuple[Array, Array]:
        """Return the index of one row in each group of identical rows, and the group of each row."""
        return group_identical_rows(*self.get_arrays().values())


@dataclass(frozen=True)
class DenseMatrix(DesignMatrix):
    """A design matrix whose columns are all in `dense`."""

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_dense

    @override
    def matmat(self, coefficients: Array, out: Array | None = None) -> Array:
        return np.matmul(self.dense, coefficients, out=out)

    @override
    def rmatmat(self, values: Array) -> Array:
        # Callers hold `(k, row)` arrays, and get a contiguous `(k, column)` one back.
        return values @ self.dense if values.ndim == 1 else multiply_few_rows(values.T, self.dense).T

    @override
    def compute_predictors(self, coefficients: Array, out: Array | None = None) -> Array:
        return multiply_few_rows(coefficients, self.dense.T, out)

    @override
    def compute_weighted_gram(self, row_weights: Array) -> Array:
        return compute_gram_matrix(self.dense, row_weights)

    @override
    def take_rows(self, index: slice | Array) -> Self:
        return type(self)(self.dense[index])

    @override
    def scale_rows(self, factors: Array) -> Self:
        return type(self)(self.dense * factors[:, None])

    @override
    def astype(self, dtype: DTypeLike, order: MemoryOrder = "K") -> Self:
        return type(self)(self.dense.astype(dtype, order=order))

    @override
    def append_dense_columns(self, columns: Array) -> Self:
        return type(self)(np.c_[self.dense, columns])

    @override
    def toarray(self) -> Array:
        return self.dense

    @override
    def get_arrays(self) -> dict[str, Array]:
        return {"X": self.dense}


@dataclass(frozen=True)
class IndexedMatrix(DesignMatrix):
    """Dense columns followed by level indicators. The cost of a product does not grow with the number of levels.

    Attributes
    ----------
    indices : ndarray of shape (row, entry)
        The columns of X, past the dense ones, in which each row is non-zero.
    n_columns : int
        The number of columns of X.
    values : ndarray of shape (row, entry), or None
        The values at `indices`; None if all are 1.
    """

    indices: Array
    n_columns: int
    values: Array | None = None

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @cached_property
    def indicators(self) -> sparse.csr_array:
        """The columns that follow the dense ones."""
        n_rows, entries_per_row = self.indices.shape
        values = np.ones(self.indices.size, self.dense.dtype) if self.values is None else self.values.ravel()
        row_starts = entries_per_row * np.arange(n_rows + 1)
        shape = n_rows, self.n_columns - self.n_dense
        return sparse.csr_array((values, self.indices.ravel() - self.n_dense, row_starts), shape)

    @cached_property
    def _transposed_indicators(self) -> sparse.csc_array:
        return self.indicators.T

    @override
    def matmat(self, coefficients: Array, out: Array | None = None) -> Array:
        if coefficients.ndim == 1:
            return self.matmat(coefficients[:, None])[:, 0]
        coefficients = np.ascontiguousarray(coefficients)
        product = np.matmul(self.dense, coefficients[..., : self.n_dense, :], out=out)
        for entry, indices in enumerate(self.indices.T):
            effects = coefficients.take(indices, axis=-2)
            product += effects if self.values is None else np.multiply(effects, self.values[:, entry, None], effects)
        return product

    @override
    def rmatmat(self, values: Array) -> Array:
        return np.concatenate([values.T @ self.dense, (self._transposed_indicators @ values).T], axis=-1).T

    @override
    def compute_weighted_gram(self, row_weights: Array) -> sparse.csr_array:
        """Return `X.T @ diag(row_weights) @ X`. The weights may be negative."""
        weighted_dense = self.dense * row_weights[:, None]
        off_diagonal = self._transposed_indicators @ weighted_dense
        indicator_gram = self._transposed_indicators @ self.indicators.multiply(row_weights[:, None]).tocsr()
        blocks = [[self.dense.T @ weighted_dense, off_diagonal.T], [off_diagonal, indicator_gram]]
        return sparse.block_array(blocks, format="csr")

    @override
    def take_rows(self, index: slice | Array) -> Self:
        values = None if self.values is None else self.values[index]
        return type(self)(self.dense[index], self.indices[index], self.n_columns, values)

    @override
    def scale_rows(self, factors: Array) -> Self:
        values = np.ones(self.indices.shape, self.dense.dtype) if self.values is None else self.values
        return replace(self, dense=self.dense * factors[:, None], values=values * factors[:, None])

    @override
    def astype(self, dtype: DTypeLike, order: MemoryOrder = "K") -> Self:
        values = None if self.values is None else self.values.astype(dtype)
        return replace(self, dense=self.dense.astype(dtype, order=order), values=values)

    @override
    def append_dense_columns(self, columns: Array) -> Self:
        dense = np.c_[self.dense, columns]
        added_count = dense.shape[1] - self.n_dense
        return type(self)(dense, self.indices + added_count, self.n_columns + added_count, self.values)

    @override
    def toarray(self) -> Array:
        array = np.zeros(self.shape, self.dense.dtype)
        array[:, : self.n_dense] = self.dense
        np.add.at(array, (np.arange(len(self))[:, None], self.indices), 1 if self.values is None else self.values)
        return array

    @override
    def get_arrays(self) -> dict[str, Array]:
        return {"X": self.dense, "levels": self.indices} | ({} if self.values is None else {"slopes": self.values})
