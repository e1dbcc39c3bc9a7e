"""Checks that detect parsing and data-entry errors in string values and column names.

`subject` is the start of the error message, such as "Column 'age'" or "y".
"""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from decimal import Decimal

from ..exceptions import DROP_COLUMN, DataError
from ..utils.formatting import format_values
from .dates import find_date_strings, infer_date_formats

_DIGITS = r"[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?"
_CURRENCY = r"([$€£¥₹]|R\$|USD|EUR|GBP|CHF)?"
_FORMATTED_NUMBER = re.compile(rf"\(?[-+\u2212]?\s*{_CURRENCY}\s*[-+\u2212]?{_DIGITS}\s*(%|{_CURRENCY})[-)]?")
_NUMBER_WITH_UNIT = re.compile(rf"[-+]?{_DIGITS}\s*(?P<unit>[^\d\s]{{1,8}})")
_MISSING_MARKER = re.compile(r"\W*(n\W?[ad]|nan|null|nil|missing|unk(nown)?|not .*|no data|error|tb[ad]|#.*|x+)?\W*")
_DECIMAL_LITERAL = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]\d{2,3})?")  # as Python and R print a number
_INVISIBLE_CHARACTER = re.compile("[\x00\u00ad\u200b\ufeff]")

# The thresholds are empirical: each trades errors on valid categorical columns against undetected parsing errors.
_MAX_NUMBER_LENGTH = 40  # characters; also bounds the time of matching the patterns
_MAX_COUNT_LEVELS = 12  # of a column such as "0", "1", "2", "3+"
_MAX_UNIT_LEVELS = 10  # of a column such as "5 mg", "10 mg"
_IDENTIFIER_FRACTION = 0.9  # distinct values per row
_MAX_LISTED_REPLACEMENTS = 6  # a longer `.replace({...})` is unreadable, so the fix normalises the column instead

TO_NUMERIC_FIX = ".pipe(pd.to_numeric, errors='coerce')"
_CATEGORY_HINT = "If the values are categories, give the column the category dtype."


def normalise_string(string: str) -> str:
    """Remove differences of case, white space, Unicode form and a trailing full stop.

    Examples
    --------
    >>> normalise_string(" New  York") == normalise_string("new york")
    True
    """
    visible = _INVISIBLE_CHARACTER.sub("", unicodedata.normalize("NFKC", string))
    return " ".join(visible.casefold().split()).removesuffix(".")


def check_consistent_spelling(subject: str, levels: Sequence[Hashable]) -> None:
    """Raise `DataError` if two of `levels` are equal after `normalise_string`."""
    canonical: dict[str, str] = {}  # the shortest spelling of each normalised string
    replacements = {
        string: canonical[normalise_string(string)]
        for string in sorted((level for level in levels if isinstance(level, str)), key=len)
        if canonical.setdefault(normalise_string(string), string) != string
    }
    if replacements:
        variant = next(iter(replacements))
        raise DataError(
            f"{subject} has {replacements[variant]!r} and {variant!r}, which differ only in case, space, encoding or "
            f"a full stop. Use one spelling for each level. {_CATEGORY_HINT}",
            f".replace({replacements!r})"
            if len(replacements) <= _MAX_LISTED_REPLACEMENTS
            else ".str.normalize('NFKC').str.casefold().str.split().str.join(' ').str.removesuffix('.')",
        )


def find_misspelled_levels(new_levels: Sequence[Hashable], known_levels: Sequence[Hashable]) -> list[Hashable]:
    """Return the `new_levels` that are variants of `known_levels`, or are strings among numbers, or the reverse."""
    known_keys = {_normalise_identifier(level) for level in known_levels if isinstance(level, str)}
    expects_strings = isinstance(known_levels[0], str)
    return [
        level
        for level in new_levels
        if isinstance(level, str) != expects_strings or _normalise_identifier(str(level)) in known_keys
    ]


def _normalise_identifier(identifier: str) -> str | Decimal:
    """Apply `normalise_string`, and map "1", "01", "1.0" and "1e+00" to the same number."""
    normalised = normalise_string(identifier)
    return Decimal(normalised) if _DECIMAL_LITERAL.fullmatch(normalised) else normalised


def check_categorical_strings(subject: str, levels: Sequence[Hashable], *, allow_digits: bool = False) -> None:
    """Raise `DataError` if at least half of the strings in `levels` are dates, or at least half are numbers.

    With `allow_digits`, strings that are all numbers are accepted, as for class labels.
    """
    strings = [level for level in levels if isinstance(level, str)]
    candidates = [string for string in strings if len(string) <= _MAX_NUMBER_LENGTH]
    dates = find_date_strings(candidates)
    if dates and 2 * len(dates) >= len(strings):
        date_format, *alternatives = infer_date_formats(dates) or ["mixed"]
        ambiguity = f", and check whether the format is {date_format} or {alternatives[0]}" if alternatives else ""
        raise DataError(
            f"{subject} contains dates as text, such as {dates[0]!r}. Convert them with pd.to_datetime{ambiguity}. "
            f"{_CATEGORY_HINT}",
            f".pipe(pd.to_datetime, format={date_format!r}, "
            f"errors={'coerce' if len(dates) < len(strings) else 'raise'!r})",
        )
    numbers = {string for string in candidates if _FORMATTED_NUMBER.fullmatch(string.strip())}
    if not numbers and len(strings) > _MAX_UNIT_LEVELS:
        units = {
            string: match["unit"] for string in candidates if (match := _NUMBER_WITH_UNIT.fullmatch(string.strip()))
        }
        numbers = set(units) if len(set(units.values())) == 1 else numbers
    non_numeric = [string for string in strings if string not in numbers]
    is_mostly_numeric = numbers and 2 * len(numbers) >= len(strings)
    if is_mostly_numeric and (non_numeric or not allow_digits) and not _is_count_scale(numbers, non_numeric):
        raise _make_numeric_strings_error(subject, sorted(numbers), non_numeric)


def _is_count_scale(numbers: set[str], non_numeric: list[str]) -> bool:
    """Return whether the levels are a few small counts with named levels, as in 0, 1, 2, 3+ or 4, 6, 8, rotary."""
    return (
        0 < len(non_numeric) <= _MAX_COUNT_LEVELS - len(numbers)
        and all(re.fullmatch(r"\d{1,3}", number.strip()) for number in numbers)
        and not any(_MISSING_MARKER.fullmatch(normalise_string(string)) for string in non_numeric)
    )


def _make_numeric_strings_error(subject: str, numbers: list[str], non_numeric: list[str]) -> DataError:
    """Return the error for numbers that are stored as strings, with the method calls that parse them."""
    formatted = [number for number in numbers if not re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", number)]
    fix = "" if "".join(numbers).isascii() else ".str.normalize('NFKC')"
    if any(re.search(r"[(−]|-$", number) for number in formatted):  # negative, as "(3)", "−3" or "3-"
        fix += r".str.replace(r'^(\d.*)-$|[(−]', r'-\1', regex=True)"
    if any(re.search(r",(\d\d?|\d{4,})\D*$", number) for number in formatted):  # a decimal comma
        fix += r".str.replace(r'[^-\d,]', '', regex=True).str.replace(',', '.')"
    elif formatted:
        fix += r".str.replace(r'[^-\d.]', '', regex=True)"
    if non_numeric:
        return DataError(
            f"{subject} contains numbers as text, because of {format_values(non_numeric, 3)}. Correct those values, "
            f"or declare markers of missing values with pd.read_csv(..., na_values=[...]). {_CATEGORY_HINT}",
            fix + TO_NUMERIC_FIX,
        )
    if all(re.fullmatch(r"[0-9]", number) for number in numbers):
        return DataError(
            f"{subject} contains numbers as text, such as {format_values(numbers, 3)}. If they are codes of levels, "
            "give the column the category dtype. If they are quantities, convert it with pd.to_numeric.",
            ".astype('category')",
        )
    return DataError(
        f"{subject} contains numbers as text, such as {format_values(formatted or numbers, 3)}. Read the file with "
        f"pd.read_csv(..., decimal=..., thousands=...), or remove any symbols and convert. {_CATEGORY_HINT}",
        fix + ".pipe(pd.to_numeric)",
    )


def check_not_identifiers(subject: str, levels: Sequence[Hashable], row_count: float, min_row_count: int) -> None:
    """Raise `DataError` if there are at least `min_row_count` rows, and nearly as many `levels` as rows."""
    if row_count >= min_row_count and len(levels) >= _IDENTIFIER_FRACTION * row_count:
        raise DataError(
            f"{subject} appears to contain identifiers: it has {len(levels):,} distinct values in {row_count:,.0f} "
            f"rows, such as {levels[0]!r}. Identifiers do not generalise to new rows, so drop the column. "
            f"{_CATEGORY_HINT}",
            DROP_COLUMN,
        )


def check_parsed_header(names: Sequence[Hashable], index_level_count: int = 1) -> None:
    """Raise `DataError` if the column `names` or the unnamed index levels show that `pd.read_csv` misparsed a file."""
    strings = [name for name in names if isinstance(name, str)]
    if len(names) == 1 and strings and (match := re.search(r"[;\t|]|^sep=", strings[0])):
        separator = strings[0].removeprefix("sep=") or "," if match[0] == "sep=" else match[0]
        raise DataError(
            f"The only column is named {strings[0][:80]!r}, so the file was parsed with the wrong separator. "
            f"Read it with pd.read_csv(..., sep={separator!r}), skipping any line above the header."
        )
    if index_level_count > 1:
        raise DataError(
            f"The only column is named {format_values(names)} and the others were parsed as the index, which happens "
            "if a title row precedes the header. Read the file with pd.read_csv(..., skiprows=...)."
        )
    if unnamed := [name for name in strings if re.fullmatch(r"Unnamed: \d+", name)]:
        raise DataError(
            f"X has columns without a header: {format_values(unnamed)}. Use pd.read_csv(..., skiprows=...) if title "
            "rows precede the header, or index_col=0 if the first column numbers the rows. "
            "Otherwise drop or rename them.",
            DROP_COLUMN if unnamed == ["Unnamed: 0"] else None,
        )
