"""Metrics that are means over rows: proper scoring rules, and the cost of decisions."""

from collections.abc import Callable

import numpy as np

from ...utils.arrays import Array
from ..estimates import Estimate
from ..evaluation_data import EvaluationData
from ..resampling.bootstrap import Bootstrap, Replicates


def compute_brier_losses(probabilities: Array, y: Array) -> Array:
    """Return each row's `sum_k (p_k − [y = k])²` (Brier, 1950), or for two classes only the positive one's term."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] - y) ** 2
    errors = probabilities - (y[:, None] == np.arange(probabilities.shape[1]))
    return np.vecdot(errors, errors)


def compute_ranked_probability_losses(probabilities: Array, y: Array) -> Array:
    """Return each row's mean of `(P(class ≤ k) − [y ≤ k])²` over all levels k but the last (Epstein, 1969)."""
    errors = probabilities[:, :-1].cumsum(1) - (y[:, None] <= np.arange(probabilities.shape[1] - 1))
    return (errors**2).mean(1)


def estimate_mean_loss(data: EvaluationData, bootstrap: Bootstrap, loss: Callable[[Array, Array], Array]) -> Estimate:
    """Estimate the mean of the non-negative `(row,)` values of `loss(probabilities, y)`.

    The pseudo-observation has a loss of 0, or is a random row with its least probable label. Under cross-validation
    the interval is for the fit to all rows. That differs from a fold's fit by about the held-out fraction of the
    optimism, usually for the better, so the lower limit moves by twice that amount and the upper limit by once.
    """
    mean, (low, high) = bootstrap.resample_mean(
        data.resampler,
        values_by_draw=(loss(scores, data.y) for scores in data.iterate_scores()),
        worst_values=loss(data.scores, data.scores.argmin(1)),
        row_weight=data.effective_row_weights.max(),
    )
    if data.folds is not None and np.isfinite(mean):
        optimism = mean - np.average(loss(data.folds.in_sample_scores, data.y), weights=data.weight)
        margin = max(optimism, 0) * data.folds.held_out_fraction
        low, high = np.maximum(low - 2 * margin, 0), high + margin
    return bootstrap.make_estimate(mean, Replicates(low, high))


def estimate_mean_cost(
    data: EvaluationData, bootstrap: Bootstrap, costs: Array, predict_classes: Callable[[Array], Array]
) -> Estimate:
    """Estimate the mean cost of the decisions `predict_classes(scores)`, for `([row,] truth, predicted)` `costs`.

    The pseudo-observation has the minimum cost, or is a random row with the label that maximises its cost.
    """
    rows, min_cost = np.arange(len(data.y)), costs.min()
    excess_costs = np.broadcast_to(costs - min_cost, (len(rows), *costs.shape[-2:]))
    mean, (low, high) = bootstrap.resample_mean(
        data.resampler,
        values_by_draw=(excess_costs[rows, data.y, predict_classes(scores)] for scores in data.iterate_scores()),
        worst_values=excess_costs[rows, :, predict_classes(data.scores)].max(1),
        row_weight=data.effective_row_weights.max(),
    )
    return bootstrap.make_estimate(mean + min_cost, Replicates(low + min_cost, high + min_cost))
