"""Pareto-smoothed importance sampling (PSIS; Vehtari, Simpson, Gelman, Yao and Gabry, 2024) and its uses."""

import math

import numpy as np

from ..utils.arrays import Array, log_softmax, softmax
from .diagnostics import load_array_stats

_MIN_SMOOTHED_DRAWS = 25  # ArviZ fits a tail of at least 5 draws, and the tail is at most a fifth of them
_MAX_UNCHECKED_WEIGHT = 5  # times the mean weight, which bounds the relative ESS below by 1/5
_MIN_LAPLACE_RELATIVE_ESS = 0.1  # empirical: with few draws, k can be small although a few take all the weight
_TIE_TOLERANCE = 4 * np.finfo(float).eps  # of log ratios: the rounding error of a probability near 1
_POWERS = (0.99, 1.01)  # ArviZ's default for power-scaling


def get_pareto_k_threshold(draw_count: int) -> float:
    """Return the largest Pareto k at which PSIS is reliable with `draw_count` draws, as in ArviZ."""
    return min(1 - 1 / math.log10(draw_count), 0.7)


def compute_relative_efficiency(draws: Array) -> float:
    """Return the mean ESS per draw of `(chain, draw, quantity)` draws, which sets the tail length of PSIS."""
    if len(draws) == 1:
        return 1.0
    return float(load_array_stats().ess(_to_unit_range(draws), method="mean", relative=True).clip(max=5).mean())


def _to_unit_range(draws: Array) -> Array:
    """Return `(quantity, chain, draw)` draws rescaled by a power of 2, since ArviZ treats tiny ranges as constant."""
    series = np.moveaxis(draws, 2, 0).copy()
    _, exponents = np.frexp(np.ptp(series, axis=(1, 2), keepdims=True))
    return np.ldexp(series, -exponents, out=series)


def compute_psis_weights(log_ratios: Array, relative_efficiency: float = 1.0) -> tuple[Array, Array]:
    """Return the normalised log weights and the Pareto k of each row of `(row, draw)` log importance ratios.

    A tail of tied values, as when a probability rounds to 1, cannot be fitted: that row keeps its raw weights, with
    k = -inf. A row with too few draws or a non-finite ratio has uniform weights, with k = inf.
    """
    draw_count = log_ratios.shape[1]
    tail_length = max(1, int(min(draw_count / 5, 3 * np.sqrt(draw_count / relative_efficiency))))
    is_usable = np.isfinite(log_ratios).all(1) & (draw_count >= _MIN_SMOOTHED_DRAWS)
    log_weights = log_softmax(np.where(is_usable[:, None], log_ratios, 0), axis=1)
    pareto_k = np.where(is_usable, -np.inf, np.inf)
    is_tail_tied = (log_ratios >= log_ratios.max(1, keepdims=True) - _TIE_TOLERANCE).sum(1) >= tail_length
    if len(rows := np.flatnonzero(is_usable & ~is_tail_tied)):
        with np.errstate(all="ignore"):  # ArviZ negates its argument
            smoothed, k = load_array_stats().psislw(-log_ratios[rows], r_eff=relative_efficiency)
        is_fitted = ~np.isnan(smoothed.sum(1) + k)
        log_weights[rows[is_fitted]], pareto_k[rows[is_fitted]] = smoothed[is_fitted], k[is_fitted]
    return log_weights, pareto_k


def resample_in_order(log_weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, bool]:
    """Return `count` ascending indices by systematic resampling, and whether `log_weights` are reliable.

    Since the order is preserved, MCMC diagnostics see both the chain's autocorrelation and the repeated draws. This is
    the importance Markov chain of Andral, Douc, Marival and Robert (2024).
    """
    weights = softmax(log_weights)
    indices = np.searchsorted(weights.cumsum()[:-1], (rng.random() + np.arange(count)) / count)
    if weights.max() * len(weights) < _MAX_UNCHECKED_WEIGHT:
        return indices, True
    return indices, bool(compute_psis_weights(log_weights[None])[1][0] <= get_pareto_k_threshold(len(weights)))


def describe_laplace_error(log_ratios: Array) -> str:
    """Return a warning if the log importance ratios of draws from a Laplace approximation are unreliable, else ""."""
    log_weights, (pareto_k,) = compute_psis_weights(log_ratios[None])
    relative_ess = 1 / np.exp(2 * log_weights).sum() / len(log_ratios)
    threshold = get_pareto_k_threshold(len(log_ratios))
    if pareto_k <= threshold and relative_ess >= _MIN_LAPLACE_RELATIVE_ESS:
        return ""
    return (
        f"The Laplace approximation is poor here: Pareto k is {pareto_k:.2f} (limit {threshold:.2g}) and the "
        f"importance sampling ESS is {relative_ess:.0%} of its draws. Use inference='auto' for the exact posterior."
    )


def compute_power_scaling_sensitivity(draws: Array, log_density: Array) -> Array:
    """Return the sensitivity of each quantity of `(chain, draw, quantity)` draws to power-scaling one factor.

    `log_density` is the `(chain, draw)` log of that factor of the posterior (Kallioinen and others, 2024).
    """
    log_weights, _ = compute_psis_weights(np.outer(np.subtract(_POWERS, 1), log_density))
    weights = np.exp(log_weights).reshape(2, *log_density.shape)
    with np.errstate(invalid="ignore"):
        return np.array(
            [load_array_stats().power_scale_sense(series, *weights, *_POWERS) for series in _to_unit_range(draws)]
        )
