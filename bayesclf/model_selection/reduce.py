"""Projection-predictive selection of terms."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, override

import pandas as pd

from ..charts.reduction import draw_reduction_path
from ..charts.style import Axes
from ..data.table import split_weight_column
from ..estimators.base import Classifier
from ..estimators.reduction import reduce_classifier
from ..estimators.regression_base import RegressionClassifier
from ..estimators.state import ReductionSearch
from ..estimators.submodels import check_selection_input
from ..exceptions import ReliabilityWarning, UnavailableError, warn
from ..utils.arrays import to_list
from ..utils.formatting import TableReprMixin, format_values
from ..utils.validation import check_integer


@dataclass(frozen=True, repr=False)
class Reduction(TableReprMixin):
    """The result of `reduce_model`, which has an example.

    Attributes
    ----------
    selected : list
        The selected terms, in the order of entry: column names, indices for an array, or a formula's terms.
    path : DataFrame
        By `size`, the number of terms. `term` is the one that enters. `elpd` and `se` are the leave-one-out log
        predictive density and its standard error, with the search repeated in each fold. `elpd_diff` and `se_diff` are
        those of its difference from the reference model. `frequency` is the fraction of the folds that have `term`
        at that size.
    classifier : estimator
        The projection onto the selected terms, which needs only their columns. Its `loo()` is the row of `path` for
        its size. `evaluate(..., cv=)` and `report` refit the reference model and reduce it in each fold.
    reference_elpd : float
        The elpd of the reference model, from the same draws.
    """

    selected: list[Hashable]
    path: pd.DataFrame
    classifier: Classifier
    reference_elpd: float

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        notes = [
            f"Selected: {format_values(self.selected, 50) or 'no terms'}.",
            f"elpd_diff is relative to the reference model, whose elpd is {self.reference_elpd:.2f}.",
        ]
        path = self.path.round(2).astype({"frequency": object}).fillna({"frequency": ""})
        return "Projection-predictive selection, with the search cross-validated by PSIS-LOO", path, notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot `elpd_diff` and its standard error by size on `ax`, by default of a new figure, and return the axes."""
        return draw_reduction_path(ax, self.path, len(self.selected))


def reduce_model(
    classifier: Classifier,
    X: Any,
    y: Any = None,
    size: int | None = None,
    keep: Any = (),
    *,
    max_size: int | None = None,
    sample_weight: Any = None,
) -> Reduction:
    """Find the few terms of a fitted regression or `GAM` that predict as well as all of them.

    A forward search adds the term that best reproduces the fitted model's class probabilities. It is repeated in every
    leave-one-out fold. Each posterior draw is then projected onto the selected terms, and the intervals of the result
    allow for the selection.

    A factor, a smooth with its linear part, and a group term each move as a unit. An interaction enters after its
    margins, and offsets always stay. Without a formula, a term is a column, and the interactions of a `GAM` or of
    `degree=2` enter with their columns.

    Parameters
    ----------
    classifier : estimator
        The reference model: a fitted regression or `GAM` with a posterior. It is not changed.
    X : DataFrame or array-like of shape (row, feature)
        Its training rows, in memory.
    y : array-like of shape (row,), optional
        Their labels. Omit it if a formula names the response.
    size : int, optional
        The number of terms, including those in `keep`. By default, the smallest whose elpd is within one standard
        error, or within 4, of the reference model's; or a larger one if that gains more than 3.5 for each further term.
    keep : term, column or list of them, default=()
        Terms that every submodel has, with their margins. The columns in the classifier's `exposure` are kept too.
    max_size : int, optional
        The size at which the search ends. By default it adds 20 terms, and continues until a size matches the
        reference model.
    sample_weight : array-like of shape (row,) or column name, optional
        The weights with which `classifier` was fitted.

    Returns
    -------
    Reduction

    Raises
    ------
    DataError
        If the data are not the training data, `keep` names no term, or `size` cannot be reached.
    LimitError
        If the estimated memory or run time exceeds its limit.
    UnavailableError
        If `classifier` is not a regression or `GAM`, is a point estimate, is itself the result of a selection, or has a
        survey design or no intercept; or if `X` is on Dask.

    Warns
    -----
    ReliabilityWarning
        If the importance weights of some folds are unreliable.

    References
    ----------
    Piironen, Paasiniemi and Vehtari (2020). Projective inference in high-dimensional problems: prediction and feature
    selection. Electronic Journal of Statistics 14, 2155-2197.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"signal": [0, 0, 1, 1] * 20, "noise": [0, 1] * 40})
    >>> y = [0, 0, 1, 1] * 17 + [1, 1, 0, 0] * 3
    >>> bc.reduce_model(bc.LogisticRegression(inference="laplace", random_state=0).fit(X, y), X, y).selected
    ['signal']
    """
    if not isinstance(classifier, RegressionClassifier):
        raise UnavailableError(
            f"reduce_model takes a bayesclf regression or GAM, not a {type(classifier).__name__}. Fit one of those, "
            "or use stepwise(criterion='loo')."
        )
    for name, value in {"size": size, "max_size": max_size}.items():
        if value is not None:
            check_integer(name, value, 0)
    if size is not None and max_size is not None and size > max_size:
        raise ValueError(f"size={size} exceeds max_size={max_size}. Raise max_size, or omit it.")
    posterior, state = classifier.fit_.require_posterior("reduce_model"), classifier.state_
    check_selection_input("reduce_model", state.params, X)
    posterior.check_independent_rows("reduce_model")
    if state.search is not None:
        raise UnavailableError(
            f"The terms of classifier come from {state.search.describe()}, which the folds of reduce_model would "
            "ignore. Pass the classifier with all terms."
        )
    X, sample_weight = split_weight_column(X, sample_weight)
    settings = ReductionSearch(
        size, tuple(to_list(keep)), max_size, candidates=posterior.schema.names, params=dict(state.params)
    )
    with classifier._enter_operation("Reducing"):
        reduction = Reduction(*reduce_classifier(classifier, X, y, sample_weight, settings))
    if len(unreliable := (loo := reduction.classifier.loo()).unreliable):
        warn(
            f"Pareto k is above {loo.most_k:.2g} for rows {format_values(unreliable)}, so the path is unreliable "
            "there. Check the result with evaluate(..., cv=10), which refits and reduces in each fold.",
            ReliabilityWarning,
        )
    return reduction
