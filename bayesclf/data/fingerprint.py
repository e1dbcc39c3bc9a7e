"""A summary of the training rows that recognises a sample of them, but contains none of their values."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtrc

from ..utils.arrays import Array
from ..utils.parallel import parallel_fill, split_rows
from .duplicates import are_random_duplicates_rare
from .encoded import EncodedData

FALSE_ALARM_RATE = 1e-6  # the level of the test, for rows that are independent of the training rows
_BUCKETS_PER_ROW = 2  # trades the power of the test against what the sketch discloses about one row
# Empirical: a margin on the estimated rate of chance duplicates, for its error and for a different population.
_PSEUDO_DUPLICATES, _DUPLICATE_RATE_FACTOR, _MIN_DUPLICATE_RATE, _MAX_DUPLICATE_RATE = 6, 2, 0.01, 0.9


@dataclass(frozen=True)
class Fingerprint:
    """A checksum of a table, and a one-bit count sketch of its rows (Charikar, Chen and Farach-Colton, 2002).

    The hash of a row's features gives it a bucket and a bit, and each bucket stores the majority of its rows' bits.
    A training row agrees with its bucket with probability 0.9, and any other row with probability 0.5. That is weak
    evidence about one row, and none about its label, but it is conclusive for a sample.

    Attributes
    ----------
    checksum : int
        The CRC-32 of all rows, labels and weights, in order.
    packed_bits : ndarray of uint8
        The bit of each bucket. It is empty if independent rows are often equal, so that a match is no evidence.
    duplicate_rate : float
        An upper estimate of the probability that an independent row equals a training row.
    """

    checksum: int
    packed_bits: Array
    duplicate_rate: float

    @classmethod
    def from_rows(cls, rows: EncodedData) -> Fingerprint:
        """Summarise labelled training rows."""
        hashes = _hash_features(rows)
        checksum = _compute_checksum(hashes, rows)
        if not (rows.is_sparse or are_random_duplicates_rare(np.hstack([rows.numeric, rows.codes]), rows.labels)):
            return cls(checksum, np.zeros(0, np.uint8), 1.0)
        distinct, counts = np.unique(hashes, return_counts=True)
        good_turing_rate = (counts[counts > 1].sum() + _PSEUDO_DUPLICATES) / len(rows)
        duplicate_rate = min(_DUPLICATE_RATE_FACTOR * good_turing_rate + _MIN_DUPLICATE_RATE, _MAX_DUPLICATE_RATE)
        bucket_count = 8 * (1 + _BUCKETS_PER_ROW * len(distinct) // 8)
        buckets, bits = _split_hashes(distinct, bucket_count)
        # Ties are broken at random, from a seed that is not stored. Otherwise one value would mark an occupied bucket.
        tie_breakers = np.random.default_rng(distinct.sum()).uniform(-0.5, 0.5, bucket_count)
        votes = np.bincount(buckets, 2 * bits - 1, bucket_count) + tie_breakers
        return cls(checksum, np.packbits(votes > 0), float(duplicate_rate))

    def detect_overlap(self, rows: EncodedData, training_rows: EncodedData | None) -> bool:
        """Return whether more of the labelled `rows` match training rows than chance explains, by a binomial test.

        Any `training_rows` replace the sketch, which makes the test more powerful.
        """
        hashes = _hash_features(rows)
        if _compute_checksum(hashes, rows) == self.checksum:
            return True
        if not len(self.packed_bits):
            return False
        distinct = np.unique(hashes)
        if training_rows is None:
            buckets, bits = _split_hashes(distinct, 8 * len(self.packed_bits))
            is_match, chance = np.unpackbits(self.packed_bits)[buckets] == bits, (1 + self.duplicate_rate) / 2
        else:
            is_match, chance = np.isin(distinct, _hash_features(training_rows)), self.duplicate_rate
        return bool(bdtrc(np.count_nonzero(is_match) - 1, len(distinct), chance) < FALSE_ALARM_RATE)


def compute_shared_index_fraction(rows: EncodedData, training_rows: EncodedData) -> float:
    """Return the fraction of the labelled `rows` that the index identifies as training rows, or 0 if it does not.

    This recognises a part of a table that has too few distinct rows for a `Fingerprint`. All rows with a shared index
    must be equal. Only the agreement of their labels counts as evidence, since a design may fix the features.
    """
    if (
        not (rows.names.is_unique and training_rows.names.is_unique)
        or rows.names.nlevels != training_rows.names.nlevels
    ):
        return 0.0
    positions = training_rows.names.get_indexer(rows.names)
    shared, positions = np.flatnonzero(positions >= 0), positions[positions >= 0]
    if not len(shared) or not np.array_equal(rows.labels[shared], training_rows.labels[positions]):
        return 0.0
    hashes = _hash_features(training_rows)
    if not np.array_equal(_hash_features(rows[shared]), hashes[positions]):
        return 0.0
    if not np.allclose(
        *(weights / weights.sum() for weights in (rows.weights[shared], training_rows.weights[positions]))
    ):
        return 0.0  # two frequency tables have the same rows
    cells = pd.DataFrame({"features": hashes, "label": training_rows.labels})
    cell_counts, feature_counts = (cells.groupby(keys).transform("size") for keys in (list(cells), "features"))
    log_chance = np.log((cell_counts / feature_counts).to_numpy()[positions]).sum()
    return len(shared) / len(rows) if log_chance < np.log(FALSE_ALARM_RATE) else 0.0


def _hash_features(rows: EncodedData) -> Array:
    """Return a 64-bit hash of each row. Saved files depend on it."""

    def hash_values(values: Array) -> Array:
        canonical = np.where(np.isnan(values), np.inf, values + 0.0)  # NaN and 0 have several bit patterns
        return pd.util.hash_array(canonical.ravel()).reshape(values.shape)

    def hash_chunk(chunk: slice) -> Array:
        numeric, codes = rows.numeric[chunk], rows.codes[chunk]
        if rows.is_sparse:
            numeric = sparse.csr_array((hash_values(numeric.data), numeric.indices, numeric.indptr), numeric.shape)
        else:
            numeric = hash_values(numeric)
        return pd.util.hash_array(numeric @ numeric_factors + hash_values(codes) @ code_factors)

    numeric_count, code_count = rows.numeric.shape[1], rows.codes.shape[1]
    numeric_factors, code_factors = np.split(hash_values(np.arange(numeric_count + code_count)) | 1, [numeric_count])
    return parallel_fill(
        np.empty(len(rows), np.uint64), hash_chunk, split_rows(len(rows), numeric_count + code_count, 256)
    )


def _split_hashes(hashes: Array, bucket_count: int) -> tuple[Array, Array]:
    """Return the bucket and the bit of each hash."""
    return ((hashes >> 1) % bucket_count).astype(np.intp), (hashes & 1).astype(np.intp)


def _compute_checksum(hashes: Array, rows: EncodedData) -> int:
    """Return a checksum that includes the relative weights, since two frequency tables can have the same rows."""
    relative_weights = (rows.weights / rows.weights.max()).astype("<f4")
    return zlib.crc32((hashes + rows.labels.astype(np.uint64)).astype("<u8").tobytes() + relative_weights.tobytes())
