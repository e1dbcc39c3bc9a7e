"""An affine map from the coordinates in which the prior is independent to the coefficients of the design matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..utils.arrays import Array


@dataclass(frozen=True)
class Coupling:
    """The map `coefficients = coordinates @ (I + N) + offset`, where N is sparse and nilpotent, so the Jacobian is 1.

    Attributes
    ----------
    sources, targets, values : ndarray of shape (entries,)
        The row indices, column indices and values of the entries of N.
    size : int
        The number of columns of the design matrix.
    offset : float or ndarray of shape (size,)
        The coefficients at coordinates of 0. It gives a location to the priors whose `mean` must be 0.
    """

    sources: Array
    targets: Array
    values: Array
    size: int
    offset: Any = 0.0

    @classmethod
    def from_matrix(cls, matrix: sparse.sparray, offset: Any = 0.0) -> Coupling | None:
        """Return the map with `matrix` and `offset`, or None if that is the identity."""
        size = matrix.shape[0]
        entries = (matrix - sparse.eye_array(size)).tocoo()
        entries.eliminate_zeros()
        return cls(entries.row, entries.col, entries.data, size, offset) if entries.nnz or np.any(offset) else None

    @classmethod
    def compose(cls, first: Coupling | None, second: Coupling | None) -> Coupling | None:
        """Return the map that applies `first` and then `second`. None is the identity."""
        if not (first and second):
            return first or second
        return cls.from_matrix(first.matrix @ second.matrix, second.apply(np.zeros(first.size) + first.offset))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The matrix I + N."""
        entries = sparse.coo_array((self.values, (self.sources, self.targets)), shape=(self.size, self.size))
        return (sparse.eye_array(self.size) + entries).tocsr()

    def apply(self, coordinates: Array) -> Array:
        """Return the coefficients at `(..., column)` coordinates."""
        return (coordinates.reshape(-1, self.size) @ self.matrix).reshape(coordinates.shape) + self.offset

    def apply_transpose(self, gradients: Array) -> Array:
        """Convert `(..., column)` gradients with respect to the coefficients to those for the coordinates."""
        return (self.matrix @ gradients.reshape(-1, self.size).T).T.reshape(gradients.shape)

    def apply_inverse(self, coefficients: Array) -> Array:
        """Return the coordinates of `(..., column)` coefficients."""
        minus_n = sparse.eye_array(self.size) - self.matrix
        coordinates = series_term = coefficients.reshape(-1, self.size) - self.offset
        while (series_term := series_term @ minus_n).any():  # the series I − N + N² − ... is finite
            coordinates = coordinates + series_term
        return coordinates.reshape(coefficients.shape)

    def apply_symbolic(self, coordinates: Any) -> Any:
        """Return the coefficients at a `(contrast, column)` PyTensor variable."""
        return coordinates.T[self.targets].inc(coordinates.T[self.sources] * self.values[:, None]).T + self.offset
