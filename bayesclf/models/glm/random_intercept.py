"""The likelihood of each group of a random-intercept model, with the intercept integrated out.

The integral is by adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994). A point is the coefficients of every other
column, followed by the log of the intercepts' sd.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...data.encoded import EncodedData
from ...data.survey_sample import sum_by_code
from ...families.base import take_labels
from ...utils.arrays import Array
from .model import RegressionModel
from .scores import make_class_score_function

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_MAX_MODE_ITERATIONS, _MODE_TOLERANCE = 100, 1e-3  # the nodes need only be near the mode; in conditional sds
_MAX_MODE_STEP = 1.0  # on the link's scale; Fisher scoring overshoots where the labels are nearly certain


class GroupModes(NamedTuple):
    """The mode of each group's intercept, given a point."""

    values: Array  # (group,)
    information: Array  # (group,): the Fisher information of the group's rows about its intercept
    cross_information: Array  # (group, coefficient): that about its intercept and each other coefficient


class RandomInterceptLikelihood:
    """The marginal log-likelihoods of the groups of `model`, which has one linear predictor and one group term.

    Attributes
    ----------
    groups : ndarray of shape (row,)
        Each row's index among `group_columns`.
    group_columns, other_columns : ndarray
        The design columns of the intercepts, and the rest.
    """

    def __init__(self, model: RegressionModel, rows: EncodedData) -> None:
        ((term, columns),) = model.design.random_effect_slices
        self.model, self.rows, self.groups = model, rows, term.build_entries(rows)[0][:, 0]
        self.group_columns = np.r_[columns]
        self.other_columns = np.delete(np.arange(len(model.design)), columns)
        self._directions = (self.other_columns[:, None] == np.arange(len(model.design)))[:, None].astype(float)
        self._intercept_direction = 1 - self._directions.sum(0, keepdims=True)  # shifts every group's intercept
        self._start = np.zeros(len(self.group_columns))

    def to_coefficients(self, points: Array, intercepts: Array) -> Array:
        """Return the `(draw, 1, column)` coefficients for `(draw, group)` `intercepts` at one point or one each."""
        beta = np.empty((len(intercepts), 1, len(self.model.design)))
        beta[:, 0, self.other_columns], beta[:, 0, self.group_columns] = points[..., :-1], intercepts
        return beta

    def _sum_groups(self, values: Array) -> Array:
        """Return the `(group, column)` weighted sums of `(column, row)` values."""
        return sum_by_code((values * self.rows.weights).T, self.groups, len(self.group_columns))

    def find_modes(self, point: Array, *, with_cross_information: bool = False) -> GroupModes:
        """Find the modes by Fisher scoring, from the last ones."""
        values, precision = self._start, np.exp(-2 * point[-1])
        directions = np.concatenate([self._intercept_direction, *[self._directions] * with_cross_information])
        max_steps, step = np.full(len(values), _MAX_MODE_STEP), np.zeros(len(values))
        for _ in range(_MAX_MODE_ITERATIONS):
            (beta,) = self.to_coefficients(point, values[None])
            probabilities, scores = make_class_score_function(self.model, beta, directions)(self.rows, True)
            information = self._sum_groups((scores * scores[0] * probabilities).sum(1))
            gradient = self._sum_groups(take_labels(scores[:1], self.rows.labels))[:, 0] - precision * values
            max_steps[gradient * step < 0] /= 2  # so that overshooting cannot cycle
            step = (gradient / (information[:, 0] + precision)).clip(-max_steps, max_steps)
            values = values + step
            if (gradient**2 < _MODE_TOLERANCE**2 * (information[:, 0] + precision)).all():
                break
        self._start = values
        return GroupModes(values, information[:, 0], information[:, 1:])

    def compute_scores(self, point: Array) -> tuple[Array, Array]:
        """Return each group's log-likelihood, up to a constant, and its `(group, parameter)` gradient.

        By Fisher's identity, the gradient is the posterior mean over the intercept of the joint density's gradient.
        """
        modes, log_sd = self.find_modes(point), point[-1]
        node_scales = (modes.information + np.exp(-2 * log_sd)) ** -0.5
        intercepts = modes.values + node_scales * _NODES[:, None]  # (node, group)
        squared_z = (intercepts / np.exp(log_sd)) ** 2
        log_terms = (np.log(_NODE_WEIGHTS) + _NODES**2 / 2)[:, None] + np.log(node_scales) - log_sd - squared_z / 2
        coefficients = self.to_coefficients(point, intercepts)
        log_proba = self.model.make_training_log_proba_function({"beta": coefficients})(self.rows)
        log_terms += self._sum_groups(take_labels(log_proba, self.rows.labels)).T
        node_probabilities, row_scores = softmax(log_terms, axis=0), np.zeros((len(self.other_columns), len(self.rows)))
        for beta, probabilities in zip(coefficients, node_probabilities, strict=True):
            scores = make_class_score_function(self.model, beta, self._directions)(self.rows, False)[1]
            row_scores += probabilities[self.groups] * scores[:, 0]
        sd_scores = (node_probabilities * squared_z).sum(0) - 1
        return logsumexp(log_terms, axis=0), np.c_[self._sum_groups(row_scores), sd_scores]
