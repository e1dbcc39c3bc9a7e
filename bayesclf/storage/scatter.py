"""The scatter matrices of a file without rows: a check of those that it needs, and the removal of the others."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ..data.rare_values import list_rare_columns, mark_rare_encoded_columns
from ..design.terms.polynomial import PolynomialTerm
from ..estimators.state import FittedState
from ..exceptions import StorageError
from ..models.base import LinearPredictorModel
from ..models.generative.conjugate_discriminant import ConjugateDiscriminantModel
from ..models.generative.discriminant import DiscriminantModel
from ..results.fit_types import ExactFit, PointFit
from ..utils.arrays import Array, safe_divide
from ..utils.formatting import format_values

_MIN_MISSING_COUNT = 5  # of a column in a class; with fewer, the imputations' statistics can be solved for the rows


def _list_rare_columns(state: FittedState, *, by_class: bool) -> list[Hashable]:
    rows, are_counts = None if state.fit is None else state.fit.rows, not state.config.has_sampling_weights
    return list_rare_columns(state.statistics, rows, by_class=by_class, are_counts=are_counts)


def _list_rare_factors(term: PolynomialTerm, *, are_counts: bool) -> list[Hashable]:
    """Return the columns that single out one or two rows, and that `term` multiplies by two or more other columns."""
    statistics, partners = term.factors.statistics, defaultdict(set)
    is_rare = mark_rare_encoded_columns(statistics, by_class=False, are_counts=are_counts)
    for first, second in term.factors.encoded_indices[np.c_[term.pairs, term.pairs[::-1]]].T:
        source, other_source = statistics.schema.source_column[[first, second]]
        if is_rare[first] and source != other_source:
            partners[statistics.schema.names[source]].add(other_source)
    return [name for name, sources in partners.items() if len(sources) > 1]


def check_cross_products(state: FittedState, classifier_name: str) -> None:
    """Raise `StorageError` if the parameters have products of columns from which a training row can be computed."""
    fit, names = state.fit, []
    statistics = state.statistics if fit is None else fit.model.statistics
    by_class = statistics.statistics_type == "class scatter"
    if statistics.scatter is not None or (isinstance(fit, PointFit) and fit.covariance_root is not None):
        names += _list_rare_columns(state, by_class=by_class)
    if fit is not None and isinstance(fit.model, LinearPredictorModel):
        for term in fit.model.design.terms:
            if isinstance(term, PolynomialTerm):
                names += _list_rare_factors(term, are_counts=not state.config.has_sampling_weights)
    if names:
        raise StorageError(
            f"Columns {format_values(dict.fromkeys(names))} have a level or value that distinguishes one or two rows"
            f"{' of a class' * by_class}, so the parameters of {classifier_name} would disclose those rows' other "
            "values. Merge rare levels, drop those rows or columns, or pass include_data=True."
        )


def _has_few_missing_values(state: FittedState) -> bool:
    """Return whether some class has a column that is missing in fewer than `_MIN_MISSING_COUNT` rows."""
    assert state.fit is not None
    if (rows := state.fit.rows) is None:
        return True
    missing_mask = rows.missing_mask
    counts = np.array([missing_mask[rows.labels == label].sum(0) for label in np.unique(rows.labels)])
    return bool(((counts > 0) & (counts < _MIN_MISSING_COUNT)).any())


def _compute_expected_scatter(model: DiscriminantModel) -> Array:
    """Return the `(group, encoded, encoded)` scatter of `model.gaussian_statistics`, on the original scale."""
    statistics, features, sources = model.statistics, model.feature_indices, model.schema.source_column
    is_reference = ~np.isin(np.arange(len(sources)), model.schema.non_reference_indices)
    # The indicator of a reference level is 1 minus the sum of the others.
    loadings = np.eye(len(sources))[features] - (sources[features, None] == sources) * is_reference
    loadings *= statistics.sd[features, None]
    return loadings.T @ model.gaussian_statistics.scatter @ loadings


def redact_scatter(state: FittedState) -> FittedState:
    """Return `state` with only the scatter that its model predicts from, if the other versions could disclose a row.

    Those are each class's part of a pooled scatter, which is kept to rescale sampling weights, and the scatters of
    different imputations, whose differences are multiples of the incomplete rows. Posterior draws replace the latter.
    """
    fit, statistics = state.fit, state.statistics
    if fit is None or fit.model.statistics.scatter is None or statistics.scatter is None:
        return state
    model = fit.model
    is_incomplete = statistics.missing_weight.any() and _has_few_missing_values(state)
    if is_incomplete and isinstance(model, DiscriminantModel):
        model = replace(model, statistics=replace(model.statistics, scatter=_compute_expected_scatter(model)))
        if isinstance(fit, ExactFit) and isinstance(model, ConjugateDiscriminantModel) and model.imputations:
            fit, model = replace(fit, draws=fit.parameters), replace(model, imputations=())
    elif statistics.statistics_type == model.statistics.statistics_type or not _list_rare_columns(state, by_class=True):
        return state
    scatter = model.statistics.scatter
    assert scatter is not None
    group_weights = model.statistics.counts.reshape(len(scatter), -1).sum(1)  # rescaled, unlike those of `statistics`
    weights = statistics.counts.reshape(len(statistics.scatter), -1).sum(1)
    statistics = replace(statistics, scatter=scatter * safe_divide(weights, group_weights)[:, None, None])
    return replace(state, statistics=statistics, fit=replace(fit, model=model))
