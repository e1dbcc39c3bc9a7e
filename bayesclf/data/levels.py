"""Changes to the levels of categorical columns after encoding, with their statistics and data set."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from .encoded import Dataset, EncodedData
from .factors import get_indices
from .preprocessing import LevelsByColumn
from .schema import MISSING_LEVEL, Schema
from .statistics import SufficientStatistics, compute_dataset_statistics


def add_missing_levels(
    statistics: SufficientStatistics, dataset: Dataset, columns: Collection[Hashable]
) -> tuple[SufficientStatistics, Dataset]:
    """Encode the missing values of the categorical `columns` as an additional last level, `MISSING_LEVEL`."""
    schema = statistics.schema
    incomplete = set(compress(schema.names, statistics.missing_weight)).intersection(columns)
    levels = {name: (*known, MISSING_LEVEL) if name in incomplete else known for name, known in schema.levels.items()}
    if levels == schema.levels:
        return statistics, dataset
    new_codes = np.where([name in incomplete for name in levels], schema.level_counts, -1).astype(np.int32)
    dataset = dataset.map_partitions(lambda rows: replace(rows, codes=np.where(rows.codes < 0, new_codes, rows.codes)))
    schema = replace(schema, levels=levels, declared_columns=tuple(levels))
    return compute_dataset_statistics(schema, dataset), dataset


def list_constant_factors(statistics: SufficientStatistics) -> list[Hashable]:
    """Return the categorical columns in which at most one level occurs, such as a checkbox that is "yes" or blank."""
    return [name for name, levels in _get_observed_levels(statistics).items() if len(levels) <= 1]


def drop_unused_levels(statistics: SufficientStatistics, dataset: Dataset) -> tuple[SufficientStatistics, Dataset]:
    """Keep only the levels that occur, as R's `glm` does. A fit without a prior cannot estimate the others."""
    return _set_levels(statistics, dataset, _get_observed_levels(statistics))


def select_observed_references(
    statistics: SufficientStatistics, dataset: Dataset
) -> tuple[SufficientStatistics, Dataset]:
    """Make the first level that occurs the reference, since the data do not identify a contrast with an unused one."""
    observed = _get_observed_levels(statistics)
    return set_references(statistics, dataset, {name: levels[0] for name, levels in observed.items() if levels})


def set_references(
    statistics: SufficientStatistics, dataset: Dataset, references: Mapping[Hashable, Hashable]
) -> tuple[SufficientStatistics, Dataset]:
    """Move the level that `references` has for a column to the front, as R's `relevel` does."""
    known = statistics.schema.levels
    levels = {name: tuple(dict.fromkeys([level, *known[name]])) for name, level in references.items()}
    return _set_levels(statistics, dataset, known | levels)


def _get_observed_levels(statistics: SufficientStatistics) -> LevelsByColumn:
    is_observed = statistics.binary_values[1] != 0  # the maximum of each level's indicator
    columns = zip(statistics.schema.levels.items(), statistics.schema.level_slices, strict=True)
    return {name: tuple(compress(levels, is_observed[indices])) for (name, levels), indices in columns}


def _set_levels(
    statistics: SufficientStatistics, dataset: Dataset, levels: LevelsByColumn
) -> tuple[SufficientStatistics, Dataset]:
    """Recode `statistics` and `dataset` by `levels`."""
    schema = statistics.schema
    if levels == schema.levels:
        return statistics, dataset
    target = replace(schema, levels=levels)
    return statistics.reindex(target), dataset.map_partitions(partial(recode_rows, schema, target))


def recode_rows(source: Schema, target: Schema, rows: EncodedData) -> EncodedData:
    """Convert the codes of `rows` from the levels of `source` to those of `target`. Any other level becomes missing."""
    if source.levels == target.levels:
        return rows
    columns = [
        np.r_[get_indices(levels, target.levels[name]), -1][codes.clip(max=len(levels))]
        for (name, levels), codes in zip(source.levels.items(), rows.codes.T, strict=True)
    ]
    return replace(rows, codes=np.array(columns, dtype=rows.codes.dtype).T)
