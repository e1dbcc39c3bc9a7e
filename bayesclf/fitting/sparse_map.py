"""The MAP estimate of a regression with a sparse design, from gradients alone.

The estimate is that of `find_marginal_mode`. L-BFGS finds the coefficients given the prior scales, and each scale
solves MacKay's (1992) fixed point. The effective number of parameters in that equation is a trace, which Hutchinson's
(1989) estimator gives from a few conjugate-gradient solves.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg

from ..data.encoded import EncodedData
from ..inference.optimize import describe_non_convergence
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.marginal_mode import MarginalMode, compute_initial_scales, compute_scale_factor
from ..models.glm.posterior.permuted_likelihood import PermutedLikelihood
from ..results.fit_types import PointFit
from ..utils.arrays import Array
from .driver import record_warning

# With m probes, the error of a log scale has at most about 1 / √m of its posterior sd, and far less if the columns are
# nearly orthogonal. A small model gets more of them, up to this many entries in all.
_MIN_PROBES, _MAX_PROBES, _PROBE_ENTRIES = 4, 16, 8000
_SOLVE_TOLERANCE, _MAX_SOLVE_STEPS = 0.02, 200  # the relative residual adds less error than the probes do
_DIFFERENCE_STEP = 1e-5  # in posterior sds: balances the truncation and rounding errors of a gradient difference
_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 1e-2, 1e-5  # of each coefficient's gradient, times its conditional posterior sd
_LBFGS_STEPS_PER_ITERATION = 10  # about the cost of the one Newton iteration that `max_iter` counts
_SCALE_TOLERANCE, _MAX_LOG_SCALE_STEP = 0.01, 1.0
_UPDATES_PER_TOLERANCE = 5  # the tolerance grows, since a scale can oscillate between modes of a Student-t prior
_SLOPE_BOUNDS = 0.1, 2.0  # of a secant, so that its step is 0.5 to 10 steps of the fixed-point iteration


def fit_sparse_map(model: RegressionModel, likelihood: Likelihood, rows: EncodedData | None, max_iter: int) -> PointFit:
    """Return the MAP estimate of `model`, whose `likelihood` has a `SparseDesignMatrix`."""
    mode = find_sparse_mode(model, likelihood, max_iter)
    log_scales = np.log([mode.scales[entry.prior_index] for entry in mode.likelihood.hyperparameter_slices])
    estimate = {"beta": mode.coefficients}
    estimate |= mode.likelihood.constrain_hyperparameters(log_scales[None])
    fit = PointFit(model=model, engine="map", estimate=estimate, rows=rows, iterations=mode.iterations)
    return record_warning(fit, describe_non_convergence(mode.converged, mode.iterations))


def find_sparse_mode(model: RegressionModel, likelihood: Likelihood, max_iter: int) -> MarginalMode:
    """Return the mode, without a Hessian. The secant method solves each scale's fixed point, on the log scale."""
    permuted = PermutedLikelihood(likelihood, model.prior, model.prior.all_priors, 0, is_wide=True)
    start = likelihood.compute_initial_point(model.statistics.counts)[permuted.permutation]
    mode = MarginalMode(permuted, start, compute_initial_scales(permuted))
    solver = _MatrixFreeSolver(mode, likelihood, model.statistics.counts, max_iter)
    steps = previous_residuals = np.zeros(len(permuted.priors))
    is_solved = True
    for update_count in range(max_iter if permuted.hyperparameter_slices else 0):
        mode = solver.maximise(mode, _SEARCH_TOLERANCE)
        residuals = solver.compute_scale_residuals(mode)
        slopes = np.divide(previous_residuals - residuals, steps, out=np.full(len(steps), 0.5), where=steps != 0)
        steps = np.clip(residuals / slopes.clip(*_SLOPE_BOUNDS), -_MAX_LOG_SCALE_STEP, _MAX_LOG_SCALE_STEP)
        mode = replace(mode, scales=[scale * np.exp(step) for scale, step in zip(mode.scales, steps, strict=True)])
        previous_residuals = residuals
        is_solved = np.abs(steps).max() < _SCALE_TOLERANCE * (1 + update_count / _UPDATES_PER_TOLERANCE)
        if is_solved:
            break
    mode = solver.maximise(mode, _FINAL_TOLERANCE)
    return replace(mode, converged=mode.converged and bool(is_solved))


class _MatrixFreeSolver:
    """The two steps of `find_sparse_mode`. Both are preconditioned by an approximate diagonal of the Hessian."""

    def __init__(self, start: MarginalMode, likelihood: Likelihood, class_counts: Array, max_iter: int) -> None:
        self.likelihood, self.max_iter = start.likelihood, max_iter
        design: Any = likelihood.design
        row_information = (1 - np.sum((class_counts / class_counts.sum()) ** 2)) / (2 * likelihood.n_contrasts)
        diagonal = row_information * design.compute_gram_diagonal(likelihood.response.sample_weight)
        self.information = np.tile(diagonal, likelihood.n_contrasts)[self.likelihood.permutation]
        probe_count = np.clip(_PROBE_ENTRIES // len(start.point), _MIN_PROBES, _MAX_PROBES)
        self.probes = np.random.default_rng(0).choice([-1.0, 1.0], (probe_count, len(start.point)))
        self.corrections = np.zeros_like(self.probes)  # of the last solves, from which the next ones start

    def _compute_gradient(self, point: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient. Without a formula, a prior's coupling is only a shift."""
        coefficients = self.likelihood.to_coefficients(point[None]).reshape(1, -1)
        (value,), gradient, _ = self.likelihood.likelihood.compute_derivatives(coefficients, False)
        if (cut_points := self.likelihood.prior.cut_points) is not None:
            value += cut_points.compute_potential(coefficients)[0]
            gradient = gradient + cut_points.compute_gradients(coefficients)[0]
        return value, gradient[self.likelihood.permutation]

    def maximise(self, mode: MarginalMode, tolerance: float) -> MarginalMode:
        """Return `mode` with the coefficients that maximise the posterior given its scales."""
        likelihood, sds = self.likelihood, (self.information + 1 / mode.prior_variance) ** -0.5

        def compute_loss(displacement: Array) -> tuple[float, Array]:
            point = mode.point + sds * displacement
            value, gradient = self._compute_gradient(point)
            gradient -= (point - likelihood.prior_mean) / replace(mode, point=point).prior_variance
            return -value - likelihood.compute_log_prior(point[None], mode.scales)[0], -sds * gradient

        options = {"gtol": tolerance, "ftol": 0, "maxiter": _LBFGS_STEPS_PER_ITERATION * self.max_iter, "maxcor": 5}
        result = minimize(compute_loss, np.zeros(len(sds)), jac=True, method="L-BFGS-B", options=options)
        iterations = -(-result.nit // _LBFGS_STEPS_PER_ITERATION)
        converged = bool(np.abs(result.jac).max() <= _SEARCH_TOLERANCE)  # rounding error may prevent a smaller one
        return replace(mode, point=mode.point + sds * result.x, iterations=max(iterations, 1), converged=converged)

    def compute_scale_residuals(self, mode: MarginalMode) -> Array:
        """Return the log of each prior's `compute_scale_factor`, which is 0 at the solution."""
        likelihood = self.likelihood
        standardised = likelihood.standardise_points(mode.point[None], mode.scales)
        data_fractions = self._estimate_data_fractions(mode)
        counts = [max(data_fractions[span].sum(), 0) for span in likelihood.spans]
        return np.log(
            list(map(compute_scale_factor, likelihood.priors, mode.scales, standardised, counts, strict=True))
        )

    def _estimate_data_fractions(self, mode: MarginalMode) -> Array:
        """Estimate the diagonal of I − A⁻¹ as the mean of 1 − z ∘ A⁻¹z over random signs z.

        A = I + S H S, for the prior sds S and the log-likelihood's negative Hessian H. A product with H is a difference
        of two gradients, so it serves every family. With D the approximate diagonal of A, and C = D^(-1/2) A D^(-1/2),
        z ∘ A⁻¹z is t ∘ C⁻¹t for t = D^(-1/2) z. Only C⁻¹t − t is solved for, so the tolerance is relative to that.
        """
        inverse_roots = (1 + self.information * mode.prior_variance) ** -0.5
        sds, gradient = inverse_roots * np.sqrt(mode.prior_variance), self._compute_gradient(mode.point)[1]

        def multiply_precision(vector: Array) -> Array:
            step = _DIFFERENCE_STEP / (np.abs(vector).max() or 1)
            gradient_change = gradient - self._compute_gradient(mode.point + step * sds * vector)[1]
            return inverse_roots**2 * vector + sds * gradient_change / step

        precision, targets = LinearOperator(2 * sds.shape, multiply_precision, dtype=float), inverse_roots * self.probes
        for target, correction in zip(targets, self.corrections, strict=True):
            residual = target - multiply_precision(target)
            correction[:] = cg(precision, residual, correction, rtol=_SOLVE_TOLERANCE, maxiter=_MAX_SOLVE_STEPS)[0]
        return 1 - (targets * (targets + self.corrections)).mean(0)
