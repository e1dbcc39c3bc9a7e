"""Contrasts between the average effects of subgroups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..evaluation.wrappers import get_progress_setting
from ..exceptions import DataError
from ..utils.progress import with_progress
from ..utils.validation import check_in_range
from .effects import compute_effect_draws
from .intervals import compute_estimate, compute_standard_errors, compute_upper_p_values


@with_progress("Effects", get_progress_setting)
def compare_effects(
    classifier: Any,
    X: Any,
    column: Any,
    by: Any,
    *,
    values: Sequence[Any] | None = None,
    kind: str = "difference",
    prob: float = 0.95,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Compare the average effect of `column` in each subgroup with its effect in the first subgroup, draw by draw.

    Parameters
    ----------
    classifier, X, column, values, prob, sample_weight
        As in `effects`.
    by : column name, list of names or array-like of shape (n_rows,)
        The subgroups: each value, or each combination of values that occurs.
    kind : {"difference", "ratio", "odds ratio"}, default="difference"
        The kind of effect. Differences are compared by their difference, and ratios by their ratio.

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper` of the contrast, then the subgroup's `effect` and the first subgroup's
        `reference_effect`. A posterior adds the `probability` that `effect` is the larger, and a classical regression
        the two-sided `p`. The index is that of `effects` without the first subgroup, which `attrs["reference"]` names.

    Raises
    ------
    DataError
        If `by` has fewer than two subgroups with positive weight, or for any input that `effects` rejects.

    Examples
    --------
    >>> import bayesclf as bc
    >>> data = pd.DataFrame({"arm": ["a", "b"] * 8, "sex": ["f"] * 8 + ["m"] * 8})
    >>> data["y"] = [0, 1, 0, 1, 0, 1, 1, 0] + [0, 0, 1, 1] * 2
    >>> classifier = bc.LogisticRegression(formula="y ~ arm * sex", inference="classical").fit(data)
    >>> bc.compare_effects(classifier, data, "arm", by="sex").loc["arm", "b vs a", "m"][:3].round(2).to_dict()
    {'estimate': -0.5, 'lower': -1.42, 'upper': 0.42}
    """
    check_in_range("prob", prob, 0, 1)
    draws = compute_effect_draws(classifier, X, column, by, values, kind, sample_weight)
    fit, index, changes = draws.fit, draws.index, draws.changes
    outcome_count = len(fit.schema.classes) if fit.schema.positive_index is None else 1
    subgroup_levels = slice(2, None if outcome_count == 1 else -1)
    subgroups = list(dict.fromkeys(labels[subgroup_levels] for labels in index))
    if len(subgroups) < 2:
        raise DataError("compare_effects needs two or more subgroups with positive weight. Pass a `by` that varies.")
    row_indices = np.arange(len(index)).reshape(-1, len(subgroups), outcome_count)
    compared, references = (rows.ravel() for rows in np.broadcast_arrays(row_indices[:, 1:], row_indices[:, :1]))
    contrasts, estimates = changes[:, compared] - changes[:, references], compute_estimate(fit, changes)
    columns = {
        "effect": draws.to_reported_scale(estimates[compared]),
        "reference_effect": draws.to_reported_scale(estimates[references]),
    }
    if fit.posterior and len(contrasts) > 1:
        columns["probability"] = (contrasts > 0).mean(0)
    elif len(contrasts) > 1:
        columns["p"] = 2 * compute_upper_p_values(fit, np.abs(contrasts[0]), compute_standard_errors(contrasts))
    table = draws.tabulate(contrasts, index[compared].remove_unused_levels(), prob, columns)
    reference = zip(index.names[subgroup_levels], subgroups[0], strict=True)
    table.attrs["reference"] = ", ".join(f"{name} = {level}" for name, level in reference)
    return table
