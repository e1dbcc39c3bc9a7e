"""Link functions, each defined by the distribution of a latent error."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, override

import numpy as np
from scipy.optimize import elementwise
from scipy.special import log_ndtr, ndtr, ndtri_exp

from ..utils.arrays import Array

_MAX_LOG_HAZARD = 300  # of the complementary log-log; the square of the hazard, and sums of it, stay finite


class Link(ABC):
    """The base class of link functions, for the parameter `link` of the regressions.

    The inverse link is the CDF F of a continuous distribution with density f. With two classes,
    P(positive class) = F(η) for the linear predictor η. With ordered classes, P(y ≤ level) = F(cut point − η).

    A subclass sets `name` and implements three elementwise methods, which should stay finite far into both tails.
    F need not be symmetric. f should be log-concave: where it is not, negative Hessian weights are replaced by 0, which
    makes "laplace" and the classical standard errors too narrow. `save` rejects a subclass, and pickle accepts it.

    Attributes
    ----------
    name : str
        The name of the link in descriptions, plots and messages.

    Examples
    --------
    >>> from bayesclf import LogisticRegression
    >>> class LogLog(Link):
    ...     name = "loglog"
    ...
    ...     def compute_log_tails(self, predictor):
    ...         hazard = np.exp(-predictor.clip(-700, 700))
    ...         return -hazard, np.log(-np.expm1(-hazard))
    ...
    ...     def compute_log_density(self, predictor):
    ...         hazard = np.exp(-predictor.clip(-700, 700))
    ...         return -predictor - hazard, hazard - 1
    ...
    ...     def build_log_tails(self, predictor):
    ...         import pymc as pm
    ...
    ...         return -pm.math.exp(-predictor), pm.math.log1mexp(-pm.math.exp(-predictor))
    >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> LogisticRegression(link=LogLog(), inference="classical").fit(X, y).coef_.round(3).tolist()
    [[1.573]]
    """

    name: ClassVar[str]

    @abstractmethod
    def compute_log_tails(self, predictor: Array) -> tuple[Array, Array]:
        """Return log F and log(1 − F) at `predictor`, each with its shape."""

    @abstractmethod
    def compute_log_density(self, predictor: Array) -> tuple[Array, Array]:
        """Return log f and its derivative at `predictor`, each with its shape."""

    @abstractmethod
    def build_log_tails(self, predictor: Any) -> tuple[Any, Any]:
        """Return the values of `compute_log_tails` as PyTensor expressions, for `model_` and NUTS."""

    def compute_cdf(self, predictor: Array) -> Array:
        """Return F at `predictor`, with its shape."""
        return np.exp(self.compute_log_tails(predictor)[0])

    def compute_predictor(self, log_odds: Array) -> Array:
        """Apply the link: return the η at which log(F(η) / (1 − F(η))) equals `log_odds`, by root finding."""

        def compute_residual(predictor: Array, target: Array) -> Array:
            return np.subtract(*self.compute_log_tails(predictor)) - target

        bracket = elementwise.bracket_root(compute_residual, -1.0, 1.0, args=(log_odds,)).bracket
        return elementwise.find_root(compute_residual, bracket, args=(log_odds,)).x

    @cached_property
    def unit(self) -> float:
        """The change in the linear predictor that equals one log-odds at probability 1/2. It scales default priors."""
        return float(np.exp(-self.compute_log_density(self.compute_predictor(np.zeros(1)))[0][0]) / 4)

    @property
    def is_logit(self) -> bool:
        """Whether the linear predictor is the log-odds, so that odds ratios and the logit's fast paths exist."""
        return isinstance(self, LogitLink)

    @property
    def is_symmetric(self) -> bool:
        """Whether F(−η) = 1 − F(η), so that exchanging the two classes only negates the coefficients."""
        log_cdf, log_survival = self.compute_log_tails(np.linspace(-3, 3, 7))
        return np.allclose(log_cdf[::-1], log_survival)

    @property
    def scale_name(self) -> str:
        """The name of the linear predictor's unit, such as "log-odds" or "probit score"."""
        return "log-odds" if self.is_logit else f"{self.name} score"

    @override
    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class LogitLink(Link):
    """The logit link: F(η) = 1 / (1 + exp(−η))."""

    name = "logit"
    unit = 1.0

    @override
    @np.errstate(over="ignore")
    def compute_cdf(self, predictor: Array) -> Array:
        return 1 / (1 + np.exp(-predictor))  # faster than SciPy's `expit`

    @override
    def compute_log_tails(self, predictor: Array) -> tuple[Array, Array]:
        log_normaliser = np.log1p(np.exp(-np.abs(predictor)))
        return np.minimum(predictor, 0) - log_normaliser, np.minimum(-predictor, 0) - log_normaliser

    @override
    def compute_log_density(self, predictor: Array) -> tuple[Array, Array]:
        return np.add(*self.compute_log_tails(predictor)), -np.tanh(predictor / 2)

    @override
    def build_log_tails(self, predictor: Any) -> tuple[Any, Any]:
        import pytensor.tensor as pt

        return -pt.softplus(-predictor), -pt.softplus(predictor)

    @override
    def compute_predictor(self, log_odds: Array) -> Array:
        return log_odds


class ProbitLink(Link):
    """The probit link: F is the standard normal CDF."""

    name = "probit"

    @override
    def compute_cdf(self, predictor: Array) -> Array:
        return ndtr(predictor)

    @override
    def compute_log_tails(self, predictor: Array) -> tuple[Array, Array]:
        log_smaller = log_ndtr(-np.abs(predictor))
        log_larger, is_negative = np.log1p(-np.exp(log_smaller)), predictor < 0
        return np.where(is_negative, log_smaller, log_larger), np.where(is_negative, log_larger, log_smaller)

    @override
    def compute_log_density(self, predictor: Array) -> tuple[Array, Array]:
        return -(predictor**2 + np.log(2 * np.pi)) / 2, -predictor

    @override
    def build_log_tails(self, predictor: Any) -> tuple[Any, Any]:
        import pymc as pm

        return pm.logcdf(pm.Normal.dist(), predictor), pm.logcdf(pm.Normal.dist(), -predictor)

    @override
    def compute_predictor(self, log_odds: Array) -> Array:
        return -np.sign(log_odds) * ndtri_exp(-np.logaddexp(0, np.abs(log_odds)))


class ComplementaryLogLogLink(Link):
    """The complementary log-log link: F(η) = 1 − exp(−exp(η)), where exp(η) is a cumulative hazard."""

    name = "cloglog"

    @override
    def compute_cdf(self, predictor: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(predictor, _MAX_LOG_HAZARD)))

    @override
    def compute_log_tails(self, predictor: Array) -> tuple[Array, Array]:
        hazard = np.exp(predictor.clip(-_MAX_LOG_HAZARD, _MAX_LOG_HAZARD))
        # Below the bound, log F is η. Above a hazard of 1, log1p keeps the relative precision of log F.
        log_small_cdf = np.log(-np.expm1(-hazard)) + np.minimum(predictor + _MAX_LOG_HAZARD, 0)
        return np.where(hazard < 1, log_small_cdf, np.log1p(-np.exp(-np.maximum(hazard, 1)))), -hazard

    @override
    def compute_log_density(self, predictor: Array) -> tuple[Array, Array]:
        log_hazard = np.minimum(predictor, _MAX_LOG_HAZARD)
        hazard = np.exp(log_hazard)
        return log_hazard - hazard, 1 - hazard

    @override
    def build_log_tails(self, predictor: Any) -> tuple[Any, Any]:
        import pytensor.tensor as pt

        hazard = pt.exp(pt.clip(predictor, -_MAX_LOG_HAZARD, _MAX_LOG_HAZARD))
        return pt.log(-pt.expm1(-hazard)) + pt.minimum(predictor + _MAX_LOG_HAZARD, 0), -hazard


LOGIT = LogitLink()
# The links that `link=` and `save` know by name.
LINKS: dict[str, Link] = {link.name: link for link in (LOGIT, ProbitLink(), ComplementaryLogLogLink())}
