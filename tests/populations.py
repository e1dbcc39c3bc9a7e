"""Populations of scores with known metrics, and the coverage of the intervals of `evaluate_scores` on their samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn import metrics

import bayesclf as bc

from .helpers import make_sklearn_logistic

QUANTILE_COUNT = 400_000  # evenly spaced quantiles that represent each class
COSTS = {1: 3}
CALIBRATION_METRICS = ["calibration_slope", "calibration_intercept", "observed_expected"]
STRICT_METRICS = ["roc", "auc", "sensitivity", "specificity"]  # need 93% coverage, and the others 90%


@dataclass(frozen=True)
class Population:
    shape: str  # "normal", "heavy tails", "two modes" or "ties"
    auc: float
    prevalence: float = 0.5

    def _make_latent_scores(self, shift, size):
        levels = (np.arange(size) + 0.5) / size
        noise = stats.t.ppf(levels, 3) if self.shape == "heavy tails" else special.ndtri(levels)
        if self.shape == "two modes":  # a third of the positives are close to the negatives
            return noise, np.where(np.arange(size) % 3, noise / 2 + 1.5 * shift, noise + shift / 2)
        return (np.round(noise), np.round(noise + shift)) if self.shape == "ties" else (noise, noise + shift)

    @cached_property
    def scores(self):
        """Each class's sorted probabilities. Only the normal ones are calibrated."""

        def compute_auc_error(shift):
            negative, positive = self._make_latent_scores(shift, 3000)
            return stats.mannwhitneyu(positive, negative).statistic / 3000**2 - self.auc

        shift, slope = optimize.brentq(compute_auc_error, 0, 30), np.sqrt(2) * special.ndtri(self.auc)
        logits = [
            slope * (x - shift / 2) + special.logit(self.prevalence)
            for x in self._make_latent_scores(shift, QUANTILE_COUNT)
        ]
        return np.sort(special.expit(np.clip(logits, -30, 30)))

    def compute_rates(self, thresholds):
        """Return the false and true positive rates."""
        return [1 - np.searchsorted(scores, thresholds) / QUANTILE_COUNT for scores in self.scores]

    def compute_cost(self, thresholds):
        fpr, tpr = self.compute_rates(thresholds)
        return (1 - self.prevalence) * fpr + COSTS[1] * self.prevalence * (1 - tpr)

    @cached_property
    def roc(self):
        thresholds = np.r_[np.inf, np.unique(self.scores)[::-1]]
        return (*self.compute_rates(thresholds), thresholds)

    @cached_property
    def true_values(self):
        y, scores = np.repeat([0, 1], QUANTILE_COUNT), self.scores.ravel()
        weight_option = {"sample_weight": np.where(y, self.prevalence, 1 - self.prevalence)}
        fpr, tpr, _ = self.roc
        return {
            "auc": metrics.roc_auc_score(y, scores),
            "average_precision": metrics.average_precision_score(y, scores, **weight_option),
            "log_loss": metrics.log_loss(y, scores, **weight_option),
            "brier": metrics.brier_score_loss(y, scores, **weight_option),
            "accuracy": metrics.accuracy_score(y, scores >= 0.5, **weight_option),
            "precision": metrics.precision_score(y, scores >= 0.5, zero_division=np.nan, **weight_option),
            "sensitivity": self.compute_rates(0.5)[1],
            "specificity": 1 - self.compute_rates(0.5)[0],
            "sensitivity_at": np.interp(0.1, fpr, tpr),
            "specificity_at": 1 - np.interp(0.9, tpr, fpr),
        } | self._compute_calibration_metrics(y[::20], scores[10::20], weight_option["sample_weight"][::20])

    @staticmethod
    def _compute_calibration_metrics(y, scores, weight):
        x = special.logit(scores)
        regression = make_sklearn_logistic(solver="newton-cholesky", tol=1e-10).fit(x[:, None], y, weight)
        return {
            "calibration_slope": regression.coef_.item(),
            "calibration_intercept": optimize.brentq(lambda a: weight @ (y - special.expit(a + x)), -30, 30),
            "observed_expected": weight @ y / (weight @ scores),
        }

    def compute_positive_fraction(self, predicted):
        """Return the fraction of positives at each probability; NaN where a class has too few quantiles."""
        half_width = 1e-9 if self.shape == "ties" else 0.02
        low, high = (special.expit(special.logit(predicted) + step) for step in (-half_width, half_width))
        counts = np.array(
            [
                np.searchsorted(class_values, high, "right") - np.searchsorted(class_values, low)
                for class_values in self.scores
            ]
        )
        fractions = (
            self.prevalence * counts[1] / np.maximum(np.dot([1 - self.prevalence, self.prevalence], counts), 1e-9)
        )
        return np.where(counts.min(0) >= 5, fractions, np.nan)

    def sample_groups(self, count, size, correlation, rng):
        """Return labels, scores and groups, where the groups differ in prevalence and in discrimination."""
        group = np.repeat(np.arange(count), rng.integers(size // 2, 3 * size // 2, count))

        def draw_uniform(group_effect):
            return special.ndtr(
                np.sqrt(correlation) * group_effect + np.sqrt(1 - correlation) * rng.normal(size=len(group))
            )

        y = (draw_uniform(rng.normal(size=count)[group]) < self.prevalence).astype(int)
        return (
            y,
            self.scores[y, (QUANTILE_COUNT * draw_uniform(rng.normal(size=(2, count))[y, group])).astype(int)],
            group,
        )

    @cached_property
    def best_threshold(self):
        return self.roc[2][self.compute_cost(self.roc[2]).argmin()]

    def sample(self, rows, rng):
        """Draw a test set in which the rarer class has `rows` rows on average."""
        y = (rng.random(round(rows / self.prevalence)) < self.prevalence).astype(int)
        return y, self.scores[y, rng.integers(QUANTILE_COUNT, size=len(y))]

    def check_coverage(self, result):
        """Return whether each interval and band of `result` covers its true value; NaN if it is undefined."""
        estimates = {name: getattr(result, name) for name in self.true_values}
        estimates |= {"sensitivity_at": result.sensitivity_at(0.9), "specificity_at": result.specificity_at(0.9)}
        is_covered = {name: _is_covered(self.true_values[name], estimates[name]) for name in estimates}
        best = result.best_threshold(COSTS)
        is_covered["best_threshold"] = _is_covered(min(self.best_threshold, 1), best)
        is_covered["its_cost"] = _is_covered(self.compute_cost(best.estimate), best.cost)

        is_covered["roc"] = self.check_roc_coverage(result.roc)

        fpr, tpr, _ = self.roc
        curve = result.precision_recall
        vertex = np.searchsorted(tpr, curve.recall - 1e-12)
        fpr_values = fpr[vertex] - (tpr[vertex] - curve.recall) * (fpr[vertex] - fpr[vertex - 1]) / (
            tpr[vertex] - tpr[vertex - 1]
        )
        true_positives = self.prevalence * curve.recall
        is_covered["precision_recall"] = _is_covered(
            true_positives / (true_positives + (1 - self.prevalence) * fpr_values), curve
        )

        curves = result.thresholds
        fpr_values, tpr_values = self.compute_rates(curves.threshold)
        is_covered["error_curve"] = _is_covered(
            (1 - self.prevalence) * fpr_values + self.prevalence * (1 - tpr_values), curves.error_rate
        )
        is_covered["fpr_curve"] = _is_covered(fpr_values, curves.false_positive_rate)
        is_covered["fnr_curve"] = _is_covered(1 - tpr_values, curves.false_negative_rate)
        return is_covered | self._check_calibration_coverage(result)

    def check_roc_coverage(self, band):
        fpr, tpr, _ = self.roc
        fine_grid = np.linspace(0, 1, 1001)[1:] ** 2  # includes points between those of the band
        lower, upper = (np.interp(fine_grid, band.fpr, limit) for limit in (band.lower, band.upper))
        return _is_between(np.interp(fine_grid, fpr, tpr), lower, upper)

    def _check_calibration_coverage(self, result):
        is_covered = {name: _is_covered(self.true_values[name], getattr(result, name)) for name in CALIBRATION_METRICS}
        curve = result.calibration
        start, stop = np.array(self.compute_rates(curve.start)), np.array(self.compute_rates(curve.stop))
        negative, positive = (start - stop) * [[1 - self.prevalence], [self.prevalence]]
        is_covered["calibration"] = _is_covered(positive / (positive + negative), curve)
        smooth = curve.smooth
        is_defined = ~np.isnan(fraction := self.compute_positive_fraction(smooth.predicted))
        is_covered["smooth_calibration"] = _is_between(
            *(part[is_defined] for part in (fraction, smooth.lower, smooth.upper))
        )
        thresholds = result.net_benefit.threshold
        fpr_values, tpr_values = self.compute_rates(thresholds)
        benefit = self.prevalence * tpr_values - (1 - self.prevalence) * fpr_values * thresholds / (1 - thresholds)
        is_covered["net_benefit"] = _is_covered(benefit, result.net_benefit)
        is_covered["expected_cost"] = _is_covered(self.compute_cost(1 / (1 + COSTS[1])), result.expected_cost(COSTS))
        return is_covered


def _is_between(truth, lower, upper):
    return float(np.all((lower - 1e-9 <= truth) & (truth <= upper + 1e-9)))


def _is_covered(truth, limits):
    return np.nan if np.isnan(limits.lower).any() else _is_between(truth, limits.lower, limits.upper)


def simulate_coverage(population, rows, repeats, seed=0):
    """Return each interval's coverage over `repeats` test sets."""
    rng = np.random.default_rng(seed)
    results = (bc.evaluate_scores(*population.sample(rows, rng), random_state=i) for i in range(repeats))
    return pd.DataFrame(map(population.check_coverage, results)).mean()


def simulate_grouped_coverage(population, count, size, correlation, repeats, seed=0):
    rng, is_covered = np.random.default_rng(seed), []
    for i in range(repeats):
        y, scores, group = population.sample_groups(count, size, correlation, rng)
        ungrouped_coverage = _is_covered(population.true_values["auc"], bc.evaluate_scores(y, scores).auc)
        is_covered.append(
            population.check_coverage(bc.evaluate_scores(y, scores, groups=group, random_state=i))
            | {"auc, ungrouped": ungrouped_coverage}
        )
    return pd.DataFrame(is_covered).mean()


def compute_delong_width(y, scores, on_logits=False):
    """Return the width of DeLong's 95% interval for the AUC, which may be made on the logit scale."""
    ranks, variance = stats.rankdata(scores), 0
    for mask in (y == 0, y == 1):
        variance += np.var((ranks[mask] - stats.rankdata(scores[mask])) / (~mask).sum(), ddof=1) / mask.sum()
    half_width, auc = 1.959964 * np.sqrt(variance), metrics.roc_auc_score(y, scores)
    if not on_logits or not half_width:
        return 2 * half_width
    return np.ptp(special.expit(special.logit(auc) + np.array([-1, 1]) * half_width / (auc * (1 - auc))))
