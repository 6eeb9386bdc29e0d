"""Wrappers that show an environment as a model from Stable-Baselines3 or RL Zoo saw it.

A saved model may name any of `WRAPPERS` without the user's consent, so each checks its arguments.
"""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import (
    FlattenObservation,
    GrayscaleObservation,
    ResizeObservation,
    TimeLimit,
    TransformObservation,
)

from zoo.envs.objects import layers
from zoo.envs.wrappers.atari import EPISODE_FRAMES
from zoo.errors import UsageError, import_extra, quoted
from zoo.spaces.spaces import MAX_ELEMENTS

Env = gymnasium.Env[Any, Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
NEW_LIFE = "new_life"
"""In `info`: the game goes on, but the model was trained as if an episode began here."""
GOAL_KEY = "observation"
MOST_SKIPPED = 1000


def _count(name: str, value: Any, most: int, least: int = 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise UsageError(f"A wrapper's {name} must be a whole number from {least} to {most:,}, not {quoted(value)}.")
    return value


def _require_room(numbers: int) -> None:
    """Wrappers that are each modest can multiply."""
    if numbers > MAX_ELEMENTS:
        raise UsageError(f"These wrappers would give observations of over {MAX_ELEMENTS:,} numbers.")


def is_picture(space: Any) -> bool:
    """By Stable-Baselines3's rule."""
    is_bytes = isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return is_bytes and bool((space.low == 0).all() and (space.high == 255).all())


def stacking_axis(space: Any) -> int:
    return 0 if is_picture(space) and np.argmin(space.shape) == 0 else -1


class _Lengthened(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces a flat observation, or the `observation` of a goal environment, with a longer one."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.observation_space
        flat = space.spaces.get(GOAL_KEY) if isinstance(space, Dict) else space
        if not isinstance(flat, Box) or len(flat.shape) != 1:
            raise UsageError(f"{type(self).__name__} needs a flat Box of observations, not {space}.")
        self.flat = flat

    def set_bounds(self, low: Sequence[Any], high: Sequence[Any]) -> None:
        dtype: Any = self.flat.dtype
        longer = Box(np.concatenate(low).astype(dtype), np.concatenate(high).astype(dtype), dtype=dtype)
        space = self.env.observation_space
        is_goal = isinstance(space, Dict)
        self.observation_space = Dict(list((space.spaces | {GOAL_KEY: longer}).items())) if is_goal else longer  # type: ignore[attr-defined]

    def pieces(self, values: np.ndarray, action: Any) -> list[Any]:
        """The pieces of the new observation. `action` is None after a reset."""
        raise NotImplementedError

    def _shown(self, observation: Any, action: Any) -> Any:
        is_goal = isinstance(observation, dict)
        values = observation[GOAL_KEY] if is_goal else observation
        longer = np.concatenate(self.pieces(values, action)).astype(self.flat.dtype)
        return {**observation, GOAL_KEY: longer} if is_goal else longer

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation, None), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._shown(observation, action), reward, terminated, truncated, info


class TimeFeature(_Lengthened):
    """Appends the share of the episode that is left. `max_steps` serves an environment with no limit of its own."""

    def __init__(self, env: Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        self.limit = (env.spec and env.spec.max_episode_steps) or _count("max_steps", max_steps, 10**9)
        self.is_frozen = bool(test_mode)
        self.elapsed = 0
        self.set_bounds([self.flat.low, [0]], [self.flat.high, [1]])

    def pieces(self, values: np.ndarray, action: Any) -> list[Any]:
        self.elapsed = 0 if action is None or self.is_frozen else self.elapsed + 1
        return [values, [1 - self.elapsed / self.limit]]


class History(_Lengthened):
    """The last `horizon` observations and then the last `horizon` actions, oldest first and zero at the start."""

    def __init__(self, env: Env, horizon: int = 2) -> None:
        super().__init__(env)
        self.horizon = _count("horizon", horizon, 64)
        if not isinstance(env.action_space, Box):
            raise UsageError(f"History needs a Box of actions, not {env.action_space}.")
        _require_room(horizon * (self.flat.low.size + env.action_space.low.size))
        self.spaces = [self.flat] * horizon + [env.action_space] * horizon
        self.set_bounds(
            [np.minimum(space.low.ravel(), 0) for space in self.spaces],
            [np.maximum(space.high.ravel(), 0) for space in self.spaces],
        )

    def pieces(self, values: np.ndarray, action: Any) -> list[Any]:
        if action is None:
            blanks = [np.zeros(space.low.size) for space in self.spaces]
            self.observations = blanks[: self.horizon]
            self.actions = blanks[self.horizon :]
        else:
            self.actions = [*self.actions[1:], np.array(action).ravel()]
        self.observations = [*self.observations[1:], np.array(values)]
        return self.observations + self.actions


class ZeroContactForces(_Lengthened):
    """The first `kept` numbers and then 84 zeros, which is what mujoco-py gave as Ant's and Humanoid's contacts."""

    FORCES = 84

    def __init__(self, env: Env, kept: int) -> None:
        super().__init__(env)
        self.kept = _count("kept", kept, self.flat.shape[0])
        unbounded = np.full(kept + self.FORCES, np.inf)
        self.set_bounds([-unbounded], [unbounded])

    def pieces(self, values: np.ndarray, action: Any) -> list[Any]:
        return [values[: self.kept], np.zeros(self.FORCES)]


class StackFrames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The last `count` observations, joined along the channels or the last axis.

    Frames from before the episode are zero. For a model that normalised before it stacked, `blank` holds the raw
    numbers that become zero: those of each part, end to end in the order of their sorted keys.
    """

    def __init__(self, env: Env, count: int, blank: Sequence[float] = ()) -> None:
        super().__init__(env)
        self.count = _count("count", count, 64)
        space = env.observation_space
        self.is_dict = isinstance(space, Dict)
        parts: dict[str, Any] = space.spaces if isinstance(space, Dict) else {"": space}
        if not all(isinstance(part, Box) and part.shape for part in parts.values()):
            raise UsageError(f"Only Boxes can be stacked, not {space}.")
        size = sum(part.low.size for part in parts.values())
        _require_room(count * size)
        numbers = np.array(blank, float) if blank else np.zeros(size)
        self.axes = {key: stacking_axis(part) for key, part in parts.items()}
        self.blank = {}
        for key, part in sorted(parts.items()):
            own, numbers = np.split(numbers, [part.low.size])
            self.blank[key] = own.reshape(part.shape).astype(part.dtype)
        self.frames = [self.blank] * count

        low = self._joined([{key: np.minimum(part.low, self.blank[key]) for key, part in parts.items()}] * count)
        high = self._joined([{key: np.maximum(part.high, self.blank[key]) for key, part in parts.items()}] * count)
        stacked = {key: Box(low[key], high[key], dtype=part.dtype) for key, part in parts.items()}
        self.observation_space = Dict(list(stacked.items())) if self.is_dict else stacked[""]

    def _joined(self, frames: list[dict[str, Any]]) -> dict[str, np.ndarray]:
        return {key: np.concatenate([frame[key] for frame in frames], axis) for key, axis in self.axes.items()}

    def _shown(self, observation: Any, is_first: bool) -> Any:
        parts = observation if self.is_dict else {"": observation}
        earlier = [self.blank] * self.count if is_first else self.frames
        self.frames = [*earlier[1:], {key: np.array(parts[key], blank.dtype) for key, blank in self.blank.items()}]
        joined = self._joined(self.frames)
        return joined if self.is_dict else joined[""]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation, True), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._shown(observation, info.get(NEW_LIFE, False)), reward, terminated, truncated, info


class SkipFrames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        inner_skips = math.prod(layer.skip for layer in layers(env) if isinstance(layer, SkipFrames))
        self.skip: int = _count("skip", skip, MOST_SKIPPED // inner_skips)
        if fps := env.metadata.get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": fps / skip}

    def repeat(self, action: Any) -> tuple[list[Any], float, bool, bool, dict[str, Any]]:
        """A step, with the observations of all its frames."""
        observations, total = [], 0.0
        for _ in range(self.skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            observations.append(observation)
            total += float(reward)
            if terminated or truncated:
                break
        return observations, total, terminated, truncated, info

    def step(self, action: Any) -> Step:
        observations, reward, terminated, truncated, info = self.repeat(action)
        return observations[-1], reward, terminated, truncated, info


class RawAtari(SkipFrames):
    """The game's own screen, in colour, in place of any preprocessing."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        game: Any = env.unwrapped
        if not hasattr(game, "ale"):
            raise UsageError("This model expects an Atari game, such as ALE/Pong-v5.")
        if len(game.observation_space.shape) == 2:  # It was made grey for our own preprocessing.
            ale = game.ale
            screen = Box(0, 255, (*game.observation_space.shape, 3), np.uint8)
            game = TransformObservation(game, lambda _: ale.getScreenRGB(), screen)
        super().__init__(TimeLimit(game, EPISODE_FRAMES), skip)


class AtariScreen(RawAtari):
    """No-ops and then FIRE at the start, two frames pooled, grey and square.

    An episode is a whole game and its rewards are the game's. A model that was trained on single lives gets its FIRE
    after each of them. `game_skip` is the frames that the game itself skipped when the model was trained.
    """

    NOOP, FIRE, AFTER_FIRE = 0, 1, 2

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        game_skip: int = 1,
    ) -> None:
        self.game_skip = _count("game_skip", game_skip, 8)
        super().__init__(env, _count("frame_skip", frame_skip, 64) * game_skip)
        game: Any = env.unwrapped
        self.cv2 = import_extra("cv2", "atari", "Atari")
        self.ale = game.ale
        self.noop_max = _count("noop_max", noop_max, 1000, least=0)
        self.size = _count("screen_size", screen_size, 512)
        self.has_single_lives = bool(terminal_on_life_loss)
        self.opening = [self.FIRE, self.AFTER_FIRE] if "FIRE" in game.get_action_meanings() else []
        self.observation_space = Box(0, 255, (self.size, self.size, 1), np.uint8)

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        grey = self.cv2.cvtColor(screen, self.cv2.COLOR_RGB2GRAY)
        return self.cv2.resize(grey, (self.size, self.size), interpolation=self.cv2.INTER_AREA)[..., None]

    def _play(self, actions: list[int]) -> Step:
        total = 0.0
        for action in actions:
            screens, reward, terminated, truncated, info = self.repeat(action)
            total += reward
            if terminated or truncated:
                break
        earlier = screens[-1 - self.game_skip] if len(screens) > self.game_skip else screens[-1]
        return self._shrunk(np.maximum(earlier, screens[-1])), total, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        noops = self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0
        for _ in range(noops * self.game_skip):
            screen, _, terminated, truncated, info = self.env.step(self.NOOP)
            if terminated or truncated:
                screen, info = self.env.reset()
        if not self.opening:
            return self._shrunk(screen), info
        observation, _, _, _, info = self._play(self.opening)
        return observation, info

    def step(self, action: Any) -> Step:
        lives = self.ale.lives()
        observation, reward, terminated, truncated, info = self._play([action])
        if self.has_single_lives and 0 < self.ale.lives() < lives and not (terminated or truncated):
            observation, more, terminated, truncated, info = self._play([self.NOOP, *self.opening])
            return observation, reward + more, terminated, truncated, {**info, NEW_LIFE: True}
        return observation, reward, terminated, truncated, info


class SmoothActions(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Acts with a moving average of the actions, which starts each episode at zero."""

    def __init__(self, env: Env, smoothing_coef: float = 0.0) -> None:
        super().__init__(env)
        self.decay = float(smoothing_coef)
        self.average: Any = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.average = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        self.average = self.decay * self.average + (1 - self.decay) * action
        return self.env.step(self.average)


class Resize(ResizeObservation):
    """Gymnasium's, with a limit on the size. One number means a square."""

    def __init__(self, env: Env, shape: int | Sequence[int]) -> None:
        height, width = (shape, shape) if isinstance(shape, int) else shape
        super().__init__(env, (_count("height", height, 1024), _count("width", width, 1024)))


# Gymnasium's own, under the names that saved models give them.
Grey = GrayscaleObservation
Flatten = FlattenObservation
LimitTime = TimeLimit

WRAPPERS = (
    "TimeFeature", "History", "ZeroContactForces", "StackFrames", "SkipFrames", "RawAtari", "AtariScreen",
    "SmoothActions", "Resize", "Grey", "Flatten", "LimitTime",
)  # fmt: skip
