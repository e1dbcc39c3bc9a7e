"""Find the variables and the terms that the columns of a regression's design belong to."""

import re
from collections.abc import Hashable

from ...design.formula.expansion import Formula
from ...design.formula.selection import format_group, list_formula_terms
from ...design.terms.random_effect import RandomEffectTerm
from ...design.terms.spline import SplineTerm
from ...design.terms.transform import TransformTerm
from ..base import LinearPredictorModel

type Variables = tuple[Hashable, ...]  # the names of the columns or transforms whose product is a term


def map_frame_variables(model: LinearPredictorModel) -> dict[Hashable, Variables]:
    """Return the variables of each column of the model frame or, without a formula, of `X`.

    The frame names a column by its variables, each with an optional index or level: "poly(x, 2)[1]:g[b]".
    """
    schema = model.design.statistics.schema
    variables: dict[Hashable, Variables] = {name: (name,) for name in schema.names}
    if model.formula:
        formula = Formula.parse(model.formula, model.schema.names, checks_names=False)
        terms = [tuple(variable.name for variable in term) for term in formula.terms]
        unmatched = set(schema.numeric_names).difference(term[0] for term in terms if len(term) == 1)
        for term in reversed(terms):  # from the highest degree, since the pattern of "a" also matches "a[p]:b[u]"
            pattern = re.compile(":".join(rf"{re.escape(str(name))}(\[.*\])?" for name in term), re.DOTALL)
            matches = {name for name in unmatched if pattern.fullmatch(str(name))}
            variables |= dict.fromkeys(matches, term)
            unmatched -= matches
    return variables


def list_column_terms(model: LinearPredictorModel) -> list[frozenset[Hashable]]:
    """Return, for each design column, the names of the `SelectableTerm`s that a submodel needs in order to have it.

    Without a formula, the terms are the columns of `X`, and a product needs both of its factors.
    """
    if not model.formula:
        return list(map(frozenset, model.design.column_sources))
    names, variables = model.schema.names, map_frame_variables(model)
    owners = {product: term.name for term in list_formula_terms(model.formula, names) for product in term.products}
    groups = iter(Formula.parse(model.formula, names, checks_names=False).groups)
    column_terms: list[frozenset[Hashable]] = [frozenset()]
    for term in model.design.terms:
        if isinstance(term, RandomEffectTerm):
            column_terms += [frozenset([format_group(next(groups), {})])] * len(term)
        elif isinstance(term, SplineTerm | TransformTerm):
            column_terms += [frozenset([term.name])] * len(term)
        else:
            products = (frozenset().union(*map(variables.__getitem__, sources)) for sources in term.column_sources)
            column_terms += [frozenset([owners[product]] if product else []) for product in products]
    return column_terms
