"""Results go to stdout and everything else to stderr. Whatever came from a file is printed as plain text."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from zoo.base.text import is_of_ordinary_size
from zoo.errors import printable
from zoo_cli.streams import Output

if TYPE_CHECKING:
    from rich.console import Console

GAP = "  "
NARROWEST_LAST_COLUMN = 24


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
    if not is_of_ordinary_size(max(abs(mean), std or 0)):
        return f"{mean:.3g} +/- {std:.3g}"
    digits = 1 if max(abs(mean), std or 0) >= 10 else 3
    return f"{mean:,.{digits}f} +/- {std:,.{digits}f}"


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


class Report:
    """A command's result: lines and tables or, under --json, one JSON value and nothing else on stdout."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        if as_json:  # At the level of descriptors, because a simulator written in C prints too.
            sys.stdout.flush()
            self._stdout = Output(os.fdopen(os.dup(1), "w"))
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
        lines = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
        if any(header):
            lines.insert(0, list(header))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        start = sum(widths[:-1]) + len(GAP) * (len(widths) - 1)
        # Laid out by hand, since Rich's tables would take a fifth of the time of `zoo list`.
        room = max(NARROWEST_LAST_COLUMN, console(False).width - start)
        for line in lines:
            columns = zip(header, line, widths, strict=True)
            *cells, last = (cell.rjust(width) if name in right else cell.ljust(width) for name, cell, width in columns)
            if len(last := last.rstrip()) > room:
                last = f"\n{' ' * start}".join(textwrap.wrap(last, room, break_on_hyphens=False))
            print(GAP.join([*cells, last]).rstrip())

    def facts(self, rows: Mapping[str, object]) -> None:
        self.table(("", ""), [(name, value) for name, value in rows.items() if value])
