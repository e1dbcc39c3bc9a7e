"""Split HMC for a likelihood times a normal prior whose variances differ between chains.

The likelihood is approximated by a quadratic whose Hessian is diagonal apart from one dense block. With each chain's
prior, that gives a Gaussian, whose precision is the mass matrix and whose dynamics are integrated exactly, as in `hmc`.
The prior variances are constant during a trajectory, so the mass matrix may depend on them (Neal, 1996, section 3.2).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..utils.arrays import Array


class BlockQuadratic(NamedTuple):
    """An expansion of a log-likelihood about `origin`. Its accuracy affects only the efficiency of a sampler.

    Attributes
    ----------
    origin, gradient, diagonal : ndarray of shape (parameter,)
        The point of the expansion, and the gradient and the diagonal of the negative Hessian there.
    block_indices : ndarray of shape (block parameter,)
    block : ndarray of shape (block parameter, block parameter)
        The negative Hessian of the parameters at `block_indices`.
    """

    origin: Array
    gradient: Array
    diagonal: Array
    block_indices: Array
    block: Array

    @property
    def linear(self) -> Array:
        """For each parameter w, the b in its log-likelihood b w − `diagonal` w² / 2, with the others at `origin`."""
        return self.gradient + self.diagonal * self.origin


class BlockGaussian:
    """The product of `quadratic` and normal priors with a `(parameter,)` mean and `(chain, parameter)` precisions."""

    def __init__(self, quadratic: BlockQuadratic, prior_mean: Array, prior_precision: Array) -> None:
        self.prior_mean, self.prior_precision = prior_mean, prior_precision
        self.indices = indices = quadratic.block_indices
        self.variance = 1 / (quadratic.diagonal + prior_precision)
        precisions = np.tile(quadratic.block, (len(prior_precision), 1, 1))
        precisions[:, *np.diag_indices(len(indices))] += prior_precision[:, indices]
        # Each is R, with the precision RᵀR. The transposes are in Fortran order, so LAPACK needs no copy.
        self.block_roots = [lapack.dpotrf(precision.T, overwrite_a=True)[0] for precision in precisions]
        origin_gradient = quadratic.gradient - prior_precision * (quadratic.origin - prior_mean)
        self.centre = quadratic.origin + self._multiply_covariance(origin_gradient, self.variance)

    def _apply_roots(self, operation: Callable[..., Array], vectors: Array) -> list[Array]:
        """Apply `operation` to each chain's R and to the block's part of its `(chain, parameter)` `vectors`."""
        return list(map(operation, self.block_roots, vectors[:, self.indices].astype(float, order="C"), strict=True))

    def _multiply_covariance(self, vectors: Array, variance: Array) -> Array:
        """Multiply `(chain, parameter)` `vectors` in place by the covariance. `variance` has their dtype."""
        solutions = self._apply_roots(lambda root, vector: blas.dtrsv(root, blas.dtrsv(root, vector, trans=1)), vectors)
        vectors *= variance
        vectors[:, self.indices] = solutions
        return vectors

    def draw_velocities(self, rng: np.random.Generator) -> Array:
        """Return a `(chain, parameter)` draw of the Gaussian minus its centre."""
        normals = rng.standard_normal(self.variance.shape)
        velocities = normals * np.sqrt(self.variance)
        velocities[:, self.indices] = self._apply_roots(blas.dtrsv, normals)
        return velocities

    def compute_energy(self, points: Array, velocities: Array) -> Array:
        """Return the `(chain,)` kinetic energy minus the log prior density, up to a constant."""
        terms = velocities**2 / self.variance
        terms[:, self.indices] = np.square(self._apply_roots(blas.dtrmv, velocities))
        return (terms.sum(1) + np.vecdot((points - self.prior_mean) ** 2, self.prior_precision)) / 2

    def integrate(
        self, gradient: Callable[[Array], Array], points: Array, velocities: Array, time: float, step_count: int
    ) -> tuple[Array, Array]:
        """Return the points and velocities after `time`, in float32, given the `gradient` of the log-likelihood.

        A step is a half rotation about the centre, a kick by the non-Gaussian part of the force, and a half rotation.
        """
        step_size = time / step_count
        offsets, velocities, centre, precision, weighted_mean, variance = (
            values.astype(np.float32, order="C")
            for values in (
                points - self.centre,
                velocities,
                self.centre,
                self.prior_precision,
                self.prior_precision * (self.prior_mean - self.centre),
                self.variance,
            )
        )

        def rotate(angle: float) -> None:
            cos, sin = math.cos(angle), math.sin(angle)
            blas.srot(offsets.ravel(), velocities.ravel(), cos, sin, overwrite_x=True, overwrite_y=True)

        forces = np.empty_like(offsets)
        for step in range(step_count):
            rotate(step_size if step else step_size / 2)
            np.add(gradient(np.add(centre, offsets, out=forces)), weighted_mean, out=forces)
            forces -= precision * offsets
            accelerations = np.add(self._multiply_covariance(forces, variance), offsets, out=forces)
            blas.saxpy(accelerations.ravel(), velocities.ravel(), a=step_size)
        rotate(step_size / 2)
        return self.centre + offsets, velocities.astype(float)
