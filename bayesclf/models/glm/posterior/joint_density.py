"""The joint posterior density of coefficients and hyperparameters, in the coordinates that HMC samples.

It equals the PyMC model's density up to a change of variables. A state is mapped to coefficients in five steps:
partial non-centring, the tail transform, substitution of frozen coefficients, the radial transforms, and correlation of
random effects.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from ....inference.noncentring import AxisNormal, PartialNoncentring
from ....inference.radial_transform import RadialPass, RadialTransform
from ....inference.tail_transform import TailTransform
from ....inference.target import LogDensity
from ....linalg.hessians import Quadratic
from ....priors.base import CoefficientPrior, HierarchicalPrior
from ....priors.lkj import CorrelationUpdate, apply_correlations, list_correlation_updates, remove_correlations
from ....utils.arrays import Array
from .permuted_likelihood import PermutedLikelihood

NO_INDICES = np.arange(0)
# In reference scales: where a scale's transform turns from logarithmic to linear. Empirical: trades the funnel near 0
# against the steep upper tail of the log scale.
SOFTPLUS_SCALE = 2.0


class JointDraws(NamedTuple):
    """Draws of all parameters.

    Attributes
    ----------
    coefficients : ndarray of shape (draw, coefficient)
        In the order of `PermutedLikelihood.permutation`.
    hyperparameters : ndarray of shape (draw, hyperparameter)
        Unconstrained, in the order of `PermutedLikelihood.hyperparameter_slices`.
    """

    coefficients: Array
    hyperparameters: Array

    def select(self, indices: Any) -> JointDraws:
        """Return the draws at `indices`."""
        return JointDraws(self.coefficients[indices], self.hyperparameters[indices])


class _ForwardPass(NamedTuple):
    """The values that `JointDensity._transform` computes from points, which the gradient reuses."""

    uncorrelated: Array  # (point, coefficient): the coefficients that the priors apply to
    axis_normals: list[AxisNormal]
    auxiliaries: Array  # (point, frozen coefficient)
    sinh_arguments: Any  # of the tail transform; None without one
    radial_passes: dict[int, RadialPass]  # by prior index


@dataclass(frozen=True)
class JointDensity:
    """A log density over points: non-centred coefficients, then hyperparameters, then any frozen coefficients.

    A shared scale is a multiple of the softplus of its coordinate. Other hyperparameters are their own coordinates.

    HMC holds the frozen coefficients constant, and `ModeJump` moves them. In the non-centred coordinates each is
    replaced by an auxiliary variable, which is independent of the data and normal with the coefficient's prior scale.

    Attributes
    ----------
    target : LogDensity
        The log-likelihood: `likelihood`, or a surrogate for it.
    likelihood : PermutedLikelihood
        Defines the priors and the order of the parameters.
    noncentring : PartialNoncentring
    reference_scales : list of ndarray
        For each hierarchical prior, the scale at which its scale ratio in `noncentring` is 1.
    frozen_indices, frozen_mean : ndarray of shape (frozen coefficient,)
        The frozen coefficients, and the values of them that `noncentring` is conditional on.
    frozen_slopes : ndarray of shape (frozen coefficient, coefficient)
        The regression of the other coefficients on the frozen ones.
    tail_transform : TailTransform or None
        For coefficients with a fixed heavy-tailed prior.
    radial_transforms : dict of RadialTransform
        For coefficients with a hierarchical heavy-tailed prior, by the index of that prior.
    """

    target: LogDensity
    likelihood: PermutedLikelihood
    noncentring: PartialNoncentring
    reference_scales: list[Array]
    frozen_indices: Array
    frozen_mean: Array
    frozen_slopes: Array
    tail_transform: TailTransform | None = None
    radial_transforms: dict[int, RadialTransform] = field(default_factory=dict)

    @classmethod
    def from_draws(
        cls,
        target: LogDensity,
        likelihood: PermutedLikelihood,
        quadratic: Quadratic,
        draws: JointDraws,
        *,
        are_sampled: bool,
        frozen_indices: Array = NO_INDICES,
    ) -> JointDensity:
        """Adapt the coordinates to `draws` and to `quadratic`, an approximation of the log-likelihood.

        The transforms of heavy tails and the scale damping are fitted only if the draws `are_sampled` by MCMC.
        """
        uncorrelated = _decorrelate_draws(likelihood, draws)
        is_frozen = np.isin(np.arange(len(likelihood.permutation)), frozen_indices)
        reference_scales, sds = [], []
        spans = {index: span for _, index, span in likelihood.hyperparameter_slices}
        for index, (prior, coefficients) in enumerate(
            zip(likelihood.priors, likelihood.split_points(uncorrelated), strict=True)
        ):
            if isinstance(prior, HierarchicalPrior):
                scale, sd = prior.compute_reference_scales(coefficients, draws.hyperparameters[:, spans[index]])
                reference_scales.append(scale)
            else:
                scale, sd = prior.scale, _compute_normal_sd(prior, coefficients)
            sds.append(np.where(likelihood.split_points(is_frozen[None])[index][0, 0], scale, sd))
        if updates := _list_updates(likelihood, np.median(draws.hyperparameters, axis=0, keepdims=True)):
            quadratic = quadratic.change_variables(_build_correlation_matrix(likelihood, updates))
        information = np.where(is_frozen, np.inf, quadratic.compute_diagonal())
        cross_terms = np.empty((0, len(is_frozen)))
        if len(frozen_indices):
            unit_vectors = 1.0 * (frozen_indices[:, None] == np.arange(len(is_frozen)))
            cross_terms = quadratic.multiply_hessian(unit_vectors) * ~is_frozen
            conditional = quadratic.shift_origin(-uncorrelated.mean(0) * is_frozen)
            quadratic = conditional.change_variables(sparse.diags_array(1.0 * ~is_frozen, format="csr"))
        noncentring = likelihood.build_noncentring(quadratic, sds, rotate_first=likelihood.priors[0].has_shared_scale)
        slopes = -noncentring.multiply_covariance(cross_terms) * ~is_frozen if len(frozen_indices) else cross_terms
        frozen_mean = uncorrelated[:, frozen_indices].mean(0)
        density = cls(target, likelihood, noncentring, reference_scales, frozen_indices, frozen_mean, slopes)
        if not are_sampled:
            return density
        density = density._fit_radial_transforms(uncorrelated, draws.hyperparameters, information)
        return density._fit_tail_and_damping(uncorrelated, draws.hyperparameters)

    def _fit_radial_transforms(self, uncorrelated: Array, hyperparameters: Array, information: Array) -> JointDensity:
        """Return this density with radial transforms for the draws and the `(coefficient,)` Fisher `information`."""
        values, prior_information = map(self.likelihood.split_points, (uncorrelated, information[None]))
        scales = self._compute_scales(hyperparameters)[0]
        transforms = {
            index: RadialTransform.fit(values[index], scales[index], prior.dof, prior_information[index][0].mean(0))
            for prior, index, _ in self.likelihood.hyperparameter_slices
            if prior.is_heavy_tailed
        }
        return replace(self, radial_transforms={index: value for index, value in transforms.items() if value})

    def _fit_tail_and_damping(self, uncorrelated: Array, hyperparameters: Array) -> JointDensity:
        """Return this density with a tail transform and a scale damping that are fitted to the draws."""
        scales, scale_ratios = self._compute_scales(hyperparameters)
        values = self._draw_auxiliaries(self._invert_radially(uncorrelated, scales), scales, np.random.default_rng(0))
        priors, noncentring = self.likelihood.priors, self.noncentring
        is_candidate = [prior.is_heavy_tailed and not prior.hyperparameter_names for prior in priors]
        candidates = np.flatnonzero(np.concatenate(self.likelihood.expand_to_coefficients(is_candidate)))
        tail_transform = TailTransform.fit(values, np.setdiff1d(candidates, self.frozen_indices), noncentring)
        if self.reference_scales and priors[0].has_shared_scale:
            values = values if tail_transform is None else tail_transform.inverse(values)
            noncentring = noncentring.fit_damping(values, scale_ratios)
        return replace(self, noncentring=noncentring, tail_transform=tail_transform)

    @cached_property
    def _n_coefficients(self) -> int:
        return len(self.likelihood.permutation)

    @cached_property
    def free_size(self) -> int:
        """The number of coordinates that HMC moves."""
        return self._n_coefficients + sum(
            prior.unconstrained_size for prior, *_ in self.likelihood.hyperparameter_slices
        )

    @cached_property
    def _softplus_parameters(self) -> tuple[Array, Array]:
        """The indices of the hyperparameters that are shared log scales, and the log multipliers of their softplus."""
        pairs = zip(self.likelihood.hyperparameter_slices, self.reference_scales, strict=True)
        scales = {span.start: scale for (prior, _, span), scale in pairs if prior.has_shared_scale}
        return np.array(list(scales), dtype=int), np.log(SOFTPLUS_SCALE * np.ravel(list(scales.values())))

    def _compute_hyperparameters(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the hyperparameters, and the derivatives of log softplus and of softplus at the shared scales."""
        indices, log_multipliers = self._softplus_parameters
        hyperparameters = points[:, self._n_coefficients : self.free_size].copy()
        coordinates = hyperparameters.take(indices, axis=1)
        softplus, derivatives = np.logaddexp(0, coordinates), expit(coordinates)
        hyperparameters[:, indices] = np.log(softplus) + log_multipliers
        return hyperparameters, derivatives / softplus, derivatives

    def _compute_scales(self, hyperparameters: Array) -> tuple[list[Any], list[Any]]:
        """Return each prior's scale, which broadcasts to `(point, contrast, column)`, and its scale ratio."""
        scales, n_contrasts = [prior.scale for prior in self.likelihood.priors], self.likelihood.n_contrasts
        ratios: list[Any] = [1.0] * len(scales)
        for (prior, index, span), reference in zip(
            self.likelihood.hyperparameter_slices, self.reference_scales, strict=True
        ):
            scales[index] = prior.compute_scales(hyperparameters[:, span])[:, None]
            ratio = scales[index][:, 0] / reference
            ratios[index] = ratio if prior.has_shared_scale or n_contrasts == 1 else np.tile(ratio, n_contrasts)
        return scales, ratios

    def _select_frozen_scales(self, scales: list[Any], n_points: int) -> Array:
        """Return the `(point, frozen coefficient)` entries of each prior's `scales`."""
        expanded = np.empty((n_points, self._n_coefficients))
        for view, scale in zip(self.likelihood.split_points(expanded), scales, strict=True):
            view[:] = scale
        return expanded[:, self.frozen_indices]

    def _invert_radially(self, uncorrelated: Array, scales: list[Any]) -> Array:
        """Return the values that the radial transforms map to `uncorrelated`."""
        values = uncorrelated.copy()
        for index, transform in self.radial_transforms.items():
            transform.invert(self.likelihood.split_points(values)[index], scales[index])
        return values

    def _draw_auxiliaries(self, uncorrelated: Array, scales: list[Any], rng: np.random.Generator) -> Array:
        """Subtract the regression on the frozen coefficients, and replace those by new auxiliary variables."""
        if not len(self.frozen_indices):
            return uncorrelated
        residuals = uncorrelated - (uncorrelated[:, self.frozen_indices] - self.frozen_mean) @ self.frozen_slopes
        residuals[:, self.frozen_indices] = rng.normal(0, self._select_frozen_scales(scales, len(residuals)))
        return residuals

    def _transform(self, points: Array, scales: list[Any], scale_ratios: list[Any]) -> _ForwardPass:
        """Map `points` to the coefficients that the priors apply to."""
        values, axis_normals = self.noncentring.forward(points[:, : self._n_coefficients], scale_ratios)
        values, sinh_arguments = (values, None) if self.tail_transform is None else self.tail_transform.forward(values)
        auxiliaries = values[:, self.frozen_indices]
        if len(self.frozen_indices):
            values += (points[:, self.free_size :] - self.frozen_mean) @ self.frozen_slopes
            values[:, self.frozen_indices] = points[:, self.free_size :]
        radial_passes = {
            index: transform.forward(self.likelihood.split_points(values)[index], scales[index])
            for index, transform in self.radial_transforms.items()
        }
        return _ForwardPass(values, axis_normals, auxiliaries, sinh_arguments, radial_passes)

    def _correlate(self, uncorrelated: Array, hyperparameters: Array) -> tuple[Array, list[CorrelationUpdate]]:
        """Return the coefficients that the likelihood applies to, and the updates that produced them."""
        if not (updates := _list_updates(self.likelihood, hyperparameters)):
            return uncorrelated, updates
        return self.likelihood.join_points(
            apply_correlations(self.likelihood.split_points(uncorrelated), updates)
        ), updates

    def to_draws(self, points: Array) -> JointDraws:
        """Return the coefficients and hyperparameters at `points`."""
        hyperparameters = self._compute_hyperparameters(points)[0]
        uncorrelated = self._transform(points, *self._compute_scales(hyperparameters)).uncorrelated
        return JointDraws(self._correlate(uncorrelated, hyperparameters)[0], hyperparameters)

    def to_points(self, draws: JointDraws, rng: np.random.Generator) -> Array:
        """Invert `to_draws`, with new auxiliary variables."""
        indices, log_multipliers = self._softplus_parameters
        coordinates = draws.hyperparameters.copy()
        softplus = np.exp(coordinates[:, indices] - log_multipliers)
        coordinates[:, indices] = softplus + np.log(-np.expm1(-softplus))
        scales, scale_ratios = self._compute_scales(draws.hyperparameters)
        values = self._invert_radially(_decorrelate_draws(self.likelihood, draws), scales)
        values = self._draw_auxiliaries(values, scales, rng)
        values = values if self.tail_transform is None else self.tail_transform.inverse(values)
        noncentred = self.noncentring.inverse(values, scale_ratios)
        return np.hstack([noncentred, coordinates, draws.coefficients[:, self.frozen_indices]])

    def compute_log_posterior(self, draws: JointDraws) -> Array:
        """Return the `(draw,)` log density of the coefficients and unconstrained hyperparameters, up to a constant."""
        scales = self._compute_scales(draws.hyperparameters)[0]
        total = self.likelihood.compute_log_prior(_decorrelate_draws(self.likelihood, draws), scales)
        for prior, index, span in self.likelihood.hyperparameter_slices:
            total += prior.compute_hyperprior_logp(draws.hyperparameters[:, span])
            total -= self.likelihood.n_contrasts * len(prior.columns) * np.log(scales[index]).mean((1, 2))
        return total + self.target.logp(draws.coefficients)

    def logp(self, points: Array) -> Array:
        """Return the `(point,)` log density of `points`, up to a constant."""
        hyperparameters, log_softplus_derivatives, _ = self._compute_hyperparameters(points)
        scales, scale_ratios = self._compute_scales(hyperparameters)
        uncorrelated, axis_normals, auxiliaries, sinh_arguments, radial_passes = self._transform(
            points, scales, scale_ratios
        )
        total = self.likelihood.compute_log_prior(uncorrelated, scales) + np.log(log_softplus_derivatives).sum(1)
        for prior, index, span in self.likelihood.hyperparameter_slices:
            total += prior.compute_hyperprior_logp(hyperparameters[:, span])
            # The Jacobian of the non-centring, times the prior's normalising constant.
            total += np.log(axis_normals[index].variance_ratio).sum(1) / 2
        if len(self.frozen_indices):
            frozen_scales = self._select_frozen_scales(scales, len(points))
            total -= ((auxiliaries / frozen_scales) ** 2 / 2 + np.log(frozen_scales)).sum(1)
        if self.tail_transform is not None:
            total += self.tail_transform.compute_log_jacobian(sinh_arguments)
        total += sum(radial_pass.compute_log_jacobian() for radial_pass in radial_passes.values())
        return total + self.target.logp(self._correlate(uncorrelated, hyperparameters)[0])

    def make_gradient_function(self) -> Callable[[Array], Array]:
        """Return a function from points to the `(point, free_size)` gradients of `logp`, in single precision.

        It is reverse-mode differentiation written out: each step of `logp` is differentiated, last step first.
        """
        likelihood, size, softplus_indices = self.likelihood, self._n_coefficients, self._softplus_parameters[0]
        compute_likelihood_gradients = self.target.make_gradient_function()
        single = replace(
            self,
            noncentring=self.noncentring.astype(np.float32),
            reference_scales=[scale.astype(np.float32) for scale in self.reference_scales],
            tail_transform=self.tail_transform and self.tail_transform.astype(np.float32),
            radial_transforms={index: value.astype(np.float32) for index, value in self.radial_transforms.items()},
        )
        is_hierarchical = [bool(prior.hyperparameter_names) for prior in likelihood.priors]
        fixed_priors = [
            (index, prior, np.float32(prior.mean), np.float32(1 / prior.scale))
            for index, prior in enumerate(likelihood.priors)
            if not is_hierarchical[index]
        ]

        def compute_gradients(points: Array) -> Array:
            points = points.astype(np.float32)
            hyperparameters, log_softplus_derivatives, softplus_derivatives = self._compute_hyperparameters(points)
            scales, scale_ratios = single._compute_scales(hyperparameters)
            uncorrelated, axis_normals, auxiliaries, sinh_arguments, radial_passes = single._transform(
                points, scales, scale_ratios
            )
            coefficients, updates = self._correlate(uncorrelated, hyperparameters)

            gradients = np.zeros_like(points[:, : self.free_size])
            gradients[:, :size] = compute_likelihood_gradients(coefficients)
            values, value_gradients = likelihood.split_points(uncorrelated), likelihood.split_points(gradients)
            hyperparameter_gradients = gradients[:, size:]
            for update in updates:
                self._backpropagate_update(update, hyperparameters, values, value_gradients, hyperparameter_gradients)
            for index, prior, mean, inverse_scale in fixed_priors:
                z = (values[index] - mean) * inverse_scale
                value_gradients[index] -= z * (prior.compute_precision(z) * inverse_scale)
            log_scale_terms = {}  # by prior index: each coefficient's term of the derivative for its log scale
            for prior, index, _ in likelihood.hyperparameter_slices:
                z = values[index] / scales[index]
                negative_z_gradients = prior.compute_precision(z) * z
                value_gradients[index] -= negative_z_gradients / scales[index]
                log_scale_terms[index] = negative_z_gradients * z
            for index, radial_pass in radial_passes.items():
                log_scale_terms[index][:, :1] += radial_pass.backward(value_gradients[index])
            if len(self.frozen_indices):
                self._add_auxiliary_gradients(auxiliaries, scales, gradients, log_scale_terms)
            if single.tail_transform is not None:
                single.tail_transform.backward(gradients[:, :size], sinh_arguments)
            ratio_terms = single.noncentring.backward(gradients[:, :size], points, axis_normals, is_hierarchical)
            for prior, index, span in likelihood.hyperparameter_slices:
                scale = scales[index][:, 0]
                terms = log_scale_terms[index].reshape(len(points), -1) + ratio_terms[index]
                log_scale_gradients = terms.reshape(len(points), -1, scale.shape[1]).sum(1)
                hyperparameter_gradients[:, span] += prior.compute_hyperparameter_gradients(
                    hyperparameters[:, span], scale, log_scale_gradients
                )
            # The chain rule for log(softplus x), plus the derivative of that transform's log Jacobian.
            shared_gradients = hyperparameter_gradients.take(softplus_indices, axis=1)
            hyperparameter_gradients[:, softplus_indices] = (
                (shared_gradients - 1) * log_softplus_derivatives + 1 - softplus_derivatives
            )
            return gradients

        return compute_gradients

    def _add_auxiliary_gradients(
        self, auxiliaries: Array, scales: list[Any], gradients: Array, log_scale_terms: dict[int, Array]
    ) -> None:
        """Overwrite the frozen entries of `gradients` with the auxiliary variables', and add to `log_scale_terms`."""
        frozen_scales = self._select_frozen_scales(scales, len(auxiliaries))
        gradients[:, self.frozen_indices] = -auxiliaries / frozen_scales**2
        auxiliary_terms = np.zeros_like(gradients)
        auxiliary_terms[:, self.frozen_indices] = (auxiliaries / frozen_scales) ** 2 - 1
        for index, terms in log_scale_terms.items():
            terms += self.likelihood.split_points(auxiliary_terms)[index]

    def _backpropagate_update(
        self,
        update: CorrelationUpdate,
        hyperparameters: Array,
        values: list[Array],
        value_gradients: list[Array],
        hyperparameter_gradients: Array,
    ) -> None:
        """Pass the gradient for the target of `update` to its source and to both priors' hyperparameters, in place."""
        target, source = update.target_index, update.source_index
        spans = {index: span for _, index, span in self.likelihood.hyperparameter_slices}
        ratio_gradients = (value_gradients[target] * values[source]).sum((1, 2))[:, None]
        value_gradients[source] += update.ratio * value_gradients[target]
        target_gradients, source_gradients = update.backpropagate(
            ratio_gradients, hyperparameters[:, spans[target]], hyperparameters[:, spans[source]]
        )
        hyperparameter_gradients[:, spans[target]] += target_gradients
        hyperparameter_gradients[:, spans[source]] += source_gradients


def _compute_normal_sd(prior: CoefficientPrior, coefficients: Array) -> Any:
    """Return the `(column,)` sd of the normal with the mean precision that a fixed `prior` has at `coefficients`.

    For a coefficient far in the tail of a Student-t, as under separation, that is much larger than the prior's scale.
    """
    if not prior.is_heavy_tailed:
        return prior.scale
    return prior.scale / np.sqrt(prior.compute_precision((coefficients - prior.mean) / prior.scale).mean((0, 1)))


def _list_updates(likelihood: PermutedLikelihood, hyperparameters: Array) -> list[CorrelationUpdate]:
    """Return the updates that correlate random effects at unconstrained `hyperparameters`."""
    if not likelihood.prior.is_correlated:
        return []
    return list_correlation_updates(likelihood.priors, likelihood.constrain_hyperparameters(hyperparameters))


def _decorrelate_draws(likelihood: PermutedLikelihood, draws: JointDraws) -> Array:
    """Return the `(draw, coefficient)` values that the priors apply to."""
    updates = _list_updates(likelihood, draws.hyperparameters)
    return likelihood.join_points(remove_correlations(likelihood.split_points(draws.coefficients), updates))


def _build_correlation_matrix(likelihood: PermutedLikelihood, updates: list[CorrelationUpdate]) -> sparse.csr_array:
    """Return M such that `point @ M` applies `updates`, which are those of one draw."""
    identities = [sparse.eye_array(span.stop - span.start) for span in likelihood.spans]
    grid = [[identity if i == j else None for j in range(len(identities))] for i, identity in enumerate(identities)]
    for target, source, ratio, *_ in updates:
        grid[source][target] = ratio.item() * identities[source]
    return sparse.block_array(grid, format="csr")
