"""Build an additive model's terms: a trend and a spline basis for each feature, and then products of those."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import compress
from typing import cast

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ..data.encoded import EncodedData, InMemoryDataset
from ..data.rare_values import replace_rare_values
from ..data.statistics import SufficientStatistics
from ..utils.arrays import Array, safe_divide
from ..utils.parallel import split_rows
from .design import Design
from .imputation.covariate_model import MAX_IMPUTATIONS
from .imputation.estimation import fit_without_outcome
from .imputation.margins import Margin, compute_steps
from .scaling import QuantileSketch, build_sketches
from .terms.additive import AdditiveTerm, FeatureBasis
from .terms.linear import RobustLinearTerm
from .terms.polynomial import ProductTerm
from .terms.pooled_factor import MAX_UNPOOLED_LEVELS, PooledFactorTerm

# The names of the terms. Saved files and the variables of the PyMC model contain these strings.
TREND, SPLINE, INTERACTION, SCREENED_INTERACTION = "trend", "bend", "interaction", "standout"

# These were chosen by test log-loss on the tuned data sets of tests/benchmarks/gam.py.
_LEVEL_DISTANCE = 1.5  # between two levels, in standard deviations of a numeric feature
_PARABOLA_SCALE = 0.7  # the prior sd of the quadratic component of a spline basis
_MAX_INTERACTION_COEFFICIENTS, _MAX_SCREENED_INTERACTIONS, _MAX_FACTORS = 90, 10, 400
_TREND_EFFECT_OFFSET = 0.1  # added to each trend's effect size, as a fraction of the largest

_FREQUENCIES = np.arange(1, 61)  # up to two knots of a `Margin` for each half period
# The exponent is 1 for Brownian motion, whose bands covered 90% of a step function. With this one they covered 93%.
_AMPLITUDE_DECAY = 0.85
_FALSE_POSITIVE_RATE = 0.01  # a conventional family-wise level, for the score tests of all interactions
_MIN_BATCH_ROWS = 2000  # empirical: trades the memory of their imputations against the overhead of calls
_PROBABILITY_DECIMALS = 8  # so that rounding error does not break a tie between imputations
_MIN_VARIANCE = 1e-12  # below this, a column of unit scale is constant up to rounding error


def _standardise(values: Array, fractions: Array) -> Array:
    """Return `values` with mean 0 and variance 1 under the probabilities `fractions`."""
    centred = values - fractions @ values
    return centred / np.sqrt(fractions @ centred**2)


def _compute_knots(sketch: QuantileSketch) -> tuple[Array, Array, Array]:
    """Return the knots, the fraction of the rows at each, and its normal score.

    Knots that no row informs, such as a mean of 0s and 1s between 0 and 1, are merged into the nearest other. Ties are
    split equally between both sides, so that negating the column only reflects the result.
    """
    margin_values = [Margin.from_sketch(sketch, "left").values, Margin.from_sketch(sketch, "right").values]
    knots = np.unique(margin_values)
    has_adjacent_values = np.ones(len(knots), dtype=bool)
    has_adjacent_values[1:-1] = sketch.values.searchsorted(knots[2:]) > sketch.values.searchsorted(
        knots[:-2], side="right"
    )
    knots = knots[has_adjacent_values]
    left, right = (np.interp(values, knots, np.arange(len(knots))) for values in margin_values)
    return compute_steps([knots[np.ceil(left - 0.5).astype(int)], knots[np.floor(right + 0.5).astype(int)]])


def _build_numeric_bases(
    name: Hashable, knots: Array, fractions: Array, scores: Array
) -> tuple[FeatureBasis, FeatureBasis]:
    """Return the trend, which is the mean of the standardised feature and its normal score, and the spline basis.

    The spline basis is the Karhunen-Loève expansion, by decreasing variance, of a Gaussian process: a cosine series
    with power-law amplitudes, plus the difference between the feature and its normal score, plus a parabola, less the
    constant and the trend.
    """
    scores, linear = _standardise(scores, fractions), _standardise(knots, fractions)
    trend = _standardise(scores + linear, fractions)
    ranks = fractions.cumsum() - fractions / 2
    # Ranks alone would leave no resolution in the tails.
    time = (ranks + (scores - scores[0]) / np.ptp(scores)) / 2
    cosines = 2 * np.cos(np.pi * np.outer(time, _FREQUENCIES)) / _FREQUENCIES**_AMPLITUDE_DECAY
    process = np.c_[cosines, linear - scores, _PARABOLA_SCALE * scores**2]
    process -= fractions @ process + np.outer(trend, (fractions * trend) @ process)
    components = np.linalg.svd(process * np.sqrt(fractions)[:, None], full_matrices=False).Vh[: len(knots) - 2]
    trend = trend if len(knots) > 2 else _LEVEL_DISTANCE * trend / np.ptp(trend)
    return FeatureBasis(name, trend[:, None], knots), FeatureBasis(name, process @ components.T, knots)


def _build_indicator_basis(name: Hashable, fractions: Array) -> FeatureBasis:
    """Return centred indicators of levels with these `fractions`: one for two levels, and otherwise one for each."""
    indicators = _LEVEL_DISTANCE * (np.eye(len(fractions)) - fractions)
    return FeatureBasis(name, indicators[:, 1:] if len(fractions) <= 2 else indicators / np.sqrt(2))


def build_main_effects(
    statistics: SufficientStatistics, rows: EncodedData, duplicates: Mapping[Hashable, Hashable]
) -> Design:
    """Build the terms and the covariate model without the labels, with every spline basis at its full size."""
    pooled = tuple(name for name, levels in statistics.schema.levels.items() if len(levels) > MAX_UNPOOLED_LEVELS)
    imputed = tuple(name for name in compress(statistics.schema.names, statistics.missing_weight) if name in pooled)
    schema = replace(statistics.schema, pooled_columns=pooled, imputed_columns=imputed)
    statistics = replace(statistics, schema=schema)
    knot_sets = map(_compute_knots, build_sketches(InMemoryDataset(rows), np.arange(len(schema.numeric_names))))
    numeric_bases = [
        _build_numeric_bases(name, knots, fractions, scores)
        for name, (knots, fractions, scores) in zip(schema.numeric_names, knot_sets, strict=True)
        if name not in duplicates and len(knots) > 1
    ]
    trends = [trend for trend, _ in numeric_bases] + _build_missing_indicators(statistics, rows, duplicates)
    for (name, levels), start in zip(schema.levels.items(), schema.reference_indices, strict=True):
        if name not in pooled and name not in duplicates:
            trends.append(_build_indicator_basis(name, statistics.centre[start : start + len(levels)]))
    splines = [spline for _, spline in numeric_bases if spline.size]
    terms = AdditiveTerm(TREND, schema, tuple(trends)), AdditiveTerm(SPLINE, schema, tuple(splines))
    empty_linear_term = RobustLinearTerm(statistics, np.empty(0), np.empty(0, dtype=int), np.empty(0))
    pooled_terms = (PooledFactorTerm(schema, name) for name in pooled if name not in duplicates)
    has_missing = statistics.missing_weight.any()
    covariate_model = fit_without_outcome(statistics, InMemoryDataset(rows)) if has_missing else None
    return Design((empty_linear_term, *terms, *pooled_terms), covariate_model=covariate_model)


def _build_missing_indicators(
    statistics: SufficientStatistics, rows: EncodedData, duplicates: Mapping[Hashable, Hashable]
) -> list[FeatureBasis]:
    """Return a missingness indicator for each incomplete feature, unless its representative has the same."""
    schema, bases = statistics.schema, []
    is_missing = {name: schema.mark_unobserved(rows, name) for name in schema.names}
    for name, fraction in zip(schema.names, statistics.missing_weight / statistics.counts.sum(), strict=True):
        mask = is_missing[name]
        is_repeated = name in duplicates and np.array_equal(mask, is_missing.get(duplicates[name], mask))
        if fraction and not is_repeated:
            basis = _build_indicator_basis(name, np.array([1 - fraction, fraction]))
            bases.append(replace(basis, marks_missing_level=name in schema.levels))
    return bases


def impute_medians(design: Design, rows: EncodedData) -> EncodedData:
    """Return `rows` with the conditional median of each missing number, and the most probable missing level.

    The most probable bin of a number would be arbitrary, since its bins have nearly equal probabilities.
    """
    if not rows.has_missing:
        return rows
    numeric, codes, indices = rows.numeric.copy(order="K"), rows.codes.copy(), np.flatnonzero(rows.is_incomplete)
    for batch in (indices[batch] for batch in split_rows(len(indices), MAX_IMPUTATIONS, min_rows=_MIN_BATCH_ROWS)):
        imputations = design.impute_rows(rows[batch])
        sources, probabilities = imputations.sources, imputations.probabilities
        for j in np.flatnonzero(np.isnan(numeric[batch]).any(0)):
            order = np.lexsort([values := imputations.rows.numeric[:, j], sources])
            # The probabilities of each source row sum to 1, so the median of row i is at i + 0.5 of their running sum.
            cumulative = probabilities[order].cumsum().round(_PROBABILITY_DECIMALS)
            numeric[batch, j] = values[order[cumulative.searchsorted(np.arange(len(batch)) + 0.5)]]
        for j in np.flatnonzero((codes[batch] < 0).any(0)):
            totals = sparse.coo_array((probabilities, (sources, imputations.rows.codes[:, j]))).toarray()
            codes[batch, j] = totals.round(_PROBABILITY_DECIMALS).argmax(1)
    return replace(rows, numeric=numeric, codes=codes, is_complete=True, was_missing=rows.missing_mask)


def get_trends(design: Design) -> AdditiveTerm:
    """Return the term of the trends and indicators in an additive model's `design`."""
    return cast(AdditiveTerm, design.terms[1])


def get_splines(design: Design) -> AdditiveTerm:
    """Return the term of the spline bases in an additive model's `design`. Its columns follow the trends."""
    return cast(AdditiveTerm, design.terms[2])


def resize_splines(design: Design, sizes: Array, scales: Array) -> Design:
    """Keep the first `sizes` functions of each spline basis, multiplied by `scales`, in a design of main effects."""
    splines = get_splines(design)
    bases = tuple(
        replace(basis, node_values=scale * basis.node_values[:, :size])
        for basis, size, scale in zip(splines.bases, sizes, scales, strict=True)
    )
    return replace(design, terms=(*design.terms[:2], replace(splines, bases=bases), *design.terms[3:]))


def select_interactions(
    design: Design, rows: EncodedData, beta: Array, probabilities: Array, duplicates: Mapping[Hashable, Hashable]
) -> tuple[ProductTerm, ...]:
    """Select products, given a main-effects fit's `(contrast, column)` `beta` and `(class, row)` `probabilities`.

    Most are products of the strongest main effects, which are nearly independent of the products' own noise, so that
    selection adds little optimistic bias. Any other product must pass a score test with Bonferroni's correction.
    """
    trends, splines = get_trends(design), get_splines(design)
    factors = AdditiveTerm("factor", trends.schema, trends.bases + splines.bases)
    values = factors.build_matrix(rows)
    fractions = rows.weights / rows.weights.sum()
    variance = fractions @ values**2
    effect_size = np.sqrt((beta[:, 1 : 1 + len(factors)] ** 2).mean(0) * variance)
    effect_size[: len(trends)] += (
        _TREND_EFFECT_OFFSET * effect_size.max(initial=0) * (variance[: len(trends)] > _MIN_VARIANCE)
    )
    strongest = np.argsort(-effect_size, kind="stable")[:_MAX_FACTORS]
    feature = np.array([trends.schema.names.index(duplicates.get(name, name)) for (name,) in factors.column_sources])
    feature, effect_size = feature[strongest], effect_size[strongest]
    i, j = np.nonzero((feature[:, None] < feature) & (np.outer(effect_size, effect_size) > 0))
    if not len(i):
        return ()

    common_values = factors.build_matrix(replace_rare_values(rows))  # so that the means of products disclose no row

    def build_term(name: str, selected: Array, multipliers: Array) -> ProductTerm:
        pairs = strongest[np.array([i[selected], j[selected]])]
        return ProductTerm(name, factors, pairs, fractions @ common_values[:, pairs].prod(1), multipliers)

    z_scores = _compute_score_statistics(values[:, strongest], rows, probabilities)[i, j]
    screened = np.argsort(-z_scores, kind="stable")[:_MAX_SCREENED_INTERACTIONS]
    screened = screened[z_scores[screened] > -ndtri(_FALSE_POSITIVE_RATE / (2 * len(z_scores) * len(beta)))]
    pair_effect_size = effect_size[i] * effect_size[j]
    candidates = np.argsort(-pair_effect_size, kind="stable")[: max(_MAX_INTERACTION_COEFFICIENTS // len(beta), 1)]
    multipliers = np.sqrt(pair_effect_size[candidates] / pair_effect_size[candidates].mean())
    screened_term = build_term(SCREENED_INTERACTION, screened, np.ones(len(screened)))
    return build_term(INTERACTION, candidates, multipliers), screened_term


def _compute_score_statistics(values: Array, rows: EncodedData, probabilities: Array) -> Array:
    """Return the largest |z|, over the classes, for adding the product of each two columns of `values`."""
    max_z_scores = np.zeros((values.shape[1],) * 2)
    squares = values**2
    for label, probability in list(enumerate(probabilities))[len(probabilities) == 2 :]:  # two classes give one test
        residual = (rows.labels == label) - probability
        score = (values.T * (rows.weights * residual)) @ values
        # The larger of the model-based and the empirical variance, so that a few outliers cannot pass the test.
        row_variances = rows.weights * probability * (1 - probability), rows.weights * rows.unit_weights * residual**2
        variance = np.maximum(*((squares.T * row_variance) @ squares for row_variance in row_variances))
        max_z_scores = np.maximum(max_z_scores, safe_divide(np.abs(score), np.sqrt(variance)))
    return max_z_scores
