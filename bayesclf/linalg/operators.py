"""Structured square matrices. Each supports `rows @ matrix`, `T` and `astype` without being formed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ..utils.arrays import Array


@dataclass(frozen=True)
class DiagonalPlusLowRank:
    """The matrix `diag(diagonal) + left @ right`."""

    diagonal: Array
    left: Array
    right: Array

    __array_ufunc__ = None  # makes NumPy defer to `__rmatmul__`

    @classmethod
    def from_orthonormal_rows(cls, rows: Array, scale: Array) -> DiagonalPlusLowRank:
        """Complete `rows`, up to sign, to an orthogonal matrix, and multiply its columns by `scale`.

        The matrix is a product of Householder reflections, in the compact WY form of LAPACK's `dgeqrt`.
        """
        packed, triangle, _ = lapack.dgeqrt(len(rows), rows.T)
        reflectors = np.tril(packed, -1) + np.eye(*packed.shape)
        return cls(scale, -reflectors @ triangle.T, reflectors.T * scale)

    def __rmatmul__(self, rows: Array) -> Array:
        if not len(self.right):
            return rows * self.diagonal
        product = rows @ self.left @ self.right
        product += rows * self.diagonal
        return product

    @property
    def dtype(self) -> Any:
        """The data type of the entries."""
        return self.diagonal.dtype

    @cached_property
    def T(self) -> DiagonalPlusLowRank:  # noqa: N802
        """The transpose."""
        return DiagonalPlusLowRank(self.diagonal, self.right.T, self.left.T)

    def astype(self, dtype: Any) -> DiagonalPlusLowRank:
        """Return a copy whose entries have `dtype`."""
        return DiagonalPlusLowRank(*(array.astype(dtype) for array in (self.diagonal, self.left, self.right)))


@dataclass(frozen=True)
class DiagonalGrid:
    """A block matrix whose blocks are diagonal. `grid[i, j]` is the diagonal of block (i, j)."""

    grid: Array

    __array_ufunc__ = None

    def __rmatmul__(self, rows: Array) -> Array:
        if len(self.grid) == 1:
            return rows * self.grid[0, 0]
        segments = rows.reshape(len(rows), *self.grid.shape[1:])
        return np.einsum("ncl,cdl->ndl", segments, self.grid).reshape(rows.shape)

    @cached_property
    def T(self) -> DiagonalGrid:  # noqa: N802
        """The transpose."""
        return DiagonalGrid(self.grid.swapaxes(0, 1))

    def to_sparse(self) -> sparse.csr_array:
        """Return the matrix in CSR format."""
        return sparse.block_array([[sparse.diags_array(entries) for entries in row] for row in self.grid], format="csr")

    def astype(self, dtype: Any) -> DiagonalGrid:
        """Return a copy whose entries have `dtype`."""
        return DiagonalGrid(self.grid.astype(dtype))
