"""The plot of a posterior predictive check."""

from typing import Any

import numpy as np

from ..charts.primitives import IntervalSeries, draw_bands, draw_forest
from ..charts.style import Axes
from ..evaluation.wrappers import unwrap_classifier
from ..inspection.predictive_check import compute_predictive_check

_MAX_NAMED_ROWS = 40  # the rows of a forest plot with two series that fit on a page


def plot_predictive_check(
    classifier: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    by: Any = None,
    sample_weight: Any = None,
    prob: float = 0.95,
) -> Axes:
    """Plot each subgroup's observed class proportions beside the intervals of their posterior predictive replicates.

    Of two classes, only the positive one is drawn. More than 40 proportions are drawn against their rank.

    Parameters
    ----------
    classifier, X, y, by, sample_weight, prob
        As for `compute_predictive_check`, which returns the counts.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError, UnavailableError
        As for `compute_predictive_check`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> bc.plot_predictive_check(bc.LDA(random_state=0).fit(X, y), X, y, by=list("aaabbb")).get_xlabel()
    'Proportion of class 1'
    """
    table = compute_predictive_check(classifier, X, y, by=by, sample_weight=sample_weight, prob=prob)
    estimator, names = unwrap_classifier(classifier), ", ".join(map(str, table.index.names[:-1]))
    axis_label = "Proportion of the class"
    if names and len(estimator.classes_) == 2:
        table = table[table.index.get_level_values(-1) == estimator.positive_].droplevel(-1)
        axis_label = f"Proportion of class {estimator.positive_}"
    outside_count = (~table["observed"].between(table["lower"], table["upper"])).sum()
    title = f"Posterior predictive check by {names}" if names else "Posterior predictive check"
    title += f"\n{outside_count:,} of {len(table):,} outside their {100 * prob:g}% intervals"
    proportions, is_named = table.div(table["total"].to_numpy(), axis=0), len(table) <= _MAX_NAMED_ROWS
    if is_named:
        keys = table.index if table.index.nlevels > 1 else zip(table.index)
        x = np.array([", ".join(map(str, key)) for key in keys], dtype=object)
    else:
        proportions, x = proportions.sort_values("estimate"), np.arange(1, len(table) + 1)
    observed = proportions["observed"].to_numpy()
    series = [
        IntervalSeries.from_table("replicated", x, proportions),
        IntervalSeries("observed", x, observed, observed, observed),
    ]
    if is_named:
        return draw_forest(ax, series, title, axis_label, None)
    labels = (title, "Rank of the replicated mean", axis_label)
    return draw_bands(ax, series, labels, error_bars=True, in_unit_range=False)
