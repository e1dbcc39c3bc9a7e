"""Fitting and prediction on Dask DataFrames. Dask is imported only after one of its collections is passed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from ..exceptions import DataError
from ..utils.arrays import Array
from ..utils.parallel import thread_limiter
from .encoded import EncodedData
from .preprocessing import Preprocessor
from .schema import Schema
from .statistics import SufficientStatistics


def is_dask(data: Any) -> bool:
    """Return whether `data` implements Dask's collection protocol."""
    return hasattr(type(data), "__dask_graph__")


def _check_dataframe(X: Any) -> None:
    if not hasattr(X, "columns"):
        raise DataError(
            f"X is a Dask {type(X).__name__}, but must be a DataFrame. Convert it with dask.dataframe.from_array."
        )


def map_reduce_partitions[T](
    function: Callable[..., T], merge: Callable[[T, T], T], X: Any, y: Any, sample_weight: Any
) -> T:
    """Compute `function(X, y, sample_weight)` on each partition, and `merge` the results in a binary tree."""
    import dask

    _check_dataframe(X)
    collections = [X, y] if sample_weight is None else [X, y, sample_weight]
    if not all(is_dask(collection) and collection.npartitions == X.npartitions for collection in collections):
        raise DataError(
            "With a Dask X, y and sample_weight must be Dask columns with the same partitions. "
            "Take them from the same DataFrame, as in fit(df[columns], df['label'])."
        )
    # Optimising each graph separately could fuse their partitions differently.
    partitions = [collection.to_delayed(optimize_graph=False) for collection in collections]
    task = dask.delayed(partial(_run_on_worker, function), traverse=False)  # serialised once for all partitions
    results = [dask.delayed(operator.call)(task, *arguments) for arguments in zip(*partitions, strict=True)]
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=False)
        results = [dask.delayed(merge)(*pair) for pair in pairs] + results[len(results) // 2 * 2 :]
    return results[0].compute()


def _run_on_worker[T](function: Callable[..., T], X: Any, y: Any, sample_weight: Any = None) -> T:
    with thread_limiter.limit_blas():
        return function(X, y, sample_weight)


def compute_dask_statistics(
    preprocessor: Preprocessor, X: Any, y: Any, sample_weight: Any, schema: Schema | None
) -> SufficientStatistics:
    """Apply `Preprocessor.process_batch` to every partition, and merge the statistics."""
    process = partial(preprocessor.process_batch, schema=schema)
    return map_reduce_partitions(process, SufficientStatistics.merge, X, y, sample_weight)


@dataclass(frozen=True)
class DaskDataset:
    """A `Dataset` whose partitions are read and encoded again in every pass."""

    encode: Callable[..., EncodedData]  # of one partition of `collections`
    collections: tuple[Any, Any, Any]  # X, y and sample_weight

    def map_reduce[T](self, function: Callable[[EncodedData], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each encoded partition on the workers, and `merge` the results."""
        return map_reduce_partitions(partial(_compose, function, self.encode), merge, *self.collections)

    def map_partitions(self, transform: Callable[[EncodedData], EncodedData]) -> DaskDataset:
        """Return the data set that lazily applies `transform` to each encoded partition."""
        return replace(self, encode=partial(_compose, transform, self.encode))


def _compose[T](outer: Callable[[EncodedData], T], inner: Callable[..., EncodedData], *arguments: Any) -> T:
    return outer(inner(*arguments))


def predict_partitions(X: Any, predict: Callable[[Any], Array], classes: Array) -> Any:
    """Lazily apply `predict` to each partition: a Series if it returns labels, or else a column for each class."""
    import dask
    from dask.dataframe.utils import make_meta

    _check_dataframe(X)
    task = partial(_predict_partition, predict, classes)
    meta = task(make_meta(X).astype(object))  # predicting no rows also validates the columns immediately
    # A delayed task is serialised once for all partitions.
    return X.map_partitions(pd.DataFrame.pipe, dask.delayed(task, traverse=False), meta=meta)


def _predict_partition(predict: Callable[[Any], Array], classes: Array, partition: pd.DataFrame) -> Any:
    predictions = predict(partition)
    if predictions.ndim == 2:
        return pd.DataFrame(predictions, partition.index, classes)
    # Parquet cannot infer the type of an empty object column.
    dtype = "string" if all(isinstance(label, str) for label in classes) else classes.dtype
    return pd.Series(predictions, partition.index, dtype)
