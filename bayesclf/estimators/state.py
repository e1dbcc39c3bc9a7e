"""The fitted state of a classifier, and its representation in notebooks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy import sparse

from ..data.encoded import EncodedData
from ..data.fingerprint import Fingerprint
from ..data.preprocessing import LevelsByColumn
from ..data.ranges import compute_ranges, round_ranges
from ..data.statistics import SufficientStatistics
from ..exceptions import DataError
from ..fitting.config import InferenceConfig
from ..models.support import CalibratedDistance, Support
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.formatting import TableReprMixin, format_values
from ..utils.parallel import thread_limiter
from ..utils.progress import show_progress


@dataclass(frozen=True, kw_only=True)
class TermSearch(ABC):
    """The arguments of the search that selected a fit's terms, so that cross-validation can repeat it."""

    candidates: tuple[Hashable, ...]  # the columns of the classifier with all terms
    params: dict[str, Any]  # of that classifier

    def add_column_names(self, X: Any) -> Any:
        """Convert an array that has every candidate column to a DataFrame, so that columns can be selected by name."""
        is_full_array = not hasattr(X, "columns") and np.shape(X)[1:] == (len(self.candidates),)
        make_frame = pd.DataFrame.sparse.from_spmatrix if sparse.issparse(X) else pd.DataFrame
        return make_frame(X, columns=list(self.candidates)) if is_full_array else X

    @abstractmethod
    def describe(self) -> str:
        """Format the search as a phrase."""


@dataclass(frozen=True)
class StepwiseSearch(TermSearch):
    """The search of `stepwise`."""

    criterion: str
    direction: str

    @override
    def describe(self) -> str:
        return f"{self.direction} stepwise selection by {self.criterion.upper()} among {len(self.candidates):,} columns"


@dataclass(frozen=True)
class ReductionSearch(TermSearch):
    """The search of `reduce_model`."""

    size: int | None
    keep: tuple[Hashable, ...]
    max_size: int | None

    @override
    def describe(self) -> str:
        return f"projection-predictive selection among {len(self.candidates):,} columns"


@dataclass
class FittedState:
    """Everything that `fit` and `partial_fit` learn. It is assigned in one step, so a failed call changes nothing."""

    statistics: SufficientStatistics  # with unscaled weights, so that more batches can be merged
    config: InferenceConfig
    params: dict[str, Any]  # at the time of the fit; `set_params` takes effect at the next one
    fit: Fit | None = None  # after `partial_fit`, None until first use
    search: TermSearch | None = None
    input_names: tuple[Hashable, ...] | None = None  # all columns of `X`, if a formula selected some in `fit(X, y)`
    fingerprint: Fingerprint | None = None  # of the training rows, if `save` left them out
    support: Support | None = None  # from `get_support`, on first use or from a file
    unmerged: tuple[SufficientStatistics, ...] = ()  # batches whose contingency tables are not yet in `statistics`

    def add_batch(self, batch: SufficientStatistics, config: InferenceConfig, params: dict[str, Any]) -> FittedState:
        """Return the state after `batch`. Contingency tables merge when they double, for amortised linear time."""
        config = replace(config, seed=self.config.seed)
        if self.statistics.ranges is None and (ranges := self._find_ranges()) is not None:
            return replace(self, statistics=replace(self.statistics, ranges=ranges)).add_batch(batch, config, params)
        if batch.statistics_type != "cells" or not self.statistics.n_rows:
            return FittedState(self.statistics.merge(batch), config, params)
        unmerged = (self.unmerged or (self.statistics,)) + ((batch,) if batch.n_rows else ())
        state = FittedState(self.statistics.drop_cells().merge(batch.drop_cells()), config, params, unmerged=unmerged)
        merged_cell_count, *new_cell_counts = (len(statistics.squared_cell_weights) for statistics in unmerged)
        if sum(new_cell_counts) >= merged_cell_count:
            state.merge_cells()
        return state

    def _find_ranges(self) -> Array | None:
        """Return the narrowest known ranges of the training columns."""
        if self.statistics.ranges is not None:
            return self.statistics.ranges
        if self.fit is not None and self.fit.rows is not None:
            return compute_ranges(self.fit.schema, self.fit.rows)
        return None if self.support is None else self.support.ranges

    def get_ranges(self) -> Array | None:
        """Return the rounded ranges of the training columns; None for an earlier release's file without rows."""
        if self.support is not None:
            return self.support.ranges
        return None if (ranges := self._find_ranges()) is None else round_ranges(ranges)

    def get_support(self) -> Support | None:
        """Return `support`, and compute it if this is the first use."""
        if self.support is None and (ranges := self.get_ranges()) is not None:
            fit, distance = self.fit, None
            if fit is not None and fit.rows is not None and len(fit.rows) > 1:
                distance = CalibratedDistance.from_rows(fit.schema, fit.rows)
            self.support = Support(ranges, distance)
        return self.support

    def merge_cells(self) -> None:
        """Add the contingency tables of `unmerged` to `statistics`."""
        if batches := self.unmerged:  # read once, since another thread may merge them too
            self.statistics, self.unmerged = self.statistics.merge_cells(batches), ()


class FittedMixin(ABC):
    """The members of `Classifier` that its mixins use. This is no dataclass, so its attributes are not parameters."""

    progress: bool | str
    state_: FittedState
    classes_: Array
    _known_levels: LevelsByColumn | None = None  # of the full data, if this instance is fitted to a fold of it
    _has_selected_terms: bool = False  # whether this is a clone of a classifier whose terms a search selected
    _has_label_codes: bool = False  # whether this is the copy that fits labels which a meta-estimator may have encoded

    @property
    @abstractmethod
    def fit_(self) -> Fit:
        """The fitted model."""

    @abstractmethod
    def encode(self, X: Any) -> EncodedData:
        """Encode `X` as `fit_` requires."""

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self)

    def copy_with_fit(self, fit: Fit) -> Self:
        """Return a shallow copy of this fitted classifier, with a different `fit_`.

        Parameters
        ----------
        fit : Fit
            A variant of `fit_`, such as `fit_.without_rows()`, which is smaller to send to workers.

        Returns
        -------
        Classifier
            The copy.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(inference="map").fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.copy_with_fit(clf.fit_.without_rows()).fit_.rows is None
        True
        """
        return copy.copy(self)._set_fitted_state(replace(self.state_, fit=fit))

    def _copy_with_params(self, params: dict[str, Any]) -> Self:
        """Return a shallow copy whose attributes are updated from `params`."""
        estimator = copy.copy(self)
        estimator.__dict__.update(params)
        return estimator

    def _set_fitted_state(self, state: FittedState) -> Self:
        """Set `state_` and scikit-learn's fitted attributes, atomically."""
        schema = state.statistics.schema
        names = state.input_names or schema.names
        attributes = {"state_": state, "classes_": schema.classes.copy(), "n_features_in_": len(names)}
        if schema.has_names and all(isinstance(name, str) for name in names):
            attributes["feature_names_in_"] = np.array(names, dtype=object)
        self.__dict__ = {key: value for key, value in vars(self).items() if key != "feature_names_in_"} | attributes
        return self

    @contextmanager
    def _enter_operation(self, label: str) -> Iterator[None]:
        """Limit BLAS to one thread, since the package has its own pool, and show progress under `label`."""
        with thread_limiter.limit_blas(), show_progress(label, self.progress):
            yield


@dataclass(frozen=True, repr=False)
class FitRepr(TableReprMixin):
    """The notebook display of a fit's model, data, engine and convergence. It computes no draws and no PyMC model."""

    heading: str
    state: FittedState
    fit: Fit | DataError  # an error if the batches so far cannot be fitted

    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        statistics, fit = self.state.statistics, self.fit
        data_fields = {
            "rows": statistics.get_weighting(self.state.params["weights"]).describe(),
            "columns": f"{len(statistics.schema.names):,}",
        }
        if isinstance(fit, DataError):
            return self.heading, pd.DataFrame({"": data_fields}), [f"Not ready to predict. {fit}"]
        labels = fit.schema.classes.tolist()
        fields = {"model": fit.model.describe()[0], "classes": format_values(labels)}
        if fit.schema.positive_index is not None:
            fields["event"] = repr(labels[fit.schema.positive_index])
        if fit.model.prior_name and fit.uses_prior:
            fields["prior"] = fit.model.prior_name
        fields |= data_fields | {"inference": fit.engine, "converged": "no" if fit.caution else "yes"}
        if self.state.search is not None:
            fields["columns"] += f", by {self.state.search.describe()}"
        if posterior := fit.posterior:
            fields["inference"] += ", {} × {:,} draws".format(*posterior.shape)
            if diagnostics := posterior.sampler_diagnostics:
                fields["converged"] += f" (R-hat {diagnostics.max_r_hat:.3f}, ESS {diagnostics.min_ess:,.0f})"
        return self.heading, pd.DataFrame({"": fields}), [fit.caution] if fit.caution else []
