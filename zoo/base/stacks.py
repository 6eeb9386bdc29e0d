"""Reading call stacks: where a thread waits, and which lines of a failure are the user's own."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from zoo.errors import ZooError, causes, quoted

ENVIRONMENT = ("zoo.envs.",)
"""Every call into an environment passes through a function whose full name starts so."""
MOST_LINES = 8
_NOT_THE_USERS = {
    *sys.stdlib_module_names,
    *("zoo", "zoo_agents", "zoo_cards", "zoo_cli", "gym", "gymnasium", "numpy", "shimmy", "torch", "typer", "click"),
}
Place = tuple[FrameType, int]
"""A frame and a line in it."""


def _module(frame: FrameType) -> str:
    spec = frame.f_globals.get("__spec__")  # Under `python -m`, the name alone would be __main__.
    return str(spec.name if spec else frame.f_globals.get("__name__"))


def _is_in(frame: FrameType, names: tuple[str, ...]) -> bool:
    return f"{_module(frame)}.{frame.f_code.co_qualname}".startswith(names)


def stack_of(frame: FrameType | None) -> list[Place]:
    """The calls that led to a frame, outermost first."""
    return [*traceback.walk_stack(frame)][::-1] if frame else []


def call_into(names: tuple[str, ...], stack: Iterable[Place]) -> FrameType | None:
    """The outermost call of a function whose full name starts with one of `names`."""
    return next((frame for frame, _ in stack if _is_in(frame, names)), None)


def _shown(places: list[Place]) -> list[str]:
    return "".join(traceback.StackSummary.extract(iter(places[-MOST_LINES:])).format()).splitlines()


def _users(places: list[Place]) -> list[Place]:
    return [(frame, line) for frame, line in places if _module(frame).partition(".")[0] not in _NOT_THE_USERS]


def _from(call: FrameType, stack: list[Place]) -> list[Place]:
    return stack[[frame for frame, _ in stack].index(call) :]


def waiting_lines(stack: list[Place], call: FrameType) -> list[str]:
    """Where a call stands: the user's lines in it and the innermost line, or else its last lines."""
    inside = _from(call, stack)
    own = _users(inside)
    return _shown([*dict.fromkeys([*own, inside[-1]])] if own else inside)


def users_lines(error: BaseException) -> list[str]:
    """The lines of the user's environment or wrapper that led to an error, as a traceback shows them."""
    for cause in causes(error):
        stack = [*traceback.walk_tb(cause.__traceback__)]
        call = call_into(ENVIRONMENT, stack)
        if call and (own := _users(_from(call, stack))):
            return _shown(own)
    return []


def exit_as_error(request: SystemExit) -> ZooError:
    """An environment that calls `sys.exit()` has failed, whatever status it asked for."""
    argument = "" if request.code is None else quoted(request.code)
    error = ZooError(f"The environment called sys.exit({argument}).")
    error.__cause__ = request
    return error


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Only an environment's exit becomes an error. The program's own passes."""
    try:
        yield
    except SystemExit as request:
        if not call_into(ENVIRONMENT, traceback.walk_tb(request.__traceback__)):
            raise
        raise exit_as_error(request) from request
