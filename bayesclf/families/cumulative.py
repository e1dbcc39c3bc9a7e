"""Ordered classes that share one linear predictor η: P(y ≤ level k) = F(cut point k − η) (McCullagh, 1980)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, override

import numpy as np

from ..data.schema import Schema
from ..utils.arrays import Array
from .base import Family
from .bernoulli import LogitBernoulliFamily
from .links import Link
from .threshold import ThresholdFamily

_EXCLUDED_CLASS_LOGIT = -1e3  # its exponential is 0, and unlike -inf it has a finite gradient


@dataclass(frozen=True)
class CumulativeFamily(ThresholdFamily):
    """The cumulative link model. Its auxiliary parameters are the logs of the increments between cut points.

    They are the last dense coefficients. The intercept shifts all cut points, so these have a weighted mean of zero.
    A margin is η minus a cut point. `n_classes` is 2, since the model has one linear predictor.

    To evaluate the likelihood, `expand_rows` recodes the rows for `row_family`, whose predictors are margins. Its
    coefficients are linear in those of the model and in the increments, as `increment_constraints` states.

    Attributes
    ----------
    ranks : ndarray of shape (class,)
        The level of each class, from 0; -1 for a class that the model excludes.
    is_empty : ndarray of shape (increment,)
        Whether the level between each two cut points has no training rows.
    centring_weights : ndarray of shape (cut point,)
        The weights of that mean, in proportion to the binomial information about each cut point.
    """

    ranks: Array
    is_empty: Array
    centring_weights: Array
    direction: int = field(default=-1, kw_only=True)

    @cached_property
    def cut_point_matrix(self) -> Array:
        """The `(increment, cut point)` matrix that maps increments to centred cut points."""
        cumulative_sum = np.tri(len(self.is_empty) + 1, len(self.is_empty), -1).T
        return cumulative_sum - (cumulative_sum @ self.centring_weights)[:, None]

    @override
    def get_sign(self, schema: Schema) -> int:
        return 1

    def list_cut_point_labels(self, schema: Schema) -> list[str]:
        """Return the name of each cut point in `summary`, such as "low|mid"."""
        levels = [schema.classes.tolist()[index] for index in schema.ascending_class_indices if self.ranks[index] >= 0]
        return [f"{below}|{above}" for below, above in pairwise(levels)]

    def get_increment_slice(self, n_dense: int) -> slice:
        """Return the indices of the log increments in a design with `n_dense` dense columns."""
        return slice(n_dense - len(self.is_empty), n_dense)

    def compute_cut_points(self, log_increments: Any) -> Any:
        """Convert `(..., increment)` log increments to `(..., cut point)` centred cut points, in NumPy or PyTensor."""
        return np.e**log_increments @ self.cut_point_matrix

    @override
    def compute_initial_coefficients(self, class_counts: Array, n_dense: int) -> Array:
        level_counts = np.bincount(self.ranks[self.ranks >= 0], class_counts[self.ranks >= 0])
        margins = super().compute_initial_coefficients(level_counts, 1)[:, 0]
        slopes = np.zeros(n_dense - len(margins))
        return np.r_[margins @ self.centring_weights, slopes, np.log(-np.diff(margins))][None]

    def compute_class_log_probabilities(self, margins: Array, increments: Array) -> Array:
        """Return `(draw, class, row)` log probabilities, given `(draw, cut point, row)` margins and the increments."""
        by_level = self.compute_log_probabilities(margins, increments if self.link.is_logit else None)
        return self._order_by_class(by_level, -np.inf)

    @override
    def compute_probabilities(self, predictors: Array) -> Array:
        """Return the probabilities of the classes, given the margins as `predictors`."""
        return self._order_by_class(super().compute_probabilities(predictors), 0)

    @override
    def convert_log_odds(self, log_odds: Array) -> Array:
        return self._order_by_class(super().convert_log_odds(log_odds), -np.inf)

    def _order_by_class(self, by_level: Array, excluded_value: float) -> Array:
        """Convert `(..., level, row)` values to `(..., class, row)`."""
        by_class = by_level.take(self.ranks, axis=-2)
        by_class[..., self.ranks < 0, :] = excluded_value
        return by_class

    @override
    def build_logits(self, beta: Any, build_predictor: Callable[[Any], Any], n_dense: int) -> Any:
        import pytensor.tensor as pt

        log_increments = beta[0, self.get_increment_slice(n_dense)]
        margins = build_predictor(beta[0])[:, None] - self.compute_cut_points(log_increments)
        by_level = self.build_log_probabilities(margins, pt.exp(log_increments) if self.link.is_logit else None)
        return pt.where(self.ranks >= 0, by_level[:, self.ranks], _EXCLUDED_CLASS_LOGIT)

    def classify_positions(self, labels: Array) -> Array:
        """Return 0 for each label of the lowest level, 2 for the highest, and 1 for the inner levels."""
        return 1 * (self.ranks[labels] > 0) + (self.ranks[labels] > len(self.is_empty))

    @property
    def row_family(self) -> Family:
        """The family of three classes and two margins, since only the cut points around a label affect it."""
        return replace(self, n_classes=3)

    def expand_rows(self, labels: Array) -> tuple[Array, Array, Array]:
        """Return the source index, the label and the `(row, increment)` design values of each row of `row_family`.

        The design values are indicators of the inner levels, which select the cut points around each label.
        """
        indicators = self.ranks[labels, None] == np.arange(1, len(self.is_empty) + 1)
        return np.arange(len(labels)), self.classify_positions(labels), indicators

    @property
    def increment_constraints(self) -> Array:
        """The `(margin, 1 + increment, increment)` effect of the increments on the coefficients of `row_family`.

        The second axis is the intercept, followed by the columns of `expand_rows`. The first margin is at the cut point
        below an inner level, or else the lowest. The second is at the cut point above it, or else the highest.
        """
        cut_points = self.cut_point_matrix.T
        lower = np.vstack([-cut_points[0], cut_points[0] - cut_points[:-1]])
        upper = np.vstack([-cut_points[-1], cut_points[-1] - cut_points[1:]])
        return np.array([lower, upper])

    def count_increment_factors(self, labels: Array, sample_weight: Array) -> Array:
        """Return the power of each factor 1 − exp(−increment) that the likelihood has besides `row_family`."""
        return np.zeros(len(self.is_empty))


class LogitCumulativeFamily(CumulativeFamily):
    """The proportional odds model, whose likelihood reuses the fast paths of logistic regression.

    Under the logit, the probability of an inner level is P(above the lower cut point) P(below the upper cut point)
    (1 − exp(−increment)). The first two factors are two binary rows, and the third does not depend on the row.
    """

    @property
    @override
    def row_family(self) -> Family:
        return LogitBernoulliFamily(2)

    @override
    def expand_rows(self, labels: Array) -> tuple[Array, Array, Array]:
        ranks = self.ranks[labels]
        above, below = np.flatnonzero(ranks > 0), np.flatnonzero(ranks <= len(self.is_empty))
        cut_point_indices = np.r_[ranks[above] - 1, ranks[below]]
        binary_labels = np.repeat([1, 0], [len(above), len(below)])
        return np.r_[above, below], binary_labels, -self.cut_point_matrix.T[cut_point_indices]

    @property
    @override
    def increment_constraints(self) -> Array:
        return np.eye(1 + len(self.is_empty), len(self.is_empty), -1)[None]

    @override
    def count_increment_factors(self, labels: Array, sample_weight: Array) -> Array:
        return np.bincount(self.ranks[labels], sample_weight, len(self.is_empty) + 2)[1:-1]


def make_cumulative_family(schema: Schema, class_counts: Array, link: Link, *, keeps_empty: bool) -> CumulativeFamily:
    """Return the family of the ordered classes of `schema`. Without `keeps_empty`, it excludes those without rows."""
    class_indices = [index for index in schema.ascending_class_indices if keeps_empty or class_counts[index]]
    ranks = np.full(len(class_counts), -1)
    ranks[class_indices] = range(len(class_indices))
    fractions_below = class_counts[class_indices].cumsum()[:-1] / class_counts.sum()
    information = fractions_below * (1 - fractions_below)
    family_class = LogitCumulativeFamily if link.is_logit else CumulativeFamily
    return family_class(2, ranks, class_counts[class_indices[1:-1]] == 0, information / information.sum(), link=link)
