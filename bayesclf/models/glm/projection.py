"""The Kullback-Leibler projection of class probabilities onto a regression (Piironen, Paasiniemi and Vehtari, 2020).

The projection of the `(class, row)` probabilities μ is the point θ that maximises

    Σᵢ wᵢ Σₖ μₖᵢ log p(k | xᵢ, θ) − ½ Σⱼ λⱼ (θⱼ − cⱼ)².

The centre c is the reference model's own point, so that its projection onto all of its columns is itself. The precision
λ is the prior's for smooths and group effects, and is otherwise only enough to identify aliased columns.

A point is the flattened coefficients, with the increments between cut points in place of their logs. The predictors of
every family are then linear in it.
"""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from ... import limits
from ...data.encoded import EncodedData
from ...data.sparse import convert_to_dense
from ...design.additive_builder import INTERACTION, SPLINE
from ...families.base import ALL_ROWS, Family, Response
from ...families.categorical import CategoricalFamily
from ...families.cumulative import CumulativeFamily
from ...inference.optimize import Mode, find_mode
from ...inference.target import Derivatives
from ...utils.arrays import Array
from .model import RegressionModel

_MIN_PRECISION = 1e-8  # per unit of sample weight: far below a row's information, and far above its rounding error
_MIN_SPARSE_RATIO = 10  # of all columns to the dense ones; empirical: a sparse product costs 100 dense ones
_MAX_ITERATIONS = 100
_MAX_BATCH_ITERATIONS = 12  # empirical: the draws that need more converge faster with a Hessian of their own
_TOLERANCE = 1e-4  # on the squared Newton decrement: an error of 0.01 standard errors


def _get_increment_slice(model: RegressionModel) -> slice:
    family = model.family
    return family.get_increment_slice(model.design.n_dense) if isinstance(family, CumulativeFamily) else slice(0)


def convert_to_points(model: RegressionModel, beta: Array) -> Array:
    """Convert `(draw, contrast, column)` coefficients of `model` to `(draw, parameter)` points."""
    beta, increments = beta.copy(), _get_increment_slice(model)
    beta[..., increments] = np.exp(beta[..., increments])
    return beta.reshape(len(beta), -1)


def convert_to_coefficients(model: RegressionModel, points: Array) -> Array:
    """Invert `convert_to_points`."""
    beta, increments = points.reshape(len(points), model.n_contrasts, -1).copy(), _get_increment_slice(model)
    beta[..., increments] = np.log(beta[..., increments].clip(np.finfo(float).eps))
    return beta


def compute_initial_point(model: RegressionModel) -> Array:
    """Return a point that predicts about the class proportions for every row."""
    design = model.design
    beta = model.family.compute_initial_coefficients(model.statistics.counts + 1, design.n_dense)
    return convert_to_points(model, np.pad(beta, ((0, 0), (0, len(design) - design.n_dense)))[None])[0]


def estimate_prior_precisions(model: RegressionModel, beta: Array) -> Array:
    """Return the `(column,)` inverse mean square of the draws `beta` in each penalised block, and 0 elsewhere."""
    is_penalised, precisions = np.zeros(len(model.design), bool), np.zeros(len(model.design))
    for term, span in model.design.term_slices:
        is_penalised[span] = term.is_penalised or term.is_indexed or term.name in (SPLINE, INTERACTION)
    for prior in model.prior.components:
        if is_penalised[prior.columns].all():
            precisions[prior.columns] = 1 / np.mean(beta[..., prior.columns] ** 2)
    return precisions


def _build_diagonal_blocks(blocks: Array) -> sparse.csr_array:
    """Return the block matrix whose block (a, b) is the diagonal matrix of `blocks[a, b]`."""
    height, width, size = blocks.shape
    indices = np.tile(np.arange(width * size).reshape(width, size).T.ravel(), height)
    row_starts = width * np.arange(height * size + 1)
    return sparse.csr_array((blocks.mT.ravel(), indices, row_starts), (height * size, width * size))


@dataclass(frozen=True)
class Projector:
    """A regression on complete rows, as a function of the targets μ and the centre c.

    Attributes
    ----------
    family : Family
        The distribution of a label given the predictors. Ordered classes are in ascending order.
    matrix : ndarray or sparse array of shape (predictor * row, parameter)
        Maps a point to the predictors.
    offset, weights : ndarray of shape (row,)
    precisions : ndarray of shape (parameter,)
    """

    family: Family
    matrix: Any
    offset: Array
    weights: Array
    precisions: Array

    @classmethod
    def from_model(cls, model: RegressionModel, rows: EncodedData, weights: Array, prior_precisions: Array) -> Self:
        """Evaluate the design of `model` on complete `rows`. `prior_precisions` has a value for each of its columns."""
        design, family = model.design, model.family
        is_sparse = len(design) > _MIN_SPARSE_RATIO * design.n_dense
        element_count = (
            len(rows) * (design.n_dense if is_sparse else len(design)) * model.n_contrasts * len(model.classes)
        )
        limits.check_memory("The projection", element_count + len(design) ** 2, "Use fewer columns or levels.")
        columns: Any = design.build_matrix(rows)
        columns = sparse.hstack([columns.dense, columns.indicators]) if is_sparse else columns.toarray()
        stack: Any = partial(sparse.kron, format="csr") if is_sparse else np.kron
        if isinstance(family, CumulativeFamily):
            cut_points = np.zeros((len(model.classes) - 1, len(design)))
            cut_points[:, _get_increment_slice(model)] = family.cut_point_matrix.T
            matrix = stack(np.ones((len(cut_points), 1)), columns) - stack(cut_points, np.ones((len(rows), 1)))
            family = replace(family, n_classes=len(model.classes))
        else:
            matrix = stack(np.eye(model.n_contrasts), columns)
        offset = np.zeros(len(rows)) + family.get_sign(design.statistics.schema) * design.compute_offset(rows)
        precisions = np.tile(prior_precisions + _MIN_PRECISION * weights.sum(), model.n_contrasts)
        return cls(family, sparse.csr_array(matrix) if is_sparse else matrix, offset, weights, precisions)

    def select_parameters(self, mask: Array) -> Self:
        """Return the projector onto the parameters in `mask`."""
        return replace(self, matrix=self.matrix[:, mask], precisions=self.precisions[mask])

    def compute_predictors(self, points: Array) -> Array:
        """Return the `(point, predictor, row)` predictors."""
        return (points @ self.matrix.T).reshape(len(points), self.family.n_contrasts, -1) + self.offset

    def compute_probabilities(self, points: Array) -> Array:
        """Return the `(point, class, row)` probabilities."""
        return np.exp(self.family.compute_log_probabilities(self.compute_predictors(points)))

    def _compute_class_scores(self, predictors: Array) -> list[Array]:
        """Return, for each class, the derivatives of its log probability with respect to `predictors`."""
        labels = np.arange(self.family.n_classes)[:, None].repeat(len(self.weights), axis=1)
        return [self.family.compute_scores(predictors, label)[1] for label in labels]

    def compute_class_gradients(self, point: Array) -> Any:
        """Return the `(class * row, parameter)` gradients of the log probabilities at `point`."""
        scores = np.concatenate(self._compute_class_scores(self.compute_predictors(point[None])))
        return _build_diagonal_blocks(scores) @ self.matrix

    def compute_derivatives(self, targets: Array, centre: Array, points: Array, with_hessian: bool) -> Derivatives:
        """Return the objective and its derivatives at the one point in `points`. Rows are repeated by class."""
        class_count, row_count = targets.shape
        response = Response(np.arange(class_count).repeat(row_count), (targets * self.weights).ravel(), class_count)
        with np.errstate(all="ignore"):  # a trial point may have unordered cut points, which the line search rejects
            values, scores, hessian_weights = self.family.compute_derivatives(
                np.tile(self.compute_predictors(points), class_count), response, ALL_ROWS, with_hessian
            )
            deviation, hessian = points[0] - centre, None
            gradient = scores.reshape(-1, *targets.shape).sum(1).ravel() @ self.matrix - self.precisions * deviation
            if hessian_weights is not None:
                row_hessians = self.family.compute_row_hessians(hessian_weights.reshape(-1, *targets.shape).sum(1))
                gram = self.matrix.T @ (_build_diagonal_blocks(row_hessians) @ self.matrix)
                hessian = convert_to_dense(gram) + np.diag(self.precisions)
        return Derivatives(values - self.precisions @ deviation**2 / 2, gradient, hessian)

    def project(self, targets: Array, centre: Array, start: Array) -> Mode:
        """Return the projection of `(class, row)` `targets`, by Newton's method from the point `start`."""
        objective = SimpleNamespace(compute_derivatives=partial(self.compute_derivatives, targets, centre))
        return find_mode(objective, start, max_iter=_MAX_ITERATIONS, tolerance=_TOLERANCE)

    def _compute_gradients(self, targets: Array, centres: Array, points: Array) -> Array:
        """Return the gradient at each of `points`, for its own `(point, class, row)` targets and centre."""
        if isinstance(self.family, CategoricalFamily):
            scores = self.family.contrasts.T @ (targets - self.compute_probabilities(points))
        else:
            class_scores = self._compute_class_scores(self.compute_predictors(points))
            scores = sum(targets[:, index, None] * values for index, values in enumerate(class_scores))
        return (scores * self.weights).reshape(len(points), -1) @ self.matrix - self.precisions * (points - centres)

    def project_draws(self, targets: Array, centres: Array, mean_projection: Mode) -> Array:
        """Return the projection of each of the `(draw, class, row)` `targets`.

        All draws take Newton steps together, with the Hessian of `mean_projection`, which is that of their mean.
        """
        points, remaining = np.tile(mean_projection.point, (len(targets), 1)), np.arange(len(targets))
        with np.errstate(all="ignore"):
            for _ in range(_MAX_BATCH_ITERATIONS):
                gradients = self._compute_gradients(targets[remaining], centres[remaining], points[remaining])
                steps = cho_solve((mean_projection.cholesky, True), gradients.T, check_finite=False).T
                points[remaining] += steps
                if not len(remaining := remaining[~(np.vecdot(steps, gradients) < _TOLERANCE)]):
                    break
        for draw in remaining:
            points[draw] = self.project(targets[draw], centres[draw], mean_projection.point).point
        return points
