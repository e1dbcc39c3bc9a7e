"""Binary metrics that depend only on the order of the scores: ROC and precision-recall curves, and their areas.

`weight` has the shape `(replicate, 2, bin)`: the negatives, then the positives, in bins of descending score. The rows
of a bin are tied. `pseudo_weight` has the shape `(2, replicate, 1)`: one pseudo-observation for each class, which is
ranked first or last.
"""

from typing import NamedTuple

import numpy as np

from ...utils.arrays import Array, safe_divide
from ..evaluation_data import EvaluationData
from ..resampling.bootstrap import Replicates

_MAX_GRID_SIZE = 500  # empirical: trades the resolution of curves on large data sets against time
_LEFT_LIMIT = 1 - 1e-9  # selects the first point of a curve that reaches a recall, rather than the last


class Ranking(NamedTuple):
    """The vertices of an empirical ROC curve."""

    cumulative_weight: Array  # (2, vertex): of the negatives and the positives with a score of at least the threshold
    thresholds: Array  # (vertex,), descending from infinity

    @classmethod
    def from_scores(cls, scores: Array, y: Array, weight: Array) -> "Ranking":
        """Rank `(row,)` scores, for labels `y` of 0 and 1."""
        order = np.argsort(scores)[::-1]
        scores, weight = scores[order], weight[order]
        positive_weight = weight * y[order]
        tie_ends = np.append(np.flatnonzero(scores[1:] != scores[:-1]), len(scores) - 1)
        cumulative = np.zeros((2, len(tie_ends) + 1))
        cumulative[:, 1:] = (weight - positive_weight).cumsum()[tie_ends], positive_weight.cumsum()[tie_ends]
        return cls(cumulative, np.append(np.inf, scores[tie_ends]))

    @classmethod
    def from_data(cls, data: EvaluationData, scores: Array) -> "Ranking":
        """Rank `(row,)` scores of the rows of `data`, which has both classes.

        With `data.ranking_folds`, the folds' curves are averaged vertically (Fawcett, 2006), weighted by their
        positives, so that scores from different fits are never compared.
        """
        pooled, folds = cls.from_scores(scores, data.y, data.weight), data.ranking_folds
        if folds is None:
            return pooled
        masks = folds == np.unique(folds)[:, None]
        rankings = [cls.from_scores(scores[mask], data.y[mask], data.weight[mask]) for mask in masks]
        curves = [(ranking.rates[0], ranking.cumulative_weight[1]) for ranking in rankings if ranking.totals.all()]
        fpr = np.unique(np.concatenate([x for x, _ in curves]))
        true_positives = sum(  # the left and the right limit at each false positive rate
            np.column_stack([np.interp(-fpr, -x[::-1], y[::-1]), np.interp(fpr, x, y)]).ravel() for x, y in curves
        )
        tpr = np.maximum.accumulate(true_positives) / np.max(true_positives)
        cumulative = np.array([np.repeat(fpr, 2), tpr]) * pooled.totals[:, None]
        vertices = np.searchsorted(pooled.cumulative_weight.sum(0), cumulative.sum(0) * (1 - 1e-12))
        return cls(cumulative, pooled.thresholds[vertices])

    @property
    def totals(self) -> Array:
        """The total weights of the negatives and of the positives."""
        return self.cumulative_weight[:, -1]

    @property
    def rates(self) -> Array:
        """The `(2, vertex)` false and true positive rates."""
        return self.cumulative_weight / self.totals[:, None]

    @property
    def bin_weights(self) -> Array:
        """The `(2, bin)` weights between consecutive vertices."""
        return np.diff(self.cumulative_weight)

    def coarsen(self, grid_size: int) -> "Ranking":
        """Keep at most `4 * grid_size + 7` vertices: where either rate crosses the grid, leaves 0 or reaches 1."""
        cumulative, last = self.cumulative_weight, len(self.thresholds) - 1
        grid = make_rate_grid(grid_size)[1:-1]
        crossings = [np.searchsorted(weight, grid * weight[-1]) for weight in cumulative]
        extremes = np.concatenate(
            [np.searchsorted(weight, [0, weight[-1] * (1 - 1e-15)], "right") for weight in cumulative]
        )
        bin_ends = np.unique(np.concatenate([*crossings, extremes])).clip(1, last)
        increments = cumulative[:, bin_ends] - cumulative[:, bin_ends - 1]
        is_large_tie = (increments > self.totals[:, None] / grid_size / 2).any(0)  # these remain separate segments
        vertices = np.unique(np.concatenate([[0, last], bin_ends, bin_ends[is_large_tie] - 1, extremes[::2] - 1]))
        return Ranking(cumulative[:, vertices], self.thresholds[vertices])


def make_rate_grid(grid_size: int) -> Array:
    """Return `grid_size + 1` proportions from 0 to 1, evenly spaced on the variance-stabilising arcsine scale."""
    return np.sin(np.linspace(0, np.pi / 2, grid_size + 1)) ** 2


def choose_grid_size(data: EvaluationData) -> int:
    """Return the size at which a step of `make_rate_grid` is about 1.5 standard errors, for a class of mean size."""
    return int(np.clip(2 * np.sqrt(data.class_weights.mean()), 40, _MAX_GRID_SIZE))


def merge_bins(weight: Array, observed_weight: Array) -> Array:
    """Merge adjacent bins of `weight` to about two standard errors each, according to `(2, bin)` `observed_weight`.

    The population curve is smooth. Step-function replicates would differ more from each other than from that curve.
    """
    cumulative = np.pad(observed_weight.cumsum(1), ((0, 0), (1, 0)))
    grid_size = int(np.clip(1.4 * np.sqrt(cumulative[:, -1].max()), 7, _MAX_GRID_SIZE))
    bin_starts = Ranking(cumulative, np.arange(cumulative.shape[1])).coarsen(grid_size).thresholds[:-1]
    return np.add.reduceat(weight, bin_starts, axis=2)


def compute_auc(weight: Array, pseudo_weight: Array) -> Replicates:
    """Return the probability that a positive has a higher score than a negative, counting ties as one half."""
    negatives, positives = weight.swapaxes(0, 1)
    concordant, totals = np.vecdot(negatives, positives.cumsum(1) - positives / 2), weight.sum(2).T
    pair_weight = (totals + pseudo_weight[..., 0]).prod(0)
    return Replicates(safe_divide(concordant, pair_weight), 1 - safe_divide(totals.prod(0) - concordant, pair_weight))


def compute_average_precision(weight: Array, pseudo_weight: Array) -> Replicates:
    """Return the mean, over the positives, of the precision at their score."""
    false_positives, true_positives = weight.cumsum(2).swapaxes(0, 1)
    pseudo_negative, pseudo_positive = pseudo_weight
    total = true_positives[:, -1:] + pseudo_positive
    # The low replicates rank the negative pseudo-observation first and the positive one last; the high, the reverse.
    low_precision = safe_divide(true_positives, true_positives + false_positives + pseudo_negative)
    high_precision = safe_divide(true_positives + pseudo_positive, true_positives + pseudo_positive + false_positives)
    last_precision = safe_divide(total, total + false_positives[:, -1:] + pseudo_negative)
    low = np.vecdot(weight[:, 1], low_precision) + (pseudo_positive * last_precision)[:, 0]
    high = np.vecdot(weight[:, 1], high_precision) + pseudo_positive[:, 0]
    return Replicates(safe_divide(low, total[:, 0]), safe_divide(high, total[:, 0]))


def _interpolate_other_class(
    weight: Array, pseudo_weight: Array, class_index: int, rates: Array
) -> tuple[Array, Array, Array]:
    """Return the other class's cumulative weight at the thresholds where class `class_index` reaches `rates`.

    Returns
    -------
    minimum : ndarray of shape (replicate, rate)
        With the pseudo-observation of `class_index` ranked first, and that of the other class last.
    maximum : ndarray of shape (replicate, rate)
        With the reverse order.
    total : ndarray of shape (replicate, 1)
        The other class's total weight.
    """
    cumulative = np.zeros((2, len(weight), weight.shape[2] + 2))
    np.cumsum(weight.swapaxes(0, 1), axis=2, out=cumulative[..., 2:])
    x, y = cumulative[class_index], cumulative[1 - class_index]
    class_total = np.maximum(x[:, -1:], 1e-300)
    # Offset replicates are concatenated, and interpolated in one call. Each starts with a flat segment from -1.
    offset = 3.0 * np.arange(len(weight))[:, None]
    x /= class_total
    x[:, 0] = -1
    x += offset
    pseudo_fraction = np.minimum(pseudo_weight[class_index] / class_total, 1e300)
    scaled_rates = rates * (1 + pseudo_fraction)
    minimum = np.interp(np.clip(scaled_rates - pseudo_fraction, -1, 1) + offset, x.ravel(), y.ravel())
    maximum = np.interp(np.minimum(scaled_rates, 1) + offset, x.ravel(), y.ravel()) + pseudo_weight[1 - class_index]
    return minimum, maximum, y[:, -1:] + pseudo_weight[1 - class_index]


def compute_sensitivity(weight: Array, pseudo_weight: Array, fpr: Array) -> Replicates:
    """Return the `(replicate, point)` true positive rates at the false positive rates `fpr`."""
    minimum, maximum, total = _interpolate_other_class(weight, pseudo_weight, 0, fpr)
    return Replicates(safe_divide(minimum, total), safe_divide(maximum, total))


def compute_specificity(weight: Array, pseudo_weight: Array, recall: Array) -> Replicates:
    """Return the `(replicate, point)` true negative rates at each `recall`."""
    minimum, maximum, total = _interpolate_other_class(weight, pseudo_weight, 1, recall * _LEFT_LIMIT)
    return Replicates(1 - safe_divide(maximum, total), 1 - safe_divide(minimum, total))


def compute_precision(weight: Array, pseudo_weight: Array, recall: Array) -> Replicates:
    """Return the `(replicate, point)` precisions at each `recall`."""
    minimum, maximum, _ = _interpolate_other_class(weight, pseudo_weight, 1, recall * _LEFT_LIMIT)
    true_positives = recall * (weight[:, 1].sum(1, keepdims=True) + pseudo_weight[1])
    return Replicates(*(safe_divide(true_positives, true_positives + bound) for bound in (maximum, minimum)))


def compute_auc_influence(data: EvaluationData) -> Array:
    """Return the `(row,)` influence function of the AUC, within `data.ranking_folds` if there are any.

    A row's influence is its placement value (DeLong, DeLong and Clarke-Pearson, 1988) minus the AUC, divided by its
    class's proportion. To first order, a change of the weights changes the AUC by the weighted mean influence.
    """
    all_scores, folds = data.compute_ranking_scores(data.scores), data.ranking_folds
    influence = np.zeros(len(all_scores))
    for rows in [slice(None)] if folds is None else folds == np.unique(folds)[:, None]:
        scores, y, weight = all_scores[rows], data.y[rows], data.weight[rows]
        ranking = Ranking.from_scores(scores, y, weight)
        if ranking.totals.all():
            rates, vertices = ranking.rates, np.searchsorted(-ranking.thresholds[1:], -scores)
            mid_fpr, mid_tpr = (rates[:, vertices] + rates[:, vertices + 1]) / 2
            placement_values = np.where(y, 1 - mid_fpr, mid_tpr)
            influence[rows] = (placement_values - np.trapezoid(rates[1], rates[0])) * weight.sum() / ranking.totals[y]
    return influence
