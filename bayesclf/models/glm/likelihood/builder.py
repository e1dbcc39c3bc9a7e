"""Build the log-likelihood of a design and a family, for rows in memory or in Dask partitions."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, cast, override

import numpy as np

from .... import limits
from ....data.encoded import Dataset, EncodedData, concatenate_rows, get_in_memory_rows
from ....design.design import Design
from ....design.imputation.shift_term import ShiftTerm
from ....families.base import Family
from ....families.cumulative import CumulativeFamily
from ....inference.target import Derivatives
from ....linalg.sparse_design_matrix import SparseDesignMatrix
from ....utils.arrays import CACHE_ELEMENT_COUNT, Array, group_identical_rows
from ....utils.parallel import parallel_map, split_rows
from .complete import BaseLikelihood, CovariateShift, Likelihood
from .constrained import ConstrainedLikelihood
from .group_mixture import GroupMixtureLikelihood
from .incomplete import IncompleteLikelihood, add_shift_term
from .mixture import MixtureLikelihood

# The minimum size of a chunk. Empirical: trades cache misses against the overhead of calls.
_MIXTURE_CHUNK_ROWS, _MIXTURE_CHUNK_IMPUTATIONS = 128, 4096
_TYPICAL_IMPUTATION_COUNT = 16  # the bins of one numeric feature
_IMPUTATION_COUNT_STRATA = (4, 20, 36)  # upper bounds; a chunk is padded to its largest count, so it has similar ones


class DistributedLikelihood(BaseLikelihood):
    """The log-likelihood of rows in Dask partitions. Each method is one pass over them, and is as in `Likelihood`."""

    def __init__(self, design: Design, family: Family, dataset: Dataset) -> None:
        super().__init__(family, len(design), design.n_dense, design.max_abs_value)
        self.design, self.dataset = design, dataset

    def _map_reduce(self, function: Callable[[Likelihood], Any], merge: Callable[[Any, Any], Any] = np.add) -> Any:
        design, family = self.design, self.family  # so that the closure does not send the data set to the workers
        return self.dataset.map_reduce(
            lambda rows: function(build_in_memory_likelihood(design, family, rows, is_partition=True)), merge
        )

    @override
    def compute_covariate_shift(self, points: Array, with_jacobian: bool) -> CovariateShift | None:
        if not len(_get_shift_term(self.design).base):
            return None
        return self._map_reduce(
            lambda likelihood: likelihood.compute_covariate_shift(points, with_jacobian),
            lambda left, right: right if left is None else left.add(right),
        )

    def logp(self, points: Array) -> Array:
        """Return the log-likelihood at each of the `(point, parameter)` `points`."""
        values = self._map_reduce(lambda likelihood: likelihood.merge_duplicates().logp(points))
        shift = self.compute_covariate_shift(points, False)
        return values if shift is None else values + _get_shift_term(self.design).evaluate(shift.values)[0]

    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        """Return the log-likelihood at `points`, with their mean gradient and, if requested, negative Hessian."""
        derivatives = self._map_reduce(
            lambda likelihood: likelihood.compute_derivatives(points, with_hessian), Derivatives.add
        )
        shift = self.compute_covariate_shift(points, True)
        return derivatives if shift is None else add_shift_term(derivatives, shift, _get_shift_term(self.design))

    def compute_gram(self) -> Array:
        """Return XᵀWX for the design matrix X and the sample weights W."""
        return self._map_reduce(lambda likelihood: likelihood.compute_gram())

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Raise `NotImplementedError`: a sampler must use a surrogate of this likelihood."""
        raise NotImplementedError("HMC would need thousands of passes over the partitions.")


def build_likelihood(
    design: Design, family: Family, dataset: Dataset, *, merge_duplicates: bool = False
) -> Likelihood | DistributedLikelihood:
    """Return the log-likelihood of `dataset`. `merge_duplicates` pays only if it will be evaluated many times."""
    if (rows := get_in_memory_rows(dataset)) is None:
        return DistributedLikelihood(design, family, dataset)
    likelihood = build_in_memory_likelihood(design, family, rows)
    return likelihood.merge_duplicates() if merge_duplicates else likelihood


def _get_shift_term(design: Design) -> ShiftTerm:
    return ShiftTerm(np.zeros(0)) if design.covariate_model is None else design.covariate_model.shift_term


def build_in_memory_likelihood(
    design: Design, family: Family, rows: EncodedData, *, is_partition: bool = False
) -> Likelihood:
    """Return the log-likelihood of `rows`. That of a partition leaves the covariate model's term to the caller."""
    rows = design.impute_mode(rows) if design.is_sparse else rows
    if rows.has_missing:
        likelihood = _build_incomplete_likelihood(
            design, family, rows, None if is_partition else _get_shift_term(design)
        )
    else:
        likelihood = _build_complete_likelihood(design, family, rows)
    if isinstance(family, CumulativeFamily):
        factor_counts = family.count_increment_factors(rows.labels, rows.weights)
        return ConstrainedLikelihood(likelihood, family, design.n_dense, factor_counts)
    return ConstrainedLikelihood(likelihood, family, design.n_dense, np.empty(0)) if design.has_offset else likelihood


def _build_complete_likelihood(design: Design, family: Family, rows: EncodedData) -> Likelihood:
    """Return the unconstrained likelihood, in which any offset and cut points are ordinary columns."""
    matrix = design.build_matrix(rows)
    if design.has_offset:
        matrix = matrix.append_dense_columns(family.get_sign(design.statistics.schema) * design.compute_offset(rows))
    if not isinstance(family, CumulativeFamily):
        return Likelihood(matrix, rows.labels, rows.weights, family, design.max_abs_value)
    row_indices, labels, increment_columns = family.expand_rows(rows.labels)
    matrix = matrix.take_rows(row_indices)
    if isinstance(matrix, SparseDesignMatrix):
        matrix = matrix.add_to_columns(family.get_increment_slice(design.n_dense), increment_columns)
    else:
        matrix.dense[:, family.get_increment_slice(design.n_dense)] = increment_columns
    return Likelihood(matrix, labels, rows.weights[row_indices], family.row_family, design.max_abs_value)


def _merge_identical_rows(rows: EncodedData) -> EncodedData:
    representatives, groups = group_identical_rows(rows.numeric, rows.codes, rows.labels[:, None])
    return replace(rows[representatives], weight=np.bincount(groups, rows.weights))


def _build_incomplete_likelihood(
    design: Design, family: Family, rows: EncodedData, shift_term: ShiftTerm | None
) -> Likelihood:
    """Return the unconstrained likelihood of `rows`, of which some have missing values."""
    is_complete, group_terms = ~rows.is_incomplete, _build_group_mixtures(design, family, rows)
    incomplete = _merge_identical_rows(rows[~is_complete & (design.locate_group_rows(rows) < 0)])
    complete = _build_complete_likelihood(design, family, rows[is_complete]) if is_complete.any() else None
    hint = "Remove columns with many missing values, or pass a Dask DataFrame with small partitions."
    element_count = len(incomplete) * _TYPICAL_IMPUTATION_COUNT * (design.n_dense + len(_get_shift_term(design).base))
    limits.check_memory("The imputations of incomplete rows", element_count, hint)
    batches = split_rows(len(incomplete), CACHE_ELEMENT_COUNT, min_rows=_MIXTURE_CHUNK_IMPUTATIONS)
    mixtures = parallel_map(lambda batch: _build_mixtures(design, family, incomplete[batch]), batches)
    modal_imputed = _build_complete_likelihood(
        design, family, design.impute_mode(_spread_over_candidates(design, rows))
    )
    terms: list[Any] = [*(mixture for mixture, _ in chain.from_iterable(mixtures)), *group_terms]
    return IncompleteLikelihood(complete, terms, shift_term, modal_imputed)


def _spread_over_candidates(design: Design, rows: EncodedData) -> EncodedData:
    """Replace each row of an incomplete group by a weighted copy for each candidate, for the approximate Hessian.

    Under a single candidate, the feature would be collinear with the group effects, and the gradient would have a
    component in that null space. The weights average the prior, from which a search starts, and the posterior.
    """
    positions, imputations = design.locate_group_rows(rows), design.group_imputations
    if imputations is None or positions.max() < 0:
        return rows
    group_rows = _merge_identical_rows(rows[positions >= 0])
    group_positions = imputations.locate_rows(group_rows)
    probabilities = (imputations.prior_probabilities + imputations.probabilities)[:, group_positions] / 2
    expanded = imputations.expand_rows(group_rows, group_positions)
    return concatenate_rows(rows[positions < 0], replace(expanded, weight=expanded.weights * probabilities.ravel()))


def _build_group_mixtures(design: Design, family: Family, rows: EncodedData) -> list[GroupMixtureLikelihood]:
    """Return the likelihood of the groups of `rows` that lack a group-level feature, if there are any."""
    positions, imputations = design.locate_group_rows(rows), design.group_imputations
    if imputations is None or positions.max() < 0:
        return []
    rows = _merge_identical_rows(rows[positions >= 0])
    positions = imputations.locate_rows(rows)
    hint = "Impute the group-level columns, or remove the groups that lack them."
    limits.check_memory(
        "The imputations of incomplete groups", len(rows) * len(imputations.values) * design.n_dense, hint
    )
    candidates = (
        np.arange(imputations.probabilities.size).reshape(imputations.probabilities.shape)[:, positions].ravel()
    )
    row_design = replace(design.with_covariate_shift(None), group_imputations=None)
    mixtures = _build_mixtures(row_design, family, imputations.expand_rows(rows, positions))
    chunks = [(mixture, candidates[indices]) for mixture, indices in mixtures]
    return [GroupMixtureLikelihood(imputations, chunks, len(_get_shift_term(design).base))]


def compute_group_responsibilities(design: Design, family: Family, rows: EncodedData, points: Array) -> Array:
    """Return the `(point, candidate, group)` probabilities of `design.group_imputations`, given the labels."""
    likelihood = build_in_memory_likelihood(design, family, rows[design.locate_group_rows(rows) >= 0])
    if isinstance(likelihood, ConstrainedLikelihood):
        points, likelihood = likelihood.constrain(points)[0], likelihood.inner
    (mixture,) = cast(IncompleteLikelihood, likelihood).mixtures
    return cast(GroupMixtureLikelihood, mixture).compute_responsibilities(points)[1]


def _build_mixtures(design: Design, family: Family, rows: EncodedData) -> list[tuple[MixtureLikelihood, Array]]:
    """Return the likelihoods of chunks of `rows`, each with the indices of its rows."""
    if not len(rows):
        return []
    imputations, mixtures = design.impute_rows(rows), []
    loadings = design.compute_loadings(imputations)
    # The rows of one mixture must have equally many factors, which depends on an ordered label's position.
    positions = family.classify_positions(rows.labels) if isinstance(family, CumulativeFamily) else 0
    strata = 3 * np.searchsorted(_IMPUTATION_COUNT_STRATA, imputations.counts) + positions
    order = imputations.counts.argsort(kind="stable")
    for stratum in (order[strata[order] == value] for value in np.unique(strata)):
        chunk_rows = max(_MIXTURE_CHUNK_IMPUTATIONS // imputations.counts[stratum[-1]], _MIXTURE_CHUNK_ROWS)
        for chunk in split_rows(len(stratum), CACHE_ELEMENT_COUNT, min_rows=chunk_rows):
            indices, probabilities = imputations.get_padded_indices(stratum[chunk])
            likelihood = _build_complete_likelihood(design, family, imputations.rows[indices.ravel()])
            mixture = MixtureLikelihood(likelihood, probabilities, loadings[:, indices], rows.weights[stratum[chunk]])
            mixtures.append((mixture, stratum[chunk]))
    return mixtures
