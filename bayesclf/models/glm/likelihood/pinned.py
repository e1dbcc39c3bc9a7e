"""The log-likelihood of a design without an intercept, in the form that maximum likelihood needs."""

from typing import Any

import numpy as np

from ....design.design import Design
from ....inference.target import Derivatives
from ....utils.arrays import Array
from .complete import BaseLikelihood


class PinnedLikelihood(BaseLikelihood):
    """The dense log-likelihood `inner` minus β₀² / 2, for the coefficients β₀ of its first column, which is 0.

    The maximum has the same value and the same other coefficients, but is unique. The methods are as in `Likelihood`.
    """

    def __init__(self, inner: Any) -> None:
        super().__init__(inner.family, inner.n_columns, inner.n_dense, inner.max_abs_value)
        self.inner, self.is_pinned = inner, np.arange(self.n_contrasts * self.n_columns) % self.n_columns == 0

    def logp(self, points: Array) -> Array:
        """Return the penalised log-likelihood at each of the `(point, parameter)` `points`."""
        return self.inner.logp(points) - points**2 @ self.is_pinned / 2

    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        """Return `logp(points)`, with their mean gradient and, if requested, negative Hessian."""
        values, gradient, hessian = self.inner.compute_derivatives(points, with_hessian)
        return Derivatives(
            values - points**2 @ self.is_pinned / 2,
            gradient - points.mean(0) * self.is_pinned,
            hessian + np.diag(self.is_pinned) if with_hessian else None,
        )

    def compute_gram(self) -> Array:
        """Return the Gram matrix of `inner`, in which the first column is not aliased."""
        return self.inner.compute_gram() + np.diag(self.is_pinned[: self.n_columns])

    def drop_columns(self, columns: Array) -> PinnedLikelihood:
        """Return the likelihood without these design columns."""
        return PinnedLikelihood(self.inner.drop_columns(columns))


def pin_absent_intercept(likelihood: Any, design: Design) -> Any:
    """Return `likelihood`, as a `PinnedLikelihood` if `design` has no intercept."""
    return likelihood if design.has_intercept else PinnedLikelihood(likelihood)
