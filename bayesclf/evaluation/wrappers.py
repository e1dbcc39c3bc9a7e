"""Access to the classifier inside scikit-learn's pipelines, hyperparameter searches and frozen estimators."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ..estimators.base import Classifier
from ..exceptions import UnavailableError
from ..utils.progress import ProgressMode


def has_attributes(foreign_object: Any, *names: str) -> bool:
    """Test the interface of an estimator or splitter from another library, which need not have any base class."""
    return all(hasattr(foreign_object, name) for name in names)


def _is_search(estimator: Any) -> bool:
    """Recognise a search by its parameters: `BaseSearchCV` is private, and other libraries need not subclass it."""
    return has_attributes(estimator, "estimator", "scoring", "refit")


def _list_layers(estimator: Any) -> list[Any]:
    """Return the nested pipelines and searches, outermost first, followed by the estimator that predicts."""
    if isinstance(estimator, FrozenEstimator):
        return _list_layers(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [estimator, *_list_layers(estimator.steps[-1][1])]
    if _is_search(estimator):
        return [estimator, *_list_layers(getattr(estimator, "best_estimator_", estimator.estimator))]
    return [estimator]


def get_final_estimator(estimator: Any) -> Any:
    """Return the estimator that makes the predictions of a wrapper. It is fitted if the wrapper is."""
    return _list_layers(estimator)[-1]


def unwrap_classifier(estimator: Any) -> Classifier:
    """Return the final estimator, or raise `UnavailableError` if it is not a bayesclf classifier."""
    if not isinstance(final := get_final_estimator(estimator), Classifier):
        raise UnavailableError(f"{type(final).__name__} has no posterior. Use a bayesclf classifier here.")
    return final


def is_fitted_classifier(estimator: Any) -> bool:
    """Return whether `estimator` itself is a fitted bayesclf classifier."""
    return isinstance(estimator, Classifier) and estimator.__sklearn_is_fitted__()


def _list_preprocessing_steps(layer: Any, method: str) -> list[Any]:
    """Return a pipeline's non-final steps that have `method`. A sampler has only `fit`, and "passthrough" has none."""
    return [step for _, step in layer.steps[:-1] if has_attributes(step, method)] if isinstance(layer, Pipeline) else []


def has_transformers(estimator: Any) -> bool:
    """Return whether a wrapper changes `X` before its final estimator receives it."""
    return any(_list_preprocessing_steps(layer, "transform") for layer in _list_layers(estimator))


def apply_transformers(estimator: Any, X: Any) -> Any:
    """Return `X` as a fitted wrapper passes it to its final estimator."""
    for step in (step for layer in _list_layers(estimator) for step in _list_preprocessing_steps(layer, "transform")):
        X = step.transform(X)
    return X


def list_output_names(estimator: Any) -> tuple[str, ...]:
    """Return the names of the columns that a fitted wrapper passes to its final estimator, or () if unknown."""
    names = None
    for step in (step for layer in _list_layers(estimator) for step in _list_preprocessing_steps(layer, "transform")):
        names = step.get_feature_names_out(names) if has_attributes(step, "get_feature_names_out") else None
    return () if names is None else tuple(map(str, names))


def has_vectoriser(estimator: Any) -> bool:
    """Return whether a step of a fitted wrapper has a vocabulary, as `CountVectorizer` has."""
    steps = (step for layer in _list_layers(estimator) for step in _list_preprocessing_steps(layer, "transform"))
    return any(has_attributes(step, "vocabulary_") for step in steps)


def describe_preprocessing(estimator: Any) -> Iterator[str]:
    """Yield a one-line description of each preprocessing step and each search in a fitted wrapper."""
    for layer in _list_layers(estimator):
        steps = _list_preprocessing_steps(layer, "fit")
        yield from (" ".join(re.sub(r" at 0x\w+", "", repr(step)).split()) for step in steps)
        if _is_search(layer):
            yield f"{type(layer).__name__}, which chose {layer.best_params_}"


def replace_final_estimator(estimator: Any, replacement: Any) -> Any:
    """Return a shallow copy of a fitted wrapper that predicts with `replacement` as its final estimator."""
    for layer in map(copy.copy, reversed(_list_layers(estimator)[:-1])):
        if isinstance(layer, Pipeline):
            layer.steps = [*layer.steps[:-1], (layer.steps[-1][0], replacement)]
        else:
            layer.best_estimator_ = replacement
        replacement = layer
    return replacement


def get_estimator_to_fit(template: Any) -> Any:
    """Return the innermost estimator that `template.fit` would fit, in any meta-estimator with an `estimator`."""
    inner = template.steps[-1][1] if isinstance(template, Pipeline) else getattr(template, "estimator", None)
    return template if inner is None or isinstance(template, FrozenEstimator) else get_estimator_to_fit(inner)


def get_sample_weight_keyword(template: Any) -> str:
    """Return the keyword of `template.fit` that passes weights to the final step, without metadata routing."""
    if isinstance(template, Pipeline):
        return f"{template.steps[-1][0]}__{get_sample_weight_keyword(template.steps[-1][1])}"
    return get_sample_weight_keyword(template.estimator) if _is_search(template) else "sample_weight"


def get_progress_setting(classifier: Any) -> ProgressMode:
    """Return the `progress` parameter of a bayesclf classifier inside any wrappers, and otherwise "auto"."""
    estimator = get_estimator_to_fit(classifier)
    return estimator.progress if isinstance(estimator, Classifier) else "auto"
