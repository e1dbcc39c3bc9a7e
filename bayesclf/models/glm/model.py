"""The regression model: its coefficients, its predictions and its PyMC model.

`beta` is the `(draw, contrast, column)` coefficients of the standardised design matrix.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData, InMemoryDataset
from ...data.pymc_data import PyMCData, check_complete_rows, escape_variable_name
from ...data.schema import MISSING_LEVEL
from ...design.imputation.copula import IMPUTATION_COUNT, fit_prediction_copula
from ...families.base import Family
from ...families.bernoulli import BernoulliFamily
from ...families.categorical import CategoricalFamily, get_contrast_matrix
from ...families.links import Link
from ...families.moments import MomentApproximation, ThresholdMomentApproximation
from ...families.tabulated import MIN_INCREMENT, TabulatedAverage, ThresholdTabulatedAverage
from ...families.threshold import ThresholdFamily
from ...utils.arrays import Array, log_sum_exp
from ...utils.parameters import NamedDraws, Parameters
from ..base import LinearPredictorModel, LogProbaFunction, PredictiveApproximation, PyMCModel, make_ordered_index
from .new_groups import add_independent_new_groups
from .prior.description import describe_prior
from .prior.joint import JointPrior
from .pymc_mixture import add_mixture_terms, build_mixture_inputs

# Empirical: with fewer draws or more classes, the moment approximation costs more than the average over draws.
_MIN_DRAWS_PER_COEFFICIENT, _MAX_APPROXIMATED_CLASSES = 4, 25
_MAX_TABULATED_COEFFICIENTS = 2**23  # of all draws (64 MiB), since the tabulated average keeps a copy of them
_MIN_FAST_LOG_PROBABILITY = -650  # float64 loses precision below exp(-708); the margin is for the mean over draws
_IMPUTATION_BATCHES = 8  # so that a batch's imputations take about twice the memory of all the rows
_MIN_KERNEL_DENSITY_DOF = 2  # with fewer, the range of 4,000 Student-t draws is hundreds of scales
GROUP_CANDIDATES = "group_candidates"  # the key of the `(draw, group)` draws of missing group-level values

type ScoreFunction = Callable[[EncodedData, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class RegressionModel(LinearPredictorModel, PyMCModel):
    """A generalised linear model of class labels.

    Attributes
    ----------
    parameterization : {"log-odds", "sum to zero", "against first"}
        How coefficients are reported: as one set, which is on the link's scale; as a set for each class; or as a set
        for each class but the first, relative to that.
    """

    family: Family
    prior: JointPrior
    parameterization: str
    formula: str = ""

    @property
    def link(self) -> Link:
        """The link function."""
        return self.family.link

    @property
    def n_contrasts(self) -> int:
        """The number of linear predictors of a row."""
        return self.family.n_contrasts

    @property
    def has_outcome_axis(self) -> bool:
        """Whether the reported coefficients are by class, rather than a single set."""
        return self.parameterization != "log-odds"

    @property
    def family_name(self) -> str:
        """The adjective that describes this regression, such as "logistic"."""
        binary_name = "logistic" if self.link.is_logit else self.link.name
        return "softmax (multinomial logistic)" if self.has_outcome_axis else binary_name

    @property
    @override
    def target_accept(self) -> float:  # type: ignore[override]
        return max((prior.target_accept for prior in self.prior.components), default=PyMCModel.target_accept)

    @property
    @override
    def prior_name(self) -> str:
        return self.prior.name

    @property
    def has_regular_prior_density(self) -> bool:
        """Whether a kernel density estimate of prior draws is accurate at 0 for every coefficient of `summary`.

        `arviz.bayes_factor` needs that. A learned scale makes the density at 0 infinite, and the range of draws with
        Cauchy-like tails makes ArviZ's grid of 512 bins too coarse.
        """
        reported = np.r_[:1, *(columns for term, columns in self.design.term_slices if term.reported_names)]
        return not any(
            (prior.hyperparameter_names or prior.dof < _MIN_KERNEL_DENSITY_DOF)
            and np.isin(prior.columns, reported).any()
            for prior in self.prior.components
        )

    @override
    def describe(self) -> tuple[str, str]:
        terms = " with squares and products of columns" if self.design.degree == 2 else ""
        differences = " These priors apply to each difference between two classes." if self.n_contrasts > 1 else ""
        prior = describe_prior(self.prior, self.design, self.family.get_sign(self.schema))
        return f"{self.family_name} regression{f' ({self.formula})' if self.formula else terms}", prior + differences

    @override
    def describe_missing_values(self) -> str:
        has_missing_level = any(MISSING_LEVEL in levels for levels in self.schema.levels.values())
        level_text = "A missing category was treated as a separate level. " * has_missing_level
        if self.design.is_sparse:
            return f"{level_text}A missing number was replaced by the mean of its column."
        if self.design.covariate_model is None:
            number_text = (
                "Missing numbers were assumed to be missing at random, and were integrated out over "
                f"{IMPUTATION_COUNT} imputations of their row from a Gaussian copula."
            )
            return (level_text + number_text * bool(self.statistics.missing_weight.any())).strip()
        columns = ", ".join(str(name) for name, levels in self.schema.levels.items() if MISSING_LEVEL in levels)
        return (
            "Missing values were assumed to be missing at random, and were integrated out of the likelihood under a "
            "joint model: the regression, and a sequence of semiparametric odds-ratio models (Chen, 2004) for the "
            "incomplete predictors, whose numeric values were binned. The coefficients of those models were estimated "
            "with the regression's, and integrated out by Laplace's method."
        ) + (f" In {columns}, a missing value was instead treated as a separate level." if has_missing_level else "")

    # Reported parameters

    @override
    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        scale_shapes = {escape_variable_name(name): () for name in self.prior.hyperparameter_names}
        return {"beta": (self.n_contrasts, len(self.design)), **scale_shapes}

    @override
    def get_coords(self) -> dict[str, Any]:
        outcomes = self.classes.tolist()
        if self.parameterization == "against first":  # of two classes, against the one that is not the positive class
            outcomes = outcomes[:: self.schema.sign][1:]
        terms, contrasts = self.design.reported_names[1:], range(self.n_contrasts)
        return {"term": terms, "outcome": outcomes, "contrast": contrasts, "design": self.design.column_names}

    def to_reported(self, beta: Any) -> Any:
        """Convert `(..., contrast, column)` coefficients to `(..., outcome, column)`, or else to `(..., column)`."""
        sign, contrasts = self.family.get_sign(self.schema), get_contrast_matrix(self.family.n_classes)
        if not self.has_outcome_axis:
            return sign * beta[..., 0, :]
        return (contrasts if self.parameterization == "sum to zero" else sign * (contrasts[1:] - contrasts[0])) @ beta

    def _compute_coefficients(self, beta: Any, concatenate: Any = np.concatenate) -> dict[str, NamedDraws]:
        """Return the reported variables that depend on `beta`, which is an array or, with `concatenate`, a tensor."""
        dims: tuple[str, ...] = ("outcome",) if self.has_outcome_axis else ()
        intercept, coef = self.design.to_original_scale(self.to_reported(beta), concatenate)
        intercepts = {"intercept": NamedDraws(intercept, dims)} if self.design.has_intercept else {}
        return intercepts | {"coef": NamedDraws(coef, (*dims, "term"))}

    @override
    def compute_reported_scales(self, parameters: Any) -> dict[str, Any]:
        has_scales = any(escape_variable_name(name) in parameters for name in self.prior.hyperparameter_names[:1])
        return self.prior.compute_reported_scales(self.design, parameters) if has_scales else {}

    @override
    def compute_reported_variables(self, parameters: Parameters) -> dict[str, NamedDraws]:
        scales = self.compute_reported_scales(parameters)
        scale_variables = {escape_variable_name(name): NamedDraws(values) for name, values in scales.items()}
        return self._compute_coefficients(parameters["beta"]) | scale_variables

    @override
    def compute_summary_draws(self, parameters: Parameters) -> Array:
        *intercepts, coef = (variable.values for variable in self._compute_coefficients(parameters["beta"]).values())
        columns = [*(values.reshape(*coef.shape[:-1], -1) for values in intercepts), coef]
        terms = np.concatenate(columns, axis=-1).reshape(len(coef), -1)
        return np.column_stack([terms, *self.compute_reported_scales(parameters).values()])

    def compute_summary_derivatives(self, beta: Array, directions: Array) -> Array:
        """Return the `(direction, summary row)` directional derivatives at the `(contrast, column)` point `beta`."""
        return self.compute_summary_draws({"beta": directions})

    @override
    def compute_summary_covariance_root(self, estimate: Parameters, coefficient_root: Array | None) -> Array | None:
        beta = estimate["beta"][0]
        return None if coefficient_root is None else self.compute_summary_derivatives(beta, coefficient_root)

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        terms, scales = (
            self.design.reported_names[not self.design.has_intercept :],
            self.compute_reported_scales(parameters),
        )
        if not self.has_outcome_axis:
            return pd.Index([*terms, *scales], name="term")
        outcomes, level_names = self.get_coords()["outcome"], ["outcome", "term"]
        if not scales:
            return pd.MultiIndex.from_product([outcomes, terms], names=level_names)
        return make_ordered_index([*product(outcomes, terms), *product([""], scales)], level_names)

    @override
    def get_unreported_draws(self, parameters: Parameters) -> Array | None:
        """Return the group effects, and the coefficients of basis functions."""
        slices = [columns for term, columns in self.design.term_slices if term.is_indexed or not term.reported_names]
        indices = np.r_[:0, *slices]
        return parameters["beta"][..., indices] if len(indices) else None

    @override
    def compute_linear_coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        beta, contrasts = parameters["beta"].mean(0), get_contrast_matrix(len(self.classes))
        if len(self.classes) > 2:
            beta = (contrasts - contrasts[0] * (self.parameterization == "against first")) @ beta
        return self.design.to_original_scale(beta)

    # Prediction

    @override
    def can_impute(self, rows: EncodedData) -> bool:
        return self.design.can_impute(rows)

    @override
    def prepare_for_missing_values(self, rows: EncodedData) -> Self:
        if self.design.is_sparse:
            return self
        copula = self.design.copula or fit_prediction_copula(self.statistics, InMemoryDataset(rows))
        return replace(self, design=replace(self.design, copula=copula))

    def _compute_offset(self, rows: EncodedData) -> Any:
        return self.family.get_sign(self.design.statistics.schema) * self.design.compute_offset(rows)

    def _make_predictor_function(self, beta: Array) -> Callable[[EncodedData], Array]:
        """Return a function from complete rows to their `(draw, contrast, row)` linear predictors."""
        predict = self.design.make_linear_predictor(beta)
        return (lambda rows: predict(rows) + self._compute_offset(rows)) if self.design.has_offset else predict

    def _apply_inverse_link(self, beta: Array, predict: Callable[[EncodedData], Array]) -> LogProbaFunction:
        """Return a function from complete rows to the `(draw, class, row)` log probabilities of `predict(rows)`."""
        return lambda rows: self.family.compute_log_probabilities(predict(rows))

    def _average_over_imputations(self, log_proba: LogProbaFunction) -> LogProbaFunction:
        """Extend `log_proba` to incomplete rows, by averaging their probabilities over their imputations."""

        def compute_average(rows: EncodedData) -> Array:
            imputations = self.design.impute_rows(rows)
            return imputations.average_log_probabilities(log_proba(imputations.rows))

        def compute_log_proba(rows: EncodedData) -> Array:
            if not rows.has_missing:
                return log_proba(rows)
            is_incomplete, batch_size = rows.is_incomplete, max(len(rows) // _IMPUTATION_BATCHES, _IMPUTATION_BATCHES)
            batches = np.array_split(np.flatnonzero(is_incomplete), math.ceil(is_incomplete.sum() / batch_size))
            values = [] if is_incomplete.all() else [log_proba(rows[~is_incomplete])]
            values += [compute_average(rows[batch]) for batch in batches]
            return np.concatenate(values, axis=-1)[..., np.argsort(is_incomplete, kind="stable").argsort()]

        return compute_log_proba

    def _select_group_candidates(self, log_proba: LogProbaFunction, parameters: Parameters) -> LogProbaFunction:
        """Make each draw use its own value of a training group's missing feature, which trades off with its effect."""
        imputations = self.design.group_imputations
        if imputations is None or GROUP_CANDIDATES not in parameters:
            return log_proba

        def compute_log_proba(rows: EncodedData) -> Array:
            positions = imputations.locate_rows(rows)
            values = log_proba(imputations.fill_mode(rows))
            if len(indices := np.flatnonzero(positions >= 0)):
                expanded = imputations.expand_rows(rows[indices], positions[indices])
                candidates = parameters[GROUP_CANDIDATES][:, None, positions[indices]]
                for candidate, chunk in enumerate(np.split(np.arange(len(expanded)), len(imputations.values))):
                    values[..., indices] = np.where(
                        candidates == candidate, log_proba(expanded[chunk]), values[..., indices]
                    )
            return values

        return compute_log_proba

    @override
    def make_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        predict = self._make_predictor_function(parameters["beta"])
        predict = add_independent_new_groups(predict, self.schema, self.design, self.prior.components, parameters)
        log_proba = self._average_over_imputations(self._apply_inverse_link(parameters["beta"], predict))
        return self._select_group_candidates(log_proba, parameters)

    @override
    def make_point_function(self, estimate: Parameters) -> LogProbaFunction:
        """Under the logit link, return the logits of complete rows, since callers normalise them."""
        predict_any = super().make_point_function(estimate)
        if not isinstance(self.family, CategoricalFamily):
            return predict_any
        predict, contrasts = self._make_predictor_function(estimate["beta"]), self.family.contrasts
        return lambda rows: predict_any(rows) if rows.has_missing else np.dot(contrasts, predict(rows)[0])

    @override
    def make_training_log_proba_function(self, parameters: Parameters) -> LogProbaFunction:
        """Training rows have no new groups, so `parameters` needs only "beta"."""
        beta = parameters["beta"]
        log_proba = self._average_over_imputations(self._apply_inverse_link(beta, self._make_predictor_function(beta)))
        return self._select_group_candidates(log_proba, parameters)

    def make_score_function(self, beta: Array, directions: Array) -> ScoreFunction:
        """Return a function from complete rows and `(candidate, row)` labels to their log probabilities and scores.

        The `(direction, candidate, row)` scores are derivatives at the `(contrast, column)` point `beta`.
        """
        predict, predict_directions = (
            self._make_predictor_function(beta[None]),
            self.design.make_linear_predictor(directions),
        )

        def compute_scores(rows: EncodedData, labels: Array) -> tuple[Array, Array]:
            predictors = predict(rows)
            log_proba, scores = zip(
                *(self.family.compute_scores(predictors, candidate) for candidate in labels), strict=True
            )
            return np.concatenate(log_proba), np.einsum(
                "dcr,kcr->dkr", predict_directions(rows), np.concatenate(scores)
            )

        return compute_scores

    @override
    def make_predictive_function(self, parameters: Parameters) -> LogProbaFunction:
        beta = parameters["beta"]
        log_proba = self._apply_inverse_link(beta, self._make_predictor_function(beta))

        def predict_stably(rows: EncodedData) -> Array:
            return log_sum_exp(log_proba(rows), axis=0) - np.log(len(beta))

        if self.design.group_imputations is not None:
            log_proba = self.make_training_log_proba_function(parameters)
            return predict_stably
        if self.design.has_offset or not isinstance(self.family, CategoricalFamily):
            return self._average_over_imputations(predict_stably)
        predict_fast = self.family.make_predictive_function(np.ascontiguousarray(beta))

        def predict(rows: EncodedData) -> Array:
            values = predict_fast(self.design.build_batch_matrix(rows))
            if (is_inaccurate := ~(values > _MIN_FAST_LOG_PROBABILITY).all(0)).any():  # underflow, or NaN
                values[:, is_inaccurate] = predict_stably(rows[is_inaccurate])
            return values

        return self._average_over_imputations(predict)

    @override
    def make_log_likelihood_function(self, parameters: Parameters, rows: EncodedData) -> Callable[[slice], Array]:
        compute_stably = super().make_log_likelihood_function(parameters, rows)
        if self.design.has_offset or not isinstance(self.family, CategoricalFamily) or rows.has_missing:
            return compute_stably
        compute_fast = self.family.make_pointwise_function(parameters["beta"])

        def compute_log_likelihood(chunk: slice) -> Array:
            values = compute_fast(self.design.build_batch_matrix(rows[chunk]), rows.labels[chunk])
            return values if np.isfinite(values.min()) else compute_stably(chunk)

        return compute_log_likelihood

    @override
    def make_probability_function(self, parameters: Parameters) -> Callable[[EncodedData], Array]:
        predict = self._make_predictor_function(parameters["beta"])
        predict = add_independent_new_groups(predict, self.schema, self.design, self.prior.components, parameters)
        cut_points = self._compute_cut_points(parameters["beta"])
        compute_with_imputation = super().make_probability_function(parameters)
        return lambda rows: (
            compute_with_imputation(rows)
            if rows.has_missing
            else self.family.compute_probabilities(predict(rows) - cut_points)
        )

    def _compute_cut_points(self, beta: Array) -> Array | float:
        """Return the `(draw, cut point, 1)` values that are subtracted from the linear predictor."""
        return 0.0

    def _compute_margin_coefficients(self, beta: Array) -> Array:
        """Return `(draw, predictor, column)` coefficients of each class against the first, or of each threshold."""
        contrasts = get_contrast_matrix(len(self.classes))
        return beta if len(self.classes) == 2 else (contrasts[1:] - contrasts[0]) @ beta

    def _compute_increments(self, beta: Array) -> Array:
        """Return the `(draw, increment)` differences between consecutive cut points."""
        return np.empty((len(beta), 0))

    def _bind_approximation(self, approximation: Any, row_width: int) -> PredictiveApproximation:
        return PredictiveApproximation(
            lambda rows: (self.design.build_batch_matrix(rows), np.zeros(len(rows)) + self._compute_offset(rows)),
            approximation.predict,
            row_width,
        )

    @override
    def make_predictive_approximation(self, parameters: Parameters) -> PredictiveApproximation | None:
        beta, n_classes = parameters["beta"], len(self.classes)
        n_draws, _, n_columns = beta.shape
        if n_draws < _MIN_DRAWS_PER_COEFFICIENT * (n_classes - 1) * n_columns or n_classes > _MAX_APPROXIMATED_CLASSES:
            return None
        coefficients, increments = self._compute_margin_coefficients(beta), self._compute_increments(beta)
        approximation = MomentApproximation(coefficients)
        if isinstance(self.family, ThresholdFamily):
            increment_cv = float((increments.std(0) / increments.mean(0)).max(initial=0))
            approximation = ThresholdMomentApproximation(coefficients, increment_cv, family=self.family)
        return self._bind_approximation(approximation, n_classes * (n_columns + n_classes - 1) // 2)

    @override
    def make_tabulated_average(self, parameters: Parameters) -> PredictiveApproximation | None:
        beta = parameters["beta"]
        is_large = (len(self.classes) - 1) * beta[:, 0].size > _MAX_TABULATED_COEFFICIENTS
        if is_large or (self._compute_increments(beta).mean(0) < MIN_INCREMENT).any():
            return None
        coefficients = self._compute_margin_coefficients(beta)
        family = self.family if isinstance(self.family, ThresholdFamily) or self.n_contrasts > 1 else BernoulliFamily(2)
        if isinstance(family, ThresholdFamily):
            return self._bind_approximation(ThresholdTabulatedAverage(coefficients, family), len(self.design))
        return self._bind_approximation(TabulatedAverage(coefficients), len(self.design))

    # The PyMC model

    @override
    def build_pymc_data(self, rows: EncodedData) -> dict[str, Array]:
        if self.design.is_sparse:
            return self._build_inputs(self.design.impute_mode(rows))
        if not self.statistics.missing_weight.any():
            return self._build_inputs(check_complete_rows(rows))
        cases, mixture_inputs = build_mixture_inputs(self.design, rows)
        return self._build_inputs(cases) | mixture_inputs

    def _build_inputs(self, rows: EncodedData) -> dict[str, Array]:
        offset = {"offset": self._compute_offset(rows)} if self.design.has_offset else {}
        return offset | self.design.build_matrix(rows).get_arrays()

    @override
    def add_to_pymc_model(self, data: PyMCData) -> None:
        import pymc as pm

        beta, pymc_model = self.prior.add_to_model(self.n_contrasts), pm.modelcontext(None)
        for name, (values, dims) in self._compute_coefficients(beta, pm.math.concatenate).items():
            pm.Deterministic(name, values, dims=dims or None)
        for name, value in self.compute_reported_scales(pymc_model).items():
            if escape_variable_name(name) not in pymc_model:
                pm.Deterministic(escape_variable_name(name), value)

        def build_predictor(coefficients: Any) -> Any:
            has_levels = "levels" in data.values
            leading = coefficients[: self.design.n_dense] if has_levels else coefficients
            if self.design.is_sparse:
                leading = coefficients[:1] - pm.math.dot(self.design.implicit_offsets, coefficients[1:])
            predictor = pm.math.dot(data["X"], leading)
            if has_levels:
                slopes = data["slopes"].T if "slopes" in data.values else 1
                predictor += (coefficients[data["levels"]].T * slopes).sum(-2).T
            return predictor + data["offset"] if self.design.has_offset else predictor

        logits = self._pymc_family.build_logits(beta, build_predictor, self.design.n_dense)
        if self.statistics.missing_weight.any() and not self.design.is_sparse:
            logits = add_mixture_terms(self.design, data, logits)
        data.observe(pm.Bernoulli if logits.ndim == 1 else pm.Categorical, logit_p=logits)

    @property
    def _pymc_family(self) -> Family:
        """The family of the labels as `label_order` codes them."""
        return self.family

    @override
    def compute_free_variables(self, parameters: Parameters, rng: np.random.Generator) -> dict[str, NamedDraws]:
        return self.prior.compute_free_variables(parameters, rng)

    @override
    def compute_log_prior(self, parameters: Parameters) -> Array:
        return self.prior.compute_top_level_logp(parameters)
