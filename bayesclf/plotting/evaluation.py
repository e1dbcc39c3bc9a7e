"""Plots of the results of `evaluate` and `compare`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..charts.primitives import IntervalSeries, draw_bands, draw_calibration_curves, draw_forest
from ..charts.style import Axes
from ..evaluation.estimates import Calibration, Roc
from ..evaluation.evaluate import EvaluationResult
from ..evaluation.metrics.registry import get_metric
from ..evaluation.results.binary import BinaryEvaluation
from ..evaluation.results.multiclass import MulticlassEvaluation, OrdinalEvaluation


def _get_binary_evaluations(
    results: Mapping[Any, BinaryEvaluation] | MulticlassEvaluation,
) -> dict[Any, BinaryEvaluation]:
    """Return the binary evaluations in `results` that have rows of both classes, by their legend labels."""
    if isinstance(results, OrdinalEvaluation):
        results = {result.positive: result for result in results.at_least.values()}
    elif isinstance(results, MulticlassEvaluation):
        results = results.per_class
    return {name: result for name, result in results.items() if result.counts.all()}


def plot_roc(results: Mapping[Any, BinaryEvaluation] | EvaluationResult, ax: Axes | None = None) -> Axes:
    """Plot ROC curves with their credible bands and AUCs.

    Parameters
    ----------
    results : evaluation, or dict of {name: BinaryEvaluation}
        The result of `evaluate`, or several to overlay. A multiclass evaluation has one curve for each class against
        the rest, and an ordinal one for each cut point. A curve whose rows have only one class is omitted.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> ax = bc.plot_roc(bc.evaluate(bc.LDA(inference="map").fit(X, y), X, y))
    """
    if isinstance(results, BinaryEvaluation):
        return results.roc.plot(ax, label=f"AUC {results.auc:.3f}")
    results = _get_binary_evaluations(results)
    titles = {result.roc.title for result in results.values()}
    band_labels = {result.roc.label for result in results.values()}
    series = []
    for name, result in results.items():
        roc = result.roc
        label = f"{name}\nAUC {result.auc:.3f}" + (f"\n{roc.label}" if len(band_labels) > 1 else "")
        series.append(IntervalSeries(label, roc.fpr, roc.tpr, roc.lower, roc.upper))
    title = titles.pop() if len(titles) == 1 else "ROC curves"
    title += f"\n{band_labels.pop()}" if len(band_labels) == 1 else ""
    return draw_bands(ax, series, (title, *Roc.AXES), diagonal=True)


def plot_calibration(results: Mapping[Any, BinaryEvaluation] | EvaluationResult, ax: Axes | None = None) -> Axes:
    """Plot smooth calibration curves with their credible bands.

    Parameters
    ----------
    results : evaluation, or dict of {name: BinaryEvaluation}
        As in `plot_roc`. The plot of a single binary evaluation also shows the binned proportions.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> result = bc.evaluate(bc.LDA(inference="map").fit(X, y), X, y)
    >>> ax = bc.plot_calibration(result)
    """
    if isinstance(results, BinaryEvaluation):
        return results.calibration.plot(ax)
    curves = {name: result.calibration.smooth for name, result in _get_binary_evaluations(results).items()}
    series = [
        (IntervalSeries(name, curve.predicted, curve.observed, curve.lower, curve.upper), None)
        for name, curve in curves.items()
    ]
    title = f"Calibration\n{next(iter(curves.values())).label}"
    return draw_calibration_curves(ax, series, (title, *Calibration.AXES))


def plot_comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each classifier's difference from the best one, with its credible interval.

    Parameters
    ----------
    table : DataFrame
        The result of `compare`. The plot shows the metric by which it ranks the classifiers.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> fits = {"LDA": bc.LDA(inference="map").fit(X, y), "QDA": bc.QDA(inference="map").fit(X, y)}
    >>> ax = bc.plot_comparison(bc.compare(fits, [[1.5], [2.5], [4.5], [5.5]], [0, 1, 0, 1]))
    """
    if "metric" in table.attrs:
        name, label, higher_is_better = (table.attrs[key] for key in ("metric", "label", "higher_is_better"))
    elif "elpd" in table:
        name, label, higher_is_better = "elpd", "elpd", True
    else:
        metric = get_metric("auc" if table["log_loss"].isna().any() else "log_loss")  # raw scores have no log-loss
        name, label, higher_is_better = metric.name, metric.label, metric.higher_is_better
    x_label = f"{label}: difference ({'higher' if higher_is_better else 'lower'} is better)"
    differences = (table[f"{name}_difference{suffix}"].to_numpy() for suffix in ("", "_lower", "_upper"))
    level = f"{100 * table.attrs['prob']:g}% " if "prob" in table.attrs else ""
    title = f"Difference from the best classifier, with {level}credible intervals"
    return draw_forest(ax, [IntervalSeries(None, table.index.to_numpy(), *differences)], title, x_label, 0)
