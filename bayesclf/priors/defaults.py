"""The default priors that terms choose from, and their scales in the units of the design matrix."""

import math
from dataclasses import dataclass
from typing import Any

from ..data.pymc_data import escape_variable_name
from ..utils.arrays import Array
from .fixed import StudentTPrior
from .hierarchical import SharedScalePrior
from .hyperpriors import HalfNormal, Rayleigh

DEFAULT_SCALE = 2.5  # weakly informative for a logistic regression (Gelman, Jakulin, Pittau and Su, 2008)
WIDE_INTERCEPT_SD = 10.0  # one event in a million rows has the log-odds −13.8
HEAVY_TAILED_DOF = 3  # of prior="weak" and "shrinkage": the lowest integer with a finite variance
# The weak prior's scale per step of a binary column, over that per sd. Empirical: trades shrinkage of large odds ratios
# against stability under separation.
STEP_SCALE_FACTOR = 2.5


@dataclass(frozen=True)
class PriorContext:
    """What a term needs to know about the model to choose the priors of its columns.

    Attributes
    ----------
    prior_name : {"weak", "shrinkage", "normal", "student_t", "horseshoe"}
        The estimator's `prior`, with "auto" resolved.
    n_classes : int
    weak_scale : float
        The scale of `prior="weak"` per sd of a numeric feature.
    unit : float
        `Link.unit`: the factor that converts a scale in log-odds to the link's scale. `weak_scale` includes it.
    column_variance : float
        The mean variance of the columns: 1, except in a sparse design, where a row has only a few of them.
    """

    prior_name: str
    n_classes: int
    weak_scale: float = 1.0
    unit: float = 1.0
    column_variance: float = 1.0


def compute_default_scale(n_columns: float) -> float:
    """Return min(1, `DEFAULT_SCALE` / √`n_columns`), which bounds the prior scale of the linear predictor."""
    return min(1.0, DEFAULT_SCALE / math.sqrt(max(n_columns, 1)))


def build_shrinkage_prior(columns: Array, name: str, subject: str, context: PriorContext) -> SharedScalePrior:
    """Return the Student-t prior of `prior="shrinkage"`, whose scale is the hyperparameter `name`."""
    # With many classes a row has less information per contrast, and a scale near 0 would shrink them too much.
    hyperprior_class = Rayleigh if context.n_classes > 2 else HalfNormal
    hyperprior = hyperprior_class(context.unit * compute_default_scale(len(columns) * context.column_variance))
    return SharedScalePrior(columns, hyperprior, name, HEAVY_TAILED_DOF, subject)


def build_weak_prior(
    columns: Array, scale: Any, name: str, subject: str, scale_text: str = "", factor: str = ""
) -> StudentTPrior:
    """Return the Student-t prior of `prior="weak"`, whose coefficients are the PyMC variable `name`."""
    name = escape_variable_name(name)
    return StudentTPrior(
        columns, scale, dof=HEAVY_TAILED_DOF, name=name, subject=subject, factor=factor, scale_text=scale_text
    )


def build_pooling_prior(columns: Array, scale: float, name: str, subject: str, factor: str = "") -> SharedScalePrior:
    """Return a normal prior whose sd is the hyperparameter `name`, with a half-normal hyperprior of this `scale`."""
    return SharedScalePrior(columns, HalfNormal(scale), name, subject=subject, factor=factor)
