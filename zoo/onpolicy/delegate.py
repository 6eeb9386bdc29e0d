"""Running part of an update in a second process, with exactly the result that it would have here."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from torch import nn

from zoo.base.assistant import Assistant, AssistantLost
from zoo.base.standby import WORTHWHILE_STEPS
from zoo.base.team import Team
from zoo.nn.encoders import runs_users_code


def _run_on_copies(function: Callable[..., Any], parts: Sequence[Any], states: Sequence[Any], *arguments: Any) -> Any:
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    result = function(*arguments)
    return result, [part.state_dict() for part in parts]


class Delegate:
    """Stands for a function that draws no global random numbers, and changes nothing but the state of `parts`."""

    def __init__(self, function: Callable[..., Any], parts: Sequence[Any], team: Team, steps: int) -> None:
        """It starts a process only if a run of that many `steps` has a core for it."""
        self.function = function
        self.parts = parts
        self._assistant: Assistant | None = None
        if steps >= WORTHWHILE_STEPS and team.has_idle_core and self._may_leave():
            with suppress(AssistantLost):
                self._assistant = Assistant(partial(_run_on_copies, function, parts))

    def _may_leave(self) -> bool:
        """A user's encoder or hooks may rely on running here."""
        return not any(runs_users_code(part) for part in self.parts if isinstance(part, nn.Module))

    @property
    def is_ready(self) -> bool:
        return self._assistant is not None and self._assistant.is_ready and self._may_leave()

    def start(self, *arguments: Any) -> Callable[[], Any]:
        """Gives what finishes the call and returns its result. The parts stay as they are until then."""
        if not (self._assistant and self.is_ready):
            return partial(self.function, *arguments)
        self._assistant.call([part.state_dict() for part in self.parts], *arguments)
        return partial(self._finish, self._assistant, arguments)

    def _finish(self, assistant: Assistant, arguments: Sequence[Any]) -> Any:
        try:
            result, states = assistant.result()
        except AssistantLost:
            self.close()
            return self.function(*arguments)
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
        return result

    def close(self) -> None:
        if self._assistant:
            self._assistant.close()
        self._assistant = None
