"""The derivatives of each row's log class probabilities with respect to the coefficients."""

from collections.abc import Callable

import numpy as np

from ...data.encoded import EncodedData
from ...utils.arrays import Array
from .model import RegressionModel

_FINITE_DIFFERENCE_STEP = 1e-4  # in standard errors; a central difference then has a relative error of about 1e-8

type ClassScoreFunction = Callable[[EncodedData, bool], tuple[Array, Array]]


def make_class_score_function(model: RegressionModel, beta: Array, directions: Array) -> ClassScoreFunction:
    """Return a function from training rows to their `(class, row)` probabilities and `(direction, class, row)` scores.

    The scores are derivatives at the `(contrast, column)` point `beta`, along `(direction, contrast, column)`
    `directions`. If the function's second argument is False, the class axis has only each row's label.

    Rows with missing values need central differences, for which a direction must be about one standard error long.
    """
    compute_scores = model.make_score_function(beta, directions)

    def compute_class_scores(rows: EncodedData, has_all_classes: bool) -> tuple[Array, Array]:
        labels = np.tile(np.arange(len(model.classes))[:, None], len(rows)) if has_all_classes else rows.labels[None]
        log_proba, scores = (compute_differences if rows.has_missing else compute_scores)(rows, labels)
        return np.exp(log_proba), scores

    def compute_differences(rows: EncodedData, labels: Array) -> tuple[Array, Array]:
        steps = _FINITE_DIFFERENCE_STEP * directions
        points = np.concatenate([beta[None], beta + steps, beta - steps])
        by_class = model.make_training_log_proba_function({"beta": points})(rows)
        log_proba = np.take_along_axis(by_class, labels[None], axis=1)
        forward, backward = np.split(log_proba[1:], 2)
        with np.errstate(invalid="ignore"):
            differences = np.where(np.exp(log_proba[0]) > 0, forward - backward, 0)
        return log_proba[0], differences / (2 * _FINITE_DIFFERENCE_STEP)

    return compute_class_scores
