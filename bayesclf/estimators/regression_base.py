"""The base class of the regressions and the additive model."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast, override

import pandas as pd

from ..data.encoded import InMemoryDataset, get_survey_sample
from ..data.levels import add_missing_levels, drop_unused_levels, list_constant_factors
from ..data.preprocessing import Preprocessor
from ..data.schema import Schema
from ..data.statistics import SufficientStatistics
from ..data.survey import SurveyDesign, check_design, drop_design_columns
from ..data.survey_sample import MIN_POSTERIOR_DOF
from ..exceptions import DataError, ReliabilityWarning, UnavailableError, warn
from ..fitting.config import InferenceConfig
from ..fitting.glm import fit_regression
from ..models.glm.model import RegressionModel
from ..models.glm.prior.description import list_prior_rows
from ..results.fit_types import PointFit
from ..results.loo import Refit
from ..results.projected_fit import check_not_projected
from ..results.term_tables import summarise_group_effects
from ..utils.validation import check_integer
from .base import Classifier
from .mixins import ScoreMixin
from .state import FittedState


@dataclass(kw_only=True, eq=False, repr=False)
class RegressionClassifier(ScoreMixin, Classifier):
    """A classifier whose linear predictor is a sum of terms. Unless it is classical, it accepts missing values.

    Parameters
    ----------
    max_iter : int, default 200
        The maximum number of iterations in the search for the mode.
    design : SurveyDesign, optional
        The weights, strata and clusters with which the rows were sampled, as columns of `X`. Intervals are then
        design-based, and rows without a label are left out. Prediction does not need these columns.
    """

    max_iter: int = 200
    design: SurveyDesign | None = None

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor(fits_missing=True, predicts_missing=True)

    @override
    def get_required_columns(self, names: list[Any]) -> list[Any]:
        features, design = super().get_required_columns(names), self.state_.params.get("design")
        in_design = [] if design is None else [name for name in design.columns if name in names]
        return list(dict.fromkeys(features + in_design))

    @override
    def _split_weights(self, X: Any, sample_weight: Any) -> tuple[Self, Any, Any]:
        """Under a design, the weights are a `SurveySample`."""
        if self.design is None:
            return super()._split_weights(X, sample_weight)
        check_design(self.design, sample_weight, self.weights)
        survey = self.design.resolve(X)
        features = drop_design_columns(X, self.design, self._select_formula_columns(list(X.columns)))
        return self._copy_with_params({"weights": "sampling"}), features, survey

    def _select_formula_columns(self, names: list[Any]) -> list[Any]:
        """Return those of `names` that a formula contains."""
        return []

    @override
    def _compute_state(self, X: Any, y: Any, sample_weight: Any) -> FittedState:
        state = super()._compute_state(X, y, sample_weight)
        if state.fit is not None and state.fit.rows is not None and state.fit.rows.survey is not None:
            state.fit = replace(state.fit, design_dof=state.fit.rows.survey.dof)
            self._warn_if_clusters_are_a_feature(state.fit.schema)
        return state

    def _warn_if_clusters_are_a_feature(self, schema: Schema) -> None:
        """Warn of a coefficient for each cluster, whose total score is then 0 and adds no variance."""
        clusters = None if self.design is None else self.design.clusters
        name = clusters[0] if isinstance(clusters, tuple) and clusters else clusters
        if name in schema.names and name not in schema.grouping_columns:
            warn(
                f"{name!r} is both the design's clusters and a term of the formula. The design cannot estimate the "
                "variance of one cluster's coefficient, so the intervals and tests of that term and of the intercept "
                "are far too narrow. Remove it from the formula, or from SurveyDesign(clusters=).",
                ReliabilityWarning,
            )

    @override
    def _make_config(self) -> InferenceConfig:
        check_integer("max_iter", self.max_iter, 1)
        return replace(super()._make_config(), max_iter=int(self.max_iter))

    @override
    def _prepare_data(
        self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig
    ) -> tuple[SufficientStatistics, Any, InferenceConfig]:
        statistics, dataset, config = super()._prepare_data(statistics, dataset, config)
        min_dof = MIN_POSTERIOR_DOF if config.has_draws else 1
        if (survey := get_survey_sample(dataset)) is not None and survey.dof < min_dof:
            raise DataError(
                f"The design has {survey.dof:g} degrees of freedom (clusters minus strata) among the rows that are "
                f"used, but a posterior needs {MIN_POSTERIOR_DOF} and a classical fit 1. Use more clusters or a larger "
                "subpopulation, or make the clusters a feature."
            )
        if not config.uses_prior:
            return *drop_unused_levels(statistics, dataset), config
        return *add_missing_levels(statistics, dataset, self._list_missing_level_columns(statistics)), config

    def _list_missing_level_columns(self, statistics: SufficientStatistics) -> Collection[Hashable]:
        """Return the categorical columns in which a missing value is a level of its own, and is not integrated out."""
        return list_constant_factors(statistics)

    @override
    def _make_refit_function(self, config: InferenceConfig) -> Refit:
        """Keep the prior and the design's scales in the refits."""
        model, config = self._fitted_model, replace(config, has_sampling_weights=False)
        return lambda rows: fit_regression(model, InMemoryDataset(rows), config)

    @override
    def _get_annotations(self) -> dict[str, str]:
        annotations = ({} if self.prior_ is None else {"prior": self.prior_}) | super()._get_annotations()
        if (dof := self.fit_.design_dof) is not None:
            design = self.state_.params["design"] or "the groups as clusters"
            annotations["design"] = f"{design}, with {dof:,.10g} degrees of freedom"
            if isinstance(self.fit_, PointFit) and (residual_dof := self.fit_.residual_dof) is not None:
                annotations["tests"] = f"z is referred to Student's t on {residual_dof:,.10g} degrees of freedom"
        if self.fit_.selection is not None and self.state_.search is not None:
            annotations["intervals"] = f"conditional on {self.state_.search.describe()}"
        return annotations

    @property
    def _fitted_model(self) -> RegressionModel:
        return cast(RegressionModel, self.fit_.model)

    @property
    def prior_(self) -> str | None:
        """The name of the prior that was used, such as "weak" or "shrinkage" for `prior="auto"`; None if classical."""
        return self._fitted_model.prior_name if self.fit_.uses_prior else None

    @property
    def n_iter_(self) -> int:
        """The number of iterations of the search for the mode."""
        return self.fit_.iterations

    def describe_priors(self) -> pd.DataFrame:
        """Return the prior of every parameter, in the original units of the columns and on the link's scale.

        Returns
        -------
        DataFrame
            By term. `prior` is the distribution, with PyMC's names. `applies_to` is the quantity that has it: the
            term's row of `summary`, or how it differs from that row. With more than two unordered classes, a
            coefficient's prior is that of each difference between two classes.

        Raises
        ------
        UnavailableError
            If the fit is classical.

        Examples
        --------
        >>> from bayesclf import LogisticRegression, Prior
        >>> clf = LogisticRegression(priors={"x0": Prior("Laplace", b=2)}, inference="map")
        >>> clf.fit([[0], [1], [2], [3]], [0, 1, 0, 1]).describe_priors()["prior"].to_dict()
        {'intercept': 'Normal(mu=0, sigma=10)', 'x0': 'Laplace(mu=0, b=2)'}
        """
        check_not_projected(self.fit_, "describe_priors()")
        if not self.fit_.uses_prior:
            raise UnavailableError("describe_priors() needs a prior, which inference='classical' lacks. Use 'auto'.")
        model = self._fitted_model
        rows = list_prior_rows(model.prior, model.design, model.family.get_sign(model.schema))
        return pd.DataFrame(rows).set_index("term")

    def group_effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the deviation of each group, and of each level of a pooled column, on the link's scale.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the equal-tailed intervals.

        Returns
        -------
        DataFrame
            `estimate`, `sd`, `lower` and `upper`, by `effect`, such as `"1|site"`, and `group`. A point fit has only
            `estimate`.

        Raises
        ------
        UnavailableError
            If the model has no group terms and no pooled columns.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> data = pd.DataFrame({"site": ["a", "b"] * 10, "y": [0, 1] * 8 + [1, 0] * 2})
        >>> LogisticRegression(formula="y ~ (1 | site)", inference="map").fit(data).group_effects().index.tolist()
        [('1|site', 'a'), ('1|site', 'b')]
        """
        return summarise_group_effects(self.fit_, self._fitted_model, prob)
