"""The log-likelihood of the groups that lack a group-level feature.

    Σ_groups log Σ_candidates P(candidate) Π_rows P(label | candidate)^weight + |G|² / 2

G belongs to the groups' own covariate model, as in `incomplete`. A row's probability is itself a mixture if the row
lacks other features too.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ....design.imputation.group_imputations import GroupImputations
from ....design.imputation.shift_term import ShiftTerm
from ....inference.target import Derivatives
from ....utils.arrays import Array, log_sum_exp, safe_log, softmax
from ....utils.parallel import split_rows
from .complete import CovariateShift
from .mixture import GradientCallback, MixtureLikelihood, RowFunction


class GroupMixtureLikelihood:
    """A term of `IncompleteLikelihood`, with the methods of `MixtureLikelihood`. Its row-level shift is zero.

    Parameters
    ----------
    imputations : GroupImputations
    chunks : list of (MixtureLikelihood, ndarray)
        Each row of the groups under each candidate, with the flat `(candidate, group)` index of each.
    direction_count : int
        Of the row-level covariate model.
    """

    def __init__(
        self, imputations: GroupImputations, chunks: list[tuple[MixtureLikelihood, Array]], direction_count: int
    ) -> None:
        self.imputations, self.direction_count = imputations, direction_count
        self.mixtures, candidate_count = [mixture for mixture, _ in chunks], imputations.probabilities.size
        self.loadings = imputations.loadings.reshape(len(imputations.loadings), candidate_count)
        self.memberships = [
            sparse.csr_array(
                (mixture.sample_weight, (indices, np.arange(len(indices)))), (candidate_count, len(indices))
            )
            for mixture, indices in chunks
        ]
        self.transposed_memberships = [membership.T for membership in self.memberships]
        self.gradient_cost = sum(mixture.gradient_cost for mixture in self.mixtures)

    def _combine_rows(self, row_values: list[Array]) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, the `(point, candidate, group)` responsibilities, and the gradient in G."""
        totals = sum(membership @ values.T for membership, values in zip(self.memberships, row_values, strict=True))
        log_joint = np.reshape(np.transpose(totals), (-1, *self.imputations.probabilities.shape))
        log_joint = log_joint + safe_log(self.imputations.prior_probabilities)
        responsibilities = softmax(log_joint, axis=1)
        shift = responsibilities.reshape(len(log_joint), -1) @ self.loadings.T
        shift_values, shift_gradient = ShiftTerm(self.imputations.base_shift).evaluate(shift)
        return log_sum_exp(log_joint, axis=1).sum(1) + shift_values, responsibilities, shift_gradient

    def compute_responsibilities(self, points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood at each of `points`, and the `(point, candidate, group)` responsibilities."""
        batches = split_rows(len(points), max(len(mixture.design) for mixture in self.mixtures), min_rows=16)
        results = [
            self._combine_rows([mixture.compute_row_values(points[batch]) for mixture in self.mixtures])[:2]
            for batch in batches
        ]
        return np.concatenate([values for values, _ in results]), np.concatenate([values for _, values in results])

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood and the row-level shift at each of `points`."""
        return self.compute_responsibilities(points)[0], np.zeros((len(points), self.direction_count))

    def _differentiate(self, functions: list[RowFunction], points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood and its gradient at each of `points`."""
        row_values, callbacks = zip(*(function(points) for function in functions), strict=True)
        values, responsibilities, shift = self._combine_rows(list(row_values))
        multipliers = (shift @ self.loadings).reshape(responsibilities.shape)
        multipliers += 1 - (multipliers * responsibilities).sum(1, keepdims=True)
        weights = (multipliers * responsibilities).reshape(len(points), -1).T
        pairs = zip(callbacks, self.transposed_memberships, strict=True)
        return values, np.sum([callback((membership @ weights).T) for callback, membership in pairs], axis=0)

    def compute_derivatives(self, points: Array, with_hessian: bool) -> tuple[Derivatives, CovariateShift]:
        """Return the values and the mean gradient. A design with groups takes its Hessian from modal imputations."""
        values, gradients = self._differentiate([term.make_row_function(np.float64) for term in self.mixtures], points)
        shift = CovariateShift(
            *(
                np.zeros(shape)
                for shape in [(len(points), self.direction_count), (self.direction_count, points.shape[1])]
            )
        )
        return Derivatives(values, gradients.mean(0), None), shift

    def make_gradient_function(self) -> Callable[[Array], tuple[Array, GradientCallback]]:
        """Return a float32 function from points to their row-level shift, and to a callback for their gradient."""
        functions = [mixture.make_row_function(np.float32) for mixture in self.mixtures]

        def start_gradient(points: Array) -> tuple[Array, GradientCallback]:
            return np.zeros((len(points), self.direction_count)), lambda _: self._differentiate(functions, points)[1]

        return start_gradient
