"""Discriminant analysis: Gaussian classes with one shared covariance (LDA) or a covariance each (QDA).

This module has the likelihood, the predictions and the LKJ prior. `conjugate_discriminant` has the default prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, override

import numpy as np

from ...data.encoded import EncodedData
from ...data.pymc_data import PyMCData, check_complete_rows
from ...linalg.conditional_normal import map_missing_patterns
from ...utils.arrays import Array, log_sum_exp
from ...utils.parallel import parallel_fill, split_rows
from ...utils.parameters import NamedDraws, Parameters
from ..base import LogProbaFunction, PyMCModel
from ..class_prior import ClassPrior
from .normal_inverse_wishart import (
    GaussianStatistics,
    compute_log_determinant,
    compute_precision_root,
    compute_squared_distances,
    invert_triangular,
)

# The prior of `prior="lkj"` is weakly informative for standardised features.
LKJ_ETA = 2.0  # the shape of the prior on correlations (Lewandowski, Kurowicka and Joe, 2009)
LKJ_SCALE = 2.5  # of the normal priors on the means and the half-normal priors on the standard deviations
_MIN_DRAWS_PER_FEATURE = 10  # empirical: from here on, expanding QDA's quadratic forms is faster than whitening


@dataclass(frozen=True)
class DiscriminantModel(PyMCModel):
    """Gaussian classes over the standardised features that are not constant.

    The parameters are the class proportions `share`, and the `location` and `root` of each group of classes that
    share a covariance, as in `normal_inverse_wishart`.
    """

    class_prior: ClassPrior
    expected_statistics: GaussianStatistics | None = field(default=None, kw_only=True)  # from EM, if rows have NaN

    @property
    def is_linear(self) -> bool:
        """Whether the classes share a covariance."""
        return self.statistics.statistics_type == "pooled scatter"

    @cached_property
    def feature_indices(self) -> Array:
        """The indices of the modelled features among the encoded columns."""
        return self.schema.non_reference_indices[self.statistics.is_varying[self.schema.non_reference_indices]]

    @cached_property
    def gaussian_statistics(self) -> GaussianStatistics:
        """The sufficient statistics of the standardised features, by group."""
        if self.expected_statistics is not None:
            return self.expected_statistics
        statistics, features, scatter = self.statistics, self.feature_indices, self.statistics.scatter
        assert scatter is not None
        if len(features) < len(statistics.shift):
            scatter = scatter[:, features[:, None], features]
        sd, counts = statistics.sd[features], statistics.counts.reshape(len(scatter), -1)
        means = (statistics.means - statistics.shifted_mean)[:, features] / sd * (statistics.counts > 0)[:, None]
        return GaussianStatistics(counts, means.reshape(*counts.shape, len(features)), scatter / (sd * sd[:, None]))

    def standardise_rows(self, rows: EncodedData) -> Array:
        """Return the `(row, feature)` standardised features, with NaN for missing values."""
        return self.statistics.standardise_rows(rows, self.feature_indices)

    @override
    def describe(self) -> tuple[str, str]:
        if self.is_linear:
            return "linear discriminant analysis (Gaussian classes with one shared covariance)", self._describe_prior()
        return "quadratic discriminant analysis (Gaussian classes with a covariance each)", self._describe_prior()

    def _describe_prior(self) -> str:
        return (
            f"On standardised columns, correlations have an LKJ({LKJ_ETA:g}) prior, standard deviations a "
            f"HalfNormal({LKJ_SCALE:g}) and class means a Normal(0, {LKJ_SCALE:g}). {self.class_prior.describe()}"
        )

    @override
    def describe_missing_values(self) -> str:
        return "Missing values were treated as missing at random, and integrated out under the Gaussian model."

    @override
    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        _, means, scatter = self.gaussian_statistics
        return {"share": self.classes.shape, "location": means.shape, "root": scatter.shape}

    @override
    def get_coords(self) -> dict[str, Any]:
        names = self.schema.get_encoded_names(self.feature_indices)
        return {"outcome": self.classes.tolist(), "term": names, "other_term": names}

    @override
    def compute_reported_variables(self, parameters: Parameters, with_covariance: bool = True) -> dict[str, NamedDraws]:
        cholesky = invert_triangular(parameters["root"])
        return self.label_draws(
            parameters | {"variance": np.einsum("...ij,...ij->...j", cholesky, cholesky)},
            discriminants=_compute_linear_discriminants(parameters) if self.is_linear else None,
            covariance=cholesky.mT @ cholesky if with_covariance else None,
        )

    @override
    def compute_summary_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        return self.compute_reported_variables(parameters, with_covariance=False)

    def label_draws(
        self, draws: Parameters, discriminants: tuple[Array, Array] | None, covariance: Array | None = None
    ) -> dict[str, NamedDraws]:
        """Return the reported variables of `draws` of `share`, `location` and `variance`, and LDA's `discriminants`."""
        variables = {"share": NamedDraws(draws["share"], ("outcome",))}
        variables |= self._to_original_scale(draws["location"], draws["variance"], covariance)
        if discriminants is None:
            return variables
        intercept, coef = self._to_log_odds(*discriminants)
        dims: tuple[str, ...] = ("outcome",)
        if len(self.classes) == 2:
            intercept, coef, dims = self.schema.sign * intercept[:, 0], self.schema.sign * coef[:, 0], ()
        return {"intercept": NamedDraws(intercept, dims), "coef": NamedDraws(coef, (*dims, "term"))} | variables

    def _to_original_scale(self, location: Any, variance: Any, covariance: Any) -> dict[str, NamedDraws]:
        """Convert standardised `(..., group, ...)` moments, as NumPy arrays or PyTensor variables."""
        sd, centre = self.statistics.sd[self.feature_indices], self.statistics.centre[self.feature_indices]
        group, group_dims = (0, ()) if self.is_linear else (slice(None), ("outcome",))
        location = location[..., 0, :, :] if self.is_linear else location[..., 0, :]
        variables = {
            "mean": NamedDraws(location * sd + centre, ("outcome", "term")),
            "sd": NamedDraws(variance[..., group, :] ** 0.5 * sd, (*group_dims, "term")),
        }
        if covariance is not None:
            dims = (*group_dims, "term", "other_term")
            variables["covariance"] = NamedDraws(covariance[..., group, :, :] * (sd * sd[:, None]), dims)
        return variables

    def _to_log_odds(self, constant: Array, slope: Array) -> tuple[Array, Array]:
        """Convert discriminants to the original scale: the log-odds of two classes, or logits that sum to zero."""
        coef = slope / self.statistics.sd[self.feature_indices]
        intercept = constant - coef @ self.statistics.centre[self.feature_indices]
        if len(self.classes) == 2:
            return np.diff(intercept, axis=1), np.diff(coef, axis=1)
        return intercept - intercept.mean(1, keepdims=True), coef - coef.mean(1, keepdims=True)

    def _compute_mean_discriminants(self, parameters: Any) -> tuple[Array, Array]:
        """Return the mean of LDA's discriminants over the draws in `parameters`, as one draw."""
        constant, slope = _compute_linear_discriminants(parameters)
        return constant.mean(0, keepdims=True), slope.mean(0, keepdims=True)

    def compute_linear_coefficients(self, parameters: Parameters | None) -> tuple[Array, Array]:
        """Return LDA's mean intercept and coefficients in scikit-learn's shapes. Constant features get 0."""
        (intercept,), (coef,) = self._to_log_odds(*self._compute_mean_discriminants(parameters))
        encoded_coef = np.zeros((len(coef), len(self.statistics.shift)))
        encoded_coef[:, self.feature_indices] = coef
        return intercept, encoded_coef[:, self.schema.non_reference_indices]

    def _evaluate_marginally(
        self, log_density: Callable[[Array, Any, Array], Array], root: Array, rows: EncodedData
    ) -> Array:
        """Integrate out missing values: call `log_density(X, observed, root)` for each set of observed features."""
        X = self.standardise_rows(rows)
        if not rows.has_missing:
            return log_density(X, slice(None), root)
        cholesky = invert_triangular(root)
        covariance = cholesky.mT @ cholesky

        def evaluate_pattern(members: Array, observed: Array) -> Array:
            marginal_root = compute_precision_root(covariance[..., observed[:, None], observed])
            return log_density(X[members[:, None], observed], observed, marginal_root)

        return map_missing_patterns(evaluate_pattern, X)

    def _make_log_joint_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return a function from rows to the `(draw, class, row)` log joint density of class and features."""
        log_proportions = np.log(parameters["share"])[..., None]

        def compute_log_joint(X: Array, observed: Any, root: Array) -> Array:
            location = parameters["location"][..., observed]
            log_joint = np.empty((*log_proportions.shape[:2], len(X)))
            for draws in split_rows(len(log_joint), X.size * root.shape[1]):
                distances = compute_squared_distances(X, location[draws], root[draws])
                log_density = compute_log_determinant(root[draws])[..., None, None] - distances / 2
                log_joint[draws] = log_density.reshape(log_joint[draws].shape) + log_proportions[draws]
            return log_joint

        return partial(self._evaluate_marginally, compute_log_joint, parameters["root"])

    def make_discriminant_function(self, constant: Array, slope: Array) -> LogProbaFunction:
        """Return a function from complete rows to the `(draw, class, row)` values of LDA's discriminants."""
        coefficients = slope.reshape(constant.size, -1) / self.statistics.sd[self.feature_indices]
        linear_function = self.statistics.make_linear_function(coefficients, constant.ravel(), self.feature_indices)
        return lambda rows: linear_function(rows).reshape(*constant.shape, len(rows))

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        log_joint = self._make_log_joint_function(parameters)
        if self.is_linear:
            fast_function = self.make_discriminant_function(*_compute_linear_discriminants(parameters))
        elif len(parameters["share"]) > _MIN_DRAWS_PER_FEATURE * max(len(self.feature_indices), 1):
            fast_function = self._make_quadratic_function(parameters)
        else:
            return log_joint
        return lambda rows: log_joint(rows) if rows.has_missing else fast_function(rows)

    def _make_quadratic_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return QDA's log joint density of complete rows, as one matrix product with their monomials.

        With A = [-μ R; R], the squared distance is [1, x] A Aᵀ [1, x]ᵀ. Its expansion in the products of two entries
        of [1, x] takes half the arithmetic of whitening the rows for each draw.
        """
        proportions, n_features = parameters["share"], len(self.feature_indices)
        root = parameters["root"].reshape(proportions.size, n_features, n_features)
        location = parameters["location"].reshape(len(root), 1, n_features)
        i, j = np.triu_indices(n_features + 1)

        def expand_chunk(chunk: slice) -> Array:
            affine = np.concatenate([-location[chunk] @ root[chunk], root[chunk]], axis=1)
            return (affine @ affine.mT)[:, i, j] * np.where(i == j, -0.5, -1)

        coefficients = parallel_fill(np.empty((len(root), len(i))), expand_chunk, split_rows(len(root), n_features**2))
        coefficients[:, 0] += np.log(proportions).ravel() + compute_log_determinant(root)

        def compute_log_joint(rows: EncodedData) -> Array:
            augmented = np.vstack([np.ones(len(rows)), self.standardise_rows(rows).T])
            return (coefficients @ (augmented[i] * augmented[j])).reshape(*proportions.shape, len(rows))

        return compute_log_joint

    @override
    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        """Average the joint densities. LDA's discriminants omit a term that differs between draws."""
        make_function = self._make_log_joint_function if self.is_linear else self.make_log_proba_function
        log_joint = make_function(parameters)
        return lambda rows: log_sum_exp(log_joint(rows), axis=0)

    @override
    def apply_likelihood_weights(self, rows: EncodedData) -> EncodedData:
        return self.class_prior.rescale_weights(rows, self.statistics)

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        if not self.statistics.missing_weight.any():
            return {"X": self.standardise_rows(check_complete_rows(rows))}
        X = self.standardise_rows(rows)
        return {"X": np.nan_to_num(X), "missing": np.isnan(X).astype(float)}

    def _add_prior(self) -> tuple[Any, Any, Any]:
        """Add the prior to the PyMC model in context. Return the means, the roots and the lower Cholesky factors."""
        import pymc as pm

        n_groups, _, n_features = shape = self.gaussian_statistics.means.shape
        if n_features == 1:
            cholesky = pm.HalfNormal("spread", LKJ_SCALE, shape=(n_groups, 1, 1))
        else:
            sd_prior = pm.HalfNormal.dist(LKJ_SCALE, shape=n_features)
            prior = partial(pm.LKJCholeskyCov, n=n_features, eta=LKJ_ETA, sd_dist=sd_prior, store_in_trace=False)
            cholesky = pm.math.stack([prior(f"factor_{group}")[0] for group in range(n_groups)])
        root = pm.Deterministic(
            "root", pm.math.solve_triangular(cholesky, pm.math.eye(n_features), lower=True, b_ndim=2).mT
        )
        return pm.Normal("location", 0, LKJ_SCALE, shape=shape), root, cholesky

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        import pymc as pm

        log_proportions = self.class_prior.add_to_pymc_model(self.statistics.counts)
        location, root, cholesky = self._add_prior()
        moments = self._to_original_scale(location, (cholesky**2).sum(-1), cholesky @ cholesky.mT)
        for name, (values, dims) in moments.items():
            pm.Deterministic(name, values, dims=dims)
        log_densities, log_normaliser = [], len(self.feature_indices) * np.log(2 * np.pi) / 2
        for group in range(len(self.gaussian_statistics.counts)):
            whitened, centres = pm.math.dot(data["X"], root[group]), pm.math.dot(location[group], root[group])
            distances = (whitened**2).sum(1)[:, None] - 2 * pm.math.dot(whitened, centres.T) + (centres**2).sum(1)
            log_densities.append(pm.math.log(pm.math.diag(root[group])).sum() - distances / 2 - log_normaliser)
            if "missing" in data.values:
                log_densities[-1] += _integrate_missing(data["missing"], whitened[:, None] - centres, root[group])
        data.observe_joint(pm.math.concatenate(log_densities, axis=1) + log_proportions)

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        cholesky, n_features = invert_triangular(parameters["root"]).mT, len(self.feature_indices)
        lower = np.tril_indices(n_features)
        packed = {f"factor_{group}": cholesky[:, group, *lower] for group in range(cholesky.shape[1])}
        variables = {"location": parameters["location"]} | ({"spread": cholesky} if n_features == 1 else packed)
        return {name: NamedDraws(values) for name, values in variables.items()}

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        variance = (invert_triangular(parameters["root"]) ** 2).sum(-2)
        log_correlation_determinant = -2 * compute_log_determinant(parameters["root"]) - np.log(variance).sum(-1)
        sum_of_squares = variance.sum((1, 2)) + (parameters["location"] ** 2).sum((1, 2, 3))
        return (LKJ_ETA - 1) * log_correlation_determinant.sum(1) - sum_of_squares / (2 * LKJ_SCALE**2)


def _integrate_missing(missing: Any, whitened: Any, root: Any) -> Any:
    """Return the `(row, class)` marginal log density of the observed values, minus that with the `missing` ones at 0.

    With P the precision of the missing values and g the gradient along them, the Gaussian integral is
    (gᵀ inv(P) g - log |P / 2π|) / 2. P is padded with the identity, so that every row has the same shape.
    """
    import pytensor.tensor as pt

    identity = pt.eye(root.shape[0])
    precision = pt.dot(root, root.T) * missing[:, None] * missing[:, :, None] + identity * (1 - missing[:, None])
    cholesky, gradient = pt.linalg.cholesky(precision), pt.dot(whitened, root.T) * missing[:, None]
    quadratic_form = (pt.linalg.solve_triangular(cholesky, gradient.mT, lower=True, b_ndim=2) ** 2).sum(1)
    log_normaliser = missing.sum(1) * np.log(2 * np.pi) / 2 - pt.log((cholesky * identity).sum(2)).sum(1)
    return quadratic_form / 2 + log_normaliser[:, None]


def _compute_linear_discriminants(parameters: Parameters) -> tuple[Array, Array]:
    """Return LDA's `(draw, class)` constants log π - μᵀ inv(Σ) μ / 2, and `(draw, class, feature)` slopes inv(Σ) μ.

    See Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, section 4.3.
    """
    root = parameters["root"][:, 0]
    whitened = parameters["location"][:, 0] @ root
    return np.log(parameters["share"]) - np.vecdot(whitened, whitened) / 2, whitened @ root.mT
