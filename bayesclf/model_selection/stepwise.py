"""Stepwise selection of terms."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, override

import pandas as pd

from ..charts.primitives import draw_selection_path
from ..charts.style import Axes
from ..data.table import split_weight_column
from ..estimators.base import Classifier
from ..estimators.column_search import search_columns
from ..estimators.regression import LogisticRegression
from ..estimators.regression_base import RegressionClassifier
from ..estimators.submodels import check_selection_input
from ..exceptions import DataError, ReliabilityWarning, UnavailableError, warn
from ..utils.formatting import TableReprMixin, format_values
from ..utils.validation import check_choice


@dataclass(frozen=True, repr=False)
class Selection(TableReprMixin):
    """The result of `stepwise`, which has an example.

    Attributes
    ----------
    selected : list
        The selected terms: column names, indices for an array, or a formula's terms.
    path : DataFrame
        Each step's `action`, the term in `column`, and `criterion` (lower is better).
    classifier : estimator
        Fitted to the selected terms. `evaluate(..., cv=)` and `report` repeat its search in each fold.
    criterion : str
        The name of the criterion.
    """

    selected: list[Hashable]
    path: pd.DataFrame
    classifier: Classifier
    criterion: str

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        notes, fit = [f"Selected: {format_values(self.selected, 50) or 'no columns'}."], self.classifier.fit_
        if fit.selection is not None:
            notes.append("The estimates are biased away from zero. Their intervals are conditional on the selection.")
        elif not isinstance(self.classifier, RegressionClassifier):
            notes.append("This classifier's intervals ignore the selection, and are too narrow. A regression's do not.")
        path = self.path.assign(criterion=self.path["criterion"].map("{:.2f}".format))
        return f"Stepwise selection by {self.criterion.upper()}", path, notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the criterion at each step on `ax`, by default of a new figure, and return the axes."""
        steps = [f"{action} {column}".strip() for action, column in self.path[["action", "column"]].to_numpy()]
        axis_label = f"{'−2 × elpd' if self.criterion == 'loo' else self.criterion.upper()} (lower is better)"
        return draw_selection_path(ax, steps, self.path["criterion"].to_numpy(), axis_label, "Stepwise path")


def stepwise(
    X: Any,
    y: Any = None,
    criterion: str = "aic",
    direction: str = "backward",
    *,
    classifier: Classifier | None = None,
    sample_weight: Any = None,
) -> Selection:
    """Add or drop one term at a time, for as long as that improves the criterion.

    The terms are those of the classifier's formula, or else the columns. As in R's `step`, an interaction needs its
    margins, and offsets always stay. A regression's estimates are those of an ordinary fit to the selected terms, and
    its intervals and p-values are conditional on each term having been selected.

    Parameters
    ----------
    X : DataFrame or array-like of shape (row, feature)
        The candidate columns, in memory. A categorical column is added or dropped as a unit.
    y : array-like of shape (row,), optional
        The labels. Omit it if a formula names the response.
    criterion : {"aic", "kic", "bic", "loo"}, default="aic"
        The first three are the deviance of the maximum-likelihood regression plus 2, 3 or log n for each
        coefficient. "loo" is −2 × elpd of `classifier`, refitted for every candidate.
    direction : {"backward", "forward", "both"}, default="backward"
        "forward" starts with no terms, and the others with all.
    classifier : estimator, optional
        A bayesclf classifier, of which a clone is fitted to the selected terms; by default,
        `LogisticRegression(random_state=0)`. The columns in its `exposure` are never dropped.
    sample_weight : array-like of shape (row,) or column name, optional
        Weights, of the type that the classifier's `weights` specifies.

    Returns
    -------
    Selection

    Raises
    ------
    DataError
        If `criterion` is not "loo", and `X` has missing values or `classifier` is not a logistic regression of
        degree 1 without smooths and group terms.
    LimitError
        If the estimated run time exceeds its limit.
    UnavailableError
        If `X` is on Dask, or `classifier` has a design or no intercept, or is from another library.

    Warns
    -----
    ReliabilityWarning
        If a candidate separates the classes.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"signal": [0, 0, 1, 1] * 10, "noise": [0, 1] * 20})
    >>> y = [0, 0, 1, 1] * 8 + [1, 1, 0, 0] * 2
    >>> bc.stepwise(X, y, classifier=bc.LogisticRegression(inference="map")).selected
    ['signal']
    """
    check_choice("criterion", criterion, ["aic", "kic", "bic", "loo"])
    check_choice("direction", direction, ["backward", "forward", "both"])
    template = LogisticRegression(random_state=0) if classifier is None else classifier
    if not isinstance(template, Classifier):
        raise UnavailableError(
            f"stepwise takes a bayesclf classifier, not a {type(template).__name__}. Transform X first and pass the "
            "last step, or use scikit-learn's SequentialFeatureSelector."
        )
    params = template.get_params()
    check_selection_input("stepwise", params, X)
    template._make_config()  # validates the parameters before the search
    if criterion != "loo" and (params.get("degree") != 1 or "order" in params):
        raise DataError(
            f"criterion={criterion!r} scores a logistic regression of degree 1. Use criterion='loo' instead."
        )
    X, sample_weight = split_weight_column(X, sample_weight)
    fitted, selected, path, has_separation = search_columns(
        template, X, y, sample_weight, str(criterion), str(direction)
    )
    if has_separation:
        warn(
            f"Some candidates separate the classes, so their {criterion.upper()} is an infimum that no finite "
            "coefficients attain. Use criterion='loo', or prior='horseshoe' on all columns.",
            ReliabilityWarning,
        )
    return Selection(selected, path, fitted, criterion)
