"""Parse a hypothesis such as "exp(race[black]) > 2 * x:g[b]" into a function of the parameters that it names.

A parameter's name may contain any character, so at each position the longest token is taken. The names are replaced
by placeholders before Python's parser sees the text, and the syntax tree is interpreted, never compiled or run.
"""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from ..exceptions import DataError
from ..utils.arrays import Array
from ..utils.formatting import format_values

_FUNCTIONS: dict[str, Any] = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "expit": lambda x: 1 / (1 + np.exp(-x))}
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_DIRECTIONS: dict[type, int] = {ast.Lt: -1, ast.LtE: -1, ast.Eq: 0, ast.Gt: 1, ast.GtE: 1}
_PYTHON_SPELLINGS = {"=": "==", "^": "**"}
_TOKEN = re.compile(
    rf"`(?P<name>.+?)`(?!`)|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)(?!\w)|(?:{'|'.join(_FUNCTIONS)})\s*\("
    r"|\*\*|[<>=]=?|[-+*/^()]|\s",
    re.ASCII | re.DOTALL,
)
_MAX_NODE_COUNT = 500  # keeps the evaluation within Python's default recursion limit
_SYNTAX = f"Write arithmetic and {', '.join(_FUNCTIONS)} of rows of summary(), with at most one of <, > and =."


@dataclass(frozen=True)
class Hypothesis:
    """A parsed hypothesis about `difference`, which is its left side minus its right side.

    Attributes
    ----------
    names : list of str
        The parameters that it names.
    direction : {-1, 0, 1}
        The sign that an inequality claims for `difference`; 0 for an equality or a lone expression.
    """

    text: str
    names: list[str]
    difference: ast.expr
    direction: int

    @np.errstate(all="ignore")
    def evaluate(self, parameters: Array) -> Array:
        """Return `difference` for real or complex `(name, draw)` values of `names`."""
        return self._evaluate_node(self.difference, {f"p{index}": row for index, row in enumerate(parameters)})

    def _evaluate_node(self, node: ast.expr, values: Mapping[str, Array]) -> Any:
        match node:
            case ast.Constant(value=float(number)):
                return number
            case ast.Name(id=placeholder) if placeholder in values:
                return values[placeholder]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._evaluate_node(operand, values))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._evaluate_node(left, values), self._evaluate_node(right, values))
            case ast.Call(ast.Name(id=function), [argument], []) if function in _FUNCTIONS:
                return _FUNCTIONS[function](self._evaluate_node(argument, values))
        raise _make_error(self.text, f"is not valid. {_SYNTAX}")


def parse_hypothesis(text: str, parameter_names: Collection[str]) -> Hypothesis:
    """Parse `text`, or raise `DataError` if it is malformed or has a name that is not in `parameter_names`."""
    source, names = _replace_names(text, parameter_names)
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError, RecursionError, MemoryError:
        raise _make_error(text, f"is not valid. {_SYNTAX}") from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > _MAX_NODE_COUNT:
        raise _make_error(text, f"has more than {_MAX_NODE_COUNT} names, numbers and operators. Use fewer.")
    if not names:
        raise _make_error(text, "names no parameter. If a row of summary() is named by a number, put it in backticks.")
    match tree:
        case ast.Compare(left, [comparison], [right]):
            return Hypothesis(text, names, ast.BinOp(left, ast.Sub(), right), _DIRECTIONS[type(comparison)])
    return Hypothesis(text, names, tree, 0)


def _replace_names(text: str, parameter_names: Collection[str]) -> tuple[str, list[str]]:
    """Return `text` in Python's syntax with the placeholders p0, p1, ..., and the name that each one stands for."""
    lengths = sorted({len(name) for name in parameter_names if name}, reverse=True)
    placeholders: dict[str, str] = {}
    tokens, start = [], 0
    while start < len(text):
        match = _TOKEN.match(text, start)
        token = match[0] if match else ""
        prefixes = (text[start : start + length] for length in lengths if len(token) < length <= len(text) - start)
        name = next((prefix for prefix in prefixes if prefix in parameter_names), None)
        if name is not None and not re.fullmatch(r"\w\w", text[start + len(name) - 1 : start + len(name) + 1]):
            token = name
        elif match is None:
            raise _make_name_error(text, re.split(r"\s*[<>=]|\s[-+*/]", text[start:])[0], parameter_names)
        elif (name := match["name"]) is not None and name not in parameter_names:
            raise _make_name_error(text, name, parameter_names)
        start += len(token)
        if name is not None:
            tokens.append(placeholders.setdefault(name, f"p{len(placeholders)}"))
        elif not token.isspace():
            tokens.append(repr(float(token)) if match and match["number"] else _PYTHON_SPELLINGS.get(token, token))
    return " ".join(tokens), list(placeholders)


def _make_error(text: str, problem: str) -> DataError:
    return DataError(f"The hypothesis {format_values([text])} {problem}")


def _make_name_error(text: str, name: str, parameter_names: Collection[str]) -> DataError:
    suggestions = get_close_matches(name, parameter_names) or parameter_names
    return _make_error(
        text,
        f"has {format_values([name])}, which is not a row of summary() or a group effect. The names include "
        f"{format_values(suggestions)}. A reference level has no row: write 0 for it.",
    )
