"""Exceptions and warnings that users can catch or filter."""

import sys
import warnings

from sklearn import exceptions

# Values of `DataError.suggested_fix` that are not method calls.
DROP_COLUMN, DROP_ROWS = "drop the column", "drop the rows in which it is missing"


class DataError(ValueError):
    """The input data are invalid or ambiguous. The message names the cause and the fix.

    Parameters
    ----------
    message : str
        The error message.
    suggested_fix : str, optional
        For an error in one column: the method calls that correct the column, `DROP_COLUMN` or `DROP_ROWS`.
    """

    def __init__(self, message: str, suggested_fix: str | None = None) -> None:
        super().__init__(message)
        self.suggested_fix = suggested_fix


class LimitError(DataError):
    """The input exceeds one of the limits in `bayesclf.limits`."""


class StorageError(ValueError):
    """A classifier cannot be written to, or read from, a file."""


class UnavailableError(ValueError, AttributeError):
    """The fit does not provide the requested result. The message names the parameter value that does."""


class ConvergenceWarning(exceptions.ConvergenceWarning):
    """A sampler, an approximation or an optimiser failed its convergence checks."""


class ReliabilityWarning(UserWarning):
    """An estimate is undefined, biased, or more uncertain than its interval shows."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    frame, stack_level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("bayesclf", "functools")):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, category, stacklevel=stack_level)
