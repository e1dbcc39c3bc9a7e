"""Stacking: the mixture of classifiers that has the best leave-one-out log score."""

import copy
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast, override

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ...data.encoded import EncodedData
from ...data.factors import sort_levels
from ...data.labels import Labels, make_label_array
from ...data.preprocessing import LevelsByColumn
from ...data.schema import Schema
from ...data.statistics import SufficientStatistics
from ...data.table import convert_features_to_pandas
from ...estimators.base import Classifier
from ...estimators.column_search import repeat_search
from ...estimators.gam import GAM
from ...estimators.regression import LogisticRegression
from ...estimators.state import StepwiseSearch, TermSearch
from ...evaluation.columns import list_column_names
from ...evaluation.cross_validation import CrossValidator
from ...evaluation.evaluation_data import get_sample_weight, normalise_weights
from ...evaluation.sampling_input import SamplingInput, get_classifier_design
from ...evaluation.wrappers import get_estimator_to_fit, has_attributes, is_fitted_classifier
from ...exceptions import DataError, ReliabilityWarning, UnavailableError
from ...fitting.config import InferenceConfig
from ...models.base import ExactModel
from ...results.fit import Fit
from ...results.loo import Loo
from ...utils.arrays import Array, safe_log
from ...utils.formatting import format_values
from ...utils.validation import resolve_seed
from .base import WrapperClassifier, adopt_class_roles, check_rows_are_new, make_member_fit
from .inputs import InputRows, encode_input, learn_input_schema
from .members import Member
from .stacking_model import MEMBER, StackingModel, estimate_stacking_weights

_MAX_UNRELIABLE_FRACTION = 0.05  # of the rows of a member's PSIS-LOO; empirical: trades its bias against the cost of cv


@dataclass(kw_only=True, eq=False, repr=False)
class StackedClassifier(WrapperClassifier):
    """A weighted mean of the probabilities of several classifiers, with weights from leave-one-out predictions.

    `fit` fits a clone of each member to all rows. The weights maximise the leave-one-out log score of the mixture,
    under a weak Dirichlet penalty. The parameters of `Classifier` apply; `weights` is the type of `sample_weight`.

    Parameters
    ----------
    classifiers : mapping of name to estimator, optional
        Classifiers or pipelines with `predict_proba`. By default, `LogisticRegression` and `GAM`. For a classifier from
        `stepwise` or `reduce_model`, the search is repeated.
    cv : int or cross-validation splitter, default=5
        The folds for a member that has no reliable `loo()`: a pipeline, a point estimate, or another library's.

    Attributes
    ----------
    weights_ : Series
        The weight of each member.
    classifiers_ : dict
        The fitted members, by name.

    Raises
    ------
    UnavailableError
        From `fit`, if a member has a survey design, or if `cv` does not hold out every row.

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive distributions. Bayesian
    Analysis 13, 917-1007.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[a, b] for a in "uv" for b in "uv"] * 10, [0, 1, 1, 0] * 10
    >>> stack = bc.StackedClassifier({"additive": bc.NaiveBayes(), "saturated": bc.ContingencyTable()}).fit(X, y)
    >>> stack.weights_.round(1).to_dict()
    {'additive': 0.0, 'saturated': 1.0}
    """

    classifiers: Mapping[Any, Any] | None = field(default=None, kw_only=False)
    cv: Any = 5

    @override
    def _get_templates(self) -> dict[Hashable, Any]:
        if self.classifiers is None:
            return {"LogisticRegression": LogisticRegression(outliers="keep"), "GAM": GAM()}
        if not isinstance(self.classifiers, Mapping) or not self.classifiers:
            raise ValueError("classifiers must be a non-empty mapping. Pass {name: classifier, ...}.")
        for name, template in self.classifiers.items():
            if not has_attributes(template, "fit", "predict_proba", "get_params"):
                raise ValueError(f"classifiers[{name!r}] is not a scikit-learn classifier with predict_proba.")
            if get_classifier_design(template) is not None:
                raise UnavailableError(
                    f"classifiers[{name!r}] has a design, but stacking leaves out one row at a time, which is not "
                    "valid for clusters. Remove design, and pass its weights as sample_weight."
                )
        return dict(self.classifiers)

    def _clone_templates(self, weight_type: str, seed: int) -> dict[Hashable, Any]:
        """Clone the members, with the stack's type of weights and, where they have none, its seed."""
        templates = {name: _clone_with_all_terms(template) for name, template in self._get_templates().items()}
        for template in templates.values():
            seeds = (
                key for key, value in template.get_params().items() if key.endswith("random_state") and value is None
            )
            template.set_params(**dict.fromkeys(seeds, seed % 2**32))
            if isinstance(estimator := get_estimator_to_fit(template), Classifier):
                estimator.set_params(weights=weight_type)
        return templates

    @override
    def __sklearn_clone__(self) -> Self:
        """Return a clone whose members from `stepwise` or `reduce_model` keep their search, which `clone` drops."""
        stack = super().__sklearn_clone__()
        if isinstance(self.classifiers, Mapping):
            selected = {name: copy.copy(member) for name, member in self.classifiers.items() if _get_search(member)}
            stack.classifiers = {**(stack.classifiers or {}), **selected} if selected else stack.classifiers
        return stack

    @override
    def prepare_for_cross_validation(self, levels: LevelsByColumn, *, is_checked: bool) -> None:
        self.classifiers = self._get_templates()
        for template in self.classifiers.values():
            if isinstance(estimator := get_estimator_to_fit(template), Classifier):
                estimator.prepare_for_cross_validation(levels, is_checked=is_checked and estimator is template)

    @override
    def check(self, X: Any, y: Any, sample_weight: Any = None) -> None:
        for name, template in self._clone_templates(self.weights, 0).items():
            if isinstance(template, Classifier):
                with _name_member(name):
                    template.check(X, y, sample_weight)

    @override
    def _build_members(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, EncodedData, tuple[Member, ...]]:
        labelled_X, labels = self._read_labels(X, y, sample_weight)
        weight_type = normalise_weights(get_sample_weight(labels), self.weights)[1].reading or "counts"
        seed, validator = resolve_seed(self.random_state), None
        estimators: dict[Any, Any] = {}
        estimates = []
        for name, template in self._clone_templates(weight_type, seed).items():
            with _name_member(name):
                # Without y, a member that has no formula raises here, since X contains the labels.
                fitted = _fit_member(template, _get_search(self._get_templates()[name]), X, y, sample_weight)
                estimate = None if fitted is None else _estimate_by_loo(fitted)
                if estimate is None:
                    response = self._resolve_input(X, y)[1] if fitted is not None or y is not None else None
                    sampling = SamplingInput(sample_weight, weight_type, None)
                    validator = CrossValidator(X, response, sampling, self.cv, seed)
                    estimate = _estimate_by_folds(validator, fitted if _get_search(fitted) else template)
                    fitted = validator.fit_all_rows(template) if fitted is None else fitted
            estimators[name] = fitted
            estimates.append(estimate)
        schema = _learn_schema(labelled_X, labels, list(estimators.values()))
        members = tuple(
            Member.from_input(name, fitted, np.asarray(fitted.classes_), schema, labelled_X)
            for name, fitted in estimators.items()
        )
        rows = encode_input(schema, labelled_X, type(self).__name__)
        rows = replace(rows, y=labels.get_codes(schema.classes, ""), weight=labels.weight)
        for member in members:
            member.check_decoding(labelled_X, rows)
            if isinstance(member.estimator, FrozenEstimator):
                check_rows_are_new(member, rows)
        schema = adopt_class_roles(replace(schema, order=labels.order), members)
        return schema, replace(rows, loo_estimates=np.stack(estimates, axis=-1)), members

    @override
    def _fit_model(
        self, statistics: SufficientStatistics, members: tuple[Member, ...], rows: EncodedData, config: InferenceConfig
    ) -> Fit:
        assert isinstance(rows, InputRows)
        log_densities, pareto_k = cast(Array, rows.loo_estimates)
        weights, pointwise = estimate_stacking_weights(log_densities, rows.weights, rows.unit_weights)
        rows = replace(rows, loo_estimates=np.array([pointwise, np.fmax.reduce(pareto_k, axis=1)]))
        choices = np.random.default_rng([config.seed, 1]).choice(len(members), config.draw_count, p=weights)
        return make_member_fit(StackingModel(statistics, members, weights), "stacking", rows, config, {MEMBER: choices})

    @override
    def loo(self, refit: bool | None = None) -> Loo:
        """Return the leave-one-out log predictive density from `fit`, with each row left out of `weights_` too."""
        pointwise, pareto_k = cast(Array, cast(InputRows, self.fit_.require_rows("loo()")).loo_estimates)
        if refit:
            raise UnavailableError("loo(refit=True) is unavailable for a stack. Use evaluate(..., cv=10).")
        return self._make_loo(pointwise, pareto_k, is_exact=False)

    @override
    def get_required_columns(self, names: list[Any]) -> list[Any]:
        members = (member for member in self.get_members().values() if isinstance(member, Classifier))
        columns = [column for member in members for column in member.get_required_columns(names)]
        searches = filter(None, map(_get_search, self.get_members().values()))
        candidates = [column for search in searches for column in search.candidates]
        return list(dict.fromkeys(candidates + super().get_required_columns(names) + columns))

    @property
    def weights_(self) -> pd.Series:
        """The weight of each member, by name. They sum to 1."""
        return pd.Series(
            cast(StackingModel, self.fit_.model).weights, self.fit_.summary_index, name="weight", copy=True
        )

    @property
    def classifiers_(self) -> dict[Hashable, Any]:
        """The fitted members, by name."""
        return {member.name: member.estimator for member in self._members}


def _get_search(estimator: Any) -> TermSearch | None:
    """Return the search that selected the terms of `estimator`, if it is from `stepwise` or `reduce_model`."""
    return estimator.state_.search if is_fitted_classifier(estimator) else None


def _clone_with_all_terms(template: Any) -> Any:
    """Return a clone of `template` or, if a search selected its terms, of the classifier that the search began with."""
    if (search := _get_search(template)) is None:
        return clone(template)
    params = {name: value for name, value in search.params.items() if name != "outliers"}  # a fold may change it
    return clone(template)._copy_with_params(params | {"_has_selected_terms": False})


def _fit_member(template: Any, search: TermSearch | None, X: Any, y: Any, sample_weight: Any) -> Classifier | None:
    """Fit a clone of a bayesclf classifier, repeating any `search`. Return None for any other `template`."""
    if search is None:
        return clone(template).fit(X, y, sample_weight) if isinstance(template, Classifier) else None
    if not set(search.candidates) <= set(list_column_names(convert_features_to_pandas(search.add_column_names(X)))):
        raise DataError(
            f"The terms of this member come from {search.describe()}, which the stack repeats. Pass all of the "
            f"candidates in X: {format_values(search.candidates)}."
        )
    return repeat_search(search, template, X, y, sample_weight)


@contextmanager
def _name_member(name: Hashable) -> Iterator[None]:
    """Add the member's `name` to any error."""
    try:
        yield
    except Exception as error:
        error.add_note(f"The error is from classifiers[{name!r}] of the StackedClassifier.")
        raise


def _learn_schema(X: Any, labels: Labels, estimators: list[Any]) -> Schema:
    """Return the schema of the columns and the classes that any of the fitted `estimators` has."""
    classes = set(labels.classes.tolist()).union(*(np.asarray(fitted.classes_).tolist() for fitted in estimators))
    columns = None
    if isinstance(X, pd.DataFrame) and all(isinstance(fitted, Classifier) for fitted in estimators):
        used = {name for fitted in estimators for name in fitted.fit_.schema.names}
        columns = tuple(name for name in X.columns if name in used) if used <= set(X.columns) else None
    schemas = [fitted.fit_.schema for fitted in estimators if isinstance(fitted, Classifier)]
    return learn_input_schema(X, columns, make_label_array(sort_levels("y", classes)), schemas)


def _estimate_by_loo(classifier: Classifier) -> Array | None:
    """Return the `(2, row)` log densities and unresolved Pareto k values of `loo()`, or None if it is not reliable."""
    if classifier.fit_.posterior is None or classifier.fit_.design_dof is not None:
        return None
    if isinstance(classifier.state_.search, StepwiseSearch):  # its `loo()` ignores the search
        return None
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        loo = classifier.loo(refit=None if isinstance(classifier.fit_.model, ExactModel) else False)
    if len(loo.unreliable) > _MAX_UNRELIABLE_FRACTION * len(loo.pointwise):
        return None
    return np.array([loo.pointwise, loo.pareto_k.mask(loo.pareto_k.index.isin(loo.refitted))])


def _estimate_by_folds(validator: CrossValidator, template: Any) -> Array:
    """Return the out-of-fold log densities of the labelled rows, and NaN for their Pareto k values."""
    data = validator.predict_out_of_fold(template)
    assert data.row_map is not None
    # A row is held out several times if it has a count or the folds are repeated.
    keys = data.row_map.rows * len(data.classes) + data.y
    totals = pd.DataFrame({"density": data.weight * data.scores[np.arange(len(keys)), data.y], "weight": data.weight})
    totals = totals.groupby(keys).sum().reindex(validator.row_map.rows * len(data.classes) + validator.labels.codes)
    if totals["weight"].isna().any():
        raise UnavailableError(f"cv={validator.cv!r} does not hold out every row. Use a number of folds, or KFold.")
    return np.array([safe_log((totals["density"] / totals["weight"]).to_numpy()), np.full(len(totals), np.nan)])
