"""Base classes of the classifiers that need only sufficient statistics, and so support `partial_fit`."""

import threading
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, override
from weakref import WeakKeyDictionary

import numpy as np

from ..data.dask import compute_dask_statistics, is_dask
from ..data.encoded import EncodedData
from ..data.factors import factorise
from ..data.outliers import find_extreme_outliers, make_outlier_error
from ..data.statistics import SufficientStatistics
from ..data.table import split_weight_column
from ..exceptions import DataError
from ..utils.arrays import Array
from .base import Classifier
from .mixins import OutlierCheckMixin
from .state import FittedState

_LOCKS: WeakKeyDictionary[Classifier, threading.Lock] = WeakKeyDictionary()  # an attribute would prevent pickling


class BatchClassifier(Classifier):
    """A classifier that can be fitted incrementally, with `partial_fit`."""

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. Any split of the data into batches gives the same result as `fit`.

        A batch may lack some levels or classes, or have new ones. The rows are not kept. Calls are thread-safe.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The features of the batch, as for `fit`.
        y : array-like of shape (n_rows,) or DataFrame of shape (n_rows, n_classes)
            The labels, or a column of counts for each class.
        classes : array-like of shape (n_classes,), optional
            Every label, so that a class has a probability before it has any rows.
        sample_weight : array-like of shape (n_rows,) or str, optional
            Counts or sampling weights, or the name of their column in `X`.

        Returns
        -------
        self
            The updated classifier.

        Raises
        ------
        DataError
            If the batch is invalid, or is inconsistent with earlier ones. The classifier is then unchanged.
        UnavailableError
            If the parameters need all rows in memory.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA().partial_fit([[0], [1]], ["a", "a"]).partial_fit([[3], [4]], ["b", "b"])
        >>> clf.predict([[0], [4]]).tolist()
        ['a', 'b']
        """
        X, sample_weight = split_weight_column(X, sample_weight)
        config, preprocessor = self._make_config(), self._make_preprocessor()
        self._check_supports_out_of_core()
        process = partial(compute_dask_statistics, preprocessor) if is_dask(X) else preprocessor.process_batch
        with _LOCKS.setdefault(self, threading.Lock()), self._enter_operation("Fitting"):
            previous = self.state_ if self.__sklearn_is_fitted__() else None
            batch = process(X, y, sample_weight, previous.statistics.schema if previous else None)
            if classes is not None:
                declared = factorise("classes", np.array(list(classes), dtype=object)).levels
                if unknown := [label for label in batch.schema.classes.tolist() if label not in declared]:
                    raise DataError(
                        f"y has the label {unknown[0]!r}, which `classes` lacks. Add it, or omit `classes`."
                    )
                batch = batch.add_classes(declared)
            params = self._copy_params()
            state = previous.add_batch(batch, config, params) if previous else FittedState(batch, config, params)
            state.statistics.check(final=False)
            self._check_class_count(len(state.statistics.counts))
            return self._set_fitted_state(state)

    def _check_class_count(self, count: int) -> None:
        """Raise `DataError` if the model does not support `count` classes."""


@dataclass(kw_only=True, eq=False, repr=False)
class MomentClassifier(BatchClassifier, OutlierCheckMixin):
    """A classifier that is fitted to means and variances, which a single extreme outlier can dominate."""

    def _mark_moment_columns(self, statistics: SufficientStatistics) -> Array | None:
        """Return the mask of the encoded columns whose variances are fitted, or None for all."""
        return None

    @override
    def _check_training_data(self, statistics: SufficientStatistics, rows: EncodedData | None) -> SufficientStatistics:
        statistics = super()._check_training_data(statistics, rows)
        is_checked = self._mark_moment_columns(statistics)
        if self._checks_outliers and (outliers := find_extreme_outliers(statistics, rows, is_checked)):
            raise make_outlier_error(outliers, rows, type(self).__name__)
        # The extremes are values of single rows, which a saved model must not contain.
        return statistics if statistics.extremes is None else replace(statistics, extremes=None)
