"""The model frame: as in R, the transformed columns from which a formula's fixed effects are built."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...utils.arrays import Array
from .aliasing import ObservedCells, check_observed_cells, find_aliased_interactions, find_observed_cells
from .coding import VariableEncoder, multiply_columns
from .expansion import Formula, check_interaction_count
from .expressions import Expression, check_known_operations, evaluate_on_rows, fit_transforms, list_expression_columns
from .levels import format_levels
from .variables import Variable


@dataclass(frozen=True)
class ModelFrame:
    """A map from rows of `X` to rows of transformed columns.

    Attributes
    ----------
    schema : Schema
        The schema of `X`.
    numeric_columns, offsets : tuple of (name, Expression)
        The numeric columns of the frame, and the offsets of the formula.
    categorical_columns : tuple of (name, column)
        The factors of the frame, each with the column of `X` that it copies.
    observed_cells : tuple of ObservedCells
        The combinations of levels in the training data, for each interaction whose aliased columns were dropped.
    has_intercept : bool
        False after `0 +` or `- 1`.
    level_intercepts : tuple of names
        Without an intercept, the numeric columns that replace it, if any: the indicators of all levels of a term.
    """

    schema: Schema
    numeric_columns: tuple[tuple[Hashable, Expression], ...]
    categorical_columns: tuple[tuple[Hashable, Hashable], ...]
    offsets: tuple[tuple[Hashable, Expression], ...] = ()
    observed_cells: tuple[ObservedCells, ...] = ()
    has_intercept: bool = True
    level_intercepts: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        factors = (factor for _, term_factors, _ in self.observed_cells for factor in term_factors)
        for _, expression in (*self.numeric_columns, *self.offsets, *factors):
            check_known_operations(expression)

    @property
    def sources(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The columns of `X` that each column of the frame is a function of."""
        numeric = {name: tuple(list_expression_columns(expression)) for name, expression in self.numeric_columns}
        return numeric | {name: (column,) for name, column in self.categorical_columns}

    @property
    def knots(self) -> dict[str, tuple[float, ...]]:
        """The knots of each `rcs` that is a main effect, by its name."""
        splines = ((str(name), value) for name, value in self.numeric_columns if value[0] == "restricted cubic")
        return {name.rpartition("[")[0]: value[2] for name, value in splines}

    def _evaluate_columns(self, columns: tuple[tuple[Hashable, Expression], ...], rows: EncodedData) -> Array:
        values = np.empty((len(rows), len(columns)), order="F")
        for j, (name, expression) in enumerate(columns):
            values[:, j] = evaluate_on_rows(str(name), expression, self.schema, rows)
        return values

    def apply(self, rows: EncodedData) -> EncodedData:
        """Return the rows of the model frame for `rows` of `X`."""
        for observed in self.observed_cells:
            check_observed_cells(observed, self.schema, rows)
        indices = [list(self.schema.levels).index(column) for _, column in self.categorical_columns]
        return replace(rows, numeric=self._evaluate_columns(self.numeric_columns, rows), codes=rows.codes[:, indices])

    def compute_offset(self, rows: EncodedData) -> Array:
        """Return the sum of the offsets in each of `rows` of `X`."""
        return self._evaluate_columns(self.offsets, rows).sum(1) if self.offsets else np.zeros(len(rows))


def build_frame(
    formula: Formula, encoder: VariableEncoder, *, drops_aliased: bool
) -> tuple[ModelFrame, Schema, list[tuple[Hashable, Hashable]]]:
    """Return the model frame, the schema of its rows, and the pairs of its columns that interact.

    An interaction of two main effects is left to the design, which centres its factors. Any other interaction becomes
    numeric columns of the frame. `drops_aliased` omits those that are linear combinations of earlier columns.
    """
    schema, terms = encoder.schema, encoder.code_terms(formula.terms, has_intercept=formula.has_intercept)
    intercept_term = None if formula.has_intercept else next(filter(encoder.has_every_cell, terms), None)
    check_interaction_count(
        sum(term.column_count for term in terms if len(term.variables) > 1),
        "Merge rare levels, or write a group term such as (1 | a:b) or (x | a).",
    )
    aliased = find_aliased_interactions(terms, encoder, formula.has_intercept) if drops_aliased else set()
    main_effects = {term.variables[0] for term in terms if len(term.variables) == 1}
    indicator_variables = intercept_term.variables if intercept_term else ()
    # The columns of these have other names in a product.
    main_effects -= {variable for variable in indicator_variables if encoder.is_logical(variable)}
    names: list[Hashable] = []
    numeric_columns, categorical_columns, observed_cells = [], [], []
    level_intercepts: list[Hashable] = []
    pairs: list[tuple[Hashable, Hashable]] = []

    def get_frame_names(variable: Variable) -> list[Hashable]:
        is_frame_factor = encoder.is_categorical(variable) and variable not in indicator_variables
        return [variable.name] if is_frame_factor else [name for name, _ in encoder.encode(variable)]

    for term in terms:
        first, *others = term.variables
        if not others and encoder.is_categorical(first) and term is not intercept_term:
            names.append(first.name)
            categorical_columns.append((first.name, first.columns[0]))
            continue
        columns = list(map(multiply_columns, term.list_combinations()))
        estimable = [(name, expression) for name, expression in columns if name not in aliased]
        if len(estimable) < len(columns):
            observed_cells.append(find_observed_cells(term, encoder))
        elif len(others) == 1 and main_effects.issuperset(term.variables):
            pairs += product(get_frame_names(first), get_frame_names(others[0]))
            continue
        numeric_columns += estimable
        names += [name for name, _ in estimable]
        if term is intercept_term:
            level_intercepts = [name for name, _ in estimable]
    offsets = [(name, fit_transforms(str(name), value, schema, encoder.dataset)[0]) for name, value in formula.offsets]
    frame = ModelFrame(
        schema,
        tuple(numeric_columns),
        tuple(categorical_columns),
        tuple(offsets),
        tuple(observed_cells),
        formula.has_intercept,
        tuple(level_intercepts),
    )
    levels = {name: format_levels(schema, column, schema.levels[column]) for name, column in categorical_columns}
    frame_schema = replace(
        schema,
        names=tuple(names),
        levels=levels,
        declared_columns=tuple(levels),
        pooled_columns=(),
        grouping_columns=(),
    )
    return frame, frame_schema, pairs
