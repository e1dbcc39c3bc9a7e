"""Detection of the incomplete features that are constant within groups, and their covariate model.

That model is an ordinary `CovariateModel` of a table with one row for each group. Its predictors are the other
group-level features, and the group means of the complete row-level ones.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...utils.arrays import Array
from ..terms.random_effect import RandomEffectTerm
from .covariate_model import CovariateModel
from .discretiser import Discretiser
from .estimation import build_initial_model, update_model
from .group_imputations import GroupImputations, fill_feature_values, get_feature_values
from .imputations import Imputations

_MAX_COINCIDENCE_PROBABILITY = 1e-4  # that the values of a row-level feature would agree within every group
_MAX_AVERAGED_LEVELS = 5  # of a row-level factor whose level frequencies are predictors


def _is_constant_within_groups(values: Array, groups: Array) -> bool:
    """Return whether the observed `values` agree within each group, and too often for that to be a coincidence."""
    observed = pd.Series(values, groups).dropna()
    by_group = observed.groupby(level=0)
    if not (by_group.min() == by_group.max()).all():
        return False
    match_probability = (by_group.first().value_counts(normalize=True) ** 2).sum()
    return bool(match_probability ** (len(observed) - by_group.ngroups) < _MAX_COINCIDENCE_PROBABILITY)


@dataclass(frozen=True)
class GroupLevelFeatures:
    """The incomplete `features`, indexed as in `get_feature_values`, that are constant within the groups of `term`."""

    term: RandomEffectTerm
    features: Array

    def fill_from_group(self, rows: EncodedData) -> EncodedData:
        """Return `rows`, with each missing value that another row of the group has."""
        by_group = pd.DataFrame(get_feature_values(rows, self.features)).groupby(self.term.find_groups(rows))
        return fill_feature_values(rows, self.features, by_group.transform("first").to_numpy())


def find_group_level_features(terms: list[RandomEffectTerm], rows: EncodedData) -> list[GroupLevelFeatures]:
    """Assign each incomplete feature to the coarsest grouping within which it is constant, if there is one."""
    values = get_feature_values(rows, np.arange(rows.numeric.shape[1] + rows.codes.shape[1]))
    unassigned, results = np.flatnonzero(np.isnan(values).any(0)), []
    for term in sorted(terms, key=lambda term: len(term.keys)):
        groups = term.find_groups(rows)
        is_constant = np.array([_is_constant_within_groups(values[:, j], groups) for j in unassigned], dtype=bool)
        if is_constant.any():
            results.append(GroupLevelFeatures(term, unassigned[is_constant]))
        unassigned = unassigned[~is_constant]
    return results


@dataclass(frozen=True)
class GroupCovariateModel:
    """The covariate `model` of a `table` of groups, whose label is the group's index.

    The numeric and the categorical columns of `table` each start with those of `level.features`.
    """

    level: GroupLevelFeatures
    table: EncodedData
    columns: Array  # of `level.features` in `table`
    model: CovariateModel

    @classmethod
    def fit(cls, level: GroupLevelFeatures, rows: EncodedData, level_counts: list[int]) -> "GroupCovariateModel":
        """Fit the model to the features of `rows`, which `fill_from_group` has completed as far as it can."""
        groups, numeric_count = level.term.find_groups(rows), rows.numeric.shape[1]
        numeric_features, categorical_features = np.split(level.features, [np.sum(level.features < numeric_count)])
        predictors = [rows.numeric[:, ~np.isnan(rows.numeric).any(0)]]
        for codes, level_count in zip(rows.codes.T, level_counts, strict=True):
            if level_count <= _MAX_AVERAGED_LEVELS and codes.min() >= 0:
                predictors.append(codes[:, None] == np.arange(1 if level_count == 2 else level_count))
        predictor_means = pd.DataFrame(np.hstack(predictors) * rows.weights[:, None]).groupby(groups).sum()
        first_rows = rows[np.unique(groups, return_index=True)[1]]
        total_weights = np.bincount(groups, rows.weights)[predictor_means.index]
        numeric = np.hstack([first_rows.numeric[:, numeric_features], predictor_means.div(total_weights, axis=0)])
        codes = first_rows.codes[:, categorical_features - numeric_count]
        table = EncodedData(numeric, codes, is_complete=False, y=predictor_means.index.to_numpy())

        is_incomplete = table.missing_mask.any(0)
        table_level_counts = [level_counts[feature - numeric_count] for feature in categorical_features]
        discretiser = Discretiser.fit(table, table_level_counts, ~is_incomplete[: numeric.shape[1]], refines=True)
        model = update_model(build_initial_model(discretiser, table, is_incomplete), table, None, adds_terms=True)[0]
        columns = np.r_[: len(numeric_features), numeric.shape[1] : len(is_incomplete)]
        return cls(level, table, columns, model)

    def get_candidate_values(self, imputations: Imputations) -> Array:
        """Return the `(imputation, feature)` values of `level.features` in imputations of rows of `table`."""
        return get_feature_values(imputations.rows, self.columns)

    def build_imputations(self) -> GroupImputations:
        """Return the candidates of the incomplete groups, with their probabilities given the features alone."""
        incomplete = self.table[self.table.is_incomplete]
        imputations = self.model.impute(incomplete)[0]
        indices, probabilities = imputations.get_padded_indices(np.arange(len(incomplete)))
        is_missing = np.isnan(get_feature_values(incomplete, self.columns))
        values = np.where(is_missing, self.get_candidate_values(imputations)[indices], np.nan)
        loadings = self.model.compute_loadings(imputations)[:, indices]
        term, features = self.level.term, self.level.features
        return GroupImputations(
            term, features, incomplete.labels, values, probabilities, probabilities, loadings, self.model.base_shift
        )
