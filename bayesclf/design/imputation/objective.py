"""The observed-data log posterior of a covariate model's coefficients, with the outcome model held fixed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, eigh

from ...data.encoded import EncodedData
from ...inference.target import Derivatives
from ...utils.arrays import Array, build_slices, log_sum_exp, softmax
from ...utils.parallel import parallel_reduce, split_rows
from .conditional import ConditionalEvaluation
from .covariate_model import CovariateModel
from .imputations import Imputations
from .proposal import SAMPLE_COUNT, ProposalSample

# Returns the log probability of each imputed row's label.
OutcomeLikelihood = Callable[[Imputations], Array]

# A Student-t prior with unit scale: weak for the log odds ratio of two standardised features, and with the tail that a
# high correlation needs.
_PRIOR_DOF = 3
_MIN_OBSERVED_INFORMATION = 0.05  # fraction in any direction; away from the mode it can be negative
# Empirical: the imputations per row that a batch is sized for, and a size that amortises the overhead of calls.
_TYPICAL_IMPUTATIONS, _MIN_BATCH_ROWS = 20, 2000


class LikelihoodSums(NamedTuple):
    """Sums over rows of the log-likelihood and its derivatives, by the identities of Louis (1982)."""

    value: float
    gradient: Array
    complete_information: Array
    missing_information: Array

    def add(self, other: LikelihoodSums) -> LikelihoodSums:
        """Return the sums over the rows of both."""
        return LikelihoodSums(*map(operator.add, self, other, strict=True))


@dataclass(frozen=True)
class ImputationBatch:
    """A batch of training rows. `codes` has the complete rows, and then the `proposals` for the incomplete ones."""

    codes: Array
    complete_weights: Array
    proposals: Imputations  # weighted by the inverse of their proposal probability
    outcome_log_likelihood: Array  # (imputation,)
    sample: ProposalSample  # of the rows that are not enumerated
    sample_weights: Array  # of those rows
    is_sampled: Array  # whether each entry of `codes` is a point of `sample`

    @classmethod
    def from_rows(cls, model: CovariateModel, rows: EncodedData, outcome: OutcomeLikelihood | None) -> Self:
        """Impute `rows` under `model`, and evaluate their labels."""
        complete, incomplete = rows[~rows.is_incomplete], rows[rows.is_incomplete]
        imputations, codes, sample, sampled = model.impute_with_sample(incomplete)
        proposals = imputations.reweight(-model.compute_log_density(codes))
        log_likelihood = outcome(proposals) if outcome and len(proposals) else np.zeros(len(proposals))
        codes = np.asfortranarray(np.vstack([model.discretiser.to_codes(complete), codes]))
        is_missing = np.hstack([np.isnan(incomplete.numeric), incomplete.codes < 0])
        is_sampled = (is_missing & np.isin(np.arange(len(incomplete)), sampled)[:, None])[proposals.sources]
        is_sampled = np.pad(is_sampled, ((len(complete), 0), (0, 0)))
        return cls(codes, complete.weights, proposals, log_likelihood, sample, incomplete.weights[sampled], is_sampled)

    def evaluate(self, model: CovariateModel) -> tuple[list[ConditionalEvaluation], float, Array]:
        """Return the evaluations, the log-likelihood, and the imputations' probabilities given their labels."""
        evaluations = [conditional.evaluate(self.codes) for conditional in model.conditionals]
        complete, imputed = np.split(
            np.sum([evaluation.log_density for evaluation in evaluations], 0), [len(self.complete_weights)]
        )
        imputations = self.proposals.reweight(imputed)
        row_values, responsibilities = imputations.normalise(imputations.log_weights + self.outcome_log_likelihood)
        value = self.complete_weights @ complete + imputations.rows.weights[imputations.starts] @ row_values
        return evaluations, value, responsibilities

    def get_weights(self, probabilities: Array) -> Array:
        """Return the weight of each row of `codes`, given the `probabilities` of the imputations."""
        return np.r_[self.complete_weights, self.proposals.rows.weights * probabilities]

    def compute_sums(self, model: CovariateModel) -> LikelihoodSums:
        """Return the log-likelihood of the coefficients of `model`, and its derivatives."""
        evaluations, value, responsibilities = self.evaluate(model)
        weights, proposals = self.get_weights(responsibilities), self.proposals
        score_blocks, information_blocks = zip(
            *(evaluation.compute_derivatives(weights) for evaluation in evaluations), strict=True
        )
        scores, start = np.vstack(score_blocks), len(self.complete_weights)
        row_scores = np.add.reduceat(scores[:, start:] * responsibilities, proposals.starts, axis=1)
        deviations = (scores[:, start:] - row_scores[:, proposals.sources]) * np.sqrt(weights[start:])
        sums = LikelihoodSums(value, scores @ weights, block_diag(*information_blocks), deviations @ deviations.T)
        return sums.add(self._compute_control_variate(model)) if self.sample.steps else sums

    def _compute_control_variate(self, model: CovariateModel) -> LikelihoodSums:
        """Return the sums of -log mean(q / q₀), for the proposal density q under `model` and q₀ of the sample.

        The mean estimates 1, with nearly the Monte Carlo error of the row's likelihood. Rows with equal codes have the
        same error, so without this term the coefficients would be fitted to their points.
        """
        sample, size = self.sample, len(model.coefficients)
        evaluations = {i: step.evaluate(model.conditionals[i], sample.codes) for i, step in sample.steps.items()}
        log_ratios = -sample.modelled_log_density
        for position, evaluation in evaluations.items():
            log_ratios[sample.steps[position].indices] += evaluation.log_density
        log_ratios = log_ratios.reshape(-1, SAMPLE_COUNT)
        probabilities = softmax(log_ratios, axis=1)
        weights = (probabilities * self.sample_weights[:, None]).ravel()
        scores, information = np.zeros((size, len(weights))), np.zeros((size, size))
        slices = build_slices(map(len, model.conditionals))
        for position, evaluation in evaluations.items():
            terms, indices = slices[position], sample.steps[position].indices
            scores[terms, indices], information[terms, terms] = evaluation.compute_derivatives(weights[indices])
        gradient, deviations = scores @ weights, scores.reshape(size, -1, SAMPLE_COUNT)
        deviations -= np.vecdot(deviations, probabilities)[..., None]
        root = deviations.reshape(size, -1) * np.sqrt(weights)
        value = float(self.sample_weights @ log_sum_exp(log_ratios, axis=1))
        return LikelihoodSums(-value, -gradient, np.zeros((size, size)), information - root @ root.T)


def split_into_batches(model: CovariateModel, rows: EncodedData) -> list[slice]:
    """Return slices of `rows` whose scores fit in memory."""
    return split_rows(len(rows), _TYPICAL_IMPUTATIONS * len(model.coefficients), min_rows=_MIN_BATCH_ROWS)


def add_prior(sums: LikelihoodSums, coefficients: Array) -> LikelihoodSums:
    """Add the prior. Its information is that of the normal scale mixture, which is always positive."""
    precisions = (_PRIOR_DOF + 1) / (_PRIOR_DOF + coefficients**2)
    value = -(_PRIOR_DOF + 1) / 2 * np.log1p(coefficients**2 / _PRIOR_DOF).sum()
    gradient = -precisions * coefficients
    return sums.add(LikelihoodSums(value, gradient, np.diag(precisions), np.zeros(1)))


def compute_observed_information(sums: LikelihoodSums, min_fraction: float = _MIN_OBSERVED_INFORMATION) -> Array:
    """Return the complete information minus the missing information, and at least `min_fraction` of the former."""
    fractions, directions = eigh(sums.missing_information, sums.complete_information)
    root = sums.complete_information @ directions
    return (root * np.maximum(1 - fractions, min_fraction)) @ root.T


@dataclass(frozen=True)
class CovariateObjective:
    """The log posterior of the coefficients of `model`, as a target for `find_mode`."""

    model: CovariateModel
    batches: list[ImputationBatch]

    def compute_derivatives(self, points: Array, with_hessian: bool) -> Derivatives:
        """Return the value, gradient and observed information at the only row of `points`."""
        model = self.model.with_coefficients(points[0])
        indices = [slice(index, index + 1) for index in range(len(self.batches))]
        sums = parallel_reduce(lambda index: self.batches[index.start].compute_sums(model), indices, LikelihoodSums.add)
        sums = add_prior(sums, points[0])
        return Derivatives(np.array([sums.value]), sums.gradient, compute_observed_information(sums))
