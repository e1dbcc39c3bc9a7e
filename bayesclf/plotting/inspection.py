"""Plots of the results of `effects` and `explain`."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ..charts.primitives import IntervalSeries, draw_forest, format_title
from ..charts.style import Axes
from ..exceptions import DataError
from ..inspection.column_values import format_value
from ..inspection.explain import BASELINE, UNCERTAINTY
from ..utils.formatting import format_count, format_values

_AXIS_LABELS = {
    "difference": "Change in the probability",
    "ratio": "Ratio of probabilities",
    "odds ratio": "Odds ratio",
}


def _format_subgroup(names: Sequence[Hashable], values: Sequence[Hashable]) -> str:
    pairs = zip(names, values, strict=True)
    return ", ".join(str(value) if name in ("subgroup", "outcome") else f"{name} = {value}" for name, value in pairs)


def plot_effects(table: pd.DataFrame, ax: Axes | None = None, *, most: int = 30) -> Axes:
    """Plot average effects as a forest plot, with one series for each subgroup and class.

    Parameters
    ----------
    table : DataFrame
        The result of `effects`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    most : int, default=30
        The maximum number of contrasts. Those with the largest effects are shown.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError
        If `table` is not a result of `effects`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> ax = bc.plot_effects(bc.effects(bc.LDA(inference="map").fit(X, y), X))
    >>> ax.get_xlabel()
    'Change in the probability'
    """
    if not isinstance(table, pd.DataFrame) or table.index.names[:2] != ["column", "contrast"]:
        raise DataError("table is not a result of effects. Pass plot_effects(effects(classifier, X)).")
    effect_type = table.attrs.get("kind", "difference")
    is_ratio = effect_type != "difference"
    codes, contrasts = table.index.droplevel(list(range(2, table.index.nlevels))).factorize()
    magnitudes = (np.log(table["estimate"]) if is_ratio else table["estimate"]).abs()
    selected = np.sort(magnitudes.groupby(codes).max().nlargest(most).index)
    row_labels = np.array([f"{column}: {contrast}" for column, contrast in contrasts[selected]], dtype=object)
    series_count = len(table) // len(contrasts)
    table = table[np.isin(codes, selected)]
    series = [
        IntervalSeries.from_table(
            _format_subgroup(table.index.names[2:], key[2:]), row_labels, table.iloc[start::series_count]
        )
        for start, key in enumerate(table.index[:series_count])
    ]
    subject = f"The {most} largest of {len(contrasts)} average effects" if len(contrasts) > most else "Average effects"
    title = format_title(subject, table, table.attrs.get("prob", 0.95), "intervals")
    title += f"\n{series[0].label}" if series_count == 1 and series[0].label else ""
    return draw_forest(ax, series, title, _AXIS_LABELS[effect_type], float(is_ratio), log_scale=is_ratio)


def plot_explanation(
    table: pd.DataFrame, row: Hashable = None, ax: Axes | None = None, *, outcome: Hashable = None, most: int = 12
) -> Axes:
    """Plot the contribution of each column to one row's prediction.

    Parameters
    ----------
    table : DataFrame
        The result of `explain`.
    row : index label, default=None
        The row to show; by default the first.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    outcome : class label, default=None
        The class to show, if `table` has several; by default the row's most probable class.
    most : int, default=12
        The maximum number of columns. Smaller contributions are summed into one entry.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError
        If `table` is not a result of `explain`, or does not contain `row`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> table = bc.explain(bc.LogisticRegression(inference="classical").fit(X, y), X)
    >>> bc.plot_explanation(table, row=2).get_xlabel()
    'Contribution to the log-odds'
    """
    if not isinstance(table, pd.DataFrame) or table.index.names[0] != "row" or not len(table):
        raise DataError("table is not a result of explain. Pass plot_explanation(explain(classifier, X)).")
    row_labels = table.index.get_level_values("row")
    row = row_labels[0] if row is None else row
    if row not in row_labels:
        raise DataError(f"row={row!r} is not in the table. Use one of {format_values(row_labels.unique())}.")
    row_table, subject = table[row_labels.isin([row])].droplevel("row"), f"Row {row}"
    row_table = row_table[~row_table.index.duplicated()]
    if row_table.index.nlevels > 1:
        outcome = row_table["estimate"].groupby("outcome").sum().idxmax() if outcome is None else outcome
        row_table, subject = row_table.loc[outcome], f"{subject}, for {outcome}"
    contributions = row_table.drop([BASELINE, UNCERTAINTY], errors="ignore").sort_values(
        "estimate", key=abs, ascending=False
    )
    largest, remainder = contributions.iloc[:most].drop(columns="value"), contributions["estimate"].iloc[most:]
    labels = [
        f"{name} = {'missing' if pd.isna(value) else format_value(value)}".removesuffix(" = ")
        for name, value in contributions["value"].iloc[:most].items()
    ]
    if len(remainder):
        largest = pd.concat([largest, pd.DataFrame(remainder.sum(), [0], largest.columns)])
        labels.append(format_count(len(remainder), "other column"))
    title = format_title(subject, table, table.attrs.get("prob", 0.95), "credible intervals")
    title += f"\nTotal {row_table['estimate'].sum():.2f}; baseline {row_table.loc[BASELINE, 'estimate']:.2f}"
    series = IntervalSeries.from_table(None, np.array(labels, dtype=object), largest)
    return draw_forest(ax, [series], title, f"Contribution to the {table.attrs.get('scale', 'linear predictor')}", 0)
