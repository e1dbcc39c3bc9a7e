"""The generalised additive model."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, cast, override

import pandas as pd

from ..data.encoded import collect_rows
from ..data.statistics import SufficientStatistics
from ..exceptions import DataError
from ..fitting.config import InferenceConfig
from ..fitting.glm import fit_regression
from ..models.glm.additive import AdditiveModel, build_additive_model
from ..results.fit import Fit
from ..results.term_tables import (
    compute_interaction_surface,
    summarise_feature_curves,
    summarise_interactions,
)
from ..utils.formatting import format_values
from .base import make_in_memory_error
from .regression_base import RegressionClassifier


@dataclass(kw_only=True, eq=False, repr=False)
class GAM(RegressionClassifier):
    """Generalised additive model: a logistic or softmax regression that builds its own terms.

    It has a penalised curve for each numeric feature, an indicator for missing values, partial pooling of factors with
    many levels, and selected pairwise interactions. Each row of `summary` is a feature's importance: the standard
    deviation, over the training rows, of its contribution to the log-odds. The training data must be in memory.

    Parameters
    ----------
    inference : {"auto", "nuts", "laplace", "map"}, default "auto"
        The inference method. "auto" samples the full posterior. There is no classical fit.
    max_iter : int, default 200
        The maximum number of iterations in the search for the posterior mode.
    design : SurveyDesign, optional
        The weights, strata and clusters with which the rows were sampled, as columns of `X`.

    See Also
    --------
    Classifier : The other parameters and methods, which all classifiers share.

    Examples
    --------
    >>> import numpy as np, pandas as pd, bayesclf as bc
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["dose", "noise"])
    >>> y = 2 * X["dose"] ** 2 + rng.logistic(size=200) > 2
    >>> gam = bc.GAM(inference="map").fit(X, y)
    >>> gam.summary().loc[["dose", "noise"], "estimate"].idxmax()
    'dose'
    """

    _inference_options: ClassVar[tuple[str, ...]] = ("auto", "nuts", "laplace", "map")

    @override
    def _check_supports_out_of_core(self) -> None:
        raise make_in_memory_error("GAM selects its terms from the training rows", "LogisticRegression")

    @override
    def _run_inference(self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig) -> Fit:
        return fit_regression(self._build_unfitted_model(statistics, dataset, config), dataset, config)

    @override
    def _build_unfitted_model(
        self, statistics: SufficientStatistics, dataset: Any, config: InferenceConfig
    ) -> AdditiveModel:
        return build_additive_model(statistics, collect_rows(dataset), config.max_iter)

    @property
    @override
    def _fitted_model(self) -> AdditiveModel:
        return cast(AdditiveModel, self.fit_.model)

    @property
    def duplicates_(self) -> dict[Hashable, Hashable]:
        """Maps each feature that repeats another, in other units or codes, to the feature that represents both."""
        return dict(self._fitted_model.duplicates)

    def curves(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each feature's main effect on the log-odds, without its interactions, with pointwise intervals.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the equal-tailed intervals.

        Returns
        -------
        DataFrame
            `estimate` and, for a posterior, `sd`, `lower` and `upper`. The index has the levels `column`, `outcome` if
            there are more than two classes, and `x`, which is a value, a level or "(missing)".

        Raises
        ------
        ValueError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import pandas as pd, bayesclf as bc
        >>> X = pd.DataFrame({"dose": [1, 2, 3] * 10})
        >>> bc.GAM(inference="map").fit(X, X["dose"] == 2).curves().loc["dose", "estimate"].idxmax().item()
        2.0
        """
        return summarise_feature_curves(self.fit_, self._fitted_model, prob)

    def interactions(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the importance of each candidate interaction, in descending order, on the scale of `summary`.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the equal-tailed intervals.

        Returns
        -------
        DataFrame
            `estimate` and, for a posterior, `sd`, `lower` and `upper`, indexed by the features `column` and `other`.

        Raises
        ------
        ValueError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import pandas as pd, bayesclf as bc
        >>> X = pd.DataFrame({"a": [0, 0, 1, 1] * 10, "b": [0, 1] * 20})
        >>> bc.GAM(inference="map").fit(X, X["a"] & X["b"]).interactions().index[0]
        ('a', 'b')
        """
        return summarise_interactions(self.fit_, self._fitted_model, prob)

    def interaction(self, column: Hashable, other: Hashable) -> pd.DataFrame:
        """Return the interaction of two features: what they add to the log-odds beyond their curves.

        Parameters
        ----------
        column, other : hashable
            The features. A duplicate is replaced by its entry in `duplicates_`.

        Returns
        -------
        DataFrame
            The posterior mean, with values of `column` as columns and values of `other` as rows, for each `outcome`
            if there are more than two classes. It is NaN where no training row is near.

        Raises
        ------
        DataError
            If the pair is not in `interactions()`.

        Examples
        --------
        >>> import pandas as pd, bayesclf as bc
        >>> X = pd.DataFrame({"a": [0, 0, 1, 1] * 10, "b": [0, 1] * 20})
        >>> bc.GAM(inference="map").fit(X, X["a"] & X["b"]).interaction("a", "b").shape
        (2, 2)
        """
        model = self._fitted_model
        for pair in (column, other), (model.get_representative(column), model.get_representative(other)):
            if set(pair) in map(set, model.pairs):
                return compute_interaction_surface(self.fit_, model, *pair)
        raise DataError(
            f"The fit has no interaction of {column!r} and {other!r}. It has {format_values(model.pairs) or 'none'}."
        )
