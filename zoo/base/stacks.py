"""The lines of a call stack that are worth showing to a user."""

import sys
import traceback
from types import FrameType

from zoo.base import phases
from zoo.errors import causes, printable

MOST_LINES = 8
INNERMOST_LINES = 5
_NOT_THE_USERS = {
    *sys.stdlib_module_names,
    *("zoo", "zoo_agents", "zoo_cards", "zoo_cli", "gym", "gymnasium", "numpy", "shimmy", "torch", "typer", "click"),
}
Place = tuple[FrameType, int]
"""A frame and a line in it."""


def _is_users(frame: FrameType) -> bool:
    spec = frame.f_globals.get("__spec__")  # Under `python -m`, the name alone would be __main__.
    module = str(spec.name if spec else frame.f_globals.get("__name__"))
    return module.partition(".")[0] not in _NOT_THE_USERS


def _shown(places: list[Place]) -> list[str]:
    return "".join(traceback.StackSummary.extract(iter(places[-MOST_LINES:])).format()).splitlines()


def where_it_waits(thread: int) -> str:
    """The user's lines on a thread's stack, and the innermost ones."""
    stack = [*traceback.walk_stack(sys._current_frames()[thread])][::-1]
    users = [(frame, line) for frame, line in stack[:-INNERMOST_LINES] if _is_users(frame)]
    return "\n".join(["It waits in:", *map(printable, _shown(users + stack[-INNERMOST_LINES:]))])


def users_lines(error: BaseException) -> list[str]:
    """The lines of the user's environment or wrapper that led to an error, as a traceback shows them."""
    if phases.ENVIRONMENT.led_to(error):
        for cause in causes(error):
            if users := [(frame, line) for frame, line in traceback.walk_tb(cause.__traceback__) if _is_users(frame)]:
                return _shown(users)
    return []
