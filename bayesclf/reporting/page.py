"""The `report` function, which evaluates a classifier and renders the sections into one HTML page."""

import base64
import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..charts import style
from ..data.dask import is_dask
from ..data.encoded import EncodedData
from ..data.labels import Labels
from ..estimators.base import Classifier
from ..evaluation.evaluate import evaluate
from ..evaluation.evaluation_data import TRAINING_SUBSET_FRACTION
from ..evaluation.predictions import (
    encode_labelled_rows,
    estimate_training_fraction,
    get_class_labels,
    read_labelled_rows,
)
from ..evaluation.results.subgroups import Subgroups
from ..evaluation.sampling_input import read_sampling
from ..evaluation.wrappers import get_progress_setting, replace_final_estimator, unwrap_classifier
from ..exceptions import DataError, UnavailableError
from ..families.bernoulli import BernoulliFamily
from ..inspection.sparse_input import unwrap_named_classifier
from ..models.glm.model import RegressionModel
from ..storage.atomic_write import write_atomically
from ..utils.formatting import format_html_table
from ..utils.progress import with_progress
from . import privacy, sections, text
from .data_summary import tabulate_data
from .sections import Section

_MAX_TABLE_ROWS = 300  # empirical: trades completeness against the length of the page
_SAMPLING_DEFAULTS = {"design": None, "sample_weight": None, "weights": "auto", "groups": None}  # as in `evaluate`
_DEFAULT_FOLD_COUNT = 5  # scikit-learn's default
_MIN_ROWS_TO_MATCH_LABELS = 50  # so that other rows are very unlikely to have the same sequence of labels


@with_progress("Reporting", get_progress_setting)
def report(
    classifier: Any, X: Any, y: Any, path: str | os.PathLike[str], *, title: str = "Classifier report", **settings: Any
) -> Any:
    """Write a self-contained HTML report about a fitted classifier, and return its evaluation.

    The page shows discrimination, calibration, effects, a summary of the data, a methods paragraph and diagnostics. It
    contains no script and no row of the data, and withholds names and estimates that describe fewer than five rows.

    Parameters
    ----------
    classifier : estimator
        A fitted bayesclf classifier, or a pipeline that ends in one.
    X : DataFrame or array-like of shape (n_rows, n_columns)
        Test rows, or the training rows. Training rows are cross-validated, by default in five folds.
    y : array-like of shape (n_rows,)
        The labels of the rows.
    path : str or path-like
        The file to write. An existing file is replaced.
    title : str, default="Classifier report"
        The title of the page.
    **settings
        Keyword arguments of `evaluate`, such as `prob`, `threshold`, `positive`, `cv`, `design`, `groups`
        and `by`.

    Returns
    -------
    evaluation
        The result of `evaluate` that the page shows.

    Raises
    ------
    DataError
        If `cv` is given with rows other than the training rows, or if `evaluate` rejects the input.
    UnavailableError
        If `positive` is not the positive class of a fit with an asymmetric link.

    Examples
    --------
    >>> import bayesclf as bc
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> result = bc.report(bc.LDA().fit(X, y), X, y, "report.html", title="Breast cancer")  # doctest: +SKIP
    """
    if isinstance(cv := settings.get("cv"), str):
        raise UnavailableError(f"report needs held-out predictions for its curves, which cv={cv!r} lacks. Use cv=10.")
    estimator = unwrap_classifier(classifier)
    X_labelled = labels = rows = None
    if not is_dask(X):
        keywords: dict[str, Any] = {name: settings.get(name, default) for name, default in _SAMPLING_DEFAULTS.items()}
        remaining_X, sampling = read_sampling([classifier], X, y, **keywords)
        features = sampling.select_features(classifier, remaining_X)
        X_labelled, labels = read_labelled_rows(features, y, sampling.sample_weight, sampling.weight_type)
        rows = encode_labelled_rows(classifier, X_labelled, labels) if len(labels.codes) else None
    evaluation = None
    if (
        rows is not None
        and labels is not None
        and (fold_count := _choose_fold_count(classifier, sampling.groups, rows, labels, settings))
    ):
        with suppress(DataError):  # a fold cannot be fitted, so the page reports in-sample metrics, and says so
            evaluation = evaluate(classifier, X, y, **dict[str, Any](settings, cv=fold_count))
    if evaluation is None:
        evaluation = evaluate(classifier, X, y, **settings)
    result = evaluation.overall if isinstance(evaluation, Subgroups) else evaluation
    if estimator.fit_.schema.event_caption:  # report the estimates for the event that was evaluated
        class_labels = estimator.classes_ if labels is None else get_class_labels(estimator, labels)
        event = estimator.classes_.tolist()[class_labels.tolist().index(result.positive)]
        if event != estimator.positive_:
            _check_symmetric_link(estimator, event)
            estimator = estimator.copy_with_fit(estimator.fit_.with_event(event))
            classifier = replace_final_estimator(classifier, estimator)

    estimator = unwrap_named_classifier(classifier, sparse_only=True)
    fit, summary, prob = estimator.fit_, estimator.fit_.summary(result.prob), result.prob
    is_training = result.data.folds is not None or result.data.training_fraction == 1
    counter = privacy.build_row_counter(fit, rows, is_training=is_training)
    is_withheld = privacy.mark_withheld_estimates(estimator, counter)
    withheld_terms = summary.index[is_withheld].unique("term")
    effects = Section() if labels is None else sections.build_effects(classifier, counter, X_labelled, labels, prob)
    page = _render_page(
        {
            "key_metrics": sections.build_key_metrics(result),
            "calibration": sections.build_calibration(result),
            "subgroups": sections.build_subgroups(evaluation),
            "effects": Section(plots=effects.plots),
            "coefficients": sections.build_coefficients(estimator, counter, summary, is_withheld, prob),
            "joint_tests": sections.build_joint_tests(estimator, is_withheld),
            "terms": sections.build_term_plots(estimator, counter, prob),
            "data": Section(tabulate_data(estimator, rows, result)),
            "metrics": sections.build_metrics(result),
            "estimates": sections.build_estimates(fit, counter, summary, is_withheld, effects.tables),
        },
        title=title,
        result=result,
        task=text.describe_task(estimator, y, result),
        performance=text.describe_performance(result),
        selection=text.describe_selection(estimator),
        has_converged=estimator.converged_,
        convergence=privacy.redact_terms(text.describe_convergence(fit), withheld_terms),
        prior_sensitivity=text.describe_prior_sensitivity(estimator, is_withheld),
        methods=privacy.redact_terms(text.describe_methods(classifier, result), withheld_terms),
        withheld_count=int(is_withheld.sum()),
        min_rows=privacy.MIN_ROWS,
        max_effect_rows=sections.MAX_EFFECT_ROWS,
    )
    write_atomically(path, page.encode(errors="xmlcharrefreplace"))
    return evaluation


def _check_symmetric_link(estimator: Classifier, event: Any) -> None:
    """Raise `UnavailableError` unless the coefficients for `event` are minus those for the fit's positive class."""
    model = estimator.fit_.model
    family = model.family if isinstance(model, RegressionModel) else None
    if isinstance(family, BernoulliFamily) and not family.link.is_symmetric:
        raise UnavailableError(
            f"link={family.link.name!r} is asymmetric, so a fit with positive={estimator.positive_!r} has no "
            f"coefficients for positive={event!r}. Omit positive from report(), or refit with positive={event!r}."
        )


def _choose_fold_count(
    classifier: Any, groups: Any, rows: EncodedData, labels: Labels, settings: dict[str, Any]
) -> int:
    """Return the number of folds for `rows` if they are training rows and `settings` has no `cv`, and otherwise 0.

    Raise `DataError` if `cv` is given for other rows, since the page would then describe two different models.
    """
    estimator, has_cv = unwrap_classifier(classifier), settings.get("cv") is not None
    training = estimator.fit_.rows
    is_training = estimate_training_fraction(estimator, rows) > TRAINING_SUBSET_FRACTION
    if has_cv and estimator is not classifier and training is not None and len(rows) >= _MIN_ROWS_TO_MATCH_LABELS:
        is_training |= np.array_equal(training.labels, rows.labels)  # `fit_transform` may differ from `transform`
    if has_cv and not is_training:
        raise DataError(
            "With cv, the report would show this fit's estimates beside the performance of fits to other rows. Pass "
            "the rows and weights that it was fitted to, or omit cv to use these as test rows."
        )
    if has_cv or not is_training or settings.get("uncertainty", "test") != "test":
        return 0
    if groups is not None:
        used_groups = np.asarray(groups)[slice(None) if labels.row_indices is None else labels.row_indices]
        return min(_DEFAULT_FOLD_COUNT, len(set(used_groups.tolist())))
    class_sizes = np.bincount(labels.codes, labels.weight if estimator.weighting_.reading == "counts" else None)
    return int(min(_DEFAULT_FOLD_COUNT, class_sizes.min()))


def _render_page(sections_by_name: dict[str, Section], **variables: Any) -> str:
    """Fill in the template, which escapes `variables` and every caption."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"html_table": format_html_table, "png": _render_png}
    template = environment.get_template("page.html.jinja")
    return template.render(variables, sections=sections_by_name, max_table_rows=_MAX_TABLE_ROWS)


def _render_png(plot: Callable[[], Any]) -> tuple[str, float]:
    """Call `plot` outside pyplot, and return its figure as a base64 PNG with its width in inches."""
    with style.disable_pyplot():
        figure = plot().figure
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode(), figure.get_figwidth()
