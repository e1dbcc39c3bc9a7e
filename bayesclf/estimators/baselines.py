"""The baseline classifiers: the contingency table, nearest neighbours and the linear probability model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast, override

import numpy as np
import pandas as pd

from ..data.encoded import Dataset, collect_rows, get_in_memory_rows
from ..data.preprocessing import Preprocessor, check_discrete, has_numeric_levels
from ..data.statistics import SufficientStatistics
from ..exceptions import DataError
from ..fitting.config import InferenceConfig
from ..fitting.driver import fit_exact
from ..models.baselines.contingency_table import ContingencyTableModel
from ..models.baselines.knn import KNNModel
from ..models.baselines.linear_probability import LinearProbabilityModel
from ..models.class_prior import ClassPrior
from ..results.fit import Fit
from ..utils.arrays import Array
from ..utils.parallel import parallel_fill, split_rows
from ..utils.validation import check_choice, check_integer
from .base import Classifier, make_in_memory_error
from .batches import BatchClassifier, MomentClassifier
from .mixins import ClassPriorMixin, LinearMixin


@dataclass(kw_only=True, eq=False, repr=False)
class ContingencyTable(ClassPriorMixin, BatchClassifier):
    """Class probabilities for each combination of the values of categorical columns.

    Each combination has a Dirichlet prior centred on the class proportions, so an unobserved combination is predicted
    by those proportions. The parameters of `Classifier` apply.

    Parameters
    ----------
    class_prior : mapping or sequence, default=None
        Known class probabilities that differ from the sample's, as `{label: probability}` or in the order of
        `classes_`. They must sum to 1.

    Attributes
    ----------
    joint_ : DataFrame of shape (n_combinations, n_classes)
        The proportion of the training weight in each combination and class.

    Raises
    ------
    DataError
        From `fit`, if a numeric column has too many distinct values to be categorical.

    Examples
    --------
    >>> classifier = ContingencyTable().fit([["a"], ["a"], ["b"], ["b"]], [0, 0, 1, 1])
    >>> classifier.predict_proba([["a"], ["b"]]).round(2).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """

    class_prior: Mapping[Any, float] | None = None

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor("cells")

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig) -> Fit:
        for name, levels in statistics.schema.levels.items():
            if has_numeric_levels(statistics.schema, name):
                check_discrete(name, levels, max(statistics.counts.sum(), statistics.n_rows))
        model = ContingencyTableModel(
            statistics, ClassPrior.from_parameter(statistics, self.class_prior), config.has_sampling_weights
        )
        return fit_exact(model, get_in_memory_rows(dataset), config)

    @property
    def joint_(self) -> pd.DataFrame:
        """The proportion of the training weight in each combination (rows) and class (columns)."""
        model = cast(ContingencyTableModel, self.fit_.model)
        joint = model.statistics.cell_counts / model.statistics.counts.sum()
        return pd.DataFrame(joint, model.build_cell_index(), model.classes)

    @override
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class KNN(Classifier):
    """Probabilistic nearest neighbours, averaged over the number of neighbours k.

    A class's probability is proportional to `exp(beta * vote)`, where `vote` is its proportion among the k nearest
    training rows. The posterior of k and beta is computed on a grid. The parameters of `Classifier` apply.

    Parameters
    ----------
    n_neighbors : int, default=None
        A fixed k. By default k has a uniform prior over up to 12 values from 1 to 64. `inference="map"` and
        `"classical"`, which predicts the votes themselves, use its posterior mode.
    scale : bool, default=True
        Whether numeric columns are divided by their standard deviations before distances are computed. Use
        False for TF-IDF, since scaling gives the rarest words the most weight.

    Raises
    ------
    DataError
        From `fit`, if `n_neighbors` exceeds the number of rows.

    References
    ----------
    Holmes and Adams (2002). A probabilistic nearest neighbour method for statistical pattern recognition. Journal of
    the Royal Statistical Society B 64, 295-306.

    Examples
    --------
    >>> X = [[1.0], [2.0], [3.0], [6.0], [7.0], [8.0]]
    >>> KNN().fit(X, [0, 0, 0, 1, 1, 1]).predict([[2.5], [6.5]]).tolist()
    [0, 1]
    """

    n_neighbors: int | None = None
    scale: bool = True

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor(accepts_sparse=True)

    @override
    def _make_config(self) -> InferenceConfig:
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors, 1)
        check_choice("scale", self.scale, [True, False])
        return super()._make_config()

    @override
    def _check_supports_out_of_core(self) -> None:
        raise make_in_memory_error("KNN keeps every training row", "a sample of the rows or another classifier")

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Fit:
        rows = collect_rows(dataset)
        if self.n_neighbors is not None and self.n_neighbors > statistics.counts.sum():
            raise DataError(
                f"n_neighbors={self.n_neighbors}, but there are {statistics.counts.sum():g} rows. Lower it."
            )
        model = KNNModel.from_rows(statistics, rows, self.n_neighbors, self.scale)
        is_majority_vote = not config.uses_prior and self.n_neighbors is not None
        return fit_exact(model if is_majority_vote else model.fit_posterior(), rows, config)


@dataclass(kw_only=True, eq=False, repr=False)
class LinearProbability(LinearMixin, MomentClassifier):
    """Linear regression on two classes coded 0 and 1: a baseline for logistic regression.

    Predicted probabilities are clipped to [0, 1]. The prior is conjugate, and `inference="classical"` gives ordinary
    least squares. The parameters are those of `Classifier`, and `outliers`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features)
        The change in the probability of the second class per unit of each feature.
    intercept_ : ndarray of shape (1,)
        The unclipped probability where every feature is 0.

    Raises
    ------
    DataError
        From `fit`, if `y` has more than two classes.

    Examples
    --------
    >>> classifier = LinearProbability(inference="classical").fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])
    >>> classifier.coef_.round(2).tolist()
    [[0.4]]
    """

    _base_preprocessor: ClassVar[Preprocessor] = Preprocessor("pooled scatter")

    @override
    def _check_class_count(self, count: int) -> None:
        if count > 2:
            raise DataError(
                f"Only binary classification is supported: y has {count} classes, and coding them 0, 1, 2 would "
                "impose an order with equal spacing. Use SoftmaxRegression or LDA."
            )

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Dataset | None, config: InferenceConfig) -> Fit:
        self._check_class_count(len(statistics.counts))
        return fit_exact(
            LinearProbabilityModel.from_statistics(statistics.pool_scatter()), get_in_memory_rows(dataset), config
        )

    def decision_function(self, X: Any) -> Array:
        """Compute the unclipped probability of the second class, minus 0.5.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_rows,)
            Positive where the second class is the more probable.
        """
        model, rows = cast(LinearProbabilityModel, self.fit_.model), self.encode(X)
        linear_predictor = model.design.make_linear_predictor(
            model.compute_mean_coefficients(self.fit_.stored_parameters)
        )
        return parallel_fill(
            np.empty(len(rows)), lambda chunk: linear_predictor(rows[chunk]), split_rows(len(rows), len(model.design))
        )

    @override
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
