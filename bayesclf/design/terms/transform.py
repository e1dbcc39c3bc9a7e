"""Terms that users define, and the registry through which formulas call them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from ...data.encoded import EncodedData
from ...data.schema import Schema
from ...data.statistics import compute_variance_divisor
from ...exceptions import DataError
from ...utils.arrays import Array, safe_divide
from ..formula.expansion import TERM_CLASSES
from ..formula.expressions import Expression, evaluate_on_rows, list_expression_columns
from ..formula.variables import FUNCTION_USAGE
from .base import OriginalScale, Term


class TransformTerm(Term):
    """Base class of a user-defined term: one or more columns that are a function of numeric features.

    Implement `transform`, and `fit` if the function depends on the training data. Then make the class available to
    formulas with `register_term`. Each call in a formula creates one instance, without constructor arguments. Its
    columns are standardised, have the prior of a numeric feature, and are reported in their original units.

    A classifier with such a term can be pickled, but `save` raises `StorageError`, since its files contain no code.

    Examples
    --------
    >>> import numpy as np, pandas as pd, bayesclf as bc
    >>> @bc.register_term("above_median")
    ... class AboveMedian(bc.TransformTerm):
    ...     def fit(self, x):
    ...         self.median = np.median(x)
    ...
    ...     def transform(self, x):
    ...         return np.maximum(x - self.median, 0)
    >>> X = pd.DataFrame({"dose": range(8), "y": [0, 1, 0, 0, 1, 0, 1, 1]})
    >>> classifier = bc.LogisticRegression(formula="y ~ dose + above_median(dose)", inference="map").fit(X)
    >>> list(classifier.summary().index)
    ['intercept', 'dose', 'above_median(dose)']
    """

    uses_model_frame = False
    _schema: Schema
    _expressions: list[Expression]
    _means: Array

    def fit(self, *arguments: Array) -> None:
        """Estimate any parameters of `transform`, and store them as attributes. By default there are none.

        Parameters
        ----------
        *arguments : ndarray of shape (n_rows,)
            Each argument of the call in the formula, in the training rows where none of them is missing.
        """

    @abstractmethod
    def transform(self, *arguments: Array) -> ArrayLike:
        """Compute the term's columns. Each row of the result must depend only on that row of the arguments.

        Parameters
        ----------
        *arguments : ndarray of shape (n_rows,)
            Each argument of the call in the formula, with missing values imputed. A number is repeated in every row.

        Returns
        -------
        array-like of shape (n_rows,) or (n_rows, n_columns)
            Finite values. With any other shape or value, fitting or prediction raises `DataError`.
        """

    @classmethod
    def _from_call(cls, name: str, expressions: list[Expression], schema: Schema, rows: EncodedData) -> Self:
        """Fit the term for the call `name` with arguments `expressions`, and standardise it over `rows`."""
        term = cls()
        term.name, term._expressions, term._schema = name, expressions, schema
        rows = rows[~np.isnan(term._evaluate_arguments(rows)).any(0)]
        if not len(rows):
            raise DataError(f"{name} in formula is missing in every row. Remove it from the formula.")
        term.fit(*term._evaluate_arguments(rows))
        columns = term._compute_columns(rows)
        term._means = np.average(columns, axis=0, weights=rows.weights)
        variances = rows.weights @ (columns - term._means) ** 2 / compute_variance_divisor(rows.weights.sum())
        term.inverse_scales = safe_divide(np.ones(1), np.sqrt(variances) * (np.ptp(columns, axis=0) > 0))
        return term

    def _evaluate_arguments(self, rows: EncodedData) -> Array:
        """Return the `(argument, row)` values, as a copy that the subclass may modify."""
        return np.array([evaluate_on_rows(self.name, value, self._schema, rows) for value in self._expressions])

    def _compute_columns(self, rows: EncodedData) -> Array:
        """Return the validated `(row, column)` result of `transform`."""
        values = np.asarray(self.transform(*self._evaluate_arguments(rows)), dtype=float)
        if values.shape[:1] != (len(rows),) or values.ndim > 2 or not np.isfinite(values).all():
            raise DataError(
                f"{type(self).__name__}.transform must return finite values of shape ({len(rows)},) or ({len(rows)}, "
                f"n_columns). For {self.name} in formula, it returned shape {values.shape} with "
                f"{np.count_nonzero(~np.isfinite(values))} non-finite values."
            )
        return values[:, None] if values.ndim == 1 else values

    @property
    @override
    def expressions(self) -> list[Expression]:
        return self._expressions

    @property
    @override
    def column_names(self) -> list[str]:
        return [self.name] if len(self) == 1 else [f"{self.name}[{index + 1}]" for index in range(len(self))]

    @property
    @override
    def reported_names(self) -> list[str]:
        return self.column_names

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [tuple(column for value in self._expressions for column in list_expression_columns(value))] * len(self)

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        return (self._compute_columns(rows) - self._means) * self.inverse_scales

    @override
    def to_original_scale(self, coefficients: Any) -> OriginalScale:
        slopes = coefficients * self.inverse_scales
        return OriginalScale(slopes, -(slopes * self._means).sum(-1))


def register_term[T: type[TransformTerm]](name: str) -> Callable[[T], T]:
    """Return a class decorator that lets formulas call a `TransformTerm` as `name(x, ...)`.

    The call is a separate term of the formula, outside any interaction. Its arguments are numeric columns, numbers,
    or transforms such as `log(x)`. A formula can call nothing but the built-in functions and the registered terms.
    The registration lasts for the process, and registering `name` again replaces it.

    Parameters
    ----------
    name : str
        The function's name in formulas.

    Returns
    -------
    callable
        The decorator, which returns its class unchanged.

    Raises
    ------
    ValueError
        If `name` is not an identifier, or is the name of a built-in function.
    TypeError
        If the decorated class is not a subclass of `TransformTerm`.

    Examples
    --------
    >>> import numpy as np, bayesclf as bc
    >>> @bc.register_term("cycle")
    ... class Cycle(bc.TransformTerm):
    ...     def transform(self, time, period):
    ...         return np.c_[np.sin(2 * np.pi * time / period), np.cos(2 * np.pi * time / period)]
    >>> classifier = bc.LogisticRegression(formula="y ~ age + cycle(month, 12)")
    """
    if not (isinstance(name, str) and name.isidentifier()) or name in FUNCTION_USAGE.keys() - TERM_CLASSES.keys():
        raise ValueError(f"name={name!r} must be an identifier that is not a built-in function of formulas.")

    def register(term_class: T) -> T:
        if not (isinstance(term_class, type) and issubclass(term_class, TransformTerm)):
            raise TypeError(f"register_term needs a subclass of TransformTerm, and got {term_class!r}.")
        TERM_CLASSES[name] = term_class
        FUNCTION_USAGE[name] = f"+ {name}(...), as a separate term with the positional arguments of its transform"
        return term_class

    return register
