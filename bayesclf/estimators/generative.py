"""The generative classifiers: LDA, QDA and naive Bayes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast, override

import numpy as np

from ..data.encoded import Dataset, EncodedData, InMemoryDataset, get_in_memory_rows
from ..data.preprocessing import Preprocessor
from ..data.statistics import SufficientStatistics, compute_statistics
from ..exceptions import UnavailableError
from ..fitting.config import InferenceConfig
from ..fitting.driver import fit_exact, fit_nuts
from ..models.base import ExactModel, Model
from ..models.class_prior import ClassPrior
from ..models.generative.conjugate_discriminant import ConjugateDiscriminantModel
from ..models.generative.discriminant import DiscriminantModel
from ..models.generative.distributions import Distribution, check_distribution, select_distributions
from ..models.generative.imputation import fit_by_em, run_data_augmentation
from ..models.generative.naive_bayes import NaiveBayesModel
from ..results.fit import Fit
from ..results.loo import Refit
from ..utils.arrays import Array
from ..utils.validation import check_choice, check_in_range
from .base import make_in_memory_error
from .batches import MomentClassifier
from .mixins import ClassPriorMixin, LinearMixin, ScoreMixin

_STRENGTH_NAMES = ("covariance_strength", "mean_strength")


@dataclass(kw_only=True, eq=False, repr=False)
class Generative(ClassPriorMixin, MomentClassifier):
    """The parameters that `LDA`, `QDA` and `NaiveBayes` share, in addition to those of `Classifier`.

    Parameters
    ----------
    class_prior : mapping or sequence, default=None
        Known class probabilities, as `{label: probability}` or in the order of `classes_`. They must sum to 1.
        By default they are estimated, under a Dirichlet(1) prior.
    covariance_strength : float, default=None
        The prior sample size, in rows, of the prior on variances and covariances. Larger values shrink more.
        By default it is estimated from the marginal likelihood.
    mean_strength : float, default=None
        The same for the prior that shrinks the class means towards each other.
    """

    class_prior: Mapping[Any, float] | None = None
    covariance_strength: float | None = None
    mean_strength: float | None = None

    @property
    def _fixed_strengths(self) -> tuple[float | None, float | None]:
        return self.covariance_strength, self.mean_strength

    @override
    def _make_config(self) -> InferenceConfig:
        for name, strength in zip(_STRENGTH_NAMES, self._fixed_strengths, strict=True):
            if strength is not None:
                check_in_range(name, strength, 0, np.inf)
        return super()._make_config()

    def _split_statistics(
        self, statistics: SufficientStatistics, config: InferenceConfig
    ) -> tuple[SufficientStatistics, ClassPrior]:
        """Return the statistics for the distribution of the features in each class, and the prior of the classes."""
        class_prior = ClassPrior.from_parameter(statistics, self.class_prior)
        if config.has_sampling_weights and config.uses_prior:
            statistics = statistics.scale_to_effective_class_size()
        is_pooled = self._base_preprocessor.statistics_type == "pooled scatter"
        return statistics.pool_scatter() if is_pooled else statistics, class_prior

    def _fit_for_prediction(
        self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig
    ) -> Fit:
        """Run the part of `_run_inference` that `predict` needs."""
        return self._run_inference(statistics, dataset, config)

    @override
    def _make_refit_function(self, config: InferenceConfig) -> Refit | None:
        """Return a function that estimates the hyperparameters again, which the closed form of `loo` does not."""

        def refit(rows: EncodedData) -> Fit:
            statistics_type = self._base_preprocessor.statistics_type
            if rows.has_sampling_weights and statistics_type == "pooled scatter":
                statistics_type = "class scatter"  # each class's weights are rescaled before any pooling
            return self._fit_for_prediction(
                compute_statistics(self.fit_.schema, rows, statistics_type),
                InMemoryDataset(rows),
                replace(config, has_sampling_weights=rows.has_sampling_weights),
            )

        return refit if isinstance(self.fit_.model, ExactModel) else None

    @property
    def strengths_(self) -> dict[str, float]:
        """The `covariance_strength` and `mean_strength` of the fit, whether given or estimated.

        Raises
        ------
        UnavailableError
            If the fit has `prior="lkj"` or `inference="classical"`.
        """
        model = self.fit_.model
        if not isinstance(model, ConjugateDiscriminantModel | NaiveBayesModel) or not self.fit_.uses_prior:
            raise UnavailableError(
                "strengths_ belongs to the conjugate prior, which prior='lkj' and inference='classical' do not use. "
                "Fit with the default parameters."
            )
        return dict(zip(_STRENGTH_NAMES, model.strengths, strict=True))


@dataclass(kw_only=True, eq=False, repr=False)
class _DiscriminantAnalysis(ScoreMixin, Generative):
    """The fitting that `LDA` and `QDA` share. They differ in the scatter matrices that their preprocessors compute."""

    prior: str = "conjugate"

    @override
    def _make_config(self) -> InferenceConfig:
        check_choice("prior", self.prior, ["conjugate", "lkj"])
        if self.prior == "lkj" and InferenceConfig(self.inference).needs_mode:
            raise UnavailableError(
                "prior='lkj' is fitted by NUTS. Use inference='auto', or prior='conjugate' for 'map'."
            )
        return super()._make_config()

    @override
    def _check_supports_out_of_core(self) -> None:
        super()._check_supports_out_of_core()
        if self.prior == "lkj" and InferenceConfig(self.inference).uses_prior:
            raise make_in_memory_error("prior='lkj' needs NUTS", "prior='conjugate'")

    @override
    def _build_unfitted_model(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Model:
        if self.prior == "lkj":
            return DiscriminantModel(*self._split_statistics(statistics, config))
        return super()._build_unfitted_model(statistics, dataset, config)

    @override
    def _fit_for_prediction(
        self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig
    ) -> Fit:
        model, rows = DiscriminantModel(*self._split_statistics(statistics, config)), get_in_memory_rows(dataset)
        if self.prior == "lkj" and config.uses_prior:
            return fit_nuts(model, rows, config)
        if rows is not None and statistics.missing_weight.any():
            return fit_exact(fit_by_em(model, rows, self._fixed_strengths), rows, config)
        model = ConjugateDiscriminantModel.from_model(model, self._fixed_strengths, estimate_prior=config.uses_prior)
        return fit_exact(model, rows, config)

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig) -> Fit:
        fit = self._fit_for_prediction(statistics, dataset, config)
        if not fit.has_independent_draws or not statistics.missing_weight.any():
            return fit
        assert isinstance(fit.model, ConjugateDiscriminantModel)
        rng = np.random.default_rng([config.seed, 2, 2])
        return replace(
            fit, model=run_data_augmentation(fit.model, fit.require_rows("Imputation"), rng), engine="imputation"
        )


@dataclass(kw_only=True, eq=False, repr=False)
class LDA(LinearMixin, _DiscriminantAnalysis):
    """Linear discriminant analysis: Gaussian classes that share one covariance.

    The covariance is shrunk towards its diagonal, and the class means towards each other, by amounts that are
    estimated from the data. Missing values are integrated out. The parameters of `Generative` and `Classifier` apply.

    Parameters
    ----------
    prior : {"conjugate", "lkj"}, default="conjugate"
        "conjugate" is a normal-inverse-Wishart prior, whose posterior has a closed form. "lkj" has an LKJ prior on the
        correlations and half-normal priors on the standard deviations, and is fitted by NUTS.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The posterior mean coefficients of the log-odds of the second of two classes, or of each class's logit.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The corresponding intercepts.
    strengths_ : dict
        The `covariance_strength` and `mean_strength` of the fit.

    Raises
    ------
    DataError
        From `fit`, if a column has extreme outliers and `outliers="refuse"`, or if the covariance is singular and
        `inference="classical"`.

    Examples
    --------
    >>> X = [[1.0], [2.0], [3.0], [6.0], [7.0], [8.0]]
    >>> classifier = LDA().fit(X, ["low", "low", "low", "high", "high", "high"])
    >>> classifier.predict([[2.5], [6.5]]).tolist()
    ['low', 'high']
    >>> classifier.inference_
    'exact'
    """

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor(
        "pooled scatter", fits_missing=True, predicts_missing=True
    )


@dataclass(kw_only=True, eq=False, repr=False)
class QDA(_DiscriminantAnalysis):
    """Quadratic discriminant analysis: Gaussian classes with a covariance each.

    Each covariance is shrunk towards that of `LDA`, so that the two agree when the classes are small. Missing values
    are integrated out. The parameters of `Generative` and `Classifier` apply.

    Parameters
    ----------
    prior : {"conjugate", "lkj"}, default="conjugate"
        As for `LDA`.

    Attributes
    ----------
    strengths_ : dict
        The `covariance_strength` and `mean_strength` of the fit.

    Raises
    ------
    DataError
        From `fit`, if a column has extreme outliers and `outliers="refuse"`, or if a covariance is singular and
        `inference="classical"`.

    Examples
    --------
    The classes have the same mean and different variances.

    >>> X = [[-0.2], [0.0], [0.2], [-3.0], [0.0], [3.0]] * 10
    >>> y = ["narrow", "narrow", "narrow", "wide", "wide", "wide"] * 10
    >>> QDA().fit(X, y).predict([[-4.0], [0.0], [4.0]]).tolist()
    ['wide', 'narrow', 'wide']
    """

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor("class scatter", fits_missing=True, predicts_missing=True)


@dataclass(kw_only=True, eq=False, repr=False)
class NaiveBayes(Generative):
    """Naive Bayes for numeric, categorical and count columns together, dense or sparse.

    The columns are independent within each class. Missing values are omitted from the likelihood. The parameters of
    `Generative` and `Classifier` apply.

    Parameters
    ----------
    distribution : {"auto", "gaussian", "bernoulli", "hurdle", "multinomial"} or dict, default="auto"
        The distribution of the numeric columns, or `{column: distribution}` with "auto" for the columns not named.
        "bernoulli" models which of its two values a column has or, if it has more, whether it is nonzero.
        "hurdle" adds a Gaussian model of the nonzero values. The "multinomial" columns together divide each row's
        total, as word counts or TF-IDF do. "auto" makes a column Gaussian, or Bernoulli if it has two values, except
        in a table that resembles a document-term matrix: most columns are at least two thirds zeros, and those are
        more than 100, or at least 20 with over two values. Its non-negative columns that contain zeros are then
        multinomial, unless the dict names some that are. In a narrower table of counts, those with many zeros are
        Bernoulli, or hurdles if their nonzero values are the more informative.
    pseudo_count : float, default=None
        The parameter of the symmetric Dirichlet prior on each class's shares of the multinomial columns, which is
        `alpha` in scikit-learn's `MultinomialNB`. By default the parameters average twice the mean nonzero value,
        and a tenth of their sum is divided in proportion to the totals of the columns.

    Attributes
    ----------
    distributions_ : dict
        The distribution of each numeric column that the model uses.
    strengths_ : dict
        The `covariance_strength` and `mean_strength` of the fit.

    Raises
    ------
    DataError
        From `fit`, if a Gaussian column has extreme outliers and `outliers="refuse"`, or is constant within a class
        and `inference="classical"`; or if a multinomial column has negative or missing values.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"length": [1.0, 2.0, 3.0, 6.0, 7.0, 8.0], "colour": list("rrbbbb")})
    >>> classifier = NaiveBayes().fit(X, [0, 0, 0, 1, 1, 1])
    >>> classifier.predict(pd.DataFrame({"length": [None, 7.5], "colour": ["r", "b"]})).tolist()
    [0, 1]
    >>> word_counts = [[3, 0, 1], [2, 1, 0], [0, 4, 1], [0, 2, 0]]
    >>> NaiveBayes(distribution="multinomial").fit(word_counts, [0, 0, 1, 1]).predict([[1, 5, 0]]).tolist()
    [1]
    """

    distribution: str | Mapping[Any, str] = "auto"
    pseudo_count: float | None = None

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor(
        "nonzeros", fits_missing=True, predicts_missing=True, accepts_sparse=True
    )

    @property
    @override
    def _allows_missing(self) -> bool:
        return True

    @override
    def _make_config(self) -> InferenceConfig:
        check_distribution(self.distribution)
        if self.pseudo_count is not None:
            check_in_range("pseudo_count", self.pseudo_count, 0, np.inf)
        return super()._make_config()

    def _select_distributions(self, statistics: SufficientStatistics) -> Array:
        factor = statistics.get_weighting(self.weights).factor  # sampling weights sum to the effective sample size
        return select_distributions(statistics if factor == 1 else statistics.scale_weights(factor), self.distribution)

    @override
    def _mark_moment_columns(self, statistics: SufficientStatistics) -> Array:
        return self._select_distributions(statistics) == Distribution.GAUSSIAN

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig) -> Fit:
        model = NaiveBayesModel(
            *self._split_statistics(statistics, config),
            distributions=self._select_distributions(statistics),
            pseudo_count=self.pseudo_count,
        )
        model = model.fit_prior(self._fixed_strengths, estimate_prior=config.uses_prior)
        return fit_exact(model, get_in_memory_rows(dataset), config)

    @property
    def distributions_(self) -> dict[Hashable, str]:
        """The distribution of each numeric column that the model uses, by its name in `distribution`."""
        model = cast(NaiveBayesModel, self.fit_.model)
        codes = zip(model.schema.numeric_names, model.column_distributions[model.schema.numeric_indices], strict=True)
        return {column: Distribution(code).parameter_value for column, code in codes if code != Distribution.NONE}
