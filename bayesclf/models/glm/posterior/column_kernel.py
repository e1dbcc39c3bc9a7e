"""The compiled loop of `column_moves`. Importing this module imports Numba."""

import math
from typing import Any

import numpy as np
from numba import njit, uintp

from ....families.base import MAX_EXPONENT
from ....utils.arrays import Array
from ....utils.kernel_cache import USES_KERNEL_CACHE

_MAX_LOG_FACTOR = 2.0  # of the factor that multiplies a single column with one contrast; its log is uniform about 0
_MAX_LOG_STEP = 3.5  # of a pair's random-walk step over the prior scale; the log step size is uniform from 0 to this
_MIN_SQUARED_Z = 8.0  # of a tail, above the number of contrasts. HMC mixes elsewhere, so other moves are skipped.


@njit(cache=USES_KERNEL_CACHE, nogil=True, error_model="numpy")
def sweep_moves(
    moves: Any, model: Any, order: Array, deviations: Array, predictors: Array, scales: Array, rng: np.random.Generator
) -> Array:
    """Apply the `moves` at the indices `order` to each chain, and return the changes in `model`'s log-likelihood.

    Parameters
    ----------
    moves : MoveTable
    model : RowModel
    deviations : ndarray of shape (chain, column, contrast)
        The coefficients minus their prior centres. They are updated in place.
    predictors : ndarray of shape (chain, row, predictor)
        They are updated in place.
    scales : ndarray of shape (chain, column)
        Of the Student-t priors.
    """
    columns, partners, ratios, thirds, third_steps, is_swap, starts, ends, rows, values, dofs = moves
    labels, sample_weight, step_matrix, log_tails, bound = model
    width, size = step_matrix.shape
    step, shift, changes = np.zeros(size), np.zeros(width), np.zeros(len(scales))
    row_logps, proposed_logps = np.empty(len(labels)), np.empty(len(labels))
    max_log_factor, last_cell = _MAX_LOG_FACTOR / math.sqrt(size), log_tails.shape[1] - 2.0
    cells_per_unit = (last_cell + 1) / (2 * bound)

    # These are closures because Numba would count references to array arguments in every call.
    # Indices are unsigned, so that Numba does not test them for a negative sign.
    def interpolate(side: int, predictor: float) -> float:
        position = (predictor + bound) * cells_per_unit
        cell = uintp(np.int32(min(max(0.0, position), last_cell)))  # beyond the grid, the line is extrapolated
        left = log_tails[uintp(side), cell]
        return left + (position - np.int32(cell)) * (log_tails[uintp(side), cell + uintp(1)] - left)

    def compute_row_logp(chain: int, row: int, value: float) -> float:
        label, lower = labels[row], predictors[chain, row, 0] + value * shift[0]
        if width == 1:
            return interpolate(label, lower)
        if width == 2:
            upper = predictors[chain, row, 1] + value * shift[1]
            if label != 1:
                return interpolate(label // 2, upper if label else lower)
            inside = interpolate(1, lower) + interpolate(0, upper)
            return inside + math.log(max(-math.expm1(interpolate(0, lower) + interpolate(1, upper) - inside), 1e-300))
        label_logit, total = predictors[chain, row, label] + value * shift[label], 0.0
        for index in range(width):
            total += math.exp(min(predictors[chain, row, index] + value * shift[index] - label_logit, MAX_EXPONENT))
        return -math.log(total)

    def compute_squared_z(chain: int, column: int, step_factor: float) -> float:
        total = 0.0
        for k in range(size):
            total += (deviations[chain, column, k] + step_factor * step[k]) ** 2
        return total / scales[chain, column] ** 2

    def compute_log_prior_ratio(chain: int, column: int, step_factor: float) -> float:
        old, new = compute_squared_z(chain, column, 0.0), compute_squared_z(chain, column, step_factor)
        return (dofs[column] + size) / 2 * math.log((dofs[column] + old) / (dofs[column] + new))

    def is_in_tail(chain: int, column: int, step_factor: float) -> bool:
        old, new = compute_squared_z(chain, column, 0.0), compute_squared_z(chain, column, step_factor)
        return max(old, new) > _MIN_SQUARED_Z + size

    for chain in range(uintp(len(scales))):
        for row in range(uintp(len(labels))):
            row_logps[row] = compute_row_logp(chain, row, 0.0)
        for move in order:
            column, partner = uintp(columns[move]), uintp(partners[move])
            if partner == column:
                log_factor = max_log_factor * (2 * rng.random() - 1)
                relative_step = math.exp(log_factor) - 1
                for k in range(size):
                    step[k] = relative_step * deviations[chain, column, k]
                if not is_in_tail(chain, column, 1.0):
                    continue
                log_ratio = size * log_factor  # the log Jacobian
            else:
                step_size = scales[chain, column] * math.exp(_MAX_LOG_STEP * rng.random())
                for k in range(size):
                    swap_step = ratios[move] * deviations[chain, partner, k] - deviations[chain, column, k]
                    step[k] = swap_step if is_swap[move] else step_size * rng.standard_normal()
                if not (is_in_tail(chain, column, 1.0) or is_in_tail(chain, partner, -1 / ratios[move])):
                    continue
                log_ratio = compute_log_prior_ratio(chain, partner, -1 / ratios[move])
                log_ratio += compute_log_prior_ratio(chain, thirds[move], third_steps[move])
            log_ratio += compute_log_prior_ratio(chain, column, 1.0)
            for index in range(width):
                shift[index] = 0.0
                for k in range(size):
                    shift[index] += step_matrix[index, k] * step[k]
            change, start, end = 0.0, uintp(starts[move]), uintp(ends[move])
            for entry in range(start, end):
                row = uintp(rows[entry])
                logp = proposed_logps[entry - start] = compute_row_logp(chain, row, values[entry])
                change += sample_weight[row] * (logp - row_logps[row])
            if change + log_ratio > -rng.standard_exponential():
                changes[chain] += change
                for entry in range(start, end):
                    row = uintp(rows[entry])
                    row_logps[row] = proposed_logps[entry - start]
                    for index in range(width):
                        predictors[chain, row, index] += values[entry] * shift[index]
                for k in range(size):
                    deviations[chain, column, k] += step[k]
                    if partner != column:
                        deviations[chain, partner, k] -= step[k] / ratios[move]
                        deviations[chain, thirds[move], k] += third_steps[move] * step[k]
    return changes
