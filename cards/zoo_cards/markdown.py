"""Markdown in which text from a model stays text."""

import re
from collections.abc import Iterable

from zoo.base.markup import markdown_table, markdown_text
from zoo.errors import printable

text = markdown_text


def code_block(language: str, lines: Iterable[str]) -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", body)), default=0))
    return f"{fence}{language}\n{body}\n{fence}"


def table(header: tuple[str, str], rows: Iterable[tuple[object, object]]) -> str:
    return markdown_table(header, rows, left_columns=2)
