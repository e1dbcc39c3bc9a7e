"""The columns of a sparse matrix: their names in a pipeline, and changes to their values."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..data.sparse import convert_to_sparse
from ..data.table import is_document_list
from ..estimators.base import Classifier
from ..evaluation.wrappers import apply_transformers, has_vectoriser, list_output_names, unwrap_classifier
from ..models.base import Model
from ..models.glm.model import RegressionModel


def unwrap_named_classifier(classifier: Any, *, sparse_only: bool = False) -> Classifier:
    """Return `unwrap_classifier(classifier)`, with the names that a pipeline gives the columns of a sparse matrix.

    Unless `sparse_only`, that includes a matrix that was fitted as an array. The report names only the columns of a
    sparse fit, for which it withholds rare words.
    """
    estimator = unwrap_classifier(classifier)
    fit, schema = estimator.fit_, estimator.fit_.schema
    has_sparse_input = estimator.state_.statistics.schema.is_sparse or has_vectoriser(classifier)
    is_named = schema.is_sparse or (has_sparse_input and not sparse_only and not _has_derived_terms(fit.model))
    names = list_output_names(classifier) if is_named and not schema.has_names else ()
    if len(set(names)) != len(schema.names) or schema.levels:
        return estimator
    model = replace(fit.model, statistics=replace(fit.model.statistics, schema=replace(schema, names=names)))
    if isinstance(model, RegressionModel):
        linear_term = replace(model.design.linear_term, statistics=model.statistics)
        model = replace(model, design=replace(model.design, terms=(linear_term, *model.design.terms[1:])))
    return estimator.copy_with_fit(replace(fit, model=model))


def _has_derived_terms(model: Model) -> bool:
    """Return whether `model` has a formula, products or curves, whose terms store the names of their columns."""
    if not isinstance(model, RegressionModel):
        return False
    return model.design.frame is not None or any(any(term.column_sources) for term in model.design.terms[1:])


def vectorise_documents(classifier: Any, X: Any, *, sparse_only: bool = False) -> tuple[Any, Any]:
    """Return the last step of a pipeline and its input if `X` is a list of documents, or else both as given."""
    if not is_document_list(X):
        return classifier, X
    return unwrap_named_classifier(classifier, sparse_only=sparse_only), apply_transformers(classifier, X)


def replace_sparse_column(X: Any, index: int, value: float) -> sparse.csr_array:
    """Return a copy of the sparse matrix `X` whose column `index` is `value` in every row."""
    matrix = convert_to_sparse(X)
    matrix.data[matrix.indices == index] = 0
    row_count = matrix.shape[0]
    entries = np.full(row_count, value, dtype=float), np.full(row_count, index), np.arange(row_count + 1)
    return matrix + sparse.csr_array(entries, matrix.shape)
