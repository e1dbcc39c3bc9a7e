"""The contributions to the linear predictor of the few columns that are nonzero in a row of a sparse table."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..data.encoded import EncodedData
from ..data.factors import get_indices
from ..linalg.sparse_design_matrix import SparseDesignMatrix
from ..models.glm.model import RegressionModel
from ..utils.arrays import Array


def iterate_sparse_contributions(
    model: RegressionModel, coefficients: Array, rows: EncodedData
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each row, the indices of its nonzero or categorical features, and their contributions.

    `coefficients` has shape `(draw, outcome, design column)`. The contributions have shape `(outcome, entry, draw)`,
    where the entries are the baseline, those features, and the sum over all the others.
    """
    design, schema = model.design, model.schema
    matrix = design.build_matrix(design.impute_mode(rows))
    assert isinstance(matrix, SparseDesignMatrix)
    features = get_indices([names[0] if names else None for names in design.column_sources[1:]], schema.names)
    columns = np.flatnonzero(features >= 0)  # not the cut points, which are 0
    membership = sparse.csr_array(
        (np.ones(len(columns)), (features[columns], columns)), (len(schema.names), len(features))
    )
    slopes = coefficients[..., 1:].T  # (column, outcome, draw)
    zero_row_sum = -np.tensordot(matrix.offsets, slopes, 1)
    categorical_features = np.flatnonzero(schema.is_categorical)
    for index in range(len(rows)):
        row = matrix.values[[index]]
        listed = np.union1d(features[row.indices], categorical_features)
        listed_membership = membership[listed]
        used = listed_membership.indices
        used_membership, used_slopes = listed_membership[:, used].toarray(), slopes[used]
        contributions = np.tensordot(used_membership * (row[:, used].toarray() - matrix.offsets[used]), used_slopes, 1)
        remainder = zero_row_sum + np.tensordot(matrix.offsets[used], used_slopes, 1)
        yield listed, np.stack([coefficients[..., 0].T, *contributions, remainder], axis=1)
