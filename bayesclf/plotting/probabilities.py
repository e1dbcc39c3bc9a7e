"""Plots of a classifier's predicted probabilities, against one column or over two."""

from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from ..charts.primitives import DecisionRegions, IntervalSeries, draw_bands, draw_decision_regions, draw_forest
from ..charts.style import Axes, format_feature_axis
from ..data.encoded import EncodedData
from ..design.terms.random_effect import RandomEffectTerm
from ..estimators.base import Classifier
from ..evaluation.evaluation_data import MAX_DRAW_COUNT
from ..evaluation.wrappers import get_progress_setting, unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..inspection.effects import get_reported_classes, resolve_column_name
from ..inspection.intervals import get_parameter_draws
from ..inspection.reference_rows import (
    Condition,
    approximate_quantiles,
    compute_training_quantiles,
    describe_reference_values,
    format_condition,
    format_encoded_value,
    get_discrete_values,
    get_encoded_index,
    make_reference_rows,
    requires_positive_values,
)
from ..inspection.term_contrasts import format_group_names, list_fixed_terms
from ..models.generative.discriminant import DiscriminantModel
from ..models.glm.model import RegressionModel
from ..models.glm.new_groups import build_group_distribution, iterate_group_quadrature
from ..results.fit import Fit
from ..results.fit_types import replace_design_coefficients
from ..utils.arrays import Array, compute_quantiles, compute_stride, get_interval_quantiles, softmax
from ..utils.formatting import format_values
from ..utils.progress import with_progress
from ..utils.validation import check_in_range

type _RandomEffects = list[tuple[RandomEffectTerm, slice]]  # terms, each with its columns of the design matrix

# All of these are empirical: they trade detail against legibility and run time.
_MAX_SCATTER_POINTS, _MAX_RUG_MARKS, _MAX_CURVES = 2000, 500, 12
_BOUNDARY_GRID_SIZE, _CURVE_GRID_SIZE, _MAX_BOUNDARY_DRAWS = 80, 200, 400
_MAX_UNSORTED_LEVELS, _MAX_LEVELS = 12, 60


def _get_fit(classifier: Any) -> Fit:
    estimator = unwrap_classifier(classifier)
    if estimator is not classifier:
        raise UnavailableError(
            "This plot uses the input columns of a classifier, which a pipeline's steps may have transformed. Use "
            "plot_effects(effects(pipeline, X)), or pass the last step."
        )
    return estimator.fit_


def _make_grid(fit: Fit, column: Hashable, size: int, margin: float = 0) -> Array:
    """Return a grid over a numeric column's training range or, without the rows, about its mean ± 2.5 sd."""
    low, high = approximate_quantiles(fit, column, np.array([-2.5, 2.5]))
    if fit.rows is not None and fit.model.statistics.is_varying[get_encoded_index(fit.schema, column)]:
        low, high = np.nanquantile(fit.schema.get_column(fit.rows, column), [0, 1])
    padding = margin * (high - low) if high > low else 1
    low = low if requires_positive_values(fit, column) else low - padding
    return np.linspace(max(low, 0) if column in fit.model.count_columns else low, high + padding, size)


def _find_unplotted_effects(fit: Fit, plotted: list[Hashable]) -> _RandomEffects:
    """Return the random-effect terms whose group is not determined by the `plotted` columns."""
    random_effects = fit.model.design.random_effect_slices if isinstance(fit.model, RegressionModel) else []
    plotted_factors = set(plotted) & set(fit.schema.levels)
    unplotted_grouping = set(fit.schema.grouping_columns) - set(plotted)
    return [
        (term, columns)
        for term, columns in random_effects
        if plotted_factors.isdisjoint(term.columns) or not unplotted_grouping.isdisjoint(term.columns)
    ]


def _remove_random_effects(fit: Fit, random_effects: _RandomEffects) -> Fit:
    """Return a copy of `fit` in which the coefficients of `random_effects` are 0."""
    if not random_effects:
        return fit
    coefficients = fit.design_coefficients.copy()
    for _, columns in random_effects:
        coefficients[..., columns] = 0
    return replace_design_coefficients(fit, coefficients)


def _describe_unplotted_columns(fit: Fit, plotted: list[Hashable], *, is_averaged: bool) -> str:
    """Return the title lines that say which columns are fixed, and whether group effects are averaged or 0."""
    random_effects, fixed_columns = _find_unplotted_effects(fit, plotted), set(fit.schema.names) - set(plotted)
    if isinstance(fit.model, RegressionModel) and random_effects:
        fixed_columns -= set(fit.schema.grouping_columns).difference(*list_fixed_terms(fit.model.design))
    text = f"\nAt {describe_reference_values(fit, fixed_columns)}" if fixed_columns else ""
    if names := format_group_names(term for term, _ in random_effects):
        text += f"\nAveraged over the effects of {names}" if is_averaged else f"\nWith the effects of {names} at 0"
    return text


def _compute_curves(fit: Fit, rows: EncodedData, random_effects: _RandomEffects, prob: float) -> Array:
    """Return `(class, 3, row)` probabilities and limits. A posterior integrates over `random_effects` by quadrature."""
    if random_effects and fit.posterior:
        model, parameters = fit.model, get_parameter_draws(fit, MAX_DRAW_COUNT)
        assert isinstance(model, RegressionModel)
        distributions = [
            build_group_distribution(term, columns, model.prior.components, parameters)
            for term, columns in random_effects
        ]
        nodes = iterate_group_quadrature(distributions, parameters)
        draws = reduce(np.add, (softmax(model.make_log_proba_function(node)(rows), axis=1) for node in nodes))
        draws /= np.sum(draws, axis=1, keepdims=True)
        mean, limits = draws.mean(0).T, compute_quantiles(draws.T.copy(), get_interval_quantiles(prob))
    else:
        mean = _remove_random_effects(fit, random_effects).predict(rows, softmax)
        limits = fit.posterior.compute_intervals(rows, prob) if fit.posterior else np.stack([mean, mean], axis=2)
    return np.concatenate([mean[..., None], limits], axis=2).transpose(1, 2, 0)


def _list_conditions(fit: Fit, column: Hashable, by: Hashable) -> list[Condition]:
    """Return the value of `by` for each curve: its levels, its two values, or three percentiles."""
    values = get_discrete_values(fit.model.statistics, by) or compute_training_quantiles(fit, by, [0.1, 0.5, 0.9])
    if by == column or len(values) > _MAX_CURVES:
        raise DataError(f"by={by!r} must differ from column and have at most {_MAX_CURVES} levels. Or use effects.")
    return [{by: value} for value in values]


@with_progress("Plotting", get_progress_setting)
def plot_probability(
    classifier: Classifier, column: Any, ax: Axes | None = None, *, by: Any = None, prob: float = 0.95
) -> Axes:
    """Plot the predicted probability against one column, with the others at their mean or most frequent level.

    Group effects are averaged over their fitted distribution, unless the grouping column is plotted. A rug marks the
    training rows. A factor gives a forest plot, of at most its 30 highest and 30 lowest levels.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier. A pipeline is not accepted.
    column : column name or index
        The column on the x axis. An index is accepted if the fit has no column names.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    by : column name or index, default=None
        A second column, with a curve for each of up to 12 levels, or for its 10th, 50th and 90th percentiles.
    prob : float, default=0.95
        The probability of the pointwise credible intervals.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If `classifier` is a pipeline.
    DataError
        If `column` or `by` is unknown, or if `by` equals `column` or has too many levels.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> bc.plot_probability(bc.LDA(inference="map").fit(X, y), 0).get_ylabel()
    'Probability of 1'
    """
    check_in_range("prob", prob, 0, 1)
    fit = _get_fit(classifier)
    schema, labels, class_indices = fit.schema, fit.schema.classes.tolist(), get_reported_classes(fit)
    plotted = [resolve_column_name(fit, name, schema.names) for name in ([column] if by is None else [column, by])]
    column, random_effects = plotted[0], _find_unplotted_effects(fit, plotted)
    x = np.arange(len(schema.levels[column])) if column in schema.levels else _make_grid(fit, column, _CURVE_GRID_SIZE)
    series = []
    for condition in [{}] if by is None else _list_conditions(fit, *plotted):
        curves = _compute_curves(fit, make_reference_rows(fit, {column: x} | condition, len(x)), random_effects, prob)
        text = format_condition(schema, condition)
        for index in class_indices:
            label = f"{text}, {labels[index]}" if text and len(class_indices) > 1 else text or labels[index]
            series.append(IntervalSeries(label, x, *curves[index]))
    title = f"Prediction with {100 * prob:g}% pointwise credible intervals" if fit.posterior else "Point estimate"
    title += _describe_unplotted_columns(fit, plotted, is_averaged=fit.posterior is not None)
    axis_label = "Probability" if schema.positive_index is None else f"Probability of {labels[schema.positive_index]}"
    if column in schema.levels:
        order = x if len(x) <= _MAX_UNSORTED_LEVELS else np.argsort(-series[0].y)
        if len(x) > _MAX_LEVELS:
            order = np.r_[order[: _MAX_LEVELS // 2], order[-_MAX_LEVELS // 2 :]]
            title += f"\nThe {len(order)} highest and lowest of {len(x):,} levels"
        levels = np.array([format_encoded_value(schema, column, code) for code in order], dtype=object)
        series = [IntervalSeries(curve.label, levels, *(values[order] for values in curve[2:])) for curve in series]
        ax = draw_forest(ax, series, title, axis_label, None)
        ax.set_xlim(left=0)
        return ax
    ax = draw_bands(ax, series, (title, column, axis_label))
    ax.set_ylim(min(1.15 * max(curve.upper.max() for curve in series), 1) * np.array([-0.04, 1.02]))
    format_feature_axis(ax.xaxis, schema.temporal.get(column))
    if fit.rows is not None:
        rug = schema.get_column(fit.rows, column)[:: compute_stride(len(fit.rows), _MAX_RUG_MARKS)]
        ax.vlines(rug, 0, 0.025, transform=ax.get_xaxis_transform(), color="0.3", linewidth=0.5, alpha=0.5)
    return ax


@with_progress("Plotting", get_progress_setting)
def plot_boundary(classifier: Classifier, columns: Any = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
    """Plot the decision boundary over two numeric columns, with the others at their mean or most frequent level.

    Group effects are 0. A grey band shows the posterior uncertainty of the boundary. `LDA` and `QDA` add an ellipse
    for each class.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier. A pipeline is not accepted.
    columns : sequence of two column names or indices, default=None
        The columns on the x and y axes; by default the numeric columns, if there are exactly two.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, a new figure is created.
    prob : float, default=0.95
        The probability of the boundary's pointwise credible band, and of each class's ellipse.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    UnavailableError
        If `classifier` is a pipeline.
    DataError
        If `columns` is not two distinct numeric columns of the fit.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[1, 2], [2, 1], [3, 3], [4, 2], [5, 4], [6, 1]], [0, 0, 1, 0, 1, 1]
    >>> bc.plot_boundary(bc.LDA(inference="map").fit(X, y)).get_title("left")
    'Decision boundary'
    """
    check_in_range("prob", prob, 0, 1)
    fit = _get_fit(classifier)
    schema, labels = fit.schema, fit.schema.classes.tolist()
    names = [
        resolve_column_name(fit, name, schema.names) for name in (schema.numeric_names if columns is None else columns)
    ]
    if len(set(names)) != 2 or any(name in schema.levels for name in names):
        raise DataError(
            f"A boundary needs two numeric columns. Pass columns=[a, b], from {format_values(schema.numeric_names)}."
        )
    fit = _remove_random_effects(fit, _find_unplotted_effects(fit, names))
    x, y = (_make_grid(fit, name, _BOUNDARY_GRID_SIZE, margin=0.08) for name in names)
    rows = make_reference_rows(fit, dict(zip(names, map(np.ravel, np.meshgrid(x, y)), strict=True)), len(x) * len(y))
    probabilities, disagreement_rate = fit.predict(rows, softmax), None
    if posterior := fit.posterior:
        stride = compute_stride(posterior.n_samples, _MAX_BOUNDARY_DRAWS)
        class_draws = posterior.compute_probability_draws(rows, stride=stride).argmax(1)
        disagreement_rate = (class_draws != probabilities.argmax(1)[:, None]).mean(1).reshape(len(y), len(x))
    points = [np.empty((0, 2))] * len(labels)
    if fit.rows is not None:
        sample = fit.rows[:: compute_stride(len(fit.rows), _MAX_SCATTER_POINTS)]
        coordinates = np.column_stack([schema.get_column(sample, name) for name in names])
        points = [coordinates[sample.labels == index] for index in range(len(labels))]
    ellipses = _compute_ellipses(fit, names, prob)
    regions = DecisionRegions(x, y, probabilities.reshape(len(y), len(x), -1), disagreement_rate, points, ellipses)
    title = "Decision boundary" + (f", with {100 * prob:g}% credible band" if posterior else "")
    title += _describe_unplotted_columns(fit, names, is_averaged=False)
    ax = draw_decision_regions(ax, regions, labels, get_interval_quantiles(prob)[0], (title, names[0], names[1]))
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        format_feature_axis(axis, schema.temporal.get(name))
    return ax


def _compute_ellipses(fit: Fit, names: list[Any], prob: float) -> list[Array]:
    """Return the `(vertex, 2)` ellipse that contains `prob` of each Gaussian class, or none for other models.

    Its squared Mahalanobis radius is -2 log(1 - prob), the chi-squared quantile with 2 degrees of freedom.
    """
    model = fit.model
    if not isinstance(model, DiscriminantModel) or not {str(name) for name in names} <= set(model.get_coords()["term"]):
        return []
    indices = [model.get_coords()["term"].index(str(name)) for name in names]
    variables = model.compute_reported_variables(get_parameter_draws(fit, _MAX_BOUNDARY_DRAWS))
    means = variables["mean"].values.mean(0)[:, indices]
    covariances = variables["covariance"].values.mean(0)[..., indices, :][..., indices]  # one for LDA, or one per class
    angles = np.linspace(0, 2 * np.pi, 120)
    circle = np.sqrt(-2 * np.log1p(-prob)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return list(means[:, None] + circle @ np.linalg.cholesky(covariances).mT)
