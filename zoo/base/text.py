"""Numbers, durations and command lines as people read them."""

import re
import shlex
import sys
from collections.abc import Iterable


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def is_of_ordinary_size(value: float) -> bool:
    """Whether a few decimals show it well."""
    return value == 0 or 0.01 <= abs(value) < 1e9


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e9 else f"{value:.3g}"


def size_in_bytes(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"


def _quoted_for_windows(word: str) -> str:
    """One word for both cmd and PowerShell. What either would expand even inside quotes becomes a question mark."""
    if re.fullmatch(r"[\w./\\:+=-][\w./\\:+=@-]*", word):
        return word
    # A doubled quote is a plain one to both shells, and backslashes before a quote must be doubled.
    inert = re.sub("[%$`\u201c\u201d\u201e]", "?", word)
    return '"' + re.sub(r'(\\*)("|$)', r"\1\1\2\2", inert) + '"'


def shell_line(words: Iterable[str]) -> str:
    """A command line to paste into this system's shell."""
    return " ".join(map(_quoted_for_windows, words)) if sys.platform == "win32" else shlex.join(words)


def short_name(game: str) -> str:
    """`connectfour`, from `Connect Four`, `connect_four_v3` or the game's whole id."""
    return re.sub(r"_v\d+$|[\W_]", "", re.split(r"[.:]", game)[-1].lower())
