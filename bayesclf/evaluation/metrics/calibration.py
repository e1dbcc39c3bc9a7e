"""Calibration: the slope and intercept of logistic recalibration, the observed/expected ratio, and curves.

With x the predicted log-odds, the slope is b in `logit P(y = 1) = a + b x`, and the intercept is a with b fixed at 1
[1]_. The smooth curve is a local likelihood estimate [2]_. At each grid point x0 it adds `c0 + c1 u + c2 u²` to that
line, where u is a scaled `arcsinh(x − x0)`, c has a normal prior, and rows have a Gaussian kernel in their rank.

References
----------
.. [1] Cox, D. R. (1958). Two further applications of a model for binary regression. Biometrika, 45(3/4), 562-565.
.. [2] Tibshirani, R. and Hastie, T. (1987). Local likelihood estimation. Journal of the American Statistical
   Association, 82(398), 559-567.
"""

from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ...utils.arrays import Array, safe_divide
from ..estimates import UNDEFINED, Calibration, Estimate, SmoothCalibration
from ..evaluation_data import EvaluationData
from ..resampling.bootstrap import Bootstrap, Replicates, bound_proportion

_MAX_LOG_ODDS = 800.0  # replaces infinity; exp(-800) underflows to 0
_QUANTILE_BIN_COUNT, _ARCSINH_BIN_COUNT = 32, 12  # empirical: trade discretisation error against time
_MAX_ITERATIONS, _MAX_STEP = 40, 2.0  # empirical: damp Newton's method, and stop it for replicates that are separated
_GRID_LEVELS = np.linspace(0.02, 1 - 0.02, 40)  # quantile levels; the extreme rows are too sparse for a local fit
_BANDWIDTH_FACTOR, _BANDWIDTH_EXPONENT = 0.55, -0.3  # empirical: trade the band's width against smoothing bias
_NEWTON_ITERATIONS = 25  # steps are limited to 1, so this bounds the deviation from the global line
_PRIOR_PRECISION = np.diag(np.array([3.0, 3.0, 2.0]) ** -2)  # of c; weakly informative on the scale of log-odds


def _compute_balanced_quantiles(data: EvaluationData, levels: Array) -> Array:
    """Return quantiles of the positive probability, with rows reweighted to equal expected class totals.

    If events are rare, the few rows at high risk then get bins of their own.
    """
    weight = data.weight * safe_divide(data.scores, data.weight @ data.scores).sum(1)
    return np.quantile(data.scores[:, 1], levels, weights=weight, method="inverted_cdf")


def _has_converged(step_size: Array) -> bool:
    """Test one fit strictly, and a batch of replicates loosely, since up to 1% of those may be separated."""
    return np.quantile(step_size, 0.99) < (1e-3 if np.ndim(step_size) else 1e-7)


def _fit_logistic_line(x: Array, positives: Array, negatives: Array, start: Array | None = None) -> Array:
    """Fit `logit P(y = 1) = a + b x` to `(..., row)` class weights by Newton's method. Return `(2, ...)` a and b."""
    total = positives + negatives
    intercept = logit(positives.sum(-1) / total.sum(-1)).clip(-30, 30) if start is None else start[0]
    slope = np.zeros_like(intercept) if start is None else start[1]
    for _ in range(_MAX_ITERATIONS):
        probability = expit(intercept[..., None] + slope[..., None] * x)
        residual, irls_weight = positives - total * probability, total * probability * (1 - probability) + 1e-300
        mean_x = np.vecdot(irls_weight, x) / irls_weight.sum(-1)
        centred_x = x - mean_x[..., None]  # makes the Hessian diagonal
        slope_step = np.vecdot(residual, centred_x) / (np.vecdot(irls_weight, centred_x**2) + 1e-12)
        slope_step = slope_step.clip(-_MAX_STEP - np.abs(slope), _MAX_STEP + np.abs(slope))
        intercept_step = (residual.sum(-1) / irls_weight.sum(-1)).clip(-_MAX_STEP, _MAX_STEP)
        intercept, slope = intercept + intercept_step - slope_step * mean_x, slope + slope_step
        if _has_converged(np.abs(slope_step) + np.abs(intercept_step)):
            break
    return np.array([intercept, slope])


def _fit_logistic_intercept(x: Array, positives: Array, negatives: Array, start: float = 0.0) -> Array:
    """Fit `logit P(y = 1) = a + x` to `(..., row)` class weights by Newton's method, and return a."""
    total, intercept = positives + negatives, np.full(positives.shape[:-1], start)
    for _ in range(_MAX_ITERATIONS):
        probability = expit(intercept[..., None] + x)
        step = (positives - total * probability).sum(-1) / (np.vecdot(total, probability * (1 - probability)) + 1e-300)
        intercept = intercept + step.clip(-_MAX_STEP - np.abs(intercept) / 2, _MAX_STEP + np.abs(intercept) / 2)
        if _has_converged(np.abs(step)):
            break
    return intercept


class LogOddsHistogram:
    """Binary predictions, binned by class and by log-odds. Replicates use the bins, and point estimates the rows.

    Attributes
    ----------
    row_log_odds : ndarray of shape (row,)
    counts : WeightedCounts of shape (draw, bin)
        The bins that are not empty. Each contains one class.
    is_positive, interval_index : ndarray of shape (bin,)
        The class of each bin, and the index of its interval of log-odds.
    bin_log_odds, bin_probability : ndarray of shape (draw, bin)
        The weighted means within each bin.
    """

    def __init__(self, data: EvaluationData, bootstrap: Bootstrap) -> None:
        self.data, self.bootstrap = data, bootstrap
        self.row_log_odds = self._compute_finite_log_odds(data.scores)
        quantiles = logit(_compute_balanced_quantiles(data, np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT))
        arcsinh_range = np.arcsinh(self.row_log_odds.min()), np.arcsinh(self.row_log_odds.max())
        tail_edges = np.sinh(np.linspace(*arcsinh_range, _ARCSINH_BIN_COUNT + 1)[1:-1])
        edges = np.unique(np.r_[quantiles.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS), tail_edges]) - 1e-9
        interval_count, bin_sums = len(edges) + 1, []

        def assign_bins(scores: Array) -> Array:
            x = self._compute_finite_log_odds(scores)
            bins = data.y * interval_count + np.searchsorted(edges, x)
            bin_sums.append([np.bincount(bins, data.weight * values, 2 * interval_count) for values in (x, expit(x))])
            return bins

        counts = data.resampler.count_rows(map(assign_bins, data.iterate_scores()), 2 * interval_count)
        occupied = np.flatnonzero(counts.weight.any(0))
        self.counts = counts.transform(lambda histograms: histograms[:, occupied])
        self.is_positive, self.interval_index = occupied >= interval_count, occupied % interval_count
        bin_means = safe_divide(np.array(bin_sums)[..., occupied], self.counts.weight[:, None])
        self.bin_log_odds, self.bin_probability = bin_means.swapaxes(0, 1)

    def _compute_finite_log_odds(self, scores: Array) -> Array:
        return np.nan_to_num(self.data.compute_log_odds(scores), posinf=_MAX_LOG_ODDS, neginf=-_MAX_LOG_ODDS)

    @cached_property
    def _replicates(self) -> tuple[Array, Array, Array]:
        """The `(replicate, bin)` log-odds and weights, and the `(replicate,)` weights of the pseudo-observation."""
        weight = self.bootstrap.resample_counts(self.counts)
        pseudo_weight = self.bootstrap.draw_pseudo_weights(len(weight)) * self.data.effective_row_weights.max()
        return np.resize(self.bin_log_odds, weight.shape), weight, pseudo_weight

    def _draw_pseudo_log_odds(self, preference: Array | float = 1.0) -> Array:
        """Return the log-odds of one random bin for each replicate, drawn in proportion to weight × `preference`."""
        x, selection_weight = self._replicates[0], self.counts.weight.mean(0) * preference
        rng = np.random.default_rng([self.bootstrap.seed, 3])
        return x[np.arange(len(x)), rng.choice(x.shape[1], len(x), p=selection_weight / selection_weight.sum())]

    def _append_pseudo_observation(self, pseudo_x: Array, pseudo_y: Array | int) -> tuple[Array, Array, Array]:
        """Return the replicates' log-odds, positive weights and negative weights, each with one more column."""
        x, weight, pseudo_weight = self._replicates
        positives, negatives = _split_by_class(weight, self.is_positive)
        pseudo_positive, pseudo_negative = _split_by_class(pseudo_weight, pseudo_y)
        return np.c_[x, pseudo_x], np.c_[positives, pseudo_positive], np.c_[negatives, pseudo_negative]

    def _make_estimate(self, binned_values: Array, exact_value: float, replicates: Replicates) -> Estimate:
        """Shift the `replicates` by the binning error. With posterior draws, average the `(draw,)` `binned_values`."""
        value = exact_value if self.data.draws is None else binned_values.mean()
        shifted = Replicates(*(side + value - binned_values.mean() for side in replicates))
        return self.bootstrap.make_estimate(value, shifted)

    def estimate_slope(self) -> Estimate:
        """Estimate the calibration slope.

        The low replicates have a pseudo-observation that is drawn by its distance from the mean log-odds, with its
        less probable label. The high replicates have none.
        """
        data, row_x = self.data, self.row_log_odds
        negative_x, positive_x = row_x[data.y == 0], row_x[data.y == 1]
        is_identified = len(negative_x) and len(positive_x) and np.ptp(row_x) > 1e-9
        if not is_identified or negative_x.max() == _MAX_LOG_ODDS or positive_x.min() == -_MAX_LOG_ODDS:
            return UNDEFINED
        if positive_x.max() <= negative_x.min():
            return Estimate(-np.inf, -np.inf, np.inf)
        distance = np.abs(self.bin_log_odds.mean(0) - np.average(row_x, weights=data.weight))
        pseudo_x = self._draw_pseudo_log_odds(distance + 1e-9)
        _, low = _fit_logistic_line(*self._append_pseudo_observation(pseudo_x, pseudo_x < 0))
        if negative_x.max() <= positive_x.min() and data.draws is None:
            return Estimate(np.inf, float(self.bootstrap.compute_limits(Replicates(low, low))[0]), np.inf)
        binned_lines = _fit_logistic_line(self.bin_log_odds, *_split_by_class(self.counts.weight, self.is_positive))
        _, exact_slope = _fit_logistic_line(row_x, *_split_by_class(data.weight, data.y), start=binned_lines.mean(1))
        x, weight, _ = self._replicates
        _, high = _fit_logistic_line(x, *_split_by_class(weight, self.is_positive))
        return self._make_estimate(binned_lines[1], exact_slope, Replicates(low, high))

    def estimate_intercept(self) -> Estimate:
        """Estimate the calibration intercept. The pseudo-observation is a random row with either label."""
        if not self.data.class_weights.all():
            return UNDEFINED
        binned = _fit_logistic_intercept(self.bin_log_odds, *_split_by_class(self.counts.weight, self.is_positive))
        start, pseudo_x = binned.mean(), self._draw_pseudo_log_odds()
        exact = _fit_logistic_intercept(self.row_log_odds, *_split_by_class(self.data.weight, self.data.y), start)
        low, high = (_fit_logistic_intercept(*self._append_pseudo_observation(pseudo_x, y), start) for y in (0, 1))
        return self._make_estimate(binned, float(exact), Replicates(low, high))

    def estimate_observed_expected(self) -> Estimate:
        """Estimate `sum(w y) / sum(w p)`. The pseudo-observation is a random row with either label."""
        _, weight, pseudo_weight = self._replicates
        observed = weight @ self.is_positive
        expected = np.vecdot(weight, np.resize(self.bin_probability, weight.shape))
        expected += pseudo_weight * expit(self._draw_pseudo_log_odds())
        replicates = Replicates(safe_divide(observed, expected), safe_divide(observed + pseudo_weight, expected))
        bin_weight = self.counts.weight
        ratios = safe_divide(bin_weight @ self.is_positive, np.vecdot(bin_weight, self.bin_probability), np.nan)
        return self.bootstrap.make_estimate(ratios.mean(), replicates)


def _split_by_class(weight: Array, y: Array | int) -> tuple[Array, Array]:
    """Return the weights of the positives and of the negatives, for labels `y` of 0 and 1."""
    return weight * y, weight * (1 - y)


def compute_calibration_curve(histogram: LogOddsHistogram) -> Calibration:
    """Return the fraction of positives in 2 to 10 bins, one for each 20 rows, together with the smooth curve."""
    data, bootstrap, probability = histogram.data, histogram.bootstrap, histogram.data.scores[:, 1]
    levels = np.linspace(0, 1, int(np.clip(data.weight.sum() // 20, 2, 10)) + 1)[1:-1]
    edges = np.unique(_compute_balanced_quantiles(data, levels))
    edges = edges[edges > probability.min()] if edges[-1] > probability.min() else np.unique(probability)[1:2]
    bins, counts = np.searchsorted(edges, probability, "right"), data.count_between(edges)
    bin_weight = np.bincount(bins, data.weight)
    resampled = bootstrap.resample_counts(counts, replicate_count=8000)
    pseudo_weight = bootstrap.draw_pseudo_weights(len(resampled), len(bin_weight)) * data.effective_row_weights.max()
    observed = safe_divide(counts.weight[:, 1].sum(0), counts.weight.sum((0, 1)), np.nan)

    grid = np.unique(_compute_balanced_quantiles(data, _GRID_LEVELS))
    fits = _LocalRegressions(histogram, logit(grid))
    smoothed, smooth_band = expit(fits.log_odds), bootstrap.compute_band(fits.resample(histogram))
    return bootstrap.make_curve(
        Calibration,
        "Calibration",
        data.positive,
        bootstrap.compute_band(bound_proportion(resampled[:, 1], resampled.sum(1), pseudo_weight)),
        observed,
        predicted=np.bincount(bins, data.weight * probability) / bin_weight,
        observed=observed,
        count=bin_weight,
        start=np.r_[0, edges],
        stop=np.r_[edges, 1],
        smooth=bootstrap.make_curve(
            SmoothCalibration, "Calibration", data.positive, smooth_band, smoothed, predicted=grid, observed=smoothed
        ),
    )


class _LocalRegressions:
    """The local model at each log-odds in `grid`, fitted by damped Newton steps.

    Attributes
    ----------
    log_odds, prior_variance : ndarray of shape (point,)
        The fitted value, and the prior's contribution to its variance.
    kernel, probability, influence : ndarray of shape (point, bin)
        The kernel weights, each local model's predictions, and the change of `log_odds` per unit of weighted residual.
    """

    def __init__(self, histogram: LogOddsHistogram, grid: Array) -> None:
        counts, is_positive, weight = histogram.counts, histogram.is_positive, histogram.counts.weight.mean(0)
        x = (histogram.bin_log_odds * counts.weight).sum(0) / counts.weight.sum(0)
        intercept, slope = _fit_logistic_line(  # a quarter row of each class at each end prevents separation
            np.r_[x, x.min(), x.max()],
            np.r_[weight * is_positive, 0.25, 0.25],
            np.r_[weight * ~is_positive, 0.25, 0.25],
        )
        grid = grid.clip(x.min(), x.max())
        self.kernel, basis = _build_kernel_and_basis(histogram, x, grid)
        coefficients = np.zeros((len(grid), 3))
        for _ in range(_NEWTON_ITERATIONS):
            self.probability = expit(intercept + slope * x + np.vecdot(basis, coefficients[:, None]))
            score = np.einsum("pb,pbj->pj", self.kernel * weight * (is_positive - self.probability), basis)
            irls_weight = self.kernel * weight * self.probability * (1 - self.probability)
            covariance = np.linalg.inv((basis * irls_weight[..., None]).mT @ basis + _PRIOR_PRECISION)
            step = np.vecdot(covariance, (score - coefficients @ _PRIOR_PRECISION)[:, None])
            coefficients += step / np.maximum(np.abs(step).max(1, keepdims=True), 1)
        self.log_odds = intercept + slope * grid + coefficients[:, 0]
        self.influence = self.kernel * np.vecdot(basis, covariance[:, None, 0])
        self.prior_variance = covariance[:, 0] ** 2 @ _PRIOR_PRECISION.diagonal()

    def resample(self, histogram: LogOddsHistogram) -> Replicates:
        """Return `(replicate, point)` probabilities, each from one Newton step away from these fits of `histogram`."""
        bootstrap, is_positive, weight = histogram.bootstrap, histogram.is_positive, histogram.counts.weight.mean(0)
        resampled = bootstrap.resample_counts(histogram.counts, replicate_count=4000)
        gradient = self.influence * (is_positive - self.probability)  # of the fitted log-odds, in the bins' weights
        log_odds = self.log_odds + (resampled - weight) @ gradient.T
        if not bootstrap.resamples_rows:
            return Replicates(expit(log_odds), expit(log_odds))

        # Where a class has almost no rows, the replicates vary less than the model implies. Add the missing variance,
        # as Gaussian noise with the correlations of the fitted values.
        rng = np.random.default_rng([bootstrap.seed, 2])
        model_variance = (
            self.influence**2 * self.probability * (1 - self.probability) @ histogram.counts.variance.mean(0)
        )
        loadings = self.influence * np.sqrt(weight)
        noise = rng.standard_normal(resampled.shape) @ safe_divide(loadings.T, np.linalg.norm(loadings, axis=1))
        log_odds += np.sqrt(np.maximum(model_variance + self.prior_variance - log_odds.var(0), 0)) * noise

        low = expit(log_odds + _compute_nonlinear_correction(resampled, weight, np.maximum(gradient, 0) * is_positive))
        high = expit(
            log_odds - _compute_nonlinear_correction(resampled, weight, np.maximum(-gradient, 0) * ~is_positive)
        )
        pseudo_weight = bootstrap.draw_pseudo_weights(len(resampled), 1, mean=0.5, rng=rng)
        pseudo_weight *= histogram.data.effective_row_weights.max()
        undetectable_fraction = pseudo_weight / (pseudo_weight + self.kernel @ weight)
        return Replicates(np.minimum(low, 1 - undetectable_fraction), np.maximum(high, undetectable_fraction))


def _build_kernel_and_basis(histogram: LogOddsHistogram, x: Array, grid: Array) -> tuple[Array, Array]:
    """Return the `(point, bin)` kernel weights and the `(point, bin, 3)` powers of u, for the bins' log-odds `x`."""
    data, weight, y = histogram.data, histogram.counts.weight.mean(0), 1 * histogram.is_positive
    # Pool the classes' mean log-odds within each interval. A local fit could otherwise separate them.
    intervals = histogram.interval_index
    x = safe_divide(np.bincount(intervals, weight * x), np.bincount(intervals, weight))[intervals]
    balanced_weight = weight / np.bincount(y, weight)[y]
    balanced_weight /= balanced_weight.sum()
    unique_x, unique_index = np.unique(x, return_inverse=True)
    mid_ranks = np.bincount(unique_index, balanced_weight).cumsum() - np.bincount(unique_index, balanced_weight) / 2
    bandwidth = _BANDWIDTH_FACTOR * max(data.effective_class_sizes.min(), 1) ** _BANDWIDTH_EXPONENT
    kernel = np.exp(-0.5 * ((mid_ranks[unique_index] - np.interp(grid, unique_x, mid_ranks)[:, None]) / bandwidth) ** 2)
    distance = x - grid[:, None]
    local_scale = safe_divide(kernel * np.abs(distance) @ balanced_weight, kernel @ balanced_weight)
    scale = local_scale + 0.1 * np.abs(x - x @ balanced_weight) @ balanced_weight + 1e-6
    return kernel, np.arcsinh(distance / (2 * scale[:, None]))[..., None] ** np.arange(3)


def _compute_nonlinear_correction(resampled: Array, weight: Array, gradient: Array) -> Array:
    """Return `s (log r − (r − 1))`, where r ≤ 1 is a class's resampled over its observed local weight s.

    The log-odds follow the logarithm of that weight, so they fall further than the linear step when it shrinks.
    """
    local_weight = gradient @ weight
    ratio = np.minimum(safe_divide(resampled @ gradient.T, local_weight, 1), 1)
    return local_weight * (np.log(ratio + 1e-300) - (ratio - 1))
