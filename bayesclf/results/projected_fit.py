"""The fit of `reduce_model`: a reference model's draws, projected onto a submodel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import pandas as pd

from ..data.weights import Weighting
from ..exceptions import UnavailableError
from ..inference.importance import get_pareto_k_threshold
from ..utils.arrays import Array
from .fit import Fit
from .fit_types import SampledFit
from .loo import Loo


@dataclass(frozen=True, kw_only=True)
class ProjectedFit(SampledFit):
    """Draws that are not the posterior of `model`, whose own prior is not used.

    Attributes
    ----------
    reference_prior : str
        The description of the reference model's prior.
    pointwise, pareto_k : ndarray of shape (row,), or None without `rows`
        Each row's leave-one-out log predictive density with the search repeated, and the diagnostic of its weights.
    """

    engine: str = "projection"
    reference_prior: str
    pointwise: Array | None
    pareto_k: Array | None

    @override
    def without_rows(self) -> Self:
        return replace(super().without_rows(), pointwise=None, pareto_k=None)

    @cached_property
    @override
    def pymc_model(self) -> Any:
        raise _make_projection_error("model_")

    @override
    def build_datatree(self, *, reported_only: bool = False) -> Any:
        return super().build_datatree(reported_only=reported_only).drop_nodes(["prior", "log_prior"], errors="ignore")

    def get_loo(self, weighting: Weighting) -> Loo:
        """Return the cross-validation of the search, at the size of this submodel."""
        rows, threshold = self.require_rows("loo()"), get_pareto_k_threshold(self.n_samples)
        names = rows.names
        pointwise, pareto_k, weights = (pd.Series(v, names) for v in (self.pointwise, self.pareto_k, rows.weights))
        return Loo(
            pointwise, pareto_k, names[:0], names[pareto_k.to_numpy() > threshold], weights, weighting, threshold
        )


def _make_projection_error(operation: str) -> UnavailableError:
    return UnavailableError(
        f"{operation} is unavailable for the result of reduce_model, whose draws are projected from the reference "
        "model and have no prior of their own. Use it on the reference classifier."
    )


def check_not_projected(fit: Fit, operation: str) -> None:
    """Raise an `UnavailableError` that names `operation`, which needs the prior, if `fit` is a projection."""
    if isinstance(fit, ProjectedFit):
        raise _make_projection_error(operation)
