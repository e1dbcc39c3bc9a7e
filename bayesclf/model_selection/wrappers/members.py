"""The fitted classifiers inside a wrapper, and the models and fits that predict with them."""

import copy
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...data.factors import get_indices
from ...data.schema import Schema
from ...data.sparse import convert_to_dense
from ...data.table import convert_features_to_pandas, take_rows
from ...estimators.base import Classifier
from ...evaluation.predictions import predict_probabilities
from ...evaluation.wrappers import apply_transformers, get_final_estimator
from ...exceptions import DataError, ReliabilityWarning, warn
from ...models.base import COEFFICIENTS, LogProbaFunction, Model
from ...results.fit import Fit
from ...results.fit_types import PointFit, SampledFit
from ...utils.arrays import Array, log_softmax, safe_log
from ...utils.formatting import format_values
from ...utils.parameters import Parameters
from .inputs import decode_input

MEMBER_DRAW = "member_draw"  # the key of the `(draw,)` indices that select a member's draw for each of a wrapper's
_NORMAL_DRAW_COUNT = 1000  # that represent the sampling distribution of a classical estimate
_CHECKED_ROW_COUNT = 50  # of the rows on which a member's input is verified


@dataclass(frozen=True)
class Member:
    """A fitted estimator from any library, as a function of the rows that its wrapper encodes.

    Attributes
    ----------
    name : hashable
        Its key in a stack, or "clf".
    estimator : estimator
        A classifier or a pipeline with `predict_proba`.
    class_indices : ndarray of shape (class,)
        The index among its classes of each of the wrapper's, or -1.
    input_schema : Schema or None
        The schema by which rows are decoded for it. None if the wrapper encodes rows as it does.
    integer_columns : tuple
        The columns that had an integer dtype, on which another library may depend.
    """

    name: Hashable
    estimator: Any
    class_indices: Array
    input_schema: Schema | None = None
    integer_columns: tuple[Hashable, ...] = ()

    @classmethod
    def from_input(cls, name: Hashable, estimator: Any, classes: Array, schema: Schema, X: Any) -> Self:
        """Return a member that has `classes` among those of `schema`, and reads decoded rows of `X`."""
        integer_columns: tuple[Hashable, ...] = ()
        if not isinstance(estimator, Classifier) and not schema.is_sparse:
            X = convert_features_to_pandas(X)
            first_row = convert_to_dense(take_rows(X, np.arange(1)))
            frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(first_row, columns=schema.names)
            integer_columns = tuple(column for column, dtype in frame.dtypes.items() if dtype.kind in "iu")
        return cls(name, estimator, get_indices(schema.classes.tolist(), classes.tolist()), schema, integer_columns)

    def check_decoding(self, X: Any, rows: EncodedData) -> None:
        """Raise `DataError` if an estimator of another library predicts `X` differently from its encoded `rows`."""
        if isinstance(self.estimator, Classifier):
            return
        indices = np.arange(min(len(rows), _CHECKED_ROW_COUNT))
        inputs = take_rows(X, indices), self._decode(rows[indices])
        expected, actual = (predict_probabilities(self.estimator, table)[0] for table in inputs)
        if not np.allclose(expected, actual, atol=1e-5):
            raise DataError(
                f"The predictions of {self.name!r} are random, or depend on the index, a time zone or an unusual dtype "
                "of X. Move the step that reads those to a pipeline that ends in this wrapper."
            )

    @property
    def classifier(self) -> Classifier | None:
        """The bayesclf classifier that makes the predictions, if there is one."""
        final = get_final_estimator(self.estimator)
        return final if isinstance(final, Classifier) else None

    def _decode(self, rows: EncodedData) -> Any:
        assert self.input_schema is not None
        return decode_input(self.input_schema, rows, self.integer_columns)

    def convert_rows(self, rows: EncodedData) -> EncodedData:
        """Return the wrapper's `rows` as `classifier` encodes them."""
        if self.input_schema is None:
            return rows
        assert self.classifier is not None
        converted = self.classifier.encode(apply_transformers(self.estimator, self._decode(rows)))
        return replace(converted, y=None if rows.y is None else self.class_indices[rows.y], weight=rows.weight)

    def _align_classes(self, log_proba: Array) -> Array:
        """Normalise `(..., class, row)` log probabilities, and arrange them by the wrapper's classes."""
        aligned = log_softmax(log_proba, axis=-2)[..., self.class_indices, :]
        aligned[..., self.class_indices < 0, :] = -np.inf
        return aligned

    def predict_log_proba(self, rows: EncodedData) -> Array:
        """Return the `(class, row)` log predictive probabilities."""
        if not len(rows):
            return np.empty((len(self.class_indices), 0))
        if self.classifier is not None:
            return self._align_classes(self.classifier.fit_.predict(self.convert_rows(rows)).T)
        probabilities, log_probabilities = predict_probabilities(self.estimator, self._decode(rows))
        return self._align_classes((safe_log(probabilities) if log_probabilities is None else log_probabilities).T)

    @property
    def has_draws(self) -> bool:
        """Whether it has a posterior, or a classical estimate with a covariance."""
        fit = None if self.classifier is None else self.classifier.fit_
        return fit is not None and (not isinstance(fit, PointFit) or fit.covariance_root is not None)

    @cached_property
    def _draws(self) -> Parameters:
        """The posterior draws, or draws from the normal approximation at a classical estimate."""
        assert self.classifier is not None
        if not isinstance(fit := self.classifier.fit_, PointFit):
            return fit.require_posterior("An interval").parameters
        assert fit.covariance_root is not None
        z = np.random.default_rng(0).standard_normal((_NORMAL_DRAW_COUNT, len(fit.covariance_root)))
        return {COEFFICIENTS: fit.design_coefficients + np.tensordot(z, fit.covariance_root, 1)}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_draws"}

    def make_draw_function(self, indices: Array) -> LogProbaFunction:
        """Return a function from rows to `(draw, class, row)` log probabilities under the draws `indices`.

        The indices wrap around. Without draws, the function repeats `predict_log_proba`.
        """
        if self.classifier is None or not self.has_draws:
            return lambda rows: np.tile(self.predict_log_proba(rows), (len(indices), 1, 1))
        fit, functions = self.classifier.fit_, {}
        parameters = {name: values.take(indices, axis=0, mode="wrap") for name, values in self._draws.items()}

        def compute_log_proba(rows: EncodedData) -> Array:
            model = fit.get_model_for(rows := self.convert_rows(rows))
            if id(model) not in functions:  # the fit keeps both models, with and without an imputer
                functions[id(model)] = model.make_interval_log_proba_function(parameters)
            return self._align_classes(functions[id(model)](rows))

        return compute_log_proba

    def describe(self) -> tuple[str, str]:
        """Return a description of the model and one of its prior, which is "" if it has none."""
        if self.classifier is None:
            return type(get_final_estimator(self.estimator)).__name__, ""
        model, prior = self.classifier.fit_.model.describe()
        return model, prior if self.classifier.fit_.uses_prior else ""


def copy_fitted(estimator: Any) -> Any:
    """Return a copy that a later `fit` of `estimator` does not change. A bayesclf classifier shares its state."""
    return copy.copy(estimator) if isinstance(estimator, Classifier) else copy.deepcopy(estimator)


@dataclass(frozen=True)
class WrapperModel(Model):
    """A model whose probabilities are a function of those of its `members`. Its `statistics` are of its own rows."""

    members: tuple[Member, ...]
    min_chunk_rows: ClassVar[int] = 4096  # each call of a member has a fixed cost, and splits the rows again

    @override
    def describe_missing_values(self) -> str:
        classifiers = filter(None, (member.classifier for member in self.members))
        descriptions = (classifier.fit_.model.describe_missing_values() for classifier in classifiers)
        return " ".join(dict.fromkeys(filter(None, descriptions)))

    def make_draw_function(self, member: Member, indices: Array) -> LogProbaFunction:
        """Return `member.make_draw_function`, with a warning if intervals would omit the member's uncertainty."""
        if not member.has_draws and len(indices) > 1:
            warn(
                f"{member.name!r} has no posterior, so these intervals omit the uncertainty of its predictions. Use a "
                "bayesclf classifier with inference='auto'.",
                ReliabilityWarning,
            )
        return member.make_draw_function(indices)

    def describe_non_convergence(self) -> str:
        """Return a sentence that names the members which did not converge, or ""."""
        names = [member.name for member in self.members if member.classifier and not member.classifier.converged_]
        return f"The fit of {format_values(names)} did not converge; see its fit_.caution." if names else ""


@dataclass(frozen=True, kw_only=True)
class WrapperFit(SampledFit):
    """The draws of a `WrapperModel`. Without `sampler_diagnostics`, only its members' parameters vary between them."""

    @property
    @override
    def _chunk_limits(self) -> tuple[int, int]:
        return len(self.model.statistics.shift), self.model.min_chunk_rows

    @override
    def _compute_summary_columns(self, prob: float, odds: bool) -> dict[str, Array]:
        if self.sampler_diagnostics is None:
            return {"estimate": self.summary_draws[0, 0]}
        return super()._compute_summary_columns(prob, odds)


def iterate_models(fit: Fit) -> Iterator[Model]:
    """Yield the model of `fit`, and those of its bayesclf members at any depth."""
    yield fit.model
    for member in fit.model.members if isinstance(fit.model, WrapperModel) else ():
        yield from iterate_models(member.classifier.fit_) if member.classifier is not None else ()


def get_imputing_fit(fit: Fit) -> Fit:
    """Return the innermost fit that encodes rows as `fit` does, whose model of missing values therefore applies."""
    if isinstance(fit.model, WrapperModel) and (member := fit.model.members[0]).input_schema is None:
        return get_imputing_fit(member.estimator.fit_)
    return fit
