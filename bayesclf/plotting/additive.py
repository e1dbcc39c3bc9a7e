"""Plots of a `GAM`: the main effect of each column, and the pairwise interactions."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..charts import style
from ..charts.primitives import IntervalSeries, draw_bands, draw_forest, draw_heatmap, format_title
from ..charts.style import Axes, Figure
from ..data.schema import MISSING_LEVEL
from ..estimators.gam import GAM
from ..evaluation.wrappers import get_final_estimator, get_progress_setting
from ..exceptions import DataError, UnavailableError
from ..inspection.row_counts import RowCounter
from ..utils.formatting import format_values
from ..utils.parameters import Role
from ..utils.progress import with_progress

_MAX_PANEL_LEVELS, _MAX_INTERACTIONS, _PANELS_PER_ROW = 12, 6, 3  # as many as are legible on a page
_PANEL_TITLE_WIDTH = 32  # in characters: what fits above a panel that has a colour bar or level names
_MIN_INTERACTION_IMPORTANCE = 0.1  # in log-odds, for the lower limit: an odds ratio of about 1.1
_LOG_AXIS_RATIO = 20  # of the largest value to the median, past which half of the rows fill 5% of a linear axis


def _get_gam(classifier: Any) -> GAM:
    estimator = get_final_estimator(classifier)
    if not isinstance(estimator, GAM):
        raise UnavailableError(
            f"This plot needs a GAM, not a {type(estimator).__name__}. Use plot_probability or plot_effects."
        )
    return estimator


def _describe_column(gam: GAM, column: Hashable) -> str:
    """Name `column`, and any duplicate columns that its curve represents."""
    duplicates = [str(name) for name, representative in gam.duplicates_.items() if representative == column]
    return f"{column} (also {', '.join(duplicates)})" if duplicates else str(column)


def _draw_curve(
    ax: Axes | None, table: pd.DataFrame, gam: GAM, column: Hashable, title: str, *, is_panel: bool
) -> Axes:
    """Draw `table`, the rows of `curves()` for `column`. A panel shows only the levels with the largest effects."""
    curves = {"": table} if table.index.nlevels == 1 else {key: table.loc[key] for key in table.index.unique("outcome")}
    x, schema = np.fromiter(table.index.unique("x"), dtype=object), gam.fit_.schema
    if column in schema.levels:
        magnitudes = np.max([curve["estimate"].abs() for curve in curves.values()], axis=0)
        selected = np.sort(np.argsort(-magnitudes)[: _MAX_PANEL_LEVELS if is_panel else None])
        series = [IntervalSeries.from_table(key, x[selected], curve.iloc[selected]) for key, curve in curves.items()]
        title += f" ({len(selected)} of {len(x)} levels)" if len(selected) < len(x) else ""
        return draw_forest(ax, series, title, "Log-odds", 0)
    is_observed = x != MISSING_LEVEL
    grid = x[is_observed].astype(float)
    series = [IntervalSeries.from_table(key, grid, curve[is_observed]) for key, curve in curves.items()]
    if not is_observed.all() and len(series) == 1:
        title += f"\nEffect of a missing value: {table['estimate'].iloc[-1]:+.2f}"
    labels = (title, "" if is_panel else column, "Log-odds")
    ax = draw_bands(ax, series, labels, error_bars=len(grid) <= 2, in_unit_range=False, has_legend=len(series) > 1)
    ax.axhline(0, **style.REFERENCE_LINE)
    style.format_feature_axis(ax.xaxis, schema.temporal.get(column))
    if grid.min() > 0 and grid.max() > _LOG_AXIS_RATIO * np.median(grid):
        ax.set_xscale("log")
    return ax


def plot_curve(classifier: Any, column: Hashable, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
    """Plot the main effect of a column on the log-odds, without its interactions, with pointwise intervals.

    Parameters
    ----------
    classifier : estimator
        A fitted `GAM`, or a pipeline that ends in one.
    column : column name
        The column. A duplicate column is replaced by its entry in `duplicates_`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    prob : float, default=0.95
        The probability of the intervals.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If the classifier is not a `GAM`.
    DataError
        If `column` is unknown or constant.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"age": range(20), "dose": [1, 2, 3, 4] * 5})
    >>> gam = bc.GAM(inference="map").fit(X, [0, 0, 1, 0, 1] * 4)
    >>> bc.plot_curve(gam, "age").get_ylabel()
    'Log-odds'
    """
    gam = _get_gam(classifier)
    table, column = gam.curves(prob), gam.duplicates_.get(column, column)
    if column not in (columns := list(table.index.unique("column"))):
        raise DataError(f"{column!r} is not a column that varies in the fit. Use one of {format_values(columns, 10)}.")
    title = format_title(f"Effect of {_describe_column(gam, column)}", table, prob, "pointwise intervals")
    return _draw_curve(ax, table.loc[column], gam, column, title, is_panel=False)


def plot_interaction(classifier: Any, pair: tuple[Hashable, Hashable] | None = None, ax: Axes | None = None) -> Axes:
    """Plot the log-odds that two columns add to their main effects, as a heat map.

    The plot is blank where no training row is near. Of several classes, it shows the one with the largest interaction.

    Parameters
    ----------
    classifier : estimator
        A fitted `GAM`, or a pipeline that ends in one.
    pair : tuple of two column names, default=None
        The columns; by default the first pair of `interactions()`, which is the most important.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If the classifier is not a `GAM`, or has no interactions.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"age": range(20), "dose": [1, 2, 3, 4] * 5})
    >>> gam = bc.GAM(inference="map").fit(X, [0, 0, 1, 0, 1] * 4)
    >>> ax = bc.plot_interaction(gam, ("age", "dose"))
    """
    gam = _get_gam(classifier)
    if (pair := pair or next(iter(gam.interactions().index), None)) is None:
        raise UnavailableError("The fit has no interactions, since it has fewer than two distinct columns that vary.")
    table = gam.interaction(*pair)
    title = f"{table.columns.name} × {table.index.names[-1]}"
    if table.index.nlevels > 1:
        outcome = table.abs().max(axis=1).idxmax()[0]
        table, title = table.loc[outcome], f"{title}, for {outcome}"
    ax = draw_heatmap(ax, table, title, "Log-odds")
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        if labels.dtype.kind == "f":
            style.format_feature_axis(axis, gam.fit_.schema.temporal.get(labels.name))
    return ax


@with_progress("Plotting", get_progress_setting)
def plot_gam(classifier: Any, *, most: int = 12, prob: float = 0.95, fewest_rows: int = 0) -> Figure:
    """Plot the most important main effects on a common scale, and up to six interactions that are credibly non-zero.

    Parameters
    ----------
    classifier : estimator
        A fitted `GAM`, or a pipeline that ends in one.
    most : int, default=12
        The maximum number of main effects.
    prob : float, default=0.95
        The probability of the intervals.
    fewest_rows : int, default=0
        A level with fewer training rows is omitted, and so are the interactions of its column.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, with a panel for each main effect and interaction.

    Raises
    ------
    UnavailableError
        If the classifier is not a `GAM`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"age": range(20), "dose": [1, 2, 3, 4] * 5})
    >>> gam = bc.GAM(inference="map").fit(X, [0, 0, 1, 0, 1] * 4)
    >>> figure = bc.plot_gam(gam, most=1)
    """
    gam = _get_gam(classifier)
    fit, curves, interactions = gam.fit_, gam.curves(prob), gam.interactions(prob)
    counter = RowCounter(fit.model.statistics, fit.rows, fit.rows is not None, fewest_rows)
    rare_levels = {column: set(counter.find_rare_levels(column)) for column in fit.schema.names}
    curves = curves.loc[[key[-1] not in rare_levels[key[0]] for key in curves.index]]
    importance = gam.summary(prob)["estimate"][fit.parameter_table.has_role(Role.IMPORTANCE)]
    plotted_columns = curves.index.unique("column")
    columns = [name for name in importance.sort_values(ascending=False).index if name in plotted_columns][:most]
    is_important = interactions.get("lower", interactions["estimate"] / 2) > _MIN_INTERACTION_IMPORTANCE
    pairs = [pair for pair in interactions.index[is_important] if not any(map(rare_levels.get, pair))][
        :_MAX_INTERACTIONS
    ]
    row_count = max(math.ceil((len(columns) + len(pairs)) / _PANELS_PER_ROW), 1)
    figure = style.create_figure((11.5, 0.5 + row_count * (2.7 if len(fit.schema.classes) == 2 else 3.5)))
    panels = [figure.add_subplot(row_count, _PANELS_PER_ROW, index + 1) for index in range(len(columns) + len(pairs))]
    for ax, name in zip(panels, columns, strict=False):
        _draw_curve(ax, curves.loc[name], gam, name, _describe_column(gam, name), is_panel=True)
    effect_axes = [
        ax.xaxis if name in fit.schema.levels else ax.yaxis for ax, name in zip(panels, columns, strict=False)
    ]
    limits = np.array([axis.get_view_interval() for axis in effect_axes])
    for axis in effect_axes:
        axis.set_view_interval(limits.min(), limits.max(), ignore=True)
    for ax, pair in zip(panels[len(columns) :], pairs, strict=True):
        plot_interaction(gam, pair, ax)
    for ax in panels:
        unescaped_title = ax.get_title("left").replace(r"\$", "$")
        ax.set_title(style.format_label(unescaped_title, _PANEL_TITLE_WIDTH), fontsize=10, loc="left")
    title = format_title("Main effects in order of importance", curves, prob, "pointwise intervals")
    figure.suptitle(style.format_label(title.replace("\n", "; "), 130), fontsize=10, x=0.01, ha="left")
    return figure
