"""How the evaluated rows were sampled: the parameters `design`, `sample_weight`, `weights` and `groups`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.labels import RowIndex, align_labels
from ..data.survey import SurveyDesign, check_design, drop_design_columns
from ..data.survey_sample import SurveySample
from ..data.table import convert_features_to_pandas, split_weight_column
from ..data.weights import WEIGHT_TYPES, validate_weights
from ..estimators.base import Classifier
from ..estimators.formulas import select_named_columns
from ..exceptions import DataError
from ..utils.arrays import Array, group_identical_rows
from ..utils.formatting import format_values
from ..utils.validation import check_choice
from .columns import list_column_names, read_groups, resolve_column
from .evaluation_data import EvaluatedSurvey, EvaluationData, RowIndexMap
from .wrappers import get_estimator_to_fit, get_final_estimator, is_fitted_classifier


def get_classifier_design(classifier: Any) -> SurveyDesign | None:
    """Return the design of a bayesclf classifier inside any wrappers: that of its fit, if it is fitted."""
    estimator = get_estimator_to_fit(get_final_estimator(classifier))
    if not isinstance(estimator, Classifier):
        return None
    return (estimator.state_.params if is_fitted_classifier(estimator) else estimator.get_params()).get("design")


def _choose_design(design: Any, classifiers: Iterable[Any], X: Any) -> SurveyDesign | None:
    """Return `design` or, for None, the one that `classifiers` have. A design that names no column gives None."""
    if design is None:
        designs = list(dict.fromkeys(filter(None, map(get_classifier_design, classifiers))))
        if len(designs) > 1:
            raise ValueError(f"The classifiers have different designs, {designs}. Pass the one for X as design=.")
        if not designs:
            return None
        (design,) = designs
        if absent := [name for name in design.columns if name not in list_column_names(convert_features_to_pandas(X))]:
            raise DataError(
                f"The classifier has design={design!r}, but X has no column {format_values(absent)}. Pass those "
                "columns, or design= for these rows: SurveyDesign() if they are independent."
            )
    check_design(design, None, "auto")
    return design if design.columns else None


@dataclass(frozen=True)
class SamplingInput:
    """How the rows of `X` were sampled, according to `design` or else to `sample_weight`, `weights` and `groups`."""

    sample_weight: Any  # a column, or None
    weight_type: str
    groups: Any  # the column of the clusters that folds keep intact
    survey: EvaluatedSurvey | None = None  # for all rows of `X`

    def select_features(self, classifier: Any, X: Any) -> Any:
        """Return `X` without the design's columns, except those that `classifier` was fitted to or needs for a fit."""
        if self.survey is None:
            return X
        X, fit_design = convert_features_to_pandas(X), get_classifier_design(classifier)
        if fit_design is not None and not isinstance(classifier, Classifier):  # a pipeline may rename the columns
            return X
        features = [*getattr(classifier, "feature_names_in_", ()), *(fit_design.columns if fit_design else ())]
        if isinstance(classifier, Classifier) and isinstance(formula := classifier.get_params().get("formula"), str):
            features += select_named_columns(formula, list_column_names(X))
        return drop_design_columns(X, self.survey.design, features)

    def apply(self, data: EvaluationData) -> EvaluationData:
        """Return `data` with the sampling units of its rows."""
        if self.survey is None or data.row_map is None:
            return data.with_groups(read_groups(data.row_map, self.groups))
        return data.with_survey(self.survey.take(data.row_map.rows))


def read_sampling(
    classifiers: Sequence[Any], X: Any, y: Any, *, design: Any, sample_weight: Any, weights: str, groups: Any
) -> tuple[Any, SamplingInput]:
    """Return `X` without a column that only `sample_weight` names, and how its rows were sampled.

    The keywords are those of `evaluate`. Raise `ValueError` if one of them contradicts the design.
    """
    check_choice("weights", weights, WEIGHT_TYPES)
    design, groups = _choose_design(design, classifiers, X), resolve_column(X, groups, "groups")
    remaining_X, weight_column = split_weight_column(
        X, sample_weight, classifiers[0] if len(classifiers) == 1 else None
    )
    if design is None:
        return remaining_X, SamplingInput(weight_column, _resolve_weight_type(classifiers, weights), groups)
    sample, rows = design.resolve(X), RowIndex.from_input(X)
    check_design(design, None if _are_design_weights(weight_column, sample, rows) else weight_column, weights)
    if sample.replicates is None:
        clusters = sample.stages[0].clusters
        _check_groups(design, clusters, read_groups(RowIndexMap.from_input(X, None), groups))
        groups = None if design.clusters is None else clusters
    elif groups is None:  # the rows of a cluster have the same factor in every replicate
        first_rows, clusters = group_identical_rows(sample.replicates.factors.round(3))
        groups = clusters if len(first_rows) < np.count_nonzero(sample.weights) else None
    # As in a fit, a row without a label is outside the subpopulation.
    labelled_rows = align_labels(replace(rows, drops_unlabelled=True), y, sample.weights, "sampling").row_indices
    label_counts = np.ones(rows.n_rows) if labelled_rows is None else np.bincount(labelled_rows, minlength=rows.n_rows)
    weight = sample.weights * (label_counts > 0)
    weight_type = "auto" if np.isin(weight * label_counts, [0, 1]).all() else "sampling"
    sampling = SamplingInput(pd.Series(weight, rows.index), weight_type, groups, EvaluatedSurvey(design, sample))
    return X if isinstance(sample_weight, str) and sample_weight in design.columns else remaining_X, sampling


def _resolve_weight_type(classifiers: Sequence[Any], weights: str) -> str:
    """Replace "auto" by the `weights` parameter of the bayesclf classifiers, if those that set it agree."""
    estimators = map(get_final_estimator, classifiers)
    weight_types = {estimator.weights for estimator in estimators if isinstance(estimator, Classifier)} - {"auto"}
    return weight_types.pop() if weights == "auto" and len(weight_types) == 1 else weights


def _are_design_weights(sample_weight: Any, sample: SurveySample, rows: RowIndex) -> bool:
    """Return whether `sample_weight` is proportional to the weights of `sample` in its subpopulation."""
    if sample_weight is None:
        return True
    values = validate_weights(rows.align(sample_weight, "sample_weight"), "sample_weight")
    ratios = values[sample.weights > 0] / sample.weights[sample.weights > 0]
    return bool(ratios[0] > 0 and np.allclose(ratios, ratios[0], atol=0))


def _check_groups(design: SurveyDesign, clusters: Array, groups: Array | None) -> None:
    """Raise `ValueError` if `groups` partitions the rows differently from `clusters`."""
    if groups is not None and not np.array_equal(pd.factorize(groups)[0], pd.factorize(clusters)[0]):
        raise ValueError(
            f"groups differs from the clusters of design={design!r}. Omit groups, or name its column in "
            "SurveyDesign(clusters=)."
        )
