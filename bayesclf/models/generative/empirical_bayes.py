"""Estimate the hyperparameters of LDA, QDA and naive Bayes from the training rows, and quantify their uncertainty.

A *strength* is a prior sample size: m for the covariance and κ for the class means. Class means are shrunk towards a
common centre. One normal prior would shrink a single strong feature as much as the weak ones, so features that pass
an F test are left unshrunk, and the others are shrunk towards their regression on those.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, gammaln

from ...utils.arrays import Array, safe_divide, softmax
from ...utils.formatting import format_values
from .normal_inverse_wishart import GaussianStatistics

FixedStrengths = tuple[float | None, float | None]  # `covariance_strength` and `mean_strength`; None if estimated
_GRID_EXPONENTS = np.linspace(0, 1, 24)  # of a log-spaced grid of strengths; empirical: run time against accuracy
_MIN_COVARIANCE_STRENGTH, MIN_MEAN_STRENGTH = 0.1, 1e-3  # the grids' lower ends, where shrinkage is negligible
_MAX_UNSHRUNK_FEATURES = 5  # empirical: with more strong features, one normal prior describes them well
_SELECTION_LEVEL = 0.05  # the conventional family-wise error rate, with a Bonferroni correction over the features


@dataclass(frozen=True)
class EstimatedHyperparameters:
    """The estimated hyperparameters other than the two strengths and the target covariance."""

    location: Array  # (class, feature): the prior mean of the class means
    unshrunk_features: Array  # their indices
    variance_strength: float  # of the prior that shrinks each class's variances towards the pooled ones


class MarginalLikelihood:
    """The marginal likelihood of `statistics` under a normal-inverse-Wishart prior, as a function of its strengths.

    For a group of n rows and p features it is proportional to

        Γ_p(ν' / 2) / Γ_p(ν / 2) × |scale|^(ν / 2) / |scale'|^(ν' / 2) × Π_classes (κ / κ')^(p / 2),

    where primes mark the posterior (Murphy, 2007). After whitening by `target_root`, the root of the prior's target,
    one eigendecomposition of the scatter serves every strength. The classes of a group share a centre, which is
    integrated out; a group of one class has its centre at 0. The target is estimated from the same rows, so the grids
    end where a strength would far exceed their number.
    """

    def __init__(self, statistics: GaussianStatistics, target_root: Array) -> None:
        n_classes, self.n_features = statistics.means.shape[-2:]
        eigenvalues, eigenvectors = np.linalg.eigh(target_root.mT @ statistics.scatter @ target_root)
        self.eigenvalues = np.maximum(eigenvalues, 0).reshape(-1, self.n_features)  # (group, feature)
        self.counts = statistics.counts.reshape(-1, n_classes)  # (group, class)
        self.rotation = target_root @ eigenvectors

    def estimate_covariance_strength(self, means: Array, kappa: float, counts: Array, n_variances: int) -> float:
        """Estimate m, where groups of `counts` rows share a target that has `n_variances` estimated variances."""
        grid = _make_log_grid(_MIN_COVARIANCE_STRENGTH, counts.sum() + 10 * self.n_features)[:, None]
        prior_dof = self.n_features + 1 + grid
        posterior_dof = prior_dof + self.counts.sum(1)
        steps = np.arange(self.n_features)
        log_gamma_ratio = gammaln((posterior_dof[..., None] - steps) / 2).sum(2)
        log_gamma_ratio -= gammaln((prior_dof - steps) / 2).sum(1, keepdims=True)
        log_determinant_ratio = prior_dof * self.n_features * np.log(grid) - posterior_dof * np.log(
            grid[..., None] + self.eigenvalues
        ).sum(2)
        _, target_sample_size = compute_pooling_factors(counts, grid, axis=1)
        log_likelihood = (
            (log_gamma_ratio + log_determinant_ratio / 2).sum(1)
            - n_variances / 2 * np.log(target_sample_size[:, 0])  # integrates out the target, by Laplace's method
            - self._compute_mean_penalty(means, grid, np.array([kappa]))
        )
        return _average_strength(grid[:, 0], log_likelihood, counts.mean())

    def estimate_mean_strength(self, means: Array, covariance_strength: float, n_shrunk_features: int) -> float:
        """Estimate κ, for class `means` that differ from their centre in `n_shrunk_features` features."""
        grid = _make_log_grid(MIN_MEAN_STRENGTH, self.counts.mean() + 10 * n_shrunk_features)
        pooling, centre_sample_size = compute_pooling_factors(self.counts, grid[:, None, None], axis=2)
        log_kappa_ratio = (np.log(pooling).sum(2) - np.log(centre_sample_size[..., 0])).mean(1)
        penalty = self._compute_mean_penalty(means, np.array([[covariance_strength]]), grid)
        return _average_strength(grid, log_kappa_ratio * n_shrunk_features / 2 - penalty, self.counts.mean())

    def _compute_mean_penalty(self, means: Array, covariance_strength: Array, kappa: Array) -> Array:
        """Return the part of ν' / 2 × log |scale'| that is due to the differences of `means` from their centre.

        One of `covariance_strength`, of shape (n, 1), and `kappa`, of shape (n,), is a grid; n is 1 for the other.
        """
        n_classes = self.counts.shape[1]
        means = (means @ self.rotation).reshape(-1, n_classes, self.n_features)
        weight = (self.counts * kappa[:, None, None] / (kappa[:, None, None] + self.counts))[..., None]
        if n_classes > 1:
            means = means - (weight.mT @ means) / weight.sum(2, keepdims=True)
        whitened = np.sqrt(weight) * means / np.sqrt(covariance_strength[..., None] + self.eigenvalues)[:, :, None]
        if min(n_classes - 1, self.n_features) <= 1:  # rank one: |I + W Wᵀ| = 1 + |W|²
            log_determinant = np.log1p(np.einsum("...kj,...kj->...", whitened, whitened))
        else:
            gram = whitened @ whitened.mT if n_classes <= self.n_features else whitened.mT @ whitened
            log_determinant = np.linalg.slogdet(gram + np.eye(gram.shape[-1])).logabsdet
        return np.vecdot((self.n_features + 1 + covariance_strength + self.counts.sum(1)) / 2, log_determinant)


def _make_log_grid(lower: float, upper: float) -> Array:
    return lower * (max(upper, 1) / lower) ** _GRID_EXPONENTS


def _average_strength(grid: Array, log_likelihood: Array, class_size: float) -> float:
    """Return the strength s whose shrinkage factor, s / (s + `class_size`), is the posterior mean over `grid`.

    The maximum-likelihood strength is often infinite, which would treat a small difference as known to be 0.
    The hyperprior is flat in the prior standard deviation, which is proportional to s^(-1/2).
    """
    shrinkage = softmax(log_likelihood - np.log(grid) / 2) @ (grid / (grid + class_size))
    return float(class_size * shrinkage / (1 - shrinkage))


def compute_pooling_factors(counts: Array, strength: Array | float, axis: int = 0) -> tuple[Array, Array]:
    """Return each class's shrinkage s / (s + n) towards a shared value, and that value's effective sample size."""
    pooling = strength / (strength + counts)
    return pooling, (pooling * counts).sum(axis, keepdims=True)


def estimate_centre(means: Array, counts: Array, kappa: float) -> Array:
    """Return the precision-weighted mean over classes of the `(class, feature)` `means`."""
    pooling, sample_size = compute_pooling_factors(counts, kappa)
    return safe_divide((pooling * counts * means).sum(0), sample_size[0])


def select_unshrunk_features(means: Array, counts: Array, covariance: Array) -> Array:
    """Return the indices of the few features that separate the classes far better than the rest.

    Forward selection takes the feature with the largest between-class sum of squares given those already taken, and
    compares that with the mean of the remaining features' by an F test.

    Parameters
    ----------
    means : ndarray of shape (n_classes, n_features)
        The class means, relative to the grand mean.
    counts : ndarray of shape (n_classes, 1) or (n_classes, n_features)
        The class sizes.
    covariance : ndarray of shape (n_features, n_features) or (n_features,)
        The within-class covariance, or the variances of independent features.
    """
    n_features = means.shape[1]
    dof = int(np.count_nonzero(counts.reshape(len(means), -1).any(1))) - 1
    if n_features < 3 or dof < 1:
        return np.empty(0, dtype=int)
    residuals, is_matrix = means * np.sqrt(counts), covariance.ndim == 2
    variance = (covariance.diagonal() if is_matrix else covariance).copy()
    remaining = (residuals * (np.linalg.solve(covariance, residuals.T).T if is_matrix else residuals / variance)).sum()
    n_steps = min(_MAX_UNSHRUNK_FEATURES, n_features // 3)
    candidates, n_selected, cholesky_rows = np.zeros(n_steps, dtype=int), 0, np.zeros((n_steps, n_features))
    for step in range(n_steps):
        n_remaining = n_features - step - 1
        critical_value = fdtri(dof, dof * n_remaining, 1 - _SELECTION_LEVEL / n_features)
        sums_of_squares = np.vecdot(residuals.T, residuals.T) / variance
        candidates[step] = best = sums_of_squares.argmax()
        remaining -= sums_of_squares[best]
        if sums_of_squares[best] > critical_value * max(remaining / n_remaining, dof):
            n_selected = step + 1
        elif sums_of_squares[best] < critical_value * dof:
            break
        if is_matrix:  # condition the other features on this one, by a step of a pivoted Cholesky factorisation
            cholesky_rows[step] = (covariance[best] - cholesky_rows[:, best] @ cholesky_rows) / np.sqrt(variance[best])
            residuals = residuals - residuals[:, [best]] * (cholesky_rows[step] / np.sqrt(variance[best]))
            variance -= cholesky_rows[step] ** 2
        variance[best] = np.inf
    return candidates[:n_selected]


def estimate_variance_strength(statistics: GaussianStatistics, target: Array, means: Array, kappa: float) -> float:
    """Estimate how strongly each class's variances shrink towards the `(feature, 1, 1)` pooled `target`.

    `statistics` has a group for each class and feature. `means` is `(class, feature)`, relative to the prior mean.
    """
    counts = statistics.counts[..., 0]
    likelihood = MarginalLikelihood(statistics, target**-0.5)
    return likelihood.estimate_covariance_strength(means[..., None, None], kappa, counts.mean(1), counts.shape[1])


def sample_sd_factors(counts: Array, strength: float, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Draw `(draw, group, feature)` factors on standard deviations, for the uncertainty of their estimated target.

    A log standard deviation that is estimated from n rows has variance 1 / (2 n). Each group inherits that error in
    proportion to its shrinkage. `shape` is the numbers of draws and features.
    """
    pooling, sample_size = compute_pooling_factors(counts, strength)
    return np.exp(rng.standard_normal(shape)[:, None] * pooling / np.sqrt(2 * np.maximum(sample_size, 1)))


def compute_mean_correction_sds(counts: Array, kappa: float) -> tuple[Array, Array]:
    """Return the uncertainty that estimating the prior mean adds to each class mean, in standard deviations.

    The first applies to shrunk features and is shared by the classes. The second applies to unshrunk features.
    """
    pooling, sample_size = compute_pooling_factors(counts, kappa)
    return pooling / np.sqrt(sample_size + 1), np.sqrt(pooling / np.maximum(counts, 1))


def describe_mean_prior(estimated: EstimatedHyperparameters | None, kappa: float, names: list[str]) -> str:
    """Return a description of the prior on the class means of the features `names`, for the report."""
    unshrunk = [] if estimated is None else [names[index] for index in estimated.unshrunk_features]
    exception = f"; those of {format_values(unshrunk)} differ strongly, and are not shrunk" if unshrunk else ""
    return f"Class means have a normal prior around a common centre, equivalent to {kappa:.3g} rows{exception}."
