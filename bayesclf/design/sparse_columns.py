"""The columns of a design whose numeric features are stored as a sparse matrix."""

import operator
from dataclasses import replace

import numpy as np
from scipy import sparse

from .. import limits
from ..data.encoded import Dataset, EncodedData, InMemoryDataset, collect_rows
from ..data.sparse import convert_to_dense, convert_to_sparse, count_nonzeros
from ..data.statistics import SufficientStatistics
from ..utils.arrays import Array
from .terms.linear import LinearTerm


def count_dataset_nonzeros(dataset: Dataset) -> int:
    """Return the number of nonzero values in the numeric columns of `dataset`."""
    return dataset.map_reduce(lambda rows: count_nonzeros(rows.numeric), operator.add)


def convert_to_sparse_dataset(dataset: Dataset, nonzero_count: int) -> Dataset:
    """Return the rows of all partitions of `dataset` in memory, as one sparse matrix."""
    limits.check_memory("The nonzero values of X", 2 * nonzero_count, "Use fewer rows, or drop the common columns.")
    return InMemoryDataset(collect_rows(dataset.map_partitions(_convert_to_sparse_rows)))


def _convert_to_sparse_rows(rows: EncodedData) -> EncodedData:
    return rows if rows.is_sparse else replace(rows, numeric=convert_to_sparse(rows.numeric))


def convert_to_dense_dataset(dataset: Dataset) -> Dataset:
    """Return `dataset` with the numeric columns of each partition as an array."""
    return dataset.map_partitions(lambda rows: replace(rows, numeric=convert_to_dense(rows.numeric)))


def impute_centres(statistics: SufficientStatistics, rows: EncodedData) -> EncodedData:
    """Replace each missing value of sparse `rows` by its column's training mean, or its most frequent level."""
    reference, numeric = statistics.make_reference_rows(1), rows.numeric.copy()
    is_missing = np.isnan(numeric.data)
    numeric.data[is_missing] = reference.numeric[0, numeric.indices[is_missing]]
    codes = np.where(rows.codes < 0, reference.codes, rows.codes)
    return replace(rows, numeric=numeric, codes=codes, is_complete=True)


def compute_implicit_offsets(term: LinearTerm) -> Array:
    """Return the scaled centre of each column of `term`, or 0 if `build_sparse_columns` subtracts it.

    It does so for a centre beyond one scale from zero, where subtracting it from a product would cause cancellation.
    At least half of such a column's training values are nonzero, so that centring at most doubles their number.
    """
    offsets = term.centres * term.inverse_scales
    return np.where(np.abs(offsets) > 1, 0, offsets)


def build_sparse_columns(term: LinearTerm, rows: EncodedData, offsets: Array) -> sparse.csr_array:
    """Return the columns of `term` for complete `rows`, plus the `offsets` of `compute_implicit_offsets`."""
    values = term.statistics.schema.expand_sparse_rows(rows)
    if len(term) < values.shape[1]:
        values = values[:, term.encoded_indices]
    if (explicit_centres := term.centres * (offsets == 0) * (term.inverse_scales != 0)).any():
        values = values - sparse.csr_array(np.ones((len(rows), 1))) @ sparse.csr_array(explicit_centres[None])
    scaled = values.data * term.inverse_scales[values.indices]
    return sparse.csr_array((scaled, values.indices, values.indptr), values.shape)
