"""Copies of a posterior whose likelihood is evaluated in float32, for `ScreenedDensity`."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from ....families.categorical import CategoricalFamily
from ....inference.screening import ScreenedDensity
from ....inference.target import LogDensity
from ....utils.arrays import Array
from ..likelihood.complete import Likelihood
from .conditional_density import ConditionalDensity
from .joint_density import JointDensity
from .permuted_likelihood import PermutedLikelihood

_MIN_GRADIENT_COST = 2000  # ns; empirical: a cheaper likelihood saves less than the measurement of its error costs
_MAX_ABS_VALUE = 100  # the error at a more extreme outlier varies too widely to be measured at a few points
_MAX_LOG_WEIGHT_TOLERANCE = 0.01  # the measured error of a weight is then below 0.03%


def build_single_precision_density(density: ConditionalDensity | JointDensity) -> LogDensity | None:
    """Return `density` with a float32 design matrix, or None if that is not implemented or would save no time."""
    target = _build_single_precision_likelihood(density.target)
    return None if target is None else replace(density, target=target)


def compute_log_likelihoods(likelihood: PermutedLikelihood, points: Array) -> Array:
    """Return `likelihood.logp(points)` for importance weights; from float32 if its rounding error is negligible."""
    screened = ScreenedDensity.from_densities(likelihood, _build_single_precision_likelihood(likelihood), points)
    return screened.logp(points) if screened.tolerance < _MAX_LOG_WEIGHT_TOLERANCE else likelihood.logp(points)


def supports_single_precision(likelihood: object) -> TypeGuard[Likelihood]:
    """Return whether a float32 copy of `likelihood` saves time, and has an error that a few points can measure."""
    return (
        type(likelihood) is Likelihood
        and isinstance(likelihood.family, CategoricalFamily)
        and likelihood.gradient_cost >= _MIN_GRADIENT_COST
        and likelihood.max_abs_value <= _MAX_ABS_VALUE
    )


def _build_single_precision_likelihood(target: LogDensity) -> PermutedLikelihood | None:
    if not (isinstance(target, PermutedLikelihood) and supports_single_precision(likelihood := target.likelihood)):
        return None
    design, response = likelihood.design.astype(np.float32), likelihood.response
    return replace(target, likelihood=Likelihood(design, response.labels, response.sample_weight, likelihood.family))
