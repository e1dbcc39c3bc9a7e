"""Migration of format 1 files, which keeps the results that they gave when they were saved.

Each record becomes a record of format 2. The arithmetic is that of the release that wrote them, and must not change.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from ..design.design import Design
from ..fitting.driver import fit_exact
from ..models.base import LinearPredictorModel
from ..models.class_prior import ClassPrior
from ..models.generative.normal_inverse_wishart import (
    GaussianStatistics,
    NormalInverseWishart,
    compute_pooled_variance,
    compute_precision_root,
)
from ..utils.arrays import Array
from .version_2 import build_record

_GRID = np.linspace(0, 1, 24)  # exponents between the bounds of a strength
_MIN_STRENGTHS = (0.1, 1e-3)  # of the covariance and of the means
_RENAMED_KEYS = {"census": "statistics", "terms": "design", "family": "model", "kind": "prior_family"}
_RENAMED_RECORDS = {
    **{name: name.lower() for name in ("Run", "Schema", "Rows", "Diagnostics", "Shares", "Neighbourhood")},
    **{name: name.lower() for name in ("Regression", "Discriminant", "Contingency")},
    "Census": "statistics",
    "Gaussian": "lkj discriminant",
    "Independent": "naive Bayes",
    "Neighbours": "knn",
    "LinearLabels": "linear probability",
}


def migrate_record(record_type: str, /, **content: Any) -> Any:
    """Return the object that a record of format 1 represents."""
    content = {_RENAMED_KEYS.get(key, key): value for key, value in content.items()}
    if record_type == "Run":
        del content["progress"]
    if record_type == "Neighbourhood":
        content["most_per_k"] = np.inf
    if record_type == "Regression":
        n_classes = len(content["statistics"].counts)
        outcome = "binary outcome" if n_classes == 2 else "softmax outcome"
        content["outcome"] = build_record(outcome, n_classes=n_classes)
    migrations: dict[str, Any] = {"Terms": _migrate_design, "Prior": _migrate_prior, "Posterior": _migrate_fit}
    return (
        migrations[record_type](**content)
        if record_type in migrations
        else build_record(_RENAMED_RECORDS[record_type], **content)
    )


def _migrate_design(statistics: Any, multiplier: Array, pairs: Array, pair_means: Array) -> Any:
    linear_multiplier, pair_multiplier = np.split(multiplier, [len(multiplier) - len(pair_means)])
    columns = build_record("columns", statistics=statistics, multiplier=linear_multiplier)
    products = build_record("products", columns=columns, pairs=pairs, means=pair_means, multiplier=pair_multiplier)
    return build_record("design", columns=columns, others=(products,) if pairs.size else ())


def _migrate_prior(prior_family: str, mean: Array, scale: Array, shared: Array, global_scale: float) -> Any:
    fixed_prior = build_record(
        "normal prior", columns=np.flatnonzero(~shared), scale=scale[~shared], mean=mean[~shared]
    )
    shared_columns, extra_keys = (
        np.flatnonzero(shared),
        {"global_scale": global_scale} if prior_family == "horseshoe" else {},
    )
    blocks = (
        (
            build_record(
                f"{prior_family} prior", columns=shared_columns, scale=float(scale[shared_columns[0]]), **extra_keys
            ),
        )
        if len(shared_columns)
        else ()
    )
    return build_record("prior", own=fixed_prior, blocks=blocks)


def _migrate_fit(stored: Any, shape: Any, seed: int, stats: Any, checked: Any, **fields: Any) -> Any:
    errors = {key: fields.pop(key) for key in ("standard_errors", "residual_dof")}
    if fields["engine"] in ("map", "classical"):
        return build_record("point fit", estimate=stored, **errors, **fields)
    if stored is None:
        return build_record("exact fit", shape=shape, seed=seed, **fields)
    # Format 1 has no diagnostics of hyperparameters, so those fits are diagnosed again.
    has_scales = isinstance(fields["model"], LinearPredictorModel) and fields["model"].compute_reported_scales(stored)
    fields |= {"sample_stats": stats, "diagnostics": None if has_scales else checked}
    return build_record("sampled fit", draws=stored, shape=shape, seed=seed, by_moments=False, **fields)


def migrate_classifier(
    name: str, settings: dict[str, Any], statistics: Any, run: Any, fit: Any
) -> tuple[str, Any, Any]:
    """Return the class name, parameters and state of format 2.

    In format 1 every weight was a frequency weight, and the prior of a `partial_fit` was estimated on first use.
    """
    if (statistics.counts % 1).any() or statistics.counts.sum() != statistics.n_rows:
        settings = settings | {"weights": "counts"}
    is_fittable = statistics.n_rows and len(statistics.counts) > 1 and run.uses_prior
    if fit is None and is_fittable and name != "ContingencyTable":
        fit = fit_exact(_build_model(name, settings, statistics), None, run)
    fitted_settings = {"positive": None, "weights": "auto"} | settings
    return name, settings, build_record("state", statistics=statistics, run=run, settings=fitted_settings, fit=fit)


def _build_model(name: str, settings: dict[str, Any], statistics: Any) -> Any:
    if name == "LinearProbability":
        return build_record("linear probability", statistics=statistics, design=Design.from_statistics(statistics))
    fields = {"statistics": statistics, "shares": ClassPrior.from_parameter(statistics, settings["class_prior"])}
    counts, fixed = statistics.counts, (settings["covariance_strength"], settings["mean_strength"])
    if name == "NaiveBayes":
        model = build_record("naive Bayes", **fields)
        strengths = _choose_strengths(model.gaussian_statistics, model.target**-0.5, fixed, counts, len(model.target))
        return replace(model, strengths=strengths)
    sums = build_record("lkj discriminant", **fields).gaussian_statistics
    size = sums.means.shape[-1]
    pooled = GaussianStatistics(
        counts[None], sums.means.reshape(1, len(counts), size), sums.scatter.sum(0, keepdims=True)
    )
    variance = compute_pooled_variance(pooled.scatter[0].diagonal(), counts.sum() - (counts > 0).sum())
    target, pooled_fixed = np.diag(variance), fixed if name == "LDA" or None not in fixed else (None, fixed[1])
    strengths = _choose_strengths(pooled, np.diag(variance**-0.5), pooled_fixed, counts, size)
    if name == "QDA":
        target = (
            NormalInverseWishart.from_target(pooled, target, None, strengths)
            .compute_posterior(pooled)
            .mean_covariance[0]
        )
        max_strength = counts.sum() - counts.mean() + strengths[0]
        strengths = _choose_strengths(sums, compute_precision_root(target), fixed, counts, size)
        strengths = (fixed[0] or min(3 * strengths[0], max_strength), strengths[1])
    return build_record("discriminant", **fields, strengths=strengths, target=target)


def _choose_strengths(
    sums: GaussianStatistics, whitener: Array, fixed: tuple[float | None, float | None], counts: Array, n_columns: int
) -> tuple[float, float]:
    """Maximise the marginal likelihood over the strengths that are not `fixed`, one at a time on a grid.

    `whitener` is the inverse square root of the prior's target covariance. The target is estimated from the same
    rows, so both strengths are capped near the row count; otherwise the posterior could collapse to a point.
    """
    if None not in fixed:
        return fixed  # type: ignore[return-value]
    caps = (counts.sum() + 10 * sums.means.shape[-1], counts.mean() + 10 * n_columns)
    grids = [
        np.array([float(value)]) if value is not None else minimum * (max(cap, 1) / minimum) ** _GRID
        for value, minimum, cap in zip(fixed, _MIN_STRENGTHS, caps, strict=True)
    ]
    n_classes, size = sums.means.shape[-2:]
    if not size or not sums.counts.size:
        return float(grids[0][0]), float(grids[1][0])
    spectrum, axes = np.linalg.eigh(whitener.mT @ sums.scatter @ whitener)
    spectrum, group_counts = np.maximum(spectrum, 0).reshape(-1, size), sums.counts.reshape(-1, n_classes)
    means = (sums.means @ whitener @ axes).reshape(-1, n_classes, size)

    covariance_strength = grids[0][:, None]
    prior_dof, posterior_dof = size + 1 + covariance_strength, size + 1 + covariance_strength + group_counts.sum(1)
    posterior_spectrum, steps = covariance_strength[..., None] + spectrum, np.arange(size)
    gammas = gammaln((posterior_dof[..., None] - steps) / 2).sum(2) - gammaln((prior_dof - steps) / 2).sum(
        1, keepdims=True
    )
    covariance_terms = (
        gammas
        + prior_dof * size / 2 * np.log(covariance_strength)
        - posterior_dof / 2 * np.log(posterior_spectrum).sum(2)
    ).sum(1)
    shrinkage = grids[1][:, None, None] / (grids[1][:, None, None] + group_counts)
    mean_terms, weighted_means = (
        size / 2 * np.log(shrinkage).sum((1, 2)),
        np.sqrt(shrinkage * group_counts)[..., None] * means,
    )
    half_dof, identity = posterior_dof / 2, np.eye(min(n_classes, size))

    def maximise_on_grid(i: slice, j: slice) -> slice:
        whitened_means = weighted_means[j] / np.sqrt(posterior_spectrum[i])[:, :, None]
        if len(identity) == 1:
            coupling = np.log1p(np.einsum("...kj,...kj->...", whitened_means, whitened_means))
        else:
            gram = whitened_means @ whitened_means.mT if n_classes <= size else whitened_means.mT @ whitened_means
            coupling = np.linalg.slogdet(gram + identity).logabsdet
        index = int((covariance_terms[i] + mean_terms[j] - np.vecdot(half_dof[i], coupling)).argmax())
        return slice(index, index + 1)

    all_values = slice(None)
    first = maximise_on_grid(all_values, slice(0, 1))
    j = maximise_on_grid(first, all_values)
    if (i := maximise_on_grid(all_values, j)) != first:
        j = maximise_on_grid(i, all_values)
    return float(grids[0][i][0]), float(grids[1][j][0])
