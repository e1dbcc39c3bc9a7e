"""Imputation under a Gaussian copula (Hoff, 2007; Zhao and Udell, 2020), for prediction.

It serves `GAM`, and new rows that lack a feature which every training row had. Each incomplete row gets
`IMPUTATION_COUNT` imputations, at fixed quadrature points of its conditional distribution.
"""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ... import limits
from ...data.encoded import Dataset, EncodedData, InMemoryDataset, sample_rows
from ...data.rare_values import replace_rare_values
from ...data.schema import Schema
from ...data.statistics import SufficientStatistics
from ...linalg import conditional_normal
from ...utils.arrays import Array, compute_gram_matrix, safe_divide
from ...utils.parallel import parallel_reduce, split_rows
from ..scaling import build_sketches
from .imputations import Imputations, make_normal_points
from .margins import Margin

IMPUTATION_COUNT = 16  # empirical: trades the integration error against the time of a fit
_MAX_LEVELS = 20  # a feature with more levels is left out of the copula, whose size grows with their square
_MAX_ROWS = 20_000  # rows that are sampled; a correlation then has an error below 0.01
_MAX_COMPLETE_FEATURES = 1000  # complete data with more features get no copula, to bound its cubic cost
_MAX_EM_ITERATIONS = 100
_EM_TOLERANCE = 0.05  # change in a mean or covariance, in standard errors
_VARIANCE_FLOOR = 1e-3  # keeps the covariance of constant features and of indicators positive definite
_STRATA = (np.arange(IMPUTATION_COUNT) + 0.5) / IMPUTATION_COUNT


@dataclass(frozen=True)
class Copula:
    """A joint normal distribution of the numeric features' normal scores and of the level indicators.

    Attributes
    ----------
    schema : Schema
        The input features.
    margins : tuple of Margin
        The marginal distribution of each numeric feature.
    encoded_means : ndarray
        The mean of each encoded column, which for an indicator is its level's frequency.
    mean, precision : ndarray
        The parameters of the normal distribution: the scores first, then the indicators.
    """

    schema: Schema
    margins: tuple[Margin, ...]
    encoded_means: Array
    mean: Array
    precision: Array

    @classmethod
    def fit(cls, statistics: SufficientStatistics, dataset: Dataset, max_iter: int = _MAX_EM_ITERATIONS) -> "Copula":
        """Fit the copula by EM, with the label indicators as additional variables that are then marginalised out.

        The estimate is therefore consistent when missingness depends on the label, and imputation needs no label.
        """
        schema, n_classes = statistics.schema, len(statistics.counts)
        has_missing = statistics.missing_weight.any()
        dataset = InMemoryDataset(replace_rare_values(sample_rows(dataset, statistics.n_rows, _MAX_ROWS)))
        margins = tuple(map(Margin.from_sketch, build_sketches(dataset, np.arange(len(schema.numeric_names)))))
        size = len(margins) + sum(count for count in schema.level_counts if count <= _MAX_LEVELS)
        limits.check_memory("The imputation model", 5 * size**2, "Use fewer columns, or impute missing values first.")
        copula = cls(schema, margins, statistics.centre, np.zeros(size), np.empty((0, 0)))
        mean, covariance = np.zeros(size + n_classes), np.eye(size + n_classes)
        for _ in range(max_iter if has_missing else 1):
            moments: Array = dataset.map_reduce(
                partial(copula._compute_moments, mean, np.linalg.inv(covariance)), operator.add
            )
            total_weight, previous_covariance, shift = moments[0, 0], covariance, moments[0, 1:] / moments[0, 0]
            mean, scatter = mean + shift, moments[1:, 1:] - total_weight * np.outer(shift, shift)
            prior_sample_size = 1 + size**2 / total_weight  # rows of prior information on independence
            variances = scatter.diagonal() / total_weight + _VARIANCE_FLOOR
            covariance = (scatter + prior_sample_size * np.diag(variances)) / (total_weight + prior_sample_size)
            if max(np.abs(shift).max(), np.abs(covariance - previous_covariance).max()) < _EM_TOLERANCE / np.sqrt(
                total_weight
            ):
                break
        return replace(copula, mean=mean[:size], precision=np.linalg.inv(covariance[:size, :size]))

    def _compute_scores(self, rows: EncodedData) -> Array:
        """Return the `(row, variable)` normal scores and indicators, with NaN where they are missing."""
        scores = [margin.to_scores(x)[:, None] for margin, x in zip(self.margins, rows.numeric.T, strict=True)]
        for codes, count in zip(rows.codes.T[..., None], self.schema.level_counts, strict=True):
            if count <= _MAX_LEVELS:
                scores.append(np.where((codes < 0) | (codes >= count), np.nan, codes == np.arange(count)))
        return np.hstack([np.empty((len(rows), 0)), *scores])

    def _compute_moments(self, mean: Array, precision: Array, rows: EncodedData) -> Array:
        """Return the expected cross-products of a 1, the scores and the label's indicators, about `mean`."""

        def sum_chunk(row_slice: slice) -> Array:
            chunk = rows[row_slice]
            centred = (
                np.c_[self._compute_scores(chunk), chunk.labels[:, None] == np.arange(len(self.schema.classes))] - mean
            )
            filled, conditional_covariance = conditional_normal.impute_means(centred, precision, chunk.weights)
            return compute_gram_matrix(np.c_[np.ones(len(chunk)), filled], chunk.weight) + np.pad(
                conditional_covariance, (1, 0)
            )

        return parallel_reduce(sum_chunk, split_rows(len(rows), len(mean), min_rows=8192))

    @cached_property
    def _variances(self) -> Array:
        return np.linalg.inv(self.precision).diagonal()

    @cached_property
    def _resolutions(self) -> Array:
        resolutions = [max(margin.resolution, _VARIANCE_FLOOR) for margin in self.margins]
        return np.pad(resolutions, (0, len(self.mean) - len(resolutions)), constant_values=1)

    def impute(self, rows: EncodedData, *, use_median: bool = False) -> Imputations:
        """Return equally weighted imputations of `rows`, or only the conditional median of each."""
        count, centred = 1 if use_median else IMPUTATION_COUNT, self._compute_scores(rows) - self.mean
        latent, means = np.zeros((count, *centred.shape)), np.zeros(centred.shape)
        for row_indices, columns, mean, covariance in conditional_normal.iterate_conditionals(centred, self.precision):
            means[row_indices, columns] = mean + self.mean[columns]
            # A tied feature's score is a discretised normal variable, whose slopes are steeper by 1 / resolution.
            resolution, variance = self._resolutions[columns], self._variances[columns]
            residual_variance = covariance.diagonal(0, 1, 2)
            explained_variance = variance - residual_variance
            noise_scale = (
                np.sqrt(np.maximum(variance * resolution - explained_variance, 0) / residual_variance) / resolution
            )
            points = make_normal_points(IMPUTATION_COUNT, columns.shape[1])[:count] * (not use_median)
            noise = (np.linalg.cholesky(covariance) @ points.T).transpose(2, 0, 1)
            latent[:, row_indices, columns] = means[row_indices, columns] / resolution + noise_scale * noise
        is_missing, numeric = np.isnan(rows.numeric), np.tile(rows.numeric, (count, 1, 1))
        for j in np.flatnonzero(is_missing.any(0)):
            numeric[:, is_missing[:, j], j] = self.margins[j].to_values(latent[:, is_missing[:, j], j])
        source_rows, codes = (
            np.tile(np.arange(len(rows)), count),
            self._impute_levels(rows, means[:, len(self.margins) :], count),
        )
        filled = {"numeric": numeric.reshape(len(source_rows), -1), "codes": codes.reshape(len(source_rows), -1)}
        imputed = replace(rows[source_rows], **filled, is_complete=True, was_missing=rows.missing_mask[source_rows])  # type: ignore[arg-type]
        return Imputations(imputed, source_rows, np.zeros(len(imputed)))[source_rows.argsort(kind="stable")]

    def _impute_levels(self, rows: EncodedData, indicators: Array, count: int) -> Array:
        """Return `(imputation, row, feature)` codes, by stratified sampling from the expected `indicators`."""
        codes, start = np.tile(rows.codes, (count, 1, 1)), 0
        for j, (first_level, size) in enumerate(
            zip(self.schema.reference_indices, self.schema.level_counts, strict=True)
        ):
            is_missing, probabilities = rows.codes[:, j] < 0, self.encoded_means[None, first_level : first_level + size]
            if size <= _MAX_LEVELS:
                probabilities, start = indicators[is_missing, start : start + size].clip(0), start + size
            if is_missing.any():
                cumulative = safe_divide(probabilities.cumsum(1), probabilities.sum(1, keepdims=True))[:, :-1]
                strata = np.random.default_rng([1, j]).permutation(_STRATA)[:count]
                codes[:, is_missing, j] = (strata[:, None, None] > cumulative).sum(2)
        return codes


def fit_prediction_copula(statistics: SufficientStatistics, dataset: Dataset) -> Copula | None:
    """Return the copula for prediction, or None for complete data with very many features."""
    is_required = statistics.missing_weight.any() or len(statistics.schema.names) <= _MAX_COMPLETE_FEATURES
    return Copula.fit(statistics, dataset) if is_required else None
