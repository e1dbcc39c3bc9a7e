"""The priors that `priors` gives to the cut points of an ordinal model.

As in Stan, the joint density of the named cut points is the product of their densities, restricted to ascending values.
Other cut points are uniform between two named ones, and keep the default priors of their increments outside them.

The samplers' coordinates remain the intercept and the log increments, in which any value is ordered. The prior is
therefore a *potential*: the log ratio of its density to that of the default normal priors on those coordinates.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.special import expit

from ....design.design import Design
from ....families.cumulative import CumulativeFamily
from ....priors.fixed import NormalPrior
from ....priors.specification import Prior
from ....utils.arrays import Array
from ....utils.formatting import format_values
from .loadings import compute_linear_loadings

_DISTRIBUTION_NAMES = ("Normal", "StudentT", "Cauchy")
_GRID_PROBABILITIES = expit(np.linspace(-20, 20, 2001))  # the quantiles of each distribution at which CDFs are linear


@dataclass(frozen=True)
class CutPointPrior:
    """The distributions of some cut points, as `summary` reports them.

    Attributes
    ----------
    distributions : mapping
        The `Prior` of each named cut point by its label, in ascending order.
    increment_matrix : ndarray of shape (increment, named cut point)
        The columns of `CumulativeFamily.cut_point_matrix`.
    increment_columns : ndarray of shape (increment,)
        The design columns of the log increments.
    intercept_loadings : ndarray of shape (column,)
        The linear map from the coefficients to the linear predictor at features of 0.
    replaced_prior : NormalPrior
        The default prior of the intercept and of the log increments between named cut points.
    """

    distributions: Mapping[str, Prior]
    increment_matrix: Array
    increment_columns: Array
    intercept_loadings: Array
    replaced_prior: NormalPrior

    @cached_property
    def _parameters(self) -> Array:
        """The `(3, named cut point)` reciprocal degrees of freedom, locations and scales."""
        inverse_dofs = [
            0 if prior.name == "Normal" else 1 / prior.parameters.get("nu", 1) for prior in self.distributions.values()
        ]
        return np.vstack([inverse_dofs, np.transpose([prior.values[-2:] for prior in self.distributions.values()])])

    @cached_property
    def _segments(self) -> Array:
        """The `(increment, segment)` indicators of the increments between each two consecutive named cut points."""
        return np.diff(self.increment_matrix).round()

    def _compute_cut_points(self, beta: Any) -> tuple[Any, Any]:
        """Return the named cut points and all increments, for `(draw, column)` coefficients in NumPy or PyTensor."""
        increments = np.e ** beta[:, self.increment_columns]
        return increments @ self.increment_matrix - (beta @ self.intercept_loadings)[:, None], increments

    def compute_potential(self, beta: Any, xp: Any = np) -> Any:
        """Return the `(draw,)` potential at `(draw, column)` `beta`, up to a constant. `xp` is NumPy or PyTensor.

        A segment of length D and n increments has the uniform density (n − 1)! / Dⁿ⁻¹ for its inner cut points. The
        Jacobian is the product of the increments in all segments.
        """
        (cut_points, increments), replaced = self._compute_cut_points(beta), self.replaced_prior
        potential = beta[:, replaced.columns[1:]].sum(1)
        potential -= xp.log(increments @ self._segments) @ (self._segments.sum(0) - 1)
        for index, (inverse_dof, location, scale) in enumerate(self._parameters.T):
            square = ((cut_points[:, index] - location) / scale) ** 2
            potential -= (1 + 1 / inverse_dof) * xp.log1p(inverse_dof * square) / 2 if inverse_dof else square / 2
        return potential + (((beta[:, replaced.columns] - replaced.mean) / replaced.scale) ** 2).sum(1) / 2

    def _compute_precisions(self, cut_points: Array) -> Array:
        """Return p such that the derivative of each log density is −p (cut point − location)."""
        inverse_dofs, locations, scales = self._parameters
        return (1 + inverse_dofs) / (scales**2 + inverse_dofs * (cut_points - locations) ** 2)

    def compute_gradients(self, beta: Array) -> Array:
        """Return the `(draw, column)` gradients of `compute_potential`."""
        (cut_points, increments), replaced = self._compute_cut_points(beta), self.replaced_prior
        scores = self._compute_precisions(cut_points) * (self._parameters[1] - cut_points)
        length_scores = (1 - self._segments.sum(0)) / (increments @ self._segments)
        gradients = -scores.sum(1, keepdims=True) * self.intercept_loadings
        gradients[:, self.increment_columns] += increments * (
            scores @ self.increment_matrix.T + length_scores @ self._segments.T
        )
        gradients[:, replaced.columns[1:]] += 1
        gradients[:, replaced.columns] += (beta[:, replaced.columns] - replaced.mean) / replaced.scale**2
        return gradients

    def compute_hessian_root(self, beta: Array) -> sparse.csr_array:
        """Return R for which RᵀR is the Gauss-Newton negative Hessian of the potential, near the draws `beta`."""
        cut_points, increments = self._compute_cut_points(beta)
        jacobian = np.tile(-self.intercept_loadings, (len(self.distributions), 1))
        jacobian[:, self.increment_columns] += increments.mean(0) * self.increment_matrix.T
        return sparse.csr_array(np.sqrt(self._compute_precisions(cut_points).mean(0))[:, None] * jacobian)

    def redraw(self, beta: Array, rng: np.random.Generator) -> Array:
        """Convert `(draw, column)` draws from the default prior to draws from this one."""
        beta, cut_points, columns = beta.copy(), self._draw_cut_points(len(beta), rng), self.replaced_prior.columns[1:]
        segments = self._segments[self._segments.any(1)]
        spacings = rng.standard_exponential((len(beta), len(segments)))  # normalised, those of sorted uniform variables
        beta[:, columns] = np.log(spacings * ((np.diff(cut_points) / (spacings @ segments)) @ segments.T))
        beta[:, 0] += self._compute_cut_points(beta)[0][:, 0] - cut_points[:, 0]
        return beta

    def _draw_cut_points(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the named cut points by forward filtering and backward sampling, on a grid of their quantiles.

        W₀ = 1 and Wₖ(c) = ∫₋∞ᶜ Wₖ₋₁ dFₖ. Given the next cut point b, cut point k has the CDF Wₖ(c) / Wₖ(b).
        """
        distributions = [
            scipy.stats.t(1 / inverse_dof if inverse_dof else np.inf, location, scale)
            for inverse_dof, location, scale in self._parameters.T
        ]
        grid = np.unique([distribution.ppf(_GRID_PROBABILITIES) for distribution in distributions])
        integrals, cut_points = [np.ones(len(grid))], [np.full(n_draws, np.inf)]
        for distribution in distributions:
            integrals.append(
                scipy.integrate.cumulative_trapezoid(
                    integrals[-1] / integrals[-1][-1], distribution.cdf(grid), initial=0
                )
            )
        for integral in integrals[:0:-1]:
            targets = rng.random(n_draws) * np.interp(cut_points[-1], grid, integral)
            cut_points.append(np.interp(targets, integral, grid))
        return np.column_stack(cut_points[:0:-1])


def build_cut_point_prior(
    priors: Mapping[Any, Prior], design: Design, family: CumulativeFamily, defaults: NormalPrior
) -> CutPointPrior:
    """Return the prior of the cut points that are keys of `priors`. It replaces part of `defaults`."""
    labels = family.list_cut_point_labels(design.statistics.schema)
    indices = [index for index, label in enumerate(labels) if label in priors]
    distributions = {labels[index]: priors[labels[index]] for index in indices}
    _check_distributions(distributions, has_intercept_prior="intercept" in priors)
    increment_columns = np.r_[family.get_increment_slice(design.n_dense)]
    replaced = defaults.columns.searchsorted(np.r_[0, increment_columns[indices[0] : indices[-1]]])
    return CutPointPrior(
        distributions,
        family.cut_point_matrix[:, indices],
        increment_columns,
        compute_linear_loadings(lambda coefficients: design.to_original_scale(coefficients)[0], design),
        NormalPrior(defaults.columns[replaced], defaults.scale[replaced], defaults.mean[replaced]),
    )


def _check_distributions(distributions: Mapping[str, Prior], *, has_intercept_prior: bool) -> None:
    """Raise `ValueError` unless `distributions` can be the priors of ascending cut points."""
    if has_intercept_prior:
        raise ValueError(
            f"priors has the keys 'intercept' and {format_values(distributions)}, which both set the location of the "
            "cut points. Remove 'intercept'."
        )
    for key, distribution in distributions.items():
        if distribution.name not in _DISTRIBUTION_NAMES:
            raise ValueError(
                f"priors[{key!r}] is {distribution!r}, but {key!r} is a cut point. Use a Prior with the name "
                f"{format_values(_DISTRIBUTION_NAMES)}."
            )
    for lower, upper in pairwise(distributions):
        if distributions[lower].values[-2] > distributions[upper].values[-2]:
            raise ValueError(
                f"priors[{lower!r}] has a greater location than priors[{upper!r}], but cut points ascend: "
                "P(y ≤ level) = F(cut point − linear predictor). Use equal or ascending locations."
            )
