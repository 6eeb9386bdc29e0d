"""The errors that users see, and helpers for wording them."""

import difflib
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import ModuleType


class ZooError(Exception):
    """A failure while working. The message is complete without a traceback."""


class UsageError(ZooError, ValueError):
    """A user's mistake. The message names the cause and the remedy."""


class Diverged(ZooError):
    """A loss or a weight stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def tell(message: str) -> None:
    """Warn of something that the user should know and that need not stop the work."""
    warnings.warn(message, UserWarning, stacklevel=1)


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean X?' for the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def quoted(value: object) -> str:
    """A value as it appears in a message: escaped, and short whatever its size."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    try:
        return shortener.repr(value)
    except ValueError:  # Python will not write out an integer of thousands of digits.
        return "a huge number"


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, the one that led to it, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f'{what} needs the extra `{extra}`. In the policy-zoo folder, run: pip install ".[{extra}]"')


def import_extra(module: str, extra: str, what: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(what, extra) from error


def printable(text: object) -> str:
    """Text from a file or a server, on one line and without the characters that command a terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))
