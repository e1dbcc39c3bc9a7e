"""The projection-predictive selection of `reduce_model`, which cross-validation repeats in each fold."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from .. import limits
from ..data.factors import get_indices
from ..design.formula.selection import add_margins
from ..exceptions import DataError
from ..fitting.projection import project_posterior, thin_posterior
from ..fitting.projection_search import PathStep, ProjectionSearch, TermSet
from ..fitting.selection import adjust_for_selection
from ..models.glm.additive import AdditiveModel, check_not_duplicate
from ..models.glm.additive_submodel import restrict_additive_model
from ..models.glm.model import RegressionModel
from ..results.fit_types import SampledFit
from ..results.loo import compute_total_standard_error
from ..utils.arrays import Array
from ..utils.formatting import format_values
from ..utils.progress import track_progress
from .base import Classifier
from .state import FittedState, ReductionSearch
from .submodels import Submodels, prepare_training_data

_DEFAULT_PATH_LENGTH = 20  # terms beyond those that are kept; projpred's default is 19
_NEGLIGIBLE_ELPD = 4.0  # a smaller difference has no reliable standard error (Sivula and others, 2020)
# The expected gain of a term with a z-score of 3. A reference model that overfits is matched too early, so larger
# submodels are considered too, at this cost. Empirical: trades missing a weak term against selecting noise.
_ELPD_PER_TERM = 3.5


class ReductionResult(NamedTuple):
    """The attributes of `Reduction`."""

    selected: list[Hashable]
    path: pd.DataFrame
    classifier: Classifier
    reference_elpd: float


class _Path:
    """The steps of `search` so far, and their comparison with the reference model."""

    def __init__(self, search: ProjectionSearch, reference: Classifier) -> None:
        self.search, self.weighting = search, reference.weighting_
        self.steps: list[PathStep] = []

    def compute_total(self, pointwise: Array) -> tuple[float, float]:
        """Return the weighted sum of `pointwise`, and its standard error."""
        weights = self.search.rows.weights
        return float(weights @ pointwise), compute_total_standard_error(pointwise, weights, self.weighting)

    def compute_deficits(self) -> Array:
        """Return the amount by which each step's loss of elpd, against the reference, exceeds its tolerance."""
        losses, errors = np.transpose([self.compute_total(self.search.pointwise - s.pointwise) for s in self.steps])
        return losses - np.fmax(errors, _NEGLIGIBLE_ELPD)

    def choose_step(self) -> tuple[int, float]:
        """Return the index of the step without a deficit that has the best penalised elpd, or else of the last.

        Also return the elpd by which the nearest smaller step misses being chosen.
        """
        deficits = self.compute_deficits()
        elpd = np.array([self.search.rows.weights @ step.pointwise for step in self.steps])
        scores = elpd - _ELPD_PER_TERM * np.arange(len(elpd))
        index = int(np.argmax(np.where(deficits <= 0, scores, -np.inf))) if (deficits <= 0).any() else len(elpd) - 1
        return index, float(np.maximum(deficits, scores[index] - scores)[:index].min(initial=np.inf))

    def build_table(self, submodels: Submodels) -> pd.DataFrame:
        """Return `Reduction.path`."""
        records, previous = [], self.steps[0].fold_terms[-1]
        fractions = self.search.rows.weights / self.search.rows.weights.sum()
        for (*fold_terms, selected), pointwise in self.steps:
            added, previous = selected - previous, selected
            frequency = fractions @ [added <= terms for terms in fold_terms] if added else np.nan
            totals = *self.compute_total(pointwise), *self.compute_total(pointwise - self.search.pointwise)
            records.append((len(selected), next(map(submodels.get_label, added), ""), *totals, frequency))
        columns = ["size", "term", "elpd", "se", "elpd_diff", "se_diff", "frequency"]
        return pd.DataFrame(records, columns=columns).set_index("size")


def _find_kept_terms(submodels: Submodels, model: RegressionModel, keep: Sequence[Any]) -> TermSet:
    """Return the terms that `keep` and the parameter `exposure` name, with their margins."""
    kept = submodels.list_exposure_terms()
    for key in keep:
        if not (names := submodels.find_terms(key)):
            choices = format_values(submodels.get_label(term.name) for term in submodels.terms)
            raise DataError(f"keep has {key!r}, which is not a term or a column of the classifier. Use {choices}.")
        check_not_duplicate(model, names[0])
        kept += names
    return add_margins(submodels.terms, kept)


def _follow_path(path: _Path, kept: TermSet, size: int | None, max_size: int | None) -> tuple[int, float]:
    """Add steps to `path`, and return the selected one as `choose_step` does."""
    term_count = len(path.search.terms)
    for name, value in {"size": size, "max_size": max_size}.items():
        if value is not None and value < len(kept):
            raise DataError(
                f"{name}={value} is below the {len(kept)} term(s) of keep and exposure, with their margins."
            )
    last_size = max(len(kept) + _DEFAULT_PATH_LENGTH, size or 0) if max_size is None else max_size
    steps = path.search.iterate_path(kept)
    for _, step in zip(track_progress(range(len(kept), term_count + 1), "Searching"), steps, strict=False):
        path.steps.append(step)
        is_sufficient = size is not None or max_size is not None or (path.compute_deficits() <= 0).any()
        if len(step.fold_terms[-1]) >= last_size and is_sufficient:
            break
    if size is None:
        return path.choose_step()
    if size >= len(kept) + len(path.steps):
        raise DataError(f"size={size} exceeds the {len(kept) + len(path.steps) - 1} term(s) that can be selected.")
    return size - len(kept), math.inf


def reduce_classifier(reference: Classifier, X: Any, y: Any, weight: Any, settings: ReductionSearch) -> ReductionResult:
    """Select terms of the fitted regression `reference`, and project it onto them. See `reduce_model`."""
    state, fit = reference.state_, cast(SampledFit, reference.fit_)
    model, params = cast(RegressionModel, fit.model), dict(state.params)
    if params.get("prior") == "auto" and params["prior_scale"] is None:  # so that the submodels are coded alike
        params["prior"] = model.prior_name
    submodels = Submodels(reference._copy_with_params(params), X, y, weight)
    submodels.check_training_data(state.statistics)
    rows = submodels.data.dataset.rows
    _check_run_time(model, len(rows), len(submodels.terms))
    fit = thin_posterior(fit, len(rows))
    search = ProjectionSearch(fit.without_adjustments(), rows, submodels.terms)
    kept, path = _find_kept_terms(submodels, model, settings.keep), _Path(search, reference)
    index, slack = _follow_path(path, kept, settings.size, settings.max_size)
    step = path.steps[index]
    selected = step.fold_terms[-1]

    estimator, X = submodels.build_submodel(selected)
    data = prepare_training_data(estimator, X, y, submodels.weight)
    submodel: Any
    if isinstance(model, AdditiveModel):
        submodel, columns = restrict_additive_model(model, data.statistics, data.dataset.rows)
    else:  # the reference model has passed the check for outliers
        submodel = estimator._copy_with_params({"outliers": "keep"})._build_unfitted_model(*data[:3])
        columns = get_indices(submodel.design.column_names, model.design.column_names)
    projected = project_posterior(search, fit, submodel, data.dataset.rows, columns, step.pointwise)
    adjusted = adjust_for_selection(projected, search.compute_selection_margins(selected, kept, 2 * slack))
    estimator._set_fitted_state(
        FittedState(
            data.unscaled_statistics,
            replace(data.config, seed=state.config.seed),
            estimator._copy_params(),
            adjusted,
            settings,
        )
    )
    table = path.build_table(submodels)
    kept_labels = [submodels.get_label(term.name) for term in submodels.terms if term.name in kept]
    reference_elpd, _ = path.compute_total(search.pointwise)
    return ReductionResult(kept_labels + table["term"].iloc[1 : index + 1].tolist(), table, estimator, reference_elpd)


def _check_run_time(model: RegressionModel, row_count: int, term_count: int) -> None:
    """Check a rough lower bound: ten submodels of each size, each with one Hessian of all columns."""
    submodel_count = 10 * min(term_count, _DEFAULT_PATH_LENGTH)
    dense_count, count = model.n_contrasts * model.design.n_dense, model.n_contrasts * len(model.design)
    operations = row_count * (model.n_contrasts * dense_count**2 + 200 * count) + count**3
    limits.check_run_time("The search", submodel_count * operations / 10, "Use fewer columns, levels or rows.")
