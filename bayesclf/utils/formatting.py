"""Formatting of numbers, lists and tables for messages, terminals and notebooks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd


def format_number(value: float) -> str:
    """Format a number with four significant digits or, from 1,000 to 1e12, as an integer.

    Examples
    --------
    >>> format_number(0.123456), format_number(12345.6)
    ('0.1235', '12,346')
    """
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def format_class_label(label: object) -> str:
    """Format a class label, without the decimal point of a float that is a whole number.

    Examples
    --------
    >>> format_class_label(1.0), format_class_label("1.0")
    ('1', '1.0')
    """
    return str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)


def format_feature_value(value: float, temporal_type: str | None) -> str:
    """Format a value of a numeric feature. If `temporal_type` is "dates", `value` counts days since 1970."""
    return str(np.datetime64(round(value), "D")) if temporal_type == "dates" else format_number(value)


def format_count(count: int, noun: str) -> str:
    """Format a count with the singular or plural of `noun`.

    Examples
    --------
    >>> format_count(1, "column"), format_count(1200, "column")
    ('1 column', '1,200 columns')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_values(values: Iterable[object], max_count: int = 5) -> str:
    """Format the first `max_count` values, and the number of the others.

    Examples
    --------
    >>> format_values("abcd", max_count=2)
    "'a', 'b' and 2 more"
    """
    items = list(values)
    text = ", ".join(repr(item)[:80] for item in items[:max_count])
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def format_html_table(table: pd.DataFrame) -> str:
    """Format a DataFrame as HTML, with all of its text escaped."""
    return table.to_html(float_format=format_number, border=0, escape=True)


class TableReprMixin(ABC):
    """Text and HTML representations of a result, as a heading, a table and notes."""

    @abstractmethod
    def _get_display(self) -> tuple[str, pd.DataFrame, list[str]]:
        """Return the heading, the table and the notes, as unescaped text."""

    def __repr__(self) -> str:
        heading, table, notes = self._get_display()
        return "\n".join([heading, table.to_string(float_format=format_number, max_rows=60, min_rows=12), *notes])

    def _repr_html_(self) -> str:
        heading, table, notes = self._get_display()
        body = table.to_html(float_format=format_number, border=0, max_rows=60)
        heading, *notes = (escape(text).replace("\n", "<br>") for text in (heading, *notes))
        paragraphs = "".join(f"<p><small>{note}</small></p>" for note in notes)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{body}{paragraphs}</div>'


class AnnotatedFrame(pd.DataFrame):
    """A DataFrame whose text and HTML representations end with one line for each item of `attrs`.

    Examples
    --------
    >>> annotate_frame(pd.DataFrame({"estimate": [0.123]}), {"weights": "counts"}).round(1)
       estimate
    0       0.1
    weights: counts
    """

    @property
    def _constructor(self) -> type["AnnotatedFrame"]:
        return AnnotatedFrame

    def _format_annotations(self) -> list[str]:
        return [f"{name}: {text}" for name, text in self.attrs.items()]

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self._format_annotations()])

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and table + "".join(f"<p><small>{escape(line)}</small></p>" for line in self._format_annotations())


def annotate_frame(frame: pd.DataFrame, annotations: dict[str, Any]) -> AnnotatedFrame:
    """Return `frame` with `annotations` as its `attrs`."""
    annotated = AnnotatedFrame(frame)
    annotated.attrs = annotations
    return annotated
