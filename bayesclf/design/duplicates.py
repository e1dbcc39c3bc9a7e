"""Find features that record the same variable: a number in two units, or a category under two codings."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy
from scipy.special import gammaln

from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..utils.arrays import Array, safe_divide
from .terms.pooled_factor import MAX_UNPOOLED_LEVELS

# Rounding to 10 equally frequent values leaves a rank correlation of 0.995. Anything coarser is a derived feature.
_MIN_ROUNDED_VALUES, _MIN_RANK_CORRELATION = 10, 0.99
_RELATIVE_TOLERANCE = 1e-6  # about 10 times the rounding error of float32
_FALSE_POSITIVE_RATE = 1e-3  # a strict family-wise level, for a data set of independent features
_MAX_SCREENING_ROWS = 2000  # enough to tell a rank correlation of 0.99 from one of 0.9
_MIN_SCREENING_CORRELATION = 0.7  # that of equal features when half of one's values are missing


@dataclass(frozen=True)
class _Feature:
    """A feature's values, or its level codes, with NaN where it is missing."""

    name: Hashable
    values: Array
    is_categorical: bool

    @cached_property
    def partition(self) -> Array:
        """Codes in order of first appearance, which are equal for two features that map one to one."""
        return pd.factorize(self.values)[0]

    @cached_property
    def value_count(self) -> int:
        """The number of distinct values."""
        return int(self.partition.max(initial=-1)) + 1

    @cached_property
    def is_code_like(self) -> bool:
        """Whether it could be codes of a factor: it has few values, or consecutive integers."""
        if self.is_categorical or self.value_count <= MAX_UNPOOLED_LEVELS:
            return True
        return bool((np.diff(np.unique(self.values[self.partition >= 0])) == 1).all())

    @property
    def priority(self) -> tuple[bool, int, int]:
        """The sort key among duplicates: categorical first, then the most complete, then the least rounded."""
        return not self.is_categorical, int(np.isnan(self.values).sum()), -self.value_count


def find_duplicates(schema: Schema, rows: EncodedData) -> dict[Hashable, Hashable]:
    """Map each duplicate feature to the feature that represents it."""
    features = [feature for name in schema.names if (feature := _get_feature(schema, rows, name)).value_count > 1]
    if len(features) < 2:
        return {}
    features.sort(key=lambda feature: feature.priority)
    # Minus the log of the largest p-value of a match, with Bonferroni's correction for each pair in both directions.
    min_evidence = np.log(len(features) * (len(features) - 1) / _FALSE_POSITIVE_RATE)
    duplicates = _find_recoded(features, rows.weights, min_evidence)
    numeric = [feature for feature in features if not feature.is_categorical and feature.name not in duplicates]
    duplicates |= _find_rescaled(numeric, rows.weights, min_evidence)
    return {name: duplicates[name] for name in schema.names if name in duplicates}


def _get_feature(schema: Schema, rows: EncodedData, name: Hashable) -> _Feature:
    values = np.where(schema.mark_missing(rows, name), np.nan, schema.get_column(rows, name))
    return _Feature(name, values, is_categorical=name in schema.levels)


def _find_recoded(features: list[_Feature], weights: Array, min_evidence: float) -> dict[Hashable, Hashable]:
    """Find the features that map one to one onto a categorical feature."""
    representatives: dict[bytes, Hashable] = {}
    duplicates = {}
    for feature in features:
        if not feature.is_code_like:
            continue
        if (key := feature.partition.tobytes()) in representatives:
            duplicates[feature.name] = representatives[key]
        elif feature.is_categorical:
            counts = np.bincount(feature.partition + 1, weights)
            # Levels of equal frequency can be exchanged without changing the partition.
            log_relabelings = gammaln(np.unique(counts, return_counts=True)[1] + 1).sum()
            if _compute_log_multinomial(counts) - log_relabelings > min_evidence:
                representatives[key] = feature.name
    return duplicates


def _find_rescaled(features: list[_Feature], weights: Array, min_evidence: float) -> dict[Hashable, Hashable]:
    """Find the numeric features that are a linear function of an earlier one, up to rounding."""
    if len(features) < 2:
        return {}
    step = 1 + len(weights) // _MAX_SCREENING_ROWS
    correlations = _compute_rank_correlations([feature.values[::step] for feature in features])
    is_constant_in_sample = correlations.diagonal() == 0
    is_candidate = np.abs(correlations) > _MIN_SCREENING_CORRELATION
    is_candidate |= np.outer(is_constant_in_sample, is_constant_in_sample)
    duplicates: dict[Hashable, Hashable] = {}
    for first, second in ((features[i], features[j]) for i, j in np.argwhere(np.triu(is_candidate, 1))):
        if first.name in duplicates or second.name in duplicates:
            continue
        pair = np.array([first.values, second.values])
        is_observed = ~np.isnan(pair).any(0)
        if _is_monotone(pair[:, ::step][:, is_observed[::step]]) and _is_rescaling(
            pair[:, is_observed], weights[is_observed], min_evidence
        ):
            duplicates[second.name] = first.name
    return duplicates


def _is_rescaling(pair: Array, weights: Array, min_evidence: float) -> bool:
    """Test whether `(2, row)` values are linearly related, at about the same resolution."""
    if not (_is_monotone(pair) and _is_linear(pair)):
        return False
    coarse, fine = sorted((np.bincount(pd.factorize(values)[0], weights) for values in pair), key=len)
    if len(coarse) < min(len(fine), _MIN_ROUNDED_VALUES) or _compute_log_multinomial(coarse) <= min_evidence:
        return False
    return bool(abs(_compute_rank_correlations(list(pair))[0, 1]) > _MIN_RANK_CORRELATION)


def _is_linear(pair: Array) -> bool:
    """Test whether a line through the extreme rows fits the others to within rounding.

    A table that is sorted by a feature makes it a monotone function of a row number, which is no duplicate of it.
    """
    spans = np.ptp(pair, axis=1, keepdims=True) if pair.size else np.zeros(1)
    if not spans.all():
        return False
    scaled = (pair - pair.min(1, keepdims=True)) / spans
    steps = [np.diff(np.unique(values)) for values in scaled]
    is_row_number = [len(step) == pair.shape[1] - 1 and np.ptp(step) < _RELATIVE_TOLERANCE for step in steps]
    rounding = sum(step.min() for step in steps) + _RELATIVE_TOLERANCE * (np.abs(pair).max(1) / spans[:, 0]).sum()
    error = min(np.abs(scaled[0] - scaled[1]).max(), np.abs(scaled[0] + scaled[1] - 1).max())
    return bool(error <= rounding and is_row_number[0] == is_row_number[1])


def _is_monotone(pair: Array) -> bool:
    """Test whether all pairs of rows that are not tied are concordant, or all are discordant."""
    if not pair.size:
        return True
    for second in (pair[1], -pair[1]):
        ordered = second[np.lexsort((second, pair[0]))]
        tolerance = _RELATIVE_TOLERANCE * np.median(np.abs(second - np.median(second)))
        if (np.maximum.accumulate(ordered) - ordered <= tolerance).all():
            return True
    return False


def _compute_rank_correlations(columns: list[Array]) -> Array:
    """Return Spearman's correlations, with the mean rank for a missing value, and 0 for a constant."""
    ranks = np.array(
        [scipy.stats.rankdata(values, nan_policy="omit") - (np.sum(~np.isnan(values)) + 1) / 2 for values in columns]
    )
    ranks = np.nan_to_num(ranks)
    normalised = safe_divide(ranks, np.linalg.norm(ranks, axis=1, keepdims=True))
    return normalised @ normalised.T


def _compute_log_multinomial(counts: Array) -> float:
    """Return the log multinomial coefficient: minus the log probability that a permutation matches a given order."""
    return float(gammaln(counts.sum() + 1) - gammaln(counts + 1).sum())
