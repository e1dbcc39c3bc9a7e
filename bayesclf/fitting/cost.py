"""An estimate of a regression's run time from its size alone, so that a fit of hours raises an error at once."""

from .. import limits
from ..models.glm.likelihood.complete import Likelihood
from ..models.glm.model import RegressionModel
from ..models.glm.posterior.surrogate import MIN_ROWS_PER_COEFFICIENT
from .config import InferenceConfig

# Empirical, and accurate only to the order of magnitude.
_NEAR_GAUSSIAN_GRADIENTS, _HMC_GRADIENTS, _NUTS_GRADIENTS = 2, 15, 150  # per stored draw
_HESSIAN_COUNT = 10  # for a posterior; a point estimate needs half as many
_MULTIPLICATIONS_PER_NANOSECOND = 30  # in a matrix product


def check_fit_time(model: RegressionModel, likelihood: Likelihood, config: InferenceConfig) -> None:
    """Raise `LimitError` if the estimated time to fit `model` under `config` exceeds the limit."""
    row_count, coefficient_count = likelihood.n_rows, model.n_contrasts * likelihood.n_columns
    rank = model.n_contrasts * min(likelihood.n_dense, row_count)  # indexed levels have a sparse Hessian
    hessian_time = _HESSIAN_COUNT * (row_count * rank**2 / 4 + rank**3) / _MULTIPLICATIONS_PER_NANOSECOND
    nanoseconds, hint = hessian_time / 2, "Use fewer columns or classes, or NaiveBayes."
    if config.has_draws:
        is_near_gaussian = config.needs_mode or row_count >= MIN_ROWS_PER_COEFFICIENT * coefficient_count
        gradient_count = (
            _NUTS_GRADIENTS if config.uses_nuts else _NEAR_GAUSSIAN_GRADIENTS if is_near_gaussian else _HMC_GRADIENTS
        )
        gradient_time = likelihood.gradient_cost + rank**2 / _MULTIPLICATIONS_PER_NANOSECOND
        nanoseconds = hessian_time + config.draw_count * gradient_count * gradient_time
        hint = (
            f"Use inference={'auto' if config.uses_nuts else 'map'!r}, fewer `draws`, fewer columns or classes, or LDA."
        )
    limits.check_run_time(f"Fitting {coefficient_count:,} coefficients", nanoseconds, hint)
