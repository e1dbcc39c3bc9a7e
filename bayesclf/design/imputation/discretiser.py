"""The map between rows and the bin codes on which the covariate model is defined."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from ...data.encoded import EncodedData, InMemoryDataset
from ...linalg.conditional_normal import impute_means
from ...utils.arrays import Array
from ..scaling import build_sketches
from .grid import FeatureGrid

_MIN_DETRENDED_R_SQUARED = 0.9  # above it, the residual sd is less than the width of a bin
_MIN_OFFSET_R_SQUARED = 0.75  # below it, the variance within a predictor's bin is under 3% of the residual variance
_MIN_ROWS_PER_REGRESSOR = 10  # so that a high R² is not overfitting
_MIN_ALIGNED_CORRELATION, _MIN_ALIGNED_ROWS = 0.99, 20  # the residual sd is then under half the width of a bin
MIN_CONTINUOUS_BINS = 8  # a feature with fewer is treated as discrete


@dataclass(frozen=True)
class LinearTrend:
    """The least-squares prediction of the numeric `feature` from the complete numeric features `regressors`.

    A feature that they almost determine is binned by its residual, which has the finer resolution that a difference
    such as `end - start` needs. `minimum` is a positive lower bound if the observed values are positive, else -inf.
    """

    feature: int
    regressors: Array
    coefficients: Array
    minimum: float

    def predict(self, numeric: Array) -> Array:
        """Return the `(row,)` trend, without an intercept."""
        return numeric[:, self.regressors] @ self.coefficients


@dataclass(frozen=True)
class Discretiser:
    """A grid for each feature. Codes are `(row, feature)`, with the numeric features first and -1 for missing."""

    grids: tuple[FeatureGrid, ...]
    trends: tuple[LinearTrend, ...] = ()

    @classmethod
    def fit(cls, rows: EncodedData, level_counts: list[int], is_complete: Array, *, refines: bool = False) -> Self:
        """Bin the features of `rows`. `is_complete` marks the numeric features that no training row lacks.

        With `refines`, a continuous feature with few bins gets `FeatureGrid.refine`.
        """
        grids = _build_numeric_grids(rows, refines)
        candidates = [j for j, grid in enumerate(grids) if len(grid) >= MIN_CONTINUOUS_BINS and not is_complete[j]]
        trends = tuple(filter(None, (_fit_trend(rows, j, np.flatnonzero(is_complete), grids[j]) for j in candidates)))
        if trends:
            rows = replace(rows, numeric=cls((), trends)._detrend(rows.numeric))
            grids = _build_numeric_grids(rows, refines)
        grids = _align_collinear_grids(grids, rows, candidates)
        for codes, level_count in zip(rows.codes.T, level_counts, strict=True):
            counts = np.bincount(codes + 1, rows.weight, level_count + 2)[1:-1]  # without missing and new levels
            grids.append(FeatureGrid.from_counts(counts))
        return cls(tuple(grids), trends)

    def _detrend(self, numeric: Array) -> Array:
        residuals = numeric.copy()
        for trend in self.trends:
            residuals[:, trend.feature] -= trend.predict(numeric)
        return residuals

    def to_codes(self, rows: EncodedData) -> Array:
        """Return the codes of `rows`."""
        columns = [
            grid.to_codes(values) for grid, values in zip(self.grids, self._detrend(rows.numeric).T, strict=False)
        ]
        return np.array([*columns, *rows.codes.T], dtype=np.int32).T

    def predict_offsets(self, rows: EncodedData, precision: Array) -> dict[int, Array]:
        """Return the `(row,)` offset from its bin's mean of each continuous feature that the others almost determine.

        The covariate model sees only the bins of the observed features. An imputed `end` would therefore differ from an
        observed `start` by the latter's offset, which attenuates the coefficient of `end - start`. The prediction is
        the conditional mean given the observed offsets, under the `precision` matrix of the normal scores.
        """
        is_missing = np.isnan(rows.numeric)
        continuous = [j for j in range(is_missing.shape[1]) if len(self.grids[j]) >= MIN_CONTINUOUS_BINS]
        r_squared = 1 - 1 / precision.diagonal()
        features = [j for j in continuous if r_squared[j] > _MIN_OFFSET_R_SQUARED and is_missing[:, j].any()]
        if not features:
            return {}
        offsets, detrended = np.where(rows.missing_mask, np.nan, 0.0), self._detrend(rows.numeric)
        for j in continuous:
            offsets[:, j] = self.grids[j].compute_offsets(detrended[:, j])
        predicted, _ = impute_means(offsets, precision, rows.weights)
        return {j: predicted[:, j] for j in features}

    def fill_rows(self, rows: EncodedData, codes: Array, offsets: dict[int, Array]) -> EncodedData:
        """Return `rows`, with each missing value replaced by the mean of its bin in `codes`, plus any of `offsets`."""
        numeric, is_missing = rows.numeric.copy(order="F"), np.isnan(rows.numeric)
        for j in np.flatnonzero(is_missing.any(0)).tolist():
            grid, indices = self.grids[j], np.flatnonzero(is_missing[:, j])
            assert grid.values is not None
            bins = codes[indices, j]
            numeric[indices, j] = grid.apply_offsets(bins, offsets[j][indices]) if j in offsets else grid.values[bins]
        for trend in self.trends:
            is_imputed = is_missing[:, trend.feature]
            imputed = numeric[is_imputed, trend.feature] + trend.predict(numeric[is_imputed])
            numeric[is_imputed, trend.feature] = np.maximum(imputed, trend.minimum)
        return replace(
            rows, numeric=numeric, codes=codes[:, numeric.shape[1] :], is_complete=True, was_missing=rows.missing_mask
        )


def _build_numeric_grids(rows: EncodedData, refines: bool) -> list[FeatureGrid]:
    sketches = build_sketches(InMemoryDataset(rows), np.arange(rows.numeric.shape[1]))
    grids = list(map(FeatureGrid.from_sketch, sketches))
    for j, sketch in enumerate(sketches) if refines else ():
        if len(sketch.values) >= MIN_CONTINUOUS_BINS > len(grids[j]) / 2 and len(grids[j]) > 1:
            grids[j] = grids[j].refine()
    return grids


def _align_collinear_grids(grids: list[FeatureGrid], rows: EncodedData, features: list[int]) -> list[FeatureGrid]:
    """Give each of `features` that is almost a linear function of an earlier one the image of that one's bins.

    The sampling error of separate bin means would exceed the residual sd, and so bias an imputed difference. The
    feature keeps its own bins where the image has none, since the earlier feature may be observed in a narrower range.
    """
    aligned, correlations = list(grids), pd.DataFrame(rows.numeric[:, features]).corr(min_periods=_MIN_ALIGNED_ROWS)
    for source, target in np.take(features, np.argwhere(np.triu(correlations.abs() > _MIN_ALIGNED_CORRELATION, 1))):
        observed = rows[~np.isnan(rows.numeric[:, [source, target]]).any(1)]
        line = Polynomial.fit(observed.numeric[:, source], observed.numeric[:, target], 1, w=np.sqrt(observed.weights))
        image, target_values = line(np.asarray(aligned[source].values)), np.asarray(aligned[target].values)
        is_uncovered = np.abs(target_values[:, None] - image).min(1) > np.gradient(target_values)
        values = np.sort(np.r_[image, target_values[is_uncovered]])
        codes = FeatureGrid(np.ones(len(values)), values).to_codes(rows.numeric[:, target])
        counts = np.bincount(codes + 1, rows.weights, len(values) + 1)[1:]
        aligned[target] = FeatureGrid.from_counts(counts[counts > 0], values[counts > 0])
    return aligned


def _fit_trend(rows: EncodedData, feature: int, regressors: Array, grid: FeatureGrid) -> LinearTrend | None:
    """Return the trend of `feature`, or None if it explains too little to be needed."""
    observed = rows[~np.isnan(rows.numeric[:, feature])]
    if not 0 < len(regressors) * _MIN_ROWS_PER_REGRESSOR <= len(observed):
        return None
    values = observed.numeric[:, [feature, *regressors]]
    centred = (values - np.average(values, 0, observed.weights)) * np.sqrt(observed.weights)[:, None]
    norms = np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    correlations = (centred / norms).T @ (centred / norms)
    slopes = np.linalg.lstsq(correlations[1:, 1:], correlations[0, 1:], rcond=1e-10)[0]
    if slopes @ correlations[0, 1:] < _MIN_DETRENDED_R_SQUARED:
        return None
    assert grid.values is not None
    minimum = float(grid.values[0]) / 2 if values[:, 0].min() >= 0 else -np.inf
    return LinearTrend(feature, regressors, slopes * norms[0] / norms[1:], minimum)
