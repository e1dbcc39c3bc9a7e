"""MCMC convergence diagnostics (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021), computed by ArviZ."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..utils.arrays import Array, compute_quantiles, safe_divide
from ..utils.parallel import split_rows
from ..utils.progress import track_progress

MAX_R_HAT, MIN_ESS = 1.01, 400  # as recommended by Vehtari and others
MIN_BFMI = 0.3  # ArviZ's threshold
MAX_TREEDEPTH_FRACTION = 0.05  # PyMC's threshold
_MIN_SUPERCHAINS = 4  # distinct starting points, as Vehtari and others recommend, however few chains are reported
_MAX_UNREPORTED_CHECKS = 8  # parameters for each of two screening statistics; ArviZ takes about 1 ms for one
_SCREENING_BATCHES = 16  # per chain; empirical: trades the noise of the batch means against their length


def count_superchains(chain_count: int) -> int:
    """Return the number of distinct starting points, which is a multiple of `chain_count`."""
    return chain_count * math.ceil(_MIN_SUPERCHAINS / chain_count)


def load_array_stats() -> Any:
    """Import ArviZ's array interface, which is too slow to import with the package."""
    from arviz_stats.base import array_stats

    return array_stats


@dataclass(frozen=True)
class Diagnostics:
    """The convergence diagnostics of one set of draws.

    Attributes
    ----------
    ess_bulk, ess_tail, r_hat : ndarray of shape (quantity,)
        For each row of `summary`. R-hat is NaN for a constant quantity, and for a single chain.
    divergences : int
        The number of divergent draws.
    min_bfmi, max_treedepth_fraction : float
        For NUTS, the smallest E-BFMI of a chain, and the fraction of draws that reached the maximum tree depth.
    max_nested_r_hat : float
        For chains that are concatenated subchains, the largest nested R-hat.
    min_unreported_ess, max_unreported_r_hat : float
        The extremes over parameters that have no row in `summary`, such as group effects.
    """

    ess_bulk: Array
    ess_tail: Array
    r_hat: Array
    divergences: int = 0
    min_bfmi: float = 1.0
    max_treedepth_fraction: float = 0.0
    max_nested_r_hat: float = 1.0
    min_unreported_ess: float = math.inf
    max_unreported_r_hat: float = 1.0

    @property
    def min_ess(self) -> float:
        """The smallest bulk or tail ESS of any parameter."""
        return float(np.minimum(self.ess_bulk, self.ess_tail).min(initial=self.min_unreported_ess))

    @property
    def max_r_hat(self) -> float:
        """The largest R-hat of any parameter."""
        return float(np.fmax.reduce(self.r_hat, initial=self.max_unreported_r_hat))

    @property
    def has_failed_sampler_checks(self) -> bool:
        """Whether a check fails that a longer run would not pass either: divergences, E-BFMI or tree depth."""
        return not (
            self.divergences == 0
            and self.min_bfmi >= MIN_BFMI
            and self.max_treedepth_fraction <= MAX_TREEDEPTH_FRACTION
        )

    def compute_required_length_ratio(self, target_ess: float = MIN_ESS) -> float:
        """Return the run length needed to reach `target_ess`, over the actual length. At most 1 passes.

        R-hat - 1 is about inversely proportional to the ESS, so its limit is scaled to `target_ess` too.
        """
        r_hat_excess = max(self.max_r_hat, self.max_nested_r_hat) - 1
        return max(target_ess / self.min_ess, r_hat_excess / (MAX_R_HAT - 1) * target_ess / MIN_ESS)

    def list_failed_checks(self) -> list[str]:
        """Return a description of each diagnostic that is outside its limit."""
        deep_fraction = self.max_treedepth_fraction
        checks = {
            f"R-hat is {self.max_r_hat:.3f} (limit {MAX_R_HAT})": self.max_r_hat > MAX_R_HAT,
            f"nested R-hat is {self.max_nested_r_hat:.3f} (limit {MAX_R_HAT})": self.max_nested_r_hat > MAX_R_HAT,
            f"the smallest ESS is {self.min_ess:.0f} (target {MIN_ESS})": self.min_ess < MIN_ESS,
            f"{self.divergences} draws diverged": self.divergences > 0,
            f"E-BFMI is {self.min_bfmi:.2f} (target {MIN_BFMI})": self.min_bfmi < MIN_BFMI,
            f"{deep_fraction:.0%} of draws reached the maximum tree depth": deep_fraction > MAX_TREEDEPTH_FRACTION,
        }
        return [description for description, has_failed in checks.items() if has_failed]


@dataclass(frozen=True)
class SamplingAttempt:
    """The record of one run of a sampler.

    Attributes
    ----------
    engine : str
        The sampler, as in `inference_`.
    tuning : dict
        Its tuning parameters, by name.
    draw_count : int
        The number of draws over all chains, before thinning.
    diagnostics : Diagnostics
        The convergence diagnostics of the thinned draws.
    required_length_ratio : float
        The run length that the target ESS needs, over the actual length.
    rejection_reason : str
        The checks that failed; empty if the run was accepted.
    """

    engine: str
    tuning: dict[str, float]
    draw_count: int
    diagnostics: Diagnostics
    required_length_ratio: float
    rejection_reason: str


def compute_diagnostics(
    draws: Array, stats: dict[str, Array], unreported: Array | None = None, subchain_length: int | None = None
) -> Diagnostics:
    """Diagnose `(chain, draw, quantity)` draws, given the sampler's `(chain, draw)` statistics.

    Parameters
    ----------
    unreported : ndarray of shape (chain, draw, parameter), optional
        Draws of parameters with no row in `summary`. Only those that mix most slowly are diagnosed.
    subchain_length : int, optional
        If each chain is a concatenation of subchains, their length. Nested R-hat is then computed too.
    """
    chain_count, chain_length, reported_count = draws.shape
    if unreported is not None:
        draws = np.concatenate([draws, _select_slowest(unreported)], axis=2)
    results = np.empty((4, draws.shape[2]))
    if draws.shape[2]:
        for quantities in track_progress(split_rows(draws.shape[2], 4 * chain_count * chain_length), "Checking"):
            results[:, quantities] = _compute_ess_and_r_hat(draws[..., quantities], subchain_length)
    is_nuts = "maxdepth_reached" in stats
    return Diagnostics(
        ess_bulk=results[0, :reported_count],
        ess_tail=results[1, :reported_count],
        r_hat=results[2, :reported_count],
        divergences=int(np.sum(stats.get("diverging", 0))),
        min_bfmi=float(np.min(load_array_stats().bfmi(stats["energy"]))) if is_nuts else 1.0,
        max_treedepth_fraction=float(np.mean(stats.get("maxdepth_reached", 0))),
        max_nested_r_hat=float(np.fmax.reduce(results[3], initial=1.0)),
        min_unreported_ess=float(np.fmin.reduce(results[:2, reported_count:], axis=None, initial=np.inf)),
        max_unreported_r_hat=float(np.fmax.reduce(results[2, reported_count:], initial=1.0)),
    )


def _select_slowest(draws: Array) -> Array:
    """Return the quantities with the largest variance of batch means, or of batch mean absolute deviations."""
    chain_count, chain_length, quantity_count = draws.shape
    if quantity_count <= 2 * _MAX_UNREPORTED_CHECKS:
        return draws
    batch_count = min(_SCREENING_BATCHES, chain_length)
    batch_length = chain_length // batch_count
    scores = np.empty((2, quantity_count))
    for quantities in split_rows(quantity_count, chain_count * chain_length):
        batches = draws[:, : batch_count * batch_length, quantities].reshape(
            chain_count * batch_count, batch_length, -1
        )
        for row, values in enumerate([batches, np.abs(batches - batches.mean((0, 1)))]):
            scores[row, quantities] = safe_divide(values.mean(1).var(0), values.var((0, 1)))
    return draws[..., np.unique(np.argsort(-scores)[:, :_MAX_UNREPORTED_CHECKS])]


def _compute_ess_and_r_hat(draws: Array, subchain_length: int | None) -> Array:
    """Return the bulk ESS, tail ESS, R-hat and nested R-hat of `(chain, draw, quantity)` draws, as `(4, quantity)`.

    ArviZ would rank each quantity three times, so it is given split chains that are already rank-normalised.
    """
    series, half = np.moveaxis(draws, 2, 0).copy(), draws.shape[1] // 2
    split = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    lower, upper = compute_quantiles(series.reshape(len(series), -1), (0.05, 0.95)).T[..., None, None]
    medians = compute_quantiles(split.reshape(len(split), -1), (0.5,))[..., None]
    bulk, folded = _normalise_ranks(split), _normalise_ranks(np.abs(split - medians))
    results = np.full((4, len(series)), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        ess = load_array_stats().ess(np.array([bulk, split <= lower, split <= upper]), method="identity")
        results[:2] = ess[0], ess[1:].min(0)
        if len(draws) > 1:
            results[2] = np.fmax(*load_array_stats().rhat(np.array([bulk, folded]), method="identity"))
        if subchain_length is not None:
            unsplit = np.concatenate(np.split(bulk, 2, axis=1), axis=2).reshape(len(series), -1)
            quantity, results[3, quantity] = _find_max_nested_r_hat(unsplit, len(draws), subchain_length)
    return np.where(np.isnan(series).any((1, 2)), np.nan, results)


def _find_max_nested_r_hat(scores: Array, chain_count: int, subchain_length: int) -> tuple[int, float]:
    """Return the index and value of the largest nested R-hat (Margossian and others, 2025).

    `scores` are `(quantity, draw)` rank-normalised draws, with the chains concatenated.
    """
    superchain_count = count_superchains(chain_count)
    superchain_length = scores.shape[1] // superchain_count
    subchain_length = min(max(subchain_length, 4), superchain_length)  # ArviZ needs 4 draws
    subchain_count = superchain_length // subchain_length
    superchains = scores[:, : superchain_count * superchain_length].reshape(len(scores), superchain_count, -1)
    superchains = superchains[..., : subchain_count * subchain_length]
    # All quantities have the same variance after ranking, so the variance of the superchain means orders them.
    quantity = int(superchains.mean(2).var(1).argmax())
    subchains = superchains[quantity].reshape(-1, subchain_length)
    superchain_ids = np.arange(superchain_count).repeat(subchain_count)
    return quantity, load_array_stats().rhat_nested(subchains, superchain_ids, method="identity")


def _normalise_ranks(series: Array) -> Array:
    """Replace `(quantity, chain, draw)` values by the normal scores of their ranks. Ties get their mean rank."""
    flat = series.reshape(len(series), -1)
    draw_count = flat.shape[1]
    order = (flat.argsort() + draw_count * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.take(order)
    is_run_start = np.r_[True, ordered[1:] != ordered[:-1]]
    is_run_start[::draw_count] = True
    run_starts = np.flatnonzero(is_run_start)
    run_lengths = np.diff(run_starts, append=flat.size)
    scores = np.empty(flat.size)
    scores[order] = _get_normal_scores(draw_count)[2 * (run_starts % draw_count) + run_lengths - 1].repeat(run_lengths)
    return scores.reshape(series.shape)


@lru_cache(maxsize=4)
def _get_normal_scores(count: int) -> Array:
    """Return Blom's scores, `ndtri((rank - 3/8) / (count + 1/4))`, for the ranks 1, 1.5, 2, ..., `count`."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
