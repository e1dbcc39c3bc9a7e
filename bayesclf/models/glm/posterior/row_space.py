"""Dimension reduction for a normal prior and fewer rows than columns.

The likelihood depends only on the coefficients' component in the row space of the design matrix. The orthogonal
component is independent of it and keeps its prior, so it can be drawn exactly.
"""

from collections.abc import Callable

import numpy as np

from ....utils.arrays import Array
from ..likelihood.complete import Likelihood
from ..prior.joint import JointPrior
from .permuted_likelihood import PermutedLikelihood


def project_to_row_space(
    likelihood: Likelihood, prior: JointPrior, rng: np.random.Generator | None
) -> tuple[PermutedLikelihood, Callable[[Array], Array]]:
    """Reduce the coefficients to their coordinates in a basis of the row space, orthonormal in units of `prior.scale`.

    Returns
    -------
    projected : PermutedLikelihood
        The likelihood and prior of those coordinates.
    to_coefficients : callable
        Maps points of `projected` to `(draw, contrast, column)` coefficients. It draws the orthogonal component from
        the prior with `rng` or, if that is None, sets it to its mode.
    """
    basis, triangle = np.linalg.qr((likelihood.design.dense * prior.scale).T)
    projected_prior = JointPrior.from_normal(prior.mean / prior.scale @ basis, np.ones(len(triangle)))

    def to_coefficients(points: Array) -> Array:
        coordinates = points.reshape(-1, len(triangle))
        shape = (len(coordinates), len(basis))
        standardised = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        standardised += prior.mean / prior.scale
        standardised += (coordinates - standardised @ basis) @ basis.T
        return (standardised * prior.scale).reshape(len(points), -1, len(basis))

    return PermutedLikelihood.from_likelihood(likelihood.with_design(triangle.T), projected_prior), to_coefficients
