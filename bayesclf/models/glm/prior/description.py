"""A regression's prior in the user's units: as the table of `describe_priors`, and as sentences for the report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....design.design import Design
from ....design.terms.auxiliary import AuxiliaryTerm, CutPointIncrements, ProjectionCoefficients
from ....design.terms.polynomial import PolynomialTerm
from ....priors.base import CoefficientPrior
from ....priors.lkj import RandomEffectPrior
from ....priors.specification import format_distribution
from ....utils.arrays import Array
from .builder import find_reported_columns
from .explicit import list_scale_rows
from .joint import JointPrior

_SUMMARY_ROW = "its row of summary"
_AT_COVARIATE_MEANS = "at the means of the columns with slopes"


class PriorRow(NamedTuple):
    """A row of `describe_priors`."""

    term: str
    prior: str
    applies_to: str


def _iterate_column_priors(prior: JointPrior, design: Design, sign: int) -> Iterator[tuple[int, CoefficientPrior, str]]:
    """Yield each intercept, reported or auxiliary column, its prior, and its distribution per original unit."""
    units = design.inverse_scales
    auxiliaries = [np.r_[span] for term, span in design.dense_slices if isinstance(term, AuxiliaryTerm)]
    is_listed = np.isin(np.arange(len(design)), np.r_[0, find_reported_columns(design), *auxiliaries])
    is_listed[0] = design.has_intercept
    if prior.cut_points is not None:
        is_listed[prior.cut_points.replaced_prior.columns] = False
    means = sign * (prior.mean - prior.decouple(np.zeros(len(design))))
    for component in prior.all_priors:
        for column in component.columns[is_listed[component.columns]].tolist():
            scale = _format_scale(component, units[column], prior.scale[column])
            text = component.format_coefficient(means[column] * units[column], scale)
            yield column, component, text if units[column] else "0"


def _format_scale(component: CoefficientPrior, unit: float, fixed_scale: float) -> float | str:
    """Return `unit` times the scale of `component`: a number, or the text of a multiple of its hyperparameter."""
    if not component.hyperparameter_names:
        return unit * fixed_scale
    return f"{unit:.4g} * {component.name}".removeprefix("1 * ")


def _is_explicit(prior: JointPrior, component: CoefficientPrior) -> bool:
    return component.is_explicit or component is prior.normal_prior


def _find_centred_levels(prior: JointPrior, design: Design) -> Array:
    """Return the intercepts of `0 + g` whose priors apply at the other columns' centres, not to their summary rows."""
    return np.setdiff1d(design.level_intercept_columns, prior.coupling.targets if prior.coupling else [])


def _list_coefficient_rows(prior: JointPrior, design: Design, sign: int) -> list[PriorRow]:
    """Return a row for each column of `_iterate_column_priors`, which says how it differs from that of `summary`."""
    names, reported_columns = design.column_names, {0, *find_reported_columns(design)}
    has_projections = any(isinstance(term, ProjectionCoefficients) for term in design.terms)
    has_every_level = set(1 + np.flatnonzero(design.linear_term.reference_indices >= 0))
    in_products: set[Any] = set()
    centred_levels = _find_centred_levels(prior, design)
    cut_point_subjects = {}
    for term, span in design.dense_slices:
        if isinstance(term, CutPointIncrements):
            cut_point_subjects[0] = "minus the weighted mean of the cut points, with all columns centred"
            for number, column in enumerate(range(span.start, span.stop), 1):
                cut_point_subjects[column] = f"the log of the difference between cut points {number + 1} and {number}"
        if isinstance(term, PolynomialTerm):
            in_products.update(1 + term.pairs.ravel())
            has_every_level.update(span.start + np.flatnonzero(np.isin(1 + term.pairs, list(has_every_level)).any(0)))
    rows = []
    for column, component, text in sorted(_iterate_column_priors(prior, design, sign), key=lambda entry: entry[0]):
        is_explicit = _is_explicit(prior, component)
        differences = {
            "with all columns centred": column == 0,
            "with the other columns centred": column in centred_levels,
            "before the reference level is subtracted": column in has_every_level,
            "with the other factors of its products centred": column in in_products
            and not (is_explicit and design.frame),
            "net of the exposure's projection": has_projections and not is_explicit,
        }
        difference = " and ".join(phrase for phrase, applies in differences.items() if applies)
        subject = f"the coefficient {difference}" if difference else _SUMMARY_ROW
        subject = subject if column in reported_columns else "an auxiliary parameter"
        rows.append(PriorRow(names[column], text, cut_point_subjects.get(column, subject)))
    return rows


def _list_block_rows(prior: JointPrior, design: Design) -> list[PriorRow]:
    """Return a row for each term whose coefficients have one distribution: a pooled factor, or a basis expansion."""
    rows = []
    for term, span in design.term_slices:
        if isinstance(term, AuxiliaryTerm) or (term.reported_names and not term.is_indexed):
            continue
        for component in prior.all_priors:
            columns = component.columns[(span.start <= component.columns) & (component.columns < span.stop)]
            if len(columns) and not isinstance(component, RandomEffectPrior):
                text = component.format_coefficient(0, _format_scale(component, 1, prior.scale[columns[0]]))
                subject = "the effect of each level" if term.is_indexed else "the coefficient of each basis function"
                rows.append(PriorRow(term.name, text, subject))
    return rows


def _list_cut_point_rows(prior: JointPrior) -> list[PriorRow]:
    """Return a row for each cut point that is a key of `priors`."""
    distributions = prior.cut_points.distributions if prior.cut_points else {}
    subject = _SUMMARY_ROW + ", given that the cut points ascend" * (len(distributions) > 1)
    return [
        PriorRow(label, format_distribution(distribution.name, distribution.parameters), subject)
        for label, distribution in distributions.items()
    ]


def list_prior_rows(prior: JointPrior, design: Design, sign: int) -> list[PriorRow]:
    """Return every prior in original units. `sign` converts the linear predictor to the event's."""
    rows = [
        *_list_cut_point_rows(prior),
        *_list_coefficient_rows(prior, design, sign),
        *_list_block_rows(prior, design),
    ]
    components: tuple[Any, ...] = prior.components
    scale_rows, centred_labels, correlation_rows = list_scale_rows(prior, design), set(), []
    for term in design.random_effects:
        if term.centres.any():
            centred_labels |= {term.sd_labels[0], *term.correlation_labels}
        for effect, label in zip(term.effect_names, term.sd_labels, strict=True):
            component = components[scale_rows[label].component_index]
            subject = f"the effect of each group{f' {_AT_COVARIATE_MEANS}' if label in centred_labels else ''}"
            rows.append(PriorRow(f"{effect}|{term.name}", component.format_coefficient(0, label), subject))
        correlation_rows += [(label, component.correlation_hyperprior) for label in term.correlation_labels]
    hyperprior_rows = [
        (label, components[index].hyperpriors[name].multiply_scale(1 / unit))
        for label, (index, name, unit) in scale_rows.items()
    ]
    return rows + [
        PriorRow(
            label,
            hyperprior.describe(),
            f"its value {_AT_COVARIATE_MEANS}" if label in centred_labels else _SUMMARY_ROW,
        )
        for label, hyperprior in (*hyperprior_rows, *correlation_rows)
    ]


def _to_original_units(prior: JointPrior, design: Design) -> list[CoefficientPrior]:
    """Return the components of `prior`, with the hyperpriors and subjects of random slopes in original units."""
    components, scale_rows = list[Any](prior.components), list_scale_rows(prior, design)
    for term in design.random_effects:
        for effect, label in zip(term.effect_names, term.sd_labels, strict=True):
            index, _, unit = scale_rows[label]
            intercept_suffix = f", {_AT_COVARIATE_MEANS}," if term.centres.any() else ""
            components[index] = replace(
                components[index],
                hyperprior=components[index].hyperprior.multiply_scale(1 / unit),
                subject=components[index].subject + (intercept_suffix if effect == "1" else ", per original unit,"),
            )
    return components


def describe_prior(prior: JointPrior, design: Design, sign: int) -> str:
    """State every prior in sentences, of which the last is the intercept's or the cut points'."""
    sentences = [f"The prior was {prior.name!r}."] if prior.name in ("weak", "shrinkage") else []
    defaults = [component for component in _to_original_units(prior, design) if not component.is_explicit]
    sentences += [f"{component.subject} have {component.describe()}." for component in defaults]
    if defaults:
        sentences.append(f"Unless stated otherwise, priors apply {design.linear_term.scale_description}.")
    names, reported_names = design.column_names, set(design.reported_names)
    explicit = {
        column: text
        for column, component, text in _iterate_column_priors(prior, design, sign)
        if _is_explicit(prior, component) and names[column] in reported_names
    }
    intercept = f"The intercept, with all columns centred, has a {explicit.pop(0, '')} prior."
    if cut_points := [f"{row.term} ~ {row.prior}" for row in _list_cut_point_rows(prior)]:
        subject = "The cut points, at features of 0 and restricted to ascending order,"
        intercept = f"{subject} have the priors {', '.join(cut_points)}."
    centred_levels = _find_centred_levels(prior, design)
    for column, text in sorted(explicit.items()):
        condition = "with the other columns centred" if column in centred_levels else "on its original scale"
        sentences.append(f"{names[column]} has a {text} prior, {condition}.")
    if any(isinstance(term, ProjectionCoefficients) for term in design.terms):
        sentences.append(
            "The other coefficients are not shrunk along the exposure's linear projection on their columns."
        )
    return " ".join([*sentences, intercept if design.has_intercept else "There is no common intercept."])
