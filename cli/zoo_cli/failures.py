"""How a failure reaches the user."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from zoo.base.processes import CLOSED_PIPE
from zoo.base.shortage import naming_shortage
from zoo.base.silence import reporting_silence
from zoo.base.stacks import users_lines
from zoo.errors import UsageError, ZooError, first_line
from zoo_cli.output import say
from zoo_cli.streams import Output


def _exit_status(stop: KeyboardInterrupt) -> int:
    return 128 + getattr(stop, "signal_number", signal.SIGINT)


def ending_on_signal(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would give every signal the status of Ctrl-C."""

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except KeyboardInterrupt as stop:
            sys.exit(_exit_status(stop))

    return run


def _report(error: Exception) -> None:
    say(f"Error: {error if isinstance(error, ZooError) else first_line(error) + ' (--debug shows where)'}", "red")
    for line in [*users_lines(error), *getattr(error, "__notes__", ())]:
        say(line)


@contextmanager
def reporting_failure(debug: bool) -> Iterator[None]:
    """However the block ends, say why in a few lines and leave with a true exit status."""
    try:
        with reporting_silence(), naming_shortage():
            yield
    except KeyboardInterrupt as stop:
        sys.exit(_exit_status(stop))
    except SystemExit as request:
        sys.stdout.flush()
        sys.exit(request.code or (128 + CLOSED_PIPE if Output.was_closed else 0))
    except Exception as error:
        if debug:
            raise
        _report(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
