"""The interfaces of a fitted model, from which plots, reports, storage and evaluation work.

`fit_types` has their implementations.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy.special import expit

from .. import limits
from ..data.encoded import EncodedData
from ..data.schema import Schema
from ..data.sparse import convert_to_dense
from ..exceptions import UnavailableError
from ..inference.diagnostics import Diagnostics, compute_diagnostics
from ..models.base import COEFFICIENTS, LogProbaFunction, Model, PyMCModel
from ..models.glm.model import RegressionModel
from ..utils.arrays import Array, compute_quantiles, get_interval_quantiles, group_identical_rows, softmax
from ..utils.parallel import parallel_fill, split_rows
from ..utils.parameters import Parameters
from ..utils.validation import check_in_range
from .inference_data import build_parameter_group, build_row_groups, build_sample_stats_group, build_scalar_group
from .parameter_table import ParameterTable
from .pymc_model import build_pymc_model
from .selection import SelectionAdjustment

MIN_DRAW_CHUNK_ROWS = 32  # per chunk that is evaluated for every draw; empirical: call overhead against cache use
_DUPLICATE_SAMPLE_SIZE = 256  # rows that are checked for duplicates; empirical: cost against detection rate
_TYPICAL_ROW_NONZEROS = 32  # of a sparse table, as in a short document
_MAX_LOG_ODDS = 800  # `expit` is exactly 0 or 1 beyond this, and finite values can be interpolated


@dataclass(frozen=True, kw_only=True)
class Fit(ABC):
    """A model with its point estimate, exact posterior or posterior draws: the `fit_` of a classifier.

    A classifier's methods are the usual way to read it. It is immutable.

    Attributes
    ----------
    model : Model
        The model, with its prior and the sufficient statistics of the training rows.
    engine : str
        The algorithm that produced the fit, as in `inference_`.
    rows : EncodedData or None
        The encoded training rows. None after `partial_fit`, a fit on Dask, or loading a file without them.
    iterations : int
        The number of iterations of the search for the posterior mode.
    caution : str
        The text of the convergence warning, or "" if the fit converged.
    design_dof : float or None
        The degrees of freedom of the survey design, such as clusters minus strata. None without a design.
    selection : SelectionAdjustment or None
        Makes the intervals conditional on the search of `stepwise` or `reduce_model`, if one selected the terms.

    Examples
    --------
    >>> from bayesclf import LogisticRegression
    >>> fit = LogisticRegression(inference="map").fit([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]).fit_
    >>> fit.engine, fit.caution, len(fit.rows)
    ('map', '', 4)
    >>> [str(role) for role in fit.parameter_table.roles]
    ['intercept', 'coefficient']
    """

    model: Model
    engine: str
    rows: EncodedData | None = None
    iterations: int = 0
    caution: str = ""
    design_dof: float | None = None
    selection: SelectionAdjustment | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}  # without cached properties

    @property
    def stored_parameters(self) -> Parameters | None:
        """The estimate or the draws, in the model's internal units. None if the posterior has a closed form."""
        return None

    @property
    @abstractmethod
    def parameter_table(self) -> ParameterTable:
        """The parameters of `summary`, with their draws, roles and covariance."""

    @abstractmethod
    def _compute_summary_columns(self, prob: float, odds: bool) -> dict[str, Array]:
        """Return the columns of `summary`. With `odds`, `sd` is on the odds scale and the others are not yet."""

    @abstractmethod
    def _make_predictive_function(self, model: Any) -> LogProbaFunction:
        """Return a function from rows to their `(class, row)` log predictive probabilities under `model`."""

    @property
    def _chunk_limits(self) -> tuple[int, int]:
        """The `row_width` and `min_rows` with which `predict` calls `split_rows`."""
        width = _TYPICAL_ROW_NONZEROS if self.schema.is_sparse else len(self.model.statistics.shift)
        return width + 4 * len(self.schema.classes), self.model.min_chunk_rows

    @property
    def _example_draw(self) -> Parameters:
        """One draw, from which the model labels the rows of `summary`."""
        return {name: values[:1] for name, values in (self.stored_parameters or {}).items()}

    @property
    def schema(self) -> Schema:
        """The features and classes of the training rows."""
        return self.model.schema

    @property
    def posterior(self) -> "Posterior | None":
        """The fit itself if it is a posterior, or None if it is a point estimate."""
        return self if isinstance(self, Posterior) else None

    @property
    def uses_prior(self) -> bool:
        """Whether the fit is Bayesian, and not a classical estimate."""
        return self.engine != "classical"

    @property
    def uses_nuts(self) -> bool:
        """Whether NUTS sampled the PyMC model."""
        return self.engine == "nuts"

    @property
    def has_independent_draws(self) -> bool:
        """Whether the draws are independent samples of the exact posterior."""
        return self.engine == "exact"

    @property
    def design_coefficients(self) -> Array:
        """The stored draws of the design matrix's coefficients, for a model with a linear predictor."""
        return (self.stored_parameters or {})[COEFFICIENTS]

    @cached_property
    def summary_index(self) -> pd.Index:
        """The labels of the rows of `summary`."""
        return self.model.get_summary_index(self._example_draw)

    @cached_property
    def pymc_model(self) -> Any:
        """The `pymc.Model` of the training rows."""
        if not isinstance(self.model, PyMCModel):
            raise UnavailableError(f"model_ is unavailable: {type(self.model).__name__} has no PyMC specification.")
        return build_pymc_model(self.model, self.require_rows("model_"))

    def require_posterior(self, operation: str) -> "Posterior":
        """Return this fit as a posterior, or raise an `UnavailableError` that names `operation`."""
        if self.posterior is None:
            raise UnavailableError(
                f"{operation} needs a posterior, and inference={self.engine!r} gives a point estimate. "
                "Fit with inference='auto'."
            )
        return self.posterior

    def require_rows(self, operation: str) -> EncodedData:
        """Return the training rows, or raise an `UnavailableError` that names `operation`."""
        if self.rows is None:
            raise UnavailableError(
                f"{operation} needs the training rows, which are not kept by partial_fit, by a fit on Dask, or by "
                "save without include_data=True. Use fit on data in memory, or save with include_data=True."
            )
        return self.rows

    def check_independent_rows(self, operation: str) -> None:
        """Raise an `UnavailableError` that names `operation` if the fit has a survey design."""
        if self.design_dof is not None:
            raise UnavailableError(
                f"{operation} assumes independent rows, so it is not valid with design, or with sampling weights and "
                "a group term. Compare models with evaluate(..., cv=) or compare(..., cv=), which keep clusters whole."
            )

    def without_rows(self) -> Self:
        """Return a copy without the training rows, which can still predict rows with missing values."""
        return replace(self, model=self._model_for_missing_values, rows=None)

    def with_event(self, positive: Any) -> Self:
        """Return a copy that reports its parameters with the label `positive` as the positive class."""
        statistics = replace(self.model.statistics, schema=replace(self.schema, positive=positive))
        return replace(self, model=replace(self.model, statistics=statistics))

    @cached_property
    def _model_for_missing_values(self) -> Any:
        """The model with its imputer, which a fit to complete rows computes only on demand."""
        if self.rows is None or not self.uses_prior:
            return self.model
        return self.model.prepare_for_missing_values(self.rows)

    def get_model_for(self, rows: EncodedData) -> Model:
        """Return the model that predicts `rows`, with an imputer if they have missing values."""
        return self._model_for_missing_values if rows.has_missing and not self.model.can_impute(rows) else self.model

    def summary(self, prob: float, *, odds: bool = False) -> pd.DataFrame:
        """Summarise each reported parameter.

        Parameters
        ----------
        prob : float
            The probability of the intervals, between 0 and 1.
        odds : bool, default=False
            Whether to summarise the exponential of each parameter.

        Returns
        -------
        DataFrame
            A row for each parameter, with `estimate` and any measures of uncertainty that the fit has.
        """
        check_in_range("prob", prob, 0, 1)
        columns = self._compute_summary_columns(prob, odds)
        if self.selection is not None:
            columns = self.selection.adjust_summary(columns, prob)
        if odds:
            columns |= {name: np.exp(columns[name]) for name in columns.keys() & {"estimate", "lower", "upper"}}
        return pd.DataFrame(columns, index=self.summary_index.copy()).rename_axis(columns=self.model.event_name)

    def predict(self, rows: EncodedData, transform: Callable[[Array], Array] = np.asarray) -> Array:
        """Compute unnormalised log predictive probabilities.

        Parameters
        ----------
        rows : EncodedData
            The rows to predict, from the classifier's `encode`.
        transform : callable, default=numpy.asarray
            A function, such as a softmax, that is applied to the `(class, row)` values of each chunk of rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The transformed values.
        """
        self.model.check_prediction_time(len(rows))
        log_proba = self._make_predictive_function(self.get_model_for(rows))
        shape = self.schema.classes.shape
        return _map_unique_rows(lambda chunk: transform(log_proba(chunk)).T, rows, shape, *self._chunk_limits)

    def _build_parameter_table(self, draws: Array, covariance_root: Array | None = None) -> ParameterTable:
        """Label the `(draw, summary row)` values in `draws`."""
        roles = pd.Series(self.model.get_summary_roles(self._example_draw), self.summary_index, dtype=object)
        return ParameterTable(pd.DataFrame(draws, columns=roles.index, copy=False), roles, covariance_root)


@dataclass(frozen=True, kw_only=True)
class Posterior(Fit):
    """A fit with posterior draws. The first axis of each parameter has the chains one after another."""

    shape: tuple[int, int]  # the numbers of chains and of draws per chain
    seed: int = 0
    sample_stats: dict[str, Array] = field(default_factory=dict)
    sampler_diagnostics: Diagnostics | None = None  # computed during the fit, if an MCMC sampler ran

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """The draws, in the model's internal units."""

    @property
    @abstractmethod
    def element_count(self) -> int:
        """The number of values in `parameters`, without generating them."""

    def _compute_summary_draws(self) -> Array:
        """Return the `(draw, summary row)` values that `summary` describes."""
        return self.model.compute_summary_draws(self.parameters)

    def _make_interval_function(self, rows: EncodedData) -> LogProbaFunction:
        """Return the function whose `(draw, class, row)` log probabilities give the intervals of `rows`."""
        return self.get_model_for(rows).make_interval_log_proba_function(self.parameters)

    def without_adjustments(self) -> Self:
        """Return the posterior before any variance inflation, as importance sampling requires."""
        return self

    @property
    def n_samples(self) -> int:
        """The number of draws in all chains."""
        return prod(self.shape)

    @cached_property
    def summary_draws(self) -> Array:
        """The `(chain, draw, summary row)` values that `summary` describes."""
        hint = "Lower `draws`, or use inference='map'."
        limits.check_memory("The draws", self.n_samples * len(self.summary_index), hint)
        return self._compute_summary_draws().reshape(*self.shape, -1)

    @cached_property
    @override
    def parameter_table(self) -> ParameterTable:
        return self._build_parameter_table(self.summary_draws.reshape(self.n_samples, -1))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The convergence diagnostics of `summary_draws`."""
        return self.sampler_diagnostics or compute_diagnostics(self.summary_draws, self.sample_stats)

    @override
    def _compute_summary_columns(self, prob: float, odds: bool) -> dict[str, Array]:
        draws = self.summary_draws.reshape(self.n_samples, -1).T

        @np.errstate(**np.geterr())  # worker threads do not inherit the caller's settings
        def summarise_chunk(chunk: slice) -> Array:
            series = np.ascontiguousarray(draws[chunk])
            sd = (np.exp(series) if odds else series).std(1, ddof=1)
            return np.c_[series.mean(1), sd, compute_quantiles(series, get_interval_quantiles(prob))]

        statistics = parallel_fill(np.empty((len(draws), 4)), summarise_chunk, split_rows(*draws.shape))
        return dict(zip(("estimate", "sd", "lower", "upper"), statistics.T, strict=True)) | {
            "ess_bulk": self.diagnostics.ess_bulk,
            "ess_tail": self.diagnostics.ess_tail,
            "r_hat": self.diagnostics.r_hat,
        }

    def compute_probability_draws(self, rows: EncodedData, stride: int = 1, *, for_intervals: bool = False) -> Array:
        """Return the `(row, class, draw)` probabilities of `rows` under every `stride`-th draw.

        With `for_intervals`, they include the uncertainty that `Model.make_interval_log_proba_function` adds.
        """
        shape = (len(self.model.classes), len(range(0, self.n_samples, stride)))
        hint = "Pass fewer rows, or lower `draws`."
        limits.check_memory("The probabilities of each draw", len(rows) * prod(shape), hint)
        model = self.get_model_for(rows)
        make_function = model.make_interval_log_proba_function if for_intervals else model.make_log_proba_function
        log_proba = make_function({name: values[::stride] for name, values in self.parameters.items()})
        return _map_unique_rows(
            lambda chunk: softmax(log_proba(chunk), axis=1).T, rows, shape, prod(shape), is_joint=True
        )

    def compute_labelled_probabilities(self, rows: EncodedData, *, for_intervals: bool = False) -> Any:
        """Return the probabilities of `rows` as an `xarray.DataArray` over `(chain, draw, row, outcome)`."""
        import xarray as xr

        draws = self.compute_probability_draws(rows, for_intervals=for_intervals)
        coords = {
            "chain": np.arange(self.shape[0]),
            "draw": np.arange(self.shape[1]),
            "row": rows.names.to_flat_index().to_numpy(),
            "outcome": self.schema.classes.copy(),
        }
        values = np.moveaxis(draws.reshape(*draws.shape[:2], *self.shape), (0, 1), (2, 3))
        return xr.DataArray(values, coords, tuple(coords), "probability")

    def compute_intervals(self, rows: EncodedData, prob: float) -> Array:
        """Return the `(row, class, 2)` equal-tailed intervals with probability `prob` of the class probabilities."""
        log_proba = self._make_interval_function(rows)
        n_classes, levels = len(self.model.classes), get_interval_quantiles(prob)

        def compute_chunk(chunk: EncodedData) -> Array:
            logits = log_proba(chunk)
            if n_classes > 2:
                return compute_quantiles(softmax(logits, axis=1).T, levels)
            log_odds = (logits[:, 1] - logits[:, 0]).T.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
            lower, upper = expit(compute_quantiles(log_odds, levels)).T
            return np.array([[1 - upper, lower], [1 - lower, upper]]).T

        return _map_unique_rows(compute_chunk, rows, (n_classes, 2), self.n_samples * n_classes)

    def split_rows(self, n_rows: int) -> list[slice]:
        """Split `n_rows` rows into chunks whose probabilities under every draw fit the cache."""
        return split_rows(n_rows, self.n_samples * len(self.model.classes), MIN_DRAW_CHUNK_ROWS)

    def build_datatree(self, *, reported_only: bool = False) -> Any:
        """Return an xarray `DataTree` in ArviZ's schema.

        With `reported_only`, it has only the reported variables and `sample_stats`.
        """
        import xarray as xr

        model, draws = self.model, self.parameters
        rng = np.random.default_rng([self.seed, 1, 1])
        groups = {
            "posterior": build_parameter_group(model, draws, self.shape, rng, reported_only=reported_only),
            "sample_stats": build_sample_stats_group(self.sample_stats, self.shape),
        }
        if isinstance(model, PyMCModel) and not reported_only:
            groups["log_prior"] = build_scalar_group({"prior": model.compute_log_prior(draws)}, self.shape)
        if self.rows is not None and not reported_only:
            groups |= build_row_groups(model, draws, self.rows, self.split_rows(len(self.rows)), self.shape, rng)
        is_small = self.element_count <= limits.PRIOR_CELLS
        if isinstance(model, RegressionModel) and is_small and not reported_only and model.has_regular_prior_density:
            prior_draws = model.prior.draw_parameters(self.n_samples, model.n_contrasts, rng)
            groups["prior"] = build_parameter_group(model, prior_draws, (1, self.n_samples), rng)
        return xr.DataTree.from_dict(groups)

    @cached_property
    def idata(self) -> Any:
        """The `idata_` of the classifier."""
        return self.build_datatree()


def _map_unique_rows(
    function: Callable[[EncodedData], Array],
    rows: EncodedData,
    shape: tuple[int, ...],
    row_width: int,
    min_rows: int = MIN_DRAW_CHUNK_ROWS,
    *,
    is_joint: bool = False,
) -> Array:
    """Apply `function` to chunks of `rows`, and return its `(row, *shape)` results.

    If duplicate rows are common, each is evaluated once. That is faster, and keeps ties exact: BLAS rounds
    differently at the edge of a chunk, which would rank equal rows by their position and change the AUC.

    `is_joint` marks results that are compared between rows draw by draw. Only those depend on which unseen level
    of a grouping column a row has.
    """
    if not is_joint:
        rows = replace(rows, new_level_hashes=None)
    if len(rows) == 1:
        return np.ascontiguousarray(function(rows), dtype=float)
    inverse: Array | slice = slice(None)
    if _has_duplicates(rows[:: 1 + len(rows) // _DUPLICATE_SAMPLE_SIZE]):
        level_ids = rows.codes if rows.new_level_hashes is None else rows.codes + rows.new_level_hashes
        unique_indices, inverse = group_identical_rows(rows.numeric, level_ids)
        rows = rows[unique_indices]
    chunks = split_rows(len(rows), row_width, min_rows)
    return parallel_fill(np.empty((len(rows), *shape)), lambda chunk: function(rows[chunk]), chunks)[inverse]


def _has_duplicates(rows: EncodedData) -> bool:
    """Return whether two `rows` have equal features. A first numeric column without ties rules that out quickly."""
    first_column = np.sort(convert_to_dense(rows.numeric[:, :1]), axis=0)
    if len(rows) < 2 or (first_column.size and (first_column[1:] > first_column[:-1]).all()):
        return False
    return len(group_identical_rows(rows.numeric, rows.codes)[0]) < len(rows)
