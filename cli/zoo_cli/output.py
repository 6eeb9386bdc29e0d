"""Results go to stdout and everything else to stderr. Whatever came from a file is printed as plain text."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from zoo.errors import printable

if TYPE_CHECKING:
    from rich.console import Console


@cache
def console(stderr: bool) -> "Console":
    from rich.console import Console

    is_piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=200 if is_piped else None)


def say(message: str, style: str = "dim") -> None:
    console(True).print(printable(message), style=style, soft_wrap=True)


def score(mean: float | None, std: float | None) -> str:
    if mean is None:
        return "not scored"
    digits = 1 if max(abs(mean), std or 0) >= 10 else 3
    return f"{mean:,.{digits}f} +/- {std:,.{digits}f}"


class Report:
    """A command's result: lines and tables or, under --json, one JSON value and nothing else on stdout."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        if as_json:  # At the level of descriptors, because a simulator written in C prints too.
            sys.stdout.flush()
            self._stdout = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)

    def json(self, value: Any) -> None:
        if self.as_json:
            print(json.dumps(value, default=str), file=self._stdout, flush=True)

    def line(self, text: str, style: str = "") -> None:
        if not self.as_json:
            console(False).print(printable(text), style=style, soft_wrap=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
        if self.as_json:
            return
        from rich.table import Table

        table = Table(box=None, show_header=any(header), pad_edge=False)
        for name in header:
            table.add_column(name, justify="right" if name in right else "left", overflow="fold")
        for row in rows:
            table.add_row(*("-" if cell is None else printable(cell) for cell in row))
        console(False).print(table)

    def facts(self, rows: Mapping[str, object]) -> None:
        self.table(("", ""), [(name, value) for name, value in rows.items() if value])
