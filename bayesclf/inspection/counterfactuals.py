"""The rows that `effects` averages over, when some have missing values.

An intervention on one column does not change the others, so a missing value is imputed from the row as it was observed.
Imputing it from the modified row would attribute a missing confounder's effect to the modified column.
A model of a sparse table does not impute from the other columns, so its rows are passed on unchanged.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ..data.encoded import EncodedData, InMemoryDataset
from ..data.statistics import compute_statistics
from ..design.imputation.copula import Copula
from ..design.imputation.covariate_model import MAX_IMPUTATIONS
from ..design.imputation.imputations import Imputations
from ..model_selection.wrappers.members import get_imputing_fit
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.parallel import split_rows

_MIN_BATCH_ROWS = 2000  # empirical: trades the memory of their imputations against the overhead of calls


class Counterfactuals:
    """Completes modified copies of the `factual` rows with the imputations of the unmodified ones."""

    def __init__(self, fit: Fit, factual: EncodedData) -> None:
        self.fit, self.factual = get_imputing_fit(fit), factual

    @cached_property
    def _copula_rows(self) -> EncodedData:
        """The training rows or, if the fit has none, the factual rows with a constant label."""
        return self.fit.rows or replace(self.factual, y=np.zeros(len(self.factual), dtype=int))

    @cached_property
    def _impute(self) -> Callable[[EncodedData], Imputations]:
        """A regression's own imputer. Other models sum missing values out in closed form, so they need a copula."""
        if isinstance(model := self.fit.get_model_for(self.factual), RegressionModel):
            return model.design.impute_rows
        rows = self._copula_rows
        return Copula.fit(compute_statistics(model.schema, rows), InMemoryDataset(rows)).impute

    def _mark_imputed_values(self, modified: EncodedData) -> Array:
        """Return the `(row, feature)` mask of the values to impute. The model integrates out any other missing ones.

        Those are missing only in `modified`; or in a column that the copula has no value of; or the value of a training
        group, of which each posterior draw has its own.
        """
        is_imputed = modified.missing_mask & self.factual.missing_mask
        if not isinstance(model := self.fit.model, RegressionModel):
            return is_imputed & ~self._copula_rows.missing_mask.all(0)
        if (groups := model.design.group_imputations) is not None:
            positions = groups.locate_rows(modified)
            indices = np.flatnonzero((positions >= 0) & (positions == groups.locate_rows(self.factual)))
            is_imputed[indices[:, None], groups.features] &= np.isnan(groups.values[0, positions[indices]])
        return is_imputed

    def iterate_batches(
        self, modified: EncodedData, averaging_matrix: sparse.csr_array
    ) -> Iterator[tuple[EncodedData, sparse.csr_array]]:
        """Yield batches of `modified` rows and of their `(row, subgroup)` weights, with a row for each imputation."""
        if (
            modified.is_sparse
            or not modified.has_missing
            or not (is_imputed := self._mark_imputed_values(modified)).any()
        ):
            yield modified, averaging_matrix
            return
        if not (has_imputed := is_imputed.any(1)).all():
            yield modified[~has_imputed], averaging_matrix[~has_imputed]
        indices = np.flatnonzero(has_imputed)
        for batch in split_rows(len(indices), MAX_IMPUTATIONS, min_rows=_MIN_BATCH_ROWS):
            imputations = self._impute(self.factual[indices[batch]])
            sources = indices[batch][imputations.sources]
            rows = modified[sources]
            is_numeric_imputed, is_code_imputed = np.hsplit(is_imputed[sources], [rows.numeric.shape[1]])
            numeric = np.where(is_numeric_imputed, imputations.rows.numeric, rows.numeric)
            codes = np.where(is_code_imputed, imputations.rows.codes, rows.codes)
            weights = sparse.diags_array(imputations.probabilities) @ averaging_matrix[sources]
            yield replace(rows, numeric=numeric, codes=codes, was_missing=rows.missing_mask), weights.tocsr()
