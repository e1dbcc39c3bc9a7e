"""The terms among which a search selects, and the formula of a subset of them."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from .expansion import Formula, GroupSpec, Product
from .parser import scan_formula


class SelectableTerm(NamedTuple):
    """A part of a model that is added or dropped as a unit.

    Attributes
    ----------
    name : hashable
        A column of `X` or, under a formula, a label such as "a:b", "s(x)" or "(1 | g)".
    columns : frozenset
        The columns of `X` that it uses.
    text : str
        The term in formula notation.
    products : tuple of frozenset
        The variable names of each of its fixed effects. A smooth includes its linear part.
    margins : frozenset
        The names of the terms that a model needs in order to have this one, as `a:b` needs `a` and `b`.
    """

    name: Hashable
    columns: frozenset[Hashable]
    text: str = ""
    products: tuple[frozenset[Hashable], ...] = ()
    margins: frozenset[Hashable] = frozenset()


def add_margins(terms: Iterable[SelectableTerm], names: Iterable[Hashable]) -> frozenset[Hashable]:
    """Return `names` with every one of `terms` that they need."""
    margins, required = {term.name: term.margins for term in terms}, frozenset(names)
    while (extended := required.union(*(margins[name] for name in required))) != required:
        required = extended
    return required


def get_variable_names(product: Product) -> frozenset[Hashable]:
    """Return the names of the variables of `product`."""
    return frozenset(variable.name for variable in product)


def _get_columns(*products: Product) -> frozenset[Hashable]:
    return frozenset(column for product in products for variable in product for column in variable.columns)


def _format_product(product: Product, texts: dict[Hashable, str]) -> str:
    return ":".join(texts.get(variable.name, str(variable.name)) for variable in product) or "1"


def format_group(group: GroupSpec, texts: dict[Hashable, str]) -> str:
    """Format a group term, with each name replaced by any entry in `texts`."""
    effects = ["0"] * (() not in group.effects) + [_format_product(effect, texts) for effect in group.effects]
    return f"({' + '.join(effects)} | {':'.join(texts.get(column, str(column)) for column in group.columns)})"


def _find_source_texts(text: str, names: Sequence[Hashable]) -> dict[Hashable, str]:
    """Map the name of each column, and of each call in the formula `text`, to its notation with any backticks."""
    texts = {name: str(name) if str(name).isidentifier() and str(name).isascii() else f"`{name}`" for name in names}
    tokens = scan_formula(text)
    first = next((index + 1 for index, token in enumerate(tokens) if token.kind == "TILDE"), 0)
    open_calls: list[tuple[str, int] | None] = []  # the function and position of each open bracket; None if no call
    for index, token in enumerate(tokens[first:], first):
        if token.kind == "LEFT_PAREN":
            previous = tokens[index - 1]
            open_calls.append((previous.lexeme, previous.position) if previous.kind == "IDENTIFIER" else None)
        elif token.kind == "RIGHT_PAREN" and (call := open_calls.pop()):
            if any(outer and outer[0] != "s" for outer in open_calls):  # part of an expression, and not a variable
                continue
            source = text[call[1] : token.position + 1]
            parsed = Formula.parse(source, names, checks_names=False)
            name = (parsed.smooths or parsed.calls or parsed.variables)[0].name
            texts[name] = max(texts.get(name, ""), source, key=len)  # `C(x, reference=)` has the name of `C(x)`
    return texts


def list_formula_terms(text: str, names: Sequence[Hashable]) -> list[SelectableTerm]:
    """Return the terms of the formula `text`, for data with the columns `names`. Offsets are not among them."""
    formula, texts = Formula.parse(text, names, checks_names=False), _find_source_texts(text, names)
    owners: dict[frozenset[Hashable], Hashable] = {}  # the name of the term that has each product
    for smooth in sorted(formula.smooths, key=lambda smooth: smooth.by is not None):
        owners.setdefault(get_variable_names(smooth.linear_terms[-1]), smooth.name)
    plain_products = [product for product in formula.terms if get_variable_names(product) not in owners]
    owners |= {get_variable_names(product): _format_product(product, {}) for product in plain_products}

    def make_term(name: str, source: str, products: Sequence[Product], columns: Collection[Hashable]) -> SelectableTerm:
        variable_sets = [get_variable_names(product) for product in products]
        margins = {owner for key, owner in owners.items() if any(key <= other for other in variable_sets)} - {name}
        owned = tuple(key for key in variable_sets if owners.get(key) == name)
        return SelectableTerm(name, _get_columns(*products).union(columns), source, owned, frozenset(margins))

    terms = [make_term(smooth.name, texts[smooth.name], smooth.linear_terms, ()) for smooth in formula.smooths]
    terms += [make_term(_format_product(p, {}), _format_product(p, texts), [p], ()) for p in plain_products]
    for call in formula.calls:
        terms.append(make_term(call.name, texts[call.name], [], Formula(calls=[call]).columns))
    for group in formula.groups:
        term = make_term(format_group(group, {}), format_group(group, texts), group.effects, group.columns)
        intercepts = (other for other in formula.groups if other.columns == group.columns and () in other.effects)
        margins = {format_group(other, {}) for other in intercepts if () not in group.effects}
        terms.append(term._replace(margins=term.margins | margins))
    positions = {get_variable_names(product): index for index, product in enumerate(formula.terms)}
    return sorted(terms, key=lambda term: max(map(positions.__getitem__, term.products), default=len(positions)))


def format_subformula(text: str, names: Sequence[Hashable], terms: Sequence[SelectableTerm]) -> str:
    """Return the formula with the left side and the offsets of `text`, and otherwise only `terms`."""
    tilde = next((token.position for token in scan_formula(text) if token.kind == "TILDE"), 0)
    texts = _find_source_texts(text, names)
    offsets = [texts[offset.name] for offset in Formula.parse(text, names, checks_names=False).offsets]
    return f"{text[:tilde].strip()} ~ {' + '.join([*(term.text for term in terms), *offsets]) or '1'}".strip()
