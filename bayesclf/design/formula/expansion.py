"""Expand a formula in lme4's notation into its response, terms, smooths, random effects and offsets."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from inspect import signature
from itertools import chain, product
from typing import Any, NamedTuple

from formulae import expr

from ... import limits
from .expressions import Expression, iterate_subexpressions, list_expression_columns
from .parser import WILDCARD, Sum, format_node, parse_formula
from .variables import Variable, VariableResolver, get_integer, is_wildcard

Product = tuple[Variable, ...]  # one term; the intercept is the empty product
TERM_CLASSES: dict[str, Any] = {}  # the classes given to `register_term`, by their names in formulas
_INTERCEPT: Product = ()
_BARS = ("|", "||")  # between the effects and the grouping of a group term
_PLACEHOLDER = Variable(WILDCARD, ("number", 0))  # the value of "." until its columns are known


class SmoothSpec(NamedTuple):
    """A smooth, `s(variable, by=by)`."""

    name: str
    variable: Variable
    by: Variable | None

    @property
    def linear_terms(self) -> list[Product]:
        """The unpenalised terms that the smooth implies."""
        return [(self.variable,)] if self.by is None else [(self.variable,), (self.by,), (self.variable, self.by)]


class GroupSpec(NamedTuple):
    """A group term, `(effects | columns)`."""

    effects: tuple[Product, ...]
    columns: tuple[Hashable, ...]


class TermCall(NamedTuple):
    """A call of a registered `TransformTerm`, such as `hinge(x, 2)`."""

    name: str
    term_class: Any
    arguments: list[Expression]


@dataclass
class Formula:
    """An expanded formula. `response` has one expression for labels, or two for counts of events and non-events."""

    response: list[Expression] = field(default_factory=list)
    terms: list[Product] = field(default_factory=list)  # in order of degree, without the intercept
    smooths: list[SmoothSpec] = field(default_factory=list)
    groups: list[GroupSpec] = field(default_factory=list)
    offsets: list[Variable] = field(default_factory=list)
    calls: list[TermCall] = field(default_factory=list)
    has_intercept: bool = True
    references: dict[Hashable, Hashable] = field(default_factory=dict)  # the levels of `C(x, reference=)`, by column

    @classmethod
    def parse(cls, text: str, names: Sequence[Hashable], *, checks_names: bool = True) -> Formula:
        """Parse `text` for data with the columns `names`. If `checks_names`, any other name raises `DataError`."""
        resolver = VariableResolver(text, {str(name): name for name in names}, checks_names)
        tree, response = parse_formula(text), []
        if isinstance(tree, expr.Binary) and tree.operator.lexeme == "~":
            response, tree = _resolve_response(replace(resolver, checks_names=False), tree.left), tree.right
        # A first pass finds the columns that "." excludes.
        explicit = _TermExpander(resolver, [_PLACEHOLDER], cls(response)).expand_formula(tree)
        offset_columns = (column for offset in explicit.offsets for column in offset.columns)
        excluded = {*explicit.response_columns, *explicit.grouping_columns, *explicit.factor_columns, *offset_columns}
        wildcard = [Variable(name, ("column", name)) for name in resolver.columns.values() if name not in excluded]
        formula = _TermExpander(resolver, wildcard, cls(response)).expand_formula(tree)
        if len(response) == 1 and (label := response[0][1]) in formula.columns:
            raise resolver.make_error(tree, f"the label {label!r} is on both sides. Remove it from the right side.")
        if not (formula.has_intercept or formula.terms or formula.groups or formula.calls):
            raise resolver.make_error(tree, "there is no coefficient to estimate. Add a term, or keep the intercept.")
        return formula

    @property
    def response_columns(self) -> list[Hashable]:
        """The columns on the left side."""
        return list(dict.fromkeys(column for value in self.response for column in list_expression_columns(value)))

    @property
    def variables(self) -> list[Variable]:
        """The variables of the terms, group effects, offsets and calls."""
        products = [*self.terms, *(effect for group in self.groups for effect in group.effects)]
        arguments = [Variable(call.name, argument) for call in self.calls for argument in call.arguments]
        return list(dict.fromkeys([*chain.from_iterable(products), *self.offsets, *arguments]))

    @property
    def grouping_columns(self) -> list[Hashable]:
        """The columns that define the groups of group terms."""
        return list(dict.fromkeys(column for group in self.groups for column in group.columns))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that prediction needs."""
        return tuple(
            dict.fromkeys(
                [*(column for variable in self.variables for column in variable.columns), *self.grouping_columns]
            )
        )

    @property
    def factor_columns(self) -> list[Hashable]:
        """The columns in `C()`."""
        return [variable.columns[0] for variable in self.variables if variable.expression[0] == "C"]

    @property
    def categorical_columns(self) -> list[Hashable]:
        """The columns to read as categorical whatever their dtype. A grouping column in a term keeps its dtype."""
        predictors = {column for variable in self.variables for column in variable.columns}
        return [*(column for column in self.grouping_columns if column not in predictors), *self.factor_columns]


def _resolve_response(resolver: VariableResolver, node: Any) -> list[Expression]:
    """Return the expressions of the left side, which is a column or `cbind(events, others)`."""
    match node:
        case expr.Variable(level=None) | expr.QuotedName():
            return [("column", resolver.resolve_column(node))]
        case expr.Call(args=[events, others]) if format_node(node.callee) == "cbind":
            counts = [resolver.resolve_expression(events), resolver.resolve_expression(others)]
            if any(value[0] == "scale" for count in counts for value in iterate_subexpressions(count)):
                raise resolver.make_error(node, f"{format_node(node)} takes counts. Remove scale() from it.")
            return counts
    raise resolver.make_error(
        node,
        f"the left side is {format_node(node)}. Write a column or cbind(events, others), and name the event with "
        "positive=.",
    )


def check_interaction_count(count: int, hint: str) -> None:
    """Raise `LimitError` if `count` exceeds `limits.INTERACTION_COLUMNS`."""
    limits.check_count(
        "Interaction columns in formula (bayesclf.limits.INTERACTION_COLUMNS)", count, limits.INTERACTION_COLUMNS, hint
    )


def _deduplicate_terms(terms: Iterable[Iterable[Variable]]) -> list[Product]:
    """Return each term once, where `a:b` equals `b:a` and `a:a` equals `a`."""
    unique: dict[frozenset[Variable], Product] = {}
    for term in terms:
        factors = tuple(dict.fromkeys(term))
        unique.setdefault(frozenset(factors), factors)
    hint = "Lower the order of the interactions, as in (a + b + c)**2, or cross fewer columns."
    check_interaction_count(sum(len(term) > 1 for term in unique), hint)
    return list(unique.values())


def _cross_terms(left: list[Product], right: list[Product]) -> list[Product]:
    """Return the interaction of each term in `left` with each term in `right`."""
    count = len(left) * len(right)
    limits.check_count("Products of terms in formula", count, limits.EXPANDED_COLUMNS, "Cross fewer columns.")
    return _deduplicate_terms(a + b for a, b in product(left, right))


@dataclass
class _TermExpander:
    """Applies the operators between terms as R's `terms.formula` does, and fills `formula`."""

    resolver: VariableResolver
    wildcard: list[Variable]
    formula: Formula

    def expand_formula(self, tree: Any) -> Formula:
        """Return `formula` with the terms of the right side `tree`."""
        terms = self.expand_sum(tree, True, decides_intercept=True)
        # As in mgcv, `s(x) - x` is `s(x)`: a smooth includes its linear part.
        terms = _deduplicate_terms([*terms, *(term for smooth in self.formula.smooths for term in smooth.linear_terms)])
        return replace(
            self.formula,
            terms=sorted(filter(None, terms), key=len),
            has_intercept=_INTERCEPT in terms,
            references=self.resolver.references,
        )

    def expand_node(self, node: Any, *, is_top_level: bool = False) -> list[Product]:
        """Return the terms of `node`. At the top level, also record its other terms and offsets in `formula`."""
        match node:
            case expr.Literal(value=1):
                return [_INTERCEPT]
            case expr.Literal() | expr.Unary():
                raise self.resolver.make_error(
                    node,
                    f"{format_node(node)} is not a term. For no intercept, write 0 + outside any brackets; for "
                    "arithmetic, use I().",
                )
            case expr.Grouping(expression=expr.Binary() as inner) if inner.operator.lexeme in _BARS and is_top_level:
                self.add_groups(inner)
                return []
            case expr.Grouping(expression=inner):
                return self.expand_node(inner, is_top_level=is_top_level)
            case Sum():
                return self.expand_sum(node, is_top_level)
            case expr.Binary():
                return self.expand_product(node)
            case expr.Variable() if is_wildcard(node):
                return [(variable,) for variable in self.wildcard]
            case expr.Call(args=[argument]) if format_node(node.callee) == "offset" and is_top_level:
                offset = Variable(format_node(node), self.resolver.resolve_expression(argument))
                self.formula.offsets = list(dict.fromkeys([*self.formula.offsets, offset]))
                return []
            case expr.Call() if format_node(node.callee) == "s" and is_top_level:
                return self.add_smooth(node).linear_terms
            case expr.Call() if format_node(node.callee) in TERM_CLASSES and is_top_level:
                self.add_call(node)
                return []
        return [(self.resolver.resolve_variable(node),)]

    def expand_sum(self, node: Any, is_top_level: bool, *, decides_intercept: bool = False) -> list[Product]:
        """Add and remove the terms of each operand, from left to right.

        With `decides_intercept`, the sum starts with the intercept, and as in R the last `1`, `0` or `- 1` decides.
        """
        terms: dict[frozenset[Variable], Product] = {frozenset(): _INTERCEPT} if decides_intercept else {}
        for index, (sign, operand) in enumerate(node.signed_operands if isinstance(node, Sum) else [("+", node)]):
            is_added = sign == "+"
            is_number = isinstance(operand, expr.Literal | expr.Unary)
            if decides_intercept and is_number and format_node(operand) in ("0", "-1"):
                operand_terms, is_added = [_INTERCEPT], not is_added
            else:
                operand_terms = self.expand_node(operand, is_top_level=is_top_level and is_added)
            for term in operand_terms:
                if is_added:
                    terms.setdefault(frozenset(term), term)
                    continue
                if problem := self.describe_required_term(term, decides_intercept):
                    raise self.resolver.make_error(expr.Unary(node.operators[index - 1], operand), problem)
                terms.pop(frozenset(term), None)
        return _deduplicate_terms(terms.values())

    def describe_required_term(self, term: Product, decides_intercept: bool) -> str | None:
        """Return the reason why `term` cannot be removed, if there is one."""
        if term == _INTERCEPT and not decides_intercept:
            return "the intercept cannot be removed inside brackets. Write - 1 outside them."
        for smooth in self.formula.smooths:
            if smooth.by is not None and term == (smooth.by,):
                return f"{smooth.name} has an intercept for each level. Remove the - {smooth.by.name}."
        return None

    def expand_product(self, node: Any) -> list[Product]:
        """Return the terms of `a:b`, `a*b`, `a/b` or `a**order`."""
        operator = node.operator.lexeme
        if operator in _BARS:
            raise self.resolver.make_error(
                node, f"{format_node(node)} is not valid here. Write a group term in brackets of its own, as + (1 | g)."
            )
        if operator not in (":", "*", "/", "**"):
            raise self.resolver.make_error(node, f"{operator} does not join terms. Write I({format_node(node)}).")
        left = self.expand_operand(node.left)
        if operator == "**":
            return self.expand_power(node, left)
        right = self.expand_operand(node.right)
        if operator == "/":
            return _deduplicate_terms([*left, *_cross_terms([tuple(chain.from_iterable(left))], right)])
        products = _cross_terms(left, right)
        return products if operator == ":" else _deduplicate_terms(left + right + products)

    def expand_operand(self, node: Any) -> list[Product]:
        """Return the terms of an operand of an interaction, in which R ignores the intercept."""
        if (terms := self.expand_node(node)) == [_INTERCEPT]:
            raise self.resolver.make_error(
                node, "1 is the intercept, which cannot be in an interaction. For arithmetic, use I()."
            )
        return list(filter(None, terms))

    def expand_power(self, node: Any, base: list[Product]) -> list[Product]:
        """Return the interactions of the terms in `base`, up to the order in `(a + b + c)**order`."""
        order = get_integer(node.right)
        if not order or (len(base) == 1 and WILDCARD not in format_node(node.left)):
            raise self.resolver.make_error(
                node,
                f"{format_node(node)} does not cross terms. For a power, write I({format_node(node)}); for "
                "interactions up to an order, (a + b + c)**2.",
            )
        terms = base
        for _ in range(min(order, len(base)) - 1):
            terms = _cross_terms(base, terms)
        return terms

    def add_groups(self, node: Any) -> None:
        """Record the group terms of `effects | grouping`; a nested grouping `a/b` has two.

        As in lme4, `||` gives each term of the effects a group term of its own, so they are not correlated.
        """
        effects = tuple(sorted(self.expand_sum(node.left, False, decides_intercept=True), key=len))
        blocks = [(effect,) for effect in effects] if node.operator.lexeme == "||" else [effects]
        if not effects:
            raise self.resolver.make_error(node, f"({format_node(node)}) has no effect. Write (1 | g) or (0 + x | g).")
        for term in self.expand_node(node.right):
            if not term or any(variable.expression[0] not in ("column", "C") for variable in term):
                raise self.resolver.make_error(
                    node.right,
                    f"the group is {format_node(node.right)}, but must be a column, or columns joined by : or /.",
                )
            columns = tuple(variable.columns[0] for variable in term)
            self.formula.groups += [GroupSpec(block, columns) for block in blocks]

    def add_call(self, node: Any) -> None:
        """Record a call of a registered term, whose arguments must match its `transform` method."""
        term_class = TERM_CLASSES[format_node(node.callee)]
        try:
            signature(term_class.transform).bind("self", *node.args)
        except TypeError:
            raise self.resolver.make_usage_error(node) from None
        call = TermCall(format_node(node), term_class, list(map(self.resolver.resolve_expression, node.args)))
        if not any(map(list_expression_columns, call.arguments)):
            raise self.resolver.make_error(node, f"{call.name} has no column of X among its arguments.")
        if call not in self.formula.calls:
            self.formula.calls.append(call)

    def add_smooth(self, node: Any) -> SmoothSpec:
        """Record and return the smooth of a call of `s`."""
        match node.args:
            case [argument]:
                variable, by = self.resolver.resolve_variable(argument), None
            case [argument, expr.Assign(name=key, value=value)] if format_node(key) == "by":
                variable, by = self.resolver.resolve_variable(argument), self.resolver.resolve_variable(value)
            case _:
                raise self.resolver.make_usage_error(node)
        if len(variable.columns) != 1 or variable.expression[0] in ("poly", "rcs"):
            raise self.resolver.make_error(
                node, f"{format_node(node)} must smooth one column, or one transform of it. Write s(x) or s(log(x))."
            )
        if (smooth := SmoothSpec(format_node(node), variable, by)) not in self.formula.smooths:
            self.formula.smooths.append(smooth)
        return smooth
