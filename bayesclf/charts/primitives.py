"""Chart types: bands, forest plots, heat maps and decision regions.

Each `draw_*` function draws on `ax`, or on a new figure if `ax` is None, and returns the axes. The numeric literals are
layout choices: figure sizes in inches, text widths in characters, and margins as fractions of the data range.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..utils.arrays import Array
from . import style
from .style import Axes, AxesLabels, LegendEntry


class IntervalSeries(NamedTuple):
    """Estimates `y` with `lower` and `upper` limits at the points `x`, all of shape `(n_points,)`."""

    label: object
    x: Array
    y: Array
    lower: Array
    upper: Array

    @classmethod
    def from_table(cls, label: object, x: Array, table: pd.DataFrame) -> IntervalSeries:
        """Read the columns `estimate`, `lower` and `upper`. Limits that `table` lacks equal the estimate."""
        return cls(
            label, x, *(table.get(name, table["estimate"]).to_numpy() for name in ("estimate", "lower", "upper"))
        )


class DecisionRegions(NamedTuple):
    """A classifier's predictions on a grid over two features.

    Attributes
    ----------
    x, y : ndarray of shape (n_x,) and (n_y,)
        The grid values.
    probabilities : ndarray of shape (n_y, n_x, n_classes)
    disagreement_rate : ndarray of shape (n_y, n_x), or None
        The fraction of posterior draws whose most probable class differs from the predicted class.
    points, ellipses : list of ndarray of shape (n_points, 2)
        Each class's training rows, and the vertices of its probability ellipse. `ellipses` may be empty.
    """

    x: Array
    y: Array
    probabilities: Array
    disagreement_rate: Array | None
    points: list[Array]
    ellipses: list[Array]


def format_title(subject: str, table: pd.DataFrame, prob: float, interval_name: str) -> str:
    """Return a title that names the intervals of `table`, if it has any, and the event in `table.columns.name`."""
    title = f"{subject}, with {100 * prob:g}% {interval_name}" if "lower" in table else subject
    return f"{title}\n{table.columns.name}" if table.columns.name else title


def draw_bands(
    ax: Axes | None,
    series: Sequence[IntervalSeries],
    labels: AxesLabels,
    *,
    diagonal: bool = False,
    error_bars: bool = False,
    in_unit_range: bool = True,
    has_legend: bool = True,
) -> Axes:
    """Draw each of `series` as a curve with a shaded band or, if `error_bars`, as points with error bars.

    `diagonal` adds the line y = x, and `in_unit_range` fixes the y axis to [0, 1].
    """
    ax = style.prepare_axes(ax, (5.6, 5.2 + 0.16 * len(series)))
    first_index = len(style.get_legend_entries(ax))
    entries: list[LegendEntry] = []
    if diagonal and not first_index:
        ax.plot([0, 1], [0, 1], **style.REFERENCE_LINE)
    for index, (label, x, y, lower, upper) in enumerate(series, first_index):
        color, line_style = style.get_color(index), style.get_line_style(index)
        if error_bars:
            entries.append((ax.plot(x, y, color=color, linestyle="", marker=style.get_marker(index)), label))
            ax.vlines(x, lower, upper, color=color, linewidth=1)
        else:
            (line,) = ax.plot(x, y, color=color, linestyle=line_style)
            band = ax.fill_between(x, lower, upper, color=color, alpha=0.18 if len(series) < 4 else 0.08, linewidth=0)
            ax.plot(x, lower, x, upper, color=color, linestyle=line_style, linewidth=0.5, alpha=0.6)
            entries.append(([band, line], label))
    if in_unit_range:
        ax.set_ylim(-0.02, 1.02)
    style.set_labels(ax, *labels)
    if has_legend:
        style.extend_legend(ax, entries)
    return ax


def draw_calibration_curves(
    ax: Axes | None, curves: Sequence[tuple[IntervalSeries, IntervalSeries | None]], labels: AxesLabels
) -> Axes:
    """Draw `curves`, each a smooth curve and optional binned estimates, on equal axes that end just past the data."""
    first_index = 0 if ax is None else len(style.get_legend_entries(ax))
    axis_max = ax.get_xlim()[1] if ax is not None and first_index else 1e-9
    ax = draw_bands(ax, [smooth for smooth, _ in curves], labels, diagonal=True)
    for index, (smooth, bins) in enumerate(curves, first_index):
        coordinates = (values for series in (smooth, bins or smooth) for values in (series.x, series.y))
        axis_max = max(axis_max, *(1.15 * np.nanmax(values) for values in coordinates))
        if bins is not None:
            ax.vlines(bins.x, bins.lower, bins.upper, color=style.get_color(index), linewidth=0.8)
            ax.plot(bins.x, bins.y, style.get_marker(index), color=style.get_color(index), markersize=4)
    limits = min(axis_max, 1) * np.array([-0.02, 1.02])
    ax.set(xlim=limits, ylim=limits)
    return ax


def draw_decision_curve(ax: Axes | None, series: IntervalSeries, treat_all: Array, labels: AxesLabels) -> Axes:
    """Draw net benefit by threshold, with the "treat all" and "treat none" strategies for reference.

    The x axis ends shortly after the net benefit has fallen below 2% of its maximum.
    """
    ax = style.prepare_axes(ax, (5.6, 5.4))
    is_first_curve = not style.get_legend_entries(ax)
    max_benefit = max(series.upper.max(), treat_all.max())
    max_threshold = series.x[np.fmax(series.y, treat_all) > 0.02 * max_benefit].max(initial=0)
    axis_max = max(1.2 * max_threshold, 0 if is_first_curve else ax.get_xlim()[1])
    draw_bands(ax, [series], labels, in_unit_range=False)
    if is_first_curve:
        treat_all_lines = ax.plot(series.x, treat_all, color="0.35", linewidth=1)
        style.extend_legend(
            ax, [(treat_all_lines, "treat all"), ([ax.axhline(0, **style.REFERENCE_LINE)], "treat none")]
        )
    ax.set(xlim=(0, min(axis_max, 1) or 1), ylim=(-0.15 * max_benefit, 1.05 * max_benefit))
    return ax


def draw_forest(
    ax: Axes | None,
    series: Sequence[IntervalSeries],
    title: str,
    x_label: str,
    reference: float | None,
    *,
    log_scale: bool = False,
) -> Axes:
    """Draw a forest plot, with a vertical line at `reference` unless that is None.

    All of `series` have the same `x`, which labels the rows. Several series are dodged within each row.
    """
    row_labels = [style.format_label(label, 44, 1 if "\n" in str(label) else 2) for label in series[0].x]
    max_line_count = max((label.count("\n") + 1 for label in row_labels), default=1)
    row_height = max(0.22, 0.17 * max_line_count, 0.11 * len(series))
    has_legend = len(series) > 1
    ax = style.prepare_axes(ax, (7.5, 1.4 + row_height * len(row_labels) + 0.2 * len(series) * has_legend))
    entries: list[LegendEntry] = []
    if reference is not None:
        ax.axvline(reference, **style.REFERENCE_LINE)
    for index, (label, _, estimate, lower, upper) in enumerate(series):
        y = np.arange(len(row_labels)) + 0.7 * (index + 0.5) / len(series) - 0.35
        ax.hlines(y, lower, upper, color=style.get_color(index))
        entries.append(
            (ax.plot(estimate, y, style.get_marker(index), color=style.get_color(index), markersize=4), label)
        )
    ax.set_yticks(range(len(row_labels)), row_labels, fontsize=8)
    ax.set_ylim(max(len(row_labels), 1) - 0.4, -0.6)
    if log_scale:
        from matplotlib.ticker import LogLocator, NullFormatter

        ax.set_xscale("log")
        low, high = ax.get_xlim()
        if high / low < 1000:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    style.set_labels(ax, title, x_label, "")
    if has_legend:
        style.extend_legend(ax, entries)
    return ax


def draw_caterpillar(ax: Axes | None, series: IntervalSeries, title: str, y_label: str) -> Axes:
    """Draw sorted intervals against their rank, without the labels in `series.x`."""
    ax = style.prepare_axes(ax, (7.5, 4.2))
    ranks, color = np.arange(1, len(series.y) + 1), style.get_color(0)
    ax.axhline(0, **style.REFERENCE_LINE)
    ax.vlines(ranks, series.lower, series.upper, color=color, linewidth=0.6, alpha=min(0.6, 300 / len(ranks)))
    ax.plot(ranks, series.y, ".", color=color, markersize=3)
    style.set_labels(ax, title, "Rank", y_label)
    return ax


def draw_heatmap(ax: Axes | None, table: pd.DataFrame, title: str, colorbar_label: str) -> Axes:
    """Draw `table` in a diverging colour map centred on 0. Each of its axes has levels or ascending floats."""
    ax = style.prepare_axes(ax, (6.0, 4.6))
    coordinates = []
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        coordinates.append(np.asarray(labels) if labels.dtype.kind == "f" else np.arange(len(labels)))
        if labels.dtype.kind != "f":
            width = max(6, 40 // len(labels))
            axis.set_ticks(coordinates[-1], [style.format_label(label, width, 2) for label in labels], fontsize=7)
    limit = np.nanmax(np.abs(table.to_numpy()))
    mesh = ax.pcolormesh(*coordinates, table.to_numpy(), cmap="PuOr_r", vmin=-limit, vmax=limit, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label=colorbar_label)
    style.set_labels(ax, title, table.columns.name, table.index.name)
    return ax


def draw_confusion_matrix(ax: Axes | None, counts: Array, classes: Sequence[object], title: str) -> Axes:
    """Draw the `(true class, predicted class)` matrix `counts`, shaded by the proportions within each row."""
    labels = [style.format_label(label, 22, 2) for label in classes]
    side_length = 2.8 + 0.42 * len(classes) + 0.06 * min(22, max(len(str(label)) for label in classes))
    ax = style.prepare_axes(ax, (side_length + 0.6, side_length))
    proportions = counts / np.maximum(counts.sum(1, keepdims=True), 1e-300)
    ax.imshow(proportions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        text = f"{count:,.0f}" if count % 1 == 0 or count > 100 else f"{count:.3g}"
        color = "white" if proportions[row, column] > 0.55 else "black"
        ax.text(column, row, text, ha="center", va="center", fontsize=9, color=color)
    ax.set_xticks(range(len(labels)), labels, rotation=0 if sum(map(len, labels)) < 40 else 90, fontsize=8)
    ax.set_yticks(range(len(labels)), labels, fontsize=8)
    style.set_labels(ax, title, "Predicted class", "True class")
    return ax


def draw_selection_path(
    ax: Axes | None, step_labels: Sequence[object], values: Array, x_label: str, title: str
) -> Axes:
    """Draw the criterion's `values` at each step of a stepwise search, from top to bottom."""
    ax = style.prepare_axes(ax, (7.0, 1.6 + 0.32 * len(step_labels)))
    ax.plot(values, range(len(step_labels)), "o-", color=style.get_color(0))
    ax.set_yticks(range(len(step_labels)), [style.format_label(label, 38, 2) for label in step_labels], fontsize=8)
    ax.set_ylim(len(step_labels) - 0.4, -0.6)
    style.set_labels(ax, title, x_label, "")
    return ax


def draw_decision_regions(
    ax: Axes | None, regions: DecisionRegions, classes: Sequence[object], tail_probability: float, labels: AxesLabels
) -> Axes:
    """Draw each class's region, and shade the area whose disagreement rate exceeds `tail_probability`."""
    from matplotlib.patches import Patch

    ax = style.prepare_axes(ax, (6.4, 5.6 + 0.14 * len(classes)))
    x, y, probabilities, disagreement_rate, points, ellipses = regions
    entries: list[LegendEntry] = []
    for index, label in enumerate(classes):
        color, marker = style.get_color(index), style.get_marker(index)
        margin = probabilities[..., index] - np.delete(probabilities, index, axis=2).max(2)
        if margin.max() > 0:
            ax.contourf(x, y, margin, [0, 2], colors=[color], alpha=0.10)
        if margin.min() < 0 < margin.max():
            ax.contour(x, y, margin, [0], colors="black", linewidths=1)
        entries.append((ax.plot(*points[index].T, marker, color=color, markersize=3.5, alpha=0.75, mew=0), label))
    for index, ellipse in enumerate(ellipses):
        ax.plot(*ellipse.T, color=style.get_color(index), linestyle=style.get_line_style(index), linewidth=1.2)
    if disagreement_rate is not None and disagreement_rate.max() > tail_probability:
        ax.contourf(x, y, disagreement_rate, [tail_probability, 2], colors="0.3", alpha=0.22)
        entries.append(([Patch(color="0.3", alpha=0.25, linewidth=0)], "credible band of the boundary"))
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    style.set_labels(ax, *labels)
    style.extend_legend(ax, entries)
    return ax
