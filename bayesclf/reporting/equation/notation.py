"""The notations in which summands are written. A name or a level enters one only through an escaping method."""

import ast
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, override

from ...data.schema import Schema
from ...design.formula.expressions import COMPARISONS, Expression
from ...design.formula.levels import format_levels
from ...inspection.equation.representation import Curve, Factor, LevelTable, Summand
from ...inspection.equation.runtime import convert_label
from ..markup import escape_latex


class Precedence(IntEnum):
    """How tightly the outermost operator of a written expression binds."""

    SUM, PRODUCT, POWER, ATOM = range(4)


@dataclass(frozen=True)
class Notation(ABC):
    """Writes the summands of an equation whose curves and tables have `function_numbers`.

    Besides a formula's expressions, it writes `("estimate", value)`, with `digits` significant digits, and
    `("location", value, scale)`, with as many more as resolve `scale` to `digits`.
    """

    schema: Schema
    function_numbers: Mapping[Curve | LevelTable, int]
    digits: int

    templates: ClassVar[dict[str, str]]  # by operation, with a {} for each operand

    @abstractmethod
    def write_column(self, name: Hashable) -> str:
        """Return the value of a column."""

    @abstractmethod
    def write_level(self, column: Hashable, level: Hashable) -> str:
        """Return a level of `column`."""

    def write_number(self, value: float, digits: int = 15) -> str:
        """Return `value` with at most `digits` significant digits."""
        return f"{value + 0.0:.{min(digits, 17)}g}"

    def write_location(self, value: float, scale: float) -> str:
        """Return a value that is subtracted from others that differ from it by about `scale`."""
        return self.write_number(value, self.digits + math.floor(math.log10(max(abs(value) / scale, 1))))

    def write_summand(self, summand: Summand) -> tuple[str, str]:
        """Return the sign, "+" or "-", and the product with the magnitude of the coefficient."""
        coefficient = () if summand.coefficient is None else (("estimate", abs(summand.coefficient)),)
        return "-" if (summand.coefficient or 0) < 0 else "+", self.write(("*", *coefficient, *summand.factors))

    def write(self, factor: Factor, context: Precedence = Precedence.SUM) -> str:
        """Return `factor`, in parentheses if it binds less tightly than its `context` requires."""
        if not isinstance(factor, tuple):
            return self.write_function(factor)
        text, precedence = self._write_expression(factor)
        return self.templates["()"].format(text) if precedence < context else text

    def write_function(self, function: Curve | LevelTable) -> str:
        """Return the call of a curve or a table."""
        arguments = [function.argument] if isinstance(function, Curve) else [("column", c) for c in function.columns]
        return self.templates["function"].format(self.function_numbers[function], ", ".join(map(self.write, arguments)))

    def write_indicator(self, column: Hashable, level: Hashable, operator: str = "==") -> str:
        """Return the indicator that `column` has `level` or, with "!=", another level."""
        return self.templates[operator].format(self.write_column(column), self.write_level(column, level))

    def _write_expression(self, expression: Expression) -> tuple[str, Precedence]:
        templates = self.templates
        match expression:
            case "column", name:
                return self.write_column(name), Precedence.ATOM
            case "level", column, level:
                return self.write_indicator(column, level), Precedence.ATOM
            case "==" | "!=" as operator, ("level", column, level), ("number", 1):
                return self.write_indicator(column, level, operator), Precedence.ATOM
            case "number", value:
                return _rank_number(self.write_number(value))
            case "estimate", value:
                return _rank_number(self.write_number(value, self.digits))
            case "location", value, scale:
                return _rank_number(self.write_location(value, scale))
            case "polynomial", *arguments:
                return self._write_expression(_expand_polynomial(*arguments))
            case "restricted cubic", *arguments:
                return self._write_expression(_expand_restricted_cubic(*arguments))
            case "+" | "*", operand:
                return (
                    self._write_expression(operand)
                    if isinstance(operand, tuple)
                    else (self.write(operand), Precedence.ATOM)
                )
            case "+", first, *others:
                return " ".join([self.write(first), *map(self._write_addend, others)]), Precedence.SUM
            case "-", ("number", 0), operand:
                return f"-{self.write(operand, Precedence.PRODUCT)}", Precedence.SUM
            case "-", left, right:
                return f"{self.write(left)} - {self.write(right, Precedence.PRODUCT)}", Precedence.SUM
            case "*", *operands:
                return templates["*"].join(
                    self.write(value, Precedence.PRODUCT) for value in operands
                ), Precedence.PRODUCT
            case "/", left, right:
                operands = [self.write(left, Precedence.PRODUCT), self.write(right, Precedence.POWER)]
                return templates["/"].format(*operands), Precedence.PRODUCT
            case "**", *operands:
                return templates["**"].format(
                    *(self.write(value, Precedence.ATOM) for value in operands)
                ), Precedence.POWER
        operation, *operands = expression
        return templates[operation].format(*map(self.write, operands)), Precedence.ATOM

    def _write_addend(self, expression: Expression) -> str:
        match expression:
            case "-", ("number", 0), operand:
                return f"- {self.write(operand, Precedence.PRODUCT)}"
        return f"+ {self.write(expression)}"


def _rank_number(text: str) -> tuple[str, Precedence]:
    """Return `text` with its precedence, which is lower if it has a sign or is a product with a power of 10."""
    return text, Precedence.SUM if text.startswith("-") else Precedence.PRODUCT if " " in text else Precedence.ATOM


def _scale(coefficient: float, expression: Expression | None) -> Expression:
    """Return `coefficient` times `expression`, or alone for None, with a negative sign as a negation."""
    factors = [] if expression is None else [expression]
    product = ("*", *factors) if factors and abs(coefficient) == 1 else ("*", ("estimate", abs(coefficient)), *factors)
    return ("-", ("number", 0), product) if coefficient < 0 else product


def _subtract(x: Expression, location: float, scale: float) -> Expression:
    return ("+" if location < 0 else "-", x, ("location", abs(location), scale))


def _expand_polynomial(x: Expression, mean: float, sd: float, coefficients: tuple[float, ...]) -> Expression:
    """Return the polynomial in (x − mean) / sd with these ascending `coefficients`."""
    z = ("/", _subtract(x, mean, sd), ("estimate", sd))
    powers = [None, z, *(("**", z, ("number", degree)) for degree in range(2, len(coefficients)))]
    tolerance = 1e-14 * max(map(abs, coefficients))  # the constant of the linear polynomial is only rounding error
    terms = zip(coefficients, powers, strict=True)
    return ("+", *(_scale(value, power) for value, power in terms if abs(value) > tolerance))


def _expand_restricted_cubic(x: Expression, knots: tuple[float, ...], index: int) -> Expression:
    """Return the formula of `evaluate_basis_function`, in truncated powers as rms prints it."""
    knot, penultimate, last, width = knots[index], knots[-2], knots[-1], knots[-1] - knots[0]
    weights = 1, (knot - last) / (last - penultimate), (penultimate - knot) / (last - penultimate)
    cubes = [("**", ("positive part", _subtract(x, t, width)), ("number", 3)) for t in (knot, penultimate, last)]
    return ("/", ("+", *map(_scale, weights, cubes, strict=True)), ("estimate", width**2))


class TextNotation(Notation):
    """Plain text. A name that is not an identifier is quoted, as is a level that is a string."""

    templates: ClassVar = {operator: f"[{{}} {operator} {{}}]" for operator in COMPARISONS} | {
        "==": "[{} = {}]",
        "()": "({})",
        "*": " * ",
        "/": "{} / {}",
        "**": "{}^{}",
        "log": "log({})",
        "log1p": "log(1 + {})",
        "sqrt": "sqrt({})",
        "positive part": "max({}, 0)",
        "function": "f{}({})",
    }

    @override
    def write_column(self, name: Hashable) -> str:
        return text if (text := str(name)).isidentifier() else repr(text)

    @override
    def write_level(self, column: Hashable, level: Hashable) -> str:
        return self.write_label(format_levels(self.schema, column, (level,))[0])

    def write_label(self, label: Hashable) -> str:
        """Return a level or a class."""
        return repr(convert_label(label))


class LatexNotation(TextNotation):
    """LaTeX's mathematics mode, with the package amsmath."""

    templates: ClassVar = {
        operator: f"[{{}} {symbol} {{}}]"
        for operator, symbol in {"<": "<", "<=": r"\le", ">": ">", ">=": r"\ge", "==": "=", "!=": r"\ne"}.items()
    } | {
        "()": r"\left({}\right)",
        "*": r" \cdot ",
        "/": "{} / {}",
        "**": "{}^{{{}}}",
        "log": r"\log({})",
        "log1p": r"\log(1 + {})",
        "sqrt": r"\sqrt{{{}}}",
        "positive part": "({})_+",
        "function": "f_{{{}}}({})",
    }

    @override
    def write_column(self, name: Hashable) -> str:
        return self.write_label(name)

    @override
    def write_label(self, label: Hashable) -> str:
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(label))
        return rf"\text{{{escape_latex(text)}}}"

    @override
    def write_number(self, value: float, digits: int = 15) -> str:
        mantissa, _, exponent = super().write_number(value, digits).partition("e")
        return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa


class PythonNotation(Notation):
    """Python expressions of the dict of columns `x`, with every digit of each number."""

    templates: ClassVar = {operator: f"np.where({{}} {operator} {{}}, 1.0, 0.0)" for operator in COMPARISONS} | {
        "()": "({})",
        "*": " * ",
        "/": "{} / {}",
        "**": "{} ** {}",
        "log": "np.log({})",
        "log1p": "np.log1p({})",
        "sqrt": "np.sqrt({})",
    }

    @override
    def write_column(self, name: Hashable) -> str:
        return f"x[{write_literal(name)}]"

    @override
    def write_level(self, column: Hashable, level: Hashable) -> str:
        return write_literal(level)

    @override
    def write_number(self, value: float, digits: int = 15) -> str:
        return write_literal(float(value))

    @override
    def write_function(self, function: Curve | LevelTable) -> str:
        name = f"F{self.function_numbers[function]}"
        if isinstance(function, Curve):
            return (
                f"{'evaluate_spline' if function.is_cubic else 'np.interp'}({self.write(function.argument)}, *{name})"
            )
        columns = list(map(self.write_column, function.columns))
        for index, values in enumerate(zip(*function.values, strict=True)):
            if None in values and function.columns[index] not in self.schema.levels:  # a group of any new number
                known = write_literal(sorted(set(values) - {None}))
                columns[index] = f"np.where(np.isin({columns[index]}, {known}), {columns[index]}, None)"
        return f"look_up(*{name}, {', '.join(columns)})"

    @override
    def _write_expression(self, expression: Expression) -> tuple[str, Precedence]:
        match expression:
            case "column", name if name in self.schema.levels:
                return f"{self.write_column(name)}.astype(float)", Precedence.ATOM
            case "restricted cubic", x, knots, index:  # the truncated powers cancel far beyond the last knot
                return (
                    f"evaluate_basis_function({self.write(x)}, {write_literal(list(knots))}, {index})",
                    Precedence.ATOM,
                )
        return super()._write_expression(expression)


def write_literal(value: Any) -> str:
    """Return Python source for a label or a number, or for a list of those. It contains nothing but constants."""
    if isinstance(value, list):
        return f"[{', '.join(map(write_literal, value))}]"
    return ast.unparse(ast.Constant(convert_label(value)))
