"""The covariate model's coefficients θ when a feature is missing in most rows.

The labels of the incomplete rows then determine a combination of θ and the regression's coefficients β far better than
either. Alternating maximisation converges slowly along that ridge, and the expansion in `likelihood.incomplete` needs
a `damping` D of θ, which omits variance. Both are solved by the blocks of the joint Laplace approximation. With Σ the
covariance of β given θ, H the information of θ given β, and J = ∂²log p / ∂θ ∂β,

    K = H − J Σ Jᵀ    is the marginal information of θ, and
    B = J Σ           is the slope of β in θ.

Newton's step on the profile posterior of θ is K⁻¹ times the gradient. The features alone have the information F, which
is a close lower bound on K. The covariance of β is then Σ + Bᵀ F⁻¹ B (Murphy and Topel, 1985), of which the damped
posterior lacks Bᵀ (F⁻¹ − (F + D)⁻¹) B.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ..data.encoded import Dataset
from ..design.imputation.estimation import compute_damping_fractions, compute_observed_fractions, sum_log_posterior
from ..design.imputation.objective import OutcomeLikelihood, compute_observed_information
from ..models.glm.likelihood.builder import build_likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.marginal_mode import MarginalMode
from ..utils.arrays import Array, compute_covariance_root
from ..utils.parameters import Parameters

# The lower bound on the observed fraction of the information, relative to the smallest observed fraction of a feature.
# It only keeps the Monte Carlo error of importance sampling from making the information singular.
_MIN_INFORMATION_RATIO = 0.25


class ProfileStep(NamedTuple):
    """The result of one expansion of the joint posterior.

    Attributes
    ----------
    increment : ndarray of shape (θ,)
        Newton's step.
    squared_distance : float
        Its squared length in marginal posterior sds.
    variance_root : ndarray of shape (θ, β)
        R such that `R.T @ R` is the covariance that the damping omits.
    """

    increment: Array
    squared_distance: float
    variance_root: Array


def compute_profile_step(
    model: RegressionModel, dataset: Dataset, filled_dataset: Dataset, mode: MarginalMode, outcome: OutcomeLikelihood
) -> ProfileStep:
    """Expand the joint posterior at `mode`, that of β given θ. `filled_dataset` lacks no group-level value."""
    covariate_model = model.design.covariate_model
    assert covariate_model is not None
    min_fraction = _MIN_INFORMATION_RATIO * compute_observed_fractions(filled_dataset).min()
    sums = sum_log_posterior(covariate_model, filled_dataset, outcome)
    unlabelled_sums = sum_log_posterior(covariate_model, filled_dataset, None)

    size = len(covariate_model.coefficients)
    unstandardised = replace(covariate_model, loading_matrix=np.eye(size), base_shift=np.zeros(size))
    likelihood = build_likelihood(replace(model.design, covariate_model=unstandardised), model.family, dataset)
    shift = likelihood.compute_covariate_shift(mode.coefficients.reshape(1, -1), True)
    assert shift is not None
    slopes = mode.multiply_covariance(shift.jacobian)

    information = compute_observed_information(sums, min_fraction) - slopes @ shift.jacobian.T
    feature_information = compute_observed_information(unlabelled_sums, min_fraction)
    ratios, directions = eigh(information, feature_information)
    increment = directions / np.maximum(ratios, 1) @ (sums.gradient @ directions)  # K is at least F

    damping = compute_damping_fractions(covariate_model, filled_dataset) * sums.complete_information
    omitted_covariance = np.linalg.inv(feature_information) - np.linalg.inv(feature_information + damping)
    variance_root = compute_covariance_root(omitted_covariance) @ slopes
    return ProfileStep(increment, float(increment @ sums.gradient), variance_root)


def add_covariate_variance(variance_root: Array, draws: Parameters, rng: np.random.Generator) -> Parameters:
    """Add centred normal noise with the covariance `variance_root.T @ variance_root` to the coefficients."""
    noise = rng.standard_normal((len(draws["beta"]), len(variance_root))) @ variance_root
    return draws | {"beta": draws["beta"] + (noise - noise.mean(0)).reshape(draws["beta"].shape)}
