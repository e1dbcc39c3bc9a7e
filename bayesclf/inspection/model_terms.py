"""Group a regression's coefficients by the term that they belong to: a column, a whole factor or an interaction."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ..design.terms.polynomial import PolynomialTerm
from ..exceptions import UnavailableError
from ..models.base import LinearPredictorModel, Model
from ..models.glm.additive import AdditiveModel
from ..models.glm.column_terms import Variables, map_frame_variables
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.parameters import Role


class ModelTerm(NamedTuple):
    """A term, as in R's `terms`, with the `(outcome, coefficient)` indices of its rows in `summary`."""

    name: str
    variables: Variables
    rows: Array


def require_linear_model(model: Model, operation: str) -> LinearPredictorModel:
    """Return `model` if its coefficients belong to terms, or raise an `UnavailableError` that names `operation`."""
    if isinstance(model, AdditiveModel):
        raise UnavailableError(
            f"{operation} needs terms that were chosen before seeing the labels, and GAM selects its own. Use "
            "LogisticRegression with a formula such as 'y ~ s(x) + g'."
        )
    if not isinstance(model, LinearPredictorModel):
        raise UnavailableError(
            f"{operation} needs the terms of a regression, which this classifier lacks. Use LogisticRegression, "
            "SoftmaxRegression or OrdinalRegression."
        )
    return model


def list_model_terms(fit: Fit, model: LinearPredictorModel) -> list[ModelTerm]:
    """Return the terms that have coefficients in `summary`, in order of degree."""
    schema, frame_variables, separator = model.design.statistics.schema, map_frame_variables(model), ":"
    by_coefficient = [frame_variables[schema.encoded_columns[index][0]] for index in schema.non_reference_indices]
    for term, _ in model.design.dense_slices[1:]:
        if isinstance(term, PolynomialTerm):
            sources, separator = dict(zip(term.column_names, term.column_sources, strict=True)), term.separator
            by_coefficient += [
                frame_variables[a] + frame_variables[b] for a, b in (sources[name] for name in term.reported_names)
            ]
        else:
            by_coefficient += [(term.name,)] * len(term.reported_names)
    indices_by_term = defaultdict(list)
    for index, variables in enumerate(by_coefficient):
        indices_by_term[variables].append(index)
    rows = np.flatnonzero(fit.parameter_table.has_role(Role.COEFFICIENT)).reshape(-1, max(len(by_coefficient), 1))
    return [
        ModelTerm(_format_name(variables, separator), variables, rows[:, indices_by_term[variables]])
        for variables in sorted(indices_by_term, key=len)
    ]


def _format_name(variables: Variables, separator: str) -> str:
    is_square = len(variables) == 2 and variables[0] == variables[1]
    return f"{variables[0]}^2" if is_square else separator.join(map(str, variables))


def list_containing_terms(terms: list[ModelTerm]) -> list[list[ModelTerm]]:
    """Return, for each of `terms`, the terms of higher degree that contain it, as `a:b` contains `a`."""
    terms_by_variable = defaultdict(list)
    for term in terms:
        for variable in set(term.variables):
            terms_by_variable[variable].append(term)
    return [
        [other for other in terms_by_variable[term.variables[0]] if Counter(term.variables) < Counter(other.variables)]
        for term in terms
    ]
