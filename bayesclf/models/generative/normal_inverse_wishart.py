"""The normal-inverse-Wishart distribution: the conjugate prior of LDA, QDA and naive Bayes.

Leading axes are independent groups. A group has one covariance and one or more classes: LDA is one group, QDA has one
for each class, and naive Bayes has one for each class and feature. A `root` is the upper-triangular matrix R for which
R Rᵀ is the inverse of a covariance or scale matrix, so that `x @ root` whitens x.

The formulas are those of Murphy (2007), Conjugate Bayesian analysis of the Gaussian distribution, extended to several
means that share a covariance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import inv, solve
from scipy.special import gammaln

from ...utils.arrays import Array

_VARIANCE_PSEUDO_COUNT = 0.1  # rows with variance 1; empirical: keeps a pooled variance positive with little bias
_BLOCK_WIDTH = 32  # columns of a root per matrix product; empirical: trades skipped zeros against call overhead


class GaussianStatistics(NamedTuple):
    """The sufficient statistics of standardised features."""

    counts: Array  # (..., class)
    means: Array  # (..., class, feature)
    scatter: Array  # (..., feature, feature): the sum of outer products of deviations from the class means


def invert_triangular(upper: Array) -> Array:
    """Invert a stack of upper-triangular matrices."""
    return 1 / upper if upper.shape[-1] <= 1 else inv(upper, assume_a="upper triangular", check_finite=False)


def compute_precision_root(covariance: Array) -> Array:
    """Return the upper-triangular R for which R Rᵀ is the inverse of `covariance`."""
    cholesky = np.sqrt(covariance) if covariance.shape[-1] <= 1 else np.linalg.cholesky(covariance, upper=True)
    return invert_triangular(cholesky)


def compute_log_determinant(root: Array) -> Array:
    """Return log |root|, which is -log |covariance| / 2."""
    return np.log(root.diagonal(axis1=-2, axis2=-1)).sum(-1)


def compute_pooled_variance(sum_of_squares: Array, dof: Array) -> Array:
    """Return the within-class variance of standardised features, regularised to be positive."""
    return (sum_of_squares + _VARIANCE_PSEUDO_COUNT) / (np.maximum(dof, 0) + _VARIANCE_PSEUDO_COUNT)


def compute_squared_distances(X: Array, location: Array, root: Array) -> Array:
    """Return the `(..., class, row)` squared Mahalanobis distances of the rows of `X` from `location`.

    The rows are whitened once for each group: |z - c|² = |z|² - 2 c·z + |c|², relative to the first class's mean.
    """
    whitened = np.empty((*root.shape[:-1], len(X)))
    for start in range(0, X.shape[1], _BLOCK_WIDTH):  # in blocks, to skip most zeros of the triangular root
        stop = start + _BLOCK_WIDTH
        np.matmul(root[..., :stop, start:stop].mT, X.T[:stop], out=whitened[..., start:stop, :])
    centres = location @ root
    whitened -= centres[..., 0, :, None]
    squared_norms = np.einsum("...jn,...jn->...n", whitened, whitened)[..., None, :]
    if location.shape[-2] == 1:
        return squared_norms
    centres = centres - centres[..., :1, :]
    return np.maximum(squared_norms - 2 * centres @ whitened + np.vecdot(centres, centres)[..., None], 0)


def compute_predictive_log_density(
    squared_distance: Array, log_determinant: Array, dof: Array, kappa: Array, n_features: int
) -> Array:
    """Return the log density of the multivariate Student-t predictive distribution.

    With p features, c = κ / (κ + 1), and the squared distance d² and root R of the scale matrix, the density is
    Γ((ν + 1) / 2) / Γ((ν + 1 - p) / 2) × (c / π)^(p / 2) × |R| × (1 + c d²)^(-(ν + 1) / 2).
    """
    ratio = kappa / (kappa + 1)
    constant = gammaln((dof + 1) / 2) - gammaln((dof + 1 - n_features) / 2) + n_features / 2 * np.log(ratio / np.pi)
    return constant + log_determinant - (dof + 1) / 2 * np.log1p(squared_distance * ratio)


def get_bartlett_dof(dof: Array, size: int) -> Array:
    """Return the degrees of freedom of the squared diagonal of an upper-triangular Bartlett factor."""
    return np.asarray(dof)[..., None] - np.arange(size)[::-1]


def sample_bartlett_factor(dof: Array, size: int, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw upper-triangular matrices A for which A Aᵀ is Wishart(`dof`, I), by the Bartlett decomposition."""
    factor = np.zeros((n_draws, *np.shape(dof), size, size))
    factor[..., *np.triu_indices(size, 1)] = rng.standard_normal((*factor.shape[:-2], size * (size - 1) // 2))
    factor[..., *np.diag_indices(size)] = np.sqrt(rng.chisquare(get_bartlett_dof(dof, size), factor.shape[:-1]))
    return factor


@dataclass(frozen=True)
class NormalInverseWishart:
    """Σ ~ InverseWishart(`dof`, `scale`), and each class mean ~ Normal(`location`, Σ / `kappa`)."""

    location: Array  # (..., class, feature)
    kappa: Array  # (..., class)
    scale: Array  # (..., feature, feature)
    dof: Array  # (...,)

    @classmethod
    def from_target(
        cls, statistics: GaussianStatistics, target: Array, location: Array | None, strengths: tuple[float, float]
    ) -> Self:
        """Return the prior for `statistics` with E[Σ] = `target`, and means centred on `location` or else 0.

        `strengths` are the prior sample sizes m of the covariance and κ of the means: ν = p + 1 + m.
        """
        covariance_strength, mean_strength = strengths
        return cls(
            location=np.zeros(statistics.means.shape) if location is None else location.reshape(statistics.means.shape),
            kappa=np.full(statistics.counts.shape, mean_strength),
            scale=np.full(statistics.scatter.shape, covariance_strength * target),
            dof=np.full(statistics.counts.shape[:-1], statistics.means.shape[-1] + 1 + covariance_strength),
        )

    @property
    def n_features(self) -> int:
        """The dimension p."""
        return self.location.shape[-1]

    @cached_property
    def root(self) -> Array:
        """The root of `scale`."""
        return compute_precision_root(self.scale)

    @property
    def mean_covariance(self) -> Array:
        """E[Σ] = scale / (ν - p - 1)."""
        return self.scale / (self.dof - self.n_features - 1)[..., None, None]

    @property
    def _determinant_power(self) -> Array:
        """The power of |Σ|^(-1/2) in the joint density: ν + p + 1 + the number of classes."""
        return self.dof + self.n_features + 1 + self.kappa.shape[-1]

    @property
    def mode_root(self) -> Array:
        """The root of Σ at the joint mode of the means and Σ."""
        return self.root * np.sqrt(self._determinant_power)[..., None, None]

    def compute_posterior(self, statistics: GaussianStatistics) -> Self:
        """Return the posterior given `statistics`.

        With class counts n and the differences d of the class means from `location`: κ' = κ + n, ν' = ν + sum(n),
        location' = location + d n / κ', and scale' = scale + scatter + sum(d dᵀ n κ / κ').
        """
        kappa = self.kappa + statistics.counts
        data_weight = (statistics.counts / kappa)[..., None]
        differences = statistics.means - self.location
        return type(self)(
            location=self.location + data_weight * differences,
            kappa=kappa,
            scale=self.scale
            + statistics.scatter
            + (differences * data_weight * self.kappa[..., None]).mT @ differences,
            dof=self.dof + statistics.counts.sum(-1),
        )

    def compute_marginal(self, features: Array) -> Self:
        """Return the marginal distribution of the means and covariance of the indices in `features`."""
        return type(self)(
            location=self.location[..., features],
            kappa=self.kappa,
            scale=self.scale[..., features[:, None], features],
            dof=self.dof - (self.n_features - len(features)),
        )

    def sample(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return draws of the class means and of the root of Σ, with the draw as a new first axis."""
        root = self.root @ sample_bartlett_factor(self.dof, self.n_features, n_draws, rng)
        noise = rng.standard_normal((n_draws, *self.location.shape)) / np.sqrt(self.kappa)[..., None]
        if self.n_features <= 1:
            return self.location + noise @ invert_triangular(root), root
        return self.location + solve(root.mT, noise.mT, assume_a="lower triangular", check_finite=False).mT, root

    def compute_log_density(self, location: Array, root: Array) -> Array:
        """Return each draw's log density over the means and covariances of all groups, up to a constant."""
        whitened = (location - self.location) @ root
        trace_term = ((self.scale @ root) * root).sum((-2, -1))
        mean_term = (self.kappa * np.vecdot(whitened, whitened)).sum(-1)
        by_group = self._determinant_power * compute_log_determinant(root) - (trace_term + mean_term) / 2
        return by_group.reshape(len(root), -1).sum(1)

    def compute_loo_log_density(self, X: Array, left_out_weight: Array) -> Array:
        """Return the `(..., class, row)` predictive log density of each row of `X`, after removing it from the data.

        Removing the `(..., class, row)` weight w is a rank-one downdate of the scale by w κ / (κ - w) d dᵀ, for the
        row's difference d from its class mean. The Sherman-Morrison formula and the matrix determinant lemma then
        give the new distances and determinant without another factorisation.
        """
        whitened = (X[..., None, :, :] - self.location[..., None, :]) @ self.root[..., None, :, :]
        kappa = self.kappa[..., None] - left_out_weight
        kappa_ratio = self.kappa[..., None] / kappa  # removal moves a class mean away from the row by this factor
        direction = (whitened * (left_out_weight > 0)[..., None]).sum(-3, keepdims=True)
        downdate = (left_out_weight * kappa_ratio).sum(-2, keepdims=True)
        determinant_ratio = 1 - downdate * np.vecdot(direction, direction)
        correction = downdate * np.vecdot(whitened, direction) ** 2 / determinant_ratio
        return compute_predictive_log_density(
            squared_distance=kappa_ratio**2 * (np.vecdot(whitened, whitened) + correction),
            log_determinant=compute_log_determinant(self.root)[..., None, None] - np.log(determinant_ratio) / 2,
            dof=self.dof[..., None, None] - left_out_weight.sum(-2, keepdims=True),
            kappa=kappa,
            n_features=self.n_features,
        )
