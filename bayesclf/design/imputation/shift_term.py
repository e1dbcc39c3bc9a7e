"""The term that Laplace's method adds to a regression's log-likelihood when it integrates out a covariate model."""

from typing import Any, NamedTuple

import numpy as np

from ...utils.arrays import Array

_TRUST_RADIUS_SQUARED = 8  # plus the variance of G, so that the radius lies beyond the bulk of the posterior


class ShiftTerm(NamedTuple):
    """|G|² / 2, for the gradient G = `base` + shift in the covariate model's standardised coefficients.

    The quadratic expansion holds only near the joint mode. Far from it, the term would overstate what the covariate
    model can gain, and create a spurious mode. It therefore grows logarithmically above `limit`, which lies beyond the
    bulk of the posterior.

    Attributes
    ----------
    base : ndarray of shape (direction,)
    mode_norm : float
        |G| at the point of the expansion.
    variance : float, optional
        The trace of the posterior covariance of G. By default the number of directions, which is about its upper bound.
    """

    base: Array
    mode_norm: float = 0.0
    variance: float | None = None

    @property
    def limit(self) -> float:
        """The value above which the term is not quadratic."""
        variance = len(self.base) if self.variance is None else self.variance
        return float(self.mode_norm + np.sqrt(_TRUST_RADIUS_SQUARED + variance)) ** 2 / 2

    def evaluate(self, shift: Any, math: Any = np) -> tuple[Any, Any]:
        """Return the term and its gradient for `(..., direction)` `shift`. `math` is NumPy or `pytensor.tensor`."""
        gradient = self.base + shift
        quadratic = (gradient**2).sum(-1) / 2
        excess = math.maximum(quadratic / self.limit, 1)
        return math.minimum(quadratic, self.limit) + self.limit * math.log(excess), gradient / excess[..., None]
