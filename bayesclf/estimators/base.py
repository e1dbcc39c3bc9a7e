"""The base class of the classifiers: its parameters, `fit`, and the hooks that subclasses override."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, cast, override

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

from ..data.dask import DaskDataset, compute_dask_statistics, is_dask
from ..data.decisions import get_positive_index
from ..data.encoded import Dataset, EncodedData, InMemoryDataset, collect_rows, get_in_memory_rows
from ..data.label_encoding import count_label_codes
from ..data.preprocessing import LevelsByColumn, Preprocessor
from ..data.statistics import SufficientStatistics
from ..data.table import convert_features_to_pandas, split_weight_column
from ..data.weights import WEIGHT_TYPES
from ..exceptions import DataError, ReliabilityWarning, UnavailableError, warn
from ..fitting.config import InferenceConfig
from ..models.base import Model
from ..results.fit import Fit
from ..utils.validation import check_choice, check_integer, resolve_seed
from .posterior import PosteriorMixin
from .prediction import PredictionMixin
from .prior_sampling import NO_PRIOR_MESSAGE, PriorSamplingMixin
from .state import FitRepr, FittedState
from .support import SupportMixin


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(PredictionMixin, PosteriorMixin, PriorSamplingMixin, SupportMixin, ClassifierMixin, BaseEstimator):
    """The parameters and methods that every classifier has.

    Parameters
    ----------
    positive : label, optional
        The class that summaries, thresholds, plots and evaluations refer to. With two classes, the default is the
        higher level of an ordered category, or else the second in sorted order.
    weights : {"auto", "counts", "sampling"}, default="auto"
        The type of `sample_weight`. A count is equivalent to repeating the row, whereas only the ratios of sampling
        weights matter. "auto" treats integers as counts and other values as sampling weights, and raises `DataError`
        for integers that resemble rounded survey weights.
    inference : {"auto", "nuts", "laplace", "map", "classical"}, default="auto"
        The inference method. "auto" computes the full posterior with the fastest engine that is valid for the model
        and the data. "laplace" is available for the regressions.
    draws : int, default=1000
        The number of posterior draws in each chain, at least 10.
    chains : int, default=4
        The number of independent chains.
    random_state : int, Generator or RandomState, optional
        The seed. NumPy's global state is neither read nor changed.
    progress : {"auto", True, False}, default="auto"
        Whether to show a progress bar. "auto" shows one for any call that takes 1.5 seconds, in terminals and
        notebooks only.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names. Set only if all are strings.

    Examples
    --------
    >>> from bayesclf import LDA, Classifier
    >>> isinstance(LDA(), Classifier)
    True
    """

    positive: Any = None
    weights: str = "auto"
    inference: str = "auto"
    draws: int = 1000
    chains: int = 4
    random_state: Any = None
    progress: bool | str = "auto"

    _inference_options: ClassVar[tuple[str, ...]] = ("auto", "nuts", "map", "classical")
    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the classifier. If this fails or is interrupted, the classifier is unchanged.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            A pandas, Polars, Arrow or Dask table, an array or a list of rows. String, bool and category columns are
            categorical.
        y : array-like of shape (n_rows,) or DataFrame of shape (n_rows, n_classes), optional
            Labels of any one type, or a column of counts for each class. Omit it if a formula names the response.
        sample_weight : array-like of shape (n_rows,) or str, optional
            Counts or sampling weights; see `weights`. A str names a column of `X`, which is then not a feature.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter is invalid.
        DataError
            If the data are invalid or ambiguous. For a DataFrame, it lists each invalid column with code to fix it.
        UnavailableError
            If `X` is a Dask DataFrame, and the parameters need all rows in memory.

        Warns
        -----
        ConvergenceWarning
            If the sampler, approximation or optimiser fails its checks.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.classes_.tolist()
        ['a', 'b']
        """
        if self._has_selected_terms:
            warn(
                "This is a clone of a classifier from stepwise or reduce_model, and fit does not repeat the selection. "
                "On the rows that selected the terms, its intervals are too narrow and its cross-validated scores are "
                "optimistic. Pass the selected classifier to evaluate(..., cv=), or construct a new one for new rows.",
                ReliabilityWarning,
            )
        estimator, X, sample_weight = self._split_weights(convert_features_to_pandas(X), sample_weight)
        if class_count := count_label_codes(y):  # a meta-estimator may have replaced the labels by codes
            estimator = estimator._copy_with_params(self._encode_label_params(class_count) | {"_has_label_codes": True})
        return self._set_fitted_state(estimator._compute_state(X, y, sample_weight))

    def _compute_state(self, X: Any, y: Any, sample_weight: Any) -> FittedState:
        """Validate the parameters, preprocess the data and run inference, without modifying `self`."""
        config = self._make_config()
        preprocessor, labels = self._resolve_input(X, y)
        dataset: Dataset
        with self._enter_operation("Fitting"):
            if is_dask(X):
                self._check_supports_out_of_core()
                statistics = compute_dask_statistics(preprocessor, X, labels, sample_weight, None)
                encode = partial(preprocessor.encode_training_rows, statistics.schema)
                dataset = DaskDataset(encode, (X, labels, sample_weight))
            else:
                statistics, rows = preprocessor.process_table(X, labels, sample_weight)
                dataset = InMemoryDataset(rows.copy_features())
            fit = self._run_inference(*self._prepare_data(statistics, dataset, config))
        input_names = None if preprocessor.columns is None or y is None else tuple(X.columns)
        return FittedState(statistics, config, self._copy_params(), fit, input_names=input_names)

    @override
    def _build_prior_model(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None
    ) -> tuple[Model, EncodedData, int]:
        if is_dask(X):
            raise UnavailableError("sample_prior() needs X in memory, but it is a Dask table. Pass a sample of it.")
        estimator, X, sample_weight = self._split_weights(X, sample_weight)
        if not (config := estimator._make_config()).uses_prior:
            raise UnavailableError(NO_PRIOR_MESSAGE)
        estimator, placeholders = (estimator, None) if y is not None else estimator._make_placeholder_labels(X, classes)
        preprocessor, labels = estimator._resolve_input(X, y if placeholders is None else placeholders)
        statistics, rows = preprocessor.process_table(X, labels, sample_weight)
        statistics, dataset, config = estimator._prepare_data(statistics, InMemoryDataset(rows), config)
        model, rows = estimator._build_unfitted_model(statistics, dataset, config), collect_rows(cast(Dataset, dataset))
        return model, rows if placeholders is None else replace(rows, y=None), config.seed

    def _make_placeholder_labels(self, X: Any, classes: Sequence[Any] | None) -> tuple[Self, Any]:
        """Return the estimator and the labels that `sample_prior` uses without `y`; None if `X` has labels."""
        raise DataError(f"The prior of {type(self).__name__} depends on the labels. Pass y to sample_prior.")

    def _build_unfitted_model(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Model:
        """Return the model that `_run_inference` fits. By default it comes from a point estimate, in closed form."""
        return self._run_inference(statistics, dataset, replace(config, inference="map")).model

    def _copy_params(self) -> dict[str, Any]:
        """Return a shallow copy of each parameter except `random_state`, which `InferenceConfig.seed` replaces."""
        return {
            field.name: copy.copy(getattr(self, field.name)) for field in fields(self) if field.name != "random_state"
        }

    @property
    def fit_(self) -> Fit:
        """The fitted model, with its estimate or its draws. After `partial_fit`, it is computed on first use."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        state = self.state_
        if state.fit is None:
            with self._enter_operation("Fitting"):
                state.merge_cells()
                estimator = self._copy_with_params(state.params)
                state.fit = estimator._run_inference(*estimator._prepare_data(state.statistics, None, state.config))
        return state.fit

    def encode(self, X: Any) -> EncodedData:
        """Validate and encode new rows, as the methods of `fit_` require.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The new rows, in memory.

        Returns
        -------
        EncodedData
            The numeric columns, and the level codes of the categorical ones.

        Raises
        ------
        DataError
            If `X` lacks a column, or has a value or a level that the fit does not accept.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.encode([[2]]).numeric.tolist()
        [[2.0]]
        """
        if is_dask(X):
            raise DataError(
                "X is a Dask collection, but this method needs a table in memory. "
                "Use X.head(), X.compute() or X.map_partitions."
            )
        schema, search = self.fit_.schema, self.state_.search
        return self._make_preprocessor().encode_new_rows(schema, X if search is None else search.add_column_names(X))

    def check(self, X: Any, y: Any, sample_weight: Any = None) -> None:
        """Validate training data in memory as `fit` does, without fitting.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Raises
        ------
        DataError
            If the data are invalid or ambiguous.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> LDA().check([[0], [1]], ["a", "a"])
        Traceback (most recent call last):
        bayesclf.exceptions.DataError: y has only one class, 'a'. Pass rows of at least two classes.
        """
        estimator, X, sample_weight = self._split_weights(convert_features_to_pandas(X), sample_weight)
        preprocessor, y = estimator._resolve_input(X, y)
        with self._enter_operation("Checking"):
            estimator._check_without_fitting(*preprocessor.process_table(X, y, sample_weight))

    def get_required_columns(self, names: list[Any]) -> list[Any]:
        """Return the columns that repeating this fit needs. `evaluate` uses it for cross-validation.

        Parameters
        ----------
        names : list
            The column names of the available data.

        Returns
        -------
        list
            The features, and any other of `names` that a formula or a survey design uses.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.get_required_columns(["x0", "other"])
        ['x0']
        """
        return list(self.fit_.schema.names)

    def prepare_for_cross_validation(self, levels: LevelsByColumn, *, is_checked: bool) -> None:
        """Configure this instance, in place, to be fitted to folds. `evaluate` calls it on a clone.

        Parameters
        ----------
        levels : dict of column name to tuple
            The levels in the full data. A Bayesian fit then accepts those that its fold lacks.
        is_checked : bool
            Whether the full data passed `check`, so that the folds need no check for outliers.
        """
        if InferenceConfig(self.inference).uses_prior:  # a level without rows has no classical estimate
            self._known_levels = levels

    def get_class_order(self) -> tuple[Any, ...] | None:
        """Return the order in which `evaluate` reads the classes of an ordinal model.

        Returns
        -------
        tuple or None
            The ascending labels; empty if `y` is to give them. None if the model does not order its classes.
        """
        return None

    def get_requested_positive(self) -> Any:
        """Return the positive class that the parameters request, which `evaluate` needs before any fit.

        Returns
        -------
        label or None
            `positive` or, in a wrapper, that of a member.
        """
        return self.positive

    def get_members(self) -> dict[Hashable, Any]:
        """Return the estimators that a wrapper predicts with or, before `fit`, those in its parameters.

        Returns
        -------
        dict
            The estimators by name. Empty unless this is a wrapper.
        """
        return {}

    def convert_rows_for_members(self, rows: EncodedData) -> list[tuple[Classifier, EncodedData]]:
        """Return the classifiers that a fitted wrapper predicts with, whose training rows `evaluate` also recognises.

        Parameters
        ----------
        rows : EncodedData
            From `encode`.

        Returns
        -------
        list of (Classifier, EncodedData)
            Each member, with `rows` as it encodes them. Empty unless this is a wrapper.
        """
        return []

    # Hooks for subclasses, in the order in which `fit` calls them.

    def _split_weights(self, X: Any, sample_weight: Any) -> tuple[Self, Any, Any]:
        """Return the estimator to fit, `X` without the columns that only weight its rows, and the weights."""
        return self, *split_weight_column(X, sample_weight)

    def _encode_label_params(self, class_count: int) -> dict[str, Any]:
        """Return new values for the parameters that name labels, for labels that are 0 to `class_count` - 1."""
        # The code of a string is unknown, but it is not needed unless the probabilities depend on it.
        return {"positive": None} if isinstance(self.positive, str) and not self._predictions_depend_on_positive else {}

    @property
    def _predictions_depend_on_positive(self) -> bool:
        """Whether `positive` sets the sign of a prior mean or an offset."""
        return False

    def _make_config(self) -> InferenceConfig:
        """Validate the parameters, before any data is read, and return those of the inference."""
        check_choice("inference", self.inference, self._inference_options)
        check_choice("weights", self.weights, WEIGHT_TYPES)
        check_integer("draws", self.draws, 10)
        check_integer("chains", self.chains, 1)
        check_choice("progress", self.progress, ["auto", True, False])
        return InferenceConfig(
            str(self.inference), (int(self.chains), int(self.draws)), resolve_seed(self.random_state)
        )

    def _resolve_input(self, X: Any, y: Any) -> tuple[Preprocessor, Any]:
        """Return the preprocessor for the training data `X`, and the labels, which a formula may take from `X`."""
        return self._make_preprocessor(), y

    def _make_preprocessor(self) -> Preprocessor:
        """Return `_base_preprocessor`, configured by the parameters."""
        return replace(
            self._base_preprocessor,
            estimator_name=type(self).__name__,
            weight_type=self.weights,
            known_levels=self._known_levels or {},
            fits_missing=self._base_preprocessor.fits_missing and self._allows_missing,
        )

    @property
    def _allows_missing(self) -> bool:
        """Whether the parameters allow the missing training values that `_base_preprocessor` accepts."""
        return InferenceConfig(self.inference).uses_prior

    def _check_supports_out_of_core(self) -> None:
        """Raise `UnavailableError` if the parameters need all rows in memory, which rules out batches and Dask."""
        if InferenceConfig(self.inference).uses_nuts:
            raise make_in_memory_error("inference='nuts' passes over the data thousands of times", "inference='auto'")

    def _prepare_data(
        self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig
    ) -> tuple[SufficientStatistics, Dataset | None, InferenceConfig]:
        """Scale sampling weights to their effective sample size, validate the full data, and set the positive class."""
        weighting = statistics.get_weighting(self.weights)
        if weighting.reading == "sampling":
            config = replace(config, has_sampling_weights=True)
            statistics = statistics.scale_weights(weighting.factor)
            dataset = dataset and dataset.map_partitions(lambda rows: rows.to_sampling_weights(weighting.factor))
        statistics = self._check_training_data(statistics, get_in_memory_rows(dataset))
        if self.positive is not None:
            get_positive_index(statistics.schema.classes, self.positive)  # raises unless it is a class
            statistics = replace(statistics, schema=replace(statistics.schema, positive=self.positive))
        return statistics, dataset, config

    def _check_training_data(self, statistics: SufficientStatistics, rows: EncodedData | None) -> SufficientStatistics:
        """Raise `DataError` if the model cannot be fitted to the full data, and return the statistics to fit."""
        statistics.count_evidence.check(self.weights)
        statistics.check(final=True)
        return statistics

    def _check_without_fitting(self, statistics: SufficientStatistics, rows: EncodedData) -> None:
        """Run, for `check`, the validation that follows preprocessing."""
        self._check_training_data(statistics, rows)

    @abstractmethod
    def _run_inference(self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig) -> Fit:
        """Build the model and fit it. `dataset` is None after `partial_fit`, which keeps no rows."""

    # Integration with scikit-learn and notebooks.

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        if self._has_selected_terms or (self.__sklearn_is_fitted__() and self.state_.search is not None):
            clone._has_selected_terms = True
        return clone._copy_with_params({"_known_levels": self._known_levels}) if self._known_levels else clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._base_preprocessor.fits_missing and self._allows_missing
        return tags

    def _make_fit_repr(self) -> FitRepr:
        try:
            return FitRepr(repr(self), self.state_, self.fit_)
        except DataError as error:
            return FitRepr(repr(self), self.state_, error)

    def _repr_html_(self) -> str:
        return self._make_fit_repr()._repr_html_() if self.__sklearn_is_fitted__() else estimator_html_repr(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        text = repr(self._make_fit_repr() if self.__sklearn_is_fitted__() else self)
        return {"text/plain": text, "text/html": self._repr_html_()}

    # scikit-learn's `dir` and its diagram of a pipeline read every attribute, which would build `model_` and `idata_`.
    __dir__ = object.__dir__

    def _get_fitted_attr_html(self, doc_link: str = "") -> dict[str, Any]:
        return {}


def make_in_memory_error(reason: str, alternative: str) -> UnavailableError:
    """Return the error for parameters that need all rows in memory."""
    return UnavailableError(
        f"{reason}, so it supports neither batches nor Dask tables. Use {alternative}, or fit a table in memory."
    )
