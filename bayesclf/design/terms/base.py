"""The base classes of a design's terms."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, override

import numpy as np

from ...data.encoded import EncodedData
from ...priors.base import CoefficientPrior
from ...priors.defaults import PriorContext
from ...utils.arrays import Array
from ..formula.expressions import Expression


class OriginalScale(NamedTuple):
    """A term's coefficients, converted to features that are neither centred nor scaled."""

    coefficients: Any  # (..., reported name)
    intercept_shift: Any = 0  # what the term adds to the intercept
    linear_shift: Any = 0  # what it adds to the reported coefficients of the linear term


class Term(ABC):
    """Consecutive columns of a regression's design matrix, with their names and the meaning of their coefficients.

    The columns are centred and scaled, so that priors do not depend on the units of the features. By default a term
    is a basis expansion, whose coefficients `summary` does not report. To add a function to formulas, subclass
    `TransformTerm`, which implements all of this interface.

    Attributes
    ----------
    name : str
        The name of the term as a whole.
    degree : int, default 1
        2 if each column is the product of two columns of the linear term.
    is_indexed : bool, default False
        Whether the columns are stored as level indices. Such terms come last in a design.
    is_penalised : bool, default False
        Whether the term has a hierarchical prior with a separate scale, and so has no maximum-likelihood fit.
    uses_model_frame : bool, default True
        Whether, under a formula, the term is built from the model frame rather than from the columns of `X`.

    Examples
    --------
    >>> import bayesclf as bc
    >>> issubclass(bc.TransformTerm, bc.Term)
    True
    """

    name: str
    degree: ClassVar[int] = 1
    is_indexed: ClassVar[bool] = False
    is_penalised: ClassVar[bool] = False
    uses_model_frame: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.inverse_scales)

    @property
    def column_names(self) -> list[str]:
        """The name of each column: by default the term's name, a number and any `column_sources`."""
        suffixes = (f" ({':'.join(map(str, names))})" if names else "" for names in self.column_sources)
        return [f"{self.name} {number}{suffix}" for number, suffix in enumerate(suffixes, start=1)]

    @property
    @abstractmethod
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        """For each column, the features that it is a function of."""

    @property
    def reported_names(self) -> list[str]:
        """The names of the coefficients that `to_original_scale` returns and `summary` reports."""
        return []

    @property
    def expressions(self) -> list[Expression]:
        """The formula expressions that the term evaluates on the columns of `X`, outside the model frame."""
        return []

    @cached_property
    def inverse_scales(self) -> Array:
        """The change in each column per original unit; 0 for a constant column."""
        return np.ones(len(self.column_names))

    @abstractmethod
    def build_matrix(self, rows: EncodedData) -> Array:
        """Evaluate the columns.

        Parameters
        ----------
        rows : EncodedData
            Encoded features without missing values.

        Returns
        -------
        ndarray of shape (n_rows, len(self))
        """

    def fill_matrix(self, rows: EncodedData, out: Array) -> None:
        """Write `build_matrix(rows)` into `out`. A subclass may override this to avoid the copy."""
        out[:] = self.build_matrix(rows)

    def to_original_scale(self, coefficients: Any) -> OriginalScale:
        """Convert the coefficients of the columns to those of `reported_names`.

        Parameters
        ----------
        coefficients : ndarray or PyTensor variable of shape (..., len(self))

        Returns
        -------
        OriginalScale
            The reported coefficients, and what undoing the centring adds to the intercept and to the linear term.
        """
        return OriginalScale(coefficients[..., :0])

    def build_default_priors(self, columns: Array, context: PriorContext) -> Sequence[CoefficientPrior]:
        """Return the priors that belong to this term alone.

        Parameters
        ----------
        columns : ndarray of int
            The term's indices in the design matrix, except any that `priors` or `exposure` already gives a prior.
        context : PriorContext
            The estimator's choice of prior, and the number of classes.

        Returns
        -------
        sequence of CoefficientPrior
            By default none. A column that is left without a prior shares that of the linear term.
        """
        return []

    def compute_weak_scale_factors(self, collinearity_factors: Array) -> Array:
        """Return each column's multiple of the scale of `prior="weak"`, given its adjustment for collinearity."""
        return collinearity_factors


class IndexedTerm(Term):
    """A term with a column for each of many groups, of which only a few are non-zero in any row."""

    is_indexed = True

    @abstractmethod
    def build_entries(self, rows: EncodedData) -> tuple[Array, Array]:
        """Return the `(row, entry)` indices of the non-zero columns within this term, and the values there."""

    @property
    def has_slopes(self) -> bool:
        """Whether any value of `build_entries` can differ from 1."""
        return False

    @abstractmethod
    def iterate_effects(self, coefficients: Array) -> Iterator[tuple[str, Array, list[Hashable]]]:
        """Yield each effect's name, `(..., group)` values in original units, and group labels."""

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        matrix = np.zeros((len(rows), len(self)))
        np.put_along_axis(matrix, *self.build_entries(rows), axis=1)
        return matrix
