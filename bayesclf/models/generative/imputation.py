"""LDA and QDA for rows with missing values.

EM (Dempster, Laird and Rubin, 1977) gives the expected sufficient statistics, from which the hyperparameters are
estimated and predictions are made. Data augmentation (Tanner and Wong, 1987) then imputes the missing values many
times. The posterior is the mixture of the conjugate posteriors given each imputation.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ... import limits
from ...data.encoded import EncodedData
from ...linalg.conditional_normal import impute_draws, impute_means
from ...utils.arrays import Array, compute_gram_matrix, safe_divide
from ...utils.progress import track_progress
from .conjugate_discriminant import ConjugateDiscriminantModel
from .discriminant import DiscriminantModel
from .empirical_bayes import FixedStrengths
from .normal_inverse_wishart import GaussianStatistics

# All of these are empirical, and trade run time against accuracy.
_MAX_EM_ITERATIONS = 200
_EM_TOLERANCE = 0.01  # the largest change of a mean or covariance at convergence, in standard errors
_WARMUP_IMPUTATIONS, _MIN_IMPUTATIONS, _MAX_IMPUTATIONS = 10, 50, 400
_MAX_OPERATIONS = 3e9  # for all imputations: about a second

Imputer = Callable[[Array, Array, Array], tuple[Array, Array | float]]  # with the signature of `impute_means`


class _IncompleteData:
    """The standardised training rows: raw moments of the complete ones, and each class's incomplete ones."""

    def __init__(self, model: DiscriminantModel, rows: EncodedData) -> None:
        rows = model.apply_likelihood_weights(rows)
        if rows.weight is not None and not rows.has_sampling_weights:  # each count of a row is imputed separately
            repeats = np.where(rows.is_incomplete, np.ceil(rows.weight), 1).astype(int)
            n_values = repeats.sum() * len(model.feature_indices)
            limits.check_memory("The repeated rows with missing values", n_values, "Impute the missing values first.")
            rows = replace(rows, weight=rows.weight / repeats)[np.repeat(np.arange(len(rows)), repeats)]
        X = model.standardise_rows(rows)
        self.counts, means, scatter = model.gaussian_statistics
        is_incomplete, class_masks = np.isnan(X).any(1), rows.labels == np.arange(self.counts.size)[:, None]
        self.incomplete_rows = [(X[mask], rows.weights[mask]) for mask in class_masks & is_incomplete]
        self.sums, self.cross_products = np.zeros(means.shape), np.zeros(scatter.shape)
        for (group, member), mask in zip(np.ndindex(self.counts.shape), class_masks & ~is_incomplete, strict=True):
            self.sums[group, member] = rows.weights[mask] @ X[mask]
            self.cross_products[group] += compute_gram_matrix(X[mask], rows.weights[mask])
        self.operations_per_imputation = (is_incomplete.sum() * X.shape[1] + 10 * scatter.size) * (X.shape[1] + 300)

    def compute_statistics(self, location: Array, root: Array, impute: Imputer) -> GaussianStatistics:
        """Return the statistics of all rows, after `impute` has completed them under `location` and `root`."""
        sums, cross_products = self.sums.copy(), self.cross_products.copy()
        precision = root @ root.mT
        for (group, member), (X, weight) in zip(np.ndindex(self.counts.shape), self.incomplete_rows, strict=True):
            imputed, conditional_covariance = impute(X - location[group, member], precision[group], weight)
            imputed += location[group, member]
            sums[group, member] += weight @ imputed
            cross_products[group] += compute_gram_matrix(imputed, weight) + conditional_covariance
        means = safe_divide(sums, self.counts[..., None])
        return GaussianStatistics(self.counts, means, cross_products - sums.mT @ means)


def fit_by_em(base_model: DiscriminantModel, rows: EncodedData, fixed: FixedStrengths) -> ConjugateDiscriminantModel:
    """Alternate between the expected statistics of the training `rows`, and the prior and posterior that they give."""
    data = _IncompleteData(base_model, rows)
    n_rows = data.counts.sum()
    model = ConjugateDiscriminantModel.from_model(base_model, fixed)
    for _ in range(_MAX_EM_ITERATIONS):
        posterior, previous = model.posterior, model.gaussian_statistics
        root = posterior.root * np.sqrt(posterior.dof - posterior.n_features - 1)[:, None, None]  # of E[Σ]
        expected = data.compute_statistics(posterior.location, root, impute_means)
        model = ConjugateDiscriminantModel.from_model(replace(base_model, expected_statistics=expected), fixed)
        changes = expected.means - previous.means, (expected.scatter - previous.scatter) / n_rows
        if max(np.abs(change).max(initial=0) for change in changes) < _EM_TOLERANCE / np.sqrt(n_rows):
            break
    return model


def run_data_augmentation(
    model: ConjugateDiscriminantModel, rows: EncodedData, rng: np.random.Generator
) -> ConjugateDiscriminantModel:
    """Return `model` with `imputations` of the training `rows`, by Gibbs sampling of parameters and missing values."""
    data = _IncompleteData(model, rows)
    n_imputations = int(np.clip(_MAX_OPERATIONS / data.operations_per_imputation, _MIN_IMPUTATIONS, _MAX_IMPUTATIONS))
    hint = "Use fewer columns, or inference='map'."
    limits.check_memory("The imputations", n_imputations * data.cross_products.size, hint)
    chain = [model.gaussian_statistics]
    for _ in track_progress(range(_WARMUP_IMPUTATIONS + n_imputations), "Imputing"):
        (location,), (root,) = model.prior.compute_posterior(chain[-1]).sample(1, rng)
        chain.append(
            data.compute_statistics(location, root, lambda X, precision, _: (impute_draws(X, precision, rng), 0.0))
        )
    return replace(model, imputations=tuple(chain[-n_imputations:]))
