"""Random intercepts and slopes, written `(1 + x | g)` in a formula."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Self, override

import numpy as np

from ... import limits
from ...data.encoded import EncodedData
from ...data.schema import MISSING_LEVEL, Schema
from ...priors.defaults import PriorContext
from ...priors.hyperpriors import LKJ, HalfNormal
from ...priors.lkj import RandomEffectPrior
from ...utils.arrays import Array
from ..formula.coding import NumericColumn, VariableEncoder, multiply_columns
from ..formula.expansion import GroupSpec
from ..formula.expressions import Expression, check_known_operations, compute_moments, evaluate_on_rows
from ..formula.levels import format_levels
from .base import IndexedTerm

_MAX_KEY = 2**62  # a group's key is an int64
# The scale of the hyperprior of an effect's sd, in log-odds. Empirical: trades bias against precision in few groups.
SD_PRIOR_SCALE = 1.5


@dataclass(frozen=True)
class RandomEffectTerm(IndexedTerm):
    """For each effect in turn, a column for every training group and a last one for any new or missing group.

    Attributes
    ----------
    schema : Schema
        The schema of `X`.
    columns : tuple
        The grouping columns. A group is a combination of their levels.
    keys : ndarray
        The sorted flat indices of the combinations that occur in the training data.
    effects : tuple of (name, Expression)
        The intercept, which is named "1", and the covariates that have random slopes.
    centres, scales : ndarray of shape (effect,)
        The standardisation of the covariates. They are centred only if there is an intercept.
    numeric_levels : dict
        The sorted values of each grouping column that is also a numeric predictor.
    """

    schema: Schema
    columns: tuple[Hashable, ...]
    keys: Array
    effects: tuple[tuple[Hashable, Expression], ...]
    centres: Array
    scales: Array
    numeric_levels: dict[Hashable, Array] = field(default_factory=dict)

    is_penalised = True
    uses_model_frame = False

    def __post_init__(self) -> None:
        for expression in self.expressions:
            check_known_operations(expression)

    @classmethod
    def from_spec(cls, spec: GroupSpec, encoder: VariableEncoder) -> Self:
        """Build the term of `spec` from the training data of `encoder`."""
        schema, dataset = encoder.schema, encoder.dataset
        name = ":".join(map(str, spec.columns))
        has_intercept = () in spec.effects
        slopes = encoder.code_terms(list(filter(None, spec.effects)), has_intercept=has_intercept)
        limits.check_count(
            f"Effects of group {name!r} in formula",
            has_intercept + sum(slope.column_count for slope in slopes),
            limits.GROUP_EFFECTS,
            f"Use fewer slopes, or write (1 | {name}:f) for a categorical f.",
        )
        effects = [NumericColumn("1", ("number", 1))] if has_intercept else []
        effects += [multiply_columns(factors) for slope in slopes for factors in slope.list_combinations()]
        centres, scales = np.zeros(len(effects)), np.ones(len(effects))
        for index, (effect_name, expression) in enumerate(effects[has_intercept:], start=has_intercept):
            mean, sd, _ = compute_moments(str(effect_name), expression, schema, dataset)
            centres[index], scale = (mean, sd) if has_intercept else (0, np.hypot(sd, mean))
            scales[index] = 1 if expression[0] == "level" else scale
        numeric_levels = {
            column: _find_distinct_values(column, encoder) for column in spec.columns if column not in schema.levels
        }
        term = cls(schema, spec.columns, np.arange(0), tuple(map(tuple, effects)), centres, scales, numeric_levels)  # type: ignore[arg-type]
        combination_count = prod(term._level_counts)
        limits.check_count(
            f"Combinations of levels in group {name!r}", combination_count, _MAX_KEY, "Nest fewer columns."
        )
        if len(spec.columns) == 1:
            return replace(term, keys=np.arange(combination_count - 1))
        return replace(term, keys=dataset.map_reduce(lambda rows: np.unique(term._compute_keys(rows)), np.union1d))

    @override
    def __len__(self) -> int:
        return len(self.effects) * self.columns_per_effect

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        """The grouping, as in "school:class"."""
        return ":".join(map(str, self.columns))

    @property
    def effect_names(self) -> list[str]:
        """The name of each effect."""
        return [str(name) for name, _ in self.effects]

    @property
    def columns_per_effect(self) -> int:
        """The number of training groups, plus one for a new group."""
        return len(self.keys) + 1

    @property
    def group_labels(self) -> list[Hashable]:
        """The label of each training group: its level, or its levels joined by colons."""
        levels = []
        for column, codes in zip(self.columns, np.unravel_index(self.keys, self._level_counts), strict=True):
            labels = (*format_levels(self.schema, column, self._get_levels(column)), MISSING_LEVEL)
            levels.append([labels[code] for code in codes])
        return levels[0] if len(levels) == 1 else [":".join(map(str, group)) for group in zip(*levels, strict=True)]

    @property
    def group_cells(self) -> list[tuple[Hashable, ...]]:
        """The level of each column in each training group, with None for a missing value that is not a level."""
        levels = [(*self._get_levels(column), None) for column in self.columns]
        cells = np.column_stack(np.unravel_index(self.keys, self._level_counts))
        return [tuple(values[code] for values, code in zip(levels, cell, strict=True)) for cell in cells]

    @property
    def original_scale_matrix(self) -> Array:
        """The `(effect, effect)` matrix that maps a group's coefficients to its effects on uncentred covariates."""
        matrix = np.diag(1 / self.scales)
        matrix[0] -= self.centres / self.scales
        return matrix

    @property
    @override
    def has_slopes(self) -> bool:
        return self.effect_names != ["1"]

    @property
    @override
    def expressions(self) -> list[Expression]:
        return [expression for _, expression in self.effects]

    @property
    @override
    def column_names(self) -> list[str]:
        suffixes = [*(f"[{label}]" for label in self.group_labels), ": a new group"]
        return [f"{effect}|{self.name}{suffix}" for effect in self.effect_names for suffix in suffixes]

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        """The grouping columns, to which the slopes are attributed too."""
        return [self.columns] * len(self)

    @override
    def build_entries(self, rows: EncodedData) -> tuple[Array, Array]:
        indices = self.find_groups(rows)[:, None] + self.columns_per_effect * np.arange(len(self.effects))
        values = np.empty(indices.shape)
        for column, (name, expression) in enumerate(self.effects):
            values[:, column] = evaluate_on_rows(str(name), expression, self.schema, rows)
        return indices, (values - self.centres) / self.scales

    @override
    def iterate_effects(self, coefficients: Array) -> Iterator[tuple[str, Array, list[Hashable]]]:
        by_effect = coefficients.reshape(*coefficients.shape[:-1], -1, self.columns_per_effect)
        effects = self.original_scale_matrix @ by_effect
        for index, effect_name in enumerate(self.effect_names):
            yield f"{effect_name}|{self.name}", effects[..., index, :-1], self.group_labels

    def _get_levels(self, column: Hashable) -> tuple[Hashable, ...]:
        if (values := self.numeric_levels.get(column)) is None:
            return self.schema.levels[column]
        return tuple(map(int, values) if (values % 1 == 0).all() else values.tolist())

    @property
    def _level_counts(self) -> list[int]:
        """For each grouping column, the number of its levels, plus one for a new level."""
        return [len((self.schema.levels | self.numeric_levels)[column]) + 1 for column in self.columns]

    def find_groups(self, rows: EncodedData) -> Array:
        """Return the index of each row's group. That of a new group is the number of training groups."""
        return _find_indices(self.keys, self._compute_keys(rows))

    def _compute_keys(self, rows: EncodedData) -> Array:
        """Return the flat index of each row's combination of levels."""
        codes = [
            _find_indices(self.numeric_levels[column], self.schema.get_column(rows, column))
            if column in self.numeric_levels
            else self.schema.get_codes(rows, column)
            for column in self.columns
        ]
        return np.ravel_multi_index(codes, self._level_counts)

    @property
    def scale_names(self) -> tuple[str, ...]:
        """Each effect's sd: "sd(...)" without slopes, or else "scale(...)", which is for standardised covariates."""
        prefix = "scale" if self.has_slopes else "sd"
        return tuple(f"{prefix}({effect}|{self.name})" for effect in self.effect_names)

    @property
    def sd_labels(self) -> list[str]:
        """The row of `summary` for each effect's sd."""
        return [f"sd({effect}|{self.name})" for effect in self.effect_names]

    @property
    def correlation_labels(self) -> list[str]:
        """The row of `summary` for each pair of effects, in the order of `itertools.combinations`."""
        return [f"cor({first}, {second}|{self.name})" for first, second in combinations(self.effect_names, 2)]

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[RandomEffectPrior]:
        return [
            RandomEffectPrior(
                columns.reshape(len(self.effects), -1)[index],
                HalfNormal(context.unit * SD_PRIOR_SCALE),
                self.scale_names[index],
                subject=f"The {'intercepts' if effect == '1' else f'slopes on {effect}'} by {self.name}",
                factor=self.name,
                correlation_hyperprior=LKJ(len(self.effects)),
                correlated_with=self.scale_names[:index],
            )
            for index, effect in enumerate(self.effect_names)
        ]


def _find_distinct_values(column: Hashable, encoder: VariableEncoder) -> Array:
    """Return the sorted distinct values of a numeric column."""
    values = encoder.dataset.map_reduce(lambda rows: np.unique(encoder.schema.get_column(rows, column)), np.union1d)
    hint = "Round the column, or leave out its group term."
    limits.check_count(f"Levels in column {column!r}", len(values), limits.LEVELS, hint)
    return values[~np.isnan(values)]


def _find_indices(sorted_values: Array, values: Array) -> Array:
    """Return the index of each of `values` in `sorted_values`, or the length of that array where it is absent."""
    indices = np.searchsorted(sorted_values, values)
    return np.where(sorted_values.take(indices, mode="clip") == values, indices, len(sorted_values))
