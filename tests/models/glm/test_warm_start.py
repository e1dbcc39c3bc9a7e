"""The subsample that starts the search for the mode represents the rows with extreme values."""

import numpy as np
from numpy.testing import assert_allclose

from bayesclf.families.bernoulli import make_family
from bayesclf.linalg.design_matrix import DenseMatrix
from bayesclf.models.glm.likelihood.complete import Likelihood


def test_approximate_gram_includes_every_extreme_row():
    matrix = np.random.default_rng(0).normal(size=(80_000, 3))
    matrix[[1, 8], [0, 1]] = 500  # a systematic sample would omit the first, and count the second eight times
    likelihood = Likelihood(DenseMatrix(matrix), np.arange(80_000) % 2, np.ones(80_000), make_family(2))
    assert likelihood.subsample.n_rows < 11_000
    assert_allclose(likelihood.approximate_gram.diagonal(), (matrix**2).sum(0), rtol=0.05)
