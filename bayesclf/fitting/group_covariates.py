"""The estimation of the covariate model of group-level features, and draws of their missing values."""

from dataclasses import replace

import numpy as np

from ..data.encoded import Dataset, EncodedData, InMemoryDataset, collect_rows
from ..design.imputation.estimation import linearise_model, update_model
from ..design.imputation.group_imputations import GroupImputations, fill_feature_values
from ..design.imputation.group_level import GroupCovariateModel, find_group_level_features
from ..design.imputation.imputations import Imputations
from ..design.imputation.objective import OutcomeLikelihood
from ..exceptions import UnavailableError
from ..families.base import take_labels
from ..models.glm.likelihood.builder import compute_group_responsibilities
from ..models.glm.model import GROUP_CANDIDATES, RegressionModel
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.parameters import Parameters


def start_group_model(model: RegressionModel, dataset: Dataset) -> tuple[GroupCovariateModel | None, Dataset]:
    """Return the covariate model of the groups that lack a group-level feature, if there are any, and the rows.

    In those rows, a group-level value that some row of the group has is filled in.
    """
    if not model.design.random_effects:
        return None, dataset
    rows, unknown_levels = collect_rows(dataset), []
    for level in find_group_level_features(model.design.random_effects, rows):
        rows = level.fill_from_group(rows)
        if rows.missing_mask[:, level.features].any():
            unknown_levels.append(level)
    if len(unknown_levels) > 1:
        names = [*model.schema.numeric_names, *model.schema.levels]
        raise UnavailableError(
            f"Columns {format_values(names[level.features[0]] for level in unknown_levels)} are missing for entire "
            f"groups of different groupings ({format_values(level.term.name for level in unknown_levels)}), and only "
            "one grouping can be integrated out. Impute the columns of the others, or remove those groups."
        )
    group_model = (
        GroupCovariateModel.fit(unknown_levels[0], rows, model.schema.level_counts) if unknown_levels else None
    )
    return group_model, InMemoryDataset(rows)


def _make_group_outcome(
    group_model: GroupCovariateModel, model: RegressionModel, rows: EncodedData, beta: Array
) -> OutcomeLikelihood:
    """Return the function from imputed groups to the log-likelihood of their `rows` at `beta`."""
    compute_log_proba = model.make_training_log_proba_function({"beta": beta})
    groups = group_model.level.term.find_groups(rows)
    order = groups.argsort(kind="stable")

    def compute_log_likelihood(imputations: Imputations) -> Array:
        starts, stops = (np.searchsorted(groups[order], imputations.rows.labels, side) for side in ("left", "right"))
        sources = np.arange(len(starts)).repeat(stops - starts)
        members = rows[order[np.arange(len(sources)) + (stops - (stops - starts).cumsum())[sources]]]
        values = group_model.get_candidate_values(imputations)[sources]
        log_proba = compute_log_proba(fill_feature_values(members, group_model.level.features, values))
        return np.bincount(sources, take_labels(log_proba, members.labels)[0] * members.weights)

    return compute_log_likelihood


def update_group_model(
    group_model: GroupCovariateModel, model: RegressionModel, rows: EncodedData, beta: Array
) -> tuple[GroupCovariateModel, bool]:
    """Maximise over the coefficients of `group_model` at `beta`. Also return whether they changed."""
    outcome = _make_group_outcome(group_model, model, rows, beta)
    updated, has_changed = update_model(group_model.model, group_model.table, outcome, adds_terms=False)
    return replace(group_model, model=updated), has_changed


def linearise_group_model(
    group_model: GroupCovariateModel, model: RegressionModel, rows: EncodedData, beta: Array
) -> GroupImputations:
    """Return the groups' candidates with their loadings, and with their probabilities given the labels at `beta`."""
    if len(group_model.model.coefficients):
        outcome = _make_group_outcome(group_model, model, rows, beta)
        linearised = linearise_model(group_model.model, InMemoryDataset(group_model.table), outcome)
        group_model = replace(group_model, model=linearised)
    imputations = group_model.build_imputations()
    design = replace(model.design, group_imputations=imputations)
    (responsibilities,) = compute_group_responsibilities(design, model.family, rows, beta.reshape(1, -1))
    base_shift = imputations.base_shift - (imputations.loadings * responsibilities).sum((1, 2))
    return replace(imputations, probabilities=responsibilities, base_shift=base_shift)


def draw_group_candidates(
    model: RegressionModel, rows: EncodedData, draws: Parameters, rng: np.random.Generator
) -> tuple[RegressionModel, Parameters]:
    """Add to `draws` each incomplete group's candidate, and to `model` the candidates' posterior probabilities."""
    assert model.design.group_imputations is not None
    points = draws["beta"].reshape(len(draws["beta"]), -1)
    responsibilities = compute_group_responsibilities(model.design, model.family, rows, points)
    uniforms = rng.random((len(points), 1, responsibilities.shape[2]))
    candidates = (responsibilities.cumsum(1)[:, :-1] < uniforms).sum(1).astype(np.int16)
    imputations = replace(model.design.group_imputations, probabilities=responsibilities.mean(0))
    return replace(model, design=replace(model.design, group_imputations=imputations)), draws | {
        GROUP_CANDIDATES: candidates
    }
