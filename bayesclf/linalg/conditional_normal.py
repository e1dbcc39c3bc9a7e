"""The distribution of the missing entries of multivariate normal rows, given their observed entries.

`centred` is a `(row, column)` matrix of deviations from the mean, with NaN for the missing entries.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..utils.arrays import Array, group_identical_rows
from ..utils.parallel import split_rows


def iterate_conditionals(centred: Array, precision: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield the conditional distributions, for chunks of rows with equal numbers of missing entries.

    With precision P, the missing part m given the observed part o has covariance inv(P_mm) and mean
    -inv(P_mm) P_mo x_o (Bishop, 2006, Pattern Recognition and Machine Learning, section 2.3.1).

    Yields
    ------
    rows : ndarray of shape (n_rows, 1)
    columns : ndarray of shape (n_rows, n_missing)
        The indices of the missing entries: `centred[rows, columns]`.
    mean : ndarray of shape (n_rows, n_missing)
    covariance : ndarray of shape (n_rows, n_missing, n_missing)
    """
    is_missing = np.isnan(centred)
    missing_counts = is_missing.sum(1)
    for n_missing in np.unique(missing_counts[missing_counts > 0]).tolist():
        members = np.flatnonzero(missing_counts == n_missing)
        chunks = split_rows(len(members), n_missing**2 + len(precision), min_rows=64)
        for rows in (members[chunk] for chunk in chunks):
            columns = np.nonzero(is_missing[rows])[1].reshape(-1, n_missing)
            missing_precision = precision[columns[:, :, None], columns[:, None]]
            covariance = 1 / missing_precision if n_missing == 1 else np.linalg.inv(missing_precision)
            cross_term = np.take_along_axis(np.where(is_missing[rows], 0, centred[rows]) @ precision, columns, axis=1)
            yield rows[:, None], columns, -np.vecdot(covariance, cross_term[:, None]), covariance


def impute_means(centred: Array, precision: Array, sample_weight: Array) -> tuple[Array, Array]:
    """Return the rows with conditional means imputed, and the weighted sum of their conditional covariances."""
    imputed, covariance_sum = centred.copy(), np.zeros(precision.shape)
    for rows, columns, mean, covariance in iterate_conditionals(centred, precision):
        imputed[rows, columns] = mean
        flat_indices = columns[:, :, None] * len(precision) + columns[:, None]
        np.add.at(covariance_sum.ravel(), flat_indices.ravel(), (covariance * sample_weight[rows, None]).ravel())
    return imputed, covariance_sum


def impute_draws(centred: Array, precision: Array, rng: np.random.Generator) -> Array:
    """Return the rows with their missing entries drawn from the conditional distribution."""
    imputed = centred.copy()
    for rows, columns, mean, covariance in iterate_conditionals(centred, precision):
        noise = rng.standard_normal(mean.shape)[:, None]
        imputed[rows, columns] = mean + np.vecdot(np.linalg.cholesky(covariance), noise)
    return imputed


def map_missing_patterns(function: Callable[[Array, Array], Array], X: Array) -> Array:
    """Call `function(rows, observed_columns)` with the indices of each pattern of NaN in `X`.

    The last axis of its result is the row. The results are joined along it, in the order of `X`.
    """
    examples, pattern = group_identical_rows(np.isnan(X).astype(float))
    order = np.argsort(pattern, kind="stable")
    groups = zip(examples, np.split(order, np.bincount(pattern).cumsum()[:-1]), strict=True)
    results = [function(rows, np.flatnonzero(~np.isnan(X[example]))) for example, rows in groups]
    return np.concatenate(results, axis=-1)[..., np.argsort(order)]
