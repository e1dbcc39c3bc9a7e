"""Draws from the prior of a classifier, before or after `fit`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..data.encoded import EncodedData
from ..data.table import convert_features_to_pandas
from ..exceptions import ReliabilityWarning, UnavailableError, warn
from ..models.base import Model
from ..models.glm.model import RegressionModel
from ..results.fit_types import SampledFit
from ..results.prior_draws import build_prior_datatree, sample_prior_fit
from ..utils.validation import check_integer
from .state import FittedMixin

if TYPE_CHECKING:
    import xarray as xr

NO_PRIOR_MESSAGE = "sample_prior() needs a prior, which inference='classical' lacks. Use inference='auto'."


def _check_prior_density(model: Model) -> None:
    """Warn if `arviz.bayes_factor` would be wrong with prior draws of `model`."""
    if isinstance(model, RegressionModel) and not model.has_regular_prior_density:
        warn(
            "A coefficient's prior has a learned scale or Cauchy-like tails, so a kernel density estimate of these "
            "draws is inaccurate at 0, and arviz.bayes_factor is wrong with them. Use "
            "evaluate_hypothesis(..., bayes_factor=True). Predictive checks are unaffected.",
            ReliabilityWarning,
        )


class PriorSamplingMixin(FittedMixin):
    """The methods for prior predictive checks."""

    def sample_prior(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        classes: Sequence[Any] | None = None,
        draws: int = 4000,
    ) -> "xr.DataTree":
        """Draw parameters from the prior, and labels from each draw. This compiles nothing and changes nothing.

        Before `fit`, or given `y`, `sample_weight` or `classes`, the prior is the one that `fit` would use on these
        data. Otherwise it is the prior of the fit.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features), optional
            The rows, in memory. After `fit`, the default is the training rows.
        y : array-like of shape (n_rows,) or DataFrame of shape (n_rows, n_classes), optional
            The labels, which may also come from the left side of a formula. A regression's prior uses only the classes
            and their counts: for the choice of `prior="auto"`, the horseshoe's global scale and the centre of the cut
            points. Without labels, it takes the classes as equally frequent. The other classifiers need labels, since
            they estimate their priors or select their terms from them.
        sample_weight : array-like of shape (n_rows,) or str, optional
            As for `fit`.
        classes : sequence, optional
            The classes of a regression, in place of labels. If there are no labels, the default is `order`, or else
            0 and 1.
        draws : int, default=4000
            The number of independent draws, at least 2.

        Returns
        -------
        xarray.DataTree
            The groups `prior` and `prior_predictive`, with the variables of `posterior` and `posterior_predictive` in
            `idata_`, and `observed_data` if the rows have labels. `clf.idata_.update(clf.sample_prior())` adds them.

        Raises
        ------
        ValueError
            If both `y` and `classes` are given.
        DataError
            If the data are invalid, or there are no labels for a classifier that needs them.
        UnavailableError
            If `inference="classical"`, `X` is a Dask table, or the training rows are needed and were not kept.

        Warns
        -----
        ReliabilityWarning
            Without `X`, if a coefficient has a learned scale or Cauchy-like tails. `arviz.bayes_factor` is then wrong
            with these draws. `evaluate_hypothesis` computes Bayes factors from the exact prior density.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> prior = LogisticRegression(random_state=0).sample_prior([[0], [1], [3], [4]], draws=100)
        >>> prior.prior["coef"].shape, prior.prior_predictive["y"].shape
        ((1, 100, 1), (1, 100, 4))
        """
        check_integer("draws", draws, 2)
        if y is not None and classes is not None:
            raise ValueError("y and classes both define the classes. Pass only one of them.")
        describes_new_fit = any(argument is not None for argument in (y, sample_weight, classes))
        with self._enter_operation("Drawing from the prior"):
            if X is None or (self.__sklearn_is_fitted__() and not describes_new_fit):
                if describes_new_fit:
                    raise ValueError("y, sample_weight and classes describe the rows of X, which is None. Pass X.")
                if not self.fit_.uses_prior:
                    raise UnavailableError(NO_PRIOR_MESSAGE)
                if X is None:
                    _check_prior_density(self.fit_.model)
                return build_prior_datatree(*self._sample_fitted_prior(X, draws, "sample_prior() without X"))
            model, rows, seed = self._build_prior_model(convert_features_to_pandas(X), y, sample_weight, classes)
            return build_prior_datatree(sample_prior_fit(model, rows, draws, seed), rows)

    def prior_predictive(self, X: Any = None, draws: int = 500) -> "xr.DataArray":
        """Return the class probabilities under draws from the prior of the fit. `sample_prior` needs no fit.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features), optional
            The rows to predict, in memory. By default, the training rows.
        draws : int, default=500
            The number of draws from the prior, at least 2.

        Returns
        -------
        xarray.DataArray
            With the dimensions `(chain, draw, row, outcome)`, like the result of `predict_proba_draws`.

        Raises
        ------
        UnavailableError
            If the fit does not have its training rows. A regression needs them only without `X`.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> clf = LogisticRegression(inference="map").fit([[0], [1], [3], [4]], ["a", "b", "a", "b"])
        >>> clf.prior_predictive(draws=100).shape
        (1, 100, 4, 2)
        """
        check_integer("draws", draws, 2)
        with self._enter_operation("Drawing from the prior"):
            prior, rows = self._sample_fitted_prior(X, draws, "prior_predictive() without X")
            return prior.compute_labelled_probabilities(rows)

    def _sample_fitted_prior(self, X: Any, n_draws: int, operation: str) -> tuple[SampledFit, EncodedData]:
        """Return draws from the prior of the fit, and the rows of `X` or else the training rows."""
        fit = self.fit_
        rows = fit.require_rows(operation) if X is None else self.encode(X)
        return sample_prior_fit(fit.model, fit.rows, n_draws, self.state_.config.seed), rows

    @abstractmethod
    def _build_prior_model(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None
    ) -> tuple[Model, EncodedData, int]:
        """Return the model that `fit` would use, its training rows and the seed, without modifying `self`."""
