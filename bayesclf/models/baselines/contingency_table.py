"""The contingency table: a Dirichlet-multinomial model of the class in each cell, or combination of levels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...data.pymc_data import PyMCData
from ...utils.arrays import Array, safe_divide, safe_log, sample_dirichlet, softmax
from ...utils.parameters import NamedDraws, Parameters
from ..base import ExactModel, LogProbaFunction
from ..class_prior import ClassPrior, compute_left_out_weights


@dataclass(frozen=True)
class ContingencyTableModel(ExactModel):
    """The parameter `frequency` is `(cell, class)`. A last cell without rows represents all unobserved cells.

    Each cell's posterior is Dirichlet(`concentration` + `counts`). A fixed `class_prior` multiplies the frequencies
    by its ratio to the sample's proportions, by Bayes' rule.
    """

    class_prior: ClassPrior
    has_sampling_weights: bool = False

    @property
    def _sample_class_prior(self) -> ClassPrior:
        return ClassPrior(self.statistics.counts)

    @cached_property
    def concentration(self) -> Array:
        """The Dirichlet prior of every cell: the class proportions, with a total of one row per class."""
        return self._sample_class_prior.estimate_proportions() * len(self.classes)

    @cached_property
    def _weight_scale(self) -> Array:
        """Each cell's factor on sampling weights, which equates the multinomial and design-based variances.

        It is Σ w r / Σ w² r over the cell's rows, where r is the squared distance of a row's one-hot label from the
        cell's proportions. The prior counts as rows with the typical weight of their class.
        """
        assert self.statistics.cell_counts is not None
        if not self.has_sampling_weights:
            return np.ones(len(self.statistics.cell_counts))
        typical_weight = safe_divide(self.statistics.squared_weights, self.statistics.counts)
        weights = self.statistics.cell_counts + self.concentration
        squared_weights = self.statistics.squared_cell_weights + self.concentration * typical_weight
        proportions = weights / weights.sum(1, keepdims=True)
        squared_residuals = 1 - 2 * proportions + np.vecdot(proportions, proportions)[:, None]
        return np.vecdot(weights, squared_residuals) / np.vecdot(squared_weights, squared_residuals)

    @cached_property
    def counts(self) -> Array:
        """The `(cell, class)` effective counts."""
        return np.pad(self.statistics.cell_counts * self._weight_scale[:, None], ((0, 1), (0, 0)))

    @override
    def apply_likelihood_weights(self, rows: EncodedData) -> EncodedData:
        if not self.has_sampling_weights:
            return rows
        return replace(rows, weight=rows.weights * self._weight_scale[self.find_cells(rows)])

    def _compute_prior_ratio(self, pseudo_count: float = 1.0) -> Array:
        """Return the proportions of `class_prior` divided by those of the sample."""
        sample_proportions = self._sample_class_prior.estimate_proportions(pseudo_count)
        return self.class_prior.estimate_proportions(pseudo_count) / sample_proportions

    @cached_property
    def _cell_keys(self) -> Array:
        return _pack_rows(self.statistics.cells)

    def find_cells(self, rows: EncodedData) -> Array:
        """Return the index of the cell of each of `rows`."""
        keys, n_cells = _pack_rows(rows.codes), len(self._cell_keys)
        indices = np.minimum(np.searchsorted(self._cell_keys, keys), n_cells - 1)
        return np.where(self._cell_keys[indices] == keys, indices, n_cells)

    def build_cell_index(self) -> pd.Index:
        """Return the labels of the observed cells, with an index level for each feature."""
        if not self.schema.levels:
            return pd.Index(["all rows"])
        levels = [
            [int(level) if isinstance(level, float) and level.is_integer() else level for level in feature_levels]
            for feature_levels in self.schema.levels.values()
        ]
        assert self.statistics.cells is not None
        return pd.MultiIndex(levels, self.statistics.cells.T, names=self.schema.names)

    @override
    def describe(self) -> tuple[str, str]:
        prior = (
            "The class probabilities of each combination have a Dirichlet prior centred on the class proportions, "
            f"equivalent to {len(self.classes)} rows."
        )
        return (
            "contingency table",
            prior if self.class_prior.fixed is None else f"{prior} {self.class_prior.describe()}",
        )

    @override
    def get_coords(self) -> dict[str, Any]:
        cells = [
            ", ".join(f"{name}={level}" for name, level in zip(self.schema.names, cell, strict=False))
            for cell in self.build_cell_index()
        ]
        return {"outcome": self.classes.tolist(), "cell": [*cells, "(unseen)"]}

    def _compute_probabilities(self, frequency: Any) -> Any:
        """Return the `(..., class, cell)` probabilities under `class_prior`, in NumPy or PyTensor."""
        reweighted = frequency * self._compute_prior_ratio()
        return (reweighted / reweighted.sum(-1, keepdims=True)).mT

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        return {"probability": NamedDraws(self._compute_probabilities(parameters["frequency"]), ("outcome", "cell"))}

    @override
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        return {"frequency": sample_dirichlet(self.counts + self.concentration, n_draws, rng)}

    @override
    def compute_map_estimate(self) -> Parameters:
        """Return the posterior mean, which is the mode in logit coordinates."""
        counts = self.counts + self.concentration
        return {"frequency": (counts / counts.sum(1, keepdims=True))[None]}

    @override
    def compute_classical_estimate(self) -> Parameters:
        """Return the relative frequencies, and for unobserved cells those of the classes."""
        counts = np.vstack([self.counts[:-1], self.statistics.counts])
        counts = counts * (self._compute_prior_ratio(0) / self._compute_prior_ratio())  # prediction applies the latter
        return {"frequency": safe_divide(counts, counts.sum(1, keepdims=True))[None]}

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        return lambda rows: safe_log(parameters["frequency"][:, self.find_cells(rows)] * self._compute_prior_ratio()).mT

    @override
    def make_exact_predictive_function(self) -> LogProbaFunction:
        log_proba = self.make_log_proba_function(self.compute_map_estimate())
        return lambda rows: log_proba(rows)[0]

    @override
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        """Remove each row from its cell, and from the class proportions on which the prior is centred."""
        proportions = softmax(self._sample_class_prior.compute_loo_log_proportions(rows))
        left_out_weight = compute_left_out_weights(self.apply_likelihood_weights(rows), len(self.classes))
        counts = np.maximum(self.counts[self.find_cells(rows)].T - left_out_weight, 0) + len(self.classes) * proportions
        return np.log(counts / proportions) + self.class_prior.compute_loo_log_proportions(rows)

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        return {"combination": self.find_cells(rows)}

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        import pymc as pm

        frequency = pm.Dirichlet(
            "frequency", np.tile(self.concentration, (len(self.counts), 1)), dims=("cell", "outcome")
        )
        pm.Deterministic("probability", self._compute_probabilities(frequency), dims=("outcome", "cell"))
        data.observe(pm.Categorical, p=frequency[data["combination"]])

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        return {"frequency": NamedDraws(parameters["frequency"], ("cell", "outcome"))}

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        return np.log(parameters["frequency"]).sum(1) @ (self.concentration - 1)


def _pack_rows(codes: Any) -> Array:
    """Pack each row of `codes` into a big-endian byte string, so that the strings sort as the rows do."""
    packed = np.ones((len(codes), codes.shape[1] + 1), dtype=">u4")  # NumPy would strip trailing zero bytes
    packed[:, :-1] = codes
    return packed.view(f"S{4 * packed.shape[1]}")[:, 0]
