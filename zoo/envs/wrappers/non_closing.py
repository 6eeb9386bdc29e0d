"""Taking turns on an environment that exists only once."""

from collections.abc import Callable
from typing import Any

import gymnasium


class NonClosing(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Closing it gives the environment back, still open."""

    def __init__(self, env: Any, give_back: Callable[[], object]) -> None:
        super().__init__(env)
        self._give_back = give_back

    def close(self) -> None:
        self._give_back()
