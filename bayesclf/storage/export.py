"""What `save` stores of a classifier and of its members: their parameters, and their state without training values."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.disclosure import list_disclosed_columns, mark_disclosed_moments, pool_small_classes
from ..data.fingerprint import Fingerprint
from ..data.outliers import find_extreme_outliers
from ..data.statistics import SufficientStatistics
from ..estimators.base import Classifier
from ..estimators.batches import MomentClassifier
from ..estimators.state import FittedState
from ..exceptions import DataError, StorageError
from ..utils.formatting import format_values
from .scatter import check_cross_products, redact_scatter
from .schema import CLASSIFIERS

CLASSIFIER_NAMES = {estimator_class: name for name, estimator_class in CLASSIFIERS.items()}


def check_storable(estimator: Any, include_data: bool, path: tuple[Hashable, ...] = ()) -> None:
    """Raise `StorageError` for an estimator or a member that cannot be stored. `path` has its name in each wrapper."""
    location = " in ".join(map(repr, reversed(path)))
    if type(estimator) not in CLASSIFIER_NAMES:
        raise StorageError(
            f"The member {location} is a {type(estimator).__name__}, which cannot be saved without code. Use only "
            "bayesclf classifiers as members, or use pickle."
        )
    if CLASSIFIER_NAMES[type(estimator)] == "KNN" and not include_data:
        subject = f"KNN, the member {location}," if path else "KNN"
        raise StorageError(
            f"{subject} predicts from its training rows, so the file must contain them. Pass include_data=True."
        )
    for name, member in estimator.get_members().items():
        check_storable(member, include_data, (*path, name))


def _check_disclosure(classifier: Classifier, state: FittedState) -> None:
    """Raise `StorageError` if training values could be computed from aggregates that the file must contain."""
    statistics, rows = (state.statistics, None) if state.fit is None else (state.fit.model.statistics, state.fit.rows)
    if names := list_disclosed_columns(statistics, rows):
        raise StorageError(
            f"Columns {format_values(names)} have at most three observed values, which the file would disclose. "
            "Fit without those columns, or pass include_data=True."
        )
    name = CLASSIFIER_NAMES[type(classifier)]
    if isinstance(classifier, MomentClassifier) and (is_small := mark_disclosed_moments(statistics).any(1)).any():
        raise StorageError(
            f"Classes {format_values(statistics.schema.classes[is_small].tolist())} have at most two observed values "
            f"of a column, which the parameters of {name} would disclose. Merge or drop those classes, or pass "
            "include_data=True."
        )
    check_cross_products(state, name)


class ClassifierExporter:
    """Converts classifiers to their name, parameters and state. Copies of a fitted classifier share one state."""

    def __init__(self, include_data: bool) -> None:
        self._include_data = include_data
        self._states: dict[int, FittedState] = {}  # by the id of the original

    def redact_record(self, record: Any) -> Any:
        """Return `record` without the moments of any class of one or two rows. A model of them is not saved."""
        is_unused = isinstance(record, SufficientStatistics) and record.statistics_type == "columns"
        return pool_small_classes(record) if is_unused and not self._include_data else record

    def __call__(self, classifier: Classifier) -> list[Any]:
        """Return the content that `build_classifier` takes."""
        check_storable(classifier, self._include_data)
        params, state = classifier.get_params(deep=False), None
        if classifier.__sklearn_is_fitted__():
            if id(classifier.state_) not in self._states:
                self._states[id(classifier.state_)] = self._export_state(classifier)
            state = self._states[id(classifier.state_)]
        if isinstance(params["random_state"], np.random.Generator | np.random.RandomState):
            params["random_state"] = state and state.config.seed
        return [CLASSIFIER_NAMES[type(classifier)], params, state]

    def _export_state(self, classifier: Classifier) -> FittedState:
        with suppress(DataError):  # `partial_fit` statistics that cannot be fitted yet are saved unfitted
            _ = classifier.fit_
        state = classifier.state_
        state.get_support()
        if state.fit is None and (outliers := find_extreme_outliers(state.statistics, None)):
            if not self._include_data:
                columns = format_values(column_outliers.column for column_outliers in outliers.values())
                raise StorageError(
                    f"The partial_fit batches have outliers in {columns} and no fit yet, so the file must contain "
                    "those columns' extreme values. Pass include_data=True, or correct the outliers."
                )
            return state
        if not self._include_data:
            _check_disclosure(classifier, state)
            state = redact_scatter(state)
        state = replace(state, statistics=replace(state.statistics, extremes=None))  # they are training values
        if self._include_data or state.fit is None:
            return state
        fingerprint = state.fingerprint if state.fit.rows is None else Fingerprint.from_rows(state.fit.rows)
        return replace(state, fit=state.fit.without_rows(), fingerprint=fingerprint)
