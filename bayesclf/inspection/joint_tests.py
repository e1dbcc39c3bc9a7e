"""Wald tests of whole terms, and their analogue for a posterior."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from ..evaluation.wrappers import get_progress_setting
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..results.joint_table import require_joint_table
from ..utils.arrays import Array
from ..utils.formatting import annotate_frame
from ..utils.progress import with_progress
from ..utils.validation import check_choice
from .intervals import compute_wald_tail, get_residual_dof
from .model_terms import ModelTerm, list_containing_terms, list_model_terms, require_linear_model
from .smooth_tests import compute_smooth_tests
from .sparse_input import unwrap_named_classifier

_RANK_TOLERANCE = 1e-7  # relative to a standard error; a covariance's rounding error is 1e-8 of its root
_MIN_DRAWS_PER_COEFFICIENT = 4  # so that each half of the draws has twice as many as a covariance needs
_TEST_TYPES = {2: "II, each term after all that do not contain it", 3: "III, each term's own coefficients"}


@with_progress("Testing", get_progress_setting)
def compute_joint_tests(classifier: Any, *, test_type: int = 2) -> pd.DataFrame:
    """Test each term as a whole: a column, a factor, an interaction, or the non-linear part of a smooth.

    With more than two unordered classes, a term is tested for all of them at once. Group terms are not tested.

    Parameters
    ----------
    classifier : estimator
        A fitted regression or `LinearProbability`, or a pipeline that ends in one.
    test_type : {2, 3}, default=2
        Type II respects marginality, as R's `car::Anova` does: `a` is tested supposing that `a:b` is 0, so the result
        does not depend on reference levels. Type III tests the term's rows of `summary`, as `survey::regTermTest`
        does: `a` is tested where `b` is 0 or at its reference level. They agree for a term that no other contains.

    Returns
    -------
    DataFrame
        By term: Wald's `chi_square` and its `df`. A classical fit adds `p` or, under a survey design or least squares,
        `f`, `denominator_df` and the `p` of that F test. A posterior adds `contour_probability`, its mass outside the
        elliptical contour through 0. A term has NaN if there are too few draws or clusters to estimate its covariance,
        and a smooth if the fit does not have its training rows.

    Raises
    ------
    UnavailableError
        If the classifier is not a regression, is a `GAM`, or has neither a posterior nor standard errors.

    Examples
    --------
    >>> import bayesclf as bc
    >>> X = pd.DataFrame({"dose": ["low", "medium", "high"] * 8})
    >>> y = [0, 0, 1] * 3 + [0, 1, 1] * 4 + [1, 0, 0]
    >>> bc.compute_joint_tests(bc.LogisticRegression(inference="classical").fit(X, y)).loc["dose"].round(2).to_dict()
    {'chi_square': 6.63, 'df': 2.0, 'p': 0.04}
    """
    check_choice("test_type", test_type, _TEST_TYPES)
    fit = unwrap_named_classifier(classifier).fit_
    model = require_linear_model(fit.model, "compute_joint_tests")
    parameters = require_joint_table(fit, "compute_joint_tests")
    draws, terms = parameters.draws.to_numpy(), list_model_terms(fit, model)
    estimate = draws.mean(0)
    root = parameters.covariance_root
    values = np.vstack([estimate, (draws - estimate) / np.sqrt(len(draws) - 1) if root is None else root])
    tests = []
    for term, containing_terms in zip(terms, list_containing_terms(terms), strict=True):
        conditions = _select_contrasts(fit, values, containing_terms if test_type == 2 else [])
        tests.append((term.name, *_compute_wald_test(fit, _select_contrasts(fit, values, [term]), conditions)))
    if isinstance(model, RegressionModel) and model.design.splines:
        tests += compute_smooth_tests(fit, model)
    tail_name = "contour_probability" if fit.posterior else "p"
    table = pd.DataFrame(tests, columns=["term", "chi_square", "df", tail_name]).set_index("term")
    if not fit.posterior and np.isfinite(denominator_dof := get_residual_dof(fit)):
        table.insert(2, "f", table["chi_square"] / table["df"])
        table.insert(3, "denominator_df", denominator_dof)
    return annotate_frame(table, {"type": _TEST_TYPES[test_type]})


def _select_contrasts(fit: Fit, values: Array, terms: list[ModelTerm]) -> Array:
    """Return the columns of `values` for `terms`, in standard errors and without those of constant features.

    `values` has the estimate of each row of `summary`, above a root of their covariance. Coefficients that sum to zero
    over the classes become contrasts with the first class.
    """
    blocks = [values[:, term.rows] for term in terms]
    blocks = [block[:, 1:] - block[:, :1] if block.shape[1] == len(fit.schema.classes) else block for block in blocks]
    contrasts = np.hstack([values[:, :0], *(block.reshape(len(values), -1) for block in blocks)])
    standard_errors = np.linalg.norm(contrasts[1:], axis=0)
    return contrasts[:, standard_errors > 0] / standard_errors[standard_errors > 0]


def _compute_wald_test(fit: Fit, tested: Array, conditions: Array) -> tuple[float, int, float]:
    """Return χ², its degrees of freedom and the tail probability, for two results of `_select_contrasts`.

    The test is of b - Cov(b, c) Var(c)⁻¹ c, for the `tested` b and the `conditions` c. So χ² is the statistic of
    both less that of c, which is the type II test of Fox and Weisberg (2019).
    """
    dof, axis_count = tested.shape[1], len(tested) - 1
    max_size = axis_count // _MIN_DRAWS_PER_COEFFICIENT if fit.posterior else axis_count
    if not dof or dof + conditions.shape[1] > max_size:
        return np.nan, dof, np.nan
    both = np.hstack([conditions, tested])
    axes, triangle = np.linalg.qr(both[1:])
    if np.abs(triangle.diagonal()).min() < _RANK_TOLERANCE:
        return np.nan, dof, np.nan
    z_scores = solve_triangular(triangle, both[0], trans="T")[-dof:]
    chi_square = float(z_scores @ z_scores)
    if fit.posterior:
        return chi_square, dof, _compute_contour_probability(z_scores + axes[:, -dof:] * np.sqrt(axis_count - 1))
    return chi_square, dof, compute_wald_tail(chi_square, dof, get_residual_dof(fit))


def _compute_contour_probability(draws: Array) -> float:
    """Return the fraction of `(draw, coefficient)` draws that are further than 0 from their mean (Besag et al., 1995).

    The Mahalanobis distance of each half of the draws uses the moments of the other half. With its own moments, a half
    would seem closer than it is, by about the number of coefficients over the number of draws.
    """
    first_half, second_half = np.array_split(draws, 2)
    is_outside = []
    for fitted, held_out in ((first_half, second_half), (second_half, first_half)):
        mean = fitted.mean(0)
        whitened = solve_triangular(np.linalg.qr(fitted - mean, "r"), np.vstack([mean, held_out - mean]).T, trans="T")
        distances = np.linalg.norm(whitened, axis=0)
        is_outside.append(distances[1:] >= distances[0])
    return float(np.concatenate(is_outside).mean())
