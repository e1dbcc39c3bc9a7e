"""The classifiers that have a subset of another's terms, with the data to fit each to."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..data.dask import is_dask
from ..data.disclosure import pool_small_classes
from ..data.encoded import InMemoryDataset
from ..data.sparse import check_convertible_to_dense, convert_to_dense
from ..data.statistics import SufficientStatistics
from ..data.table import convert_features_to_pandas
from ..design.formula.expansion import Formula
from ..design.formula.selection import SelectableTerm, format_subformula, list_formula_terms
from ..design.sparse_columns import convert_to_dense_dataset
from ..exceptions import DataError, UnavailableError
from ..fitting.config import InferenceConfig
from ..models.glm.prior.explicit import has_prior_key
from ..utils.arrays import Array, to_list
from .base import Classifier
from .formulas import select_named_columns
from .regression import LogisticRegression


class PreparedData(NamedTuple):
    """The arguments of `_run_inference`, and the statistics before their weights were scaled."""

    statistics: SufficientStatistics
    dataset: Any
    config: InferenceConfig
    unscaled_statistics: SufficientStatistics


def prepare_training_data(estimator: Classifier, X: Any, y: Any, weight: Any) -> PreparedData:
    """Preprocess rows in memory as the `fit` of `estimator` does."""
    preprocessor, labels = estimator._resolve_input(X, y)
    statistics, rows = preprocessor.process_table(X, labels, weight)
    dataset = InMemoryDataset(rows.copy_features())
    return PreparedData(*estimator._prepare_data(statistics, dataset, estimator._make_config()), statistics)


def _convert_to_dense_data(data: PreparedData) -> PreparedData:
    """Return sparse `data` as arrays. Raise `DataError` if they are too large."""
    matrix, schema = data.dataset.rows.numeric, replace(data.statistics.schema, is_sparse=False)
    if data.unscaled_statistics.schema.is_sparse:  # or else X is an array of that size already
        check_convertible_to_dense(matrix.shape, matrix.nnz, "The selection of terms", "Rely on the prior's shrinkage.")
    dataset = convert_to_dense_dataset(data.dataset)
    return data._replace(statistics=replace(data.statistics, schema=schema), dataset=dataset)


def _compute_class_sums(statistics: SufficientStatistics) -> Array:
    """Return the `(class, encoded)` weighted sums of the observed values, as a file without rows has them."""
    means = pool_small_classes(statistics).means + statistics.shift
    return means * statistics.observed_counts[:, statistics.schema.source_column]


def check_selection_input(operation: str, params: dict[str, Any], X: Any) -> None:
    """Raise an `UnavailableError` that names `operation` unless it can select terms for a classifier's `params`."""
    if is_dask(X):
        raise UnavailableError(
            f"{operation} fits many models, so it needs a table in memory. Pass a sample of the rows."
        )
    if params.get("design") is not None:
        raise UnavailableError(
            f"The criteria of {operation} assume independent rows, so they are not valid with design. Use "
            "compute_joint_tests, or compare with cv=."
        )


class Submodels:
    """The submodels of the classifier `template` for the training data `X`, `y` and `weight`.

    Attributes
    ----------
    data : PreparedData
        For the model with every term.
    terms : list of SelectableTerm
        Those of the formula, or else the columns.
    """

    def __init__(self, template: Classifier, X: Any, y: Any, weight: Any) -> None:
        X = convert_features_to_pandas(X)
        self.template = clone(template)._copy_with_params({"_has_selected_terms": False})
        self.params, self.data = template.get_params(), prepare_training_data(template, X, y, weight)
        self.schema, self.formula = self.data.statistics.schema, self.params.get("formula")
        self.has_sparse_design = self.schema.is_sparse
        if self.has_sparse_design:
            self.data = _convert_to_dense_data(self.data)
            self.schema = self.data.statistics.schema
        if not self.schema.has_names:
            X = pd.DataFrame(
                convert_to_dense(X), y.index if isinstance(y, pd.Series | pd.DataFrame) else None, self.schema.names
            )
            weight = None if weight is None else np.asarray(weight)
        self.X, self.y, self.weight = X, y, weight
        if self.formula is None:
            self.terms = [SelectableTerm(name, frozenset([name])) for name in self.schema.names]
        elif Formula.parse(self.formula, self.schema.names, checks_names=False).has_intercept:
            self.terms = list_formula_terms(self.formula, self.schema.names)
        else:
            raise UnavailableError(
                f"Selecting terms needs an intercept, which formula={self.formula!r} removes. Remove the 0 + or - 1."
            )

    def get_label(self, name: Hashable) -> Hashable:
        """Return the term `name` as users refer to it, which for an array is its index."""
        return name if self.schema.has_names else self.schema.names.index(name)

    def _resolve_index(self, key: Any) -> Any:
        return key if self.schema.has_names else dict(enumerate(self.schema.names)).get(key, key)

    def find_terms(self, key: Any) -> list[Hashable]:
        """Return the term named `key`; or else the terms of the column `key` alone; or else those that use it."""
        key = self._resolve_index(key)
        spaceless = str(key).replace(" ", "")
        named = [term for term in self.terms if term.name == key]
        named = named or [term for term in self.terms if term.text and str(term.name).replace(" ", "") == spaceless]
        using = [term for term in self.terms if key in term.columns]
        return [term.name for term in named or [term for term in using if len(term.columns) == 1] or using]

    def list_exposure_terms(self) -> list[Hashable]:
        """Return the terms of the columns in the parameter `exposure`, which no search drops."""
        exposures = [] if self.params.get("exposure") is None else to_list(self.params["exposure"])
        return [name for column in exposures for name in self.find_terms(column)]

    def format_formula(self, selected: Collection[Hashable]) -> str:
        """Return the formula with the `selected` terms."""
        return format_subformula(self.formula, self.schema.names, [t for t in self.terms if t.name in selected])

    def build_submodel(self, selected: Collection[Hashable]) -> tuple[Classifier, pd.DataFrame]:
        """Return an unfitted classifier with the `selected` terms, and the columns of `X` that it needs."""
        estimator = clone(self.template)
        if self.formula is None:
            X = self.X.iloc[:, [index for index, name in enumerate(self.schema.names) if name in selected]]
        else:
            estimator.set_params(formula=(formula := self.format_formula(selected)))
            X = self.X[select_named_columns(formula, list(self.X.columns))]
        if isinstance(estimator, LogisticRegression):
            if estimator.exposure is not None and not self.schema.has_names:
                estimator.set_params(exposure=list(map(self._resolve_index, to_list(estimator.exposure))))
            if priors := estimator.priors:
                estimator.set_params(priors=None, outliers="keep")
                model = estimator._build_unfitted_model(*prepare_training_data(estimator, X, self.y, self.weight)[:3])
                priors = {self._resolve_index(key): prior for key, prior in priors.items()}
                valid_keys = {key for key in priors if has_prior_key(model.prior, model.design, key)}
                valid_keys.update(model.get_coords().get("cut", ()))
                priors = {key: prior for key, prior in priors.items() if key in valid_keys}
                estimator.set_params(priors=priors, outliers=self.params["outliers"])
        return estimator, X

    def fit_submodel(self, selected: Collection[Hashable]) -> Classifier:
        """Return a classifier that is fitted with the `selected` terms."""
        estimator, X = self.build_submodel(selected)
        return estimator.fit(X, self.y, self.weight)

    def check_training_data(self, expected: SufficientStatistics) -> None:
        """Raise `DataError` unless the data have the class counts and means of the statistics `expected`."""
        if self.has_sparse_design:
            raise UnavailableError(
                "reduce_model does not support a regression on a wide sparse table. Fit the columns with the largest "
                "coefficients, or name them in a formula."
            )
        actual = self.data.unscaled_statistics
        tolerance = 1e-6 * actual.counts.sum() * actual.sd
        if not (
            (actual.schema.names, actual.schema.levels) == (expected.schema.names, expected.schema.levels)
            and np.array_equal(actual.schema.classes, expected.schema.classes)
            and np.allclose(actual.counts, expected.counts, rtol=1e-9, atol=0)
            and np.allclose(_compute_class_sums(actual), _compute_class_sums(expected), atol=tolerance)
        ):
            raise DataError(
                "X, y and sample_weight differ from the data that the classifier was fitted to. Pass its training "
                "rows, with the same columns and weights."
            )
