"""A posterior predictive check of the class counts in subgroups (Gelman, Meng and Stern, 1996)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..data.dask import is_dask
from ..data.encoded import EncodedData
from ..data.factors import Factor
from ..data.labels import Labels, RowIndex, align_labels
from ..data.preprocessing import Preprocessor
from ..data.schema import Schema
from ..data.sparse import are_matrices_equal
from ..data.survey import check_design
from ..data.survey_sample import SurveySample, sum_by_code
from ..data.table import convert_features_to_pandas, convert_to_pandas
from ..data.weights import are_integers
from ..estimators.base import Classifier
from ..estimators.formulas import prepare_formula_input
from ..evaluation.columns import get_subgroup_columns, get_subgroup_names, read_subgroups, resolve_column
from ..evaluation.evaluation_data import MAX_DRAW_COUNT, RowIndexMap
from ..evaluation.wrappers import apply_transformers, unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..models.base import make_ordered_index
from ..results.fit import MIN_DRAW_CHUNK_ROWS, Posterior
from ..utils.arrays import Array, compute_stride, get_interval_quantiles, safe_divide, softmax
from ..utils.parallel import split_rows
from ..utils.validation import check_in_range
from .case_weights import infer_case_weights
from .survey_means import resolve_subset

_BIN_COUNT = 10  # deciles, as in the Hosmer-Lemeshow test


def compute_predictive_check(
    classifier: Any, X: Any, y: Any = None, *, by: Any = None, sample_weight: Any = None, prob: float = 0.95
) -> pd.DataFrame:
    """Compare the observed count of each class with its counts in labels that are replicated from the posterior.

    On the training rows, the check is conservative for whatever the model estimates, such as the count in a group that
    has its own effect. It is most informative by a column, a combination or a curvature that the model omits.

    For a fit with sampling weights or a design, the counts are weighted totals. A replicated total is then its mean
    under a draw plus a Student-t error, with the design-based variance of the total of the residuals.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier with a posterior, or a pipeline that ends in one.
    X : DataFrame or array-like of shape (n_rows, n_features)
        The training rows or others, in memory.
    y : array-like of shape (n_rows,) or DataFrame of shape (n_rows, n_classes), optional
        The labels, or a column of counts for each class. Omit it if a formula names the response.
    by : str, list of str or array-like of shape (n_rows,), optional
        The columns of `X`, or the values, that define the subgroups. A column with more than 10 values is binned at
        its deciles if it is a numeric feature, or has fractions or dates. By default, all rows are one subgroup.
    sample_weight : array-like of shape (n_rows,) or str, optional
        The number of cases in each row or, if the fit has sampling weights, its sampling weight. By default, training
        rows have their training weights. A fit with a design reads its columns from `X` instead.
    prob : float, default=0.95
        The probability of the equal-tailed intervals.

    Returns
    -------
    DataFrame
        By subgroup and `outcome`. `total` is the number of cases in the subgroup, and `observed` is the count of the
        class. `estimate`, `lower` and `upper` are the mean and the limits of its replicated counts. `p_greater` is the
        probability that a replicated count exceeds `observed`, with ties as a half, so values near 0 or 1 show misfit.

    Raises
    ------
    DataError
        If the data are invalid, counts are not integers, or `X` lacks the columns of the design.
    UnavailableError
        If the fit is a point estimate, or `X` is a Dask table.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X, y = pd.DataFrame({"dose": [1, 2, 3] * 20}), [0, 1, 0] * 20
    >>> table = bc.compute_predictive_check(bc.LDA(random_state=0).fit(X, y), X, y, by="dose")
    >>> table.loc[(2, 1), ["total", "observed", "p_greater"]].round(2).tolist()
    [20.0, 20.0, 0.0]
    """
    check_in_range("prob", prob, 0, 1)
    estimator = unwrap_classifier(classifier)
    posterior = estimator.fit_.require_posterior("A predictive check")
    if is_dask(X):
        raise UnavailableError("A predictive check needs X in memory, but it is a Dask table. Pass a sample of it.")
    X = convert_features_to_pandas(X)
    features = apply_transformers(classifier, X)
    survey, schema = _read_design(estimator, X, sample_weight), posterior.schema
    labels = _read_labels(estimator, X, features, y, sample_weight if survey is None else survey.weights)
    row_map = RowIndexMap.from_input(X, labels.row_indices)
    codes = labels.get_codes(schema.classes, "Pass labels that the classifier was fitted to.")
    rows = replace(estimator.encode(features)[row_map.rows], y=codes, weight=labels.weight)
    by = convert_to_pandas(get_subgroup_columns(X, by))
    if by is None:
        subgroups = Factor(np.zeros(len(rows), dtype=int), ((),))
    else:
        subgroups = read_subgroups(row_map, _bin_continuous_columns(by, schema), limits.LEVELS)

    if survey is not None:
        survey = survey.take(row_map.rows)
    elif estimator.weighting_.reading == "sampling" and labels.weight is not None:
        survey = SurveySample.from_independent_rows(max(len(rows), 2)).take(slice(len(rows)))
    observed = _sum_by_subgroup(_weight_indicators(rows, len(schema.classes)), subgroups)
    if survey is None:
        replicated, observed = _replicate_counts(posterior, rows, subgroups), observed.round().astype(int)
    else:
        replicated = _replicate_totals(posterior, rows, subgroups, survey)
    lower, upper = np.quantile(replicated, get_interval_quantiles(prob), axis=-1, method="inverted_cdf")
    columns = {
        "total": np.broadcast_to(observed.sum(1, keepdims=True), observed.shape),
        "observed": observed,
        "estimate": replicated.mean(-1),
        "lower": lower,
        "upper": upper,
        "p_greater": (1 + np.sign(replicated - observed[..., None]).mean(-1)) / 2,
    }
    names, order = get_subgroup_names(by), posterior.model.label_order
    keys = [(level,) if len(names) == 1 else level for level in subgroups.levels]
    entries = [(*key, label) for key in keys for label in schema.classes[order].tolist()]  # type: ignore[misc]
    index = make_ordered_index(entries, [*names, "outcome"])  # type: ignore[list-item]
    table = pd.DataFrame({name: values[:, order].ravel() for name, values in columns.items()}, index)
    return table if names else table.set_axis(index.get_level_values("outcome"))


def _read_design(estimator: Classifier, X: Any, sample_weight: Any) -> SurveySample | None:
    """Resolve any design of `estimator` against `X`. The weights are those of one case, whatever a row's trials."""
    if (design := estimator.state_.params.get("design")) is None:
        return None
    check_design(design, sample_weight, "auto")
    return resolve_subset(design, X)


def _read_labels(estimator: Classifier, X: Any, features: Any, y: Any, sample_weight: Any) -> Labels:
    """Align the labels and the counts with `X`. `features` is `X` after any steps of a pipeline."""
    if y is None and (formula := estimator.state_.params.get("formula")) is not None:
        _, y = prepare_formula_input(formula, Preprocessor(), X, None)
    y, sample_weight = convert_to_pandas(y), resolve_column(X, sample_weight, "sample_weight")
    if sample_weight is None and not (isinstance(y, pd.DataFrame) and y.shape[1] > 1):
        sample_weight, _ = infer_case_weights(estimator, features)
    weight_type = "sampling" if estimator.weighting_.reading == "sampling" else "counts"
    labels = align_labels(RowIndex.from_input(X), y, sample_weight, weight_type)
    if not len(labels.codes) or not (weight_type == "sampling" or are_integers(labels.weight)):
        raise DataError("A predictive check needs one or more cases, and integer counts in y and sample_weight.")
    return labels


def _bin_continuous_columns(by: Any, schema: Schema) -> Any:
    """Bin the continuous columns of `by` at their quantiles. Other integers, such as group ids, remain levels."""

    def bin_column(column: pd.Series) -> pd.Series:
        has_fractions = column.dtype.kind == "f" and (column.dropna() % 1).any()
        is_continuous = has_fractions or column.name in schema.numeric_names or column.dtype.kind in "mM"
        if not (is_continuous and column.dtype.kind in "iufmM" and column.nunique() > _BIN_COUNT):
            return column
        bins = pd.qcut(column, _BIN_COUNT, duplicates="drop")
        if column.dtype.kind in "mM":
            return bins
        # pandas subtracts from the first edge after rounding it, which gives labels such as -1.7269999999999999.
        return bins.cat.rename_categories(lambda bin: pd.Interval(float(f"{bin.left:.15g}"), bin.right))

    if not isinstance(by, pd.DataFrame | pd.Series):  # values without an index are aligned by position
        return bin_column(pd.Series(by)).array if np.ndim(by) == 1 else by
    return by.apply(bin_column) if isinstance(by, pd.DataFrame) else bin_column(by)


def _weight_indicators(rows: EncodedData, class_count: int) -> Array:
    """Return the `(row, class)` one-hot labels times the weights."""
    return np.eye(class_count)[rows.labels] * rows.weights[:, None]


def _sum_by_subgroup(values: Array, subgroups: Factor) -> Array:
    return sum_by_code(values, subgroups.codes, len(subgroups.levels))


def _allocate_replicates(posterior: Posterior, subgroups: Factor, dtype: type) -> Array:
    """Return `(subgroup, draw, class)` zeros, for the draws of `_iterate_probabilities`."""
    draw_count = len(range(0, posterior.n_samples, compute_stride(posterior.n_samples, MAX_DRAW_COUNT)))
    shape = (len(subgroups.levels), draw_count, len(posterior.model.classes))
    limits.check_memory("The replicated counts", float(np.prod(shape)), "Use fewer subgroups in `by`.")
    return np.zeros(shape, dtype)


def _iterate_probabilities(posterior: Posterior, rows: EncodedData) -> Iterator[tuple[slice, Array]]:
    """Yield each chunk of `rows` with its `(row, draw, class)` probabilities, under thinned draws."""
    stride = compute_stride(posterior.n_samples, MAX_DRAW_COUNT)
    draws = {name: values[::stride] for name, values in posterior.parameters.items()}
    model = posterior.get_model_for(rows)
    is_training = _are_training_rows(posterior, rows)  # if so, KNN must leave out each row's own label
    log_proba = (model.make_training_log_proba_function if is_training else model.make_log_proba_function)(draws)
    for chunk in split_rows(len(rows), posterior.n_samples // stride * len(model.classes), MIN_DRAW_CHUNK_ROWS):
        yield chunk, np.moveaxis(softmax(log_proba(rows[chunk]), axis=1), 2, 0)


def _replicate_counts(posterior: Posterior, rows: EncodedData, subgroups: Factor) -> Array:
    """Return `(subgroup, class, draw)` counts: each row's are multinomial, with the probabilities of that draw."""
    counts, rng = _allocate_replicates(posterior, subgroups, int), np.random.default_rng([posterior.seed, 8])
    trials = rows.weights.round().astype(int)[:, None]
    for chunk, probabilities in _iterate_probabilities(posterior, rows):
        np.add.at(counts, subgroups.codes[chunk], rng.multinomial(trials[chunk], probabilities))
    return counts.mT


def _replicate_totals(posterior: Posterior, rows: EncodedData, subgroups: Factor, survey: SurveySample) -> Array:
    """Return `(subgroup, class, draw)` weighted totals: Σ w p under each draw, plus a design-based error.

    The error has the variance of Σ w (y − p), as in the goodness-of-fit test of Archer and Lemeshow (2006). That is
    near 0 in a subgroup without events, so it is raised to at least w̃ Σ w p (1 − p), which is the variance for
    independent rows of weight w̃. Weights may depend on the label, so w̃ is the least of the classes' Σ w² / Σ w.
    """
    totals, weights = _allocate_replicates(posterior, subgroups, float), rows.weights[:, None]
    indicators = _weight_indicators(rows, totals.shape[2])
    means = np.empty(indicators.shape)
    for chunk, probabilities in _iterate_probabilities(posterior, rows):
        np.add.at(totals, subgroups.codes[chunk], weights[chunk, None] * probabilities)
        means[chunk] = probabilities.mean(1)
    residuals, masks = indicators - weights * means, (subgroups.codes == code for code in range(len(totals)))
    variances = np.array([survey.take(mask).compute_total_covariance(residuals[mask]).diagonal() for mask in masks])
    observed = _sum_by_subgroup(indicators, subgroups)
    typical_weights = safe_divide(_sum_by_subgroup(indicators**2, subgroups), observed, np.inf).min(1, keepdims=True)
    min_variances = typical_weights * _sum_by_subgroup(weights * means * (1 - means), subgroups)
    errors = np.random.default_rng([posterior.seed, 8]).standard_t(max(survey.dof, 1), totals.shape)
    totals += errors * np.sqrt(np.maximum(variances, min_variances))[:, None]
    return totals.clip(0, observed.sum(1)[:, None, None]).mT


def _are_training_rows(posterior: Posterior, rows: EncodedData) -> bool:
    if (training := posterior.rows) is None:
        return False
    pairs = (training.numeric, rows.numeric), (training.codes, rows.codes), (training.labels, rows.labels)
    return all(are_matrices_equal(*pair) for pair in pairs)
