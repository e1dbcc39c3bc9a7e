"""The nomogram, or points chart."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .. import limits
from ..charts.style import Axes, create_figure, format_label, get_color
from ..evaluation.wrappers import unwrap_classifier
from ..exceptions import UnavailableError
from ..inspection.equation.builder import build_equation
from ..inspection.equation.nomogram import MAX_POINTS, Scale, build_nomogram
from ..inspection.equation.representation import Curve, Equation, LevelTable, Summand
from ..utils.arrays import Array

_MAX_SCALE_COUNT = 60  # about two pages
_LINE_HEIGHT, _FIGURE_WIDTH = 0.15, 8.5  # in inches; the y axis counts lines of text
_CHARACTER_WIDTH = 1.0  # in points of the nomogram, at the font size of the labels
_LABEL_BOX = {"facecolor": "white", "linewidth": 0, "pad": 0.5}  # hides the tick lines of the labels below it
_MIN_REVERSAL = 3  # in points; a curve that turns back by less stays on one line
_MIN_MINOR_SPACING = (
    6  # in points; a value that is not among the roundest is labelled only this far from any other label
)


def plot_nomogram(classifier: Any, *, interactions: bool = True, ax: Axes | None = None) -> Axes:
    """Plot the point model of `export_equation` as a nomogram, over the ranges of the training columns.

    To read it, find each column's value on its scale, read the points above it, and add them. The probability is below
    that total. A curve that turns back continues on a new line. A column that interacts with categorical columns has a
    scale for each of their combinations. Group effects are set to 0, which describes a typical group.

    Parameters
    ----------
    classifier : estimator
        A fitted regression, `GAM`, `LDA` or `LinearProbability`, of two classes or of ordered classes.
    interactions : bool, default=True
        False leaves out the interactions of a `GAM`. The chart then approximates the model, and its title says so.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If `export_equation` has no equation for the model, if there are three or more unordered classes, or if two
        continuous columns interact.

    Examples
    --------
    >>> import pandas as pd, bayesclf as bc
    >>> data = pd.DataFrame({"age": range(20, 80), "sex": ["f", "m"] * 30, "y": [0, 0, 1] * 10 + [1, 1, 0] * 10})
    >>> ax = bc.plot_nomogram(bc.LogisticRegression(formula="y ~ age + sex", inference="map").fit(data))
    """
    equation, state = build_equation(classifier, "plot_nomogram"), unwrap_classifier(classifier).get_development_state()
    summands, omissions = _select_summands(equation, interactions)
    if state.fit is None or (ranges := state.get_ranges()) is None:
        raise UnavailableError(
            "plot_nomogram needs the training ranges, which a file of an earlier release lacks. Fit again."
        )
    nomogram = build_nomogram(equation, summands, state.fit.model.statistics, ranges)
    limits.check_count("Scales of the nomogram", len(nomogram.scales), _MAX_SCALE_COUNT, "Use reduce_model first.")
    is_new_figure, ax = ax is None, create_figure((_FIGURE_WIDTH, 1)).subplots() if ax is None else ax
    top = _draw_scale(ax, _make_ruler("Points", MAX_POINTS), 0, "black")
    for scale in nomogram.scales:
        top = _draw_scale(ax, scale, top, get_color(0))
    totals = [_make_ruler("Total points", nomogram.max_total), *nomogram.iterate_probability_scales(equation)]
    for scale in totals:
        points = scale.points * MAX_POINTS / nomogram.max_total
        top = _draw_scale(ax, scale._replace(points=points), top, "black", drops_overlapping=True)
    ax.set(xlim=(-5, MAX_POINTS + 5), ylim=(top - 1, -1))
    ax.set_axis_off()
    ax.set_title(format_label(", ".join(["Nomogram", *omissions]), 90), fontsize=10, loc="left")
    if is_new_figure:
        ax.figure.set_figheight(top * _LINE_HEIGHT + 0.4)  # type: ignore[union-attr]
    return ax


def _select_summands(equation: Equation, interactions: bool) -> tuple[list[Summand], list[str]]:
    """Return the summands that the nomogram shows, and a phrase for each kind that it omits."""
    if equation.response == "softmax":
        raise UnavailableError(
            "plot_nomogram needs one linear predictor, but each of the unordered classes has its own."
        )
    if equation.response == "ordinal" and equation.recalibration is not None:
        raise UnavailableError(
            "plot_nomogram has no scales for recalibrated ordered classes. Plot clf_, or use export_equation."
        )
    if equation.constraints:
        raise UnavailableError(
            f"{equation.constraints[0].name} has combinations of levels without a classical estimate, so it has no "
            "scales. Fit with inference='auto'."
        )
    summands, omissions = equation.predictors[0].summands, []
    fixed = [
        item for item in summands if not any(isinstance(f, LevelTable) and f.is_group_effect for f in item.factors)
    ]
    omissions += ["for a group whose effects are 0"] * (len(fixed) < len(summands))
    if interactions:
        return fixed, omissions
    # Only the products of a GAM's centred functions can be left out without changing the meaning of the main effects.
    products = [item for item in fixed if len(item.columns) > 1]
    if not all(isinstance(factor, Curve | LevelTable) for item in products for factor in item.factors):
        raise UnavailableError("interactions=False applies only to a GAM. Remove the interactions, and fit again.")
    omissions += ["without the interactions, so it approximates the model"] * bool(products)
    return [item for item in fixed if len(item.columns) < 2], omissions


def _make_ruler(name: str, maximum: float) -> Scale:
    from matplotlib.ticker import MaxNLocator

    values = np.asarray(MaxNLocator(14, steps=[1, 2, 5, 10]).tick_values(0, maximum))
    values = np.r_[values[values < maximum], maximum]
    return Scale(name, values, [f"{value:.0f}" for value in values])


def _draw_scale(ax: Axes, scale: Scale, top: float, color: str, *, drops_overlapping: bool = False) -> float:
    """Draw `scale` from the line `top` downwards, and return the line at which the next one starts."""
    ax.text(-7, top + 1, format_label(scale.name, 28, 2), ha="right", va="center", fontsize=9)
    for indices in [np.arange(len(scale.points))] if scale.is_major is None else _split_at_reversals(scale.points):
        tiers = _assign_tiers(scale, indices, drops_overlapping or scale.is_major is not None)
        points, y = scale.points[indices], top + 1
        ax.plot([points.min(initial=MAX_POINTS), points.max(initial=0)], [y, y], color=color, linewidth=1)
        for index, tier in tiers.items():
            x, offset = scale.points[index], tier + 0.3 if tier > 0 else -0.8
            ax.plot([x, x], [y, y + offset - 0.5 * np.sign(offset)], color=color, linewidth=0.7 if tier < 2 else 0.3)
            ax.text(
                x,
                y + offset,
                format_label(scale.labels[index], 24, 1),
                ha="center",
                va="center",
                fontsize=7,
                bbox=_LABEL_BOX,
            )
        top += 2 + max(tiers.values(), default=0)
    return top + 0.8


def _split_at_reversals(points: Array) -> Iterator[Array]:
    """Yield the indices of each monotone run of `points`. Two consecutive runs share their turning point."""
    turns, extreme = [0], 0
    for index, value in enumerate(points):
        advance = points[extreme] - points[turns[-1]]
        if abs(advance) < _MIN_REVERSAL or (value - points[extreme]) * advance >= 0:
            extreme = index
        elif abs(value - points[extreme]) >= _MIN_REVERSAL:
            turns, extreme = [*turns, extreme], index
    return (np.arange(start, stop + 1) for start, stop in pairwise([*turns, len(points) - 1]))


def _assign_tiers(scale: Scale, indices: Array, drops_overlapping: bool) -> dict[int, int]:
    """Return the line of text of each label that is drawn: 0 above the scale, and from 1 below it."""
    tiers: dict[int, int] = {}
    order: Iterable[int] = indices.tolist()
    if scale.is_major is not None:
        inner = sorted(indices[1:-1].tolist(), key=lambda index: len(scale.labels[index].strip("0")))
        order = dict.fromkeys([indices[0], indices[-1], *indices[scale.is_major[indices]], *inner])
    for index in order:
        is_end = index in (indices[0], indices[-1])
        is_minor = scale.is_major is not None and not (is_end or scale.is_major[index])
        occupied = set()
        for other, tier in tiers.items():
            width = sum(min(len(scale.labels[i]), 24) for i in (index, other)) * _CHARACTER_WIDTH / 2 + 1
            if abs(scale.points[index] - scale.points[other]) < max(width, _MIN_MINOR_SPACING * is_minor):
                occupied.add(tier)
        if not (occupied and drops_overlapping) or (is_end and scale.is_major is not None):
            tiers[index] = min(set(range(len(occupied) + 1)) - occupied)
    return tiers
