"""Action masks in the place where the manual's loop looks for them."""

from typing import Any

import gymnasium

from zoo.spaces.masks import mask_of


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Also puts the result of an `action_masks()` method in `info`, so that one loop serves both conventions."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "action_mask": mask_of(self.env, info)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {**info, "action_mask": mask_of(self.env, info)}
