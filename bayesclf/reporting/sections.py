"""The tables and plots of each section of the report."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ..data.labels import Labels
from ..data.table import take_rows
from ..estimators.base import Classifier
from ..estimators.gam import GAM
from ..estimators.mixins import LinearMixin
from ..evaluation.evaluate import EvaluationResult
from ..evaluation.evaluation_data import get_sample_weight
from ..evaluation.metrics.registry import MetricTable, get_metric
from ..evaluation.results.binary import BinaryEvaluation
from ..evaluation.results.multiclass import OrdinalEvaluation
from ..evaluation.results.subgroups import Subgroups
from ..evaluation.wrappers import unwrap_classifier
from ..exceptions import DataError, LimitError, UnavailableError
from ..inspection.effects import convert_to_frame, effects, select_contrast_values
from ..inspection.joint_tests import compute_joint_tests
from ..inspection.row_counts import RowCounter
from ..inspection.sparse_input import vectorise_documents
from ..inspection.term_contrasts import select_coefficients, summarise_terms
from ..models.glm.model import RegressionModel
from ..plotting.additive import plot_gam
from ..plotting.evaluation import plot_calibration, plot_roc
from ..plotting.inspection import plot_effects
from ..plotting.terms import draw_group_effects, draw_smooth, draw_terms, has_odds_ratios
from ..results.fit import Fit
from ..results.term_order import order_summary_rows
from ..results.term_tables import summarise_group_effects, summarise_smooths
from ..utils.arrays import Array
from . import privacy
from .regression_table import format_tail_probability
from .text import describe_estimates, describe_odds_ratios

type Tables = dict[str, pd.DataFrame]  # by caption
type Plots = dict[str, Callable[[], Any]]  # functions that return axes or a figure, by the image's alternative text

# All of these are empirical: they trade completeness against run time and legibility.
MAX_EFFECT_ROWS = 500
_MAX_EFFECT_COLUMNS, _MAX_PLOTTED_CLASSES, _MAX_FOREST_ROWS = 100, 20, 60


@dataclass(frozen=True)
class Section:
    """The content of one section of the page. Plots are drawn only when the template shows them."""

    tables: Tables = field(default_factory=dict)
    plots: Plots = field(default_factory=dict)


def _format_intervals(table: pd.DataFrame) -> pd.Series:
    """Format each row as "estimate (lower to upper)", with enough digits to distinguish the three numbers."""

    def format_row(row: Array) -> str:
        digits = next((count for count in range(3, 8) if len({f"{x:.{count}g}" for x in row}) == len(set(row))), 7)
        return ("{}" if len(row) == 1 else "{} ({} to {})").format(*(f"{x:.{digits}g}" for x in row))

    return pd.Series(
        list(map(format_row, table.filter(["estimate", "lower", "upper"]).to_numpy())), table.index, object
    )


def _tabulate_metrics(result: EvaluationResult, table_name: MetricTable) -> Tables:
    labels = {metric.name: metric.label for metric in result.list_metrics(table_name)}
    intervals = _format_intervals(result.summary().loc[list(labels)])
    return {"": intervals.set_axis(list(labels.values())).to_frame("estimate (interval)")}


def build_key_metrics(result: EvaluationResult) -> Section:
    """Return the main metrics and the ROC curve."""
    has_roc = np.count_nonzero(result.counts) > 1 and len(result.classes) <= _MAX_PLOTTED_CLASSES
    return Section(
        _tabulate_metrics(result, "key_metrics"), {"ROC curve": partial(plot_roc, result)} if has_roc else {}
    )


def build_calibration(result: EvaluationResult) -> Section:
    """Return the calibration metrics and curves; with more than two classes, for each class or cut point."""
    if isinstance(result, BinaryEvaluation):
        plots: Plots = {"Calibration": result.calibration.plot, "Decision curve": result.net_benefit.plot}
        return Section(_tabulate_metrics(result, "calibration"), plots)
    if len(result.classes) > _MAX_PLOTTED_CLASSES:
        return Section()
    is_ordinal = isinstance(result, OrdinalEvaluation)
    binary_results = list((result.at_least if is_ordinal else result.per_class).values())
    metrics = [get_metric("auc"), *binary_results[0].list_metrics("calibration")]
    table = pd.DataFrame(
        [[f"{binary.estimate_metric(metric.name):.3f}" for metric in metrics] for binary in binary_results],
        pd.Index([binary.positive for binary in binary_results], tupleize_cols=False),
        [metric.label for metric in metrics],
    )
    plots = {"Calibration": partial(plot_calibration, result)} if np.count_nonzero(result.counts) > 1 else {}
    return Section({"Each cut point:" if is_ordinal else "Each class against the rest:": table}, plots)


def build_subgroups(evaluation: EvaluationResult | Subgroups) -> Section:
    """Return the overview of the subgroups that have at least `MIN_ROWS` rows, captioned by their notes."""
    if not isinstance(evaluation, Subgroups):
        return Section()
    large = {level: result for level, result in evaluation.items() if result.weighting.rows >= privacy.MIN_ROWS}
    subgroups = replace(evaluation, evaluations=large)
    return Section(
        {" ".join(subgroups.notes): subgroups.overview().rename(columns=lambda name: name.replace("_", " "))}
    )


def build_metrics(result: EvaluationResult) -> Section:
    """Return all metrics, with the curves that no other section shows."""
    plots: Plots = {}
    if isinstance(result, BinaryEvaluation):
        plots |= {"Precision-recall curve": result.precision_recall.plot} if result.counts.all() else {}
        plots["Error rates by threshold"] = result.thresholds.plot
    plots |= {"Confusion matrix": result.plot_confusion} if len(result.classes) <= _MAX_PLOTTED_CLASSES else {}
    return Section({"": result.summary()}, plots)


def build_effects(classifier: Any, counter: RowCounter, X: Any, labels: Labels, prob: float) -> Section:
    """Return the average effects over a sample of `X`, between the quartiles of all of `X`, without rare levels."""
    fit = unwrap_classifier(classifier).fit_
    if len(fit.schema.names) > _MAX_EFFECT_COLUMNS or len(fit.schema.classes) > _MAX_PLOTTED_CLASSES:
        return Section()
    classifier, X = vectorise_documents(classifier, X, sparse_only=True)
    weight, tables = get_sample_weight(labels), []
    sample = np.sort(np.random.default_rng(0).permutation(len(weight))[:MAX_EFFECT_ROWS])
    compute_effects = partial(effects, classifier, take_rows(X, sample), prob=prob, sample_weight=weight[sample])
    with suppress(LimitError):  # the draws exceed the memory limit
        frame = convert_to_frame(classifier, X)
        for name, values in select_contrast_values(classifier, frame, weight).items():
            values = privacy.filter_effect_values(
                counter, frame[name], values, in_pipeline=not isinstance(classifier, Classifier)
            )
            if len(values) > 1:
                with suppress(DataError):  # a transform is undefined at these values
                    table = compute_effects([name], values=values)
                    tables.append(table[~privacy.mark_rare_outcomes(fit, counter, table.index)])
    if not any(map(len, tables)):
        return Section()
    table = pd.concat(tables)
    formatted = pd.DataFrame(
        {"from": table["before"], "to": table["after"], "change (interval)": _format_intervals(table)}
    )
    omission = f". Interval: {table.attrs['interval']}" if "interval" in table.attrs else ""
    return Section(
        {f"Average effects on the probability{omission}": formatted}, {"Average effects": partial(plot_effects, table)}
    )


def build_coefficients(
    estimator: Classifier, counter: RowCounter, summary: pd.DataFrame, is_withheld: Array, prob: float
) -> Section:
    """Return a forest plot of a linear classifier's terms and, under the logit link, a table of odds ratios."""
    if not isinstance(estimator, LinearMixin):
        return Section()
    fit, odds = estimator.fit_, has_odds_ratios(estimator)
    coefficients = select_coefficients(fit, summary, ~is_withheld)
    terms = summarise_terms(fit, coefficients, prob, counter)
    terms = terms[~privacy.mark_rare_outcomes(fit, counter, terms.index)]
    draw = partial(draw_terms, fit, terms, None, prob, odds=odds, per="iqr")
    plots: Plots = {"Estimates with their intervals": draw} if 0 < len(terms) <= _MAX_FOREST_ROWS else {}
    if not odds or not isinstance(model := fit.model, RegressionModel):
        return Section(plots=plots)
    pooled_names = [name for factor in model.design.pooled_factors for name in factor.column_names]
    terms = terms[~terms.index.get_level_values("term").isin(pooled_names)]
    if not len(terms):
        return Section()
    is_rescaled = terms["change"].str.startswith("per ")
    is_level = terms["change"].str.startswith("vs ") | (terms["change"] == "")
    per_unit = coefficients.filter(["estimate", "lower", "upper"]).reindex(terms.index)
    with np.errstate(over="ignore"):
        unit_ratios, ratios = (_format_intervals(np.exp(table[per_unit.columns])) for table in (per_unit, terms))
    columns = {
        "per unit, or for the level": np.select([is_rescaled, is_level], [unit_ratios, ratios], ""),
        "per interquartile range": np.where(is_level, "", ratios),
        "range, or reference": terms["change"].str.replace(r"^(per|vs) ", "", regex=True).to_numpy(),
    }
    columns |= {"at": terms["condition"].to_numpy()} if terms["condition"].any() else {}
    return Section({describe_odds_ratios(model): pd.DataFrame(columns, terms.index)}, plots)


def build_joint_tests(estimator: Classifier, is_withheld: Array) -> Section:
    """Return the test of each term that no withheld estimate enters, if the fit has such tests."""
    if len(estimator.fit_.schema.names) > _MAX_EFFECT_COLUMNS:
        return Section()
    try:
        table = compute_joint_tests(estimator)
    except UnavailableError, LimitError:
        return Section()
    table = table.drop(privacy.list_withheld_tests(estimator.fit_, is_withheld)).dropna()
    table[table.columns[-1]] = table.iloc[:, -1].map(format_tail_probability)
    caption = "Each term as a whole, by Wald's test of type II, which supposes that any term containing it is 0."
    if estimator.fit_.posterior:
        caption += " The contour probability is the posterior mass outside the contour through 0."
    return Section({caption: table.rename(columns=lambda name: name.replace("_", " "))} if len(table) else {})


def build_term_plots(estimator: Classifier, counter: RowCounter, prob: float) -> Section:
    """Return plots of smooths and unlabelled group effects, without rare levels, rare classes or small groups."""
    fit = estimator.fit_
    if not isinstance(model := fit.model, RegressionModel) or privacy.has_rare_binary_class(counter):
        return Section()
    if isinstance(estimator, GAM):
        return Section(plots={"Main effects": partial(plot_gam, estimator, prob=prob, fewest_rows=counter.min_rows)})
    plots: Plots = {}
    if model.design.splines:
        curves = summarise_smooths(fit, model, prob)
        is_rare = privacy.mark_rare_level_names(counter, curves.index.get_level_values("smooth"))
        curves = curves[~(is_rare | privacy.mark_rare_outcomes(fit, counter, curves.index))]
        plots |= {name: partial(draw_smooth, fit, curves, name, None, prob) for name in model.design.splines}
    group_effects = summarise_group_effects(fit, model, prob) if model.design.random_effects else pd.DataFrame()
    for term in model.design.random_effects:
        is_large = group_effects.index.get_level_values("group").isin(privacy.list_large_groups(counter, term))
        table = group_effects[is_large & ~privacy.mark_rare_outcomes(fit, counter, group_effects.index)]
        names = [f"{effect}|{term.name}" for effect in term.effect_names]
        plots |= {
            name: partial(draw_group_effects, model, table, name, None, prob, named=False)
            for name in compress(names, ~privacy.mark_rare_level_names(counter, names))
            if name in table.index.unique("effect")
        }
    return Section(plots=plots)


def build_estimates(
    fit: Fit, counter: RowCounter, summary: pd.DataFrame, is_withheld: Array, effect_tables: Tables
) -> Section:
    """Return the rows of `summary` that are not withheld, with `effect_tables` before the hyperparameters."""
    is_hyperparameter = fit.parameter_table.is_hyperparameter
    order = order_summary_rows(fit, summary["estimate"])
    tables = {describe_estimates(fit): summary.iloc[order[(~is_hyperparameter & ~is_withheld)[order]]], **effect_tables}
    hyperparameters = summary.set_axis(summary.index.get_level_values("term"))[is_hyperparameter]
    hyperparameters = hyperparameters[~privacy.mark_rare_level_names(counter, map(str, hyperparameters.index))]
    if len(hyperparameters) and isinstance(fit.model, RegressionModel):
        tables[f"Hyperparameters of the prior, on the {fit.model.link.scale_name} scale"] = hyperparameters
    return Section(tables)
