"""Forward search by projection, repeated in every leave-one-out fold (Piironen, Paasiniemi and Vehtari, 2020).

As in projpred, a fold's reference model is the posterior draws under its Pareto-smoothed importance weights. A fold
differs from the full data by one row, so the folds that have selected the same terms share one exact projection, and
each takes one Newton step from it. Candidates are ranked by their score statistics, and close leaders by projection.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from .. import limits
from ..data.encoded import EncodedData
from ..data.sparse import convert_to_dense
from ..design.formula.selection import SelectableTerm, add_margins
from ..design.imputation.imputations import Imputations
from ..inference.importance import compute_psis_weights, compute_relative_efficiency
from ..models.glm.column_terms import list_column_terms
from ..models.glm.model import RegressionModel
from ..models.glm.projection import (
    Projector,
    compute_initial_point,
    convert_to_points,
    estimate_prior_precisions,
)
from ..results.fit import Posterior
from ..results.loo import MAX_WEIGHT_RATIO
from ..utils.arrays import Array, log_softmax, log_sum_exp
from ..utils.parallel import split_rows

type TermSet = frozenset[Hashable]

# Empirical. A score statistic below the first is as accurate as a projection. Above it, the candidates that reach the
# second, as a fraction of the best, are projected.
_MIN_PROJECTED_GAIN, _MIN_LEADER_FRACTION = 2.0, 0.6
_MAX_LEADERS = 4


class Projection(NamedTuple):
    """The projection of the mean reference probabilities onto some terms."""

    is_free: Array  # (parameter,)
    point: Array  # (parameter,), with 0 where not `is_free`
    value: float  # the objective: minus the total Kullback-Leibler divergence, up to a constant


class PathStep(NamedTuple):
    """The submodels of one size."""

    fold_terms: list[TermSet]  # selected in the fold of each row, and last on all rows
    pointwise: Array  # (row,): the log predictive density of each label in its fold


class ProjectionSearch:
    """The draws of a reference regression on its training `rows`, and their projections onto subsets of `terms`.

    An incomplete row is replaced by its weighted imputations.

    Attributes
    ----------
    imputations : Imputations
        The completed rows.
    projector : Projector
        Of the reference model, on those rows.
    prior_precisions : ndarray of shape (column,)
    pointwise, pareto_k : ndarray of shape (row,)
        The PSIS-LOO of the reference model. `pareto_k` is NaN where the weights need no smoothing.
    """

    def __init__(self, posterior: Posterior, rows: EncodedData, terms: Sequence[SelectableTerm]) -> None:
        model, beta = cast(RegressionModel, posterior.model), posterior.design_coefficients
        self.rows, self.terms = rows, {term.name: term for term in terms}
        self.imputations = model.design.impute_rows(rows) if rows.has_missing else Imputations.from_complete_rows(rows)
        weights = rows.weights[self.imputations.sources] * self.imputations.probabilities
        element_count = len(beta) * len(weights) * len(model.classes) / 2  # in float32
        limits.check_memory("The reference probabilities", element_count, "Lower `draws`, or fit fewer rows.")
        self.prior_precisions = estimate_prior_precisions(model, beta)
        self.projector = Projector.from_model(model, self.imputations.rows, weights, self.prior_precisions)
        self.labels = np.argsort(model.label_order)[rows.labels]
        self._set_fold_weights(posterior)

        points = convert_to_points(model, beta)
        self.centre, self.point_deviations = points.mean(0), points - points.mean(0)
        self._set_targets(points)

        # A move adds the terms that some columns need, with their margins.
        column_terms = list_column_terms(model)
        requirements = {names: add_margins(terms, names) for names in dict.fromkeys(column_terms)}
        self.requirements = list(dict.fromkeys(requirements.values()))
        indices = {names: index for index, names in enumerate(self.requirements)}
        self.requirement_indices = np.tile([indices[requirements[names]] for names in column_terms], model.n_contrasts)
        self.initial_point = compute_initial_point(model)
        self.projections: dict[TermSet, Projection] = {}

    def _set_fold_weights(self, posterior: Posterior) -> None:
        """Set `fold_weights`, the `(fold, draw)` importance weights. The last fold has all rows."""
        rows, efficiency = self.rows, compute_relative_efficiency(posterior.summary_draws)
        compute_log_likelihood = posterior.model.make_log_likelihood_function(posterior.parameters, rows)
        self.fold_weights = np.full((len(rows) + 1, posterior.n_samples), 1 / posterior.n_samples, np.float32)
        self.pointwise, self.pareto_k = np.full((2, len(rows)), np.nan)
        for chunk in posterior.split_rows(len(rows)):
            log_likelihood = compute_log_likelihood(chunk)
            log_ratios = -log_likelihood * rows.unit_weights[chunk, None]
            log_weights = log_softmax(log_ratios, axis=1)
            if (is_uneven := ~(log_weights.max(1) < np.log(MAX_WEIGHT_RATIO / posterior.n_samples))).any():
                smoothed = compute_psis_weights(log_ratios[is_uneven], efficiency)
                log_weights[is_uneven], self.pareto_k[chunk][is_uneven] = smoothed
            self.fold_weights[chunk] = np.exp(log_weights)
            self.pointwise[chunk] = log_sum_exp(log_weights + log_likelihood, axis=1)

    def _set_targets(self, points: Array) -> None:
        """Set the mean `(class, row)` `targets`, and each draw's weighted deviations for all classes but the first."""
        shape = self.projector.family.n_classes, len(self.imputations)
        chunks = split_rows(len(points), shape[0] * shape[1])
        total = sum(self.projector.compute_probabilities(points[chunk]).sum(0) for chunk in chunks)
        self.targets = np.asarray(total) / len(points)
        self.target_deviations = np.empty((len(points), (shape[0] - 1) * shape[1]), np.float32)
        for chunk in chunks:
            deviations = (self.projector.compute_probabilities(points[chunk]) - self.targets)[:, 1:]
            self.target_deviations[chunk] = (deviations * self.projector.weights).reshape(len(deviations), -1)

    def _mark_free_parameters(self, selected: TermSet) -> Array:
        return np.array([names <= selected for names in self.requirements])[self.requirement_indices]

    def project(self, selected: TermSet, neighbour: TermSet | None = None) -> Projection:
        """Return the projection onto `selected`, starting from that onto `neighbour`."""
        if selected not in self.projections:
            is_free, point = self._mark_free_parameters(selected), np.zeros(len(self.centre))
            start = self.initial_point if neighbour is None else self.project(neighbour).point
            mode = self.projector.select_parameters(is_free).project(self.targets, self.centre[is_free], start[is_free])
            point[is_free] = mode.point
            self.projections[selected] = Projection(is_free, point, mode.value)
        return self.projections[selected]

    def _list_moves(self, selected: TermSet) -> list[TermSet]:
        """Return the sets of terms that can be added to `selected`."""
        return list(dict.fromkeys(names - selected for names in self.requirements if not names <= selected))

    def _compute_fold_changes(self, point: Array, folds: Array, cases: Array, case_folds: Array) -> tuple[Array, Array]:
        """Return, for `folds`, the change in the objective's gradient at `point`, and the centre.

        The gradient is linear in the targets. The imputations `cases` are those of the left-out rows, and
        `case_folds` are their indices into `folds`.
        """
        class_count, case_count = self.targets.shape
        gradients, weights = self.projector.compute_class_gradients(point), self.fold_weights[folds]
        contrasts = (gradients[case_count:] - gradients[np.tile(np.arange(case_count), class_count - 1)]).astype("f4")
        if len(folds) < len(point):
            changes = (weights @ self.target_deviations) @ contrasts
        else:
            changes = weights @ (self.target_deviations @ contrasts)
        case_weights = self.rows.unit_weights[self.imputations.sources[cases]] * self.imputations.probabilities[cases]
        coordinates = np.tile(case_folds, class_count), (cases + case_count * np.arange(class_count)[:, None]).ravel()
        left_out = sparse.csr_array(
            ((self.targets[:, cases] * case_weights).ravel(), coordinates), (len(folds), self.targets.size)
        )
        centre_changes = weights @ self.point_deviations
        changes = changes - convert_to_dense(left_out @ gradients) + self.projector.precisions * centre_changes
        return changes, self.centre + centre_changes

    def _compute_log_densities(self, points: Array, cases: Array, case_folds: Array) -> Array:
        """Return the log probability of the label of each of `cases`, under its fold's row of `points`."""
        projector, labels = self.projector, self.labels[self.imputations.sources[cases]]
        matrix_rows = cases + len(self.imputations) * np.arange(projector.family.n_contrasts)[:, None]
        predictors = np.array([(projector.matrix[rows] * points[case_folds]).sum(1) for rows in matrix_rows])
        log_probabilities = projector.family.compute_log_probabilities((predictors + projector.offset[cases])[None])
        return log_probabilities[0, labels, np.arange(len(cases))]

    def _advance_folds(self, selected: TermSet, folds: Array, log_densities: Array) -> list[Hashable]:
        """Fill in `log_densities` for the left-out imputations of `folds`, and return the next term of each fold."""
        is_free, point, _ = self.project(selected)
        cases = np.flatnonzero(np.isin(self.imputations.sources, folds))
        case_folds = folds.searchsorted(self.imputations.sources[cases])
        _, gradient, hessian = self.projector.compute_derivatives(self.targets, self.centre, point[None], True)
        assert hessian is not None
        changes, centres = self._compute_fold_changes(point, folds, cases, case_folds)
        gradients, centres = np.vstack([gradient + changes, gradient]), np.vstack([centres, self.centre])

        cholesky = np.linalg.cholesky(hessian[np.ix_(is_free, is_free)])
        whitened = solve_triangular(cholesky, gradients[:, is_free].T, lower=True)
        points = np.tile(point, (len(gradients), 1))
        points[:, is_free] += solve_triangular(cholesky, whitened, lower=True, trans=1).T
        log_densities[cases] = self._compute_log_densities(points, cases, case_folds)
        if not (moves := self._list_moves(selected)):
            return []

        # The score statistic of new parameters is gᵀS⁻¹g, for the efficient score g and the Schur complement S.
        cross = solve_triangular(cholesky, hessian[is_free], lower=True)
        scores, gains = gradients - whitened.T @ cross, np.empty((len(moves), len(gradients)))
        for gain, move in zip(gains, moves, strict=True):
            new = np.flatnonzero(self._mark_free_parameters(selected | move) & ~is_free)
            schur = hessian[new[:, None], new] - cross[:, new].T @ cross[:, new]
            statistic = np.vecdot(scores[:, new], np.linalg.solve(schur, scores[:, new].T).T)
            gain[:] = (statistic - centres[:, new] ** 2 @ self.projector.precisions[new]) / 2 / len(move)
        self._refine_leaders(selected, moves, gains)
        best_indices = gains[:, :-1].argmax(0).tolist()
        next_terms = {
            index: self._choose_first_term(selected, moves[index], moves, gains) for index in set(best_indices)
        }
        return [next_terms[index] for index in best_indices]

    def _refine_leaders(self, selected: TermSet, moves: list[TermSet], gains: Array) -> None:
        """Rescale the `(move, fold)` `gains` of close leaders, so that the last, for all rows, is exact."""
        leaders = np.argsort(-gains[:, -1])[:_MAX_LEADERS]
        leaders = leaders[gains[leaders, -1] > max(_MIN_PROJECTED_GAIN, _MIN_LEADER_FRACTION * gains[:, -1].max())]
        for index in leaders if len(leaders) > 1 else ():
            gains[index] *= self._compute_gain(selected, moves[index]) / gains[index, -1]

    def _compute_gain(self, selected: TermSet, move: TermSet) -> float:
        """Return the increase of the objective per term of `move`."""
        return (self.project(selected | move, selected).value - self.project(selected).value) / len(move)

    def _choose_first_term(self, selected: TermSet, move: TermSet, moves: list[TermSet], gains: Array) -> Hashable:
        """Return the best term of `move` whose margins are in `selected`."""
        single_gains = {
            name: gain for other, gain in zip(moves, gains[:, -1], strict=True) if len(other) == 1 for name in other
        }
        names = (name for name, term in self.terms.items() if name in move and term.margins <= selected)
        return max(names, key=lambda name: single_gains.get(name, -np.inf))

    def iterate_path(self, kept: TermSet) -> Iterator[PathStep]:
        """Yield the submodels of each size, from `kept` until no term with a column remains."""
        fold_terms = [kept] * len(self.fold_weights)
        while True:
            folds_by_terms, log_densities = defaultdict(list), np.empty(len(self.imputations))
            for fold, selected in enumerate(fold_terms):
                folds_by_terms[selected].append(fold)
            additions: dict[int, Hashable] = {}
            for selected, folds in folds_by_terms.items():
                additions.update(
                    zip(folds, self._advance_folds(selected, np.array(folds), log_densities), strict=False)
                )
            yield PathStep(fold_terms, self.imputations.average_log_probabilities(log_densities))
            if len(additions) < len(fold_terms):
                return
            parents, fold_terms = fold_terms, [terms | {additions[fold]} for fold, terms in enumerate(fold_terms)]
            for selected, parent in dict(zip(fold_terms, parents, strict=True)).items():
                self.project(selected, parent)

    def compute_selection_margins(self, selected: TermSet, kept: TermSet, slack: float) -> dict[Hashable, float]:
        """Return the amount by which the deviance statistic of each droppable term could fall with the term selected.

        A term is replaced once it is weaker than the best candidate. It is dropped once it is weaker than the weakest
        selected term by the deviance `slack`, by which a smaller size misses the rule that chose the size.
        """
        droppable = selected - kept.union(*(self.terms[name].margins for name in selected))
        value = self.project(selected).value
        statistics = {name: 2 * (value - self.project(selected - {name}, selected).value) for name in droppable}
        candidates = (2 * self._compute_gain(selected, move) for move in self._list_moves(selected))
        threshold = max([0, min(statistics.values(), default=0) - slack, *candidates])
        return {name: statistic - threshold for name, statistic in statistics.items()}
