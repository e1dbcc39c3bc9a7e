"""The data and the observed variable of a PyMC model."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..exceptions import DataError
from ..utils.arrays import Array
from .encoded import EncodedData
from .labels import make_label_array

_MAX_EXPANDED_ROWS = 1_000_000  # bounds the memory of repeating rows; larger counts remain weights


@dataclass(frozen=True)
class PyMCData:
    """The per-row inputs of a PyMC model, by name: the model's features, "label", and "weight" if there are weights."""

    values: dict[str, Any]
    for_sampler: bool  # True for constants and the fastest form of the density; False for the `pm.Data` of `model_`

    def __getitem__(self, name: str) -> Any:
        """Return the input `name`."""
        return self.values[name]

    @property
    def weight(self) -> Any:
        """The sample weights, or 1."""
        return self.values.get("weight", 1)

    def observe(self, distribution: Any, **parameters: Any) -> None:
        """Add `y ~ distribution(**parameters)`, and a potential that multiplies its log density by the weights."""
        import pymc as pm

        distribution("y", observed=self["label"], dims=None if self.for_sampler else "row", **parameters)
        if "weight" in self.values:
            pm.Potential("y_weight", (self.weight - 1) * pm.logp(distribution.dist(**parameters), self["label"]))

    def observe_joint(self, log_joint: Any) -> None:
        """Add the `(row, class)` log density log p(x, y). For `model_`, factorise it as p(y | x) p(x)."""
        import pymc as pm

        if self.for_sampler:
            pm.Potential("joint", self.weight * log_joint[np.arange(len(self["label"])), self["label"]])
        else:
            self.observe(pm.Categorical, logit_p=log_joint)
            pm.Potential("features", self.weight * pm.math.logsumexp(log_joint, axis=1, keepdims=False))


def check_complete_rows(rows: EncodedData) -> EncodedData:
    """Return `rows`, or raise `DataError` if they have missing values."""
    if rows.has_missing:
        raise DataError(
            "X has missing values, but model_ was fitted to complete rows and accepts only those. "
            "Use predict_proba_draws."
        )
    return rows


def expand_frequency_weights(rows: EncodedData) -> Array | None:
    """Return each row's index repeated by its integer count, since PyMC and ArviZ have no weights; otherwise None."""
    weight = rows.weight
    if weight is None or rows.has_sampling_weights or (weight % 1).any() or weight.sum() > _MAX_EXPANDED_ROWS:
        return None
    return np.repeat(np.arange(len(rows)), weight.astype(int))


def make_coordinate_labels(labels: Any) -> Array:
    """Return `labels` as numbers or as valid UTF-8 strings, which are the coordinate types that netCDF stores."""
    values = make_label_array(list(labels))
    if values.dtype.kind in "fiub":
        return values
    return make_label_array(
        [str(label).replace("\0", "\\0").encode(errors="backslashreplace").decode() for label in values]
    )


def escape_variable_name(name: str) -> str:
    """Percent-encode the characters that PyMC or netCDF rejects. Distinct names remain distinct."""
    return re.sub(r"[%/\x00-\x1f\ud800-\udfff]", lambda match: f"%{ord(match[0]):02X}", name)
