"""Naive Bayes: Gaussian, discrete and count features, which are independent within each class.

A Gaussian feature has a one-dimensional normal-inverse-Wishart prior in each class, and a discrete feature a
Dirichlet(1) prior. See Murphy (2012), Machine Learning: A Probabilistic Perspective, section 3.5.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self, override

import numpy as np

from ...data.encoded import EncodedData
from ...data.pymc_data import PyMCData
from ...data.sparse import convert_to_dense
from ...exceptions import DataError
from ...utils.arrays import Array, multiply_few_rows, sample_dirichlet, sum_log1p
from ...utils.formatting import format_values
from ...utils.parameters import NamedDraws, Parameters
from ..base import ExactModel, LogProbaFunction, make_no_estimate_error
from ..class_prior import ClassPrior, compute_left_out_weights
from .discrete_features import DiscreteFeatures
from .distributions import Distribution, compute_nonzero_moments, get_measurement_distributions
from .empirical_bayes import (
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
from .multinomial import LOG_ZERO, MultinomialFeatures
from .normal_inverse_wishart import (
    GaussianStatistics,
    NormalInverseWishart,
    compute_pooled_variance,
    compute_predictive_log_density,
)

_GAUSSIAN_DIMS, _DISCRETE_DIMS, _COUNT_DIMS = ("outcome", "term"), ("outcome", "level"), ("outcome", "count_term")


@dataclass(frozen=True)
class NaiveBayesModel(ExactModel):
    """Naive Bayes with conjugate priors.

    The parameters are the class proportions `share`, the standardised `location` and `variance` of the Gaussian
    features, the `frequency` of each category of the discrete features and, if there are multinomial features, the
    `count_share` of each.
    """

    class_prior: ClassPrior
    strengths: tuple[float, float] = (1.0, 1.0)  # the prior sample sizes of the variances and of the means
    estimated: EstimatedHyperparameters | None = None  # if None, the prior is fixed and centred on the grand mean
    distributions: Array | None = None  # (encoded,); None in the files of releases that had no `distribution`
    pseudo_count: float | None = None  # of the multinomial features; None for the default

    def fit_prior(self, fixed: FixedStrengths, *, estimate_prior: bool = True) -> Self:
        """Return the model with the `fixed` strengths. The others are estimated, or else 1."""
        if not estimate_prior or not len(self.gaussian_indices):
            return replace(self, strengths=(fixed[0] or 1.0, fixed[1] or 1.0))
        strengths, estimated = _estimate_prior(self.gaussian_statistics, self.target, fixed)
        return replace(self, strengths=strengths, estimated=estimated)

    @cached_property
    def column_distributions(self) -> Array:
        """The `Distribution` of each encoded column."""
        return get_measurement_distributions(self.statistics) if self.distributions is None else self.distributions

    @cached_property
    def gaussian_indices(self) -> Array:
        """The indices of the Gaussian features among the encoded columns. They include the hurdle features."""
        return np.flatnonzero(np.isin(self.column_distributions, [Distribution.GAUSSIAN, Distribution.HURDLE]))

    @cached_property
    def _is_hurdle(self) -> Array:
        """The mask of the Gaussian features whose zeros are modelled only by `discrete`."""
        return self.column_distributions[self.gaussian_indices] == Distribution.HURDLE

    def _list_columns(self, *distributions: Distribution) -> list[Hashable]:
        is_selected = np.isin(self.column_distributions[self.schema.numeric_indices], distributions)
        return list(compress(self.schema.numeric_names, is_selected))

    @property
    @override
    def presence_columns(self) -> list[Hashable]:
        return self._list_columns(Distribution.PRESENCE, Distribution.COUNT_PRESENCE)

    @property
    @override
    def count_columns(self) -> list[Hashable]:
        return self._list_columns(Distribution.MULTINOMIAL, Distribution.COUNT_PRESENCE)

    @cached_property
    def discrete(self) -> DiscreteFeatures:
        """The categorical and Bernoulli features."""
        return DiscreteFeatures(self.statistics, self.column_distributions)

    @cached_property
    def multinomial(self) -> MultinomialFeatures | None:
        """The count features, if there are any."""
        indices = np.flatnonzero(self.column_distributions == Distribution.MULTINOMIAL)
        return MultinomialFeatures(self.statistics, indices, self.pseudo_count) if len(indices) else None

    @cached_property
    def gaussian_statistics(self) -> GaussianStatistics:
        """The statistics of the standardised Gaussian features, with a group for each class and feature."""
        statistics, features = self.statistics, self.gaussian_indices
        counts, sd = statistics.encoded_counts[:, features], statistics.sd[features]
        means = (statistics.means - statistics.shifted_mean)[:, features]
        squares = statistics.sum_squared_deviations[:, features]
        if (is_hurdle := self._is_hurdle).any():
            counts[:, is_hurdle], nonzero_means, squares[:, is_hurdle] = compute_nonzero_moments(
                statistics, features[is_hurdle]
            )
            means[:, is_hurdle] = nonzero_means - statistics.centre[features[is_hurdle]]
        means, sum_of_squares = means / sd * (counts > 0), squares / sd**2
        return GaussianStatistics(counts[..., None], means[..., None, None], sum_of_squares[..., None, None])

    @cached_property
    def target(self) -> Array:
        """The prior mean of the variances: the `(feature, 1, 1)` pooled variances."""
        counts, _, scatter = self.gaussian_statistics
        return compute_pooled_variance(scatter.sum(0), (counts.sum(0) - (counts > 0).sum(0))[..., None])

    @cached_property
    def prior(self) -> NormalInverseWishart:
        """The prior of the Gaussian features."""
        location = None if self.estimated is None else self.estimated.location
        return NormalInverseWishart.from_target(self.gaussian_statistics, self.target, location, self.strengths)

    @cached_property
    def posterior(self) -> NormalInverseWishart:
        """The posterior of the Gaussian features, given the hyperparameters."""
        return self.prior.compute_posterior(self.gaussian_statistics)

    @override
    def describe(self) -> tuple[str, str]:
        gaussian = (
            "Variances have an inverse gamma prior centred on the pooled variance, equivalent to "
            f"{self.strengths[0]:.3g} rows. "
            f"{describe_mean_prior(self.estimated, self.strengths[1], self.get_coords()['term'])} "
        )
        discrete = "The frequencies of a discrete column have a Dirichlet(1) prior in each class. "
        if self._is_hurdle.any():
            names = format_values(self.schema.get_encoded_names(self.gaussian_indices[self._is_hurdle]))
            gaussian += f"The means and variances of {names} are those of the nonzero values. "
        prior = (gaussian if len(self.gaussian_indices) else "") + (discrete if self.discrete.counts.size else "")
        if self.multinomial:
            prior += self.multinomial.describe_prior()
        return "naive Bayes (columns independent within each class)", prior + self.class_prior.describe()

    @override
    def get_coords(self) -> dict[str, Any]:
        get_names = self.schema.get_encoded_names
        return {
            "outcome": self.classes.tolist(),
            "term": get_names(self.gaussian_indices),
            "level": self.discrete.get_category_names(),
        } | ({"count_term": get_names(self.multinomial.indices)} if self.multinomial else {})

    def _to_original_scale(self, location: Any, variance: Any) -> dict[str, NamedDraws]:
        """Convert standardised moments, as NumPy arrays or PyTensor variables."""
        sd, centre = self.statistics.sd[self.gaussian_indices], self.statistics.centre[self.gaussian_indices]
        return {
            "mean": NamedDraws(location * sd + centre, _GAUSSIAN_DIMS),
            "sd": NamedDraws(variance**0.5 * sd, _GAUSSIAN_DIMS),
        }

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        return {
            "share": NamedDraws(parameters["share"], ("outcome",)),
            **self._to_original_scale(parameters["location"], parameters["variance"]),
            "frequency": NamedDraws(parameters["frequency"], _DISCRETE_DIMS),
        } | ({"count_share": NamedDraws(parameters["count_share"], _COUNT_DIMS)} if self.multinomial else {})

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        location, root = self.posterior.sample(n_draws, rng)
        gamma_draws = rng.standard_gamma(self.discrete.counts + 1, (n_draws, *self.discrete.counts.shape))
        draws = {
            "share": self.class_prior.sample_proportions(n_draws, rng),
            "location": location[..., 0, 0],
            "variance": root[..., 0, 0] ** -2,
            "frequency": self.discrete.normalise_by_feature(gamma_draws),
        }
        if self.multinomial:
            draws["count_share"] = sample_dirichlet(self.multinomial.concentration, n_draws, rng)
        return self.add_hyperparameter_uncertainty(draws, rng)

    @override
    def add_hyperparameter_uncertainty(self, draws: Parameters, rng: np.random.Generator) -> Parameters:
        if self.estimated is None:
            return draws
        counts, unshrunk = self.gaussian_statistics.counts[..., 0], self.estimated.unshrunk_features
        n_draws, n_classes, n_features = draws["location"].shape
        centre_sd, unshrunk_sd = compute_mean_correction_sds(counts, self.strengths[1])
        shift = centre_sd * rng.standard_normal((n_draws, 1, n_features))
        shift[..., unshrunk] = unshrunk_sd[:, unshrunk] * rng.standard_normal((n_draws, n_classes, len(unshrunk)))
        variance = draws["variance"] * sample_sd_factors(counts, self.strengths[0], (n_draws, n_features), rng) ** 2
        return draws | {"location": draws["location"] + shift * np.sqrt(variance), "variance": variance}

    @override
    def compute_map_estimate(self) -> Parameters:
        return {
            "share": self.class_prior.estimate_proportions()[None],
            "location": self.posterior.location[None, ..., 0, 0],
            "variance": self.posterior.mode_root[None, ..., 0, 0] ** -2,
            "frequency": self.discrete.normalise_by_feature(self.discrete.counts + 1)[None],
        } | (_normalise_counts(self.multinomial.concentration) if self.multinomial else {})

    @override
    def compute_classical_estimate(self) -> Parameters:
        """Return the class means, unbiased variances and relative frequencies, or raise if one is undefined."""
        counts, means, scatter = self.gaussian_statistics
        dof, sum_of_squares = counts[..., 0] - 1, scatter[..., 0, 0]
        for class_index, feature in np.argwhere((dof <= 0) | (sum_of_squares < 1e-24 * dof)):
            raise make_no_estimate_error(
                f"{self.get_coords()['term'][feature]!r} does not vary within class "
                f"{self.classes.tolist()[class_index]!r}"
            )
        if self.discrete.counts.size:
            for class_index, category in np.argwhere(self.discrete.sum_by_feature(self.discrete.counts) == 0):
                raise make_no_estimate_error(
                    f"class {self.classes.tolist()[class_index]!r} has no observed values from which to estimate the "
                    f"frequency of {self.get_coords()['level'][category]!r}"
                )
        if self.multinomial and (empty := self.classes[~self.multinomial.totals.any(1)].tolist()):
            raise make_no_estimate_error(f"every multinomial column is zero in class {empty[0]!r}")
        return {
            "share": self.class_prior.estimate_proportions(0)[None],
            "location": means[None, ..., 0, 0],
            "variance": (sum_of_squares / dof)[None],
            "frequency": self.discrete.normalise_by_feature(self.discrete.counts)[None],
        } | (_normalise_counts(self.multinomial.totals) if self.multinomial else {})

    def _standardise_rows(self, rows: EncodedData) -> tuple[Array, Array]:
        """Return the Gaussian features with 0 for missing values, and a broadcastable indicator of observed ones."""
        X = self.statistics.standardise_rows(rows, self.gaussian_indices)
        if self._is_hurdle.any():  # a zero is omitted from the Gaussian likelihood, as a missing value is
            X[(self.schema.expand_rows(rows, self.gaussian_indices) == 0) & self._is_hurdle] = np.nan
        elif rows.is_complete:
            return X, np.ones((1, X.shape[1]))
        return np.nan_to_num(X), 1.0 - np.isnan(X)

    def _make_discrete_function(self, proportions: Array, frequency: Array) -> LogProbaFunction:
        """Return a function to the `(draw × class, row)` log joint probability of class and discrete features."""
        log_proportions = np.log(proportions).reshape(-1, 1)
        if not frequency.size:
            return lambda rows: log_proportions
        compute_log_density = self.discrete.make_log_density_function(frequency)
        return lambda rows: compute_log_density(rows) + log_proportions

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Expand each normal log density as a polynomial in x, so that matrix products evaluate all draws."""
        proportions = parameters["share"]
        discrete_function = self._make_discrete_function(proportions, parameters["frequency"])
        location, variance = (parameters[name].reshape(proportions.size, -1) for name in ("location", "variance"))
        linear, quadratic = location / variance, -0.5 / variance
        constant = -0.5 * (location * linear + np.log(variance))
        count_function = self.multinomial and self.multinomial.make_log_density_function(parameters["count_share"])
        has_zero_frequency = not parameters["frequency"].all() or (
            count_function and not parameters["count_share"].all()
        )

        def compute_log_joint(rows: EncodedData) -> Array:
            X, is_observed = self._standardise_rows(rows)
            log_joint = multiply_few_rows(linear, X.T) + constant @ is_observed.T + discrete_function(rows)
            log_joint += multiply_few_rows(quadratic, np.square(X, out=X).T)
            if count_function:
                log_joint += count_function(rows)
            if has_zero_frequency:
                log_joint[log_joint < LOG_ZERO * 1e-10] = -np.inf
                if np.isinf(log_joint).all(0).any():
                    raise DataError(
                        "With unsmoothed frequencies a row is impossible in every class, since each class lacks one "
                        "of its values. Use the default, inference='auto', whose prior handles this."
                    )
            return log_joint.reshape(*proportions.shape, len(rows))

        return compute_log_joint

    @override
    def make_exact_predictive_function(self) -> LogProbaFunction:
        """Multiply Student-t densities, each (1 + z²)^(-(ν + 1) / 2) times its value at the mode."""
        posterior = self.posterior
        location, root, kappa = posterior.location[..., 0, 0], posterior.root[..., 0, 0], posterior.kappa[..., 0]
        log_density_at_mode = compute_predictive_log_density(np.zeros(1), np.log(root), posterior.dof, kappa, 1)
        inverse_scale, exponent = root * np.sqrt(kappa / (kappa + 1)), (posterior.dof + 1) / 2
        mean_frequency = self.discrete.normalise_by_feature(self.discrete.counts + 1)
        discrete_function = self._make_discrete_function(self.class_prior.estimate_proportions(), mean_frequency)

        def compute_log_joint(rows: EncodedData) -> Array:
            X, is_observed = self._standardise_rows(rows)
            X = np.asfortranarray(X)
            log_kernel, z = np.empty((len(location), len(rows))), np.empty_like(X)
            for index in range(len(location)):  # by class, in place
                np.subtract(X, location[index], out=z)
                z *= inverse_scale[index] * is_observed
                log_kernel[index] = -_sum_log_kernels(z, exponent[index])
            if self.multinomial:
                log_kernel += self.multinomial.compute_predictive_log_density(rows)
            return log_kernel + log_density_at_mode @ is_observed.T + discrete_function(rows)

        return compute_log_joint

    @override
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        weight = compute_left_out_weights(self.apply_likelihood_weights(rows), len(self.classes))
        X, is_observed = self._standardise_rows(rows)
        by_feature = self.posterior.compute_loo_log_density(
            X.T[..., None], (weight[:, None] * is_observed.T)[:, :, None]
        )
        log_joint = (by_feature[:, :, 0] * is_observed.T).sum(1) + self.class_prior.compute_loo_log_proportions(rows)
        if self.discrete.counts.size:
            log_joint += self.discrete.compute_loo_log_density(rows, weight)
        if self.multinomial:
            log_joint += self.multinomial.compute_predictive_log_density(rows, weight)
        return log_joint

    @override
    def get_traced_names(self) -> list[str]:
        return [name for name, shape in self.get_parameter_shapes().items() if shape[-1]]

    @override
    def convert_trace(self, trace: Parameters, rng: np.random.Generator) -> Parameters:
        """Add the parameters of size 0, which the PyMC model omits."""
        return {
            name: trace.get(name, np.empty((len(trace["share"]), *shape)))
            for name, shape in self.get_parameter_shapes().items()
        }

    @override
    def apply_likelihood_weights(self, rows: EncodedData) -> EncodedData:
        return self.class_prior.rescale_weights(rows, self.statistics)

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        X, is_observed = self._standardise_rows(rows)
        data = {"X": X, "seen": np.broadcast_to(is_observed, X.shape)} if len(self.gaussian_indices) else {}
        if self.multinomial:
            counts, missing = self.multinomial.encode(rows)
            if missing is not None:
                raise DataError("model_ accepts no missing value in a multinomial column. Use predict_proba_draws.")
            data["counts"] = convert_to_dense(counts)
        return data | (
            {"indicators": convert_to_dense(self.discrete.encode(rows))} if self.discrete.counts.size else {}
        )

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        import pymc as pm

        strength, kappa = self.strengths
        log_joint = pm.math.zeros((data["label"].shape[0], 1)) + self.class_prior.add_to_pymc_model(
            self.statistics.counts
        )
        if len(self.gaussian_indices):
            scale = strength * self.target[:, 0, 0] / 2
            variance = pm.InverseGamma("variance", 1 + strength / 2, scale, dims=_GAUSSIAN_DIMS)
            location = pm.Normal(
                "location", self.prior.location[..., 0, 0], (variance / kappa) ** 0.5, dims=_GAUSSIAN_DIMS
            )
            for name, (values, dims) in self._to_original_scale(location, variance).items():
                pm.Deterministic(name, values, dims=dims)
            log_densities = pm.logp(pm.Normal.dist(location, variance**0.5), data["X"][:, None])
            log_joint += (log_densities * data["seen"][:, None]).sum(2)
        if self.discrete.counts.size:
            # Normalised Gamma(1) variables are Dirichlet(1), so one variable serves every discrete feature.
            mass = pm.Exponential("mass", 1, dims=_DISCRETE_DIMS)
            feature = np.repeat(np.arange(len(self.discrete.offsets) - 1), np.diff(self.discrete.offsets))
            totals = mass @ (feature[:, None] == np.arange(feature[-1] + 1)).astype(float)
            frequency = pm.Deterministic("frequency", mass / totals[:, feature], dims=_DISCRETE_DIMS)
            log_joint += pm.math.dot(data["indicators"], pm.math.log(frequency).T)
        if self.multinomial:
            concentration = np.full(self.multinomial.totals.shape, self.multinomial.pseudo_counts)
            count_share = pm.Dirichlet("count_share", concentration, dims=_COUNT_DIMS)
            log_joint += pm.math.dot(data["counts"], pm.math.log(count_share).T)
        data.observe_joint(log_joint)

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        frequency, sizes = parameters["frequency"], np.diff(self.discrete.offsets)
        totals = rng.standard_gamma(sizes, (*frequency.shape[:2], len(sizes)))  # independent of the data
        return {
            "location": NamedDraws(parameters["location"], _GAUSSIAN_DIMS),
            "variance": NamedDraws(parameters["variance"], _GAUSSIAN_DIMS),
            "mass": NamedDraws(frequency * np.repeat(totals, sizes, axis=2), _DISCRETE_DIMS),
        }

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        location, variance = (parameters[name][..., None, None] for name in ("location", "variance"))
        log_prior = self.prior.compute_log_density(location, variance**-0.5)
        if self.multinomial:
            log_prior += np.log(parameters["count_share"]).sum(1) @ (self.multinomial.pseudo_counts - 1)
        return log_prior


def _sum_log_kernels(z: Array, exponents: Array) -> Array:
    """Return Σ e log(1 + z²) for each row of `z`. The `exponents` e are equal if no training value was missing."""
    if len(exponents) and not np.ptp(exponents) and np.isfinite(sums := sum_log1p(np.square(z).T)).all():
        return exponents[0] * sums
    return np.log1p(np.square(z)) @ exponents


def _normalise_counts(counts: Array) -> Parameters:
    """Return the one draw of `count_share` that is in proportion to the `(class, feature)` `counts`."""
    return {"count_share": (counts / counts.sum(1, keepdims=True))[None]}


def _estimate_prior(
    statistics: GaussianStatistics, target: Array, fixed: FixedStrengths
) -> tuple[tuple[float, float], EstimatedHyperparameters]:
    """Estimate the strengths that are not `fixed`: that of the means under pooled variances, then the variances'."""
    counts, means = statistics.counts[..., 0], statistics.means[..., 0, 0]
    variance_strength, kappa = fixed
    unshrunk = np.empty(0, dtype=int)
    if kappa is None:
        unshrunk = select_unshrunk_features(means, counts, target[:, 0, 0])
        shrunk = np.delete(np.arange(len(target)), unshrunk)
        pooled = GaussianStatistics(counts.T[shrunk], means.T[shrunk, :, None], statistics.scatter.sum(0)[shrunk])
        kappa = MarginalLikelihood(pooled, target[shrunk] ** -0.5).estimate_mean_strength(
            pooled.means, 1.0, len(shrunk)
        )
    location = np.tile(estimate_centre(means, counts, kappa), (len(means), 1))
    location[:, unshrunk] = means[:, unshrunk]
    variance_strength = variance_strength or estimate_variance_strength(statistics, target, means - location, kappa)
    return (variance_strength, kappa), EstimatedHyperparameters(location, unshrunk, variance_strength)
