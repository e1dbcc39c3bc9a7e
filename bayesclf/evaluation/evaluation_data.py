"""The input of every metric: labels, weights and scores, with the information that determines their resampling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.labels import Labels, RowIndex, align_column
from ..data.survey import SurveyDesign
from ..data.survey_sample import SurveySample
from ..data.weights import Weighting, are_integers, is_sampling_weight
from ..exceptions import DataError, UnavailableError
from ..models.support import OutsideRows
from ..utils.arrays import Array, compute_stride, log_sum_exp, safe_divide, safe_log
from ..utils.formatting import format_count
from .resampling.resamplers import ClusterResampler, Resampler, WeightedCounts

MAX_DRAW_COUNT = 1000  # empirical: trades the Monte Carlo error of the limits against time
TRAINING_SUBSET_FRACTION = 0.999  # a sentinel: all rows are training rows, but not the full set with its weights
MIN_PROBABILITY = 1e-290  # near the underflow of float64; below it, the log probability is more accurate
_MAX_PROBABILITY = 1 - 1e-9  # above it, the other class's log probability is more accurate
_TIE_ULPS = 2**10  # probabilities are rounded to this many units in the last place, so that rounding breaks no tie
_MAX_CLUSTERED_DRAW_COUNT = 100  # bounds memory: each draw has a histogram for each cluster
_MAX_LOG_ODDS_TIE = 0.25  # empirical: trades the resolution of a ranking across folds against its base-rate bias


@dataclass(frozen=True)
class FoldInfo:
    """The origin of out-of-fold scores."""

    index: Array  # (row,): the fold that held the row out
    in_sample_scores: Array  # (row, class): from a fit that was trained on the row
    class_proportions: Array  # (row, class): in the training set of the row's fold
    held_out_fraction: float  # the mean fraction of the rows that is not in a fold's training set
    scheme: str  # for example, "5-fold cross-validation"
    selection: str | None = None  # the description of a stepwise search that each fold repeated

    def transform(self, function: Callable[[Array], Array]) -> "FoldInfo":
        """Apply `function` to both `(row, class)` arrays."""
        return replace(
            self, in_sample_scores=function(self.in_sample_scores), class_proportions=function(self.class_proportions)
        )


class RowIndexMap(NamedTuple):
    """The positions of the evaluated rows in the user's `X`, for aligning further columns with them."""

    rows: Array  # (row,); a position is repeated if its row is evaluated several times
    n_rows: int  # of `X`
    labels: pd.Index | None  # the index of `X`

    @classmethod
    def from_input(cls, X: Any, rows: Array | None) -> "RowIndexMap":
        """Map these `rows` of `X`, or all rows for None."""
        row_index = RowIndex.from_input(X)
        return cls(np.arange(row_index.n_rows) if rows is None else rows, row_index.n_rows, row_index.index)

    def align_column(self, column: Any, name: str) -> Any:
        """Check that `column`, the parameter `name`, matches `X`, and return its values at the evaluated rows."""
        return align_column(column, name, self.n_rows, self.labels).take(self.rows)


class EvaluatedSurvey(NamedTuple):
    """A survey design, with the sampling units of the evaluated rows."""

    design: SurveyDesign
    sample: SurveySample

    @property
    def has_only_weights(self) -> bool:
        """Whether the rows of `X` are independent, so that the design is equivalent to sampling weights."""
        return self.design == SurveyDesign(self.design.weights, subpopulation=self.design.subpopulation)

    def take(self, rows: Array) -> "EvaluatedSurvey":
        """Select `rows` as a subpopulation, which keeps the whole design."""
        return self._replace(sample=self.sample.take(rows))

    def count_units(self) -> tuple[int, int]:
        """Return the numbers of first-stage clusters and of strata that have rows; zeros for replicate weights."""
        if not self.sample.stages:
            return 0, 0
        stage = self.sample.stages[0]
        clusters = np.flatnonzero(np.bincount(stage.clusters))
        return len(clusters), len(np.unique(stage.strata[clusters]))

    def describe(self) -> str:
        """Return a phrase with the numbers of clusters, strata and replicate weights, or "" if there are none."""
        if (replicates := self.sample.replicates) is not None:
            return f"with {len(replicates.scales):,} replicate weights"
        cluster_count, stratum_count = self.count_units()
        clusters = "" if self.design.clusters is None else f"in {format_count(cluster_count, 'cluster')}"
        strata = f"in {stratum_count:,} {'stratum' if stratum_count == 1 else 'strata'}"
        return clusters if self.design.strata is None else f"{clusters} {strata}".strip()


@dataclass(frozen=True)
class EvaluationData:
    """Labelled rows with their scores. Of two classes, the second is the positive one."""

    classes: Array
    y: Array  # (row,): indices into `classes`
    weight: Array  # (row,); sampling weights are rescaled to sum to the effective sample size
    weighting: Weighting
    scores: Array  # (row, class)
    are_probabilities: bool = True
    draws: Array | None = None  # (row, class, draw), if the intervals include parameter uncertainty
    log_probabilities: Array | None = None  # (row, class), if some of `scores` have underflowed
    folds: FoldInfo | None = None
    training_fraction: float = 0.0  # the fraction of the rows that the classifier was fitted to
    variance_inflation: float = 1.0  # for the variation of a fit between training sets
    multiplicity: Array | float = 1.0  # (row,): the number of perfectly correlated copies of each row
    row_map: RowIndexMap | None = None  # None for Dask input
    groups: Array | None = None  # (row,): cluster codes
    survey: EvaluatedSurvey | None = None  # an alternative to `groups`
    is_single_group: bool = False  # whether these rows are a subset of clustered rows that has only one cluster
    outside: OutsideRows | None = None  # None if the training range is unknown
    known_groups: dict[str, Array] = field(default_factory=dict)  # by term: whether each row's group was in training

    @property
    def positive(self) -> Any:
        """The positive label of two classes."""
        return self.classes.tolist()[1]

    @property
    def has_sampling_weights(self) -> bool:
        """Whether `weight` contains sampling weights, rather than counts."""
        return self.weighting.reading == "sampling"

    @cached_property
    def resampler(self) -> Resampler:
        """The sampling design."""
        variance = self.variance_inflation * self.multiplicity * self.weighting.compute_variances(self.weight)
        rows, inflation = Resampler(self.weight, variance), self.variance_inflation
        if (survey := self.survey) is not None and self.row_map is not None:
            has_repeated_rows = np.bincount(self.row_map.rows).max() > 1
            if has_repeated_rows or not survey.has_only_weights:
                return ClusterResampler.from_survey(rows, survey.sample, self.y, inflation)
        return rows if self.groups is None else ClusterResampler.from_groups(rows, self.groups, self.y, inflation)

    @cached_property
    def class_weights(self) -> Array:
        """The `(class,)` total weights."""
        return np.bincount(self.y, self.weight, len(self.classes))

    @cached_property
    def effective_row_weights(self) -> Array:
        """The `(class,)` weights of one effective row."""
        return self.resampler.count_rows([self.y], len(self.classes)).effective_row_weight[0]

    @property
    def effective_class_sizes(self) -> Array:
        """The `(class,)` effective sample sizes."""
        return safe_divide(self.class_weights, self.effective_row_weights)

    @cached_property
    def ranking_folds(self) -> Array | None:
        """For two classes, each row's fold if the folds are large enough to rank rows within them, and otherwise None.

        Either there are at most 50 folds and all have both classes, or the mean fold has at least 10 rows and half of
        each class is in folds that have both. The numbers are empirical: they trade variance against base-rate bias.
        """
        if self.folds is None:
            return None
        _, fold = np.unique(self.folds.index, return_inverse=True)
        weight = np.bincount(2 * fold + self.y, self.weight, 2 * fold.max() + 2).reshape(-1, 2)  # (fold, class)
        is_stratified = weight.all() and len(weight) <= 50
        is_large = len(fold) >= 10 * len(weight) and (weight[weight.all(1)].sum(0) >= 0.5 * weight.sum(0)).all()
        return fold if is_stratified or is_large else None

    def check_probabilities(self, name: str) -> None:
        """Raise `UnavailableError`, naming the quantity `name`, if the scores are not probabilities."""
        if not self.are_probabilities:
            raise UnavailableError(f"{name} needs probabilities, but these are raw scores. Pass probabilities.")

    def iterate_scores(self) -> Iterator[Array]:
        """Yield the `(row, class)` scores of each posterior draw or, without `draws`, only `scores`."""
        return iter([self.scores] if self.draws is None else np.moveaxis(self.draws, 2, 0))

    def count_by_class(self, assign_bins: Callable[[Array], Array], bin_count: int) -> WeightedCounts:
        """Return `(draw, class, bin)` histograms of the bin indices `assign_bins(scores)`."""
        bins_by_draw = (self.y * bin_count + assign_bins(scores) for scores in self.iterate_scores())
        return self.resampler.count_rows(bins_by_draw, len(self.classes), bin_count)

    def count_between(self, edges: Array) -> WeightedCounts:
        """Return `(draw, 2, edge + 1)` histograms of the positive class's score, in bins closed on the left."""
        return self.count_by_class(lambda scores: np.searchsorted(edges, scores[:, 1], "right"), len(edges) + 1)

    def _compute_log_probabilities(self, scores: Array, index: Any = ...) -> Array:
        """Return `log(scores[index])`, from `log_probabilities` if they belong to these `scores`."""
        stored = self.log_probabilities if scores is self.scores else None
        return safe_log(scores[index]) if stored is None else stored[index]

    def compute_log_losses(self, scores: Array, y: Array) -> Array:
        """Return the `(row,)` negative log probabilities of the classes `y`, under one draw's `scores`."""
        self.check_probabilities("The log-loss")
        return 0.0 - self._compute_log_probabilities(scores, (np.arange(len(y)), y))  # 0.0 - 0.0 is not -0.0

    def compute_log_odds(self, scores: Array) -> Array:
        """Return the `(row,)` log-odds of the positive class, under one draw's `scores`."""
        return np.subtract(*self._compute_log_probabilities(scores).T[::-1])

    def compute_ranking_scores(self, scores: Array) -> Array:
        """Return `(row,)` values that order one draw's binary `scores`, even those that round to 0 or 1."""
        if not self.are_probabilities:
            return scores[:, 1]
        if self.folds is not None and self.ranking_folds is None:
            # Holding out a positive lowers its fold's base rate. Subtract that, and tie smaller differences.
            base_log_odds = np.diff(np.log(self.folds.class_proportions + 1e-9))[:, 0]
            tie_width = np.clip(np.ptp(base_log_odds), 1e-9, _MAX_LOG_ODDS_TIE)
            return np.rint((self.compute_log_odds(scores).clip(-1e9, 1e9) - base_log_odds) / tie_width)
        rounded = ((scores[:, 1].astype(float).view(np.int64) + _TIE_ULPS // 2) & -_TIE_ULPS).view(float)
        if MIN_PROBABILITY <= rounded.min() <= rounded.max() <= _MAX_PROBABILITY:
            return rounded
        log_negative, log_positive = np.maximum(self._compute_log_probabilities(scores), -1e300).T
        return np.select(
            [rounded > _MAX_PROBABILITY, rounded < MIN_PROBABILITY], [1 - log_negative, log_positive], rounded
        )

    def with_groups(self, groups: Array | None) -> "EvaluationData":
        """Cluster the rows by `groups`. A single group is treated as a population of independent rows."""
        if groups is None or groups.min() == groups.max():
            return replace(self, groups=None, is_single_group=self.is_single_group or groups is not None)
        return replace(self, groups=groups, draws=self._thin_draws())

    def with_survey(self, survey: EvaluatedSurvey | None) -> "EvaluationData":
        """Resample the rows according to any `survey` design, which has a sampling unit for each."""
        if survey is None:
            return self
        draws = self.draws if survey.has_only_weights else self._thin_draws()
        is_single_cluster = survey.design.clusters is not None and survey.count_units()[0] == 1
        return replace(self, survey=survey, draws=draws, is_single_group=is_single_cluster)

    def _thin_draws(self) -> Array | None:
        draws = self.draws
        return None if draws is None else draws[..., :: compute_stride(draws.shape[2], _MAX_CLUSTERED_DRAW_COUNT)]

    def take(self, rows: Array) -> "EvaluationData":
        """Return a subset of the rows, with sampling weights rescaled to the subset's effective sample size."""
        weight = self.weight[rows] / self.weighting.factor
        row_map = self.row_map and self.row_map._replace(rows=self.row_map.rows[rows])
        input_weight = np.bincount(np.unique(row_map.rows, return_inverse=True)[1], weight) if row_map else weight
        weighting = Weighting.from_sums(
            self.has_sampling_weights, len(input_weight), input_weight.sum(), float(input_weight @ input_weight)
        )
        subset = replace(
            self,
            y=self.y[rows],
            weight=weight * weighting.factor,
            weighting=weighting,
            scores=self.scores[rows],
            draws=_index_optional(self.draws, rows),
            log_probabilities=_index_optional(self.log_probabilities, rows),
            folds=self.folds and replace(self.folds.transform(lambda array: array[rows]), index=self.folds.index[rows]),
            multiplicity=np.broadcast_to(self.multiplicity, len(self.y))[rows],
            row_map=row_map,
            outside=self.outside and self.outside.take(rows),
            known_groups={name: is_known[rows] for name, is_known in self.known_groups.items()},
        )
        return subset.with_groups(_index_optional(self.groups, rows)).with_survey(
            self.survey and self.survey.take(rows)
        )

    def select_positive(self, class_index: int) -> "EvaluationData":
        """Return the binary problem of class `class_index` against the rest."""
        if len(self.classes) == 2:
            return self if class_index == 1 else self.reorder_classes([1, 0])
        label = self.classes.tolist()[class_index]
        return self.binarise(np.arange(len(self.classes)) == class_index, [f"not {label}", label])

    def split_one_vs_rest(self) -> list["EvaluationData"]:
        """Return `select_positive` for each of three or more classes, in time linear in the class count."""
        rest_sums: dict[int, tuple[Array, Array]] = {}  # by the id of an array, which the value keeps alive

        def convert(class_index: int, scores: Array, add_classes: Callable[..., Array]) -> Array:
            if id(scores) not in rest_sums:
                add = np.add if add_classes is np.sum else np.logaddexp
                rest_sums[id(scores)] = scores, _sum_other_classes(scores, add)
            return np.stack([rest_sums[id(scores)][1][class_index], scores[:, class_index]], axis=1)

        indicators = np.eye(len(self.classes), dtype=int)
        return [
            self._recode_classes(np.fromiter([f"not {label}", label], dtype=object), indicators[k], partial(convert, k))
            for k, label in enumerate(self.classes.tolist())
        ]

    def binarise(self, is_positive: Array, labels: list[Any]) -> "EvaluationData":
        """Merge the classes into two with these `labels`, according to the `(class,)` mask `is_positive`."""

        def convert(scores: Array, add_classes: Callable[..., Array]) -> Array:
            return np.stack([add_classes(scores[:, mask], axis=1) for mask in (~is_positive, is_positive)], axis=1)

        return self._recode_classes(np.fromiter(labels, dtype=object), is_positive.astype(int), convert)

    def reorder_classes(self, order: list[int]) -> "EvaluationData":
        """Return the same data with the classes `classes[order]`."""
        return self._recode_classes(self.classes[order], np.argsort(order), lambda scores, _: scores[:, order])

    def _recode_classes(self, classes: Array, codes: Array, convert: Callable[[Array, Any], Array]) -> "EvaluationData":
        """Map class k to `codes[k]`. `convert` maps a `(row, class, ...)` array, given the function that sums it."""
        log_probabilities = self.log_probabilities
        return replace(
            self,
            classes=classes,
            y=codes[self.y],
            scores=convert(self.scores, np.sum),
            draws=None if self.draws is None else convert(self.draws, np.sum),
            log_probabilities=None if log_probabilities is None else convert(log_probabilities, log_sum_exp),
            folds=self.folds and self.folds.transform(lambda array: convert(array, np.sum)),
        )


def _index_optional(array: Array | None, index: Any) -> Array | None:
    return None if array is None else array[index]


def _sum_other_classes(scores: Array, add: np.ufunc) -> Array:
    """Return `(class, row, ...)` sums over all other classes, as prefix plus suffix sums to avoid cancellation."""
    by_class = np.ascontiguousarray(scores.swapaxes(0, 1))
    prefix, suffix = add.accumulate(by_class), add.accumulate(by_class[::-1])[::-1]
    return np.concatenate([suffix[1:2], add(prefix[:-2], suffix[2:]), prefix[-2:-1]])


def get_sample_weight(labels: Labels) -> Array:
    """Return the `(row,)` weights of `labels`, which are ones by default."""
    return np.ones(len(labels.codes)) if labels.weight is None else labels.weight


def normalise_weights(weight: Array, weight_type: str) -> tuple[Array, Weighting]:
    """Resolve `weight_type`, and rescale sampling weights to sum to the effective sample size."""
    if not len(weight):
        raise DataError("There are no rows to evaluate: y is empty, or every weight is zero. Pass at least one row.")
    is_sampling = is_sampling_weight(weight_type, are_integers(weight))
    weighting = Weighting.from_sums(is_sampling, len(weight), weight.sum(), (weight**2).sum())
    return weight * weighting.factor, weighting
