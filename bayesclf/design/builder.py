"""Build a regression's design, from all features or from a formula."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from .. import limits
from ..data.encoded import Dataset, EncodedData, get_in_memory_rows
from ..data.schema import Schema
from ..data.statistics import SufficientStatistics, compute_dataset_statistics
from ..exceptions import DataError, UnavailableError
from ..utils.arrays import Array
from .design import Design
from .formula.coding import VariableEncoder
from .formula.expansion import Formula, SmoothSpec
from .formula.expressions import fit_transforms
from .formula.model_frame import ModelFrame, build_frame
from .scaling import compute_robust_scales
from .terms.base import Term
from .terms.linear import LinearTerm, RobustLinearTerm
from .terms.polynomial import PolynomialTerm, list_interaction_pairs, list_quadratic_pairs
from .terms.pooled_factor import MAX_UNPOOLED_LEVELS, PooledFactorTerm
from .terms.random_effect import RandomEffectTerm
from .terms.spline import SplineTerm
from .terms.transform import TransformTerm

_MAX_OFFSET = 1e6  # far above any plausible log-odds; the likelihood overflows at larger values


@dataclass(frozen=True)
class DesignBuilder:
    """The parts of a design that do not depend on how its linear term is scaled.

    Attributes
    ----------
    statistics, dataset
        The statistics and rows of the training data or, under a formula, of its model frame.
    interactions : list of pairs of features, or None
        None stands for all squares and products, as with `degree=2`.
    formula_terms : tuple of Term
        The terms of a formula other than main effects and interactions.
    frame : ModelFrame or None
        The transforms of a formula.
    """

    statistics: SufficientStatistics
    dataset: Dataset
    interactions: list[tuple[Hashable, Hashable]] | None
    formula_terms: tuple[Term, ...] = ()
    frame: ModelFrame | None = None

    @classmethod
    def from_formula(
        cls, formula: Formula, statistics: SufficientStatistics, dataset: Dataset, *, drops_aliased: bool = False
    ) -> Self:
        """Fit the transforms and terms of `formula`. `drops_aliased` omits aliased interaction columns."""
        rows = get_in_memory_rows(dataset)
        if (formula.smooths or formula.groups or formula.calls) and rows is None:
            raise UnavailableError(
                "The smooths, group terms and registered terms of formula need a table in memory. Pass X.compute(), "
                "or remove them."
            )
        _check_categorical_columns(formula, statistics)
        encoder = VariableEncoder(statistics.schema, dataset)
        frame, frame_schema, interactions = build_frame(formula, encoder, drops_aliased=drops_aliased)
        if not frame.has_intercept:
            _check_smooths_have_intercept(formula, frame)
        terms: list[Term] = [*_build_random_effects(formula, encoder)]
        if rows is not None:
            for name, term_class, arguments in formula.calls:
                expressions = [fit_transforms(name, value, frame.schema, dataset)[0] for value in arguments]
                terms.append(term_class._from_call(name, expressions, frame.schema, rows))
            added_element_count = len(rows) * len(frame.numeric_columns) - rows.numeric.size
            limits.check_memory("The columns of formula", added_element_count, "Use fewer interactions or levels.")
        if frame.offsets:
            _check_offset(frame, dataset)
        dataset = dataset.map_partitions(frame.apply)
        if rows is not None and (frame_rows := get_in_memory_rows(dataset)) is not None:
            terms += [_build_spline(spec, frame.schema, rows, frame_schema, frame_rows) for spec in formula.smooths]
        statistics = compute_dataset_statistics(frame_schema.check(final=False), dataset)
        if not (frame.has_intercept or frame.level_intercepts):
            _check_no_constant_column(statistics)
        return cls(statistics, dataset, interactions, tuple(terms), frame)

    @classmethod
    def from_design(cls, design: Design, dataset: Dataset) -> Self:
        """Recover the unpenalised terms of a formula's `design` without parsing, so a saved fit keeps its meaning."""
        assert design.frame is not None
        dataset = dataset.map_partitions(design.frame.apply)
        statistics = compute_dataset_statistics(replace(design.statistics.schema, pooled_columns=()), dataset)
        terms = tuple(term for term in design.terms if isinstance(term, TransformTerm))
        interactions = dict.fromkeys(
            (a, b) for term in design.terms if term.degree == 2 for a, b in term.column_sources
        )
        return cls(statistics, dataset, list(interactions), terms, design.frame)

    def build_design(self, check_size: Callable[[int], None], is_treatment_coded: Array | None = None) -> Design:
        """Build the design.

        Parameters
        ----------
        check_size : callable
            Called with the number of dense columns before the pass over the rows that standardises any products.
        is_treatment_coded : ndarray of shape (feature,), optional
            If given, the linear term is a `RobustLinearTerm`, and factors with many levels are pooled. The features
            that it marks keep their reference level and are not pooled.
        """
        if is_treatment_coded is None:
            linear_term, max_abs_value = LinearTerm.from_statistics(self.statistics), 1.0
        else:
            statistics = self._mark_pooled_factors(is_treatment_coded)
            centres, scales, max_abs_value = compute_robust_scales(statistics, self.dataset)
            linear_term = RobustLinearTerm.from_scales(statistics, centres, scales, is_treatment_coded)
        if self.interactions is None:
            pairs = list_quadratic_pairs(linear_term)
        else:
            pairs = list_interaction_pairs(linear_term, self.interactions)
        formula_column_count = sum(len(term) for term in self.formula_terms if not term.is_indexed)
        check_size(1 + len(linear_term) + pairs.shape[1] + formula_column_count)
        terms: list[Term] = [linear_term]
        if pairs.size:
            means, multipliers = np.zeros(pairs.shape[1]), np.ones(pairs.shape[1])
            products = PolynomialTerm(linear_term, pairs, means, multipliers, "*" if self.frame is None else ":")
            terms.append(products.standardise(self.dataset) if is_treatment_coded is None else products)
            max_abs_value **= 2
        if is_treatment_coded is not None:
            terms += [PooledFactorTerm(statistics.schema, name) for name in statistics.schema.pooled_columns]
        return (
            Design(tuple(terms), max_abs_value, self.frame)
            .add_terms(*self.formula_terms)
            .with_unscaled_level_intercepts()
        )

    def _mark_pooled_factors(self, is_treatment_coded: Array) -> SufficientStatistics:
        """Return `statistics` with the factors pooled that have many levels and are in no interaction."""
        if self.frame is not None and not self.frame.has_intercept:  # pooled levels deviate from the intercept
            return self.statistics
        schema = self.statistics.schema
        interacting = {name for pair in self.interactions or () for name in pair}
        pooled = tuple(
            name
            for name in compress(schema.names, ~is_treatment_coded)
            if name not in interacting and len(schema.levels.get(name, ())) > MAX_UNPOOLED_LEVELS
        )
        return replace(self.statistics, schema=replace(schema, pooled_columns=pooled)) if pooled else self.statistics


def _build_random_effects(formula: Formula, encoder: VariableEncoder) -> list[RandomEffectTerm]:
    terms = [RandomEffectTerm.from_spec(spec, encoder) for spec in formula.groups]
    effect_counts = Counter(f"{effect}|{term.name}" for term in terms for effect in term.effect_names)
    if repeated := [name for name, count in effect_counts.items() if count > 1]:
        raise DataError(f"formula has ({repeated[0]}) twice. A slope with no intercept is written (0 + x | g).")
    return terms


def _build_spline(
    spec: SmoothSpec, schema: Schema, rows: EncodedData, frame_schema: Schema, frame_rows: EncodedData
) -> SplineTerm:
    if (column := spec.variable.columns[0]) in schema.levels:
        raise DataError(
            f"{spec.name} in formula needs a numeric column, and {column!r} is categorical. Convert it with "
            "pd.to_numeric, or write it without s()."
        )
    return SplineTerm.from_spec(spec, frame_schema, frame_rows, schema.get_column(rows, column))


def _check_smooths_have_intercept(formula: Formula, frame: ModelFrame) -> None:
    """Raise `DataError` for a smooth that needs the intercept, which `formula` removes."""
    factors = dict(frame.categorical_columns)
    for smooth in formula.smooths:
        if not frame.level_intercepts or (smooth.by is not None and smooth.by.name not in factors):
            raise DataError(
                f"{smooth.name} in formula is a deviation from the intercept, which formula removes. Remove the 0 + or "
                "- 1, or use rcs()."
            )


def _check_no_constant_column(statistics: SufficientStatistics) -> None:
    """Raise `DataError` for a non-zero constant column, which has no scale and so would lose its coefficient."""
    schema = statistics.schema
    is_constant = (~statistics.is_varying & (statistics.centre != 0))[schema.numeric_indices]
    if names := list(compress(schema.numeric_names, is_constant)):
        raise DataError(
            f"formula has no intercept, but {names[0]!r} is constant, and so acts as one. Remove both that term and "
            "the 0 + or - 1."
        )


def _check_offset(frame: ModelFrame, dataset: Dataset) -> None:
    """Raise `DataError` if the offset is too large to be on the log-odds scale."""
    max_offset = dataset.map_reduce(lambda rows: np.nanmax(np.abs(frame.compute_offset(rows)), initial=0), max)
    if max_offset > _MAX_OFFSET:
        raise DataError(
            f"The offset in formula reaches {max_offset:g} in absolute value, but is added to the log-odds. For an "
            "exposure t, write offset(log(t))."
        )


def _check_categorical_columns(formula: Formula, statistics: SufficientStatistics) -> None:
    """Raise `DataError` for a grouping or `C()` column with no value, or a numeric one both in `C()` and outside it."""
    schema = statistics.schema
    for column in (*formula.grouping_columns, *formula.factor_columns):
        if not statistics.observed_counts[:, schema.names.index(column)].any():
            raise DataError(f"Column {column!r} is missing in every row. Fill it, or remove its term from formula.")
    untransformed = {variable.name for variable in formula.variables}
    for column in untransformed.intersection(formula.factor_columns):
        if type(schema.levels[column][0]) in (int, float):
            raise DataError(
                f"formula has column {column!r} both in C() and by itself. Write C({column}) for its levels, and "
                f"I({column}) for its numeric value."
            )
