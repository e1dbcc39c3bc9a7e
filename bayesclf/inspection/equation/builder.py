"""Build the `Equation` of a fitted classifier."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.schema import Schema
from ...design.design import Design
from ...evaluation.wrappers import has_transformers, unwrap_classifier
from ...exceptions import UnavailableError
from ...families.categorical import get_contrast_matrix
from ...families.links import LOGIT
from ...model_selection.wrappers.base import PrefitWrapper
from ...model_selection.wrappers.recalibration import RecalibratedClassifier
from ...models.baselines.linear_probability import LinearProbabilityModel
from ...models.generative.discriminant import DiscriminantModel
from ...models.glm.model import RegressionModel
from ...models.glm.ordinal import OrdinalModel
from ...results.fit import Fit
from ...utils.arrays import Array
from .predictors import PredictorBuilder, get_encoded_expression
from .representation import CellConstraint, Equation, Predictor, Recalibration, Summand


def build_equation(classifier: Any, operation: str) -> Equation:
    """Return the model at the estimate or the posterior mean, or raise `UnavailableError` that names `operation`."""
    if has_transformers(classifier):
        raise UnavailableError(
            f"{operation} cannot include the steps of a pipeline. Pass its last step, whose equation is in the "
            "transformed columns, or write the transforms in a formula."
        )
    estimator = unwrap_classifier(classifier)
    fit, model = estimator.fit_, estimator.fit_.model
    if isinstance(estimator, PrefitWrapper):
        (member,) = estimator.get_members().values()
        equation = build_equation(member, operation)
        if not isinstance(estimator, RecalibratedClassifier):
            return equation
        intercepts = np.r_[[0] * (len(estimator.classes_) == 2), estimator.intercept_]
        return _recalibrate(equation, Recalibration(intercepts, float(estimator.slope_)))
    match model:
        case RegressionModel():
            return _build_regression(model, fit.design_coefficients)
        case LinearProbabilityModel():
            beta = model.schema.sign * model.compute_mean_coefficients(fit.stored_parameters)
            intercept, summands = PredictorBuilder(model.schema, model.design).build(beta)
            return Equation(model.schema, "binary", None, [Predictor(intercept + 0.5, summands)])
        case DiscriminantModel() if model.is_linear:
            return _build_discriminant(fit, model)
    raise UnavailableError(
        f"{operation} needs a linear predictor, which {type(estimator).__name__} does not have. Use a regression, GAM, "
        "LDA or LinearProbability."
    )


def _recalibrate(equation: Equation, update: Recalibration) -> Equation:
    """Apply `update` to the predictors if they are log-odds, and otherwise after the probabilities."""
    intercepts, slope = update
    if equation.response == "ordinal" or equation.link is None or not equation.link.is_logit:
        if (earlier := equation.recalibration) is not None:
            update = Recalibration(intercepts + slope * earlier.intercepts, slope * earlier.slope)
        return replace(equation, recalibration=update)
    shifts = equation.schema.sign * np.diff(intercepts) if equation.response == "binary" else intercepts
    predictors = [
        Predictor(shift + slope * intercept, [summand.multiply(slope) for summand in summands])
        for shift, (intercept, summands) in zip(shifts.tolist(), equation.predictors, strict=True)
    ]
    return replace(equation, predictors=predictors)


def _build_regression(model: RegressionModel, draws: Array) -> Equation:
    """Return the equation at the mean of the `(draw, contrast, column)` `draws`."""
    schema, beta = model.schema, draws.mean(0)
    build, constraints = PredictorBuilder(schema, model.design).build, _list_constraints(schema, model.design)
    if isinstance(model, OrdinalModel):
        family, (intercept, summands) = model.family, build(beta[0])
        log_increments = draws[:, 0, family.get_increment_slice(model.design.n_dense)]
        cut_points = tuple((family.compute_cut_points(log_increments).mean(0) - intercept).tolist())
        levels = tuple(index for index in model.label_order.tolist() if family.ranks[index] >= 0)
        return Equation(schema, "ordinal", model.link, [Predictor(0.0, summands)], cut_points, levels, constraints)
    if len(schema.classes) == 2:
        return Equation(schema, "binary", model.link, [build(schema.sign * beta[0])], constraints=constraints)
    by_class = get_contrast_matrix(len(schema.classes)) @ beta
    if model.parameterization == "against first":
        by_class = by_class - by_class[0]
    return Equation(schema, "softmax", model.link, list(map(build, by_class)), constraints=constraints)


def _list_constraints(schema: Schema, design: Design) -> tuple[CellConstraint, ...]:
    """Return the observed cells of each interaction that a classical fit cannot estimate in the others."""
    constraints = []
    for name, factors, codes in design.frame.observed_cells if design.frame else ():
        expressions = [expression for _, expression in factors]
        levels = [schema.levels[value[1]] if value[0] == "column" else (False, True) for value in expressions]
        cells = [tuple(values[code] for values, code in zip(levels, cell, strict=True)) for cell in codes]
        constraints.append(CellConstraint(name, expressions, cells))
    return tuple(constraints)


def _build_discriminant(fit: Fit, model: DiscriminantModel) -> Equation:
    """Return LDA's equation, whose coefficients are `intercept_` and `term_coef_`."""
    schema = model.schema
    factors = [(get_encoded_expression(schema, index),) for index in schema.non_reference_indices]
    coefficients = schema.sign * np.column_stack(model.compute_linear_coefficients(fit.stored_parameters))
    predictors = [
        Predictor(intercept, list(map(Summand, slopes, factors, strict=True)))
        for intercept, *slopes in coefficients.tolist()
    ]
    return Equation(schema, "binary" if len(predictors) == 1 else "softmax", LOGIT, predictors)
