"""The evaluation of two classes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, override

import numpy as np

from ...exceptions import UnavailableError
from ...utils.arrays import Array
from ...utils.parallel import parallel_map, split_rows
from ...utils.progress import with_progress
from ...utils.validation import check_in_range
from ..estimates import (
    UNDEFINED,
    BestThreshold,
    Calibration,
    Estimate,
    NetBenefit,
    OperatingPoint,
    PrecisionRecall,
    Roc,
    Thresholds,
)
from ..metrics import ranking
from ..metrics.calibration import LogOddsHistogram, compute_calibration_curve
from ..metrics.threshold import compute_decision_curve, compute_error_curves, find_best_threshold
from ..resampling.bootstrap import Replicates
from ..resampling.resamplers import WeightedCounts
from .base import Evaluation

type _AreaFunction = Callable[[Array, Array], Replicates]  # of weights and pseudo-weights; see `metrics.ranking`
type _CurveFunction = Callable[[Array, Array, Array], Replicates]  # of those and a grid

# The mean weights of the pseudo-observations, in rows. Empirical: they trade coverage against width. They are below 1
# because a pseudo-observation has an extreme rank, which an unobserved row would seldom have.
_DEFAULT_PSEUDO_ROWS, _ROC_PSEUDO_ROWS, _AUC_PSEUDO_ROWS = 0.5, 0.4, 0.25
_MAX_ROC_VERTICES, _MAX_BAND_POINTS = 5000, 1000  # bound the size of a ROC curve, and the time of its band
_NO_PSEUDO_WEIGHT = np.zeros((2, 1, 1))


class BinaryEvaluation(Evaluation):
    """The metrics and curves of two classes. A row is predicted positive if its probability is at least `threshold`.

    Raw scores have only the ranking members: areas, `roc`, `precision_recall`, operating points and `best_threshold`.
    If `y` has only one class, the areas are NaN, and the other ranking members raise `UnavailableError`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> result = bc.evaluate_scores(["no", "no", "yes", "yes"], [0.1, 0.4, 0.35, 0.8])
    >>> result.positive, result.sensitivity.estimate, result.specificity.estimate
    ('yes', 0.5, 1.0)
    """

    _task = "binary"

    @override
    def describe_target(self) -> str:
        return f"positive class {self.positive!r}" + (f"; threshold {self.threshold:g}" if self.is_probability else "")

    @override
    def _list_note_conditions(self) -> list[tuple[Any, str]]:
        conditions = [
            *super()._list_note_conditions(),
            (
                self.data.folds is not None and self.data.ranking_folds is None and self.counts.all(),
                "The folds are too small to rank rows within, so the AUC ranks across them, and may be biased low.",
            ),
        ]
        if not self.is_probability:
            return conditions
        max_probability = self.data.scores[:, 1].max()
        ratio, slope = self.observed_expected, self.calibration_slope
        return [
            *conditions,
            (
                max_probability < self.threshold < np.inf,
                f"No row reaches the threshold of {self.threshold:g}: the highest probability is "
                f"{max_probability:.3g}. Pass a lower threshold=, such as one from best_threshold(costs).",
            ),
            (
                np.isfinite(ratio.estimate) and not ratio.lower <= 1 <= ratio.upper,
                f"The probabilities are credibly too {'low' if ratio.lower > 1 else 'high'} on average.",
            ),
            (slope.upper < 1, "The probabilities are credibly too extreme."),
            (slope.lower > 1, "The probabilities are credibly not extreme enough."),
        ]

    @property
    def positive(self) -> Any:
        """The positive label."""
        return self.data.positive

    @property
    def is_probability(self) -> bool:
        """Whether the scores, and therefore any thresholds, are probabilities."""
        return self.data.are_probabilities

    def _rank(self, scores: Array) -> ranking.Ranking:
        if not self.counts.all():
            raise UnavailableError("A ranking needs rows of both classes, but y has only one. Evaluate on more rows.")
        return ranking.Ranking.from_data(self.data, scores)

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        return self._rank(self.data.compute_ranking_scores(self.data.scores))

    @cached_property
    def _threshold_ranking(self) -> ranking.Ranking:
        """The ranking by the unmodified scores, to which a threshold is applied."""
        return self._rank(self.data.scores[:, 1])

    @cached_property
    def _binned_ranking(self) -> tuple[WeightedCounts, dict[_AreaFunction, list[float]]]:
        """Each draw's ranking as a `(2, bin)` histogram, and the `(draw,)` areas without binning error."""
        data, grid_size = self.data, ranking.choose_grid_size(self.data)
        histograms = []
        areas: dict[_AreaFunction, list[float]] = {ranking.compute_auc: [], ranking.compute_average_precision: []}

        def assign_bins(scores: Array) -> Array:
            ranking_scores = data.compute_ranking_scores(scores)
            exact = self._ranking if data.draws is None else self._rank(ranking_scores)
            coarse = exact.coarsen(grid_size)
            histograms.append(coarse.bin_weights)
            for compute_area, values in areas.items():
                values.append(compute_area(exact.bin_weights[None], _NO_PSEUDO_WEIGHT).low[0])
            return np.searchsorted(-coarse.thresholds[1:-1], -ranking_scores)

        counts = data.count_by_class(assign_bins, 4 * grid_size + 6)  # the maximum bin count of `coarsen`
        bin_count = max(histogram.shape[1] for histogram in histograms)
        counts = counts.transform(lambda weight: weight[..., :bin_count])
        # Take the weights from `histograms`, which differ if they average folds, and keep the effective row weights.
        weight = np.array(
            [np.pad(histogram, ((0, 0), (0, bin_count - histogram.shape[1]))) for histogram in histograms]
        )
        row_weight = np.where(counts.weight > 0, counts.effective_row_weight, data.effective_row_weights[:, None])
        return counts._replace(weight=weight, variance=weight * row_weight), areas

    @cached_property
    def _resampled_weight(self) -> Array:
        return self.bootstrap.resample_counts(self._binned_ranking[0])

    def _draw_pseudo_weights(self, mean: float) -> Array:
        rng = np.random.default_rng([self.bootstrap.seed, 1])
        weight = self.bootstrap.draw_pseudo_weights(2, len(self._resampled_weight), 1, mean=mean, rng=rng)
        return weight * self.data.effective_row_weights[:, None, None]

    @with_progress("Resampling")
    def _estimate_area(self, compute_area: _AreaFunction, pseudo_rows: float) -> Estimate:
        if not self.counts.all():
            return UNDEFINED
        counts, exact_areas = self._binned_ranking
        exact, folds = np.array(exact_areas[compute_area]), self.data.folds
        low, high = compute_area(self._resampled_weight, self._draw_pseudo_weights(pseudo_rows))
        binning_error = np.resize(exact - compute_area(counts.weight, _NO_PSEUDO_WEIGHT).low, len(low))
        if folds is not None:  # the fit to all rows may be better, by the held-out fraction of the optimism
            in_sample = compute_area(self._rank(folds.in_sample_scores[:, 1]).bin_weights[None], _NO_PSEUDO_WEIGHT)
            high = high + max(in_sample.low[0] - exact[0], 0) * folds.held_out_fraction
        replicates = Replicates((low + binning_error).clip(0, 1), (high + binning_error).clip(0, 1))
        return self.bootstrap.make_estimate(exact.mean(), replicates)

    @cached_property
    def auc(self) -> Estimate:
        """The area under the ROC curve: the probability that a positive has a higher score than a negative."""
        return self._estimate_area(ranking.compute_auc, _AUC_PSEUDO_ROWS)

    @cached_property
    def average_precision(self) -> Estimate:
        """The area under the precision-recall curve as a step function, as in scikit-learn."""
        return self._estimate_area(ranking.compute_average_precision, _DEFAULT_PSEUDO_ROWS)

    def _resample_curve(self, function: _CurveFunction, grid: Array, weight: Array, pseudo_rows: float) -> Replicates:
        """Evaluate a curve on `grid` for the replicates in `weight`, in parallel chunks."""
        pseudo_weight, chunks = self._draw_pseudo_weights(pseudo_rows), split_rows(len(weight), 2 * weight[0].size)
        results = parallel_map(lambda chunk: function(weight[chunk], pseudo_weight[:, chunk], grid), chunks)
        return Replicates(*map(np.concatenate, zip(*results, strict=True)))

    @with_progress("Resampling")
    def _estimate_curve(self, function: _CurveFunction, grid: Array) -> tuple[Array, Replicates]:
        """Return a curve's `(point,)` estimate on `grid`, and its replicates."""
        weight = self._ranking.bin_weights[None] if self.data.draws is None else self._binned_ranking[0].weight
        estimate = function(weight, _NO_PSEUDO_WEIGHT, grid).low.mean(0)
        return estimate, self._resample_curve(function, grid, self._resampled_weight, _DEFAULT_PSEUDO_ROWS)

    @cached_property
    @with_progress("Resampling")
    def roc(self) -> Roc:
        """The ROC curve, with a simultaneous band."""
        grid_size = ranking.choose_grid_size(self.data)
        is_discrete = len(self._ranking.thresholds) < min(grid_size, self.counts.sum() / 4)  # needs a finer grid
        grid = ranking.make_rate_grid(min(grid_size * (4 if is_discrete else 1), _MAX_BAND_POINTS))
        if self.data.draws is None:
            weight = ranking.merge_bins(self._resampled_weight, self._binned_ranking[0].weight[0])
            fpr, tpr = _insert_grid_points(self._ranking, grid)
        else:
            weight = self._resampled_weight
            fpr, tpr = np.r_[0, grid], np.r_[0, self._estimate_curve(ranking.compute_sensitivity, grid)[0]]
        replicates = self._resample_curve(ranking.compute_sensitivity, grid, weight, _ROC_PSEUDO_ROWS)
        band = self.bootstrap.compute_band(replicates, np.gradient(grid))
        band[::2, 0], band[1::2, 0] = 0, band[1::2, 1]  # the curve may start with a vertical segment
        band[:, -1] = 1
        band = np.array([np.interp(fpr, grid, limit) for limit in band])
        return self.bootstrap.make_curve(Roc, "ROC curve", self.positive, band, tpr, fpr=fpr, tpr=tpr)

    @cached_property
    def precision_recall(self) -> PrecisionRecall:
        """The precision-recall curve, with a simultaneous band."""
        recall = ranking.make_rate_grid(ranking.choose_grid_size(self.data))[1:]
        precision, replicates = self._estimate_curve(ranking.compute_precision, recall)
        band = self.bootstrap.compute_band(replicates)
        return self.bootstrap.make_curve(
            PrecisionRecall, "Precision and recall", self.positive, band, precision, recall=recall, precision=precision
        )

    def sensitivity_at(self, specificity: float) -> OperatingPoint:
        """Return the sensitivity at a target specificity.

        Parameters
        ----------
        specificity : float
            In (0, 1).

        Returns
        -------
        OperatingPoint
            Its `threshold` is the lowest score that gives at least this specificity on the evaluated rows.

        Raises
        ------
        ValueError
            If `specificity` is out of range.

        Examples
        --------
        >>> import bayesclf as bc
        >>> point = bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).sensitivity_at(0.9)
        >>> point.estimate, point.threshold
        (0.5, 0.8)
        """
        check_in_range("specificity", specificity, 0, 1)
        fpr = 1 - specificity + 1e-12
        vertex = np.searchsorted(self._threshold_ranking.rates[0], fpr, "right") - 1
        return self._estimate_operating_point(ranking.compute_sensitivity, fpr, vertex)

    def specificity_at(self, sensitivity: float) -> OperatingPoint:
        """Return the specificity at a target sensitivity.

        Parameters
        ----------
        sensitivity : float
            In (0, 1).

        Returns
        -------
        OperatingPoint
            Its `threshold` is the highest score that gives at least this sensitivity on the evaluated rows.

        Raises
        ------
        ValueError
            If `sensitivity` is out of range.

        Examples
        --------
        >>> import bayesclf as bc
        >>> point = bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).specificity_at(0.9)
        >>> point.estimate, point.threshold
        (0.5, 0.35)
        """
        check_in_range("sensitivity", sensitivity, 0, 1)
        vertex = np.searchsorted(self._threshold_ranking.rates[1], sensitivity - 1e-12)
        return self._estimate_operating_point(ranking.compute_specificity, sensitivity, vertex)

    def _estimate_operating_point(self, function: _CurveFunction, rate: float, vertex: Any) -> OperatingPoint:
        """Evaluate a curve at `rate`, and attach the threshold of `vertex`."""
        (value,), (low, high) = self._estimate_curve(function, np.array([rate]))
        estimate = self.bootstrap.make_estimate(value, Replicates(low[:, 0], high[:, 0]))
        threshold = float(self._threshold_ranking.thresholds[vertex])
        return OperatingPoint(
            estimate.estimate, estimate.lower, estimate.upper, threshold, self.positive, self.is_probability
        )

    @cached_property
    def _confusion_counts(self) -> WeightedCounts:
        """The `(draw, truth, predicted)` confusion matrices."""
        return self.data.count_by_class(self.predict_classes, 2)

    @cached_property
    def sensitivity(self) -> Estimate:
        """The fraction of the positives that are predicted positive: the recall, or true positive rate."""
        return self.bootstrap.estimate_proportion(self._confusion_counts.transform(lambda counts: counts[:, 1, ::-1]))

    @cached_property
    def specificity(self) -> Estimate:
        """The fraction of the negatives that are predicted negative: the true negative rate."""
        return self.bootstrap.estimate_proportion(self._confusion_counts.transform(lambda counts: counts[:, 0]))

    @cached_property
    def precision(self) -> Estimate:
        """The fraction of the predicted positives that are positive; NaN if no row is predicted positive."""
        return self.bootstrap.estimate_proportion(self._confusion_counts.transform(lambda counts: counts[:, ::-1, 1]))

    @property
    def false_positive_rate(self) -> Estimate:
        """One minus the specificity."""
        return self.specificity.complement()

    @property
    def false_negative_rate(self) -> Estimate:
        """One minus the sensitivity."""
        return self.sensitivity.complement()

    @cached_property
    @with_progress("Resampling")
    def thresholds(self) -> Thresholds:
        """The error rate and the false positive and false negative rates, as functions of the threshold."""
        self.data.check_probabilities("thresholds")
        return compute_error_curves(self.data, self.bootstrap)

    @cached_property
    @with_progress("Resampling")
    def net_benefit(self) -> NetBenefit:
        """The decision curve, with a simultaneous band."""
        self.data.check_probabilities("net_benefit")
        return compute_decision_curve(self.data, self.bootstrap)

    @with_progress("Resampling")
    def best_threshold(self, costs: Any = None) -> BestThreshold:
        """Return the threshold that minimises the mean cost on the evaluated rows.

        Parameters
        ----------
        costs : mapping, DataFrame or array-like of shape (2, 2), optional
            As in `expected_cost`. By default, both types of error cost 1.

        Returns
        -------
        BestThreshold
            The threshold is infinite if the cost is lowest when no row is predicted positive.

        Raises
        ------
        DataError
            If `costs` is invalid, or differs by row and makes an error cheaper than the correct decision.

        Examples
        --------
        >>> import bayesclf as bc
        >>> bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).best_threshold({1: 3}).threshold
        0.35
        """
        return find_best_threshold(self.data, self.bootstrap, self._build_cost_matrix({} if costs is None else costs))

    @cached_property
    def _log_odds_histogram(self) -> LogOddsHistogram:
        self.data.check_probabilities("Calibration")
        return LogOddsHistogram(self.data, self.bootstrap)

    @cached_property
    @with_progress("Resampling")
    def calibration_slope(self) -> Estimate:
        """The slope b of `logit P(y = 1) = a + b logit(p)`. Below 1, the probabilities p are too extreme.

        It is infinite if p separates the classes, and NaN if p is constant or a true class has probability 0.
        """
        return self._log_odds_histogram.estimate_slope()

    @cached_property
    @with_progress("Resampling")
    def calibration_intercept(self) -> Estimate:
        """The intercept a of `logit P(y = 1) = a + logit(p)`. Above 0, the probabilities p are too low."""
        return self._log_odds_histogram.estimate_intercept()

    @cached_property
    def observed_expected(self) -> Estimate:
        """The number of positives divided by the sum of their predicted probabilities over all rows."""
        return self._log_odds_histogram.estimate_observed_expected()

    @cached_property
    @with_progress("Resampling")
    def calibration(self) -> Calibration:
        """The calibration curve in up to ten bins, with a simultaneous band, and its `smooth` version."""
        return compute_calibration_curve(self._log_odds_histogram)


def _insert_grid_points(curve: ranking.Ranking, grid: Array) -> tuple[Array, Array]:
    """Return the false and true positive rates at the vertices of `curve` and at the false positive rates `grid`."""
    fpr, tpr = (curve if len(curve.thresholds) <= _MAX_ROC_VERTICES else curve.coarsen(_MAX_ROC_VERTICES // 4)).rates
    new_fpr = np.setdiff1d(grid, fpr)
    indices = np.searchsorted(fpr, new_fpr)
    return np.insert(fpr, indices, new_fpr), np.insert(tpr, indices, np.interp(new_fpr, fpr, tpr))
