"""Format 3: the kinds of record that a file can hold, and their keys.

The words in quotes are the format, and never change. A class or an attribute can be renamed freely: write
`key="attribute"` where the two differ.
"""

from typing import Any, NamedTuple

from ..data.aggregates import Extremes
from ..data.encoded import EncodedData
from ..data.fingerprint import Fingerprint
from ..data.schema import Schema
from ..data.statistics import SufficientStatistics
from ..data.survey import SurveyDesign
from ..data.survey_sample import Replicates, SamplingStage, SurveySample
from ..data.weights import CountEvidence
from ..design.design import Design
from ..design.formula.model_frame import ModelFrame
from ..design.imputation.conditional import ConditionalModel
from ..design.imputation.copula import Copula
from ..design.imputation.covariate_model import CovariateModel
from ..design.imputation.discretiser import Discretiser, LinearTrend
from ..design.imputation.domain import Domain
from ..design.imputation.grid import FeatureGrid
from ..design.imputation.group_imputations import GroupImputations
from ..design.imputation.level_clusters import LevelClusters
from ..design.imputation.margins import Margin
from ..design.terms.additive import AdditiveTerm, FeatureBasis
from ..design.terms.auxiliary import CutPointIncrements, ProjectionCoefficients
from ..design.terms.linear import LinearTerm, RobustLinearTerm
from ..design.terms.polynomial import PolynomialTerm, ProductTerm
from ..design.terms.pooled_factor import PooledFactorTerm
from ..design.terms.random_effect import RandomEffectTerm
from ..design.terms.spline import SplineTerm
from ..estimators import baselines, gam, generative, ordinal, regression
from ..estimators.state import FittedState, ReductionSearch, StepwiseSearch
from ..families.bernoulli import BernoulliFamily, LogitBernoulliFamily
from ..families.categorical import CategoricalFamily
from ..families.cumulative import CumulativeFamily, LogitCumulativeFamily
from ..families.links import LINKS
from ..fitting.config import InferenceConfig
from ..inference.diagnostics import Diagnostics, SamplingAttempt
from ..model_selection.wrappers import conformal, inputs, members, recalibration, stacking
from ..models.baselines.contingency_table import ContingencyTableModel
from ..models.baselines.knn import KNNModel
from ..models.baselines.linear_probability import LinearProbabilityModel
from ..models.baselines.neighbour_index import NeighbourIndex
from ..models.class_prior import ClassPrior
from ..models.generative.conjugate_discriminant import ConjugateDiscriminantModel
from ..models.generative.discriminant import DiscriminantModel
from ..models.generative.empirical_bayes import EstimatedHyperparameters
from ..models.generative.naive_bayes import NaiveBayesModel
from ..models.generative.normal_inverse_wishart import GaussianStatistics
from ..models.glm.additive import AdditiveModel
from ..models.glm.model import RegressionModel
from ..models.glm.ordinal import OrdinalModel
from ..models.glm.prior.cut_points import CutPointPrior
from ..models.glm.prior.joint import JointPrior
from ..models.support import CalibratedDistance, RowDistance, Support
from ..priors import fixed, hierarchical, horseshoe, hyperpriors
from ..priors.coupling import Coupling
from ..priors.lkj import RandomEffectPrior
from ..results.fit_types import ExactFit, PointFit, SampledFit
from ..results.projected_fit import ProjectedFit
from ..results.selection import SelectionAdjustment


class Record(NamedTuple):
    """The class that a type of record stores, and the attribute behind each of its keys."""

    build: Any
    attributes: dict[str, str]  # by key


def _make_record(build: Any, keys: str, **renamed: str) -> Record:
    return Record(build, {key: key for key in keys.split()} | renamed)


_FIT = "model engine rows iterations design_dof caution selection"
_POSTERIOR = f"{_FIT} shape seed"
_SHARED_SCALE = "columns hyperprior name subject factor centring"

CLASSIFIERS = {
    "LogisticRegression": regression.LogisticRegression,
    "SoftmaxRegression": regression.SoftmaxRegression,
    "OrdinalRegression": ordinal.OrdinalRegression,
    "GAM": gam.GAM,
    "LDA": generative.LDA,
    "QDA": generative.QDA,
    "NaiveBayes": generative.NaiveBayes,
    "ContingencyTable": baselines.ContingencyTable,
    "KNN": baselines.KNN,
    "LinearProbability": baselines.LinearProbability,
    "RecalibratedClassifier": recalibration.RecalibratedClassifier,
    "ConformalClassifier": conformal.ConformalClassifier,
    "StackedClassifier": stacking.StackedClassifier,
}
RECORDS = {
    "state": _make_record(
        FittedState, "statistics fit search input_names support fingerprint", run="config", settings="params"
    ),
    "run": _make_record(InferenceConfig, "inference shape seed max_iter", sampling="has_sampling_weights"),
    "search": _make_record(StepwiseSearch, "criterion direction candidates", settings="params"),
    "reduction search": _make_record(ReductionSearch, "size keep max_size candidates params"),
    "selection adjustment": _make_record(SelectionAdjustment, "margins standard_errors inflations"),
    "schema": _make_record(
        Schema,
        "names levels classes classes_declared order positive temporal has_time_zone imputed_columns is_sparse",
        named="has_names",
        declared="declared_columns",
        pooled="pooled_columns",
        grouping="grouping_columns",
    ),
    "rows": _make_record(
        EncodedData,
        "numeric codes y weight index was_missing new_level_hashes survey",
        complete="is_complete",
        sampling="has_sampling_weights",
    ),
    "statistics": _make_record(
        SufficientStatistics,
        "schema counts means n_rows scatter cells cell_counts cell_squares weight_squares extremes count_evidence "
        "nonzero_counts has_negative",
        looks_shifted="may_have_shifted_columns",
        observed="observed_counts",
        origin="shift",
        squares="sum_squared_deviations",
        ends="binary_values",
        detail="statistics_type",
        whole="has_integer_weights",
    ),
    "count evidence": _make_record(
        CountEvidence,
        "weighted_rows total_weight small_weights fractional_batches multilabel_rows non_indicator_values",
    ),
    "survey design": _make_record(
        SurveyDesign,
        "weights strata clusters fpc replicate_weights subpopulation group_weights lonely_clusters "
        "replicate_scale replicate_centre dof",
    ),
    "survey sample": _make_record(SurveySample, "weights stages replicates fixed_dof group_weights"),
    "sampling stage": _make_record(SamplingStage, "clusters strata variance_factors"),
    "replicates": _make_record(Replicates, "factors scales is_centred_on_estimate"),
    "support": _make_record(Support, "ranges distance"),
    "calibrated distance": _make_record(CalibratedDistance, "distance margin"),
    "row distance": _make_record(RowDistance, "schema centres inverse_scales level_surprisals joint_indices precision"),
    "extremes": _make_record(Extremes, "values weights"),
    "point fit": _make_record(PointFit, f"{_FIT} estimate standard_errors residual_dof covariance_root"),
    "exact fit": _make_record(ExactFit, f"{_POSTERIOR} draws"),
    "sampled fit": _make_record(
        SampledFit,
        f"{_POSTERIOR} draws attempts sample_stats missing_information",
        unwidened="unadjusted_draws",
        by_moments="use_moment_approximation",
        by_table="use_tabulated_average",
        diagnostics="sampler_diagnostics",
    ),
    "projected fit": _make_record(
        ProjectedFit, f"{_POSTERIOR} draws unadjusted_draws reference_prior pointwise pareto_k"
    ),
    "sampling attempt": _make_record(
        SamplingAttempt, "engine tuning draw_count diagnostics required_length_ratio rejection_reason"
    ),
    "diagnostics": _make_record(
        Diagnostics,
        "ess_bulk ess_tail r_hat divergences max_nested_r_hat min_unreported_ess max_unreported_r_hat",
        least_bfmi="min_bfmi",
        deep_share="max_treedepth_fraction",
    ),
    "design": _make_record(Design, "terms frame copula covariate_model group_imputations", reach="max_abs_value"),
    "copula": _make_record(Copula, "schema margins mean precision", shares="encoded_means"),
    "covariate model": _make_record(
        CovariateModel,
        "discretiser conditionals proposal_precision domain loading_matrix base_shift mode_shift_norm shift_variance",
    ),
    "conditional model": _make_record(
        ConditionalModel,
        "feature grid response_indices predictors predictor_indices predictor_values coefficients modifiers "
        "modifier_indices modifier_values clusters",
    ),
    "level clusters": _make_record(LevelClusters, "indices probabilities"),
    "group imputations": _make_record(
        GroupImputations, "term features groups values prior_probabilities probabilities loadings base_shift"
    ),
    "discretiser": _make_record(Discretiser, "grids trends"),
    "feature grid": _make_record(FeatureGrid, "probabilities values"),
    "linear trend": _make_record(LinearTrend, "feature regressors coefficients minimum"),
    "domain": _make_record(Domain, "schema expressions"),
    "margin": _make_record(Margin, "values"),
    "columns": _make_record(LinearTerm, "statistics", multiplier="inverse_scales"),
    "robust columns": _make_record(
        RobustLinearTerm, "statistics", multiplier="inverse_scales", kept="encoded_indices", origin="centres"
    ),
    "levels": _make_record(PooledFactorTerm, "schema column"),
    "products": _make_record(
        PolynomialTerm, "pairs means", columns="factors", multiplier="multipliers", times="separator"
    ),
    "gaps": _make_record(CutPointIncrements, "count"),
    "exposure projections": _make_record(ProjectionCoefficients, "count"),
    "frame": _make_record(
        ModelFrame,
        "schema offsets observed_cells has_intercept level_intercepts",
        numbers="numeric_columns",
        categories="categorical_columns",
    ),
    "smooth": _make_record(SplineTerm, "name schema column by knots grid", heights="basis_values"),
    "shape": _make_record(FeatureBasis, "column knots marks_missing_level", heights="node_values"),
    "shapes": _make_record(AdditiveTerm, "name schema", shapes="bases"),
    "pairs": _make_record(ProductTerm, "name factors pairs means", multiplier="multipliers"),
    "additive model": _make_record(
        AdditiveModel,
        "statistics design prior formula covariance duplicates support",
        outcome="family",
        layout="parameterization",
    ),
    "groups": _make_record(RandomEffectTerm, "schema columns keys effects centres numeric_levels", units="scales"),
    "regression": _make_record(
        RegressionModel, "statistics design prior formula", outcome="family", layout="parameterization"
    ),
    "ordinal regression": _make_record(
        OrdinalModel, "statistics design prior formula", outcome="family", layout="parameterization"
    ),
    "ordinal outcome": _make_record(LogitCumulativeFamily, "n_classes ranks is_empty", anchor="centring_weights"),
    "cumulative family": _make_record(CumulativeFamily, "n_classes ranks is_empty centring_weights link"),
    "bernoulli family": _make_record(BernoulliFamily, "n_classes link direction"),
    **{f"{name} link": _make_record(type(link), "") for name, link in LINKS.items()},
    "binary outcome": _make_record(LogitBernoulliFamily, "n_classes"),
    "softmax outcome": _make_record(CategoricalFamily, "n_classes"),
    "prior": _make_record(JointPrior, "name coupling cut_points", own="normal_prior", blocks="components"),
    "cut point prior": _make_record(
        CutPointPrior, "distributions increment_matrix increment_columns intercept_loadings replaced_prior"
    ),
    "coupling": _make_record(Coupling, "sources targets values size offset"),
    "normal prior": _make_record(fixed.NormalPrior, "columns scale mean"),
    "student_t prior": _make_record(
        fixed.StudentTPrior, "columns scale mean name subject factor scale_text is_explicit", degrees="dof"
    ),
    "laplace prior": _make_record(fixed.LaplacePrior, "columns scale"),
    "learn prior": _make_record(hierarchical.SharedScalePrior, _SHARED_SCALE, degrees="dof"),
    "group effect prior": _make_record(
        RandomEffectPrior, f"{_SHARED_SCALE} correlation_hyperprior", leaders="correlated_with", degrees="dof"
    ),
    "horseshoe prior": _make_record(
        horseshoe.HorseshoePrior, "columns scale global_scale global_hyperprior slab_hyperprior"
    ),
    "half-normal hyperprior": _make_record(hyperpriors.HalfNormal, "scale"),
    "half-student-t hyperprior": _make_record(hyperpriors.HalfStudentT, "scale dof"),
    "half-cauchy hyperprior": _make_record(hyperpriors.HalfCauchy, "scale"),
    "gamma hyperprior": _make_record(hyperpriors.Gamma, "scale shape"),
    "exponential hyperprior": _make_record(hyperpriors.Exponential, "scale"),
    "rayleigh hyperprior": _make_record(hyperpriors.Rayleigh, "scale"),
    "lkj hyperprior": _make_record(hyperpriors.LKJ, "size eta"),
    "shares": _make_record(ClassPrior, "counts fixed"),
    "centring": _make_record(EstimatedHyperparameters, "location variance_strength", standouts="unshrunk_features"),
    "lkj discriminant": _make_record(
        DiscriminantModel, "statistics", shares="class_prior", filled="expected_statistics"
    ),
    "discriminant": _make_record(
        ConjugateDiscriminantModel,
        "statistics strengths target imputations",
        shares="class_prior",
        centring="estimated",
        filled="expected_statistics",
    ),
    "sums": _make_record(GaussianStatistics, "counts means scatter"),
    "naive Bayes": _make_record(
        NaiveBayesModel, "statistics strengths distributions pseudo_count", shares="class_prior", centring="estimated"
    ),
    "contingency": _make_record(
        ContingencyTableModel, "statistics", shares="class_prior", sampling="has_sampling_weights"
    ),
    "neighbourhood": _make_record(NeighbourIndex, "points counts", most_per_k="max_points_per_neighbour"),
    "knn": _make_record(
        KNNModel,
        "statistics log_mass left_out_weight",
        multiplier="inverse_scale",
        neighbourhood="index",
        ks="k_values",
        betas="beta_grid",
        best="mode",
        origin="shift",
    ),
    "linear probability": _make_record(LinearProbabilityModel, "statistics design", spent="effective_dof"),
    "fingerprint": _make_record(Fingerprint, "checksum packed_bits duplicate_rate"),
    "member": _make_record(members.Member, "name estimator class_indices input_schema integer_columns"),
    "recalibration": _make_record(recalibration.RecalibrationModel, "statistics members has_slope"),
    "conformal": _make_record(conformal.ConformalModel, "statistics members coverage log_thresholds"),
    "stacking": _make_record(stacking.StackingModel, "statistics members weights"),
}
RECORDS["wrapper fit"] = RECORDS["sampled fit"]._replace(build=members.WrapperFit)
RECORDS["input rows"] = _make_record(inputs.InputRows, "new_levels loo_estimates", **RECORDS["rows"].attributes)


def build(kind: str, /, **content: Any) -> Any:
    """Make the object that a record of this kind stands for."""
    record = RECORDS[kind]
    return record.build(**{record.attributes[key]: value for key, value in content.items()})
