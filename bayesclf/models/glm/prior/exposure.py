"""Protect the coefficients of an exposure from regularisation-induced confounding.

Shrinking a confounder's coefficient moves its effect to the exposure (Hahn, Carvalho, Puelz and He, 2018). So each
exposure column x is projected on the other columns Z, as x ≈ Z π, and their coefficients become b + γ π. The prior
shrinks b alone, and γ has a wide prior. The exposure's coefficient is then estimated from the residual x − Z π, which
is uncorrelated with every column that is shrunk.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ....data.encoded import Dataset
from ....design.design import Design
from ....design.terms.auxiliary import ProjectionCoefficients
from ....exceptions import DataError
from ....families.bernoulli import make_family
from ....priors.coupling import Coupling
from ....utils.arrays import Array, safe_divide
from ....utils.formatting import format_values
from ..likelihood.builder import build_likelihood
from ..posterior.permuted_likelihood import PermutedLikelihood
from .builder import MIN_WITHIN_GROUP_FRACTION, find_reported_columns
from .joint import JointPrior

MIN_RIDGE_PENALTY = 1e-4  # in rows: negligible, but it makes collinear columns solvable
MAX_DOF_FRACTION = 0.5  # of the rows; a projection with more degrees of freedom would reproduce the exposure itself
RIDGE_GROWTH_FACTOR = 3.0  # empirical: trades the number of solves against overshooting the penalty
EXCLUDED_VARIANCE = 1e-30  # a prior variance that removes a column from a ridge regression


def find_exposure_columns(design: Design, exposures: list[Hashable]) -> Array:
    """Return the indices of the design columns that have a reported coefficient and involve any of `exposures`."""
    if not exposures:
        return np.arange(0)
    sources = design.column_sources
    reported = find_reported_columns(design)
    available = list(dict.fromkeys(name for index in reported for name in sources[index]))
    for exposure in exposures:
        if exposure not in available:
            raise DataError(
                f"exposure={exposure!r} is not a column that has a coefficient. "
                f"Use one of {format_values(available, 10)}."
            )
    return np.array([index for index in reported if set(sources[index]) & set(exposures)], dtype=int)


def add_projections(prior: JointPrior, design: Design, dataset: Dataset, exposure_columns: Array) -> JointPrior:
    """Return `prior` with the coefficient γ of each exposure column's projection coupled to the other coefficients."""
    start = next(span.start for term, span in design.term_slices if isinstance(term, ProjectionCoefficients))
    if not (design.has_intercept or len(design.level_intercept_columns)):
        raise DataError("exposure needs an intercept, which formula removes. Remove exposure, or the 0 + or - 1.")
    projections = _project_columns(prior, design.centred, dataset, exposure_columns)
    unshrunk = [prior.normal_prior, *(component for component in prior.components if component.is_explicit)]
    projections[:, np.concatenate([component.columns for component in unshrunk])] = 0  # they keep their priors
    entries = sparse.coo_array(projections)
    projection_coupling = Coupling(start + entries.row, entries.col, entries.data, len(design))
    return replace(prior, coupling=Coupling.compose(projection_coupling, prior.coupling))


def _project_columns(prior: JointPrior, design: Design, dataset: Dataset, columns: Array) -> Array:
    """Return the `(len(columns), design column)` ridge coefficients of `columns` on the others."""
    # With constant labels and a constant predictor, the Hessian of a binary likelihood is a multiple of XᵀX.
    unlabelled = dataset.map_partitions(lambda rows: replace(rows, y=np.zeros(len(rows), dtype=int)))
    likelihood = PermutedLikelihood.from_likelihood(
        build_likelihood(design, make_family(2), unlabelled), replace(prior, coupling=None, cut_points=None)
    )
    intercept = np.eye(1, len(design))
    gram = likelihood.compute_quadratic(likelihood.to_points(prior.mean[0] * intercept))[1]
    unit_vectors = 1.0 * (np.r_[0, columns][:, None] == np.arange(len(design)))
    gram_rows = likelihood.to_coefficients(gram.multiply_hessian(likelihood.to_points(unit_vectors)))[:, 0]
    column_sums, *cross_products = gram_rows
    n_rows = design.statistics.n_rows

    def solve_ridge(targets: Array, variances: Array) -> tuple[Array, float]:
        """Return the ridge coefficients and effective degrees of freedom, for Xᵀx = `targets` and prior `variances`."""
        linear, variance = likelihood.to_points(np.array([targets, np.maximum(variances, EXCLUDED_VARIANCE)]))
        coefficients, posterior_variance = replace(gram, linear=linear).compute_posterior_moments(variance)
        return likelihood.to_coefficients(coefficients[None])[0, 0], np.sum(1 - posterior_variance / variance)

    projections, variance = [], n_rows / (MIN_RIDGE_PENALTY * column_sums[0])
    for column, targets in zip(columns, cross_products, strict=True):
        is_regressor = _mark_regressors(design, column_sums, targets, targets[column])
        is_regressor[columns] = False
        while (solution := solve_ridge(targets, variance * is_regressor))[1] > MAX_DOF_FRACTION * n_rows:
            variance /= RIDGE_GROWTH_FACTOR
        projections.append(solution[0] * is_regressor)
    return np.array(projections)


def _mark_regressors(design: Design, column_sums: Array, cross_products: Array, sum_squares: float) -> Array:
    """Return a mask of the dense columns, and of the levels of each grouping within which the exposure varies.

    An exposure that is assigned to whole groups can be compared only between them, as their prior allows.
    """
    is_regressor = np.arange(len(design)) < design.n_dense
    spans = [span for _, span in design.pooled_factor_slices]
    spans += [
        slice(span.start, span.start + term.columns_per_effect)
        for term, span in design.random_effect_slices
        if term.effect_names[0] == "1"
    ]
    for span in spans:
        between_groups = safe_divide(cross_products[span] ** 2, column_sums[span]).sum()
        is_regressor[span] = between_groups < (1 - MIN_WITHIN_GROUP_FRACTION) * sum_squares
    return is_regressor
