"""Tables in Markdown, LaTeX and CSV, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from zoo.errors import printable

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}  # fmt: skip


def markdown_text(value: object) -> str:
    plain = printable(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # The colon and dot are escaped where they would turn a name into a link.
    return re.sub(r"([\\`*\[\]|~$!#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.)", r"\\\1", plain)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]], left_columns: int) -> str:
    """The columns after the first `left_columns` are set to the right."""
    first, *others = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in [header, *rows])
    rule = "|---" * left_columns + "|--:" * (len(header) - left_columns) + "|"
    return "\n".join([first, rule, *others])


def latex_text(value: object) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(value))
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped)  # A minus sign, not a hyphen.


def latex_table(header: Sequence[str], rows: Iterable[Sequence[object]], left_columns: int) -> str:
    """A `tabular` that needs no package."""
    first, *others = (" & ".join(map(latex_text, row)) + r" \\" for row in [header, *rows])
    columns = "l" * left_columns + "r" * (len(header) - left_columns)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", first, r"\hline", *others, r"\hline", r"\end{tabular}"]
    )


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_csv_cell, row) for row in [header, *rows])
    return file.getvalue()
