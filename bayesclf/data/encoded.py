"""Encoded rows, and data sets that consist of partitions of them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from ..utils.arrays import Array
from ..utils.parallel import parallel_fill, parallel_reduce, split_rows
from .sparse import Matrix, count_missing_by_row, stack_rows
from .survey_sample import SurveySample


@dataclass(frozen=True)
class EncodedData:
    """Features in the column order of a `Schema`, with the labels and weights if they are known."""

    numeric: Matrix  # (row, numeric column), on the original scale; NaN for a missing value; sparse if the schema is
    codes: Array  # (row, categorical column): indices into the schema's levels; -1 for a missing value
    is_complete: bool = True  # True guarantees that no value is missing; a subset of incomplete rows keeps False
    y: Array | None = None  # (row,): indices into the schema's classes
    weight: Array | None = None  # (row,): the sample weights; None if all are 1
    index: pd.Index | None = None
    has_sampling_weights: bool = False  # as opposed to frequency counts
    was_missing: Array | None = None  # (row, feature): the `missing_mask` before imputation
    new_level_hashes: Array | None = None  # like `codes`: 0 for a known level, and a positive hash for a new one
    survey: SurveySample | None = None  # the sampling units of training rows, under a survey design

    def __len__(self) -> int:
        """Return the number of rows."""
        return int(self.numeric.shape[0])

    @property
    def is_sparse(self) -> bool:
        """Whether `numeric` is a sparse matrix."""
        return sparse.issparse(self.numeric)

    def __getitem__(self, rows: slice | Array) -> EncodedData:
        """Select `rows` by slice, indices or mask. The result has no `index` and no `survey`."""
        return EncodedData(
            self.numeric[rows],
            self.codes[rows],
            self.is_complete,
            y=None if self.y is None else self.y[rows],
            weight=None if self.weight is None else self.weight[rows],
            has_sampling_weights=self.has_sampling_weights,
            was_missing=None if self.was_missing is None else self.was_missing[rows],
            new_level_hashes=None if self.new_level_hashes is None else self.new_level_hashes[rows],
        )

    def copy_features(self) -> EncodedData:
        """Return rows that share no memory with the caller's `X`."""
        numeric = self.numeric  # a sparse matrix is a copy already
        if not self.is_sparse:
            numeric = parallel_fill(np.empty_like(numeric), numeric.__getitem__, split_rows(*numeric.shape))
        return replace(self, numeric=numeric, index=None if self.index is None else self.index.copy(deep=True))

    def to_sampling_weights(self, factor: float) -> EncodedData:
        """Multiply the weights by `factor`, and mark them as sampling weights."""
        return replace(self, weight=self.weights * factor, has_sampling_weights=True)

    @property
    def missing_mask(self) -> Array:
        """The `(row, feature)` mask of missing values, with the numeric features first."""
        return np.hstack([np.isnan(self.numeric), self.codes < 0])

    @property
    def is_incomplete(self) -> Array:
        """The `(row,)` mask of the rows that have a missing value."""
        return (count_missing_by_row(self.numeric) > 0) | (self.codes < 0).any(1)

    @property
    def has_missing(self) -> bool:
        """Whether any of these rows has a missing value."""
        return not self.is_complete and bool(self.is_incomplete.any())

    @property
    def labels(self) -> Array:
        """`y`, for rows that are known to be labelled."""
        assert self.y is not None
        return self.y

    @property
    def weights(self) -> Array:
        """`weight`, with ones in place of None."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def unit_weights(self) -> Array:
        """The weight of one observation in each row: the sampling weight, or at most 1 of a count."""
        return self.weights if self.has_sampling_weights else np.minimum(self.weights, 1)

    @property
    def names(self) -> pd.Index:
        """`index`, with the row positions in place of None."""
        return pd.RangeIndex(len(self)) if self.index is None else self.index


class Dataset(Protocol):
    """Labelled training rows in one or more partitions."""

    def map_reduce[T](self, function: Callable[[EncodedData], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each partition, and combine the results with `merge` in a fixed order."""

    def map_partitions(self, transform: Callable[[EncodedData], EncodedData]) -> Dataset:
        """Return the data set with `transform` applied to each partition."""


@dataclass(frozen=True)
class InMemoryDataset:
    """A `Dataset` with a single partition."""

    rows: EncodedData

    def map_reduce[T](self, function: Callable[[EncodedData], T], merge: Callable[[T, T], T]) -> T:
        """Return `function(rows)`."""
        return function(self.rows)

    def map_partitions(self, transform: Callable[[EncodedData], EncodedData]) -> InMemoryDataset:
        """Return the data set of `transform(rows)`."""
        return InMemoryDataset(transform(self.rows))


def get_in_memory_rows(dataset: Dataset | None) -> EncodedData | None:
    """Return the rows of `dataset` if they are in memory, and otherwise None."""
    return dataset.rows if isinstance(dataset, InMemoryDataset) else None


def sum_batches(dataset: Dataset, function: Callable[[EncodedData], Array], row_width: int, min_rows: int = 1) -> Array:
    """Return the sum of `function` over batches of `dataset`, sized for `row_width` float64 values per row."""

    def sum_partition(rows: EncodedData) -> Array:
        return parallel_reduce(lambda batch: function(rows[batch]), split_rows(len(rows), row_width, min_rows))

    return dataset.map_reduce(sum_partition, operator.add)


def get_survey_sample(dataset: Dataset | None) -> SurveySample | None:
    """Return the resolved survey design of the rows of `dataset`, if they have one."""
    return dataset.rows.survey if isinstance(dataset, InMemoryDataset) else None


def sample_rows(dataset: Dataset, row_count: int, sample_size: int) -> EncodedData:
    """Keep each of the `row_count` rows of `dataset` with probability `sample_size / row_count`, with a fixed seed."""
    return collect_rows(
        dataset.map_partitions(lambda rows: rows[np.random.default_rng(0).random(len(rows)) * row_count <= sample_size])
    )


def collect_rows(dataset: Dataset) -> EncodedData:
    """Return all rows of `dataset` in memory."""
    return dataset.map_reduce(lambda rows: rows, concatenate_rows)


def concatenate_rows(first: EncodedData, second: EncodedData) -> EncodedData:
    """Return the labelled rows of `first`, followed by those of `second`."""
    return replace(
        first,
        numeric=stack_rows([first.numeric, second.numeric]),
        codes=np.concatenate([first.codes, second.codes]),
        is_complete=first.is_complete and second.is_complete,
        y=np.concatenate([first.labels, second.labels]),
        weight=np.concatenate([first.weights, second.weights]),
        index=None,
        new_level_hashes=None,  # training rows have no new levels
    )
