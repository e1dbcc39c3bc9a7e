"""The compiled products of a sparse design matrix."""

import numpy as np
import pytest
from scipy import sparse

from bayesclf.linalg.compiled_sparse import CompiledSparseDesignMatrix


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("vector_count", [9, 16, 48])
def test_products_equal_those_of_the_array(dtype, vector_count):
    rng = np.random.default_rng(0)
    values = sparse.random_array((30, 20), density=0.05, format="csr", rng=rng)  # with empty rows and columns
    design = CompiledSparseDesignMatrix(rng.random((30, 2)), values, rng.random(20)).astype(dtype)
    coefficients, scores = (rng.normal(size=(vector_count, size)).astype(dtype).T for size in (22, 30))
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(design.matmat(coefficients), design.toarray() @ coefficients, atol=tolerance)
    np.testing.assert_allclose(design.rmatmat(scores), design.toarray().T @ scores, atol=tolerance)
