"""The log-likelihood of rows with missing features, with the covariate model's coefficients θ integrated out.

In coordinates in which θ has unit information, the joint log-likelihood near the estimate of θ is
L(β) + G(β)·δ − |δ|²/2, where G(β) is its gradient with respect to θ. Laplace's method integrates δ out and gives

    L(β) + |G(β)|² / 2.

This is exact in β. `ShiftTerm` limits the second term far from the mode.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, override

import numpy as np

from ....design.imputation.shift_term import ShiftTerm
from ....inference.target import Derivatives
from ....utils.arrays import Array
from ....utils.parallel import parallel_map
from .complete import CovariateShift, Likelihood
from .group_mixture import GroupMixtureLikelihood
from .mixture import MixtureLikelihood

_MIN_THREADED_TERMS = 4  # empirical: fewer terms are too small to share among threads


class IncompleteLikelihood(Likelihood):
    """The sum of the log-likelihoods of the complete rows and of chunks of incomplete rows, plus |G|² / 2.

    Parameters
    ----------
    complete : Likelihood or None
    mixtures : list of MixtureLikelihood or GroupMixtureLikelihood
    shift_term : ShiftTerm or None
        None omits the term in G, for a caller that adds it over several partitions.
    modal_imputed : Likelihood
        All rows, each with its most probable imputation. It provides the design matrix, the root of the Hessian, and
        the Hessian itself if that is sparse.
    """

    is_linear = False

    def __init__(
        self,
        complete: Likelihood | None,
        mixtures: list[MixtureLikelihood | GroupMixtureLikelihood],
        shift_term: ShiftTerm | None,
        modal_imputed: Likelihood,
    ) -> None:
        design, response = modal_imputed.design, modal_imputed.response
        super().__init__(
            design, response.labels, response.sample_weight, modal_imputed.family, modal_imputed.max_abs_value
        )
        self.complete, self.mixtures = complete, mixtures
        self.shift_term, self.modal_imputed = shift_term, modal_imputed
        self.gradient_cost = sum(term.gradient_cost for term in [complete, *mixtures] if term is not None)

    @override
    def merge_duplicates(self) -> Likelihood:
        complete = self.complete and self.complete.merge_duplicates()
        return IncompleteLikelihood(complete, self.mixtures, self.shift_term, self.modal_imputed)

    def _evaluate_shift_term(self, shifts: tuple[Array, ...]) -> tuple[Array | float, Array]:
        """Return the term in G and its `(point, direction)` gradient, which are zero if the term is omitted."""
        return (0.0, 0 * shifts[0]) if self.shift_term is None else self.shift_term.evaluate(reduce(np.add, shifts))

    @override
    def logp(self, points: Array) -> Array:
        values, shifts = zip(*_map_terms(lambda term: term.evaluate(points), self.mixtures), strict=True)
        total = reduce(np.add, values) + self._evaluate_shift_term(shifts)[0]
        return total if self.complete is None else total + self.complete.logp(points)

    @override
    def make_gradient_function(self) -> Callable[[Array], Array]:
        functions = [term.make_gradient_function() for term in self.mixtures]
        compute_complete_gradient = None if self.complete is None else self.complete.make_gradient_function()

        def compute_gradient(points: Array) -> Array:
            shifts, callbacks = zip(*_map_terms(lambda function: function(points), functions), strict=True)
            _, total_shift = self._evaluate_shift_term(shifts)
            gradient = reduce(np.add, _map_terms(lambda callback: callback(total_shift), list(callbacks)))
            return gradient if compute_complete_gradient is None else gradient + compute_complete_gradient(points)

        return compute_gradient

    def _sum_mixtures(self, points: Array, with_hessian: bool) -> tuple[Derivatives, CovariateShift]:
        results = _map_terms(lambda term: term.compute_derivatives(points, with_hessian), self.mixtures)
        return reduce(lambda left, right: (left[0].add(right[0]), left[1].add(right[1])), results)

    @override
    def compute_covariate_shift(self, points: Array, with_jacobian: bool) -> CovariateShift | None:
        if with_jacobian:
            return self._sum_mixtures(points, False)[1]
        return CovariateShift(reduce(np.add, _map_terms(lambda term: term.evaluate(points)[1], self.mixtures)), 0)

    @override
    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        is_exact = with_hessian and self.is_dense
        derivatives, shift = self._sum_mixtures(points, is_exact)
        if self.complete is not None:
            derivatives = derivatives.add(self.complete.compute_derivatives(points, is_exact))
        if self.shift_term is not None:
            derivatives = add_shift_term(derivatives, shift, self.shift_term)
        elif is_exact:
            derivatives = derivatives._replace(negative_hessian=_make_semidefinite(derivatives.negative_hessian))
        if with_hessian and not is_exact:
            hessian = self.modal_imputed.compute_derivatives(points, True).negative_hessian
            return derivatives._replace(negative_hessian=hessian)
        return derivatives


def add_shift_term(derivatives: Derivatives, shift: CovariateShift, shift_term: ShiftTerm) -> Derivatives:
    """Add `shift_term` at `shift`, and its Gauss-Newton term to a dense Hessian."""
    term_values, total_shift = shift_term.evaluate(shift.values)
    values, hessian = derivatives.values + term_values, derivatives.negative_hessian
    if isinstance(hessian, np.ndarray):
        hessian = _make_semidefinite(hessian - shift.jacobian.T @ shift.jacobian)
    return Derivatives(values, derivatives.gradient + total_shift.mean(0) @ shift.jacobian, hessian)


def _map_terms(function: Callable[[Any], Any], terms: list[Any]) -> Iterator[Any]:
    return parallel_map(function, terms) if len(terms) >= _MIN_THREADED_TERMS else map(function, terms)


def _make_semidefinite(matrix: Any) -> Array:
    """Flip the sign of any negative eigenvalue of the diagonally scaled `matrix`: a mixture need not be log-concave."""
    scale = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scale / scale[:, None])
    if eigenvalues[0] > -1e-12:
        return matrix
    return (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T * scale * scale[:, None]
