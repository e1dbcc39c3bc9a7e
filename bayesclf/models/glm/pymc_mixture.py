"""The terms of a regression's PyMC model that integrate out missing features: the twin of `likelihood.incomplete`.

The design has one *case* for each imputation of each row. The other inputs are:

- "completions", "imputation_weights": the `(row, imputation)` indices of each row's cases, and their probabilities;
- "imputation_loadings": the `(case, direction)` loadings on the covariate model's coefficients;
- for each row of a group that lacks a group-level feature, under each candidate value: "group_rows", the row;
  "group_candidates", the flat `(candidate, group)` index; and "group_completions" and "group_weights", as above.
"""

from typing import Any

import numpy as np

from ...data.encoded import EncodedData
from ...data.pymc_data import PyMCData
from ...design.design import Design
from ...design.imputation.imputations import Imputations
from ...design.imputation.shift_term import ShiftTerm
from ...utils.arrays import Array

_MIN_WEIGHT = 1e-300  # in place of the 0 of padding, whose logarithm would give the gradient NaN


def build_mixture_inputs(design: Design, rows: EncodedData) -> tuple[EncodedData, dict[str, Array]]:
    """Return the cases of `rows`, and the other inputs."""
    positions, groups = design.locate_group_rows(rows), design.group_imputations
    group_rows, subsets = np.flatnonzero(positions >= 0), [(np.arange(len(rows)), design.impute_rows(rows))]
    sources, inputs = np.arange(len(rows)), {}
    if groups is not None and len(group_rows):
        expanded = groups.expand_rows(rows[group_rows], positions[group_rows])
        subsets.append((len(rows) + np.arange(len(expanded)), design.impute_rows(expanded)))
        sources = np.r_[sources, np.tile(group_rows, len(groups.values))]
    imputations = Imputations.interleave(rows[sources], subsets)
    indices, probabilities = imputations.get_padded_indices(np.arange(len(rows)))
    if groups is not None:
        candidates = np.arange(groups.probabilities.size).reshape(groups.probabilities.shape)[:, positions[group_rows]]
        group_indices, group_weights = imputations.get_padded_indices(np.arange(len(rows), len(sources)))
        inputs = {"group_rows": sources[len(rows) :], "group_candidates": candidates.ravel()}
        inputs |= {"group_completions": group_indices.T, "group_weights": group_weights.T}
    if len(loadings := design.compute_loadings(imputations)):
        inputs["imputation_loadings"] = (loadings * (positions[sources] < 0)[imputations.sources]).T
    return imputations.rows, inputs | {"completions": indices.T, "imputation_weights": probabilities.T}


def add_mixture_terms(design: Design, data: PyMCData, logits: Any) -> Any:
    """Add the potentials of the covariate models, and return the rows' logits, given those of the cases."""
    import pymc as pm
    import pytensor.tensor as pt

    if logits.ndim == 1:
        log_probabilities = -pt.softplus(pt.stack([logits, -logits], axis=1))
    else:
        log_probabilities = logits - pt.logsumexp(logits, axis=1, keepdims=True)
    log_weights = pt.log(pt.maximum(data["imputation_weights"], _MIN_WEIGHT))
    row_logits = pt.logsumexp(log_probabilities[data["completions"]] + log_weights[..., None], axis=1)

    labels = pt.as_tensor(data["label"])
    log_joint = log_probabilities[data["completions"], labels[:, None]] + log_weights
    row_values, weight = pt.logsumexp(log_joint, axis=1), data.weight * pt.ones(labels.shape)
    if design.covariate_model is not None and "imputation_loadings" in data.values:
        responsibilities = pt.exp(log_joint - row_values[:, None])
        case_weights = pt.zeros(logits.shape[:1])[data["completions"]].inc(responsibilities * weight[:, None])
        shift = pt.dot(case_weights, data["imputation_loadings"])
        pm.Potential("covariate_model", design.covariate_model.shift_term.evaluate(shift, pt)[0])
    if (groups := design.group_imputations) is not None:
        rows, log_weights = data["group_rows"], pt.log(pt.maximum(data["group_weights"], _MIN_WEIGHT))
        values = pt.logsumexp(log_probabilities[data["group_completions"], labels[rows][:, None]] + log_weights, axis=1)
        # Subtracting the rows' own values replaces them, in the log density of "y", by the mixture of their group.
        totals = pt.zeros(groups.probabilities.size)[data["group_candidates"]].inc(
            weight[rows] * (values - row_values[rows])
        )
        log_joint = totals.reshape(groups.probabilities.shape) + np.log(
            np.maximum(groups.prior_probabilities, _MIN_WEIGHT)
        )
        group_values = pt.logsumexp(log_joint, axis=0)
        shift = (groups.loadings * pt.exp(log_joint - group_values)).sum((1, 2))
        pm.Potential("group_covariate_model", group_values.sum() + ShiftTerm(groups.base_shift).evaluate(shift, pt)[0])
    return row_logits[:, 1] - row_logits[:, 0] if logits.ndim == 1 else row_logits
