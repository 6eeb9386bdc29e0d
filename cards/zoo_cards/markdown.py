"""Markdown in which text from a model stays text."""

import re
from collections.abc import Iterable

from zoo.errors import printable


def text(value: object) -> str:
    plain = printable(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # The colon and dot are escaped where they would turn a name into a link.
    return re.sub(r"([\\`*\[\]|~$!#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.)", r"\\\1", plain)


def code_block(language: str, lines: Iterable[str]) -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", body)), default=0))
    return f"{fence}{language}\n{body}\n{fence}"


def table(header: tuple[str, str], rows: Iterable[tuple[object, object]]) -> str:
    return "\n".join([f"| {header[0]} | {header[1]} |", "|---|---|", *(f"| {text(a)} | {text(b)} |" for a, b in rows)])
