"""Optimism-corrected metrics, and the instability of the predictions."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ...data.decisions import get_positive_index
from ...exceptions import UnavailableError
from ...utils.arrays import Array, get_interval_quantiles
from ...utils.formatting import TableReprMixin, format_values
from ..estimates import Estimate
from ..evaluation_data import EvaluationData
from ..metrics.registry import Metric

_TEST_MULTIPLE = 1.25  # the constant of rms's `predab.resample`
_MAX_RELIABLE_AUC = 0.99  # a rule of thumb: above it, a refit has memorised the 63% of all rows that it was fitted to


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapEvaluation(TableReprMixin):
    """The result of `evaluate(..., cv="bootstrap")`. Each metric is an attribute, with its corrected `Estimate`.

    The optimism is the mean, over the refits, of a metric on the resample minus the same on all rows. The corrected
    estimate is the apparent value minus the optimism [1]_. The confidence limits are those of `validate` in R's rms 8:
    the estimate minus z times the upper, and plus z times the lower, one-sided standard deviation of
    `training - 1.25 * test`. They are for the performance of the fit to all rows in its population.

    Attributes
    ----------
    apparent : Series
        Each metric of the fit to all rows, on those rows.
    training, test : DataFrame of shape (resample, metric)
        The metrics of each refit on its resample, and on all rows.
    resampled_probabilities : ndarray of shape (resample, row, class)
        The predictions of each refit for all rows.
    prob : float
        The level of the intervals.
    failure_count : int
        The number of resamples that were left out, because their fit or its predictions raised `DataError`.

    References
    ----------
    .. [1] Harrell, F. E., Lee, K. L. and Mark, D. B. (1996). Multivariable prognostic models. Statistics in Medicine,
       15(4), 361-387.

    Examples
    --------
    >>> import numpy as np, bayesclf as bc
    >>> X, y = np.random.default_rng(0).normal(size=(60, 5)), [0, 1] * 30
    >>> result = bc.evaluate(bc.LDA(inference="classical"), X, y, cv="bootstrap", n_resamples=20)
    >>> bool(result.auc.estimate < result.apparent["auc"])
    True
    """

    metrics: list[Metric]
    apparent: pd.Series
    training: pd.DataFrame
    test: pd.DataFrame
    data: EvaluationData  # the predictions of the fit to all rows
    resampled_probabilities: Array
    prob: float
    failure_count: int
    target: str
    selection: str | None

    @property
    def classes(self) -> Array:
        """The `(class,)` labels. Of two, the second is the positive one."""
        return self.data.classes

    @property
    def _is_finite(self) -> pd.DataFrame:
        return np.isfinite(self.training) & np.isfinite(self.test)

    def summary(self) -> pd.DataFrame:
        """Return `apparent`, `optimism`, and the corrected `estimate`, `lower` and `upper`, for each metric."""
        training, test = self.training.where(self._is_finite), self.test.where(self._is_finite)
        optimism, pivots = (training - test).mean(), training - _TEST_MULTIPLE * test
        deviations, z = pivots - pivots.mean(), ndtri(get_interval_quantiles(self.prob)[1])
        lower_sd, upper_sd = (
            np.sqrt((side**2).sum(min_count=1) / np.maximum(side.count() - 1, 1))
            for side in (deviations.where(deviations <= 0), deviations.where(deviations >= 0))
        )
        estimate = self.apparent - optimism
        corrected = pd.DataFrame(
            {"estimate": estimate, "lower": estimate - z * upper_sd, "upper": estimate + z * lower_sd}
        )
        minimum, maximum = np.transpose([metric.bounds for metric in self.metrics])
        corrected = corrected.clip(minimum, maximum, axis=0)
        return pd.DataFrame({"apparent": self.apparent, "optimism": optimism}).join(corrected).rename_axis("metric")

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("apparent", ()):
            return object.__getattribute__(self, name)
        return Estimate(*self.summary().loc[name, ["estimate", "lower", "upper"]].tolist())

    def compute_instability(self, label: Any = None) -> pd.DataFrame:
        """Return how each row's predicted probability varies over the refits (Riley and Collins, 2023).

        Parameters
        ----------
        label : label, optional
            The class. With two classes, the default is the positive one.

        Returns
        -------
        DataFrame
            By row of `X`: the `estimate` of the fit to all rows; the `lower` and `upper` quantiles of the refits'
            predictions; and `mape`, their mean absolute difference from `estimate`.

        Raises
        ------
        UnavailableError
            If there are more than two classes and `label` is None.
        """
        index = self.get_class_index(label)
        estimate, resampled = self.data.scores[:, index], self.resampled_probabilities[..., index]
        lower, upper = np.quantile(resampled, get_interval_quantiles(self.prob), axis=0)
        row_map = self.data.row_map
        assert row_map is not None
        return pd.DataFrame(
            {"estimate": estimate, "lower": lower, "upper": upper, "mape": np.abs(resampled - estimate).mean(0)},
            row_map.rows if row_map.labels is None else row_map.labels[row_map.rows],
        )

    def get_class_index(self, label: Any = None) -> int:
        """Return the index of `label` in `classes`; by default, that of the positive one of two classes."""
        if label is None and len(self.classes) > 2:
            raise UnavailableError(
                f"There are more than two classes. Pass one of {format_values(self.classes.tolist())} as label=."
            )
        return 1 if label is None else int(get_positive_index(self.classes, label) or 0)

    @property
    def notes(self) -> list[str]:
        """The caveats that apply to this result, which its printed form includes."""
        incomplete = self._is_finite.columns[~self._is_finite.all()].tolist()
        conditions = [
            (self.failure_count, f"{self.failure_count:,} resample(s) could not be fitted, and were left out."),
            (incomplete, f"{', '.join(incomplete)}: the resamples in which it is undefined or infinite were left out."),
            (
                self.apparent["auc"] > _MAX_RELIABLE_AUC,
                "The classifier fits its training rows almost perfectly, and the bootstrap then underestimates the "
                "optimism. Use cv=10.",
            ),
            (self.selection, f"Each refit repeated the {self.selection}."),
        ]
        return [note for applies, note in conditions if applies]

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        groups = self.data.groups
        units = "" if groups is None else f" of {len(np.unique(groups)):,} whole groups"
        heading = (
            f"{self.data.weighting.describe('rows')}, corrected for optimism by {len(self.test):,} bootstrap "
            f"resamples{units}; {self.target}\n{100 * self.prob:g}% confidence intervals"
        )
        return heading, self.summary().rename_axis(None), self.notes
