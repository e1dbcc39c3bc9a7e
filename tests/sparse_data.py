"""A small table that is wide and mostly zero."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse


def make_sparse_table(row_count=300, column_count=120, class_count=2, seed=0):
    """Return a CSR matrix whose first column is empty, and labels that cut a linear function of it at its quantiles."""
    rng = np.random.default_rng(seed)
    shape = row_count, column_count
    array = rng.uniform(0.5, 2, shape).round(2) * (rng.random(shape) < 5 / column_count)
    array[:, 0] = 0
    latent = array @ rng.normal(size=column_count) + rng.logistic(size=row_count)
    return sparse.csr_array(array), np.searchsorted(
        np.quantile(latent, np.arange(1, class_count) / class_count), latent
    )


def make_mixed_frame(class_count=2, column_count=120):
    """Return a DataFrame of sparse columns, a dense one far from zero, and two factors, with its labels."""
    X, y = make_sparse_table(column_count=column_count, class_count=class_count)
    rng = np.random.default_rng(1)
    return pd.DataFrame.sparse.from_spmatrix(X).add_prefix("w").assign(
        time=1e9 + y + rng.normal(size=len(y)),
        arm=rng.choice(list("abc"), len(y)),
        site=rng.choice(list("abcdefghijkl"), len(y)),
    ), y


def convert_to_dense_frame(frame):
    return frame.apply(lambda column: column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column)


def copy_with_dense_design(classifier):
    """Return the fitted regression with the same scales and coefficients, but with the dense code for every method."""
    fit, design = classifier.fit_, classifier.fit_.model.design
    statistics = replace(design.statistics, schema=replace(fit.schema, is_sparse=False))
    design = replace(design, terms=(replace(design.linear_term, statistics=statistics), *design.terms[1:]))
    rows = replace(fit.rows, numeric=fit.rows.numeric.toarray())
    model = replace(fit.model, statistics=statistics, design=design)
    return classifier.copy_with_fit(replace(fit, model=model, rows=rows))
