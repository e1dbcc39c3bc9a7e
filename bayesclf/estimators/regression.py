"""Logistic and softmax regression."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from .. import limits
from ..data.encoded import Dataset, EncodedData, InMemoryDataset, get_in_memory_rows
from ..data.labels import RowIndex, make_label_array
from ..data.levels import select_observed_references, set_references
from ..data.outliers import Outliers, add_extremes, find_extreme_outliers, make_outlier_error
from ..data.preprocessing import Preprocessor
from ..data.schema import Schema
from ..data.statistics import SufficientStatistics
from ..design.builder import DesignBuilder
from ..design.design import Design
from ..design.formula.expansion import Formula
from ..design.imputation.copula import fit_prediction_copula
from ..design.imputation.estimation import fit_without_outcome, impute_categories
from ..design.terms.auxiliary import ProjectionCoefficients
from ..exceptions import DataError, ReliabilityWarning, UnavailableError, warn
from ..families.bernoulli import make_family
from ..families.links import LINKS, Link
from ..fitting.config import InferenceConfig
from ..fitting.glm import fit_regression
from ..fitting.influence import assess_outlier_rows
from ..fitting.maximum_likelihood import compute_fit_criteria, compute_null_log_likelihood, maximise_likelihood
from ..linalg.hessians import check_hessian_memory
from ..models.glm.likelihood.builder import build_in_memory_likelihood
from ..models.glm.likelihood.pinned import pin_absent_intercept
from ..models.glm.model import RegressionModel
from ..models.glm.prior.builder import ROBUST_PRIORS, PriorParams
from ..models.glm.prior.explicit import (
    mark_explicit_features,
    parse_priors,
    scale_constant_columns,
    uncentre_random_effects,
)
from ..models.glm.prior.exposure import add_projections, find_exposure_columns
from ..priors.specification import Prior
from ..results.fit import Fit
from ..results.fit_types import check_draw_memory
from ..utils.arrays import Array, to_list
from ..utils.formatting import format_values
from ..utils.validation import check_choice, check_integer
from .formulas import allow_new_levels, find_references, prepare_formula_input, select_named_columns
from .mixins import LinearMixin, OutlierCheckMixin
from .regression_base import RegressionClassifier
from .regression_tables import RegressionTablesMixin
from .sparse_storage import convert_to_dense_design, count_events_per_column, find_dense_parameter, select_storage

_DRAW_COPY_COUNT = 4  # the copies of the draws that exist at once, in rescaling and in the convergence checks
# Empirical thresholds on the joint probability of the outlier rows' labels, under a fit to the other rows.
_MIN_OUTLIER_LABEL_PROBABILITY = 0.9  # below it, the outliers are influential, and outliers="refuse" raises
_MIN_REWEIGHTED_PROBABILITY = 0.3  # above it, importance weights add those rows, so the sampler avoids their curvature


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(LinearMixin, RegressionTablesMixin, OutlierCheckMixin):
    """Bayesian logistic regression or, with more than two classes, softmax regression.

    It also takes the parameters that all classifiers share, such as `inference` and `positive`, and `design`,
    `max_iter` and `outliers`.

    Parameters
    ----------
    formula : str or None, default None
        The terms, in lme4's notation, such as `"y ~ s(age) + dose * sex + (1 | site)"`. By default, every column.
    prior : {"auto", "weak", "shrinkage", "normal", "student_t", "horseshoe"}, default "auto"
        The prior on the coefficients. "weak" is a Student-t with a fixed, weakly informative scale. "shrinkage" learns
        that scale, and pools the levels of columns that have more than ten. "auto" is "weak" with at most 10
        coefficients or at least 5 rows of the smaller class for each, and otherwise "shrinkage". The horseshoe suits
        many columns of which few matter.
    prior_scale : float, "learn" or None, default None
        The scale of "normal", "student_t" or "horseshoe", per standard deviation of a numeric column or per step of a
        two-valued one. None means 2.5. With `prior="auto"`, a value selects the normal prior.
    priors : mapping or None, default None
        A `Prior` for any coefficient, scale or correlation, keyed by its row of `summary` and in that row's units. A
        categorical column's name stands for all its coefficients. A pair `(mean, sd)` is a normal prior.
    degree : {1, 2}, default 1
        2 adds the squares and products of the columns.
    exposure : column name, list of them or None, default None
        The columns whose effects are to be estimated. Their coefficients are neither shrunk nor confounded by the
        shrinkage of the others.
    link : {"logit", "probit", "cloglog"} or Link, default "logit"
        The link function: P(positive class) is its inverse at the linear predictor. Coefficients, offsets and priors
        are on its scale, whereas `decision_function` is always the log-odds. Default prior scales are converted
        to it from log-odds. More than two unordered classes need the logit.

    Examples
    --------
    >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> LogisticRegression(inference="classical").fit(X, y).predict_proba([[1]]).round(2).tolist()
    [[0.25, 0.75]]
    """

    formula: str | None = None
    prior: str = "auto"
    prior_scale: float | str | None = None
    priors: Mapping[Any, Prior | tuple[float, float]] | None = None
    degree: int = 1
    exposure: Any = None
    link: str | Link = "logit"

    _inference_options: ClassVar[tuple[str, ...]] = ("auto", "nuts", "laplace", "map", "classical")
    _reports_every_class: ClassVar[bool] = False
    _base_preprocessor: ClassVar[Preprocessor] = replace(RegressionClassifier._base_preprocessor, accepts_sparse=True)

    @override
    def _make_config(self) -> InferenceConfig:
        check_choice("prior", self.prior, [*ROBUST_PRIORS, "normal", "student_t", "horseshoe"])
        if self.prior in ROBUST_PRIORS and self.prior != "auto" and self.prior_scale is not None:
            raise ValueError(
                f"prior={self.prior!r} sets its own scale, so it does not take prior_scale={self.prior_scale!r}. "
                "Remove prior_scale, or use prior='student_t'."
            )
        check_integer("degree", self.degree, 1)
        check_choice("degree", int(self.degree), [1, 2])
        if self.formula is not None and (not isinstance(self.formula, str) or self.degree != 1):
            raise ValueError(
                f"formula must be a string, such as 'y ~ a * b', and requires degree=1, but formula={self.formula!r} "
                f"and degree={self.degree}. Write any products in the formula."
            )
        if not self.get_link().is_logit and self._reports_every_class:
            raise ValueError(f"SoftmaxRegression requires link='logit', not {self.link!r}. Use LogisticRegression.")
        return super()._make_config()

    def get_link(self) -> Link:
        """Return the `Link` that the parameter `link` selects.

        Raises
        ------
        ValueError
            If `link` is neither a `Link` nor the name of one.

        Examples
        --------
        >>> LogisticRegression().get_link().scale_name
        'log-odds'
        """
        if isinstance(self.link, Link):
            return self.link
        check_choice("link", self.link, list(LINKS))
        return LINKS[self.link]

    @property
    @override
    def _checks_outliers(self) -> bool:
        return InferenceConfig(self.inference).uses_prior

    @property
    @override
    def _predictions_depend_on_positive(self) -> bool:
        return bool(self.priors) or "offset" in str(self.formula) or not self.get_link().is_logit

    @override
    def _resolve_input(self, X: Any, y: Any) -> tuple[Preprocessor, Any]:
        preprocessor = self._make_preprocessor()
        return (preprocessor, y) if self.formula is None else prepare_formula_input(self.formula, preprocessor, X, y)

    @override
    def _select_formula_columns(self, names: list[Any]) -> list[Any]:
        return select_named_columns(self.formula, names) if isinstance(self.formula, str) else []

    @override
    def get_required_columns(self, names: list[Any]) -> list[Any]:
        features, formula = super().get_required_columns(names), self.state_.params.get("formula")
        in_formula = [] if formula is None else select_named_columns(formula, names)
        return features + [name for name in in_formula if name not in features]

    @override
    def _prepare_data(
        self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig
    ) -> tuple[SufficientStatistics, Any, InferenceConfig]:
        statistics, dataset = select_storage(
            statistics,
            dataset,
            find_dense_parameter(self.get_params(deep=False), statistics, config),
            count_events_per_column(statistics, self.weights, self._count_contrasts(statistics)),
            refuses_outliers=self.outliers == "refuse",
            estimator_name=type(self).__name__,
        )
        statistics, dataset, config = super()._prepare_data(statistics, dataset, config)
        references = {} if self.formula is None else find_references(self.formula, statistics.schema)
        return *set_references(*select_observed_references(statistics, dataset), references), config

    @override
    def _list_missing_level_columns(self, statistics: SufficientStatistics) -> Collection[Hashable]:
        """Return the grouping columns and those with at most one observed level, or all columns of a sparse table."""
        names = statistics.schema.names
        if statistics.schema.is_sparse:
            return names
        groups = [] if self.formula is None else Formula.parse(self.formula, names, checks_names=False).groups
        constant_columns = super()._list_missing_level_columns(statistics)
        return {*constant_columns, *(column for group in groups for column in group.columns)}

    @override
    def _check_without_fitting(self, statistics: SufficientStatistics, rows: EncodedData) -> None:
        self._build_model(*self._prepare_data(statistics, InMemoryDataset(rows), self._make_config()))

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Fit:
        model, inliers = self._build_model(statistics, dataset, config)
        return fit_regression(model, dataset, config, inliers)

    @override
    def _make_placeholder_labels(self, X: Any, classes: Sequence[Any] | None) -> tuple[Self, Any]:
        """Make the classes equally frequent. Whether outliers are influential depends on the true labels."""
        if classes is None and self.formula is not None and isinstance(X, pd.DataFrame):
            response_columns = Formula.parse(self.formula, list(X.columns)).response_columns
            if response_columns and set(response_columns) <= set(X.columns):
                return self, None
        labels = self._default_classes if classes is None else pd.Index(to_list(classes), tupleize_cols=False).tolist()
        if classes is None and self.positive is not None and self.positive not in labels:
            raise DataError(
                f"sample_prior() has no labels, so its classes are {format_values(labels)}, which do not include "
                f"positive={self.positive!r}. Pass y or classes."
            )
        row_count = RowIndex.from_input(X).n_rows
        if not 2 <= len(set(labels)) == len(labels) <= row_count:
            raise DataError(
                f"classes={labels!r} must be two or more distinct labels, and at most one for each of the "
                f"{row_count:,} rows of X."
            )
        return self._copy_with_params({"outliers": "keep"}), np.resize(make_label_array(labels), row_count)

    @property
    def _default_classes(self) -> list[Any]:
        """The classes of `sample_prior`, if it has neither labels nor `classes`."""
        return [0, 1]

    @override
    def _build_unfitted_model(
        self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig
    ) -> RegressionModel:
        return self._build_model(statistics, dataset, config)[0]

    def _build_model(
        self, statistics: SufficientStatistics, dataset: Dataset, config: InferenceConfig
    ) -> tuple[RegressionModel, Dataset | None]:
        """Return the model of `dataset`, and the rows without outliers if the others may be added by reweighting."""
        # A classical fit needs the design of the normal prior, in which every coefficient is identified.
        is_normal = not config.uses_prior or (self.prior == "auto" and self.prior_scale is not None)
        prior_name = "normal" if is_normal else str(self.prior)
        has_missing = (statistics.missing_weight > 0) & (not statistics.schema.is_sparse)
        _warn_of_constant_incomplete_columns(statistics, has_missing)
        covariate_model = fit_without_outcome(statistics, dataset) if has_missing.any() else None
        builder = self._make_design_builder(*impute_categories(covariate_model, statistics, dataset), config)
        outliers = _find_outliers(builder) if config.uses_prior else {}
        if builder.statistics.extremes is not None:  # they are training values, and must not be saved with the model
            builder = replace(builder, statistics=replace(builder.statistics, extremes=None))
        treatment_coded = self._mark_treatment_coded(builder) if prior_name in ROBUST_PRIORS else None
        design = builder.build_design(partial(self._check_memory, statistics, dataset, config), treatment_coded)
        if design.frame is None:
            statistics = replace(statistics, schema=design.statistics.schema, extremes=None)
        else:
            statistics = replace(statistics, schema=allow_new_levels(statistics.schema, design))
        if covariate_model is not None:
            design = replace(design, covariate_model=replace(covariate_model, domain=design.domain))
            schema = statistics.schema
            imputed = (name for name in compress(schema.names, has_missing) if name in schema.pooled_columns)
            statistics = replace(statistics, schema=replace(schema, imputed_columns=tuple(imputed)))
        if config.uses_prior and get_in_memory_rows(dataset) is None:  # a fit in memory computes it on demand
            design = replace(design, copula=fit_prediction_copula(statistics, dataset))
        if outliers and prior_name not in ROBUST_PRIORS:
            design = design.rescale_without_outliers(builder.dataset, outliers)

        exposure_columns = find_exposure_columns(design, self._list_exposures(statistics.schema))
        has_projections = len(exposure_columns) > 0 and config.uses_prior
        design = design.add_terms(ProjectionCoefficients(len(exposure_columns))) if has_projections else design
        design, priors = uncentre_random_effects(design, parse_priors(self.priors), self.get_link().unit)
        design = scale_constant_columns(design, priors) if config.uses_prior else design
        prior_params = PriorParams(dataset, prior_name, self.prior_scale, priors, exposure_columns)
        model = self._make_model(statistics, design, config, prior_params)
        if has_projections:
            model = replace(model, prior=add_projections(model.prior, model.design, dataset, exposure_columns))

        inliers, probability = assess_outlier_rows(model, dataset, outliers, config.max_iter) if outliers else (None, 1)
        if probability < _MIN_OUTLIER_LABEL_PROBABILITY and self.outliers == "refuse":
            raise make_outlier_error(outliers, get_in_memory_rows(builder.dataset), type(self).__name__)
        return model, inliers if probability > _MIN_REWEIGHTED_PROBABILITY else None

    def _make_design_builder(
        self, statistics: SufficientStatistics, dataset: Dataset, config: InferenceConfig
    ) -> DesignBuilder:
        if self.formula is None:
            return DesignBuilder(statistics, dataset, None if self.degree == 2 else [])
        formula = Formula.parse(self.formula, statistics.schema.names, checks_names=False)
        if not config.uses_prior and (formula.smooths or formula.groups):
            raise UnavailableError(
                "The smooths and group terms of formula need a prior, which inference='classical' lacks. Use 'auto'."
            )
        return DesignBuilder.from_formula(formula, statistics, dataset, drops_aliased=not config.uses_prior)

    def _list_exposures(self, schema: Schema) -> list[Hashable]:
        """Return the names in `exposure`. The columns of an array may also be given by index."""
        names_by_index: dict[Any, Hashable] = {} if schema.has_names else dict(enumerate(schema.names))
        return [] if self.exposure is None else [names_by_index.get(name, name) for name in to_list(self.exposure)]

    def _mark_treatment_coded(self, builder: DesignBuilder) -> Array:
        """Return a mask of the model frame's columns that keep a reference level: those in `priors` and `exposure`."""
        schema = builder.statistics.schema
        source_columns = dict(builder.frame.categorical_columns) if builder.frame else {}
        exposures = self._list_exposures(schema)
        is_exposure = [source_columns.get(name, name) in exposures for name in schema.names]
        return mark_explicit_features(parse_priors(self.priors), schema) | np.array(is_exposure, dtype=bool)

    def _make_model(
        self, statistics: SufficientStatistics, design: Design, config: InferenceConfig, prior_params: PriorParams
    ) -> RegressionModel:
        """Combine `design` with the family of the labels and with the prior."""
        family = make_family(len(statistics.counts), self.get_link(), statistics.schema.sign)
        if design.has_offset and family.n_classes > 2:
            raise DataError(f"An offset requires two classes, but y has {family.n_classes}. Make it an ordinary term.")
        by_class = "sum to zero" if config.uses_prior else "against first"
        parameterization = by_class if family.n_classes > 2 or self._reports_every_class else "log-odds"
        prior = prior_params.build_prior(design, family)
        return RegressionModel(statistics, design, family, prior, parameterization, self.formula or "")

    def _count_contrasts(self, statistics: SufficientStatistics) -> int:
        return len(statistics.counts) - 1

    def _check_memory(
        self, statistics: SufficientStatistics, dataset: Dataset, config: InferenceConfig, n_columns: int
    ) -> None:
        """Raise `LimitError` if a design of `n_columns` columns is too large, before any pass over the rows."""
        n_contrasts, rows = self._count_contrasts(statistics), get_in_memory_rows(dataset)
        if not (config.uses_nuts or statistics.schema.is_sparse):
            has_low_rank_hessian = rows is not None and config.uses_prior
            check_hessian_memory(
                n_contrasts * (min(n_columns, statistics.n_rows) if has_low_rank_hessian else n_columns)
            )
        if rows is not None and self.degree == 2:
            limits.check_memory("The expanded columns", len(rows) * n_columns, "Use fewer columns, or degree=1.")
        if config.has_draws:
            copy_count = 1 if statistics.schema.is_sparse else _DRAW_COPY_COUNT  # there, two copies in float32
            check_draw_memory(copy_count * n_contrasts * n_columns, config.draw_count)

    def goodness_of_fit(self) -> pd.Series:
        """Return the log-likelihood and information criteria of the maximum-likelihood fit, whatever `inference` is.

        Returns
        -------
        Series
            `log_likelihood`, `null_log_likelihood`, their difference `improvement`, `deviance`, `aic`, `kic` and `bic`.

        Raises
        ------
        UnavailableError
            If the model has smooths, group terms, missing numbers or a design, or does not have its training rows.

        Warns
        -----
        ReliabilityWarning
            If the classes are separated.

        Examples
        --------
        >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
        >>> print(LogisticRegression(inference="map").fit(X, y).goodness_of_fit()["aic"].round(2))
        13.0
        """
        self.fit_.check_independent_rows("goodness_of_fit()")
        with self._enter_operation("Fitting"):
            model, rows = self._fitted_model, self.fit_.require_rows("goodness_of_fit()")
            model, rows = convert_to_dense_design(model, rows, "goodness_of_fit()")
            if model.design.is_penalised or rows.has_missing:
                cause = "smooths or group terms" if model.design.is_penalised else "missing numbers"
                raise UnavailableError(f"With {cause} there is no maximum-likelihood fit. Use loo().")
            estimator, config = self._copy_with_params(self.state_.params), self.state_.config.without_prior()
            statistics, dataset = model.statistics, InMemoryDataset(rows)
            if model.design.frame is None:
                builder = estimator._make_design_builder(statistics, dataset, config)
            else:
                builder = DesignBuilder.from_design(model.design, dataset)
            design = builder.build_design(partial(estimator._check_memory, statistics, dataset, config))
            model = estimator._make_model(statistics, design, config, PriorParams(dataset, "normal"))
            design = model.design.rescale_for_extreme_outliers(dataset)
            likelihood = pin_absent_intercept(build_in_memory_likelihood(design, model.family, rows), design)
            mode = maximise_likelihood(likelihood, statistics.counts, config.max_iter)
            null_log_likelihood = compute_null_log_likelihood(likelihood, statistics.counts, config.max_iter)
        if mode.is_at_infinity:
            warn(
                "The classes are separated, so the likelihood has no maximum and these values are its limit. "
                "Compare models with loo() instead.",
                ReliabilityWarning,
            )
        coefficient_count = mode.point.size - (0 if design.has_intercept else model.n_contrasts)
        return compute_fit_criteria(mode.value, null_log_likelihood, coefficient_count, statistics.counts)


def _warn_of_constant_incomplete_columns(statistics: SufficientStatistics, has_missing: Array) -> None:
    """Warn of numeric columns that are one value or blank, such as a checkbox: their imputations are constant too."""
    schema = statistics.schema
    is_incomplete = (has_missing & statistics.observed_counts.any(0))[~schema.is_categorical]
    if names := list(compress(schema.numeric_names, is_incomplete & ~statistics.is_varying[schema.numeric_indices])):
        warn(
            f"Columns {format_values(names)} have one observed value and are otherwise missing, so they have no "
            "effect. If a blank means 0, use fillna(0).",
            ReliabilityWarning,
        )


def _find_outliers(builder: DesignBuilder) -> dict[int, Outliers]:
    """Return the extreme outliers of the model frame, keyed by the index of the numeric column."""
    rows, statistics = get_in_memory_rows(builder.dataset), builder.statistics
    needs_extremes = rows is None and statistics.extremes is None
    return find_extreme_outliers(add_extremes(statistics, builder.dataset) if needs_extremes else statistics, rows)


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxRegression(LogisticRegression):
    """Bayesian softmax regression, whose coefficients sum to zero over the classes.

    It takes the parameters of `LogisticRegression`, but only `link="logit"`, and reports coefficients for every class,
    even of two. A prior applies to each difference between two classes. With `inference="classical"`, coefficients are
    contrasts against the first class.

    Examples
    --------
    >>> X, y = [[0], [0], [1], [1], [2], [2]], ["a", "b", "b", "c", "c", "a"]
    >>> SoftmaxRegression(inference="map").fit(X, y).coef_.shape
    (3, 1)
    """

    _reports_every_class: ClassVar[bool] = True
