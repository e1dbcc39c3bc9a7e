"""The categorical and Bernoulli features of naive Bayes, whose frequencies have a Dirichlet(1) prior in each class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ...data.aggregates import mark_negative_columns
from ...data.encoded import EncodedData
from ...data.sparse import convert_to_dense
from ...data.statistics import SufficientStatistics
from ...utils.arrays import Array, safe_divide, safe_log
from ..base import LogProbaFunction
from .distributions import Distribution
from .multinomial import LOG_ZERO, make_negative_count_error

_PRESENCE_DISTRIBUTIONS = (Distribution.PRESENCE, Distribution.COUNT_PRESENCE, Distribution.HURDLE)


@dataclass(frozen=True)
class DiscreteFeatures:
    """The categories are the levels of the categorical features, then the two values of each Bernoulli feature."""

    statistics: SufficientStatistics
    distributions: Array  # (encoded,)

    @cached_property
    def _bernoulli_indices(self) -> Array:
        return np.flatnonzero(np.isin(self.distributions, [Distribution.BINARY, *_PRESENCE_DISTRIBUTIONS]))

    @cached_property
    def _is_presence(self) -> Array:
        return self.distributions[self._bernoulli_indices] != Distribution.BINARY

    @cached_property
    def _bounds(self) -> Array:
        """The `(2, Bernoulli feature)` lower and upper values. Those of a presence indicator are 0 and 1."""
        return np.where(self._is_presence, [[0], [1]], self.statistics.binary_values[:, self._bernoulli_indices])

    @cached_property
    def _level_indices(self) -> Array:
        return np.delete(np.arange(len(self.distributions)), self.statistics.schema.numeric_indices)

    @cached_property
    def offsets(self) -> Array:
        """The index of each feature's first category, and then the number of categories."""
        return np.cumsum([0, *map(len, self.statistics.schema.levels.values()), *[2] * len(self._bernoulli_indices)])

    @cached_property
    def counts(self) -> Array:
        """The `(class, category)` counts, recovered from the class means."""
        statistics, binary = self.statistics, self._bernoulli_indices
        if not self.offsets[-1]:
            return np.empty((len(statistics.counts), 0))
        (lower, upper), observed = self._bounds, statistics.encoded_counts[:, binary]
        upper_rate = (statistics.means[:, binary] + (statistics.shift[binary] - lower)) / (upper - lower)
        if statistics.nonzero_counts is not None:
            nonzero_rate = safe_divide(statistics.nonzero_counts[:, binary], observed)
            upper_rate = np.where(self._is_presence, nonzero_rate, upper_rate)
        binary_counts = np.stack([1 - upper_rate, upper_rate], axis=2).clip(0, 1) * observed[..., None]
        level_counts = ((statistics.means + statistics.shift) * statistics.encoded_counts)[:, self._level_indices]
        counts = np.hstack([level_counts, binary_counts.reshape(len(binary_counts), -1)])
        return np.where(counts < 1e-13 * statistics.counts[:, None], 0, counts)  # remove rounding errors

    def get_category_names(self) -> list[str]:
        """Return the label of each category."""
        get_names = self.statistics.schema.get_encoded_names
        features = zip(get_names(self._bernoulli_indices), self._bounds.T.tolist(), self._is_presence, strict=True)
        return get_names(self._level_indices) + [
            f"{name}[{str(value).removesuffix('.0')}]"
            for name, values, is_presence in features
            for value in ((0, "nonzero") if is_presence else values)
        ]

    def sum_by_feature(self, values: Array) -> Array:
        """Replace each of the `(..., category)` `values` by the sum over the categories of its feature."""
        return np.repeat(np.add.reduceat(values, self.offsets[:-1], axis=-1), np.diff(self.offsets), axis=-1)

    def normalise_by_feature(self, values: Array) -> Array:
        """Scale `(..., category)` `values` to sum to 1 in each feature."""
        return safe_divide(values, self.sum_by_feature(values)) if values.size else values

    def _select_bernoulli_columns(self, rows: EncodedData) -> Array:
        """Return the values of the Bernoulli features, or raise `DataError` if a count is negative."""
        schema, indices = self.statistics.schema, self._bernoulli_indices
        values = rows.numeric[:, np.searchsorted(schema.numeric_indices, indices)]
        if (is_count := self.distributions[indices] == Distribution.COUNT_PRESENCE).any():
            for feature in np.flatnonzero(is_count & mark_negative_columns(values)):
                (name,) = schema.get_encoded_names(indices[[feature]])
                raise make_negative_count_error(name, np.nanmin(convert_to_dense(values[:, [feature]])))
        return values

    def _split_values(self, values: Array, features: Array | slice = slice(None)) -> Array:
        """Return the `(2, ...)` weights of `values` of the Bernoulli `features` on their lower and upper category.

        A value between those of a binary feature is split between them, and a missing value has no weight.
        """
        lower, upper = self._bounds[:, features]
        values = np.where(self._is_presence[features], np.abs(np.sign(values)), values)
        upper_weight = np.clip((values - lower) / (upper - lower), 0, 1)
        return np.nan_to_num([1 - upper_weight, upper_weight])

    def _build_indicators(self, codes: Array, bernoulli_weights: Array) -> sparse.csr_array:
        """Return the `(row, category)` matrix of level `codes` and of the result of `_split_values`."""
        level_offsets, bernoulli_offsets = np.split(self.offsets[:-1], [codes.shape[1]])
        lower_indices = np.broadcast_to(bernoulli_offsets[: bernoulli_weights.shape[2]], bernoulli_weights.shape[1:])
        weights = np.hstack([codes >= 0, *bernoulli_weights])
        indices = np.hstack([level_offsets + np.maximum(codes, 0), lower_indices, lower_indices + 1])
        row_starts = np.arange(len(codes) + 1) * weights.shape[1]
        return sparse.csr_array((weights.ravel(), indices.ravel(), row_starts), (len(codes), self.offsets[-1]))

    def encode(self, rows: EncodedData) -> sparse.csr_array:
        """Return the `(row, category)` indicators."""
        values = convert_to_dense(self._select_bernoulli_columns(rows))
        return self._build_indicators(rows.codes, self._split_values(values))

    def make_log_density_function(self, frequency: Array) -> LogProbaFunction:
        """Return a function to the `(draw × class, row)` log probabilities under `(..., category)` frequencies.

        For sparse rows, it adds the change that each stored value makes to a row of zeros.
        """
        log_frequency = np.maximum(safe_log(frequency), LOG_ZERO).reshape(-1, self.offsets[-1])
        log_frequency = np.ascontiguousarray(log_frequency.T)
        if not self.statistics.schema.is_sparse or not frequency.all():  # a sum with LOG_ZERO cannot be undone
            return lambda rows: (self.encode(rows) @ log_frequency).T
        bernoulli_terms = log_frequency[len(self._level_indices) :]
        zero_weights = self._split_values(np.zeros(len(self._bernoulli_indices)))
        zero_log_density = zero_weights.T.ravel() @ bernoulli_terms

        def compute_log_density(rows: EncodedData) -> Array:
            values = sparse.csr_array(self._select_bernoulli_columns(rows))
            changes = self._split_values(values.data, values.indices) - zero_weights[:, values.indices]
            entries = changes.T.ravel(), (2 * values.indices[:, None] + [0, 1]).ravel(), 2 * values.indptr
            by_level = self._build_indicators(rows.codes, np.empty((2, len(rows), 0))) @ log_frequency
            by_value = sparse.csr_array(entries, (len(rows), len(bernoulli_terms))) @ bernoulli_terms
            return (by_level + by_value + zero_log_density).T

        return compute_log_density

    def compute_loo_log_density(self, rows: EncodedData, left_out_weight: Array) -> Array:
        """Return the `(class, row)` log predictive probabilities, without the `(class, row)` `left_out_weight`."""
        entries, counts = self.encode(rows).tocoo(), self.counts + 1
        removed = left_out_weight[:, entries.row] * entries.data
        frequency = (counts[:, entries.col] - removed) / (self.sum_by_feature(counts)[:, entries.col] - removed)
        return np.array([np.bincount(entries.row, terms, len(rows)) for terms in np.log(frequency) * entries.data])
