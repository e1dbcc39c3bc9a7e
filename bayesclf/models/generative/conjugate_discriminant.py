"""LDA and QDA under the normal-inverse-Wishart prior, with hyperparameters estimated by empirical Bayes."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, override

import numpy as np
from scipy.special import digamma

from ...data.encoded import EncodedData
from ...design.design import find_dependent_columns
from ...linalg.conditional_normal import map_missing_patterns
from ...utils.arrays import Array
from ...utils.formatting import format_values
from ...utils.parameters import NamedDraws, Parameters
from ..base import ExactModel, LogProbaFunction, make_no_estimate_error
from ..class_prior import compute_left_out_weights
from .discriminant import DiscriminantModel
from .empirical_bayes import (
    MIN_MEAN_STRENGTH,
    EstimatedHyperparameters,
    FixedStrengths,
    MarginalLikelihood,
    compute_mean_correction_sds,
    describe_mean_prior,
    estimate_centre,
    estimate_variance_strength,
    sample_sd_factors,
    select_unshrunk_features,
)
from .marginal_sampler import DiscriminantMarginalSampler
from .normal_inverse_wishart import (
    GaussianStatistics,
    NormalInverseWishart,
    compute_log_determinant,
    compute_pooled_variance,
    compute_precision_root,
    compute_predictive_log_density,
    compute_squared_distances,
    get_bartlett_dof,
    invert_triangular,
)

# Empirical. Real features have heavier tails than normal ones, which exaggerates the differences between classes, so
# the strengths that are estimated under normality are increased.
_QDA_STRENGTH_FACTOR = 3  # on QDA's covariance strength
_MIN_VARIANCE_STRENGTH = 100  # with which the variances of QDA's targets shrink towards the pooled ones
_MEAN_STRENGTH_INCREASE, _MAX_MEAN_STRENGTH_INCREASE = 0.25, 2  # relative and per feature; absolute, in rows
_MIN_MARGINAL_SAMPLER_FEATURES = 50  # empirical: from here on, drawing covariance matrices dominates the run time


@dataclass(frozen=True)
class ConjugateDiscriminantModel(DiscriminantModel, ExactModel):
    """LDA's covariance is shrunk towards its diagonal, and each of QDA's covariances towards LDA's."""

    strengths: tuple[float, float]  # the prior sample sizes of the covariance and of the means
    target: Array  # the prior mean of the covariance
    estimated: EstimatedHyperparameters | None = None  # if None, the prior is fixed and centred on the grand mean
    imputations: tuple[GaussianStatistics, ...] = ()  # the posterior is the mixture of the posteriors given each

    @classmethod
    def from_model(cls, model: DiscriminantModel, fixed: FixedStrengths, *, estimate_prior: bool = True) -> Self:
        """Add the conjugate prior to `model`. Strengths that are not `fixed` are estimated, or else 1."""
        counts, statistics = model.statistics.counts, model.gaussian_statistics
        pooled_means = statistics.means.reshape(1, len(counts), len(model.feature_indices))
        pooled = GaussianStatistics(counts[None], pooled_means, statistics.scatter.sum(0, keepdims=True))
        variance = compute_pooled_variance(pooled.scatter[0].diagonal(), counts.sum() - (counts > 0).sum())
        strengths, target, estimated = (fixed[0] or 1.0, fixed[1] or 1.0), np.diag(variance), None
        if estimate_prior and len(variance):
            lda_fixed = fixed if model.is_linear or None not in fixed else (None, fixed[1])
            strengths, estimated = _estimate_lda_prior(pooled, variance, lda_fixed)
            if not model.is_linear:
                lda_prior = NormalInverseWishart.from_target(pooled, target, estimated.location, strengths)
                (lda_covariance,) = lda_prior.compute_posterior(pooled).mean_covariance
                strengths, target, estimated = _estimate_qda_prior(
                    statistics, lda_covariance, estimated, strengths, fixed[0]
                )
        return cls(
            model.statistics,
            model.class_prior,
            strengths,
            target,
            estimated,
            expected_statistics=model.expected_statistics,
        )

    @cached_property
    def prior(self) -> NormalInverseWishart:
        """The prior of the means and covariances."""
        location = None if self.estimated is None else self.estimated.location
        return NormalInverseWishart.from_target(self.gaussian_statistics, self.target, location, self.strengths)

    @cached_property
    def posterior(self) -> NormalInverseWishart:
        """The posterior of the means and covariances, given the hyperparameters."""
        return self.prior.compute_posterior(self.gaussian_statistics)

    @override
    def _describe_prior(self) -> str:
        target = "the diagonal of pooled variances" if self.is_linear else "the covariance estimated by LDA"
        return (
            f"The covariance has an inverse Wishart prior centred on {target}, equivalent to {self.strengths[0]:.3g} "
            f"rows. {describe_mean_prior(self.estimated, self.strengths[1], self.get_coords()['term'])} "
            f"{self.class_prior.describe()}"
        )

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        if self.imputations:
            components = rng.integers(len(self.imputations), size=n_draws)
            batches = [
                self.prior.compute_posterior(self.imputations[index]).sample(batch_size, rng)
                for index, batch_size in zip(*np.unique(components, return_counts=True), strict=True)
            ]
            ranks = components.argsort().argsort()
            location, root = (np.concatenate(values)[ranks] for values in zip(*batches, strict=True))
        else:
            location, root = self.posterior.sample(n_draws, rng)
        proportions = self.class_prior.sample_proportions(n_draws, rng)
        return self.add_hyperparameter_uncertainty({"share": proportions, "location": location, "root": root}, rng)

    @override
    def add_hyperparameter_uncertainty(self, draws: Parameters, rng: np.random.Generator) -> Parameters:
        if self.estimated is None:
            return draws
        shift, sd_factor = self._sample_corrections(len(draws["location"]), rng)
        return draws | {"location": draws["location"] + shift, "root": draws["root"] / sd_factor[..., None]}

    def _sample_corrections(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the effect of errors in the prior's estimated mean and target, which `posterior` treats as known.

        Return `(draw, group, class, feature)` shifts of the means and `(draw, group, feature)` factors on the
        standard deviations.
        """
        n_groups, n_classes, n_features = shape = self.posterior.location.shape
        if self.estimated is None:
            return np.zeros((n_draws, *shape)), np.ones((n_draws, n_groups, n_features))
        covariance_strength, kappa = self.strengths
        unshrunk, variance_strength = self.estimated.unshrunk_features, self.estimated.variance_strength
        centre_sd, unshrunk_sd = np.reshape(
            compute_mean_correction_sds(self.statistics.counts, kappa), (2, n_groups, n_classes, 1)
        )
        cholesky, slopes, unshrunk_cholesky = self._correction_factors
        noise = (rng.standard_normal((n_draws, n_features)) @ cholesky).swapaxes(0, 1)[:, :, None]
        shift = centre_sd * (noise - noise[..., unshrunk] @ slopes)
        shift += unshrunk_sd * (rng.standard_normal((n_draws, n_groups, n_classes, len(unshrunk))) @ unshrunk_cholesky)
        group_sizes = self.gaussian_statistics.counts.sum(1, keepdims=True)
        sd_factor = sample_sd_factors(group_sizes, variance_strength, (n_draws, n_features), rng)
        if variance_strength < covariance_strength:  # QDA's target variances are less certain than its correlations
            log_sd_variance = (1 / (group_sizes + variance_strength) - 1 / (group_sizes + covariance_strength)) / 2
            sd_factor *= np.exp(np.sqrt(log_sd_variance) * rng.standard_normal(sd_factor.shape))
        return shift, sd_factor

    @cached_property
    def _correction_factors(self) -> tuple[Array, Array, Array]:
        """Each group's Cholesky factor, its regression on the unshrunk features, and the factor of the fitted part."""
        assert self.estimated is not None
        covariance, unshrunk = self.posterior.mean_covariance, self.estimated.unshrunk_features
        slopes = _compute_regression_slopes(covariance, unshrunk)
        unshrunk_cholesky = np.linalg.cholesky(covariance[:, unshrunk[:, None], unshrunk], upper=True) @ slopes
        return np.linalg.cholesky(covariance, upper=True), slopes, unshrunk_cholesky

    @cached_property
    @override
    def marginal_sampler(self) -> DiscriminantMarginalSampler | None:
        _, n_classes, n_features = self.gaussian_statistics.means.shape
        if self.imputations or n_features < max(_MIN_MARGINAL_SAMPLER_FEATURES, 4 * n_classes):
            return None
        return DiscriminantMarginalSampler(self, self.posterior, self._sample_corrections)

    @override
    def compute_map_estimate(self) -> Parameters:
        return {
            "share": self.class_prior.estimate_proportions()[None],
            "location": self.posterior.location[None],
            "root": self.posterior.mode_root[None],
        }

    @override
    def compute_classical_estimate(self) -> Parameters:
        """Return the class means and the unbiased covariances, or raise if one is singular."""
        counts, means, scatter = self.gaussian_statistics
        dof = counts.sum(1) - counts.shape[1]
        for group, matrix in enumerate(scatter):
            group_name = "the classes" if self.is_linear else f"class {self.classes.tolist()[group]!r}"
            if dof[group] < max(len(matrix), 1e-9):
                raise make_no_estimate_error(
                    f"there are too few rows in {group_name} for a covariance of {len(matrix)} columns"
                )
            constant = np.flatnonzero(matrix.diagonal() < 1e-24 * dof[group])
            singular = constant if len(constant) or not len(matrix) else find_dependent_columns(matrix)
            if len(singular):
                names = format_values(self.schema.get_encoded_names(self.feature_indices[singular]))
                raise make_no_estimate_error(
                    f"the covariance is singular, since within {group_name} {names} is constant or determined by the "
                    "other columns"
                )
        root = compute_precision_root(scatter / dof[:, None, None])
        return {"share": self.class_prior.estimate_proportions(0)[None], "location": means[None], "root": root[None]}

    @override
    def make_exact_predictive_function(self) -> LogProbaFunction:
        posterior, log_proportions = self.posterior, np.log(self.class_prior.estimate_proportions())[:, None]

        def compute_log_joint(X: Array, observed: Any, root: Array) -> Array:
            log_density = compute_predictive_log_density(
                squared_distance=compute_squared_distances(X, posterior.location[..., observed], root),
                log_determinant=compute_log_determinant(root)[:, None, None],
                dof=posterior.dof[:, None, None] - (posterior.n_features - X.shape[1]),
                kappa=posterior.kappa[..., None],
                n_features=X.shape[1],
            )
            return log_density.reshape(len(log_proportions), len(X)) + log_proportions

        return partial(self._evaluate_marginally, compute_log_joint, posterior.root)

    @override
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        X = self.standardise_rows(rows)
        weight = compute_left_out_weights(self.apply_likelihood_weights(rows), len(self.classes))
        weight = weight.reshape(*self.posterior.kappa.shape, len(rows))

        def evaluate_pattern(members: Array, observed: Array) -> Array:
            marginal = self.posterior.compute_marginal(observed)
            return marginal.compute_loo_log_density(X[members[:, None], observed], weight[..., members])

        log_density = (
            map_missing_patterns(evaluate_pattern, X)
            if rows.has_missing
            else self.posterior.compute_loo_log_density(X, weight)
        )
        return log_density.reshape(len(self.classes), len(rows)) + self.class_prior.compute_loo_log_proportions(rows)

    @override
    def _compute_mean_discriminants(self, parameters: Parameters | None) -> tuple[Array, Array]:
        """Without `parameters`, use E[inv(Σ)] = ν R Rᵀ and E[μᵀ inv(Σ) μ] = ν |location R|² + p / κ."""
        if parameters is not None:
            return super()._compute_mean_discriminants(parameters)
        posterior, fixed = self.posterior, self.class_prior.fixed
        root = posterior.root * np.sqrt(posterior.dof[0])
        whitened = posterior.location @ root
        log_proportions = digamma(self.class_prior.counts + 1) if fixed is None else np.log(fixed)
        quadratic_form = np.vecdot(whitened, whitened) + posterior.n_features / posterior.kappa
        return log_proportions - quadratic_form / 2, whitened @ root.mT

    @override
    def _add_prior(self) -> tuple[Any, Any, Any]:
        """Use the Bartlett decomposition, since `pm.Wishart` does not take fractional degrees of freedom."""
        import pymc as pm

        prior, n_features = self.prior, self.prior.n_features
        diagonal = pm.math.sqrt(pm.ChiSquared("bartlett_diagonal", get_bartlett_dof(prior.dof, n_features)))
        bartlett = pm.math.zeros(prior.scale.shape)[:, *np.diag_indices(n_features)].set(diagonal)
        if n_features > 1:
            off_diagonal = pm.Normal("bartlett_above", shape=(len(prior.scale), n_features * (n_features - 1) // 2))
            bartlett = bartlett[:, *np.triu_indices(n_features, 1)].set(off_diagonal)
        root = pm.Deterministic("root", pm.math.matmul(prior.root, bartlett))
        cholesky = pm.math.solve_triangular(root, pm.math.eye(n_features), lower=False, b_ndim=2).mT
        mean_cholesky = cholesky[:, None] / np.sqrt(self.strengths[1])
        return (
            pm.MvNormal("location", mu=prior.location, chol=mean_cholesky, shape=prior.location.shape),
            root,
            cholesky,
        )

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        bartlett = invert_triangular(self.prior.root) @ parameters["root"]
        return {
            "location": NamedDraws(parameters["location"]),
            "bartlett_diagonal": NamedDraws(bartlett.diagonal(axis1=-2, axis2=-1) ** 2),
            "bartlett_above": NamedDraws(bartlett[..., *np.triu_indices(self.prior.n_features, 1)]),
        }

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        return self.prior.compute_log_density(parameters["location"], parameters["root"])


def _compute_regression_slopes(covariance: Array, predictors: Array) -> Array:
    """Return the `(..., predictor, feature)` slopes of the regression of every feature on the indices `predictors`."""
    return np.linalg.solve(covariance[..., predictors[:, None], predictors], covariance[..., predictors, :])


def _estimate_lda_prior(
    pooled: GaussianStatistics, variance: Array, fixed: FixedStrengths
) -> tuple[tuple[float, float], EstimatedHyperparameters]:
    """Estimate LDA's strengths that are not `fixed`, and the prior mean. The target is the diagonal `variance`."""
    (counts,), (means,), (scatter,) = pooled
    covariance_strength, kappa = fixed
    unshrunk, fitted_means = np.empty(0, dtype=int), np.zeros(means.shape)
    if covariance_strength is None or kappa is None:
        likelihood = MarginalLikelihood(pooled, np.diag(variance**-0.5))
        covariance_strength = covariance_strength or likelihood.estimate_covariance_strength(
            means, kappa or MIN_MEAN_STRENGTH, pooled.counts.sum(1), len(variance)
        )
        if kappa is None:
            covariance = (scatter + np.diag(covariance_strength * variance)) / (counts.sum() + covariance_strength)
            if len(unshrunk := select_unshrunk_features(means, counts[:, None], covariance)):
                fitted_means = means[:, unshrunk] @ _compute_regression_slopes(covariance, unshrunk)
            n_shrunk = len(variance) - len(unshrunk)
            kappa = likelihood.estimate_mean_strength(means - fitted_means, covariance_strength, n_shrunk)
            kappa += min(_MEAN_STRENGTH_INCREASE * len(variance) * kappa, _MAX_MEAN_STRENGTH_INCREASE)
    location = fitted_means + estimate_centre(means - fitted_means, counts[:, None], kappa)
    return (covariance_strength, kappa), EstimatedHyperparameters(location, unshrunk, covariance_strength)


def _estimate_qda_prior(
    statistics: GaussianStatistics,
    lda_covariance: Array,
    lda_estimated: EstimatedHyperparameters,
    lda_strengths: tuple[float, float],
    fixed_strength: float | None,
) -> tuple[tuple[float, float], Array, EstimatedHyperparameters]:
    """Return QDA's strengths, targets and other hyperparameters.

    Each class's target has LDA's correlations, and the class's variances shrunk towards LDA's. With a
    `fixed_strength` for the covariance, the target is `lda_covariance` itself.
    """
    lda_strength, kappa = lda_strengths
    if fixed_strength is not None:
        return (fixed_strength, kappa), lda_covariance, replace(lda_estimated, variance_strength=fixed_strength)
    counts, lda_variance = statistics.counts, lda_covariance.diagonal()
    means = statistics.means[:, 0] - lda_estimated.location
    sum_of_squares = statistics.scatter.diagonal(axis1=1, axis2=2)
    by_feature = GaussianStatistics(
        np.broadcast_to(counts, means.shape)[..., None], means[..., None, None], sum_of_squares[..., None, None]
    )
    variance_strength = estimate_variance_strength(by_feature, lda_variance[:, None, None], means, kappa)
    target_strength = max(variance_strength, _MIN_VARIANCE_STRENGTH)  # the draws keep the uncertainty of the smaller
    sd_ratio = np.sqrt(
        (sum_of_squares / lda_variance + target_strength) / (np.maximum(counts - 1, 0) + target_strength)
    )
    target = lda_covariance * sd_ratio[:, :, None] * sd_ratio[:, None]
    likelihood = MarginalLikelihood(statistics, compute_precision_root(target))
    strength = likelihood.estimate_covariance_strength(means[:, None], kappa, counts[:, 0], len(lda_variance))
    # A class's target carries no more information than the other classes' rows and LDA's prior.
    strength = min(_QDA_STRENGTH_FACTOR * strength, counts.sum() - counts.mean() + lda_strength)
    return (strength, kappa), target, replace(lda_estimated, variance_strength=variance_strength)
