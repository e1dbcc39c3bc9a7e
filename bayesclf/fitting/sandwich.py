"""The sandwich variance H⁻¹ J H⁻¹ of a regression with sampling weights (White, 1982; Binder, 1983).

H is the Fisher information, and J the variance of the total weighted score: that of the survey design if the rows have
one, and otherwise the sum of the rows' squared scores. Rescaling weights to Kish's effective size gives J = H only if
they are uninformative and the rows are independent.
"""

import numpy as np
from scipy.special import chdtri

from ..data.encoded import Dataset, EncodedData, collect_rows, get_survey_sample
from ..models.glm.model import RegressionModel
from ..models.glm.scores import make_class_score_function
from ..utils.arrays import Array, compute_covariance_root, whiten_columns
from ..utils.parallel import parallel_for, parallel_map, split_rows
from ..utils.parameters import Parameters

_MAX_MOREL_WEIGHT = 0.5  # Morel (1989)
# One multiple removes the bias of J. Two more approximate the Student-t quantile on the few clusters' degrees of
# freedom ν, whose square exceeds the normal one by about 2.4 / ν at the 95% level.
_LEVERAGE_FACTOR = 3
_MAX_PROBE_COUNT = 32  # with more coefficients, random vectors estimate Σ Hᵢ² with a relative error of about 25%


def compute_sandwich_root(model: RegressionModel, dataset: Dataset, beta: Array, root: Array) -> Array:
    """Return R such that `R.T @ R` is the sandwich covariance at `beta`, given `root.T @ root` = H⁻¹."""
    score_variance, _ = compute_score_moments(model, dataset, beta, root, with_information=False)
    return compute_covariance_root(score_variance) @ root


def apply_sandwich_variance(
    model: RegressionModel, dataset: Dataset, draws: Parameters, rng: np.random.Generator
) -> Parameters:
    """Map the coefficients linearly about their mean to the sandwich variance (Williams and Savitsky, 2021).

    Where the draws have unit covariance, the prior's precision is I - H, so the target is I - H + J. Without a design
    no variance is reduced, since few rows underestimate J. With one, the draws get Student-t tails. Pooled levels have
    too few rows each for an estimate of J, so they change only through their regression on the other coefficients.
    """
    beta = draws["beta"]
    mean, survey = beta.mean(0), get_survey_sample(dataset)
    whitened = whiten_columns((beta - mean)[..., : model.design.n_dense].reshape(len(beta), -1))
    root = whitened.T @ (beta - mean).reshape(len(beta), -1) / len(beta)
    score_variance, information = compute_score_moments(model, dataset, mean, root, with_information=True)
    if survey is None:
        excess_variances, eigenvectors = np.linalg.eigh(score_variance - information)
        mapped = whitened @ (eigenvectors * np.sqrt(1 + np.maximum(excess_variances, 0))) @ eigenvectors.T
    else:
        leverage_variance = _compute_leverage_variance(model, dataset, mean, root)
        mapped = map_to_design_variance(whitened, score_variance, information, survey.dof, rng, leverage_variance)
    return draws | {"beta": beta + ((mapped - whitened) @ root).reshape(beta.shape)}


def _compute_leverage_variance(model: RegressionModel, dataset: Dataset, beta: Array, root: Array) -> Array:
    """Return the score variance that J omits in directions that few clusters determine, as for a rare level.

    The fit absorbs part of each cluster's score. If cluster i has the information Hᵢ and the score variance φ Hᵢ, J is
    too small by φ Σ Hᵢ², in the basis `root` (Kauermann and Carroll, 2001). φ is the largest design effect of a
    contrast of the class totals, given the features.
    """
    rows, size = collect_rows(dataset), len(root)
    assert rows.survey is not None
    compute_class_scores = make_class_score_function(model, beta, root.reshape(-1, *beta.shape))
    probabilities = np.empty((len(model.classes), len(rows)))
    roots = np.empty((size, *probabilities.shape), np.float32)  # of each row's information; float32 halves the memory

    def fill_chunk(chunk: slice) -> None:
        chunk_rows = rows[chunk]
        probabilities[:, chunk], class_scores = compute_class_scores(chunk_rows, True)
        roots[..., chunk] = class_scores * np.sqrt(probabilities[:, chunk] * chunk_rows.weights)

    parallel_for(fill_chunk, split_rows(len(rows), size * len(model.classes), min_rows=size))

    residuals = (np.arange(len(probabilities))[:, None] == rows.labels) - probabilities
    multinomial_variance = np.diag(probabilities @ rows.weights) - probabilities * rows.weights @ probabilities.T
    design_variance = rows.survey.compute_total_covariance((residuals * rows.weights).T)
    design_effect = np.linalg.eigvals(np.linalg.lstsq(multinomial_variance, design_variance, 1e-9)[0]).real.max()

    probes = np.eye(size)
    if size > _MAX_PROBE_COUNT:
        probes = np.random.default_rng(0).choice([-1, 1], (_MAX_PROBE_COUNT, size)) / np.sqrt(_MAX_PROBE_COUNT)
    projections = (np.tensordot(probe, roots, 1) for probe in probes.astype(roots.dtype))
    row_products = (np.einsum("akr,kr->ar", roots, projection).T for projection in projections)
    return np.asarray(_LEVERAGE_FACTOR * design_effect * sum(map(rows.survey.compute_cluster_imbalance, row_products)))


def map_to_design_variance(
    whitened: Array,
    score_variance: Array,
    information: Array,
    dof: float,
    rng: np.random.Generator,
    leverage_variance: Array | float = 0.0,
) -> Array:
    """Map `(draw, axis)` draws with unit covariance to a Student-t on `dof` whose scale matrix is I - H + J + δ φ H.

    J is biased downward with few clusters, and its rank is at most `dof`. The term δ φ H corrects both (Morel, 1989):
    for p = tr H effective parameters, φ = tr J / p is the mean design effect, and δ = min(0.5, p / (dof - p)).
    `leverage_variance` replaces that term in the directions in which it is larger.
    """
    data_fractions, axes = np.linalg.eigh(information)
    parameter_count = data_fractions.sum()
    design_effect = np.trace(score_variance) / parameter_count
    morel_weight = parameter_count / max(dof - parameter_count, parameter_count / _MAX_MOREL_WEIGHT)
    morel_variance = morel_weight * design_effect * information
    excess_variances, excess_axes = np.linalg.eigh(leverage_variance - morel_variance)
    corrected = score_variance + morel_variance + (excess_axes * np.maximum(excess_variances, 0)) @ excess_axes.T
    # Monte Carlo error or skewness can make a fraction exceed 1. H⁻¹ then replaces the covariance of the draws.
    bread = (axes / np.maximum(data_fractions, 1)) @ axes.T
    prior_precision = (axes * np.maximum(1 - data_fractions, 0)) @ axes.T
    variances, axes = np.linalg.eigh(bread @ corrected @ bread + prior_precision)
    chi_squares = chdtri(dof, (rng.permutation(len(whitened)) + 0.5) / len(whitened))  # stratified, to reduce noise
    mapped = np.sqrt(dof / chi_squares)[:, None] * (whitened @ (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T)
    return mapped - mapped.mean(0)


def compute_score_moments(
    model: RegressionModel, dataset: Dataset, beta: Array, directions: Array, *, with_information: bool
) -> Array:
    """Return J, and H or zeros, at `(contrast, column)` coefficients `beta`, in the basis of flattened `directions`."""
    compute_class_scores = make_class_score_function(model, beta, directions.reshape(-1, *beta.shape))
    size = len(directions)

    def process_chunk(rows: EncodedData) -> tuple[Array, Array]:
        probabilities, class_scores = compute_class_scores(rows, with_information)
        if not with_information:
            return (class_scores[:, 0] * rows.weights).T, np.zeros(())
        scores = class_scores[:, rows.labels, np.arange(len(rows))] * rows.weights
        information_root = (class_scores * np.sqrt(probabilities * rows.weights)).reshape(size, -1)
        return scores.T, information_root @ information_root.T

    def sum_partition(rows: EncodedData) -> Array:
        chunks = split_rows(len(rows), size * (len(model.classes) if with_information else 1), min_rows=size)
        moments, scores = (
            np.zeros((2, size, size)),
            np.empty((0 if rows.survey is None else len(rows), size), order="F"),
        )
        results = parallel_map(lambda chunk: process_chunk(rows[chunk]), chunks)
        for chunk, (chunk_scores, information) in zip(chunks, results, strict=True):
            moments[1] += information
            if rows.survey is None:
                moments[0] += chunk_scores.T @ chunk_scores
            else:
                scores[chunk] = chunk_scores
        if rows.survey is not None:
            moments[0] = rows.survey.compute_total_covariance(scores)
        return moments

    return dataset.map_reduce(sum_partition, np.add)
