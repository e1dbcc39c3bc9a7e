"""Weighted imputations of incomplete rows: the nodes and weights of a quadrature over their missing values."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from ...data.encoded import EncodedData
from ...utils.arrays import Array, safe_log


@dataclass(frozen=True)
class Imputations:
    """Completed copies of some source rows. Each source row has at least one, and they are in its order.

    Attributes
    ----------
    rows : EncodedData
        The completed rows.
    sources : ndarray of shape (imputation,)
        The index of the source row of each, in ascending order.
    log_weights : ndarray of shape (imputation,)
        The log probability of each given its source row's observed features, up to a constant for each source row.
    """

    rows: EncodedData
    sources: Array
    log_weights: Array

    @classmethod
    def from_complete_rows(cls, rows: EncodedData) -> "Imputations":
        """Return each of `rows` as its own only imputation."""
        return cls(rows, np.arange(len(rows)), np.zeros(len(rows)))

    @classmethod
    def interleave(cls, rows: EncodedData, subsets: list[tuple[Array, "Imputations"]]) -> "Imputations":
        """Return the imputations of `rows`, from pairs of the indices of some of them and those rows' imputations."""
        if len(subsets) == 1:
            return subsets[0][1]
        sources = np.concatenate([indices[imputations.sources] for indices, imputations in subsets])
        numeric = np.concatenate([imputations.rows.numeric for _, imputations in subsets])
        codes = np.concatenate([imputations.rows.codes for _, imputations in subsets])
        log_weights = np.concatenate([imputations.log_weights for _, imputations in subsets])
        imputed = replace(rows[sources], numeric=numeric, codes=codes, is_complete=True)
        return cls(imputed, sources, log_weights)[sources.argsort(kind="stable")]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, indices: Array | slice) -> "Imputations":
        return Imputations(self.rows[indices], self.sources[indices], self.log_weights[indices])

    @cached_property
    def starts(self) -> Array:
        """The index of the first imputation of each source row."""
        return np.flatnonzero(np.diff(self.sources, prepend=-1))

    @cached_property
    def probabilities(self) -> Array:
        """The weights, normalised within each source row."""
        return self.normalise(self.log_weights)[1]

    def normalise(self, log_values: Array) -> tuple[Array, Array]:
        """Return the log-sum-exp and the softmax of `(..., imputation)` values within each source row."""
        maxima = np.maximum(np.maximum.reduceat(log_values, self.starts, axis=-1), -1e300)
        values = np.exp(log_values - maxima[..., self.sources])
        totals = np.add.reduceat(values, self.starts, axis=-1)
        return safe_log(totals) + maxima, values / np.maximum(totals, 1)[..., self.sources]

    def average(self, values: Array) -> Array:
        """Return the weighted mean of `(..., imputation)` values for each source row."""
        return np.add.reduceat(values * self.probabilities, self.starts, axis=-1)

    def average_log_probabilities(self, log_probabilities: Array) -> Array:
        """Return the log of the weighted mean of `exp(log_probabilities)` for each source row."""
        return self.normalise(log_probabilities + safe_log(self.probabilities))[0]

    def reweight(self, log_factors: Array) -> "Imputations":
        """Return the imputations with their weights multiplied by `exp(log_factors)`."""
        return replace(self, log_weights=self.log_weights + log_factors)

    @property
    def counts(self) -> Array:
        """The number of imputations of each source row."""
        return np.diff(self.starts, append=len(self))

    def get_modes(self) -> EncodedData:
        """Return the most probable imputation of each source row."""
        return self.rows[np.lexsort([-self.log_weights, self.sources])[self.starts]]

    def get_padded_indices(self, source_indices: Array) -> tuple[Array, Array]:
        """Return `(imputation, source)` indices and probabilities. Padding repeats an index with probability 0."""
        counts = self.counts[source_indices]
        positions = np.arange(counts.max(initial=1))[:, None]
        indices = self.starts[source_indices] + np.minimum(positions, counts - 1)
        return indices, self.probabilities[indices] * (positions < counts)


@cache
def make_normal_points(count: int, size: int) -> Array:
    """Return `(count, size)` antithetic standard normal points, orthogonal within blocks of `count / 2` coordinates."""
    half, rng = ndtri((np.arange(count // 2, count) + 0.5) / count), np.random.default_rng(0)
    points = np.array([rng.permutation(half) * rng.choice([-1, 1], len(half)) for _ in range(size)]).T
    orthogonal = np.hstack([np.linalg.qr(points[:, j : j + len(half)])[0] for j in range(0, size, len(half))])
    return np.sqrt(len(half)) * np.vstack([orthogonal, -orthogonal])
