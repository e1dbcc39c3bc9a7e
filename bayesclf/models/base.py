"""The interfaces between a model and the code that fits, summarises and evaluates it.

`Model` is the required core. `PyMCModel`, `ExactModel` and `LinearPredictorModel` are optional, and callers test for
them with `isinstance`. Log probabilities are unnormalised: they may omit a constant that all classes share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np
import pandas as pd

from ..data.encoded import EncodedData
from ..data.pymc_data import PyMCData
from ..data.schema import Schema
from ..data.statistics import SufficientStatistics
from ..design.design import Design
from ..exceptions import DataError
from ..families.links import LOGIT
from ..linalg.design_matrix import DesignMatrix
from ..utils.arrays import Array, log_softmax, log_sum_exp, softmax
from ..utils.parameters import NamedDraws, Parameters, Role, flatten_draws, select_by_label

LogProbaFunction = Callable[[EncodedData], Array]
COEFFICIENTS = "beta"  # the key of the design matrix's coefficients in the parameters of a `LinearPredictorModel`


class PredictiveApproximation(NamedTuple):
    """A fast approximation of the posterior predictive distribution."""

    # Returns the design matrix and the `(row,)` offsets of complete rows. All approximations of a model share them.
    build_inputs: Callable[[EncodedData], tuple[DesignMatrix, Array]]
    # Returns `(class, row)` log probabilities for those inputs, and a mask of the rows for which they are accurate.
    evaluate: Callable[[DesignMatrix, Array], tuple[Array, Array]]
    row_width: int  # the float64 values of working memory per row


@dataclass(frozen=True)
class Model(ABC):
    """A model bound to its prior and to the sufficient statistics of its training rows.

    A subclass implements the four abstract methods, which predict from parameter draws and describe them.
    Every other member has a default that is derived from those.
    """

    statistics: SufficientStatistics
    min_chunk_rows: ClassVar[int] = 256  # per chunk in prediction; empirical: trades call overhead against cache use

    @abstractmethod
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return a function from rows to their `(draw, class, row)` log probabilities."""

    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """Return a description of the model and one of its prior, for the report."""

    @abstractmethod
    def get_coords(self) -> dict[str, Any]:
        """Return the labels along each named dimension."""

    @abstractmethod
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        """Return the variables that users read in `idata_.posterior`, on the original scale of the features."""

    @property
    def schema(self) -> Schema:
        """The features and classes of the training rows."""
        return self.statistics.schema

    @property
    def classes(self) -> Array:
        """The class labels."""
        return self.schema.classes

    @property
    def event_name(self) -> str | None:
        """The caption of `summary` that names the positive class."""
        return self.schema.event_caption

    @property
    def prior_name(self) -> str | None:
        """The name of the prior, if the model offers several."""
        return None

    @property
    def presence_columns(self) -> list[Hashable]:
        """The numeric columns of which the model uses only whether they are nonzero."""
        return []

    @property
    def count_columns(self) -> list[Hashable]:
        """The numeric columns in which a negative value is an error."""
        return []

    @property
    def label_order(self) -> Array:
        """The index in `classes` of each code that `y` takes in the PyMC model and in `idata_`."""
        return np.arange(len(self.classes))

    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return a function from rows to their `(class, row)` log posterior predictive probabilities.

        The draws are summed before normalisation, which is correct for probabilities and for joint densities.
        """
        log_proba = self.make_log_proba_function(parameters)
        return lambda rows: log_sum_exp(log_proba(rows), axis=0)

    def make_point_function(self, estimate: Parameters) -> LogProbaFunction:
        """Return a function from rows to their `(class, row)` log probabilities under the one draw of `estimate`."""
        log_proba = self.make_log_proba_function(estimate)
        return lambda rows: log_proba(rows)[0]

    def make_predictive_approximation(self, parameters: Parameters) -> PredictiveApproximation | None:
        """Return an approximation of `make_predictive_function` whose cost per row is independent of the draws."""
        return None

    def make_tabulated_average(self, parameters: Parameters) -> PredictiveApproximation | None:
        """Return a fast average over all draws, for the rows that `make_predictive_approximation` leaves."""
        return None

    def make_probability_function(self, parameters: Parameters) -> Callable[[EncodedData], Array]:
        """Return a function from rows to their `(draw, class, row)` probabilities, to an absolute rounding error."""
        log_proba = self.make_log_proba_function(parameters)

        def compute_probabilities(rows: EncodedData) -> Array:
            values = log_proba(rows)
            if values.shape[1] > 2:
                return softmax(values, axis=1)
            second = LOGIT.compute_cdf(values[:, 1] - values[:, 0])  # one exponential in place of two
            return np.stack([1 - second, second], axis=1)

        return compute_probabilities

    def make_interval_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return `make_log_proba_function` with any uncertainty added that `parameters` do not represent."""
        return self.make_log_proba_function(parameters)

    def make_training_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return `make_log_proba_function` for training rows, as the likelihood evaluates them."""
        return self.make_log_proba_function(parameters)

    def make_log_likelihood_function(self, parameters: Parameters, rows: EncodedData) -> Callable[[slice], Array]:
        """Return a function from a chunk of the training `rows` to its `(row, draw)` pointwise log-likelihood."""
        log_proba = self.make_training_log_proba_function(parameters)
        return lambda chunk: select_by_label(log_softmax(log_proba(rows[chunk]), axis=1), rows.labels[chunk])

    def check_prediction_time(self, n_rows: int) -> None:  # noqa: B027
        """Raise if predicting `n_rows` rows would exceed the run-time limit."""

    def can_impute(self, rows: EncodedData) -> bool:
        """Return whether the model predicts the incomplete `rows` without `prepare_for_missing_values`."""
        return True

    def prepare_for_missing_values(self, rows: EncodedData) -> Self:
        """Return a model that can predict incomplete rows, after fitting any imputer to the training `rows`."""
        return self

    def describe_missing_values(self) -> str:
        """Return a description of how missing values were handled, for the report."""
        return "Missing values were treated as missing at random, and omitted from the likelihood."

    def compute_summary_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        """Return the reported variables that have rows in `summary`."""
        return self.compute_reported_variables(parameters)

    def compute_summary_draws(self, parameters: Parameters) -> Array:
        """Return the `(draw, summary row)` values that `summary` describes."""
        return flatten_draws(self.compute_summary_variables(parameters))

    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        """Return the labels of the rows of `summary`. One draw of `parameters` is sufficient."""
        coords, entries = self.get_coords(), []
        for name, (_, dims) in self.compute_summary_variables(parameters).items():
            for labels in product(*(coords[dim] for dim in dims)):
                label_by_dim = dict(zip(dims, labels, strict=True))
                entries.append((name, label_by_dim.pop("outcome", ""), next(iter(label_by_dim.values()), "")))
        return make_ordered_index(entries, ["parameter", "outcome", "term"])

    def get_summary_roles(self, parameters: Parameters) -> list[Role]:
        """Return the role of each row of `summary`. One draw of `parameters` is sufficient."""
        roles = {"intercept": Role.INTERCEPT, "coef": Role.COEFFICIENT}
        return [roles.get(name, Role.OTHER) for name in self.get_summary_index(parameters).get_level_values(0)]


@dataclass(frozen=True)
class PyMCModel(Model):
    """A model with a PyMC specification: NUTS samples it, and the NumPy implementation is tested against it."""

    target_accept: ClassVar[float] = 0.9  # of NUTS; above PyMC's 0.8, which trades run time for fewer divergences

    @abstractmethod
    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of one draw of each parameter."""

    @abstractmethod
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        """Return the inputs of the PyMC model for `rows`, except for the labels and sample weights."""

    @abstractmethod
    def add_to_pymc_model(self, data: PyMCData) -> None:
        """Add the prior and the likelihood to the PyMC model in context."""

    @abstractmethod
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        """Return the PyMC model's free variables that are not among the reported variables."""

    @abstractmethod
    def compute_log_prior(self, parameters: Parameters) -> Array:
        """Return each draw's log density, up to a constant, under the priors that power-scaling perturbs."""

    @property
    def draw_size(self) -> int:
        """The number of values in one draw."""
        return sum(prod(shape) for shape in self.get_parameter_shapes().values())

    def apply_likelihood_weights(self, rows: EncodedData) -> EncodedData:
        """Return the training `rows` with the sample weights that they have in the likelihood."""
        return rows

    def get_traced_names(self) -> list[str]:
        """Return the names of the PyMC variables that `convert_trace` needs."""
        return list(self.get_parameter_shapes())

    def convert_trace(self, trace: Parameters, rng: np.random.Generator) -> Parameters:
        """Convert draws of the PyMC model to parameters. A prior's `trace` has no variables that depend on labels."""
        return trace

    def get_unreported_draws(self, parameters: Parameters) -> Array | None:
        """Return the draws of any parameters that need convergence checks but have no row in `summary`."""
        return None

    def add_hyperparameter_uncertainty(self, draws: Parameters, rng: np.random.Generator) -> Parameters:
        """Add the uncertainty of estimated hyperparameters to `draws`. It applies to intervals, not to predictions."""
        return draws


class PosteriorSampler(ABC):
    """A source of independent posterior draws, with the functions of them that summaries and intervals need."""

    @property
    @abstractmethod
    def draw_size(self) -> int:
        """The number of values in one draw."""

    @abstractmethod
    def sample_posterior(self, n_draws: int, rng: np.random.Generator) -> Parameters:
        """Return `n_draws` independent draws."""

    @abstractmethod
    def compute_summary_draws(self, parameters: Parameters) -> Array:
        """Return the `(draw, summary row)` values that `summary` describes."""

    @abstractmethod
    def make_interval_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Return a function from rows to their `(draw, class, row)` log probabilities."""


@dataclass(frozen=True)
class ExactModel(PyMCModel, PosteriorSampler):
    """A model whose posterior has a closed form, or is computed on a grid."""

    supports_psis: ClassVar[bool] = True  # whether the predicted probabilities are the likelihood, as PSIS requires

    @abstractmethod
    def make_exact_predictive_function(self) -> LogProbaFunction:
        """Return a function from rows to their exact `(class, row)` log posterior predictive probabilities."""

    @abstractmethod
    def compute_loo_log_proba(self, rows: EncodedData) -> Array:
        """Return the `(class, row)` log probabilities of training `rows`, each under the posterior without it."""

    @abstractmethod
    def compute_map_estimate(self) -> Parameters:
        """Return the estimate of `inference="map"`, as one draw."""

    @abstractmethod
    def compute_classical_estimate(self) -> Parameters:
        """Return the estimate of `inference="classical"`, which uses no prior, as one draw."""

    @override
    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: values.shape[1:] for name, values in self.compute_map_estimate().items()}

    def compute_classical_errors(self) -> tuple[Array | None, float | None]:
        """Return the classical standard errors of the rows of `summary` and their degrees of freedom, if any."""
        return None, None

    @property
    def marginal_sampler(self) -> PosteriorSampler | None:
        """A faster sampler, if any, whose draws are marginally correct for each summary row and each prediction."""
        return None


@dataclass(frozen=True)
class LinearPredictorModel(Model):
    """A model that depends on the features through a design matrix times `parameters[COEFFICIENTS]`.

    For each outcome, `summary` has the rows that `term_roles` describes. The hyperparameters follow them.
    """

    design: Design
    formula = ""  # the formula that defined `design`, if any

    @abstractmethod
    def compute_linear_coefficients(self, parameters: Any) -> tuple[Array, Array]:
        """Return the mean intercept and coefficients over the draws, in scikit-learn's shapes."""

    @abstractmethod
    def compute_summary_covariance_root(self, estimate: Parameters, coefficient_root: Array | None) -> Array | None:
        """Return R, such that `R.T @ R` is the covariance of the rows of `summary` at a classical `estimate`.

        `coefficient_root` is the same factor for the design matrix's coefficients, if the fit stores one.
        """

    @property
    def term_roles(self) -> list[Role]:
        """The roles of one outcome's rows in `summary`."""
        return [Role.INTERCEPT] * self.design.has_intercept + [Role.COEFFICIENT] * (len(self.design.reported_names) - 1)

    def compute_reported_scales(self, parameters: Parameters) -> dict[str, Array]:
        """Return the draws of the prior's scales and correlations, by their labels in `summary`."""
        return {}

    @override
    def get_summary_roles(self, parameters: Parameters) -> list[Role]:
        names = self.compute_reported_scales(parameters)
        hyperparameter_roles = [Role.CORRELATION if name.startswith("cor(") else Role.SCALE for name in names]
        n_outcomes = (len(self.get_summary_index(parameters)) - len(names)) // max(len(self.term_roles), 1)
        return self.term_roles * n_outcomes + hyperparameter_roles


def make_ordered_index(entries: list[Any], names: list[str]) -> pd.MultiIndex:
    """Return an index of the tuples in `entries`, with levels in order of appearance so that it is lexsorted."""
    columns = [pd.Series(column, dtype=object).factorize() for column in zip(*entries, strict=True)]
    codes, levels = zip(*columns, strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def make_no_estimate_error(cause: str) -> DataError:
    """Return the error for a classical estimate that does not exist because of `cause`."""
    return DataError(
        f"There is no classical estimate: {cause}. Use the default, inference='auto', whose prior handles this."
    )
