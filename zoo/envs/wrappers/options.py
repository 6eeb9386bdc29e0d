"""Giving every episode the same `options`."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs


class ResetOptions(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env[Any, Any], options: Mapping[str, Any]) -> None:
        RecordConstructorArgs.__init__(self, options=options)
        super().__init__(env)
        self._options = dict(options)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """The environment gets a copy, since it may use them up."""
        return self.env.reset(seed=seed, options=copy.deepcopy(self._options) | (options or {}))
