"""Surrogate log-likelihoods, which HMC samples in place of the exact one before importance resampling corrects it.

A surrogate treats each row in one of three ways:

- *approximated* by a quadratic, which is accurate if the row's linear predictor has a small posterior sd;
- *exact* otherwise, as for the rows of a rare level or exposure;
- *omitted*, if the row has an extreme outlier and is classified correctly: its likelihood is then a step function,
  on which HMC would diverge.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ....data.encoded import Dataset, EncodedData, InMemoryDataset, collect_rows
from ....inference.target import LogDensity
from ....linalg.hessians import Quadratic
from ....utils.arrays import Array
from ....utils.parallel import split_rows
from ..likelihood.builder import build_likelihood
from ..likelihood.complete import Likelihood
from ..model import RegressionModel
from .modes import Modes
from .permuted_likelihood import PermutedLikelihood

MIN_ROWS_PER_COEFFICIENT = 30  # empirical: with fewer, a quadratic saves little and may fit only near the draws
EXPANSION_PAIRS = 8  # of antithetic points; the Hessian of the approximated rows varies little
PREDICTOR_DRAWS = 16  # estimate the sd of a row's linear predictor to within about 20%
# Empirical: rows whose linear predictor has a larger sd are exact. Partitions have no exact sampler to fall back on.
MAX_PREDICTOR_SD, MAX_PARTITIONED_PREDICTOR_SD = 0.5, 0.1
MAX_APPROXIMATED_SD = 1.0  # empirical: if too many rows exceed even this, as under separation, all rows are exact
MAX_EXACT_FRACTION, MAX_PARTITIONED_EXACT_ROWS = 0.125, 20_000  # empirical: trade accuracy against gradient cost


@dataclass(frozen=True)
class SurrogateLikelihood:
    """The sum of a `quadratic` and the log-likelihood of the `exact` rows."""

    quadratic: Quadratic
    exact: PermutedLikelihood

    def logp(self, points: Array) -> Array:
        """Return the surrogate log-likelihood of each of `(point, parameter)` points."""
        return self.quadratic.logp(points) + self.exact.logp(points)

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from `(point, parameter)` points to their gradients."""
        quadratic_gradient, exact_gradient = (
            self.quadratic.make_gradient_function(),
            self.exact.make_gradient_function(),
        )
        return lambda points: quadratic_gradient(points) + exact_gradient(points)


@dataclass(frozen=True)
class RowPartition:
    """The likelihoods of the subsets of rows from which surrogates are built.

    Attributes
    ----------
    full : PermutedLikelihood
        Of all rows. Draws from any other target are reweighted to this one.
    inliers : PermutedLikelihood
        Of the rows that are not omitted. It is `full` itself if there are no outliers.
    approximated, exact : PermutedLikelihood or None
        The two subsets of `inliers`. If `approximated` is None, no quadratic is used.
    """

    full: PermutedLikelihood
    inliers: PermutedLikelihood
    approximated: PermutedLikelihood | None = None
    exact: PermutedLikelihood | None = None

    def select_target(
        self, points: Array, quadratic: Quadratic, max_error_sd: float, log_likelihoods: Array | None = None
    ) -> LogDensity:
        """Return a surrogate fitted at `points` if the sd of its errors is below `max_error_sd`, else `inliers`.

        `quadratic` is the expansion of `inliers` at `points`, and `log_likelihoods` are its values there, if known.
        Partitioned rows always get the surrogate.
        """
        if self.approximated is None:
            return self.inliers
        surrogate: LogDensity = quadratic
        if self.exact is not None:
            mean = points.mean(0)
            offsets = points[:EXPANSION_PAIRS] - mean
            _, quadratic = self.approximated.compute_quadratic(mean + np.vstack([offsets, -offsets]))
            surrogate = SurrogateLikelihood(quadratic, self.exact)
        if not isinstance(self.inliers.likelihood, Likelihood):
            return surrogate
        errors = (self.inliers.logp(points) if log_likelihoods is None else log_likelihoods) - surrogate.logp(points)
        return surrogate if errors.std() < max_error_sd else self.inliers

    def split_inliers(
        self, model: RegressionModel, dataset: Dataset, modes: Modes, rng: np.random.Generator
    ) -> RowPartition:
        """Set `approximated` and `exact` from the inlier rows in `dataset`, unless a quadratic would not pay off."""
        likelihood = self.inliers.likelihood
        if not isinstance(likelihood, Likelihood):
            min_threshold, max_exact_count = MAX_PARTITIONED_PREDICTOR_SD, float(MAX_PARTITIONED_EXACT_ROWS)
        elif (
            likelihood.n_rows < MIN_ROWS_PER_COEFFICIENT * len(self.inliers.permutation)
            or model.design.group_imputations is not None  # the rows of an incomplete group cannot be separated
        ):
            return self
        else:
            min_threshold, max_exact_count = MAX_PREDICTOR_SD, MAX_EXACT_FRACTION * likelihood.n_rows

        # One pass counts the rows above each threshold of a geometric grid; take the lowest that few enough exceed.
        compute_sds = _make_predictor_sd_function(model, modes, rng)
        thresholds = min_threshold * 1.25 ** np.arange(40)
        counts = dataset.map_reduce(
            lambda rows: np.searchsorted(np.sort(-compute_sds(rows)), -thresholds), operator.add
        )
        index = min(int(np.count_nonzero(counts > max_exact_count)), len(counts) - 1)
        threshold = thresholds[index]
        if threshold > MAX_APPROXIMATED_SD and isinstance(likelihood, Likelihood):
            return self
        if not 0 < counts[index] <= max_exact_count:
            return replace(self, approximated=self.inliers)
        approximated_rows = dataset.map_partitions(lambda rows: rows[~(compute_sds(rows) > threshold)])
        exact_rows = collect_rows(dataset.map_partitions(lambda rows: rows[compute_sds(rows) > threshold]))
        exact_dataset, point = InMemoryDataset(exact_rows), self.inliers.to_coefficients(modes.estimates[0].point[None])
        shift = (
            build_likelihood(model.design, model.family, exact_dataset).compute_covariate_shift(
                point.reshape(1, -1), False
            )
            if exact_rows.has_missing
            else None
        )
        approximated_design = model.design if shift is None else model.design.with_covariate_shift(shift.values[0])
        approximated, exact = (
            replace(self.inliers, likelihood=build_likelihood(design, model.family, rows, merge_duplicates=True))
            for design, rows in (
                (approximated_design, approximated_rows),
                (model.design.with_covariate_shift(None), exact_dataset),
            )
        )
        exact = replace(exact, prior=replace(exact.prior, cut_points=None))  # the sum must have the potential once
        return replace(self, approximated=approximated, exact=exact)


def _make_predictor_sd_function(
    model: RegressionModel, modes: Modes, rng: np.random.Generator
) -> Callable[[EncodedData], Array]:
    """Return a function from rows to the sd of their linear predictors, under a wide prior and between the modes."""
    mode, design = modes.estimates[0], model.design
    z = rng.standard_normal((PREDICTOR_DRAWS, len(mode.point)))
    draw, mean = map(mode.wide_noncentring.map_standard_normal, (z, 0 * z))
    deviations = [(draw - mean) / np.sqrt(PREDICTOR_DRAWS)]
    for barrier in modes.barriers:
        below, above = map(barrier.get_point, barrier.medians)
        deviations.append((above - below)[None] / 2)
    coefficients = mode.likelihood.to_coefficients(np.vstack(deviations))

    def compute_sds(rows: EncodedData) -> Array:
        imputed_rows, predict = design.impute_mode(rows), design.make_linear_predictor(coefficients)
        chunks = split_rows(len(rows), design.n_dense + coefficients[..., 0].size)
        return np.concatenate([np.linalg.norm(predict(imputed_rows[chunk]), axis=0).max(0) for chunk in chunks])

    return compute_sds
