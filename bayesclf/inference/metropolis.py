"""Independence Metropolis-Hastings, for posteriors that are nearly Gaussian.

No proposal depends on the state of the chain, so one pass over the data evaluates all of them.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln

from ..utils.arrays import Array
from .gaussian import Gaussian
from .screening import ScreenedDensity
from .target import Chains, LogDensity, is_accepted

_WARMUP_ITERATIONS = 20  # the first accepted proposal forgets the start, and most proposals are accepted
# A defensive Student-t component bounds the importance ratios in the tails. Empirical: it costs little acceptance.
_STUDENT_T_FRACTION, _STUDENT_T_DOF = 0.03, 4


def run_independence_metropolis(
    density: LogDensity,
    gaussian: Gaussian,
    shape: tuple[int, int],
    rng: np.random.Generator,
    approximation: LogDensity | None = None,
) -> Chains:
    """Sample `(chain, draw)` = `shape` points of `density`, with proposals from `gaussian` or its Student-t.

    `approximation` is a cheaper version of `density`; see `ScreenedDensity`.
    """
    chain_count, iteration_count = shape[0], _WARMUP_ITERATIONS + shape[1]
    z = rng.standard_normal((chain_count * iteration_count, gaussian.centre.size))
    is_student_t = rng.random(len(z)) < _STUDENT_T_FRACTION
    z[is_student_t] /= np.sqrt(rng.chisquare(_STUDENT_T_DOF, (is_student_t.sum(), 1)) / _STUDENT_T_DOF)
    proposals = gaussian.map_standard_normal(z)
    screened = ScreenedDensity.from_densities(density, approximation, proposals)
    logp, proposal_logp = screened.logp(proposals), _compute_proposal_logp(z)
    log_weights = (logp - proposal_logp).tolist()

    def is_move_accepted(start: int, end: int, log_uniform: Any) -> Any:
        log_ratio = log_weights[end] - log_weights[start]
        if screened.is_undecided(log_ratio, log_uniform):
            (difference,) = screened.compute_exact_differences(proposals[[start]], proposals[[end]])
            log_ratio = difference - proposal_logp[end] + proposal_logp[start]
        return is_accepted(log_ratio, log_uniform)

    states: list[int] = []  # as indices of proposals
    for index, log_uniform in enumerate((-rng.standard_exponential(len(z))).tolist()):
        moves = index % iteration_count == 0 or is_move_accepted(states[-1], index, log_uniform)
        states.append(index if moves else states[-1])
    chains = np.reshape(states, (chain_count, iteration_count))
    draws = chains[:, _WARMUP_ITERATIONS:]
    stats = {
        "lp": logp[draws],
        "energy": rng.chisquare(z.shape[1], shape) / 2 - logp[draws],  # with the momentum that HMC would draw
        "acceptance_rate": np.sign(np.diff(chains[:, _WARMUP_ITERATIONS - 1 :]), dtype=float),
    }
    return Chains(proposals[draws], stats)


def _compute_proposal_logp(z: Array) -> Array:
    """Return the log density of the mixture at whitened points `z`, omitting the shared factor (2 pi)^(-d/2)."""
    dimension, squared_norms = z.shape[1], np.einsum("ij,ij->i", z, z)
    exponent = (_STUDENT_T_DOF + dimension) / 2
    log_constant = gammaln(exponent) - gammaln(_STUDENT_T_DOF / 2) - dimension / 2 * np.log(_STUDENT_T_DOF / 2)
    student_t_logp = log_constant - exponent * np.log1p(squared_norms / _STUDENT_T_DOF)
    return np.logaddexp(
        np.log1p(-_STUDENT_T_FRACTION) - squared_norms / 2, np.log(_STUDENT_T_FRACTION) + student_t_logp
    )
