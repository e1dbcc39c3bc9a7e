"""The class proportions of the generative models and of the contingency table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..data.statistics import SufficientStatistics
from ..exceptions import DataError
from ..utils.arrays import Array, safe_divide, sample_dirichlet
from ..utils.formatting import format_values
from ..utils.validation import check_in_range


@dataclass(frozen=True)
class ClassPrior:
    """Class proportions: `fixed` by the user, or with a Dirichlet(1) prior and so a Dirichlet(1 + counts) posterior."""

    counts: Array  # (class,)
    fixed: Array | None = None  # (class,)

    @classmethod
    def from_parameter(cls, statistics: SufficientStatistics, class_prior: Any) -> Self:
        """Validate `class_prior`: None, a mapping from label to probability, or a sequence in class order."""
        if class_prior is None:
            return cls(statistics.counts)
        labels = statistics.schema.classes.tolist()
        is_mapping = isinstance(class_prior, Mapping | pd.Series)
        probabilities = dict(class_prior) if is_mapping else dict(enumerate(np.ravel(class_prior)))
        keys = labels if is_mapping else range(len(labels))
        if set(probabilities) != set(keys):
            raise DataError(
                f"class_prior is {class_prior!r}. Give one probability for each of {format_values(labels, 10)}."
            )
        for key in keys:
            check_in_range(f"class_prior[{key!r}]", probabilities[key], 0, 1)
        fixed = np.array([probabilities[key] for key in keys], dtype=float)
        if abs(fixed.sum() - 1) > 1e-6:
            raise DataError(f"class_prior sums to {fixed.sum():.6g}. Make the probabilities sum to 1.")
        return cls(statistics.counts, fixed / fixed.sum())

    def describe(self) -> str:
        """Return a description of the prior, for the report."""
        if self.fixed is None:
            return "Class proportions have a Dirichlet(1) prior."
        return f"Class proportions are fixed at {', '.join(f'{proportion:.3g}' for proportion in self.fixed)}."

    def estimate_proportions(self, pseudo_count: float = 1.0) -> Array:
        """Return the posterior mean, or with `pseudo_count=0` the maximum-likelihood estimate."""
        counts = self.counts + pseudo_count
        return counts / counts.sum() if self.fixed is None else self.fixed

    def sample_proportions(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return `(draw, class)` posterior draws."""
        return (
            sample_dirichlet(self.counts + 1, n_draws, rng) if self.fixed is None else np.tile(self.fixed, (n_draws, 1))
        )

    def compute_loo_log_proportions(self, rows: EncodedData) -> Array:
        """Return the unnormalised `(class, row)` log posterior means, each without that one of the training `rows`."""
        if self.fixed is None:
            return np.log(self.counts[:, None] + 1 - compute_left_out_weights(rows, len(self.counts)))
        return np.log(self.fixed)[:, None]

    def rescale_weights(self, rows: EncodedData, statistics: SufficientStatistics) -> EncodedData:
        """Scale sampling weights to sum to `statistics.counts`, the effective size of each class."""
        if not rows.has_sampling_weights:
            return rows
        return replace(rows, weight=rows.weights * safe_divide(statistics.counts, self.counts)[rows.labels])

    def add_to_pymc_model(self, likelihood_counts: Array) -> Any:
        """Add the proportions to the PyMC model in context as `share`, and return their logarithm.

        `likelihood_counts` is each class's total weight in the likelihood. A potential corrects it to `counts`.
        """
        import pymc as pm

        if self.fixed is not None:
            return pm.math.log(pm.Deterministic("share", pm.math.constant(self.fixed), dims="outcome"))
        log_proportions = pm.math.log(pm.Dirichlet("share", np.ones(len(self.counts)), dims="outcome"))
        if (likelihood_counts != self.counts).any():
            pm.Potential("share_weight", (self.counts - likelihood_counts) * log_proportions)
        return log_proportions


def compute_left_out_weights(rows: EncodedData, n_classes: int) -> Array:
    """Return the `(class, row)` weight that leaving out each of `rows` removes from each class."""
    return (rows.labels == np.arange(n_classes)[:, None]) * rows.unit_weights
