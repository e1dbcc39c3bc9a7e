"""The evaluation of three or more classes, unordered or ordered."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from ...exceptions import UnavailableError
from ...utils.arrays import Array, safe_divide
from ...utils.parallel import parallel_map
from ...utils.progress import with_progress
from ..estimates import UNDEFINED, Estimate
from ..metrics.ranking import compute_auc, compute_auc_influence
from ..metrics.scores import compute_ranked_probability_losses, estimate_mean_loss
from .base import Evaluation
from .binary import BinaryEvaluation


class MulticlassEvaluation(Evaluation):
    """The metrics of three or more classes. The predicted class is the most probable one.

    The members of `BinaryEvaluation` raise `UnavailableError`; they are available through `per_class`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> result = bc.evaluate_scores(["a", "b", "c"], [[0.6, 0.3, 0.1], [0.5, 0.4, 0.1], [0.2, 0.2, 0.6]])
    >>> result.auc.estimate, result.per_class["b"].sensitivity.estimate
    (1.0, 0.0)
    """

    _task = "multiclass"

    @override
    def describe_target(self) -> str:
        return f"{len(self.classes)} classes, with the AUC averaged over each class against the rest"

    @cached_property
    def per_class(self) -> dict[Any, BinaryEvaluation]:
        """The one-vs-rest evaluation of each label."""
        return {
            data.positive: BinaryEvaluation(data, self.bootstrap, self.threshold)
            for data in self.data.split_one_vs_rest()
        }

    @cached_property
    @with_progress("Resampling")
    def auc(self) -> Estimate:
        """The unweighted mean of the one-vs-rest AUCs of the classes that have rows.

        With d the distances from the K AUCs to their lower or upper limits, the mean's distance is `sqrt(d' R d) / K`
        (Zou and Donner, 2008). The correlation matrix R comes from the shared rows and posterior draws.
        """
        evaluations = [evaluation for evaluation in self.per_class.values() if evaluation.counts.all()]
        if not evaluations:
            return UNDEFINED
        data, class_count = self.data, len(evaluations)

        def evaluate_class(evaluation: BinaryEvaluation) -> tuple[list[float], Array, list[float]]:
            # A temporary copy, so that its replicates are not kept in memory.
            evaluation = replace(evaluation, bootstrap=replace(self.bootstrap, averaged_interval_count=class_count))
            auc_with_limits = list(vars(evaluation.auc).values())
            return auc_with_limits, compute_auc_influence(evaluation.data), evaluation._binned_ranking[1][compute_auc]

        aucs, influences, aucs_by_draw = map(np.array, zip(*parallel_map(evaluate_class, evaluations), strict=True))
        covariance = np.zeros((class_count, class_count))
        if self.bootstrap.resamples_rows:
            covariance += data.resampler.compute_covariance(influences) / data.weight.sum() ** 2
        if data.draws is not None:
            covariance += np.cov(aucs_by_draw)
        std = np.sqrt(covariance.diagonal())
        correlation = safe_divide(covariance, std * std[:, None])
        np.fill_diagonal(correlation, 1)
        distances = (aucs[:, 1:] - aucs[:, :1]).T  # (lower or upper, class)
        below, above = np.sqrt(np.maximum(np.vecdot(distances @ correlation, distances), 0)) / class_count
        mean = float(aucs[:, 0].mean())
        return Estimate(mean, mean - float(below), mean + float(above))

    @with_progress("Resampling")
    def per_class_summary(self) -> pd.DataFrame:
        """Return the `summary` of each evaluation in `per_class`, as one DataFrame indexed by class and metric."""
        return pd.concat({label: evaluation.summary() for label, evaluation in self.per_class.items()}, names=["class"])

    @override
    def __getattr__(self, name: str) -> Any:
        if name in set(dir(BinaryEvaluation)) - set(dir(Evaluation)) and not name.startswith("_"):
            raise UnavailableError(f"{name} is for one class against the rest. Use .per_class[label].{name}.")
        return super().__getattr__(name)


class OrdinalEvaluation(MulticlassEvaluation):
    """The metrics of an `OrdinalRegression`. Its `classes`, and the rows of its tables, are in ascending order.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = [[x] for x in range(9)], [1, 1, 2, 1, 2, 3, 2, 3, 3]
    >>> classifier = bc.OrdinalRegression(order=[1, 2, 3], inference="classical").fit(X, y)
    >>> bc.evaluate(classifier, X, y).at_least[3].positive
    'at least 3'
    """

    _task = "ordinal"

    @cached_property
    @with_progress("Resampling")
    def ranked_probability_score(self) -> Estimate:
        """The Brier score of the event "at most this level", averaged over all levels but the highest."""
        return estimate_mean_loss(self.data, self.bootstrap, compute_ranked_probability_losses)

    @cached_property
    def at_least(self) -> dict[Any, BinaryEvaluation]:
        """For each label but the lowest, the evaluation of the event "at least this level"."""
        problems = {
            label: self.data.binarise(np.arange(len(self.classes)) >= rank, [f"below {label}", f"at least {label}"])
            for rank, label in enumerate(self.classes.tolist()[1:], start=1)
        }
        return {label: BinaryEvaluation(data, self.bootstrap, self.threshold) for label, data in problems.items()}
