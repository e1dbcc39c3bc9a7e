"""The base classes of the wrappers."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, cast, override

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from ...data.dask import is_dask
from ...data.decisions import get_positive_index
from ...data.encoded import EncodedData, InMemoryDataset, get_in_memory_rows
from ...data.labels import Labels, make_label_array
from ...data.preprocessing import Preprocessor
from ...data.schema import Schema
from ...data.statistics import SufficientStatistics
from ...data.table import convert_features_to_pandas
from ...estimators.base import Classifier, make_in_memory_error
from ...estimators.state import FittedState
from ...evaluation.predictions import compute_test_statistics, get_class_labels, has_training_rows, read_labelled_rows
from ...evaluation.wrappers import get_final_estimator, has_attributes
from ...exceptions import DataError, UnavailableError
from ...fitting.config import InferenceConfig
from ...inference.importance import get_pareto_k_threshold
from ...results.fit import Fit
from ...results.fit_types import PointFit
from ...results.loo import Loo
from ...utils.arrays import Array, softmax
from ...utils.parameters import Parameters
from .inputs import encode_input, learn_input_schema
from .members import MEMBER_DRAW, Member, WrapperFit, WrapperModel, copy_fitted


@dataclass(kw_only=True, eq=False, repr=False)
class WrapperClassifier(Classifier):
    """A classifier that predicts with other classifiers, its members. A subclass builds and combines them."""

    _inference_options: ClassVar[tuple[str, ...]] = ("auto",)
    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor(fits_missing=True, predicts_missing=True)

    @abstractmethod
    def _get_templates(self) -> dict[Hashable, Any]:
        """Return the members as the parameters give them, by name."""

    @abstractmethod
    def _build_members(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, EncodedData, tuple[Member, ...]]:
        """Return the schema of the data, the labelled rows and the fitted members."""

    @abstractmethod
    def _fit_model(
        self, statistics: SufficientStatistics, members: tuple[Member, ...], rows: EncodedData, config: InferenceConfig
    ) -> Fit:
        """Estimate the wrapper's own parameters from `rows`."""

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Fit:
        raise UnavailableError(f"{type(self).__name__} has no prior of its own to sample. Use that of a member.")

    @override
    def _compute_state(self, X: Any, y: Any, sample_weight: Any) -> FittedState:
        config = self._make_config()
        if is_dask(X):
            raise make_in_memory_error(f"{type(self).__name__}.fit keeps a prediction for each row", "a sample")
        with self._enter_operation("Fitting"):
            schema, rows, members = self._build_members(X, y, sample_weight)
            statistics = compute_test_statistics(schema, rows)
            scaled, dataset, config = self._prepare_data(statistics, InMemoryDataset(rows.copy_features()), config)
            fit = self._fit_model(scaled, members, cast(EncodedData, get_in_memory_rows(dataset)), config)
        caution = f"{fit.caution} {cast(WrapperModel, fit.model).describe_non_convergence()}".strip()
        return FittedState(statistics, config, self._copy_params(), replace(fit, caution=caution))

    @override
    def _check_training_data(self, statistics: SufficientStatistics, rows: EncodedData | None) -> SufficientStatistics:
        if not statistics.n_rows:
            raise DataError("There are no rows to fit: X is empty, or every sample_weight is zero.")
        return statistics

    def _read_labels(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Labels]:
        """Return the labelled rows of `X`. Without `y`, the labels are the response of the first member's formula."""
        return read_labelled_rows(X, self._resolve_input(X, None)[1] if y is None else y, sample_weight, self.weights)

    @override
    def _resolve_input(self, X: Any, y: Any) -> tuple[Preprocessor, Any]:
        first = next(iter(self._get_templates().values()))
        return first._resolve_input(X, y) if isinstance(first, Classifier) else super()._resolve_input(X, y)

    @property
    def _members(self) -> tuple[Member, ...]:
        return cast(WrapperModel, self.fit_.model).members

    @override
    def get_members(self) -> dict[Hashable, Any]:
        if not self.__sklearn_is_fitted__():
            return self._get_templates()
        return {member.name: member.estimator for member in self._members}

    def _list_member_classifiers(self) -> list[Classifier]:
        estimators = map(get_final_estimator, self.get_members().values())
        return [estimator for estimator in estimators if isinstance(estimator, Classifier)]

    @override
    def get_class_order(self) -> tuple[Any, ...] | None:
        orders = (classifier.get_class_order() for classifier in self._list_member_classifiers())
        order = next((order for order in orders if order is not None), None)
        return self.fit_.schema.order if order is not None and self.__sklearn_is_fitted__() else order

    @override
    def get_requested_positive(self) -> Any:
        labels = [self.positive, *(member.get_requested_positive() for member in self._list_member_classifiers())]
        return next((label for label in labels if label is not None), None)

    @override
    def convert_rows_for_members(self, rows: EncodedData) -> list[tuple[Classifier, EncodedData]]:
        return _convert_rows(self._members, rows)

    @override
    def encode(self, X: Any) -> EncodedData:
        if is_dask(X):
            return super().encode(X)  # raises
        return encode_for_members(self.fit_.schema, self._members, X, type(self).__name__)

    def _make_loo(self, pointwise: Array, pareto_k: Array, *, is_exact: bool) -> Loo:
        """Label the `(row,)` leave-one-out log densities of the training rows."""
        rows, threshold = self.fit_.require_rows("loo()"), get_pareto_k_threshold(self.state_.config.draw_count)
        names = rows.names
        densities, k_values, weights = (pd.Series(values, names) for values in (pointwise, pareto_k, rows.weights))
        exact = names if is_exact else names[:0]
        return Loo(densities, k_values, exact, names[pareto_k > threshold], weights, self.weighting_, threshold)


@dataclass(kw_only=True, eq=False, repr=False)
class PrefitWrapper(WrapperClassifier):
    """A wrapper of one fitted classifier, `clf`, that learns from new rows and never refits it."""

    clf: Any = field(kw_only=False)

    @override
    def _get_templates(self) -> dict[Hashable, Any]:
        return {"clf": self.clf.estimator if isinstance(self.clf, FrozenEstimator) else self.clf}

    def _get_fitted_copy(self) -> Any:
        """Validate `clf`, and return a copy of it."""
        estimator, name = self._get_templates()["clf"], type(self).__name__
        if not has_attributes(estimator, "fit", "predict_proba"):
            raise ValueError(f"clf is a {type(estimator).__name__}. Pass a fitted classifier with predict_proba.")
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise NotFittedError(f"{name} never fits clf, and this one is not fitted. Fit it to other rows.") from None
        return copy_fitted(estimator)

    @override
    def _build_members(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, EncodedData, tuple[Member, ...]]:
        estimator = self._get_fitted_copy()
        X, labels = self._read_labels(X, y, sample_weight)
        classes = np.asarray(estimator.classes_)
        if isinstance(estimator, Classifier):
            schema, member = estimator.fit_.schema, Member("clf", estimator, np.arange(len(classes)))
        else:
            columns = tuple(getattr(estimator, "feature_names_in_", ())) if isinstance(X, pd.DataFrame) else ()
            schema = learn_input_schema(X, columns or None, make_label_array(sorted(classes.tolist())))
            member = Member.from_input("clf", estimator, classes, schema, X)
            schema = adopt_class_roles(replace(schema, order=labels.order), (member,))
        rows = encode_for_members(schema, (member,), X, type(self).__name__)
        member.check_decoding(X, rows)
        if self._has_label_codes and schema.classes.dtype.kind == "O" and len(labels.classes) == len(classes):
            schema = _replace_classes_by_codes(schema, member.predict_log_proba(rows), labels.codes)
            codes = labels.codes
        else:
            names = get_class_labels(estimator, labels) if member.input_schema is None else schema.classes
            codes = labels.get_codes(names, "Use the labels that clf was fitted to.")
        rows = replace(rows, y=codes, weight=labels.weight)
        check_rows_are_new(member, rows)
        return schema, rows, (member,)

    @override
    def get_development_state(self) -> FittedState:
        estimator = self._members[0].estimator
        return estimator.get_development_state() if isinstance(estimator, Classifier) else self.state_

    @override
    def check(self, X: Any, y: Any, sample_weight: Any = None) -> None:
        estimator, X, sample_weight = self._split_weights(convert_features_to_pandas(X), sample_weight)
        estimator._build_members(X, y, sample_weight)

    @override
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. Those of `clf` are never included, since it is not refitted."""
        return super().get_params(deep=False)

    @override
    def __sklearn_clone__(self) -> Self:
        params = self.get_params()
        return type(self)(params.pop("clf"), **clone(params, safe=False))


def _convert_rows(members: tuple[Member, ...], rows: EncodedData) -> list[tuple[Classifier, EncodedData]]:
    """Pair each bayesclf member with those of the labelled `rows` whose class it has, as it encodes them."""
    pairs = []
    for member in members:
        if member.classifier is not None:
            has_class = member.class_indices[rows.labels] >= 0
            pairs.append(
                (member.classifier, replace(member.convert_rows(rows[has_class]), index=rows.names[has_class]))
            )
    return pairs


def check_rows_are_new(member: Member, rows: EncodedData) -> None:
    """Raise `DataError` if `member`, which is not refitted, was fitted to some of the labelled `rows`."""
    if any(has_training_rows(*pair) for pair in _convert_rows((member,), rows)):
        raise DataError(
            f"X contains rows that {member.name} was fitted to, on which its predictions are optimistically biased. "
            "Pass rows that it has not seen, such as a part of train_test_split."
        )


def encode_for_members(schema: Schema, members: tuple[Member, ...], X: Any, estimator_name: str) -> EncodedData:
    """Encode `X` as the `members` require."""
    if members[0].input_schema is None:
        return cast(EncodedData, members[0].estimator.encode(X))
    rows = encode_input(schema, X, estimator_name)
    if rows.has_missing or any(rows.new_levels.values()):  # so that a member's error names the row of `X`
        for member in members:
            if isinstance(member.estimator, Classifier):
                member.estimator.encode(X)
    return rows


def adopt_class_roles(schema: Schema, members: tuple[Member, ...]) -> Schema:
    """Give `schema` the order and the positive class of the first of `members` that has each."""
    schemas = [member.classifier.fit_.schema for member in members if member.classifier is not None]
    order = next((other.order for other in schemas if other.order), schema.order)
    positive = next((other.positive for other in schemas if other.positive is not None), None)
    return replace(schema, order=order, positive=positive)


def _replace_classes_by_codes(schema: Schema, log_proba: Array, codes: Array) -> Schema:
    """Rename the classes to the codes by which scikit-learn replaces labels, if the predictions confirm that coding."""
    class_count = len(schema.classes)
    predicted_counts = softmax(log_proba) @ np.eye(class_count)[codes]
    _, best_codes = linear_sum_assignment(predicted_counts / np.bincount(codes), maximize=True)
    if not np.array_equal(best_codes, np.arange(class_count)):
        raise DataError(
            f"y has the codes 0 to {class_count - 1}, but the predictions of clf contradict reading them as its "
            f"classes {schema.classes.tolist()}. Pass those labels."
        )
    return replace(
        schema,
        classes=np.arange(class_count),
        order=tuple(schema.ascending_class_indices) if schema.order else (),
        positive=None if schema.positive is None else get_positive_index(schema.classes, schema.positive),
    )


def make_member_fit(
    model: WrapperModel, engine: str, rows: EncodedData, config: InferenceConfig, draws: Parameters
) -> Fit:
    """Return the fit of a model whose own parameters are constants, and whose `draws` select those of its members."""
    draws = draws | {MEMBER_DRAW: np.arange(config.draw_count)}
    if any(member.has_draws for member in model.members):
        return WrapperFit(model=model, engine=engine, rows=rows, shape=config.shape, seed=config.seed, draws=draws)
    return PointFit(model=model, engine=engine, rows=rows, estimate={MEMBER_DRAW: draws[MEMBER_DRAW][:1]})
