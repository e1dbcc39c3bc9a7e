"""Convert a design and its coefficients to linear predictors of the columns of `X`, in their original units."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from ...data.schema import Schema
from ...design.design import Design
from ...design.formula.expressions import Expression
from ...design.terms.additive import AdditiveTerm, FeatureBasis
from ...design.terms.auxiliary import AuxiliaryTerm
from ...design.terms.base import Term
from ...design.terms.linear import LinearTerm, RobustLinearTerm
from ...design.terms.polynomial import PolynomialTerm, ProductTerm
from ...design.terms.pooled_factor import PooledFactorTerm
from ...design.terms.random_effect import RandomEffectTerm
from ...design.terms.spline import SplineTerm
from ...exceptions import UnavailableError
from ...utils.arrays import Array
from .representation import Curve, Factor, LevelTable, Predictor, Summand

_MAX_UNCENTRED_MEAN = 100  # in the column's scale; a product of two uncentred columns then loses at most four digits


def get_encoded_expression(schema: Schema, encoded_index: int) -> Expression:
    """Return the expression of a one-hot encoded column of `X`."""
    key = schema.encoded_columns[encoded_index]
    return ("column" if len(key) == 1 else "level", *key)


class PredictorBuilder:
    """Builds the `Predictor` of each coefficient vector of `design`, for rows with the columns of `schema`.

    Coefficients are those of `summary`, except that a column far from 0 is measured from a round origin near its mean.
    """

    def __init__(self, schema: Schema, design: Design) -> None:
        self._schema, self._design = schema, design
        self._numeric_columns = dict(design.frame.numeric_columns if design.frame else ())
        self._categorical_columns = dict(design.frame.categorical_columns if design.frame else ())
        self._basis_functions: dict[tuple[int, int], Curve | LevelTable | float] = {}

    def build(self, beta: Array) -> Predictor:
        """Return the predictor that has the `(column,)` coefficients `beta`, with the formula's offsets."""
        if self._origins.any():
            beta = self._design.to_centred(beta)
        intercept, coefficients = self._shifted_design.to_original_scale(beta[: self._design.n_dense])
        summands = list(map(Summand, coefficients.tolist(), self._reported_factors, strict=True))
        main_effects: list[tuple[FeatureBasis, Array]] = []
        other_summands: list[Summand] = []
        for term, columns in self._design.term_slices:
            if isinstance(term, AdditiveTerm):
                ends = np.cumsum([basis.size for basis in term.bases], dtype=int)
                main_effects += zip(term.bases, np.split(beta[columns], ends)[:-1], strict=True)
            else:
                other_summands += self._convert_term(term, beta[columns])
        summands += [*self._convert_main_effects(main_effects), *other_summands]
        summands += [
            Summand(None, (offset,)) for _, offset in (self._design.frame.offsets if self._design.frame else ())
        ]
        constant = sum(1 if value is None else value for value, factors in summands if not factors)
        return Predictor(
            float(intercept + constant), [item for item in summands if item.factors and item.coefficient != 0]
        )

    @cached_property
    def _origins(self) -> Array:
        """The value from which each column of the linear term is measured: 0, or its centre rounded to its scale."""
        term = self._design.linear_term
        origins = np.zeros(len(term))
        for index in np.flatnonzero(np.abs(term.centres) * term.inverse_scales > _MAX_UNCENTRED_MEAN):
            origins[index] = round(float(term.centres[index]), int(np.ceil(np.log10(term.inverse_scales[index]))))
        return origins

    @cached_property
    def _shifted_design(self) -> Design:
        """The dense terms, as functions of the linear term's columns minus `_origins`."""
        design, term = self._design.centred if self._origins.any() else self._design, self._design.linear_term
        linear = RobustLinearTerm(
            term.statistics, term.inverse_scales, term.encoded_indices, term.centres - self._origins
        )
        others = (
            replace(other, factors=linear) if isinstance(other, PolynomialTerm) else other
            for other, _ in design.dense_slices[1:]
        )
        return replace(design, terms=(linear, *others))

    @cached_property
    def _reported_factors(self) -> list[tuple[Factor, ...]]:
        """The factors that multiply each coefficient of `to_original_scale`."""
        linear = self._design.linear_term
        columns = [
            ("-", expression, ("number", origin)) if origin else expression
            for expression, origin in zip(
                map(self._get_linear_expression, linear.encoded_indices), self._origins.tolist(), strict=True
            )
        ]
        factors: list[tuple[Factor, ...]] = [(columns[index],) for index in np.flatnonzero(linear.is_reported)]
        for term, _ in self._design.dense_slices[1:]:
            if isinstance(term, PolynomialTerm):
                factors += [
                    (("**", columns[i], ("number", 2)),) if i == j else (columns[i], columns[j])
                    for i, j in term.pairs[:, linear.is_reported[term.pairs].all(0)].T
                ]
            elif term.reported_names:
                raise _make_custom_term_error(term)
        return factors

    def _get_linear_expression(self, encoded_index: int) -> Expression:
        """Return the expression of an encoded column of the model frame."""
        frame_schema = self._design.statistics.schema
        if self._design.frame is None:
            return get_encoded_expression(frame_schema, encoded_index)
        name, *level = frame_schema.encoded_columns[encoded_index]
        if not level:
            return self._numeric_columns[name]
        column = self._categorical_columns[name]
        return ("level", column, self._schema.levels[column][frame_schema.levels[name].index(level[0])])

    def _convert_term(self, term: Term, beta: Array) -> list[Summand]:
        """Return the summands of `term` that `to_original_scale` omits. One without factors is a constant."""
        match term:
            case LinearTerm() | PolynomialTerm() | AuxiliaryTerm():
                return []
            case PooledFactorTerm():
                column = self._categorical_columns.get(term.column, term.column)
                *contrasts, new_level = (beta - beta[0]).tolist()
                keys: list[tuple[Hashable, ...]] = [(level,) for level in self._schema.levels[column]]
                values = dict(zip(keys, contrasts, strict=True))
                table = LevelTable((column,), values, new_level if column in self._schema.pooled_columns else None)
                return [Summand(beta[0], ()), Summand(None, (table,))]
            case RandomEffectTerm():
                return list(_convert_random_effects(term, beta))
            case SplineTerm():
                return list(self._convert_spline(term, beta))
            case ProductTerm(factors=AdditiveTerm() as factors):
                return list(self._convert_interactions(term, factors, beta))
        raise _make_custom_term_error(term)

    def _convert_spline(self, term: SplineTerm, beta: Array) -> Iterator[Summand]:
        """Yield a curve for each level of `by`."""
        indicators: list[tuple[Expression, ...]] = [()]
        if term.by is not None:
            column = self._categorical_columns[term.by]
            indicators = [(("level", column, level),) for level in self._schema.levels[column]]
        for indicator, coefficients in zip(indicators, beta.reshape(len(indicators), -1), strict=True):
            spline = CubicSpline(term.knots, term.basis_values @ coefficients, bc_type="natural")
            linear_tail = [spline(term.knots[-1]), spline(term.knots[-1], 1), 0, 0]
            polynomials = np.vstack([spline.c[::-1].T, linear_tail])
            polynomials[0, 2] = 0  # the natural boundary condition, without rounding error
            if polynomials.any():
                yield Summand(None, (*indicator, Curve(self._numeric_columns[term.column], term.knots, polynomials)))

    def _build_function(self, basis: FeatureBasis, node_values: Array) -> Curve | LevelTable | float:
        """Return the function with these values at the nodes of `basis`. A missingness indicator is a constant."""
        if basis.is_missingness_indicator(self._schema):
            return float(node_values[0])
        if basis.knots is None:
            cells = ((level,) for level in self._schema.levels[basis.column])
            return LevelTable((basis.column,), dict(zip(cells, node_values.tolist(), strict=True)))
        return Curve(("column", basis.column), basis.knots, node_values[:, None])

    def _convert_main_effects(self, main_effects: list[tuple[FeatureBasis, Array]]) -> Iterator[Summand]:
        """Yield one function for each feature, which is the sum of its bases times their coefficients."""
        groups = defaultdict(list)
        for basis, coefficients in main_effects:
            key = basis.column, basis.is_missingness_indicator(self._schema)
            groups[key].append((basis, basis.node_values @ coefficients))
        for group in groups.values():
            bases, node_values = zip(*group, strict=True)
            if np.any(node_values):
                yield _multiply(None, [self._build_function(bases[0], np.sum(node_values, axis=0))])

    def _convert_interactions(self, term: ProductTerm, factors: AdditiveTerm, beta: Array) -> Iterator[Summand]:
        """Yield the products of two basis functions. All classes share those functions."""
        columns = [(basis, index) for basis in factors.bases for index in range(basis.size)]
        slopes = beta * term.multipliers
        yield Summand(-slopes @ term.means, ())
        for slope, pair in zip(slopes.tolist(), term.pairs.T, strict=True):
            functions = [
                self._basis_functions.setdefault(
                    (id(basis), index), self._build_function(basis, basis.node_values[:, index])
                )
                for basis, index in (columns[column] for column in pair)
            ]
            yield _multiply(slope, functions)


def _multiply(coefficient: float | None, functions: list[Curve | LevelTable | float]) -> Summand:
    """Return the summand of `functions`, with the constants among them moved into its coefficient."""
    summand = Summand(coefficient, tuple(function for function in functions if not isinstance(function, float)))
    constants = [function for function in functions if isinstance(function, float)]
    return summand.multiply(math.prod(constants))


def _convert_random_effects(term: RandomEffectTerm, beta: Array) -> Iterator[Summand]:
    """Yield a table for each effect. A new group has the effects' mean, which is 0."""
    cells = term.group_cells
    for (_, effects, _), expression in zip(term.iterate_effects(beta), term.expressions, strict=True):
        table = LevelTable(term.columns, dict(zip(cells, effects.tolist(), strict=True)), 0.0, is_group_effect=True)
        yield Summand(None, (table,) if expression == ("number", 1) else (table, expression))


def _make_custom_term_error(term: Term) -> UnavailableError:
    return UnavailableError(
        f"{term.name} in formula is computed by the class {type(term).__name__}, which has no written form. Compute it "
        "as a column of X."
    )
