"""Showing an agent its last few observations at once."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space

from zoo.errors import UsageError
from zoo.spaces.leaves import assemble, leaves
from zoo.spaces.masks import with_mask_of


class FrameStack(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Every part gets a leading axis, oldest first. An episode's first observation fills its first stack.

    Gymnasium's own wrapper keeps no copies, so an array that is changed in place would fill every stack.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], size: int) -> None:
        RecordConstructorArgs.__init__(self, size=size)
        super().__init__(env)
        self.observation_space = batch_space(env.observation_space, size)
        self._size = size
        self._leaves = list(leaves(env.observation_space, "observation"))
        if any(leaf.list_space is not None for leaf in self._leaves):
            raise UsageError("frame_stack cannot stack a Sequence or a Graph. For memory, set core=gru.")
        self._frames: deque[list[Any]] = deque(maxlen=size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._frames.extend([self._copy(observation)] * self._size)
        return self._stack(), with_mask_of(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._frames.append(self._copy(observation))
        return self._stack(), reward, terminated, truncated, with_mask_of(observation, info)

    def _copy(self, observation: Any) -> list[Any]:
        return [leaf.pick(observation) if leaf.is_sentence else leaf.read(observation).copy() for leaf in self._leaves]

    def _stack(self) -> Any:
        histories = zip(self._leaves, zip(*self._frames, strict=True), strict=True)
        parts = (history if leaf.is_sentence else np.array(history) for leaf, history in histories)
        return assemble(self.env.observation_space, parts, rows=self._size)
