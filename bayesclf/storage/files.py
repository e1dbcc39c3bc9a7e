"""`save` and `load`: one netCDF file with ArviZ's groups and the encoded state of the classifier."""

import hashlib
import json
import os
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, BinaryIO

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..estimators.base import Classifier
from ..exceptions import StorageError
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.parallel import thread_limiter
from ..utils.progress import with_progress
from . import schema, version_1, version_2
from .atomic_write import write_atomically
from .codec import Decoder, Encoder, build_classifier
from .export import CLASSIFIER_NAMES, ClassifierExporter

FORMAT_VERSION = 3
_RECORD_BUILDERS: dict[int, Callable[..., Any]] = {
    1: version_1.migrate_record,
    2: version_2.build_record,
    3: schema.build,
}
# What h5py and the constructors of records and labels raise on invalid content. `decimal` raises ArithmeticError.
_DECODING_ERRORS = (
    OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError, AssertionError,
)  # fmt: skip
_MAX_EXACT_DRAW_ELEMENTS = 10**7  # 80 MB; larger closed-form posteriors are drawn again after `load`


@with_progress("Saving")
def save(classifier: Classifier, path: str | os.PathLike[str], include_data: bool = False) -> None:
    """Write a fitted classifier to one netCDF file, which ArviZ can also open.

    The write is atomic: a failure leaves an existing file unchanged.

    Parameters
    ----------
    classifier : Classifier
        A fitted bayesclf classifier. The members of a wrapper must be bayesclf classifiers too.
    path : str or path-like
        The file to write. Its directory must exist.
    include_data : bool, default=False
        Whether to store the training rows, which `model_`, `loo()` and `KNN` need. Otherwise the file has a
        sketch of two bits for each row, by which a wrapper's `fit` recognises a sample of them.

    Raises
    ------
    StorageError
        If `classifier` is not a bayesclf classifier, contains a value that cannot be stored without code, or needs
        `include_data=True`.

    Examples
    --------
    >>> import tempfile
    >>> import bayesclf as bc
    >>> clf = bc.LDA(inference="map").fit([[0.0], [0.5], [1.0], [3.0], [3.5], [4.0]], list("aaabbb"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     bc.save(clf, f"{directory}/model.nc")
    ...     bc.load(f"{directory}/model.nc").predict([[3.5]]).tolist()
    ['b']
    """
    import xarray as xr

    if type(classifier) not in CLASSIFIER_NAMES:
        raise StorageError(
            f"save takes a bayesclf classifier, not a {type(classifier).__name__}. Pass that step alone, or use pickle."
        )
    check_is_fitted(classifier)
    export = ClassifierExporter(include_data)
    content, encode = export(classifier), Encoder(export, export.redact_record)
    state, fit = json.dumps(encode(content)), content[-1].fit
    arrays = {"state": np.frombuffer(state.encode(), np.uint8)} | encode.concatenate_arrays()
    tree = _build_arviz_groups(fit)
    tree["bayesclf"] = xr.Dataset({name: (f"{name}_index", array) for name, array in arrays.items()})
    tree.attrs = {
        "bayesclf_format": FORMAT_VERSION,
        "bayesclf_version": version("bayesclf"),
        "bayesclf_sha256": _compute_checksum(arrays),
    }
    # The file is built in memory, since HDF5 does not recover from a failed write.
    write_atomically(path, tree.to_netcdf(engine="h5netcdf"))


@with_progress("Loading")
def load(path: str | os.PathLike[str]) -> Classifier:
    """Read a classifier that `save` wrote in this or an earlier release. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    Classifier
        The fitted classifier, with the predictions and summaries that it had when it was saved.

    Raises
    ------
    StorageError
        If the file is damaged, was not written by `save`, or has a newer format.

    Examples
    --------
    >>> import bayesclf as bc
    >>> clf = bc.load("model.nc")  # doctest: +SKIP
    """
    with open(path, "rb") as file:
        try:
            format_version, arrays = _read_arrays(file, path)
            decode = Decoder(arrays, _RECORD_BUILDERS[format_version])
            content = decode(json.loads(arrays["state"].tobytes()))
            content = version_1.migrate_classifier(*content) if format_version == 1 else content
            name, params, state = version_2.migrate_classifier(*content) if format_version <= 2 else content
            assert state is not None
            return build_classifier(name, params, state)
        except StorageError:
            raise
        except _DECODING_ERRORS as error:
            raise StorageError(
                f"{os.fspath(path)!r} is truncated, damaged or not a netCDF file ({error}). Copy it again, or save "
                "the classifier again."
            ) from error


def _read_arrays(file: BinaryIO, path: str | os.PathLike[str]) -> tuple[int, dict[str, Array]]:
    """Return the format version and the verified variables of the group `bayesclf`, without parsing other groups."""
    import h5py

    with h5py.File(file) as root:
        format_version = np.asarray(root.attrs.get("bayesclf_format")).item()
        _check_format_version(path, format_version)
        arrays = {
            name: variable[...].view(bool) if variable.attrs.get("dtype") == "bool" else variable[...]  # as in xarray
            for name, variable in root["bayesclf"].items()
            if not variable.is_scale  # netCDF stores each dimension as an HDF5 dimension scale
        }
        if _compute_checksum(arrays) != root.attrs["bayesclf_sha256"]:
            raise ValueError("its checksum does not match")
    return format_version, arrays


def _build_arviz_groups(fit: Fit | None) -> Any:
    """Return the groups that ArviZ reads."""
    import xarray as xr

    posterior = None if fit is None else fit.posterior
    if posterior is None or (
        posterior.stored_parameters is None and posterior.element_count > _MAX_EXACT_DRAW_ELEMENTS
    ):
        return xr.DataTree()
    with thread_limiter.limit_blas():
        return posterior.build_datatree(reported_only=True)


def _compute_checksum(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).ravel().view(np.uint8))
    return digest.hexdigest()


def _check_format_version(path: str | os.PathLike[str], format_version: Any) -> None:
    if format_version is None:
        raise StorageError(
            f"{os.fspath(path)!r} was not written by bayesclf.save. Open it with xarray or ArviZ instead."
        )
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise StorageError(
            f"{os.fspath(path)!r} has format version {format_version}, but this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade bayesclf."
        )
