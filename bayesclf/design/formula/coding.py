"""Code a formula's variables and terms as numeric columns, by the rules of R's `model.matrix`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import and_
from typing import NamedTuple

from ...data.encoded import Dataset
from ...data.schema import Schema
from .expansion import Product
from .expressions import COMPARISONS, Expression, fit_transforms
from .levels import format_levels
from .variables import Variable


class NumericColumn(NamedTuple):
    """A named column that is computed from the input columns."""

    name: Hashable
    expression: Expression


class CodedTerm(NamedTuple):
    """A formula term, with the coded columns of each of its variables in `factors`. Its columns are their products."""

    variables: Product
    factors: list[list[NumericColumn]]
    drops_first_cell: bool  # True if the term has an indicator for every cell, so that they sum to the intercept

    @property
    def column_count(self) -> int:
        """The number of columns of the term."""
        return prod(map(len, self.factors)) - self.drops_first_cell

    def list_combinations(self) -> list[tuple[NumericColumn, ...]]:
        """Return the factors of each of the term's columns."""
        return list(product(*self.factors))[self.drops_first_cell :]


def multiply_columns(factors: Sequence[NumericColumn]) -> NumericColumn:
    """Return the product of `factors`, named as in R: "a:b"."""
    if len(factors) == 1:
        return factors[0]
    return NumericColumn(":".join(str(name) for name, _ in factors), ("*", *(value for _, value in factors)))


class VariableEncoder:
    """Converts a formula's variables to numeric columns, and fits each transform once to the training rows."""

    def __init__(self, schema: Schema, dataset: Dataset) -> None:
        self.schema, self.dataset = schema, dataset
        self._columns: dict[Variable, list[NumericColumn]] = {}

    def is_categorical(self, variable: Variable) -> bool:
        """Return whether `variable` is a categorical input column, or is wrapped in `C`."""
        operation, operand, *_ = variable.expression
        return operation == "C" or (
            operation == "column" and variable.name == operand and operand in self.schema.levels
        )

    def is_logical(self, variable: Variable) -> bool:
        """Return whether `variable` is a transform with boolean values, which R codes as a factor."""
        operation, operand, *_ = variable.expression
        if operation == "column" and not self.is_categorical(variable):
            return isinstance(self.schema.levels.get(operand, [0])[0], bool)
        return operation in COMPARISONS

    def is_factor(self, variable: Variable) -> bool:
        """Return whether `variable` is coded by indicators of levels."""
        return self.is_categorical(variable) or self.is_logical(variable)

    def encode(self, variable: Variable, *, has_reference: bool = True) -> list[NumericColumn]:
        """Return the columns of `variable`. A factor has one for each level, but the first if `has_reference`."""
        if variable not in self._columns:
            self._columns[variable] = self._encode_all(variable)
        columns = self._columns[variable]
        if not has_reference or not self.is_factor(variable):
            return columns
        return columns[1:] if self.is_categorical(variable) else [NumericColumn(variable.name, columns[1].expression)]

    def _encode_all(self, variable: Variable) -> list[NumericColumn]:
        name = variable.name
        if self.is_categorical(variable):
            (column,) = variable.columns
            levels = self.schema.levels[column]
            labels = zip(format_levels(self.schema, column, levels), levels, strict=True)
            return [NumericColumn(f"{name}[{label}]", ("level", column, level)) for label, level in labels]
        expressions = fit_transforms(str(name), variable.expression, self.schema, self.dataset)
        if self.is_logical(variable):
            negation = ("-", ("number", 1), expressions[0])
            return [NumericColumn(f"{name}[False]", negation), NumericColumn(f"{name}[True]", expressions[0])]
        names = [f"{name}[{j + 1}]" for j in range(len(expressions))] if len(expressions) > 1 else [name]
        return list(map(NumericColumn, names, expressions, strict=True))

    def has_every_cell(self, term: CodedTerm) -> bool:
        """Return whether the columns of `term` are indicators that sum to 1."""
        return not term.drops_first_cell and all(
            self.is_factor(variable) and columns == self.encode(variable, has_reference=False)
            for variable, columns in zip(term.variables, term.factors, strict=True)
        )

    def code_terms(self, terms: Sequence[Product], *, has_intercept: bool = True) -> list[CodedTerm]:
        """Code `terms`, which are in order of degree.

        A factor has a reference level if the term without it is contained in an earlier term, or is empty. In a model
        without an intercept, the first factor has none.
        """
        coded, spans_intercept = [], has_intercept
        containing_terms: dict[Variable, int] = defaultdict(int)  # for each variable, a bit for each earlier term
        for index, term in enumerate(terms):
            factors, has_every_cell = [], has_intercept and len(term) > 1
            for variable in term:
                is_factor, has_reference = self.is_factor(variable), False
                if is_factor:
                    is_contained = reduce(and_, (containing_terms[other] for other in term if other != variable), -1)
                    has_reference, spans_intercept = bool(is_contained) and spans_intercept, True
                has_every_cell &= is_factor and not has_reference
                factors.append(self.encode(variable, has_reference=has_reference))
            coded.append(CodedTerm(term, factors, has_every_cell))
            for variable in term:
                containing_terms[variable] |= 1 << index
        return coded
