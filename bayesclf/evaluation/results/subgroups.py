"""The evaluation of each subgroup, and the differences between subgroups."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd

from ...exceptions import DataError
from ...utils.arrays import Array, compute_stride
from ...utils.formatting import TableReprMixin, format_values
from ...utils.progress import ProgressMode, with_progress
from ..resampling.resamplers import ClusterResampler

_CORRELATION_REPLICATE_COUNT = 200  # empirical: trades the Monte Carlo error of a difference's width, 4%, against time


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(TableReprMixin, Mapping[Any, Any]):
    """A mapping from each subgroup to its `Evaluation`, as `evaluate` returns it with `by`.

    Attributes
    ----------
    overall : Evaluation
        The evaluation of all rows together.
    evaluations : dict
        The evaluation of each subgroup. With several `by` columns, the keys are tuples.
    names : list
        The names of the `by` columns.

    Examples
    --------
    >>> import bayesclf as bc
    >>> result = bc.evaluate_scores([0, 1, 0, 1], [0.1, 0.8, 0.6, 0.7], by=["young", "young", "old", "old"])
    >>> result["old"].accuracy.estimate, result.overall.accuracy.estimate
    (0.5, 0.75)
    """

    overall: Any
    evaluations: dict[Hashable, Any]
    names: list[Hashable]

    def __getitem__(self, level: Hashable) -> Any:
        return self.evaluations[level]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.evaluations)

    def __len__(self) -> int:
        return len(self.evaluations)

    @property
    def name(self) -> Hashable:
        """The name of the `by` column, or a tuple of several names."""
        return self.names[0] if len(self.names) == 1 else tuple(self.names)

    @property
    def progress(self) -> ProgressMode:
        """The `progress` of `overall`."""
        return self.overall.progress

    @property
    def notes(self) -> list[str]:
        """The caveats that apply to the subgroups' intervals."""
        levels = [level for level, evaluation in self.items() if evaluation.data.is_single_group]
        note = f"A subgroup within one group ({format_values(levels)}) has intervals for that group alone."
        return [note] if levels else []

    def _make_index(self, levels: list[Any]) -> pd.Index:
        if len(self.names) > 1:
            return pd.MultiIndex.from_tuples(levels, names=self.names)
        return pd.Index(levels, name=self.name, tupleize_cols=False)

    def _concatenate(self, tables: dict[Hashable, pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables.values(), keys=self._make_index(list(tables)), names=self.names)

    @with_progress("Resampling")
    def summary(self) -> pd.DataFrame:
        """Return a DataFrame indexed by subgroup and metric, with the columns `estimate`, `lower` and `upper`."""
        return self._concatenate({level: evaluation.summary() for level, evaluation in self.items()})

    @with_progress("Resampling")
    def differences(self, reference: Hashable = None) -> pd.DataFrame:
        """Return the metrics of each other subgroup minus those of a reference subgroup.

        With the distances a and b from two estimates to their limits, the difference's is `sqrt(a² + b² − 2 r a b)`
        [1]_. The correlation r is 0 for independent rows. It is estimated from 200 joint replicates if the subgroups
        may share groups, a survey's clusters or strata, or posterior draws.

        Parameters
        ----------
        reference : hashable, optional
            A key of this mapping; by default, the first.

        Returns
        -------
        DataFrame
            Indexed by subgroup and metric, with the columns `estimate`, `lower` and `upper`.

        Raises
        ------
        DataError
            If `reference` is not a subgroup, or is the only one.

        References
        ----------
        .. [1] Zou, G. Y. and Donner, A. (2008). Construction of confidence limits about effect measures: a general
           approach. Statistics in Medicine, 27(10), 1693-1702.
        """
        reference = next(iter(self)) if reference is None else reference
        if reference not in self or len(self) < 2:
            raise DataError(
                f"Differences need reference={reference!r} and another subgroup, but the subgroups are "
                f"{format_values(self, 10)}."
            )
        table = self._concatenate({level: self[level].summary() for level in self if level != reference})
        baseline = self[reference].summary().loc[table.index.get_level_values(-1)].set_axis(table.index)
        difference = table["estimate"] - baseline["estimate"]
        correlations = self._estimate_correlations(reference)
        below = _combine_distances(
            table["estimate"] - table["lower"], baseline["upper"] - baseline["estimate"], correlations
        )
        above = _combine_distances(
            table["upper"] - table["estimate"], baseline["estimate"] - baseline["lower"], correlations
        )
        columns = {"estimate": difference, "lower": difference - below, "upper": difference + above}
        return pd.DataFrame(columns).rename_axis(columns=f"minus {reference}")

    def _estimate_correlations(self, reference: Hashable) -> Array | float:
        """Return the correlation of each metric of each other subgroup with that of `reference`, as a flat array.

        It is sin(π τ / 2) for Kendall's τ, which is exact for an elliptical distribution, even one without a variance.
        """
        from scipy.stats import kendalltau  # slow to import

        data = self.overall.data
        if data.draws is None and not isinstance(data.resampler, ClusterResampler):
            return 0.0
        replicates = dict(zip(self, self._resample_jointly().transpose(1, 2, 0), strict=True))  # (metric, replicate)
        baseline = replicates.pop(reference)
        taus = [
            kendalltau(*pair).statistic for rows in replicates.values() for pair in zip(rows, baseline, strict=True)
        ]
        return np.sin(np.pi / 2 * np.nan_to_num(taus))

    def _resample_jointly(self) -> Array:
        """Return `(replicate, subgroup, metric)` point estimates, from one draw and one set of weights each."""
        data, bootstrap, metrics = self.overall.data, self.overall.bootstrap, self.overall.list_metrics()
        no_resampling = replace(bootstrap, uncertainty="parameters", is_quiet=True)
        masks = [np.isin(data.row_map.rows, evaluation.data.row_map.rows) for evaluation in self.values()]
        scores = list(data.iterate_scores())
        scores = scores[:: compute_stride(len(scores), _CORRELATION_REPLICATE_COUNT)]

        def compute_metrics(draw: int, weight: Array) -> Array:
            values = []
            for evaluation, mask in zip(self.values(), masks, strict=True):
                rows = replace(evaluation.data, weight=weight[mask], groups=None, survey=None)
                if data.draws is not None:
                    rows = replace(rows, scores=scores[draw][mask], draws=None, log_probabilities=None)
                reweighted = replace(evaluation, data=rows, bootstrap=no_resampling)
                values.append([metric.estimate(reweighted).estimate for metric in metrics])
            return np.array(values)

        observed = np.array([compute_metrics(draw, data.weight) for draw in range(len(scores))])
        if not bootstrap.resamples_rows:
            return observed
        return bootstrap.resample_statistic(data.resampler, compute_metrics, observed, _CORRELATION_REPLICATE_COUNT)

    @with_progress("Resampling")
    def overview(self) -> pd.DataFrame:
        """Return a DataFrame of strings, with the size and the main metrics of each subgroup in a row."""
        names = [metric.name for metric in self.overall.list_metrics("subgroups")]
        sizes = {"rows": "rows", "effective_rows": "effective_rows"}  # column: attribute of `Weighting`
        sizes = sizes if self.overall.data.has_sampling_weights else {"rows": "effective_rows"}
        return pd.DataFrame(
            [
                [f"{getattr(evaluation.weighting, size):,.0f}" for size in sizes.values()]
                + [f"{evaluation.estimate_metric(name):.3f}" for name in names]
                for evaluation in self.values()
            ],
            self._make_index(list(self)),
            [*sizes, *names],
        )

    @override
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        return (
            self.overall.heading,
            self.overview().T,
            [*self.notes, "See also .overall, .summary() and .differences()."],
        )


def _combine_distances(first: pd.Series, second: pd.Series, correlation: Array | float) -> Array:
    """Return `sqrt(first² + second² − 2 correlation first second)`, which is infinite if either distance is."""
    distance = np.hypot(first - correlation * second, np.sqrt(1 - correlation**2) * second)
    return np.where(np.isinf(second), np.inf, distance)
