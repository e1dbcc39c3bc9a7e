"""The number of cases that each row of `X` represents, when `effects` has no `sample_weight`."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..data.sparse import stack_rows
from ..estimators.base import Classifier
from ..evaluation.columns import read_counts
from ..utils.arrays import Array, group_identical_rows

_MIN_MATCHED_FRACTION = 0.5  # of rows; empirical: trades accidental matches against subsets with zero-weight rows


def infer_case_weights(estimator: Classifier, X: Any) -> tuple[Array | None, str]:
    """Return the weight of each row of `X`, or None for equal weights, and a description of their source.

    `X` is the input of `estimator`, after any pipeline steps.
    """
    training, counts = estimator.fit_.rows, read_counts(estimator, X)
    weights = None if training is None or training.weight is None else _match_weights(estimator, estimator.encode(X))
    if counts is not None and (weights is None or not _are_proportional(weights, counts)):
        return counts.sum(1), "the trials of each row"
    if weights is not None:
        zero_count = np.count_nonzero(weights.sum(1) == 0)
        return weights.sum(1), "the training weights" + (f" (0 in {zero_count:,} rows)" if zero_count else "")
    if estimator.weighting_.reading is None:
        return None, "equal"
    reason = "the fit did not keep its rows" if training is None else "these are not the training rows"
    return None, f"equal, since {reason}; pass sample_weight to weight them"


def _are_proportional(weights: Array, counts: Array) -> bool:
    """Return whether each row has the same class proportions in both `(row, class)` arrays."""
    return weights.shape == counts.shape and np.allclose(weights[:, 0] * counts[:, 1], weights[:, 1] * counts[:, 0])


def _match_weights(estimator: Classifier, rows: EncodedData) -> Array | None:
    """Return the `(row, class)` training weights of `rows`, or None if they are not training rows.

    Rows are matched by index label and feature values. They may be a subset of the training rows, and may include rows
    that the fit dropped for a weight of 0. If the index labels differ, the values alone must match all training rows.
    """
    training = estimator.fit_.require_rows("effects")
    new, old = slice(len(rows)), slice(len(rows), None)  # of the arrays below, which stack `rows` on `training`
    label_ids, _ = pd.factorize(rows.names.to_flat_index().append(training.names.to_flat_index()))
    _, value_ids = group_identical_rows(
        stack_rows([rows.numeric, training.numeric]), np.vstack([rows.codes, training.codes])
    )
    first_indices, keys = group_identical_rows(label_ids[:, None], value_ids[:, None])
    is_matched = np.isin(keys[new], keys[old])
    has_conflict = np.isin(label_ids[new][~is_matched], label_ids[old]).any()
    if not np.isin(keys[old], keys[new]).all() and (has_conflict or is_matched.mean() < _MIN_MATCHED_FRACTION):
        training_value_ids = value_ids[first_indices[np.unique(keys[old])]]
        if not np.array_equal(np.sort(value_ids[new]), np.sort(training_value_ids)):
            return None
        keys = value_ids
    totals = np.zeros((keys.max() + 1, len(estimator.classes_)))
    np.add.at(totals, (keys[old], training.labels), training.weights)
    return totals[keys[new]] / np.bincount(keys[new])[keys[new], None]
