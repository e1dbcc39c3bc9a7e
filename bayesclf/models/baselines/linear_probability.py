"""The linear probability model: a linear regression of labels coded 0 and 1, with a normal-inverse-gamma prior.

See Murphy (2012), Machine Learning: A Probabilistic Perspective, section 7.6.3.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np
import pandas as pd
from scipy.special import betaln, stdtr

from ...data.encoded import EncodedData
from ...data.pymc_data import PyMCData
from ...data.statistics import SufficientStatistics
from ...design.design import Design, find_dependent_columns
from ...utils.arrays import Array, safe_log
from ...utils.formatting import format_values
from ...utils.parameters import NamedDraws, Parameters
from ..base import ExactModel, LinearPredictorModel, LogProbaFunction, make_no_estimate_error
from ..generative.normal_inverse_wishart import compute_precision_root

PRIOR_SCALE = 2.5  # of the coefficients, in noise standard deviations; weakly informative
NOISE_SHAPE, NOISE_SCALE = 2.0, 0.2  # of the inverse gamma prior on the variance, whose mean is then near p (1 - p)


class RidgeSolution(NamedTuple):
    """A regression of the labels minus 0.5, with variance ~ `sum_of_squares` / χ²(`dof`)."""

    coefficients: Array
    covariance_root: Array  # R, with R Rᵀ × variance the covariance of the coefficients
    sum_of_squares: float
    dof: float


@dataclass(frozen=True)
class LinearProbabilityModel(LinearPredictorModel, ExactModel):
    """The parameters are the coefficients `beta` and the noise `variance`.

    A draw's probability is 0.5 plus its linear predictor, clipped to [0, 1].
    """

    effective_dof: float = 0.0  # the trace of the hat matrix, which is subtracted from the variance's dof
    supports_psis: ClassVar[bool] = False  # the clipped probability is not the normal likelihood

    @classmethod
    def from_statistics(cls, statistics: SufficientStatistics) -> Self:
        """Build the model with its `effective_dof`. Without that, many coefficients would bias the variance down."""
        model = cls(statistics, Design.from_statistics(statistics))
        covariance_root = model.posterior.covariance_root
        return replace(model, effective_dof=float(len(covariance_root) - (covariance_root**2).sum() / PRIOR_SCALE**2))

    @cached_property
    def _normal_equations(self) -> tuple[Array, Array]:
        """The products XᵀX and Xᵀ(y - 0.5) of the design matrix X, from the class means and the scatter."""
        statistics = self.statistics
        features, inverse_scale = self.design.linear_term.encoded_indices, self.design.linear_term.inverse_scales
        assert statistics.scatter is not None
        means = np.column_stack([np.ones(2), (statistics.means - statistics.shifted_mean)[:, features] * inverse_scale])
        gram = (means.T * statistics.counts) @ means
        gram[1:, 1:] += statistics.scatter[0][features[:, None], features] * inverse_scale * inverse_scale[:, None]
        return gram, (statistics.counts * [-0.5, 0.5]) @ means

    def _solve_ridge(self, penalty: float, prior_sum_of_squares: float, prior_dof: float) -> RidgeSolution:
        """Solve (XᵀX + `penalty` I) beta = Xᵀ(y - 0.5). The total sum of squares of n rows is n / 4."""
        gram, cross_product = self._normal_equations
        covariance_root = compute_precision_root(gram + penalty * np.eye(len(gram)))
        whitened, n_rows = cross_product @ covariance_root, self.statistics.counts.sum()
        sum_of_squares = prior_sum_of_squares + max(n_rows / 4 - whitened @ whitened, 0)
        return RidgeSolution(covariance_root @ whitened, covariance_root, sum_of_squares, prior_dof + n_rows)

    @cached_property
    def posterior(self) -> RidgeSolution:
        """The conjugate posterior."""
        return self._solve_ridge(PRIOR_SCALE**-2, 2 * NOISE_SCALE, 2 * NOISE_SHAPE - self.effective_dof)

    @cached_property
    def least_squares(self) -> RidgeSolution:
        """The ordinary least-squares solution. It raises `DataError` if the columns are linearly dependent."""
        if len(aliased := find_dependent_columns(self._normal_equations[0])):
            names = np.array(self.design.reported_names)[aliased].tolist()
            raise make_no_estimate_error(f"{format_values(names)} is constant, or determined by the other columns")
        return self._solve_ridge(0, 0, -len(self.design))

    @override
    def describe(self) -> tuple[str, str]:
        return "linear probability model", (
            f"Coefficients have a normal prior whose standard deviation is {PRIOR_SCALE:g} times the noise's, per "
            "standard deviation of a numeric column or per step of a binary one; so has the centred intercept, "
            f"around 0.5. The noise variance has an InverseGamma({NOISE_SHAPE:g}, {NOISE_SCALE:g}) prior."
        )

    @override
    def get_coords(self) -> dict[str, Any]:
        return {"term": self.design.reported_names[1:], "design": self.design.reported_names}

    @override
    def compute_reported_variables(self, parameters: Any, concatenate: Any = np.concatenate) -> dict[str, NamedDraws]:
        intercept, coef = self.design.to_original_scale(self.schema.sign * parameters["beta"], concatenate)
        return {
            "intercept": NamedDraws(intercept + 0.5),
            "coef": NamedDraws(coef, ("term",)),
            "sigma": NamedDraws(parameters["variance"] ** 0.5),
        }

    @override
    def compute_summary_draws(self, parameters: Parameters) -> Array:
        variables = self.compute_reported_variables(parameters)
        return np.column_stack([variables["intercept"].values, variables["coef"].values])

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        return pd.Index(self.design.reported_names, name="term")

    def compute_mean_coefficients(self, parameters: Parameters | None) -> Array:
        """Return the mean of `beta` over the draws in `parameters`, or if None under the exact posterior."""
        return self.posterior.coefficients if parameters is None else parameters["beta"].mean(0)

    @override
    def compute_linear_coefficients(self, parameters: Parameters | None) -> tuple[Array, Array]:
        intercept, coef = self.design.to_original_scale(self.compute_mean_coefficients(parameters)[None])
        return intercept + 0.5, coef

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        coefficients, covariance_root, sum_of_squares, dof = self.posterior
        variance = sum_of_squares / rng.chisquare(dof, n_draws)
        noise = rng.standard_normal((n_draws, len(coefficients))) @ covariance_root.T
        return {"beta": coefficients + np.sqrt(variance)[:, None] * noise, "variance": variance}

    @override
    def compute_map_estimate(self) -> Parameters:
        coefficients, _, sum_of_squares, dof = self.posterior
        return {"beta": coefficients[None], "variance": np.array([sum_of_squares / (dof + len(coefficients) + 2)])}

    @override
    def compute_classical_estimate(self) -> Parameters:
        coefficients, _, sum_of_squares, dof = self.least_squares
        return {"beta": coefficients[None], "variance": np.array([sum_of_squares / dof if dof > 0 else np.nan])}

    @override
    def compute_summary_covariance_root(self, estimate: Parameters, coefficient_root: Array | None) -> Array:
        return np.column_stack(self.design.to_original_scale(self.least_squares.covariance_root.T)) * np.sqrt(
            estimate["variance"]
        )

    @override
    def compute_classical_errors(self) -> tuple[Array, float]:
        covariance_root = self.compute_summary_covariance_root(self.compute_classical_estimate(), None)
        return np.linalg.norm(covariance_root, axis=0), float(self.least_squares.dof)

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        linear_predictor = self.design.make_linear_predictor(parameters["beta"])

        def compute_log_proba(rows: EncodedData) -> Array:
            clipped = np.clip(linear_predictor(rows), -0.5, 0.5)
            return safe_log(np.stack([0.5 - clipped, 0.5 + clipped], axis=1))

        return compute_log_proba

    def _compute_log_predictive(self, rows: EncodedData, *, leave_out: bool = False) -> Array:
        """Return the `(class, row)` log posterior mean probabilities.

        A row's linear predictor is Student-t, with squared scale h S / ν for its leverage h. If `leave_out`, a weight
        w of the row is first removed, by the deletion formulas of least squares: with residual e and c = 1 - w h, the
        prediction falls by w h e / c, S falls by w e² / c, and h becomes h / c.
        """
        coefficients, covariance_root, sum_of_squares, dof = self.posterior
        matrix = self.design.build_batch_matrix(rows).dense
        whitened = matrix @ covariance_root
        fitted, leverage = matrix @ coefficients, np.vecdot(whitened, whitened)
        if not leave_out:
            return _compute_log_clipped_mean(fitted, np.sqrt(leverage * sum_of_squares / dof), np.array(dof))
        weight, residual = rows.unit_weights, rows.labels - 0.5 - fitted
        divisor = 1 - weight * leverage
        variance = (sum_of_squares - weight * residual**2 / divisor) / (dof - weight)
        location = fitted - weight * leverage * residual / divisor
        return _compute_log_clipped_mean(location, np.sqrt(leverage / divisor * variance), dof - weight)

    @override
    def make_exact_predictive_function(self) -> LogProbaFunction:
        return self._compute_log_predictive

    @override
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        return self._compute_log_predictive(rows, leave_out=True)

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        return {"X": self.design.build_matrix(rows).dense}

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        import pymc as pm

        variance = pm.InverseGamma("variance", NOISE_SHAPE, NOISE_SCALE)
        pm.Potential("effective_dof_correction", self.effective_dof / 2 * pm.math.log(variance))
        beta = pm.Normal("beta", 0, PRIOR_SCALE * variance**0.5, dims="design")
        reported = self.compute_reported_variables({"beta": beta, "variance": variance}, pm.math.concatenate)
        for name, (values, dims) in reported.items():
            pm.Deterministic(name, values, dims=dims or None)
        data.observe(pm.Normal, mu=0.5 + pm.math.dot(data["X"], beta), sigma=variance**0.5)

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        return {"beta": NamedDraws(parameters["beta"], ("design",)), "variance": NamedDraws(parameters["variance"])}

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        beta, variance = parameters["beta"], parameters["variance"]
        scale = NOISE_SCALE + np.vecdot(beta, beta) / (2 * PRIOR_SCALE**2)
        return -(NOISE_SHAPE + 1 + beta.shape[1] / 2) * np.log(variance) - scale / variance


def _compute_log_clipped_mean(location: Array, scale: Array, dof: Array) -> Array:
    """Return the `(class, row)` logs of E[clip(0.5 ∓ T, 0, 1)], for a Student-t T with these parameters.

    clip(U, 0, 1) = max(U, 0) - max(U - 1, 0). For a Student-t U with mean m, z = |m| / scale, and the standard density
    f and distribution function F, E[max(U, 0)] = max(m, 0) + scale × ((ν + z²) / (ν - 1) × f(z) - z F(-z)). The less
    probable class is computed, which avoids cancellation.
    """
    log_density_at_mode = -betaln(dof / 2, 0.5) - np.log(dof) / 2

    def compute_mean_positive_part(mean: Array) -> Array:
        z = np.abs(mean) / scale
        density = np.exp(log_density_at_mode - (dof + 1) / 2 * np.log1p(z**2 / dof))
        return np.maximum(mean, 0) + scale * ((dof + z**2) / (dof - 1) * density - z * stdtr(dof, -z))

    smaller = compute_mean_positive_part(0.5 - np.abs(location)) - compute_mean_positive_part(-0.5 - np.abs(location))
    smaller = np.clip(smaller, 0, 0.5)
    log_proba = safe_log(np.array([smaller, 1 - smaller]))
    return np.where(location > 0, log_proba, log_proba[::-1])
