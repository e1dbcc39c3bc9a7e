"""Plots of a linear model's terms: coefficients, odds ratios, group effects and smooths."""

from typing import Any

import numpy as np
import pandas as pd

from ..charts.primitives import IntervalSeries, draw_bands, draw_caterpillar, draw_forest, format_title
from ..charts.style import Axes, format_feature_axis
from ..estimators.base import Classifier
from ..estimators.mixins import LinearMixin
from ..estimators.regression import LogisticRegression
from ..estimators.regression_base import RegressionClassifier
from ..evaluation.wrappers import get_final_estimator
from ..exceptions import DataError, UnavailableError
from ..inspection.reference_rows import describe_reference_values
from ..inspection.sparse_input import unwrap_named_classifier
from ..inspection.term_contrasts import (
    MAX_WIDE_TERMS,
    describe_scale,
    find_coupled_columns,
    format_group_names,
    get_term_sources,
    list_fixed_terms,
    select_coefficients,
    summarise_terms,
)
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..results.term_order import has_sparse_design
from ..utils.formatting import format_values
from ..utils.validation import check_choice

_MAX_LOG_ODDS_RATIO = 60  # beyond which matplotlib's logarithmic axis overflows
_MAX_NAMED_GROUPS = 60  # the rows of a forest plot that fit on a page
_MAX_PLOTTED_TERMS = 100  # of a table with more, only the largest are legible


def _format_row_label(key: Any, change: str, condition: str) -> str:
    *outcome, term = key if isinstance(key, tuple) else (key,)
    lines = [*map(str, outcome), f"{term} {change}".strip(), condition and f"at {condition}"]
    return "\n".join(filter(None, lines))


def draw_terms(fit: Fit, table: pd.DataFrame, ax: Axes | None, prob: float, *, odds: bool, per: str) -> Axes:
    """Draw a `table` in the layout of `summarise_terms`, exponentiated if `odds`. `per` is its numeric terms' unit."""
    subject = "Estimates"
    if has_sparse_design(fit) or len(table) > _MAX_PLOTTED_TERMS:
        table = table.sort_values("estimate", key=abs, ascending=False, kind="stable").head(MAX_WIDE_TERMS)
        subject = f"The {len(table)} largest estimates"
    labels = np.fromiter(map(_format_row_label, table.index, table["change"], table["condition"], strict=True), object)
    title = format_title(subject, table, prob, f"{'credible' if fit.posterior else 'confidence'} intervals")
    x_label = "Odds ratio" if odds else "Coefficient"
    if isinstance(model := fit.model, RegressionModel):
        if (scale := describe_scale(model, "odds" if odds else None)) not in ("odds", "log-odds"):
            title += f"\n{scale[0].upper()}{scale[1:]}"
        if group_names := format_group_names(model.design.random_effects):
            title += f"\nWith the effects of {group_names} at 0"
        if per == "unit" and find_coupled_columns(model.design):
            title += "\nTerms of one column cannot be interpreted separately"
        elif not odds and table["is_contrast"].any():
            x_label = f"Change in {model.link.scale_name}"
    x_label += ", per unit" if per == "unit" else ", per interquartile range or level"
    estimates = table.filter(["estimate", "lower", "upper"])
    estimates = np.exp(estimates.clip(-_MAX_LOG_ODDS_RATIO, _MAX_LOG_ODDS_RATIO)) if odds else estimates
    series = IntervalSeries.from_table(None, labels, estimates)
    return draw_forest(ax, [series], title, x_label, float(odds), log_scale=odds)


def _plot_terms(estimator: Classifier, ax: Axes | None, prob: float, *, odds: bool, per: str) -> Axes:
    check_choice("per", per, ["iqr", "unit"])
    fit = estimator.fit_
    table = select_coefficients(fit, fit.summary(prob))
    if per == "iqr":
        return draw_terms(fit, summarise_terms(fit, table, prob), ax, prob, odds=odds, per=per)
    splines = fit.model.design.splines if isinstance(fit.model, RegressionModel) else {}
    notes = {str(spline.column): f"(linear part of {name})" for name, spline in splines.items()}
    if isinstance(fit.model, RegressionModel):
        notes |= dict.fromkeys(fit.model.design.level_intercept_names, "(odds, not a ratio)" if odds else "(intercept)")
    changes = [notes.get(term, "") for term in table.index.get_level_values("term")]
    return draw_terms(fit, table.assign(change=changes, condition="", is_contrast=False), ax, prob, odds=odds, per=per)


def plot_coefficients(classifier: Any, ax: Axes | None = None, *, prob: float = 0.95, per: str = "iqr") -> Axes:
    """Plot the coefficients of a linear classifier as a forest plot: all of them, or the 30 largest of over 100.

    Parameters
    ----------
    classifier : estimator
        A fitted regression, `LDA` or `LinearProbability`, or a pipeline that ends in one.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    prob : float, default=0.95
        The probability of the intervals.
    per : {"iqr", "unit"}, default="iqr"
        "iqr" scales a numeric term to its interquartile range. A column that is in several terms, as in `s(x)` or
        `x * z`, is shown as the change from its lower to its upper quartile, or between levels, at stated values of
        the columns that it interacts with. "unit" plots the rows of `summary`.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If the classifier has no coefficients.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> bc.plot_coefficients(bc.LogisticRegression(inference="classical").fit(X, y), per="unit").get_xlabel()
    'Coefficient, per unit'
    """
    estimator = unwrap_named_classifier(classifier)
    if not isinstance(estimator, LinearMixin):
        raise UnavailableError(f"{type(estimator).__name__} has no coefficients. Use plot_effects or summary().")
    return _plot_terms(estimator, ax, prob, odds=False, per=per)


def has_odds_ratios(estimator: Classifier) -> bool:
    """Return whether the coefficients of the fitted `estimator` are log odds ratios."""
    model = estimator.fit_.model
    return isinstance(estimator, LinearMixin) and isinstance(model, RegressionModel) and model.link.is_logit


def plot_odds_ratios(classifier: Any, ax: Axes | None = None, *, prob: float = 0.95, per: str = "iqr") -> Axes:
    """Plot the odds ratios of a regression as a forest plot on a log scale. The estimates are geometric means.

    Parameters
    ----------
    classifier : estimator
        A fitted regression with the logit link, or a pipeline that ends in one.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    prob : float, default=0.95
        The probability of the intervals.
    per : {"iqr", "unit"}, default="iqr"
        The change in each numeric term, as in `plot_coefficients`.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If the classifier is not a regression with the logit link.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> bc.plot_odds_ratios(bc.LogisticRegression(inference="classical").fit(X, y)).get_xscale()
    'log'
    """
    estimator = unwrap_named_classifier(classifier)
    if not has_odds_ratios(estimator):
        raise UnavailableError(
            f"This {type(estimator).__name__} has no odds ratios, which need a regression with the logit link. "
            "Use plot_effects or summary()."
        )
    return _plot_terms(estimator, ax, prob, odds=True, per=per)


def _get_final_step[T](classifier: Any, estimator_class: type[T], term_type: str) -> T:
    estimator = get_final_estimator(classifier)
    if not isinstance(estimator, estimator_class):
        raise UnavailableError(f"{type(estimator).__name__} has no {term_type}. Fit a regression with a formula.")
    return estimator


def _select_name(parameter: str, name: str | None, names: list[str]) -> str:
    """Return `name`, which must be one of `names`, or by default the first."""
    if name is not None and name not in names:
        raise DataError(f"{parameter}={name!r} is not in the fit. Use one of {format_values(names, 10)}.")
    return name or names[0]


def plot_groups(
    classifier: Any, effect: str | None = None, ax: Axes | None = None, *, prob: float = 0.95, named: bool = True
) -> Axes:
    """Plot each group's effect with its credible interval, in ascending order.

    Parameters
    ----------
    classifier : estimator
        A fitted regression with group effects or pooled levels, or a pipeline that ends in one.
    effect : str, default=None
        A value of the `effect` level of `group_effects()`, such as "1|site"; by default the first.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    prob : float, default=0.95
        The probability of the intervals.
    named : bool, default=True
        Whether to label the groups, if there are at most 60. Otherwise they are plotted against their rank.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If the classifier has no group effects.
    DataError
        If `effect` is unknown.

    Examples
    --------
    >>> import bayesclf as bc
    >>> data = pd.DataFrame({"site": list("abc") * 4, "y": [0, 0, 1, 0, 1, 1] * 2})
    >>> classifier = bc.LogisticRegression(formula="y ~ (1 | site)", inference="map").fit(data)
    >>> [label.get_text() for label in bc.plot_groups(classifier).get_yticklabels()]
    ['a', 'b', 'c']
    """
    estimator: Any = _get_final_step(classifier, RegressionClassifier, "group effects")  # type: ignore[type-abstract]
    return draw_group_effects(estimator.fit_.model, estimator.group_effects(prob), effect, ax, prob, named=named)


def _describe_group_effect(model: RegressionModel, effect: str) -> str:
    """Return the axis label: an intercept applies where its term's slope variables are 0, and a slope is per unit."""
    label = f"Deviation from the population, in {describe_scale(model)}"
    for term in model.design.random_effects:
        slopes = [name for name in term.effect_names if name != "1"]
        if effect == f"1|{term.name}" and slopes and "1" in term.effect_names:
            label += f", at {', '.join(f'{name} = 0' for name in slopes)}"
        label += "".join(f", per unit of {name}" for name in slopes if effect == f"{name}|{term.name}")
    return label


def draw_group_effects(
    model: RegressionModel, table: pd.DataFrame, effect: str | None, ax: Axes | None, prob: float, *, named: bool
) -> Axes:
    """Draw one `effect` among the rows of `group_effects()` in `table`."""
    effect = _select_name("effect", effect, list(table.index.unique("effect")))
    table = table[table.index.get_level_values("effect") == effect].droplevel("effect").sort_values("estimate")
    labels = (", ".join(map(str, key[::-1])) if table.index.nlevels > 1 else key for key in table.index)
    series = IntervalSeries.from_table(None, np.fromiter(labels, dtype=object), table)
    title = format_title(f"Effects of {effect}", table, prob, "credible intervals")
    if named and len(table) <= _MAX_NAMED_GROUPS:
        return draw_forest(ax, [series], title, _describe_group_effect(model, effect), 0)
    return draw_caterpillar(ax, series, title, _describe_group_effect(model, effect))


def plot_smooth(classifier: Any, smooth: str | None = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
    """Plot a smooth term of a formula, centred on its average, with pointwise credible intervals.

    Parameters
    ----------
    classifier : estimator
        A fitted regression with a smooth, or a pipeline that ends in one.
    smooth : str, default=None
        The term as it is written in the formula, such as "s(age)"; by default the first.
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
        If the classifier has no smooths.
    DataError
        If `smooth` is unknown.

    Examples
    --------
    >>> import bayesclf as bc
    >>> data = pd.DataFrame({"age": range(20), "y": [0, 0, 1, 0, 1] * 4})
    >>> bc.plot_smooth(bc.LogisticRegression(formula="y ~ s(age)", inference="map").fit(data)).get_xlabel()
    'age'
    """
    estimator = _get_final_step(classifier, LogisticRegression, "smooths")
    return draw_smooth(estimator.fit_, estimator.smooths(prob), smooth, ax, prob)


def draw_smooth(fit: Fit, table: pd.DataFrame, smooth: str | None, ax: Axes | None, prob: float) -> Axes:
    """Draw the curves of one `smooth` among the rows of `smooths()` in `table`, for each `by` level and outcome."""
    assert isinstance(fit.model, RegressionModel)
    design = fit.model.design
    smooth = _select_name("smooth", smooth, list(design.splines))
    column = design.spline_features[smooth]
    curves = table.reset_index("x").groupby(table.index.names[:-1], sort=False)
    series = [
        IntervalSeries.from_table(", ".join(map(str, key)), curve["x"].to_numpy(float), curve)
        for key, curve in curves
        if str(key[0]).startswith(smooth)
    ]
    plotted_columns = get_term_sources(design)[design.splines[smooth].column_names[0]]
    title = format_title(smooth, table, prob, "pointwise intervals")
    if interacting := {name for term in list_fixed_terms(design) if column in term for name in term} - {
        *plotted_columns
    }:
        title += f"\nAt {describe_reference_values(fit, interacting)}"
    ax = draw_bands(ax, series, (title, column, f"Centred {describe_scale(fit.model)}"), in_unit_range=False)
    format_feature_axis(ax.xaxis, fit.schema.temporal.get(column))
    return ax
