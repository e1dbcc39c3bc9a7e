"""Project each posterior draw of a reference regression onto a submodel."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..data.encoded import EncodedData
from ..data.factors import get_indices
from ..data.pymc_data import escape_variable_name
from ..data.schema import Schema
from ..data.sparse import convert_to_dense
from ..design.imputation.imputations import Imputations
from ..models.glm.model import RegressionModel
from ..models.glm.new_groups import fill_new_levels
from ..models.glm.projection import Projector, compute_initial_point, convert_to_coefficients, convert_to_points
from ..results.fit_types import SampledFit
from ..results.projected_fit import ProjectedFit
from ..utils.arrays import Array
from ..utils.parallel import split_rows
from ..utils.parameters import Parameters
from ..utils.progress import track_progress
from .projection_search import ProjectionSearch

# projpred projects 400 draws. A large table needs fewer than the maximum, since one row hardly changes its posterior.
_MIN_DRAWS, _MAX_DRAWS, _MAX_PROBABILITY_COUNT = 400, 1000, 50_000_000
_MIN_BATCH_DRAWS = 16  # empirical: trades cache misses against the overhead of calls


def thin_posterior(fit: SampledFit, row_count: int) -> SampledFit:
    """Return `fit` with the evenly spaced draws of each chain that a projection on `row_count` rows uses."""
    draw_count = np.clip(_MAX_PROBABILITY_COUNT // (row_count * len(fit.schema.classes)), _MIN_DRAWS, _MAX_DRAWS)
    chain_count, chain_length = fit.shape
    indices = np.arange(fit.n_samples).reshape(fit.shape)[:, :: min(max(fit.n_samples // draw_count, 1), chain_length)]

    def thin(draws: Parameters) -> Parameters:
        return {name: values[indices.ravel()] for name, values in draws.items()}

    return replace(
        fit,
        shape=(chain_count, indices.shape[1]),
        draws=thin(fit.draws),
        unadjusted_draws=fit.unadjusted_draws and thin(fit.unadjusted_draws),
    )


def _complete_rows(
    schema: Schema, rows: EncodedData, reference_schema: Schema, imputations: Imputations
) -> EncodedData:
    """Return a copy of `rows` for each of the reference model's `imputations`, with its values for the missing ones."""
    if len(imputations) == len(rows) and not rows.has_missing:
        return rows
    rows = rows[imputations.sources]
    rows = replace(rows, numeric=convert_to_dense(rows.numeric))
    was_missing = rows.missing_mask
    for name, values in zip(schema.numeric_names, rows.numeric.T, strict=True):
        if np.isnan(values).any():
            values[:] = reference_schema.get_column(imputations.rows, name)
    for (name, levels), codes in zip(schema.levels.items(), rows.codes.T, strict=True):
        if (codes < 0).any():
            codes[:] = get_indices(reference_schema.levels[name], levels)[
                reference_schema.get_codes(imputations.rows, name)
            ]
    return replace(rows, is_complete=True, was_missing=was_missing)


def _transfer_hyperparameters(model: RegressionModel, beta: Array, centres: Array, reference: Parameters) -> Parameters:
    """Return the draws of the hyperparameters of `model`, and rescale those of new groups in `beta`, in place.

    They are the `reference` model's. The sd of a group term grows as its effects do, from `centres` to `beta`.
    """
    draws: Parameters = {}
    for prior in model.prior.components:
        size, reference_size = (np.sqrt((values[..., prior.columns] ** 2).mean((1, 2))) for values in (beta, centres))
        names = list(map(escape_variable_name, prior.hyperparameter_names))
        draws |= {name: reference.get(name, size) for name in names}
        if names and names[0] in reference and prior.columns[0] >= model.design.n_dense:
            draws[names[0]] = draws[names[0]] * size / reference_size
            beta[..., prior.columns[-1]] *= (size / reference_size)[:, None]
    return draws


def project_posterior(
    search: ProjectionSearch,
    reference: SampledFit,
    model: RegressionModel,
    rows: EncodedData,
    columns: Array,
    pointwise: Array,
) -> ProjectedFit:
    """Project the draws of `reference`, which `search` has, onto `model`.

    Parameters
    ----------
    rows : EncodedData
        The training rows in the schema of `model`.
    columns : ndarray of int
        The index of each design column of `model` in the reference model, or -1 if it is not there.
    pointwise : ndarray of shape (row,)
        The cross-validated log predictive densities of `model`.
    """
    reference_model, reference_beta = cast(RegressionModel, reference.model), reference.design_coefficients
    complete_rows = _complete_rows(model.schema, rows, reference.schema, search.imputations)
    precisions = search.prior_precisions[columns] * (columns >= 0)
    projector = Projector.from_model(model, complete_rows, search.projector.weights, precisions)
    centre_beta = reference_beta[..., columns] * (columns >= 0)
    centres, points = convert_to_points(model, centre_beta), convert_to_points(reference_model, reference_beta)
    mean_projection = projector.project(search.targets, centres.mean(0), compute_initial_point(model))
    projections = [
        projector.project_draws(search.projector.compute_probabilities(points[batch]), centres[batch], mean_projection)
        for batch in track_progress(split_rows(len(points), search.targets.size, _MIN_BATCH_DRAWS), "Projecting")
    ]
    beta = convert_to_coefficients(model, np.vstack(projections))
    draws = {"beta": beta} | _transfer_hyperparameters(model, beta, centre_beta, reference.draws)
    return ProjectedFit(
        model=model,
        rows=rows,
        caution=reference.caution,
        shape=reference.shape,
        seed=reference.seed,
        draws=fill_new_levels(model.design, model.prior, draws, np.random.default_rng([reference.seed, 4])),
        reference_prior=reference_model.describe()[1],
        pointwise=pointwise,
        pareto_k=search.pareto_k,
    )
