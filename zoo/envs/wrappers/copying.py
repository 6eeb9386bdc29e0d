"""Shields Gymnasium's own code from an environment that changes its arrays and dicts in place."""

from typing import Any

import gymnasium

from zoo.spaces.arrays import copied


class CopyEverything(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return copied(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return copied(self.env.step(copied(action)))


class CopyLastStep(gymnasium.Wrapper[Any, Any, Any, Any]):
    """So that an episode's final observation and info outlast the next reset."""

    def step(self, action: Any) -> Any:
        _, _, terminated, truncated, _ = result = self.env.step(action)
        return copied(result) if terminated or truncated else result
