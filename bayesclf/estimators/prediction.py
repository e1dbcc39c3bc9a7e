"""The prediction methods of every classifier."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..data.dask import is_dask, predict_partitions
from ..data.decisions import build_cost_matrix, decide_classes, get_positive_index, resolve_threshold
from ..data.labels import RowIndex
from ..utils.arrays import Array, log_softmax, softmax
from ..utils.validation import check_in_range
from .state import FittedMixin

if TYPE_CHECKING:
    import xarray as xr


class PredictionMixin(FittedMixin):
    """Probabilities, labels, intervals and draws for new rows."""

    def _predict_scores(self, X: Any, transform: Callable[[Array], Array]) -> Any:
        """Apply `transform` to the `(class, row)` unnormalised log probabilities, and return the transpose."""
        if is_dask(X):
            estimator = self.copy_with_fit(self.fit_.without_rows())
            return predict_partitions(X, partial(estimator._predict_scores, transform=transform), self.classes_)
        with self._enter_operation("Predicting"):
            return self.fit_.predict(self.encode(X), transform)

    def predict_proba(self, X: Any) -> Any:
        """Return the posterior predictive probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict. Columns are matched by name if both `X` and the training data have names.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`. For a Dask `X`, a lazy DataFrame with the same partitions.

        Raises
        ------
        DataError
            If `X` lacks a column, or has a value or a level that the fit does not accept.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.predict_proba([[2]]).round(2).tolist()
        [[0.5, 0.5]]
        """
        return self._predict_scores(X, softmax)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, without underflow.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`. For a Dask `X`, a lazy DataFrame with the same partitions.

        Raises
        ------
        DataError
            If `X` lacks a column, or has a value or a level that the fit does not accept.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.predict_log_proba([[2]]).round(2).tolist()
        [[-0.69, -0.69]]
        """
        return self._predict_scores(X, partial(log_softmax, axis=0))

    def predict(self, X: Any, threshold: Any = None, costs: Any = None, *, positive: Any = None) -> Any:
        """Return the most probable labels. A tie goes to the positive class, and otherwise to the first.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict.
        threshold : float or evaluation result, optional
            Predict the positive class wherever its probability is at least this. An evaluation, or its
            `best_threshold`, `sensitivity_at` or `specificity_at`, supplies both the threshold and its class.
        costs : mapping, DataFrame or array-like of shape (n_classes, n_classes), optional
            Predict the label of least expected cost. Pass `{label: cost of missing it}`,
            `{(truth, predicted): cost}`, or a matrix with the true classes in rows. In a mapping, a cost may be a
            column, with a value for each row of `X`.
        positive : label, optional
            The class that `threshold` applies to. By default, `positive_`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels from `classes_`. For a Dask `X`, a lazy Series with the same partitions.

        Raises
        ------
        ValueError
            If `threshold` is combined with `costs`, or has no positive class.
        DataError
            If `X`, `costs` or `positive` is invalid.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.predict([[0], [4]]).tolist(), clf.predict([[0], [4]], threshold=0).tolist()
        (['a', 'b'], ['b', 'b'])
        """
        schema = self.fit_.schema
        if threshold is not None:
            threshold, positive = resolve_threshold(threshold, positive)
        positive_index = schema.positive_index if positive is None else get_positive_index(schema.classes, positive)
        if threshold is not None and (costs is not None or positive_index is None):
            raise ValueError(
                f"threshold={threshold:g} needs a positive class and costs=None. Pass positive=, or costs alone."
            )
        cost_matrix = None
        if costs is not None:
            cost_matrix = build_cost_matrix(costs, schema.classes, None if is_dask(X) else RowIndex.from_input(X).align)
        if is_dask(X):
            estimator = self.copy_with_fit(self.fit_.without_rows())
            predict = partial(estimator.predict, threshold=threshold, costs=costs, positive=positive)
            return predict_partitions(X, predict, self.classes_)
        return schema.classes[decide_classes(self.predict_proba(X), positive_index, threshold, cost_matrix)]

    def predict_proba_draws(self, X: Any) -> "xr.DataArray":
        """Return the class probabilities under each posterior draw.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict, in memory.

        Returns
        -------
        xarray.DataArray
            With the dimensions `(chain, draw, row, outcome)`.

        Raises
        ------
        UnavailableError
            If the fit is a point estimate.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.predict_proba_draws([[2]]).shape
        (4, 1000, 1, 2)
        """
        posterior = self.fit_.require_posterior("predict_proba_draws")
        with self._enter_operation("Predicting"):
            return posterior.compute_labelled_probabilities(self.encode(X), for_intervals=True)

    def predict_interval(self, X: Any, prob: float = 0.95) -> tuple[Array, Array]:
        """Return equal-tailed credible intervals for the class probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict, in memory.
        prob : float, default=0.95
            The posterior probability of each interval, between 0 and 1.

        Returns
        -------
        lower, upper : ndarray of shape (n_rows, n_classes)
            The limits, in the order of `classes_`.

        Raises
        ------
        UnavailableError
            If the fit is a point estimate.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> lower, upper = clf.predict_interval([[2]], prob=0.9)
        >>> bool(lower[0, 1] < 0.5 < upper[0, 1])
        True
        """
        check_in_range("prob", prob, 0, 1)
        posterior, rows = self.fit_.require_posterior("predict_interval"), self.encode(X)
        with self._enter_operation("Predicting"):
            intervals = posterior.compute_intervals(rows, prob)
        return intervals[:, :, 0], intervals[:, :, 1]
