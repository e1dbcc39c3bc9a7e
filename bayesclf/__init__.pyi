from . import limits
from .data.survey import SurveyDesign
from .data.weights import Weighting
from .design.terms.base import Term
from .design.terms.transform import TransformTerm, register_term
from .estimators.base import Classifier
from .estimators.baselines import KNN, ContingencyTable, LinearProbability
from .estimators.gam import GAM
from .estimators.generative import LDA, QDA, NaiveBayes
from .estimators.ordinal import OrdinalRegression
from .estimators.regression import LogisticRegression, SoftmaxRegression
from .evaluation.estimates import (
    BestThreshold,
    Calibration,
    Estimate,
    NetBenefit,
    OperatingPoint,
    PrecisionRecall,
    Roc,
    Thresholds,
)
from .evaluation.evaluate import evaluate, evaluate_scores
from .evaluation.metrics.registry import Metric, register_metric, unregister_metric
from .evaluation.results.base import Evaluation
from .evaluation.results.binary import BinaryEvaluation
from .evaluation.results.multiclass import MulticlassEvaluation, OrdinalEvaluation
from .evaluation.results.optimism import BootstrapEvaluation
from .evaluation.results.subgroups import Subgroups
from .exceptions import ConvergenceWarning, DataError, LimitError, ReliabilityWarning, StorageError, UnavailableError
from .families.links import Link
from .inspection.effect_contrasts import compare_effects
from .inspection.effects import effects
from .inspection.explain import explain
from .inspection.hypotheses import evaluate_hypothesis
from .inspection.joint_tests import compute_joint_tests
from .inspection.predictive_check import compute_predictive_check
from .model_selection.compare import compare
from .model_selection.reduce import Reduction, reduce_model
from .model_selection.stepwise import Selection, stepwise
from .model_selection.wrappers.conformal import ConformalClassifier
from .model_selection.wrappers.recalibration import RecalibratedClassifier
from .model_selection.wrappers.stacking import StackedClassifier
from .plotting.additive import plot_curve, plot_gam, plot_interaction
from .plotting.evaluation import plot_calibration, plot_comparison, plot_roc
from .plotting.imputations import plot_imputations
from .plotting.inspection import plot_effects, plot_explanation
from .plotting.instability import plot_instability
from .plotting.nomogram import plot_nomogram
from .plotting.predictive_check import plot_predictive_check
from .plotting.probabilities import plot_boundary, plot_probability
from .plotting.terms import plot_coefficients, plot_groups, plot_odds_ratios, plot_smooth
from .priors.specification import Prior
from .reporting.equation.export import export_equation
from .reporting.page import report
from .reporting.regression_table import format_table
from .results.fit import Fit
from .results.loo import Loo
from .storage.files import load, save

__version__: str
__all__ = [
    "GAM",
    "KNN",
    "LDA",
    "QDA",
    "BestThreshold",
    "BinaryEvaluation",
    "BootstrapEvaluation",
    "Calibration",
    "Classifier",
    "ConformalClassifier",
    "ContingencyTable",
    "ConvergenceWarning",
    "DataError",
    "Estimate",
    "Evaluation",
    "Fit",
    "LimitError",
    "LinearProbability",
    "Link",
    "LogisticRegression",
    "Loo",
    "Metric",
    "MulticlassEvaluation",
    "NaiveBayes",
    "NetBenefit",
    "OperatingPoint",
    "OrdinalEvaluation",
    "OrdinalRegression",
    "PrecisionRecall",
    "Prior",
    "RecalibratedClassifier",
    "Reduction",
    "ReliabilityWarning",
    "Roc",
    "Selection",
    "SoftmaxRegression",
    "StackedClassifier",
    "StorageError",
    "Subgroups",
    "SurveyDesign",
    "Term",
    "Thresholds",
    "TransformTerm",
    "UnavailableError",
    "Weighting",
    "compare",
    "compare_effects",
    "compute_joint_tests",
    "compute_predictive_check",
    "effects",
    "evaluate",
    "evaluate_hypothesis",
    "evaluate_scores",
    "explain",
    "export_equation",
    "format_table",
    "limits",
    "load",
    "plot_boundary",
    "plot_calibration",
    "plot_coefficients",
    "plot_comparison",
    "plot_curve",
    "plot_effects",
    "plot_explanation",
    "plot_gam",
    "plot_groups",
    "plot_imputations",
    "plot_instability",
    "plot_interaction",
    "plot_nomogram",
    "plot_odds_ratios",
    "plot_predictive_check",
    "plot_probability",
    "plot_roc",
    "plot_smooth",
    "reduce_model",
    "register_metric",
    "register_term",
    "report",
    "save",
    "stepwise",
    "unregister_metric",
]
