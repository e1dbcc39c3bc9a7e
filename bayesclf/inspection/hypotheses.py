"""Estimates and tests of functions of a fit's parameters, which are written as text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..evaluation.wrappers import unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..results.joint_table import require_joint_table
from ..results.parameter_table import ParameterTable
from ..utils.arrays import Array, to_list
from ..utils.formatting import annotate_frame
from ..utils.validation import check_in_range
from .bayes_factor import compute_bayes_factor
from .hypothesis_parser import Hypothesis, parse_hypothesis
from .intervals import compute_upper_p_values, compute_wald_limits, summarise_draws

_COMPLEX_STEP = 1e-20  # in standard errors; the complex step has no cancellation, so it can be this small


def evaluate_hypothesis(
    classifier: Any,
    hypothesis: str | Sequence[str],
    *,
    prob: float = 0.95,
    rope: Any = None,
    bayes_factor: bool = False,
) -> pd.DataFrame:
    """Estimate the left side minus the right side of each hypothesis, and weigh the evidence for it.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier, or a pipeline that ends in one.
    hypothesis : str or list of str
        An inequality, an equality, or an expression that is compared with 0. It may have numbers, `+ - * / **`, `exp`,
        `log`, `sqrt`, `expit`, rows of `summary`, and group effects such as `1|site[a]`. Where `summary` has several
        index levels, join them with colons: `outcome:term`. The longest name that matches is taken, and backticks
        delimit a name explicitly. The text is parsed, never run.
    prob : float, default=0.95
        The probability of the intervals, which are always two-sided.
    rope : float or pair of floats, default=None
        A region of practical equivalence for the difference: `(lower, upper)`, or `r` for `(-r, r)`.
    bayes_factor : bool, default=False
        Whether to add the Bayes factor of each equality, which must be linear in a regression's coefficients. It is
        the Savage-Dickey ratio, from the exact prior density. It depends on the prior's scale however many rows there
        are, so set that scale in `priors`. A coefficient with a learned scale can be compared only with 0.

    Returns
    -------
    DataFrame
        By hypothesis: `estimate`, `sd`, `lower` and `upper`. A posterior adds the `probability` of an inequality, and
        `rope_probability`, the mass in `rope`. A classical fit uses the delta method, and adds `p`, which is one-sided
        with an inequality as the alternative, and `rope_p`, from two one-sided tests of equivalence.
        `bf10` is the Bayes factor against an equality, so values below 1 support it. It is NaN for an inequality.

    Raises
    ------
    DataError
        If a hypothesis is malformed, has an unknown name, or is not finite at the estimate or in some draw.
    UnavailableError
        If the fit has neither a posterior nor standard errors. With `bayes_factor`, if it is not a regression's
        posterior, has sampling weights or the horseshoe prior, or if an equality is not linear in the coefficients.

    Warns
    -----
    ReliabilityWarning
        If a null value is so far in the tail of the posterior that its Bayes factor is an extrapolation.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"arm": ["control"] * 4 + ["treated"] * 4})
    >>> classifier = bc.LogisticRegression(inference="classical").fit(X, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> bc.evaluate_hypothesis(classifier, "arm[treated] > 0").iloc[0].round(2).to_dict()
    {'estimate': 2.2, 'sd': 1.63, 'lower': -1.0, 'upper': 5.4, 'p': 0.09}
    """
    check_in_range("prob", prob, 0, 1)
    texts, region = to_list(hypothesis), _read_rope(rope)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"hypothesis={hypothesis!r} must be a string, such as 'a > b', or a list of strings.")
    estimator = unwrap_classifier(classifier)
    fit, parameter_table = estimator.fit_, require_joint_table(estimator.fit_, "evaluate_hypothesis")
    if bayes_factor and estimator.weighting_.reading == "sampling":
        raise UnavailableError(
            "bayes_factor=True needs a marginal likelihood, which a fit with sampling weights (sample_weight or "
            "design) does not have. Use `rope`."
        )
    values_by_name = defaultdict(list)
    for name, values in _iterate_parameters(fit, parameter_table):
        values_by_name[name].append(values)
    summarise, rows = _summarise_posterior if fit.posterior else _summarise_classical, []
    for text in texts:
        parsed = parse_hypothesis(text, values_by_name)
        if ambiguous := [name for name in parsed.names if len(values_by_name[name]) > 1]:
            raise DataError(f"Several parameters are named {ambiguous[0]!r}. Rename a column or a level.")
        parameters = np.array([values_by_name[name][0] for name in parsed.names])
        rows.append(summarise(fit, parsed, parameters, prob, region))
        if bayes_factor:
            rows[-1]["bf10"] = compute_bayes_factor(fit, parsed, parameters, _list_row_names(parameter_table))
    table = pd.DataFrame(rows, pd.Index(texts, name="hypothesis")).rename_axis(columns=fit.model.event_name)
    return annotate_frame(table, {"prob": prob} | ({} if region is None else {"rope": region}))


def _read_rope(rope: Any) -> tuple[float, float] | None:
    """Return the lower and upper limits of the parameter `rope`."""
    if rope is None:
        return None
    if np.ndim(rope) == 0:
        check_in_range("rope", rope, 0, np.inf)
        return -rope, rope
    limits = np.asarray(rope)
    if limits.shape != (2,) or limits.dtype.kind not in "iuf" or not limits[0] < limits[1]:
        raise ValueError(f"rope={rope!r} must be a positive number, or (lower, upper) with lower < upper.")
    return float(limits[0]), float(limits[1])


def _list_row_names(table: ParameterTable) -> list[str]:
    """Return the name of each row of `summary` in a hypothesis."""
    return [":".join(filter(None, map(str, labels))) for labels in table.roles.index.to_frame().itertuples(index=False)]


def _iterate_parameters(fit: Fit, table: ParameterTable) -> Iterator[tuple[str, Array]]:
    """Yield each parameter's name and its draws or, if classical, its estimate and then its covariance root."""
    values = table.draws.to_numpy()
    values = values if table.covariance_root is None else np.vstack([values, table.covariance_root])
    yield from zip(_list_row_names(table), values.T, strict=True)
    if isinstance(model := fit.model, RegressionModel):
        prefixes = [f"{outcome}:" for outcome in model.get_coords()["outcome"]] if model.has_outcome_axis else [""]
        for term, columns in model.design.random_effect_slices:
            for effect, draws, groups in term.iterate_effects(model.to_reported(fit.design_coefficients[..., columns])):
                names = (f"{prefix}{effect}[{group}]" for prefix in prefixes for group in groups)
                yield from zip(names, draws.reshape(len(draws), -1).T, strict=True)


def _evaluate_finite(hypothesis: Hypothesis, parameters: Array) -> Array:
    """Return `hypothesis.evaluate(parameters)`, or raise `DataError` if any value is infinite or undefined."""
    if not np.isfinite(values := hypothesis.evaluate(parameters)).all():
        raise DataError(
            f"The hypothesis {hypothesis.text!r} is infinite or undefined at the estimate or in some draws. Check it "
            "for overflow, a division by 0, or a log or root of a negative value."
        )
    return values


def _summarise_posterior(
    fit: Fit, hypothesis: Hypothesis, parameters: Array, prob: float, rope: tuple[float, float] | None
) -> dict[str, float]:
    """Return a row of `evaluate_hypothesis` from the `(name, draw)` `parameters`."""
    draws = _evaluate_finite(hypothesis, parameters)
    estimate, lower, upper = (values.item() for values in summarise_draws(fit, draws[:, None], prob).values())
    row = {"estimate": estimate, "sd": draws.std(ddof=1), "lower": lower, "upper": upper}
    row["probability"] = np.mean(hypothesis.direction * draws > 0) if hypothesis.direction else np.nan
    return row if rope is None else row | {"rope_probability": np.mean((rope[0] <= draws) & (draws <= rope[1]))}


def _summarise_classical(
    fit: Fit, hypothesis: Hypothesis, parameters: Array, prob: float, rope: tuple[float, float] | None
) -> dict[str, float]:
    """Return a row of `evaluate_hypothesis` by the delta method, from `(name, estimate and axes)` `parameters`.

    The derivative along an axis r of the covariance is Im f(x + i h r) / h (Squire and Trapp, 1998).
    """
    point, axes = parameters[:, :1], parameters[:, 1:]
    (estimate,) = _evaluate_finite(hypothesis, point)
    sd = np.linalg.norm(_evaluate_finite(hypothesis, point + 1j * _COMPLEX_STEP * axes).imag / _COMPLEX_STEP)
    lower, upper = compute_wald_limits(fit, estimate, sd, prob).ravel()
    if hypothesis.direction:
        p_value = compute_upper_p_values(fit, hypothesis.direction * estimate, sd)
    else:
        p_value = 2 * compute_upper_p_values(fit, abs(estimate), sd)
    row = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper, "p": p_value}
    if rope is not None:
        row["rope_p"] = compute_upper_p_values(fit, min(estimate - rope[0], rope[1] - estimate), sd)
    return row
