"""Parameters, methods and attributes that only some classifiers have."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd

from .. import limits
from ..data.label_encoding import get_label_codes
from ..data.preprocessing import LevelsByColumn, Preprocessor
from ..exceptions import UnavailableError
from ..fitting.config import InferenceConfig
from ..models.base import LinearPredictorModel
from ..results.joint_table import require_joint_table
from ..utils.arrays import Array
from ..utils.parameters import Role
from ..utils.validation import check_choice
from .base import Classifier
from .state import FittedMixin

_PERMUTED_ROW_COUNT = 2000  # trades the Monte Carlo error of a permutation importance against run time


class LinearMixin(FittedMixin):
    """Coefficients and importances, for a classifier whose log-odds or probability is linear in its terms."""

    def _compute_linear_coefficients(self) -> tuple[Array, Array]:
        model: Any = self.fit_.model  # a `LinearPredictorModel`, or the `Gaussian` of LDA
        return model.compute_linear_coefficients(self.fit_.stored_parameters)

    @property
    def intercept_(self) -> Array:
        """The posterior mean intercept, of shape `(1,)` for two classes, and otherwise `(n_classes,)`."""
        return self._compute_linear_coefficients()[0]

    @property
    def term_coef_(self) -> Array:
        """The posterior mean coefficient of each term, on the original scale of the features.

        The shape is `(1, n_terms)`, for the second of two classes, and otherwise `(n_classes, n_terms)`.
        """
        return self._compute_linear_coefficients()[1]

    @property
    def coef_(self) -> Array:
        """`term_coef_`, if each column of `X` is one term, or if a formula's left side gave the labels.

        scikit-learn's feature selectors read `coef_` as one entry for each column, and read `feature_importances_` only
        if there is no `coef_`. So any other fit raises `UnavailableError`, which is an `AttributeError`.
        """
        coef, model, input_names = self.term_coef_, self.fit_.model, self.state_.input_names
        schema = model.schema
        if isinstance(model, LinearPredictorModel) and model.formula:
            is_available = input_names is None or model.design.reported_names[1:] == list(map(str, input_names))
        else:
            term_columns = schema.source_column[schema.non_reference_indices]
            is_available = coef.shape[1] == len(schema.names) and np.array_equal(term_columns, range(coef.shape[1]))
        if not is_available:
            raise UnavailableError(
                f"coef_ has one entry for each column of X, but this fit's {coef.shape[1]:,} terms are not its "
                f"{len(input_names or schema.names):,} columns. Use term_coef_ or summary() for the terms, and "
                "feature_importances_ for the columns."
            )
        return coef

    @property
    def coef_covariance_(self) -> pd.DataFrame:
        """The covariance of the intercepts or cut points and the coefficients, labelled as in `summary`.

        It is that of the posterior, or of a classical regression's estimate. Other fits raise `UnavailableError`.
        """
        table = require_joint_table(self.fit_, "coef_covariance_")
        table = table.select(table.has_role(Role.INTERCEPT, Role.CUT_POINT, Role.COEFFICIENT))
        limits.check_memory("The entries of coef_covariance_", len(table.roles) ** 2, "Use fewer columns.")
        return table.covariance

    @property
    def feature_importances_(self) -> Array:
        """The standard deviation of each column's contribution to the training scores, of shape `(n_features_in_,)`.

        It does not depend on the column's units. With a formula or `degree=2`, it is estimated by permutation.
        """
        coef, model = self.term_coef_, self.fit_.model
        has_formula = isinstance(model, LinearPredictorModel) and model.formula
        if not has_formula and coef.shape[1] == len(model.schema.non_reference_indices):
            return self._compute_linear_importances(coef)
        with self._enter_operation("Permuting"):
            importances = self._compute_permutation_importances()
        return np.array([importances.get(name, 0.0) for name in self.state_.input_names or model.schema.names])

    def _compute_linear_importances(self, term_coef: Array) -> Array:
        """Return |β| sd for a numeric column, and the sd of β over the observed levels for a categorical one."""
        statistics = self.fit_.model.statistics
        source_column = statistics.schema.source_column
        coef = np.zeros((len(term_coef), len(source_column)))
        coef[:, statistics.schema.non_reference_indices] = term_coef
        is_level = statistics.schema.is_categorical[source_column]
        level_proportions = np.where(is_level, statistics.centre, 0)
        means = np.array([np.bincount(source_column, class_coef * level_proportions) for class_coef in coef])
        variances = np.where(is_level, level_proportions, statistics.sd**2) * (coef - means[:, source_column]) ** 2
        return np.sqrt(np.bincount(source_column, variances.mean(0)))

    def _compute_permutation_importances(self) -> dict[Any, float]:
        """Estimate the variance of each column's contribution as half the mean squared change when it is permuted."""
        fit, schema = self.fit_, self.fit_.schema
        training_rows = fit.require_rows("feature_importances_")
        probabilities = training_rows.weights / training_rows.weights.sum()
        rows = training_rows[np.random.default_rng(0).choice(len(training_rows), _PERMUTED_ROW_COUNT, p=probabilities)]
        scores = _centre_scores(fit.predict(rows))
        importances = {}
        for name in schema.names:
            permuted = replace(rows, numeric=rows.numeric.copy(), codes=rows.codes.copy())
            column = schema.get_column(permuted, name)
            column[:] = np.roll(column, 1)  # the rows are in random order
            change = _centre_scores(fit.predict(permuted)) - scores
            importances[name] = float(np.sqrt(np.mean(change**2) / 2))
        return importances


class ScoreMixin(FittedMixin):
    """`decision_function`, for a classifier whose log probabilities are always finite."""

    def decision_function(self, X: Any) -> Array:
        """Return the posterior predictive scores on the log-odds scale.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict, in memory.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The log-odds of the second of two classes. With more classes, the log probabilities minus their row mean.

        Raises
        ------
        DataError
            If `X` lacks a column, or has a value or a level that the fit does not accept.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> (clf.decision_function([[0], [4]]) > 0).tolist()
        [False, True]
        """
        with self._enter_operation("Predicting"):
            return _centre_scores(self.fit_.predict(self.encode(X)))


def _centre_scores(scores: Array) -> Array:
    """Convert `(row, class)` scores to the log-odds of the second of two classes, or else subtract each row's mean."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores - scores.mean(1, keepdims=True)


class ClassPriorMixin(Classifier):
    """Support for label codes, in a classifier whose parameter `class_prior` is keyed by label."""

    class_prior: Mapping[Any, float] | None

    @override
    def _encode_label_params(self, class_count: int) -> dict[str, Any]:
        params = super()._encode_label_params(class_count)
        if isinstance(self.class_prior, Mapping | pd.Series) and len(self.class_prior) == class_count:
            codes = get_label_codes("class_prior", self.class_prior.keys())
            params["class_prior"] = {codes[label]: probability for label, probability in self.class_prior.items()}
        return params


@dataclass(kw_only=True, eq=False, repr=False)
class OutlierCheckMixin(Classifier):
    """The parameter `outliers`, for a classifier that extreme outliers in a feature can distort.

    Parameters
    ----------
    outliers : {"refuse", "keep"}, default="refuse"
        Whether `fit` raises `DataError` for a few values that dominate the variance of their column, or fits them
        unchanged. A classical fit always keeps them, as R does.
    """

    outliers: str = "refuse"

    @property
    def _checks_outliers(self) -> bool:
        return self.outliers == "refuse" and InferenceConfig(self.inference).uses_prior

    @override
    def _make_config(self) -> InferenceConfig:
        check_choice("outliers", self.outliers, ["refuse", "keep"])
        return super()._make_config()

    @override
    def _make_preprocessor(self) -> Preprocessor:
        return replace(super()._make_preprocessor(), keeps_extremes=self._checks_outliers)

    @override
    def prepare_for_cross_validation(self, levels: LevelsByColumn, *, is_checked: bool) -> None:
        super().prepare_for_cross_validation(levels, is_checked=is_checked)
        if is_checked:
            self.outliers = "keep"
