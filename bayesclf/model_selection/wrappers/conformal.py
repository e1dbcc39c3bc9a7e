"""Prediction sets with a guaranteed coverage in each class."""

import math
from dataclasses import dataclass, field
from typing import Any, cast, override

import numpy as np
import pandas as pd
from scipy.special import log_expit

from ...data.dask import is_dask
from ...data.encoded import EncodedData
from ...data.labels import RowIndex
from ...data.statistics import SufficientStatistics
from ...exceptions import DataError, ReliabilityWarning, warn
from ...fitting.config import InferenceConfig
from ...models.base import LogProbaFunction, make_ordered_index
from ...results.fit import Fit
from ...results.loo import Loo
from ...utils.arrays import Array, safe_log
from ...utils.formatting import format_values
from ...utils.parameters import NamedDraws, Parameters, Role
from ...utils.validation import check_in_range
from .base import PrefitWrapper, make_member_fit
from .members import MEMBER_DRAW, Member, WrapperModel

_TOLERANCE = 1e-9  # so that rounding neither breaks a tie between equal rows nor lowers an integer rank
_LOG_ODDS_STEP = 0.01  # of a threshold; trades what it discloses about one row against the size of the sets


@dataclass(frozen=True)
class ConformalModel(WrapperModel):
    """The one member, with the `(class,)` log probabilities from which each class is in a prediction set."""

    coverage: float
    log_thresholds: Array

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        return self.members[0].make_draw_function(parameters[MEMBER_DRAW])

    @override
    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        return self.members[0].predict_log_proba

    @override
    def describe(self) -> tuple[str, str]:
        model, prior = self.members[0].describe()
        return f"{model} with conformal prediction sets of {100 * self.coverage:g}% coverage in each class", prior

    @override
    def get_coords(self) -> dict[str, Any]:
        return {"outcome": self.classes.tolist()}

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        thresholds = np.tile(np.exp(self.log_thresholds), (len(parameters[MEMBER_DRAW]), 1))
        return {"threshold": NamedDraws(thresholds, ("outcome",))}

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        return make_ordered_index([(label, "threshold") for label in self.classes.tolist()], ["outcome", "term"])

    @override
    def get_summary_roles(self, parameters: Parameters) -> list[Role]:
        return [Role.OTHER] * len(self.classes)


@dataclass(kw_only=True, eq=False, repr=False)
class ConformalClassifier(PrefitWrapper):
    """A fitted classifier with prediction sets that contain the true class at a guaranteed rate, in each class.

    `fit` takes calibration rows that `clf` has not seen. The guarantee needs only that, within a class, those rows and
    the new ones are exchangeable. The probabilities are those of `clf`. The parameters of `Classifier` apply.

    Parameters
    ----------
    clf : estimator
        A fitted classifier or pipeline with `predict_proba`. It is never refitted, and `clone` keeps it fitted.
    coverage : float, default=0.9
        The minimum probability that the set of a new row of any class contains that class, between 0 and 1.

    Raises
    ------
    DataError
        From `fit`, if `X` contains rows that `clf` was fitted to, or if `sample_weight` has sampling weights.

    Warns
    -----
    ReliabilityWarning
        From `fit`, if a class has fewer than `coverage / (1 - coverage)` rows. Every set then contains it.

    References
    ----------
    Sadinle, Lei and Wasserman (2019). Least ambiguous set-valued classifiers with bounded error levels. Journal of the
    American Statistical Association 114, 223-234.

    Examples
    --------
    >>> import bayesclf as bc
    >>> clf = bc.LDA().fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
    >>> sets = bc.ConformalClassifier(clf, 0.6).fit([[0.5], [2.5], [1.5], [3.5]], ["a", "a", "b", "b"])
    >>> sets.predict_set([[0], [2]]).to_dict("list")
    {'a': [True, True], 'b': [False, True]}
    """

    coverage: float = field(default=0.9, kw_only=False)

    @override
    def _make_config(self) -> InferenceConfig:
        check_in_range("coverage", self.coverage, 0, 1)
        return super()._make_config()

    @override
    def _fit_model(
        self, statistics: SufficientStatistics, members: tuple[Member, ...], rows: EncodedData, config: InferenceConfig
    ) -> Fit:
        if config.has_sampling_weights or (rows.weights % 1).any():
            raise DataError(
                "sample_weight has sampling weights or fractions, under which coverage is not guaranteed. Omit it, or "
                "pass integer counts with weights='counts'."
            )
        log_proba, coverage = members[0].predict_log_proba(rows), float(self.coverage)
        thresholds = [
            _compute_threshold(scores[rows.labels == index], rows.weights[rows.labels == index], coverage)
            for index, scores in enumerate(log_proba)
        ]
        min_count = math.ceil(coverage / (1 - coverage) - _TOLERANCE)
        if rare_labels := statistics.schema.classes[statistics.counts < min_count].tolist():
            warn(
                f"coverage={coverage:g} needs {min_count:,} calibration rows of a class to exclude it from a set, so "
                f"every set contains {format_values(rare_labels)}. Pass more such rows, or lower coverage.",
                ReliabilityWarning,
            )
        model = ConformalModel(statistics, members, coverage, _round_thresholds(np.array(thresholds)))
        return make_member_fit(model, "conformal", rows, config, {})

    def predict_set(self, X: Any) -> pd.DataFrame:
        """Return the classes that each row may have. A set can be empty, if the row is atypical of every class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        DataFrame of bool
            A column for each of `classes_`, with the index of `X`. It is lazy for a Dask `X`.

        Raises
        ------
        DataError
            If `X` lacks a column, or has a value or a level that `clf` does not accept.

        Examples
        --------
        >>> import bayesclf as bc
        >>> clf = bc.LDA().fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> sets = bc.ConformalClassifier(clf, 0.6).fit([[0.5], [2.5], [1.5], [3.5]], ["a", "a", "b", "b"])
        >>> sets.predict_set([[0], [2]]).sum(axis=1).tolist()
        [1, 2]
        """
        thresholds = cast(ConformalModel, self.fit_.model).log_thresholds - _TOLERANCE
        log_proba = self.predict_log_proba(X)
        if is_dask(X):
            return log_proba.map_partitions(pd.DataFrame.ge, thresholds.tolist())
        return pd.DataFrame(log_proba >= thresholds, RowIndex.from_input(X).index, self.classes_)

    @override
    def loo(self, refit: bool | None = None) -> Loo:
        """Return the log predictive density of the calibration rows, which is exact since `clf` has not seen them."""
        rows = self.fit_.require_rows("loo()")
        with self._enter_operation("Computing LOO"):
            pointwise = self._members[0].predict_log_proba(rows)[rows.labels, np.arange(len(rows))]
        return self._make_loo(pointwise, np.full(len(rows), np.nan), is_exact=True)

    @property
    def thresholds_(self) -> pd.Series:
        """For each class, the probability from which a prediction set contains it."""
        thresholds = np.exp(cast(ConformalModel, self.fit_.model).log_thresholds)
        return pd.Series(thresholds, self.classes_, name="threshold")


def _round_thresholds(log_thresholds: Array) -> Array:
    """Round log probabilities down on the log-odds scale, which can only raise the coverage.

    An exact threshold is the prediction for one calibration row, whose values a search could recover from a saved file.
    """
    log_odds = log_thresholds - safe_log(-np.expm1(np.minimum(log_thresholds, 0)))
    return log_expit(np.floor(log_odds / _LOG_ODDS_STEP) * _LOG_ODDS_STEP)


def _compute_threshold(scores: Array, counts: Array, coverage: float) -> float:
    """Return the ⌊(n + 1)(1 − coverage)⌋-th smallest of n `scores`, or -inf if that rank is 0.

    The rank of an exchangeable new score is uniform, so it is below this value with probability at most 1 − coverage.
    """
    rank, order = math.floor((counts.sum() + 1) * (1 - coverage) + _TOLERANCE), np.argsort(scores)
    return float(scores[order[np.searchsorted(counts[order].cumsum(), rank)]]) if 0 < rank <= counts.sum() else -np.inf
