"""Restrict an additive model to some of its features, with the bases and interactions that it has for them."""

from dataclasses import replace
from typing import cast

import numpy as np

from ...data.encoded import EncodedData
from ...data.statistics import SufficientStatistics
from ...design.additive_builder import SPLINE, build_main_effects
from ...design.terms.additive import AdditiveTerm
from ...design.terms.base import Term
from ...design.terms.polynomial import ProductTerm
from ...utils.arrays import Array
from .additive import AdditiveModel, build_additive_prior


def restrict_additive_model(
    model: AdditiveModel, statistics: SufficientStatistics, rows: EncodedData
) -> tuple[AdditiveModel, Array]:
    """Return the submodel for the features of `statistics` and `rows`, and its columns' indices in `model`."""
    features = set(statistics.schema.names)
    duplicates = {name: other for name, other in model.duplicates.items() if name in features}
    design = build_main_effects(statistics, rows, duplicates)

    def mark_columns(term: Term) -> Array:
        return np.array([features.issuperset(names) for names in term.column_sources], dtype=bool)

    def restrict_term(term: Term) -> Term:
        if isinstance(term, ProductTerm):
            is_kept, factor_indices = mark_columns(term), mark_columns(term.factors).cumsum() - 1
            pairs = factor_indices[term.pairs[:, is_kept]]
            return ProductTerm(
                term.name, restrict_term(term.factors), pairs, term.means[is_kept], term.multipliers[is_kept]
            )
        bases = tuple(basis for basis in cast(AdditiveTerm, term).bases if basis.column in features)
        return AdditiveTerm(term.name, design.statistics.schema, bases)

    dense_terms = (restrict_term(term) for term, _ in model.design.dense_slices[1:])
    design = replace(design, terms=(design.linear_term, *dense_terms, *design.pooled_factors))
    columns = np.flatnonzero([features.issuperset(names) for names in model.design.column_sources])
    spline_scale = next((prior.scale for prior in model.prior.components if prior.name.startswith(SPLINE)), 1.0)
    submodel = replace(
        model,
        statistics=design.statistics,
        design=design,
        prior=build_additive_prior(design, spline_scale),
        covariance=model.covariance[np.ix_(columns[: design.n_dense], columns[: design.n_dense])],
        duplicates={name: other for name, other in duplicates.items() if other in features},
    )
    return replace(submodel, support=submodel.compute_support(rows)), columns
