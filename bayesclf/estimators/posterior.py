"""The methods and attributes with which users inspect the posterior of a classifier."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ..data.weights import Weighting
from ..exceptions import ReliabilityWarning, warn
from ..fitting.config import InferenceConfig
from ..results.loo import Loo, Refit, compute_loo
from ..results.projected_fit import ProjectedFit
from ..results.pymc_model import build_data_values
from ..results.term_order import order_summary_rows
from ..utils.arrays import Array
from ..utils.formatting import annotate_frame
from .state import FittedMixin


class PosteriorMixin(FittedMixin):
    """Summaries and diagnostics of a fit, and its PyMC and ArviZ forms."""

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the parameters, on the original scale of the features.

        Parameters
        ----------
        prob : float, default=0.95
            The probability of each interval, between 0 and 1.

        Returns
        -------
        DataFrame
            A row for each parameter. The columns are `estimate` (the posterior mean), `sd`, the equal-tailed limits
            `lower` and `upper`, and ArviZ's `ess_bulk`, `ess_tail` and `r_hat`. Classical regressions have `z` and `p`
            in place of those three; other point estimates have `estimate` alone. The weight type is printed below the
            table, and is in `attrs["weights"]`. A regression that was fitted with missing values adds `fmi`, the
            fraction of each posterior variance that is due to them. A regression on a wide sparse table lists its
            coefficients last, largest first, by their effect at a typical nonzero value.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> list(clf.summary())
        ['estimate', 'sd', 'lower', 'upper', 'ess_bulk', 'ess_tail', 'r_hat']
        """
        with self._enter_operation("Summarising"):
            table = self.fit_.summary(prob)
            return annotate_frame(table.iloc[order_summary_rows(self.fit_, table["estimate"])], self._get_annotations())

    def _get_annotations(self) -> dict[str, str]:
        """Return the `name: text` lines that are printed below `summary` and `odds_ratios`."""
        weighting = self.weighting_
        return {} if weighting.reading is None else {"weights": f"{weighting.reading} ({weighting.describe_size()})"}

    def loo(self, refit: bool | None = None) -> Loo:
        """Estimate the leave-one-out log predictive density of the training labels.

        Parameters
        ----------
        refit : bool, optional
            False uses Pareto-smoothed importance sampling (PSIS-LOO) alone. True refits without each row for which
            that could differ. By default, such rows are computed exactly where it matters and is fast. The result of
            `reduce_model` never refits: it returns the cross-validation of its search.

        Returns
        -------
        Loo
            The estimate, its standard error, and the pointwise values and diagnostics.

        Raises
        ------
        UnavailableError
            If the fit is a point estimate, has a survey design, or does not have its training rows.

        Warns
        -----
        ReliabilityWarning
            If `stepwise` selected the columns on the same rows.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> len(clf.loo().pointwise)
        4
        """
        posterior, state = self.fit_.require_posterior("loo()"), self.state_
        posterior.check_independent_rows("loo()")
        if isinstance(posterior, ProjectedFit):
            return posterior.get_loo(self.weighting_)
        if state.search is not None:
            warn(
                "The columns were selected on these same rows, so loo() is optimistically biased. Use "
                "evaluate(..., cv=10) with all of the candidate columns, which repeats the selection in each fold.",
                ReliabilityWarning,
            )
        estimator = self._copy_with_params(state.params)
        refit_function = estimator._make_refit_function(replace(state.config, inference="auto"))
        with self._enter_operation("Computing LOO"):
            return compute_loo(posterior, self.weighting_, refit, refit_function)

    def _make_refit_function(self, config: InferenceConfig) -> Refit | None:
        """Return the function with which `loo` fits a subset of the training rows, or None if it needs none."""
        return None

    def model_data(self, X: Any) -> dict[str, Array]:
        """Convert new rows to the values that `pm.set_data` takes for `model_`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features)
            The new rows, in memory.

        Returns
        -------
        dict of str to ndarray
            The value of each `pm.Data` variable of `model_`.

        Raises
        ------
        DataError
            If `X` is invalid, or has missing values although the training rows had none.

        Examples
        --------
        >>> from bayesclf import LDA
        >>> clf = LDA(random_state=0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> clf.model_data([[2], [5]])["X"].shape
        (2, 1)
        """
        model: Any = self.fit_.model  # a `PyMCModel`, or else `model_` raises
        return build_data_values(model, self.encode(X), weighted="weight" in self.model_.named_vars)

    @property
    def positive_(self) -> Any:
        """The label of the positive class. With more than two classes, None unless `positive` is set."""
        schema = self.fit_.schema
        return None if schema.positive_index is None else schema.classes.tolist()[schema.positive_index]

    @property
    def weighting_(self) -> Weighting:
        """The type of the sample weights and the sample size: `.reading`, `.rows` and `.effective_rows`."""
        _ = self.fit_  # raises unless the classifier is fitted, and its weights are unambiguous
        return self.state_.statistics.get_weighting(self.state_.params["weights"])

    @property
    def converged_(self) -> bool:
        """Whether the sampler, approximation or optimiser passed its convergence checks. True for an exact fit."""
        return not self.fit_.caution

    @property
    def inference_(self) -> str:
        """One of "exact", "imputation", "independence", "hmc", "nuts", "laplace", "projection", "map", "classical"."""
        return self.fit_.engine

    @property
    def model_(self) -> Any:
        """The `pymc.Model` that specifies the posterior. It is built on first use, from the training rows."""
        with self._enter_operation("Building model_"):
            return self.fit_.pymc_model

    @property
    def idata_(self) -> Any:
        """The posterior as an `xarray.DataTree` for ArviZ. It is built on first use; a point estimate has none.

        A regression's has the group `prior`, unless `arviz.bayes_factor` would be wrong with it: see `sample_prior`.
        """
        with self._enter_operation("Building idata_"):
            return self.fit_.require_posterior("idata_").idata
