"""Parse a formula into a syntax tree, with formulae's scanner and parser. No name is looked up or called."""

import re
from dataclasses import dataclass
from typing import Any

from formulae import expr
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from ... import limits
from ...data.table import MAX_ABS_VALUE
from ...exceptions import DataError, LimitError

WILDCARD = "."
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONTEXT_LENGTH = 120  # characters that an error shows on each side of its position
_HINTS = {  # by the character at which parsing failed; the empty key is the end of the formula
    "^": "Write ** for a power.",
    "|": "Write a group term in brackets, as (1 | g). For no correlation, write (x || g).",
    "`": "Close the name with another backtick.",
    '"': "Close the text with the same quotation mark.",
    "'": "Close the text with the same quotation mark.",
    "&": "Multiply conditions to combine them, as in I((x > 0) * (x < 1)).",
    "%": "Write a/b for b %in% a.",
    "~": "Write one ~, between the label and the terms.",
    "": "The formula is incomplete: complete the last term and close every bracket.",
}


@dataclass
class Sum:
    """Operands joined by `+` and `-`. One flat node keeps the depth of a long sum constant."""

    operands: list[Any]
    operators: list[Any]  # the tokens between the operands

    @property
    def signed_operands(self) -> list[tuple[str, Any]]:
        """Each operand with the sign before it, which is "+" for the first."""
        return list(zip(["+", *(token.lexeme for token in self.operators)], self.operands, strict=True))


class _Scanner(Scanner):
    """formulae's scanner, extended to record each token's position and to read scientific notation."""

    current: int

    def add_token(self, kind: str, literal: Any = None) -> None:
        if kind == "PIPE":
            self.match("|")  # || is one token
        super().add_token("IDENTIFIER" if kind == "PERIOD" else kind, literal)
        self.tokens[-1].position = self.start

    def identifier(self) -> None:
        """Read True, False and None as ordinary names; formulae would pass them to `eval`."""
        while self.peek().isalnum() or self.peek() in (".", "_"):
            self.advance()
        self.add_token("IDENTIFIER")

    def char(self) -> None:
        """Read a string up to the quotation mark that opened it, so that it may contain the other one."""
        if (end := self.code.find(self.code[self.start], self.current)) < 0:
            raise ScanError("The string is not closed.")
        self.current = end + 1
        self.add_token("STRING", self.code[self.start + 1 : end])

    def number(self) -> None:
        if (match := _NUMBER.match(self.code, self.start)) is None:
            raise ScanError("The digit is not ASCII.")
        self.current = match.end()
        value = float(match[0])
        self.add_token("NUMBER", int(value) if match[0].isdigit() and value < MAX_ABS_VALUE else value)

    floatnum = number


class _Parser(Parser):
    """formulae's parser, with flat sums, and with `**` as in R and Python: right-associative, and above unary minus."""

    def addition(self) -> Any:
        operands, operators = [self.multiplication()], []
        while self.match(["MINUS", "PLUS"]):
            operators.append(self.previous())
            operands.append(self.multiplication())
        return Sum(operands, operators) if operators else operands[0]

    def multiple_interaction(self) -> Any:
        if self.match(["MINUS", "PLUS"]):
            return expr.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        return expr.Binary(base, self.previous(), self.multiple_interaction()) if self.match("STAR_STAR") else base

    def primary(self) -> Any:
        position = self.peek().position
        node = super().primary()
        node.position = position
        return node


def make_formula_error(text: str, position: int, message: str) -> DataError:
    """Return an error that shows `text` with a caret under the character at `position`."""
    start = max(position - _CONTEXT_LENGTH, 0)
    excerpt = re.sub(r"\s", " ", text[start : position + _CONTEXT_LENGTH])
    return DataError(f"Invalid formula: {message}\n    {excerpt}\n    {' ' * (position - start)}^")


def _make_syntax_error(text: str, position: int) -> DataError:
    character = text[position : position + 1]
    hint = _HINTS.get(character, "Join terms with +, and put backticks around a name with spaces or symbols.")
    return make_formula_error(
        text, position, f"it cannot be read from {repr(character) if character else 'its end'}. {hint}"
    )


def scan_formula(text: str) -> list[Any]:
    """Return the tokens of `text`. A leading `~`, as in R's one-sided formulas, is skipped."""
    scanner = _Scanner(re.sub(r"^(\s*)~", r"\1 ", text) + " ")
    try:
        tokens = list(scanner.scan(add_intercept=False))
    except ScanError, IndexError:
        has_second_tilde = bool(scanner.tokens) and scanner.tokens[-1].kind == "EOF"
        raise _make_syntax_error(text, text.rindex("~") if has_second_tilde else scanner.start) from None
    tokens[-1].position = len(text)  # the scanner appends the end-of-file token without `add_token`
    return tokens


def get_token_name(token: Any) -> str:
    """Return the text of a token, without the backticks of a quoted name."""
    return str(token.lexeme[1:-1] if token.kind == "BQNAME" else token.lexeme)


def parse_formula(text: str) -> Any:
    """Return the syntax tree of `text`, whose depth is at most `limits.FORMULA_DEPTH`."""
    hint = "Write . for all other columns, or raise bayesclf.limits.FORMULA_LENGTH."
    limits.check_count("Characters in formula", len(text), limits.FORMULA_LENGTH, hint)
    tokens = scan_formula(text)
    for token in tokens:
        if token.kind == "NUMBER" and token.literal >= MAX_ABS_VALUE:
            raise make_formula_error(text, token.position, f"a number must be below {MAX_ABS_VALUE:g}. Rescale it.")
    parser = _Parser(tokens)
    try:
        tree = parser.parse()
    except ParseError:
        tree = None
    except RecursionError:
        raise _make_depth_error() from None
    if tree is None or not parser.at_end():
        raise _make_syntax_error(text, parser.peek().position)
    nodes = [tree]
    for _ in range(limits.FORMULA_DEPTH):
        nodes = [child for node in nodes for child in _get_children(node)]
    if nodes:
        raise _make_depth_error()
    return tree


def _make_depth_error() -> LimitError:
    return LimitError(
        f"formula nests brackets, calls and products beyond the limit of {limits.FORMULA_DEPTH} levels "
        "(bayesclf.limits.FORMULA_DEPTH). Remove brackets, or compute the expression as a column."
    )


def _get_children(node: Any) -> list[Any]:
    match node:
        case Sum():
            return node.operands
        case expr.Binary():
            return [node.left, node.right]
        case expr.Call():
            return [node.callee, *node.args]
        case expr.Unary(right=child) | expr.Grouping(expression=child) | expr.Assign(value=child):
            return [child]
        case expr.Variable(level=level) if level is not None:
            return [level]
    return []


def get_position(node: Any) -> int:
    """Return the index, in the formula's text, of a node's operator or else of its first character."""
    match node:
        case Sum(operators=[token, *_]) | expr.Binary(operator=token) | expr.Unary(operator=token):
            return int(token.position)
        case expr.Call(callee=inner) | expr.Assign(name=inner) if "position" not in vars(node):
            return get_position(inner)
    return int(vars(node).get("position", 0))  # `_Parser.primary` sets it on formulae's nodes


def format_node(node: Any) -> str:
    """Format a node of the syntax tree as `summary` shows it: evenly spaced, and without backticks."""
    match node:
        case expr.Variable(name=token, level=None) | expr.QuotedName(expression=token):
            return get_token_name(token)
        case expr.Variable(name=token, level=level):
            return f"{token.lexeme}[{format_node(level)}]"
        case expr.Call(callee=callee, args=arguments):
            return f"{format_node(callee)}({', '.join(map(format_node, arguments))})"
        case expr.Grouping(expression=inner):
            return f"({format_node(inner)})"
        case expr.Assign(name=name, value=value):
            return f"{format_node(name)}={format_node(value)}"
        case expr.Unary(operator=token, right=right):
            return f"{token.lexeme}{format_node(right)}"
        case Sum():
            return " ".join(f"{sign} {format_node(operand)}" for sign, operand in node.signed_operands)[2:]
        case expr.Binary(left=left, operator=token, right=right):
            space = "" if token.lexeme in ("**", ":") else " "
            return space.join([format_node(left), token.lexeme, format_node(right)])
    return str(node.lexeme or node.value)
