"""Build a regression's joint prior from the parameters `prior`, `prior_scale`, `priors` and `exposure`.

A column takes the first prior that applies to it: its entry in `priors`, the exposure's prior, a prior that its term
builds, and otherwise the common prior, which `prior` and `prior_scale` select.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from ....data.encoded import Dataset
from ....design.design import Design
from ....design.knots import MIN_BIN_SIZE
from ....families.base import Family
from ....families.cumulative import CumulativeFamily
from ....priors.base import CoefficientPrior
from ....priors.coupling import Coupling
from ....priors.defaults import (
    DEFAULT_SCALE,
    STEP_SCALE_FACTOR,
    WIDE_INTERCEPT_SD,
    PriorContext,
    build_pooling_prior,
    build_shrinkage_prior,
    build_weak_prior,
    compute_default_scale,
)
from ....priors.fixed import NormalPrior, StudentTPrior
from ....priors.horseshoe import HorseshoePrior
from ....priors.specification import Prior
from ....utils.arrays import Array, safe_divide
from ....utils.validation import check_choice, check_in_range
from .cut_points import build_cut_point_prior
from .explicit import build_non_normal_priors, resolve_coefficient_priors, set_hyperpriors
from .joint import JointPrior

ROBUST_PRIORS = ("auto", "weak", "shrinkage")  # these use robust scales, and a coefficient for every level
# "auto" is "weak" within either bound. Bounds of 3 to 8 events gave the same test log-loss on 24 public data sets.
MAX_WEAK_COEFFICIENTS, MIN_EVENTS_PER_COEFFICIENT = 10, 5
MIN_VARIANCE_INFLATION = 10.0  # the customary threshold of collinearity
ALIASING_TOLERANCE = 1e-13  # a relative eigenvalue at rounding level: exactly dependent columns keep their prior scale
MIN_WITHIN_GROUP_FRACTION = 0.01  # a convention: a column with less of its variance within groups is constant in them


@dataclass(frozen=True)
class PriorParams:
    """The estimator's parameters that define the prior.

    Attributes
    ----------
    dataset : Dataset
        The training data, on whose features the prior's scales depend.
    name, scale
        The values of `prior` and `prior_scale`.
    explicit_priors : mapping
        The result of `parse_priors`.
    exposure_columns : ndarray of int
        The design columns that involve `exposure`.
    """

    dataset: Dataset
    name: str
    scale: float | str | None = None
    explicit_priors: Mapping[Any, Prior] = field(default_factory=dict)
    exposure_columns: Array = field(default_factory=lambda: np.arange(0))

    def build_prior(self, design: Design, family: Family) -> JointPrior:
        """Validate the parameters, and return their prior on the columns of `design`."""
        name = choose_default_prior(design, family) if self.name == "auto" else self.name
        features = {source for term in design.terms if term.reported_names for source in term.column_sources}
        features -= {(name,) for name in (design.frame.level_intercepts if design.frame else ())}
        unit = family.link.unit
        variance = design.linear_term.mean_variance if design.is_sparse else 1.0
        weak_scale = unit * compute_default_scale(len(features) * variance)
        context = PriorContext(name, family.n_classes, weak_scale, unit, variance)
        cut_labels = (
            family.list_cut_point_labels(design.statistics.schema) if isinstance(family, CumulativeFamily) else []
        )
        other_priors = {key: prior for key, prior in self.explicit_priors.items() if key not in cut_labels}
        explicit, hyperpriors = resolve_coefficient_priors(other_priors, design, family)
        non_normals = {column: prior for column, prior in explicit.items() if prior.distribution.name != "Normal"}
        parameters = self._build_intercept_normals(design, family) | {
            column: explicit[column][1:] for column in explicit
        }
        normals = {column: parameters[column] for column in parameters.keys() - non_normals}
        exposure_columns = np.setdiff1d(self.exposure_columns, list(parameters))
        exposure_prior = build_weak_prior(
            exposure_columns, unit * DEFAULT_SCALE, "beta_exposure", "The exposure's coefficients"
        )
        needs_prior = ~np.isin(np.arange(len(design)), [*parameters, *exposure_columns])

        unpenalised: list[CoefficientPrior] = []
        penalised: list[CoefficientPrior] = []
        for term, span in design.term_slices:
            for prior in term.build_default_priors(np.r_[span][needs_prior[span]], context):
                needs_prior[prior.columns] = False
                if isinstance(prior, NormalPrior):  # all normal priors are merged into one
                    normals |= {
                        column: (mean, sd) for column, mean, sd in np.broadcast(prior.columns, prior.mean, prior.scale)
                    }
                else:
                    (penalised if term.is_penalised else unpenalised).append(prior)
        common_prior = self._build_common_prior(design, np.flatnonzero(needs_prior), context)
        means, sds = np.reshape([normals[column] for column in sorted(normals)], (-1, 2)).T
        normal_prior = NormalPrior(np.array(sorted(normals), dtype=int), sds, means)
        components = [common_prior, *unpenalised, exposure_prior, *penalised, *build_non_normal_priors(non_normals)]
        joint = JointPrior.from_components(design, normal_prior, components)
        joint = set_hyperpriors(joint, design, hyperpriors, cut_labels)
        if isinstance(family, CumulativeFamily) and self.explicit_priors.keys() & cut_labels:
            joint = replace(joint, cut_points=build_cut_point_prior(self.explicit_priors, design, family, normal_prior))

        locations = np.zeros(len(design))
        locations[list(non_normals)] = [prior.location for prior in non_normals.values()]
        coupling = Coupling.compose(
            Coupling.from_matrix(sparse.eye_array(len(design)), locations) if locations.any() else None,
            _couple_to_reported_coefficients(design, np.array(sorted(explicit.keys() - {0}), dtype=int)),
        )
        if name == "weak" and design.pooled_factors and not design.is_sparse:
            coupling = Coupling.compose(coupling, _couple_to_level_means(design, self.dataset))
        return replace(joint, name=name, coupling=coupling)

    def _build_intercept_normals(self, design: Design, family: Family) -> dict[Any, tuple[Any, Any]]:
        """Map the intercept's column, and any indicators that replace it, to their default prior mean and sd."""
        mean = 0 - family.get_sign(design.statistics.schema) * design.compute_mean_offset(self.dataset)
        sd = family.link.unit * (WIDE_INTERCEPT_SD if self.name in ROBUST_PRIORS else DEFAULT_SCALE)
        return dict.fromkeys([0, *design.level_intercept_columns], (mean, sd))

    def _build_common_prior(self, design: Design, columns: Array, context: PriorContext) -> CoefficientPrior:
        """Return the prior of `columns`, which are those that have no other."""
        if context.prior_name == "weak":
            return _build_common_weak_prior(design, self.dataset, columns, context.weak_scale)
        if context.prior_name == "shrinkage":
            return build_shrinkage_prior(columns, "prior_scale", "Coefficients", context)
        scale = context.unit * DEFAULT_SCALE if self.scale is None else self.scale
        if isinstance(scale, str):
            check_choice("prior_scale", scale, ["learn"])
            if self.name != "normal":
                raise ValueError(
                    f"prior_scale='learn' requires prior='normal'. With prior={self.name!r}, it must be a number."
                )
            return build_pooling_prior(columns, context.unit * DEFAULT_SCALE, "prior_scale", "Coefficients")
        check_in_range("prior_scale", scale, 0, np.inf)
        if self.name == "horseshoe":
            return HorseshoePrior.from_class_counts(columns, float(scale), design.statistics.counts, context.unit)
        return (NormalPrior if self.name == "normal" else StudentTPrior)(columns, float(scale))


def choose_default_prior(design: Design, family: Family) -> str:
    """Return "weak" if the data can estimate the coefficients without shrinkage, and otherwise "shrinkage".

    The events are the rows outside the largest class. Intercepts, random effects, splines, constant columns and levels
    without rows are not counted as coefficients. In a sparse design most columns have few events, however many the
    table has.
    """
    if design.is_sparse:
        return "shrinkage"
    statistics = design.statistics
    is_counted = statistics.is_varying.copy()
    is_counted[design.linear_term.encoded_indices[design.level_intercept_columns - 1]] = False
    constant_count = np.count_nonzero(~is_counted[statistics.schema.non_reference_indices])
    event_count = statistics.counts.sum() - statistics.counts.max()
    coefficient_count = family.n_contrasts * (len(design.reported_names) - 1 - constant_count)
    max_coefficient_count = max(MAX_WEAK_COEFFICIENTS, event_count / MIN_EVENTS_PER_COEFFICIENT)
    return "weak" if coefficient_count <= max_coefficient_count else "shrinkage"


def _build_common_weak_prior(design: Design, dataset: Dataset, columns: Array, scale: float) -> StudentTPrior:
    """Return Student-t priors on `columns`, with `scale` times each term's factor for the column."""
    factors = _compute_collinearity_factors(design, dataset)
    for term, span in design.term_slices:
        factors[span] = term.compute_weak_scale_factors(factors[span])
    text = (
        f"{scale:.2g} for a numeric feature, or {STEP_SCALE_FACTOR * scale:.2g} for a step between two values or levels"
    )
    if not np.isin(factors[columns], [1, STEP_SCALE_FACTOR]).all():
        text += "; it is larger for a feature that is mostly one value, or nearly collinear with others"
    return build_weak_prior(columns, scale * factors[columns], "beta_weak", "Coefficients", text)


def _compute_collinearity_factors(design: Design, dataset: Dataset) -> Array:
    """Return the factor by which each column's prior scale grows with its variance inflation factor (VIF).

    A coefficient is the effect of a change with the other columns held fixed, and such changes are √VIF times smaller
    than the column's sd. So a year and its square, or a start and an end date, have large coefficients even when their
    joint effect is modest. The factor rises from 1 at `MIN_VARIANCE_INFLATION` until it reaches √VIF.
    """
    factors, columns = np.ones(len(design)), find_reported_columns(design)
    has_few_rows = design.statistics.counts.sum() < 2 * len(columns)  # they are collinear by chance
    if len(columns) < 2 or has_few_rows or design.is_sparse:
        return factors
    covariance = design.compute_covariance(dataset)[np.ix_(columns, columns)]
    inverse_sd = safe_divide(np.ones(1), np.sqrt(np.maximum(covariance.diagonal(), 0)))
    correlations = covariance * inverse_sd * inverse_sd[:, None]
    inflation = np.linalg.pinv(correlations, rtol=ALIASING_TOLERANCE, hermitian=True).diagonal().clip(min=1)
    factors[columns] = np.clip(inflation / MIN_VARIANCE_INFLATION, 1, np.sqrt(inflation))
    return factors


def find_reported_columns(design: Design) -> list[int]:
    """Return the columns of the dense terms whose coefficients `summary` reports."""
    return [
        index for term, span in design.dense_slices if term.reported_names for index in range(span.start, span.stop)
    ]


def _couple_to_reported_coefficients(design: Design, columns: Array) -> Coupling | None:
    """Return the map that puts the priors of `columns` on their coefficients as `summary` reports them.

    The design centres the factors of a formula's interactions, so a main effect's coefficient is its slope at the
    other factor's mean. `summary` reports the slope at 0, or at the reference level, which also involves the
    interaction's coefficients. Likewise, the intercept of a level, in `0 + g`, is at the other columns' means.
    """
    names = design.column_names
    reported_indices = {name: index for index, name in enumerate(design.reported_names[1:])}
    columns = np.array([column for column in columns if names[column] in reported_indices], dtype=int)
    if design.frame is None or (design.degree == 1 and design.has_intercept) or not len(columns):
        return None
    to_reported = design.to_original_scale(np.eye(design.n_dense, len(design)))[1]
    to_reported = to_reported[:, [reported_indices[names[column]] for column in columns]]
    to_coordinates = np.eye(design.n_dense)
    to_coordinates[:, columns] = to_reported / to_reported[columns, np.arange(len(columns))]
    indexed_identity = sparse.eye_array(len(design) - design.n_dense)
    return Coupling.from_matrix(sparse.block_diag([sparse.coo_array(np.linalg.inv(to_coordinates)), indexed_identity]))


def _couple_to_level_means(design: Design, dataset: Dataset) -> Coupling | None:
    """Return the map that puts the prior of each level on its rows' mean linear predictor, for the largest factor.

    Independent priors on many levels bias the other coefficients: by confounding, since the levels are shrunk, and as
    incidental parameters. A prior on the level's mean makes it nearly orthogonal to them (Lancaster, 2002).
    """
    _, span = max(design.pooled_factor_slices, key=lambda pair: len(pair[0]))
    indicators = slice(span.start - design.n_dense, span.stop - design.n_dense)

    def sum_by_level(matrix: Any, sample_weight: Array) -> Array:
        """Return each level's weighted sums of the dense columns and the weights, then the total sums of squares."""
        values = np.c_[matrix.dense, sample_weight]
        weighted = values * sample_weight[:, None]
        return np.vstack([matrix.indicators[:, indicators].T @ weighted, (weighted * values).sum(0)])

    sums = design.sum_over_rows(dataset, sum_by_level)
    level_sums, squared_weights, sum_squares = sums[:-1, :-1], sums[:-1, -1:], sums[-1, :-1]
    level_weights = level_sums[:, :1]  # the intercept's column
    # A saved file contains these means, so for privacy a level with fewer than MIN_BIN_SIZE rows is left out. The means
    # are phased in up to twice that size, so that removing one row changes the prior little.
    effective_row_counts = safe_divide(level_weights**2, squared_weights)
    fractions = np.clip(np.round(effective_row_counts) / (MIN_BIN_SIZE - 1) - 1, 0, 1)
    means = safe_divide(level_sums, level_weights) * fractions
    between_level_squares = safe_divide(level_sums**2, level_weights).sum(0)
    varies_within_levels = between_level_squares < (1 - MIN_WITHIN_GROUP_FRACTION) * sum_squares
    entries = sparse.coo_array(-(means * varies_within_levels).T)
    return Coupling(entries.row, span.start + entries.col, entries.data, len(design)) if entries.nnz else None
