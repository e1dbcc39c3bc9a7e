"""Maximisation by Newton's method with a backtracking line search (Nocedal and Wright, 2006, chapters 3 and 7)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
from scipy.linalg import blas, lapack

from ..utils.arrays import Array
from .target import Objective

_STEP_SIZES = [0.5**halving_count for halving_count in range(60)]  # the last is below float64 resolution
_STEP_TOLERANCE = 1e-8  # about the square root of float64 epsilon, below which a step cannot change the value
_LBFGS_MEMORY = 20  # the upper end of the usual range of 3 to 20 correction pairs
_STALE_HESSIAN_STEP_SIZE = 0.1  # empirical: a shorter quasi-Newton step forces a new Hessian
_DIVERGENT_STEP_LENGTH = 1e-2  # under separation Newton steps stay of order 1; at a finite maximum they vanish


class NewtonSolver(ABC):
    """The Newton loop. A subclass supplies the step and the objective.

    Attributes
    ----------
    point : ndarray of shape (parameter,)
        The current iterate.
    value : float
        The objective at `point`.
    step : ndarray of shape (parameter,)
        The last Newton step, at full length.
    decrement : float
        The squared Newton decrement, `step @ gradient`: twice the predicted increase of the objective.
    iterations : int
        The number of iterations started.
    """

    armijo_constant: ClassVar[float] = 1e-4  # the usual value
    rounding_tolerance: ClassVar[float] = 1e-12  # a smaller relative decrease of the objective is rounding error

    def __init__(self, start: Array) -> None:
        self.point, self.step = start, np.zeros_like(start)
        self.value = self.decrement = 0.0
        self.iterations = 0

    @abstractmethod
    def update_step(self) -> bool:
        """Set `value`, `step` and `decrement` at `point`. Return True if the search has converged."""

    @abstractmethod
    def evaluate_trial(self, step_size: float) -> float:
        """Return the objective at `point + step_size * step`. The last trial of a line search is accepted."""

    def accept_trial(self, step_size: float) -> bool:
        """Move to the last trial point. Return True if the search has converged instead."""
        self.point = self.point + step_size * self.step
        return False

    def solve(self, max_iter: int) -> bool:
        """Run at most `max_iter` iterations. Return True if the search has converged."""
        while self.iterations < max_iter:
            self.iterations += 1
            if self.update_step() or self.accept_trial(self._search_line()):
                return True
        return False

    def _search_line(self) -> float:
        """Return the first of the step sizes 1, 1/2, 1/4, ... that satisfies the Armijo condition."""
        min_value = self.value - self.rounding_tolerance * abs(self.value)
        for step_size in _STEP_SIZES:
            if self.evaluate_trial(step_size) >= min_value + self.armijo_constant * step_size * self.decrement:
                break
        return step_size


@dataclass(frozen=True)
class Mode:
    """The result of `find_mode`.

    Attributes
    ----------
    point, step, value, iterations
        As in `NewtonSolver`, after the last iteration.
    negative_hessian : ndarray of shape (parameter, parameter), or None
        Its value in the last iteration, if that iteration computed it.
    cholesky : ndarray of shape (parameter, parameter)
        The lower Cholesky factor of the last negative Hessian, or of `initial_hessian` if none was computed.
    converged : bool
        False if the search reached `max_iter`.
    """

    point: Array
    step: Array
    value: float
    negative_hessian: Array | None
    cholesky: Array
    iterations: int
    converged: bool

    @property
    def is_at_infinity(self) -> bool:
        """Whether the objective has stopped increasing while the step is still long: there is no finite maximum."""
        return self.converged and bool(np.abs(self.step).max() > _DIVERGENT_STEP_LENGTH)


def describe_non_convergence(converged: bool, iterations: int) -> str:
    """Return the warning for a search that reached `max_iter`, or an empty string if it `converged`."""
    return "" if converged else f"The optimiser did not converge in {iterations} iterations. Raise `max_iter`."


def compute_negative_hessian(density: Objective, point: Array) -> Array:
    """Return the negative Hessian of `density` at one `point`."""
    negative_hessian = density.compute_derivatives(point[None], True).negative_hessian
    assert negative_hessian is not None
    return negative_hessian


def find_mode(
    density: Objective,
    start: Array,
    *,
    max_iter: int,
    refresh_interval: int = 0,
    initial_hessian: Array | None = None,
    tolerance: float = 1e-12,
    max_abs_value: float = 1.0,
) -> Mode:
    """Maximise a log density with a dense Hessian, from the point `start`.

    Parameters
    ----------
    refresh_interval : int, default=0
        The number of L-BFGS steps between two Hessians. With 0, every step is an exact Newton step.
    initial_hessian : ndarray of shape (parameter, parameter), optional
        An approximation of the negative Hessian, which the first L-BFGS steps use as their preconditioner.
    tolerance : float, default=1e-12
        The squared Newton decrement below which the search has converged.
    max_abs_value : float, default=1.0
        The largest change of a linear predictor under a unit step. Above 1, it tightens both tolerances.
    """
    if max_abs_value > 1:
        tolerance = min(tolerance, 0.01 / max_abs_value)
    solver = _CholeskySolver(
        density, start, initial_hessian, refresh_interval, tolerance, _STEP_TOLERANCE / max_abs_value
    )
    converged = solver.solve(max_iter)
    return Mode(
        solver.point,
        solver.step,
        solver.value,
        solver.current.negative_hessian,
        solver.cholesky,
        solver.iterations,
        converged,
    )


class _CholeskySolver(NewtonSolver):
    """Newton steps from a Cholesky factor, with L-BFGS corrections until the next Hessian; see `find_mode`."""

    cholesky: Array

    def __init__(
        self,
        density: Objective,
        start: Array,
        initial_hessian: Array | None,
        refresh_interval: int,
        tolerance: float,
        step_tolerance: float,
    ) -> None:
        super().__init__(start)
        self.density, self.refresh_interval = density, refresh_interval
        self.tolerance, self.step_tolerance = tolerance, step_tolerance
        self.cholesky, needs_hessian = (
            (start, 1) if initial_hessian is None else lapack.dpotrf(initial_hessian, lower=1)
        )
        self.current = self.trial = density.compute_derivatives(start[None], bool(needs_hessian))
        self.corrections: list[tuple[Array, Array, float]] = []  # L-BFGS's s, y and s @ y
        self.hessian_iteration = 0  # the last iteration with an exact Hessian

    @property
    def _is_refresh_due(self) -> bool:
        return self.iterations - max(self.hessian_iteration, 1) >= self.refresh_interval

    @override
    def update_step(self) -> bool:
        (self.value,), gradient, negative_hessian = self.current
        if negative_hessian is not None:
            self.cholesky, is_singular = lapack.dpotrf(negative_hessian, lower=1)
            if is_singular:  # the density is flat along the last step, so report a unit step in that direction
                direction = self.step if self.step.any() else self.point + 1e-300
                self.step = direction / np.abs(direction).max()
                return True
            self.corrections, self.hessian_iteration = [], self.iterations
        self.step = self._apply_inverse_hessian(gradient)
        self.decrement = float(self.step @ gradient)
        converged = self.decrement < self.tolerance or np.abs(self.step).max() < self.step_tolerance
        if converged:
            self.point = self.point + self.step
        return converged

    @override
    def evaluate_trial(self, step_size: float) -> float:
        # The full step is usually accepted, so its Hessian is computed in the same pass over the data.
        with_hessian = self._is_refresh_due and step_size == 1
        self.trial = self.density.compute_derivatives((self.point + step_size * self.step)[None], with_hessian)
        return self.trial.values[0]

    @override
    def accept_trial(self, step_size: float) -> bool:
        is_exact_step = self.current.negative_hessian is not None
        if is_exact_step and step_size < 1 and self.trial.values[0] - self.value < self.tolerance:
            return True  # the remaining decrement is rounding error
        displacement = step_size * self.step
        if self.trial.negative_hessian is None and (self._is_refresh_due or step_size < _STALE_HESSIAN_STEP_SIZE):
            self.trial = self.density.compute_derivatives((self.point + displacement)[None], True)
        gradient_change = self.current.gradient - self.trial.gradient
        if (inner_product := float(displacement @ gradient_change)) > 0:
            self.corrections = [*self.corrections[-_LBFGS_MEMORY:], (displacement, gradient_change, inner_product)]
        self.current, self.value = self.trial, self.trial.values[0]
        return super().accept_trial(step_size)

    def _apply_inverse_hessian(self, gradient: Array) -> Array:
        """Run the L-BFGS two-loop recursion (Nocedal and Wright, algorithm 7.4), preconditioned by `cholesky`."""
        alphas = []
        for displacement, gradient_change, inner_product in reversed(self.corrections):
            alphas.append(displacement.dot(gradient) / inner_product)
            gradient = gradient - alphas[-1] * gradient_change
        step = blas.dtrsv(self.cholesky, blas.dtrsv(self.cholesky, gradient, lower=1), lower=1, trans=1)
        if self.corrections and not self.hessian_iteration:  # the scale of `initial_hessian` is unreliable
            _, gradient_change, inner_product = self.corrections[-1]
            whitened = blas.dtrsv(self.cholesky, gradient_change, lower=1)
            step *= inner_product / whitened.dot(whitened)
        for (displacement, gradient_change, inner_product), alpha in zip(self.corrections, alphas[::-1], strict=True):
            step += (alpha - gradient_change.dot(step) / inner_product) * displacement
        return step
