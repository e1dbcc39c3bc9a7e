"""Effects of groups and pooled levels that the training rows do not contain.

The posterior stores one coefficient for "any new group" in each term. That gives the right distribution for a single
row, but would make all new groups perfectly correlated in a statistic of several rows.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...design.design import Design
from ...design.terms.pooled_factor import PooledFactorTerm
from ...design.terms.random_effect import RandomEffectTerm
from ...priors.base import CoefficientPrior
from ...priors.hierarchical import SharedScalePrior
from ...priors.lkj import RandomEffectPrior
from ...utils.arrays import Array
from ...utils.parameters import Parameters
from .prior.joint import JointPrior

_SOBOL_POINT_COUNT = 32  # a power of 2, as Sobol points need; empirical: trades quadrature error against time


@dataclass(frozen=True)
class GroupDistribution:
    """The distribution of a new group's coefficients in one term, conditional on each posterior draw.

    Attributes
    ----------
    columns : tuple
        The columns of `X` whose combination identifies a group.
    indices : ndarray of shape (effect, group)
        The term's design columns. The last group is the shared new group.
    transform : callable
        Maps `(draw, contrast, effect)` standard normal variates to coefficients of that shape.
    get_entries : callable
        Maps rows to their `(row, effect)` indices within the term, and their values in those design columns.
    """

    columns: tuple[Hashable, ...]
    indices: Array
    transform: Callable[[Array], Array]
    get_entries: Callable[[EncodedData], tuple[Array, Array]]


def build_group_distribution(
    term: RandomEffectTerm, column_slice: slice, priors: tuple[CoefficientPrior, ...], parameters: Parameters
) -> GroupDistribution:
    """Return the multivariate normal distribution of the effects of `term`, whose design columns are `column_slice`."""
    effects = [
        prior
        for prior in priors
        if isinstance(prior, RandomEffectPrior) and column_slice.start <= prior.columns[0] < column_slice.stop
    ]
    cholesky = np.zeros((len(parameters["beta"]), len(effects), len(effects)))
    for index, prior in enumerate(effects):
        cholesky[:, index, : index + 1] = np.column_stack(prior.compute_cholesky_row(parameters))
    indices = np.arange(column_slice.start, column_slice.stop).reshape(-1, term.columns_per_effect)
    return GroupDistribution(term.columns, indices, lambda variates: variates @ cholesky.mT, term.build_entries)


def _get_observed_levels(design: Design, term: PooledFactorTerm, column_slice: slice, beta: Array) -> Array:
    """Return the `(draw, contrast, level)` coefficients of the levels of `term` that have training rows."""
    return beta[..., column_slice.start + np.flatnonzero(design.statistics.centre[term.encoded_indices] > 0)]


def _select_random_level(levels: Array, variates: Array) -> Array:
    """Select one of `(draw, contrast, level)` coefficients uniformly, by the first contrast's normal `variates`."""
    indices = (ndtr(variates[:, :1]) * levels.shape[-1]).astype(int).clip(max=levels.shape[-1] - 1)
    return np.take_along_axis(levels, indices, axis=-1)


def _build_level_distribution(
    schema: Schema,
    design: Design,
    term: PooledFactorTerm,
    column_slice: slice,
    priors: tuple[CoefficientPrior, ...],
    parameters: Parameters,
) -> GroupDistribution:
    """Return a normal distribution if one of `priors` has a scale for `term`, or else that of the observed levels."""
    transform: Callable[[Array], Array]
    for prior in priors:
        if isinstance(prior, SharedScalePrior) and prior.columns[0] == column_slice.start:
            transform = partial(np.multiply, prior.compute_conditional_scale(parameters)[:, None, None])
            break
    else:
        transform = partial(_select_random_level, _get_observed_levels(design, term, column_slice, parameters["beta"]))
    column = dict(design.frame.categorical_columns if design.frame else {}).get(term.column, term.column)
    return GroupDistribution(
        columns=(column,),
        indices=np.r_[column_slice][None],
        transform=transform,
        get_entries=lambda rows: (schema.get_codes(rows, column)[:, None], np.ones((len(rows), 1))),
    )


def fill_new_levels(
    design: Design, prior: JointPrior, parameters: Parameters, rng: np.random.Generator | None
) -> Parameters:
    """Set each pooled factor's shared new level to a random observed level in each draw; without `rng`, to their mean.

    This applies to the weak prior alone, which estimates no distribution of the levels and is too wide to predict from.
    """
    if prior.name != "weak" or not design.pooled_factors:
        return parameters
    beta = parameters["beta"].copy()
    for term, column_slice in design.pooled_factor_slices:
        levels = _get_observed_levels(design, term, column_slice, beta)
        beta[..., column_slice.stop - 1] = (
            levels.mean(-1) if rng is None else _select_random_level(levels, rng.normal(size=(len(beta), 1, 1)))[..., 0]
        )
    return parameters | {"beta": beta}


def add_independent_new_groups(
    predict: Callable[[EncodedData], Array],
    schema: Schema,
    design: Design,
    priors: tuple[CoefficientPrior, ...],
    parameters: Parameters,
) -> Callable[[EncodedData], Array]:
    """Wrap `predict`, which returns `(draw, contrast, row)` linear predictors, to give each new group its own effects.

    The variates are seeded by the group's label, so a group has the same effects in every call. Rows without
    `new_level_hashes`, and point estimates, keep the shared coefficients.
    """
    beta = parameters["beta"]
    if not design.is_indexed or len(beta) == 1:
        return predict
    distributions = [
        *(_build_level_distribution(schema, design, *item, priors, parameters) for item in design.pooled_factor_slices),
        *(build_group_distribution(*item, priors, parameters) for item in design.random_effect_slices),
    ]

    def predict_jointly(rows: EncodedData) -> Array:
        predictors = predict(rows)
        for distribution in [] if rows.new_level_hashes is None else distributions:
            entry_indices, values = distribution.get_entries(rows)
            new_rows = np.flatnonzero(entry_indices[:, 0] == distribution.indices.shape[1] - 1)
            group_ids = np.column_stack([_get_level_ids(schema, rows[new_rows], name) for name in distribution.columns])
            shared_effects = beta[..., distribution.indices[:, -1]]
            for group_id in np.unique(group_ids, axis=0):
                members = new_rows[(group_ids == group_id).all(1)]
                rng = np.random.default_rng([int(distribution.indices[0, 0]), *group_id.tolist()])
                effects = distribution.transform(rng.standard_normal(shared_effects.shape))
                predictors[..., members] += (effects - shared_effects) @ values[members].T
        return predictors

    return predict_jointly


def _get_level_ids(schema: Schema, rows: EncodedData, column: Hashable) -> Array:
    """Return an unsigned integer for each row that identifies its value of `column`, whether known or new."""
    if column not in schema.levels:
        return (rows.numeric[:, schema.numeric_names.index(column)] + 0.0).view(np.uint64)
    assert rows.new_level_hashes is not None
    index = list(schema.levels).index(column)
    return (rows.codes[:, index] + rows.new_level_hashes[:, index]).astype(np.uint64)


def iterate_group_quadrature(distributions: list[GroupDistribution], parameters: Parameters) -> Iterator[Parameters]:
    """Yield `parameters` at each equally weighted node of a quadrature over the groups' `distributions`.

    At each node, every group of a term has the same effects. The nodes are antithetic Sobol points, rescaled to unit
    variance. All posterior draws share them.
    """
    from scipy.stats import qmc

    draw_count, contrast_count, _ = parameters["beta"].shape
    effect_ends = np.cumsum([len(distribution.indices) for distribution in distributions])
    points = ndtri(qmc.Sobol(contrast_count * effect_ends[-1], rng=0).random(_SOBOL_POINT_COUNT))
    for node in np.vstack([points, -points]) / np.sqrt((points**2).mean(0)):
        variates = np.split(np.tile(node.reshape(contrast_count, -1), (draw_count, 1, 1)), effect_ends[:-1], axis=-1)
        beta = parameters["beta"].copy()
        for distribution, values in zip(distributions, variates, strict=True):
            beta[..., distribution.indices] = distribution.transform(values)[..., None]
        yield parameters | {"beta": beta}
