"""Wrappers that show an agent small pictures of an environment instead of its state."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from PIL import Image

from zoo.envs.rendering import picture_of, shrink_canvas
from zoo.envs.wrappers.backgrounds import Backgrounds
from zoo.spaces.arrays import copied
from zoo.spaces.checks import read_reward
from zoo.spaces.masks import flat_mask, mask_of, with_mask_of

SUBPIXELS = 3
KEY_TOLERANCE = 24
SHOWN_SIDE = 384


def enlarged(picture: np.ndarray, side: int = SHOWN_SIDE) -> np.ndarray:
    factor = max(1, side // max(picture.shape[:2]))
    return picture.repeat(factor, 0).repeat(factor, 1)


class RepeatAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It stops early if the action mask changes, since the action may no longer be legal."""

    def __init__(self, env: gymnasium.Env[Any, Any], times: int) -> None:
        super().__init__(env)
        self.times = times
        if fps := env.metadata.get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / times}

    def _legal(self, info: dict[str, Any], observation: Any) -> bytes | None:
        return None if (mask := mask_of(self.env, info, observation)) is None else flat_mask(mask).tobytes()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._was_legal = self._legal(info, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        size = None
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(copied(action))
            total = total + read_reward(reward, size)
            size = getattr(total, "size", 1)
            before = self._was_legal
            self._was_legal = self._legal(info, observation)
            if terminated or truncated or self._was_legal != before:
                break
        return observation, total, terminated, truncated, info


class Pixels(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observations are square RGB pictures, and `render` shows the latest one, enlarged."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, size: int, backgrounds: Backgrounds | None) -> None:
        super().__init__(env)
        self.name = name
        self.size = size
        self.backgrounds = backgrounds
        self.observation_space = Box(0, 255, (size, size, 3), np.uint8)
        self.has_blue_scenery = hasattr(env.unwrapped, "render_kwargs")  # DeepMind Control's sky and floor.
        self.latest = np.zeros((size, size, 3), np.uint8)
        self._seeds = np.random.default_rng()
        self._behind: Iterator[np.ndarray] | None = None
        self._key: np.ndarray | None = None
        shrink_canvas(env.unwrapped, size, SUBPIXELS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        state, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        if self.backgrounds:
            self._behind = self.backgrounds.episode(int(self._seeds.integers(1 << 62)))
            self._key = None
        return self._look(), with_mask_of(state, info)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action)
        return self._look(), reward, terminated, truncated, with_mask_of(state, info)

    def render(self) -> Any:
        return enlarged(self.latest)

    def _is_scenery(self, picture: np.ndarray) -> np.ndarray:
        """Elsewhere than in DeepMind Control, whatever has the commonest colour of the episode's first frame."""
        red, green, blue = planes = np.moveaxis(picture, -1, 0)
        if self.has_blue_scenery:
            return (blue > red) & (blue > green)
        if self._key is None:
            colours, counts = np.unique(picture[::4, ::4].reshape(-1, 3), axis=0, return_counts=True)
            self._key = colours[counts.argmax()].astype(np.int16)[:, None, None]
        return np.abs(planes.astype(np.int16, order="C") - self._key).max(0) <= KEY_TOLERANCE

    def _look(self) -> np.ndarray:
        image = Image.fromarray(picture_of(self.env, self.name))
        if self._behind is not None:
            # The background goes in before shrinking, or edges would keep a halo of the old one.
            side = self.size * (1 if image.width == self.size else SUBPIXELS)
            image = image.resize((side, side), Image.Resampling.NEAREST)
            behind = Image.fromarray(next(self._behind).astype(np.uint8)).resize(image.size, Image.Resampling.NEAREST)
            image = Image.composite(behind, image, Image.fromarray(self._is_scenery(np.asarray(image))))
        self.latest = np.array(image.resize((self.size, self.size), Image.Resampling.BOX))
        return self.latest
