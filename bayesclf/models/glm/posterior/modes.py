"""Find the modes of a posterior under a heavy-tailed prior, and the barriers between them that HMC would not cross.

A Student-t or horseshoe prior with a small scale gives a coefficient one mode near zero and another near the peak of
its likelihood. It also gives collinear columns one mode for each column that could carry their effect. The quadratic
approximation of the log-likelihood identifies the candidates, and the exact posterior is then tabulated along a line
through each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ....utils.arrays import Array, log_softmax
from ....utils.parallel import split_rows
from .marginal_mode import WIDE_PRIOR_SD, MarginalMode, find_marginal_mode

# A normal likelihood and a Student-t(3) prior have two modes only if z² > 16, and only if the standard error exceeds
# 2.45 prior scales. Both bounds are lower here, since a quadratic can understate a binomial z² by a factor of 2.
MIN_SQUARED_Z = 8.0
MIN_STANDARD_ERROR = 1.5  # in prior scales
MIN_TRANSFERABLE_SIZE = 8.0  # in prior scales; a smaller effect moves between collinear columns with no barrier
MIN_UNSHRUNK_SQUARED_Z = 16.0  # the exact bound above
FLAT_PRIOR_SD = 1e4  # in the design's units; the square of a calendar year needs about 400
MIN_COLLINEAR_COEFFICIENT = 0.1  # the smallest regression coefficient between two columns that counts as collinearity
MAX_COLLINEAR_COLUMNS, MAX_PAIRS = (
    12,
    4,
)  # per pivot, in its joint line and in two-column lines. Empirical: bounds the cost.
MAX_LOG_LIKELIHOOD_LOSS = 50.0  # larger than any plausible log ratio of prior densities
MIN_MODE_MASS = 1e-5  # far below a relevant mass, since a profile holds the scales fixed
MAX_CONDUCTANCE = 0.1  # below it, HMC needs more than about 10 iterations to cross
PRIOR_WIDTH = 2.7  # 1 / the density of a standard Student-t(3) at zero
MAX_LOG_EVIDENCE_RANGE = 7.0  # in log units: a mode with under 0.1% of the largest mode's mass is dropped
MAX_SEARCH_ROUNDS = 4  # empirical: each round costs a refit
GRID_STEP = 0.25  # in asinh(coefficient / prior scale): four points per prior scale near 0
MAX_COEFFICIENT = 50.0  # in the design's units: log-odds of 50 are certainty in double precision


class Line(NamedTuple):
    """A direction that moves some heavy-tailed columns together, while the others follow their conditional mean.

    Attributes
    ----------
    indices : ndarray of shape (column, contrast)
        The indices of those columns' coefficients in a point. The first column is the *pivot*.
    ratios : ndarray of shape (column,)
        The displacement of each column per unit displacement of the pivot.
    directions : ndarray of shape (contrast, coefficient)
        The displacement of the whole point per unit displacement of each of the pivot's coefficients.
    pivot_norm : float
        The norm of the pivot's coefficients in the most distant mode that is known or suspected.
    """

    indices: Array
    ratios: Array
    directions: Array
    pivot_norm: float

    def widen_prior_variance(self, mode: MarginalMode) -> Array:
        """Return `mode.prior_variance`, with the entries at `indices` too large to shrink any mode on the line."""
        variance = mode.prior_variance.copy()
        variance[self.indices] = (max(WIDE_PRIOR_SD, self.pivot_norm) * np.abs(self.ratios).max()) ** 2
        return variance


class Profile(NamedTuple):
    """A summary of the posterior along `line`, on which the pivot's coefficients are `position * axis`.

    Attributes
    ----------
    axis : ndarray of shape (contrast,)
        A unit vector.
    origin : ndarray of shape (coefficient,)
        The point at position 0.
    barrier_position : float
        The position with the lowest conductance.
    conductance : float
        The approximate probability that an HMC iteration crosses the barrier from the side with less mass.
    mass_above : float
        The posterior probability of the positions above the barrier.
    medians : tuple of float
        The median positions below and above the barrier.
    likelihood_peak : float
        The position of the mode under `Line.widen_prior_variance`.
    """

    line: Line
    axis: Array
    origin: Array
    barrier_position: float
    conductance: float
    mass_above: float
    medians: tuple[float, float]
    likelihood_peak: float

    @property
    def is_two_sided(self) -> bool:
        """Whether each side of the barrier has more than `MIN_MODE_MASS`."""
        return MIN_MODE_MASS < self.mass_above < 1 - MIN_MODE_MASS

    def get_point(self, position: float) -> Array:
        """Return the point at `position`."""
        return self.origin + position * self.axis @ self.line.directions

    def compute_positions(self, points: Array) -> Array:
        """Return the position of the pivot in each of the `(..., coefficient)` `points`."""
        return points[..., self.line.indices[0]] @ self.axis


class Modes(NamedTuple):
    """The result of `find_modes`."""

    estimates: list[MarginalMode]  # the modes with appreciable mass, in descending order of it
    profiles: list[Profile]  # of the lines with a barrier, even if one side has no mass

    @property
    def barriers(self) -> list[Profile]:
        """The profiles that have mass on both sides of their barrier."""
        return [profile for profile in self.profiles if profile.is_two_sided]

    @property
    def is_multimodal(self) -> bool:
        """Whether there is a barrier between coefficients, or a second mode of the scales."""
        return bool(self.barriers) or len(self.estimates) > 1


def find_modes(initial_mode: MarginalMode, counts: Array, max_iter: int, *, approximate: bool) -> Modes:
    """Search for modes other than `initial_mode`. The other arguments are those of `find_marginal_mode`."""
    refit = partial(find_marginal_mode, initial_mode.likelihood, counts, max_iter, approximate=approximate)
    if not approximate and initial_mode.likelihood.prior.has_explicit_heavy_tail:
        # A narrow prior that conflicts with the data has a local mode at its location, however little mass that has.
        wide_scales = [
            np.maximum(scale, WIDE_PRIOR_SD) if prior.is_explicit else scale
            for prior, scale in zip(initial_mode.likelihood.priors, initial_mode.scales, strict=True)
        ]
        unshrunk = refit(start=replace(initial_mode, scales=wide_scales), fix_scales=True)
        second_mode = refit(start=replace(initial_mode, point=unshrunk.point))
        initial_mode = max(initial_mode, second_mode, key=MarginalMode.compute_log_evidence)
    modes, profiler = [initial_mode], LineProfiler(initial_mode)
    if profiler.suggests_larger_scale():
        # Fit the coefficients with every heavy-tailed hierarchical scale fixed at 1 or more, then release the scales.
        wide_scales = [
            np.maximum(scale, 1.0) if prior.hyperparameter_names and prior.is_heavy_tailed else scale
            for prior, scale in zip(initial_mode.likelihood.priors, initial_mode.scales, strict=True)
        ]
        start = refit(approximate=True, start=replace(initial_mode, scales=wide_scales), fix_scales=True)
        modes = _select_distinct_modes([initial_mode, refit(start=start)])
    rounds = [profiler.find_barriers()]
    if modes[0] is not initial_mode:
        rounds.append(LineProfiler(modes[0]).find_barriers())
    for _ in range(MAX_SEARCH_ROUNDS):
        if (point := _cross_barriers(modes[0].point, rounds[-1])) is modes[0].point:
            break
        modes[0] = refit(start=replace(modes[0], point=point))
        rounds.append(LineProfiler(modes[0]).find_barriers())
    # The scales differ between modes, so of each line's profiles keep a two-sided one if there is any.
    profiles = sorted(chain.from_iterable(rounds), key=lambda profile: profile.is_two_sided)
    return Modes(modes, list({frozenset(profile.line.indices[:, 0]): profile for profile in profiles}.values()))


def _select_distinct_modes(modes: list[MarginalMode]) -> list[MarginalMode]:
    """Order two modes by mass. Keep the second only if it has appreciable mass and a scale that differs twofold."""
    log_evidences = np.array([mode.compute_log_evidence() for mode in modes])
    best, second = modes[::-1] if log_evidences[1] > log_evidences[0] else modes
    log_ratios = np.log(np.hstack(best.scales) / np.hstack(second.scales))
    is_distinct = np.abs(log_ratios).max() > np.log(2) and np.ptp(log_evidences) < MAX_LOG_EVIDENCE_RANGE
    return [best, second] if is_distinct else [best]


def _cross_barriers(point: Array, barriers: list[Profile]) -> Array:
    """Move `point` across each barrier whose other side has over twice the mass, changing no column twice."""
    moved_indices: set[int] = set()
    for barrier in barriers:
        position, indices = barrier.compute_positions(point), set(barrier.line.indices[:, 0])
        is_above = bool(position > barrier.barrier_position)
        mass = barrier.mass_above if is_above else 1 - barrier.mass_above
        if mass < 1 / 3 and not indices & moved_indices:
            point = point + (barrier.medians[not is_above] - position) * barrier.axis @ barrier.line.directions
            moved_indices |= indices
    return point


@dataclass(frozen=True)
class LineProfiler:
    """Tabulates the posterior along lines through `mode`. A *column* here is one with a heavy-tailed prior."""

    mode: MarginalMode

    @cached_property
    def _indices(self) -> Array:
        """The `(column, contrast)` indices of the coefficients."""
        likelihood = self.mode.likelihood
        pairs = zip(likelihood.priors, likelihood.split_points(np.arange(len(self.mode.point))[None]), strict=True)
        heavy_tailed = [indices[0].T for prior, indices in pairs if prior.is_heavy_tailed]
        return np.vstack([np.empty((0, likelihood.n_contrasts), dtype=int), *heavy_tailed])

    def _compute_posterior_moments(self, prior_variance: Array) -> tuple[Array, Array]:
        """Return the coefficients' means and variances under the mode's quadratic and normal priors."""
        return self.mode.likelihood.add_prior_means(self.mode.quadratic).compute_posterior_moments(prior_variance)

    @cached_property
    def _marginal_likelihoods(self) -> tuple[Array, Array]:
        """The mean and sd of each coefficient's likelihood, once the other coefficients are integrated out."""
        prior_variance = self.mode.prior_variance
        mean, variance = self._compute_posterior_moments(prior_variance)
        precision = np.maximum(1 / variance - 1 / prior_variance, 1e-9 / prior_variance)
        return mean / variance / precision, precision**-0.5

    @cached_property
    def _squared_z(self) -> Array:
        """For each column whose likelihood is wider than its prior, the sum of its z² over contrasts; otherwise NaN."""
        mean, sd = (values[self._indices] for values in self._marginal_likelihoods)
        is_weak = (sd > MIN_STANDARD_ERROR * self.mode.density.coefficient_scales[self._indices]).any(1)
        return np.where(is_weak, ((mean / sd) ** 2).sum(1), np.nan)

    @cached_property
    def _farthest_coefficients(self) -> Array:
        """The mode, with the unshrunk estimate substituted wherever that is over twice as large and has |z| > 4.

        The two differ most for collinear columns whose difference has an effect, since each column's likelihood is
        centred on zero while the prior holds the others there.
        """
        point, variance = self.mode.point, self.mode.prior_variance.copy()
        if self.mode.likelihood.is_wide:
            return point
        variance[self._indices] = np.maximum(variance[self._indices], FLAT_PRIOR_SD**2)
        mean, variance = self._compute_posterior_moments(variance)
        is_farther = (mean**2 > MIN_UNSHRUNK_SQUARED_Z * variance) & (np.abs(mean) > 2 * np.abs(point))
        return np.where(is_farther, mean, point)

    def suggests_larger_scale(self) -> bool:
        """Test whether the sum of z² over weakly identified columns is 3 sds above its chi-squared mean."""
        if not (self.mode.likelihood.prior.hyperparameter_names and len(self._indices)):
            return False
        dof = np.count_nonzero(~np.isnan(self._squared_z)) * self.mode.likelihood.n_contrasts
        return bool(np.nansum(self._squared_z) > dof + 3 * np.sqrt(2 * dof))

    def find_barriers(self) -> list[Profile]:
        """Return the profiles of the candidate lines that HMC would not traverse."""
        if not len(self._indices):
            return []
        min_squared_z = MIN_SQUARED_Z + 2 * (self.mode.likelihood.n_contrasts - 1)
        lines = [self.build_line(self._indices[[column]]) for column in np.flatnonzero(self._squared_z > min_squared_z)]
        profiles = self.compute_profiles([*self._iterate_collinear_lines(), *lines])
        return [profile for profile in profiles if profile.conductance < MAX_CONDUCTANCE]

    def build_line(self, indices: Array, ratios: Array | None = None) -> Line:
        """Return the line on which the columns at `indices` move by `ratios`; by default, the first alone."""
        ratios = np.eye(1, len(indices))[0] if ratios is None else ratios
        covariances = self.mode.noncentring.compute_covariances(indices.ravel())
        displacements = np.kron(ratios, np.eye(self.mode.likelihood.n_contrasts))
        directions = np.linalg.solve(covariances[:, indices.ravel()], displacements.T).T @ covariances
        norm = float(np.linalg.norm(self._farthest_coefficients[indices[0]]))
        return Line(indices[ratios != 0], ratios[ratios != 0], directions, norm)

    def _iterate_collinear_lines(self) -> Iterator[Line]:
        """Yield the lines that move a large coefficient to other columns at little cost in likelihood."""
        point, quadratic, indices = self.mode.point, self.mode.quadratic, self._indices
        norms = (
            np.linalg.norm(self._farthest_coefficients[indices], axis=1)
            / self.mode.density.coefficient_scales[indices[:, 0]]
        )
        pivots, visited = np.flatnonzero(norms > MIN_TRANSFERABLE_SIZE), set()
        if not len(pivots):
            return
        covariances = self.mode.wide_noncentring.compute_covariances(indices[pivots, 0])[:, indices[:, 0]]
        for pivot, covariance in zip(pivots.tolist(), covariances, strict=True):
            for columns, ratios in self._iterate_collinear_sets(pivot, covariance / covariance[pivot]):
                if frozenset(columns) not in visited:
                    line = self.build_line(indices[columns], ratios)
                    mode_logp, shifted_logp = quadratic.logp(
                        np.array([point, point - point[indices[pivot]] @ line.directions])
                    )
                    if mode_logp - shifted_logp < MAX_LOG_LIKELIHOOD_LOSS:
                        visited.add(frozenset(columns))
                        yield line

    def _iterate_collinear_sets(self, pivot: int, ratios: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the columns and ratios of each line for `pivot`: with all collinear columns, and with each alone.

        `ratios` holds the negative coefficients of the pivot's regression on the other columns.
        """
        order = np.argsort(-np.abs(ratios))
        collinear_columns = order[(np.abs(ratios[order]) > MIN_COLLINEAR_COEFFICIENT) & (order != pivot)][
            :MAX_COLLINEAR_COLUMNS
        ]
        if len(collinear_columns) > 1:
            yield np.r_[pivot, collinear_columns], np.r_[1, ratios[collinear_columns]]
        for column in collinear_columns[:MAX_PAIRS]:
            pair = self._indices[[pivot, column], 0]
            unit_vector = np.eye(1, len(self.mode.point), pair[1])
            off_diagonal, diagonal = self.mode.quadratic.multiply_hessian(unit_vector)[0, pair]
            if abs(off_diagonal) > MIN_COLLINEAR_COEFFICIENT * diagonal:
                yield np.array([pivot, column]), np.array([1, -off_diagonal / diagonal])

    def compute_profiles(self, lines: list[Line]) -> list[Profile]:
        """Tabulate the exact posterior along each line. Many lines share one pass over the rows."""
        profiles = []
        for batch in split_rows(len(lines), len(self.mode.point), min_rows=16) if lines else ():
            grids = [self._build_grid(line) for line in lines[batch]]
            points = [
                origin + positions[:, None] * (axis @ line.directions)
                for line, (axis, origin, positions) in zip(lines[batch], grids, strict=True)
            ]
            values = np.split(self.mode.likelihood.logp(np.vstack(points)), np.cumsum(list(map(len, points)))[:-1])
            for line, grid, line_points, log_likelihoods in zip(lines[batch], grids, points, values, strict=True):
                profiles.append(self._summarise_profile(line, *grid, line_points, log_likelihoods))
        return profiles

    def _build_grid(self, line: Line) -> tuple[Array, Array, Array]:
        """Return the line's axis and origin, and positions that are dense wherever one of its columns is near zero."""
        point, pivot = self.mode.point, line.indices[0]
        mean, sd = (values[pivot] for values in self._marginal_likelihoods)
        target = mean if len(line.indices) == 1 else self._farthest_coefficients[pivot]
        norm = np.linalg.norm(target)
        axis = target / norm if norm else np.eye(len(pivot))[0]
        origin = point - point[pivot] @ line.directions
        zeros, widths = (
            -(origin[line.indices] @ axis) / line.ratios,
            self.mode.density.coefficient_scales[line.indices[:, 0]],
        )
        extent = min(2 * max(norm, np.abs(zeros).max()) + 4 * sd.max(), MAX_COEFFICIENT + 4 * line.pivot_norm)
        grids = [point[pivot] @ axis + min(sd.min(), norm) * np.linspace(-4, 4, 17)]
        for zero, width in zip(zeros, widths / np.abs(line.ratios), strict=True):
            limit = np.arcsinh(extent / width)
            grids.append(zero + width * np.sinh(np.arange(-limit, limit + GRID_STEP, GRID_STEP)))
        return axis, origin, np.unique(np.concatenate(grids))

    def _summarise_profile(
        self, line: Line, axis: Array, origin: Array, positions: Array, points: Array, log_likelihoods: Array
    ) -> Profile:
        """Locate the barrier, given the `points` and `log_likelihoods` at `positions`.

        The conductance at a position is its density times the length of an HMC step, over the mass of its lighter side.
        """
        log_densities = log_likelihoods + self.mode.likelihood.compute_log_prior(points, self.mode.scales)
        # With several contrasts, the volume across the line grows as the prior's precision falls.
        squares = (points[:, line.indices] ** 2).mean(2) + self.mode.density.coefficient_scales[line.indices[:, 0]] ** 2
        cross_precision = (line.ratios**2 / squares).sum(1) + self._marginal_likelihoods[1][line.indices[0, 0]] ** -2
        log_densities -= (len(axis) - 1) / 2 * np.log(cross_precision)
        log_widths = np.log(np.gradient(positions))
        log_masses = log_softmax(log_densities + log_widths, axis=0)
        log_below, log_above = np.logaddexp.accumulate(log_masses), np.logaddexp.accumulate(log_masses[::-1])[::-1]
        log_minor_masses = np.minimum(log_below, log_above)

        # An HMC iteration moves by about the width of the narrowest mode: the highest one, or one at a column's zero.
        has_mass = log_minor_masses > np.log(MIN_MODE_MASS)
        log_densities = log_masses - log_widths
        scales = self.mode.density.coefficient_scales[line.indices[:, 0]]
        is_narrow = (np.abs(points[has_mass][:, line.indices] @ axis) < scales).any(0)
        step = np.min(PRIOR_WIDTH * scales / np.abs(line.ratios), where=is_narrow, initial=np.exp(-log_densities.max()))
        log_conductances = log_densities + np.log(step) - log_minor_masses
        median, current = positions[log_minor_masses.argmax()], self.mode.point[line.indices[0]] @ axis
        is_relevant = has_mass | ((positions - median) * (positions - current) < 0)
        barrier = np.where(is_relevant, log_conductances, np.inf).argmin()
        below = np.searchsorted(log_below, log_below[barrier] - np.log(2))
        above = np.searchsorted(-log_above, np.log(2) - log_above[barrier], side="right") - 1
        deviations = points - self.mode.likelihood.prior_mean
        peak = np.argmax(log_likelihoods - deviations**2 @ (0.5 / line.widen_prior_variance(self.mode)))
        conductance, mass_above = np.exp([log_conductances[barrier], log_above[barrier]])
        medians = positions[below], positions[above]
        return Profile(line, axis, origin, positions[barrier], conductance, mass_above, medians, positions[peak])
