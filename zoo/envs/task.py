"""The recipe for an environment: what to make, with which arguments, wrapped how."""

import dataclasses
import json
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, HumanRendering, TimeLimit

from zoo.envs.rendering import choose_opengl, quieten_pygame
from zoo.envs.sources.ids import PETTINGZOO, canonical_id, explain_failure
from zoo.envs.wrappers.multiagent import is_pettingzoo, make_pettingzoo, seat_players
from zoo.errors import UsageError, ZooError, first_line, quoted
from zoo.settings import Settings
from zoo.spaces.spaces import Spaces

Wrapper = str | Callable[[Any], Any]
DISTRACTOR_FOLDER = "distractor_folder"
"""An argument of the environment rather than a setting, since a model must never hold or open a path."""
_WRAPPING = ("episode_limit", "self_play", "frame_stack", "action_repeat", "pixels", "pixel_size", "distractor")


def wrapper_name(wrapper: Wrapper) -> str:
    if isinstance(wrapper, str):
        return wrapper
    return f"{getattr(wrapper, '__module__', '')}:{getattr(wrapper, '__qualname__', type(wrapper).__name__)}"


def _wrap(env: Any, wrapper: Wrapper) -> Any:
    if not isinstance(wrapper, str):
        return wrapper(env)
    try:
        return pkgutil.resolve_name(wrapper)(env)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(
            f"Cannot apply the wrapper {quoted(wrapper)} ({first_line(error)}). "
            "Name it as MODULE:NAME, something that takes just the environment."
        ) from error


def _has_time_limit(env: Any) -> bool:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, TimeLimit):
        env = env.env
    return isinstance(env, TimeLimit)


@dataclass(frozen=True)
class Task:
    id: str | None
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    factory: Callable[..., Any] | None = None
    """Makes the environment when there is no id."""
    vector: VectorEnv[Any, Any, Any] | None = None
    """An environment that is already batched. There is only this one, so training and evaluation take turns on it."""
    episode_limit: int = 10_000
    frame_stack: int = 1
    self_play: bool = False
    action_repeat: int = 1
    pixels: bool = False
    pixel_size: int = 0
    distractor: str = "none"
    training: bool = False
    """Whether to show the backgrounds for learning, or those kept for evaluation."""

    @classmethod
    def of(cls, env: Any, args: Mapping[str, Any] | None = None, wrappers: Any = ()) -> Self:
        """From what a user gave: an id, a function that makes an environment, or a vector environment."""
        args, wrappers = dict(args or {}), (wrappers,) if isinstance(wrappers, str) else tuple(wrappers)
        if "render_mode" in args:
            raise UsageError("Leave out render_mode: it slows training, and `zoo enjoy` and `zoo record` set it.")
        if isinstance(env, str):
            return cls(canonical_id(env), args, wrappers)
        if not isinstance(env, VectorEnv):
            if isinstance(env, gymnasium.Env) or not callable(env):
                raise UsageError("Give an environment's id or a function that makes one: training needs many copies.")
            task = cls(None, args, wrappers, factory=env)
            if not isinstance(env := task._bare(None), VectorEnv):
                env.close()
                return task
        for wrapper in wrappers:
            env = _wrap(env, wrapper)
        return cls(None, vector=env)

    def under(self, settings: Settings) -> Self:
        """This task with the wrapping that the settings ask for."""
        task = dataclasses.replace(self, **{name: getattr(settings, name) for name in _WRAPPING})
        if self.vector and task._changed_by:
            raise UsageError(f"{task._changed_by} cannot wrap a vector environment. Do the same inside it.")
        if self.args.get(DISTRACTOR_FOLDER) and task.distractor not in ("images", "video"):
            raise UsageError(f"{DISTRACTOR_FOLDER} needs the setting distractor=images or distractor=video.")
        return task

    def for_training(self) -> Self:
        return dataclasses.replace(self, training=True)

    @property
    def _changed_by(self) -> str | None:
        """A setting that changes what a step or an observation is, if any does."""
        changes = {"pixels": self.pixels, "frame_stack": self.frame_stack > 1, "action_repeat": self.action_repeat > 1}
        return next(filter(changes.get, changes), None)

    @property
    def name(self) -> str:
        return self.id or "a custom environment"

    @property
    def preset_id(self) -> str | None:
        return self.id

    @property
    def is_plain(self) -> bool:
        """Whether the id alone says what is simulated."""
        return self.id is not None and not self.args and not self.wrappers and not self._changed_by

    def kinds(self, pixels: bool = False) -> list[str]:
        """Which of an agent's presets apply."""
        if self.vector:
            observation, action = self.vector.single_observation_space, self.vector.single_action_space
        else:
            env = self.make()
            observation, action = env.observation_space, env.action_space
            env.close()
        return Spaces(action if pixels else observation, action).kinds(pixels)

    def _bare(self, render_mode: str | None) -> Any:
        args = {key: value for key, value in self.args.items() if key != DISTRACTOR_FOLDER}
        if render_mode:
            quieten_pygame(render_mode)
            args["render_mode"] = render_mode
        if self.factory:
            try:
                return self.factory(**args)
            except TypeError as error:
                if render_mode and "render_mode" in str(error):
                    raise UsageError("To be drawn, the environment's function must take render_mode.") from error
                raise
        assert self.id is not None
        try:
            if self.id.startswith(PETTINGZOO):
                return make_pettingzoo(self.id.removeprefix(PETTINGZOO), args)
            if "mujoco" in str(getattr(gymnasium.registry.get(self.id), "entry_point", "")):
                choose_opengl()
            env = gymnasium.make(self.id, disable_env_checker=True, **args)
            if self.id.startswith("ALE/"):
                from zoo.envs.wrappers.atari import preprocess

                return preprocess(env)
            if self.id.startswith("dm_control/"):  # shimmy gives the milliseconds of a step as the frame rate.
                env.metadata = {**env.metadata, "render_fps": 1 / env.get_wrapper_attr("dt")}
            return env
        except ZooError:
            raise
        except Exception as error:
            raise explain_failure(self.id, self.args, error) from error

    def make(self, render_mode: str | None = None) -> Any:
        """One Gymnasium environment, or a `ParallelGame` of several agents, wrapped as in training."""
        if self.vector:
            raise UsageError("This agent's environment is a vector environment, so a single one cannot be made.")
        env = self._bare("rgb_array" if self.pixels else render_mode)
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper)
        if is_pettingzoo(env):
            env = seat_players(env, self.self_play, self.episode_limit)
            if self._changed_by:
                raise UsageError(f"{self._changed_by} cannot wrap an environment of several agents.")
            if not isinstance(env, gymnasium.Env):
                return env
        elif self.self_play:
            raise UsageError("self_play needs a PettingZoo environment with two players.")
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"{type(env).__name__} is not a Gymnasium or PettingZoo environment.")
        if not _has_time_limit(env):
            env = TimeLimit(env, self.episode_limit)
        if self.action_repeat > 1 or self.pixels:
            env = self._repeated_and_drawn(env, render_mode)
        return FrameStackObservation(env, self.frame_stack) if self.frame_stack > 1 else env

    def _repeated_and_drawn(self, env: Any, render_mode: str | None) -> Any:
        from zoo.envs.wrappers.backgrounds import Backgrounds
        from zoo.envs.wrappers.pixels import Pixels, RepeatAction

        env = RepeatAction(env, self.action_repeat) if self.action_repeat > 1 else env
        if not self.pixels:
            return env
        backgrounds = None
        if self.distractor != "none":
            folder = str(self.args.get(DISTRACTOR_FOLDER) or "")
            backgrounds = Backgrounds(self.distractor, self.pixel_size, folder, self.training)
        env = Pixels(env, self.name, self.pixel_size, backgrounds)
        return HumanRendering(env) if render_mode == "human" else env

    def for_worker(self) -> dict[str, Any] | None:
        """What another process needs to make this task, or None if only this process can."""
        if self.id is None or not all(isinstance(wrapper, str) for wrapper in self.wrappers):
            return None
        recipe = {name: getattr(self, name) for name in self.__dataclass_fields__}
        try:
            survives = json.loads(json.dumps(dict(self.args))) == self.args
        except (TypeError, ValueError):
            return None
        return {"task": recipe, "path": list(map(str, sys.path))} if survives else None
