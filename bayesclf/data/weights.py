"""Validation of sample weights, and their two types: frequency counts and sampling weights."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import DataError
from ..utils.arrays import Array, group_identical_rows
from ..utils.formatting import format_values
from .table import format_row_location

WEIGHT_TYPES = ("auto", "counts", "sampling")
_MAX_WEIGHT = 1e100  # with its reciprocal, keeps sums of squared weights within the range of float64

# Empirical: these separate rounded survey weights, which are bounded away from 0, from frequency tables, which are
# short or have sparse cells.
_MIN_SURVEY_ROWS = 100
_MAX_SMALL_WEIGHT = 5
_MIN_SMALL_FRACTION = 0.05
# A frequency table without sparse cells has each combination of features once for each class, so at most half of its
# rows have distinct features. That identifies a short survey, if its weights are too large to be a few repeats.
_MIN_DISTINCT_FRACTION = 2 / 3
_MIN_SHORT_SURVEY_ROWS, _MIN_SHORT_SURVEY_MEAN = 20, 20


@dataclass(frozen=True)
class Weighting:
    """The type of the sample weights of a fit or an evaluation, and the sample size that they imply.

    Attributes
    ----------
    reading : {"counts", "sampling"} or None
        The weight type. None if there are no weights.
    rows : int
        The number of rows with a positive weight.
    effective_rows : float
        The sum of the weights for counts. For sampling weights w, Kish's effective sample size sum(w)² / sum(w²).
    total : float
        The sum of the weights as they were passed.

    Examples
    --------
    >>> import bayesclf as bc
    >>> clf = bc.LDA(inference="map").fit([[0], [1], [2], [3]], [0, 0, 1, 1], sample_weight=[1, 2, 3, 4])
    >>> clf.weighting_
    Weighting(reading='counts', rows=4, effective_rows=10.0, total=10.0)
    """

    reading: str | None
    rows: int
    effective_rows: float
    total: float

    @classmethod
    def from_sums(cls, is_sampling: bool, row_count: int, weight_sum: float, squared_weight_sum: float) -> Weighting:
        """Return the weighting of `row_count` rows, given the sums of their weights and of their squared weights."""
        if is_sampling and row_count:
            return cls("sampling", row_count, float(weight_sum**2 / squared_weight_sum), float(weight_sum))
        is_unweighted = weight_sum == row_count == squared_weight_sum
        return cls(None if is_unweighted else "counts", row_count, float(weight_sum), float(weight_sum))

    @property
    def factor(self) -> float:
        """The multiplier that makes the weights sum to `effective_rows`."""
        return self.effective_rows / self.total if self.total else 1.0

    def compute_variances(self, weight: Array) -> Array:
        """Return the variance of each `weight` under Poisson resampling: w² for sampling weights, and w for counts."""
        return weight**2 if self.reading == "sampling" else weight

    def describe(self, noun: str = "rows") -> str:
        """Format the sample size and the weight type as a phrase about `noun`."""
        if self.reading == "sampling":
            return f"{self.rows:,} {noun} with sampling weights, effectively {self.effective_rows:,.0f}"
        sample_size = f"{self.effective_rows:,.10g} {noun}"
        return sample_size if self.reading is None else f"{sample_size}, from {self.rows:,} whose weights are counts"

    def describe_size(self) -> str:
        """Format the row count and the sample size that the weights imply."""
        if self.reading == "sampling":
            return f"{self.rows:,} rows, effective sample size {self.effective_rows:,.0f}"
        return f"{self.rows:,} rows, sample size {self.effective_rows:,.10g}"


def are_integers(weight: Array | None) -> bool:
    """Return whether every `weight` is an integer, up to a relative rounding error of 1e-12. None means all 1."""
    return weight is None or bool((np.abs(weight - np.rint(weight)) <= 1e-12 * weight).all())


def is_sampling_weight(weight_type: str, has_integer_weights: bool) -> bool:
    """Return whether weights are sampling weights, given the `weights` parameter of the estimator."""
    return weight_type == "sampling" or (weight_type == "auto" and not has_integer_weights)


def validate_weights(values: Any, subject: str) -> Array:
    """Return a column of weights or counts as a new float64 array, with NaN for missing values.

    Raise a `DataError` that names `subject` for a value that is negative, infinite or not a number.
    """
    weight = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    is_invalid = (weight < 0) | np.isinf(weight) | (np.isnan(weight) & np.asarray(pd.notna(values)))
    if is_invalid.any():
        raise DataError(
            f"{subject} contains {format_values(np.asarray(values)[is_invalid][:1].tolist())} in "
            f"{format_row_location(is_invalid, None)}. Each weight or count must be a finite number of at least 0."
        )
    if (maximum := np.fmax.reduce(weight, initial=0)) and not 1 / _MAX_WEIGHT < maximum < _MAX_WEIGHT:
        raise DataError(
            f"The largest value of {subject} is {maximum:g}, but must be between {1 / _MAX_WEIGHT:g} and "
            f"{_MAX_WEIGHT:g}. Rescale the weights."
        )
    return weight


@dataclass(frozen=True)
class CountEvidence:
    """Sums that show whether `sample_weight` and a DataFrame `y` are plausible as counts.

    They are additive, so batches give the same decision as the full data.
    """

    weighted_rows: int = 0  # with a positive weight
    total_weight: float = 0.0
    small_weights: int = 0  # at most `_MAX_SMALL_WEIGHT`
    fractional_batches: int = 0  # with a weight that is not an integer
    multilabel_rows: int = 0  # of `y`, whose sum is not 1
    non_indicator_values: int = 0  # of `y`, other than 0 and 1

    @classmethod
    def from_values(cls, weight: Array | None, counts: Array | None = None) -> CountEvidence:
        """Summarise the positive weights and the `(row, class)` counts of the rows that are used."""
        weight = np.empty(0) if weight is None else weight
        counts = np.empty((0, 0)) if counts is None else counts
        return cls(
            weighted_rows=len(weight),
            total_weight=float(weight.sum()),
            small_weights=int(np.count_nonzero(weight < _MAX_SMALL_WEIGHT + 0.5)),
            fractional_batches=int(not are_integers(weight)),
            multilabel_rows=int(np.count_nonzero(counts.sum(1) != 1)),
            non_indicator_values=int(np.count_nonzero((counts != 0) & (counts != 1))),
        )

    def __add__(self, other: CountEvidence) -> CountEvidence:
        """Return the evidence of both batches."""
        return CountEvidence(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def _is_short_survey(self, features: Sequence[Any]) -> bool:
        if not (features and _MIN_SHORT_SURVEY_ROWS <= self.weighted_rows < _MIN_SURVEY_ROWS):
            return False
        has_distinct_rows = len(group_identical_rows(*features)[0]) > _MIN_DISTINCT_FRACTION * self.weighted_rows
        return has_distinct_rows and self.total_weight >= _MIN_SHORT_SURVEY_MEAN * self.weighted_rows

    def check(self, weight_type: str, features: Sequence[Any] = ()) -> None:
        """Raise `DataError` if the input is ambiguous under this value of the `weights` parameter.

        `features` has the feature matrices of all rows, if they are available.
        """
        if weight_type != "counts" and self.multilabel_rows and not self.non_indicator_values:
            raise DataError(
                f"y has only 0 and 1 in its columns, and {self.multilabel_rows:,} of its rows do not sum to 1, so it "
                "appears to be multilabel. Fit one classifier for each column, as MultiOutputClassifier does. If "
                "the columns are the counts of mutually exclusive classes, set weights='counts'."
            )
        has_survey_rows = self.weighted_rows >= _MIN_SURVEY_ROWS or self._is_short_survey(features)
        has_few_small_weights = self.small_weights < _MIN_SMALL_FRACTION * self.weighted_rows
        if weight_type == "auto" and has_survey_rows and not self.fractional_batches and has_few_small_weights:
            raise DataError(
                f"sample_weight is ambiguous under weights='auto': its {self.weighted_rows:,} values are integers, but "
                f"their mean is {self.total_weight / self.weighted_rows:,.0f} and only {self.small_weights:,} are at "
                f"most {_MAX_SMALL_WEIGHT}, as with rounded survey weights. Set weights='sampling' for survey weights, "
                f"or weights='counts' if the rows represent {self.total_weight:,.0f} observations."
            )
