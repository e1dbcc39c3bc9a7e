"""A plot of the distributions of imputed and observed values."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..charts import style
from ..charts.style import Axes, Figure
from ..data.encoded import EncodedData
from ..evaluation.wrappers import apply_transformers, get_progress_setting, unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..families.base import take_labels
from ..inspection.effects import resolve_column_name
from ..inspection.reference_rows import (
    format_encoded_value,
    get_discrete_values,
)
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..utils.arrays import Array, log_softmax
from ..utils.progress import with_progress

type _WeightedValues = dict[str, tuple[Array, Array]]  # encoded values and their weights, by the label of the series

# All of these are empirical: they trade detail against legibility and run time.
_MAX_DEFAULT_PANELS, _PANELS_PER_ROW, _MAX_LEVELS = 12, 3, 12
_MAX_IMPUTED_ROWS, _MAX_OBSERVED_ROWS = 1000, 20_000


@with_progress("Plotting", get_progress_setting)
def plot_imputations(classifier: Any, X: Any = None, columns: Any = None) -> Figure:
    """Plot the distribution of each column's imputed values beside that of its observed values.

    A numeric column has two cumulative distribution functions, and a factor or a binary column has the proportions of
    up to 12 levels. They should agree if values are missing completely at random, and may differ otherwise.

    Parameters
    ----------
    classifier : estimator
        A fitted regression or `GAM`, or a pipeline that ends in one. The columns of a pipeline are those that reach its
        last step.
    X : DataFrame or array-like of shape (n_rows, n_columns), default=None
        Rows to impute from their other columns, as in prediction. By default the training rows, with their weights,
        which are imputed from their labels too.
    columns : column name or list of names, default=None
        The columns to plot. By default, the 12 with most missing values.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    UnavailableError
        If the classifier is not a regression or a `GAM`, or if `X` is None and the fit has no training rows.
    DataError
        If one of `columns` is unknown or has no value to impute, or if no column has one.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = [[1.0], [2.0], [np.nan], [4.0], [5.0], [6.0]]
    >>> classifier = bc.LogisticRegression(inference="map").fit(X, [0, 0, 1, 0, 1, 1])
    >>> bc.plot_imputations(classifier).axes[0].get_title("left")
    'x0: 1 of 6 missing'
    """
    estimator = unwrap_classifier(classifier)
    fit, schema = estimator.fit_, estimator.fit_.schema
    if not isinstance(fit.model, RegressionModel):
        raise UnavailableError(f"plot_imputations needs a regression or a GAM, not {type(estimator).__name__}.")
    rows = fit.require_rows("plot_imputations") if X is None else estimator.encode(apply_transformers(classifier, X))
    counts = {name: int(schema.mark_unobserved(rows, name).sum()) for name in schema.names}
    if columns is None:
        names = sorted(filter(counts.get, counts), key=lambda name: -counts[name])[:_MAX_DEFAULT_PANELS]
    else:
        requested = columns if isinstance(columns, list) else [columns]
        names = [resolve_column_name(fit, name, schema.names) for name in requested]
    if not names or not all(map(counts.get, names)):
        subject = next((f"Column {name!r} has no" for name in names if not counts[name]), "No column has a")
        raise DataError(f"{subject} missing value that the classifier imputes. Pass other columns, or another X.")

    row_count, panels_per_row = math.ceil(len(names) / _PANELS_PER_ROW), min(len(names), _PANELS_PER_ROW)
    figure = style.create_figure((0.6 + 3.6 * panels_per_row, 0.6 + 2.7 * row_count))
    for index, name in enumerate(names, 1):
        ax = style.prepare_axes(figure.add_subplot(row_count, panels_per_row, index), (0, 0))
        draw = _draw_distribution_functions if get_discrete_values(fit.model.statistics, name) is None else _draw_bars
        draw(ax, fit, name, _collect_values(fit, rows, name))
        title = style.format_label(f"{name}: {counts[name]:,} of {len(rows):,} missing", 40)
        ax.set_title(title, fontsize=10, loc="left")
    entries = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def _sample_indices(mask: Array, max_count: int) -> Array:
    return np.random.default_rng(0).permutation(np.flatnonzero(mask))[:max_count]


def _collect_values(fit: Fit, rows: EncodedData, name: Hashable) -> _WeightedValues:
    """Return samples of the observed and of the imputed values of column `name`, given any labels of `rows`."""
    is_missing = fit.schema.mark_unobserved(rows, name)
    observed, incomplete = (
        _sample_indices(~is_missing, _MAX_OBSERVED_ROWS),
        _sample_indices(is_missing, _MAX_IMPUTED_ROWS),
    )
    model = fit.get_model_for(rows)
    assert isinstance(model, RegressionModel)
    imputations = model.design.impute_rows(rows[incomplete])
    if rows.y is not None:
        log_proba = log_softmax(fit.predict(imputations.rows).T, axis=0)
        log_likelihoods = take_labels(log_proba[None], imputations.rows.labels)[0]
        is_conditioned = model.design.locate_group_rows(rows[incomplete]) >= 0  # on all labels of the row's group
        imputations = imputations.reweight(np.where(is_conditioned[imputations.sources], 0, log_likelihoods))
    return {
        "observed": (fit.schema.get_column(rows, name)[observed], rows.weights[observed]),
        "imputed": (
            fit.schema.get_column(imputations.rows, name),
            imputations.probabilities * rows.weights[incomplete][imputations.sources],
        ),
    }


def _draw_distribution_functions(ax: Axes, fit: Fit, name: Hashable, series: _WeightedValues) -> None:
    for index, (label, (values, weights)) in enumerate(series.items()):
        if len(values):
            ax.ecdf(values, weights, label=label, color=style.get_color(index), linestyle=style.get_line_style(index))
    ax.set_ylabel("Cumulative proportion")
    style.format_feature_axis(ax.xaxis, fit.schema.temporal.get(name))


def _draw_bars(ax: Axes, fit: Fit, name: Hashable, series: _WeightedValues) -> None:
    """Draw the proportions of the `_MAX_LEVELS` most frequent values of a discrete column, in their order."""
    levels = np.array(get_discrete_values(fit.model.statistics, name))
    proportions = np.zeros((len(series), len(levels)))
    for totals, (values, weights) in zip(proportions, series.values(), strict=True):
        is_known = np.isin(values, levels)
        np.add.at(totals, np.searchsorted(levels, values[is_known]), weights[is_known] / (weights.sum() or 1))
    plotted = np.sort(np.argsort(-proportions.max(0), kind="stable")[:_MAX_LEVELS])
    positions = np.arange(len(plotted))
    for index, label in enumerate(series):
        ax.barh(
            positions + 0.4 * index - 0.2, proportions[index, plotted], 0.4, label=label, color=style.get_color(index)
        )
    labels = (format_encoded_value(fit.schema, name, level) for level in levels[plotted])
    ax.set_yticks(positions, [style.format_label(label, 20, 1) for label in labels])
    ax.invert_yaxis()
    ax.set_xlabel("Proportion")
