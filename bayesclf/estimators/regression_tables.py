"""The tables that describe a fitted logistic, softmax or ordinal regression."""

import numpy as np
import pandas as pd

from ..exceptions import UnavailableError
from ..fitting.influence import compute_prior_sensitivity
from ..results.projected_fit import check_not_projected
from ..results.term_order import order_summary_rows
from ..results.term_tables import summarise_smooths
from ..utils.arrays import safe_log
from ..utils.formatting import annotate_frame, format_values
from .regression_base import RegressionClassifier
from .sparse_storage import convert_to_dense_design


class RegressionTablesMixin(RegressionClassifier):
    """The methods of `LogisticRegression` that need only its fit, and not its parameters."""

    @property
    def knots_(self) -> dict[str, tuple[float, ...]]:
        """The knots of each `rcs` that is a main effect of `formula`, by its name, such as `"rcs(age, 4)"`."""
        frame = self._fitted_model.design.frame
        return {} if frame is None else frame.knots

    def smooths(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each smooth's curve, on the link's scale and centred on its average, with a pointwise band.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the equal-tailed intervals.

        Returns
        -------
        DataFrame
            `estimate`, `sd`, `lower` and `upper`, by `smooth` and `x`, the column's value. A point fit has only
            `estimate`.

        Raises
        ------
        UnavailableError
            If the formula has no smooth.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> data = pd.DataFrame({"x": range(40), "y": [0, 0, 1, 0] * 5 + [1, 1, 0, 1] * 5})
        >>> LogisticRegression(formula="y ~ s(x)", inference="map").fit(data).smooths().index.names
        FrozenList(['smooth', 'x'])
        """
        return summarise_smooths(self.fit_, self._fitted_model, prob)

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the factor by which one unit of each term multiplies the odds.

        In softmax regression, odds are against the geometric mean of the classes or, if classical, against the first.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the intervals.

        Returns
        -------
        DataFrame
            The rows of `summary` on the odds scale, without cut points and hyperparameters. `estimate` is the
            exponential of the coefficient's, so it inverts when the classes are swapped. The intercept, and each level
            of `0 + g`, is the odds where the other terms are 0.

        Raises
        ------
        UnavailableError
            If `link` is not the logit.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
        >>> LogisticRegression(inference="classical").fit(X, y).odds_ratios()["estimate"].round(2).to_dict()
        {'intercept': 0.33, 'x0': 9.0}
        """
        if not (link := self._fitted_model.link).is_logit:
            raise UnavailableError(
                f"Odds ratios require link='logit', but this fit has link={link.name!r}. Use summary(), or effects "
                "with kind='odds ratio'."
            )
        with self._enter_operation("Summarising"), np.errstate(over="ignore", invalid="ignore"):
            table = self.fit_.summary(prob, odds=True)
            order = order_summary_rows(self.fit_, table["estimate"].transform(safe_log))
            table = table.iloc[order[self.fit_.parameter_table.is_effect[order]]]
        names = self._fitted_model.design.level_intercept_names
        note = {"odds, not ratios": format_values(names)} if names else {}
        return annotate_frame(table, self._get_annotations() | note)

    def prior_sensitivity(self) -> pd.DataFrame:
        """Return the sensitivity of each row of `summary` to the prior, by power-scaling (Kallioinen et al., 2024).

        Returns
        -------
        DataFrame
            By term. `prior` and `likelihood` measure how far the posterior moves when each is raised to a power near 1.
            `prior_share` is the fraction of the posterior precision that the likelihood does not provide. `flagged`
            marks a `prior` of 0.05 or more or, where a scale is learned, a `prior_share` over 0.5, and `diagnosis`
            gives the reason. A `prior` within Monte Carlo error of 0 is not flagged.
            A scale or a correlation has no `prior_share`.

        Raises
        ------
        UnavailableError
            If the fit has no posterior draws, has a very wide sparse design, or does not have its training rows.

        Examples
        --------
        >>> from bayesclf import LogisticRegression
        >>> X, y = [[0]] * 400 + [[1]] * 400, [0, 0, 0, 1] * 100 + [0, 1, 1, 1] * 100
        >>> clf = LogisticRegression(prior="normal", inference="laplace", random_state=0).fit(X, y)
        >>> clf.prior_sensitivity()["flagged"].tolist()
        [False, False]
        """
        check_not_projected(self.fit_, "prior_sensitivity()")
        posterior = self.fit_.require_posterior("prior_sensitivity()").without_adjustments()
        with self._enter_operation("Power-scaling"):
            rows = self.fit_.require_rows("prior_sensitivity()")
            model, rows = convert_to_dense_design(self._fitted_model, rows, "prior_sensitivity()")
            return compute_prior_sensitivity(model, posterior, rows)
