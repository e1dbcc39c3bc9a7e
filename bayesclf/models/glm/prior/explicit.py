"""The estimator's parameter `priors`: convert distributions of the rows of `summary` to the units of the design."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....data.schema import Schema
from ....design.design import Design
from ....design.terms.random_effect import SD_PRIOR_SCALE, RandomEffectTerm
from ....exceptions import DataError
from ....families.base import Family
from ....priors.base import CoefficientPrior, HierarchicalPrior
from ....priors.fixed import LaplacePrior, StudentTPrior
from ....priors.hyperpriors import Exponential, Gamma, HalfCauchy, HalfNormal, HalfStudentT, ScaleHyperprior
from ....priors.lkj import RandomEffectPrior
from ....priors.specification import DISTRIBUTIONS, Prior
from ....utils.arrays import Array
from ....utils.formatting import format_values
from ....utils.parameters import Role
from ....utils.validation import check_in_range
from .joint import JointPrior

_MAX_LISTED_KEYS = 10  # of each kind, in an error


class ColumnPrior(NamedTuple):
    """The user's `distribution` for one design column, with its `location` and `scale` in the design's units."""

    distribution: Prior
    location: float
    scale: float


class ScaleRow(NamedTuple):
    """A scale in `summary`: the hyperparameter `name` of the component at `component_index`, divided by `unit`."""

    component_index: int
    name: str
    unit: float


def parse_priors(priors: Any) -> dict[Any, Prior]:
    """Validate the parameter `priors`, and convert each pair `(mean, sd)` to a normal `Prior`."""
    if not isinstance(priors, Mapping | None):
        raise ValueError(f"priors={priors!r} is not a mapping. Use priors={{column: (mean, sd)}}.")
    return {
        key: value if isinstance(value, Prior) else _parse_pair(key, value) for key, value in (priors or {}).items()
    }


def _parse_pair(key: Any, pair: Any) -> Prior:
    if np.shape(pair) != (2,):
        raise ValueError(f"priors[{key!r}] is {pair!r}, but must be a bayesclf.Prior or a pair (mean, sd).")
    check_in_range(f"the mean in priors[{key!r}]", pair[0], -np.inf, np.inf)
    check_in_range(f"the sd in priors[{key!r}]", pair[1], 0, np.inf)
    return Prior("Normal", mu=pair[0], sigma=pair[1])


def _check_support(key: Any, distribution: Prior, role: Role) -> None:
    """Raise `ValueError` unless `distribution` suits the row `key` of `summary`, which has `role`."""
    if distribution.role is not role:
        names = [name for name, (supported_role, _) in DISTRIBUTIONS.items() if supported_role is role]
        raise ValueError(
            f"priors[{key!r}] is {distribution!r}, a distribution for a {distribution.role}, but {key!r} is a {role}. "
            f"Use a Prior with the name {format_values(names)}."
        )


# Coefficients


def mark_explicit_features(priors: Mapping[Any, Prior], schema: Schema) -> Array:
    """Return a mask of the features whose coefficients a key of `priors` refers to, by name, index or level."""
    keys = [key for key, distribution in priors.items() if distribution.role is Role.COEFFICIENT]
    is_explicit = [
        any(key == name or (not schema.has_names and key == index) or _has_level_of(key, name) for key in keys)
        for index, name in enumerate(schema.names)
    ]
    return np.array(is_explicit, dtype=bool)


def _has_level_of(key: Any, name: Any) -> bool:
    """Return whether the term `key`, or a factor of that product, is a level of the feature `name`."""
    return str(key).startswith(f"{name}[") or any(f"{separator}{name}[" in str(key) for separator in ":*")


def resolve_coefficient_priors(
    priors: Mapping[Any, Prior], design: Design, family: Family
) -> tuple[dict[int, ColumnPrior], dict[Any, Prior]]:
    """Return the prior of each design column that `priors` names, and the entries that name no column.

    The key of one coefficient takes precedence over that of its feature, whatever their order in `priors`.
    """
    sign = family.get_sign(design.statistics.schema)  # from the event's log-odds to the linear predictor
    by_column, other_entries, column_names = {}, {}, set(design.column_names)
    for key, distribution in sorted(priors.items(), key=lambda entry: entry[0] in column_names):
        if (columns := _find_columns(design, key)) is None:
            other_entries[key] = distribution
            continue
        if (columns < design.n_dense).all() and not design.inverse_scales[columns].all():
            raise DataError(
                f"priors has the key {key!r}, which is constant and has no coefficient. Remove it from priors."
            )
        _check_support(key, distribution, Role.COEFFICIENT)
        *_, location, scale = distribution.values
        if family.n_classes > 2 and location != 0:
            raise ValueError(
                f"priors[{key!r}] has mean {location:g}, but the sign of a coefficient is undefined with "
                f"{family.n_classes} classes. Use a mean of 0; the sd then applies to each difference between two "
                "classes."
            )
        if family.n_classes > 2 and distribution.name == "Laplace":
            raise ValueError(
                f"priors[{key!r}] is a Laplace distribution, which requires two classes or ordered ones, but y has "
                f"{family.n_classes}. Use 'Normal', 'StudentT' or 'Cauchy'."
            )
        for column, inverse_scale in zip(columns.tolist(), design.inverse_scales[columns], strict=True):
            by_column[column] = ColumnPrior(distribution, sign * location / inverse_scale, scale / inverse_scale)
    return by_column, other_entries


def _find_columns(design: Design, key: Any) -> Array | None:
    """Return the design columns that `key`, a key of `priors`, refers to; None if it is not a feature or a term."""
    schema, names = design.statistics.schema, design.column_names
    if key in names and key in design.reported_names[not design.has_intercept :]:
        columns = np.array([names.index(key)])
    elif key in schema.names or (not schema.has_names and key in range(len(schema.names))):
        feature = schema.names.index(key) if key in schema.names else key
        columns = 1 + np.flatnonzero(schema.source_column[design.linear_term.encoded_indices] == feature)
    elif level_columns := [index for index in design.level_intercept_columns if names[index].startswith(f"{key}[")]:
        columns = np.array(level_columns)
    else:
        return None
    return columns


def scale_constant_columns(design: Design, priors: Mapping[Any, Prior]) -> Design:
    """Give a scale of 1 to each constant main effect that `priors` names, so that its posterior is its prior."""
    linear_term = design.linear_term
    named_columns = [columns for key in priors if (columns := _find_columns(design, key)) is not None]
    is_named = np.isin(1 + np.arange(len(linear_term)), np.r_[:0, *named_columns])
    if not (is_constant := is_named & (linear_term.inverse_scales == 0)).any():
        return design
    linear_term = replace(linear_term, inverse_scales=linear_term.inverse_scales + is_constant)
    return replace(design, terms=(linear_term, *design.terms[1:]))


def build_non_normal_priors(by_column: Mapping[int, ColumnPrior]) -> list[CoefficientPrior]:
    """Return one prior with mean 0 for the Laplace columns, and one for the Student-t columns of each `nu`."""
    columns_by_dof = defaultdict(list)
    for column, (distribution, *_) in sorted(by_column.items()):
        dof = None if distribution.name == "Laplace" else distribution.parameters.get("nu", 1.0)
        columns_by_dof[dof].append(column)
    priors: list[CoefficientPrior] = []
    for dof, columns in columns_by_dof.items():
        arguments = np.array(columns), np.array([by_column[column].scale for column in columns])
        priors.append(
            LaplacePrior(*arguments)
            if dof is None
            else StudentTPrior(*arguments, dof=dof, name=f"beta_student_t({dof!r})", is_explicit=True)
        )
    return priors


# Scales and correlations


def uncentre_random_effects(
    design: Design, priors: dict[Any, Prior], link_unit: float
) -> tuple[Design, dict[Any, Prior]]:
    """Stop centring the slopes of each group term whose intercept's sd or correlations are keys of `priors`.

    Those rows of `summary` refer to covariates of 0, and are then the hyperparameters themselves. If `priors` omits
    the intercept's sd, the result adds the scale that the default priors imply at 0. `link_unit` is `Link.unit`.
    """
    terms, defaults = list(design.terms), {}
    for index, term in enumerate(terms):
        if not (isinstance(term, RandomEffectTerm) and term.centres.any()):
            continue
        if priors.keys() & {term.sd_labels[0], *term.correlation_labels}:
            scale = link_unit * SD_PRIOR_SCALE * np.linalg.norm(term.original_scale_matrix[0])
            defaults[term.sd_labels[0]] = Prior("HalfNormal", sigma=float(scale))
            terms[index] = replace(term, centres=np.zeros_like(term.centres))
    return (replace(design, terms=tuple(terms)) if defaults else design), defaults | priors


def list_scale_rows(prior: JointPrior, design: Design) -> dict[str, ScaleRow]:
    """Return the scales of `prior` by their labels in `summary`."""
    effects = {
        name: (label, unit)
        for term in design.random_effects
        for name, label, unit in zip(term.scale_names, term.sd_labels, term.scales.tolist(), strict=True)
    }
    rows = {}
    for index, component in enumerate(prior.components):
        for name in component.hyperpriors if isinstance(component, HierarchicalPrior) else ():
            label, unit = effects.get(name, (name, 1.0))
            rows[label] = ScaleRow(index, name, unit)
    return rows


def has_prior_key(prior: JointPrior, design: Design, key: Any) -> bool:
    """Return whether `key`, a key of `priors`, names a coefficient, a scale or a correlation of a model."""
    is_correlation = any(key in term.correlation_labels for term in design.random_effects)
    return _find_columns(design, key) is not None or key in list_scale_rows(prior, design) or is_correlation


def set_hyperpriors(
    prior: JointPrior, design: Design, priors: Mapping[Any, Prior], cut_labels: list[str]
) -> JointPrior:
    """Return `prior` with the scales' and correlations' distributions in `priors`. Any other key is an error.

    The error lists the valid keys, which include the cut points in `cut_labels`.
    """
    scale_rows, components = list_scale_rows(prior, design), list[Any](prior.components)
    correlation_terms = {label: term for term in design.random_effects for label in term.correlation_labels}
    for key, distribution in priors.items():
        if key in scale_rows:
            _check_support(key, distribution, Role.SCALE)
            index, name, unit = scale_rows[key]
            components[index] = components[index].with_hyperprior(
                name, _to_hyperprior(distribution).multiply_scale(unit)
            )
        elif key in correlation_terms:
            _check_support(key, distribution, Role.CORRELATION)
            term = correlation_terms[key]
            for label in term.correlation_labels:
                if priors.get(label, distribution) != distribution:
                    raise ValueError(
                        f"priors[{key!r}] and priors[{label!r}] differ, but an LKJ prior applies to all correlations "
                        "of a group term. Remove one of them."
                    )
            for label in term.sd_labels:
                index = scale_rows[label].component_index
                components[index] = _set_lkj_shape(components[index], distribution.parameters["eta"])
        else:
            raise _make_key_error(
                key, design.reported_names[not design.has_intercept :], cut_labels, [*scale_rows, *correlation_terms]
            )
    return replace(prior, components=tuple(components))


def _set_lkj_shape(prior: RandomEffectPrior, eta: float) -> RandomEffectPrior:
    return replace(prior, correlation_hyperprior=replace(prior.correlation_hyperprior, eta=eta))


def _to_hyperprior(distribution: Prior) -> ScaleHyperprior:
    match distribution.name, distribution.values:
        case "HalfStudentT", (dof, scale):
            return HalfStudentT(scale, dof)
        case "HalfCauchy", (scale,):
            return HalfCauchy(scale)
        case "Exponential", (rate,):
            return Exponential(1 / rate)
        case "Gamma", (shape, rate):
            return Gamma(shape / rate, shape)
    return HalfNormal(*distribution.values)


def _make_key_error(key: Any, *valid_keys: list[str]) -> DataError:
    choices = ", or ".join(format_values(keys, _MAX_LISTED_KEYS) for keys in valid_keys if keys)
    may_be_group_effect = "|" in str(key) and "(" not in str(key)
    hint = " A group's effect takes no prior of its own." if may_be_group_effect else ""
    return DataError(
        f"priors has the key {key!r}, which is not a column, a term, a cut point or a scale of this model. "
        f"Use one of {choices}.{hint}"
    )
