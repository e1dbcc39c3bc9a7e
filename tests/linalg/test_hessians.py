"""Each form of the Hessian gives the normal posterior that dense linear algebra does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from bayesclf.inference.noncentring import PartialNoncentring
from bayesclf.linalg.hessians import ArrowheadQuadratic, DenseQuadratic, LowRankQuadratic

COEFFICIENT_COUNT = 19  # in groups of 9, 2 and 8; the last is two contrasts of four levels
each_form = pytest.mark.parametrize("quadratic_class", [DenseQuadratic, LowRankQuadratic, ArrowheadQuadratic])
any_seed = given(seed=st.integers(0, 1000))


def make_problem(quadratic_class, seed):
    """Return a quadratic, each group's prior sds, and the posterior mean and covariance."""
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((6 if quadratic_class is LowRankQuadratic else 40, COEFFICIENT_COUNT))
    root[:, -8:] *= np.tile(np.eye(4), 2)[rng.integers(4, size=len(root))]
    linear, hessian = rng.standard_normal(COEFFICIENT_COUNT), root.T @ root
    arguments = {
        DenseQuadratic: (hessian,),
        LowRankQuadratic: (root,),
        ArrowheadQuadratic: (sparse.csr_array(hessian), (2, 4)),
    }[quadratic_class]
    sds = [rng.lognormal(size=9), rng.lognormal(size=2), np.tile(rng.lognormal(size=4), 2)]
    covariance = np.linalg.inv(hessian + np.diag(np.concatenate(sds) ** -2))
    return quadratic_class(linear, *arguments), sds, covariance @ linear, covariance


@each_form
@any_seed
def test_posterior_moments_equal_the_dense_solution(quadratic_class, seed):
    quadratic, sds, mean, covariance = make_problem(quadratic_class, seed)
    actual = quadratic.compute_posterior_moments(np.concatenate(sds) ** 2)
    assert_allclose(actual, [mean, covariance.diagonal()], atol=1e-7)


@each_form
def test_diagonal_equals_that_of_the_dense_hessian(quadratic_class):
    quadratic, sds, _, covariance = make_problem(quadratic_class, 0)
    expected = np.linalg.inv(covariance).diagonal() - np.concatenate(sds) ** -2
    assert_allclose(quadratic.compute_diagonal(), expected, atol=1e-7)


@each_form
@any_seed
def test_block_elimination_factorises_the_posterior(quadratic_class, seed):
    quadratic, sds, mean, covariance = make_problem(quadratic_class, seed)
    noncentring = PartialNoncentring.from_quadratic(quadratic, sds)
    root = noncentring.map_standard_normal(np.eye(COEFFICIENT_COUNT)) - mean
    assert_allclose(noncentring.map_standard_normal(np.zeros((1, COEFFICIENT_COUNT)))[0], mean, atol=1e-7)
    assert_allclose(root.T @ root, covariance, atol=1e-7)
