"""The additive model: a regression on automatically built terms, summarised by the importance of each feature."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
import scipy

from ...data.encoded import EncodedData, InMemoryDataset
from ...data.rare_values import replace_rare_values
from ...data.statistics import SufficientStatistics
from ...design.additive_builder import (
    INTERACTION,
    SCREENED_INTERACTION,
    SPLINE,
    TREND,
    build_main_effects,
    get_splines,
    get_trends,
    impute_medians,
    resize_splines,
    select_interactions,
)
from ...design.design import Design
from ...design.duplicates import find_duplicates
from ...exceptions import DataError
from ...families.base import Family
from ...families.bernoulli import make_family
from ...priors.base import CoefficientPrior
from ...priors.defaults import (
    WIDE_INTERCEPT_SD,
    PriorContext,
    build_pooling_prior,
    build_shrinkage_prior,
    compute_default_scale,
)
from ...priors.fixed import NormalPrior
from ...utils.arrays import Array
from ...utils.parameters import NamedDraws, Parameters, Role
from ..base import Model
from .likelihood.builder import build_in_memory_likelihood
from .model import RegressionModel
from .posterior.marginal_mode import find_marginal_mode
from .posterior.permuted_likelihood import PermutedLikelihood
from .prior.joint import JointPrior
from .smoothing import PilotFit, estimate_smoothing

_MAX_PILOT_ROWS = 20_000  # empirical: trades the accuracy of ranking main effects against the cost of the pilot fit
# These were chosen by test log-loss on the tuned data sets of tests/benchmarks/gam.py.
_MIN_PILOT_BASIS_SIZE, _MAX_PILOT_BASIS_SIZE, _PILOT_SPLINE_COEFFICIENTS = 2, 5, 300
_SPLINE_SCALE_RATIO, _INTERACTION_SCALE_RATIO = 0.32, 0.2  # of their hyperpriors' scales, to that of the trends
_BIN_COUNT = 20  # of a feature in `support`; at least the number of levels that an interacting factor can have
_SUPPORT_RADIUS = 1  # in bins, so within about 10% of the range from a row: the default `too.far` of mgcv's plots


@dataclass(frozen=True)
class AdditiveModel(RegressionModel):
    """A regression in which a feature contributes its main effect and half of each interaction that it is in.

    Attributes
    ----------
    covariance : ndarray of shape (n_dense, n_dense)
        The covariance of the design's dense columns over the training rows.
    duplicates : dict
        Maps each feature that has no terms to the equivalent feature that represents it.
    support : ndarray of shape (pair, bin, bin), or None
        For each of `pairs`, the bins with a training row in or next to them. The bins are too coarse to disclose a
        training value. None in a file of format 2.
    """

    covariance: Array = field(kw_only=True)
    duplicates: dict[Hashable, Hashable] = field(kw_only=True, default_factory=dict)
    support: Array | None = field(kw_only=True, default=None)

    @override
    def describe(self) -> tuple[str, str]:
        duplicates = "".join(
            f"; {name} duplicates {representative}" for name, representative in self.duplicates.items()
        )
        return (
            f"an additive {self.family_name} regression, with a curve for each numeric column and {len(self.pairs)} "
            f"candidate interactions, chosen by their columns' main effects or by a strict score test{duplicates}"
        ), super().describe()[1]

    @override
    def describe_missing_values(self) -> str:
        columns = "column" if self.design.covariate_model else "numeric column"  # a file of format 2 has a copula
        indicator_text = f" Each incomplete {columns} also had a missingness indicator."
        return super().describe_missing_values() + indicator_text * bool(self.statistics.missing_weight.any())

    def get_representative(self, column: Hashable) -> Hashable:
        """Return the feature whose terms stand for `column`: itself, unless it is a duplicate."""
        return self.duplicates.get(column, column)

    @cached_property
    def _column_sources(self) -> list[set[Hashable]]:
        return [set(names) for names in self.design.column_sources]

    @cached_property
    def pairs(self) -> list[tuple[Hashable, ...]]:
        """The pairs of features that have interaction columns, each in the order of the features."""
        pairs = (sorted(names, key=self.schema.names.index) for names in self._column_sources if len(names) == 2)
        return list(dict.fromkeys(map(tuple, pairs)))

    def get_term_mask(self, *features: Hashable) -> Array:
        """Return a mask of the design's columns that depend on exactly these features."""
        return np.array([names == set(features) for names in self._column_sources])

    def get_knots(self, feature: Hashable) -> Array:
        """Return the knots of a feature's curve. A categorical, constant or duplicate feature has none."""
        knots = (basis.knots for basis in get_trends(self.design).bases if basis.column == feature)
        return next((values for values in knots if values is not None), np.empty(0))

    def assign_bins(self, rows: EncodedData, feature: Hashable) -> Array:
        """Return each row's level, or its bin among equal-width bins between the end knots; -1 if it is missing."""
        values = self.schema.get_column(rows, feature)
        if feature in self.schema.levels and feature not in self.schema.pooled_columns:
            return values
        if not len(knots := self.get_knots(feature)):  # only its missingness indicator can interact
            return np.zeros(len(rows), dtype=int)
        return np.nan_to_num(np.interp(values, knots[[0, -1]], [0, _BIN_COUNT - 1]).round(), nan=-1).astype(int)

    def compute_support(self, rows: EncodedData) -> Array:
        """Return the value of `support` for the training `rows`."""
        bins = {feature: self.assign_bins(rows, feature) for feature in set().union(*self.pairs)}
        support = np.zeros((len(self.pairs), _BIN_COUNT + 1, _BIN_COUNT + 1), dtype=bool)  # bin -1 is for NaN
        for mask, (first, second) in zip(support, self.pairs, strict=True):
            mask[bins[first], bins[second]] = True
            window = [1 if feature in self.schema.levels else 1 + 2 * _SUPPORT_RADIUS for feature in (first, second)]
            mask[:-1, :-1] = scipy.ndimage.maximum_filter(mask[:-1, :-1], window)
        return support[:, :-1, :-1].copy()

    def _factorise_variances(self, fractions: list[Array]) -> tuple[Array, Array]:
        """Return R and S for which `(beta @ R) ** 2 @ S` is the variance of `X @ (beta * f)`, for f in `fractions`."""
        fractions = [fraction[: self.design.n_dense] for fraction in fractions]
        roots = [np.zeros((self.design.n_dense, np.count_nonzero(fraction))) for fraction in fractions]
        for root, fraction in zip(roots, fractions, strict=True):
            is_used = fraction > 0
            eigenvalues, eigenvectors = np.linalg.eigh(self.covariance[np.ix_(is_used, is_used)])
            root[is_used] = fraction[is_used, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
        widths = [root.shape[1] for root in roots]
        return np.hstack([np.empty((self.design.n_dense, 0)), *roots]), np.repeat(np.eye(len(roots)), widths, axis=0)

    @cached_property
    def _contribution_factors(self) -> tuple[Array, Array]:
        """The result of `_factorise_variances` for each feature's contribution."""
        sources = [set(map(self.get_representative, names)) for names in self._column_sources]
        source_counts = np.maximum(list(map(len, sources)), 1)
        features = map(self.get_representative, self.schema.names)
        return self._factorise_variances([[name in names for names in sources] / source_counts for name in features])

    def compute_importance(self, beta: Any) -> Any:
        """Return the `(..., feature)` sd of each contribution over the training rows, in NumPy or PyTensor.

        `beta` has shape `(..., contrast, column)`, and the variances are averaged over the contrasts. A duplicate has
        the importance of its representative.
        """
        root, summation = self._contribution_factors
        variance = (beta[..., : self.design.n_dense] @ root) ** 2 @ summation
        for term, columns in self.design.pooled_factor_slices:
            effects = beta[..., columns.start : columns.stop - 1]  # without the new level
            fractions = self.statistics.centre[term.encoded_indices]
            level_variance = (effects - (effects @ fractions)[..., None]) ** 2 @ fractions
            is_feature = np.array([self.get_representative(name) == term.column for name in self.schema.names])
            variance += level_variance[..., None] * is_feature
        return variance.mean(-2) ** 0.5

    def compute_pair_importance(self, beta: Array) -> Array:
        """Return the `(..., pair)` sd of each interaction over the training rows."""
        root, summation = self._factorise_variances([1.0 * self.get_term_mask(*pair) for pair in self.pairs])
        return np.sqrt(((beta[..., : self.design.n_dense] @ root) ** 2 @ summation).mean(-2))

    @override
    def get_coords(self) -> dict[str, Any]:
        return super().get_coords() | {"term": list(map(str, self.schema.names))}

    @override
    def _compute_coefficients(self, beta: Any, concatenate: Any = np.concatenate) -> dict[str, NamedDraws]:
        return {"importance": NamedDraws(self.compute_importance(beta), ("term",))}

    @override
    def compute_summary_draws(self, parameters: Parameters) -> Array:
        return np.column_stack(
            [self.compute_importance(parameters["beta"]), *self.compute_reported_scales(parameters).values()]
        )

    @property
    @override
    def term_roles(self) -> list[Role]:
        return [Role.IMPORTANCE] * len(self.schema.names)

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        return pd.Index(
            [*self.schema.names, *self.compute_reported_scales(parameters)], name="term", tupleize_cols=False
        )


def get_duplicates(model: Model) -> dict[Hashable, Hashable]:
    """Map each feature that has no terms of its own to its representative. Only an additive model has any."""
    return model.duplicates if isinstance(model, AdditiveModel) else {}


def check_not_duplicate(model: Model, column: Hashable) -> None:
    """Raise `DataError` if `column` is a duplicate, since varying it alone would suggest an effect of exactly 0."""
    if column in (duplicates := get_duplicates(model)):
        raise DataError(
            f"Column {column!r} duplicates {duplicates[column]!r}, which has the effect of both in this GAM. "
            f"Use {duplicates[column]!r}."
        )


def build_additive_model(statistics: SufficientStatistics, rows: EncodedData, max_iter: int) -> AdditiveModel:
    """Build the terms, with the basis sizes and the interactions that a pilot fit of the main effects selects."""
    family = make_family(len(statistics.counts))
    duplicates = find_duplicates(statistics.schema, rows)
    design = build_main_effects(statistics, rows, duplicates)
    imputed_rows = impute_medians(design, rows)
    splines = get_splines(design)
    pilot_size = _PILOT_SPLINE_COEFFICIENTS // max(family.n_contrasts * len(splines.bases), 1)
    pilot_size = min(max(pilot_size, _MIN_PILOT_BASIS_SIZE), _MAX_PILOT_BASIS_SIZE)
    pilot_design = resize_splines(design, np.full(len(splines.bases), pilot_size), np.ones(len(splines.bases)))
    spline_scale = _SPLINE_SCALE_RATIO * compute_default_scale(len(get_splines(pilot_design)))
    if (pilot_prior := build_additive_prior(pilot_design, spline_scale)).hyperparameter_names:
        pilot = _fit_pilot(pilot_design, family, pilot_prior, imputed_rows, max_iter)
        if splines.bases:
            design = resize_splines(design, *estimate_smoothing(splines, pilot, spline_scale))
        design = design.add_terms(*select_interactions(*pilot, duplicates))
    model = AdditiveModel(
        design.statistics,
        design,
        family,
        build_additive_prior(design, spline_scale),
        "log-odds" if family.n_classes == 2 else "sum to zero",
        covariance=design.compute_covariance(InMemoryDataset(replace_rare_values(imputed_rows))),
        duplicates=duplicates,
    )
    return replace(model, support=model.compute_support(rows))


def _fit_pilot(design: Design, family: Family, prior: JointPrior, rows: EncodedData, max_iter: int) -> PilotFit:
    """Fit `design` at the approximate marginal mode, on a subsample of at most `_MAX_PILOT_ROWS` of `rows`."""
    rows = rows[:: 1 + len(rows) // _MAX_PILOT_ROWS]
    likelihood = PermutedLikelihood.from_likelihood(build_in_memory_likelihood(design, family, rows), prior)
    mode = find_marginal_mode(likelihood, design.statistics.counts, max_iter, approximate=True)
    beta = mode.coefficients
    predictors = design.make_linear_predictor(beta)(rows)
    return PilotFit(design, rows, beta[0], np.exp(family.compute_log_probabilities(predictors)[0]))


def build_additive_prior(design: Design, spline_scale: float) -> JointPrior:
    """Return the regressions' shrinkage prior for the trends, and smaller scales for splines and interactions."""
    columns = dict.fromkeys((INTERACTION, SCREENED_INTERACTION), np.arange(0))
    columns |= {term.name: np.r_[term_columns] for term, term_columns in design.dense_slices}
    context = PriorContext("shrinkage", len(design.statistics.counts))
    trend_columns = np.concatenate([columns[TREND], columns[SCREENED_INTERACTION]])
    interaction_scale = _INTERACTION_SCALE_RATIO * compute_default_scale(len(columns[INTERACTION]))
    components: list[CoefficientPrior] = [
        build_shrinkage_prior(trend_columns, f"{TREND}_scale", "Trends", context),
        build_pooling_prior(columns[SPLINE], spline_scale, f"{SPLINE}_scale", "Spline coefficients"),
        build_pooling_prior(columns[INTERACTION], interaction_scale, f"{INTERACTION}_scale", "Interactions"),
        *(
            prior
            for term, span in design.pooled_factor_slices
            for prior in term.build_default_priors(np.r_[span], context)
        ),
    ]
    return JointPrior.from_components(
        design, NormalPrior(np.array([0]), np.array([WIDE_INTERCEPT_SD]), np.zeros(1)), components
    )
