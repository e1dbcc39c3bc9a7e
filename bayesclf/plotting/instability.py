"""The prediction instability plot."""

from typing import Any

import numpy as np

from ..charts.style import REFERENCE_LINE, Axes, extend_legend, get_color, prepare_axes, set_labels
from ..evaluation.results.optimism import BootstrapEvaluation
from ..utils.arrays import compute_stride, get_interval_quantiles

_MAX_POINT_COUNT, _BIN_COUNT = 50_000, 20  # empirical: trade detail against drawing time, and against noise


def plot_instability(result: BootstrapEvaluation, label: Any = None, ax: Axes | None = None) -> Axes:
    """Plot each row's predicted probability under every bootstrap refit against that under the fit to all rows.

    The vertical spread shows how different a row's prediction could have been with another training sample of the same
    size [1]_. The title has the mean absolute difference between the two predictions.

    Parameters
    ----------
    result : BootstrapEvaluation
        The result of `evaluate(..., cv="bootstrap")`.
    label : label, optional
        The class whose probability is plotted. With two classes, the default is the positive one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    TypeError
        If `result` is any other evaluation.
    UnavailableError
        If there are more than two classes and `label` is None.

    References
    ----------
    .. [1] Riley, R. D. and Collins, G. S. (2023). Stability of clinical prediction models developed using statistical
       or machine learning methods. Biometrical Journal, 65(8), 2200302.

    Examples
    --------
    >>> import numpy as np, bayesclf as bc
    >>> X, y = np.random.default_rng(0).normal(size=(60, 2)), [0, 1] * 30
    >>> ax = bc.plot_instability(bc.evaluate(bc.LDA(inference="map"), X, y, cv="bootstrap", n_resamples=10))
    """
    if not isinstance(result, BootstrapEvaluation):
        raise TypeError(f"result is a {type(result).__name__}. Pass the result of evaluate(..., cv='bootstrap').")
    index, weight = result.get_class_index(label), result.data.weight
    estimate, resampled = result.data.scores[:, index], result.resampled_probabilities[..., index]
    ax, order = prepare_axes(ax, (5, 5.4)), np.argsort(estimate)
    rows = order[:: compute_stride(resampled.size, _MAX_POINT_COUNT)]
    x, y = np.tile(estimate[rows], len(resampled)), resampled[:, rows].ravel()
    ax.scatter(x, y, 2, get_color(0), alpha=min(1500 / len(x) + 0.05, 0.6), linewidths=0, rasterized=True)
    # The limits are the quantiles of the differences in bins of rows, added to the middle of each bin.
    bins, levels = np.array_split(order, min(_BIN_COUNT, len(order))), get_interval_quantiles(result.prob)
    centres = np.array([np.median(estimate[members]) for members in bins])
    offsets = np.array([np.quantile(resampled[:, members] - estimate[members], levels) for members in bins])
    limits = ax.plot(centres, (centres[:, None] + offsets).clip(0, 1), color="black", linewidth=1, linestyle="--")
    ax.axline((0, 0), (1, 1), **REFERENCE_LINE | {"zorder": 2})
    maximum = min(1.05 * max(resampled.max(), estimate.max()), 1)
    ax.set(xlim=(0, maximum), ylim=(0, maximum), aspect="equal")
    mean_difference = np.average(result.compute_instability(label)["mape"], weights=weight)
    title = f"Instability of P({result.classes.tolist()[index]})\nMean absolute difference {mean_difference:.3f}"
    set_labels(ax, title, "Probability from the fit to all rows", "Probability from a bootstrap refit")
    extend_legend(ax, [(limits[:1], f"Central {100 * result.prob:g}% of {len(resampled):,} refits")])
    return ax
