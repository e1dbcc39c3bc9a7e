"""Conversion of fitted state to JSON plus numeric arrays, and back. Only the records in `schema` can be decoded."""

import datetime
import decimal
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from ..design.formula.variables import check_known_functions
from ..design.terms.base import Term
from ..estimators.base import Classifier
from ..estimators.state import FittedState
from ..exceptions import StorageError
from ..priors.specification import Prior
from ..utils.arrays import Array
from .schema import CLASSIFIERS, RECORDS

_RECORD_TYPES = {record.build: record_type for record_type, record in RECORDS.items()}

# tag: (type, conversion to built-in values, its inverse). A subclass precedes its parent.
_VALUE_CODECS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "dict": (Mapping | pd.Series, lambda value: [list(pair) for pair in value.items()], dict),
    "distribution": (Prior, lambda value: [value.name, value.parameters], lambda fields: Prior(fields[0], **fields[1])),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "interval": (
        pd.Interval,
        lambda value: [value.left, value.right, value.closed],
        lambda fields: pd.Interval(*fields),
    ),
    "timestamp": (datetime.datetime, lambda value: value.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda value: pd.Timedelta(value).isoformat(), pd.Timedelta),
    "period": (pd.Period, lambda value: [str(value), value.freqstr], lambda fields: pd.Period(*fields)),
    "missing": (type(pd.NA) | type(pd.NaT), lambda _: None, lambda _: None),
    "index": (pd.Index, lambda value: value.to_numpy(), pd.Index),
    "sparse": (
        sparse.csr_array,
        lambda value: [value.data, value.indices, value.indptr, value.shape],
        lambda fields: _build_sparse_matrix(*fields),
    ),
}


def _build_sparse_matrix(data: Array, indices: Array, row_starts: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Raise `ValueError` for an index outside `shape`, which SciPy's products would not detect."""
    matrix = sparse.csr_array((data, indices, row_starts), shape)
    matrix.check_format()
    return matrix


def build_classifier(name: str, params: dict[str, Any], state: FittedState | None) -> Classifier:
    """Return the classifier that a file describes. Only a member in the parameters of a stack has no `state`."""
    for text in filter(None, (params.get("formula"), None if state is None else state.params.get("formula"))):
        check_known_functions(text)
    classifier: Classifier = CLASSIFIERS[name](**params)
    return classifier if state is None else classifier._set_fitted_state(state)


class Encoder:
    """Encodes values as JSON, and collects their numeric arrays. A shared record is encoded once.

    `export_classifier` returns the name, the parameters and the state that represent a classifier, and
    `redact_record` the copy of a record that is stored.
    """

    def __init__(
        self, export_classifier: Callable[[Classifier], list[Any]], redact_record: Callable[[Any], Any]
    ) -> None:
        self._export_classifier, self._redact_record = export_classifier, redact_record
        self._arrays_by_dtype: dict[str, list[Array]] = defaultdict(list)
        self._sizes_by_dtype: Counter[str] = Counter()
        self._record_indices: dict[int, int] = {}

    def concatenate_arrays(self) -> dict[str, Array]:
        """Return one flat array for each dtype. The time to write a netCDF file is quadratic in its variable count."""
        return {dtype: np.concatenate(arrays, axis=None) for dtype, arrays in self._arrays_by_dtype.items()}

    def __call__(self, value: Any) -> Any:
        """Return the JSON form of `value`, or raise `StorageError` if its type is not supported."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "fiub":
                return {"objects": self(list(pd.Index(value, tupleize_cols=False)))}
            start = self._sizes_by_dtype[dtype := value.dtype.name]
            self._arrays_by_dtype[dtype].append(value)
            self._sizes_by_dtype[dtype] += value.size
            return {"slice": [dtype, start, list(value.shape)]}
        if record_type := _RECORD_TYPES.get(type(value)):
            if id(value) in self._record_indices:
                return {"same": self._record_indices[id(value)]}
            stored = self._redact_record(value)
            content = {key: self(getattr(stored, name)) for key, name in RECORDS[record_type].attributes.items()}
            self._record_indices[id(value)] = len(self._record_indices)
            return {"record": [record_type, content]}
        if isinstance(value, FrozenEstimator):  # a wrapper never refits its `clf` in any case
            return self(value.estimator)
        if isinstance(value, Classifier):
            return {"classifier": self(self._export_classifier(value))}
        for tag, (value_type, to_builtin, _) in _VALUE_CODECS.items():
            if isinstance(value, value_type):
                return {tag: self(to_builtin(value))}
        if isinstance(value, Term):
            raise StorageError(
                f"{value.name} in formula is computed by the class {type(value).__name__}, which cannot be saved "
                "without code. Compute it as a column of X, or pickle the classifier."
            )
        raise StorageError(
            f"{value!r} is a {type(value).__name__}, which cannot be saved without code. Use text, numbers, "
            "bools, dates or intervals for labels, levels, names and parameters. For a user-defined link or term, use "
            "pickle."
        )


class Decoder:
    """Decodes the output of `Encoder`, given its `arrays` and a function that builds each record."""

    def __init__(self, arrays: Mapping[Any, Array], build: Callable[..., Any]) -> None:
        self._arrays, self._build = arrays, build
        self._records: list[Any] = []

    def __call__(self, value: Any) -> Any:
        """Return the object for the JSON `value`."""
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "slice":
                dtype, start, shape = content
                return self._arrays[dtype][start : start + math.prod(shape)].reshape(shape)
            case "array":  # formats 1 and 2 have a variable for each array
                return self._arrays[content]
            case "objects":
                return np.fromiter(self(content), dtype=object)
            case "classifier":
                return build_classifier(*self(content))
            case "same":
                return self._records[content]
            case "record":
                self._records.append(self._build(content[0], **{name: self(item) for name, item in content[1].items()}))
                return self._records[-1]
        return _VALUE_CODECS[tag][2](self(content))
