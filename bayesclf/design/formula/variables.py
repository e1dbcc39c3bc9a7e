"""Resolve the columns and transforms in a formula's syntax tree to expressions."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple

from formulae import expr

from ...exceptions import DataError
from ...utils.formatting import format_values
from .expressions import COMPARISONS, FUNCTIONS, OPERATORS, Expression, list_expression_columns
from .parser import WILDCARD, Sum, format_node, get_position, get_token_name, make_formula_error, scan_formula
from .restricted_spline import DEFAULT_KNOT_COUNT, MAX_KNOT_COUNT, MIN_KNOT_COUNT

_MAX_POLY_DEGREE = 6  # the Gram matrix of higher powers is ill-conditioned
_UNARY_FUNCTIONS = (*FUNCTIONS, "I", "scale")
FUNCTION_USAGE = {name: f"{name}(x), with one argument" for name in _UNARY_FUNCTIONS} | {
    "poly": f"poly(x, 2), with a degree from 1 to {_MAX_POLY_DEGREE} and outside any other function. For raw "
    "powers, write x + I(x**2); for a higher degree, s(x)",
    "rcs": f"rcs(x, 4), with {MIN_KNOT_COUNT} to {MAX_KNOT_COUNT} knots, or rcs(x, c(1, 2, 4)), with increasing knots, "
    "outside any other function",
    "c": "c(1, 2, 4) only for the knots of rcs",
    "C": 'C(x), with one column and outside any other function, or C(x, reference="level")',
    "factor": "factor(x), with one column and outside any other function",
    "offset": "+ offset(x), as a separate term with one argument",
    "s": "+ s(x) or + s(x, by=g), as a separate term. Its smoothness is estimated, so it takes no other argument",
    "cbind": "cbind(events, others) ~ x, on the left side",
}


class Variable(NamedTuple):
    """A column or a transform, with its name in `summary`. The expression of `C(x)` is `("C", ("column", x))`."""

    name: Hashable
    expression: Expression

    @property
    def columns(self) -> list[Hashable]:
        """The input columns that the variable reads."""
        return list_expression_columns(self.expression)


@dataclass(frozen=True)
class VariableResolver:
    """Converts nodes of a formula's syntax tree to variables and expressions.

    Attributes
    ----------
    text : str
        The formula, for error messages.
    columns : dict
        The columns of `X`, keyed by their names as text.
    checks_names : bool
        Whether a name that is not in `columns` raises `DataError`.
    references : dict
        The reference levels that the resolved calls of `C` have set, by column.
    """

    text: str
    columns: dict[str, Hashable]
    checks_names: bool
    references: dict[Hashable, Hashable] = field(default_factory=dict)

    def make_error(self, node: Any, message: str) -> DataError:
        """Return an error with `message` that points to `node` in the formula."""
        return make_formula_error(self.text, get_position(node), message)

    def make_usage_error(self, call: Any) -> DataError:
        """Return the error for a call with an unknown function, invalid arguments or an invalid position."""
        if (name := format_node(call.callee)) not in FUNCTION_USAGE:
            return self.make_error(call, _describe_unknown_function(name))
        return self.make_error(call, f"{format_node(call)} is not valid here. Write {FUNCTION_USAGE[name]}.")

    def resolve_column(self, node: Any) -> Hashable:
        """Return the column that `node` names."""
        is_name = isinstance(node, expr.QuotedName) or (isinstance(node, expr.Variable) and not node.level)
        if not is_name or is_wildcard(node):
            hint = "Compute it as a column of X, or put backticks around a name with spaces or symbols."
            raise self.make_error(node, f"{format_node(node)} is not a column name. {hint}")
        name = format_node(node)
        if self.checks_names and name not in self.columns:
            raise self.make_error(node, f"X has no column {name!r}. {suggest_names(name, self.columns)}")
        return self.columns.get(name, name)

    def resolve_variable(self, node: Any) -> Variable:
        """Return the variable for a column name or a function call."""
        if not isinstance(node, expr.Call):
            return Variable(column := self.resolve_column(node), ("column", column))
        match format_node(node.callee), node.args:
            case "C" | "factor", [argument]:
                return Variable(format_node(node), ("C", ("column", self.resolve_column(argument))))
            case "C", [argument, expr.Assign(name=key, value=value)] if format_node(key) == "reference":
                column = self.resolve_column(argument)
                if (level := _get_literal(value)) is None:
                    raise self.make_usage_error(node)
                if self.references.setdefault(column, level) != level:
                    raise self.make_error(node, f"column {column!r} has two reference levels. Keep one of them.")
                return Variable(f"C({format_node(argument)})", ("C", ("column", column)))
            case "rcs", [argument, *options]:
                if (knots := _get_knots(options)) is None:
                    raise self.make_usage_error(node)
                return Variable(format_node(node), ("rcs", self.resolve_expression(argument), knots))
            case "poly", [argument, degree]:
                if isinstance(degree, expr.Assign) and format_node(degree.name) == "degree":
                    degree = degree.value
                if (count := get_integer(degree)) is None or not 1 <= count <= _MAX_POLY_DEGREE:
                    raise self.make_usage_error(node)
                return Variable(format_node(node), ("poly", self.resolve_expression(argument), count))
        return Variable(format_node(node), self.resolve_expression(node))

    def resolve_expression(self, node: Any) -> Expression:
        """Return the expression for arithmetic on columns, as inside `I(...)`."""
        match node:
            case expr.Literal(value=int() | float() as value):
                return ("number", value)
            case expr.Grouping(expression=inner):
                return self.resolve_expression(inner)
            case expr.Unary(operator=token, right=right):
                return (token.lexeme, ("number", 0), self.resolve_expression(right))
            case Sum():
                operands = [(sign, self.resolve_expression(operand)) for sign, operand in node.signed_operands]
                return ("+", *(value if sign == "+" else ("-", ("number", 0), value) for sign, value in operands))
            case expr.Binary(left=expr.Binary(operator=first), operator=second) if (
                first.lexeme in COMPARISONS and second.lexeme in COMPARISONS
            ):
                raise self.make_error(
                    node, f"{format_node(node)} chains comparisons. Multiply them, as in I((0 < x) * (x < 1))."
                )
            case (
                expr.Binary(left=column, operator=token, right=expr.Literal(value=str() as level))
                | expr.Binary(left=expr.Literal(value=str() as level), operator=token, right=column)
            ) if token.lexeme in ("==", "!="):
                return (token.lexeme, ("level", self.resolve_column(column), level), ("number", 1))
            case expr.Literal(value=str()):
                raise self.make_error(
                    node,
                    f'{format_node(node)} is text, which only == and != take, as in I(x == "b"). Put backticks around '
                    "a column name.",
                )
            case expr.Binary(left=left, operator=token, right=right) if token.lexeme in OPERATORS:
                return (token.lexeme, self.resolve_expression(left), self.resolve_expression(right))
            case expr.Call(callee=callee, args=[argument]) if (name := format_node(callee)) in _UNARY_FUNCTIONS:
                inner = self.resolve_expression(argument)
                return inner if name == "I" else (name, inner)
            case expr.Call():
                raise self.make_usage_error(node)
        return ("column", self.resolve_column(node))


def is_wildcard(node: Any) -> bool:
    """Return whether `node` is ".", which represents all other columns."""
    return isinstance(node, expr.Variable) and format_node(node) == WILDCARD


def get_integer(node: Any) -> int | None:
    """Return the value of an integer literal, or None for any other node."""
    return node.value if isinstance(node, expr.Literal) and isinstance(node.value, int) else None


def _get_literal(node: Any) -> Any:
    """Return the value of a string, a signed number, True or False; None for any other node."""
    match node:
        case expr.Literal(value=value):
            return value
        case expr.Unary(operator=token, right=expr.Literal(value=int() | float() as value)):
            return -value if token.lexeme == "-" else value
    return {"True": True, "False": False}.get(format_node(node))


def _get_knots(options: list[Any]) -> int | tuple[float, ...] | None:
    """Return the number of knots or the knots that the arguments of `rcs` after the first give; None if invalid."""
    match options:
        case []:
            return DEFAULT_KNOT_COUNT
        case [expr.Literal(value=int() as count)] if MIN_KNOT_COUNT <= count <= MAX_KNOT_COUNT:
            return count
        case [expr.Call(callee=callee, args=arguments)] if format_node(callee) == "c":
            knots = [float(value) for value in map(_get_literal, arguments) if type(value) in (int, float)]
            if MIN_KNOT_COUNT <= len(knots) == len(arguments) <= MAX_KNOT_COUNT and knots == sorted(set(knots)):
                return tuple(knots)
    return None


def find_names(text: str) -> tuple[set[str], set[str]]:
    """Return the column names and the function names in a formula.

    They come from its tokens alone, so a saved formula is read even if this release's grammar rejects it.
    """
    columns: set[str] = set()
    functions: set[str] = set()
    for token, following in pairwise(scan_formula(text)):
        if token.kind in ("IDENTIFIER", "BQNAME") and following.kind != "EQUAL":
            (functions if following.kind == "LEFT_PAREN" else columns).add(get_token_name(token))
    return columns, functions


def check_known_functions(text: str) -> None:
    """Raise `DataError` if the formula `text` calls a function that the grammar does not have."""
    if unknown := sorted(find_names(text)[1] - FUNCTION_USAGE.keys()):
        raise make_formula_error(text, text.index(unknown[0]), _describe_unknown_function(unknown[0]))


def _describe_unknown_function(name: str) -> str:
    return f"there is no function {name!r}. {suggest_names(name, FUNCTION_USAGE)}"


def suggest_names(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the `choices` closest to `name`, or else lists them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := [by_lowercase[match] for match in get_close_matches(name.lower(), by_lowercase)]:
        return f"Did you mean {' or '.join(map(repr, matches))}?"
    return f"Use one of {format_values(by_lowercase.values(), 12)}."
