"""The sentences of the report about survey designs. They state counts of units, and never a unit's label."""

from ..data.survey import SurveyDesign
from ..estimators.base import Classifier
from ..evaluation.evaluation_data import EvaluatedSurvey
from ..evaluation.sampling_input import get_classifier_design

_LONELY_CLUSTER_RULES = {  # by `lonely_clusters`
    "certainty": "contributed no variance",
    "adjust": "was centred on the mean of all clusters",
    "average": "was given the mean variance of the other strata",
}


def _describe_design(design: SurveyDesign, units: str, dof: float) -> str:
    """Return the predicate of a sentence about a sample, given `units` from `EvaluatedSurvey.describe`."""
    clauses = [
        f"{'a survey' if design.subpopulation is None else 'a subpopulation of a survey'} {units}".strip(),
        "" if design.fpc is None else "with a finite-population correction",
        f"with {dof:,.10g} design degrees of freedom",
    ]
    rule = _LONELY_CLUSTER_RULES.get(design.lonely_clusters)
    return ", ".join(filter(None, clauses)) + ("." if rule is None else f". Any stratum with one cluster {rule}.")


def describe_training_design(estimator: Classifier) -> str:
    """State the design of the fit and its variance method, or return "" if it has none."""
    design, fit = get_classifier_design(estimator), estimator.fit_
    if design is None or fit.design_dof is None:
        return ""
    sample = None if fit.rows is None else fit.rows.survey
    units = "" if sample is None else EvaluatedSurvey(design, sample).describe()
    method = "Taylor linearisation" if design.replicate_weights is None else "the replicate weights"
    sentence = f"The training rows were {_describe_design(design, units, fit.design_dof)}"
    if fit.posterior is not None:
        return f"{sentence} The posterior draws were adjusted to the design-based covariance, from {method}."
    return sentence if fit.uses_prior else f"{sentence} Standard errors were design-based, from {method}."


def describe_evaluation_design(survey: EvaluatedSurvey) -> str:
    """State the design of the evaluated rows."""
    return f"The evaluated rows were {_describe_design(survey.design, survey.describe(), survey.sample.dof)}"


def describe_survey_bootstrap(survey: EvaluatedSurvey) -> str:
    """Return a noun phrase for the method by which a design with more than weights is resampled."""
    design = survey.design
    units = "rows" if design.clusters is None else "clusters"
    source = (
        f"the {units}{'' if design.strata is None else ' within strata'} (Rao and Wu, 1988)"
        if design.replicate_weights is None
        else "the deviations of the replicate weights"
    )
    return f"a rescaled bootstrap of {source}, with Student-t tails and pseudo-observations at the extremes"
