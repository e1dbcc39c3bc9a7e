"""The likelihood of a sparse design with compiled products, for the chains of a sampler. This module imports Numba."""

from typing import override

import numpy as np

from ....linalg.compiled_sparse import CompiledSparseDesignMatrix
from ....linalg.sparse_design_matrix import SparseDesignMatrix
from ....utils.arrays import Array
from .complete import Likelihood
from .constrained import ConstrainedLikelihood


class _UnchunkedLikelihood(Likelihood):
    """A likelihood that evaluates all rows at once, since each chunk would copy its rows and read all coefficients."""

    @override
    def logp(self, points: Array) -> Array:
        buffer = np.empty(self.n_rows * len(points) * self.family.n_classes, self.design.dense.dtype)
        return self._compute_batch_logp(points.astype(buffer.dtype, copy=False), slice(0, self.n_rows), buffer)


def compile_likelihood(likelihood: Likelihood, dtype: type = np.float64) -> Likelihood:
    """Return an equal likelihood that is faster for a few dozen points. Its design must be a `SparseDesignMatrix`."""
    if isinstance(likelihood, ConstrainedLikelihood):
        inner = compile_likelihood(likelihood.inner, dtype)
        return ConstrainedLikelihood(inner, likelihood.family, likelihood.n_dense, likelihood.factor_counts)
    design, response = likelihood.design, likelihood.response
    assert isinstance(design, SparseDesignMatrix)
    design = CompiledSparseDesignMatrix(design.dense, design.values, design.offsets).astype(dtype)
    return _UnchunkedLikelihood(
        design, response.labels, response.sample_weight, likelihood.family, likelihood.max_abs_value
    )
