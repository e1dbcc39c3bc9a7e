"""Probabilistic nearest neighbours: P(class) ∝ exp(beta × the class's proportion among the k nearest rows).

The likelihood of k and beta is the product of each training row's probability given the other rows, as in Holmes and
Adams (2002), A probabilistic nearest neighbour method for statistical pattern recognition. The posterior is computed
on a grid.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from scipy.optimize import minimize_scalar

from ... import limits
from ...data.aggregates import cross_tabulate
from ...data.duplicates import estimate_copy_count
from ...data.encoded import EncodedData
from ...data.outliers import find_outliers
from ...data.pymc_data import PyMCData
from ...data.sparse import Matrix, convert_to_sparse, count_nonzeros, is_wide_and_sparse
from ...data.statistics import SufficientStatistics, compute_variance_divisor
from ...utils.arrays import Array, group_identical_rows, log_softmax, log_sum_exp, safe_divide, safe_log
from ...utils.parallel import parallel_fill, parallel_reduce, split_rows
from ...utils.parameters import NamedDraws, Parameters
from ..base import ExactModel, LogProbaFunction
from .neighbour_index import NeighbourIndex

K_CANDIDATES = np.array([1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64])  # rounded powers of √2
BETA_SCALE = 10.0  # of the half-normal prior; weakly informative, since beta is the log-odds of a unanimous vote
_GRID_SIZE = 48  # bins of beta for each k; empirical: trades run time against quadrature error
_LOG_DENSITY_RANGE = 18  # a grid ends where the density is below exp(-18), or 1.5e-8, of its maximum
_MIN_BIN_MASS = 1e-9  # bins with less posterior mass are omitted from predictions
# Empirical: the variance of a true probability, over p (1 - p), if the neighbours are as distant as random rows.
_DISTANCE_VARIANCE = 0.2


@dataclass(frozen=True)
class KNNModel(ExactModel):
    """The parameters are `k` and `beta`. An estimate without `beta` predicts the proportions of the votes."""

    inverse_scale: Array  # (encoded,): the factor on each encoded column in distances
    index: NeighbourIndex
    k_values: Array  # the support of the uniform prior on k
    beta_grid: Array | None = None  # (k, bin): the midpoints of equal bins; None before `fit_posterior`
    log_mass: Array | None = None  # (k, bin): the log posterior probability of each bin
    mode: tuple[int, float] | None = None  # of k and beta
    shift: Array | None = None  # (encoded,): replaces `statistics.shift`, if outliers have affected that
    left_out_weight: Array | None = None  # (point, class): the weight that leaving a row out removes, unless 1

    @property
    @override
    def min_chunk_rows(self) -> int:  # type: ignore[override]
        """Large, since each search has an overhead that grows with the training rows. The bounds are empirical."""
        return max(5000, min(len(self.index.counts) // 8, 250_000 // len(self.classes)))

    @classmethod
    def from_rows(
        cls, statistics: SufficientStatistics, rows: EncodedData, n_neighbors: int | None, scale: bool
    ) -> Self:
        """Index the training `rows`, with numeric features standardised if `scale`.

        Categorical features are one-hot encoded, so a different level adds 2 to a squared distance, as a
        standardised feature does on average.
        """
        shift, sd = _compute_inlier_moments(statistics, rows)
        inverse_scale, numeric = np.ones(len(sd)), statistics.schema.numeric_indices
        if scale:
            inverse_scale[numeric] = safe_divide(np.ones(1), sd[numeric])
        if not rows.is_sparse:
            limits.check_memory("The expanded columns", len(rows) * len(sd) - rows.numeric.size, "Merge rare levels.")
        points = _compute_coordinates(statistics, shift, inverse_scale, rows)
        unique_indices, point_indices = group_identical_rows(points)
        shape = (len(unique_indices), len(statistics.counts))
        counts = cross_tabulate(point_indices, rows.labels, rows.weight, shape)
        left_out_weight = None
        frequencies = None if rows.has_sampling_weights else rows.weight
        copy_count = estimate_copy_count(points, rows.labels, frequencies) if counts.max() > 1 else 1
        if copy_count > 1:  # copies are left out together, or they would leak each other's label
            row_counts = cross_tabulate(point_indices, rows.labels, frequencies, shape)
            left_out_weight = counts * safe_divide(np.minimum(row_counts, copy_count), row_counts)
        elif rows.has_sampling_weights:
            left_out_weight = safe_divide(counts, cross_tabulate(point_indices, rows.labels, None, shape))
        candidates = K_CANDIDATES[max(statistics.counts.sum() - 1, 1) >= K_CANDIDATES]
        return cls(
            statistics,
            inverse_scale,
            NeighbourIndex(points[unique_indices], counts),
            k_values=candidates if n_neighbors is None else np.array([n_neighbors]),
            shift=shift,
            left_out_weight=left_out_weight,
        )

    @override
    def check_prediction_time(self, n_rows: int) -> None:
        limits.check_run_time(
            f"Finding the neighbours of {n_rows:,} rows",
            n_rows * self.index.nanoseconds_per_query,
            "Use a sample of the rows, or fewer columns.",
        )

    def _to_points(self, rows: EncodedData) -> Matrix:
        return _compute_coordinates(self.statistics, self.shift, self.inverse_scale, rows)

    def _get_left_out_weights(self, rows: EncodedData) -> Array:
        """Return the `(class, row)` weight that each of the training `rows` must not count among its neighbours."""
        weight = rows.unit_weights
        if self.left_out_weight is not None:
            weight = self.left_out_weight[self.index.find_nearest(self._to_points(rows), 1)[1][:, 0], rows.labels]
        return (rows.labels == np.arange(len(self.classes))[:, None]) * weight

    def _compute_margins(self) -> list[tuple[Array, Array]]:
        """Return, for each k, the distinct `(class, pattern)` margins of the training rows and their total weights.

        A row's likelihood depends only on its margins: the sorted leave-one-out votes minus that of its class.
        """
        self.check_prediction_time(len(self.index.counts))
        counts, order = self.index.counts, self.index.spatial_order
        positions, labels = np.nonzero(counts[order])
        points = order[positions]
        weight = counts[points, labels]
        shape = (len(points), len(self.classes), len(self.k_values))
        limits.check_memory("The class counts of the neighbours", int(np.prod(shape)), "Set n_neighbors to an integer.")
        removed = np.minimum(weight, 1) if self.left_out_weight is None else self.left_out_weight[points, labels]
        left_out_weight = (labels == np.arange(len(self.classes))[:, None]) * removed

        def compute_votes(chunk: slice) -> Array:
            return self.index.compute_votes(
                self.index.points[points[chunk]], self.k_values, left_out_weight[:, chunk]
            ).T

        margins_by_k = []
        for votes in parallel_fill(np.empty(shape), compute_votes, split_rows(len(points), 128)).transpose(2, 0, 1):
            margins = np.sort(votes - votes[np.arange(len(labels)), labels, None], axis=1)
            unique_indices, patterns = group_identical_rows(margins)
            margins_by_k.append((margins[unique_indices].T, np.bincount(patterns, weight)))
        return margins_by_k

    def fit_posterior(self) -> Self:
        """Return the model with its posterior on a grid, and its posterior mode."""
        margins_by_k = self._compute_margins()
        grids, log_densities = map(np.array, zip(*(_fit_beta_grid(*margins) for margins in margins_by_k), strict=True))
        log_mass = log_densities + np.log(grids[:, [1]] - grids[:, [0]])
        best = int(log_densities.max(1).argmax())
        optimum = minimize_scalar(
            lambda beta: -_compute_log_posterior(np.array([beta]), *margins_by_k[best])[0], bounds=grids[best, [0, -1]]
        )
        return replace(
            self,
            beta_grid=grids,
            log_mass=log_softmax(log_mass.ravel(), 0).reshape(grids.shape),
            mode=(int(self.k_values[best]), float(optimum.x)),
        )

    @cached_property
    def _posterior_grid(self) -> tuple[Array, Array]:
        """The `(k, bin)` values of beta and their posterior probabilities."""
        assert self.beta_grid is not None
        assert self.log_mass is not None
        return self.beta_grid, np.exp(self.log_mass)

    @override
    def describe(self) -> tuple[str, str]:
        values = self.k_values.tolist()
        k_prior = f"k is fixed at {values[0]}" if len(values) == 1 else f"k is uniform over {values}"
        return "k-nearest neighbours", f"The weight of the vote has a HalfNormal({BETA_SCALE:g}) prior, and {k_prior}."

    @override
    def get_coords(self) -> dict[str, Any]:
        return {"candidate": self.k_values.tolist()}

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        return {name: NamedDraws(values.astype(float)) for name, values in parameters.items()}

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        """Draw a bin of the grid, and then beta uniformly within it."""
        grid, mass = self._posterior_grid
        k_indices, bins = np.divmod(rng.choice(mass.size, n_draws, p=mass.ravel()), _GRID_SIZE)
        jitter = rng.uniform(-0.5, 0.5, n_draws) * (grid[k_indices, 1] - grid[k_indices, 0])
        return {"k": self.k_values[k_indices], "beta": grid[k_indices, bins] + jitter}

    @override
    def compute_map_estimate(self) -> Parameters:
        assert self.mode is not None
        return {"k": np.array([self.mode[0]]), "beta": np.array([self.mode[1]])}

    @override
    def compute_classical_estimate(self) -> Parameters:
        return {"k": self.k_values if self.mode is None else self.compute_map_estimate()["k"]}

    @override
    def make_log_proba_function(self, parameters: Parameters, is_training: bool = False) -> LogProbaFunction:
        """If `is_training`, a row is left out of its own neighbours."""
        k_values, k_indices = np.unique(parameters["k"], return_inverse=True)

        def compute_log_proba(rows: EncodedData) -> Array:
            left_out_weight = self._get_left_out_weights(rows) if is_training else None
            votes = self.index.compute_votes(self._to_points(rows), k_values, left_out_weight)[k_indices]
            return (
                log_softmax(parameters["beta"][:, None, None] * votes, 1) if "beta" in parameters else safe_log(votes)
            )

        return compute_log_proba

    @override
    def make_training_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        return self.make_log_proba_function(parameters, is_training=True)

    @override
    def make_interval_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Replace each draw's probabilities p by a Dirichlet draw with mean p.

        Its variance, p (1 - p) / (concentration + 1), has two parts: 1 / (k + 2) because the k labels are a sample,
        and one in proportion to the neighbours' distance, over which the true probabilities vary.
        """
        log_proba = self.make_log_proba_function(parameters)
        seed = int(parameters["beta"][:1].view(np.uint64)[0])
        n_nearest = min(int(np.median(parameters["k"])), len(self.index.counts))
        sample = self.index.points[:: 1 + len(self.index.counts) // 1000]
        partners = np.roll(np.arange(sample.shape[0]), sample.shape[0] // 2)
        median_squared_distance = np.median(((sample - sample[partners]) ** 2).sum(1))

        def sample_log_proba(rows: EncodedData) -> Array:
            probabilities = np.exp(log_proba(rows))
            distances, nearest = self.index.find_nearest(self._to_points(rows), n_nearest)
            squared_ratio = safe_divide((distances**2).mean(1), median_squared_distance, 1.0) * (distances[:, -1] > 0)
            relative_distance = np.sqrt(np.minimum(squared_ratio, 1))
            concentration = 1 / (1 / (parameters["k"][:, None] + 2) + _DISTANCE_VARIANCE * relative_distance) - 1
            for row, point in enumerate(nearest[:, 0].tolist()):  # seeded by row, so other rows have no influence
                alpha = probabilities[..., row] * concentration[:, row, None]
                probabilities[..., row] = np.random.default_rng([seed, point]).standard_gamma(alpha) + 1e-300
            return np.log(probabilities)

        return sample_log_proba

    def _integrate_over_grid(self, rows: EncodedData, left_out_weight: Array | None = None) -> Array:
        """Return the `(class, row)` log of the probabilities averaged over the posterior.

        With a `(class, row)` `left_out_weight`, each bin's mass is divided by the row's term of the likelihood.
        """
        grid, mass = self._posterior_grid
        k_indices, bins = np.nonzero(mass > _MIN_BIN_MASS)
        beta, mass = grid[k_indices, bins], mass[k_indices, bins]
        k_values, inverse = np.unique(self.k_values[k_indices], return_inverse=True)
        votes = self.index.compute_votes(self._to_points(rows), k_values, left_out_weight)

        def integrate_chunk(chunk: slice) -> Array:
            log_proba = log_softmax(beta[:, None, None] * votes[inverse, :, chunk], 1)
            if left_out_weight is None:
                return np.tensordot(mass, np.exp(log_proba), 1)
            loo_mass = mass[:, None] * np.exp(-(log_proba * left_out_weight[:, chunk]).sum(1))
            return (loo_mass[:, None] * np.exp(log_proba)).sum(0)

        return np.log(np.hstack(list(map(integrate_chunk, split_rows(len(rows), len(beta) * len(self.classes))))))

    @override
    def make_exact_predictive_function(self) -> LogProbaFunction:
        return self._integrate_over_grid

    @override
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        return self._integrate_over_grid(rows, self._get_left_out_weights(rows))

    @override
    def get_traced_names(self) -> list[str]:
        return ["beta", "k_probability"]

    @override
    def convert_trace(self, trace: Parameters, rng: np.random.Generator) -> Parameters:
        """Draw k given beta by the Gumbel-max trick, or uniformly for a trace of the prior."""
        if "k_probability" not in trace:
            return {"k": rng.choice(self.k_values, len(trace["beta"])), "beta": trace["beta"]}
        k_indices = (safe_log(trace["k_probability"]) + rng.gumbel(size=trace["k_probability"].shape)).argmax(1)
        return {"k": self.k_values[k_indices], "beta": trace["beta"]}

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        left_out_weight = None if rows.y is None else self._get_left_out_weights(rows)
        votes = self.index.compute_votes(self._to_points(rows), self.k_values, left_out_weight)
        return {"votes": np.moveaxis(votes, 2, 0)}

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        """Marginalise k in the sampler's model, since NUTS cannot sample a discrete variable."""
        import pymc as pm

        beta, votes, n_candidates = pm.HalfNormal("beta", BETA_SCALE), data["votes"], len(self.k_values)
        if data.for_sampler:
            label_votes = votes[np.arange(len(votes)), :, data["label"]]
            pointwise = beta * label_votes - pm.math.logsumexp(beta * votes, axis=2, keepdims=False)
            log_likelihood_by_k = (pointwise.T * data.weight).sum(1)
            log_total = pm.math.logsumexp(log_likelihood_by_k, keepdims=False)
            pm.Potential("y", log_total - np.log(n_candidates))
            pm.Deterministic("k_probability", pm.math.exp(log_likelihood_by_k - log_total), dims="candidate")
        else:
            k_index = pm.Categorical("k_index", np.full(n_candidates, 1 / n_candidates)) if n_candidates > 1 else 0
            pm.Deterministic("k", pm.math.constant(self.k_values.astype(float))[k_index])
            data.observe(pm.Categorical, logit_p=beta * votes[:, k_index])

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        return {"k_index": NamedDraws(np.searchsorted(self.k_values, parameters["k"]))}

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        return -0.5 * (parameters["beta"] / BETA_SCALE) ** 2


def _compute_inlier_moments(statistics: SufficientStatistics, rows: EncodedData) -> tuple[Array | None, Array]:
    """Return the encoded columns' shifts and standard deviations without outliers. The shifts are None if unchanged."""
    shift, sd = None, statistics.sd * statistics.is_varying
    if is_wide_and_sparse(rows.numeric.shape, count_nonzeros(rows.numeric)):  # as for a sparse matrix
        return shift, sd
    for outliers in find_outliers(statistics, rows):
        numeric_index = statistics.schema.numeric_names.index(outliers.column)
        is_inlier = ~outliers.is_outlier(rows.numeric[:, numeric_index])
        values, weights = rows.numeric[is_inlier, numeric_index], rows.weights[is_inlier]
        index = statistics.schema.numeric_indices[numeric_index]
        shift = statistics.shift.copy() if shift is None else shift
        shift[index] = np.average(values, weights=weights)
        sd[index] = np.sqrt(weights @ (values - shift[index]) ** 2 / compute_variance_divisor(weights.sum()))
    return shift, sd


def _compute_coordinates(
    statistics: SufficientStatistics, shift: Array | None, inverse_scale: Array, rows: EncodedData
) -> Matrix:
    """Return the `(row, dimension)` coordinates in which distances are Euclidean. There is at least one dimension."""
    if rows.is_sparse:  # distances do not depend on the shift
        return convert_to_sparse(statistics.schema.expand_sparse_rows(rows) * inverse_scale)
    points = statistics.schema.expand_rows(rows)
    points -= statistics.shift if shift is None else shift
    points *= inverse_scale
    return points if len(inverse_scale) else np.zeros((len(rows), 1))


def _fit_beta_grid(margins: Array, weight: Array) -> tuple[Array, Array]:
    """Return bin midpoints of beta and their log posterior density, narrowed until most bins have posterior mass."""
    lower, width = 0.0, 10 * BETA_SCALE
    while True:
        grid = lower + (np.arange(_GRID_SIZE) + 0.5) * width / _GRID_SIZE
        log_density = _compute_log_posterior(grid, margins, weight)
        support = grid[log_density > log_density.max() - _LOG_DENSITY_RANGE]
        if len(support) > _GRID_SIZE / 2 or width < 1e-9:
            return grid, log_density
        lower, upper = max(support[0] - width / _GRID_SIZE, 0), support[-1] + width / _GRID_SIZE
        width = upper - lower


def _compute_log_posterior(beta: Array, margins: Array, weight: Array) -> Array:
    """Return the unnormalised log posterior of each `beta`, whose log-likelihood is -Σ w log Σ exp(beta × margin)."""
    negative_log_likelihood = parallel_reduce(
        lambda chunk: log_sum_exp(beta[:, None, None] * margins[:, chunk], axis=1) @ weight[chunk],
        split_rows(len(weight), len(beta) * len(margins)),
    )
    return -negative_log_likelihood - 0.5 * (beta / BETA_SCALE) ** 2
