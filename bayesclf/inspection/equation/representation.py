"""The intermediate representation of a point model: linear predictors that are sums of products of factors."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ...data.schema import Schema
from ...design.formula.expressions import Expression, list_expression_columns
from ...families.links import Link
from ...utils.arrays import Array

type Cell = tuple[Hashable, ...]  # a level of each of several columns; None stands for any new level
type Factor = Expression | Curve | LevelTable


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of `argument` that is a polynomial between each two `knots`.

    Attributes
    ----------
    coefficients : ndarray of shape (knot, 1) or (knot, 4)
        One column has the values at the knots, between which the curve is linear and beyond which it is constant.
        Four columns are those of a natural cubic spline, as `runtime.evaluate_spline` defines them.
    """

    argument: Expression
    knots: Array
    coefficients: Array

    @property
    def is_cubic(self) -> bool:
        """Whether the curve is a natural cubic spline."""
        return self.coefficients.shape[1] > 1


@dataclass(frozen=True, eq=False)
class LevelTable:
    """A value for each combination of the levels of `columns`, and the `default` of any other, if it has one."""

    columns: tuple[Hashable, ...]
    values: dict[Cell, float]
    default: float | None = None
    is_group_effect: bool = False  # whether the values are deviations from the other summands, with the mean 0


class Summand(NamedTuple):
    """The product of `factors`, multiplied by `coefficient` unless that is None."""

    coefficient: float | None
    factors: tuple[Factor, ...]

    def multiply(self, factor: float) -> Summand:
        """Return the summand times `factor`."""
        return (
            self
            if factor == 1
            else Summand(factor * (1 if self.coefficient is None else self.coefficient), self.factors)
        )

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns of `X` that the summand is a function of."""
        return tuple(dict.fromkeys(column for factor in self.factors for column in list_factor_columns(factor)))


class Predictor(NamedTuple):
    """A linear predictor: `intercept` plus the sum of `summands`."""

    intercept: float
    summands: list[Summand]


class CellConstraint(NamedTuple):
    """The only combinations of values of `factors` for which the interaction `name` has an estimate."""

    name: str
    factors: list[Expression]  # categorical columns, or comparisons
    cells: list[Cell]


class Recalibration(NamedTuple):
    """Replaces the probability p of each class by one proportional to exp(its intercept + `slope` log p)."""

    intercepts: Array
    slope: float


@dataclass(frozen=True)
class Equation:
    """A point model, in the original units of the columns of `schema`.

    Attributes
    ----------
    response : {"binary", "softmax", "ordinal"}
        With the inverse link F: P(positive class) = F(η); each class has a probability proportional to exp(η) for its
        own predictor; or P(y ≤ level) = F(cut point − η).
    link : Link or None
        None for the linear probability model, whose F clips η to [0, 1].
    levels : tuple of int
        The ascending indices of the classes that an ordinal model includes.
    recalibration : Recalibration or None
        A last step, for a model whose predictors cannot absorb it.
    """

    schema: Schema
    response: Literal["binary", "softmax", "ordinal"]
    link: Link | None
    predictors: list[Predictor]
    cut_points: tuple[float, ...] = ()
    levels: tuple[int, ...] = ()
    constraints: tuple[CellConstraint, ...] = ()
    recalibration: Recalibration | None = None

    @cached_property
    def function_numbers(self) -> dict[Curve | LevelTable, int]:
        """The number of each distinct curve and table, from 1 in order of first use."""
        summands = (summand for predictor in self.predictors for summand in predictor.summands)
        functions = (factor for summand in summands for factor in summand.factors if not isinstance(factor, tuple))
        return {function: number for number, function in enumerate(dict.fromkeys(functions), start=1)}

    @property
    def positive(self) -> Hashable:
        """The positive label of a binary response."""
        return self.schema.classes.tolist()[self.schema.sign > 0]


def list_factor_columns(factor: Factor) -> list[Hashable]:
    """Return the columns of `X` that `factor` reads."""
    if isinstance(factor, LevelTable):
        return list(factor.columns)
    return list_expression_columns(factor.argument if isinstance(factor, Curve) else factor)
