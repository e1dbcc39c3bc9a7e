"""The values that an evaluation returns: estimates with intervals, and curves with bands."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import override

import numpy as np
import pandas as pd

from ..charts.primitives import IntervalSeries, draw_bands, draw_calibration_curves, draw_decision_curve
from ..charts.style import Axes
from ..utils.arrays import Array
from ..utils.formatting import TableReprMixin, format_number


@dataclass(frozen=True, repr=False)
class Estimate:
    """A point estimate with its credible interval.

    `float` gives the point estimate, and a format specification applies to all three numbers.

    Attributes
    ----------
    estimate, lower, upper : float
        All three are NaN if the quantity is undefined.

    Examples
    --------
    >>> f"{Estimate(0.8, 0.7, 0.9):.2f}"
    '0.80 (0.70 to 0.90)'
    """

    estimate: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return self.estimate

    def __format__(self, spec: str) -> str:
        values = self.estimate, self.lower, self.upper
        return "{} ({} to {})".format(*(format(value, spec) if spec else format_number(value) for value in values))

    def __repr__(self) -> str:
        return format(self)

    def complement(self) -> "Estimate":
        """Return the estimate of one minus this quantity."""
        return Estimate(1 - self.estimate, 1 - self.upper, 1 - self.lower)


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True, repr=False)
class OperatingPoint(Estimate):
    """The sensitivity at a target specificity, or the reverse. `predict` and `evaluate` accept it as `threshold`.

    Attributes
    ----------
    threshold : float
        A threshold that meets the target on the evaluated rows.
    positive : label
        The class whose score is compared with `threshold`.
    is_probability : bool
        Whether `threshold` is a probability, rather than a raw score.
    """

    threshold: float
    positive: Hashable
    is_probability: bool

    def __repr__(self) -> str:
        return f"{self:} at threshold {format_number(self.threshold)} for {self.positive!r}"


@dataclass(frozen=True, repr=False)
class BestThreshold(Estimate):
    """The threshold of minimum cost. `predict` and `evaluate` accept it as `threshold`.

    Attributes
    ----------
    lower, upper : float
        The range of thresholds whose cost is not credibly higher.
    cost : Estimate
        The expected cost per row.
    positive : label
        The class whose score is compared with the threshold.
    is_probability : bool
        Whether the threshold is a probability, rather than a raw score.
    """

    cost: Estimate
    positive: Hashable
    is_probability: bool

    @property
    def threshold(self) -> float:
        """The same as `estimate`."""
        return self.estimate

    def __repr__(self) -> str:
        return f"threshold {self:} for {self.positive!r}, with an expected cost of {self.cost:} per row"


@dataclass(frozen=True, repr=False)
class Curve(TableReprMixin):
    """A curve with its credible bands.

    Attributes
    ----------
    lower, upper : ndarray of shape (point,)
        The simultaneous band, which covers the entire curve with probability `prob`.
    pointwise_lower, pointwise_upper : ndarray of shape (point,)
        Limits that cover any single point with that probability.
    title, label : str
        The descriptions of the curve and of its band.
    """

    lower: Array
    upper: Array
    pointwise_lower: Array
    pointwise_upper: Array
    title: str
    label: str

    def to_frame(self) -> pd.DataFrame:
        """Return the coordinates and the limits, with a row for each point."""
        names = [field.name for field in fields(self) if field.type is Array]
        limit_names, coordinate_names = names[:4], names[4:]
        return pd.DataFrame({name: getattr(self, name) for name in coordinate_names + limit_names})

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        return f"{self.title}\n{self.label}", self.to_frame(), []

    def _make_series(self, x: Array, y: Array, name: object, pointwise: bool) -> IntervalSeries:
        label = self.label.replace("whole-curve", "pointwise") if pointwise else self.label
        limits = (self.pointwise_lower, self.pointwise_upper) if pointwise else (self.lower, self.upper)
        return IntervalSeries(label if name is None else f"{name}\n{label}", x, y, *limits)


@dataclass(frozen=True, repr=False)
class Roc(Curve):
    """The receiver operating characteristic (ROC) curve.

    Attributes
    ----------
    fpr, tpr : ndarray of shape (point,)
        The false and the true positive rates.
    """

    fpr: Array
    tpr: Array

    AXES = ("False positive rate (1 − specificity)", "True positive rate (sensitivity)")

    def plot(self, ax: Axes | None = None, *, label: object = None, pointwise: bool = False) -> Axes:
        """Plot the curve with its band.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure. Several curves can be plotted on the same axes.
        label : object, optional
            The curve's name in the legend.
        pointwise : bool, default=False
            Whether to show the pointwise limits instead of the simultaneous band.

        Returns
        -------
        matplotlib Axes
        """
        series = self._make_series(self.fpr, self.tpr, label, pointwise)
        return draw_bands(ax, [series], (self.title, *self.AXES), diagonal=True)


@dataclass(frozen=True, repr=False)
class PrecisionRecall(Curve):
    """The precision-recall curve.

    Attributes
    ----------
    recall, precision : ndarray of shape (point,)
        A grid of recalls, and the precision at the highest threshold that reaches each.
    """

    recall: Array
    precision: Array

    def plot(self, ax: Axes | None = None, *, label: object = None, pointwise: bool = False) -> Axes:
        """Plot the curve with its band, and return the axes. The parameters are those of `Roc.plot`."""
        series = self._make_series(self.recall, self.precision, label, pointwise)
        return draw_bands(ax, [series], (self.title, "Recall (sensitivity)", "Precision"))


@dataclass(frozen=True, repr=False)
class SmoothCalibration(Curve):
    """A calibration curve from local logistic regression.

    Attributes
    ----------
    predicted, observed : ndarray of shape (point,)
        A grid of predicted probabilities, and the smoothed fraction of positives at each.
    """

    predicted: Array
    observed: Array


@dataclass(frozen=True, repr=False)
class Calibration(Curve):
    """A binned calibration curve (reliability diagram).

    Attributes
    ----------
    predicted, observed : ndarray of shape (bin,)
        The mean predicted probability, and the fraction of positives.
    count : ndarray of shape (bin,)
        The total weight of the rows.
    start, stop : ndarray of shape (bin,)
        The edges of the bins.
    smooth : SmoothCalibration
        The curve without binning.
    """

    predicted: Array
    observed: Array
    count: Array
    start: Array
    stop: Array
    smooth: SmoothCalibration

    AXES = ("Predicted probability", "Observed fraction of positives")

    def plot(self, ax: Axes | None = None, *, label: object = None, pointwise: bool = False) -> Axes:
        """Plot the smooth curve and the bins, and return the axes. The parameters are those of `Roc.plot`."""
        smooth = self.smooth._make_series(self.smooth.predicted, self.smooth.observed, label, pointwise)
        bins = IntervalSeries(None, self.predicted, self.observed, self.pointwise_lower, self.pointwise_upper)
        return draw_calibration_curves(ax, [(smooth, bins)], (self.title, *self.AXES))


@dataclass(frozen=True, repr=False)
class NetBenefit(Curve):
    """The decision curve.

    Attributes
    ----------
    threshold : ndarray of shape (point,)
    net_benefit : ndarray of shape (point,)
        `(TP − FP × t / (1 − t)) / n`, for TP true and FP false positives among n rows at the threshold t.
    treat_all : ndarray of shape (point,)
        The net benefit of predicting the positive class for every row.
    """

    threshold: Array
    net_benefit: Array
    treat_all: Array

    def plot(self, ax: Axes | None = None, *, label: object = None, pointwise: bool = False) -> Axes:
        """Plot the curve with treat-all and treat-none, and return the axes. The parameters are those of `Roc.plot`."""
        series = self._make_series(self.threshold, self.net_benefit, label, pointwise)
        return draw_decision_curve(ax, series, self.treat_all, (self.title, "Threshold", "Net benefit, per row"))


@dataclass(frozen=True, repr=False)
class Rate(Curve):
    """An error rate as a function of the threshold.

    Attributes
    ----------
    threshold, estimate : ndarray of shape (point,)
    """

    threshold: Array
    estimate: Array


@dataclass(frozen=True, repr=False)
class Thresholds(TableReprMixin):
    """Three error rates as functions of the threshold.

    Attributes
    ----------
    error_rate, false_positive_rate, false_negative_rate : Rate
        The fraction misclassified among all rows, among the negatives, and among the positives.
    """

    error_rate: Rate
    false_positive_rate: Rate
    false_negative_rate: Rate

    @property
    def threshold(self) -> Array:
        """The `(point,)` thresholds, from 0 to 1 in steps of 0.01."""
        return self.error_rate.threshold

    def to_frame(self) -> pd.DataFrame:
        """Return the three rates and their limits, with a row for each threshold."""
        frames = [rate.to_frame().set_index("threshold").add_prefix(f"{name}_") for name, rate in vars(self).items()]
        return pd.concat(frames, axis=1).rename(columns=lambda name: name.removesuffix("_estimate")).reset_index()

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        table = self.to_frame().filter(regex="^(?!.*pointwise)").iloc[::10]
        return f"{self.error_rate.title}\n{self.error_rate.label}", table, []

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the three rates with their bands on `ax`, by default of a new figure, and return the axes."""
        series = [
            rate._make_series(rate.threshold, rate.estimate, name.replace("_", " "), pointwise=False)
            for name, rate in vars(self).items()
            if not np.isnan(rate.estimate).all()
        ]
        ax = draw_bands(ax, series, (self.error_rate.title, "Threshold", "Rate"))
        predicts_positives = np.fmax(self.false_positive_rate.estimate, 1 - self.false_negative_rate.estimate) > 0
        ax.set_xlim(0, min(1.1 * self.threshold[predicts_positives].max(initial=0) + 0.02, 1))
        return ax
