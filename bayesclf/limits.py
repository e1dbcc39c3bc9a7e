"""Input sizes above which a call raises `LimitError` before it starts. Assign to them to change the limits."""

from .exceptions import LimitError

LEVELS = 10_000
"""Levels in one categorical column."""

CLASSES = 1_000
"""Distinct labels."""

EXPANDED_COLUMNS = 100_000
"""Columns after the expansion of levels, squares and products."""

SPARSE_COLUMNS = 2_000_000
"""Columns of a sparse table, to which `EXPANDED_COLUMNS` does not apply."""

DENSIFIED_CELLS = 2_000_000
"""Rows times columns up to which a wide sparse table is converted for a model that needs a dense one."""

FORMULA_LENGTH = 200_000
"""Characters in a formula."""

FORMULA_DEPTH = 40
"""Nested brackets, calls and products in a formula. A sum of any length is one level."""

INTERACTION_COLUMNS = 10_000
"""Columns of all the interactions in a formula."""

SMOOTH_CURVES = 60
"""Levels of `g` in `s(x, by=g)`, each of which adds up to 16 dense columns."""

GROUP_EFFECTS = 12
"""Intercepts and slopes in one group term, each pair of which has a correlation."""

ARRAY_BYTES = 4 * 10**9
"""One array that is larger than the input data: draws, a covariance, a design matrix."""

HOURS = 1.0
"""One fit, search or prediction, as estimated from the input size for two cores."""

LOG_LIKELIHOOD_CELLS = 50_000_000
"""Rows times draws up to which `idata_` includes the pointwise log-likelihood."""

PRIOR_CELLS = 5_000_000
"""Parameters times draws up to which a regression's `idata_` includes the `prior` group."""

CURVE_COLUMNS = 100
"""Columns up to which a `GAM`'s `idata_` includes its curves, which take up to 2 MB each."""


def check_count(subject: str, count: int, limit: int, hint: str, suggested_fix: str | None = None) -> None:
    """Raise `LimitError` if `count` exceeds `limit`. The message starts with `subject`, and ends with `hint`."""
    if count > limit:
        raise LimitError(f"{subject}: {count:,} exceeds the limit of {limit:,}. {hint}", suggested_fix)


def check_memory(subject: str, element_count: float, hint: str) -> None:
    """Raise `LimitError` if `element_count` float64 values exceed `ARRAY_BYTES`."""
    if 8 * element_count > ARRAY_BYTES:
        raise LimitError(
            f"{subject} would take {8 * element_count / 1e9:,.1f} GB, which exceeds the limit of "
            f"{ARRAY_BYTES / 1e9:g} GB (bayesclf.limits.ARRAY_BYTES). {hint}"
        )


def check_run_time(subject: str, nanoseconds: float, hint: str) -> None:
    """Raise `LimitError` if the estimated run time exceeds `HOURS`."""
    if (hours := nanoseconds / 3.6e12) > HOURS:
        raise LimitError(
            f"{subject} would take about {hours:,.1f} hours, which exceeds the limit of {HOURS:g} "
            f"(bayesclf.limits.HOURS). {hint}"
        )
