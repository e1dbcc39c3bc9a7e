"""Conversion of dates and durations to days, and detection of dates that are stored as strings."""

import re
import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..exceptions import DataError
from ..utils.arrays import Array

# The keys are results of `pandas.api.types.infer_dtype`, and NumPy's dtype kinds. The values are stored in files.
_TEMPORAL_TYPES = {
    **dict.fromkeys(("datetime64", "datetime", "date", "period", "M"), "dates"),
    **dict.fromkeys(("timedelta64", "timedelta", "time", "m"), "durations"),
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR, _MONTH_NUMBER = r"(1[6-9]|2[01])\d\d", r"(0[1-9]|1[0-2])"
_FULL_DATE = rf"\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}"
_YEAR_MONTH = (
    rf"{_YEAR}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]{_YEAR}|{_MONTH}[-/ ]('?\d\d|{_YEAR})|{_YEAR}[-/ ]{_MONTH}"
)
_DATE = re.compile(rf"({_FULL_DATE})([ T]\d{{1,2}}:\d\d.*)?|{_YEAR_MONTH}", re.IGNORECASE)
_YEAR_RANGE = re.compile(r"\d\d(\d\d)[-/](\d\d)")
# Common formats that `guess_datetime_format` does not return.
_FALLBACK_FORMATS = ("%b-%y", "%b %y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y", "%d%b%y", "%m/%Y")


def get_temporal_type(column: pd.Series, inferred_dtype: str) -> str | None:
    """Return "dates", "durations" or None for `column`. A time of day is the duration since midnight."""
    return _TEMPORAL_TYPES.get(inferred_dtype) or _TEMPORAL_TYPES.get(column.dtype.kind)


def detect_time_zone(name: Hashable, column: pd.Series) -> bool:
    """Return whether a non-empty column of dates is time zone-aware. Raise `DataError` if only some values are."""
    values = column.dropna() if column.dtype == object else column.dropna().iloc[:1]
    # `datetime.date` and `pandas.Period` have no `tzinfo`.
    examples = {getattr(value, "tzinfo", None) is not None: value for value in values}
    if len(examples) > 1:
        raise DataError(
            f"Column {name!r} mixes dates that have a time zone, such as {examples[True]}, with dates that have none, "
            f"such as {examples[False]}. Give every value its time zone with tz_localize."
        )
    return True in examples


def convert_to_days(column: pd.Series, inferred_dtype: str) -> Array:
    """Return durations in days, or dates in days since 1970-01-01 UTC. Missing values become NaN."""
    if get_temporal_type(column, inferred_dtype) == "durations":
        durations = column.astype("string") if inferred_dtype == "time" else column
        return pd.TimedeltaIndex(pd.to_timedelta(durations)).to_numpy() / np.timedelta64(1, "D")
    dates = pd.PeriodIndex(column).to_timestamp() if inferred_dtype == "period" else column
    utc_dates = pd.DatetimeIndex(pd.to_datetime(dates, utc=True)).tz_localize(None).to_numpy()
    return (utc_dates - np.datetime64(0, "D")) / np.timedelta64(1, "D")


def find_date_strings(strings: Sequence[str]) -> list[str]:
    """Return the `strings` that are dates or months, or none if all are year ranges such as "2009-10"."""
    year_ranges = map(_YEAR_RANGE.fullmatch, strings)
    if all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in year_ranges):
        return []
    return [string for string in strings if _DATE.fullmatch(string.strip())]


def infer_date_formats(dates: Sequence[str]) -> list[str]:
    """Return the `strptime` formats that parse all of `dates`. There are several if day and month are ambiguous."""
    starts_with_year = dates[0][:4].isdigit()
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(dates[0], dayfirst=day_first) for day_first in (False, not starts_with_year)]
    return [
        date_format
        for date_format in dict.fromkeys(filter(None, (*guesses, *_FALLBACK_FORMATS)))
        if pd.to_datetime(dates, format=date_format, errors="coerce", utc=True).notna().all()
    ]
