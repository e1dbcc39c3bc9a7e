"""Sample what the summaries and intervals of LDA and QDA need, without drawing covariance matrices.

The standard Wishart distribution is invariant under rotation. So for a Wishart matrix W and orthonormal columns Q,
W Q has the distribution of Q T Tᵀ + (I − Q Qᵀ) Z Tᵀ, where T is a small Bartlett factor and Z is standard normal.
A draw then takes O(p) random numbers for p features, instead of O(p²).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from ...data.encoded import EncodedData
from ...utils.arrays import Array
from ...utils.parameters import Parameters, flatten_draws
from ..base import LogProbaFunction, PosteriorSampler
from .discriminant import DiscriminantModel
from .normal_inverse_wishart import (
    NormalInverseWishart,
    compute_log_determinant,
    get_bartlett_dof,
    invert_triangular,
    sample_bartlett_factor,
)


@dataclass(frozen=True)
class DiscriminantMarginalSampler(PosteriorSampler):
    """Draws in which each summary row and each row's probabilities have their marginal posterior, but not jointly.

    They have `share`, `location` and `variance`, and either LDA's `slope` or the components of QDA's distances.
    """

    model: DiscriminantModel
    posterior: NormalInverseWishart
    # Draws the shifts of the means and the factors on the standard deviations, for the estimated hyperparameters.
    sample_corrections: Callable[[int, np.random.Generator], tuple[Array, Array]]

    @property
    @override
    def draw_size(self) -> int:
        return 6 * self.posterior.location.size  # an upper bound

    @cached_property
    def _scale_cholesky(self) -> Array:
        """The upper Cholesky factor of the posterior's scale matrix."""
        return invert_triangular(self.posterior.root)

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        """Draw the means from their matrix-t marginal, and each variance from its scaled inverse chi-squared one."""
        posterior = self.posterior
        n_groups, n_classes, n_features = posterior.location.shape
        marginal_dof = posterior.dof - n_features
        mixing = invert_triangular(sample_bartlett_factor(marginal_dof + n_classes, n_classes, n_draws, rng)).mT
        whitened = mixing @ rng.standard_normal((n_draws, n_groups, n_classes, n_features))
        deviations = _multiply_by_group(whitened, self._scale_cholesky) / np.sqrt(posterior.kappa)[..., None]
        chi_square = rng.chisquare((marginal_dof + 1)[:, None], (n_draws, n_groups, n_features))
        shift, sd_factor = self.sample_corrections(n_draws, rng)
        draws = {
            "share": self.model.class_prior.sample_proportions(n_draws, rng),
            "location": posterior.location + deviations + shift,
            "variance": posterior.scale.diagonal(axis1=1, axis2=2) / chi_square * sd_factor**2,
        }
        if self.model.is_linear:
            slope = self._sample_slopes(whitened[:, 0], draws["location"][:, 0] / sd_factor, rng)
            return draws | {"slope": slope / sd_factor}
        return draws | {"shift": shift[:, :, 0], "sd_factor": sd_factor} | self._sample_distance_terms(n_draws, rng)

    def _sample_slopes(self, whitened: Array, means: Array, rng: np.random.Generator) -> Array:
        """Draw inv(Σ) times the `(draw, class, feature)` `means`, given the class means' `whitened` deviations D.

        Given D, inv(Σ) = R G W G Rᵀ, for the posterior's root R, G = (I + Dᵀ D)^(-1/2) and a standard Wishart W.
        """
        root, n_classes = self.posterior.root, whitened.shape[1]
        eigenvalues, eigenvectors = np.linalg.eigh(whitened @ whitened.mT)
        directions = eigenvectors.mT @ whitened
        update = ((1 + eigenvalues) ** -0.5 - 1) / eigenvalues

        def multiply_by_g(vectors: Array) -> Array:
            return vectors + (vectors @ directions.mT * update[:, None]) @ directions

        basis, coordinates = np.linalg.qr(multiply_by_g(_multiply_by_group(means[:, None], root)[:, 0]).mT)
        bartlett = sample_bartlett_factor(self.posterior.dof[0] + n_classes, n_classes, len(whitened), rng)
        noise = rng.standard_normal(basis.shape)
        wishart_product = (basis @ (bartlett - basis.mT @ noise) + noise) @ (bartlett.mT @ coordinates)
        return _multiply_by_group(multiply_by_g(wishart_product.mT)[:, None], root.mT)[:, 0]

    def _sample_distance_terms(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        """Draw the `(draw, class)` terms of QDA's log density, whose distribution is the same for every row.

        They are the whitened precision along the row's direction, the log determinant of the root, and the whitened
        error of the mean: its component along that direction, and its squared length orthogonal to it.
        """
        posterior, shape = self.posterior, (n_draws, len(self.posterior.dof))
        chi_square = rng.chisquare(
            get_bartlett_dof(posterior.dof, posterior.n_features), (*shape, posterior.n_features)
        )
        return {
            "precision": chi_square[..., -1],
            "log_determinant": np.log(chi_square).sum(2) / 2 + compute_log_determinant(posterior.root),
            "parallel_error": rng.standard_normal(shape) / np.sqrt(posterior.kappa[:, 0]),
            "orthogonal_error": rng.chisquare(posterior.n_features - 1, shape) / posterior.kappa[:, 0],
        }

    @override
    def compute_summary_draws(self, parameters: Parameters) -> Array:
        discriminants = _compute_discriminants(parameters) if self.model.is_linear else None
        return flatten_draws(self.model.label_draws(parameters, discriminants))

    @override
    def make_interval_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        if self.model.is_linear:
            return self.model.make_discriminant_function(*_compute_discriminants(parameters))
        functions = [self._make_class_function(parameters, index) for index in range(len(self.model.classes))]

        def compute_log_joint(rows: EncodedData) -> Array:
            X = self.model.standardise_rows(rows)
            return np.stack([function(X) for function in functions], axis=1)

        return compute_log_joint

    def _make_class_function(self, parameters: Parameters, class_index: int) -> Callable[[Array], Array]:
        """Return a function from standardised rows to QDA's `(draw, row)` log joint density with one class.

        The corrections turn a row's deviation y from the mean into y + δ y − shift, for δ = 1 / sd_factor − 1. Its
        squared whitened length is expanded to first order in δ and the shift, plus the pure second-order terms.
        """
        draws = {name: values[:, class_index] for name, values in parameters.items()}
        location, root = self.posterior.location[class_index, 0], self.posterior.root[class_index]
        delta = 1 / draws["sd_factor"] - 1
        shift = draws["shift"] * (1 + delta)
        coefficients = np.hstack([2 * delta, -2 * shift, delta**2 * np.vecdot(root, root)])
        squared_shift = np.square(shift @ root).sum(1, keepdims=True)
        log_determinant = draws["log_determinant"] + np.log1p(delta).sum(1)
        constant = np.log(draws["share"]) + log_determinant - draws["orthogonal_error"] / 2

        def compute_log_joint(X: Array) -> Array:
            deviations = X - location
            whitened = deviations @ root
            gradient = whitened @ root.T
            corrections = coefficients @ np.hstack([gradient * deviations, gradient, deviations**2]).T
            length = np.sqrt(np.maximum(np.vecdot(whitened, whitened) + corrections + squared_shift, 0))
            distance = np.sqrt(draws["precision"])[:, None] * length + draws["parallel_error"][:, None]
            return constant[:, None] - distance**2 / 2

        return compute_log_joint


def _compute_discriminants(draws: Parameters) -> tuple[Array, Array]:
    """Return LDA's constants and slopes."""
    return np.log(draws["share"]) - np.vecdot(draws["location"][:, 0], draws["slope"]) / 2, draws["slope"]


def _multiply_by_group(vectors: Array, matrices: Array) -> Array:
    """Multiply `(draw, group, class, feature)` vectors by each group's matrix, in one product for all draws."""
    by_group = vectors.swapaxes(0, 1)
    return (by_group.reshape(len(matrices), -1, vectors.shape[3]) @ matrices).reshape(by_group.shape).swapaxes(0, 1)
