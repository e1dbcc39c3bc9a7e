"""The list of metrics, which `summary`, subgroups, `compare` and the report all read."""

from collections.abc import Collection
from typing import Any, Literal, override

import numpy as np

from ...utils.arrays import Array
from ...utils.validation import check_choice
from ..estimates import Estimate
from ..resampling.bootstrap import Replicates

MetricTable = Literal["summary", "key_metrics", "subgroups", "calibration"]


class Metric:
    """The base class of a user-defined metric.

    A subclass sets `name` and `label`, and implements `compute`. After `register_metric`, every evaluation has the
    metric as an attribute, and lists it with its interval in `summary`, in subgroups and in the report.

    Attributes
    ----------
    name : str
        The row label in `summary`, and the attribute name. If evaluations already have that attribute, such as `roc`,
        it is unchanged, and `estimate_metric(name)` returns the metric.
    label : str
        The name in the report.
    tasks : collection of {"binary", "multiclass", "ordinal"}, default=("binary",)
        The evaluations that have the metric. Those in `per_class` and `at_least` are binary.
    higher_is_better : bool or None, default=True
        None if neither direction is better, in which case `compare` cannot rank by the metric.
    requires_probabilities : bool, default=True
        Whether the metric is undefined for raw scores.
    bounds : tuple of two floats, default=(-inf, inf)
        The least and the greatest possible value, to which `cv="bootstrap"` limits its corrected figures.
    replicate_count : int, default=1000
        The number of bootstrap replicates. Each one calls `compute`.

    Notes
    -----
    The interval is the percentile interval of the Bayesian bootstrap, which follows `groups`, `sample_weight` and
    `uncertainty`. Unlike those of the built-in metrics it has no pseudo-observation, so it is too short if a class has
    few rows or the metric is near a bound. With `cv`, `compute` receives the pooled out-of-fold predictions.

    Examples
    --------
    >>> import bayesclf as bc
    >>> class PositiveRate(bc.Metric):
    ...     name, label = "positive_rate", "Predicted positive rate"
    ...
    ...     def compute(self, y_true, y_pred, scores, sample_weight):
    ...         return sample_weight @ y_pred / sample_weight.sum()
    >>> bc.register_metric(PositiveRate())
    >>> bc.evaluate_scores([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.8]).positive_rate.estimate
    0.75
    >>> bc.unregister_metric("positive_rate")
    """

    name: str
    label: str
    tasks: Collection[str] = ("binary",)
    higher_is_better: bool | None = True
    requires_probabilities: bool = True
    bounds: tuple[float, float] = (-np.inf, np.inf)
    replicate_count = 1000

    def compute(self, y_true: Array, y_pred: Array | None, scores: Array, sample_weight: Array) -> float:
        """Return the metric's value for one set of row weights. The arguments must not be modified.

        Parameters
        ----------
        y_true : ndarray of shape (row,)
            The index of each row's class in the evaluation's `classes`. Of two classes, 1 is the positive one.
        y_pred : ndarray of shape (row,) or None
            The index of the class that is predicted at the evaluation's `threshold`. None for raw scores.
        scores : ndarray of shape (row, class)
            The predicted probabilities, or raw scores.
        sample_weight : ndarray of shape (row,)
            The observed or the resampled weights. The value must depend on the rows only through weighted sums or
            ratios, since a row of weight 2 represents two rows.

        Returns
        -------
        float
            NaN if the metric is undefined.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement compute().")

    def estimate(self, evaluation: Any) -> Estimate:
        """Return the metric with its interval for an `Evaluation`. A subclass need not override this."""
        data, bootstrap = evaluation.data, evaluation.bootstrap
        arguments_by_draw = [
            (data.y, evaluation.predict_classes(scores) if data.are_probabilities else None, scores)
            for scores in data.iterate_scores()
        ]
        values = replicates = np.array([self.compute(*arguments, data.weight) for arguments in arguments_by_draw])
        if bootstrap.resamples_rows:
            replicates = bootstrap.resample_statistic(
                data.resampler,
                lambda draw, weight: self.compute(*arguments_by_draw[draw], weight),
                values,
                self.replicate_count,
            )
        return bootstrap.make_estimate(values.mean(), Replicates(replicates, replicates))


class _BuiltinMetric(Metric):
    """A metric whose function is the attribute `name` of the evaluation classes, which has a specialised interval."""

    bounds = (0, 1)

    def __init__(self, name: str, label: str, **attributes: Any) -> None:
        vars(self).update(attributes, name=name, label=label)

    @override
    def estimate(self, evaluation: Any) -> Estimate:
        return getattr(evaluation, self.name)


_ALL_TASKS = ("binary", "multiclass", "ordinal")
_BUILTIN_METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in [
        _BuiltinMetric("auc", "AUC", tasks=_ALL_TASKS, requires_probabilities=False),
        _BuiltinMetric("average_precision", "Average precision", requires_probabilities=False),
        _BuiltinMetric("log_loss", "Log-loss", tasks=_ALL_TASKS, higher_is_better=False, bounds=(0, np.inf)),
        _BuiltinMetric("brier", "Brier score", tasks=_ALL_TASKS, higher_is_better=False, bounds=(0, 2)),
        _BuiltinMetric("accuracy", "Accuracy", tasks=_ALL_TASKS),
        _BuiltinMetric("sensitivity", "Sensitivity"),
        _BuiltinMetric("specificity", "Specificity"),
        _BuiltinMetric("precision", "Precision"),
        _BuiltinMetric("false_positive_rate", "False positive rate", higher_is_better=False),
        _BuiltinMetric("false_negative_rate", "False negative rate", higher_is_better=False),
        _BuiltinMetric("calibration_slope", "Calibration slope", higher_is_better=None, bounds=Metric.bounds),
        _BuiltinMetric("calibration_intercept", "Calibration intercept", higher_is_better=None, bounds=Metric.bounds),
        _BuiltinMetric("observed_expected", "Observed / expected", higher_is_better=None, bounds=(0, np.inf)),
        _BuiltinMetric(
            "ranked_probability_score", "Ranked probability score", tasks=["ordinal"], higher_is_better=False
        ),
    ]
}
_BUILTIN_NAMES_BY_TABLE = {
    "summary": list(_BUILTIN_METRICS),
    "key_metrics": ["auc", "calibration_slope", "observed_expected", "ranked_probability_score", "brier", "log_loss"],
    "subgroups": ["auc", "calibration_slope", "observed_expected", "brier", "sensitivity", "specificity"],
    "calibration": ["calibration_slope", "calibration_intercept", "observed_expected"],
}
CUSTOM_METRICS: dict[str, Metric] = {}


def register_metric(metric: Metric) -> None:
    """Add a metric to all evaluations in this process, including existing ones, until `unregister_metric`.

    Parameters
    ----------
    metric : Metric
        An instance of a subclass; see `Metric` for an example. It replaces a user-defined metric of the same name.

    Raises
    ------
    TypeError
        If `metric` is not an instance of `Metric`.
    ValueError
        If its `name` is that of a built-in metric, or its `tasks` has an unknown value.
    """
    if not isinstance(metric, Metric):
        raise TypeError(f"metric={metric!r} is not an instance of bayesclf.Metric. Pass an instance of a subclass.")
    if metric.name in _BUILTIN_METRICS or not set(metric.tasks) <= set(_ALL_TASKS):
        raise ValueError(
            f"The metric {metric.label!r} has name={metric.name!r} and tasks={metric.tasks!r}. Use a name that no "
            f"built-in metric has, and a list of tasks from {_ALL_TASKS}."
        )
    CUSTOM_METRICS[metric.name] = metric


def unregister_metric(name: str) -> None:
    """Undo `register_metric`; see `Metric` for an example.

    Parameters
    ----------
    name : str
        The `name` of a user-defined metric.

    Raises
    ------
    KeyError
        If no user-defined metric has this name.
    """
    del CUSTOM_METRICS[name]


def get_metric(name: str) -> Metric:
    """Return the built-in or user-defined metric of this `name`, or raise `ValueError`."""
    check_choice("metric", name, [*CUSTOM_METRICS, *_BUILTIN_METRICS])
    return _BUILTIN_METRICS.get(name) or CUSTOM_METRICS[name]


def list_metrics(task: str, has_probabilities: bool, table: MetricTable) -> list[Metric]:
    """Return the metrics of `table` that apply to `task`. User-defined ones end every table but "calibration"."""
    metrics = map(get_metric, [*_BUILTIN_NAMES_BY_TABLE[table], *([] if table == "calibration" else CUSTOM_METRICS)])
    return [
        metric
        for metric in metrics
        if task in metric.tasks and (has_probabilities or not metric.requires_probabilities)
    ]
