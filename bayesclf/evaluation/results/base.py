"""The members that evaluations have for any number of classes."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd

from ...charts.primitives import draw_confusion_matrix
from ...charts.style import Axes
from ...data.decisions import build_cost_matrix, decide_classes
from ...data.weights import Weighting
from ...exceptions import UnavailableError
from ...utils.arrays import Array
from ...utils.formatting import TableReprMixin
from ...utils.progress import ProgressMode, with_progress
from ..estimates import Estimate
from ..evaluation_data import EvaluationData
from ..metrics.registry import CUSTOM_METRICS, Metric, MetricTable, get_metric, list_metrics
from ..metrics.scores import compute_brier_losses, estimate_mean_cost, estimate_mean_loss
from ..resampling.bootstrap import Bootstrap
from ..resampling.resamplers import ClusterResampler

_MIN_RELIABLE_COUNT = 10  # a rule of thumb for the effective rows of a class, and for the effective groups


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(TableReprMixin):
    """The base class of the results of `evaluate` and `evaluate_scores`.

    Each metric is an `Estimate` that is computed on first access. A metric that needs probabilities raises
    `UnavailableError` for raw scores. Metrics added by `register_metric` are attributes too.

    Attributes
    ----------
    threshold : float
        With two classes, a row is predicted positive if its probability is at least this value.

    Examples
    --------
    >>> import bayesclf as bc
    >>> result = bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> result.accuracy.estimate
    0.75
    >>> result.confusion.to_numpy().tolist()
    [[2, 0], [1, 1]]
    """

    data: EvaluationData
    bootstrap: Bootstrap
    threshold: float
    _metric_cache: dict[str, tuple[Metric, Estimate]] = field(default_factory=dict, init=False)
    _task: ClassVar[str]  # the value of `Metric.tasks` that selects this class

    @cached_property
    @abstractmethod
    def auc(self) -> Estimate:
        """The area under the ROC curve."""

    @abstractmethod
    def describe_target(self) -> str:
        """Return the clause of `heading` that describes the classes."""

    @property
    def classes(self) -> Array:
        """The `(class,)` labels. Of two, the second is the positive one."""
        return self.data.classes

    @property
    def counts(self) -> Array:
        """The `(class,)` total weights. Sampling weights are rescaled to sum to the effective sample size."""
        return self.data.class_weights

    @property
    def prob(self) -> float:
        """The probability of each credible interval and band."""
        return self.bootstrap.prob

    @property
    def uncertainty(self) -> str:
        """The source of uncertainty in the intervals: "test", "parameters" or "both"."""
        return self.bootstrap.uncertainty

    @property
    def progress(self) -> ProgressMode:
        """Whether slow members show a progress bar: "auto", or False if the classifier has `progress=False`."""
        return False if self.bootstrap.is_quiet else "auto"

    @property
    def weighting(self) -> Weighting:
        """The type of the sample weights, the row count and the effective sample size."""
        return self.data.weighting

    def list_metrics(self, table: MetricTable = "summary") -> list[Metric]:
        """Return the built-in and user-defined metrics that this evaluation has.

        Parameters
        ----------
        table : {"summary", "key_metrics", "subgroups", "calibration"}, default="summary"
            "summary" selects all metrics, and the others those of one table of the report.

        Returns
        -------
        list of Metric
            In the table's order.
        """
        return list_metrics(self._task, self.data.are_probabilities, table)

    @with_progress("Resampling")
    def estimate_metric(self, name: str) -> Estimate:
        """Return a metric by its name.

        Parameters
        ----------
        name : str
            A row label of `summary`.

        Returns
        -------
        Estimate

        Raises
        ------
        ValueError
            If no metric has this name.
        UnavailableError
            If the metric is not defined for these classes, or for raw scores.
        """
        metric = get_metric(name)
        if metric not in self.list_metrics():
            raise UnavailableError(
                f"{name} has tasks={metric.tasks!r} and requires_probabilities={metric.requires_probabilities}, but "
                f"this evaluation is {self._task}{'' if self.data.are_probabilities else ', with raw scores'}."
            )
        if name not in self._metric_cache or self._metric_cache[name][0] is not metric:
            self._metric_cache[name] = metric, metric.estimate(self)
        return self._metric_cache[name][1]

    def __getattr__(self, name: str) -> Any:
        # Python also calls this after a property raises UnavailableError. The second lookup raises that error again.
        return self.estimate_metric(name) if name in CUSTOM_METRICS else object.__getattribute__(self, name)

    @with_progress("Resampling")
    def summary(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each metric, and the columns `estimate`, `lower` and `upper`."""
        rows = {metric.name: vars(self.estimate_metric(metric.name)) for metric in self.list_metrics()}
        return pd.DataFrame(rows).T.rename_axis("metric")

    def predict_classes(self, probabilities: Array) -> Array:
        """Return `(row,)` indices into `classes` for `(row, class)` probabilities, by `threshold` or else by argmax."""
        self.data.check_probabilities("A metric at a threshold")
        is_binary = len(self.classes) == 2
        return decide_classes(probabilities, 1, self.threshold) if is_binary else decide_classes(probabilities, None)

    @property
    def confusion(self) -> pd.DataFrame:
        """The weighted confusion matrix, with the true classes in rows and the predicted ones in columns."""
        counts = replace(self.data, draws=None).count_by_class(self.predict_classes, len(self.classes))
        matrix = counts.weight[0] / self.weighting.factor
        axes = pd.Index(self.classes, name="truth"), pd.Index(self.classes, name="predicted")
        return pd.DataFrame(matrix if (matrix % 1).any() else matrix.astype(int), *axes)

    def plot_confusion(self, ax: Axes | None = None) -> Axes:
        """Plot the confusion matrix on `ax`, by default of a new figure, and return the axes."""
        title = f"Confusion matrix at threshold {self.threshold:g}" if len(self.classes) == 2 else "Confusion matrix"
        return draw_confusion_matrix(ax, self.confusion.to_numpy(), self.classes.tolist(), title)

    @cached_property
    def accuracy(self) -> Estimate:
        """The fraction of the rows that are classified correctly."""
        errors_by_draw = (self.predict_classes(scores) != self.data.y for scores in self.data.iterate_scores())
        return self.bootstrap.estimate_proportion(self.data.resampler.count_rows(errors_by_draw, 2))

    @cached_property
    @with_progress("Resampling")
    def log_loss(self) -> Estimate:
        """The mean negative natural logarithm of the true class's probability, without clipping."""
        return estimate_mean_loss(self.data, self.bootstrap, self.data.compute_log_losses)

    @property
    def total_log_loss(self) -> Estimate:
        """The log-loss multiplied by the total weight of the rows."""
        return Estimate(*(value * self.weighting.total for value in vars(self.log_loss).values()))

    @cached_property
    def impossible_rows(self) -> int:
        """The number of rows whose true class has probability 0. Any such row makes the log-loss infinite."""
        data = self.data
        is_infinite = np.any([np.isinf(data.compute_log_losses(scores, data.y)) for scores in data.iterate_scores()], 0)
        return self._count_rows(is_infinite)

    @property
    def outside_rows(self) -> int | None:
        """The number of rows that `check_support` marks as outside the training range; None if that is unknown."""
        return None if self.data.outside is None else self._count_rows(self.data.outside.is_outside)

    def _count_rows(self, mask: Array) -> int:
        return int(mask.sum() if self.data.has_sampling_weights else np.ceil(self.data.weight @ mask))

    @cached_property
    @with_progress("Resampling")
    def brier(self) -> Estimate:
        """The mean squared error of the positive class's probability; with more classes, summed over the classes."""
        self.data.check_probabilities("brier")
        return estimate_mean_loss(self.data, self.bootstrap, compute_brier_losses)

    def _build_cost_matrix(self, costs: Any) -> Array:
        return build_cost_matrix(costs, self.classes, self.data.row_map.align_column if self.data.row_map else None)

    @with_progress("Resampling")
    def expected_cost(self, costs: Any) -> Estimate:
        """Return the mean cost per row of the decisions of `predict(costs=costs)`.

        Parameters
        ----------
        costs : mapping, DataFrame or array-like of shape (class, class)
            `{label: cost of missing it}`, `{(truth, predicted): cost}`, or a matrix with the true classes in rows.
            In a mapping, an omitted error costs 1, and a cost may be a column with a value for each row.

        Returns
        -------
        Estimate

        Raises
        ------
        DataError
            If `costs` has an unknown label, the wrong shape, or a value that is not finite.
        UnavailableError
            If the scores are not probabilities.

        Examples
        --------
        >>> import bayesclf as bc
        >>> bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).expected_cost({1: 3}).estimate
        0.25
        """
        self.data.check_probabilities("expected_cost")
        matrix, positive_index = self._build_cost_matrix(costs), 1 if len(self.classes) == 2 else None
        return estimate_mean_cost(
            self.data, self.bootstrap, matrix, lambda scores: decide_classes(scores, positive_index, costs=matrix)
        )

    @property
    def _known_group_fractions(self) -> dict[str, float]:
        """By group term, the fraction of held-out rows whose group was in the training set, if it is above 0."""
        known_groups = {} if self.bootstrap.is_training else self.data.known_groups
        return {name: mask.mean() for name, mask in known_groups.items() if mask.any()}

    @property
    def notes(self) -> list[str]:
        """The caveats that apply to this result, which its printed form includes."""
        return [note for applies, note in self._list_note_conditions() if applies]

    def _list_note_conditions(self) -> list[tuple[Any, str]]:
        """Return each possible note, preceded by a value that is true if the note applies."""
        data, group_terms = self.data, list(self._known_group_fractions)
        training_rows = "these" if self.bootstrap.is_training else f"about {data.training_fraction:.0%} of these"
        impossible_rows = self.impossible_rows if data.are_probabilities else 0
        absent_labels = self.classes[self.counts == 0].tolist()
        min_class_size = (data.effective_class_sizes * data.variance_inflation)[self.counts > 0].min()
        dof = data.resampler.degrees_of_freedom if isinstance(data.resampler, ClusterResampler) else np.inf
        selection = data.folds and data.folds.selection
        return [
            (
                data.training_fraction,
                f"The classifier was fitted to {training_rows} rows, so the metrics are optimistically biased. For its "
                "performance on new rows, pass test rows or cv=5.",
            ),
            (
                group_terms,
                f"The model has an effect for each group of {' and '.join(group_terms)}, and rows were scored by a fit "
                "that was trained on their group. For its performance in new groups, pass such groups as test rows, "
                "or use cv with groups=.",
            ),
            (
                data.outside and data.outside.is_significant,
                f"{self.outside_rows or 0:,} row(s) have a value outside the range that the classifier was fitted to, "
                "more or further than chance explains. Their predictions are extrapolations; check_support lists them.",
            ),
            (data.is_single_group, "These rows are all in one group, so the intervals are for that group alone."),
            (self.auc.upper < 0.5, "The AUC is credibly under 0.5. Check that the scores are not for the other class."),
            (not data.are_probabilities, "The scores are not probabilities, so only ranking metrics are given."),
            (
                impossible_rows,
                f"The log-loss is infinite: {impossible_rows:,} row(s) gave the true class probability 0.",
            ),
            (
                data.are_probabilities and not impossible_rows and np.isinf(self.log_loss.upper),
                "The log-loss has no upper limit: some probabilities are exactly 0, and one row of such a class would "
                "make it infinite.",
            ),
            (
                absent_labels,
                f"No row has the label {', '.join(map(repr, absent_labels))}, so metrics that need it are undefined.",
            ),
            (
                self.bootstrap.resamples_rows and min_class_size < _MIN_RELIABLE_COUNT,
                f"A class has only {min_class_size:.3g} row(s), so the intervals are wide and approximate.",
            ),
            (
                data.groups is not None and dof + 1 < _MIN_RELIABLE_COUNT,
                f"The effective number of groups is only {dof + 1:.2g}, so the intervals are approximate.",
            ),
            (
                data.survey and dof + 1 < _MIN_RELIABLE_COUNT and not data.is_single_group,
                f"The design has only {dof:.2g} effective degrees of freedom, so the intervals are approximate.",
            ),
            (selection, f"Each fold repeated the {selection}."),
            (
                not self.bootstrap.resamples_rows,
                "These intervals are conditional on these rows. For the population, use uncertainty='test' or 'both'.",
            ),
        ]

    def describe_rows(self, noun: str = "rows") -> str:
        """Describe the number of evaluated rows, and their overlap with the training rows and groups.

        Parameters
        ----------
        noun : str, default="rows"
            The name for rows that are neither training rows nor cross-validated, such as "test rows".

        Returns
        -------
        str
        """
        data, clauses = self.data, []
        if data.folds is not None:
            noun, clauses = "rows", [f"by {data.folds.scheme}"]
        elif self.bootstrap.is_training:
            noun = "training rows"
        elif data.training_fraction:
            noun, clauses = "rows", [f"about {data.training_fraction:.0%} of them training rows"]
        clauses += [
            f"{'all' if fraction == 1 else f'{np.clip(fraction, 0.01, 0.99):.0%}'} in known groups of {name}"
            for name, fraction in self._known_group_fractions.items()
        ]
        if data.outside is not None and self.outside_rows:
            qualifier = "" if data.outside.is_significant else " (consistent with chance)"
            clauses.append(f"{self.outside_rows:,} outside the fitted range{qualifier}")
        groups = "" if data.groups is None else f" in {len(np.unique(data.groups)):,} groups"
        survey = [data.survey.describe()] if data.survey else []
        return ", ".join(filter(None, [self.weighting.describe(noun) + groups, *survey, *clauses]))

    @property
    def heading(self) -> str:
        """Two lines that describe the evaluated rows and the meaning of the intervals."""
        return (
            f"{self.describe_rows()}; {self.describe_target()}\n"
            f"{100 * self.prob:g}% credible intervals, showing {self.bootstrap.caption}"
        )

    @override
    @with_progress("Resampling")
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        return self.heading, self.summary().rename_axis(None), self.notes
