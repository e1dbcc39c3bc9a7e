"""Imputations of the features that are constant within groups: one unknown for each group, not for each row."""

from dataclasses import dataclass, replace

import numpy as np

from ...data.encoded import EncodedData
from ...utils.arrays import Array
from ..terms.random_effect import RandomEffectTerm


def get_feature_values(rows: EncodedData, features: Array) -> Array:
    """Return the `(row, feature)` values or level codes, with NaN for missing. Numeric features are indexed first."""
    return np.hstack([rows.numeric, np.where(rows.codes < 0, np.nan, rows.codes)])[:, features]


def fill_feature_values(rows: EncodedData, features: Array, values: Array) -> EncodedData:
    """Return `rows`, with their missing `features` set to the `(row, feature)` `values` that are not NaN."""
    numeric, codes, observed = rows.numeric.copy(order="K"), rows.codes.copy(), get_feature_values(rows, features)
    for feature, column in zip(features, np.where(np.isnan(observed), values, observed).T, strict=True):
        if feature < numeric.shape[1]:
            numeric[:, feature] = column
        else:
            codes[:, feature - numeric.shape[1]] = np.nan_to_num(column, nan=-1)
    return replace(rows, numeric=numeric, codes=codes)


@dataclass(frozen=True)
class GroupImputations:
    """The candidate values of the group-level features in the training groups that lack them.

    Attributes
    ----------
    term : RandomEffectTerm
        Defines the groups.
    features : ndarray of shape (feature,)
        The incomplete group-level features, indexed as in `get_feature_values`.
    groups : ndarray of shape (group,)
        The ascending indices, among the groups of `term`, of those that lack a feature.
    values : ndarray of shape (candidate, group, feature)
        NaN where the group's value is observed.
    prior_probabilities, probabilities : ndarray of shape (candidate, group)
        Given the features alone, and given the training labels too.
    loadings : ndarray of shape (direction, candidate, group)
    base_shift : ndarray of shape (direction,)
        As in `CovariateModel`, for the coefficients of the groups' own covariate model.
    """

    term: RandomEffectTerm
    features: Array
    groups: Array
    values: Array
    prior_probabilities: Array
    probabilities: Array
    loadings: Array
    base_shift: Array

    def locate_rows(self, rows: EncodedData) -> Array:
        """Return each row's index in `groups`, or -1 if this has no candidates for it."""
        if rows.is_complete:
            return np.full(len(rows), -1)
        row_groups = self.term.find_groups(rows)
        positions = np.searchsorted(self.groups, row_groups).clip(max=len(self.groups) - 1)
        is_unknown = np.isnan(get_feature_values(rows, self.features)) & ~np.isnan(self.values[0, positions])
        return np.where((self.groups[positions] == row_groups) & is_unknown.any(1), positions, -1)

    def expand_rows(self, rows: EncodedData, positions: Array) -> EncodedData:
        """Return `rows` under the first candidate of their groups at `positions`, then under the second, and so on."""
        repeated = rows[np.tile(np.arange(len(rows)), len(self.values))]
        return fill_feature_values(repeated, self.features, self.values[:, positions].reshape(len(repeated), -1))

    def fill_mode(self, rows: EncodedData) -> EncodedData:
        """Return `rows`, each with the most probable candidate of its group."""
        positions = self.locate_rows(rows)
        values = self.values[self.probabilities.argmax(0)[positions], positions]
        return fill_feature_values(rows, self.features, np.where(positions[:, None] < 0, np.nan, values))
