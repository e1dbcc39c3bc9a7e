"""The refits of `evaluate(..., cv="bootstrap")`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..exceptions import DataError, UnavailableError
from ..utils.arrays import Array
from ..utils.progress import track_progress
from .cross_validation import CrossValidator, predict_all_classes
from .evaluation_data import EvaluationData, normalise_weights
from .predictions import Predictions
from .results.base import Evaluation
from .results.optimism import BootstrapEvaluation


def draw_resample(rng: np.random.Generator, unit_weights: Array) -> Array:
    """Return how often each unit is drawn, in as many draws with replacement as the total of `unit_weights`."""
    return rng.multinomial(max(round(unit_weights.sum()), 1), unit_weights / unit_weights.sum())


class BootstrapValidator(CrossValidator):
    """Refits a classifier to resamples of the groups, or else of the rows or of the observations that they count."""

    def validate(
        self, classifier: Any, resample_count: int, make_evaluation: Callable[[EvaluationData], Evaluation]
    ) -> BootstrapEvaluation:
        """Evaluate each refit on its resample and on all rows. A resample that cannot be fitted is left out."""
        if self.sampling.survey is not None:
            raise UnavailableError(
                "cv='bootstrap' does not resample within a survey design. Use cv=10, or pass design=SurveyDesign() "
                "with sample_weight= and groups=, for a classifier without a design."
            )
        hint = "Lower n_resamples, or use cv=10."
        limits.check_memory(
            "The refits' predictions", resample_count * len(self.weight) * len(self.labels.classes), hint
        )
        X, search = self._select_columns(classifier)
        template, X, labels = self._prepare_refits(classifier, X, search)

        def refit(weight: Array) -> Predictions:
            rows = None
            if not self.are_counts:  # multiplying a sampling weight would lower the effective sample size
                rows, weight = np.repeat(np.arange(len(weight)), np.rint(weight / self.weight).astype(int)), self.weight
            return predict_all_classes(self._fit_fold(template, X, labels, weight, search, rows), X, labels.classes)

        apparent = make_evaluation(self._make_data(refit(self.weight), self.weight))
        rng, training, test, probabilities = np.random.default_rng(self.seed), [], [], []
        for _ in track_progress(range(resample_count), "Bootstrapping"):
            weight = self._draw_weights(rng)
            with suppress(DataError):
                predictions = refit(weight)
                on_all_rows = make_evaluation(self._make_data(predictions, self.weight))
                training.append(_compute_metrics(make_evaluation(self._make_data(predictions, weight))))
                test.append(_compute_metrics(on_all_rows))
                probabilities.append(on_all_rows.data.scores)
        if len(test) < max(resample_count / 2, 2):
            raise DataError(
                f"Only {len(test)} of {resample_count} resamples could be fitted and then predict every row, as "
                "when a class or a level is rare. Merge rare levels, or use a prior in place of inference='classical'."
            )
        return BootstrapEvaluation(
            metrics=apparent.list_metrics(),
            apparent=pd.Series(_compute_metrics(apparent)),
            training=pd.DataFrame(training),
            test=pd.DataFrame(test),
            data=replace(apparent.data, row_map=self.row_map, groups=self.group_codes),
            resampled_probabilities=np.array(probabilities),
            prob=apparent.prob,
            failure_count=resample_count - len(test),
            target=apparent.describe_target(),
            selection=search.describe() if search else None,
        )

    def _draw_weights(self, rng: np.random.Generator) -> Array:
        """Return the `(row,)` weights of one resample."""
        if self.group_codes is not None:
            groups, group_index = np.unique(self.group_codes, return_inverse=True)
            return self.weight * draw_resample(rng, np.ones(len(groups)))[group_index]
        if self.are_counts:
            return draw_resample(rng, self.weight).astype(float)
        return self.weight * draw_resample(rng, np.ones(len(self.weight)))

    def _make_data(self, predictions: Predictions, weight: Array) -> EvaluationData:
        """Return the rows that have a positive `weight`."""
        (probabilities, log_probabilities), rows = predictions, np.flatnonzero(weight)
        return EvaluationData(
            self.labels.classes,
            self.labels.codes[rows],
            *normalise_weights(weight[rows], "counts" if self.are_counts else "sampling"),
            probabilities[rows],
            log_probabilities=None if log_probabilities is None else log_probabilities[rows],
        )


def _compute_metrics(evaluation: Evaluation) -> dict[str, float]:
    """Return the value of each metric. Without resampling of the rows, its interval costs nothing."""
    evaluation = replace(evaluation, bootstrap=replace(evaluation.bootstrap, uncertainty="parameters"))
    return {metric.name: metric.estimate(evaluation).estimate for metric in evaluation.list_metrics()}
