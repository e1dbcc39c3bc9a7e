"""Find the interaction columns that a fit without a prior cannot estimate, which R's `glm` reports as NA.

A column is aliased if, over the combinations of levels that occur, its indicator is a linear combination of those of
earlier columns with the same numeric variables. The test reads no numeric value, so it is exact in any units.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from itertools import compress

import numpy as np
from scipy import sparse

from ... import limits
from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...exceptions import DataError
from ...utils.arrays import Array
from .coding import CodedTerm, NumericColumn, VariableEncoder, multiply_columns
from .expressions import Expression, evaluate_on_rows

_TOLERANCE = 1e-9  # of an indicator's residual sum of squares, relative to its own

# A term's name; the name and expression of each of its factors; and the `(cell, factor)` codes that occur.
ObservedCells = tuple[str, tuple[tuple[Hashable, Expression], ...], Array]


def find_aliased_interactions(terms: list[CodedTerm], encoder: VariableEncoder, has_intercept: bool) -> set[Hashable]:
    """Return the names of the aliased columns of the interactions among `terms`."""
    by_numeric_variables: dict[frozenset[Hashable], list[CodedTerm]] = defaultdict(list)
    for term in terms:
        by_numeric_variables[
            frozenset(variable for variable in term.variables if not encoder.is_factor(variable))
        ].append(term)
    return {
        name
        for related_terms in by_numeric_variables.values()
        if any(len(term.variables) > 1 and any(map(encoder.is_factor, term.variables)) for term in related_terms)
        for name in _find_aliased_in_group(related_terms, encoder, has_intercept)
    }


def _find_aliased_in_group(terms: list[CodedTerm], encoder: VariableEncoder, has_intercept: bool) -> list[Hashable]:
    """Return the aliased columns of `terms`, which have the same numeric variables."""
    variables = tuple(
        dict.fromkeys(variable for term in terms for variable in term.variables if encoder.is_factor(variable))
    )
    _, _, cells = find_observed_cells(CodedTerm(variables, [], False), encoder)
    limits.check_memory("The interactions", len(cells) * sum(term.column_count for term in terms), "Merge levels.")
    indicators = {
        column.expression: cells[:, j] == code
        for j, variable in enumerate(variables)
        for code, column in enumerate(encoder.encode(variable, has_reference=False))
    }
    ones = np.ones(len(cells), dtype=bool)
    # For each product of numeric columns (`poly` gives several): the design columns, and their indicators over cells.
    candidates: dict[frozenset[NumericColumn], dict[tuple[NumericColumn, ...], Array]] = defaultdict(dict)
    candidates[frozenset()][()] = ones & has_intercept
    for term in terms:
        is_factor = list(map(encoder.is_factor, term.variables))
        # R varies the first factor fastest, which decides the column that it drops.
        for reversed_factors in term._replace(factors=term.factors[::-1]).list_combinations():
            factors = reversed_factors[::-1]
            levels = list(compress(factors, is_factor))
            indicator = np.all([ones, *(indicators[level.expression] for level in levels)], axis=0)
            candidates[frozenset(factors).difference(levels)][factors] = indicator
    return [
        multiply_columns(factors).name
        for columns in candidates.values()
        for factors in compress(columns, _mark_dependent(np.array(list(columns.values()))))
        if len(factors) > 1
    ]


def _mark_dependent(indicators: Array) -> Array:
    """Mark each row of `indicators` that is a linear combination of earlier ones, by an unpivoted Cholesky."""
    is_dependent = ~indicators.any(1)
    nonzero = np.flatnonzero(~is_dependent)
    vectors = sparse.csr_array(indicators[nonzero]).astype(float)
    factor = (vectors @ vectors.T).toarray()  # the Gram matrix, whose lower triangle is overwritten
    for j, index in enumerate(nonzero):
        residuals = factor[j:, j] - factor[j:, :j] @ factor[j, :j]
        is_dependent[index] = residuals[0] <= _TOLERANCE * factor[j, j]
        factor[j:, j] = 0 if is_dependent[index] else residuals / np.sqrt(residuals[0])
    return is_dependent


def find_observed_cells(term: CodedTerm, encoder: VariableEncoder) -> ObservedCells:
    """Return the combinations of the levels of the factors of `term` that the training rows have."""
    factors = tuple(
        (
            variable.name,
            ("column", variable.columns[0])
            if encoder.is_categorical(variable)
            else encoder.encode(variable)[0].expression,
        )
        for variable in term.variables
        if encoder.is_factor(variable)
    )
    cells = encoder.dataset.map_reduce(
        partial(_find_cells, factors, encoder.schema), lambda a, b: np.unique(np.vstack([a, b]), axis=0)
    )
    return ":".join(str(variable.name) for variable in term.variables), factors, cells


def _find_cells(factors: tuple[tuple[Hashable, Expression], ...], schema: Schema, rows: EncodedData) -> Array:
    """Return the distinct `(cell, factor)` level codes of `rows`."""
    codes = [
        schema.get_codes(rows, expression[1])
        if expression[0] == "column"
        else evaluate_on_rows(str(name), expression, schema, rows)
        for name, expression in factors
    ]
    return np.unique(np.column_stack(codes).astype(int), axis=0)


def check_observed_cells(observed: ObservedCells, schema: Schema, rows: EncodedData) -> None:
    """Raise `DataError` if `rows` have a combination of levels that is not in `observed`."""
    term_name, factors, cells = observed
    if unseen := set(map(tuple, _find_cells(factors, schema, rows).tolist())) - set(map(tuple, cells.tolist())):
        levels = [schema.levels[value[1]] if value[0] == "column" else (False, True) for _, value in factors]
        cell = zip(factors, levels, min(unseen), strict=True)
        description = " and ".join(f"{name} = {factor_levels[code]!r}" for (name, _), factor_levels, code in cell)
        raise DataError(
            f"X has {description}. No training row has that combination, so inference='classical' has no estimate of "
            f"{term_name} for it. Remove those rows, or fit with inference='auto'."
        )
