"""The influence of extreme outliers, and of the prior, on a regression's coefficients."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.encoded import Dataset, EncodedData
from ..data.outliers import Outliers, find_outlier_rows
from ..inference.importance import compute_power_scaling_sensitivity
from ..models.glm.likelihood.builder import build_in_memory_likelihood, build_likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.marginal_mode import find_marginal_mode
from ..models.glm.posterior.permuted_likelihood import PermutedLikelihood
from ..results.fit import Posterior
from ..utils.arrays import Array, safe_divide

_SENSITIVITY_THRESHOLD = 0.05  # ArviZ's, for power-scaling
_NOISE_FACTOR = 4  # empirical: the largest of a few hundred null sensitivities is under this multiple of their median
_NOISE_QUANTITY_COUNT = 20  # estimates that median to within about 20%
_MAX_PRIOR_FRACTION = 0.5  # above it, the prior contributes more precision than the data
_DRAW_COUNT = 1000  # estimates a variance to within about 5%
_FLAT_PRIOR_SDS = 30  # in posterior sds: such a prior adds about 0.1% to the precision


def assess_outlier_rows(
    model: RegressionModel, dataset: Dataset, outliers: dict[int, Outliers], max_iter: int
) -> tuple[Dataset, float]:
    """Fit `model` without the outlier rows, and score their labels under that fit.

    Parameters
    ----------
    outliers : dict
        The outliers of each numeric feature, keyed by the feature's index in the model frame.
    max_iter : int
        The maximum number of Newton iterations.

    Returns
    -------
    inlier_rows : Dataset
        The rows of `dataset` that contain no outlier.
    label_probability : float
        The joint predictive probability of all excluded labels, under the Laplace approximation. A value near 1
        means that those rows are already classified correctly, so they have little influence on the coefficients.
    """
    design = model.design
    inlier_rows = dataset.map_partitions(lambda rows: rows[~find_outlier_rows(outliers, design.apply_transforms(rows))])
    outlier_rows = dataset.map_partitions(lambda rows: rows[find_outlier_rows(outliers, design.apply_transforms(rows))])
    likelihood = PermutedLikelihood.from_likelihood(build_likelihood(design, model.family, inlier_rows), model.prior)
    mode = find_marginal_mode(likelihood, model.statistics.counts, max_iter, approximate=True)
    points, _ = mode.draw_laplace(_DRAW_COUNT, np.random.default_rng(0))
    coefficients = likelihood.to_coefficients(points).reshape(points.shape)
    return inlier_rows, float(np.exp(build_likelihood(design, model.family, outlier_rows).logp(coefficients)).mean())


def compute_prior_sensitivity(model: RegressionModel, posterior: Posterior, rows: EncodedData) -> pd.DataFrame:
    """Return the frame of `prior_sensitivity`, with a row for each row of the summary of `posterior`."""
    prior = replace(model.prior, cut_points=None)  # or else `likelihood` would include their prior, as a potential
    likelihood = PermutedLikelihood.from_likelihood(build_in_memory_likelihood(model.design, model.family, rows), prior)
    prior_fractions = _compute_prior_fractions(model, posterior, likelihood)
    is_hyperparameter, draws = posterior.parameter_table.is_hyperparameter, posterior.summary_draws
    prior_fractions = np.r_[prior_fractions, np.full(is_hyperparameter.sum(), np.nan)]
    is_fixed = is_hyperparameter & (np.ptp(draws, axis=(0, 1)) == 0)  # the Laplace approximation does not vary scales
    log_likelihoods = likelihood.likelihood.logp(posterior.parameters["beta"].reshape(posterior.n_samples, -1))
    log_priors = model.compute_log_prior(posterior.parameters)
    sensitivities = [
        compute_power_scaling_sensitivity(draws, log_density.reshape(posterior.shape))
        for log_density in (log_priors, log_likelihoods)
    ]
    prior_sensitivity, likelihood_sensitivity = np.where(is_fixed, np.nan, np.nan_to_num(sensitivities))
    # Power-scaling varies only the top level of a hierarchical prior, so it misses shrinkage by an estimated scale.
    is_shrunk = (prior_fractions > _MAX_PRIOR_FRACTION) & is_hyperparameter.any()
    threshold = max(_SENSITIVITY_THRESHOLD, _NOISE_FACTOR * _estimate_sensitivity_noise(draws, log_priors))
    is_flagged = (prior_sensitivity >= threshold) | is_shrunk
    has_conflict = (likelihood_sensitivity >= _SENSITIVITY_THRESHOLD) & ~is_shrunk
    diagnosis = np.where(has_conflict, "prior and data pull apart", "the data say little; the prior decides")
    columns = {
        "prior": prior_sensitivity,
        "likelihood": likelihood_sensitivity,
        "prior_share": prior_fractions,
        "flagged": is_flagged,
        "diagnosis": np.where(is_flagged, diagnosis, ""),
    }
    return pd.DataFrame(columns, posterior.summary_index)


def _estimate_sensitivity_noise(draws: Array, log_priors: Array) -> float:
    """Return the median sensitivity of `(chain, draw, quantity)` draws to the log priors of unrelated draws.

    This Monte Carlo error is proportional to the sd of `log_priors`, which grows with the number of factors and groups.
    """
    unrelated = np.roll(log_priors.ravel(), log_priors.size // 2).reshape(draws.shape[:2])
    return float(
        np.median(np.nan_to_num(compute_power_scaling_sensitivity(draws[..., :_NOISE_QUANTITY_COUNT], unrelated)))
    )


def _compute_prior_fractions(model: RegressionModel, posterior: Posterior, likelihood: PermutedLikelihood) -> Array:
    """Return 1 - (posterior variance) / (variance under a flat prior) for each reported coefficient.

    The second variance is that of the Laplace approximation at the posterior mean. Random effects and splines are part
    of the model that defines the other coefficients, so their priors keep their scale.
    """
    beta = posterior.parameters["beta"]
    points = likelihood.to_points(beta)
    _, quadratic = likelihood.compute_quadratic(points.mean(0, keepdims=True))
    penalised_columns = np.r_[:0, *(columns for term, columns in model.design.term_slices if term.is_penalised)]
    prior_sds = []
    for prior, values in zip(likelihood.priors, likelihood.split_points(points), strict=True):
        is_penalised = prior.columns[0] in penalised_columns
        sd = np.sqrt((values**2).mean()) if is_penalised else _FLAT_PRIOR_SDS * values.std(0).max()
        prior_sds.append(np.full(len(prior.columns), sd))
    z = np.random.default_rng(0).standard_normal((_DRAW_COUNT, points.shape[1]))
    flat_prior_draws = likelihood.to_coefficients(
        likelihood.build_noncentring(quadratic, prior_sds).map_standard_normal(z)
    )
    flat_prior_variances = model.compute_summary_derivatives(beta.mean(0), flat_prior_draws).var(0)
    posterior_variances = posterior.summary_draws[..., : len(flat_prior_variances)].var((0, 1))
    return np.clip(1 - safe_divide(posterior_variances, flat_prior_variances, fill_value=1), 0, 1)
