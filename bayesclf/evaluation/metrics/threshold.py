"""Binary metrics as functions of the threshold: error rates, net benefit and cost.

Histograms have the shape `(replicate, 2, threshold + 1)`: the negatives and the positives in the intervals that the
ascending thresholds delimit. A row is predicted positive if its score is at least the threshold.
"""

from dataclasses import replace

import numpy as np

from ...exceptions import DataError
from ...utils.arrays import Array, safe_divide
from ..estimates import BestThreshold, NetBenefit, Rate, Thresholds
from ..evaluation_data import EvaluationData
from ..resampling.bootstrap import Bootstrap, Replicates, bound_proportion
from .ranking import Ranking, choose_grid_size
from .scores import estimate_mean_cost

_RARE_PREVALENCE = 0.05  # below it, steps of 0.01 are too coarse for the thresholds that matter


def _accumulate(histograms: Array) -> tuple[Array, Array]:
    """Return the `(2, replicate, threshold)` weights below each threshold, and the `(2, replicate, 1)` totals."""
    cumulative = histograms.cumsum(2).swapaxes(0, 1)
    return cumulative[..., :-1], cumulative[..., -1:]


def _count_errors(histograms: Array) -> list[tuple[Array, Array]]:
    """Return the misclassified and the total weight of all rows, of the negatives, and of the positives."""
    (true_negatives, false_negatives), (negatives, positives) = _accumulate(histograms)
    false_positives = negatives - true_negatives
    return [
        (false_positives + false_negatives, negatives + positives),
        (false_positives, negatives),
        (false_negatives, positives),
    ]


def compute_error_curves(data: EvaluationData, bootstrap: Bootstrap) -> Thresholds:
    """Return the error rate and the false positive and negative rates at thresholds from 0 to 1."""
    grid = np.arange(101) / 100
    counts = data.count_between(grid)
    resampled = bootstrap.resample_counts(counts)
    pseudo_weight, rates = bootstrap.draw_pseudo_weights(len(resampled), 1), []
    row_weights = [data.effective_row_weights.max(), *data.effective_row_weights]
    for (errors, total), replicates, row_weight in zip(
        _count_errors(counts.weight), _count_errors(resampled), row_weights, strict=True
    ):
        rate = safe_divide(errors, total, np.nan).mean(0)
        band = bootstrap.compute_band(bound_proportion(*replicates, pseudo_weight * row_weight))
        rates.append(
            bootstrap.make_curve(Rate, "Errors by threshold", data.positive, band, rate, threshold=grid, estimate=rate)
        )
    return Thresholds(*rates)


def compute_decision_curve(data: EvaluationData, bootstrap: Bootstrap) -> NetBenefit:
    """Return the net benefit `(TP − FP × t / (1 − t)) / n` at thresholds t (Vickers and Elkin, 2006)."""
    prevalence = data.class_weights[1] / data.class_weights.sum()
    grid = np.union1d(np.arange(1, 100) / 100, np.arange(1, 50) / 1000 if prevalence < _RARE_PREVALENCE else [])
    counts, odds = data.count_between(grid), grid / (1 - grid)
    resampled = bootstrap.resample_counts(counts)
    pseudo_weight = bootstrap.draw_pseudo_weights(len(resampled), 1) * data.effective_row_weights.max()

    def compute_benefit(histograms: Array, pseudo_true: Array | float = 0, pseudo_false: Array | float = 0) -> Array:
        below, totals = _accumulate(histograms)
        false_positives, true_positives = totals - below
        total_benefit = true_positives + pseudo_true - (false_positives + pseudo_false) * odds
        return total_benefit / (totals.sum(0) + pseudo_true + pseudo_false)

    replicates = Replicates(
        compute_benefit(resampled, pseudo_false=pseudo_weight), compute_benefit(resampled, pseudo_true=pseudo_weight)
    )
    benefit = compute_benefit(counts.weight).mean(0)
    return bootstrap.make_curve(
        NetBenefit,
        "Decision curve",
        data.positive,
        bootstrap.compute_band(replicates),
        benefit,
        threshold=grid,
        net_benefit=benefit,
        treat_all=prevalence - (1 - prevalence) * odds,
    )


def _compute_total_costs(histograms: Array, costs: Array) -> Array:
    """Return the `(replicate, threshold)` total cost, for `(truth, predicted)` `costs`."""
    below, totals = _accumulate(histograms)
    return np.tensordot(costs[:, 0], below, 1) + np.tensordot(costs[:, 1], totals - below, 1)


def find_best_threshold(data: EvaluationData, bootstrap: Bootstrap, costs: Array) -> BestThreshold:
    """Return the threshold that minimises the `([row,] truth, predicted)` `costs` on these rows.

    Its interval spans the *plausible* thresholds: those whose excess cost over it has a lower limit of at most 0.
    """
    if costs.ndim == 3:
        return _find_best_threshold_for_row_costs(data, bootstrap, costs)
    positive_excess = (costs[:, 1] - costs[:, 0])[:, None]  # of predicting positive, for a row of each class
    ranking = Ranking.from_scores(data.scores[:, 1], data.y, data.weight)
    best = ranking.thresholds[(positive_excess * ranking.cumulative_weight).sum(0).argmin()]
    grid = np.union1d(ranking.coarsen(choose_grid_size(data)).thresholds, best)
    best_index, counts = np.searchsorted(grid, best), data.count_between(grid)

    resampled = bootstrap.resample_counts(counts)
    pseudo_weight = bootstrap.draw_pseudo_weights(len(resampled)) * data.effective_row_weights.max()
    total_costs = _compute_total_costs(resampled, costs)
    excess = total_costs - total_costs[:, [best_index]] - pseudo_weight[:, None] * np.abs(positive_excess).max()
    plausible = np.flatnonzero(bootstrap.compute_limits(Replicates(excess, excess))[0] <= 0)
    min_score, max_score = (0.0, 1.0) if data.are_probabilities else (-np.inf, np.inf)
    lower = grid[plausible[0] - 1] if plausible[0] else min_score
    upper = max(min(grid[min(plausible[-1] + 1, len(grid) - 1)], max_score), best)

    # The cost at the selected threshold is biased downwards, so the upper limit averages the plausible ones.
    total_weight = resampled.sum((1, 2)) + pseudo_weight
    replicates = Replicates(
        (total_costs.min(1) + pseudo_weight * costs.min()) / total_weight,
        (total_costs[:, plausible].mean(1) + pseudo_weight * costs.max()) / total_weight,
    )
    mean_cost = _compute_total_costs(counts.weight, costs)[:, best_index].mean() / data.class_weights.sum()
    cost = bootstrap.make_estimate(mean_cost, replicates)
    return BestThreshold(float(best), float(lower), float(upper), cost, data.positive, data.are_probabilities)


def _find_best_threshold_for_row_costs(data: EvaluationData, bootstrap: Bootstrap, costs: Array) -> BestThreshold:
    """Weight each row by its regret, the excess cost of misclassifying it, and minimise the weighted error rate."""
    rows = np.arange(len(costs))
    correct_costs = costs[rows, data.y, data.y]
    regrets = costs[rows, data.y, 1 - data.y] - correct_costs
    mean_regret = np.average(regrets, weights=data.weight)
    if regrets.min() < 0 or not mean_regret:
        raise DataError(
            "best_threshold requires costs in which no misclassification costs less than the correct decision, and "
            "at least one costs more."
        )
    multiplicity = data.multiplicity * (1 if data.has_sampling_weights else regrets / mean_regret)
    reweighted = replace(data, weight=data.weight * regrets / mean_regret, multiplicity=multiplicity)
    best = find_best_threshold(reweighted, bootstrap, costs=1 - np.eye(2))
    cost = estimate_mean_cost(data, bootstrap, costs, lambda scores: 1 * (scores[:, 1] >= best.threshold))
    plausible_upper = mean_regret * best.cost.upper + np.average(correct_costs, weights=data.weight)
    return replace(best, cost=replace(cost, upper=max(cost.upper, float(plausible_upper))))
