"""The division of a run into subchains: short independent chains that advance in the same array operations.

NumPy's overhead is the same for one subchain as for dozens, so each reported chain is a concatenation of subchains.
A subchain that mixes poorly adds autocorrelation, and so lowers the chain's effective sample size (ESS).

The subchains of a superchain share their starting point, as nested R-hat requires (Margossian and others, 2025).
"""

import math
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from .diagnostics import count_superchains

# Fewer subchains waste overhead. The maximum is well below the target ESS, so that stuck subchains fail the checks.
_MIN_SUBCHAINS, _MAX_SUBCHAINS = 16, 128
_DRAWS_PER_WARMUP_ITERATION = 400  # about 4,000 draws in a run, over 10 warm-up iterations
_MIN_THREADED_COST = 40_000  # ns per subchain; empirical: shorter array operations do not overlap in threads


class SubchainLayout(NamedTuple):
    """The numbers of chains, subchains and threads. They depend on the model alone, and not on the CPU count."""

    chain_count: int
    subchains_per_chain: int
    thread_count: int = 1

    @classmethod
    def from_costs(cls, chain_count: int, overhead: float, cost: float, max_count: int | None = None) -> SubchainLayout:
        """Choose the subchain count m, at most `max_count`, that minimises the run time.

        A gradient takes `overhead + m * cost` nanoseconds and a run has `warmup + draws / m` iterations, so the
        optimum is m = sqrt(draws / warmup * overhead / cost). It is rounded to a power of 2.
        """
        optimum = math.sqrt(_DRAWS_PER_WARMUP_ITERATION * overhead / cost)
        thread_count = 2 if cost > _MIN_THREADED_COST else 1
        count = max(min(2 ** round(math.log2(optimum)), max_count or _MAX_SUBCHAINS), _MIN_SUBCHAINS * thread_count)
        superchain_count = count_superchains(chain_count)
        return cls(chain_count, math.ceil(count / superchain_count) * superchain_count // chain_count, thread_count)

    @property
    def subchain_count(self) -> int:
        """The number of subchains over all chains."""
        return self.chain_count * self.subchains_per_chain

    @property
    def is_expensive(self) -> bool:
        """Whether a gradient is expensive enough for threads, so that it dominates the cost of a run."""
        return self.thread_count > 1

    def assign_states(self, state_count: int) -> Array:
        """Return the index of the state that each subchain starts from. Both are ordered by superchain."""
        return np.arange(self.subchain_count) * state_count // self.subchain_count

    def get_subchain_length(self, chain_length: int) -> int:
        """Return the draws that each subchain needs for chains of `chain_length` draws."""
        return math.ceil(chain_length / self.subchains_per_chain)

    def concatenate_subchains(self, values: Array, chain_length: int) -> Array:
        """Convert `(subchain, draw, ...)` values to `(chain * chain_length, ...)`, dropping each chain's excess."""
        by_chain = values.reshape(self.chain_count, -1, *values.shape[2:])
        return by_chain[:, :chain_length].reshape(-1, *values.shape[2:])
