"""Write a table of text in Markdown, HTML or LaTeX, so that no character of the text is read as markup."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple

_MARKDOWN_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "\\`*_[]{}"} | {char: f"&#{ord(char)};" for char in "&>|~$^@"}
)
_MARKDOWN_LINK_OR_TAG = re.compile(r":(?=//)|<(?!\d)")  # no tag starts with a digit, so "<0.001" stays legible
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # at the start of a row, these would be arguments of the preceding \\
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class TextTable(NamedTuple):
    """Unescaped text. The first `label_count` columns are aligned left, and the others right."""

    header: list[str]
    rows: list[list[str]]
    label_count: int
    note: str

    def escape(self, escape_text: Callable[[str], str]) -> TextTable:
        """Return the table with each text on one line, and escaped by `escape_text`."""
        header, (note,), *rows = (
            [escape_text(" ".join(text.split())) for text in row] for row in (self.header, [self.note], *self.rows)
        )
        return TextTable(header, rows, self.label_count, note)

    def list_alignments(self, left: str, right: str) -> list[str]:
        """Return `left` or `right` for each column."""
        return [left] * self.label_count + [right] * (len(self.header) - self.label_count)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_LINK_OR_TAG.sub(lambda match: f"&#{ord(match[0])};", text.translate(_MARKDOWN_ESCAPES))


def _write_markdown(table: TextTable) -> str:
    table = table.escape(_escape_markdown)
    rows = [table.header, table.list_alignments(":--", "--:"), *table.rows]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", table.note])


def _write_html(table: TextTable) -> str:
    table = table.escape(html.escape)

    def write_row(tag: str, row: list[str]) -> str:
        cells = zip(table.list_alignments("left", "right"), row, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in cells) + "</tr>"

    head = f"<thead>{write_row('th', table.header)}</thead>"
    body = ["<tbody>", *(write_row("td", row) for row in table.rows), "</tbody>"]
    caption = f'<caption style="caption-side: bottom">{table.note}</caption>'
    return "\n".join(['<table class="tex2jax_ignore mathjax_ignore">', caption, head, *body, "</table>"])


def escape_latex(text: str) -> str:
    """Return LaTeX that prints one line of `text`, in text mode."""
    return text.translate(_LATEX_ESCAPES).replace("--", "-{}-{}")


def _write_latex(table: TextTable) -> str:
    table = table.escape(escape_latex)
    header, *rows = (" & ".join(row) + r" \\" for row in (table.header, *table.rows))
    begin = rf"\begin{{tabular}}{{{''.join(table.list_alignments('l', 'r'))}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", "", table.note])


WRITERS = {"markdown": _write_markdown, "html": _write_html, "latex": _write_latex}
