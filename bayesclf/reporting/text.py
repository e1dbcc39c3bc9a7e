"""The sentences of the report, as plain text that the template escapes."""

from importlib.metadata import version
from typing import Any

import numpy as np

from ..estimators.base import Classifier
from ..estimators.regression import LogisticRegression
from ..evaluation.results.base import Evaluation
from ..evaluation.results.binary import BinaryEvaluation
from ..evaluation.wrappers import describe_preprocessing, unwrap_classifier
from ..inference.diagnostics import MAX_R_HAT, MIN_ESS
from ..inspection.term_contrasts import describe_scale, find_coupled_columns, format_group_names
from ..models.glm.additive import AdditiveModel
from ..models.glm.model import RegressionModel
from ..results.fit import Fit
from ..results.projected_fit import ProjectedFit
from ..utils.arrays import Array
from ..utils.formatting import format_count, format_values
from .data_summary import format_row_count, mark_incomplete_rows
from .survey_text import describe_evaluation_design, describe_survey_bootstrap, describe_training_design

_MAX_LISTED_TERMS = 30  # in one sentence
_INFERENCE_METHODS = {  # by `inference_`
    "exact": "The posterior was computed exactly, and summarised by {size:,} independent draws.",
    "imputation": "The posterior was computed exactly given each imputation, and summarised by {size:,} pooled draws.",
    "independence": "The posterior was sampled by independence Metropolis ({chains} chains of {draws:,} draws).",
    "hmc": "The posterior was sampled by Hamiltonian Monte Carlo ({chains} chains of {draws:,} draws).",
    "nuts": "The posterior was sampled with the No-U-Turn Sampler ({chains} chains of {draws:,} draws).",
    "laplace": "The posterior was summarised by {size:,} draws from its Laplace approximation.",
    "projection": "Each of {size:,} posterior draws of the reference model was projected onto the selected terms.",
    "map": "Parameters were estimated by their posterior mode, and frequencies by their posterior mean.",
    "classical": "Parameters were estimated by the model's classical (frequentist) estimators, without a prior.",
    "conformal": "The classifier was fitted to other rows, and these determined only the thresholds of the sets.",
    "stacking": "The weights maximised the leave-one-out log score of the mixture, under a weak Dirichlet penalty.",
}
_CONVERGENCE_WITHOUT_MCMC = {  # by `inference_`
    "exact": "The draws are independent, so convergence diagnostics do not apply.",
    "imputation": "The draws are independent, given the imputations.",
    "projection": "The reference model passed its convergence diagnostics.",
    "laplace": "The Laplace approximation passed its importance-sampling diagnostic.",
    "conformal": "The thresholds are order statistics, and the fit of the classifier gave no convergence warning.",
    "stacking": "The fit of no member gave a convergence warning.",
}


def _join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _get_event(estimator: Classifier, result: Evaluation) -> Any:
    """Return the positive class as it appears in the evaluated labels, or None if there is none."""
    return result.positive if isinstance(result, BinaryEvaluation) else estimator.positive_


def describe_task(estimator: Classifier, y: Any, result: Evaluation) -> str:
    """State the outcome, the number of predictors and the model."""
    schema, event = estimator.fit_.schema, _get_event(estimator, result)
    name = getattr(y, "name", None)  # of a pandas, Polars or Dask series
    return _join_sentences(
        f"This report assesses the prediction of {'the outcome' if name is None else repr(name)}",
        f"from {format_count(len(schema.names), 'predictor')}.",
        f"The outcome has {len(schema.classes)} classes." if event is None else f"The event is {event!r}.",
        f"The model is {estimator.fit_.model.describe()[0]}, fitted to {estimator.weighting_.describe()}.",
    )


def describe_performance(result: Evaluation) -> str:
    """Summarise discrimination and, for two classes, calibration."""
    sentences = [f"On {result.describe_rows('test rows')}, the AUC is {result.auc:.3f}."]
    if result.auc.lower <= 0.5 <= result.auc.upper:
        sentences.append("The interval includes 0.5, the AUC of random predictions.")
    if isinstance(result, BinaryEvaluation):
        observed = result.counts[1] / result.counts.sum()
        expected = result.data.weight @ result.data.scores[:, 1] / result.counts.sum()
        sentences.append(f"The observed event rate is {observed:.1%}, and the mean prediction is {expected:.1%}.")
        if all(metric.lower <= 1 <= metric.upper for metric in (result.observed_expected, result.calibration_slope)):
            sentences.append("The intervals of their ratio and of the calibration slope both include 1.")
    return " ".join(sentences)


def describe_odds_ratios(model: RegressionModel) -> str:
    """Return the caption of the table of odds ratios."""
    design, scale = model.design, describe_scale(model, "odds")
    return _join_sentences(
        "Odds ratios." if scale == "odds" else f"Odds ratios, for the {scale}.",
        f"The effects of {format_group_names(design.random_effects)} are fixed at 0." if design.random_effects else "",
        "A column that is in several terms is changed in all of them at once." if find_coupled_columns(design) else "",
        "Partially pooled levels are listed among the estimates below." if design.pooled_factors else "",
    )


def describe_estimates(fit: Fit) -> str:
    """Return the caption of the table of `summary`, which notes any coefficients that are not a column's effect."""
    if not isinstance(model := fit.model, RegressionModel) or isinstance(model, AdditiveModel):
        return "Estimates"
    coupled = find_coupled_columns(model.design)
    names = format_values((name for name in fit.schema.names if name in coupled), _MAX_LISTED_TERMS)
    notes = _join_sentences(
        f"Several terms depend on {names}, so interpret the contrasts under Effects instead." if names else "",
        "Only the linear part of a smooth is listed." if model.design.splines else "",
    )
    return f"Estimates. {notes}" if notes else "Estimates"


def describe_missing_values(estimator: Classifier) -> str:
    """State how many training rows had missing values and how the model treated them, or return "" if none had."""
    statistics, fit = estimator.state_.statistics, estimator.fit_
    if not statistics.missing_weight.any():
        return ""
    columns = format_count(int(np.count_nonzero(statistics.missing_weight)), "predictor")
    rows = ""
    if fit.rows is not None:
        rows = f", in {format_row_count(mark_incomplete_rows(fit.schema, fit.rows), fit.rows.weights)} of the rows"
        rows += "" if fit.rows.weight is None else " (percentages are weighted)"
    return (
        f"In the training data, {columns} had missing values{rows}. No row was excluded. "
        f"{fit.model.describe_missing_values()}"
    )


def describe_convergence(fit: Fit) -> str:
    """Return the convergence warning of `fit`, or else the result of its diagnostics."""
    if note := fit.caution or _CONVERGENCE_WITHOUT_MCMC.get(fit.engine):
        return note
    if (posterior := fit.posterior) is None:
        return "The fit is a point estimate, so sampling diagnostics do not apply."
    diagnostics = posterior.diagnostics
    return _join_sentences(
        "The convergence diagnostics were satisfactory:",
        f"the largest R-hat was {diagnostics.max_r_hat:.3f} (limit {MAX_R_HAT})," if posterior.shape[0] > 1 else "",
        f"the smallest bulk or tail effective sample size was {diagnostics.min_ess:,.0f} (target {MIN_ESS}),",
        "and there were no divergent transitions.",
    )


def describe_prior_sensitivity(estimator: Classifier, is_withheld: Array) -> list[str]:
    """Return a sentence for each diagnosis of `prior_sensitivity`, without the withheld rows of `summary`."""
    fit = estimator.fit_
    if (
        not isinstance(estimator, LogisticRegression)
        or fit.posterior is None
        or fit.rows is None
        or isinstance(fit, ProjectedFit)
    ):
        return []
    if fit.schema.is_sparse:
        return []
    table = estimator.prior_sensitivity()[~is_withheld]
    return [
        f"For {format_values(flagged.index.get_level_values('term').unique(), _MAX_LISTED_TERMS)}, {diagnosis}."
        for diagnosis, flagged in table[table["flagged"]].groupby("diagnosis")
    ]


def describe_selection(estimator: Classifier) -> str:
    """Warn of the bias from selecting the predictors, or return "" if there was no selection."""
    if (search := estimator.state_.search) is None:
        return ""
    intervals = " and their intervals are too narrow"
    if estimator.fit_.selection is not None:
        intervals = ". Intervals were extended to allow for the selection of each term (Zhong and Prentice, 2008)"
    return (
        f"The predictors were selected by {search.describe()}, so the estimates are biased away from zero{intervals}."
    )


def _describe_validation(result: Evaluation, *, is_pipeline: bool) -> str:
    """Describe the evaluated rows, any cross-validation, and the source of the intervals."""
    data = result.data
    sentences = [f"Performance was assessed on {result.describe_rows('test rows')}."]
    survey = data.survey
    sentences += [] if survey is None else [describe_evaluation_design(survey)]
    if data.folds is not None:
        has_fold_ranks = isinstance(result, BinaryEvaluation) and data.ranking_folds is not None
        sentences += [
            f"The {'entire pipeline' if is_pipeline else 'model'} was refitted in each fold.",
            "" if data.groups is None else "All rows of a group were held out together.",
            "All rows of a cluster were held out together." if survey and survey.design.clusters is not None else "",
            "Rank-based metrics were computed within folds." if has_fold_ranks else "",
            "The selection was repeated inside each fold." if data.folds.selection else "",
        ]
    units = "rows" if data.groups is None else "groups"
    bootstrap = f"a Bayesian bootstrap of the {units}, with pseudo-observations at the extremes"
    if survey is not None and not survey.has_only_weights:
        bootstrap = describe_survey_bootstrap(survey)
    interval_methods = {
        "test": bootstrap,
        "parameters": "evaluating these rows under each posterior draw",
        "both": f"{bootstrap}, applied to each posterior draw",
    }
    return _join_sentences(
        *sentences,
        f"The {100 * result.prob:g}% credible intervals represent {result.bootstrap.caption}, and were obtained by",
        f"{interval_methods[result.uncertainty]}. Bands around performance curves are simultaneous.",
    )


def describe_methods(classifier: Any, result: Evaluation) -> str:
    """Return a paragraph for the methods section of a paper."""
    estimator, steps = unwrap_classifier(classifier), list(describe_preprocessing(classifier))
    fit, event = estimator.fit_, _get_event(estimator, result)
    model_description, prior_description = fit.model.describe()
    if isinstance(fit, ProjectedFit):
        prior_description = f"The reference model had all terms, and these priors. {fit.reference_prior}"
    chains, draws = fit.posterior.shape if fit.posterior else (1, 1)
    inference = _INFERENCE_METHODS.get(fit.engine, "The model was fitted by the {engine!r} algorithm.")
    libraries = ["bayesclf", "numpy", "scipy", "arviz-stats", *(["pymc", "nutpie"] if fit.uses_nuts else [])]
    return _join_sentences(
        f"The classifier was {model_description}, fitted to {estimator.weighting_.describe()}, with",
        f"{format_count(len(fit.schema.names), 'predictor')} and {len(fit.schema.classes)} classes.",
        f"The predictors were preprocessed by {'; then '.join(steps)}." if steps else "",
        "" if event is None else f"The event of interest was {event!r}.",
        describe_missing_values(estimator),
        describe_selection(estimator),
        prior_description if fit.uses_prior else "",
        inference.format(size=chains * draws, chains=chains, draws=draws, engine=fit.engine),
        describe_training_design(estimator),
        "The chains targeted an approximation to the likelihood, and were corrected by importance resampling."
        if fit.posterior and "log_weight" in fit.posterior.sample_stats
        else "",
        describe_convergence(fit) if fit.caution or (fit.posterior and fit.posterior.sampler_diagnostics) else "",
        _describe_validation(result, is_pipeline=bool(steps)),
        f"The analysis used {', '.join(f'{name} {version(name)}' for name in libraries)}, with random seed",
        f"{estimator.state_.config.seed} for the fit and {result.bootstrap.seed} for the intervals.",
    )
